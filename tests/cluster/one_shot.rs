//! `trueup apply`, which converges once with no daemon.

use serde_json::json;

use crate::support::Sandbox;
use crate::support::objects::*;

#[test]
fn apply_prunes_only_when_asked_and_then_without_delay() {
    let sandbox = Sandbox::attached();
    sandbox.configure(json!({"prune": {"delay": "1h"}}));
    let (api, widgets) = (sandbox.api(), Widgets::of(&sandbox.name));
    sandbox.declare(
        "kept.yaml",
        [widgets.widget("v1", "w", 1), widgets.definition(&["v1"])],
    );
    sandbox.declare("dropped.yaml", [config_map("dropped", "1"), claim("data")]);
    assert_eq!(
        sandbox.run(&["apply", "-o", "json"]).succeeds().json()["objects"],
        4
    );
    assert!(api.exists(&widgets.id("w")));

    let audit = sandbox.audit().starting_now();
    sandbox.remove("dropped.yaml");
    sandbox.run(&["apply"]).succeeds();
    assert_eq!(audit.writes(), []);
    sandbox
        .run(&["apply", "--prune"])
        .succeeds()
        .says("PersistentVolumeClaim");
    audit.await_written(&["dropped"]);
    assert!(!api.exists("ConfigMap/dropped"));
}

#[test]
fn apply_exits_1_with_the_cause_and_still_applies_the_other_stacks() {
    let sandbox = Sandbox::attached();
    sandbox.declare("good.yaml", [config_map("good", "1")]);
    sandbox.declare(
        "refused.yaml",
        [service("web").with("/spec/ports/0/port", 70_000)],
    );
    sandbox
        .run(&["apply"])
        .exits(1)
        .says("refused.yaml")
        .says("70000");
    assert_eq!(sandbox.api().value("good"), "1");

    sandbox.declare(
        "refused.yaml",
        [Widgets::of(&sandbox.name).widget("v1", "w", 1)],
    );
    sandbox
        .run(&["apply", "--timeout", "2s"])
        .exits(1)
        .says("Widget");
}

#[test]
fn a_trial_run_on_other_files_deletes_nothing_of_the_real_ones() {
    let sandbox = Sandbox::attached();
    sandbox.configure(
        json!({"components": {"apiserverConfig": {"enabled": true, "namespace": sandbox.name}}}),
    );
    sandbox.declare("real.yaml", [config_map("real", "1")]);
    let objects = sandbox.run(&["apply", "-o", "json"]).succeeds().json()["objects"]
        .as_u64()
        .unwrap();
    assert!(objects > 1, "the built-in stack has objects");

    sandbox.configure(json!({"components": null}));
    sandbox.declare(
        sandbox.root.join("trial/trial.yaml"),
        [config_map("trial", "1")],
    );
    let trial = [
        "apply",
        "--prune",
        "--dir",
        "trial",
        "--state-dir",
        "trial-state",
        "-o",
        "json",
    ];
    let status = sandbox.run(&trial).succeeds().json();
    assert_eq!(status["held"].as_array().unwrap().len() as u64, objects);
    assert_eq!(sandbox.api().value("trial"), "1");
    assert_eq!(sandbox.audit().deletes(), []);
}
