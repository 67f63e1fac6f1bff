//! Runs git with no prompt, no hook and no config but ours.

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::config::GitSource;
use crate::disk::{create_private_file, size_of};
use crate::sources::remote::fetch::{Fetch, Scratch};
use crate::sources::remote::tree::MAX_BYTES;
use crate::supervise::Ended;
use crate::transfer::{
    Budget, Cancellation, Credentials, Failure, FailureKind, OrFail, STALL, StallGuard,
    network_command, read_authorities, read_text, system_authorities,
};

const CONFIG: &str = "\
[core]
hooksPath = /dev/null
fsync = all
[fetch]
unpackLimit = 1
recurseSubmodules = no
[maintenance]
auto = false
[gc]
autoDetach = false
pruneExpire = now
[gpg \"x509\"]
program = false
[safe]
directory = *
";
const SSH: &str = "ssh -o BatchMode=yes -o StrictHostKeyChecking=yes -o UpdateHostKeys=no -o LogLevel=ERROR \
                   -o ConnectTimeout=30 -o ServerAliveInterval=20";
const CREDENTIAL_HELPER: &str = r#"!f() { test "$1" != get || cat credentials; }; f"#;

/// git runs in a scratch folder, with copies of the keys under fixed names. So no path that a user chose meets a
/// shell, and ssh finds line ends and permissions as it wants them.
///
/// The repository there is a copy, made of hard links, since git replaces files and never changes one. So a fetch that
/// is refused, fails or is killed costs no room. Only [`Self::keep_repository`] makes the copy the one that is kept.
pub struct Git<'a> {
    pub source: &'a GitSource,
    /// Holds the repository and the scratch folder.
    folder: PathBuf,
    scratch: Scratch,
    /// git's settings, each as `key=value`.
    settings: Vec<String>,
    ssh: String,
    cancellation: &'a Cancellation,
}

impl<'a> Git<'a> {
    pub fn prepare(fetch: &'a Fetch, source: &'a GitSource) -> Result<Self, Failure> {
        let folder = fetch.work_dir().join("git");
        fs::create_dir_all(&folder).at(&folder)?;
        let mut git = Self {
            source,
            scratch: Scratch::new(folder.join("scratch"))?,
            folder,
            settings: vec![
                "http.lowSpeedLimit=1".into(),
                format!("http.lowSpeedTime={}", STALL.as_secs()),
            ],
            ssh: SSH.into(),
            cancellation: fetch.cancellation,
        };
        git.write("config", CONFIG.as_bytes())?;
        let kept = git.kept_repository();
        if kept.is_dir() {
            link_all(&kept, &git.repository()).at(&kept)?;
        }
        git.prepare_ssh()?;
        git.prepare_http()?;
        Ok(git)
    }

    fn prepare_ssh(&mut self) -> Result<(), Failure> {
        if let Some(key) = &self.source.ssh_key_file {
            self.copy_text(key, "key")?;
            self.ssh += " -o IdentitiesOnly=yes -i key";
        }
        if let Some(known_hosts) = &self.source.known_hosts_file {
            self.copy_text(known_hosts, "known_hosts")?;
            self.ssh += " -o UserKnownHostsFile=known_hosts -o GlobalKnownHostsFile=/dev/null";
        }
        Ok(())
    }

    fn prepare_http(&mut self) -> Result<(), Failure> {
        let mut ca_file = std::env::var_os("SSL_CERT_FILE").map(PathBuf::from);
        if let Some(own) = &self.source.ca_file {
            // git takes one file, which replaces the system's.
            let all = [read_authorities(own)?, system_authorities()].concat();
            let text: String = all.iter().map(|der| as_pem(der)).collect();
            self.write("authorities", text.as_bytes())?;
            ca_file = Some(self.scratch("authorities"));
        }
        if let Some(ca_file) = ca_file {
            self.settings
                .push(format!("http.sslCAInfo={}", ca_file.display()));
        }
        let credentials = Credentials::read(self.source.credentials_file.as_deref())?;
        let Some((credentials, url)) = credentials.zip(self.source.url.as_http()) else {
            return Ok(());
        };
        let (user, password) = match &credentials {
            Credentials::Password { user, password } => (user.as_str(), password),
            // GitHub asks for this name, and most others take any.
            Credentials::Token(token) | Credentials::IdentityToken(token) => {
                ("x-access-token", token)
            }
        };
        self.write(
            "credentials",
            format!("username={user}\npassword={password}\n").as_bytes(),
        )?;
        // For this server alone, wherever it redirects to.
        let helper = format!("credential.{}.helper={CREDENTIAL_HELPER}", url.origin());
        self.settings.push(helper);
        Ok(())
    }

    pub fn copy_text(&self, file: &Path, name: &str) -> Result<(), Failure> {
        self.write(name, format!("{}\n", read_text(file)?.trim()).as_bytes())
    }

    pub fn write(&self, name: &str, bytes: &[u8]) -> Result<(), Failure> {
        let path = self.scratch(name);
        let written = create_private_file(&path).and_then(|mut file| file.write_all(bytes));
        written.at(&path)
    }

    pub fn scratch(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }

    pub fn repository(&self) -> PathBuf {
        self.scratch("repository")
    }

    pub fn kept_repository(&self) -> PathBuf {
        self.folder.join("repository")
    }

    /// How many bytes have come into the repository.
    pub fn growth(&self) -> u64 {
        size_of(&self.repository()).saturating_sub(size_of(&self.kept_repository()))
    }

    /// A failure costs only a longer fetch later.
    pub fn keep_repository(self) {
        if has_new_file(&self.repository()) {
            let _ = fs::rename(self.kept_repository(), self.scratch("earlier"));
            let _ = fs::rename(self.repository(), self.kept_repository());
        }
    }

