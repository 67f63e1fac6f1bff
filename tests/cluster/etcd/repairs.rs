//! What a repair takes, and when it changes nothing.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt, symlink};

use super::node::*;
use crate::support::*;

/// Stopped, with 15 keys in its snapshot and 15 more after that.
fn node_with_data() -> Node {
    let node = Node::new(&pinned_etcd());
    let daemon = node.start();
    node.write_keys("old", 15);
    let daemon = node.snapshot(daemon);
    node.write_keys("new", 15);
    daemon.stop();
    node
}

/// Leaves the two meta pages, so that it still looks like a database.
fn zero_the_inside_of_the_database(node: &Node) {
    let database = File::options()
        .write(true)
        .open(node.path(DATABASE))
        .unwrap();
    let meta_pages = 2 * 4096;
    let rest = database.metadata().unwrap().len() - meta_pages;
    database
        .write_all_at(&vec![0; rest as usize], meta_pages)
        .unwrap();
}

#[test]
fn a_broken_restorer_is_not_taken_for_broken_data() {
    let node = node_with_data();
    Damage::Removed.strike(&node.path(FIRST_LOG));
    let restorers = ["etcdctl", "etcdutl"].map(|name| node.bin.join(name));
    let restorer = restorers.iter().rfind(|path| path.exists()).unwrap();
    let working = node.sandbox.root.join("working");
    fs::rename(restorer, &working).unwrap();
    for (program, cause) in [
        ("#!/bin/sh\necho unheard of >&2; exit 1", "unheard of"),
        ("\x7fELF", "could not be tried"),
    ] {
        fs::write(restorer, program).unwrap();
        fs::set_permissions(restorer, Permissions::from_mode(0o755)).unwrap();
        node.fails_to_start(cause);
        assert!(!node.path("etcd.damaged-1").exists());
    }
    fs::rename(working, restorer).unwrap();
    let _daemon = node.start();
    assert_eq!((node.count_keys("old"), node.count_keys("new")), (15, 15));
}

/// A link to itself stands in for a file that gives an I/O error, since root can read any other.
#[test]
fn a_file_that_cannot_be_read_is_not_passed_over_for_an_older_snapshot() {
    let node = node_with_data();
    let hide = |file| {
        let hidden = node.sandbox.root.join(node.path(file).file_name().unwrap());
        fs::rename(node.path(file), &hidden).unwrap();
        symlink(node.path(file), node.path(file)).unwrap();
        hidden
    };
    hide(DATABASE);
    let log = hide(FIRST_LOG);
    node.fails_to_start("nothing was changed, since its database could not be tried");
    assert!(!node.path("etcd.damaged-1").exists());

    fs::rename(log, node.path(FIRST_LOG)).unwrap();
    let _daemon = node.start();
    assert_eq!((node.count_keys("old"), node.count_keys("new")), (15, 15));
}

#[test]
fn etcd_starts_empty_only_when_nothing_looks_whole_and_says_so_until_the_wreck_is_removed() {
    let node = node_with_data();
    Damage::Zeroed.strike(&node.path(FIRST_LOG));
    Damage::Zeroed.strike(&node.path(SNAPSHOT));
    zero_the_inside_of_the_database(&node);
    node.fails_to_start("to start empty move");
    assert!(!node.path("etcd.damaged-1").exists());
    node.sandbox
        .run(&["backup", "backup.tar.gz"])
        .exits(1)
        .says("etcd's data is damaged");

    Damage::Zeroed.strike(&node.path(DATABASE));
    node.start().stop();
    let daemon = node.start();
    assert_eq!(node.count_keys("old"), 0);
    assert!(
        node.notices().contains("starts empty"),
        "{}",
        node.notices()
    );
    fs::remove_dir_all(node.path("etcd.damaged-1")).unwrap();
    eventually("the notice ends", || node.notices().is_empty());
    daemon.stop();
    let _daemon = node.start();
    assert_eq!(node.notices(), "");
}

#[test]
fn the_previous_snapshot_stands_in_for_a_damaged_one() {
    let node = node_with_data();
    node.snapshot(node.start()).stop();
    Damage::Zeroed.strike(&node.path(FIRST_LOG));
    zero_the_inside_of_the_database(&node);
    File::options()
        .write(true)
        .open(node.path(SNAPSHOT))
        .unwrap()
        .write_all_at(b"rot", 9000)
        .unwrap();
    let _daemon = node.start();
    assert_eq!(node.count_keys("old"), 15);
    assert!(
        node.notices().contains("at least 15 writes"),
        "{}",
        node.notices()
    );
}

