//! Mirrors, logins and certificate authorities, in the form that containerd reads.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::json;

use super::paths::in_run_dir;
use super::trust::Trust;
use crate::config::Registries;
use crate::diagnostic::Diagnostic;
use crate::disk::write_if_changed;
use crate::object::text::decode;
use crate::oci::{Login, Logins};

const AUTHORITIES: &str = "ca.crt";

/// Where containerd looks for each registry's settings.
pub fn folder() -> PathBuf {
    in_run_dir("registries")
}

/// A file that cannot be used is left out and named among the problems: pods that need no pull must still run.
#[derive(Clone, Default, PartialEq)]
pub struct RegistryAccess {
    mirrors: BTreeMap<String, Vec<String>>,
    logins: Logins,
    authorities: Option<String>,
    problems: Vec<Diagnostic>,
}

impl RegistryAccess {
    /// Blocks.
    pub fn read(settings: &Registries, trust: Trust) -> Self {
        let mut access = Self {
            mirrors: settings.mirrors.clone(),
            ..Self::default()
        };
        if let Some(file) = &settings.auth_file {
            match read_text(file, trust).and_then(|text| logins_in(&text)) {
                Ok(logins) => access.logins = logins,
                Err(error) => access.problems.push(error.in_file(file)),
            }
        }
        if let Some(file) = &settings.ca_file {
            match read_text(file, trust).and_then(certificates_in) {
                Ok(text) => access.authorities = Some(text),
                Err(error) => access.problems.push(error.in_file(file)),
            }
        }
        access
    }

    pub fn problems(&self) -> &[Diagnostic] {
        &self.problems
    }

    /// The URLs to which a repository's name is added, at each mirror of a registry.
    pub fn mirrors_of(&self, registry: &str) -> impl Iterator<Item = String> {
        let mirrors = self.mirrors.get(registry).into_iter().flatten();
        mirrors.map(|mirror| api_root(mirror))
    }

    pub fn login_for(&self, host: &str, repository: &str) -> Option<&Login> {
        self.logins.best(host, repository)
    }

    /// The copy of the authorities that containerd has been given.
    pub fn ca_file(&self) -> Option<PathBuf> {
        self.authorities
            .as_ref()
            .map(|_| folder().join(AUTHORITIES))
    }

    /// containerd has one login for each host that it connects to.
    pub fn logins(&self) -> BTreeMap<&str, &Login> {
        let hosts = self.logins.iter().map(|(scope, _)| scope.host.as_str());
        let with_login = |host| Some((host, self.logins.best(host, "")?));
        hosts.filter_map(with_login).collect()
    }

    /// The logins that count for one path only, as a `config.json` of the kubelet's, which picks by the image's name.
    pub fn logins_by_path(&self) -> String {
        let narrow = self.logins.iter().filter(|(it, _)| !it.path.is_empty());
        let entries = narrow.map(|(scope, login)| {
            let host = scope.host.replace("registry-1.docker.io", "docker.io");
            (format!("{host}/{}", scope.path), login)
        });
        json!({"auths": entries.collect::<BTreeMap<_, _>>()}).to_string()
    }

    /// Replaces `folder` with a `hosts.toml` for each registry that needs one.
    pub fn write_hosts(&self, folder: &Path) -> anyhow::Result<()> {
        if folder.exists() {
            fs::remove_dir_all(folder)?;
        }
        let mut trust = String::new();
        let mut registries: BTreeSet<&str> = self.mirrors.keys().map(String::as_str).collect();
        if let Some(authorities) = &self.authorities {
            let file = folder.join(AUTHORITIES);
            write_if_changed(&file, authorities)?;
            trust = format!("ca = {}\n", json!(file));
            registries.insert("_default");
        }
        for registry in registries {
            let mut text = trust.clone();
            for mirror in self.mirrors_of(registry) {
                text += &format!(
                    "[host.{}]\ncapabilities = [\"pull\", \"resolve\"]\noverride_path = true\n{trust}",
                    json!(mirror)
                );
            }
            if self.mirrors.get(registry).is_none_or(Vec::is_empty) {
                // containerd 1.6 refuses a file without this table.
                text += "[host]\n";
            }
            write_if_changed(&folder.join(registry).join("hosts.toml"), &text)?;
        }
        Ok(())
    }
}

/// The URL to which a repository's name is added. Harbor keeps each registry that it mirrors below `/v2/PROJECT`.
fn api_root(mirror: &str) -> String {
    let mirror = mirror.trim_end_matches('/');
    match mirror.split('/').skip(3).any(|part| part == "v2") {
        true => mirror.into(),
        false => format!("{mirror}/v2"),
    }
}

fn read_text(file: &Path, trust: Trust) -> Result<String, Diagnostic> {
    trust.check(file)?;
    let bytes = fs::read(file).map_err(|error| {
        Diagnostic::new(format!(
            "images are pulled without this file, which cannot be read: {error}"
        ))
        .with_remedy("restore it, or remove its key from `node.registries`")
    })?;
    decode(bytes)
}

fn certificates_in(text: String) -> Result<String, Diagnostic> {
    if text.contains("-----BEGIN CERTIFICATE-----") {
        return Ok(text);
    }
    Err(Diagnostic::new("it holds no certificate")
        .with_remedy("give it certificates in PEM format"))
}

fn logins_in(text: &str) -> Result<Logins, Diagnostic> {
    let remedy =
        "write it with `podman login --authfile FILE`, or `docker login` with no credential helper";
    let logins = Logins::parse(text).map_err(|line| Diagnostic {
        line: u32::try_from(line).ok(),
        ..Diagnostic::new("it is not a Docker config.json with `auths`").with_remedy(remedy)
    })?;
    if let Some((scope, _)) = logins.iter().find(|(_, it)| it.credentials().is_none()) {
        let message = format!("it holds no usable login for {}", scope.host);
        return Err(Diagnostic::new(message).with_remedy(remedy));
    }
    Ok(logins)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn logins_are_kept_under_the_host_that_is_asked() {
        let text = r#"{"auths": {"https://index.docker.io/v1/": {"auth": "YTpi"},
                      "plant.test:5000/team": {"username": "a", "password": "b"}}}"#;
        let access = RegistryAccess {
            logins: logins_in(text).unwrap(),
            ..RegistryAccess::default()
        };
        let hosts: Vec<_> = access.logins().into_keys().collect();
        assert_eq!(hosts, ["plant.test:5000", "registry-1.docker.io"]);
    }

    #[test]
    fn a_mirror_has_the_apis_version_in_its_path_once() {
        for (mirror, root) in [
            ("https://v2:5000/", "https://v2:5000/v2"),
            ("https://a.test/v2/", "https://a.test/v2"),
            ("https://a.test/v2/hub", "https://a.test/v2/hub"),
            ("https://a.test/api/docker", "https://a.test/api/docker/v2"),
        ] {
            assert_eq!(api_root(mirror), root);
        }
    }

    #[test]
    fn an_unusable_file_is_explained_without_its_content() {
        for (text, cause) in [
            (r#"{"auths": "hunter2"}"#, "not a Docker config.json"),
            (
                r#"{"auths": {"a.test": {"auth": "hunter2"}}}"#,
                "no usable login for a.test",
            ),
            (
                r#"{"auths": {"a.test": {}}, "credsStore": "pass"}"#,
                "no credential helper",
            ),
        ] {
            let said = logins_in(text).err().unwrap().to_string();
            assert!(said.contains(cause) && !said.contains("hunter2"), "{said}");
        }
    }
}
