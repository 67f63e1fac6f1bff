//! Where images come from: archives, bundles and registries.

use std::fs;
use std::os::unix::fs::{chown, symlink};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::json;

use super::{CTR, await_notice, pod_spec};
use crate::support::images::{Layer, sha256, write_archive as write_image};
use crate::support::{DAEMON_USER, TestHost, each, eventually};

const REGISTRY: &str = "192.0.2.10:5000";
const LOGIN: &str = "press:hunter2";
/// The same login, with bcrypt.
const HTPASSWD: &str = "press:$2b$04$abcdefghijklmnopqrstuuV3duMsC0HpUex6N9qapiuOHHWkwRXVm";

#[test]
#[ignore = "needs root, and containerd and the other packages of .ci/run"]
fn images_come_from_archives_and_from_registries() {
    let mut host = TestHost::boot();
    host.start();
    host.sh(&format!(
        "mkdir -p /etc/trueup/images; {CTR} -n tests images import /var/lib/trueup-node/images/busybox.tar"
    ))
    .succeeds();

    an_archive_is_imported_when_it_appears_and_when_its_image_is_lost(&host);
    a_broken_archive_is_named_until_it_is_fixed(&host);
    a_bundles_archive_is_acknowledged_and_a_link_is_not_followed(&host);
    a_registry_is_reached_with_its_login_and_as_a_mirror(&host);
    a_pulled_image_outlives_damage_with_no_registry(&mut host);
}

/// Busybox under another name, in an OCI archive. The kubelet does not see the namespace `tests`.
fn write_archive(host: &TestHost, image: &str, file: &str) {
    host.sh(&format!(
        "{CTR} -n tests images tag localhost/trueup/busybox:1 {image}; {CTR} -n tests images export {file} {image}"
    ))
    .succeeds();
}

fn has_image(host: &TestHost, image: &str) -> bool {
    let listed = host
        .sh(&format!("{CTR} -n k8s.io images list --quiet"))
        .stdout;
    listed.lines().any(|line| line == image)
}

#[track_caller]
fn run_pod(host: &TestHost, name: &str, image: &str, pull_policy: &str) {
    let mut spec = pod_spec("true");
    spec["restartPolicy"] = "OnFailure".into();
    spec["containers"][0]["image"] = image.into();
    spec["containers"][0]["imagePullPolicy"] = pull_policy.into();
    let api = host.sandbox.api();
    eventually("pods can be made", || api.exists("ServiceAccount/default"));
    api.create(
        &json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}),
    );
    eventually(&format!("{image} has run"), || {
        api.object(&format!("Pod/{name}"))["status"]["phase"] == "Succeeded"
    });
}

fn an_archive_is_imported_when_it_appears_and_when_its_image_is_lost(host: &TestHost) {
    write_archive(host, "localhost/app:1", "/run/app.tar");
    host.sh("gzip </run/app.tar >/etc/trueup/images/app.tar.gz")
        .succeeds();
    eventually("it is imported", || has_image(host, "localhost/app:1"));

    host.sh(&format!(
        "{CTR} -n k8s.io images remove --sync $({CTR} -n k8s.io images list --quiet)"
    ))
    .succeeds();
    for image in ["localhost/app:1", "localhost/trueup/pause:1"] {
        eventually(&format!("{image} is back"), || has_image(host, image));
    }
    run_pod(host, "by-tag", "localhost/app:1", "Never");
    let index = host.sh("tar -xOf /run/app.tar index.json").json();
    let digest = index["manifests"][0]["digest"].as_str().unwrap();
    run_pod(
        host,
        "by-digest",
        &format!("localhost/app@{digest}"),
        "Never",
    );
}

fn a_broken_archive_is_named_until_it_is_fixed(host: &TestHost) {
    write_archive(host, "localhost/cut:1", "/run/cut.tar");
    host.sh("head -c 100000 /run/cut.tar >/etc/trueup/images/cut.tar")
        .succeeds();
    await_notice(host, "/etc/trueup/images/cut.tar");
    host.sh("cp /run/cut.tar /etc/trueup/images").succeeds();
    eventually("it is imported", || has_image(host, "localhost/cut:1"));
    host.sandbox.status_when("the notice is gone", |status| {
        !status["notices"].to_string().contains("cut.tar")
    });
}

fn a_bundles_archive_is_acknowledged_and_a_link_is_not_followed(host: &TestHost) {
    let folder = host.sandbox.state_dir.join("images");
    write_archive(host, "localhost/roots-own:1", "/run/private.tar");
    write_archive(host, "localhost/bundled:1", "/run/bundled.tar");
    let sum_of = |file| sha256(&fs::read(host.path(file)).unwrap());
    let (plain, linked) = (sum_of("/run/bundled.tar"), sum_of("/run/private.tar"));
    fs::create_dir_all(&folder).unwrap();
    symlink("/run/private.tar", folder.join(format!("{linked}.tar"))).unwrap();
    fs::copy(host.path("/run/bundled.tar"), folder.join("draft")).unwrap();
    chown(folder.join("draft"), Some(DAEMON_USER), None).unwrap();
    fs::rename(folder.join("draft"), folder.join(format!("{plain}.tar"))).unwrap();

    let list = format!("setpriv --reuid {DAEMON_USER} ls /var/lib/trueup-node/imported");
    eventually("the daemon can see that it is in", || {
        host.sh(&list).stdout.trim() == plain
    });
    assert!(has_image(host, "localhost/bundled:1"));
    assert!(!has_image(host, "localhost/roots-own:1"));
}

