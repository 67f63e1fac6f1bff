//! Errors of the server that look like something else: a policy's denial, a 500, a list that keeps failing.

use serde_json::{Value, json};

use crate::support::objects::*;
use crate::support::{Sandbox, bare_cluster, each, eventually, mentions};

/// Denies updates of Jobs and ConfigMaps in the sandbox's namespace, with HTTP 422.
fn forbid_updates(sandbox: &Sandbox, message: &str) {
    let (api, version) = (sandbox.api(), "admissionregistration.k8s.io/v1");
    let rule = json!({
        "apiGroups": ["", "batch"], "apiVersions": ["v1"], "operations": ["UPDATE"],
        "resources": ["configmaps", "jobs"],
    });
    let selector = json!({"matchLabels": {"kubernetes.io/metadata.name": sandbox.namespace}});
    let policy = json!({
        "matchConstraints": {"resourceRules": [rule], "namespaceSelector": selector},
        "validations": [{"expression": "false", "message": message}],
    });
    let binding = json!({"policyName": sandbox.name, "validationActions": ["Deny"]});
    api.create(&object(version, "ValidatingAdmissionPolicy", &sandbox.name).with("/spec", policy));
    api.create(
        &object(version, "ValidatingAdmissionPolicyBinding", &sandbox.name).with("/spec", binding),
    );
    api.create(&config_map("probe", "1"));
    let probe = format!("{}?dryRun=All", api.path("ConfigMap/probe"));
    eventually("the policy is in force", || {
        api.send("PATCH merge", &probe, &json!({"data": {"value": "2"}}))
            .code
            == 422
    });
}

#[test]
fn a_policy_that_forbids_updates_is_not_got_around_by_recreating() {
    let sandbox = Sandbox::attached_to(bare_cluster());
    let declare = |label: &str| {
        sandbox.declare(
            "task.yaml",
            [job("task", "app:1").with("/metadata/labels/round", label)],
        );
        sandbox.declare(
            "settings.yaml",
            [config_map("settings", label).annotated("trueup/recreate", "true")],
        );
    };
    declare("one");
    let _daemon = sandbox.launch();
    forbid_updates(&sandbox, "updates to this namespace are frozen");

    declare("two");
    sandbox.deletes_nothing();
    for stack in ["task", "settings"] {
        sandbox.problem(stack, "are frozen");
    }
}

#[test]
fn an_internal_error_leaves_the_fields_of_other_managers_alone() {
    let sandbox = Sandbox::attached_to(bare_cluster());
    let (api, widgets) = (sandbox.api(), Widgets::of(&sandbox.name));
    let mut definition = widgets.definition(&["v1beta1", "v1"]);
    for version in 0..2 {
        let field = format!(
            "/spec/versions/{version}/schema/openAPIV3Schema/properties/spec/properties/text/type"
        );
        definition = definition.with(&field, "string");
    }
    sandbox.declare("crd.yaml", [definition]);
    sandbox.declare("app.yaml", [widgets.widget("v1", "w", 1)]);
    let _daemon = sandbox.launch();
    let foreign = object(&format!("{}/v1beta1", widgets.group), "Widget", "w");
    api.apply_as("operator", &foreign.with("/metadata/labels/seen", "yes"));

    // It passes a dry run, and then etcd refuses it with a 500.
    sandbox.declare(
        "app.yaml",
        [widgets
            .widget("v1", "w", 1)
            .with("/spec/text", "x".repeat(2_000_000))],
    );
    sandbox.problem("app", "too large");
    let managers = api.field(&widgets.id("w"), "/metadata/managedFields");
    let theirs = each(&managers)
        .find(|entry| entry["manager"] == "operator")
        .unwrap();
    assert_eq!(theirs["apiVersion"], format!("{}/v1beta1", widgets.group));
}

#[test]
fn autoscalers_that_cannot_be_listed_are_named_as_what_holds_up_the_writes() {
    let host = Sandbox::embedded();
    let _plane = host.start();
    let sandbox = Sandbox::attached_to(&host);
    let api = sandbox.api();
    let serve_by = |service: Value| {
        api.patch(
            "APIService/v2.autoscaling",
            "test",
            &json!({"spec": {"service": service}}),
        );
    };
    api.await_present("APIService/v2.autoscaling");
    serve_by(json!({"namespace": sandbox.namespace, "name": "absent"}));
    eventually("the list fails", || {
        api.send(
            "GET",
            "/apis/autoscaling/v2/horizontalpodautoscalers",
            &Value::Null,
        )
        .code
            == 503
    });

    sandbox.declare("app.yaml", [config_map("a", "1")]);
    let _daemon = sandbox.start();
    sandbox.status_when("it says why", |status| {
        mentions(&status["notices"], "HorizontalPodAutoscalers")
    });
    sandbox
        .run(&["sync"])
        .exits(1)
        .says("HorizontalPodAutoscalers");
    sandbox
        .run(&["diff"])
        .exits(2)
        .says("HorizontalPodAutoscalers");

    serve_by(Value::Null);
    let status = sandbox.converge();
    assert!(
        !mentions(&status["notices"], "HorizontalPodAutoscalers"),
        "{status}"
    );
    assert_eq!(api.value("a"), "1");
}
