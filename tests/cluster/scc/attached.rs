//! On an apiserver that outlives the daemon.

use super::*;

#[test]
fn with_no_daemon_nothing_new_gets_in_and_nobody_is_locked_out() {
    let host = Sandbox::embedded();
    let _host = host.start();
    let elected = |sandbox: Sandbox| {
        sandbox.configure(json!({"name": "site", "leaderElection": {"enabled": true}}));
        set_enforcement(&sandbox, "enforce");
        sandbox.anchored()
    };
    let (first, second) = (
        elected(Sandbox::attached_to(&host)),
        elected(Sandbox::attached_to(&host)),
    );
    let leader = first.launch();
    let shop = Project::new(&host, "shop");
    let kept = pod("kept").with("/metadata/finalizers", json!(["example.test/keep"]));
    assert_eq!(
        shop.create(&kept).succeeds().pointer(SCC).unwrap(),
        "restricted-v2"
    );
    let registration = webhooks(&shop.admin);

    // The standby serves at once, and gives out ranges, long before the Lease runs out.
    let standby = second.launch();
    assert_eq!(second.status()["role"], "standby");
    leader.kill();
    let other = Project::new(&host, "other");
    eventually("the standby answers", || {
        other.create(&pod("a")).code == 201
    });
    assert_eq!(other.dry_run(&privileged("b")).code, 403);

    standby.stop();
    assert_refused(&shop.create(&pod("new")), 500, &["failed calling webhook"]);
    assert_eq!(
        shop.patch("kept", json!({"metadata": {"labels": {"a": "b"}}}))
            .code,
        500
    );
    shop.admin
        .set_status("Pod/kept", &json!({"phase": "Running"}));
    shop.user.delete("Pod/kept");
    shop.patch("kept", json!({"metadata": {"finalizers": null}}))
        .succeeds();
    shop.admin.await_gone("Pod/kept");
    let system = host.api().in_namespace("kube-system");
    system.create(&object("v1", "ServiceAccount", "default"));
    system.create(&privileged("rescue"));

    first.configure(json!({"leaderElection": null}));
    let _daemon = first.launch();
    shop.create(&pod("new")).succeeds();
    assert_eq!(webhooks(&shop.admin), registration);

    set_enforcement(&first, "none");
    eventually("the webhooks are gone", || {
        assert_ne!(shop.dry_run(&pod("any")).code, 500);
        webhooks(&shop.admin).is_empty()
    });
    system.await_gone("Secret/scc.trueup-site");
    shop.dry_run(&privileged("any")).succeeds();
}

#[test]
fn it_stays_off_where_the_apiserver_cannot_reach_it_or_sccs_are_native() {
    // The apiserver sends its calls through a proxy that is not there, so it finds nobody at the webhooks' address.
    let host = Sandbox::embedded();
    let proxy = host.root.join("proxy");
    drop(std::os::unix::net::UnixListener::bind(&proxy).unwrap());
    let connection =
        json!({"proxyProtocol": "HTTPConnect", "transport": {"uds": {"udsName": proxy}}});
    let egress = json!({
        "apiVersion": "apiserver.k8s.io/v1beta1", "kind": "EgressSelectorConfiguration",
        "egressSelections": [{"name": "controlplane", "connection": connection}],
    });
    let file = host.write(host.root.join("egress.yaml"), egress);
    let flag = format!("--egress-selector-config-file={}", file.display());
    host.configure(json!({"controlPlane": {"extraArgs": {"apiserver": [flag]}}}));
    let _host = host.start();

    let sandbox = Sandbox::attached_to(&host);
    set_enforcement(&sandbox, "enforce");
    sandbox.declare(
        "app.yaml",
        [object("v1", "ServiceAccount", "default"), privileged("a")],
    );
    let daemon = sandbox.launch();
    notice(
        &sandbox,
        "SCC enforcement stays off: the apiserver cannot reach this machine's loopback",
    );
    let api = sandbox.api();
    assert_eq!(webhooks(&api), [] as [Value; 0]);
    assert!(api.exists("Pod/a"));
    daemon.stop();

    let crd = "CustomResourceDefinition/securitycontextconstraints.security.openshift.io";
    let foreign = json!({"metadata": {"labels": null, "annotations": null, "managedFields": [{}]}});
    api.patch(crd, "cluster-version-operator", &foreign);
    let sandbox = Sandbox::attached_to(&host).anchored();
    sandbox.configure(json!({"components": {"defaultSccs": {"enforcement": "enforce"}}}));
    let _daemon = sandbox.launch();
    notice(
        &sandbox,
        "SCC enforcement stays off: SCCs are native to this cluster",
    );
    assert_eq!(webhooks(&api), [] as [Value; 0]);
    assert_eq!(
        api.field(&format!("Namespace/{}", sandbox.name), UID_RANGE),
        Value::Null
    );
}
