//! Each of etcd's files is emptied, zeroed and removed in turn. `docs/contributing/testing.md` says how to run it all.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::node::*;
use crate::control_plane_faults::put;
use crate::state_files::stored_files;
use crate::support::*;

/// Written before the last snapshot, and after it. Each is more than etcd's `--snapshot-count`.
const OLD: usize = 15;
const NEW: usize = 25;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Past {
    RaftSnapshots,
    Restore,
    /// So much was written that etcd has dropped the first file of its log.
    DroppedLog,
}

#[test]
fn past_a_raft_snapshot_no_damaged_file_loses_anything() {
    strike_each_file(&pinned_etcd(), Past::RaftSnapshots);
}

#[test]
fn after_a_restore_no_damaged_file_loses_what_the_backup_holds() {
    strike_each_file(&pinned_etcd(), Past::Restore);
}

#[test]
#[ignore = "needs etcd 3.4 from conda-forge"]
fn etcd_3_4_does_as_well() {
    strike_each_file(&programs::etcd_3_4(), Past::RaftSnapshots);
    strike_each_file(&programs::etcd_3_4(), Past::Restore);
}

#[test]
#[ignore = "needs etcd 3.4 from conda-forge"]
fn with_the_start_of_the_log_dropped_no_damaged_file_loses_what_the_snapshot_holds() {
    strike_each_file(&pinned_etcd(), Past::DroppedLog);
    strike_each_file(&programs::etcd_3_4(), Past::DroppedLog);
}

fn strike_each_file(etcd: &Path, past: Past) {
    let node = Node::new(etcd);
    live_through(&node, past);
    let intact = node.sandbox.root.join("intact");
    fs::rename(&node.sandbox.state_dir, &intact).unwrap();
    let cases = cases(&intact, past);
    for (files, damage) in &cases {
        let _ = fs::remove_dir_all(&node.sandbox.state_dir);
        Output::of(
            Command::new("cp")
                .arg("-a")
                .arg(&intact)
                .arg(&node.sandbox.state_dir),
        )
        .succeeds();
        for file in files {
            damage.strike(&node.path(file));
        }
        judge(&node, past, files, *damage);
    }
    println!("{past:?} on {}: {} cases", etcd.display(), cases.len());
}

fn live_through(node: &Node, past: Past) {
    let daemon = node.snapshot(node.start());
    if past == Past::DroppedLog {
        outgrow_the_log(node);
    }
    node.write_keys("old", OLD);
    let daemon = if past == Past::Restore {
        node.sandbox.run(&["backup", "backup.tar.gz"]).succeeds();
        daemon.stop();
        node.sandbox.run(&["restore", "backup.tar.gz"]).succeeds();
        node.start()
    } else {
        node.snapshot(daemon)
    };
    eventually("there is a snapshot", || node.path(SNAPSHOT).exists());
    if past == Past::DroppedLog {
        eventually("etcd drops its first log file", || {
            !node.path(FIRST_LOG).exists()
        });
    }
    node.write_keys("new", NEW);
    daemon.stop();
}

/// A transaction whose condition fails goes into the log, and leaves the database small.
fn outgrow_the_log(node: &Node) {
    let transaction = format!(
        "mod(\"absent\") > \"0\"\n\nput ballast {}\n\n\n",
        "v".repeat(1_400_000)
    );
    for _ in 0..110 {
        crate::control_plane::etcdctl(&node.sandbox.state_dir, &["txn"], &transaction).succeeds();
    }
}

/// The files and the damage to try. Unless `TRUEUP_TEST_EVERY_DAMAGE` is set, only the database gets every damage, and
/// other files one each.
fn cases(state_dir: &Path, past: Past) -> Vec<(Vec<PathBuf>, Damage)> {
    let everything = std::env::var_os("TRUEUP_TEST_EVERY_DAMAGE").is_some();
    let found = stored_files(&state_dir.join("etcd"));
    let mut files: Vec<PathBuf> = found
        .iter()
        .map(|file| file.strip_prefix(state_dir).unwrap().into())
        .collect();
    files.push(SNAPSHOT.into());
    files.sort();
    for ending in ["snap", "wal"] {
        assert!(
            files
                .iter()
                .any(|file| file.extension().is_some_and(|it| it == ending)),
            "{files:?}"
        );
    }
    let kinds = [
        Damage::Emptied,
        Damage::Zeroed,
        Damage::Removed,
        Damage::Truncated,
    ];
    let mut cases = Vec::new();
    for (index, file) in files.iter().enumerate() {
        let damages = if everything || file == Path::new(DATABASE) {
            &kinds[..]
        } else if past == Past::DroppedLog && !file.starts_with("etcd/member/wal") {
            &[]
        } else {
            &kinds[index % 3..][..1]
        };
        cases.extend(damages.iter().map(|damage| (vec![file.clone()], *damage)));
    }
    let member: Vec<_> = files
        .into_iter()
        .filter(|file| file.starts_with("etcd/member"))
        .collect();
    cases.extend(
        kinds[..if everything { 3 } else { 1 }]
            .iter()
            .map(|damage| (member.clone(), *damage)),
    );
    cases
}

fn judge(node: &Node, past: Past, files: &[PathBuf], damage: Damage) {
    let case = format!("{past:?}, {files:?} {damage:?}");
    let database_struck = files.iter().any(|file| file == Path::new(DATABASE));
    let damaged_database = fs::read(node.path(DATABASE)).ok();
    let _daemon = node.start();
    let notices = node.notices();
    assert_eq!(node.count_keys("old"), OLD, "{case}: {notices}");

    let lost = NEW - node.count_keys("new");
    let log_has_it_all = past == Past::RaftSnapshots && files.len() == 1;
    if lost == 0 {
        assert!(!notices.contains("it lost"), "{case}: {notices}");
    } else {
        assert!(
            database_struck && !log_has_it_all,
            "{case} lost {lost} keys: {notices}"
        );
        assert!(
            notices.contains(&format!("at least {lost} writes")),
            "{case} lost {lost} keys: {notices}"
        );
    }
    if database_struck {
        assert!(notices.contains("etcd.damaged-1"), "{case}: {notices}");
        assert!(
            fs::read(node.path("etcd.damaged-1/member/snap/db")).ok() == damaged_database,
            "{case}"
        );
    }
    put(&node.sandbox, "after", "after").succeeds();
    assert_eq!(node.count_keys("after"), 1, "{case}");
}
