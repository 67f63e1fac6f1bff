//! One test's node: its own name, namespace, config, manifest directory and state directory.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{LazyLock, Mutex};

use serde_json::{Value, json};

use super::wait::PATIENCE;
use super::{Api, Audit, Daemon, Output, audit, eventually, free_port, programs, scratch};

pub struct Sandbox {
    /// Unique in the test process, so it also suits cluster-scoped objects and API groups.
    pub name: String,
    /// Made for an attached sandbox; otherwise `default`.
    pub namespace: String,
    /// Holds the paths below, and whatever else a test needs.
    pub root: PathBuf,
    pub manifests: PathBuf,
    pub state_dir: PathBuf,
    pub config_file: PathBuf,
    /// An admin's, for the sandbox's cluster. When embedded it appears on the first start.
    pub kubeconfig: PathBuf,
    pub log_file: PathBuf,
    /// The `trueup` that its commands run.
    pub binary: PathBuf,
    audit_log: PathBuf,
    config: Mutex<Value>,
    api: Option<Api>,
}

/// The cluster that attached sandboxes share, with a controller-manager. Do not stop or break it.
pub fn shared_cluster() -> &'static Sandbox {
    static SHARED: LazyLock<(Sandbox, Daemon)> = LazyLock::new(|| {
        let sandbox = Sandbox::embedded();
        sandbox.configure(json!({"controlPlane": {"controllerManager": {"enabled": true}}}));
        let daemon = sandbox.start();
        (sandbox, daemon)
    });
    &SHARED.0
}

impl Sandbox {
    /// A sandbox with no cluster, for `render`, `check` and the like. In every kind of sandbox the resync is an hour
    /// away, pruning has no delay, and built-in components are off.
    pub fn offline() -> Self {
        let off = json!({"enabled": false});
        let sandbox = Self::with_defaults();
        sandbox.configure(json!({
            "resyncInterval": "1h",
            "prune": {"delay": "0s"},
            "components": {"defaultSccs": off, "apiserverConfig": off},
        }));
        sandbox
    }

    /// A sandbox on the shared cluster, in a namespace of its own.
    pub fn attached() -> Self {
        Self::attached_to(shared_cluster())
    }

    /// A sandbox on the running cluster of another sandbox.
    pub fn attached_to(host: &Self) -> Self {
        let mut sandbox = Self::offline();
        sandbox.namespace = sandbox.name.clone();
        (sandbox.kubeconfig, sandbox.audit_log) = (host.kubeconfig.clone(), host.audit_log.clone());
        sandbox.api = host.api().in_namespace(&sandbox.namespace).into();
        sandbox.configure(json!({"kubeconfig": sandbox.kubeconfig, "components": null}));
        sandbox.api().create(
            &json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": sandbox.name}}),
        );
        sandbox
    }

    /// A sandbox with its own etcd and apiserver, which logs reads too; no controller-manager and no scheduler.
    pub fn embedded() -> Self {
        let (sandbox, off) = (Self::offline(), json!({"enabled": false}));
        let policy = sandbox.root.join("test-audit-policy.yaml");
        fs::write(&policy, audit::POLICY).unwrap();
        let audit = [
            format!("--audit-policy-file={}", policy.display()),
            format!("--audit-log-path={}", sandbox.audit_log.display()),
            "--audit-log-maxsize=4000".into(),
        ];
        let plane =
            json!({"controllerManager": off, "scheduler": off, "extraArgs": {"apiserver": audit}});
        sandbox.configure(json!({"controlPlane": plane}));
        sandbox
    }

