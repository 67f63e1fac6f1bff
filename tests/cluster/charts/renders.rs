//! When a chart is rendered, and as which revision.

use std::fs;

use serde_json::json;

use super::{JobRunner, configure, copy_chart, jobs_created, with_chart};
use crate::support::objects::{Manifest, Widgets, config_map, job};
use crate::support::{Output, Sandbox, programs};

#[test]
fn a_chart_is_rendered_once_the_stacks_that_it_depends_on_are_healthy() {
    let node = with_chart("needs-monitoring");
    copy_chart(&node, "monitoring", "monitoring");
    node.write("monitoring/trueup.yaml", "namespace: @NS@");
    node.write(
        "monitoring/templates/operator.yaml",
        job("operator", "tool"),
    );
    node.write(
        "app/trueup.yaml",
        "namespace: @NS@\ndependsOn: [monitoring]",
    );
    let (api, _daemon) = (node.api(), node.start());
    api.await_present("Job/operator");
    node.problem("app", "waits for stack monitoring");
    let _runner = JobRunner::start(&node);
    node.converge();
    assert!(api.exists("Probe.watch.example.test/app"));
}

#[test]
fn a_chart_sees_its_own_crds_even_if_it_cannot_be_rendered_without_them() {
    for needs_them in ["", "{{ if not $has }}{{ fail \"no CRD\" }}{{ end }}"] {
        let node = with_chart("repeated-key");
        let widgets = Widgets::of(&node.name);
        let (definition, widget) = (widgets.definition(&["v1"]), widgets.widget("v1", "a", 1));
        node.write("app/crds/widgets.yaml", definition);
        let has = format!(
            "{{{{ $has := .Capabilities.APIVersions.Has {} }}}}",
            widget["apiVersion"]
        );
        let template = format!("{has}{needs_them}{{{{ if $has }}}}\n{widget}\n{{{{ end }}}}");
        node.write("app/templates/widget.yaml", template);
        node.run(&["render"]).succeeds().says("kind: Widget\n");
        node.run(&["apply"]).succeeds();
        assert!(node.api().exists(&widgets.id("a")));
        configure(&node, json!({"values": {"level": 2}}));
        node.run(&["apply"]).succeeds();
        assert!(node.api().exists(&widgets.definition_id()));
        assert_eq!(node.audit().deletes(), []);
    }
}

/// A chart with a ConfigMap `release` that holds the revision, and what `lookup` finds in the ConfigMap `outside`.
fn with_lookup() -> Sandbox {
    let node = with_chart("install-only-hook");
    let value = "{{ .Release.Revision }} {{ dig `data` `value` `none` (lookup `v1` `ConfigMap` .Release.Namespace `outside`) }}";
    node.write("app/templates/release.yaml", config_map("release", value));
    node
}

#[test]
fn sync_render_is_an_upgrade_and_what_helm_ignores_causes_none() {
    let node = with_lookup();
    node.write("app/.helmignore", "*.md");
    let (api, _runner, _daemon) = (node.api(), JobRunner::start(&node), node.launch());
    api.create(&config_map("outside", "found"));
    node.write("app/README.md", "edited");
    node.write("app/.values.yaml.swp", "an editor's");
    node.stays_quiet();
    assert_eq!(api.value("release"), "1 none");
    node.run(&["sync", "--render", "app"]).succeeds();
    assert_eq!(api.value("release"), "2 found");
    assert_eq!(jobs_created(&node), ["seed"]);
    node.run(&["sync", "--render", "ap"]).exits(1).says("app");
    node.run(&["sync", "--render", "anchor"]).succeeds();
}

#[test]
fn diff_shows_the_upgrade_with_its_hooks() {
    let node = with_lookup();
    let precheck =
        job("precheck", "tool").with("/metadata/annotations/helm.sh~1hook", "pre-upgrade");
    node.write("app/templates/precheck.yaml", precheck);
    let _runner = JobRunner::start(&node);
    let install = node.run(&["diff"]).exits(1).says("/seed").text();
    assert!(!install.contains("precheck"), "{install}");
    node.run(&["apply"]).succeeds();
    node.run(&["diff"]).succeeds();
    configure(&node, json!({"values": {"level": 2}}));
    let upgrade = node
        .run(&["diff"])
        .exits(1)
        .says("/precheck")
        .says("2 none")
        .text();
    assert!(
        !upgrade.contains("seed") && !upgrade.contains("disk-key"),
        "{upgrade}"
    );
}

#[test]
fn a_renamed_folder_keeps_its_release_and_a_pruned_one_is_installed_again() {
    let node = with_lookup();
    configure(&node, json!({"release": "shop"}));
    let (api, _runner, _daemon) = (node.api(), JobRunner::start(&node), node.launch());
    let key = api.object("Secret/disk-key");
    let [app, moved] = ["app", "moved"].map(|name| node.manifests.join(name));
    fs::rename(&app, &moved).unwrap();
    api.await_field(
        "ConfigMap/release",
        "/metadata/annotations/trueup~1stack",
        "moved",
    );
    node.converge();
    assert_eq!(api.object("Secret/disk-key"), key);
    assert_eq!(jobs_created(&node), ["seed"]);

    let away = node.root.join("away");
    fs::rename(&moved, &away).unwrap();
    node.sync();
    node.run(&["prune", "--yes"]);
    api.await_gone("Secret/disk-key");
    api.await_gone("ConfigMap/release");
    node.stays_quiet();
    fs::rename(&away, &app).unwrap();
    node.converge();
    assert_eq!(jobs_created(&node), ["seed"; 2]);
}

#[test]
fn helm_3_on_the_path_is_passed_over_and_the_log_says_so() {
    let node = with_chart("repeated-key");
    let draft = node.write(
        node.root.join("helm3"),
        "#!/bin/sh\necho v3.19.0+g3d8990f\n",
    );
    let old = node.root.join("old");
    Output::of(
        std::process::Command::new("install")
            .arg("-D")
            .arg(draft)
            .arg(old.join("helm")),
    )
    .succeeds();
    node.configure(json!({"programs": {"binDir": null}}));
    let path = std::env::join_paths([&*old, programs::path("helm").parent().unwrap()]).unwrap();
    Output::of(node.command(["apply"]).env("PATH", path))
        .succeeds()
        .says("old/helm is 3.19.0, which is older than 4.0");
    assert!(node.api().exists("ConfigMap/settings"));
}
