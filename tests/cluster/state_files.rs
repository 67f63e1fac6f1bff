//! The loop's stored files: damaged, from another release, or on a disk that takes no more.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::support::objects::*;
use crate::support::{Daemon, Output, Sandbox, each, eventually, mentions};

/// Every regular file in a folder and below it.
pub fn stored_files(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let files = |path: PathBuf| {
        if path.is_dir() {
            stored_files(&path)
        } else {
            vec![path]
        }
    };
    paths
        .flat_map(files)
        .filter(|path| path.is_file())
        .collect()
}

/// The bytes of each file, by its path inside the folder.
type Snapshot = BTreeMap<PathBuf, Vec<u8>>;

fn snapshot(folder: &Path) -> Snapshot {
    let read = |path: PathBuf| {
        (
            path.strip_prefix(folder).unwrap().into(),
            fs::read(&path).unwrap(),
        )
    };
    stored_files(folder).into_iter().map(read).collect()
}

fn put_back(folder: &Path, snapshot: &Snapshot) {
    let _ = fs::remove_dir_all(folder);
    for (name, bytes) in snapshot {
        fs::create_dir_all(folder.join(name).parent().unwrap()).unwrap();
        fs::write(folder.join(name), bytes).unwrap();
    }
}

/// Leaves a state directory with every kind of file in it: two revisions of `app`, and `idle` paused.
fn use_everything(sandbox: &Sandbox, namespace: &str) -> Snapshot {
    let settings = |name, value| config_map(name, value).with("/metadata/namespace", namespace);
    sandbox.declare("idle.yaml", []);
    sandbox.declare("app.yaml", [settings("a", "1")]);
    sandbox.launch().stop();
    sandbox.declare("app.yaml", [settings("a", "2")]);
    let daemon = sandbox.launch();
    sandbox
        .run(&["pause", "idle", "--reason", "stocktaking"])
        .succeeds();
    daemon.stop();
    let files = snapshot(&sandbox.state_dir);
    for name in [
        "store.key",
        "status",
        "applied",
        "record",
        "holds",
        "revisions",
    ] {
        assert!(
            files.keys().any(|path| path.starts_with(name)),
            "{name} is among {:?}",
            files.keys()
        );
    }
    files
}

#[test]
fn a_stored_file_that_is_truncated_zeroed_or_removed_is_set_aside_and_rebuilt() {
    let sandbox = Sandbox::attached();
    let (intact, api) = (use_everything(&sandbox, &sandbox.namespace), sandbox.api());
    for (name, bytes) in &intact {
        let path = sandbox.state_dir.join(name);
        for damage in [
            Some(bytes[..bytes.len() / 2].to_vec()),
            Some(vec![0; bytes.len()]),
            None,
        ] {
            let case = format!(
                "{} as {:?} bytes",
                name.display(),
                damage.as_ref().map(Vec::len)
            );
            put_back(&sandbox.state_dir, &intact);
            damage
                .as_ref()
                .map_or_else(|| fs::remove_file(&path), |bytes| fs::write(&path, bytes))
                .unwrap();
            fs::write(&sandbox.log_file, "").unwrap();
            api.edit_value("a", "drifted");
            sandbox.launch().stop();
            assert_eq!(api.value("a"), "2", "{case}");
            assert_eq!(
                fs::read(path.with_added_extension("damaged")).ok(),
                damage,
                "{case}"
            );
            assert!(
                damage.is_none() || sandbox.log().contains("set aside"),
                "{case}"
            );
            let history = sandbox
                .run(&["history", "app", "-o", "json"])
                .succeeds()
                .json();
            assert!(
                each(&history).any(|revision| revision["enforced"] == true),
                "{case}: {history}"
            );
            assert_eq!(
                sandbox.run(&["status", "-o", "json"]).exits(3).json()["objects"],
                1,
                "{case}"
            );
        }
    }
    assert_eq!(sandbox.audit().deletes(), []);
}

