//! Stacks built with the real kustomize.

use std::process::Command;

use crate::manifests::{
    becomes, read_by_kubectl, rendered, shell, without_namespace, wrap_program,
};
use crate::support::{Output, Sandbox, eventually, programs};

#[test]
fn every_kind_of_input_takes_part_as_in_kustomize_build() {
    let node = Sandbox::offline();
    let kustomization = "resources: [../_base, linked]\ncomponents: [../_component]\n\
        patches: [{path: patch.yaml}]\n\
        patchesJson6902: [{path: ops.json, target: {version: v1, kind: ConfigMap, name: a}}]\n\
        configMapGenerator: [{name: made, files: [renamed=conf/a.txt], envs: [.env]}]\n\
        transformers: [transformer.yaml]\nreplacements: [{path: replacement.yaml}]\n";
    let transformer =
        "apiVersion: builtin\nkind: PatchTransformer\nmetadata: {name: t}\npath: second.yaml\n";
    let replacement = "source: {name: a, fieldPath: data.value}\ntargets: [{select: {name: b}, fieldPaths: [data.value]}]\n";
    for (path, text) in [
        ("s/kustomization.yaml", kustomization),
        ("s/patch.yaml", &node.config_map("a", "patched")),
        (
            "s/ops.json",
            r#"[{"op": "add", "path": "/data/added", "value": "x"}]"#,
        ),
        ("s/conf/a.txt", "text\n"),
        ("s/.env", "A=1\n"),
        ("s/transformer.yaml", transformer),
        ("s/second.yaml", &node.config_map("c", "transformed")),
        ("s/replacement.yaml", replacement),
        ("_base/kustomization.yml", "resources: [a.yaml]"),
        (
            "_base/a.yaml",
            &(node.config_map("a", "1") + &node.config_map("b", "1")),
        ),
        (
            "_component/kustomization.yaml",
            "apiVersion: kustomize.config.k8s.io/v1alpha1\nkind: Component\nlabels: [{pairs: {a: b}}]",
        ),
        ("_far/near/Kustomization", "resources: [../beside]"),
        ("_far/beside/kustomization.yaml", "resources: [c.yaml]"),
        ("_far/beside/c.yaml", &node.config_map("c", "1")),
    ] {
        node.write(path, text);
    }
    shell(&node.manifests, "ln -s ../_far/near s/linked");
    let built = Output::of(
        Command::new(programs::path("kustomize"))
            .arg("build")
            .arg(node.manifests.join("s")),
    )
    .succeeds();
    let expected = without_namespace(read_by_kubectl(&built.stdout), "default");
    assert_eq!(expected.len(), 4);
    assert_eq!(without_namespace(rendered(&node, &[]), "default"), expected);
}

#[test]
fn plugins_from_a_folder_find_their_files_as_in_kustomize_build() {
    let node = Sandbox::offline();
    let plugin = |kind: &str, settings: &str| {
        format!("apiVersion: builtin\nkind: {kind}\nmetadata: {{name: made}}\n{settings}\n")
    };
    let overlay =
        "resources: [a.yaml]\ntransformers: [../../_patching]\ngenerators: [../../_making]\n";
    node.write("s/kustomization.yaml", "resources: [one, two]");
    node.write("_patching/kustomization.yaml", "resources: [inner]");
    node.write("_patching/inner/kustomization.yaml", "resources: [t.yaml]");
    node.write(
        "_patching/inner/t.yaml",
        plugin("PatchTransformer", "path: patch.yaml"),
    );
    node.write("_making/kustomization.yaml", "resources: [g.yaml]");
    node.write(
        "_making/g.yaml",
        plugin("ConfigMapGenerator", "files: [text]"),
    );
    for name in ["one", "two"] {
        node.write(
            format!("s/{name}/kustomization.yaml"),
            format!("{overlay}namePrefix: {name}-\n"),
        );
        node.write(format!("s/{name}/a.yaml"), node.config_map("a", "1"));
        node.write(format!("s/{name}/patch.yaml"), node.config_map("a", name));
        node.write(format!("s/{name}/text"), name);
    }
    let mut build = Command::new(programs::path("kustomize"));
    let built = Output::of(build.arg("build").arg(node.manifests.join("s"))).succeeds();
    let expected = without_namespace(read_by_kubectl(&built.stdout), "default");
    assert_eq!(expected.len(), 4);
    assert_eq!(without_namespace(rendered(&node, &[]), "default"), expected);
}

#[test]
fn faults_name_the_file_and_line_at_fault() {
    let node = Sandbox::offline();
    node.write("missing/kustomization.yaml", "resources:\n- a.yaml\n");
    for (stack, text) in [
        ("empty", ""),
        ("broken", "kind: ConfigMap\ndata:\n\ta: b\n"),
        ("twice", &node.config_map("a", "1").repeat(2)),
    ] {
        node.write(format!("{stack}/kustomization.yaml"), "resources: [a.yaml]");
        node.write(format!("{stack}/a.yaml"), text);
    }
    let output = node
        .run(&["check"])
        .exits(1)
        .says("missing/kustomization.yaml:2:3")
        .says("empty/a.yaml:1:1");
    assert!(
        !output
            .says("broken/a.yaml:3:")
            .says("already registered id")
            .text()
            .contains("trueup-render")
    );
}

#[test]
fn it_builds_again_only_when_an_input_changes_and_holds_up_no_other_stack() {
    let node = Sandbox::attached();
    let hold = node.root.join("hold");
    let builds = wrap_program(
        &node,
        "kustomize",
        &format!("while [ -e '{}' ]; do sleep 0.05; done", hold.display()),
    );
    let base = node.root.join("base");
    node.write(base.join("kustomization.yaml"), "resources: [a.yaml]");
    node.write(base.join("a.yaml"), node.config_map("a", "1"));
    node.write("s/kustomization.yaml", "resources: [../../base]");
    let daemon = node.start();
    node.converge();
    node.write("s/README.md", "no input");
    node.write(base.join("a.yaml"), node.config_map("a", "1"));
    node.converge();
    let _daemon = node.restart(daemon);
    node.converge();
    assert_eq!(builds(), 1);

    node.write(&hold, "");
    node.write(base.join("a.yaml"), node.config_map("a", "2"));
    eventually("the slow build starts", || builds() == 2);
    node.write("plain.yaml", node.config_map("plain", "1"));
    becomes(&node, "plain", "1");
    node.write(base.join("a.yaml"), node.config_map("a", "3"));
    eventually("a newer build overtakes it", || builds() == 3);
    node.remove(&hold);
    becomes(&node, "a", "3");
}
