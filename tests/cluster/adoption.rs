//! Taking over objects that other tools made.

use serde_json::{Value, json};

use crate::support::objects::*;
use crate::support::{Sandbox, each, mentions};

// Hazard: left-overs from client-side apply.
#[test]
fn objects_of_other_tools_are_adopted_with_no_pod_restarted_and_a_removed_key_really_goes() {
    let sandbox = Sandbox::attached();
    let api = sandbox.api();
    let tools = [
        "client-side",
        "server-side",
        "k3s",
        "k0s",
        "microshift",
        "flux",
    ];
    let settings = |tool| config_map(tool, "1").with("/data/old", "1");
    let objects = |tool| {
        [
            settings(tool),
            deployment(tool, "app:1").with("/spec/replicas", 0),
        ]
    };
    for tool in tools {
        let list = json!({"apiVersion": "v1", "kind": "List", "items": objects(tool)});
        let file = sandbox.write(sandbox.root.join("earlier.json"), list);
        let create_as = |manager: &str| {
            for object in objects(tool) {
                let path = format!(
                    "{}?fieldManager={manager}",
                    api.path(object["kind"].as_str().unwrap())
                );
                api.send("POST", &path, &object).succeeds();
            }
        };
        let apply_as = |manager| {
            for object in objects(tool).iter() {
                api.apply_as(manager, object);
            }
        };
        match tool {
            "client-side" => drop(sandbox.kubectl(&["apply", "-f", file.to_str().unwrap()])),
            "server-side" => {
                drop(sandbox.kubectl(&["apply", "--server-side", "-f", file.to_str().unwrap()]))
            }
            "k3s" => create_as("deploy@edge-1"),
            "k0s" => create_as("k0s"),
            "microshift" => apply_as("microshift"),
            _ => apply_as("kustomize-controller"),
        }
    }
    let identities = || {
        let pods_of = |tool| api.field(&format!("Deployment/{tool}"), "/spec");
        tools.map(|tool| {
            (
                api.uid(&format!("ConfigMap/{tool}")),
                api.uid(&format!("Deployment/{tool}")),
                pods_of(tool),
            )
        })
    };
    let before = identities();
    for tool in tools.iter() {
        sandbox.declare(format!("{tool}.yaml"), objects(tool));
    }
    let _daemon = sandbox.launch();
    assert_eq!(identities(), before);
    assert_eq!(sandbox.status()["handEdits"], json!([]));

    for tool in tools {
        let id = format!("ConfigMap/{tool}");
        assert_eq!(
            api.field(&id, "/metadata/annotations/trueup~1adopted"),
            "true"
        );
        let [_, workload] = objects(tool);
        sandbox.declare(format!("{tool}.yaml"), [config_map(tool, "2"), workload]);
        api.await_field(&id, "/data", json!({"value": "2"}));
        assert!(!mentions(&api.object(&id), "last-applied-configuration"));
    }
    sandbox.converge();
    sandbox.stays_quiet();
}

// Hazard: left-overs from client-side apply, in its `before-first-apply` form.
#[test]
fn adoption_keeps_what_the_cluster_and_its_people_filled_in() {
    let sandbox = Sandbox::attached();
    let api = sandbox.api();
    api.create(&claim("data").with("/spec/volumeName", "bound"));
    api.patch(
        "PersistentVolumeClaim/data",
        "someone",
        &json!({"metadata": {"managedFields": [{}]}}),
    );
    let file = sandbox.write(
        sandbox.root.join("earlier.json"),
        deployment("web", "app:1"),
    );
    sandbox.kubectl(&["apply", "-f", file.to_str().unwrap()]);
    sandbox.kubectl(&["rollout", "restart", "deployment/web"]);
    let template = api.field("Deployment/web", "/spec/template");

    let labelled = namespace(&sandbox.namespace).with("/metadata/labels/site", "north");
    sandbox.declare(
        "app.yaml",
        [claim("data"), deployment("web", "app:1"), labelled],
    );
    let _daemon = sandbox.launch();
    assert_eq!(
        api.field("PersistentVolumeClaim/data", "/spec/volumeName"),
        "bound"
    );
    assert_eq!(api.field("Deployment/web", "/spec/template"), template);
    let status = sandbox.status();
    assert_eq!(
        each(&status["recent"])
            .filter(|change| change["action"] == "adopted")
            .count(),
        3
    );
}

// Hazard: two writers.
#[test]
fn an_object_of_another_trueup_is_reported_and_neither_taken_nor_pruned() {
    let (owner, other) = (Sandbox::attached(), Sandbox::attached().anchored());
    owner.declare("app.yaml", [config_map("shared", "owner")]);
    let _owner = owner.launch();
    let api = owner.api();
    let version = api.field("ConfigMap/shared", "/metadata/resourceVersion");

    // Equal values raise no conflict at the server, and must be left alone all the same.
    let claim = |value| config_map("shared", value).with("/metadata/namespace", &*owner.namespace);
    other.declare("app.yaml", [claim("owner")]);
    let _other = other.start();
    assert!(mentions(
        &other.problem("app", "shared")["message"],
        &owner.name
    ));
    other.declare("app.yaml", [claim("other")]);
    assert_eq!(other.sync()["converged"], false);
    other.remove("app.yaml");
    assert_eq!(other.converge()["held"], Value::Array(Vec::new()));
    other.deletes_nothing();
    assert_eq!(
        api.field("ConfigMap/shared", "/metadata/resourceVersion"),
        version
    );
}
