//! Programs that the operating system exchanges.

use std::fs;

use super::servers::box_at;
use super::{live_status, served_version};
use crate::support::objects::config_map;
use crate::support::program_sets::{OLDER, PINNED, ProgramSet, SERVERS};
use crate::support::{Daemon, Signal, eventually, mentions, programs};

#[test]
#[ignore = "slow: runs several versions of Kubernetes"]
fn the_data_goes_back_when_the_earlier_programs_return() {
    let (node, own) = box_at(OLDER);
    let earlier_etcd = programs::etcd_3_4().join("etcd");
    let own = own.with_file("etcd", &earlier_etcd);
    node.write("site.yaml", node.config_map("site", "1"));
    let daemon = node.start();
    node.converge();
    node.api().create(&config_map("before", "1"));
    daemon.kill();

    let own = own
        .with_kubernetes(PINNED, &SERVERS)
        .with_file("etcd", &programs::path("etcd"));
    let daemon = node.start();
    let upgrade = &node.converge()["upgrade"];
    assert_eq!(upgrade["state"], "done");
    assert_eq!(upgrade["from"], "etcd 3.4.16, Kubernetes 1.33.4");
    node.api().create(&config_map("after", "1"));
    node.write("site.yaml", node.config_map("site", "2"));
    node.api().await_value("site", "2");
    daemon.kill();

    // An old apiserver that lies about behind a damaged one is no rollback.
    let installed = node.state_dir.join("bin");
    fs::create_dir_all(&installed).unwrap();
    let old = ProgramSet::new(&node, "old")
        .with_kubernetes(OLDER, &SERVERS)
        .with_file("etcd", &earlier_etcd);
    for name in SERVERS.into_iter().chain(["etcd"]) {
        programs::link_or_copy(&old.folder.join(name), &installed.join(name));
    }
    fs::remove_file(own.folder.join("kube-apiserver")).unwrap();
    fs::write(own.folder.join("kube-apiserver"), "").unwrap();
    let daemon = Daemon::spawn(node.command(["run"]), &node.root.join("damaged.log"));
    eventually("it misses its apiserver", || {
        live_status(&node).is_some_and(|it| mentions(&it["services"], "written by kube-apiserver"))
    });
    daemon.kill();
    assert!(node.state_dir.join("etcd/before-upgrade").exists());
    fs::remove_dir_all(installed).unwrap();

    let own = own
        .with_kubernetes(OLDER, &SERVERS)
        .with_file("etcd", &earlier_etcd);
    let daemon = node.start();
    let is_back = |aside: &str| {
        let status = node.converge();
        assert_eq!(served_version(&node), OLDER);
        assert!(node.api().exists("ConfigMap/before") && !node.api().exists("ConfigMap/after"));
        assert_eq!(node.api().value("site"), "2");
        assert!(mentions(&status["notices"], aside), "{status:#}");
        assert!(node.state_dir.join(aside).join("member/snap/db").exists());
        status
    };
    assert_eq!(is_back("etcd.newer-1")["upgrade"]["state"], "rolledBack");

    // An apiserver that restarts alone must not open the data before it is copied either.
    let own = own.with_kubernetes(PINNED, &SERVERS);
    daemon.signal_child("kube-apiserver", Signal::KILL);
    eventually("the new apiserver runs", || {
        node.api().is_ready() && served_version(&node) == PINNED
    });
    node.api().create(&config_map("after", "1"));
    daemon.kill();

    // The power goes when the way back has only begun.
    own.with_kubernetes(OLDER, &SERVERS);
    let state = &node.state_dir;
    fs::rename(
        state.join("etcd/before-upgrade"),
        state.join(".etcd.returning"),
    )
    .unwrap();
    let _daemon = node.start();
    is_back("etcd.newer-2");
}
