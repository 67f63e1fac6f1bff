//! Files that leave and come back slowly, by the programs that people use. The audit log is the judge.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use serde_json::json;

use crate::support::objects::config_map;
use crate::support::{Output, Sandbox, eventually, throughout};

const FILES: usize = 40;
const DELAY: Duration = Duration::from_secs(3);
/// The pace of a slow copy, at which a whole one takes twice the delay.
const PER_FILE: Duration = Duration::from_millis(150);

/// A sandbox whose directory has a twin to copy from. Each file is a stack of about 3 kB.
fn with_source() -> (Sandbox, PathBuf) {
    let sandbox = Sandbox::attached();
    sandbox.configure(json!({"prune": {"delay": format!("{}s", DELAY.as_secs())}}));
    let source = sandbox.root.join("source");
    for index in 0..FILES {
        let text = sandbox.config_map(&format!("c{index}"), &"x".repeat(2900));
        sandbox.write(format!("s{index}.yaml"), &text);
        sandbox.write(source.join(format!("s{index}.yaml")), &text);
    }
    (sandbox, source)
}

fn remove_all(sandbox: &Sandbox) {
    for index in 0..FILES {
        sandbox.remove(format!("s{index}.yaml"));
    }
}

/// Copies back once straight after emptying, and once after a hold that outlasts the delay.
fn loses_nothing(sandbox: &Sandbox, empty: impl Fn(), copy: impl Fn()) {
    let _daemon = sandbox.launch();
    for after_a_hold in [false, true] {
        empty();
        if after_a_hold {
            sandbox.held("c0", "is empty");
            outlast_the_delay(sandbox);
        }
        copy();
        sandbox.converge();
        assert_eq!(
            sandbox.audit().deletes(),
            [],
            "after a hold: {after_a_hold}"
        );
    }
    prunes_only(sandbox, "s7.yaml", "c7");
}

fn outlast_the_delay(sandbox: &Sandbox) {
    let api = sandbox.api();
    throughout(DELAY + DELAY / 4, "held objects stay", || {
        api.exists("ConfigMap/c0")
    });
}

/// Shows that the daemon was able to delete all along.
fn prunes_only(sandbox: &Sandbox, file: &str, name: &str) {
    sandbox.remove(file);
    assert_eq!(sandbox.audit().await_deletes(1)[0].name, name);
}

fn copy_one_by_one(sandbox: &Sandbox, source: &Path) {
    for file in fs::read_dir(source).unwrap() {
        Output::of(
            Command::new("cp")
                .arg(file.unwrap().path())
                .arg(&sandbox.manifests),
        )
        .succeeds();
        sleep(PER_FILE);
    }
}

#[test]
fn rm_and_a_slow_cp_delete_nothing() {
    let (sandbox, source) = with_source();
    loses_nothing(
        &sandbox,
        || remove_all(&sandbox),
        || copy_one_by_one(&sandbox, &source),
    );
}

#[test]
fn a_slow_tar_deletes_nothing() {
    let (sandbox, source) = with_source();
    let archive = Command::new("tar")
        .arg("-cC")
        .arg(&source)
        .arg(".")
        .output()
        .unwrap()
        .stdout;
    let extract = || {
        let mut tar = Command::new("tar");
        let mut tar = tar
            .arg("-xC")
            .arg(&sandbox.manifests)
            .stdin(Stdio::piped())
            .spawn()
            .unwrap();
        let mut input = tar.stdin.take().unwrap();
        for chunk in archive.chunks(archive.len() / FILES) {
            // It may end at the archive's end mark, before the padding.
            let _ = input.write_all(chunk);
            sleep(PER_FILE);
        }
        drop(input);
        assert!(tar.wait().unwrap().success());
    };
    loses_nothing(&sandbox, || remove_all(&sandbox), extract);
}

