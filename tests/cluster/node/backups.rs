//! Backups by restic of a real database that is being written to, and a spare that takes the box's place.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use rustix::process::{Pid, kill_process};
use serde_json::{Value, json};

use super::{await_notice, database, declare, in_pod};
use crate::support::images::{Layer, write_archive};
use crate::support::objects::{CONTAINER, Manifest, claim};
use crate::support::{
    DAEMON_USER, Daemon, Output, Signal, TestHost, eventually, mentions, setting,
};

const VOLUMES: &str = "/var/lib/trueup-node/volumes";
const IMAGE: &str = "localhost/sqlite:1";
/// SQLite moves money between accounts, in 20 MB of pages and an index. After each transfer it prints their count to a
/// second volume.
const BANK: &str = r#"
[ -e /data/bank ] || sqlite3 /data/bank "PRAGMA journal_mode=WAL;
  CREATE TABLE accounts(id INTEGER PRIMARY KEY, balance, note); CREATE INDEX notes ON accounts(note);
  INSERT INTO accounts SELECT value, 0, randomblob(400) FROM generate_series(0, 19999);
  CREATE TABLE transfers AS SELECT 0 AS n" >/dev/null
while sleep 0.005; do
  echo "BEGIN; UPDATE accounts SET balance = balance - 1, note = randomblob(400) WHERE id = $RANDOM % 20000;
    UPDATE accounts SET balance = balance + 1, note = randomblob(400) WHERE id = $RANDOM % 20000;
    UPDATE transfers SET n = n + 1; COMMIT;"
  echo "SELECT n FROM transfers;"
done | sqlite3 -bail -cmd '.output /dev/null' -cmd 'PRAGMA wal_autocheckpoint=20; PRAGMA synchronous=OFF' \
  -cmd '.output' /data/bank >>/log/transfers"#;

fn boot(repository: Option<&Path>) -> TestHost {
    let host = TestHost::boot();
    let root = &host.sandbox.root;
    fs::write(root.join("password"), "correct horse\n").unwrap();
    let repository = repository.map_or(root.join("repository"), Into::into);
    let backup = json!({"repository": repository, "passwordFile": "password", "keep": 1000});
    host.sandbox.configure(json!({"backup": backup}));
    host
}

/// The machine's SQLite, with its libraries.
fn install_bank(host: &TestHost) {
    let listed = Output::of(Command::new("ldd").arg("/usr/bin/sqlite3")).succeeds();
    let libraries = listed.stdout.split_whitespace();
    let paths = libraries.filter(|word| word.starts_with('/'));
    let read = |path: &'_ str| (path[1..].to_owned(), fs::read(path).unwrap());
    let files: Vec<_> = paths.chain(["/usr/bin/sqlite3"]).map(read).collect();
    let files: Vec<_> = files.iter().map(|(path, it)| (&**path, &**it)).collect();
    let images = host.sandbox.root.join("images");
    fs::create_dir(&images).unwrap();
    let layers = [Layer::shell(), Layer::of(&files)];
    write_archive(&images.join("sqlite.tar"), IMAGE, &layers);
    host.sandbox
        .configure(json!({"node": {"imageDirs": [images]}}));
    let mounts =
        json!([{"name": "data", "mountPath": "/data"}, {"name": "log", "mountPath": "/log"}]);
    let claims = json!([claim("data"), claim("log")]);
    let set = database()
        .with(&format!("{CONTAINER}/image"), IMAGE)
        .with(&format!("{CONTAINER}/command"), json!(["sh", "-ec", BANK]))
        .with(&format!("{CONTAINER}/volumeMounts"), mounts)
        .with("/spec/volumeClaimTemplates", claims);
    declare(host, "db", &[set]);
}

fn transfers_logged(host: &TestHost) -> u64 {
    eventually("a transfer is logged", || {
        let last = host.sh(&format!("tail -n1 {VOLUMES}/*_log-db-0/transfers"));
        last.stdout.trim().parse::<u64>().map_err(|_| last.text())
    })
}

fn trueup(host: &TestHost, line: &str) -> Output {
    host.sh(&format!("trueup {line}"))
}

/// Gives the number of transfers. It works on a copy, since SQLite recovers what it opens.
fn audit(host: &TestHost) -> u64 {
    let sql = "PRAGMA integrity_check; SELECT count(*), sum(balance) FROM accounts; SELECT n FROM transfers";
    let script =
        format!("rm -rf audit; cp -r {VOLUMES}/*_data-db-0 audit; sqlite3 audit/bank '{sql}'");
    let found = host.sh(&script).succeeds().stdout;
    let transfers = found.strip_prefix("ok\n20000|0\n").expect(&found);
    transfers.trim().parse().unwrap()
}

