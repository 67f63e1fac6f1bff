//! Upkeep does no harm: it fills no disk, repeats no crash and stalls no other work.

use std::fs;
use std::process::Command;

use rustix::process::{Pid, kill_process};
use serde_json::json;

use super::node::*;
use crate::control_plane::{ready_after, service};
use crate::control_plane_faults::put;
use crate::support::*;

/// Leaves 20 MB of values in the database, and 44 MB free.
fn fragment(node: &Node) {
    let value = "v".repeat(1_000_000);
    for index in 0..64 {
        put(&node.sandbox, &format!("big{}", index % 20), &value).succeeds();
    }
    let revision =
        node.etcdctl(&["get", "absent", "-w", "json"]).json()["header"]["revision"].to_string();
    node.etcdctl(&["compact", "--physical", &revision])
        .succeeds();
}

fn database_megabytes(node: &Node) -> u64 {
    node.path(DATABASE).metadata().unwrap().len() >> 20
}

#[test]
#[ignore = "needs root, to mount a loop device"]
fn with_no_room_to_defragment_etcd_keeps_running_and_the_status_says_so() {
    let node = Node::new(&pinned_etcd());
    let disk = Disk::new(&node.sandbox, 512);
    let daemon = node.start();
    fragment(&node);
    disk.fill_but_for(10);
    daemon.stop();

    let daemon = node.start();
    eventually("the status says so", || {
        node.notices().contains("cannot defragment it: the disk")
    });
    assert!(
        node.notices()
            .contains("cannot save its daily snapshot: the disk"),
        "{}",
        node.notices()
    );
    node.write_keys("after", 3);
    assert_eq!(service(&node.sandbox, "etcd")["restarts"], 0);
    daemon.stop();

    fs::remove_file(node.path("ballast")).unwrap();
    let _daemon = node.start();
    eventually("it is defragmented", || database_megabytes(&node) < 50);
}

#[test]
fn a_defragmentation_that_took_etcd_down_is_not_tried_again_at_its_next_start() {
    let node = Node::new(&pinned_etcd());
    let is_rewriting = || {
        let files = fs::read_dir(node.path("etcd/member/snap"))
            .unwrap()
            .flatten();
        files
            .into_iter()
            .any(|file| file.file_name().to_string_lossy().starts_with("db.tmp"))
    };
    let mut daemon = node.start();
    // The moment is short, so this does not sleep, and tries again if it comes too late.
    eventually("etcd is killed as it defragments", || {
        fragment(&node);
        daemon.signal(Signal::TERM);
        eventually("the daemon ends", || !daemon.is_running());
        daemon = Daemon::spawn(node.sandbox.command(["run"]), &node.sandbox.log_file);
        let etcd = eventually("etcd runs", || daemon.child_pid("etcd"));
        let start = std::time::Instant::now();
        while !is_rewriting() && database_megabytes(&node) >= 50 {
            assert!(start.elapsed().as_secs() < 90, "etcd was not defragmented");
        }
        kill_process(Pid::from_raw(etcd as i32).unwrap(), Signal::KILL).unwrap();
        ready_after(&node.sandbox, "etcd", 1);
        database_megabytes(&node) >= 50
    });
    eventually("the status says so", || {
        node.notices().contains("the last attempt did not finish")
    });
    node.write_keys("after", 3);
    assert!(database_megabytes(&node) >= 50);
}

/// etcd 3.6 never logs the alarm, and with this flag neither does an older one.
#[test]
fn a_space_alarm_that_etcd_does_not_log_is_cleared() {
    let node = Node::new(&pinned_etcd());
    let flags = ["--quota-backend-bytes=6000000", "--log-level=error"];
    node.sandbox
        .configure(json!({"controlPlane": {"extraArgs": {"etcd": flags}}}));
    let _daemon = node.start();
    let value = "v".repeat(1_000_000);
    eventually("etcd is full", || {
        put(&node.sandbox, "key", &value)
            .text()
            .contains("space exceeded")
    });
    eventually("the alarm is cleared", || {
        node.sandbox.log().contains("dropping its history")
    });
    node.write_keys("after", 1);
}

#[test]
#[ignore = "needs the Debian package strace"]
fn the_runtime_thread_neither_syncs_nor_removes_nor_copies_the_control_planes_files() {
    let node = Node::new(&pinned_etcd());
    let trace = node.sandbox.root.join("trace");
    // Without `-f` it follows the main thread alone, and with `-D` the daemon stays our own child.
    let traced_start = || {
        let earlier = node.sandbox.log().len();
        let mut strace = Command::new("strace");
        strace
            .args([
                "-D",
                "-A",
                "-y",
                "-s",
                "0",
                "-e",
                "trace=fsync,fdatasync,unlinkat,write",
                "-o",
            ])
            .arg(&trace);
        strace
            .arg(programs::trueup())
            .arg("run")
            .env("TRUEUP_CONFIG", &node.sandbox.config_file);
        let daemon = Daemon::spawn(strace, &node.sandbox.log_file);
        eventually("the apiserver has had its turn", || {
            node.sandbox.log()[earlier..].contains("no-such-flag")
        });
        daemon
    };
    let daemon = traced_start();
    node.write_keys("key", 1);
    daemon.stop();
    Damage::Removed.strike(&node.path(DATABASE));
    let daemon = traced_start();
    eventually("a snapshot is taken", || node.path(SNAPSHOT).exists());
    daemon.stop();

    let trace = fs::read_to_string(trace).unwrap();
    assert!(
        trace.contains("daemon.log"),
        "the trace shows the daemon's writes"
    );
    let ours = [
        "state/etcd",
        "state/.etcd",
        "state/run",
        "state/audit",
        "state/pki",
    ];
    let calls: Vec<_> = trace
        .lines()
        .filter(|call| ours.iter().any(|path| call.contains(path)))
        .collect();
    assert_eq!(calls, [""; 0]);
}
