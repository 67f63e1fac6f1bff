//! Damaged files, a full etcd and expiring certificates need no person.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::json;
use time::{Duration, OffsetDateTime};

use crate::control_plane::{etcdctl, ready_after};
use crate::support::*;

#[derive(Clone, Copy, Debug)]
pub enum Damage {
    Emptied,
    Truncated,
    Zeroed,
    Removed,
}

impl Damage {
    const ALL: [Self; 3] = [Self::Truncated, Self::Zeroed, Self::Removed];

    pub fn strike(self, path: &Path) {
        let (file, length) = (
            fs::File::options().write(true).open(path).unwrap(),
            path.metadata().unwrap().len(),
        );
        match self {
            Self::Emptied => file.set_len(0),
            Self::Truncated => file.set_len((length / 2).min(9000)),
            Self::Zeroed => file.set_len(0).and_then(|()| file.set_len(length)),
            Self::Removed => fs::remove_file(path),
        }
        .unwrap();
    }
}

fn files_in(folder: PathBuf) -> Vec<PathBuf> {
    fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.is_file())
        .collect()
}

/// A sandbox with only etcd. Its apiserver never starts, which saves seconds on each round.
pub fn etcd_alone(flags: &[&str]) -> Sandbox {
    let sandbox = Sandbox::embedded();
    sandbox.configure(
        json!({"controlPlane": {"extraArgs": {"etcd": flags, "apiserver": ["--no-such-flag"]}}}),
    );
    sandbox
}

pub fn start_etcd(sandbox: &Sandbox) -> Daemon {
    let earlier = sandbox.log().len();
    let daemon = Daemon::spawn(sandbox.command(["run"]), &sandbox.log_file);
    eventually("etcd is ready, and the apiserver has had its turn", || {
        sandbox.log()[earlier..].contains("no-such-flag")
    });
    daemon
}

pub fn put(sandbox: &Sandbox, key: &str, value: &str) -> Output {
    etcdctl(&sandbox.state_dir, &["put", key], value)
}

fn get(sandbox: &Sandbox, key: &str) -> String {
    etcdctl(&sandbox.state_dir, &["get", "--print-value-only", key], "")
        .succeeds()
        .stdout
        .trim()
        .into()
}

#[test]
fn etcd_loses_nothing_when_its_log_or_its_database_is_damaged() {
    let value = "v".repeat(20_000);
    std::thread::scope(|scope| {
        for (folder, ending) in [("wal", ".wal"), ("snap", "db")] {
            for damage in Damage::ALL {
                let value = &value;
                scope.spawn(move || {
                    let sandbox = etcd_alone(&[]);
                    let daemon = start_etcd(&sandbox);
                    for key in 0..8 {
                        put(&sandbox, &key.to_string(), value).succeeds();
                    }
                    daemon.stop();
                    let files = files_in(sandbox.state_dir.join("etcd/member").join(folder));
                    damage.strike(
                        files
                            .iter()
                            .find(|file| file.to_string_lossy().ends_with(ending))
                            .unwrap(),
                    );

                    let _daemon = start_etcd(&sandbox);
                    assert!(get(&sandbox, "7") == *value, "{ending} {damage:?}");
                    put(&sandbox, "after", "written").succeeds();
                    assert_eq!(get(&sandbox, "after"), "written", "{ending} {damage:?}");
                });
            }
        }
    });
}

#[test]
fn etcd_with_nothing_left_goes_back_to_its_daily_snapshot_and_keeps_the_wreck() {
    let sandbox = etcd_alone(&[]);
    let daemon = start_etcd(&sandbox);
    put(&sandbox, "key", "in the snapshot").succeeds();
    daemon.stop();
    let daemon = start_etcd(&sandbox);
    eventually("a snapshot is taken", || {
        sandbox.state_dir.join("etcd.snapshot").exists()
    });
    daemon.stop();
    for folder in ["wal", "snap"] {
        for file in files_in(sandbox.state_dir.join("etcd/member").join(folder)).iter() {
            Damage::Zeroed.strike(file);
        }
    }

    let _daemon = start_etcd(&sandbox);
    assert_eq!(get(&sandbox, "key"), "in the snapshot");
    sandbox.status_when("it says so", |status| {
        status["notices"].to_string().contains("daily snapshot")
    });
    assert!(
        sandbox
            .state_dir
            .join("etcd.damaged-1/member/snap/db")
            .exists()
    );
}

#[test]
fn a_setting_that_keeps_etcd_down_is_not_taken_for_damage() {
    let sandbox = etcd_alone(&[]);
    let daemon = start_etcd(&sandbox);
    put(&sandbox, "key", "kept").succeeds();
    sandbox.configure(json!({"controlPlane": {"extraArgs": {"etcd": ["--auth-token=nonsense"]}}}));
    eventually("etcd fails", || sandbox.log().contains("etcd failed"));
    daemon.stop();
    sandbox.configure(json!({"controlPlane": {"extraArgs": {"etcd": null}}}));
    let _daemon = start_etcd(&sandbox);
    assert_eq!(get(&sandbox, "key"), "kept");
    assert!(!sandbox.state_dir.join("etcd.damaged-1").exists());
}

