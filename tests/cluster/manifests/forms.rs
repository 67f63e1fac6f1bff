//! YAML and JSON, read and printed.

use std::fs;
use std::os::unix::process::CommandExt;

use rustix::process::{Resource, Rlimit, setrlimit};
use serde_json::{Value, json};

use super::{read_by_kubectl, rendered, sorted};
use crate::support::{Output, Sandbox, shared_data};

const SAMPLE: &str =
    "apiVersion: a.test/v1\nkind: Sample\nmetadata: {name: a, namespace: default}\nspec:\n";

#[test]
#[ignore = "reads ../shared"]
fn every_yaml_form_has_its_outcome() {
    let mut seen = 0;
    for folder in ["same", "refused", "either"] {
        for path in fs::read_dir(shared_data("yaml-forms").join(folder))
            .unwrap()
            .map(|entry| entry.unwrap().path())
        {
            let name = path.file_name().unwrap().to_str().unwrap();
            if name.ends_with(".expected.json") || name.ends_with(".error") {
                continue;
            }
            let node = Sandbox::offline();
            fs::copy(&path, node.manifests.join(name)).unwrap();
            seen += 1;
            if folder == "refused" {
                let fault = &node.run(&["check", "-o", "json"]).exits(1).json()["errors"][0];
                assert!(
                    fault["file"].as_str().unwrap().ends_with(name)
                        && fault["line"].is_u64()
                        && fault["column"].is_u64(),
                    "{fault}"
                );
            } else if folder == "same" {
                let expected = serde_json::from_slice(
                    &fs::read(path.with_extension("expected.json")).unwrap(),
                );
                assert_eq!(rendered(&node, &[]), sorted(expected.unwrap()), "{name}");
            } else {
                let declared = fs::read_to_string(&path)
                    .unwrap()
                    .matches("metadata")
                    .count();
                assert_eq!(
                    json!(rendered(&node, &[]))
                        .to_string()
                        .matches("metadata")
                        .count(),
                    declared,
                    "{name}"
                );
            }
        }
    }
    assert!(seen > 40);
}

#[test]
fn scalars_read_as_kubectl_reads_them_and_render_reads_back_through_it() {
    let plain = "0644 0o644 0O17 08 0089 0x1F 0X1f -0x1F 0b101 -0b11 1_000 _10 10_ +12 1,000 1.0 1e3 1E+3 1.10 .5 5. -.5 +.5 ._5 \
                 12e4567 1e-7 1e21 1e20 -0.0 0 00 0x 0b2 1:30 = 2024-02-29 2024-02-29T10:00:00Z inf NaN -inf .iNf yes Yes YES yEs y N \
                 on Off ~ null nULL 9223372036854775807 18446744073709551616 -9223372036854775809 1e18 \
                 123456789012345678.0 1.2.3 100m 1Gi --flag a#b a:b http://x/?a=b é 😀 <<";
    let mut text: String = plain
        .split(' ')
        .enumerate()
        .map(|(at, word)| format!("  p{at}: {word}\n  q{at}: '{word}'\n"))
        .collect();
    let strings = [
        "",
        " a",
        "a ",
        "a: b",
        "a #b",
        "- a",
        "a\n",
        "a\nb",
        "a\n\n",
        "\na",
        "a\n b\n",
        "a\n---\nb\n",
        "a\n\tb \nc",
        "a\r\n",
        "\u{7f}\u{85}\u{9b}",
        "a \u{2028} b",
        "\u{feff}\u{fffe}",
        "\"\\'",
        &"long ".repeat(300),
    ];
    let node = Sandbox::offline();
    text = format!("{SAMPLE}{text}  keys: {{on: 1, 010: 2, 1.50: 3, '<<': 4}}\n");
    node.write("a.yaml", &text);
    assert_eq!(rendered(&node, &[]), read_by_kubectl(&text));

    let entries: Value = strings
        .into_iter()
        .chain(plain.split(' '))
        .map(|text| (text, json!([text, {"in": text}])))
        .collect();
    node.write(
        "b.json",
        json!({"apiVersion": "a.test/v1", "kind": "Sample", "metadata": {"name": "b"}, "spec": entries}),
    );
    assert_eq!(rendered(&node, &["b"])[0]["spec"], entries);
    assert_eq!(
        read_by_kubectl(&node.run(&["render"]).succeeds().stdout),
        rendered(&node, &[])
    );
}

#[test]
fn check_reports_every_fault_in_one_run_and_quotes_no_secret() {
    let node = Sandbox::offline();
    node.write(
        "a.yaml",
        node.config_map("a", "1").replace("\"1\"", "1") + "---\nkind: [\n",
    );
    node.write(
        "b/secret.yaml",
        "apiVersion: v1\nkind: Secret\nmetadata: {name: s}\nstringData: {pin: 31337}\n",
    );
    node.write("b/tab.yaml", "a:\n\tb: c\n");
    node.write("c/trueup.yaml", "namespce: shop\n");
    node.write("good.yaml", node.config_map("good", "1"));
    let output = node
        .run(&["check"])
        .exits(1)
        .says("a.yaml:8:3: error: ConfigMap/default/a: data.value is a number");
    let output = output
        .says("     8 |   value: 1\n       |   ^\n")
        .says("a.yaml:10:")
        .says("secret.yaml:4:14")
        .says("tab.yaml:2:");
    assert!(
        !output
            .says("did you mean `namespace`")
            .says("5 faults")
            .text()
            .contains("31337")
    );
    node.run(&["render"]).exits(1);
    assert_eq!(rendered(&node, &["good"]).len(), 1);
    node.run(&["render", "goood"])
        .exits(2)
        .says("did you mean `good`");
}