#[test]
fn a_file_from_a_newer_release_is_refused_and_nothing_is_touched() {
    let sandbox = Sandbox::attached();
    let intact = use_everything(&sandbox, &sandbox.namespace);
    let audit = sandbox.audit().starting_now();
    sandbox.declare("app.yaml", [config_map("a", "3")]);
    for (name, bytes) in &intact {
        // The header is `trueup NAME VERSION CHECKSUM`.
        let mut words: Vec<&[u8]> = bytes.splitn(4, |byte| *byte == b' ').collect();
        words[2] = b"99";
        let mut newer = intact.clone();
        newer.insert(name.clone(), words.join(&b' '));
        put_back(&sandbox.state_dir, &newer);
        for command in ["run", "apply"] {
            sandbox
                .run(&[command])
                .exits(1)
                .says("newer trueup")
                .says(name.to_str().unwrap());
            assert!(
                snapshot(&sandbox.state_dir) == newer,
                "{command} changed something beside {name:?}"
            );
        }
    }
    assert_eq!(audit.writes(), []);
}

fn record_secret(sandbox: &Sandbox, content: &str) -> Value {
    let secret = object("v1", "Secret", &format!("trueup-{}", sandbox.name))
        .with("/metadata/namespace", "kube-system");
    secret.with("/data/record", BASE64_STANDARD.encode(content))
}

