//! The node with the programs of other Debian releases than this machine's.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::{await_page, declare, in_pod, service, web_server, workload};
use crate::support::{Output, TestHost};

/// The folder with the programs of one package, which is fetched once.
fn from_debian(suite: &str, package: &str) -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{package}-{suite}"));
    if !fs::read_dir(&folder).is_ok_and(|mut files| files.next().is_some()) {
        let mut fetch = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/.ci/fetch-debian"));
        Output::of(fetch.arg(suite).arg(&folder).arg(package)).succeeds();
    }
    folder
}

fn serves_a_page_with(programs: &[(&Path, &str)]) -> TestHost {
    let host = TestHost::boot();
    for (folder, name) in programs {
        let copy = host.sandbox.root.join("bin").join(name);
        let mut cp = Command::new("cp");
        Output::of(
            cp.arg("--remove-destination")
                .arg(folder.join(name))
                .arg(copy),
        )
        .succeeds();
    }
    let web = workload("Deployment", "web", web_server("hello"));
    let mut published = service("web", "web", "NodePort", 80);
    published["spec"]["ports"][0]["nodePort"] = 30080.into();
    declare(&host, "web", &[web, published]);
    host.start();
    await_page(&host, "http://127.0.0.1:30080", "hello");
    assert_eq!(in_pod(&host, "deploy/web", "wget -qO- http://web"), "hello");
    host
}

fn containerd_in(folder: &Path) -> Vec<(&Path, &str)> {
    let names = ["containerd", "containerd-shim-runc-v2", "ctr"];
    names.map(|name| (folder, name)).into()
}

#[test]
#[ignore = "needs root, and containerd and the other packages of .ci/run"]
fn pods_run_with_containerd_1_7_and_with_cni_plugins_from_before_1_0() {
    let containerd = from_debian("trixie", "containerd");
    let plugins = from_debian("bullseye", "containernetworking-plugins");
    let mut programs = containerd_in(&containerd);
    programs.extend(["bridge", "host-local", "loopback"].map(|name| (&*plugins, name)));
    let host = serves_a_page_with(&programs);
    host.sh("CNI_COMMAND=VERSION /run/trueup-node/cni-plugins/bridge")
        .says(r#""0.4.0"]"#);
}

#[test]
#[ignore = "needs root, and containerd and the other packages of .ci/run"]
fn pods_run_with_containerd_2_which_leaves_the_machines_nri_socket_alone() {
    let host = serves_a_page_with(&containerd_in(&from_debian("forky", "containerd")));
    host.sh("[ ! -e /var/run/nri/nri.sock ]").succeeds();
}
