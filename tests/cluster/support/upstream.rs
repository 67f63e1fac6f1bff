//! Where sources come from: a publisher's own machine, and real servers on loopback.

use std::fs::{self, File};
use std::io::Write;
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use super::web::{Web, WebReply, WebRequest};
use super::{Daemon, Output, Sandbox, eventually, free_port, programs};

const CONDA_PACKAGES: [&str; 3] = ["flux=2.8.8", "oras=1.2.3", "cosign=3.0.4"];

/// The home of someone who publishes manifests. Its bare repository is `fleet.git`.
pub struct Publisher {
    pub home: PathBuf,
    namespace: String,
}

impl Publisher {
    pub fn new(node: &Sandbox) -> Self {
        let home = node.root.join("publisher");
        fs::create_dir_all(&home).unwrap();
        Self {
            home,
            namespace: node.namespace.clone(),
        }
    }

    /// A publisher with a checkout in `work`, on the branch `main`.
    pub fn with_repository(node: &Sandbox) -> Self {
        let publisher = Self::new(node);
        publisher.sh(
            "git init -q --bare -b main fleet.git; git init -q -b main work
             git -C work remote add origin ../fleet.git",
        );
        publisher
    }

    /// Runs a script in its home, and returns what it printed. `$NS` is the node's namespace, and `map NAME VALUE`
    /// prints a ConfigMap in it.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        const MAP: &str = r#"map() { printf -- '---\napiVersion: v1\nkind: ConfigMap\nmetadata: {name: %s, namespace: %s}\ndata: {value: "%s"}\n' "$1" "$NS" "$2"; }"#;
        let own = [
            programs::trueup().parent().unwrap(),
            programs::bin_dir(),
            &tools_for(script),
        ]
        .map(Path::to_owned);
        let inherited = std::env::var_os("PATH").unwrap();
        let path = std::env::join_paths(own.into_iter().chain(std::env::split_paths(&inherited)));
        let mut shell = Command::new("sh");
        shell
            .args(["-ec", &format!("{MAP}\n{script}")])
            .current_dir(&self.home)
            .env_clear()
            .env("PATH", path.unwrap())
            .env("HOME", &self.home)
            .env("NS", &self.namespace)
            .env("COSIGN_PASSWORD", "")
            .env("TRUEUP_CONFIG", "/dev/null");
        for role in ["AUTHOR", "COMMITTER"] {
            shell.env(format!("GIT_{role}_NAME"), "release");
            shell.env(format!("GIT_{role}_EMAIL"), "release@example.test");
        }
        Output::of(&mut shell).succeeds().stdout.trim().to_owned()
    }

    /// Runs `edit` in the checkout, commits with these flags, and pushes every branch and tag. Returns the commit.
    #[track_caller]
    pub fn commit_with(&self, flags: &str, edit: &str) -> String {
        self.sh(&format!(
            "cd work; {edit}
             git add -A; git {flags} -q --allow-empty -m release; git push -qf --all; git push -qf --tags
             git rev-parse HEAD"
        ))
    }

    #[track_caller]
    pub fn commit(&self, edit: &str) -> String {
        self.commit_with("commit", edit)
    }

    /// `key` is from [`Self::ssh_key`].
    #[track_caller]
    pub fn signed_commit(&self, key: &str, edit: &str) -> String {
        let flags = format!("-c gpg.format=ssh -c user.signingKey=$HOME/{key} commit -S");
        self.commit_with(&flags, edit)
    }

    /// Makes `NAME` and `NAME.pub`, and returns a file of allowed signers that lists it.
    pub fn ssh_key(&self, name: &str) -> PathBuf {
        self.sh(&format!(
            r#"ssh-keygen -q -t ed25519 -N '' -f {name}; echo "release $(cat {name}.pub)" > {name}.signers"#
        ));
        self.home.join(format!("{name}.signers"))
    }

    /// Serves its repositories through `git http-backend`, to those who send this `Authorization`.
    pub fn serve_git(&self, web: &Web, authorization: &'static str) {
        let home = self.home.clone();
        web.answer(move |request| {
            if request.header("authorization") != authorization {
                return WebReply::status(401).with("WWW-Authenticate: Basic realm=\"git\"");
            }
            http_backend(&home, request)
        });
    }

    /// Trusts the web server. Returns the file for `caFile`.
    pub fn ca_file(&self, web: &Web) -> PathBuf {
        let file = self.home.join(format!("ca-{}.pem", web.port));
        fs::write(&file, &web.certificate).unwrap();
        file
    }

    /// Makes `deploy_key`, which may log in, and `known_hosts`.
    pub fn start_sshd(&self) -> Server {
        let port = free_port();
        self.ssh_key("deploy_key");
        self.ssh_key("host_key");
        let home = self.home.display();
        let config = format!(
            "ListenAddress 127.0.0.1:{port}\nHostKey {home}/host_key\nAuthorizedKeysFile {home}/deploy_key.pub\n\
             PidFile none\nStrictModes no\nUsePAM no\nPasswordAuthentication no\nAcceptEnv GIT_PROTOCOL\n"
        );
        fs::write(self.home.join("sshd_config"), config).unwrap();
        self.sh(r#"echo "* $(cat host_key.pub)" > known_hosts; mkdir -p /run/sshd"#);
        let mut sshd = Command::new("/usr/sbin/sshd");
        sshd.args(["-D", "-e", "-f"])
            .arg(self.home.join("sshd_config"));
        self.start(sshd, port)
    }

    pub fn ssh_url(&self, port: u16) -> String {
        format!(
            "ssh://{}@127.0.0.1:{port}{}/fleet.git",
            self.sh("id -un"),
            self.home.display()
        )
    }

    /// Plain HTTP, with `more` merged into the top of its config.
    pub fn start_registry(&self, more: Value) -> Server {
        let port = free_port();
        let mut config = json!({
            "version": "0.1",
            "storage": {"filesystem": {"rootdirectory": self.home.join("registry")}},
            "http": {"addr": format!("127.0.0.1:{port}")},
        });
        config
            .as_object_mut()
            .unwrap()
            .extend(more.as_object().cloned().unwrap_or_default());
        let file = self.home.join(format!("registry-{port}.yaml"));
        fs::write(&file, config.to_string()).unwrap();
        let mut registry = Command::new("docker-registry");
        registry.arg("serve").arg(file);
        self.start(registry, port)
    }

    pub fn start_pushgateway(&self) -> Server {
        self.start_pushgateway_with(&[])
    }

    pub fn start_pushgateway_with(&self, flags: &[&str]) -> Server {
        let port = free_port();
        let mut gateway = Command::new("prometheus-pushgateway");
        gateway.args([
            &format!("--web.listen-address=127.0.0.1:{port}"),
            "--persistence.file=",
        ]);
        gateway.args(flags);
        self.start(gateway, port)
    }

    fn start(&self, command: Command, port: u16) -> Server {
        let mut process = Daemon::spawn(command, &self.home.join(format!("server-{port}.log")));
        eventually("the server listens", || {
            assert!(process.is_running(), "{}", process.log());
            TcpStream::connect(("127.0.0.1", port))
        });
        Server {
            port,
            address: format!("127.0.0.1:{port}"),
            process,
        }
    }
}

