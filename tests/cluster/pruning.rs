//! What is deleted once no file wants it, and how.

use std::fs;
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::objects::*;
use crate::support::{Sandbox, each, eventually, mentions, throughout};

// Hazard: ownership tied to file name.
#[test]
fn moves_and_renames_keep_every_uid() {
    let sandbox = Sandbox::attached();
    sandbox.configure(json!({"prune": {"delay": "1h"}}));
    let data = || claim("data").annotated("trueup/prune", "true");
    sandbox.declare("one/same_name.yaml", [config_map("a", "1"), data()]);
    sandbox.declare("two/same_name.yaml", [config_map("b", "1")]);
    let _daemon = sandbox.launch();
    let api = sandbox.api();
    let uids = || {
        ["ConfigMap/a", "ConfigMap/b", "PersistentVolumeClaim/data"].map(|object| api.uid(object))
    };
    let before = uids();

    // The delay covers the time in which no file declares the claim.
    sandbox.declare("one/same_name.yaml", [config_map("a", "1")]);
    sandbox.status_when("its deletion is pending", |status| {
        mentions(&status["pending"], "/data")
    });
    sandbox.deletes_nothing();
    sandbox.declare("two/same_name.yaml", [config_map("b", "1"), data()]);
    api.await_field(
        "PersistentVolumeClaim/data",
        "/metadata/annotations/trueup~1stack",
        "two",
    );
    fs::rename(
        sandbox.manifests.join("one"),
        sandbox.manifests.join("three"),
    )
    .unwrap();
    api.await_field(
        "ConfigMap/a",
        "/metadata/annotations/trueup~1stack",
        "three",
    );

    assert_eq!(sandbox.converge()["pending"], json!([]));
    assert_eq!(uids(), before);
}

#[test]
fn a_renamed_stack_loses_nothing_even_with_no_delay() {
    let sandbox = Sandbox::attached().anchored();
    sandbox.declare("name0.yaml", config_maps("a", 3, "1"));
    let _daemon = sandbox.launch();
    let file = |index: usize| sandbox.manifests.join(format!("name{index}.yaml"));
    for index in 0..20 {
        fs::rename(file(index), file(index + 1)).unwrap();
    }
    sandbox.api().await_field(
        "ConfigMap/a0",
        "/metadata/annotations/trueup~1stack",
        "name20",
    );
    sandbox.deletes_nothing();
}

#[test]
fn an_unwanted_object_goes_once_the_delay_has_passed() {
    let sandbox = Sandbox::attached().anchored();
    sandbox.configure(json!({"prune": {"delay": "1s"}}));
    sandbox.declare("app.yaml", [config_map("a", "1")]);
    let _daemon = sandbox.launch();
    let removed = std::time::Instant::now();
    sandbox.remove("app.yaml");
    sandbox.api().await_gone("ConfigMap/a");
    assert!(removed.elapsed().as_secs() >= 1);
}

// Hazard: kind leaves the files.
#[test]
fn a_file_removed_while_the_daemon_was_down_is_pruned_even_with_the_state_directory_lost() {
    let sandbox = Sandbox::attached();
    let secret = object("v1", "Secret", "kept").with("/stringData/pin", "1");
    sandbox.declare("kept.yaml", [secret]);
    sandbox.declare("first.yaml", [service("first")]);
    sandbox.declare("second.yaml", [object("v1", "ServiceAccount", "second")]);
    sandbox.launch().kill();
    let api = sandbox.api();
    let version = api.field("Secret/kept", "/metadata/resourceVersion");

    sandbox.remove("first.yaml");
    let daemon = sandbox.start();
    api.await_gone("Service/first");
    daemon.kill();

    sandbox.remove("second.yaml");
    fs::remove_dir_all(&sandbox.state_dir).unwrap();
    let _daemon = sandbox.launch();
    api.await_gone("ServiceAccount/second");
    // The key of its checksum outlived the state directory too.
    assert_eq!(
        api.field("Secret/kept", "/metadata/resourceVersion"),
        version
    );
}

// Hazard: copied ownership labels and annotations.
#[test]
fn an_object_that_only_carries_our_marks_is_never_deleted() {
    let sandbox = Sandbox::attached().anchored();
    let endpoints = object("v1", "Endpoints", "manual");
    sandbox.declare(
        "app.yaml",
        [service("web"), endpoints, config_map("ours", "1")],
    );
    let _daemon = sandbox.launch();
    let api = sandbox.api();
    api.await_field(
        "Endpoints/web",
        "/metadata/labels/trueup~1owner",
        &*sandbox.name,
    );
    let ours = &api.object("ConfigMap/ours")["metadata"];
    let copy = config_map("copy", "1")
        .with("/metadata/labels", ours["labels"].clone())
        .with("/metadata/annotations", ours["annotations"].clone());
    api.apply_as("operator", &copy);

    sandbox.declare("app.yaml", [service("web")]);
    api.await_gone("ConfigMap/ours");
    api.await_gone("Endpoints/manual");
    sandbox.run(&["prune", "--yes"]).succeeds();
    sandbox.audit().await_deletes(2);
    assert!(api.exists("ConfigMap/copy") && api.exists("Endpoints/web"));
}

