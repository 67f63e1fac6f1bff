//! trueup upgrades itself, with no systemd to restart it.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::json;

use super::{Office, live_status};
use crate::support::program_sets::ProgramSet;
use crate::support::upstream::Publisher;
use crate::support::{Output, Sandbox, Signal, eventually, programs};

/// Another build, as far as its checksum goes.
pub fn build(node: &Sandbox, name: &str) -> ProgramSet {
    let set = ProgramSet::new(node, name);
    let mut copy = Command::new("sh");
    copy.args(["-c", r#"cp "$0" "$1/trueup"; echo "$1" >>"$1/trueup""#]);
    Output::of(copy.arg(programs::trueup()).arg(&set.folder)).succeeds();
    set
}

#[test]
#[ignore = "slow: waits for a release that hangs"]
fn a_release_that_crashes_hangs_or_cannot_fetch_is_undone_and_a_later_package_takes_over_again() {
    let mut node = Sandbox::attached();
    node.binary = build(&node, "package").folder.join("trueup");
    let office = Office::of(&node);
    let repository = Publisher::with_repository(&node);
    repository.commit("map other 1 >other.yaml");
    let git =
        json!({"name": "git", "git": {"url": repository.home.join("fleet.git"), "branch": "main"}});
    node.configure(json!({"sources": [node.config()["sources"][0], git]}));
    let mut daemon = node.start();
    node.converge();
    let pid = daemon.pid();
    let runs = |pid: u32, program: &Path| {
        fs::read(format!("/proc/{pid}/exe")).ok() == fs::read(program).ok()
    };

    let wrapped = |name, first| {
        let set = ProgramSet::new(&node, name).with_file("trueup", programs::trueup());
        set.wrapping(&["trueup"], first)
    };
    office.ship(&[&wrapped("crashing", "exit 101")]);
    office.hears_of_failure("rolledBack", "it ended with exit status: 101");
    assert!(runs(pid, &node.binary));

    // It runs every stack, but no commit could reach it.
    office.ship(&[&wrapped("cut-off", "export PATH=/nowhere")]);
    office.hears_of_failure("rolledBack", "the source git cannot be fetched");
    assert!(runs(pid, &node.binary));

    let good = build(&node, "good");
    let release = good.folder.join("trueup");
    office.ship(&[&good]);
    office.hears("trying", "trueup");
    eventually("the release runs as the launcher's child", || {
        daemon.child_pid("trueup")
    });
    // A stop in the middle of a trial is clean, and no verdict.
    eventually("it answers", || live_status(&node));
    daemon.stop();
    daemon = node.start();
    office.hears("done", "");
    node.converge();
    assert!(runs(daemon.pid(), &release));

    office.ship(&[&wrapped("hanging", "sleep 3600")]);
    office.hears_of_failure("rolledBack", "it hung for 45s");
    assert!(
        runs(daemon.pid(), &release),
        "it has gone back to the package, and not to the last release"
    );

    office.ship(&[&good]);
    node.converge();
    daemon.signal(Signal::KILL);
    daemon.wait();
    let daemon = node.start();
    assert!(runs(daemon.pid(), &release));
    daemon.stop();

    fs::rename(
        build(&node, "later-package").folder.join("trueup"),
        &node.binary,
    )
    .unwrap();
    let daemon = node.start();
    node.converge();
    node.give_every_chance();
    assert!(runs(daemon.pid(), &node.binary));

    // The file that runs is then not the bundle's, and yet one trial is enough.
    office.ship(&[&wrapped("script", ":")]);
    office.hears("done", "");
}
