//! SCC enforcement, as real containers meet it.

use super::*;
use crate::support::mentions;
use crate::support::objects::{Manifest, namespace, object};

fn in_shop(object: Value) -> Value {
    object.with("/metadata/namespace", "shop")
}

/// Waits until the script succeeds in a Deployment's pod, and gives what it printed.
#[track_caller]
fn exec(host: &TestHost, deployment: &str, script: &str) -> String {
    eventually(&format!("`{script}` works in {deployment}"), || {
        let mut kubectl = host.sandbox.kubectl_command();
        let target = format!("deploy/{deployment}");
        kubectl.args(["-n", "shop", "exec", &target, "--", "sh", "-ec", script]);
        let output = crate::support::Output::of(&mut kubectl);
        match output.code {
            0 => Ok(output.stdout.trim_end().to_owned()),
            _ => Err(output.text()),
        }
    })
}

#[test]
#[ignore = "needs root, and containerd and the other packages of .ci/run"]
fn a_container_gets_its_namespaces_user_and_privileges_only_by_a_grant_also_after_a_reboot() {
    let mut host = TestHost::boot();
    let settings = json!({"components": {"defaultSccs": {"enforcement": "enforce"}}});
    host.sandbox.configure(settings);
    let sleeper = || pod_spec("exec sleep 9999");
    let privileged = sleeper()
        .with("/serviceAccountName", "agent")
        .with("/containers/0/securityContext", json!({"privileged": true}));
    let mut objects = vec![
        namespace("shop"),
        in_shop(object("v1", "ServiceAccount", "agent")),
        in_shop(workload("Deployment", "web", sleeper())),
        in_shop(workload("Deployment", "agent", privileged)),
    ];
    declare(&host, "shop", &objects);
    host.start();

    let api = host.sandbox.api().in_namespace("shop");
    let identity = "id -u; awk '/CapBnd/ {print $2}' /proc/1/status";
    let confined = exec(&host, "web", identity);
    let range = api.field(
        "Namespace/shop",
        "/metadata/annotations/openshift.io~1sa.scc.uid-range",
    );
    let (first_id, _) = range.as_str().unwrap().split_once('/').unwrap();
    assert_eq!(confined, format!("{first_id}\n0000000000000000"));
    eventually("the status names the SCC", || {
        mentions(
            &host.sandbox.stack("shop"),
            "the SCC privileged would admit it",
        )
    });
    assert_eq!(api.list("Pod").len(), 1);

    let grant = object("rbac.authorization.k8s.io/v1", "RoleBinding", "agent")
        .with(
            "/roleRef",
            json!({"kind": "ClusterRole", "name": "system:openshift:scc:privileged"}),
        )
        .with(
            "/subjects",
            json!([{"kind": "ServiceAccount", "name": "agent"}]),
        );
    objects.push(in_shop(grant));
    declare(&host, "shop", &objects);
    let mounts = "mkdir -p /tmp/m; mount -t tmpfs none /tmp/m; id -u";
    assert_eq!(exec(&host, "agent", mounts), "0");

    host.reboot();
    host.start();
    host.await_health();
    assert_eq!(exec(&host, "web", identity), confined);
    assert_eq!(exec(&host, "agent", mounts), "0");
    host.sandbox
        .kubectl(&["-n", "shop", "delete", "pod", "-l", "app=web"]);
    assert_eq!(exec(&host, "web", identity), confined);
}
