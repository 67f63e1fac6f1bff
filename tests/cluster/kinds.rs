//! Kinds that come, go, change version or depend on each other.

use serde_json::json;

use crate::support::objects::*;
use crate::support::{Sandbox, bare_cluster, eventually};

// Hazards: CRD and its resources together; order among built-in kinds; webhook with no backend.
#[test]
fn objects_are_created_in_the_order_of_their_needs_whatever_the_file_says() {
    let sandbox = Sandbox::attached();
    let (name, widgets) = (
        format!("{}-inner", sandbox.name),
        Widgets::of(&sandbox.name),
    );
    let token = object("v1", "Secret", "token")
        .with("/type", "kubernetes.io/service-account-token")
        .annotated("kubernetes.io/service-account.name", "robot");
    let objects = [
        dead_webhook(&name),
        widgets.widget("v1", "w", 1),
        pod("pod").with("/spec/serviceAccountName", "robot"),
        token,
        config_map("settings", "1"),
        object("v1", "ServiceAccount", "robot"),
        widgets.definition(&["v1"]),
        namespace(&name),
    ];
    sandbox.declare(
        "app.yaml",
        objects.map(|object| object.with("/metadata/namespace", &*name)),
    );
    let _daemon = sandbox.launch();

    let api = sandbox.api().in_namespace(&name);
    eventually("the token is issued", || {
        api.field("Secret/token", "/data/token").is_string()
    });
    let mut writes = sandbox.audit().writes();
    writes.retain(|write| write.code < 300);
    assert_eq!(writes.len(), 8, "{writes:#?}");
    let last = writes.iter().max_by_key(|write| &write.time).unwrap();
    assert_eq!(last.resource, "validatingwebhookconfigurations");
}

// Hazards: CRD and its resources together; watch too old.
#[test]
fn a_resource_waits_for_a_foreign_crd_and_outlasts_its_update_and_deletion() {
    let sandbox = Sandbox::attached();
    let (api, widgets) = (sandbox.api(), Widgets::of(&sandbox.name));
    sandbox.declare(
        "app.yaml",
        [widgets.widget("v1", "w", 1), config_map("a", "1")],
    );
    let _daemon = sandbox.start();
    api.await_value("a", "1");
    assert_eq!(sandbox.problem("app", "Widget")["waiting"], true);
    sandbox.stack_in_state("app", "waiting");

    api.apply(&widgets.definition(&["v1"]));
    api.await_present(&widgets.id("w"));
    // This closes the watches of its kind.
    api.apply(&widgets.definition(&["v1alpha1", "v1"]));
    api.patch(&widgets.id("w"), "someone", &json!({"spec": {"size": 9}}));
    api.await_field(&widgets.id("w"), "/spec/size", 1);

    api.delete(&widgets.definition_id());
    api.await_gone(&widgets.definition_id());
    sandbox.stack_in_state("app", "waiting");
    api.apply(&widgets.definition(&["v1"]));
    api.await_present(&widgets.id("w"));
}

// Hazards: API version move; old version in managedFields.
#[test]
fn a_move_to_another_api_version_keeps_the_object_editable_and_prunable() {
    let sandbox = Sandbox::attached();
    let (api, widgets) = (sandbox.api(), Widgets::of(&sandbox.name));
    let path = |name| api.path_of(&widgets.widget("v1", name, 0));
    sandbox.declare("crd.yaml", [widgets.definition(&["v1beta1", "v1"])]);
    sandbox.declare("moved.yaml", [widgets.widget("v1beta1", "moved", 1)]);
    sandbox.declare("left.yaml", [widgets.widget("v1beta1", "left", 1)]);
    let _daemon = sandbox.launch();
    let uid = api.uid(&path("moved"));
    let foreign = object(&format!("{}/v1beta1", widgets.group), "Widget", "moved");
    api.apply_as("operator", &foreign.with("/metadata/labels/seen", "yes"));

    sandbox.declare("moved.yaml", [widgets.widget("v1", "moved", 2)]);
    api.await_field(&path("moved"), "/spec/size", 2);
    sandbox.declare("crd.yaml", [widgets.definition(&["v1"])]);
    api.await_gone(&api.path_of(&widgets.widget("v1beta1", "left", 0)));

    sandbox.declare("moved.yaml", [widgets.widget("v1", "moved", 3)]);
    api.await_field(&path("moved"), "/spec/size", 3);
    sandbox.remove("left.yaml");
    api.await_gone(&path("left"));
    assert_eq!(api.uid(&path("moved")), uid);
}