#[test]
fn render_masks_secrets_unless_asked() {
    let node = Sandbox::offline();
    node.write("a.yaml", "apiVersion: v1\nkind: Secret\nmetadata: {name: s}\nstringData: {pin: hunter2}\ndata: {key: aHVudGVyMw==}\n");
    for format in ["text", "json"] {
        let text = node
            .run(&["render", "-o", format])
            .succeeds()
            .says("pin")
            .text();
        assert!(
            !text.contains("hunter2") && !text.contains("aHVudGVy"),
            "{text}"
        );
    }
    node.run(&["render", "--show-secrets"])
        .succeeds()
        .says("hunter2");
}

#[test]
fn alias_bombs_are_refused_under_a_memory_cap() {
    let node = Sandbox::offline();
    for (name, seed) in [("lists", "[x]"), ("maps", "{a: {b: {c: {}}}}")] {
        let levels = (1..20).map(|level| {
            format!(
                "  a{level}: &a{level} [{}]\n",
                format!("*a{}, ", level - 1).repeat(9)
            )
        });
        node.write(
            format!("{name}.yaml"),
            format!("{SAMPLE}  a0: &a0 {seed}\n{}", levels.collect::<String>()),
        );
    }
    node.write(
        "wide.yaml",
        format!(
            "{SAMPLE}  a: &a {}\n  b: [{}]\n",
            "x".repeat(100_000),
            "*a, ".repeat(20_000)
        ),
    );
    let mut check = node.command(["check", "-o", "json"]);
    let cap = || {
        Ok(setrlimit(
            Resource::As,
            Rlimit {
                current: Some(256 << 20),
                maximum: Some(256 << 20),
            },
        )?)
    };
    // SAFETY: the hook makes one system call.
    #[expect(unsafe_code)]
    unsafe {
        check.pre_exec(cap);
    }
    let errors = Output::of(&mut check).exits(1).json()["errors"].take();
    let names_a_limit = |fault: &&Value| {
        fault["message"].as_str().unwrap().contains("limit") && fault["line"].is_u64()
    };
    assert_eq!(
        errors
            .as_array()
            .unwrap()
            .iter()
            .filter(names_a_limit)
            .count(),
        3,
        "{errors}"
    );
}

#[test]
fn awkward_characters_and_yaml_1_1_scalars_reach_the_cluster_intact() {
    let node = Sandbox::attached();
    let text = "a\u{7f}b\u{9b}c\u{fffe}d\u{85}e \u{2028} f😀";
    node.write("a.json", json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a", "namespace": "@NS@"}, "data": {"value": text}}));
    let template = "apiVersion: v1\nkind: PodTemplate\nmetadata: {name: b, namespace: @NS@}\ntemplate:\n  spec:\n    \
                    containers: [{name: c, image: i, volumeMounts: [{name: v, mountPath: /v, readOnly: yes}]}]\n    \
                    volumes: [{name: v, configMap: {name: a, defaultMode: 0640}}]\n";
    node.write("b.yaml", template);
    node.run(&["apply"]).succeeds();
    assert_eq!(node.api().object("ConfigMap/a")["data"]["value"], text);
    let spec = &node.api().object("PodTemplate/b")["template"]["spec"];
    assert_eq!(spec["volumes"][0]["configMap"]["defaultMode"], 0o640);
    assert_eq!(spec["containers"][0]["volumeMounts"][0]["readOnly"], true);
}

#[test]
fn saved_kubectl_output_applies_over_its_objects_and_after_they_are_gone() {
    let node = Sandbox::attached();
    node.kubectl(&[
        "create",
        "deployment",
        "web",
        "--image=web",
        "--replicas=0",
        "--save-config",
    ]);
    node.kubectl(&["create", "job", "once", "--image=once"]);
    node.kubectl(&["create", "service", "nodeport", "web", "--tcp=80"]);
    node.kubectl(&["create", "secret", "generic", "web", "--from-literal=a=b"]);
    let objects = ["deployment/web", "job/once", "service/web", "secret/web"];
    node.write(
        "saved.yaml",
        node.kubectl(
            &[
                &["get", "-o", "yaml", "--show-managed-fields"],
                &objects[..],
            ]
            .concat(),
        )
        .stdout,
    );
    let job = || node.api().object("Job/once")["metadata"]["uid"].take();
    let first = job();
    node.run(&["apply"]).succeeds();
    assert_eq!(job(), first);
    node.kubectl(&[&["delete"], &objects[..]].concat());
    node.run(&["apply"]).succeeds();
    node.kubectl(&[&["get"], &objects[..]].concat());

    let owned = "  ownerReferences: [{apiVersion: v1, kind: Pod, name: p, uid: u}]\ndata:";
    node.write(
        "owned.yaml",
        node.config_map("owned", "1")
            .replace("data:\n  value", &format!("{owned}\n  value")),
    );
    node.run(&["check"])
        .succeeds()
        .says("owned.yaml:7:3: warning")
        .says("ownerReferences");
    node.write(
        "unnamed.yaml",
        node.config_map("x", "1")
            .replace("  name:", "  generateName:"),
    );
    node.run(&["check"])
        .exits(1)
        .says("generateName cannot be applied");
}
