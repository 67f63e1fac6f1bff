//! Edits of the config while the daemon runs.

use std::fs;

use serde_json::{Value, json};

use crate::support::{Sandbox, eventually};

fn has_service(status: &Value, name: &str) -> bool {
    status["services"]
        .as_array()
        .unwrap()
        .iter()
        .any(|it| it["name"] == name && it["state"] == "ready")
}

#[test]
fn edits_and_new_drop_ins_take_effect_with_no_restart() {
    let sandbox = Sandbox::attached();
    sandbox.configure(json!({"vars": {"SITE": "north"}}));
    sandbox.write("app/trueup.yaml", "substitute: true");
    sandbox.write("app/map.yaml", sandbox.config_map("a", "${SITE}"));
    let _daemon = sandbox.start();
    assert!(!has_service(&sandbox.converge(), "token-invalidator"));
    let value = || sandbox.api().object("ConfigMap/a")["data"]["value"].clone();

    sandbox.configure(json!({"vars": {"SITE": "south"}}));
    eventually("the edit is seen unasked", || value() == "south");
    let drop_in = sandbox.write(
        sandbox.root.join("config.d/10-site.yaml"),
        "vars: {SITE: east}",
    );
    eventually("the new folder is seen", || value() == "east");
    fs::write(drop_in, "vars: {SITE: west}").unwrap();
    let status = sandbox.converge();
    assert_eq!(
        value(),
        "west",
        "`status --wait` answered for the config before"
    );
    assert!(
        status["services"]
            .as_array()
            .unwrap()
            .iter()
            .all(|service| service["restarts"] == 0)
    );
}

#[test]
fn a_bad_edit_keeps_the_running_config_and_shows_in_the_status() {
    let sandbox = Sandbox::attached();
    sandbox.write("app.yaml", sandbox.config_map("a", "1"));
    let _daemon = sandbox.start();
    sandbox.converge();

    sandbox.configure(json!({"prun": {"delay": "1s"}, "directories": []}));
    sandbox.status_when("the edit is rejected", |status| {
        status["converged"] == false
    });
    sandbox
        .run(&["status"])
        .exits(1)
        .says("config.yaml:")
        .says("Did you mean `prune`?");
    sandbox.write("app.yaml", sandbox.config_map("a", "2"));
    eventually("the old directories still count", || {
        sandbox.api().object("ConfigMap/a")["data"]["value"] == "2"
    });

    fs::write(
        &sandbox.config_file,
        format!("stateDir: {}\nvars: [", sandbox.state_dir.display()),
    )
    .unwrap();
    sandbox.run(&["sync"]).exits(1).says("YAML");

    sandbox.configure(json!({"prun": null, "directories": [sandbox.manifests], "name": "other"}));
    sandbox
        .run(&["sync"])
        .exits(1)
        .says("`name`")
        .says("Restart trueup");
    sandbox.configure(json!({"name": sandbox.name}));
    sandbox.status_when("undoing the edit clears the notice", |status| {
        status["converged"] == true
    });
}

#[test]
fn an_edit_restarts_only_the_services_that_it_concerns() {
    let sandbox = Sandbox::embedded();
    let policy =
        |level| format!("apiVersion: audit.k8s.io/v1\nkind: Policy\nrules: [{{level: {level}}}]\n");
    let file = sandbox.write(sandbox.root.join("policy.yaml"), policy("None"));
    let apiserver_config = json!({"enabled": true, "auditPolicyFile": file});
    sandbox.configure(
        json!({"controlPlane": {"extraArgs": null}, "components": {"apiserverConfig": apiserver_config}}),
    );
    let daemon = sandbox.start();
    sandbox.converge();
    let pids = || ["etcd", "kube-apiserver"].map(|program| daemon.child_pid(program));
    let first = pids();

    sandbox.configure(json!({"components": {"tokenInvalidator": {"enabled": true}}}));
    sandbox.status_when("the token invalidator runs", |status| {
        has_service(status, "token-invalidator")
    });
    sandbox.configure(json!({"components": {"tokenInvalidator": null}}));
    sandbox.status_when("it is gone again", |status| {
        !status["services"].to_string().contains("token")
    });
    assert_eq!(pids(), first);

    fs::write(file, policy("Metadata")).unwrap();
    let audit_log = sandbox.state_dir.join("audit/audit.log");
    eventually("the new policy is in force", || {
        audit_log.metadata().is_ok_and(|log| log.len() > 0)
    });
    assert_eq!(pids()[0], first[0]);
    assert_ne!(pids()[1], first[1]);
}
