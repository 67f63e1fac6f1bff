//! Day 0: the least config with which a box can fetch the rest.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::age::OWN_KEY;
use crate::config::{Config, ConfigFlags, Usable};
use crate::diagnostic::Diagnostic;
use crate::disk::write_atomic;
use crate::object::text::{decode_lossy, to_yaml};

const SOURCE: &str = "fleet";
const PATHS: [&str; 2] = ["common", "sites/${SITE:-${NODE_NAME}}"];

pub struct Enrollment {
    pub url: String,
    /// A file's path, or an SSH public key.
    pub key: String,
    pub reference: Option<String>,
    pub paths: Vec<String>,
    pub login: Option<PathBuf>,
    pub server_key: Option<PathBuf>,
    pub has_own_age_key: bool,
    pub has_node: bool,
    pub vars: BTreeMap<String, String>,
}

/// A file to write beside the main config.
struct Beside {
    name: &'static str,
    bytes: Vec<u8>,
    is_secret: bool,
}

impl Enrollment {
    /// Writes a drop-in and the keys, and returns the drop-in with the config that results. A mistake changes nothing.
    pub fn write(&self, flags: &ConfigFlags) -> Result<(PathBuf, Config), Vec<Diagnostic>> {
        let one = |error| vec![error];
        let main = crate::config::main_file(flags).map_err(one)?;
        let drop_in = main.with_file_name("config.d/enrolled.yaml");
        let mut files = Vec::new();
        let mut settings = json!({"sources": [self.source(&mut files).map_err(one)?]});
        if !self.vars.is_empty() {
            settings["vars"] = json!(self.vars);
        }
        if self.has_node {
            settings["node"] = json!({"enabled": true});
        }
        let config = Usable::preview(flags, &drop_in, &to_yaml(&settings))?;
        if self.has_own_age_key {
            settings["sops"] = json!({"ageKeyFile": config.state_dir.join(OWN_KEY)});
        }
        let text = format!("# Written by `trueup enroll`.\n{}", to_yaml(&settings));
        files.push(Beside {
            name: "config.d/enrolled.yaml",
            bytes: text.clone().into(),
            is_secret: false,
        });
        let config = Usable::preview(flags, &drop_in, &text)?;
        let cannot_write = |path: &Path, error: io::Error| {
            let error = Diagnostic::new(format!("it cannot be written: {error}")).in_file(path);
            vec![error.with_remedy("run this as root")]
        };
        if main.symlink_metadata().is_err() {
            let comment = Beside {
                name: "",
                bytes: b"# See config.d.\n".into(),
                is_secret: false,
            };
            (comment.write(&main, &config)).map_err(|error| cannot_write(&main, error))?;
        }
        for file in files {
            let path = main.with_file_name(file.name);
            (file.write(&path, &config)).map_err(|error| cannot_write(&path, error))?;
        }
        Ok((drop_in, config))
    }

    fn source(&self, files: &mut Vec<Beside>) -> Result<Value, Diagnostic> {
        let url = &self.url;
        let is_web = url.starts_with("http://") || url.starts_with("https://");
        let (kind, pick, login, server_key) = match () {
            _ if url.starts_with("oci://") => ("oci", "tag", "authFile", "caFile"),
            _ if url.ends_with(".tar") => ("bundle", "ref", "credentialsFile", "caFile"),
            _ if is_web => ("git", "branch", "credentialsFile", "caFile"),
            _ => ("git", "branch", "sshKeyFile", "knownHostsFile"),
        };
        let mut place = match (kind, is_web) {
            ("bundle", false) => json!({"path": std::path::absolute(url).unwrap_or_default()}),
            _ => json!({"url": url}),
        };
        if let Some(reference) = &self.reference {
            if kind == "bundle" {
                return Err(
                    Diagnostic::new("a bundle has no branch or tag").with_remedy("leave --ref out")
                );
            }
            place[pick] = json!(reference);
        }
        let mut add = |name, bytes, is_secret| {
            files.push(Beside {
                name,
                bytes,
                is_secret,
            });
            json!(format!("../{name}"))
        };
        if let Some(file) = &self.login {
            place[login] = add("fleet.login", read(file)?, true);
        }
        if let Some(file) = &self.server_key {
            place[server_key] = add("fleet.server-key", read(file)?, false);
        }
        let (key, bytes) = self.signers()?;
        let file = add("fleet.signers", bytes, false);
        let file = if key == "cosignKeys" {
            json!([file])
        } else {
            file
        };
        let paths = if self.paths.is_empty() {
            json!(PATHS)
        } else {
            json!(self.paths)
        };
        Ok(
            json!({"name": SOURCE, kind: place, "paths": paths, "verify": {key: file}, "configures": true}),
        )
    }

