//! Files encrypted with the real sops and age.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::json;

use crate::helm::write_chart;
use crate::manifests::{becomes, rendered, shell};
use crate::support::{Output, Sandbox, programs};

const MARKER: &str = "xyzzy-plugh";

pub struct Key {
    pub file: PathBuf,
    recipient: String,
}

impl Key {
    pub fn new(node: &Sandbox, name: &str) -> Self {
        let text = Output::of(&mut Command::new(programs::path("age-keygen")))
            .succeeds()
            .stdout;
        let recipient = text
            .split_whitespace()
            .find(|word| word.starts_with("age1"))
            .unwrap()
            .to_owned();
        Self {
            file: node.write(node.root.join(name), text),
            recipient,
        }
    }

    pub fn encrypt(&self, node: &Sandbox, path: &str, text: &str) {
        self.encrypt_with(&[], node, path, text);
    }

    /// Encrypts only a Secret's values, as Flux's manual has it.
    pub fn encrypt_like_flux(&self, node: &Sandbox, path: &str, text: &str) {
        self.encrypt_with(
            &["--encrypted-regex", "^(data|stringData)$"],
            node,
            path,
            text,
        );
    }

    fn encrypt_with(&self, flags: &[&str], node: &Sandbox, path: &str, text: &str) {
        let mut sops = Command::new(programs::path("sops"));
        sops.args([
            "encrypt",
            "--age",
            &self.recipient,
            "--filename-override",
            path,
        ])
        .args(flags)
        .current_dir(&node.root);
        node.write(path, Output::with_input(&mut sops, text).succeeds().stdout);
    }
}

#[test]
fn files_are_decrypted_in_plain_stacks_kustomizations_and_helm_values() {
    let node = Sandbox::offline();
    let key = Key::new(&node, "age.key");
    node.configure(json!({"sops": {"ageKeyFile": key.file}}));
    key.encrypt(
        &node,
        "plain.yaml",
        &(node.config_map("a", MARKER) + &node.config_map("b", MARKER)),
    );
    let object = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "c"}, "stringData": {"a": MARKER}});
    key.encrypt(&node, "folder/c.json", &object.to_string());
    node.write(
        "k/kustomization.yaml",
        "resources: [d.yaml]\nconfigMapGenerator: [{name: e, envs: [e.env], files: [e.bin]}]",
    );
    key.encrypt(&node, "k/d.yaml", &node.config_map("d", MARKER));
    key.encrypt(&node, "k/e.env", &format!("A={MARKER}\n"));
    key.encrypt(&node, "k/e.bin", MARKER);
    write_chart(&node, "h");
    node.write("h/trueup.yaml", "helm: {valuesFiles: [secrets.yaml]}");
    key.encrypt(&node, "h/secrets.yaml", &format!("first: {MARKER}"));
    Key::new(&node, "other.key").encrypt(&node, "h/another-site.yaml", "first: unused");
    assert_eq!(
        json!(rendered(&node, &[]))
            .to_string()
            .matches(MARKER)
            .count(),
        7
    );
    assert!(
        !node
            .run(&["render"])
            .succeeds()
            .says("***")
            .text()
            .contains(MARKER)
    );
}