#[test]
fn an_etcd_that_starts_well_on_older_files_is_noticed() {
    let node = Node::new(&pinned_etcd());
    node.start().stop();
    let older = node.sandbox.root.join("older");
    Output::of(
        std::process::Command::new("cp")
            .arg("-a")
            .arg(node.path("etcd/member"))
            .arg(&older),
    )
    .succeeds();
    let daemon = node.start();
    node.write_keys("old", 15);
    node.snapshot(daemon).stop();
    fs::remove_dir_all(node.path("etcd/member")).unwrap();
    fs::rename(older, node.path("etcd/member")).unwrap();
    let _daemon = node.start();
    assert_eq!(node.count_keys("old"), 15);
}

#[test]
fn a_database_that_is_lost_between_a_restore_and_the_next_start_comes_back() {
    let node = node_with_data();
    node.sandbox.run(&["backup", "backup.tar.gz"]).succeeds();
    node.sandbox.run(&["restore", "backup.tar.gz"]).succeeds();
    Damage::Zeroed.strike(&node.path(DATABASE));
    let _daemon = node.start();
    assert_eq!((node.count_keys("old"), node.count_keys("new")), (15, 15));
}

#[test]
fn data_that_is_set_aside_keeps_its_bytes_but_not_the_room_that_its_log_had_taken_ahead() {
    let node = node_with_data();
    node.sandbox.run(&["backup", "backup.tar.gz"]).succeeds();
    let log = fs::read(node.path(FIRST_LOG)).unwrap();
    Damage::Zeroed.strike(&node.path(DATABASE));
    node.start().stop();
    node.sandbox.run(&["restore", "backup.tar.gz"]).succeeds();
    let log_in = |kept| node.path(FIRST_LOG.replacen("etcd", kept, 1));
    assert!(fs::read(log_in("etcd.damaged-1")).unwrap() == log);
    for kept in ["etcd.damaged-1", "etcd.before-restore-1"] {
        let taken = log_in(kept).metadata().unwrap().blocks() * 512;
        assert!(taken < 4 << 20, "{kept} takes {taken} bytes");
    }
}

#[test]
fn a_note_from_a_newer_release_is_refused() {
    for (file, format) in [
        ("etcd/revision", "etcd-revision"),
        ("etcd/repair", "etcd-repair"),
    ] {
        let node = Node::new(&pinned_etcd());
        node.sandbox
            .write(node.path(file), format!("trueup {format} 2 checksum\n"));
        node.sandbox
            .run(&["run"])
            .exits(1)
            .says("newer trueup")
            .says(file);
        assert!(!node.path("etcd/member").exists());
    }
}

/// A wrapper stands in for the check that etcd 3.4 makes on arm64.
#[test]
fn etcd_is_told_to_run_on_an_architecture_that_it_calls_unsupported() {
    let node = Node::new(&pinned_etcd());
    let real = programs::path("etcd");
    let wrapper = format!(
        "#!/bin/sh\n[ -n \"$ETCD_UNSUPPORTED_ARCH\" ] && exec '{}' \"$@\"\n",
        real.display()
    );
    let etcd = node.sandbox.write(node.bin.join("etcd"), wrapper);
    fs::set_permissions(etcd, Permissions::from_mode(0o755)).unwrap();
    let _daemon = node.start();
    node.write_keys("key", 1);
    assert_eq!(node.count_keys("key"), 1);
}

#[test]
#[ignore = "needs etcd 3.4 from conda-forge, and Debian's apt"]
fn an_etcd_that_answers_early_runs_with_a_warning_until_its_data_is_moved_on() {
    let node = Node::new(&programs::etcd_3_4());
    fs::create_dir_all(node.path("bin")).unwrap();
    for name in ["etcd", "etcdctl"] {
        fs::rename(node.bin.join(name), node.path("bin").join(name)).unwrap();
    }
    let daemon = node.start();
    node.write_keys("old", 15);
    eventually("the status warns", || {
        node.notices().contains("etcd 3.4.16 answers before")
    });
    daemon.stop();

    node.sandbox
        .configure(serde_json::json!({"programs": {"install": true}}));
    let _daemon = node.start();
    eventually("etcd 3.5 runs", || {
        node.etcdctl(&["endpoint", "status"])
            .stdout
            .contains(", 3.5.")
    });
    assert_eq!(node.count_keys("old"), 15);
    eventually("the warning ends", || node.notices().is_empty());
    Output::of(std::process::Command::new(node.path("bin/etcdctl")).arg("version"))
        .says("version: 3.5.");
}