#[test]
fn etcd_recovers_from_its_space_alarm() {
    let sandbox = etcd_alone(&["--quota-backend-bytes=6000000"]);
    let _daemon = start_etcd(&sandbox);
    let value = "v".repeat(1_000_000);
    eventually("etcd is full", || {
        put(&sandbox, "key", &value)
            .text()
            .contains("database space exceeded")
    });
    eventually("it takes writes again", || {
        put(&sandbox, "other", "written").code == 0
    });
    assert!(get(&sandbox, "key") == value);
}

/// The unit tests of `pki` take the files one at a time; here a real apiserver has to accept the result.
#[test]
fn the_cluster_keeps_its_identity_when_all_but_one_copy_of_the_keys_is_damaged_and_certificates_renew()
 {
    let sandbox = Sandbox::embedded();
    let daemon = sandbox.start();
    sandbox.kubectl(&[
        "create",
        "secret",
        "generic",
        "precious",
        "--from-literal=key=value",
    ]);
    let handed_out = sandbox.write(
        sandbox.root.join("handed-out"),
        sandbox.run(&["kubeconfig"]).stdout,
    );
    let state = |name| sandbox.state_dir.join(name);
    let due = OffsetDateTime::now_utc() + Duration::seconds(8);
    let (certificate, key) = kubelet_client_due_at(&state("pki"), due);
    daemon.stop();

    let named = [
        "admin.kubeconfig",
        "reconciler.kubeconfig",
        "apiserver",
        "program-versions",
        "etcd/versions",
    ]
    .map(state);
    let files = [files_in(state("pki")), files_in(state("run")), named.into()].concat();
    for (file, damage) in files.iter().zip(Damage::ALL.iter().cycle()) {
        damage.strike(file);
    }
    fs::write(state("pki/kubelet-client.crt"), &certificate).unwrap();
    fs::write(state("pki/kubelet-client.key"), key).unwrap();
    let _daemon = Daemon::spawn(sandbox.command(["run"]), &sandbox.log_file);

    eventually("the certificate is renewed", || {
        fs::read_to_string(state("pki/kubelet-client.crt")).unwrap() != certificate
    });
    assert!(
        OffsetDateTime::now_utc() + Duration::seconds(1) >= due,
        "it was renewed before it was due"
    );
    let api = Api::connect(&handed_out);
    eventually("the apiserver is ready", || api.is_ready());
    assert_eq!(api.object("Secret/precious")["data"]["key"], "dmFsdWU=");
    ready_after(&sandbox, "etcd", 0);
    sandbox.converge();
}

/// Renewal is due five years before expiry.
fn kubelet_client_due_at(pki: &Path, due: OffsetDateTime) -> (String, String) {
    let read = |name| fs::read_to_string(pki.join(name)).unwrap();
    let issuer = rcgen::Issuer::from_ca_cert_pem(
        &read("ca.crt"),
        rcgen::KeyPair::from_pem(&read("ca.key")).unwrap(),
    );
    let (mut params, key) = (
        rcgen::CertificateParams::default(),
        rcgen::KeyPair::generate().unwrap(),
    );
    params
        .distinguished_name
        .push(rcgen::DnType::CommonName, "kube-apiserver-kubelet-client");
    (params.not_before, params.not_after) =
        (OffsetDateTime::UNIX_EPOCH, due + Duration::days(5 * 365));
    (
        params.signed_by(&key, &issuer.unwrap()).unwrap().pem(),
        key.serialize_pem(),
    )
}

#[test]
fn etcd_killed_as_it_makes_its_first_log_begins_again() {
    let sandbox = etcd_alone(&[]);
    let daemon = Daemon::spawn(sandbox.command(["run"]), &sandbox.log_file);
    // Before the mark, a child of that name is only being asked for its version.
    let marked = || {
        sandbox.state_dir.join("etcd/first-start").exists()
            || sandbox.state_dir.join("etcd/member").exists()
    };
    let etcd = eventually("etcd runs", || {
        marked().then(|| daemon.child_pid("etcd")).flatten()
    });
    // The moment lasts milliseconds, so this does not sleep.
    let (log, start) = (
        sandbox.state_dir.join("etcd/member/wal"),
        std::time::Instant::now(),
    );
    while !log.exists() {
        assert!(start.elapsed().as_secs() < 90, "etcd made no log");
    }
    rustix::process::kill_process(
        rustix::process::Pid::from_raw(etcd as i32).unwrap(),
        Signal::KILL,
    )
    .unwrap();
    eventually("etcd takes writes", || {
        put(&sandbox, "key", "value").code == 0
    });
    assert_eq!(get(&sandbox, "key"), "value");
}
