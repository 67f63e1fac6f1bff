//! What is refused before anything is touched.

use std::fs;

use serde_json::json;

use super::{Office, served_version};
use crate::support::objects::{Manifest, object};
use crate::support::program_sets::{OLDER, OLDEST, PINNED, ProgramSet, SERVERS};
use crate::support::{Sandbox, each, eventually, mentions, programs};

/// Kubernetes 1.34 knows neither.
const GONE_GATE: &str = "--feature-gates=PodDisruptionConditions=true";
const GONE_API: &str = "admissionregistration.k8s.io/v1beta1";

pub fn box_at(version: &str) -> (Sandbox, ProgramSet) {
    let node = Sandbox::offline();
    let own = ProgramSet::new(&node, "bin")
        .with_kubernetes(version, &SERVERS)
        .with_file("etcd", &programs::path("etcd"))
        .with_file("etcdctl", &programs::path("etcdctl"));
    node.configure(json!({"programs": {"binDir": own.folder}}));
    (node, own)
}

fn servers(node: &Sandbox, name: &str, version: &str) -> ProgramSet {
    let set = ProgramSet::new(node, name).with_kubernetes(version, &SERVERS);
    set.wrapping(&SERVERS, ":")
}

#[test]
#[ignore = "slow: runs several versions of Kubernetes"]
fn what_would_fail_is_refused_and_goes_out_once_its_cause_is_mended() {
    let (node, packaged) = box_at(OLDER);
    let runtime_config = format!("--runtime-config={GONE_API}=true");
    let set_flags = |flags: &[&str]| {
        node.configure(json!({"controlPlane": {"extraArgs": {"apiserver": flags}}}));
    };
    set_flags(&[&runtime_config]);
    let office = Office::of(&node);
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]});
    let policy = |api_version| {
        object(api_version, "ValidatingAdmissionPolicy", "rules")
            .with("/spec/matchConstraints/resourceRules", json!([rule]))
            .with("/spec/validations", json!([{"expression": "true"}]))
    };
    office.write("rules", &[policy(GONE_API)]);
    office.ship(&[]);
    let daemon = node.start();
    assert!(node.converge()["upgrade"].is_null());
    let apiserver = daemon.child_pid("kube-apiserver");
    // The log folds lines that repeat, so the apiserver counts its own starts.
    let tally = node.root.join("starts");
    let count = format!("echo >>{}", tally.display());
    let next = servers(&node, "next", PINNED).wrapping(&SERVERS[..1], &count);

    office.publisher.ssh_key("stranger");
    for (serial, key, why) in [
        (9, "stranger", "no allowed signer"),
        (1, "key", "older than 2"),
    ] {
        office.ship_as(serial, key, &[&next]);
        let status = node.status_when(why, |it| mentions(&it["sources"][0]["error"], why));
        assert!(status["upgrade"].is_null());
    }

    // The 19th byte of a program names its processor, and 243 is RISC-V.
    let foreign = ProgramSet::new(&node, "foreign");
    let mut program = fs::read("/bin/true").unwrap();
    program[18] = 243;
    fs::write(foreign.folder.join("kube-apiserver"), program).unwrap();
    office.ship(&[&foreign]);
    office.hears_of_failure("refused", "its kube-apiserver is for riscv64");

    office.ship(&[&servers(&node, "earlier", OLDEST)]);
    office.hears_of_failure("refused", "cannot go back to an earlier minor version");

    let partial = ProgramSet::new(&node, "partial").with_kubernetes(PINNED, &SERVERS[..2]);
    office.ship(&[&partial.wrapping(&SERVERS[..2], ":")]);
    office.hears_of_failure("refused", "it has no kube-scheduler 1.34");

    let day = office.publisher.sh("date -d '+3 days' +%a");
    node.configure(json!({"windows": [{"days": [day], "from": "02:00", "to": "03:00"}]}));
    let broken = servers(&node, "broken", PINNED)
        .wrapping(&SERVERS[..1], "echo 'Error: built wrongly' >&2; exit 1");
    office.ship(&[&broken]);
    let status = office.hears("waiting", &format!("its window opens on {day} 02:00"));
    assert_eq!(status["upgrade"]["from"], "Kubernetes 1.33.4");
    assert_eq!(status["upgrade"]["to"], "Kubernetes 1.34.3");
    node.run(&["sync", "--now"]);
    office.hears_of_failure("refused", "built wrongly");
    node.run(&["status"])
        .says("the upgrade to Kubernetes 1.34.3 was refused");
    node.configure(json!({"windows": null}));

    office.ship(&[&next]);
    office.hears_of_failure("refused", &format!("needs the API {GONE_API}"));
    let has_memory_for_two = node.status()["machine"]["memoryFree"].as_u64().unwrap() > 2 << 30;
    if has_memory_for_two {
        assert_eq!(
            daemon.child_pid("kube-apiserver"),
            apiserver,
            "a refusal has restarted it"
        );
    }

    set_flags(&[&runtime_config, GONE_GATE]);
    office.hears_of_failure(
        "refused",
        "unrecognized feature gate: PodDisruptionConditions",
    );
    assert_eq!(served_version(&node), OLDER);
    let starts = || fs::read(&tally).unwrap().len();
    let after_first_try = starts();
    office.write("rules", &[policy("admissionregistration.k8s.io/v1")]);
    office.ship(&[&next]);
    node.status_when("the stack is mended", |it| {
        each(&it["stacks"]).any(|it| it["name"] == "rules" && it["revision"] == 2)
    });
    eventually("the next bundle gives it a second try", || {
        starts() > after_first_try
    });
    office.hears("refused", "unrecognized feature gate");
    let after_second_try = starts();
    office.ship(&[&next]);
    office.hears("refused", "unrecognized feature gate");
    node.give_every_chance();
    assert_eq!(starts(), after_second_try, "it was tried a third time");

    set_flags(&[]);
    office.hears("done", "");
    let status = node.converge();
    assert_eq!(status["versions"]["kube-scheduler"], PINNED);
    assert_eq!(served_version(&node), PINNED);
    assert!(node.log().contains("runs, and emulates the version before"));

    // The programs stay when the bundle no longer has them, also over a restart with one copy of the journal gone.
    office.ship(&[]);
    office.hears("done", "");
    daemon.stop();
    fs::write(node.state_dir.join("programs/journal"), "").unwrap();
    let daemon = node.start();
    assert_eq!(served_version(&node), PINNED);
    let shelved = fs::read_dir(node.state_dir.join("programs/store")).unwrap();
    assert_eq!(
        shelved.count(),
        SERVERS.len() + 1,
        "more than the servers and their proof is kept"
    );

    // With both gone, the packaged servers are too old for the data, and the bundle brings the right ones back.
    office.ship(&[&next]);
    office.hears("done", "");
    daemon.stop();
    for file in ["journal", "journal.copy"] {
        fs::write(node.state_dir.join("programs").join(file), "").unwrap();
    }
    let daemon = node.start();
    assert_eq!(served_version(&node), PINNED);
    office.hears("done", "");
    daemon.stop();

    // So does it when the operating system has overtaken it, and is then rolled back.
    let packaged = packaged.with_kubernetes(PINNED, &SERVERS);
    let daemon = node.start();
    node.converge();
    assert!(
        !node
            .state_dir
            .join("programs/current/kube-apiserver")
            .exists()
    );
    daemon.stop();
    packaged.with_kubernetes(OLDER, &SERVERS);
    let _daemon = node.start();
    assert_eq!(served_version(&node), PINNED);
}
