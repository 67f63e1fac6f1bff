//! Stacks rendered with the real helm.

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::manifests::{
    becomes, read_by_kubectl, rendered, shell, without_namespace, wrap_program,
};
use crate::support::{Output, Sandbox, eventually, programs};

const CRD: &str = "apiVersion: apiextensions.k8s.io/v1\nkind: CustomResourceDefinition\nmetadata: {name: parts.@NAME@.test}\n\
    spec:\n  group: @NAME@.test\n  scope: Namespaced\n  names: {kind: Part, plural: parts}\n  \
    versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]\n";

pub fn write_chart(node: &Sandbox, folder: &str) {
    node.write(
        format!("{folder}/Chart.yaml"),
        "apiVersion: v2\nname: shop\nversion: 1.0.0\n",
    );
    node.write(
        format!("{folder}/values.yaml"),
        "first: chart\nsecond: chart\nthird: chart\n",
    );
    node.write(
        format!("{folder}/templates/_helpers.tpl"),
        "{{ define \"name\" }}{{ .Release.Name }}{{ end }}",
    );
    let template = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {{ include \"name\" . }}\ndata:\n  \
                    value: {{ .Values.first }} {{ .Values.second }} {{ .Values.third }}\n  in: {{ .Release.Namespace }}\n  text: |\n    last\n";
    node.write(format!("{folder}/templates/a.yaml"), template);
}

fn hook(name: &str, events: &str, weight: i32) -> String {
    let annotations = json!({"helm.sh/hook": events, "helm.sh/hook-weight": weight.to_string()});
    let pod = json!({"restartPolicy": "Never", "containers": [{"name": "c", "image": "i"}]});
    format!(
        "---\napiVersion: batch/v1\nkind: Job\nmetadata:\n  name: {name}\n  annotations: {annotations}\nspec:\n  template:\n    spec: {pod}\n"
    )
}

#[test]
fn a_chart_equals_helm_template_as_a_folder_and_as_an_archive() {
    let node = Sandbox::offline();
    write_chart(&node, "s");
    node.write("s/crds/part.yaml", CRD);
    node.write("s/site.yaml", "second: file\nthird: file\n");
    let helm = |args: &[&str]| {
        let mut helm = Command::new(programs::path("helm"));
        Output::of(
            helm.args(["--kubeconfig", "/dev/null"])
                .args(args)
                .current_dir(&node.manifests),
        )
        .succeeds()
        .stdout
    };
    let flags = [
        "template",
        "web",
        "./s",
        "--include-crds",
        "-n",
        "shop",
        "-f",
        "s/site.yaml",
        "--set",
        "third=inline",
    ];
    let expected = read_by_kubectl(&helm(&flags));
    assert_eq!(expected[0]["data"]["value"], "chart file inline");
    helm(&["package", "./s", "--destination", "_charts"]);
    node.write("s/templates/a.yaml.bak", "{{ broken");
    node.configure(json!({"vars": {"THIRD": "inline"}}));
    for chart in [".", "../_charts/shop-1.0.0.tgz"] {
        let helm = json!({"chart": chart, "release": "web", "valuesFiles": ["site.yaml"], "values": {"third": "${THIRD}"}});
        node.write(
            "s/trueup.yaml",
            json!({"namespace": "shop", "substitute": true, "helm": helm}),
        );
        assert_eq!(without_namespace(rendered(&node, &[]), "shop"), expected);
    }
}

#[test]
fn a_fault_in_a_template_has_its_place() {
    let node = Sandbox::offline();
    write_chart(&node, "s");
    node.write("s/templates/b.yaml", "a: b\nc: {{ .Values.no.such }}\n");
    node.run(&["check"])
        .exits(1)
        .says("s/templates/b.yaml:2:")
        .says("nil pointer");
}

#[test]
fn check_names_the_hooks_that_never_run_but_for_tests() {
    let node = Sandbox::offline();
    write_chart(&node, "s");
    let hooks = [
        ("migrate", "pre-upgrade"),
        ("probe", "test"),
        ("farewell", "pre-delete"),
    ];
    node.write(
        "s/templates/hooks.yaml",
        hooks.map(|(name, events)| hook(name, events, 0)).concat(),
    );
    let names: Vec<_> = rendered(&node, &[])
        .iter()
        .map(|object| object["metadata"]["name"].clone())
        .collect();
    assert_eq!(names, ["s", "migrate"]);
    let said = node
        .run(&["check"])
        .succeeds()
        .says("the pre-delete hook is skipped")
        .text();
    assert!(!said.contains("probe"), "{said}");
}

#[test]
fn a_hook_runs_before_the_rest_and_once_for_each_revision() {
    let node = Sandbox::attached();
    write_chart(&node, "s");
    node.write(
        "s/templates/hook.yaml",
        hook("migrate", "pre-install,pre-upgrade", 0),
    );
    node.write("s/trueup.yaml", "namespace: @NS@");
    let (api, daemon) = (node.api(), node.start());
    let finish_new = |old: &Value| {
        let uid = eventually("the hook starts", || {
            Some(api.object("Job/migrate")["metadata"]["uid"].take())
                .filter(|uid| !uid.is_null() && uid != old)
        });
        let before = api.object("ConfigMap/s")["data"]["value"].take();
        let selector = format!(
            "/api/v1/namespaces/{}/pods?labelSelector=controller-uid%3D{}",
            node.namespace,
            uid.as_str().unwrap()
        );
        let pod = eventually("its pod exists", || api.list(&selector).pop());
        api.set_status(
            &format!("Pod/{}", pod["metadata"]["name"].as_str().unwrap()),
            &json!({"phase": "Succeeded"}),
        );
        (uid, before)
    };
    let (first, before) = finish_new(&Value::Null);
    assert_eq!(before, Value::Null);
    becomes(&node, "s", "chart chart chart");
    let _daemon = node.restart(daemon);
    node.converge();
    assert_eq!(api.object("Job/migrate")["metadata"]["uid"], first);
    node.write(
        "s/trueup.yaml",
        "namespace: @NS@\nhelm: {values: {first: next}}",
    );
    assert_eq!(finish_new(&first).1, "chart chart chart");
    becomes(&node, "s", "next chart chart");
}

#[test]
fn random_values_stay_put_and_lookup_keeps_a_password() {
    let node = Sandbox::attached();
    let renders = wrap_program(&node, "helm", ":");
    write_chart(&node, "s");
    // Helm alone refuses a resource whose CRD comes in the same chart.
    node.write("s/crds/part.yaml", CRD);
    node.write(
        "s/templates/part.yaml",
        "apiVersion: @NAME@.test/v1\nkind: Part\nmetadata: {name: a}\n",
    );
    let secret = "{{ $old := lookup \"v1\" \"Secret\" .Release.Namespace \"db\" }}\napiVersion: v1\nkind: Secret\n\
                  metadata: {name: db}\ndata:\n  random: {{ randAlphaNum 16 | b64enc }}\n  \
                  kept: {{ dig \"data\" \"kept\" (randAlphaNum 16 | b64enc) $old }}\n";
    node.write("s/templates/secret.yaml", secret);
    node.write("s/trueup.yaml", "namespace: @NS@");
    let daemon = node.start();
    assert_eq!(node.converge()["objects"], 4);
    let data = || node.api().object("Secret/db")["data"].take();
    let (first, count) = (data(), renders());
    node.api().delete("Secret/db");
    eventually("it is repaired", || data() == first);
    let _daemon = node.restart(daemon);
    node.converge();
    node.run(&["diff"]).succeeds();
    shell(&node.manifests, "cp -r . ../next");
    let next = node.root.join("next").display().to_string();
    node.run(&["diff", "--dir", &next]).succeeds();
    assert_eq!((data(), renders()), (first.clone(), count));
    shell(
        Path::new(&next),
        "echo '# edited' >>s/templates/secret.yaml",
    );
    node.run(&["diff", "--dir", &next]).exits(1).says("random");
    shell(
        &node.state_dir,
        &format!(
            "test -n \"$(ls renders)\"; ! grep -rqF '{}' .",
            first["kept"].as_str().unwrap()
        ),
    );

    node.write(
        "s/trueup.yaml",
        "namespace: @NS@\nhelm: {values: {first: next}}",
    );
    eventually("the new render is applied", || {
        data()["random"] != first["random"]
    });
    assert_eq!(data()["kept"], first["kept"]);
}

#[test]
fn a_chart_waits_for_an_apiserver_that_is_down() {
    let node = Sandbox::attached();
    let renders = wrap_program(&node, "helm", ":");
    let late = node.root.join("late.kubeconfig");
    node.configure(json!({"kubeconfig": late}));
    write_chart(&node, "s");
    node.write("s/trueup.yaml", "namespace: @NS@");
    let _daemon = node.start();
    node.status_when("the chart waits", |status| {
        status["stacks"]
            .to_string()
            .contains("waiting for the apiserver")
    });
    assert_eq!(renders(), 0);
    node.write(&late, std::fs::read_to_string(&node.kubeconfig).unwrap());
    becomes(&node, "s", "chart chart chart");
}

#[test]
fn a_pod_hook_is_replaced_when_the_values_change() {
    let node = Sandbox::attached();
    write_chart(&node, "s");
    let pod = "apiVersion: v1\nkind: Pod\nmetadata: {name: seed, annotations: {helm.sh/hook: 'post-install,post-upgrade'}}\n\
               spec: {restartPolicy: Never, containers: [{name: c, image: i}]}\n";
    node.write("s/templates/hook.yaml", pod);
    node.write(
        "s/trueup.yaml",
        "namespace: @NS@\nhelm: {values: {first: one}}",
    );
    let (api, _daemon, mut last) = (node.api(), node.start(), Value::Null);
    for value in ["one", "two"] {
        node.write(
            "s/trueup.yaml",
            format!("namespace: @NS@\nhelm: {{values: {{first: {value}}}}}"),
        );
        last = eventually("a new pod exists", || {
            Some(api.object("Pod/seed")["metadata"]["uid"].take())
                .filter(|uid| !uid.is_null() && *uid != last)
        });
        api.set_status("Pod/seed", &json!({"phase": "Succeeded"}));
        node.converge();
        assert_eq!(api.object("Pod/seed")["metadata"]["uid"], last);
    }
}
