//! Deleting an owner counts as deleting what it owns. The real garbage collector runs here.

use serde_json::{Value, json};

use crate::support::objects::*;
use crate::support::{Api, Sandbox, each, eventually, mentions};

fn database(name: &str, when_deleted: &str) -> Value {
    let template = json!({"metadata": {"name": "data"}, "spec": claim("data")["spec"]});
    workload("StatefulSet", name, "db:1")
        .with("/spec/serviceName", name)
        .with("/spec/volumeClaimTemplates", json!([template]))
        .with(
            "/spec/persistentVolumeClaimRetentionPolicy/whenDeleted",
            when_deleted,
        )
}

#[track_caller]
fn await_owned_claim(api: &Api, name: &str) {
    eventually(
        "the controller has made the claim, and given it an owner",
        || {
            let claim = api.get(&format!("PersistentVolumeClaim/{name}"));
            claim.is_some_and(|claim| claim["metadata"]["ownerReferences"].is_array())
        },
    );
}

fn owned_by(object: Value, owner: &Value) -> Value {
    let metadata = &owner["metadata"];
    let reference = json!({
        "apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": metadata["name"], "uid": metadata["uid"],
    });
    object.with("/metadata/ownerReferences", json!([reference]))
}

#[test]
fn a_stateful_set_that_would_take_its_claims_with_it_is_held() {
    let sandbox = Sandbox::attached().anchored();
    let api = sandbox.api();
    let annotated = database("annotated", "Delete").annotated("trueup/prune", "true");
    sandbox.declare(
        "db.yaml",
        [
            database("db", "Delete"),
            database("retains", "Retain"),
            annotated,
        ],
    );
    let daemon = sandbox.launch();
    await_owned_claim(&api, "data-db-0");
    await_owned_claim(&api, "data-annotated-0");
    daemon.stop();

    sandbox.declare("db.yaml", [database("renamed", "Delete")]);
    let diff = sandbox.run(&["diff", "-o", "json"]).json();
    let held: Vec<_> = each(&diff["held"]).collect();
    assert!(held.len() == 1 && mentions(held[0], "data-db-0"), "{diff}");
    let _daemon = sandbox.start();
    sandbox.held(
        "db",
        "data-db-0, which is protected and would be deleted with it",
    );
    api.await_gone("StatefulSet/retains");
    api.await_gone("PersistentVolumeClaim/data-annotated-0");
    sandbox.sync();
    assert!(api.exists("StatefulSet/db"));

    sandbox.run(&["prune", "--yes"]).succeeds().says("deleted");
    api.await_gone("PersistentVolumeClaim/data-db-0");
}

#[test]
fn a_custom_resource_is_held_for_a_claim_that_it_owns_through_others_until_that_is_gone() {
    let sandbox = Sandbox::attached();
    let (api, widgets) = (sandbox.api(), Widgets::of(&sandbox.name));
    sandbox.declare("crd.yaml", [widgets.definition(&["v1"])]);
    sandbox.declare(
        "app.yaml",
        ["db", "cache"].map(|name| widgets.widget("v1", name, 1)),
    );
    let _daemon = sandbox.launch();
    let between = api.create(&owned_by(
        config_map("between", "1"),
        &api.object(&widgets.id("db")),
    ));
    api.create(&owned_by(claim("data"), &between));
    // An ephemeral volume.
    let pod = api.create(&owned_by(pod("cache"), &api.object(&widgets.id("cache"))));
    api.create(&owned_by(claim("cache-scratch"), &pod));

    sandbox.remove("app.yaml");
    sandbox.held("db", "/data, which is protected");
    api.await_gone(&widgets.id("cache"));
    api.delete("PersistentVolumeClaim/data");
    sandbox.sync();
    api.await_gone(&widgets.id("db"));
}

#[test]
fn no_approval_deletes_the_owner_of_a_declared_object() {
    let sandbox = Sandbox::attached();
    let api = sandbox.api();
    sandbox.declare("owner.yaml", [config_map("owner", "1")]);
    sandbox.declare("app.yaml", [config_map("app", "1")]);
    let _daemon = sandbox.launch();
    let adopted = owned_by(json!({}), &api.object("ConfigMap/owner"));
    api.patch("ConfigMap/app", "operator", &adopted);
    // Events arrive in order, so after this repair the daemon has seen the reference.
    api.edit_value("owner", "drifted");
    api.await_value("owner", "1");

    sandbox.remove("owner.yaml");
    sandbox.held("owner", "/app, which must stay");
    sandbox
        .run(&["prune", "ConfigMap/owner", "--yes"])
        .exits(1)
        .says("--cascade=orphan");
    sandbox.deletes_nothing();
}

#[test]
fn an_owner_of_claims_is_not_recreated() {
    let sandbox = Sandbox::attached();
    let api = sandbox.api();
    let recreated = database("db", "Delete").annotated("trueup/recreate", "true");
    sandbox.declare("db.yaml", [recreated.clone()]);
    let _daemon = sandbox.launch();
    await_owned_claim(&api, "data-db-0");

    let edited = recreated.with("/spec/serviceName", "other");
    sandbox.declare("db.yaml", [edited.clone()]);
    sandbox.problem("db", "data-db-0, which it owns");
    sandbox.deletes_nothing();
    sandbox.declare("db.yaml", [edited.annotated("trueup/prune", "true")]);
    api.await_field("StatefulSet/db", "/spec/serviceName", "other");
}
