//! `trueup import`. Each test imports into its sandbox's manifest directory, and renders that.

mod flux;
mod k3s;
mod meanings;

use std::fs;

use serde_json::Value;

use crate::manifests::rendered;
use crate::support::{Sandbox, each};

/// Returns the report.
#[track_caller]
fn import(node: &Sandbox, tool: &str, path: &str) -> Value {
    let out = node.manifests.to_str().unwrap();
    let output = node.run(&["import", tool, path, "--out", out, "-o", "json"]);
    output.succeeds().json()
}

fn stack_names(report: &Value) -> Vec<&str> {
    let names = each(&report["stacks"]).map(|stack| stack["name"].as_str().unwrap());
    names.collect()
}

#[track_caller]
fn settings(node: &Sandbox, stack: &str) -> Value {
    let text = fs::read_to_string(node.manifests.join(stack).join("trueup.yaml")).unwrap();
    serde_yaml::from_str(&text).unwrap()
}

/// The stack's objects, as `Kind/namespace/name`.
fn rendered_names(node: &Sandbox, stack: &str) -> Vec<String> {
    let name = |object: Value| {
        let metadata = &object["metadata"];
        let parts = [&object["kind"], &metadata["namespace"], &metadata["name"]];
        parts
            .iter()
            .filter_map(|part| part.as_str())
            .collect::<Vec<_>>()
            .join("/")
    };
    rendered(node, &[stack]).into_iter().map(name).collect()
}

/// Each of `expected` is the words that one omission has, and there is no other omission.
#[track_caller]
fn assert_omissions(report: &Value, expected: &[&[&str]]) {
    let mut omissions: Vec<_> = each(&report["omissions"]).map(Value::to_string).collect();
    for words in expected {
        let has_them = |omission: &String| words.iter().all(|word| omission.contains(word));
        let Some(index) = omissions.iter().position(has_them) else {
            panic!("none has {words:?}: {omissions:#?}");
        };
        omissions.remove(index);
    }
    assert!(omissions.is_empty(), "not expected: {omissions:#?}");
}

/// A chart whose one ConfigMap holds its values, as JSON.
fn write_echo_chart(node: &Sandbox, folder: &str) {
    let folder = node.root.join(folder);
    node.write(
        folder.join("Chart.yaml"),
        "apiVersion: v2\nname: echo\nversion: 1.0.0\n",
    );
    node.write(folder.join("values.yaml"), "own: chart\n");
    node.write(
        folder.join("templates/echo.yaml"),
        "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {{ .Release.Name }}\n\
         data:\n  values: {{ toJson .Values | quote }}\n",
    );
}

#[track_caller]
fn echoed_values(node: &Sandbox, stack: &str) -> Value {
    let objects = rendered(node, &[stack]);
    let echo = objects.iter().find(|object| object["kind"] == "ConfigMap");
    serde_json::from_str(echo.unwrap()["data"]["values"].as_str().unwrap()).unwrap()
}
