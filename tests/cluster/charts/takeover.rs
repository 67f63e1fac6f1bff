//! Releases that Helm installed.

use serde_json::json;

use super::{JobRunner, configure, helm, jobs_created, with_chart};
use crate::support::objects::{CONTAINER, Manifest, config_map, deployment, job};
use crate::support::{Sandbox, bare_cluster};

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

#[test]
fn helms_record_counts_wherever_it_is_kept_but_only_for_a_release_that_is_installed_in_this_namespace()
 {
    let (node, other) = (
        Sandbox::attached_to(bare_cluster()),
        Sandbox::attached_to(bare_cluster()),
    );
    let [moved, uninstalled, namesake] = ["moved", "uninstalled", "namesake"];
    for name in [moved, uninstalled, namesake] {
        for owner in [&node, &other] {
            let chart = json!({"apiVersion": "v2", "name": name, "version": "1.0.0"});
            owner.write(format!("{name}/Chart.yaml"), chart);
            let revision = config_map(name, "{{ .Release.Revision }}");
            owner.write(format!("{name}/templates/map.yaml"), revision);
            owner.write(format!("{name}/trueup.yaml"), "namespace: @NS@");
        }
    }
    for (owner, name) in [(&node, moved), (&node, uninstalled), (&other, namesake)] {
        helm(owner, &["install", name, &format!("./{name}")]).succeeds();
    }
    helm(&node, &["uninstall", uninstalled, "--keep-history"]).succeeds();
    // Flux keeps it beside the HelmRelease.
    let record = "Secret/sh.helm.release.v1.moved.v1";
    let mut secret = node.api().object(record);
    secret["metadata"] =
        json!({"name": secret["metadata"]["name"], "labels": secret["metadata"]["labels"]});
    other.api().create(&secret);
    node.api().delete(record);

    let _daemon = node.launch();
    let revisions = [moved, uninstalled, namesake].map(|name| node.api().value(name));
    assert_eq!(revisions, ["2", "1", "1"]);
}

#[test]
fn what_helm_3_let_pass_is_left_out_of_a_release_that_it_installed_and_refused_in_a_new_one() {
    let node = with_chart("install-only-hook");
    let env = json!([{"name": "A", "value": "1"}, {"name": "B", "value": "2"}, {"name": "A", "value": "3"}]);
    let web = deployment("web", "web")
        .with(&format!("{CONTAINER}/env"), env)
        .with(
            &format!("{CONTAINER}/securityContext"),
            json!({"fsGroup": 1, "runAsUser": 7}),
        )
        .with("/spec/template/spec/$patch", "replace")
        .with("/spec/template/spec/imagePullSecrets", json!([{}]))
        .with("/spec/replica", 2);
    node.write("app/templates/web.yaml", &web);
    let (api, _runner) = (node.api(), JobRunner::start(&node));
    helm(&node, &["install", "app", "./app", "--server-side=false"]).succeeds();
    let uid = api.uid("Deployment/web");
    node.run(&["diff"]).says("Deployment");

    let daemon = node.launch();
    let is_as_it_ran = || {
        let container = api.field("Deployment/web", CONTAINER);
        assert_eq!(
            container["env"],
            json!([{"name": "B", "value": "2"}, {"name": "A", "value": "3"}])
        );
        assert_eq!(container["securityContext"], json!({"runAsUser": 7}));
    };
    is_as_it_ran();
    assert_eq!(api.uid("Deployment/web"), uid);

    node.kubectl(&["delete", "secret", "--selector", "owner=helm,name=app"]);
    daemon.stop();
    api.delete("Deployment/web");
    configure(&node, json!({"values": {"level": 2}}));
    let _daemon = node.launch();
    is_as_it_ran();

    node.write(
        "new/Chart.yaml",
        "{apiVersion: v2, name: new, version: 1.0.0}",
    );
    node.write("new/templates/web.yaml", web.with("/metadata/name", "new"));
    node.write("new/trueup.yaml", "namespace: @NS@");
    node.problem("new", "Deployment");
    assert!(!api.exists("Deployment/new"));
}

#[test]
fn an_object_that_flux_was_told_to_leave_drifts_until_its_manifest_changes() {
    let node = with_chart("install-only-hook");
    let declare = |value: &str| {
        let loose = config_map("loose", value).with(
            "/metadata/annotations/helm.toolkit.fluxcd.io~1driftDetection",
            "disabled",
        );
        node.write("app/templates/loose.yaml", loose);
    };
    declare("1");
    node.write("app/templates/tight.yaml", config_map("tight", "1"));
    let (api, _runner, _daemon) = (node.api(), JobRunner::start(&node), node.launch());
    for name in ["loose", "tight"] {
        node.kubectl(&[
            "patch",
            "configmap",
            name,
            "--patch",
            r#"{"data": {"value": "edited"}}"#,
        ]);
    }
    api.await_value("tight", "1");
    node.converge();
    assert_eq!(api.value("loose"), "edited");
    declare("2");
    api.await_value("loose", "2");
}
