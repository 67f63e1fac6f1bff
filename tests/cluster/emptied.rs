//! What had content and is now empty is an error. What was always empty is not.

use std::fs;

use serde_json::json;

use crate::manifests::shell;
use crate::support::{Sandbox, each, mentions};

const CHART: &str = "apiVersion: v2\nname: shop\nversion: 1.0.0\n";

/// Each stack with the file that is emptied. Without it, the stack would still render, but differently.
const EMPTIED: [(&str, &str); 9] = [
    ("values", "values/values.yaml"),
    ("site", "site/site.yaml"),
    ("template", "template/templates/a.yaml"),
    ("env", "env/a.env"),
    ("file", "file/a.txt"),
    ("base", "_base/a.env"),
    ("patch", "patch/patch.yaml"),
    ("settings", "settings/trueup.yaml"),
    ("ignore", "ignore/sub/.trueupignore"),
];

fn write_stacks(node: &Sandbox) {
    let optional = |name| {
        format!(
            "{{{{ if .Values.wanted }}}}\n{}{{{{ end }}}}",
            node.config_map(name, "1")
        )
    };
    let generator = |name: &str, input: &str| {
        format!("namespace: @NS@\nconfigMapGenerator: [{{name: {name}, {input}}}]")
    };
    for (path, text) in [
        ("values/Chart.yaml", CHART),
        ("values/values.yaml", "wanted: true"),
        ("values/templates/a.yaml", &optional("values")),
        ("site/Chart.yaml", CHART),
        ("site/trueup.yaml", "helm: {valuesFiles: [site.yaml]}"),
        ("site/site.yaml", "wanted: true"),
        ("site/templates/a.yaml", &optional("site")),
        ("template/Chart.yaml", CHART),
        (
            "template/templates/a.yaml",
            &node.config_map("template", "1"),
        ),
        ("template/templates/always-empty.yaml", ""),
        ("env/kustomization.yaml", &generator("env", "envs: [a.env]")),
        ("env/a.env", "A=1"),
        (
            "file/kustomization.yaml",
            &generator("file", "files: [a.txt]"),
        ),
        ("file/a.txt", "text"),
        ("base/kustomization.yaml", "resources: [../_base]"),
        (
            "_base/kustomization.yaml",
            &generator("base", "envs: [a.env]"),
        ),
        ("_base/a.env", "A=1"),
        (
            "patch/kustomization.yaml",
            "resources: [a.yaml]\npatches: [{path: patch.yaml}]",
        ),
        ("patch/a.yaml", &node.config_map("patch", "1")),
        ("patch/patch.yaml", &node.config_map("patch", "2")),
        ("settings/trueup.yaml", "exclude: [ConfigMap/excluded]"),
        (
            "settings/a.yaml",
            &(node.config_map("settings", "1") + &node.config_map("excluded", "1")),
        ),
        ("ignore/sub/.trueupignore", "ignored.yaml"),
        ("ignore/sub/ignored.yaml", &node.config_map("ignored", "1")),
    ] {
        node.write(path, text);
    }
}

#[test]
fn an_emptied_input_keeps_its_stack_at_the_last_good_revision_also_after_a_restart() {
    let node = Sandbox::attached();
    write_stacks(&node);
    shell(&node.root, "cp -a manifests whole");
    node.launch().stop();
    let audit = node.audit().starting_now();
    for (_, path) in EMPTIED {
        node.write(path, "");
    }
    let all_are_refused = || {
        for (stack, path) in EMPTIED {
            let error = node.problem(stack, "had content and is now empty");
            assert!(
                mentions(&error["file"], path) && mentions(&error["remedy"], "restore it"),
                "{error}"
            );
        }
    };
    let daemon = node.start();
    all_are_refused();
    shell(&node.root, "cp -a manifests next");
    for command in [
        &["diff", "-o", "json"][..],
        &["diff", "--dir", "next", "-o", "json"],
    ] {
        let report = node.run(command).exits(2).json();
        assert_eq!(each(&report["faults"]).count(), EMPTIED.len(), "{report}");
        assert!(
            each(&report["changes"]).all(|change| change["action"] != "delete"),
            "{report}"
        );
    }
    let _daemon = node.restart(daemon);
    all_are_refused();

    shell(&node.root, "cp -a whole/. manifests");
    node.converge();
    for (_, path) in EMPTIED {
        let length = fs::metadata(node.manifests.join(path)).unwrap().len();
        node.write(path, "\0".repeat(length as usize));
    }
    all_are_refused();
    assert_eq!(audit.writes(), []);

    shell(&node.root, "cp -a whole/. manifests");
    node.write("values/values.yaml", "# Nothing is wanted.\n");
    node.api().await_gone("ConfigMap/values");
}

