//! Docker's `config.json`, which holds the logins of sources, charts and the node's images.

use std::collections::BTreeMap;
use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};

use super::credentials::{Credentials, read_text};
use super::failure::Failure;

/// Docker and containerd use the same names.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Login {
    username: String,
    password: String,
    /// `USER:PASSWORD`, in base64.
    auth: String,
    identitytoken: String,
}

impl Login {
    pub fn is_usable(&self) -> bool {
        !self.identitytoken.is_empty() || self.pair().is_some_and(|pair| pair.contains(':'))
    }

    /// `USER:PASSWORD`, from either way to write it.
    fn pair(&self) -> Option<String> {
        if !self.username.is_empty() && (!self.password.is_empty() || self.auth.is_empty()) {
            return Some(format!("{}:{}", self.username, self.password));
        }
        String::from_utf8(BASE64_STANDARD.decode(&self.auth).ok()?).ok()
    }
}

/// Each login with the host that it is for. The error is only a line's number, since the parser can quote a password.
pub fn docker_logins(text: &str) -> Result<Vec<(String, Login)>, usize> {
    #[derive(Deserialize)]
    struct DockerConfig {
        auths: BTreeMap<String, Login>,
    }
    let config: DockerConfig = serde_json::from_str(text).map_err(|error| error.line())?;
    let by_host = |(server, login): (String, _)| (registry_host(&server).into(), login);
    Ok(config.auths.into_iter().map(by_host).collect())
}

/// The login for `host` in an `authFile`.
pub fn docker_credentials(file: Option<&Path>, host: &str) -> Result<Option<Credentials>, Failure> {
    let Some(file) = file else { return Ok(None) };
    let logins = docker_logins(&read_text(file)?).unwrap_or_default();
    let login = logins.iter().find(|(it, _)| it == registry_host(host));
    let credentials = login.and_then(|(_, login)| Credentials::parse(&login.pair()?));
    let missing = || {
        Failure::transient(format!(
            "{} has no password for {host} under `auths`; write it with `oras login --registry-config`",
            file.display()
        ))
    };
    credentials.map(Some).ok_or_else(missing)
}

/// Docker may write any server as a URL. Docker Hub goes by three names, and is reached under a fourth.
pub fn registry_host(server: &str) -> &str {
    let server = server.split_once("://").map_or(server, |(_, rest)| rest);
    match server.split('/').next().unwrap_or_default() {
        "docker.io" | "index.docker.io" | "registry.hub.docker.com" => "registry-1.docker.io",
        host => host,
    }
}