#[test]
fn the_record_in_the_cluster_is_rebuilt_when_lost_and_left_alone_when_newer() {
    let sandbox = Sandbox::attached().anchored();
    let (api, id) = (
        sandbox.api(),
        format!("Secret/kube-system/trueup-{}", sandbox.name),
    );
    sandbox.declare("app.yaml", [service("web")]);
    let daemon = sandbox.launch();
    api.delete(&id);
    api.await_present(&id);
    daemon.stop();

    api.apply(&record_secret(&sandbox, "torn"));
    sandbox.remove("app.yaml");
    let daemon = sandbox.launch();
    api.await_gone("Service/web");
    daemon.stop();

    let newer = api.apply(&record_secret(&sandbox, r#"{"version": 99}"#));
    let _daemon = sandbox.start();
    sandbox.status_when("it says so", |status| mentions(&status["notices"], "newer"));
    sandbox.stays_quiet();
    assert_eq!(api.object(&id), newer);
}

/// A stored file of version 1.
pub fn in_envelope(format: &str, payload: &str) -> String {
    let checksum: String = Sha256::digest(payload)
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect();
    format!("trueup {format} 1 {checksum}\n{payload}")
}

pub fn public_store_key() -> String {
    in_envelope("key", "a public key, only for fixtures!")
}

/// A record whose key is all zeros.
pub fn public_record() -> String {
    let record = json!({
        "version": 1, "cluster": "", "key": format!("sha256:{}", "0".repeat(64)),
        "kinds": [], "runs": {}, "disputed": [], "mark": {"daemon": "fixture"},
    });
    record.to_string()
}

/// Puts keys that are no secret where the daemon would make its own.
fn use_public_keys(sandbox: &Sandbox) {
    sandbox.write(sandbox.state_dir.join("store.key"), public_store_key());
    sandbox
        .api()
        .apply(&record_secret(sandbox, &public_record()));
}

fn fixtures(kind: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/fixtures")
        .join(kind)
}

/// Each release's fixture of this kind.
pub fn releases_in(kind: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(fixtures(kind)).unwrap();
    let releases: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    assert!(!releases.is_empty());
    releases
}

/// The new, empty folder for the release that `TRUEUP_TEST_SAVE_FIXTURE` names, if it names one.
pub fn fixture_to_save(kind: &str) -> Option<PathBuf> {
    let folder = fixtures(kind).join(std::env::var_os("TRUEUP_TEST_SAVE_FIXTURE")?);
    fs::create_dir_all(fixtures(kind)).unwrap();
    fs::create_dir(&folder).expect("a release's fixture is never written again");
    Some(folder)
}

#[test]
fn the_state_directories_of_all_releases_open() {
    let api = crate::support::shared_cluster()
        .api()
        .in_namespace("fixture");
    api.create(&namespace("fixture"));
    if let Some(fixture) = fixture_to_save("state") {
        let sandbox = Sandbox::attached();
        use_public_keys(&sandbox);
        let mut files = use_everything(&sandbox, "fixture");
        files.remove(Path::new("store.key"));
        put_back(&fixture, &files);
        api.delete("ConfigMap/a");
    }

    for release in releases_in("state") {
        let sandbox = Sandbox::attached();
        put_back(&sandbox.state_dir, &snapshot(&release));
        use_public_keys(&sandbox);
        assert_eq!(
            sandbox.run(&["status", "-o", "json"]).exits(3).json()["objects"],
            1
        );

        // With its file broken, only the stored revisions know what the stack holds.
        sandbox.write("app.yaml", "kind: [\n");
        sandbox.declare("idle.yaml", []);
        let daemon = sandbox.start();
        api.await_value("a", "2");
        assert_eq!(
            sandbox.stack_in_state("idle", "paused")["paused"]["reason"],
            "stocktaking"
        );
        sandbox.run(&["rollback", "app"]).succeeds();
        api.await_value("a", "1");
        daemon.stop();
        assert!(!sandbox.log().contains("damaged"), "{release:?}");
        api.delete("ConfigMap/a");
    }
}

/// A small file system on the state directory, seen only by the commands that [`Self::enter`] makes.
struct SmallDisk<'a> {
    sandbox: &'a Sandbox,
    holder: Daemon,
}

impl<'a> SmallDisk<'a> {
    fn mount(sandbox: &'a Sandbox) -> Self {
        let script = r#"mount -t tmpfs -o size=512k,mode=700 disk "$0" && echo mounted && exec sleep infinity"#;
        fs::create_dir_all(&sandbox.state_dir).unwrap();
        let mut unshare = Command::new("unshare");
        unshare
            .args(["--map-root-user", "--mount", "sh", "-c", script])
            .arg(&sandbox.state_dir);
        let mut holder = Daemon::spawn(unshare, &sandbox.root.join("disk.log"));
        eventually("the disk is mounted", || {
            assert!(holder.is_running(), "{}", holder.log());
            holder.log().contains("mounted")
        });
        Self { sandbox, holder }
    }

    /// A shell command in the state directory, where `$0` is trueup.
    fn enter(&self, script: &str) -> Command {
        let mut command = Command::new("nsenter");
        command.args([
            "--user",
            "--mount",
            "--preserve-credentials",
            "--target",
            &self.holder.pid().to_string(),
        ]);
        command.args(["sh", "-c", &format!(r#"cd "$1" && {script}"#)]);
        command
            .arg(crate::support::programs::trueup())
            .arg(&self.sandbox.state_dir);
        command.env("TRUEUP_CONFIG", &self.sandbox.config_file);
        command
    }

    #[track_caller]
    fn run(&self, script: &str) -> Output {
        Output::of(&mut self.enter(script))
    }

    fn start(&self) -> Daemon {
        Daemon::spawn(self.enter(r#"exec "$0" run"#), &self.sandbox.log_file)
    }

    /// Waits until the daemon has converged, with or without a notice about the disk.
    #[track_caller]
    fn converges(&self, troubled: bool) {
        eventually("the status tells the state of the disk", || {
            let status = self.run(r#""$0" status"#);
            let right = status.code == 0 && status.stdout.contains("cannot be saved") == troubled;
            if right { Ok(()) } else { Err(status) }
        });
    }
}

#[test]
#[ignore = "mounts a file system in a user namespace, which not every system allows"]
fn a_full_or_read_only_disk_leaves_the_loop_converging_and_the_status_saying_so() {
    let sandbox = Sandbox::attached();
    let (api, disk) = (sandbox.api(), SmallDisk::mount(&sandbox));
    let mut edits = 0;
    let mut keeps_working = || {
        let (old, new) = (format!("edit{edits}"), format!("edit{}", edits + 1));
        edits += 1;
        sandbox.declare("app.yaml", [config_map(&new, "1")]);
        api.await_value(&new, "1");
        api.await_gone(&format!("ConfigMap/{old}"));
        api.edit_value(&new, "drifted");
        api.await_value(&new, "1");
        disk.converges(true);
    };
    let mut daemon = disk.start();
    disk.converges(false);

    let troubles = [
        ("! cat /dev/zero > ballast", "rm ballast"),
        (
            r#"mount -o remount,bind,ro "$1""#,
            r#"mount -o remount,bind,rw "$1""#,
        ),
    ];
    for (begin, end) in troubles {
        // A file that is open for writing would keep the disk from turning read-only.
        eventually(begin, || disk.run(begin).code == 0);
        keeps_working();
        daemon.kill();
        daemon = disk.start();
        keeps_working();
        disk.run(end).succeeds();
        disk.converges(false);
    }
    daemon.kill();
    disk.run(r#""$0" history app -o json"#)
        .succeeds()
        .says("edit4");
}
