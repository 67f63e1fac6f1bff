//! A node with two pods, beside the same programs started by a script. Each runs on a test host of its own.

use std::collections::BTreeMap;
use std::fs;
use std::net::{SocketAddr, TcpListener};
use std::sync::LazyLock;
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::contenders::{Turn, poll};
use crate::process::Process;
use crate::report::{Report, Unit};
use crate::support::programs::link_or_copy;
use crate::support::web::{Web, WebReply};
use crate::support::{Sandbox, TestHost, each};

const SCRIPT: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/benches/compare/scripted-node.sh"
);
const SMALL: &str = "trueup, small";
const IMAGES: &str = "/var/lib/trueup-node/images";
/// A Service leads only to pods that are Ready.
const UNTIL_IT_ANSWERS: &str =
    "until curl -fs --connect-timeout 0.1 10.96.0.80; do sleep 0.05; done";
/// A program's text counts for the cgroup that first read it, so this one gets copies of its own.
const CONFINE: &str = "echo 512M >/sys/fs/cgroup/memory/memory.limit_in_bytes
    for program in bin/* $(which containerd containerd-shim-runc-v2 ctr runc); do
        dd if=$program of=copy bs=1M conv=fsync status=none && chmod 755 copy && mv copy bin/${program##*/}
    done";
const WORKLOAD: &str = "
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 2
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      containers:
      - name: web
        image: localhost/trueup/busybox:1
        command: [sh, -c, 'echo hello >/tmp/index.html; exec httpd -f -h /tmp']
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec: {clusterIP: 10.96.0.80, selector: {app: web}, ports: [{port: 80}]}
";
const POLICY: &str = "
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: web}
spec: {podSelector: {matchLabels: {app: web}}, ingress: [{ports: [{port: 80}]}]}
";

impl Turn {
    /// A host for this release, or for the scripted node.
    pub fn boot(&self) -> TestHost {
        let host = TestHost::boot();
        match self {
            Self::Release { binary, .. } => {
                // The present one is a hard link to the build.
                let place = host.sandbox.root.join("bin/trueup");
                fs::remove_file(&place).unwrap();
                link_or_copy(binary, &place);
            }
            Self::Peer => {
                LazyLock::force(&BUILT_IN_IMAGES);
                let plane = json!({"bindAddress": "0.0.0.0", "subjectAltNames": ["10.44.0.1"]});
                host.sandbox
                    .configure(json!({"node": null, "controlPlane": plane}));
            }
        }
        host
    }

    pub fn start_node(&self, host: &TestHost) {
        match self {
            Self::Release { .. } => host.start_node(),
            Self::Peer => {
                let mut script = host.command([SCRIPT]);
                script.args([&host.sandbox.state_dir, &BUILT_IN_IMAGES.root]);
                host.spawn(script);
            }
        }
    }
}

/// Its root holds the archives that trueup's node makes, for the scripted one to import.
static BUILT_IN_IMAGES: LazyLock<Sandbox> = LazyLock::new(|| {
    let (host, keeper) = (TestHost::boot(), Sandbox::offline());
    host.start();
    let copy = format!("cp {IMAGES}/*.tar {}", keeper.root.display());
    host.sh(&copy).succeeds();
    keeper
});

pub fn run(report: &Report, duration: Duration, turns: &[Turn]) {
    for turn in turns {
        let (who, mut host) = (turn.who("scripted"), turn.boot());
        let start_node = |host: &TestHost| turn.start_node(host);
        measure(report, who, &host, duration, start_node);
        host.reboot();
        boot(report, who, &host, "reboot", start_node);
    }
    let mut host = run_small(report, duration);
    host.reboot();
    boot(report, SMALL, &host, "reboot", TestHost::start_node);
}

/// A small node that enforces a policy and sends reports.
pub fn run_small(report: &Report, duration: Duration) -> TestHost {
    let host = small_host();
    let centre = host.network().within(Web::http);
    centre.answer(|_| WebReply::status(204));
    host.sandbox
        .configure(json!({"report": {"url": centre.url}}));
    host.sandbox.write("policy.yaml", POLICY);
    measure(report, SMALL, &host, duration, TestHost::start_node);

    assert!(!centre.requests().is_empty(), "no report was sent");
    let pods = host.sandbox.api().list("Pod");
    let [(_, client), (address, server)] = [&pods[0], &pods[1]].map(|pod| {
        host.pod_network(&format!(
            "default/{}",
            pod["metadata"]["name"].as_str().unwrap()
        ))
    });
    let [open, closed] = [80, 81].map(|port| SocketAddr::from((address, port)));
    let _listener = server.within(|| TcpListener::bind(closed).unwrap());
    assert_eq!(client.reaches(&[open, closed]), [open]);
    host
}

