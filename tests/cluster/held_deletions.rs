//! What is not deleted although no file wants it, and what releases it.

use std::fs;

use serde_json::{Value, json};

use crate::support::objects::*;
use crate::support::{Sandbox, Signal, each, mentions};

// Hazard: empty or missing directory.
#[test]
fn a_missing_or_empty_directory_prunes_nothing_until_confirmed() {
    let sandbox = Sandbox::attached();
    sandbox.declare("app.yaml", [config_map("a", "1")]);
    sandbox.launch().stop();

    fs::remove_dir_all(&sandbox.manifests).unwrap();
    let _daemon = sandbox.start();
    sandbox.held("a", "missing");
    sandbox.run(&["status"]).exits(1);
    fs::write(&sandbox.manifests, "not a directory").unwrap();
    sandbox.deletes_nothing();
    fs::remove_file(&sandbox.manifests).unwrap();
    fs::create_dir(&sandbox.manifests).unwrap();
    sandbox.held("a", "empty");
    sandbox.deletes_nothing();

    sandbox.run(&["prune", "--yes"]).succeeds();
    assert!(!sandbox.api().exists("ConfigMap/a"));
}

#[test]
fn an_unreadable_stack_holds_every_deletion_but_one_named_outright() {
    let sandbox = Sandbox::attached();
    sandbox.declare("old.yaml", [config_map("a", "1"), config_map("b", "1")]);
    sandbox.declare("cut.yaml", [config_map("c", "1")]);
    let daemon = sandbox.launch();
    let api = sandbox.api();

    // What a power cut leaves of a file.
    sandbox.write("cut.yaml", "");
    sandbox.stack_in_state("cut", "failed");
    sandbox.remove("old.yaml");
    sandbox.held("a", "cut");
    let _daemon = sandbox.restart(daemon);
    assert_eq!(sandbox.held("a", "cut")["token"], Value::Null);
    sandbox.run(&["prune", "--yes"]);
    sandbox.deletes_nothing();

    sandbox
        .run(&[
            "prune",
            &format!("ConfigMap/{}/a", sandbox.namespace),
            "--yes",
        ])
        .succeeds();
    assert_eq!(
        ["a", "b", "c"].map(|name| api.value(name)),
        [Value::Null, "1".into(), "1".into()]
    );
    sandbox.write("cut.yaml", "# Nothing, on purpose.\n");
    api.await_gone("ConfigMap/b");
    api.await_gone("ConfigMap/c");
}

// Hazard: Namespace or CRD takes other people's data.
#[test]
fn protected_objects_stay_until_confirmed_and_those_needed_or_annotated_stay_for_good() {
    let sandbox = Sandbox::attached();
    let (api, widgets) = (sandbox.api(), Widgets::of(&sandbox.name));
    let [idle, used, volume] =
        ["idle", "used", "volume"].map(|name| format!("{}-{name}", sandbox.name));
    let spec = json!({"accessModes": ["ReadOnlyMany"], "capacity": {"storage": "1"}, "hostPath": {"path": "/srv/none"}});
    api.create(&config_map("adopted", "theirs"));
    sandbox.declare("stays.yaml", config_maps("ballast", 10, "1"));
    sandbox.declare(
        "needs.yaml",
        [widgets
            .widget("v1", "w", 1)
            .with("/metadata/namespace", &*used)],
    );
    sandbox.declare(
        "goes.yaml",
        [
            namespace(&idle),
            namespace(&used).annotated("trueup/prune", "true"),
            widgets
                .definition(&["v1"])
                .annotated("trueup/prune", "true"),
            object("v1", "PersistentVolume", &volume).with("/spec", spec),
            claim("data"),
            claim("scratch").annotated("trueup/prune", "true"),
            config_map("seed", "1").annotated("trueup/mode", "create-only"),
            config_map("adopted", "1"),
            config_map("never", "1").annotated("trueup/prune", "false"),
        ],
    );
    let _daemon = sandbox.launch();
    let deleted = || {
        let mut names: Vec<_> = sandbox
            .audit()
            .deletes()
            .into_iter()
            .map(|delete| delete.name)
            .collect();
        names.sort();
        names
    };

    sandbox.remove("goes.yaml");
    api.await_gone("PersistentVolumeClaim/scratch");
    for name in [&idle, &volume, "data", "seed", "adopted"] {
        assert!(sandbox.held(name, "protected")["token"].is_string());
    }
    let listed = sandbox.run(&["prune", "-o", "json"]).succeeds().json();
    assert_eq!(each(&listed["held"]).count(), 8, "{listed}");
    sandbox.converge();
    assert_eq!(deleted(), ["scratch"]);

    sandbox.run(&["prune", "--yes"]).succeeds();
    for object in [
        format!("Namespace/{used}"),
        widgets.definition_id(),
        "ConfigMap/never".into(),
    ] {
        sandbox.run(&["prune", &object, "--yes"]);
    }
    assert_eq!(
        deleted(),
        ["adopted", "data", "scratch", "seed", &idle, &volume]
    );
}