#[test]
#[ignore = "needs root, and containerd and the other packages of .ci/run"]
fn a_spare_gets_a_busy_database_back_from_each_backup() {
    let mut first = boot(None);
    install_bank(&first);
    first.start();
    first.sandbox.kubectl(&[
        "create",
        "secret",
        "generic",
        "by-hand",
        "--from-literal=k=v",
    ]);
    let back_up = |_| {
        let before = transfers_logged(&first);
        let saved = trueup(&first, "backup --repository -o json").succeeds();
        let saved = saved.json();
        let volumes = saved["volumes"].as_array().unwrap();
        assert_eq!(volumes.len(), 2, "{saved}");
        (saved["snapshot"].as_str().unwrap().to_owned(), before)
    };
    let backups: Vec<_> = (0..setting("TRUEUP_TEST_BACKUPS", 3))
        .map(back_up)
        .collect();
    let (newest, last_count) = backups.last().unwrap();
    assert!(backups[0].1 < *last_count, "the database was written to");
    first.sandbox.status_when("it names the backup", |status| {
        status["backup"]["snapshot"] == **newest
    });
    let owners = format!("stat -c '%u %g %a' {VOLUMES}/*_data-db-0 {VOLUMES}/*/bank");
    let as_it_was = first.sh(&owners).succeeds().stdout;
    trueup(&first, "restore --repository")
        .exits(1)
        .says("the daemon is running");
    first.power_off();

    let spare = boot(Some(&first.sandbox.root.join("repository")));
    spare.sandbox.configure(json!({"name": first.sandbox.name}));
    spare.sh("hostname spare").succeeds();
    install_bank(&spare);
    data_of_its_own_is_in_the_way(&spare);
    for (snapshot, before) in &backups {
        trueup(&spare, "node reset --volumes").succeeds();
        trueup(
            &spare,
            &format!("restore --repository --snapshot {snapshot}"),
        )
        .succeeds();
        let (stored, logged) = (audit(&spare), transfers_logged(&spare));
        assert!(stored >= *before, "{snapshot} is too old");
        assert!(
            (logged..=logged + 1).contains(&stored),
            "in {snapshot}, one volume has {stored} transfers and the other {logged}"
        );
    }
    assert_eq!(spare.sh(&owners).stdout, as_it_was);
    only_a_volume_with_no_data_is_restored(&spare);

    let restored = audit(&spare);
    spare.start();
    eventually("the database goes on", || {
        transfers_logged(&spare) > restored + 1
    });
    spare.await_health();
    let nodes = spare.sandbox.kubectl(&["get", "nodes", "-o", "name"]);
    assert_eq!(nodes.stdout, "node/node1\n");
    let secret = spare.sandbox.api().field("Secret/by-hand", "/data/k");
    assert_eq!(secret, "dg==");
    assert_eq!(spare.sandbox.status()["backup"]["snapshot"], **newest);
}

/// The spare was started before anybody thought of the restore.
fn data_of_its_own_is_in_the_way(spare: &TestHost) {
    spare.start();
    transfers_logged(spare);
    spare.end("trueup node", Signal::TERM);
    spare.end("trueup run", Signal::TERM);
    trueup(spare, "restore --repository")
        .exits(1)
        .says("has other data on this machine");
}

fn only_a_volume_with_no_data_is_restored(spare: &TestHost) {
    let script = format!("rm {VOLUMES}/*_data-db-0/*; cd {VOLUMES}/*_log-db-0; rm *; touch own");
    spare.sh(&script).succeeds();
    let restored = trueup(spare, "restore --repository -o json").succeeds();
    assert_eq!(restored.json()["volumes"], json!(["default/data-db-0"]));
    assert!(mentions(&restored.json()["keptVolumes"], "_log-db-0"));
    let listed = spare.sh(&format!("ls {VOLUMES}/*_log-db-0"));
    assert_eq!(listed.stdout, "own\n");
}

