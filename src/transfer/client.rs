//! One HTTP request, with its redirects.

use std::cell::Cell;
use std::error::Error;
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use http::Method;
use http::header::{AUTHORIZATION, LOCATION};
use reqwest::{ClientBuilder, NoProxy, Proxy, Url, redirect};

use super::budget::Budget;
use super::credentials::Credentials;
use super::failure::{Failure, OrFail};
use super::head::Head;
use super::progress::{LOOK_EVERY, Progress};
use super::stall_guard::Cancellation;
use super::tls::{self, Verifier};
use crate::config::HttpUrl;

/// The limit for an answer that is read into memory.
const LARGEST_ANSWER: u64 = 4 << 20;
const MAX_REDIRECTS: usize = 10;

/// It keeps no connection, thread or certificate between two requests.
#[derive(Clone, Default)]
pub struct Client {
    pub ca_file: Option<PathBuf>,
    /// Only the server that is asked gets them, wherever it redirects to.
    pub credentials: Option<Credentials>,
    pub cancellation: Cancellation,
}

pub struct Request<'a> {
    pub method: Method,
    pub url: &'a HttpUrl,
    pub headers: &'a [(&'a str, &'a str)],
    pub body: &'a [u8],
}

pub struct Response {
    pub head: Head,
    pub body: Vec<u8>,
}

impl<'a> Request<'a> {
    pub fn new(method: Method, url: &'a HttpUrl) -> Self {
        Self {
            method,
            url,
            headers: &[],
            body: &[],
        }
    }
}

impl Client {
    /// Any answer is a success.
    pub fn send(&self, request: &Request) -> Result<Response, Failure> {
        self.send_for(request, LARGEST_ANSWER)
    }

    /// As [`Self::send`], for an answer of up to this many bytes.
    pub fn send_for(&self, request: &Request, largest: u64) -> Result<Response, Failure> {
        let budget = Budget::of_answer(largest);
        let keep = |_: &Head| Ok(Some((Vec::new(), budget)));
        let (head, body) = self.transfer(request, Path::new(""), keep)?;
        let body = body.unwrap_or_default();
        Ok(Response { head, body })
    }

    /// Leaves the body in `file`, as far as it has arrived.
    pub fn save(&self, request: &Request, budget: Budget, file: &Path) -> Result<Head, Failure> {
        let open = |_: &Head| Ok(Some((File::create(file).at(file)?, budget)));
        Ok(self.transfer(request, file, open)?.0)
    }

    /// `open` says where the body goes and how large it may be, or that it is not wanted. An error of writing is
    /// reported at `path`.
    pub(super) fn transfer<'b, W: Write + Send>(
        &self,
        request: &Request,
        path: &Path,
        open: impl FnOnce(&Head) -> Result<Option<(W, Budget<'b>)>, Failure> + Send,
    ) -> Result<(Head, Option<W>), Failure> {
        let http = with_proxies(builder(Verifier::new(self.ca_file.as_deref())?)?)?;
        let arrived = Cell::new(0);
        let receive = async |arrived: &Cell<u64>| {
            let (head, mut response) = self.follow(&http.build()?, request).await?;
            let Some((mut body, budget)) = open(&head)? else {
                return Ok((head, None));
            };
            let most = budget.most(0)?;
            if response.content_length().is_some_and(|size| size > most) {
                return Err(budget.refusal(most + 1));
            }
            while let Some(chunk) = response.chunk().await? {
                let written = arrived.replace(arrived.get() + chunk.len() as u64);
                if arrived.get() > budget.most(written)? {
                    return Err(budget.refusal(arrived.get()));
                }
                body.write_all(&chunk).at(path)?;
            }
            Ok((head, Some(body)))
        };
        block_on(async move || {
            tokio::select! {
                outcome = receive(&arrived) => outcome,
                Err(failure) = self.guard(&arrived) => Err(failure),
            }
        })
    }

    /// Fails once the transfer is cancelled or has stalled, and does not return before.
    async fn guard(&self, arrived: &Cell<u64>) -> Result<(), Failure> {
        let mut progress = Progress::new(0, Instant::now());
        loop {
            self.cancellation.check()?;
            progress.observe(arrived.get(), Instant::now())?;
            tokio::time::sleep(LOOK_EVERY).await;
        }
    }