#[test]
fn an_emptied_ignore_file_of_a_whole_directory_lets_nothing_in() {
    let node = Sandbox::attached();
    node.write(".trueupignore", "draft.yaml");
    node.write("draft.yaml", node.config_map("draft", "1"));
    node.write("app.yaml", node.config_map("app", "1"));
    node.launch().stop();
    let audit = node.audit().starting_now();
    node.write(".trueupignore", "");
    let _daemon = node.start();
    node.status_when("it is reported", |status| {
        mentions(status, "had content and is now empty")
    });
    node.sync();
    assert_eq!(audit.writes(), []);
    node.remove(".trueupignore");
    node.api().await_value("draft", "1");
}

#[test]
fn a_file_that_only_an_emptied_file_names_is_not_forgotten() {
    let node = Sandbox::attached();
    let generator = "apiVersion: builtin\nkind: ConfigMapGenerator\nmetadata: {name: a, namespace: @NS@}\nenvs: [a.env]";
    node.write("s/kustomization.yaml", "generators: [generator.yaml]");
    node.write("s/generator.yaml", generator);
    node.write("s/a.env", "A=1");
    node.launch().stop();
    node.write("s/generator.yaml", "");
    node.write("s/a.env", "");
    let _daemon = node.start();
    node.problem("s", "generator.yaml");
    node.write("s/generator.yaml", generator);
    node.problem("s", "a.env");
}

#[test]
fn inputs_that_were_always_empty_pass_but_a_manifest_or_a_zeroed_end_does_not() {
    let node = Sandbox::offline();
    write_stacks(&node);
    for (_, path) in EMPTIED.into_iter().filter(|(stack, _)| *stack != "patch") {
        node.write(path, "");
    }
    node.run(&["check"]).succeeds();
    node.write("patch/a.yaml", "");
    node.write("env/a.env", "A=1\n\0\0\0\0");
    let errors = node.run(&["check", "-o", "json"]).exits(1).json()["errors"].take();
    let files: Vec<_> = each(&errors).map(|error| &error["file"]).collect();
    assert_eq!(
        json!(files),
        json!([
            node.manifests.join("env/a.env"),
            node.manifests.join("patch/a.yaml")
        ])
    );
}

/// The state directory has no `filled`, as after an upgrade.
#[test]
fn an_input_that_was_emptied_before_an_upgrade_stays_refused() {
    let node = Sandbox::attached();
    node.write("s/trueup.yaml", "namespace: @NS@");
    node.write("s/a.yaml", node.config_map("a", "1"));
    node.write("h/Chart.yaml", CHART);
    node.write("h/values.yaml", "");
    node.write("h/templates/a.yaml", node.config_map("b", "1"));
    node.launch().stop();
    fs::remove_file(node.state_dir.join("filled")).unwrap();
    node.write("s/trueup.yaml", "");
    node.write("h/templates/a.yaml", "");
    node.write("new/trueup.yaml", "");
    let daemon = node.start();
    let _daemon = node.restart(daemon);
    node.problem("s", "had content");
    node.problem("h", "templates/a.yaml");
    assert!(!mentions(&node.stack("h"), "values.yaml"));
    node.stack_in_state("new", "ready");
}
