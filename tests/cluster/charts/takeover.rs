//! Releases that Helm installed.

use serde_json::json;

use super::{JobRunner, configure, helm, jobs_created, with_chart};
use crate::support::objects::{Manifest, deployment, job};

#[test]
fn a_release_of_helms_is_taken_over_as_an_upgrade_and_outlasts_helms_record() {
    let node = with_chart("install-only-hook");
    let migrate = job("migrate", "tool").with(
        "/metadata/annotations/helm.sh~1hook",
        "pre-install,pre-upgrade",
    );
    node.write("app/templates/migrate.yaml", migrate);
    node.write("app/templates/web.yaml", deployment("web", "web"));
    let password = "apiVersion: v1\nkind: Secret\nmetadata: {name: db}\ndata:\n  \
        password: {{ dig `data` `password` (randAlphaNum 16 | b64enc) (lookup `v1` `Secret` .Release.Namespace `db`) }}";
    node.write("app/templates/password.yaml", password);
    let (api, _runner) = (node.api(), JobRunner::start(&node));
    for _ in 0..2 {
        helm(&node, &["upgrade", "--install", "app", "./app"]).succeeds();
    }
    let what_must_stay = || {
        json!([
            api.object("Secret/disk-key"),
            api.uid("Job/seed"),
            api.field("Secret/db", "/data"),
            api.field("Deployment/web", "/spec"),
        ])
    };
    let before = what_must_stay();

    let daemon = node.launch();
    assert_eq!(api.field("ConfigMap/mode", "/data/v"), "true-3");
    assert_eq!(jobs_created(&node), ["migrate"]);
    assert_eq!(what_must_stay(), before);

    // As the manual has it.
    node.kubectl(&["delete", "secret", "--selector", "owner=helm,name=app"]);
    helm(&node, &["uninstall", "app"])
        .exits(1)
        .says("not found");
    let _daemon = node.restart(daemon);
    configure(&node, json!({"values": {"level": 2}}));
    api.await_field("ConfigMap/mode", "/data/v", "true-4");
    assert_eq!(jobs_created(&node), ["migrate"; 2]);
    assert_eq!(what_must_stay(), before);
}
