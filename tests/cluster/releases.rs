//! `trueup prune --yes`: what it refuses, what it leaves held, and its order.

use std::fs;

use serde_json::json;

use crate::support::objects::*;
use crate::support::{Sandbox, each, mentions};

#[test]
fn a_target_that_is_ambiguous_or_unknown_is_refused() {
    let sandbox = Sandbox::attached().anchored();
    let other = format!("{}-other", sandbox.name);
    sandbox.api().create(&namespace(&other));
    sandbox.declare(
        "shop.yaml",
        [
            claim("data"),
            claim("data").with("/metadata/namespace", &*other),
        ],
    );
    let _daemon = sandbox.launch();
    sandbox.remove("shop.yaml");
    sandbox.held("data", "can destroy stored data");

    let in_full = format!("PersistentVolumeClaim/{other}/data");
    sandbox
        .run(&["prune", "PersistentVolumeClaim/data", "--yes"])
        .exits(1)
        .says(&in_full);
    sandbox
        .run(&["prune", "shpo", "--yes"])
        .exits(1)
        .says("shop");
    sandbox
        .run(&["prune", "PersistentVolumeClaim/dta", "--yes"])
        .exits(1)
        .says("not waiting to be deleted");
    sandbox.deletes_nothing();
    sandbox.run(&["prune", &in_full, "--yes"]).succeeds();
    assert_eq!(sandbox.audit().await_deletes(1)[0].namespace, other);
}

#[test]
fn what_is_left_of_a_mass_loss_stays_held_through_restarts_and_further_removals() {
    let sandbox = Sandbox::attached();
    sandbox.declare("ballast.yaml", config_maps("ballast", 20, "1"));
    sandbox.declare("shop/all.yaml", config_maps("a", 7, "1"));
    let daemon = sandbox.launch();
    sandbox.remove("shop/all.yaml");
    sandbox.held("a6", "over half");
    for index in 0..3 {
        sandbox
            .run(&["prune", &format!("ConfigMap/a{index}"), "--yes"])
            .succeeds();
    }
    let stays_held = || {
        sandbox.held("a6", "over half");
        sandbox.sync();
        sandbox.api().keeps_value("a3", "1");
    };

    let daemon = sandbox.restart(daemon);
    stays_held();
    sandbox.remove("shop");
    stays_held();
    daemon.stop();
    fs::remove_dir_all(&sandbox.state_dir).unwrap();
    let _daemon = sandbox.start();
    stays_held();
    sandbox.audit().await_deletes(3);
    sandbox.run(&["prune", "shop", "--yes"]).succeeds();
    sandbox.audit().await_deletes(7);
}

#[test]
fn a_hold_gives_every_reason() {
    let sandbox = Sandbox::attached();
    sandbox.declare("shop.yaml", [claim("data")]);
    let _daemon = sandbox.launch();
    sandbox.remove("shop.yaml");
    let held = sandbox.held("data", "is empty");
    assert!(
        mentions(&held["reason"], "can destroy stored data"),
        "{held}"
    );

    let status = sandbox.run(&["status", "-o", "json"]).exits(1).json();
    assert_eq!(status["converged"], false);
}

#[test]
fn a_named_object_that_stays_held_is_a_failure_and_its_protections_are_told_once() {
    let sandbox = Sandbox::attached();
    let name = format!("{}-other", sandbox.name);
    sandbox.declare(
        "ns.yaml",
        [namespace(&name).annotated("trueup/mode", "create-only")],
    );
    sandbox.declare(
        "app.yaml",
        [config_map("a", "1").with("/metadata/namespace", &*name)],
    );
    let _daemon = sandbox.launch();
    sandbox.remove("ns.yaml");
    let reason = sandbox.held(&name, "needs it")["reason"].to_string();
    assert!(
        reason.contains("create-only") && reason.matches("it is protected").count() == 1,
        "{reason}"
    );

    let object = format!("Namespace/{name}");
    sandbox.run(&["prune", &object]).succeeds();
    sandbox.run(&["prune", "ns", "--yes"]).succeeds();
    sandbox
        .run(&["prune", &object, "--yes"])
        .exits(1)
        .says("needs it");
}

#[test]
fn a_released_operator_goes_before_its_crd() {
    let sandbox = Sandbox::attached().anchored();
    sandbox.configure(json!({"prune": {"delay": "1h"}}));
    let widgets = Widgets::of(&sandbox.name);
    let operator = [
        widgets.definition(&["v1"]),
        deployment("operator", "app:1"),
        widgets.widget("v1", "w", 1),
    ];
    sandbox.declare("operator.yaml", operator);
    let _daemon = sandbox.launch();
    sandbox.remove("operator.yaml");
    sandbox.held(&format!("widgets.{}", widgets.group), "deleting a CRD");

    sandbox.run(&["prune", "operator", "--yes"]).succeeds();
    let mut deletes = sandbox.audit().await_deletes(3);
    deletes.sort_by(|a, b| a.time.cmp(&b.time));
    let order: Vec<_> = deletes.iter().map(|delete| &delete.resource).collect();
    assert_eq!(
        order,
        ["widgets", "deployments", "customresourcedefinitions"]
    );
}

#[test]
fn whole_stacks_can_be_held_and_adopted_objects_pruned() {
    let sandbox = Sandbox::attached();
    sandbox.configure(json!({"prune": {"wholeStacks": "hold", "adopted": "prune"}}));
    let api = sandbox.api();
    api.create(&config_map("four0", "theirs"));
    sandbox.declare("ballast.yaml", config_maps("ballast", 20, "1"));
    sandbox.declare("four.yaml", config_maps("four", 4, "1"));
    sandbox.declare("five.yaml", config_maps("five", 5, "1"));
    let _daemon = sandbox.launch();

    sandbox.remove("four.yaml");
    sandbox.remove("five.yaml");
    sandbox.held("five0", "prune.wholeStacks");
    api.await_gone("ConfigMap/four0");
    sandbox.audit().await_deletes(4);
    assert_eq!(each(&sandbox.sync()["held"]).count(), 5);
    sandbox.run(&["prune", "five", "--yes"]).succeeds();
    sandbox.audit().await_deletes(9);
}

#[test]
fn a_diff_of_other_files_says_what_the_daemon_then_does() {
    let sandbox = Sandbox::attached();
    let next = sandbox.root.join("next");
    sandbox.declare("stays.yaml", [config_map("stays", "1")]);
    sandbox.declare(next.join("stays.yaml"), [config_map("stays", "1")]);
    sandbox.declare("goes.yaml", [config_map("goes", "1"), claim("data")]);
    let _daemon = sandbox.launch();

    let diff = sandbox
        .run(&["diff", "--dir", next.to_str().unwrap(), "-o", "json"])
        .exits(1)
        .json();
    let [goes, data] = [("ConfigMap", "goes"), ("PersistentVolumeClaim", "data")]
        .map(|(kind, name)| format!("{kind}/{}/{name}", sandbox.namespace));
    let changes: Vec<_> = each(&diff["changes"])
        .map(|it| json!([it["object"], it["action"]]))
        .collect();
    assert!(changes.contains(&json!([goes, "delete"])), "{diff}");
    assert_eq!(
        each(&diff["held"])
            .map(|held| &held["object"])
            .collect::<Vec<_>>(),
        [&*data]
    );

    sandbox.remove("goes.yaml");
    sandbox.held("data", "can destroy stored data");
    assert_eq!(sandbox.audit().await_deletes(1)[0].name, "goes");
}
