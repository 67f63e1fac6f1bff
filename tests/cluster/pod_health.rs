//! Health from pods and nodes, where the test plays the kubelet.

use std::sync::LazyLock;
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::objects::*;
use crate::support::{
    Daemon, MOMENT, Sandbox, bare_cluster, each, eventually, mentions, throughout,
};

/// A cluster with controllers and a Node, which stays as it is although no kubelet reports.
fn cluster_with_a_node() -> &'static Sandbox {
    static CLUSTER: LazyLock<(Sandbox, Daemon)> = LazyLock::new(|| {
        let sandbox = Sandbox::embedded();
        sandbox.configure(json!({"controlPlane": {
            "controllerManager": {"enabled": true},
            "extraArgs": {"controllerManager": ["--controllers=*,-node-lifecycle-controller"]},
        }}));
        let daemon = sandbox.start();
        sandbox.api().create(&object("v1", "Node", "edge"));
        (sandbox, daemon)
    });
    &CLUSTER.0
}

fn ready(is_ready: bool) -> Value {
    json!([{"type": "Ready", "status": if is_ready { "True" } else { "False" }}])
}

#[test]
fn a_stateful_set_s_stuck_pod_is_replaced_after_a_rollback_as_after_a_fix() {
    let sandbox = Sandbox::attached_to(cluster_with_a_node());
    let api = sandbox.api();
    let declare = |stack: &str, image| {
        sandbox.declare(
            format!("{stack}/db.yaml"),
            [workload("StatefulSet", stack, image)],
        );
    };
    let runs = |pod: &str, image: &str| {
        api.await_field(&format!("Pod/{pod}"), "/spec/containers/0/image", image);
    };
    sandbox.write("back/trueup.yaml", "rollback: true\nhealthTimeout: 5s\n");
    declare("back", "db:1");
    declare("fixed", "db:1");
    let _daemon = sandbox.launch();
    eventually("both run", || {
        api.run_pods();
        sandbox.status()["healthy"] == true
    });

    declare("back", "broken:2");
    declare("fixed", "broken:2");
    runs("back-0", "broken:2");
    runs("fixed-0", "broken:2");
    declare("fixed", "db:3");
    runs("fixed-0", "db:3");
    sandbox.stack_in_state("back", "rolledBack");
    runs("back-0", "db:1");
    sandbox.sync();
    let deletes = sandbox.audit().await_deletes(2);
    assert!(deletes.iter().all(|delete| delete.resource == "pods"));
}

#[test]
fn a_container_that_restarts_on_probation_undoes_its_revision_and_the_story_says_how_it_ended() {
    let sandbox = Sandbox::attached_to(cluster_with_a_node());
    let api = sandbox.api();
    sandbox.write("shop/trueup.yaml", "rollback: true\nhealthTimeout: 1h\n");
    let roll_out = |image: &str| {
        sandbox.declare("shop/web.yaml", [deployment("web", image)]);
        api.await_field("Deployment/web", &format!("{CONTAINER}/image"), image);
        eventually("it is rolled out", || {
            api.run_pods();
            sandbox.sync()["healthy"] == true && api.list("Pod").len() == 1
        });
    };
    let _daemon = sandbox.start();
    roll_out("good:1");
    roll_out("leaky:2");

    let pod = api.list("Pod")[0]["metadata"]["name"]
        .as_str()
        .unwrap()
        .to_owned();
    let container = json!({
        "name": "main", "image": "leaky:2", "imageID": "", "ready": true, "restartCount": 1,
        "state": {"running": {}},
        "lastState": {"terminated": {"exitCode": 137, "reason": "OOMKilled", "message": "hunter2"}},
    });
    api.set_status(
        &format!("Pod/{pod}"),
        &json!({"containerStatuses": [container]}),
    );
    let stack = sandbox.stack_in_state("shop", "rolledBack");
    for part in [&pod, "OOMKilled", "leaky:2", "exit code 137", "1 restart"] {
        assert!(mentions(&stack["note"], part), "{stack}");
    }
    assert!(!mentions(&stack, "hunter2"));
    api.await_field("Deployment/web", &format!("{CONTAINER}/image"), "good:1");
    let history = sandbox.run(&["history", "shop", "-o", "json"]).json();
    let crashed = each(&history).find(|it| it["rejected"] == true).unwrap();
    assert_eq!(crashed["healthy"], false);
}

