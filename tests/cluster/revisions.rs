//! History, rollback and pauses.

use std::fs;
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::objects::*;
use crate::support::{Sandbox, bare_cluster, each, mentions, throughout};

const IMAGE: &str = "/spec/template/spec/containers/0/image";

fn history(sandbox: &Sandbox, stack: &str) -> Vec<Value> {
    let mut revisions: Vec<_> = each(
        &sandbox
            .run(&["history", stack, "-o", "json"])
            .succeeds()
            .json(),
    )
    .cloned()
    .collect();
    revisions.sort_by_key(|revision| revision["revision"].as_u64());
    revisions
}

#[test]
fn history_keeps_the_last_ten_revisions_and_says_what_each_changed() {
    let sandbox = Sandbox::attached();
    sandbox.declare("app.yaml", [config_map("a", "1"), config_map("old", "1")]);
    let daemon = sandbox.launch();
    for value in 2..=11 {
        sandbox.declare(
            "app.yaml",
            [config_map("a", &value.to_string()), config_map("old", "1")],
        );
        sandbox.converge();
    }
    sandbox.declare("app.yaml", [config_map("a", "12"), config_map("new", "1")]);
    sandbox.converge();
    // Neither a comment nor a fault makes a revision.
    let text = fs::read_to_string(sandbox.manifests.join("app.yaml")).unwrap();
    for addition in ["---\nkind: [\n", "# A remark.\n"] {
        sandbox.write("app.yaml", text.clone() + addition);
        sandbox.sync();
    }

    let revisions = history(&sandbox, "app");
    assert_eq!(
        revisions
            .iter()
            .map(|it| it["revision"].clone())
            .collect::<Vec<_>>(),
        (3..=12).collect::<Vec<_>>()
    );
    let named = |name| json!([format!("ConfigMap/{}/{name}", sandbox.namespace)]);
    assert_eq!(
        ["added", "changed", "removed"].map(|list| revisions[9][list].clone()),
        ["new", "a", "old"].map(named)
    );
    sandbox.run(&["rollback", "app", "13"]).exits(1);
    sandbox.run(&["rollback", "app", "3"]).succeeds();
    sandbox.api().await_value("a", "3");
    daemon.stop();
    assert_eq!(history(&sandbox, "app").len(), 10);
}

#[test]
fn a_rollback_holds_across_a_restart_until_the_files_change_and_destroys_nothing() {
    let sandbox = Sandbox::attached();
    let (api, widgets) = (sandbox.api(), Widgets::of(&sandbox.name));
    sandbox.declare(
        "app.yaml",
        [
            config_map("a", "1"),
            job("task", "app:1"),
            widgets.definition(&["v1"]),
        ],
    );
    let daemon = sandbox.launch();
    sandbox.run(&["rollback", "app"]).exits(1);
    let second = |value| {
        [
            config_map("a", value),
            config_map("new", "2"),
            job("task", "app:2"),
            widgets.definition(&["v2", "v1"]),
        ]
    };
    sandbox.declare("app.yaml", second("2"));
    sandbox.converge();
    let (audit, file) = (
        sandbox.audit().starting_now(),
        fs::read(sandbox.manifests.join("app.yaml")).unwrap(),
    );

    sandbox.run(&["rollback", "app"]).succeeds();
    api.await_value("a", "1");
    daemon.kill();
    let _daemon = sandbox.start();
    assert_eq!(sandbox.stack_in_state("app", "rolledBack")["revision"], 1);
    assert_eq!(sandbox.sync()["converged"], false);
    api.edit_value("a", "drifted");
    api.await_value("a", "1");
    api.keeps_value("new", "2");
    assert_eq!(audit.deletes(), []);
    assert_eq!(api.field("Job/task", IMAGE), "app:2");
    assert_eq!(
        each(&api.field(&widgets.definition_id(), "/spec/versions")).count(),
        2
    );
    assert_eq!(fs::read(sandbox.manifests.join("app.yaml")).unwrap(), file);

    sandbox.declare("app.yaml", second("3"));
    sandbox.converge();
    assert_eq!(api.value("a"), "3");
}

