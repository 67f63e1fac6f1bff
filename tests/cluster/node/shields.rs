//! A pod that takes all the memory or process ids that it can get harms only itself.

use serde_json::{Value, json};

use super::processes::containers;
use super::{await_notice, declare, in_pod, pod_spec, workload};
use crate::support::{Hardware, TestHost, each, eventually};

const HARDWARE: Hardware = Hardware {
    disk_mib: 1024,
    memory_mib: 1400,
    process_ids: 1500,
};
/// It holds more than the kubelet's margin for evictions, and is the largest process that the kernel could kill.
const BYSTANDER: &str =
    "dd if=/dev/zero bs=200M count=1 | (head -c 1; touch /tmp/full; sleep 9999)";

#[test]
#[ignore = "needs root, and containerd and the other packages of .ci/run"]
fn a_pod_with_no_limits_suffers_alone_for_its_greed() {
    let host = TestHost::boot_with(HARDWARE);
    declare(
        &host,
        "bystander",
        &[workload("Deployment", "bystander", pod_spec(BYSTANDER))],
    );
    host.start();
    host.await_health();
    in_pod(&host, "deploy/bystander", "test -e /tmp/full");
    let servers = || TestHost::PROCESSES.map(|server| host.pid_of(server));
    let before = (servers(), containers(&host));
    let all_else_works = |greed: &str| {
        // A new pod needs memory, process ids, and a Node with no taint.
        let name = format!("after-{greed}");
        declare(
            &host,
            &name,
            &[workload("Deployment", &name, pod_spec("sleep 9999"))],
        );
        in_pod(&host, &format!("deploy/{name}"), "true");
        assert_eq!(servers(), before.0, "{greed}");
        assert!(containers(&host).is_superset(&before.1), "{greed}");
    };

    let mut pod = pod_spec("dd if=/dev/zero of=/memory/hoard bs=1M; sleep 9999");
    pod["volumes"] = json!([{"name": "memory", "emptyDir": {"medium": "Memory"}}]);
    pod["containers"][0]["volumeMounts"] = json!([{"name": "memory", "mountPath": "/memory"}]);
    declare(&host, "tmpfs", &[workload("Deployment", "tmpfs", pod)]);
    await_notice(&host, "holds about all that the other pods can spare");
    all_else_works("tmpfs");
    host.sandbox.remove("tmpfs.yaml");

    // With a request it is of another class, and the kernel would rather kill the bystander.
    let mut pod = pod_spec("exec dd if=/dev/zero of=/dev/null bs=1500M count=1");
    pod["containers"][0]["resources"] = json!({"requests": {"memory": "100Mi"}});
    declare(&host, "heap", &[workload("Deployment", "heap", pod)]);
    eventually("it is killed", || {
        host.sandbox
            .api()
            .list("Pod")
            .iter()
            .any(was_killed_for_memory)
    });
    all_else_works("heap");

    let pod = pod_spec("(while :; do sleep 9999 & done) & exec sleep 9999");
    declare(&host, "forks", &[workload("Deployment", "forks", pod)]);
    await_notice(&host, "as many processes and threads as one pod may have");
    all_else_works("forks");
}

fn was_killed_for_memory(pod: &Value) -> bool {
    // containerd 1.6 does not always learn the reason.
    pod["metadata"]["labels"]["app"] == "heap"
        && each(&pod["status"]["containerStatuses"])
            .any(|it| it["lastState"]["terminated"]["exitCode"] == 137)
}
