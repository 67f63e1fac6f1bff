//! Objects that wait for a controller.

use serde_json::json;

use crate::support::objects::*;
use crate::support::{Sandbox, bare_cluster, mentions};

#[test]
fn what_nothing_serves_is_not_healthy_and_holds_nothing_up() {
    let sandbox = Sandbox::attached_to(bare_cluster());
    let api = sandbox.api();
    let backend = json!({"service": {"name": "web", "port": {"number": 80}}});
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"});
    sandbox.declare(
        "shop.yaml",
        [
            object("networking.k8s.io/v1", "Ingress", "web").with("/spec/defaultBackend", backend),
            object("autoscaling/v2", "HorizontalPodAutoscaler", "web")
                .with("/spec", json!({"scaleTargetRef": target, "maxReplicas": 2})),
            claim("data").with("/spec/storageClassName", "local-path"),
            config_map("later", "1").annotated("trueup/wave", "1"),
        ],
    );
    sandbox.declare("app/app.yaml", [config_map("app", "1")]);
    sandbox.write("app/trueup.yaml", "dependsOn: [shop]\n");
    let _daemon = sandbox.launch();
    sandbox
        .run(&["status", "--healthy", "--all"])
        .exits(1)
        .says("no ingress controller has given it an address")
        .says("it has read no metrics yet")
        .says("there is no StorageClass local-path");
    sandbox.run(&["status", "--running"]).exits(1);
    sandbox.run(&["status", "--healthy", "shop"]).exits(1);
    sandbox.run(&["status", "--running", "app"]).succeeds();

    api.set_status(
        "Ingress/web",
        &json!({"loadBalancer": {"ingress": [{"ip": "192.0.2.1"}]}}),
    );
    let active =
        json!({"desiredReplicas": 1, "conditions": [{"type": "ScalingActive", "status": "True"}]});
    api.set_status("HorizontalPodAutoscaler/web", &active);
    api.set_status("PersistentVolumeClaim/data", &json!({"phase": "Bound"}));
    sandbox
        .run(&["status", "--healthy", "--wait", "60s"])
        .succeeds();
}

#[test]
fn a_custom_resource_waits_for_its_operator_only_if_its_crd_shows_one() {
    let sandbox = Sandbox::attached_to(bare_cluster());
    let [operated, plain] =
        ["operated", "plain"].map(|it| Widgets::of(&format!("{it}.{}", sandbox.name)));
    let column = json!({"name": "Ready", "type": "string", "jsonPath": ".status.conditions[?(@.type==\"Ready\")].status"});
    // Someone else has installed the operator.
    let definition = operated
        .definition(&["v1"])
        .with("/spec/versions/0/additionalPrinterColumns", json!([column]));
    sandbox.api().create(&definition);
    sandbox.declare("operated.yaml", [operated.widget("v1", "w", 1)]);
    sandbox.declare(
        "plain.yaml",
        [plain.definition(&["v1"]), plain.widget("v1", "w", 1)],
    );
    let _daemon = sandbox.launch();
    sandbox.stack_in_state("plain", "ready");
    sandbox.status_when("it waits for the operator", |status| {
        status["healthy"] == false && mentions(&status["problem"], "its operator has not written")
    });
    let ready = json!({"conditions": [{"type": "Ready", "status": "True"}]});
    sandbox.api().set_status(&operated.id("w"), &ready);
    sandbox
        .run(&["status", "--healthy", "--wait", "60s"])
        .succeeds();
}
