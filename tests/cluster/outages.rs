//! An apiserver that is late, restarts, hangs, throttles, is replaced, or wants other credentials.

use std::fs;
use std::time::Instant;

use rustix::process::{Pid, kill_process};
use serde_json::{Value, json};

use crate::support::objects::*;
use crate::support::{Api, Sandbox, Signal, bare_cluster, eventually, mentions};

fn is_unreachable(status: &Value) -> bool {
    status["apiserver"]["reachable"] == false && status["converged"] == false
}

// Hazard: watch too old.
#[test]
fn an_attached_daemon_outlasts_a_hang_a_restart_and_a_wholly_new_cluster() {
    let host = Sandbox::embedded();
    let plane = host.start();
    let (sandbox, late) = (Sandbox::attached_to(&host), Sandbox::attached_to(&host));
    let widgets = Widgets::of(&sandbox.name);
    let api = || host.api().in_namespace(&sandbox.namespace);
    let secret = object("v1", "Secret", "login").with("/stringData/pin", "1");
    let once = job("once", "app:1").with("/spec/ttlSecondsAfterFinished", 0);
    let widget = widgets.widget("v1", "w", 1);
    sandbox.declare(
        "base.yaml",
        [
            namespace(&sandbox.namespace),
            widgets.definition(&["v1"]),
            widget,
            secret,
            once,
        ],
    );
    let declare = |value| {
        sandbox.declare(
            "app.yaml",
            [config_map("edited", value), config_map("lost", "1")],
        )
    };
    declare("1");
    let daemon = sandbox.launch();

    // Frozen, the server accepts connections and answers nothing.
    let frozen = Pid::from_raw(plane.signal_child("kube-apiserver", Signal::STOP) as i32).unwrap();
    declare("2");
    sandbox.status_when("a request has met its deadline", is_unreachable);
    let _ = kill_process(frozen, Signal::CONT);
    sandbox.status_when("it has converged", |status| status["converged"] == true);
    assert_eq!(api().value("edited"), "2");

    // The daemon is frozen so that it misses the events.
    let audit = sandbox.audit().starting_now();
    daemon.signal(Signal::STOP);
    let killed = plane.signal_child("kube-apiserver", Signal::KILL);
    eventually("it is back", || {
        plane
            .child_pid("kube-apiserver")
            .is_some_and(|pid| pid != killed)
            && api().is_ready()
    });
    api().delete("ConfigMap/lost");
    daemon.signal(Signal::CONT);
    api().await_value("lost", "1");
    sandbox.converge();
    audit.await_written(&["lost"]);

    // New keys too, in a kubeconfig that is absent for a while.
    plane.kill();
    sandbox.status_when("the outage is reported", is_unreachable);
    fs::remove_dir_all(&host.state_dir).unwrap();
    late.declare(
        "late.yaml",
        [config_map("late", "1").with("/metadata/namespace", &*sandbox.namespace)],
    );
    let _late = late.start();
    late.status_when("a daemon that starts now waits", is_unreachable);
    let audit = audit.starting_now();
    let _plane = host.start();
    api().await_value("late", "1");
    sandbox.status_when("it has converged", |status| status["converged"] == true);
    assert_eq!(api().value("edited"), "2");
    for object in [&*widgets.id("w"), "Secret/login", "Job/once"] {
        assert!(api().exists(object), "{object}");
    }
    assert!(
        audit.requests().len() < 150,
        "no hot loop: {:#?}",
        audit.requests()
    );
    assert_eq!(sandbox.audit().deletes(), []);
}

