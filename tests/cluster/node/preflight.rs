//! What keeps a node from starting is named, and nothing is changed.

use std::fs;
use std::os::unix::fs::{chown, symlink};

use serde_json::json;

use crate::support::{DAEMON_USER, Output, TestHost};

/// Runs `setup` in a mount namespace of its own, and then the node.
#[track_caller]
fn refused(host: &TestHost, setup: &str) -> Output {
    let script = format!("{setup}\nexec timeout 60 trueup node run");
    let output = Output::of(&mut host.command(["unshare", "--mount", "sh", "-ec", &script]));
    host.sh("[ ! -e /run/trueup-node ] && [ ! -e /var/lib/trueup-node ] && ! ip link show trueup0")
        .succeeds();
    output
}

#[test]
#[ignore = "needs root, and containerd and the other packages of .ci/run"]
fn each_obstacle_is_named_with_its_remedy_before_anything_is_changed() {
    let host = TestHost::boot();
    for command in ["node run", "run --node", "node reset"] {
        let as_user = format!(
            "setpriv --reuid {DAEMON_USER} --regid {DAEMON_USER} --clear-groups trueup {command}"
        );
        host.sh(&as_user).exits(1).says("needs root");
    }
    let sandboxed = "exec setpriv --bounding-set -net_admin trueup node run";
    refused(&host, sandboxed)
        .exits(1)
        .says("lacks CAP_NET_ADMIN");

    let bare =
        "for program in runc catatonit; do mount --bind /dev/null \"$(command -v $program)\"; done
                mount -t tmpfs -o mode=755 none /usr/lib/cni; umount /sys/fs/cgroup/memory
                mount -t tmpfs none /proc/sys/net/bridge";
    refused(&host, bare)
        .exits(1)
        .says("apt install runc")
        .says("containernetworking-plugins")
        .says("lacks these controllers: memory")
        .says("lacks the module br_netfilter");

    programs_that_cannot_do_their_job_are_named(&host);

    host.sandbox
        .configure(json!({"node": {"dataDir": "/etc/node", "address": "192.0.2.99"}}));
    refused(&host, "")
        .exits(1)
        .says("lies on overlayfs")
        .says("192.0.2.99 is not an address");
    host.sandbox
        .configure(json!({"node": {"dataDir": null, "address": null, "enabled": false}}));
    refused(&host, "").exits(2).says("the node is turned off");
    host.sandbox.configure(json!({"node": {"enabled": true}}));

    nothing_that_the_daemons_user_can_change_is_used(&host);

    let crowded = "busybox httpd -p 53; busybox httpd -p 10250
                   ip address add 10.213.0.200/16 dev eth0; ip route add 10.100.0.0/24 dev eth0";
    refused(&host, crowded)
        .exits(1)
        .says("TCP port 53 on 10.213.0.1 is in use")
        .says("TCP port 10250")
        .says("10.213.0.0/24 overlaps 10.213.0.0/16 on eth0; set node.podCidr")
        .says("10.96.0.0/12 overlaps 10.100.0.0/24");
}

/// No part can be taken out of this kernel, so scripts refuse what its lack would fail, and pass the rest on.
fn programs_that_cannot_do_their_job_are_named(host: &TestHost) {
    let refusing = |program: &str, word: &str| {
        format!(
            r#"case "$*" in *'{word}'*) echo Not supported >&2; exit 1; esac; exec {program} "$@""#
        )
    };
    let scripts = [
        ("nft", refusing("/usr/sbin/nft", "table bridge")),
        ("ip", refusing("/usr/sbin/ip", "rule add")),
        ("setpriv", refusing("/usr/bin/setpriv", "--pdeathsig")),
        ("runc", "exit 127".into()),
        ("containerd", "echo containerd 1.4.13~ds1".into()),
    ];
    let mut setup =
        "mount -t tmpfs -o mode=755 none /mnt; mount --bind /bin/true /usr/lib/cni/bridge\n"
            .to_owned();
    for (name, script) in scripts {
        setup +=
            &format!("cat >/mnt/{name} <<'END'\n#!/bin/sh\n{script}\nEND\nchmod 755 /mnt/{name}\n");
    }
    let in_bin_dir = host.sandbox.root.join("bin/containerd");
    setup += &format!(
        "PATH=/mnt:$PATH; ! [ -e {0} ] || mount --bind /mnt/containerd {0}",
        in_bin_dir.display()
    );
    let output = refused(host, &setup)
        .exits(1)
        .says("CONFIG_NF_TABLES_BRIDGE")
        .says("does not offer policy routing")
        .says("util-linux 2.33")
        .says("/mnt/runc does not work")
        .says("containerd is 1.4.13")
        .says("/usr/lib/cni/bridge does not speak CNI 0.4.0");
    assert!(!output.text().contains("CONFIG_VETH"), "{}", output.text());
}

fn nothing_that_the_daemons_user_can_change_is_used(host: &TestHost) {
    let sandbox = &host.sandbox;
    let (ours, theirs) = (
        sandbox.root.join("bin/kubelet"),
        sandbox.state_dir.join("bin/kubelet"),
    );
    fs::create_dir(theirs.parent().unwrap()).unwrap();
    fs::rename(&ours, &theirs).unwrap();
    let on_path = format!("PATH={}:$PATH", theirs.parent().unwrap().display());
    refused(host, &on_path)
        .exits(1)
        .says("no kubelet was found");
    symlink(&theirs, &ours).unwrap();
    refused(host, "").exits(1).says(&format!(
        "another user can change {}",
        sandbox.state_dir.display()
    ));
    fs::rename(&theirs, &ours).unwrap();

    chown(&sandbox.config_file, Some(DAEMON_USER), None).unwrap();
    refused(host, "")
        .exits(2)
        .says(&format!("chown root {}", sandbox.config_file.display()));
    chown(&sandbox.config_file, Some(0), None).unwrap();
}
