//! A bug or a hung read in one part of the daemon, which the other parts outlast.
#![cfg(debug_assertions)]

use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use rustix::fs::{CWD, Mode, mkfifoat};
use serde_json::json;

use crate::support::objects::*;
use crate::support::{Daemon, Sandbox, eventually, mentions};

/// A file in the returned folder makes the fail point of that name panic once, and a folder every time.
fn start_with_fail_points(sandbox: &Sandbox) -> (Daemon, PathBuf) {
    let triggers = sandbox.root.join("panics");
    fs::create_dir(&triggers).unwrap();
    let mut command = sandbox.command(["run"]);
    command
        .env("TRUEUP_TEST_PANICS", &triggers)
        .env_remove("RUST_BACKTRACE");
    (sandbox.start_as(command), triggers)
}

#[test]
fn a_panic_anywhere_leaves_the_servers_running_and_the_daemon_at_work() {
    let sandbox = Sandbox::embedded();
    sandbox.declare(
        "app.yaml",
        [config_map("edited", "first"), config_map("drifting", "1")],
    );
    let (mut daemon, triggers) = start_with_fail_points(&sandbox);
    sandbox.converge();
    let api = sandbox.api();
    let servers =
        |daemon: &Daemon| ["etcd", "kube-apiserver"].map(|name| daemon.child_pid(name).unwrap());
    let first = servers(&daemon);
    let declare = |value: &str| {
        sandbox.declare(
            "app.yaml",
            [config_map("edited", value), config_map("drifting", "1")],
        );
    };

    let parts = [
        "loop", "sources", "store", "link", "write", "render", "admin", "reloader", "config",
    ];
    for part in parts {
        let trigger = triggers.join(part);
        fs::write(&trigger, "").unwrap();
        declare(&format!("before {part}"));
        sandbox.configure(json!({"vars": {"PART": part}}));
        if part == "render" {
            sandbox.write(
                "built/kustomization.yaml",
                "resources: []\nnamePrefix: built-",
            );
        }
        eventually(&format!("{part} panics"), || {
            sandbox.run(&["sync"]);
            !trigger.exists()
        });

        // None of this asks the daemon for a pass, so each needs its watch, its thread or its task.
        declare(part);
        api.await_value("edited", part);
        api.edit_value("drifting", "2");
        api.await_value("drifting", "1");
        sandbox.write(sandbox.root.join("config.d/typo.yaml"), "nmae: a");
        eventually("a config edit is noticed", || {
            sandbox.run(&["status"]).text().contains("nmae")
        });
        sandbox.remove(sandbox.root.join("config.d/typo.yaml"));
        sandbox.converge();
        let paused = sandbox.run(&["pause", "app"]).succeeds();
        assert!(
            !paused.text().contains("cannot be saved"),
            "after {part}: {}",
            paused.text()
        );
        sandbox.run(&["resume", "app"]).succeeds();

        assert!(daemon.is_running(), "after {part}");
        assert_eq!(servers(&daemon), first, "after {part}");
    }
    assert_eq!(
        sandbox.log().matches("trueup panicked at src/").count(),
        parts.len()
    );
    assert!(
        !sandbox.log().contains("a test asked"),
        "a panic's message could hold a secret"
    );
    assert_eq!(sandbox.audit().deletes(), []);
    daemon.stop();
}

#[test]
fn a_part_that_panics_every_time_is_never_green() {
    let sandbox = Sandbox::attached();
    sandbox.declare("app.yaml", [config_map("a", "1")]);
    let (_daemon, triggers) = start_with_fail_points(&sandbox);
    for part in ["loop", "sources", "config"] {
        sandbox.converge();
        fs::create_dir(triggers.join(part)).unwrap();
        sandbox.run(&["sync"]).exits(1);
        sandbox.run(&["status", "--wait", "500ms"]).exits(1);
        sandbox.status_when("it says why", |status| {
            mentions(&status["notices"], "internal error")
        });
        fs::remove_dir(triggers.join(part)).unwrap();
    }
    sandbox.converge();
}

#[test]
fn reads_that_hang_hold_up_neither_the_status_nor_its_time_limit() {
    let sandbox = Sandbox::offline();
    // With no writer, opening one blocks as a dead network mount does.
    let hanging = |name: &str| {
        let path = sandbox.root.join(name);
        mkfifoat(CWD, &path, Mode::RWXU).unwrap();
        path
    };
    sandbox.configure(json!({"kubeconfig": hanging("kubeconfig")}));
    sandbox.declare("app.yaml", [config_map("a", "1")]);
    let _daemon = sandbox.start();
    let policy = json!({"enabled": true, "auditPolicyFile": hanging("policy.yaml")});
    sandbox.configure(json!({"components": {"apiserverConfig": policy}}));
    eventually("the edit is taken", || {
        sandbox.log().contains("the config was reloaded")
    });
    eventually("the files are read", || !sandbox.stack("app").is_null());

    let start = Instant::now();
    sandbox
        .run(&["status", "app", "--wait", "1s"])
        .exits(1)
        .says("connecting");
    assert!(
        start.elapsed() < Duration::from_secs(60),
        "it waited for the pass, whose limit is five minutes"
    );
}
