//! The steps of docs/reference/migrating.md, on the layouts and field managers that the other tools leave.

use serde_json::json;

use crate::manifests::{becomes, shell};
use crate::support::Sandbox;

/// Creates an object as the earlier tool applied it. Returns its uid.
fn applied_by(node: &Sandbox, manager: &str, name: &str) -> serde_json::Value {
    let metadata = json!({"name": name, "namespace": node.namespace});
    let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"value": "old"}});
    node.api().apply_as(manager, &object)["metadata"]["uid"].take()
}

#[test]
fn microshifts_four_paths_are_taken_over_and_its_delete_folders_never_applied() {
    let node = Sandbox::attached();
    let paths = [
        "usr/lib/microshift/manifests",
        "usr/lib/microshift/manifests.d",
        "etc/microshift/manifests",
        "etc/microshift/manifests.d",
    ];
    node.configure(json!({"directories": paths.map(|path| node.root.join(path))}));
    let write = |folder: String, name: &str| {
        node.write(
            node.root.join(&folder).join("kustomization.yaml"),
            "resources: [a.yaml]",
        );
        node.write(
            node.root.join(&folder).join("a.yaml"),
            node.config_map(name, "new"),
        );
    };
    for base in ["usr/lib", "etc"] {
        let name = &base[..3];
        write(format!("{base}/microshift/manifests"), name);
        write(
            format!("{base}/microshift/manifests.d/{name}-app"),
            &format!("{name}-app"),
        );
        write(format!("{base}/microshift/manifests/delete"), "removed");
        write(
            format!("{base}/microshift/manifests.d/delete/old"),
            "removed",
        );
    }
    let uid = applied_by(&node, "microshift", "etc");
    node.run(&["check"])
        .succeeds()
        .says("4 objects in 4 stacks");
    node.run(&["diff"]).exits(1);
    node.run(&["apply"]).succeeds();
    for name in ["usr", "usr-app", "etc", "etc-app"] {
        becomes(&node, name, "new");
    }
    assert_eq!(node.api().object("ConfigMap/etc")["metadata"]["uid"], uid);
    assert!(!node.api().exists("ConfigMap/removed"));
}

#[test]
fn files_copied_from_k3s_and_k0s_take_over_their_objects() {
    let node = Sandbox::attached();
    node.write(
        node.root.join("k3s/my_app.yaml"),
        node.config_map("from-k3s", "new"),
    );
    node.write(
        node.root.join("k3s/paused.yaml"),
        node.config_map("paused", "new"),
    );
    node.write(node.root.join("k3s/paused.yaml.skip"), "");
    node.write(
        node.root.join("k0s/shop/a.yaml"),
        node.config_map("from-k0s", "new"),
    );
    let uids = [
        applied_by(&node, "deploy@node", "from-k3s"),
        applied_by(&node, "k0s", "from-k0s"),
    ];
    node.kubectl(&[
        "label",
        "configmap/from-k0s",
        "k0s.k0sproject.io/stack=shop",
    ]);
    shell(&node.root, "mv k3s/* manifests/; cp -r k0s/shop manifests/");
    node.run(&["check"]).succeeds();
    node.run(&["apply"]).succeeds();
    node.kubectl(&["label", "configmap/from-k0s", "k0s.k0sproject.io/stack-"]);
    for (name, uid) in ["from-k3s", "from-k0s"].into_iter().zip(uids) {
        becomes(&node, name, "new");
        assert_eq!(
            node.api().object(&format!("ConfigMap/{name}"))["metadata"]["uid"],
            uid
        );
    }
    assert!(!node.api().exists("ConfigMap/paused"));
    node.run(&["diff"]).succeeds();
}