#[test]
fn a_crd_and_its_resources_are_upgraded_in_one_edit() {
    let sandbox = Sandbox::attached();
    let (api, widgets) = (sandbox.api(), Widgets::of(&sandbox.name));
    sandbox.declare(
        "app.yaml",
        [
            widgets.definition(&["v1"]),
            widgets.widget("v1", "w", 1),
            config_map("a", "1"),
        ],
    );
    let _daemon = sandbox.launch();

    let field = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/colour/type";
    let widget = widgets.widget("v1", "w", 1).with("/spec/colour", "red");
    sandbox.declare(
        "app.yaml",
        [
            widgets.definition(&["v1"]).with(field, "string"),
            widget,
            config_map("a", "2"),
        ],
    );
    api.await_field(&widgets.id("w"), "/spec/colour", "red");
    api.await_value("a", "2");
}

// Hazard: aggregated API down.
#[test]
fn an_aggregated_api_that_is_down_holds_up_only_its_own_objects() {
    let sandbox = Sandbox::attached_to(bare_cluster());
    let (api, widgets) = (sandbox.api(), Widgets::of(&sandbox.name));
    let spec = json!({
        "group": widgets.group, "version": "v1", "groupPriorityMinimum": 100, "versionPriority": 100,
        "service": {"namespace": sandbox.namespace, "name": "absent"},
    });
    let name = format!("v1.{}", widgets.group);
    sandbox.declare(
        "api.yaml",
        [object("apiregistration.k8s.io/v1", "APIService", &name).with("/spec", spec)],
    );
    sandbox.declare("old.yaml", [config_map("old", "1")]);
    let daemon = sandbox.launch();
    assert_eq!(
        sandbox.stack_in_state("api", "progressing")["unhealthy"][0]["object"],
        format!("APIService/{name}")
    );
    daemon.stop();

    sandbox.declare("served.yaml", [widgets.widget("v1", "w", 1)]);
    sandbox.declare("new.yaml", [config_map("new", "1")]);
    sandbox.remove("old.yaml");
    let _daemon = sandbox.start();
    api.await_value("new", "1");
    api.await_gone("ConfigMap/old");
    sandbox.stack_in_state("served", "waiting");
    api.delete(&format!("APIService/{name}"));
}

// Hazard: webhook with no backend, as a conversion webhook.
#[test]
fn with_a_dead_conversion_webhook_a_kind_is_followed_in_its_stored_version() {
    let sandbox = Sandbox::attached_to(bare_cluster());
    let (api, widgets) = (sandbox.api(), Widgets::of(&sandbox.name));
    // The server prefers v1, and stores v1beta1.
    let definition = widgets.definition(&["v1", "v1beta1"]);
    let old = widgets.widget("v1beta1", "old", 1);
    sandbox.declare("crd.yaml", [definition.clone()]);
    sandbox.declare("old.yaml", [old.clone()]);
    sandbox.launch().stop();

    let service = json!({"service": {"namespace": sandbox.namespace, "name": "absent"}});
    let webhook = json!({"conversionReviewVersions": ["v1"], "clientConfig": service});
    api.patch(
        &widgets.definition_id(),
        "operator",
        &json!({"spec": {"conversion": {"strategy": "Webhook", "webhook": webhook}}}),
    );
    let preferred = api.path_of(&widgets.widget("v1", "old", 1));
    eventually("conversion fails", || {
        api.send("GET", &preferred, &json!(null)).code == 500
    });
    sandbox.remove("old.yaml");
    let _daemon = sandbox.start();
    api.await_gone(&api.path_of(&old));
}
