//! Sharing objects with controllers and with people who have kubectl.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::support::objects::*;
use crate::support::{
    MOMENT, Sandbox, Signal, bare_cluster, each, eventually, mentions, throughout,
};

// Hazard: autoscaler and replicas.
#[test]
fn replicas_are_left_to_an_autoscaler_and_never_reset() {
    let sandbox = Sandbox::attached_to(bare_cluster());
    let api = sandbox.api();
    let autoscaler = |name: &str| {
        let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": name});
        let spec = json!({"scaleTargetRef": target, "maxReplicas": 9});
        object("autoscaling/v2", "HorizontalPodAutoscaler", name).with("/spec", spec)
    };
    let declare = |image| {
        let web = |name| deployment(name, image).with("/spec/replicas", 3);
        sandbox.declare(
            "app.yaml",
            [
                web("declared"),
                autoscaler("declared"),
                web("foreign"),
                web("unscaled"),
            ],
        );
    };
    let scale = |name: &str| {
        let path = format!("{}/scale", api.path(&format!("Deployment/{name}")));
        api.patch(
            &path,
            "kube-controller-manager",
            &json!({"spec": {"replicas": 7}}),
        );
    };
    let replicas = || {
        ["declared", "foreign"]
            .map(|name| api.field(&format!("Deployment/{name}"), "/spec/replicas"))
    };
    api.create(&autoscaler("foreign"));
    declare("app:1");
    let daemon = sandbox.launch();
    assert_eq!(replicas(), [3, 3]);

    for item in ["declared", "foreign", "unscaled"] {
        scale(item);
    }
    api.await_field("Deployment/unscaled", "/spec/replicas", 3);
    throughout(MOMENT, "the autoscalers' counts stand", || {
        replicas() == [7, 7]
    });
    daemon.stop();
    declare("app:2");
    let _daemon = sandbox.launch();
    assert_eq!(
        api.field("Deployment/foreign", &format!("{CONTAINER}/image")),
        "app:2"
    );
    assert_eq!(replicas(), [7, 7]);
    sandbox.stays_quiet();

    api.delete("HorizontalPodAutoscaler/foreign");
    api.await_field("Deployment/foreign", "/spec/replicas", 3);
}

