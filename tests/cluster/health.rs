//! Health, which is apart from sync, and the order that waits for it.

use serde_json::{Value, json};

use crate::support::objects::*;
use crate::support::{MOMENT, Sandbox, bare_cluster, eventually, mentions, throughout};

#[test]
fn with_no_nodes_a_workload_is_converged_but_not_healthy_and_the_status_says_why() {
    let sandbox = Sandbox::attached();
    sandbox.declare("web.yaml", [deployment("web", "app:1")]);
    sandbox.declare("agent.yaml", [workload("DaemonSet", "agent", "app:1")]);
    let _daemon = sandbox.launch();
    sandbox.status_when("the replicas are counted", |status| {
        mentions(&status["stacks"], "0 of 1")
    });
    sandbox.run(&["status"]).succeeds().says("no nodes");
    sandbox.run(&["status", "--healthy"]).exits(1);

    eventually("the Deployment is ready", || {
        sandbox.api().run_pods();
        sandbox.stack("web")["state"] == "ready"
    });
    // It wants no pods at all, which is not the same as running.
    assert_eq!(sandbox.stack("agent")["state"], "progressing");
}

#[test]
fn health_follows_what_each_kind_reports_without_polling() {
    let sandbox = Sandbox::attached_to(bare_cluster());
    let (api, widgets) = (sandbox.api(), Widgets::of(&sandbox.name));
    let condition = |name, status| json!({"type": name, "status": status, "message": format!("{name} is {status}")});
    let one_ready = json!({
        "observedGeneration": 1, "replicas": 1, "updatedReplicas": 1, "readyReplicas": 1, "availableReplicas": 1,
    });
    let scheduled = json!({
        "observedGeneration": 1, "desiredNumberScheduled": 1, "updatedNumberScheduled": 1, "numberAvailable": 1,
    });
    let time = "2020-01-01T00:00:00Z";
    let complete = json!({
        "startTime": time, "completionTime": time, "succeeded": 1,
        "conditions": [condition("SuccessCriteriaMet", "True"), condition("Complete", "True")],
    });
    let kinds = [
        (deployment("deployment", "app:1"), one_ready.clone()),
        (workload("StatefulSet", "stateful-set", "app:1"), one_ready),
        (workload("DaemonSet", "daemon-set", "app:1"), scheduled),
        (job("job", "app:1"), complete),
        (
            pod("pod"),
            json!({"phase": "Running", "conditions": [condition("Ready", "True")]}),
        ),
        (claim("claim"), json!({"phase": "Bound"})),
    ];
    let stack_of = |object: &Value| object["metadata"]["name"].as_str().unwrap().to_owned();
    api.create(&object("v1", "ServiceAccount", "default"));
    for (object, _) in kinds.iter() {
        sandbox.declare(stack_of(object) + ".yaml", [object.clone()]);
    }
    sandbox.declare(
        "custom.yaml",
        [widgets.definition(&["v1"]), widgets.widget("v1", "w", 1)],
    );
    let _daemon = sandbox.launch();

    for (object, status) in &kinds {
        assert_eq!(
            sandbox.stack(&stack_of(object))["state"],
            "progressing",
            "{object}"
        );
        api.set_status(&api.path_of(object), status);
        sandbox.stack_in_state(&stack_of(object), "ready");
    }
    sandbox
        .run(&["status", "--healthy", "--wait", "60s"])
        .succeeds();

    let audit = sandbox.audit().starting_now();
    let report = |observed: u32, conditions: Value, expected: &str| {
        api.set_status(
            &widgets.id("w"),
            &json!({"observedGeneration": observed, "conditions": conditions}),
        );
        sandbox.status_when(expected, |status| {
            status["healthy"] == false && mentions(status, expected)
        });
    };
    report(1, json!([condition("Ready", "False")]), "Ready is False");
    report(
        1,
        json!([condition("Ready", "True"), condition("Stalled", "True")]),
        "Stalled is True",
    );
    report(0, json!([condition("Ready", "True")]), "has not seen");
    api.set_status(
        "Deployment/deployment",
        &json!({"availableReplicas": 0, "readyReplicas": 0}),
    );
    sandbox.stack_in_state("deployment", "progressing");
    assert_eq!(sandbox.status()["converged"], true);
    assert_eq!(audit.writes(), []);

    let audit = audit.starting_now();
    throughout(MOMENT * 2, "nothing is polled", || {
        audit
            .requests()
            .iter()
            .all(|request| request.is_bookkeeping())
    });
}

