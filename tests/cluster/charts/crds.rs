//! `helm.crds`: a chart's copy of a CRD, beside a newer one.

use serde_json::{Value, json};

use super::{configure, with_chart};
use crate::support::objects::{Manifest, Widgets};
use crate::support::{Sandbox, each, eventually, mentions};

const FIELDS: &str = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties";

/// A CRD whose widgets have `size`, and this field too.
fn definition_with(widgets: &Widgets, field: &str) -> Value {
    let schema = json!({"type": "string"});
    widgets
        .definition(&["v1"])
        .with(&format!("{FIELDS}/{field}"), schema)
}

/// The field besides `size` that the live CRD has.
fn live_field(node: &Sandbox, widgets: &Widgets) -> String {
    let fields = node.api().field(&widgets.definition_id(), FIELDS);
    let mut names = fields.as_object().unwrap().keys();
    names.find(|name| *name != "size").unwrap().clone()
}

#[track_caller]
fn await_warning(node: &Sandbox, stack: &str, text: &str) {
    eventually(
        &format!("stack {stack} is ready, and warns that {text}"),
        || {
            let stack = node.stack(stack);
            let warns = each(&stack["warnings"]).any(|warning| mentions(warning, text));
            (warns && stack["state"] == "ready")
                .then_some(())
                .ok_or(stack.to_string())
        },
    );
}

fn chart_with_crd() -> (Sandbox, Widgets) {
    let node = with_chart("repeated-key");
    let widgets = Widgets::of(&node.name);
    node.write("app/crds/widgets.yaml", definition_with(&widgets, "old"));
    (node, widgets)
}

#[test]
fn a_crd_that_was_there_is_replaced_only_on_request() {
    let (node, widgets) = chart_with_crd();
    node.write("app/templates/widget.yaml", widgets.widget("v1", "a", 1));
    node.api()
        .apply_as("operator", &definition_with(&widgets, "new"));
    let _daemon = node.launch();
    await_warning(&node, "app", "not this release's");
    assert_eq!(live_field(&node, &widgets), "new");
    assert!(node.api().exists(&widgets.id("a")));
    node.run(&["diff"]).succeeds();

    configure(&node, json!({"crds": "replace"}));
    eventually("it is replaced", || live_field(&node, &widgets) == "old");
}

#[test]
fn a_release_updates_its_own_crd_until_someone_else_has() {
    let (node, widgets) = chart_with_crd();
    let daemon = node.launch();
    node.write("app/crds/widgets.yaml", definition_with(&widgets, "next"));
    eventually("it is updated", || live_field(&node, &widgets) == "next");

    node.api()
        .apply_as("operator", &definition_with(&widgets, "new"));
    await_warning(&node, "app", "not this release's");
    node.write("app/crds/widgets.yaml", definition_with(&widgets, "last"));
    let _daemon = node.restart(daemon);
    node.converge();
    await_warning(&node, "app", "not this release's");
    assert_eq!(live_field(&node, &widgets), "new");
}

#[test]
fn a_copy_gives_way_to_the_first_chart_and_to_any_plain_stack() {
    let (node, widgets) = chart_with_crd();
    let _daemon = node.launch();
    node.write(
        "_another/Chart.yaml",
        "{apiVersion: v2, name: another, version: 1.0.0}",
    );
    node.write(
        "_another/crds/widgets.yaml",
        definition_with(&widgets, "other"),
    );
    node.write(
        "another/trueup.yaml",
        "{namespace: @NS@, helm: {chart: ../_another}}",
    );
    node.sync();
    await_warning(&node, "another", "stack app declares it differently");
    assert_eq!(live_field(&node, &widgets), "old");

    node.declare("zoo.yaml", [definition_with(&widgets, "new")]);
    await_warning(&node, "app", "stack zoo declares it differently");
    node.converge();
    node.remove("zoo.yaml");
    await_warning(&node, "another", "not this release's");
    assert_eq!(live_field(&node, &widgets), "new");
}

#[test]
fn skip_leaves_the_crds_out() {
    let (node, widgets) = chart_with_crd();
    configure(&node, json!({"crds": "Skip"}));
    node.run(&["check"]).exits(1).says("own, replace or skip");
    configure(&node, json!({"crds": "skip"}));
    node.run(&["apply"]).succeeds();
    assert!(!node.api().exists(&widgets.definition_id()));
}