// Hazard: careless DELETE.
#[test]
fn a_delete_names_the_uid_and_takes_a_job_s_pods_along() {
    let sandbox = Sandbox::attached().anchored();
    sandbox.declare("job.yaml", [job("task", "app:1")]);
    let _daemon = sandbox.launch();
    let api = sandbox.api();
    eventually("the Job has a pod", || !api.list("Pod").is_empty());
    let uid = api.uid("Job/task");

    sandbox.remove("job.yaml");
    eventually("the pod is gone", || api.list("Pod").is_empty());
    assert!(!api.exists("Job/task"));
    // With it, the server spares an object that has taken the name meanwhile.
    assert_eq!(
        sandbox.audit().await_deletes(1)[0].options["preconditions"]["uid"],
        uid
    );
}

// Hazard: finalizer outlives its operator.
#[test]
fn deletion_runs_in_reverse_and_a_finalizer_blocks_nothing_else() {
    let sandbox = Sandbox::attached().anchored();
    let (api, widgets) = (sandbox.api(), Widgets::of(&sandbox.name));
    sandbox.declare("crd.yaml", [widgets.definition(&["v1"])]);
    let account = object("v1", "ServiceAccount", "account");
    sandbox.declare(
        "app.yaml",
        [
            account,
            deployment("operator", "app:1"),
            widgets.widget("v1", "widget", 1),
        ],
    );
    let _daemon = sandbox.launch();
    let finalizers = json!(["example.test/clean-up"]);
    api.patch(
        &widgets.id("widget"),
        "operator",
        &json!({"metadata": {"finalizers": finalizers}}),
    );

    let audit = sandbox.audit().starting_now();
    sandbox.remove("app.yaml");
    eventually("the widget is dying", || {
        api.field(&widgets.id("widget"), "/metadata/deletionTimestamp")
            .is_string()
    });
    sandbox.declare("other.yaml", [config_map("other", "1")]);
    api.await_value("other", "1");
    api.await_gone("ServiceAccount/account");

    audit.await_deletes(3);
    let deleted: Vec<_> = audit
        .written()
        .into_iter()
        .filter(|name| name != "other")
        .collect();
    assert_eq!(deleted, ["widget", "operator", "account"]);
    assert_eq!(
        api.field(&widgets.id("widget"), "/metadata/finalizers"),
        finalizers
    );
    let status = sandbox.converge();
    assert!(
        each(&status["pending"]).any(|pending| mentions(pending, "finalizer")),
        "{status}"
    );
}

#[test]
fn an_operator_outlasts_the_finalizer_of_a_resource_that_was_removed_with_it() {
    let sandbox = Sandbox::attached().anchored();
    sandbox.configure(json!({"prune": {"delay": "2s"}}));
    let (api, widgets) = (sandbox.api(), Widgets::of(&sandbox.name));
    sandbox.declare("crd.yaml", [widgets.definition(&["v1"])]);
    sandbox.declare(
        "app.yaml",
        [
            deployment("operator", "app:1"),
            widgets.widget("v1", "widget", 1),
        ],
    );
    let _daemon = sandbox.launch();
    let finalize = |list: Value| {
        api.patch(
            &widgets.id("widget"),
            "operator",
            &json!({"metadata": {"finalizers": list}}),
        )
    };
    finalize(json!(["example.test/clean-up"]));

    sandbox.remove("app.yaml");
    sandbox.status_when("the operator waits", |status| {
        mentions(&status["pending"], "which may need it")
    });
    // Past the five seconds for which a deleted resource keeps everything waiting.
    throughout(Duration::from_secs(6), "the operator stays", || {
        api.exists("Deployment/operator")
    });
    finalize(Value::Null);
    api.await_gone("Deployment/operator");
}

// Hazard: terminating namespace or CRD.
#[test]
fn an_object_put_back_while_it_is_dying_is_created_again_once_it_has_gone() {
    let sandbox = Sandbox::attached().anchored();
    sandbox.declare("app.yaml", [config_map("a", "1")]);
    let _daemon = sandbox.launch();
    let api = sandbox.api();
    let finalize = |list: Value| {
        api.patch(
            "ConfigMap/a",
            "operator",
            &json!({"metadata": {"finalizers": list}}),
        )
    };
    let uid = finalize(json!(["example.test/clean-up"]))["metadata"]["uid"].take();

    sandbox.remove("app.yaml");
    eventually("it is dying", || {
        api.field("ConfigMap/a", "/metadata/deletionTimestamp")
            .is_string()
    });
    sandbox.declare("app.yaml", [config_map("a", "2")]);
    sandbox.problem("app", "being deleted");
    sandbox.run(&["status"]).exits(1);

    finalize(Value::Null);
    sandbox.converge();
    assert!(api.value("a") == "2" && api.uid("ConfigMap/a") != uid);
}

#[test]
fn what_lives_in_a_dying_namespace_waits_and_comes_back_with_it() {
    let sandbox = Sandbox::attached_to(crate::support::bare_cluster());
    let name = format!("{}-inner", sandbox.name);
    let (api, id) = (
        sandbox.api().in_namespace(&name),
        format!("Namespace/{name}"),
    );
    sandbox.declare("app.yaml", [namespace(&name)]);
    let _daemon = sandbox.launch();
    api.delete(&id);
    sandbox.declare(
        "app.yaml",
        [
            namespace(&name),
            config_map("a", "1").with("/metadata/namespace", &*name),
        ],
    );
    assert_eq!(sandbox.problem("app", "ConfigMap")["waiting"], true);

    // As the namespace controller would.
    let emptied = api.object(&id).with("/spec/finalizers", json!([]));
    api.send("PUT", &format!("{}/finalize", api.path(&id)), &emptied)
        .succeeds();
    api.await_value("a", "1");
}