#[test]
fn a_node_from_an_earlier_boot_or_out_of_order_is_shown_and_no_revision_is_blamed() {
    let sandbox = Sandbox::embedded();
    sandbox.write("shop/trueup.yaml", "rollback: true\nhealthTimeout: 1s\n");
    let daemon = sandbox.start();
    let api = sandbox.api();
    let name = rustix::system::uname()
        .nodename()
        .to_string_lossy()
        .to_lowercase();
    let node = format!("Node/{name}");
    api.create(&object("v1", "Node", &name));
    let report = |boot: &str, conditions: Value| {
        api.set_status(
            &node,
            &json!({"nodeInfo": {"bootID": boot}, "conditions": conditions}),
        );
    };
    let shows =
        |words: &str| sandbox.status_when(words, |status| mentions(&status["notices"], words));
    let this_boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap();
    let this_boot = this_boot.trim();
    report(this_boot, ready(true));
    sandbox.declare("shop/web.yaml", [deployment("web", "app:1")]);
    sandbox.declare("agent.yaml", [workload("DaemonSet", "agent", "app:1")]);
    api.roll_out("Deployment/web");
    api.await_present("DaemonSet/agent");
    api.set_status("DaemonSet/agent", &json!({"observedGeneration": 1}));
    sandbox
        .run(&["status", "--healthy", "--wait", "60s"])
        .succeeds();

    report("an-earlier-boot", ready(true));
    let _daemon = sandbox.restart(daemon);
    sandbox.converge();
    sandbox
        .run(&["status", "--healthy", "--wait", "1s"])
        .exits(1)
        .says("has not reported since this machine started");
    report(this_boot, ready(false));
    shows("is not Ready");
    for stack in ["shop", "agent"] {
        assert_eq!(sandbox.stack(stack)["state"], "progressing");
    }

    let short_of_disk = json!([ready(true)[0], {"type": "DiskPressure", "status": "True"}]);
    report(this_boot, short_of_disk);
    shows("short of disk");
    sandbox.declare("shop/web.yaml", [deployment("web", "app:2")]);
    sandbox.converge();
    throughout(Duration::from_secs(1) + MOMENT, "the edit stands", || {
        sandbox.stack("shop")["state"] == "progressing"
    });
    report(this_boot, ready(true));
    sandbox.stack_in_state("shop", "rolledBack");
}

#[test]
fn a_claim_that_waits_for_its_consumer_and_a_suspended_job_block_nothing() {
    let sandbox = Sandbox::attached_to(bare_cluster());
    let api = sandbox.api();
    let class = object("storage.k8s.io/v1", "StorageClass", &sandbox.name)
        .with("/provisioner", "example.test/local")
        .with("/volumeBindingMode", "WaitForFirstConsumer");
    let data = claim("data").with("/spec/storageClassName", &*sandbox.name);
    let later = job("later", "app:1").with("/spec/suspend", true);
    sandbox.declare("base.yaml", [class, data, later]);
    sandbox.declare("unbound.yaml", [claim("unbound")]);
    sandbox.write("app/trueup.yaml", "dependsOn: [base]\n");
    sandbox.declare("app/app.yaml", [config_map("app", "1")]);
    let _daemon = sandbox.launch();
    assert_eq!(api.value("app"), "1");
    assert_eq!(sandbox.stack("unbound")["state"], "progressing");

    // Once a pod needs the volume, it has to come.
    let chosen =
        json!({"metadata": {"annotations": {"volume.kubernetes.io/selected-node": "edge"}}});
    api.patch("PersistentVolumeClaim/data", "kube-scheduler", &chosen);
    sandbox.stack_in_state("base", "progressing");
}
