//! A daemon whose apiserver never starts, so that each revision of its etcd is a write of the test's.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde_json::json;

use crate::control_plane::{etcdctl, service};
pub use crate::control_plane_faults::Damage;
use crate::control_plane_faults::{etcd_alone, put, start_etcd};
use crate::support::*;

pub const DATABASE: &str = "etcd/member/snap/db";
pub const FIRST_LOG: &str = "etcd/member/wal/0000000000000000-0000000000000000.wal";
pub const SNAPSHOT: &str = "etcd.snapshot";

/// The folder of the etcd that all other tests run.
pub fn pinned_etcd() -> PathBuf {
    programs::path("etcd").parent().unwrap().into()
}

/// Gives the sandbox a `binDir` of its own, with the etcd and etcdctl of `folder`.
pub fn use_etcd(sandbox: &Sandbox, folder: &Path) -> PathBuf {
    let bin = sandbox.root.join("bin");
    fs::create_dir(&bin).unwrap();
    symlink(programs::path("kube-apiserver"), bin.join("kube-apiserver")).unwrap();
    for name in ["etcd", "etcdctl", "etcdutl"] {
        if folder.join(name).exists() {
            symlink(folder.join(name), bin.join(name)).unwrap();
        }
    }
    sandbox.configure(json!({"programs": {"binDir": bin}}));
    bin
}

/// Makes the daily snapshot due at the next start.
pub fn age_snapshot(sandbox: &Sandbox) {
    if let Ok(snapshot) = File::open(sandbox.state_dir.join(SNAPSHOT)) {
        snapshot
            .set_modified(SystemTime::now() - Duration::from_secs(2 * 86_400))
            .unwrap();
    }
}

pub struct Node {
    pub sandbox: Sandbox,
    pub bin: PathBuf,
}

impl Node {
    pub fn new(etcd: &Path) -> Self {
        let sandbox = etcd_alone(&[
            "--snapshot-count=10",
            "--heartbeat-interval=10",
            "--election-timeout=100",
        ]);
        let bin = use_etcd(&sandbox, etcd);
        Self { sandbox, bin }
    }

    pub fn path(&self, relative: impl AsRef<Path>) -> PathBuf {
        self.sandbox.state_dir.join(relative)
    }

    #[must_use = "dropping a daemon kills it"]
    pub fn start(&self) -> Daemon {
        start_etcd(&self.sandbox)
    }

    /// Starts the daemon, and waits until its status gives `cause` for etcd being down.
    #[track_caller]
    pub fn fails_to_start(&self, cause: &str) {
        let daemon = Daemon::spawn(self.sandbox.command(["run"]), &self.sandbox.log_file);
        eventually("the daemon answers", || {
            self.sandbox.run(&["status"]).code == 1
        });
        eventually(&format!("etcd is down with {cause:?}"), || {
            let etcd = service(&self.sandbox, "etcd");
            assert_ne!(etcd["state"], "ready");
            if mentions(&etcd["message"], cause) {
                Ok(())
            } else {
                Err(etcd)
            }
        });
        daemon.stop();
    }

    /// Restarts the daemon so that it takes a snapshot, and waits for that.
    #[must_use = "dropping a daemon kills it"]
    pub fn snapshot(&self, daemon: Daemon) -> Daemon {
        daemon.stop();
        age_snapshot(&self.sandbox);
        let daemon = self.start();
        eventually("a snapshot is taken", || {
            let age = self
                .path(SNAPSHOT)
                .metadata()
                .ok()
                .and_then(|file| file.modified().ok()?.elapsed().ok());
            age.is_some_and(|age| age < Duration::from_secs(3600))
        });
        daemon
    }

    /// Writes `PREFIX0`, `PREFIX1` and so on, each holding its own name.
    pub fn write_keys(&self, prefix: &str, count: usize) {
        for index in 0..count {
            let key = format!("{prefix}{index}");
            put(&self.sandbox, &key, &key).succeeds();
        }
    }

    /// How many keys with this prefix hold their own name.
    pub fn count_keys(&self, prefix: &str) -> usize {
        let listed = self.etcdctl(&["get", "--prefix", prefix]).succeeds().stdout;
        listed
            .lines()
            .collect::<Vec<_>>()
            .chunks(2)
            .filter(|pair| pair[0] == pair[1])
            .count()
    }

    pub fn etcdctl(&self, args: &[&str]) -> Output {
        etcdctl(&self.sandbox.state_dir, args, "")
    }

    /// The status's notices about etcd, as one text.
    pub fn notices(&self) -> String {
        let status = self.sandbox.status();
        let about_etcd =
            each(&status["notices"]).filter(|notice| mentions(&notice["message"], "etcd"));
        about_etcd.map(ToString::to_string).collect()
    }
}