#[test]
#[ignore = "needs root, and containerd and the other packages of .ci/run"]
fn a_backup_leaves_no_pod_frozen_and_takes_nothing_from_the_daemon() {
    let host = boot(None);
    the_freezer_works_in_cgroup_v2(&host);
    declare(&host, "db", &[database()]);
    host.start();
    trueup(&host, "backup --repository").succeeds();
    let snapshots = || host.sh("ls repository/snapshots").succeeds().stdout;
    // To read its holes takes long enough for the test to act in a freeze.
    in_pod(&host, "db-0", "truncate -s 1G /data/large");
    let pod = host.path("/sys/fs/cgroup/freezer/kubepods/besteffort");
    let pod = fs::read_dir(pod).unwrap().flatten().map(|it| it.path());
    let switch: PathBuf = pod.filter(|it| it.is_dir()).collect();
    let is_frozen = || fs::read_to_string(switch.join("freezer.state")).unwrap() == "FROZEN\n";
    let send = |words: &str, signal| {
        let pid = host.pid_of(words).expect(words);
        kill_process(Pid::from_raw(pid as i32).unwrap(), signal).unwrap();
    };
    let (backup, freezer) = ("trueup backup --repository", "trueup-freezer");
    // Each comes after the backup was stopped in a freeze.
    for signals in [
        &[(backup, Signal::KILL)][..],
        &[],
        &[(freezer, Signal::KILL), (backup, Signal::CONT)],
        &[(freezer, Signal::KILL), (backup, Signal::KILL)],
    ] {
        let is_nodes_turn = signals == [(freezer, Signal::KILL), (backup, Signal::KILL)];
        if !is_nodes_turn {
            send("trueup node", Signal::STOP);
        }
        host.sh(&format!("touch {VOLUMES}/*/large")).succeeds();
        let before = snapshots();
        let command = Daemon::spawn(host.command(backup.split(' ')), &host.sandbox.log_file);
        // On a busy machine, a search for the process can outlast the freeze.
        let pid = eventually("the backup runs", || host.pid_of(backup));
        let began = Instant::now();
        while !is_frozen() {
            assert!(began.elapsed().as_secs() < 90, "no freeze came");
            std::thread::sleep(Duration::from_millis(2));
        }
        kill_process(Pid::from_raw(pid as i32).unwrap(), Signal::STOP).unwrap();
        for (words, signal) in signals {
            send(words, *signal);
        }
        eventually(&format!("the pod is thawed after {signals:?}"), || {
            !is_frozen()
        });
        if signals.is_empty() {
            send(backup, Signal::CONT);
        }
        command.signal(Signal::CONT);
        let is_spoiled = !signals.contains(&(backup, Signal::CONT));
        if is_spoiled {
            assert!(!command.wait().success(), "{signals:?}");
            assert_eq!(snapshots(), before, "restic did not wait for the copy");
        } else {
            // The pod stays frozen without the freezer, so the copy is good, if it ends before the next heartbeat.
            command.wait();
        }
        send("trueup node", Signal::CONT);
    }
    eventually("the copies are cleared away", || {
        !host.path(VOLUMES).join(".backup").exists()
    });
    in_pod(&host, "db-0", "rm /data/large");

    root_refuses_what_the_daemon_can_change(&host);
    the_timer_saves_and_a_lost_volume_pushes_no_backup_out(&host);
}

/// The test host has a hierarchy of version 2 beside those that the kubelet uses.
fn the_freezer_works_in_cgroup_v2(host: &TestHost) {
    let script = r#"cd /sys/fs/cgroup/unified; mkdir pod; sleep 60 & echo $! >pod/cgroup.procs
        coproc (exec -a trueup-freezer trueup $PWD/pod/cgroup.freeze); freezer=$!
        read -r _ <&${COPROC[0]}; grep frozen pod/cgroup.events
        eval "exec ${COPROC[1]}>&-"; wait $freezer; cat pod/cgroup.freeze; kill %1"#;
    let states = Output::of(&mut host.command(["bash", "-ec", script])).succeeds();
    assert_eq!(states.stdout, "frozen 1\n0\n");
}

fn root_refuses_what_the_daemon_can_change(host: &TestHost) {
    let own = host.sandbox.config()["backup"].clone();
    let state = &host.sandbox.state_dir;
    for key in ["repository", "passwordFile", "environmentFile"] {
        let theirs = json!({key: state.join("theirs")});
        host.sandbox.configure(json!({"backup": theirs}));
        trueup(host, "backup --repository")
            .exits(1)
            .says("another user can change");
        host.sandbox.configure(json!({"backup": {key: own[key]}}));
    }
    // With the daemon stopped, a backup runs the etcd that the daemon's user has installed.
    host.end("trueup run", Signal::TERM);
    let script = format!(
        r#"mv bin/etcd real-etcd; mkdir -p state/bin
        printf '#!/bin/sh\nid -u >>%s\nexec %s "$@"\n' $PWD/state/users $PWD/real-etcd >state/bin/etcd
        chmod +x state/bin/etcd; chown -R {DAEMON_USER} state/bin
        trueup backup --repository >&2; trueup backup file.tar.gz >&2; trueup restore file.tar.gz >&2
        mv real-etcd bin/etcd; sort -u state/users"#
    );
    let users = host.sh(&script).succeeds().stdout;
    assert_eq!(users, format!("{DAEMON_USER}\n"));
    host.start_daemon();
}

fn the_timer_saves_and_a_lost_volume_pushes_no_backup_out(host: &TestHost) {
    let snapshots = |tag: &str| {
        let restic = "restic --no-lock --no-cache -r repository -p password snapshots --json";
        let listed = host.sh(&format!("{restic} --tag {tag}"));
        let listed: Value = serde_json::from_str(&listed.stdout).unwrap_or_default();
        listed.as_array().map_or(0, Vec::len)
    };
    host.sh(&format!("mv {VOLUMES} {VOLUMES}.away")).succeeds();
    assert!(snapshots("trueup") > 0);
    host.sandbox
        .configure(json!({"backup": {"interval": "3s", "keep": 1}}));
    eventually("the timer has saved twice", || {
        host.sandbox.log().matches("saved the backup").count() >= 2
    });
    host.sh("mv repository repository.away").succeeds();
    await_notice(host, "is gone; mount its disk");
    host.end("trueup node", Signal::TERM);
    host.sh("mv -T repository.away repository").succeeds();
    assert_eq!(snapshots("trueup") - snapshots("partial"), 1);
}
