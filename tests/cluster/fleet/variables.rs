//! `_vars.yaml`, a stack's `vars`, `_revision` and the `inputs` checksum.

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::json;

use crate::sops::Key;
use crate::support::{Sandbox, each};

fn write_stack(node: &Sandbox, folder: &str, settings: &str, value: &str) {
    node.write(
        format!("{folder}/trueup.yaml"),
        format!("substitute: true\n{settings}"),
    );
    node.write(format!("{folder}/a.yaml"), node.config_map("a", value));
}

#[test]
fn the_stack_beats_the_config_which_beats_the_directories_and_inputs_ignore_them_all() {
    let node = Sandbox::offline();
    node.configure(
        json!({"directories": ["manifests", "site"], "vars": {"C": "config", "D": "config"}}),
    );
    node.write(
        "_vars.yaml",
        "\u{feff}A: 1.10\r\nB: lower\r\nC: lower\r\nD: lower\r\n",
    );
    node.write("../site/_vars.yaml", "B: no\nC: upper\n");
    write_stack(
        &node,
        "app",
        "vars: {D: \"${D}+stack\", E: 0x1F}",
        "${A} ${B} ${C} ${D} ${E}",
    );
    node.run(&["render"])
        .succeeds()
        .says("1.10 no config config+stack 0x1F");

    let inputs = || node.run(&["check", "-o", "json"]).json()["inputs"].clone();
    let before = inputs();
    node.write("../site/_vars.yaml", "B: other\n");
    node.configure(json!({"vars": {"C": "other"}}));
    assert_eq!(inputs(), before);
    node.write("app/a.yaml", node.config_map("a", "${A}"));
    assert_ne!(inputs(), before);

    node.write("../site/_vars.yaml", "B: fine\nC: [a, list]\n");
    node.run(&["check"])
        .exits(1)
        .says("site/_vars.yaml:2:1")
        .says("the value of C must be text");
}

#[test]
fn encrypted_variables_are_secret_and_lost_ones_bring_no_fallback() {
    let node = Sandbox::attached();
    let key = Key::new(&node, "age.key");
    node.configure(json!({"directories": ["manifests", "site"], "sops": {"ageKeyFile": key.file}}));
    key.encrypt(&node, "../site/_vars.yaml", "TOKEN: xyzzy-1\n");
    node.write("_revision", "4f2a9c1\r\n");
    write_stack(&node, "app", "", "${TOKEN:-fallback}");
    let daemon = node.launch();
    assert_eq!(node.api().value("a"), "xyzzy-1");
    let source = &node.status()["sources"][0];
    assert_eq!(
        (&source["name"], &source["revision"]),
        (&json!(node.manifests), &json!("4f2a9c1"))
    );
    key.encrypt(&node, "../site/_vars.yaml", "TOKEN: xyzzy-2\n");
    node.api().await_value("a", "xyzzy-2");
    node.run(&["pause"]).succeeds();
    key.encrypt(&node, "../site/_vars.yaml", "TOKEN: xyzzy-3\n");
    let diff = node.run(&["diff"]).says("ConfigMap").text();
    assert!(!(diff + &node.log()).contains("xyzzy"));
    node.run(&["resume"]).succeeds();
    node.api().await_value("a", "xyzzy-3");

    daemon.stop();
    node.write("../site/_vars.yaml", "");
    let _daemon = node.start();
    node.problem("app", "had content and is now empty");
    fs::remove_dir_all(node.root.join("site")).unwrap();
    node.problem("app", "its variables are unknown");
    assert_eq!(node.api().value("a"), "xyzzy-3");
    node.write("../site/_vars.yaml", "# None.\n");
    node.api().await_value("a", "fallback");
}

#[test]
fn one_link_swap_never_applies_new_files_with_old_variables() {
    let node = Sandbox::attached();
    let swap_to = |number: u32| {
        let checkout = format!("../checkout-{number}");
        write_stack(
            &node,
            &format!("{checkout}/app"),
            "",
            &format!("{number} ${{OF_FILE}} ${{OF_CONFIG}}"),
        );
        node.write(
            format!("{checkout}/_vars.yaml"),
            format!("OF_FILE: {number}"),
        );
        node.write(
            format!("{checkout}/_site.yaml"),
            format!("vars: {{OF_CONFIG: {number}}}"),
        );
        symlink(&checkout[3..], node.root.join("next")).unwrap();
        fs::rename(node.root.join("next"), node.root.join("current")).unwrap();
    };
    swap_to(1);
    fs::create_dir(node.root.join("config.d")).unwrap();
    symlink(
        "../current/_site.yaml",
        node.root.join("config.d/site.yaml"),
    )
    .unwrap();
    node.configure(json!({"directories": ["current"]}));
    let _daemon = node.launch();
    for number in 2..=6 {
        swap_to(number);
        node.api()
            .await_value("a", &format!("{number} {number} {number}"));
    }
    node.audit().await_written(&["a"; 6]);
    assert_eq!(
        each(&node.run(&["history", "app", "-o", "json"]).json()).count(),
        6
    );
}