// Hazard: aggregated ClusterRole.
#[test]
fn the_rules_of_an_aggregated_role_are_left_to_the_aggregator() {
    let sandbox = Sandbox::attached();
    let rules = json!([{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]);
    let selectors = json!([{"matchLabels": {"part-of": sandbox.name}}]);
    let whole =
        cluster_role(&sandbox.name).with("/aggregationRule/clusterRoleSelectors", selectors);
    let part = cluster_role(&format!("{}-part", sandbox.name))
        .with("/metadata/labels/part-of", &*sandbox.name);
    sandbox.declare(
        "app.yaml",
        [
            whole.with("/rules", json!([])),
            part.with("/rules", rules.clone()),
        ],
    );
    let _daemon = sandbox.launch();
    sandbox
        .api()
        .await_field(&format!("ClusterRole/{}", sandbox.name), "/rules", rules);
    sandbox.stays_quiet();
    assert_eq!(sandbox.audit().written().len(), 2);
}

// Hazard: placeholder caBundle.
#[test]
fn an_injected_ca_bundle_outlasts_the_placeholder_in_the_file() {
    const BUNDLE: &str = "/webhooks/0/clientConfig/caBundle";
    let sandbox = Sandbox::attached();
    let (api, id) = (
        sandbox.api(),
        format!("ValidatingWebhookConfiguration/{}", sandbox.name),
    );
    let declare = |placeholder: Value, timeout: usize| {
        let hook = dead_webhook(&sandbox.name).with("/webhooks/0/timeoutSeconds", timeout);
        sandbox.declare("hook.yaml", [hook.with(BUNDLE, placeholder)]);
    };
    let widgets = Widgets::of(&sandbox.name);
    let config =
        json!({"caBundle": "Cg==", "service": {"namespace": sandbox.name, "name": "absent"}});
    let webhook = json!({"conversionReviewVersions": ["v1"], "clientConfig": config});
    let conversion = json!({"strategy": "Webhook", "webhook": webhook});
    sandbox.declare(
        "crd.yaml",
        [widgets
            .definition(&["v1"])
            .with("/spec/conversion", conversion)],
    );
    declare("Cg==".into(), 1);
    let _daemon = sandbox.launch();
    sandbox.stack_in_state("crd", "ready");

    api.patch(
        &id,
        "cainjector",
        &json!([{"op": "add", "path": BUNDLE, "value": "aW5qZWN0ZWQ="}]),
    );
    for (index, placeholder) in [json!("Cg=="), json!(""), Value::Null]
        .into_iter()
        .enumerate()
    {
        declare(placeholder, index + 2);
        api.await_field(&id, "/webhooks/0/timeoutSeconds", index + 2);
        assert_eq!(api.field(&id, BUNDLE), "aW5qZWN0ZWQ=");
    }
    sandbox.stays_quiet();
}

// Hazard: autoscaler and replicas, with a writer that we do not know.
#[test]
fn a_writer_that_keeps_taking_a_field_back_is_named_and_not_raced() {
    let sandbox = Sandbox::attached();
    sandbox.declare(
        "app.yaml",
        [config_map("contested", "ours"), config_map("calm", "ours")],
    );
    let _daemon = sandbox.launch();
    let (api, audit, start) = (
        sandbox.api(),
        sandbox.audit().starting_now(),
        Instant::now(),
    );
    let take = || {
        api.patch(
            "ConfigMap/contested",
            "rival-operator",
            &json!({"data": {"value": "theirs"}}),
        )
    };
    eventually("the rival is named", || {
        for _ in 0..10 {
            take();
        }
        mentions(&sandbox.stack("app")["errors"], "rival-operator")
    });
    let fought = Instant::now();
    while fought.elapsed() < Duration::from_secs(1) {
        take();
        // Not a wait: it is the rival's pace.
        std::thread::sleep(Duration::from_millis(10));
    }
    assert!(
        audit.writes().len() as u64 <= 7 + start.elapsed().as_secs(),
        "{:#?}",
        audit.writes()
    );

    api.edit_value("calm", "theirs");
    api.await_value("calm", "ours");
    api.await_value("contested", "ours");
}

// Hazard: Job that deletes itself.
#[test]
fn a_job_that_deleted_itself_runs_again_only_when_its_content_changes() {
    let sandbox = Sandbox::attached();
    let (api, audit) = (sandbox.api(), sandbox.audit());
    let declare = |image| {
        sandbox.declare(
            "app.yaml",
            [job("task", image).with("/spec/ttlSecondsAfterFinished", 0)],
        )
    };
    let finish = || {
        eventually("the Job has run and gone", || {
            api.run_pods();
            !api.exists("Job/task")
        })
    };
    declare("app:1");
    let daemon = sandbox.launch();
    finish();
    sandbox.stack_in_state("app", "ready");
    sandbox.stays_quiet();

    daemon.kill();
    std::fs::remove_dir_all(&sandbox.state_dir).unwrap();
    let daemon = sandbox.launch();
    assert_eq!(audit.created("jobs"), 1);

    declare("app:2");
    api.await_present("Job/task");
    // This time it finishes unseen.
    sandbox.converge();
    daemon.stop();
    finish();
    let _daemon = sandbox.start();
    sandbox.problem("app", "its outcome was not seen");
    sandbox.stays_quiet();
    assert_eq!(audit.created("jobs"), 2);
}

// Hazard: drift that force cannot repair.
#[test]
fn a_hand_edit_that_makes_our_apply_invalid_is_always_undone() {
    let sandbox = Sandbox::attached();
    let env = json!([{"name": "NODE", "valueFrom": {"fieldRef": {"apiVersion": "v1", "fieldPath": "spec.nodeName"}}}]);
    let web = deployment("web", "app:1").with(&format!("{CONTAINER}/env"), env.clone());
    sandbox.declare("app.yaml", [service("web"), web]);
    let _daemon = sandbox.launch();
    let api = sandbox.api();

    api.patch(
        "Service/web",
        "kubectl-edit",
        &json!([{"op": "replace", "path": "/spec/ports/0/port", "value": 81}]),
    );
    sandbox.kubectl(&["set", "env", "deployment/web", "NODE=fixed"]);
    api.await_field("Service/web", "/spec/ports/0/port", 80);
    api.await_field("Deployment/web", &format!("{CONTAINER}/env"), env);
    assert_eq!(each(&api.field("Service/web", "/spec/ports")).count(), 1);
    sandbox.converge();
    sandbox.stays_quiet();
}

// Hazard: added fields.
#[test]
fn fields_added_by_hand_are_shown_or_reverted_and_those_of_controllers_and_restarts_stay() {
    let sandbox = Sandbox::attached();
    sandbox.declare(
        "app.yaml",
        [config_map("a", "1"), deployment("web", "app:1")],
    );
    sandbox.declare("strict/b.yaml", [config_map("b", "1")]);
    sandbox.write("strict/trueup.yaml", "handEdits: revert\n");
    let daemon = sandbox.launch();
    let api = sandbox.api();

    sandbox.kubectl(&["rollout", "restart", "deployment/web"]);
    let template = api.field("Deployment/web", "/spec/template");
    for name in ["ConfigMap/a", "ConfigMap/b"] {
        api.patch(name, "operator", &json!({"data": {"computed": "1"}}));
        api.patch(name, "kubectl-patch", &json!({"data": {"debug": "1"}}));
    }
    api.await_field(
        "ConfigMap/b",
        "/data",
        json!({"value": "1", "computed": "1"}),
    );
    let status = sandbox.status_when("one hand edit is shown", |status| {
        each(&status["handEdits"]).count() == 1
    });
    let edit = &status["handEdits"][0];
    assert_eq!(
        (&edit["manager"], &edit["fields"]),
        (&json!("kubectl-patch"), &json!(["data.debug"]))
    );
    sandbox.converge();
    assert_eq!(api.field("ConfigMap/a", "/data/debug"), "1");

    sandbox.configure(json!({"handEdits": "revert"}));
    daemon.signal(Signal::HUP);
    api.await_field(
        "ConfigMap/a",
        "/data",
        json!({"value": "1", "computed": "1"}),
    );
    assert_eq!(sandbox.converge()["handEdits"], json!([]));
    sandbox.stays_quiet();
    assert_eq!(api.field("Deployment/web", "/spec/template"), template);
}

#[test]
fn a_reordered_list_is_put_back() {
    let sandbox = Sandbox::attached();
    let (path, a, b) = (
        format!("{CONTAINER}/env"),
        json!({"name": "A", "value": "1"}),
        json!({"name": "B", "value": "$(A)"}),
    );
    sandbox.declare(
        "app.yaml",
        [deployment("web", "app:1").with(&path, json!([a, b]))],
    );
    let _daemon = sandbox.launch();
    let api = sandbox.api();
    api.patch(
        "Deployment/web",
        "kubectl-edit",
        &json!([{"op": "replace", "path": path, "value": [b, a]}]),
    );
    api.await_field("Deployment/web", &path, json!([a, b]));
}
