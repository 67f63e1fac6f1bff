//! The stamp of a Helm hook is keyed, and stays the same for as long as the chart and its values do.

use std::fs;

use serde_json::{Value, json};

use crate::charts::JobRunner;
use crate::support::objects::Manifest;
use crate::support::{Daemon, Sandbox, bare_cluster};

/// What an output in format 1 gives for the chart below: its stamp, and `trueup/checksum` of each hook.
const OLD_STAMP: &str = "f04d51f3";
const OLD_JOB_CHECKSUM: &str =
    "sha256:a71167613e58d0cb889b00aff3d4be3133b6dda39048b3d103e386e689577bee";
const OLD_POD_CHECKSUM: &str =
    "sha256:835d154f31efe1d5975625c9c499f79a0d4325371c1a43c1b6086499adb16d95";

const JOB_STAMP: &str = "/spec/template/metadata/annotations/trueup~1render";
const POD_STAMP: &str = "/spec/containers/0/env/0/value";

/// A sandbox with a Job hook and a Pod hook. The release's namespace is `default`, so the stamp is the same in all.
fn with_chart() -> Sandbox {
    let node = Sandbox::attached_to(bare_cluster());
    node.api().apply(
        &json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default"}}),
    );
    write_chart(&node);
    node
}

fn write_chart(node: &Sandbox) {
    node.write(
        "s/Chart.yaml",
        "apiVersion: v2\nname: shop\nversion: 1.0.0\n",
    );
    node.write("s/values.yaml", "password: hunter2\n");
    node.write(
        "s/templates/job.yaml",
        job().with("/metadata/namespace", "${NAMESPACE}"),
    );
    node.write(
        "s/templates/pod.yaml",
        pod().with("/metadata/namespace", "${NAMESPACE}"),
    );
    node.write("s/trueup.yaml", "substitute: true");
    node.configure(json!({"vars": {"NAMESPACE": node.namespace}}));
}

fn pod() -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": "seed", "annotations": {"helm.sh/hook": "post-install"}},
        "spec": {"restartPolicy": "Never", "containers": [{"name": "c", "image": "i"}]},
    })
}

fn job() -> Value {
    json!({
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": "migrate", "annotations": {"helm.sh/hook": "post-install"}},
        "spec": {"template": {"spec": pod()["spec"]}},
    })
}

/// The uid and the stamp of each hook.
fn hooks(node: &Sandbox) -> [(String, Value); 2] {
    let api = node.api();
    [("Job/migrate", JOB_STAMP), ("Pod/seed", POD_STAMP)].map(|(id, stamp)| {
        let object = api.await_present(id);
        (
            object["metadata"]["uid"].to_string(),
            object.pointer(stamp).unwrap().clone(),
        )
    })
}

fn launch_and_end_hooks(node: &Sandbox) -> Daemon {
    let _runner = JobRunner::start(node);
    let daemon = node.start();
    node.stack_in_state("s", "ready");
    daemon
}

#[test]
fn the_stamp_is_keyed_and_outlasts_the_state_directory_and_a_change_of_leader() {
    let (node, stranger) = (with_chart(), with_chart());
    node.configure(json!({"leaderElection": {"enabled": true}}));
    let daemon = launch_and_end_hooks(&node);
    let first = hooks(&node);
    launch_and_end_hooks(&stranger).stop();
    for (ours, theirs) in first.iter().zip(hooks(&stranger)) {
        assert!(ours.1 != theirs.1 && ours.1 != OLD_STAMP, "{ours:?}");
    }
    for (id, old) in [
        ("Job/migrate", OLD_JOB_CHECKSUM),
        ("Pod/seed", OLD_POD_CHECKSUM),
    ] {
        assert_ne!(
            node.api()
                .field(id, "/metadata/annotations/trueup~1checksum"),
            old
        );
    }
    assert!(
        !node
            .run(&["render"])
            .succeeds()
            .says("trueup/render")
            .text()
            .contains(OLD_STAMP)
    );

    daemon.stop();
    fs::remove_dir_all(&node.state_dir).unwrap();
    node.run(&["diff"]).succeeds();
    let daemon = node.launch();
    assert_eq!(hooks(&node), first);

    let standby = Sandbox::attached_to(bare_cluster());
    write_chart(&standby);
    let same = json!({"name": node.name, "leaderElection": {"enabled": true}, "vars": {"NAMESPACE": node.namespace}});
    let _standby = standby.configure(same).start();
    standby.status_when("it stands by", |status| status["role"] == "standby");
    daemon.stop();
    standby.status_when("it leads", |status| status["role"] == "leader");
    standby.converge();
    assert_eq!(hooks(&node), first);
    assert_eq!(node.audit().deletes(), []);
}

#[test]
fn an_install_hook_of_the_first_release_does_not_run_again() {
    let node = with_chart();
    let old_job = job().with(JOB_STAMP, OLD_STAMP);
    let mut old_pod = pod().with("/metadata/annotations/trueup~1recreate", "true");
    old_pod["spec"]["containers"][0]["env"] =
        json!([{"name": "TRUEUP_RENDER", "value": OLD_STAMP}]);
    for (mut hook, checksum, file) in [
        (old_job, OLD_JOB_CHECKSUM, "job"),
        (old_pod, OLD_POD_CHECKSUM, "pod"),
    ] {
        hook["metadata"]["labels"] = json!({"trueup/owner": node.name});
        let annotations = &mut hook["metadata"]["annotations"];
        annotations["trueup/checksum"] = checksum.into();
        annotations["trueup/stack"] = "s".into();
        annotations["trueup/source"] =
            json!(node.manifests.join(format!("s/templates/{file}.yaml")));
        annotations["trueup/wave"] = "100000".into();
        node.api().apply_as(&format!("trueup:{}", node.name), &hook);
    }
    let old = hooks(&node);
    node.run(&["diff"]).succeeds();
    let daemon = node.launch();
    let _daemon = node.restart(daemon);
    node.converge();
    assert_eq!(hooks(&node), old);

    let _runner = JobRunner::start(&node);
    node.stack_in_state("s", "ready");
    node.write("s/values.yaml", "password: hunter3\n");
    node.deletes_nothing();
    assert_eq!(hooks(&node), old);
}
