//! What following a source costs while nothing changes.

use std::thread::sleep;
use std::time::Duration;

use serde_json::{Value, json};

use crate::process::Process;
use crate::report::{Report, Unit};
use crate::support::upstream::Publisher;
use crate::support::web::{Relay, Web, WebReply};
use crate::support::{Sandbox, at_rest};

const POLLS: u64 = 3;
const SETTLE: Duration = Duration::from_secs(2);
/// 100 ConfigMaps, in a repository that has many refs besides the one that is followed.
const FILES: &str = "for n in $(seq 100); do map c$n 1; done > maps.yaml";
const REFS: &str = "for n in $(seq 200); do git tag v1.0.$n; git branch topic-$n; done";

pub fn run(report: &Report) {
    let node = Sandbox::attached();
    let publisher = Publisher::with_repository(&node);
    publisher.commit(FILES);
    publisher.commit(REFS);
    let home = &publisher.home;

    let (git, files) = (Web::https(), Web::https());
    publisher.serve_git(&git, "Basic YTpi");
    node.write(node.root.join("credentials"), "a:b");
    publisher.sh("tar czf fleet.tar.gz -C work maps.yaml");
    let archive = std::fs::read(home.join("fleet.tar.gz")).unwrap();
    files.answer(move |request| WebReply::file(request, &archive));
    let (sshd, registry) = (publisher.start_sshd(), publisher.start_registry(json!({})));
    publisher.sh(&format!(
        "cd work; oras push --plain-http {}/fleet:stable maps.yaml",
        registry.address
    ));
    let [to_git, to_sshd, to_registry, to_files] =
        [git.port, sshd.port, registry.port, files.port].map(Relay::to);

    let over_https = json!({"git": {
        "url": format!("https://127.0.0.1:{}/fleet.git", to_git.port), "branch": "main",
        "credentialsFile": "credentials", "caFile": publisher.ca_file(&git),
    }});
    let over_ssh = json!({"git": {
        "url": publisher.ssh_url(to_sshd.port), "branch": "main",
        "sshKeyFile": home.join("deploy_key"), "knownHostsFile": home.join("known_hosts"),
    }});
    let oci = json!({"oci": {
        "url": format!("oci://127.0.0.1:{}/fleet", to_registry.port), "tag": "stable", "plainHttp": true,
    }});
    let archive = json!({"archive": {
        "url": format!("https://127.0.0.1:{}/fleet.tar.gz", to_files.port), "caFile": publisher.ca_file(&files),
    }});

    node.configure(json!({"directories": [home.join("work")]}));
    let daemon = node.launch();
    sleep(SETTLE);
    let bytes = Process(daemon.pid()).resident_bytes();
    report
        .case("a directory")
        .add("source: resident memory", "trueup", Unit::Bytes, bytes);
    daemon.stop();

    node.configure(json!({"directories": []}));
    measure(report, "git over HTTPS", &node, over_https, &to_git);
    measure(report, "git over SSH", &node, over_ssh, &to_sshd);
    measure(report, "OCI over HTTP", &node, oci, &to_registry);
    measure(report, "archive over HTTPS", &node, archive, &to_files);
}

fn measure(report: &Report, name: &str, node: &Sandbox, source: Value, relay: &Relay) {
    node.follow(source);
    let daemon = node.start();
    let poll = || node.run(&["sync", "--now"]).succeeds();
    poll();
    let moved = || {
        at_rest(Duration::from_millis(200), "the connections end", || {
            relay.bytes()
        })
    };
    let before = moved();
    for _ in 0..POLLS {
        poll();
    }
    let case = report.case(name);
    let each = (moved() - before) / POLLS;
    case.add(
        "source: a poll that finds nothing",
        "trueup",
        Unit::Bytes,
        each as f64,
    );
    sleep(SETTLE);
    case.add(
        "source: resident memory",
        "trueup",
        Unit::Bytes,
        Process(daemon.pid()).resident_bytes(),
    );
    daemon.stop();
}
