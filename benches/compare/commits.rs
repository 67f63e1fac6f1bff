//! A signed commit's way to running pods. The scripted node takes it with git and kubectl.

use std::collections::{BTreeMap, BTreeSet};
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::contenders::{Turn, timed};
use crate::process::Process;
use crate::report::Report;
use crate::support::objects::{CONTAINER, Manifest, deployment};
use crate::support::upstream::Publisher;
use crate::support::{BUSYBOX, DAEMON_USER, TestHost, each};

/// The repository as the host sees it.
const CENTRE: &str = "/var/lib/fleet.git";
const PULL: &str = "cd /var/lib/checkout; git fetch -q
    git -c gpg.ssh.allowedSignersFile=$1 verify-commit origin/main; git reset -q --hard origin/main
    kubectl --kubeconfig $2 apply --server-side --filename .";
const SETTLE: Duration = Duration::from_secs(3);
const WORTH_A_ROW: Duration = Duration::from_millis(200);

/// One commit with one pod, and then one with `pods` more, each in a Deployment of its own.
pub fn run(report: &Report, turns: &[Turn], pods: usize) {
    for turn in turns {
        let host = turn.boot();
        let sandbox = &host.sandbox;
        let publisher = Publisher::with_repository(sandbox);
        let signers = publisher.ssh_key("key");
        let publish = |prefix: &str, count: usize| {
            let file = publisher.home.join(format!("work/{prefix}.yaml"));
            sandbox.declare(
                file,
                (0..count).map(|it| sleeper(&format!("{prefix}-{it}"))),
            );
            publisher.signed_commit("key", "true");
            let home = publisher.home.display();
            host.sh(&format!(
                "cp -rT {home}/fleet.git {CENTRE}; chown -R {DAEMON_USER} {CENTRE}"
            ))
            .succeeds();
        };
        publish("first", 1);
        let mut take = match turn {
            Turn::Release { .. } => {
                host.name_daemon_user();
                let git = json!({"url": CENTRE, "branch": "main"});
                sandbox.follow(json!({"git": git, "verify": {"allowedSigners": signers}}));
                host.as_daemon_user(&["sync", "--now"])
            }
            Turn::Peer => {
                host.sh(&format!(
                    "printf '[safe]\\ndirectory = *\\n' >>/etc/gitconfig; git clone -q {CENTRE} /var/lib/checkout"
                ))
                .succeeds();
                let mut pull = host.command(["sh", "-ec", PULL, "sh"]);
                pull.arg(signers).arg(&sandbox.kubeconfig);
                pull.env("HOME", &sandbox.root);
                pull
            }
        };
        turn.start_node(&host);
        host.start_daemon();
        host.await_ready_node();
        // The first pod pays for what a node does only once.
        timed(&mut take);
        await_ready_pods(&host, 1);

        let mut total = 1;
        for (prefix, count) in [("one", 1), ("many", pods)] {
            publish(prefix, count);
            total += count;
            sleep(SETTLE);
            let before = cpu_times(&host);
            let start = Instant::now();
            timed(&mut take);
            await_ready_pods(&host, total);
            let case = report.case("pods from one commit").sized(count);
            case.time(
                "commit to ready pods",
                turn.who("scripted"),
                start.elapsed(),
            );
            for (program, time) in cpu_times(&host).into_iter().filter(|_| count > 1) {
                let spent = time.saturating_sub(before.get(&program).copied().unwrap_or_default());
                if spent >= WORTH_A_ROW {
                    case.time(
                        &format!("commit: CPU time of {program}"),
                        turn.who("scripted"),
                        spent,
                    );
                }
            }
        }
    }
}

/// By program, with the children that have ended.
fn cpu_times(host: &TestHost) -> BTreeMap<String, Duration> {
    let mut times = BTreeMap::<_, Duration>::new();
    for (pid, line) in host.processes() {
        let words = if line.starts_with("trueup ") { 2 } else { 1 };
        let program = Vec::from_iter(line.split(' ').take(words)).join(" ");
        let time = Process(pid).cpu_time_with_children().unwrap_or_default();
        *times.entry(program).or_default() += time;
        *times.entry("all".into()).or_default() += time;
    }
    times
}

fn sleeper(name: &str) -> Value {
    deployment(name, BUSYBOX).with(&format!("{CONTAINER}/command"), json!(["sleep", "99999"]))
}

/// A watch takes far less CPU from what is being timed than lists would.
fn await_ready_pods(host: &TestHost, count: usize) {
    let api = host.sandbox.api();
    let uri = format!("{}?watch=true&timeoutSeconds=900", api.path("Pod"));
    let mut ready = BTreeSet::new();
    for line in api.lines(&uri, "application/json") {
        let event: Value = serde_json::from_slice(&line).unwrap();
        let mut conditions = each(&event["object"]["status"]["conditions"]);
        if conditions.any(|it| it["type"] == "Ready" && it["status"] == "True") {
            ready.insert(event["object"]["metadata"]["name"].to_string());
        }
        if ready.len() == count {
            return;
        }
    }
    panic!("only {} of {count} pods became ready", ready.len());
}
