//! Turns a kubeconfig into a client, taking it as kubectl does or saying why not. Everything here blocks.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use http::header::USER_AGENT;
use http::{HeaderValue, Uri};
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::client::{Body, ConfigExt};
use kube::config::{AuthInfo, KubeConfigOptions, Kubeconfig};
use percent_encoding::percent_decode_str;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use secrecy::ExposeSecret;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, ServiceBuilder, ServiceExt};

use super::kubeconfig_file;
use super::token_file::TokenFile;

pub const SUPPORTED_KEYS: &str =
    "trueup supports RSA of 2048 bits or more, ECDSA P-256 and P-384, and Ed25519, but not P-521";

pub struct Credentials {
    pub client: kube::Client,
    /// The client does not send this token by itself.
    pub token_file: Option<TokenFile>,
}

/// Loads the credentials from a kubeconfig. `name` goes into the user agent. No error quotes the file.
pub fn load(path: &Path, name: &str) -> anyhow::Result<Credentials> {
    let file = kubeconfig_file::read(path)?;
    let proxy = proxy_url(&file).map(Proxy::parse).transpose()?;
    let options = KubeConfigOptions::default();
    let mut config = tokio::runtime::Handle::current()
        .block_on(kube::Config::from_custom_kubeconfig(file, &options))
        .map_err(flat)?;
    let agent = format!("trueup/{} ({name})", env!("CARGO_PKG_VERSION"));
    config
        .headers
        .push((USER_AGENT, HeaderValue::try_from(agent)?));

    let mut token_file = None;
    if let Some(path) = config.auth_info.token_file.take() {
        // As in kubectl, the file wins over a token beside it, and over a plugin.
        match TokenFile::open(path.into()) {
            Ok(file) => {
                token_file = Some(file);
                config.auth_info.token = None;
                config.auth_info.exec = None;
            }
            Err(_) if config.auth_info.token.is_some() => {}
            Err(error) => return Err(error),
        }
    }
    let client = client(config, proxy)?;
    Ok(Credentials { client, token_file })
}

/// Drops an error's causes. kube's errors repeat their causes in their own text.
fn flat(error: impl std::fmt::Display) -> anyhow::Error {
    anyhow!("{error}")
}

/// Builds the client. kube's own stack adds retries and the environment's proxy, and leaves Nagle's algorithm on, which
/// holds up the first request on each connection for 40 ms.
fn client(mut config: kube::Config, proxy: Option<Proxy>) -> anyhow::Result<kube::Client> {
    let mut https = HttpsConnectorBuilder::new()
        .with_tls_config(tls_config(&mut config)?)
        .https_or_http();
    if let Some(name) = config.tls_server_name.clone() {
        let name = name.try_into().context("tls-server-name")?;
        https = https.with_server_name_resolver(FixedServerNameResolver::new(name));
    }
    let https = https.enable_http1();
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(Duration::from_secs(5)));
    let transport = match proxy {
        None => BoxCloneSyncService::new(tcp.map_err(BoxError::from)),
        Some(proxy) if proxy.is_socks => {
            BoxCloneSyncService::new(proxy.socks(tcp).map_err(BoxError::from))
        }
        Some(proxy) => BoxCloneSyncService::new(proxy.tunnel(tcp)?.map_err(BoxError::from)),
    };
    let http = Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        // A connection keeps the buffer that one burst made it grow, by default 400 KB.
        .http1_max_buf_size(64 << 10)
        .build::<_, Body>(https.wrap_connector(transport));
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer().map_err(flat)?)
        .layer(config.extra_headers_layer().map_err(flat)?)
        .map_err(BoxError::from)
        .service(http);
    Ok(kube::Client::new(service, &config.default_namespace))
}

/// Builds the TLS settings. rustls parses a client certificate that it is handed, and refuses X.509 v1, which MicroK8s
/// issues and the apiserver accepts. Through a resolver it is only passed on.
fn tls_config(config: &mut kube::Config) -> anyhow::Result<rustls::ClientConfig> {
    let identity = Identity::take_from(&mut config.auth_info)?;
    let mut tls = config.rustls_client_config().map_err(flat)?;
    if let Some(Identity { chain, key }) = identity {
        let key = tls
            .crypto_provider()
            .key_provider
            .load_private_key(key)
            .map_err(|_| anyhow!("its client key cannot be used; {SUPPORTED_KEYS}"))?;
        let certified = CertifiedKey::new(chain, key);
        if let Err(rustls::Error::InconsistentKeys(_)) = certified.keys_match() {
            bail!("its client key does not belong to its client certificate");
        }
        tls.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(certified));
    }
    Ok(tls)
}