    /// Embedded, with the product's defaults but for name, paths and port.
    pub fn with_defaults() -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(1);
        let name = format!("t{}", COUNT.fetch_add(1, Ordering::Relaxed));
        let root = scratch::root().join(&name);
        let sandbox = Self {
            namespace: "default".into(),
            manifests: root.join("manifests"),
            state_dir: root.join("state"),
            config_file: root.join("config.yaml"),
            kubeconfig: root.join("state/admin.kubeconfig"),
            log_file: root.join("daemon.log"),
            binary: programs::trueup().into(),
            audit_log: root.join("test-audit.log"),
            config: Mutex::default(),
            api: None,
            name,
            root,
        };
        fs::create_dir_all(&sandbox.manifests).unwrap();
        sandbox.configure(json!({
            "name": sandbox.name,
            "directories": [sandbox.manifests],
            "stateDir": sandbox.state_dir,
            "programs": {"binDir": programs::bin_dir(), "install": false},
            "controlPlane": {"port": free_port()},
        }));
        sandbox
    }

    /// Changes the config file by a merge patch: null removes a key.
    pub fn configure(&self, patch: Value) -> &Self {
        let mut config = self.config.lock().unwrap();
        merge(&mut config, patch);
        replace_file(
            &self.config_file,
            serde_json::to_string_pretty(&*config).unwrap().as_bytes(),
        );
        self
    }

    pub fn config(&self) -> Value {
        self.config.lock().unwrap().clone()
    }

    /// Saves a file at once, in the manifest directory unless `path` is absolute. In `text`, `@NS@` stands
    /// for the sandbox's namespace and `@NAME@` for its name.
    pub fn write(&self, path: impl AsRef<Path>, text: impl ToString) -> PathBuf {
        let path = self.manifests.join(path);
        let text = text
            .to_string()
            .replace("@NS@", &self.namespace)
            .replace("@NAME@", &self.name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        replace_file(&path, text.as_bytes());
        path
    }

    /// Removes a file or a folder.
    pub fn remove(&self, path: impl AsRef<Path>) {
        let path = self.manifests.join(path);
        fs::remove_file(&path)
            .or_else(|_| fs::remove_dir_all(&path))
            .unwrap();
    }

    /// A YAML document with `data.value`, in the sandbox's namespace. Several can be joined with `+`.
    pub fn config_map(&self, name: &str, value: &str) -> String {
        let metadata = format!("metadata:\n  name: {name}\n  namespace: {}", self.namespace);
        format!(
            "---\napiVersion: v1\nkind: ConfigMap\n{metadata}\ndata:\n  value: {}\n",
            json!(value)
        )
    }

    /// `trueup` with the sandbox's config, and nothing of the caller's own.
    pub fn command(&self, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Command {
        let mut command = Command::new(&self.binary);
        command
            .args(args)
            .current_dir(&self.root)
            .env("TRUEUP_CONFIG", &self.config_file);
        for name in [
            "TRUEUP_STATE_DIR",
            "NOTIFY_SOCKET",
            "WATCHDOG_USEC",
            "JOURNAL_STREAM",
        ] {
            command.env_remove(name);
        }
        command
    }

    /// Runs a `trueup` command to its end.
    #[track_caller]
    pub fn run(&self, args: &[&str]) -> Output {
        Output::of(&mut self.command(args))
    }

    /// Starts `trueup run`, and waits until it answers and an embedded apiserver is ready.
    #[must_use = "dropping a daemon kills it"]
    #[track_caller]
    pub fn start(&self) -> Daemon {
        self.start_as(self.command(["run"]))
    }

    /// Starts as [`Self::start`] does, with more flags or another environment.
    #[must_use = "dropping a daemon kills it"]
    #[track_caller]
    pub fn start_as(&self, command: Command) -> Daemon {
        let mut daemon = Daemon::spawn(command, &self.log_file);
        let embedded = self.config()["kubeconfig"].is_null();
        eventually("the daemon is up", || {
            assert!(daemon.is_running(), "the daemon ended");
            (!embedded || (self.kubeconfig.exists() && Api::connect(&self.kubeconfig).is_ready()))
                && matches!(self.run(&["status"]).code, 0 | 1)
        });
        daemon
    }

    /// Stops the daemon cleanly and starts it again.
    #[track_caller]
    pub fn restart(&self, daemon: Daemon) -> Daemon {
        daemon.stop();
        self.start()
    }

    /// `status -o json`, whatever its exit code.
    #[track_caller]
    pub fn status(&self) -> Value {
        self.run(&["status", "-o", "json"]).json()
    }

    /// One entry of the status's `stacks`, or null.
    #[track_caller]
    pub fn stack(&self, name: &str) -> Value {
        let status = self.status();
        status["stacks"]
            .as_array()
            .into_iter()
            .flatten()
            .find(|stack| stack["name"] == name)
            .cloned()
            .into()
    }

    /// Has the daemon reread its files, and returns the status once it is converged.
    #[track_caller]
    pub fn converge(&self) -> Value {
        self.run(&[
            "status",
            "-o",
            "json",
            "--wait",
            &format!("{}s", PATIENCE.as_secs()),
        ])
        .succeeds()
        .json()
    }

    /// Waits for a status without prodding the daemon.
    #[track_caller]
    pub fn status_when(&self, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
        eventually(what, || Some(self.status()).filter(&holds))
    }

    /// What all daemons of this sandbox have logged.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log_file).unwrap_or_default()).into_owned()
    }

    /// An admin's client, in the sandbox's namespace.
    pub fn api(&self) -> Api {
        // Not kept for a cluster of its own, whose keys a test may replace.
        self.api
            .clone()
            .unwrap_or_else(|| Api::connect(&self.kubeconfig).in_namespace(&self.namespace))
    }

    /// The requests of daemons and commands under this sandbox's `name`.
    pub fn audit(&self) -> Audit {
        let agent = format!(
            " ({})\"",
            self.config()["name"].as_str().unwrap_or("default")
        );
        Audit {
            log: self.audit_log.clone(),
            api: self.api(),
            agent,
            offset: 0,
            since: String::new(),
        }
    }

    /// kubectl on the sandbox's cluster. It works in `default` unless told otherwise.
    pub fn kubectl_command(&self) -> Command {
        let mut command = Command::new(programs::path("kubectl"));
        command
            .arg("--kubeconfig")
            .arg(&self.kubeconfig)
            .arg("--cache-dir")
            .arg(self.root.join("kubectl-cache"));
        command.current_dir(&self.root);
        command
    }

    /// Runs kubectl in the sandbox's namespace, and asserts that it succeeds.
    #[track_caller]
    pub fn kubectl(&self, args: &[&str]) -> Output {
        Output::of(
            self.kubectl_command()
                .args(["--namespace", &self.namespace])
                .args(args),
        )
        .succeeds()
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            let tail = lines[lines.len().saturating_sub(60)..].join("\n");
            let status = self
                .command(["status", "--all"])
                .output()
                .map(|output| output.stdout)
                .unwrap_or_default();
            eprintln!(
                "--- log of {}\n{tail}\n--- its last status\n{}",
                self.name,
                String::from_utf8_lossy(&status)
            );
        }
        let _ = fs::remove_dir_all(&self.root);
    }
}

/// Replaces a file by way of a hidden name, so that no reader sees half of it.
fn replace_file(path: &Path, bytes: &[u8]) {
    let hidden = path.with_file_name(format!(".saving-{}", fastrand::u32(..)));
    fs::write(&hidden, bytes).unwrap();
    fs::rename(hidden, path).unwrap();
}

fn merge(base: &mut Value, patch: Value) {
    let Value::Object(entries) = patch else {
        return *base = patch;
    };
    if !base.is_object() {
        *base = json!({});
    }
    for (key, value) in entries {
        match value {
            Value::Null => drop(base.as_object_mut().unwrap().remove(&key)),
            value => merge(&mut base[key], value),
        }
    }
}