    /// The key of `verify`, and what its file holds.
    fn signers(&self) -> Result<(&'static str, Vec<u8>), Diagnostic> {
        let is_ssh_kind = |word: &str| {
            ["ssh-", "ecdsa-", "sk-"]
                .iter()
                .any(|it| word.starts_with(it))
        };
        let bytes = match is_ssh_kind(&self.key) && self.key.contains(" AAAA") {
            true => self.key.clone().into_bytes(),
            false => read(self.key.as_ref())?,
        };
        let text = decode_lossy(&bytes).to_string();
        let refuse = |cause: &str| {
            let remedy = "give an SSH public key, allowed_signers, cosign.pub or what `gpg --export --armor` prints";
            Err(Diagnostic::new(format!("--key {cause}")).with_remedy(remedy))
        };
        match () {
            _ if text.contains("PRIVATE KEY") => refuse("is a private key, which no box may hold"),
            _ if text.contains("BEGIN PUBLIC KEY") => Ok(("cosignKeys", bytes)),
            _ if text.contains("BEGIN PGP PUBLIC KEY") => Ok(("gpgKeyring", bytes)),
            _ if text.contains(" AAAA") => {
                // A line of allowed signers starts with a name, and a public key does not.
                let named = |line: &str| match is_ssh_kind(line) {
                    true => format!("release {line}\n"),
                    false => format!("{line}\n"),
                };
                let lines = text.lines().map(str::trim).map(named);
                Ok(("allowedSigners", lines.collect::<String>().into()))
            }
            _ => refuse("holds no public key"),
        }
    }
}

impl Beside {
    /// Only its owner may change it, or root would not trust it. A secret is for the daemon's group to read.
    fn write(&self, path: &Path, config: &Config) -> io::Result<()> {
        for folder in Vec::from_iter(path.ancestors().skip(1).filter(|it| !it.exists()))
            .iter()
            .rev()
        {
            fs::create_dir(folder)?;
            fs::set_permissions(folder, Permissions::from_mode(0o755))?;
        }
        write_atomic(path, &self.bytes)?;
        if self.is_secret && rustix::process::geteuid().is_root() {
            let of_state = config.state_dir.metadata().map(|found| found.gid());
            chown(path, None, of_state.ok().or_else(packaged_group))?;
        }
        let mode = if self.is_secret { 0o640 } else { 0o644 };
        fs::set_permissions(path, Permissions::from_mode(mode))
    }
}

/// The group that the packages make, for a box whose daemon has never run.
fn packaged_group() -> Option<u32> {
    let groups = fs::read_to_string("/etc/group").ok()?;
    let line = groups.lines().find(|line| line.starts_with("trueup:"))?;
    line.split(':').nth(2)?.parse().ok()
}

fn read(file: &Path) -> Result<Vec<u8>, Diagnostic> {
    fs::read(file).map_err(|error| {
        let error = Diagnostic::new(format!("it cannot be read: {error}")).in_file(file);
        error.with_remedy("check the path and its permissions")
    })
}
