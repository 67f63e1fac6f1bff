//! A revision's images come before it does, from a real registry behind a bad link.

use std::fs;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use super::{CTR, await_notice, await_page, service, web_server, workload};
use crate::support::far_registry::{FarRegistry, Link};
use crate::support::images::{Layer, noise, write_archive_for};
use crate::support::objects::{CONTAINER, Manifest, config_map, object};
use crate::support::{Hardware, Neighbour, Signal, TestHost, eventually, mentions};

const HARDWARE: Hardware = Hardware {
    disk_mib: 768,
    memory_mib: 1536,
    process_ids: 4096,
};
const SIZE: u64 = 10 << 20;
const PAGE: &str = "http://127.0.0.1:30080";
const POD: &str = "/spec/template/spec";
const DOWN: Link = Link {
    bytes_per_second: None,
    cut_every: None,
    is_down: true,
};

#[test]
#[ignore = "needs root, and containerd and the other packages of .ci/run"]
fn a_revision_goes_out_only_once_its_images_are_there() {
    let mut host = TestHost::boot_with(HARDWARE);
    let neighbour = Neighbour::of(&host);
    let registry = FarRegistry::start(&host.sandbox, &neighbour, true);
    let auth_file = host.sandbox.root.join("auth.json");
    let logins = json!({"auths": {
        format!("{}/another", FarRegistry::ADDRESS): login("press:wrong"),
        format!("{}/vendor", FarRegistry::ADDRESS): login(FarRegistry::LOGIN),
    }});
    fs::write(&auth_file, logins.to_string()).unwrap();
    let project = format!("http://{}/v2/vendor", FarRegistry::ADDRESS);
    host.sandbox.configure(
        json!({"node": {"registries": {"authFile": auth_file, "mirrors": {"vendor.test": [project]}}}}),
    );

    a_link_that_is_cut_again_and_again_costs_nothing(&host, &registry);
    a_wrong_tag_or_login_fails_the_stack_and_touches_no_pod(&host, &registry);
    images_come_before_the_window_and_outlast_a_power_cut(&mut host, &neighbour, &registry);
    the_switch_and_a_rollback_need_no_network(&host, &registry);
    a_pod_that_may_not_pull_waits_for_its_archive(&host);
    mirrors_and_logins_with_a_path_are_followed(&host, &registry);

    let shown = host.sandbox.log() + &host.sandbox.status().to_string();
    for secret in ["hunter2", &BASE64_STANDARD.encode(FarRegistry::LOGIN)] {
        assert!(!shown.contains(secret));
    }
}

fn login(pair: &str) -> Value {
    json!({"auth": BASE64_STANDARD.encode(pair)})
}

/// Every release has the same first layer.
fn push(registry: &FarRegistry, release: u64) -> String {
    let goods = Layer::of(&[("goods", &noise(release, SIZE as usize))]);
    registry.push(&format!("shop/web:{release}"), &[Layer::shell(), goods])
}

fn page_of(image: &str, page: &str) -> Value {
    let script = format!("mkdir /www; echo {page} >/www/index.html; exec httpd -f -p 8080 -h /www");
    workload("Deployment", "web", web_server(page))
        .with(&format!("{CONTAINER}/image"), image)
        .with(
            &format!("{CONTAINER}/command"),
            json!(["/bin/sh", "-c", script]),
        )
}

/// The pull Secret comes with the revision, and through the pod's account.
fn release(host: &TestHost, page: Value, pair: &str) {
    let logins = json!({"auths": {FarRegistry::ADDRESS: login(pair)}}).to_string();
    let secret = object("v1", "Secret", pair.split_once(':').unwrap().0)
        .with("/type", "kubernetes.io/dockerconfigjson")
        .with("/stringData", json!({".dockerconfigjson": logins}));
    let account = object(
        "v1",
        "ServiceAccount",
        secret["metadata"]["name"].as_str().unwrap(),
    )
    .with("/imagePullSecrets", json!([secret["metadata"]]));
    let page = page.with(
        &format!("{POD}/serviceAccountName"),
        account["metadata"]["name"].clone(),
    );
    let published = service("web", "web", "NodePort", 80).with("/spec/ports/0/nodePort", 30080);
    // No pod of this one runs here, so its image is nobody's concern.
    let windows = workload("DaemonSet", "agent", web_server("agent"))
        .with(&format!("{CONTAINER}/image"), "localhost/for-windows:1")
        .with(
            &format!("{POD}/nodeSelector"),
            json!({"kubernetes.io/os": "windows"}),
        );
    host.sandbox
        .declare("shop/web.yaml", [secret, account, page, published, windows]);
}

fn a_link_that_is_cut_again_and_again_costs_nothing(host: &TestHost, registry: &FarRegistry) {
    let image = push(registry, 1);
    let size = SIZE + Layer::shell().bytes().len() as u64;
    registry.set_link(Link {
        bytes_per_second: Some(4 << 20),
        cut_every: Some(size / 10),
        is_down: false,
    });
    let day = host.sh("date -d '+3 days' +%a").stdout;
    let window = json!({"days": [day.trim()], "from": "02:00", "to": "03:00"});
    host.sandbox
        .write("shop/trueup.yaml", json!({"windows": [window]}));
    release(host, page_of(&image, "one"), FarRegistry::LOGIN);
    // A new box's first manifests wait for no window, also if the daemon restarts before their images are there.
    host.sandbox
        .declare("about.yaml", [config_map("about", "1")]);
    host.start_daemon();
    eventually("the daemon has saved its state", || {
        host.sandbox.state_dir.join("uninstalled").exists()
    });
    host.sandbox.problem("shop", "a new revision waits for the");
    host.end("trueup run", Signal::TERM);
    host.start();
    await_page(host, PAGE, "one");
    host.await_health();
    let moved = registry.moved();
    assert!((size..size * 11 / 10).contains(&moved), "{moved} of {size}");
}

