//! Which files make which stacks.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use serde_json::json;

use super::*;

#[test]
fn later_directories_replace_and_mask() {
    let node = Node::new();
    for name in ["kept", "replaced", "masked", "hidden"] {
        node.write(&format!("lower/{name}.yaml"), manifest(name, "low"));
    }
    node.write("m/replaced/A.YML", manifest("replaced", "high"));
    node.link("m/masked.yaml", "/dev/null");
    node.link("m/hidden", "/dev/null");
    assert_eq!(
        node.read().summary(),
        "kept[kept=low] replaced[replaced=high]"
    );
}

#[test]
fn leftovers_and_microshift_removals_are_never_read() {
    let mut node = Node::new();
    node.write("m/a/delete/x.yaml", manifest("x", "1"));
    for path in [
        ".b.yaml",
        "_c/x.yaml",
        "a/_x.yaml",
        "a/x.yaml~",
        "a/#x.yaml#",
        "a.rpmnew/x.yaml",
        "README.md",
        "delete/d/x.yaml",
    ] {
        node.write(&format!("m/{path}"), manifest("wrong", "1"));
    }
    fs::write(node.path("m/a").join(OsStr::from_bytes(b"caf\xe9.png")), "").unwrap();
    assert_eq!(node.read().summary(), "a[x=1]");
    node.write(
        "microshift/manifests/delete/kustomization.yaml",
        "resources: [x.yaml]",
    );
    node.write("microshift/manifests/delete/x.yaml", manifest("wrong", "1"));
    node.config.directories = vec![
        node.path("microshift"),
        node.path("microshift/manifests/delete"),
    ];
    assert_eq!(node.read().summary(), "manifests[fault]");
    assert!(matches!(
        node.read().directories[1],
        LayerState::Unreadable(_)
    ));
}

#[test]
fn what_cannot_be_read_is_a_fault_and_never_a_removal() {
    let node = Node::new();
    node.write("m/both.yaml", manifest("x", "1"));
    node.write("m/both/x.yaml", manifest("x", "1"));
    node.write("m/empty.yaml", "");
    node.link("m/dangling", "nowhere");
    node.link("m/circle/back", "..");
    node.link("m/own.yaml", "own.yaml");
    rustix::fs::mkfifoat(
        rustix::fs::CWD,
        node.path("m/fifo.yaml"),
        rustix::fs::Mode::RWXU,
    )
    .unwrap();
    fs::File::create(node.path("m/huge.yaml"))
        .unwrap()
        .set_len((64 << 20) + 1)
        .unwrap();
    node.write("m/cut.yaml", manifest("x", "ENC[AES256_GCM,data:abc]"));
    let view = node.read();
    for (stack, cause) in [
        ("both", "same name"),
        ("empty", "empty"),
        ("dangling", "does not exist"),
        ("circle", "loop"),
        ("own", "loop"),
        ("fifo", "not a regular file"),
        ("huge", "64 MiB"),
        ("cut", "not decrypted"),
    ] {
        assert!(
            view.diagnostics(stack).contains(cause),
            "{stack}: {}",
            view.diagnostics(stack)
        );
    }
}

#[test]
fn settings_give_a_namespace_and_exclude_even_flawed_objects() {
    let node = Node::new();
    node.write(
        "m/a/trueup.yaml",
        "namespace: shop\nexclude: [ConfigMap/shop/bad, Role/typo]\nhealthTimeout: 90s\n",
    );
    node.write(
        "m/a/x.yaml",
        [manifest("x", "1"), manifest("bad", "1").replace('"', "")].join("---\n"),
    );
    let view = node.read();
    let Reading::Read(content) = &view.stacks["a"] else {
        panic!("{}", view.diagnostics("a"))
    };
    assert_eq!(
        content
            .objects
            .iter()
            .map(|o| o.declared.to_string())
            .collect::<Vec<_>>(),
        ["ConfigMap/shop/x"]
    );
    assert_eq!(content.settings.health_timeout, Duration::from_secs(90));
    assert!(matches!(&content.warnings[..], [only] if only.message.contains("Role/typo")));
    node.write(
        "m/a/trueup.yaml",
        "dependOn: [b]\nrollback: maybe\nhelm:\n  value: {}\n",
    );
    let diagnostics = node.read().diagnostics("a");
    for part in [
        ":1:1: unknown key `dependOn`; did you mean `dependsOn`?",
        ":2:1: `rollback` must be",
        ":4:3: unknown key `helm.value`",
    ] {
        assert!(diagnostics.contains(part), "{diagnostics}");
    }
}

#[test]
fn variables_fill_values_and_never_add_structure() {
    let mut node = Node::new();
    let vars = [
        ("N", "3"),
        ("EMPTY", ""),
        ("TRICK", "a\nkind: Secret # ${N}"),
    ];
    node.config.vars = vars.map(|(name, value)| (name.into(), value.into())).into();
    let object = "apiVersion: a.test/v1\nkind: A\nmetadata:\n  name: a-${N}\n  labels:\n    count: ${N}\nspec:\n  \
                  replicas: ${N}\n  quoted: \"${N}\"\n  version: ${N}.10\n  trick: ${TRICK}\n  empty: ${EMPTY}\n  \
                  fallback: ${EMPTY:-x}${UNSET:-y}\n  literal: $${N} $N\n# ${COMMENT}\n";
    node.write("m/a/x.yaml", object);
    node.write("m/a/trueup.yaml", "substitute: true");
    node.write("m/off.yaml", manifest("x", "${N}"));
    let view = node.read();
    let value = view.objects("a")[0].to_value(&view.objects("a")[0].declared);
    assert_eq!(
        value["metadata"],
        json!({"name": "a-3", "namespace": "default", "labels": {"count": "3"}})
    );
    let spec = json!({"replicas": 3, "quoted": "3", "version": "3.10", "trick": "a\nkind: Secret # ${N}", "empty": "",
        "fallback": "xy", "literal": "${N} $N"});
    assert_eq!(value["spec"], spec);
    assert!(view.summary().ends_with("off[x=${N}]"));
    node.write("m/a/y.yaml", manifest("y", "${UNSET}"));
    assert!(
        node.read()
            .diagnostics("a")
            .contains("y.yaml:6:10: the variable UNSET is not defined")
    );
}