/// All the host's processes outside containers, while nothing happens.
pub fn run_idle(report: &Report, duration: Duration, turns: &[Turn]) {
    for turn in turns {
        let Turn::Release { who, .. } = turn else {
            continue;
        };
        let host = turn.boot();
        host.sandbox.write("web.yaml", WORKLOAD);
        host.start();
        host.sh(UNTIL_IT_ANSWERS).succeeds();
        sleep((duration / 2).min(Duration::from_secs(60)));

        let processes = || host.processes().into_iter().map(|(pid, _)| Process(pid));
        let cpu_time = || {
            processes()
                .filter_map(Process::cpu_time_with_children)
                .sum::<Duration>()
        };
        let wake_ups = || -> BTreeMap<_, _> { processes().flat_map(Process::wake_ups).collect() };
        let (time_before, wake_ups_before) = (cpu_time(), wake_ups());
        sleep(duration);
        let share = cpu_time()
            .saturating_sub(time_before)
            .div_duration_f64(duration);
        let since =
            |(thread, count): (u32, f64)| count - wake_ups_before.get(&thread).unwrap_or(&0.0);
        let rate = wake_ups().into_iter().map(since).sum::<f64>() / duration.as_secs_f64();
        let case = report.case("two pods");
        case.add(
            "idle node: share of a core",
            who,
            Unit::Percent,
            share * 100.0,
        );
        case.add(
            "idle node: wake-ups a second",
            who,
            Unit::Count,
            rate.round(),
        );
    }
}

/// A small node in a cgroup of 512 MiB, whose pods are replaced every minute.
pub fn run_in_little_memory(report: &Report, duration: Duration) {
    let (case, who) = (report.case("two pods in 512 MiB"), SMALL);
    let host = small_host();
    host.sh(CONFINE).succeeds();
    let kills_before = kernel_count("oom_kill");
    host.sandbox.write("web.yaml", WORKLOAD);
    host.start();
    host.sh(UNTIL_IT_ANSWERS).succeeds();
    let servers = || TestHost::PROCESSES.map(|server| host.pid_of(server).expect(server));
    let servers_before = servers();

    let end = Instant::now() + duration;
    while Instant::now() < end {
        let (start, page) = (Instant::now(), fastrand::u32(..).to_string());
        host.sandbox
            .write("web.yaml", WORKLOAD.replace("hello", &page));
        poll("the new page is served", || {
            sleep(Duration::from_millis(200));
            host.curl("http://10.96.0.80")
                .is_ok_and(|served| served == page)
        });
        case.time("saved file to a new pod", who, start.elapsed());
        sleep(Duration::from_secs(60).saturating_sub(start.elapsed()));
        let anonymous = servers().map(|pid| Process(pid).anonymous_bytes());
        case.add(
            "anonymous memory of the servers",
            who,
            Unit::Bytes,
            anonymous.iter().sum(),
        );
    }
    assert_eq!(servers(), servers_before, "a server was started again");
    assert_eq!(
        kernel_count("oom_kill"),
        kills_before,
        "the kernel killed a process"
    );
    for pod in host.sandbox.api().list("Pod") {
        assert!(each(&pod["status"]["containerStatuses"]).all(|it| it["restartCount"] == 0));
    }
    let peak = host
        .sh("cat /sys/fs/cgroup/memory/memory.max_usage_in_bytes")
        .stdout;
    case.add(
        "peak of the cgroup",
        who,
        Unit::Bytes,
        peak.trim().parse().unwrap(),
    );
}

fn kernel_count(name: &str) -> String {
    let counts = fs::read_to_string("/proc/vmstat").unwrap();
    let mut lines = counts.lines().filter_map(|line| line.split_once(' '));
    lines
        .find(|(found, _)| *found == name)
        .expect(name)
        .1
        .into()
}

fn small_host() -> TestHost {
    let host = TestHost::boot();
    host.sandbox
        .configure(json!({"controlPlane": {"footprint": "small"}}));
    host
}

fn boot(report: &Report, who: &str, host: &TestHost, which: &str, start_node: impl Fn(&TestHost)) {
    let (case, start) = (report.case("two pods"), Instant::now());
    start_node(host);
    host.start_daemon();
    poll("the apiserver is ready", || {
        host.sandbox.kubeconfig.exists() && host.sandbox.api().is_ready()
    });
    case.time(
        &format!("{which} to a ready apiserver"),
        who,
        start.elapsed(),
    );
    host.sh(UNTIL_IT_ANSWERS).succeeds().says("hello");
    case.time(&format!("{which} to a ready pod"), who, start.elapsed());
}

fn measure(
    report: &Report,
    who: &str,
    host: &TestHost,
    duration: Duration,
    start_node: impl Fn(&TestHost),
) {
    let case = report.case("two pods");
    host.sandbox.write("web.yaml", WORKLOAD);
    boot(report, who, host, "first boot", start_node);

    sleep(duration / 2);
    // Some, such as iptables, last for a moment. Their time then passes to their parent.
    let processes = || host.processes().into_iter().map(|(pid, _)| Process(pid));
    let cpu_time = || {
        let times = processes().filter_map(Process::cpu_time_with_children);
        times.sum::<Duration>()
    };
    let before = cpu_time();
    sleep(duration / 2);
    let share = cpu_time()
        .saturating_sub(before)
        .div_duration_f64(duration / 2);
    case.add(
        "pods: idle share of a core",
        who,
        Unit::Percent,
        share * 100.0,
    );
    let anonymous = processes()
        .filter_map(Process::anonymous_bytes_if_running)
        .sum();
    case.add("pods: anonymous memory", who, Unit::Bytes, anonymous);
}