    /// git, or a program that it runs in its turn.
    pub fn command(&self, program: &str) -> Command {
        let mut command = network_command(program);
        command
            .current_dir(self.scratch.path())
            .env("HOME", self.scratch.path())
            .env("TMPDIR", self.scratch.path())
            .env("GNUPGHOME", self.scratch("gnupg"))
            .env("GIT_DIR", self.repository())
            .env("GIT_CONFIG_NOSYSTEM", "1")
            .env("GIT_CONFIG_GLOBAL", self.scratch("config"))
            .env("GIT_TERMINAL_PROMPT", "0")
            .env("GIT_ALLOW_PROTOCOL", "https:http:ssh:git:file")
            .env("GIT_SSH_COMMAND", &self.ssh)
            .env("GIT_SSH_VARIANT", "ssh");
        command
    }

    pub fn run_command(&self, command: &mut Command) -> Result<Ended, Failure> {
        let guard = StallGuard {
            folder: &self.folder,
            // With room for a tar archive's own headers.
            budget: Budget::of_copy(&self.folder, MAX_BYTES + MAX_BYTES / 4, 0),
            cancellation: self.cancellation,
        };
        guard.run(command)
    }

    /// Runs git. Any exit code is a success.
    pub fn run(&self, args: &[&str]) -> Result<Ended, Failure> {
        let mut git = self.command("git");
        for setting in &self.settings {
            git.args(["-c", setting]);
        }
        self.run_command(git.args(args))
    }

    /// What it printed, if it succeeds.
    pub fn output(&self, args: &[&str]) -> Result<String, Failure> {
        printed(&self.run(args)?)
    }

    /// What a command printed that is given the source's URL. A failure names that URL once.
    pub fn ask_server(&self, before_url: &[&str], after_url: &[&str]) -> Result<String, Failure> {
        let url = &self.source.url;
        let address = url.to_fetch();
        let args = [before_url, &["--", &address], after_url].concat();
        let ended = self.run(&args).map_err(|failure| failure.of(url))?;
        let is_named = last_words(&ended.said()).contains(&url.to_string());
        printed(&ended).map_err(|failure| if is_named { failure } else { failure.of(url) })
    }
}

fn as_pem(der: &[u8]) -> String {
    let line = |bytes| BASE64_STANDARD.encode(bytes) + "\n";
    let lines: String = der.chunks(48).map(line).collect();
    format!("-----BEGIN CERTIFICATE-----\n{lines}-----END CERTIFICATE-----\n")
}

fn printed(ended: &Ended) -> Result<String, Failure> {
    if !ended.status.success() {
        return Err(failure(&ended.said()));
    }
    Ok(String::from_utf8_lossy(&ended.stdout).trim_end().to_owned())
}

fn link_all(from: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let link = to.join(entry.file_name());
        if entry.file_type()?.is_dir() {
            link_all(&entry.path(), &link)?;
        } else {
            fs::hard_link(entry.path(), link)?;
        }
    }
    Ok(())
}

fn has_new_file(folder: &Path) -> bool {
    let is_new = |entry: fs::DirEntry| match entry.metadata() {
        Ok(found) if found.is_dir() => has_new_file(&entry.path()),
        found => found.is_ok_and(|found| found.nlink() == 1),
    };
    fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .any(is_new)
}

/// git tells its failures apart only in words, and this is the one place that reads them.
fn failure(stderr: &str) -> Failure {
    const KINDS: [(&str, FailureKind); 3] = [
        ("mismatched algorithms", FailureKind::OtherObjectFormat),
        ("does not support shallow", FailureKind::NoShallowFetch),
        ("unadvertised object", FailureKind::UnadvertisedObject),
    ];
    const REMEDIES: [(&str, &str); 5] = [
        (
            "Host key verification failed",
            "put the server's key in `knownHostsFile`",
        ),
        (
            "Permission denied (",
            "check `sshKeyFile`, which must have no passphrase",
        ),
        ("terminal prompts disabled", "set `credentialsFile`"),
        (
            "Authentication failed",
            "check `credentialsFile`; a token of Bitbucket or a deploy token of GitLab needs its user name, as USER:TOKEN",
        ),
        ("certificate", "check this node's clock, or set `caFile`"),
    ];
    let cause = last_words(stderr);
    let message = match REMEDIES.iter().find(|(sign, _)| stderr.contains(sign)) {
        Some((_, remedy)) => format!("{}; {remedy}", cause.trim_end_matches(['.', ' '])),
        None => cause,
    };
    let kind = KINDS.iter().find(|(sign, _)| stderr.contains(sign));
    Failure::transient(message).with_kind(kind.map_or(FailureKind::Other, |(_, kind)| *kind))
}

/// The cause in git's or ssh's own words, less their general advice.
fn last_words(stderr: &str) -> String {
    let is_advice = |line: &&str| line.starts_with("fatal: Could not read from remote");
    let mut lines: Vec<_> = stderr.lines().take_while(|line| !is_advice(line)).collect();
    if lines.is_empty() {
        lines.push("the server ended the connection");
    }
    // ssh warns of a changed host key in a dozen lines, and sums up in the last.
    let last = lines[lines.len().saturating_sub(2)..].join(" ");
    let cause = last.replace("fatal: ", "");
    // Without its `after 12 ms`, one cause is one message, and is logged once.
    let untimed = |(before, rest): (&str, &str)| Some([before, rest.split_once(" ms")?.1].concat());
    cause
        .split_once(" after ")
        .and_then(untimed)
        .unwrap_or(cause)
}