#[test]
fn faults_say_what_is_wrong_and_quote_nothing_decrypted() {
    let node = Sandbox::offline();
    let key = Key::new(&node, "age.key");
    key.encrypt(&node, "tampered.yaml", &node.config_map("a", MARKER));
    node.run(&["check"]).exits(1).says("set sops.ageKeyFile");
    node.configure(json!({"sops": {"ageKeyFile": key.file}}));
    shell(
        &node.manifests,
        "sed '/^sops:/,$d' tampered.yaml >cut.yaml; sed -i '/^    namespace:/d' tampered.yaml",
    );
    Key::new(&node, "other.key").encrypt(&node, "foreign.yaml", &node.config_map("b", MARKER));
    key.encrypt(
        &node,
        "flawed.yaml",
        &node
            .config_map("c", "x")
            .replace("\"x\"", &format!("[{MARKER}]")),
    );
    write_chart(&node, "h");
    node.write("h/trueup.yaml", "helm: {valuesFiles: [secrets.yaml]}");
    node.write(
        "h/templates/b.yaml",
        "{{ fail (printf \"bad %s %s\" .Values.first (b64enc .Values.first)) }}",
    );
    key.encrypt(&node, "h/secrets.yaml", &format!("first: {MARKER}"));
    node.write("k/kustomization.yaml", "resources: [a.yaml]");
    key.encrypt(
        &node,
        "k/a.yaml",
        &format!("apiVersion: v1\nstringData: {{a: {MARKER}}}"),
    );
    let output = node
        .run(&["check"])
        .exits(1)
        .says("cut.yaml:")
        .says("changed after it was encrypted")
        .says("no age key in");
    let text = output
        .says("data.value is a list")
        .says("bad *** ***")
        .says("kustomize: ")
        .text();
    assert!(
        !text.contains("xyzzy") && !text.contains("plugh") && !text.contains("eHl6enk"),
        "{text}"
    );
}

#[test]
fn a_key_that_arrives_late_is_used_and_no_plain_text_is_left_anywhere() {
    let node = Sandbox::attached();
    let (key, place, scratch) = (
        Key::new(&node, "age.key"),
        node.root.join("keys/age.key"),
        node.root.join("tmp"),
    );
    node.configure(json!({"sops": {"ageKeyFile": place}}));
    node.write("k/kustomization.yaml", "resources: [a.yaml]");
    key.encrypt(&node, "k/a.yaml", &node.config_map("a", MARKER));
    fs::create_dir(&scratch).unwrap();
    let mut run = node.command(["run"]);
    run.env("TMPDIR", &scratch);
    let daemon = node.start_as(run);
    node.status_when("the key is missed", |status| {
        status["stacks"].to_string().contains("cannot be read")
    });
    node.write(&place, fs::read_to_string(&key.file).unwrap());
    becomes(&node, "a", MARKER);
    node.converge();
    shell(
        &node.root,
        &format!("! ls -d /dev/shm/trueup-render-{}-*", daemon.pid()),
    );
    daemon.stop();
    shell(&node.root, &format!("! grep -rF {MARKER} ."));
}

fn save_as_utf16(path: &Path, byte_order_mark: &str) {
    let text = [
        byte_order_mark,
        &fs::read_to_string(path).unwrap().replace('\n', "\r\n"),
    ]
    .concat();
    fs::write(
        path,
        text.encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect::<Vec<_>>(),
    )
    .unwrap();
}

#[test]
fn a_file_that_was_saved_as_utf16_is_decrypted() {
    let node = Sandbox::offline();
    let key = Key::new(&node, "age.key");
    node.configure(json!({"sops": {"ageKeyFile": key.file}}));
    node.write(
        "k/kustomization.yaml",
        "configMapGenerator: [{name: e, envs: [e.env], files: [e.bin]}]",
    );
    write_chart(&node, "h");
    node.write("h/trueup.yaml", "helm: {valuesFiles: [secrets.yaml]}");
    for (path, text) in [
        ("plain.yaml", node.config_map("a", MARKER)),
        ("k/e.env", format!("A={MARKER}\n")),
        ("k/e.bin", MARKER.to_owned()),
        ("h/secrets.yaml", format!("first: {MARKER}")),
    ] {
        key.encrypt(&node, path, &text);
        save_as_utf16(&node.manifests.join(path), "\u{feff}");
    }
    assert_eq!(
        json!(rendered(&node, &[]))
            .to_string()
            .matches(MARKER)
            .count(),
        4
    );
}