#[test]
fn a_stack_waits_for_the_health_of_those_it_depends_on_but_its_repairs_do_not() {
    let sandbox = Sandbox::attached_to(bare_cluster()).anchored();
    let api = sandbox.api();
    sandbox.declare("database.yaml", [deployment("database", "app:1")]);
    sandbox.declare("app/app.yaml", [config_map("app", "1")]);
    sandbox.write("app/trueup.yaml", "dependsOn: [database]\n");
    let daemon = sandbox.start();
    assert_eq!(sandbox.problem("app", "database")["waiting"], true);
    assert!(!api.exists("ConfigMap/app"));
    api.roll_out("Deployment/database");
    api.await_value("app", "1");

    // Both change while the daemon is down, so the old health must not open the gate.
    daemon.stop();
    sandbox.declare("database.yaml", [deployment("database", "app:2")]);
    sandbox.declare("app/app.yaml", [config_map("app", "2")]);
    let _daemon = sandbox.start();
    api.await_field(
        "Deployment/database",
        &format!("{CONTAINER}/image"),
        "app:2",
    );
    api.keeps_value("app", "1");
    api.edit_value("app", "drifted");
    api.await_value("app", "1");
    api.roll_out("Deployment/database");
    api.await_value("app", "2");

    let audit = sandbox.audit().starting_now();
    sandbox.remove("app");
    sandbox.remove("database.yaml");
    api.await_gone("Deployment/database");
    audit.await_written(&["app", "database"]);
}

#[test]
fn a_cycle_or_an_unknown_name_in_depends_on_is_a_fault() {
    let sandbox = Sandbox::attached();
    for (stack, needs) in [("hen", "egg"), ("egg", "hen"), ("lost", "nowhere")] {
        sandbox.declare(format!("{stack}/a.yaml"), [config_map(stack, "1")]);
        sandbox.write(
            format!("{stack}/trueup.yaml"),
            format!("dependsOn: [{needs}]\n"),
        );
    }
    let _daemon = sandbox.start();
    assert!(mentions(&sandbox.problem("hen", "cycle"), "egg"));
    assert_eq!(
        sandbox.problem("lost", "nowhere")["file"],
        "lost/trueup.yaml"
    );
    assert_eq!(sandbox.audit().writes(), []);

    sandbox.remove("egg/trueup.yaml");
    sandbox.declare("nowhere.yaml", []);
    sandbox.converge();
    assert_eq!(sandbox.audit().created("configmaps"), 3);
}

#[test]
fn each_wave_waits_for_the_health_of_the_one_before_and_deletion_runs_backwards() {
    let sandbox = Sandbox::attached_to(bare_cluster()).anchored();
    let api = sandbox.api();
    let declare = |image, value| {
        let last = config_map("last", value).annotated("trueup/wave", "10");
        let first = deployment("first", image).annotated("argocd.argoproj.io/sync-wave", "-1");
        sandbox.declare("app.yaml", [last, deployment("middle", "app:1"), first]);
    };
    declare("app:1", "1");
    let _daemon = sandbox.start();
    let audit = sandbox.audit();
    sandbox.problem("app", "wave -1");
    api.await_present("Deployment/first");
    throughout(MOMENT, "the later waves wait", || {
        audit.written() == ["first"]
    });
    api.roll_out("Deployment/first");
    api.roll_out("Deployment/middle");
    api.await_value("last", "1");

    declare("app:2", "2");
    api.await_field("Deployment/first", &format!("{CONTAINER}/image"), "app:2");
    api.keeps_value("last", "1");
    api.delete("ConfigMap/last");
    api.await_value("last", "1");
    api.roll_out("Deployment/first");
    api.await_value("last", "2");

    let audit = audit.starting_now();
    sandbox.remove("app.yaml");
    api.await_gone("Deployment/first");
    audit.await_written(&["last", "middle", "first"]);
}

#[test]
fn helm_hooks_run_around_the_release_once_a_revision() {
    let sandbox = Sandbox::attached();
    let (api, audit) = (sandbox.api(), sandbox.audit());
    let hook = |name, when| job(name, "app:1").annotated("helm.sh/hook", when);
    sandbox.write(
        "chart/Chart.yaml",
        "apiVersion: v2\nname: chart\nversion: 1.0.0\n",
    );
    let hooks = [
        hook("before", "pre-install,pre-upgrade"),
        hook("after", "post-install,post-upgrade"),
    ];
    sandbox.declare("chart/templates/hooks.yaml", hooks);
    let release = |value| {
        sandbox.declare(
            "chart/templates/release.yaml",
            [config_map("release", value)],
        );
        let audit = audit.starting_now();
        move || {
            audit
                .writes()
                .into_iter()
                .filter(|write| write.code < 300 && write.verb != "delete")
                .map(|write| write.name)
                .collect::<Vec<_>>()
        }
    };
    let run_to_the_end = |value: &str| {
        eventually("the release is out", || {
            api.run_pods();
            api.value("release") == value && sandbox.status()["healthy"] == true
        })
    };
    let written = release("1");
    let daemon = sandbox.start();
    run_to_the_end("1");
    let _daemon = sandbox.restart(daemon);
    sandbox.converge();
    assert_eq!(written(), ["before", "release", "after"]);

    let written = release("2");
    run_to_the_end("2");
    assert_eq!(written(), ["before", "release", "after"]);
}
