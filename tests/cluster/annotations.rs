//! The annotations with which users steer the daemon, under our names and under other tools'.

use serde_json::{Value, json};

use crate::support::objects::*;
use crate::support::{MOMENT, Sandbox, bare_cluster, throughout};

#[test]
fn an_object_annotated_to_keep_is_never_pruned() {
    let annotations = [
        ("own", "trueup/prune", "false"),
        ("helm", "helm.sh/resource-policy", "keep"),
        ("flux", "kustomize.toolkit.fluxcd.io/prune", "disabled"),
        (
            "argo",
            "argocd.argoproj.io/sync-options",
            "Validate=false,Prune=false",
        ),
    ];
    let sandbox = Sandbox::attached().anchored();
    sandbox.declare(
        "annotated.yaml",
        annotations.map(|(name, key, value)| config_map(name, "1").annotated(key, value)),
    );
    sandbox.declare(
        "plain.yaml",
        [config_map("plain", "1"), config_map("annotated-live", "1")],
    );
    let _daemon = sandbox.launch();
    let api = sandbox.api();
    let annotation = json!({"metadata": {"annotations": {"trueup/prune": "false"}}});
    api.patch("ConfigMap/annotated-live", "kubectl-annotate", &annotation);
    // Events arrive in order, so after this repair the daemon has seen the annotation.
    api.edit_value("plain", "drifted");
    api.await_value("plain", "1");

    sandbox.remove("annotated.yaml");
    sandbox.remove("plain.yaml");
    api.await_gone("ConfigMap/plain");
    for name in ["own", "helm", "flux", "argo", "annotated-live"] {
        assert_eq!(sandbox.held(name, "never")["token"], Value::Null);
    }
    sandbox.run(&["prune", "--yes"]);
    sandbox.audit().await_deletes(1);
}

#[test]
fn a_create_only_object_is_created_when_missing_and_then_left() {
    let annotations = [
        ("own", "trueup/mode", "create-only"),
        ("flux", "kustomize.toolkit.fluxcd.io/ssa", "IfNotPresent"),
    ];
    let sandbox = Sandbox::attached();
    let api = sandbox.api();
    let declare = |value| {
        let earlier = config_map("earlier", value).annotated("trueup/mode", "create-only");
        let annotated =
            annotations.map(|(name, key, text)| config_map(name, value).annotated(key, text));
        sandbox.declare("app.yaml", annotated.into_iter().chain([earlier]));
    };
    let values = || ["own", "flux", "earlier"].map(|name| api.value(name));
    api.create(&config_map("earlier", "theirs"));
    declare("1");
    let daemon = sandbox.launch();

    api.edit_value("own", "edited");
    declare("2");
    sandbox.converge();
    daemon.kill();
    std::fs::remove_dir_all(&sandbox.state_dir).unwrap();
    let _daemon = sandbox.launch();
    throughout(MOMENT, "they are left as they are", || {
        values() == ["edited", "1", "theirs"]
    });

    api.delete("ConfigMap/flux");
    api.await_value("flux", "2");
}

#[test]
fn an_ignored_object_is_neither_written_nor_pruned_until_the_mark_goes() {
    let sandbox = Sandbox::attached();
    let api = sandbox.api();
    sandbox.declare(
        "app.yaml",
        ["own", "flux", "live", "dropped"].map(|name| config_map(name, "1")),
    );
    let _daemon = sandbox.launch();
    let annotate = |name: &str, mode: Value| {
        let patch = json!({"metadata": {"annotations": {"trueup/mode": mode}}, "data": {"value": "edited"}});
        api.patch(&format!("ConfigMap/{name}"), "kubectl-edit", &patch);
    };
    let audit = sandbox.audit().starting_now();
    annotate("live", "ignore".into());
    annotate("dropped", "ignore".into());
    api.keeps_value("dropped", "edited");
    let ignored = |name| config_map(name, "2").annotated("trueup/mode", "ignore");
    let flux =
        config_map("flux", "2").annotated("kustomize.toolkit.fluxcd.io/reconcile", "disabled");
    sandbox.declare(
        "app.yaml",
        [
            ignored("own"),
            ignored("absent"),
            flux,
            config_map("live", "2"),
        ],
    );
    sandbox.converge();
    api.edit_value("own", "edited");
    api.keeps_value("own", "edited");
    assert_eq!(audit.writes(), []);

    annotate("live", Value::Null);
    api.await_value("live", "2");
}