struct Identity {
    chain: Vec<CertificateDer<'static>>,
    key: PrivateKeyDer<'static>,
}

impl Identity {
    fn take_from(user: &mut AuthInfo) -> anyhow::Result<Option<Self>> {
        let key_data = user.client_key_data.take();
        let key = read_pem(
            "client-key",
            key_data.as_ref().map(|data| data.expose_secret()),
            user.client_key.take(),
        )?;
        let certificate = read_pem(
            "client-certificate",
            user.client_certificate_data.take().as_deref(),
            user.client_certificate.take(),
        )?;
        let (certificate, key) = match (certificate, key) {
            (Some(certificate), Some(key)) => (certificate, key),
            (None, None) => return Ok(None),
            _ => bail!("it needs both a client certificate and a client key"),
        };
        let chain: Vec<_> = CertificateDer::pem_slice_iter(&certificate)
            .map_while(Result::ok)
            .collect();
        if chain.is_empty() {
            bail!("its client certificate is not a certificate in PEM");
        }
        let key = PrivateKeyDer::from_pem_slice(&key)
            .map_err(|_| anyhow!("its client key is not an unencrypted key in PEM"))?;
        Ok(Some(Self { chain, key }))
    }
}

fn read_pem(
    field: &str,
    data: Option<&str>,
    file: Option<String>,
) -> anyhow::Result<Option<Vec<u8>>> {
    if let Some(data) = data {
        let joined: String = data.split_whitespace().collect();
        let pem = BASE64_STANDARD
            .decode(joined)
            .map_err(|_| anyhow!("{field}-data is not base64"))?;
        return Ok(Some(pem));
    }
    file.map(|file| std::fs::read(&file).with_context(|| format!("cannot read {field} {file}")))
        .transpose()
}

/// The proxy of the current context's cluster.
fn proxy_url(file: &Kubeconfig) -> Option<&str> {
    let current = file.current_context.as_ref()?;
    let context = file.contexts.iter().find(|it| it.name == *current)?;
    let name = &context.context.as_ref()?.cluster;
    let cluster = file.clusters.iter().find(|it| it.name == *name)?;
    let url = cluster.cluster.as_ref()?.proxy_url.as_deref();
    url.filter(|url| !url.is_empty())
}

struct Proxy {
    address: Uri,
    is_socks: bool,
    login: Option<Login>,
}

struct Login {
    user: String,
    password: String,
}

impl Proxy {
    fn parse(url: &str) -> anyhow::Result<Self> {
        let invalid = || anyhow!("its proxy-url is not a valid URL");
        let url: Uri = url.parse().map_err(|_| invalid())?;
        let (is_socks, default_port) = match url.scheme_str() {
            Some("http") => (false, 80),
            Some("socks5") => (true, 1080),
            _ => bail!("its proxy-url must start with http:// or socks5://"),
        };
        let authority = url.authority().ok_or_else(invalid)?;
        let port = authority.port_u16().unwrap_or(default_port);
        let address = format!("http://{}:{port}", authority.host()).parse()?;
        let login = authority.as_str().rsplit_once('@').map(|(login, _)| {
            let (user, password) = login.split_once(':').unwrap_or((login, ""));
            let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
            Login {
                user: decode(user),
                password: decode(password),
            }
        });
        Ok(Self {
            address,
            is_socks,
            login,
        })
    }

    fn socks(self, tcp: HttpConnector) -> SocksV5<HttpConnector> {
        let socks = SocksV5::new(self.address, tcp);
        match self.login {
            Some(Login { user, password }) => socks.with_auth(user, password),
            None => socks,
        }
    }

    fn tunnel(self, tcp: HttpConnector) -> anyhow::Result<Tunnel<HttpConnector>> {
        let tunnel = Tunnel::new(self.address, tcp);
        let Some(Login { user, password }) = self.login else {
            return Ok(tunnel);
        };
        let encoded = BASE64_STANDARD.encode(format!("{user}:{password}"));
        Ok(tunnel.with_auth(format!("Basic {encoded}").try_into()?))
    }
}