#[test]
fn a_large_loss_is_held_until_its_token_is_approved() {
    let sandbox = Sandbox::attached();
    sandbox.declare("ballast.yaml", config_maps("ballast", 20, "1"));
    sandbox.declare("app.yaml", config_maps("a", 12, "1"));
    let daemon = sandbox.launch();
    let api = sandbox.api();

    sandbox.declare("app.yaml", config_maps("a", 5, "1"));
    let earlier = sandbox.held("a11", "half")["token"].take();
    sandbox.declare("app.yaml", config_maps("a", 4, "1"));
    let token = sandbox.held("a4", "half")["token"].take();
    assert_ne!(token, earlier);
    sandbox
        .run(&["prune"])
        .succeeds()
        .says(token.as_str().unwrap());

    // A token stands for exactly those objects, on any node and after any restart.
    sandbox.configure(json!({"prune": {"approve": [earlier]}}));
    let daemon = sandbox.restart(daemon);
    assert_eq!(sandbox.held("a4", "half")["token"], token);
    sandbox.deletes_nothing();
    sandbox.configure(json!({"prune": {"approve": [token]}}));
    daemon.signal(Signal::HUP);
    for index in 4..12 {
        api.await_gone(&format!("ConfigMap/a{index}"));
    }
    sandbox.audit().await_deletes(8);
}

#[test]
fn a_whole_stack_may_go_unless_it_is_most_of_its_directory() {
    let sandbox = Sandbox::attached().anchored();
    sandbox.declare("small.yaml", config_maps("small", 6, "1"));
    sandbox.declare("large.yaml", config_maps("large", 7, "1"));
    let _daemon = sandbox.launch();
    let api = sandbox.api();

    sandbox.remove("small.yaml");
    for index in 0..6 {
        api.await_gone(&format!("ConfigMap/small{index}"));
    }
    sandbox.remove("large.yaml");
    sandbox.held("large0", "half");
    // Releasing a few must not take the rest below the threshold.
    for index in 0..3 {
        sandbox
            .run(&["prune", &format!("ConfigMap/large{index}"), "--yes"])
            .succeeds();
    }
    sandbox.converge();
    api.keeps_value("large6", "1");
    sandbox.audit().await_deletes(9);
}

#[test]
fn the_old_object_outlives_a_replacement_that_was_refused() {
    let sandbox = Sandbox::attached();
    sandbox.declare("app.yaml", [service("old")]);
    let _daemon = sandbox.launch();

    sandbox.declare(
        "app.yaml",
        [service("new").with("/spec/ports/0/port", 70_000)],
    );
    sandbox.held("old", "not wholly applied");
    sandbox.deletes_nothing();
    sandbox.declare("app.yaml", [service("new")]);
    sandbox.api().await_gone("Service/old");
    sandbox.audit().await_written(&["old", "new", "old"]);
}

#[test]
fn with_pruning_off_nothing_is_deleted() {
    let sandbox = Sandbox::attached().anchored();
    sandbox.configure(json!({"prune": {"enabled": false}}));
    sandbox.declare("app.yaml", [config_map("a", "1")]);
    let _daemon = sandbox.launch();
    sandbox.remove("app.yaml");
    sandbox.converge();
    sandbox.deletes_nothing();
}

// Hazard: two writers.
#[test]
fn two_daemons_under_one_name_notice_each_other_and_prune_nothing() {
    const RIVAL: &str = "another trueup named";
    let (first, second) = (
        Sandbox::attached().anchored(),
        Sandbox::attached().anchored(),
    );
    // One directory path, as on two nodes, with files that differ for a while.
    second.configure(json!({"name": first.name, "directories": [first.manifests]}));
    first.declare("app.yaml", [config_map("a", "1")]);
    let _first = first.launch();
    let _second = second.start();
    for sandbox in [&first, &second] {
        sandbox.status_when("it names its rival", |status| {
            mentions(&status["notices"], RIVAL)
        });
    }
    first.remove("app.yaml");
    first.held("a", RIVAL);
    second.held("a", RIVAL);
    first.run(&["prune", "--yes"]);
    first.deletes_nothing();
}