    /// The answer at the end of the redirects. A request with a body follows none.
    async fn follow(
        &self,
        http: &reqwest::Client,
        request: &Request<'_>,
    ) -> Result<(Head, reqwest::Response), Failure> {
        let mut url = Url::parse(request.url.as_str())
            .map_err(|error| Failure::refused(format!("its address is not valid: {error}")))?;
        let asked = url.origin();
        let mut has_left = false;
        for _ in 0..=MAX_REDIRECTS {
            has_left |= url.origin() != asked;
            let mut hop = http.request(request.method.clone(), url.clone());
            for (name, value) in request.headers {
                hop = hop.header(*name, *value);
            }
            if let Some(credentials) = self.credentials.as_ref().filter(|_| url.origin() == asked) {
                hop = hop.header(AUTHORIZATION, credentials.header());
            }
            let response = hop.body(request.body.to_vec()).send().await?;
            let is_redirect = response.status().is_redirection() && request.method.is_safe();
            match response.headers().get(LOCATION).filter(|_| is_redirect) {
                Some(location) => url = redirected(&url, location.as_bytes())?,
                None => return Ok((Head::of(&response, has_left), response)),
            }
        }
        Err(Failure::transient(format!(
            "the server redirects more than {MAX_REDIRECTS} times"
        )))
    }
}

/// A GET as the kubelet sends one to a pod: through no proxy, and with any certificate. Any answer is a success.
pub fn call_pod(url: &str, headers: &[(&str, &str)], limit: Duration) -> Result<(), Failure> {
    block_on(async || {
        let mut request = builder(Verifier::Nothing)?.timeout(limit).build()?.get(url);
        for (name, value) in headers {
            request = request.header(*name, *value);
        }
        let mut response = request.send().await?;
        while response.chunk().await?.is_some() {}
        Ok(())
    })
}

fn redirected(from: &Url, location: &[u8]) -> Result<Url, Failure> {
    let to = from.join(&String::from_utf8_lossy(location)).ok();
    let to = to.filter(|to| to.scheme() == "https" || to.scheme() == from.scheme());
    to.ok_or_else(|| {
        Failure::transient(
            "the server redirects to an address that does not use HTTPS; correct the server",
        )
    })
}

fn builder(verifier: Verifier) -> Result<ClientBuilder, Failure> {
    Ok(reqwest::Client::builder()
        .tls_backend_preconfigured(tls::config(verifier)?)
        .user_agent(concat!("trueup/", env!("CARGO_PKG_VERSION")))
        .http1_title_case_headers()
        .connect_timeout(Duration::from_secs(30))
        .redirect(redirect::Policy::none())
        .no_proxy())
}

/// Reads the variables as git does. reqwest's own reading prefers the upper case, passes over a mistyped proxy, and
/// takes `*` for names but not for addresses.
fn with_proxies(mut builder: ClientBuilder) -> Result<ClientBuilder, Failure> {
    let variable = |name: &str| {
        let mut values = [&name.to_lowercase(), name].map(std::env::var).into_iter();
        values.find_map(|value| value.ok().filter(|value| !value.is_empty()))
    };
    let exempt = variable("NO_PROXY").unwrap_or_default().replace(' ', ",");
    type ForScheme = fn(String) -> reqwest::Result<Proxy>;
    let proxies: [(_, ForScheme); 3] = [
        ("HTTPS_PROXY", Proxy::https),
        ("HTTP_PROXY", Proxy::http),
        ("ALL_PROXY", Proxy::all),
    ];
    for (name, for_scheme) in proxies {
        if let Some(url) = variable(name).filter(|_| exempt != "*") {
            let proxy = for_scheme(url)
                .map_err(|_| Failure::transient(format!("{name} is not a URL; correct it")))?;
            builder = builder.proxy(proxy.no_proxy(NoProxy::from_string(&exempt)));
        }
    }
    Ok(builder)
}

/// Runs a request on a thread of its own, since the caller's may already belong to a runtime.
fn block_on<T: Send>(work: impl AsyncFnOnce() -> Result<T, Failure> + Send) -> Result<T, Failure> {
    let not_started = |error| Failure::transient(format!("cannot start a request: {error}"));
    let run = || {
        let mut builder = tokio::runtime::Builder::new_current_thread();
        let runtime = builder.enable_all().build().map_err(not_started)?;
        let outcome = runtime.block_on(work());
        // A lookup of a name cannot be stopped, and may hang.
        runtime.shutdown_background();
        outcome
    };
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().spawn_scoped(scope, run);
        let joined = thread.map_err(not_started)?.join();
        joined.unwrap_or_else(|_| crate::panics::pass_on())
    })
}

/// Only the innermost cause is shown, since the outer ones quote the URL with its query.
impl From<reqwest::Error> for Failure {
    fn from(error: reqwest::Error) -> Self {
        let error = error.without_url();
        let mut cause: &(dyn Error + 'static) = &error;
        // `source` of an `io::Error` passes over the error that it wraps.
        while let Some(inner) = match cause.downcast_ref::<io::Error>() {
            Some(wrapper) => wrapper.get_ref().map(|inner| inner as _),
            None => cause.source(),
        } {
            cause = inner;
        }
        match cause.downcast_ref() {
            Some(cause) => tls::failure(cause),
            None if error.is_connect() => Self::transient(format!(
                "cannot connect: {cause}; check the address, the link and any proxy"
            )),
            None => Self::transient(format!("the transfer failed: {cause}")),
        }
    }
}