/// Makes an account with an admin's rights, and saves a kubeconfig with its token. Unlike the admin's
/// certificate, it can be revoked and throttled.
fn log_in(sandbox: &Sandbox, account: &str) {
    let api = sandbox.api();
    api.create(&object("v1", "ServiceAccount", account));
    let binding = object(
        "rbac.authorization.k8s.io/v1",
        "ClusterRoleBinding",
        &format!("{}-{account}", sandbox.name),
    )
    .with(
        "/roleRef",
        json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"}),
    )
    .with("/subjects", json!([{"kind": "ServiceAccount", "namespace": sandbox.namespace, "name": account}]));
    api.create(&binding);
    let path = format!("{}/token", api.path(&format!("ServiceAccount/{account}")));
    let request =
        json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest", "spec": {}});
    let token = api.send("POST", &path, &request).succeeds()["status"]["token"].take();
    let as_account = Api::with_token(&sandbox.kubeconfig, token.as_str().unwrap());
    eventually("the binding counts", || {
        as_account.send("GET", "/api/v1/nodes", &Value::Null).code == 200
    });

    let admin: Value =
        serde_yaml::from_str(&fs::read_to_string(&sandbox.kubeconfig).unwrap()).unwrap();
    let file = sandbox.write(
        sandbox.root.join("kubeconfig"),
        admin.with("/users/0/user", json!({"token": token})),
    );
    sandbox.configure(json!({"kubeconfig": file}));
}

#[test]
fn a_rotated_kubeconfig_is_picked_up_without_a_restart() {
    let sandbox = Sandbox::attached_to(bare_cluster());
    log_in(&sandbox, "old");
    sandbox.declare("app.yaml", [config_map("a", "1")]);
    let _daemon = sandbox.launch();
    let api = sandbox.api();

    log_in(&sandbox, "new");
    api.delete("ServiceAccount/old");
    api.delete(&format!("ClusterRoleBinding/{}-old", sandbox.name));
    sandbox.declare("app.yaml", [config_map("a", "2")]);
    api.await_value("a", "2");
    api.edit_value("a", "drifted");
    api.await_value("a", "2");
    assert!(
        sandbox
            .audit()
            .writes()
            .last()
            .unwrap()
            .user
            .ends_with(":new")
    );
}

#[test]
fn a_throttled_daemon_slows_down_and_converges() {
    let sandbox = Sandbox::attached_to(bare_cluster());
    log_in(&sandbox, "slow");
    sandbox.declare("app.yaml", config_maps("a", 60, "1"));
    let _daemon = sandbox.launch();

    // A level with no share serves one request at a time, and answers the rest with 429.
    let (api, version) = (sandbox.api(), "flowcontrol.apiserver.k8s.io/v1");
    let limited = json!({"nominalConcurrencyShares": 0, "borrowingLimitPercent": 0, "limitResponse": {"type": "Reject"}});
    let level = object(version, "PriorityLevelConfiguration", &sandbox.name);
    api.create(&level.with("/spec", json!({"type": "Limited", "limited": limited})));
    let all = json!({"verbs": ["*"], "apiGroups": ["*"], "resources": ["*"], "namespaces": ["*"], "clusterScope": true});
    let subject = json!({"kind": "ServiceAccount", "serviceAccount": {"namespace": sandbox.namespace, "name": "slow"}});
    let spec = json!({
        "priorityLevelConfiguration": {"name": sandbox.name}, "matchingPrecedence": 100,
        "rules": [{"subjects": [subject], "resourceRules": [all]}],
    });
    api.create(&object(version, "FlowSchema", &sandbox.name).with("/spec", spec));
    api.await_field(
        &format!("FlowSchema/{}", sandbox.name),
        "/status/conditions/0/status",
        "False",
    );

    let (audit, start) = (sandbox.audit().starting_now(), Instant::now());
    sandbox.declare("app.yaml", config_maps("a", 60, "2"));
    sandbox.declare("new.yaml", [service("web")]);
    sandbox.status_when("it says why it is slow", |status| {
        mentions(&status["notices"], "throttling")
    });
    eventually("all is applied", || {
        assert!(sandbox.stack("app")["state"] != "failed");
        api.list("ConfigMap")
            .iter()
            .all(|it| it["data"]["value"] == "2")
            && api.exists("Service/web")
    });
    let refused = audit
        .requests()
        .iter()
        .filter(|request| request.code == 429)
        .count() as u64;
    assert!(
        (1..=30 * (start.elapsed().as_secs() + 1)).contains(&refused),
        "{refused} requests were refused"
    );
    assert_eq!(audit.deletes(), []);
}