fn a_wrong_tag_or_login_fails_the_stack_and_touches_no_pod(
    host: &TestHost,
    registry: &FarRegistry,
) {
    registry.set_link(Link::default());
    let absent = format!("{}/shop/web:absent", FarRegistry::ADDRESS);
    for (pair, cause) in [(FarRegistry::LOGIN, "no tag absent"), ("stranger:x", "401")] {
        release(host, page_of(&absent, "wrong"), pair);
        let problem = host.sandbox.problem("shop", cause);
        assert!(mentions(&problem["message"], &absent), "{problem}");
        assert!(mentions(&problem["object"], "web"), "{problem}");
        host.sandbox.stack_in_state("shop", "failed");
    }
    let generation = host
        .sandbox
        .api()
        .field("Deployment/web", "/metadata/generation");
    assert_eq!(generation, 1);
}

fn images_come_before_the_window_and_outlast_a_power_cut(
    host: &mut TestHost,
    neighbour: &Neighbour,
    registry: &FarRegistry,
) {
    let image = push(registry, 2);
    let rate = SIZE / 12;
    registry.set_link(Link {
        bytes_per_second: Some(rate),
        ..Link::default()
    });
    release(host, page_of(&image, "two"), FarRegistry::LOGIN);
    let fetch = eventually("over half has arrived", || {
        let fetch = host.sandbox.stack("shop")["images"][0].clone();
        Some(fetch).filter(|it| it["bytes"].as_u64() > Some(SIZE * 6 / 10))
    });
    let figure = |key: &str| fetch[key].as_u64().unwrap();
    assert_eq!(fetch["image"], image);
    // The first layer is on the box already.
    assert!(
        (SIZE..SIZE + 9000).contains(&figure("totalBytes")),
        "{fetch}"
    );
    assert!(
        (rate / 4..rate * 2).contains(&figure("bytesPerSecond")),
        "{fetch}"
    );
    assert!(figure("secondsLeft") < 30, "{fetch}");
    host.sandbox
        .run(&["status"])
        .says("fetching")
        .says("of 10.49 MB");

    host.cut_power();
    registry.set_link(DOWN);
    host.power_on();
    neighbour.plug_into(host);
    host.start();
    host.sandbox.problem("shop", FarRegistry::ADDRESS);
    await_page(host, PAGE, "one");
    registry.set_link(Link::default());
    host.sandbox.run(&["sync"]);
    host.sandbox.problem("shop", "window");
    let moved = registry.moved();
    assert!((1..SIZE * 7 / 10).contains(&moved), "{moved} of {SIZE}");
    assert_eq!(host.curl(PAGE), Ok("one".into()));
}

fn the_switch_and_a_rollback_need_no_network(host: &TestHost, registry: &FarRegistry) {
    registry.set_link(DOWN);
    host.sandbox.run(&["sync", "--now"]);
    await_page(host, PAGE, "two");
    host.sandbox.run(&["rollback", "shop", "1"]).succeeds();
    await_page(host, PAGE, "one");
    host.sandbox.write("shop/trueup.yaml", "windows: []\n");
}

/// skopeo and buildah store a name as it was typed.
fn a_pod_that_may_not_pull_waits_for_its_archive(host: &TestHost) {
    let page = page_of("short:1", "three").with(&format!("{CONTAINER}/imagePullPolicy"), "Never");
    release(host, page, FarRegistry::LOGIN);
    host.sandbox.problem("shop", "waits for the image short:1");

    host.sh("mkdir -p /etc/trueup/images").succeeds();
    let foreign = host.path("/etc/trueup/images/foreign.tar");
    write_archive_for("s390x", &foreign, "short:1", &[Layer::shell()], json!({}));
    await_notice(host, "docker.io/library/short:1 is for linux/s390x");
    assert_eq!(host.curl(PAGE), Ok("one".into()));

    // The kubelet does not see the namespace `tests`.
    host.sh(&format!(
        "{CTR} -n tests images import /var/lib/trueup-node/images/busybox.tar
         {CTR} -n tests images export - localhost/trueup/busybox:1 | (mkdir /run/layout; tar x -C /run/layout)
         cd /run/layout; sed -i 's/\"annotations\":{{[^}}]*}}/\"annotations\":{{\"org.opencontainers.image.ref.name\":\"short:1\"}}/' index.json
         grep -q short:1 index.json; tar czf /etc/trueup/images/foreign.tar oci-layout index.json blobs"
    ))
    .succeeds();
    await_page(host, PAGE, "three");
}

fn mirrors_and_logins_with_a_path_are_followed(host: &TestHost, registry: &FarRegistry) {
    registry.set_link(Link::default());
    let layers = [Layer::shell()];
    registry.push("vendor/tool:1", &layers);
    let direct = registry.push("vendor/app:latest", &layers);
    host.sandbox
        .write("operator/trueup.yaml", "images: [vendor.test/tool:1]\n");
    // For the tag `latest`, the kubelet asks the registry itself.
    let mut app = page_of(&direct, "app");
    app["metadata"]["name"] = "app".into();
    for labels in [
        "/spec/selector/matchLabels/app",
        "/spec/template/metadata/labels/app",
    ] {
        app = app.with(labels, "app");
    }
    host.sandbox
        .declare("operator/all.yaml", [config_map("operator", "1"), app]);
    host.sandbox.stack_in_state("operator", "ready");
    host.sh(&format!("{CTR} -n k8s.io images check"))
        .says("vendor.test/tool:1");
}
