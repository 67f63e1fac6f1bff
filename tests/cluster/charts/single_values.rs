//! `helm.set` and `helm.skipSchemaValidation`.

use std::process::Command;

use serde_json::{Value, json};

use crate::manifests::rendered;
use crate::support::{Output, Sandbox, programs};

fn with_echo_chart() -> Sandbox {
    let node = Sandbox::offline();
    node.write(
        "app/Chart.yaml",
        "{apiVersion: v2, name: app, version: 1.0.0}",
    );
    node.write(
        "app/values.yaml",
        "{gone: 1, hosts: [a, b, c], ports: [1, 2]}",
    );
    node.write(
        "app/templates/echo.yaml",
        "{apiVersion: v1, kind: ConfigMap, metadata: {name: echo}, data: {v: {{ printf `%#v` .Values | quote }} }}",
    );
    node
}

#[test]
fn a_single_value_has_the_type_and_the_place_that_helms_flag_gives_it() {
    let node = with_echo_chart();
    let set = json!({
        "size": 10_485_760, "on": true, "gone": null, "ratio": 1.5, "tag": "10", "empty": "", r"a\.b.c": r"x\,y",
        "hosts[1]": "z", "ports": [8_000_000], "words": "{1,two}", "deep": {"er": -7},
    });
    let values = json!({"hosts": ["p", "q"], "size": 1});
    node.write(
        "app/trueup.yaml",
        json!({"helm": {"set": set, "values": values}}),
    );
    let mut helm = Command::new(programs::path("helm"));
    helm.current_dir(&node.manifests).args([
        "template",
        "app",
        "--set-json=hosts=[\"p\",\"q\"]",
        r"--set=size=10485760,on=true,gone=null,ratio=1.5,empty=,a\.b.c=x\,y,hosts[1]=z",
        "--set=ports={8000000},words={1,two},deep.er=-7",
        "--set-string=tag=10",
    ]);
    let expected: Value = serde_yaml::from_str(&Output::of(&mut helm).succeeds().stdout).unwrap();
    assert_eq!(rendered(&node, &[])[0]["data"], expected["data"]);

    node.write("app/trueup.yaml", "helm:\n  set: {'a=1,b': 2}");
    node.run(&["check"])
        .exits(1)
        .says("trueup.yaml:2")
        .says("paths such as");
}

#[test]
fn a_schema_that_needs_the_network_can_be_skipped() {
    let node = with_echo_chart();
    let schema = json!({"properties": {"hosts": {"$ref": "http://127.0.0.1:9/hosts.json"}}});
    node.write("app/values.schema.json", schema);
    node.run(&["check"])
        .exits(1)
        .says("helm.skipSchemaValidation");
    node.write("app/trueup.yaml", "helm: {skipSchemaValidation: true}");
    node.run(&["check"]).succeeds();
}