#[test]
fn ciphertext_that_would_reach_a_secret_is_refused() {
    let node = Sandbox::offline();
    let key = Key::new(&node, "age.key");
    node.configure(json!({"sops": {"ageKeyFile": key.file}}));
    key.encrypt(&node, "_secrets/whole.env", &format!("A={MARKER}\n"));
    key.encrypt(&node, "_secrets/values.yaml", &format!("first: {MARKER}"));
    let secrets = node.manifests.join("_secrets");
    shell(
        &secrets,
        "grep -v ^sops_ whole.env >cut.env; cp whole.env unmarked.env; sed '/^sops:/,$d' values.yaml >cut.yaml",
    );
    save_as_utf16(&secrets.join("unmarked.env"), "");
    let absolute = secrets.join("whole.env").display().to_string();
    for (stack, input) in [
        ("absolute", format!("envs: [{absolute}]")),
        (
            "above-root",
            format!("envs: [{}{}]", "../".repeat(40), &absolute[1..]),
        ),
        ("cut", "envs: [../_secrets/cut.env]".to_owned()),
        ("unmarked", "files: [../_secrets/unmarked.env]".to_owned()),
    ] {
        node.write(
            format!("{stack}/kustomization.yaml"),
            format!("secretGenerator: [{{name: a, {input}}}]"),
        );
    }
    write_chart(&node, "h");
    node.write(
        "h/trueup.yaml",
        "helm: {valuesFiles: [../_secrets/cut.yaml]}",
    );
    let secret = "apiVersion: v1\nkind: Secret\nmetadata: {name: b}\n";
    node.write(
        "h/templates/a.yaml",
        format!("{secret}data:\n  a: {{{{ b64enc .Values.first }}}}"),
    );
    // Its program decrypts this one.
    node.write("meant/kustomization.yaml", "resources: [a.yaml]");
    let carried = json!(fs::read_to_string(&absolute).unwrap());
    node.write(
        "meant/a.yaml",
        format!("{secret}stringData: {{a.env: {carried}}}"),
    );

    let output = node
        .run(&["check"])
        .exits(1)
        .says("5 faults")
        .says("name it by a relative path");
    assert_eq!(
        output
            .text()
            .matches("ciphertext that was not decrypted")
            .count(),
        4,
        "{}",
        output.text()
    );
    assert!(!output.text().contains("/meant/"));
}

#[test]
fn a_diff_shows_no_old_value_of_a_file_that_is_no_longer_encrypted() {
    let node = Sandbox::attached();
    let key = Key::new(&node, "age.key");
    node.configure(json!({"sops": {"ageKeyFile": key.file}}));
    key.encrypt(&node, "app.yaml", &node.config_map("a", MARKER));
    node.run(&["apply"]).succeeds();
    node.write("app.yaml", node.config_map("a", "public"));
    let diff = node.run(&["diff"]).exits(1).says("value").text();
    assert!(!diff.contains(MARKER), "{diff}");

    node.run(&["apply"]).succeeds();
    node.write("app.yaml", node.config_map("a", "next"));
    node.run(&["diff"]).exits(1).says("public");
}

#[test]
fn a_diff_shows_no_old_value_after_a_rename_or_without_the_state_directory() {
    let node = Sandbox::attached();
    let key = Key::new(&node, "age.key");
    node.configure(json!({"sops": {"ageKeyFile": key.file}}));
    key.encrypt(&node, "app.yaml", &node.config_map("a", MARKER));
    node.write("plain.yaml", node.config_map("b", "never-secret"));
    node.run(&["apply"]).succeeds();
    node.remove("app.yaml");
    node.write("renamed.yaml", node.config_map("a", "public"));
    node.write("plain.yaml", node.config_map("b", "edited"));
    let masks_only_what_was_decrypted = || {
        let diff = node.run(&["diff"]).exits(1).says("never-secret").text();
        assert!(!diff.contains(MARKER), "{diff}");
    };
    masks_only_what_was_decrypted();
    fs::remove_dir_all(&node.state_dir).unwrap();
    masks_only_what_was_decrypted();

    node.run(&["apply"]).succeeds();
    node.write("renamed.yaml", node.config_map("a", "next"));
    node.run(&["diff"]).exits(1).says("public");
}