fn a_registry_is_reached_with_its_login_and_as_a_mirror(host: &TestHost) {
    start_registry(host);
    host.sh(&format!(
        "{CTR} -n tests images push --tlscacert /run/registry.crt --user {LOGIN} {REGISTRY}/team/app:1 localhost/app:1"
    ))
    .succeeds();

    let auth_file = host.sandbox.root.join("auth.json");
    let logins = json!({"auths": {REGISTRY: {"auth": BASE64_STANDARD.encode(LOGIN)}}});
    fs::write(&auth_file, format!("\u{feff}{logins}\r\n")).unwrap();
    let before = host.pid_of("kubelet");
    host.sandbox.configure(json!({"node": {"registries": {
        "mirrors": {"plant.test": [format!("https://{REGISTRY}")]},
        "authFile": auth_file,
        "caFile": "/run/registry.crt",
    }}}));
    eventually("the edit has taken effect", || {
        host.pid_of("kubelet")
            .is_some_and(|now| Some(now) != before)
    });
    run_pod(host, "direct", &format!("{REGISTRY}/team/app:1"), "Always");
    run_pod(host, "mirrored", "plant.test/team/app:1", "Always");

    let status = host.sandbox.status();
    assert!(each(&status["services"]).any(|service| service["name"] == "containerd"));
    for secret in ["hunter2", &BASE64_STANDARD.encode(LOGIN)] {
        assert!(!host.sandbox.log().contains(secret) && !status.to_string().contains(secret));
    }
}

fn a_pulled_image_outlives_damage_with_no_registry(host: &mut TestHost) {
    let image = format!("{REGISTRY}/team/pulled:1");
    let layers = [Layer::shell(), Layer::of(&[("bin/true", b"#!/bin/sh\n")])];
    write_image(&host.path("/run/pulled.tar"), &image, &layers);
    host.sh(&format!(
        "{CTR} -n tests images import /run/pulled.tar
         {CTR} -n tests images push --tlscacert /run/registry.crt --user {LOGIN} {image}
         {CTR} -n tests images remove --sync {image}"
    ))
    .succeeds();
    run_pod(host, "pulled", &image, "Always");
    host.sandbox
        .configure(json!({"node": {"registries": null}}));

    let damages = [
        ("layer", "truncate -s 0 *overlayfs/snapshots/*/fs/bin/sh"),
        ("index", "truncate -s 0 *bolt/meta.db"),
        (
            "pages",
            "dd if=/dev/zero of=$(echo *bolt/meta.db) bs=4k count=2 conv=notrunc",
        ),
    ];
    for (name, damage) in damages {
        eventually("the node has noted the image", || {
            host.sh("grep -q team/pulled /var/lib/trueup-node/catalog")
                .code
                == 0
        });
        host.reboot();
        let rebuilds = |host: &TestHost| host.sandbox.log().matches("are made again").count();
        let before = rebuilds(host);
        host.sh(&format!("cd /var/lib/trueup-node/containerd; {damage}"))
            .succeeds();
        host.start();
        eventually("containerd's files are made again", || {
            rebuilds(host) > before && has_image(host, &image)
        });
        run_pod(host, name, &image, "Never");
    }
}

fn start_registry(host: &TestHost) {
    let certified = rcgen::generate_simple_self_signed(["192.0.2.10".to_owned()]).unwrap();
    let config = json!({
        "version": "0.1",
        "log": {"level": "error", "accesslog": {"disabled": true}},
        "storage": {"inmemory": {}},
        "auth": {"htpasswd": {"realm": "plant", "path": "/run/htpasswd"}},
        "http": {"addr": REGISTRY, "tls": {"certificate": "/run/registry.crt", "key": "/run/registry.key"}},
    });
    for (file, text) in [
        ("/run/registry.crt", certified.cert.pem()),
        ("/run/registry.key", certified.signing_key.serialize_pem()),
        ("/run/htpasswd", HTPASSWD.into()),
        ("/run/registry.yaml", config.to_string()),
    ] {
        fs::write(host.path(file), text).unwrap();
    }
    host.spawn(host.command(["docker-registry", "serve", "/run/registry.yaml"]));
    let ask = format!("curl -s --cacert /run/registry.crt https://{REGISTRY}/v2/");
    eventually("the registry asks for a login", || {
        host.sh(&ask).stdout.contains("UNAUTHORIZED")
    });
}