#[test]
fn ignored_fields_are_set_at_creation_and_then_left_to_others() {
    let sandbox = Sandbox::attached();
    let api = sandbox.api();
    let declare = |value| {
        let settings = config_map("a", value)
            .with("/data/tuned", value)
            .with("/data/untouched", value);
        sandbox.declare(
            "app.yaml",
            [settings.annotated("trueup/ignore-fields", "/data/tuned, /data/untouched")],
        );
    };
    declare("1");
    let _daemon = sandbox.launch();

    api.patch("ConfigMap/a", "tuner", &json!({"data": {"tuned": "9"}}));
    declare("2");
    api.await_value("a", "2");
    api.edit_value("a", "drifted");
    api.await_value("a", "2");
    assert_eq!(
        api.field("ConfigMap/a", "/data"),
        json!({"value": "2", "tuned": "9", "untouched": "1"})
    );
    sandbox.converge();
    sandbox.stays_quiet();
}

#[test]
fn a_workload_that_asks_for_it_rolls_when_its_config_changes_and_only_then() {
    let sandbox = Sandbox::attached_to(bare_cluster());
    let api = sandbox.api();
    let sources = json!([{"configMapRef": {"name": "used"}}, {"secretRef": {"name": "login"}}]);
    let user =
        |name| deployment(name, "app:1").with(&format!("{CONTAINER}/envFrom"), sources.clone());
    let declare = |used, unused, pin: &str| {
        let login = object("v1", "Secret", "login").with("/stringData/pin", pin);
        sandbox.declare(
            "config.yaml",
            [
                config_map("used", used),
                config_map("unused", unused),
                login,
            ],
        );
    };
    let rollouts = || {
        sandbox.converge();
        ["rolls", "stays"].map(|name| api.field(&format!("Deployment/{name}"), "/spec/template"))
    };
    sandbox.declare(
        "app.yaml",
        [
            user("rolls").annotated("trueup/restart-on-change", "true"),
            user("stays"),
        ],
    );
    declare("1", "1", "1");
    let daemon = sandbox.launch();
    let first = rollouts();
    let _daemon = sandbox.restart(daemon);
    declare("1", "2", "1");
    assert_eq!(rollouts(), first);

    let audit = sandbox.audit().starting_now();
    declare("2", "2", "1");
    let second = rollouts();
    declare("2", "2", "2");
    let third = rollouts();
    assert!(first[0] != second[0] && second[0] != third[0] && first[1] == third[1]);
    audit.await_written(&["used", "rolls", "login", "rolls"]);
}

#[test]
fn a_mark_that_cannot_be_read_is_a_fault() {
    let sandbox = Sandbox::attached();
    sandbox.declare(
        "app.yaml",
        [config_map("a", "1").annotated("trueup/prune", "never")],
    );
    let _daemon = sandbox.start();
    sandbox.problem("app", "trueup/prune");
    assert_eq!(sandbox.audit().writes(), []);
}

#[test]
fn a_job_annotated_to_keep_is_not_deleted_to_be_made_again() {
    let sandbox = Sandbox::attached();
    let kept = |image| [job("task", image).annotated("trueup/prune", "false")];
    sandbox.declare("app.yaml", kept("app:1"));
    let _daemon = sandbox.launch();
    sandbox.declare("app.yaml", kept("app:2"));
    sandbox.problem("app", "keeps it from being deleted");
    sandbox.deletes_nothing();
}

#[test]
fn other_tools_ways_to_keep_an_object_and_a_misspelling_of_ours_all_keep_it() {
    let sandbox = Sandbox::attached();
    let kept = [
        config_map("flux-label", "1").with(
            "/metadata/labels/kustomize.toolkit.fluxcd.io~1prune",
            "disabled",
        ),
        config_map("flux", "1").annotated("kustomize.toolkit.fluxcd.io/prune", "disabled"),
        config_map("argo", "1").annotated("argocd.argoproj.io/sync-options", "Delete=false"),
        config_map("typo", "1").annotated("trueup/prun", "false"),
    ];
    let ignored = config_map("ignored", "1");
    sandbox.declare("ballast.yaml", config_maps("ballast", 9, "1"));
    sandbox.declare(
        "app.yaml",
        kept.clone()
            .into_iter()
            .chain([ignored.clone(), config_map("plain", "1")]),
    );
    let _daemon = sandbox.launch();
    sandbox.run(&["check"]).succeeds().says("trueup/prun");
    let ignored = ignored.annotated("kustomize.toolkit.fluxcd.io/ssa", "Ignore");
    sandbox.declare(
        "app.yaml",
        kept.into_iter().chain([ignored, config_map("plain", "1")]),
    );
    sandbox.converge();

    sandbox.remove("app.yaml");
    sandbox.held("typo", "misspelt");
    sandbox.api().await_gone("ConfigMap/plain");
    sandbox.sync();
    sandbox.api().keeps_value("ignored", "1");
    assert_eq!(sandbox.audit().await_deletes(1)[0].name, "plain");
}
