//! Manifests as users bring them.

mod changes;
mod corpus;
mod forms;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::{Output, Sandbox, eventually, programs};

/// `render`, with secrets shown, in an order of its own.
#[track_caller]
pub fn rendered(node: &Sandbox, more: &[&str]) -> Vec<Value> {
    let output = node
        .run(&[&["render", "-o", "json", "--show-secrets"], more].concat())
        .succeeds();
    sorted(output.json().as_array().unwrap().clone())
}

pub fn sorted(mut objects: Vec<Value>) -> Vec<Value> {
    objects.sort_by_key(|object| {
        (
            object["kind"].to_string(),
            object["metadata"]["name"].to_string(),
        )
    });
    objects
}

/// The objects in `text` by kubectl's own reading, with no cluster.
#[track_caller]
pub fn read_by_kubectl(text: &str) -> Vec<Value> {
    let mut kubectl = Command::new(programs::path("kubectl"));
    kubectl.args([
        "--kubeconfig",
        "/dev/null",
        "annotate",
        "--local",
        "-f",
        "-",
        "-o",
        "json",
        "absent-",
    ]);
    let output = Output::with_input(&mut kubectl, text).succeeds();
    let objects = serde_json::Deserializer::from_str(&output.stdout)
        .into_iter::<Value>()
        .map(Result::unwrap);
    let without_the_edit = objects.map(|mut object| {
        object["metadata"]
            .as_object_mut()
            .unwrap()
            .retain(|key, value| key != "annotations" || *value != json!({}));
        object
    });
    sorted(without_the_edit.collect())
}

/// `render` fills in the stack's namespace, which other programs leave out.
pub fn without_namespace(mut objects: Vec<Value>, namespace: &str) -> Vec<Value> {
    for object in &mut objects {
        object["metadata"]
            .as_object_mut()
            .unwrap()
            .retain(|key, value| key != "namespace" || value != namespace);
    }
    objects
}

/// Waits, without prodding the daemon, for a ConfigMap's `data.value`.
#[track_caller]
pub fn becomes(node: &Sandbox, name: &str, expected: &str) {
    let api = node.api();
    eventually(&format!("{name} is {expected}"), || {
        let live = api.object(&format!("ConfigMap/{name}"));
        if live["data"]["value"] == expected {
            Ok(())
        } else {
            Err(format!("{live}\n{}", node.log()))
        }
    });
}

/// Puts a script before the real program. It runs `prelude` first; the result counts its renders.
pub fn wrap_program(node: &Sandbox, name: &str, prelude: &str) -> impl Fn() -> usize + use<> {
    let (bin, calls) = (
        node.root.join("bin"),
        node.root.join(format!("{name}.calls")),
    );
    let (log, real) = (calls.display(), programs::path(name));
    let script = format!(
        "#!/bin/sh\ncase $1 in build | template) echo >>'{log}'; {prelude}\nesac\nexec '{}' \"$@\"\n",
        real.display()
    );
    // Installed by another process, since a fork of ours could still hold it open for writing.
    let draft = node.write(node.root.join("wrapper"), script);
    fs::set_permissions(&draft, fs::Permissions::from_mode(0o755)).unwrap();
    Output::of(
        Command::new("install")
            .arg("-D")
            .arg(draft)
            .arg(bin.join(name)),
    )
    .succeeds();
    node.configure(json!({"programs": {"binDir": bin}}));
    move || fs::read(&calls).unwrap_or_default().len()
}

#[track_caller]
pub fn shell(folder: &Path, script: &str) {
    Output::of(Command::new("sh").args(["-ec", script]).current_dir(folder)).succeeds();
}
