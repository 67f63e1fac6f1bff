//! The file in which Docker and Podman keep their logins.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};

use crate::transfer::{Credentials, Failure, read_text};

/// Docker's login through a browser keeps its own tokens under these paths of Docker Hub.
const DOCKERS_OWN: [&str; 2] = ["access-token", "refresh-token"];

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

/// Where a login counts.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Scope {
    /// The host that is connected to, with its port.
    pub host: String,
    /// The repositories at and below this path, or all if it is empty.
    pub path: String,
}

#[derive(Clone, Default, PartialEq)]
pub struct Logins(BTreeMap<Scope, Login>);

impl Login {
    /// `None` for the empty entry that a credential helper leaves.
    pub fn credentials(&self) -> Option<Credentials> {
        if !self.identitytoken.is_empty() {
            return Some(Credentials::IdentityToken(self.identitytoken.clone()));
        }
        let pair = self.pair()?;
        let (user, password) = pair.trim_end_matches(['\r', '\n']).split_once(':')?;
        Some(Credentials::Password {
            user: user.into(),
            password: password.into(),
        })
    }

    /// `USER:PASSWORD`, from either way to write it.
    fn pair(&self) -> Option<String> {
        if !self.username.is_empty() && (!self.password.is_empty() || self.auth.is_empty()) {
            return Some(format!("{}:{}", self.username, self.password));
        }
        String::from_utf8(BASE64_STANDARD.decode(&self.auth).ok()?).ok()
    }
}

impl Scope {
    /// A key may be a URL of the registry's API, whose version is no part of any repository's name.
    fn of(key: &str) -> Self {
        let key = key.split_once("://").map_or(key, |(_, rest)| rest);
        let path = key.split_once('/').map_or("", |(_, path)| path);
        let path = match path.split_once('/').unwrap_or((path, "")) {
            ("v1" | "v2", rest) => rest,
            _ => path,
        };
        Self {
            host: registry_host(key).into(),
            path: path.trim_end_matches('/').into(),
        }
    }

    /// As for the kubelet, a `*` stands for any part of one label.
    fn has_host(&self, host: &str) -> bool {
        let fits = |(pattern, label): (&str, &str)| match pattern.split_once('*') {
            Some((start, end)) => label
                .strip_prefix(start)
                .is_some_and(|it| it.ends_with(end)),
            None => pattern == label,
        };
        let [ours, theirs] = [&self.host, registry_host(host)].map(|it| it.split(['.', ':']));
        ours.clone().count() == theirs.clone().count() && ours.zip(theirs).all(fits)
    }

    fn has_repository(&self, repository: &str) -> bool {
        Path::new(repository).starts_with(&self.path)
    }
}

impl Logins {
    /// The error is only a line's number, since the parser can quote a password.
    pub fn parse(text: &str) -> Result<Self, usize> {
        #[derive(Deserialize)]
        struct DockerConfig {
            auths: BTreeMap<String, Login>,
        }
        let config: DockerConfig = serde_json::from_str(text).map_err(|error| error.line())?;
        let all = config.auths.into_iter();
        let mut logins: BTreeMap<_, _> = all.map(|(key, it)| (Scope::of(&key), it)).collect();
        logins.retain(|scope, _| {
            !(scope.has_host("docker.io") && DOCKERS_OWN.contains(&scope.path.as_str()))
        });
        Ok(Self(logins))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Scope, &Login)> {
        self.0.iter()
    }

    /// Those that count for a repository, the one with the longest path first.
    pub fn covering(&self, host: &str, repository: &str) -> Vec<&Login> {
        let covers = |scope: &Scope| scope.has_host(host) && scope.has_repository(repository);
        let mut found: Vec<_> = self.iter().filter(|(scope, _)| covers(scope)).collect();
        found.sort_by_key(|(scope, _)| Reverse(scope.path.len()));
        found.into_iter().map(|(_, login)| login).collect()
    }

    /// The one that counts most for a repository, or else the host's first.
    pub fn best(&self, host: &str, repository: &str) -> Option<&Login> {
        let of_host = || Some(self.iter().find(|(scope, _)| scope.has_host(host))?.1);
        let covering = self.covering(host, repository);
        covering.first().copied().or_else(of_host)
    }
}

/// The login for a repository in an `authFile`.
pub fn docker_credentials(
    file: Option<&Path>,
    host: &str,
    repository: &str,
) -> Result<Option<Credentials>, Failure> {
    let Some(file) = file else { return Ok(None) };
    let logins = Logins::parse(&read_text(file)?).unwrap_or_default();
    let credentials = logins.best(host, repository).and_then(Login::credentials);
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

#[cfg(test)]
mod tests {
    use serde_json::{Map, json};

    use super::*;

    #[test]
    fn the_login_with_the_longest_path_that_fits_is_taken() {
        let keys = [
            "https://index.docker.io/v1/",
            "https://index.docker.io/v1/access-token",
            "https://index.docker.io/v1/refresh-token",
            "docker.io/shop",
            "quay.test/base",
            "quay.test/site",
            "quay.test/site/oslo",
            "https://plant.test:5000/v2/",
            "*.cloud.test",
        ];
        let entry = |key: &str| (key.into(), json!({"username": "u", "password": key}));
        let file = json!({"auths": Map::from_iter(keys.map(entry))});
        let logins = Logins::parse(&file.to_string()).unwrap();
        for (host, repository, expected) in [
            ("docker.io", "library/nginx", Some(keys[0])),
            ("docker.io", "refresh-token/app", Some(keys[0])),
            ("registry-1.docker.io", "shop/web", Some("docker.io/shop")),
            ("quay.test", "site/m", Some("quay.test/site")),
            ("quay.test", "site/oslo", Some("quay.test/site/oslo")),
            ("quay.test", "site/oslo2", Some("quay.test/site")),
            ("quay.test", "other", None),
            ("plant.test:5000", "app", Some(keys[7])),
            ("plant.test", "app", None),
            ("eu.cloud.test", "app", Some("*.cloud.test")),
            ("a.eu.cloud.test", "app", None),
        ] {
            let found = logins.covering(host, repository);
            let found = found.first().map(|login| login.password.as_str());
            assert_eq!(found, expected, "{host}/{repository}");
        }
    }
}