/// It ends when this is dropped.
pub struct Server {
    pub port: u16,
    pub address: String,
    pub process: Daemon,
}

fn http_backend(root: &Path, request: &WebRequest) -> WebReply {
    let (path, query) = request.path.split_once('?').unwrap_or((&request.path, ""));
    let mut backend = Command::new("git")
        .arg("http-backend")
        .env("GIT_PROJECT_ROOT", root)
        .env("GIT_HTTP_EXPORT_ALL", "1")
        .env("REQUEST_METHOD", &request.method)
        .env("PATH_INFO", path)
        .env("QUERY_STRING", query)
        .env("CONTENT_TYPE", request.header("content-type"))
        .env("HTTP_CONTENT_ENCODING", request.header("content-encoding"))
        .env("HTTP_GIT_PROTOCOL", request.header("git-protocol"))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    backend
        .stdin
        .take()
        .unwrap()
        .write_all(&request.body)
        .unwrap();
    let printed = backend.wait_with_output().unwrap().stdout;
    let end = printed
        .windows(4)
        .position(|four| four == b"\r\n\r\n")
        .unwrap();
    let head = String::from_utf8_lossy(&printed[..end]);
    let status = head
        .strip_prefix("Status: ")
        .map_or(200, |rest| rest[..3].parse().unwrap());
    WebReply {
        status,
        headers: head.lines().map(String::from).collect(),
        ..WebReply::ok(&printed[end + 4..])
    }
}

/// The folder for flux, oras and cosign. They are large, and so are installed only once a script names one.
fn tools_for(script: &str) -> PathBuf {
    const TOOLS: [&str; 3] = ["flux", "oras", "cosign"];
    let prefix = Path::new(env!("CARGO_TARGET_TMPDIR")).join("publishing");
    let bin = prefix.join("bin");
    if TOOLS.iter().any(|name| script.contains(name)) {
        let lock = File::create(prefix.with_extension("lock")).unwrap();
        lock.lock().unwrap();
        if !TOOLS.iter().all(|name| bin.join(name).exists()) {
            programs::install_from_conda_forge(&prefix, &CONDA_PACKAGES);
        }
    }
    bin
}

impl Sandbox {
    /// Makes this the only source, named `fleet`. It is fetched only at the start and on request, unless it says so.
    pub fn follow(&self, mut source: Value) {
        source["name"] = "fleet".into();
        if source["interval"].is_null() {
            source["interval"] = "1000h".into();
        }
        self.configure(json!({"sources": [source]}));
    }

    /// The first source's status after `sync --now`.
    #[track_caller]
    pub fn fetch(&self) -> Value {
        self.run(&["sync", "--now", "-o", "json"]).json()["sources"][0].clone()
    }

    /// Fetches, and asserts that the source is at this revision.
    #[track_caller]
    pub fn takes(&self, revision: &str) -> Value {
        let source = self.fetch();
        assert_eq!(
            (&source["revision"], &source["error"]),
            (&json!(revision), &Value::Null)
        );
        source
    }

    /// Fetches, and asserts that it fails for this cause and changes nothing.
    #[track_caller]
    pub fn refuses(&self, cause: &str) {
        let before = self.status()["sources"][0]["revision"].clone();
        let status = self.run(&["sync", "--now", "-o", "json"]).exits(1).json();
        let source = &status["sources"][0];
        assert!(
            source["error"]
                .as_str()
                .is_some_and(|error| error.contains(cause)),
            "{cause}: {source}"
        );
        assert_eq!(source["revision"], before);
    }
}