#[test]
#[ignore = "needs rsync"]
fn a_slow_rsync_deletes_nothing() {
    let (sandbox, source) = with_source();
    let rsync = || {
        let mut rsync = Command::new("rsync");
        Output::of(
            rsync
                .args(["-r", "--bwlimit=20"])
                .arg(source.join("."))
                .arg(&sandbox.manifests),
        )
        .succeeds();
    };
    loses_nothing(&sandbox, || remove_all(&sandbox), rsync);
}

#[test]
fn a_slow_git_checkout_deletes_nothing() {
    let (sandbox, _) = with_source();
    let git = |args: &[&str]| {
        let smudge = format!("filter.slow.smudge=sleep {} && cat", PER_FILE.as_secs_f32());
        let mut git = Command::new("git");
        git.current_dir(&sandbox.manifests)
            .env("GIT_CONFIG_GLOBAL", "/dev/null");
        git.args([
            "-c",
            "user.name=test",
            "-c",
            "user.email=test@example.test",
            "-c",
            &smudge,
        ]);
        Output::of(git.args(args)).succeeds();
    };
    let commit = |branch: &str| {
        git(&["checkout", "-b", branch]);
        git(&["add", "--all"]);
        git(&["commit", "--allow-empty", "-m", branch]);
    };
    git(&["init"]);
    commit("flat");
    // git removes every old file before it writes the first new one.
    fs::create_dir(sandbox.manifests.join("all")).unwrap();
    for index in 0..FILES {
        git(&["mv", &format!("s{index}.yaml"), "all"]);
    }
    commit("nested");
    sandbox.remove("all");
    commit("empty");
    git(&["checkout", "flat"]);
    sandbox.write(".git/info/attributes", "* filter=slow\n");

    let daemon = sandbox.launch();
    for branch in ["nested", "flat"] {
        git(&["checkout", branch]);
        sandbox.converge();
    }
    daemon.stop();
    loses_nothing(
        &sandbox,
        || git(&["checkout", "empty"]),
        || git(&["checkout", "flat"]),
    );
}

#[test]
fn replacing_a_broken_file_by_rm_and_cp_deletes_nothing() {
    let (sandbox, source) = with_source();
    let _daemon = sandbox.launch();
    sandbox.write("s1.yaml", "kind: [\n");
    sandbox.stack_in_state("s1", "failed");
    sandbox.remove("s0.yaml");
    sandbox.held("c0", "stack s1 could not be read");
    outlast_the_delay(&sandbox);

    sandbox.remove("s1.yaml");
    sandbox.status_when("the hold has ended", |status| {
        status["pending"][1].is_object()
    });
    for file in ["s0.yaml", "s1.yaml"] {
        fs::copy(source.join(file), sandbox.manifests.join(file)).unwrap();
    }
    prunes_only(&sandbox, "s7.yaml", "c7");
}

#[test]
fn a_folder_adopts_nothing_before_its_settings_have_arrived() {
    let sandbox = Sandbox::attached().anchored();
    let (elsewhere, name) = (sandbox.api().in_namespace("default"), &sandbox.name);
    let theirs = elsewhere.create(&config_map(name, "theirs"));
    let _daemon = sandbox.launch();

    let manifest =
        "{apiVersion: v1, kind: ConfigMap, metadata: {name: @NAME@}, data: {value: ours}}";
    let mut edits = 0;
    eventually("the daemon has come upon the other object", || {
        // Each edit keeps the folder from counting as complete, however slow the daemon is.
        edits += 1;
        sandbox.write("shop/app.yaml", format!("{manifest} # {edits}"));
        let requests = sandbox.audit().requests();
        requests
            .iter()
            .any(|it| it.namespace == "default" && it.name == *name)
    });
    sandbox.write("shop/trueup.yaml", "namespace: @NS@\n");
    sandbox.api().await_value(name, "ours");
    sandbox.converge();
    assert_eq!(elsewhere.object(&format!("ConfigMap/{name}")), theirs);
}