#[test]
fn an_edit_that_never_turns_healthy_is_rolled_back_and_not_tried_again() {
    let sandbox = Sandbox::attached_to(bare_cluster());
    let api = sandbox.api();
    sandbox.write("shop/trueup.yaml", "rollback: true\nhealthTimeout: 1s\n");
    sandbox.declare("shop/web.yaml", [deployment("web", "good:1")]);
    let daemon = sandbox.launch();
    api.roll_out("Deployment/web");
    sandbox.stack_in_state("shop", "ready");

    // The memory of what was healthy has to outlast a restart too.
    daemon.stop();
    sandbox.declare("shop/web.yaml", [deployment("web", "bad:2")]);
    let audit = sandbox.audit().starting_now();
    let daemon = sandbox.start();
    sandbox.stack_in_state("shop", "rolledBack");
    api.await_field("Deployment/web", IMAGE, "good:1");
    sandbox
        .run(&["status"])
        .exits(1)
        .says("rolled back from revision 2 to 1")
        .says("not healthy within 1s");
    assert!(mentions(&sandbox.stack("shop")["note"], "Deployment"));

    let _daemon = sandbox.restart(daemon);
    sandbox.stack_in_state("shop", "rolledBack");
    sandbox.stays_quiet();
    audit.await_written(&["web", "web"]);

    sandbox.write("shop/trueup.yaml", "rollback: true\nhealthTimeout: 1h\n");
    sandbox.declare("shop/web.yaml", [deployment("web", "good:3")]);
    api.await_field("Deployment/web", IMAGE, "good:3");
    api.roll_out("Deployment/web");
    sandbox.stack_in_state("shop", "ready");

    // A plain rollback passes over the revision that was rejected.
    let rejected: Vec<_> = history(&sandbox, "shop")
        .iter()
        .map(|it| it["rejected"] == true)
        .collect();
    assert_eq!(rejected, [false, true, false]);
    sandbox.run(&["rollback", "shop"]).succeeds();
    api.await_field("Deployment/web", IMAGE, "good:1");
}

#[test]
fn with_no_node_to_run_on_an_edit_is_not_rolled_back() {
    let sandbox = Sandbox::attached();
    sandbox.write("shop/trueup.yaml", "rollback: true\nhealthTimeout: 1s\n");
    sandbox.declare("shop/web.yaml", [config_map("a", "1")]);
    let _daemon = sandbox.launch();
    sandbox.stack_in_state("shop", "ready");
    sandbox.declare(
        "shop/web.yaml",
        [config_map("a", "2"), deployment("web", "app:1")],
    );
    sandbox.converge();
    throughout(Duration::from_millis(1600), "the edit stands", || {
        sandbox.api().value("a") == "2"
    });
}

#[test]
fn a_pause_stops_one_stack_s_writes_across_a_restart_until_it_is_resumed() {
    let sandbox = Sandbox::attached();
    let api = sandbox.api();
    sandbox.declare(
        "shop.yaml",
        ["edited", "drifted", "dropped"].map(|name| config_map(name, "1")),
    );
    sandbox.declare("other.yaml", [config_map("other", "1")]);
    let daemon = sandbox.launch();
    sandbox.run(&["pause", "shpo"]).exits(1).says("shop");
    sandbox
        .run(&["pause", "shop", "--reason", "changing a belt"])
        .succeeds();
    sandbox.run(&["status"]).succeeds();

    let audit = sandbox.audit().starting_now();
    api.edit_value("drifted", "2");
    sandbox.declare(
        "shop.yaml",
        [config_map("edited", "2"), config_map("drifted", "1")],
    );
    sandbox.declare("other.yaml", [config_map("other", "2")]);
    api.await_value("other", "2");
    assert_eq!(sandbox.sync()["converged"], false);
    let _daemon = sandbox.restart(daemon);
    sandbox.stack_in_state("shop", "paused");
    sandbox.run(&["sync"]).exits(1).says("changing a belt");
    api.keeps_value("drifted", "2");
    audit.await_written(&["other"]);

    sandbox.run(&["resume", "shop"]).succeeds();
    api.await_value("edited", "2");
    api.await_value("drifted", "1");
    api.await_gone("ConfigMap/dropped");
}

#[test]
fn a_pause_of_everything_ends_by_itself() {
    let sandbox = Sandbox::attached();
    sandbox.declare("app.yaml", [config_map("a", "1")]);
    let daemon = sandbox.launch();
    let asked = std::time::Instant::now();
    sandbox.run(&["pause", "--for", "3s"]).succeeds();
    daemon.kill();
    sandbox.declare("new.yaml", [config_map("new", "1")]);
    let _daemon = sandbox.start();
    sandbox.api().await_value("new", "1");
    // The stored end is in whole seconds.
    assert!(asked.elapsed() >= Duration::from_secs(2));
    assert_eq!(sandbox.converge()["paused"], Value::Null);
}
