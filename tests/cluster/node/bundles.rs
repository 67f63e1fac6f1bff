//! A bundle on a node with no network.

use super::{CTR, await_page, service, web_server, workload};
use crate::support::{BUSYBOX, TestHost};

const IMAGE: &str = "localhost/till:1";

#[test]
#[ignore = "needs root, and containerd and the other packages of .ci/run"]
fn a_bundle_with_an_image_ends_in_a_running_pod_and_an_older_one_is_refused() {
    let host = TestHost::boot();
    host.name_daemon_user();
    host.start();
    let node = &host.sandbox;
    let root = node.root.display();
    // The kubelet does not see the namespace `tests`.
    host.sh(&format!(
        "cd {root}; {CTR} -n tests images import /var/lib/trueup-node/images/busybox.tar
         {CTR} -n tests images tag {BUSYBOX} {IMAGE}; {CTR} -n tests images export - {IMAGE} | gzip >till.tar.gz
         ssh-keygen -q -t ed25519 -N '' -f key; echo \"release $(cat key.pub)\" >signers; chmod a+r signers"
    ))
    .succeeds();
    let create = |serial: u32| {
        let mut pod = web_server(&format!("release-{serial}"));
        pod["containers"][0]["image"] = IMAGE.into();
        pod["containers"][0]["imagePullPolicy"] = "Never".into();
        node.write("../files/till.json", workload("Deployment", "till", pod));
        node.write(
            "../files/service.json",
            service("till", "till", "ClusterIP", 80),
        );
        host.sh(&format!(
            "cd {root}; trueup bundle create --dir files --image till.tar.gz --serial {serial} --sign-key key site.tar
             chmod a+r site.tar"
        ))
        .succeeds();
    };
    create(2);
    node.follow(serde_json::json!({"bundle": {"path": "site.tar"}, "verify": {"allowedSigners": "signers"}}));
    node.takes("2");
    host.await_health();
    let address = node.api().field("Service/till", "/spec/clusterIP");
    await_page(
        &host,
        &format!("http://{}", address.as_str().unwrap()),
        "release-2",
    );
    let events = node.kubectl(&["get", "events"]).stdout;
    assert!(!events.contains("ErrImageNeverPull"), "{events}");

    create(1);
    node.refuses("its serial 1 is older than 2");
}
