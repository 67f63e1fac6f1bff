//! `substitute`, `helm.createNamespace` and `helm.patches`.

use std::process::Command;

use serde_json::{Value, json};

use super::{JobRunner, configure, copy_chart, helm, with_chart};
use crate::manifests::{read_by_kubectl, rendered, without_namespace};
use crate::support::objects::{Manifest, job, namespace};
use crate::support::{Output, Sandbox, programs};

/// The chart as it is rendered by the real `helm template`, as kubectl reads it.
fn templated(node: &Sandbox, flags: &[&str]) -> Vec<Value> {
    read_by_kubectl(
        &helm(node, &[&["template", "app", "./app"], flags].concat())
            .succeeds()
            .stdout,
    )
}

#[test]
fn substitute_inputs_leaves_the_charts_scripts_alone_and_true_warns_that_it_does_not() {
    let node = Sandbox::offline();
    copy_chart(&node, "substitute", "app");
    let test = job("test", "${UNDEFINED}").with("/metadata/annotations/helm.sh~1hook", "test");
    node.write("app/templates/test.yaml", test);
    let expected = templated(&node, &["--set", "site=press-07", "--skip-tests"]);
    node.configure(json!({"vars": {"SITE": "press-07"}}));
    node.write("app/site.yaml", "# ${IN_A_COMMENT}\nsite: ${SITE}\n");
    node.write("app/site.json", json!({"site": "${SITE}"}));
    for helm in [
        json!({"values": {"site": "${SITE}"}}),
        json!({"valuesFiles": ["site.yaml"]}),
        json!({"valuesFiles": ["site.json"]}),
    ] {
        node.write(
            "app/trueup.yaml",
            json!({"substitute": "inputs", "helm": helm}),
        );
        assert_eq!(without_namespace(rendered(&node, &[]), "default"), expected);
    }
    node.write("app/trueup.yaml", "substitute: inputs");
    node.write("app/values.yaml", "site: ${SITE}");
    assert_eq!(without_namespace(rendered(&node, &[]), "default"), expected);
    node.write("app/values.yaml", "a: b\nsite: ${SIGHT}");
    node.run(&["check"])
        .exits(1)
        .says("values.yaml:2")
        .says("SIGHT");
    node.write("app/values.yaml", "site: ${SITE}");
    node.write("app/trueup.yaml", "substitute: true");
    node.run(&["check"])
        .succeeds()
        .says("app/templates/cm.yaml")
        .says("substitute: inputs");
}

#[test]
fn only_a_variable_that_the_values_use_causes_an_upgrade() {
    let node = with_chart("install-only-hook");
    node.write("app/values.yaml", "level: ${LEVEL}");
    node.write("app/trueup.yaml", "namespace: @NS@\nsubstitute: inputs");
    node.configure(json!({"vars": {"LEVEL": "1"}}));
    let (api, _runner, _daemon) = (node.api(), JobRunner::start(&node), node.launch());
    node.configure(json!({"vars": {"OTHER": "x"}})).converge();
    assert_eq!(api.field("ConfigMap/mode", "/data/v"), "false-1");
    node.configure(json!({"vars": {"LEVEL": "2"}})).converge();
    assert_eq!(api.field("ConfigMap/mode", "/data/v"), "true-2");
    assert_eq!(api.field("ConfigMap/settings", "/data/v"), "2");
}

#[test]
fn create_namespace_comes_before_the_hooks_and_gives_way_to_a_full_declaration() {
    let node = with_chart("failed-hook");
    let name = format!("{}-made", node.name);
    node.write("app/namespace.yaml", namespace(&name));
    node.write("app/trueup.yaml", json!({"namespace": name}));
    node.run(&["check"])
        .succeeds()
        .says("app/namespace.yaml")
        .says("helm.createNamespace");
    node.remove("app/namespace.yaml");
    node.write(
        "app/trueup.yaml",
        json!({"namespace": name, "helm": {"createNamespace": true}}),
    );
    let (api, _daemon) = (node.api().in_namespace(&name), node.start());
    api.await_present("Job/migrate");
    super::end_job(&api, "migrate", true);
    node.converge();
    node.write(
        "namespaces.yaml",
        namespace(&name).with("/metadata/labels/team", "shop"),
    );
    node.converge();
    assert_eq!(
        api.field(&format!("Namespace/{name}"), "/metadata/labels/team"),
        "shop"
    );
}

#[test]
fn a_charts_own_namespace_comes_before_its_hooks() {
    let node = with_chart("own-namespace");
    node.write("app/trueup.yaml", "namespace: @NAME@-own");
    let _daemon = node.start();
    node.api()
        .await_present(&format!("Job/{}-own/setup", node.name));
}

#[test]
fn patches_give_what_kustomize_makes_of_helms_output() {
    let node = Sandbox::offline();
    copy_chart(&node, "post-hook-deadlock", "app");
    node.remove("app/templates/schema.yaml");
    let replicas =
        "apiVersion: apps/v1\nkind: Deployment\nmetadata: {name: web}\nspec: {replicas: 3}\n";
    let patches = json!([
        {"path": "replicas.yaml"},
        {"target": {"kind": "ConfigMap"}, "patch": "- {op: add, path: /data/extra, value: 'on'}"},
    ]);
    let output = helm(&node, &["template", "app", "./app"]).succeeds().stdout;
    node.write("_base/all.yaml", output);
    node.write("_base/replicas.yaml", replicas);
    node.write(
        "_base/kustomization.yaml",
        json!({"resources": ["all.yaml"], "patches": patches}),
    );
    let built = Output::of(
        Command::new(programs::path("kustomize"))
            .arg("build")
            .arg(node.manifests.join("_base")),
    );
    let expected = read_by_kubectl(&built.succeeds().stdout);
    assert_eq!(expected[1]["spec"]["replicas"], 3);

    node.write("app/replicas.yaml", replicas);
    configure(&node, json!({"patches": patches}));
    assert_eq!(without_namespace(rendered(&node, &[]), "default"), expected);
    node.run(&["render"]).says("app/templates/web.yaml");

    let secret =
        "apiVersion: v1\nkind: Secret\nmetadata: {name: absent}\nstringData: {a: hunter2-hunter2}";
    configure(&node, json!({"patches": [{"patch": secret}]}));
    let said = node
        .run(&["check"])
        .exits(1)
        .says("helm.patches")
        .says("absent")
        .text();
    assert!(!said.contains("hunter2"), "{said}");
    configure(&node, json!({"patches": [{"target": {}}]}));
    node.run(&["check"]).exits(1).says("`helm.patches` must be");
}

#[test]
fn a_schema_error_has_helms_own_words() {
    let node = Sandbox::offline();
    copy_chart(&node, "error-stars", "app");
    let words = "at '/replicas': got string, want integer";
    helm(
        &node,
        &["template", "app", "./app", "--set", "replicas=two"],
    )
    .exits(1)
    .says(words);
    node.run(&["check"]).exits(1).says(words);
}
