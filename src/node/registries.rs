//! Mirrors, logins and certificate authorities, in the form that containerd reads.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use serde_json::json;

use super::trust::Trust;
use crate::config::Registries;
use crate::diagnostic::Diagnostic;
use crate::disk::write_if_changed;
use crate::object::text::decode;
use crate::transfer::{Login, docker_logins};

/// A file that cannot be used is left out and named among the problems: pods that need no pull must still run.
#[derive(Clone, Default, PartialEq)]
pub struct RegistryAccess {
    mirrors: BTreeMap<String, Vec<String>>,
    /// The logins, by the host that containerd connects to.
    logins: BTreeMap<String, Login>,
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

    pub fn logins(&self) -> &BTreeMap<String, Login> {
        &self.logins
    }

    /// Replaces `folder` with a `hosts.toml` for each registry that needs one.
    pub fn write_hosts(&self, folder: &Path) -> anyhow::Result<()> {
        if folder.exists() {
            fs::remove_dir_all(folder)?;
        }
        let mut trust = String::new();
        let mut registries: BTreeSet<&str> = self.mirrors.keys().map(String::as_str).collect();
        if let Some(authorities) = &self.authorities {
            let file = folder.join("ca.crt");
            write_if_changed(&file, authorities)?;
            trust = format!("ca = {}\n", json!(file));
            registries.insert("_default");
        }
        for registry in registries {
            let mut text = trust.clone();
            for mirror in self.mirrors.get(registry).into_iter().flatten() {
                text += &format!(
                    "[host.{}]\ncapabilities = [\"pull\", \"resolve\"]\n{trust}",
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

fn logins_in(text: &str) -> Result<BTreeMap<String, Login>, Diagnostic> {
    let remedy =
        "write it with `podman login --authfile FILE`, or `docker login` with no credential helper";
    let logins = docker_logins(text).map_err(|line| Diagnostic {
        line: u32::try_from(line).ok(),
        ..Diagnostic::new("it is not a Docker config.json with `auths`").with_remedy(remedy)
    })?;
    if let Some((host, _)) = logins.iter().find(|(_, login)| !login.is_usable()) {
        let message = format!("it holds no usable login for {host}");
        return Err(Diagnostic::new(message).with_remedy(remedy));
    }
    Ok(logins.into_iter().collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn logins_are_kept_under_the_host_that_is_asked() {
        let text = r#"{"auths": {"https://index.docker.io/v1/": {"auth": "YTpi"},
                      "plant.test:5000/team": {"username": "a", "password": "b"}}}"#;
        let hosts: Vec<_> = logins_in(text).unwrap().into_keys().collect();
        assert_eq!(hosts, ["plant.test:5000", "registry-1.docker.io"]);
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
