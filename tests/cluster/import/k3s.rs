use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::{
    assert_omissions, echoed_values, import, rendered_names, settings, stack_names,
    write_echo_chart,
};
use crate::support::{Output, Sandbox, programs};

fn helm_object(kind: &str, name: &str, spec: Value) -> String {
    let metadata = json!({"namespace": "kube-system", "name": name});
    let object = json!({"apiVersion": "helm.cattle.io/v1", "kind": kind, "metadata": metadata, "spec": spec});
    format!("---\n{}", serde_yaml::to_string(&object).unwrap())
}

fn is_private(node: &Sandbox, file: &str) -> bool {
    let metadata = node.manifests.join(file).metadata().unwrap();
    metadata.permissions().mode() & 0o077 == 0
}

#[test]
fn what_is_made_of_a_private_file_is_private() {
    let node = Sandbox::offline();
    let spec =
        json!({"repo": "https://charts.example", "chart": "db", "set": {"password": "sesame"}});
    let file = node.write(
        node.root.join("k3s/db.yaml"),
        helm_object("HelmChart", "db", spec),
    );
    fs::set_permissions(file, fs::Permissions::from_mode(0o600)).unwrap();
    import(&node, "k3s", "k3s");
    assert_eq!(settings(&node, "db")["helm"]["set"]["password"], "sesame");
    assert!(is_private(&node, "db/trueup.yaml"));
}

#[test]
fn charts_their_configs_and_skipped_files_become_stacks() {
    let node = Sandbox::offline();
    let write = |path: &str, text: &str| node.write(node.root.join("server").join(path), text);
    write_echo_chart(&node, "echo");
    let mut helm = Command::new(programs::path("helm"));
    helm.args(["package", "echo", "-d", "server/static/charts"]);
    Output::of(helm.current_dir(&node.root)).succeeds();
    let archive = fs::read(node.root.join("server/static/charts/echo-1.0.0.tgz")).unwrap();

    let inline = json!({
        "chartContent": BASE64_STANDARD.encode(archive),
        "targetNamespace": "shop",
        "valuesContent": "a: chart\nb: chart\nc: chart\nlist: [x, y]\n",
        "valuesSecrets": [{"name": "more", "keys": ["v"]}],
        "set": {"c": "set", "list[1]": 2, "deep.on": "true", "tag": "10", "hosts": "a,b"},
    });
    let secret = "---\napiVersion: v1\nkind: Secret\nmetadata: {name: more, namespace: kube-system}\n\
                  stringData: {v: 'd: secret'}\n";
    write(
        "manifests/shop.yaml",
        &(helm_object("HelmChart", "shop", inline) + secret),
    );
    let config = json!({"valuesContent": "b: config\nc: config\n"});
    write(
        "manifests/site/shop-config.yaml",
        &helm_object("HelmChartConfig", "shop", config.clone()),
    );
    write(
        "manifests/lonely.yaml",
        &helm_object("HelmChartConfig", "lonely", config),
    );
    let packaged = json!({"chart": "https://%{KUBERNETES_API}%/static/charts/echo-1.0.0.tgz"});
    write(
        "manifests/traefik.yaml",
        &helm_object("HelmChart", "traefik", packaged),
    );
    let remote = json!({
        "repo": "https://charts.example", "chart": "db", "version": "1.2.3", "createNamespace": true,
        "authSecret": {"name": "login"}, "bootstrap": true,
    });
    write("manifests/db.yaml", &helm_object("HelmChart", "db", remote));
    write("manifests/db.yaml.skip", "");
    let plain = format!("# Why it is so.\r\n{}", node.config_map("plain", "1"));
    write("manifests/site/plain.yml", &plain);
    write("manifests/coredns.yaml", &node.config_map("coredns", "1"));

    write("manifests/values.yaml", "replicas: 2\n");
    symlink("absent", node.root.join("server/manifests/dangling.yaml")).unwrap();

    let report = import(&node, "k3s", "server/manifests");
    assert_eq!(
        stack_names(&report),
        ["db", "shop", "shop-manifests", "site-plain", "traefik"]
    );
    assert_omissions(
        &report,
        &[
            &["coredns.yaml", "part of k3s"],
            &["db.yaml", "frozen"],
            &["values.yaml", "no object"],
            &["dangling.yaml", "left out"],
            &["HelmChart/kube-system/db", "spec.authSecret"],
            &["HelmChartConfig/kube-system/lonely", "no HelmChart"],
            &["traefik", "k3s packages"],
            &["shop-manifests.yaml", "shop/values-more.yaml", "SOPS"],
        ],
    );
    for (file, is_secret) in [
        ("shop-manifests.yaml", true),
        ("shop/values-more.yaml", true),
        ("shop/trueup.yaml", false),
    ] {
        assert_eq!(is_private(&node, file), is_secret, "{file}");
    }
    assert_eq!(
        echoed_values(&node, "shop"),
        json!({
            "own": "chart", "a": "chart", "b": "config", "c": "set", "d": "secret",
            "list": ["x", 2], "deep": {"on": true}, "tag": "10", "hosts": "a,b",
        })
    );
    assert_eq!(rendered_names(&node, "shop"), ["ConfigMap/shop/shop"]);
    assert_eq!(
        rendered_names(&node, "shop-manifests"),
        ["Secret/kube-system/more"]
    );
    assert_eq!(
        rendered_names(&node, "traefik"),
        ["ConfigMap/kube-system/traefik"]
    );
    assert_eq!(
        fs::read_to_string(node.manifests.join("site-plain.yml")).unwrap(),
        plain
    );
    assert_eq!(
        settings(&node, "db")["helm"],
        json!({
            "repository": "https://charts.example", "chart": "db", "version": "1.2.3", "release": "db",
            "createNamespace": true, "wait": false,
        })
    );
    assert!(node.manifests.join("db.skip").exists());
    node.run(&["check"]).succeeds();
}

#[test]
fn an_import_overwrites_nothing_and_writes_nothing_beside_a_name_that_is_taken() {
    let node = Sandbox::offline();
    for name in ["a", "b"] {
        node.write(
            node.root.join(format!("k3s/{name}.yaml")),
            node.config_map(name, "theirs"),
        );
    }
    node.write("b/mine.yaml", "# mine\n");
    let out = node.manifests.to_str().unwrap();
    node.run(&["import", "k3s", "k3s", "--out", out])
        .exits(1)
        .says("already holds b");
    assert_eq!(fs::read_dir(&node.manifests).unwrap().count(), 1);
    node.run(&["import", "k3s", "absent", "--out", out])
        .exits(1)
        .says("absent is not a folder");
}
