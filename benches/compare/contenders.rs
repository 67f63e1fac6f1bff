//! The three ways to get objects into a cluster, each timed from its start to its end.

use std::cell::RefCell;
use std::fs;
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::process::Process;
use crate::report::{Case, Unit};
use crate::support::{Api, Daemon, Sandbox};
use crate::workload::{Workload, config_map};

const CONNECTIONS: usize = 16;
const METADATA: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1";
const PATIENCE: Duration = Duration::from_secs(600);

/// Whose turn it is at a piece of work.
pub enum Turn {
    Release {
        who: &'static str,
        binary: PathBuf,
    },
    /// The program that a user would otherwise run.
    Peer,
}

impl Turn {
    pub fn who<'a>(&self, peer: &'a str) -> &'a str {
        match self {
            Self::Release { who, .. } => who,
            Self::Peer => peer,
        }
    }

    pub fn sandbox(&self, cluster: &Cluster) -> Sandbox {
        let mut sandbox = cluster.sandbox();
        if let Self::Release { binary, .. } = self {
            sandbox.binary = binary.clone();
        }
        sandbox
    }
}

/// An empty cluster whose first-use costs are paid.
pub struct Cluster {
    daemon: Daemon,
    pub host: Sandbox,
}

impl Cluster {
    pub fn start() -> Self {
        let host = Sandbox::embedded();
        let daemon = host.start();
        floor(
            &host.api(),
            &(0..200)
                .map(|index| config_map(&host, &format!("warm-{index}"), index))
                .collect::<Vec<_>>(),
        );
        Self { daemon, host }
    }

    /// Of the apiserver and etcd.
    pub fn cpu_time(&self) -> Duration {
        let of = |server| Process(self.daemon.child_pid(server).unwrap()).cpu_time();
        of("kube-apiserver") + of("etcd")
    }

    /// A sandbox with trueup's default settings.
    pub fn sandbox(&self) -> Sandbox {
        let sandbox = Sandbox::attached_to(&self.host);
        sandbox.configure(json!({"resyncInterval": null, "prune": null}));
        sandbox
    }
}

/// Applies `ours` with trueup, `theirs` with kubectl and `ready_made` as the floor. Who goes first changes
/// with the round. The daemon is left running.
pub fn create(case: &Case, [ours, theirs, ready_made]: [&Workload; 3], round: usize) -> Running {
    let mut running = None;
    for turn in round..round + 3 {
        match turn % 3 {
            0 => {
                let (daemon, time) = Running::converged(&ours.sandbox);
                case.time("create", "trueup", time);
                case.time("CPU time to create", "trueup", daemon.process().cpu_time());
                running = Some(daemon);
                ours.verify();
            }
            1 => {
                warm_kubectl(&theirs.sandbox);
                case.time(
                    "create",
                    "kubectl",
                    kubectl(&theirs.sandbox, &theirs.sandbox.manifests),
                );
                theirs.verify();
            }
            _ => {
                case.time(
                    "create",
                    "floor",
                    floor(&ready_made.sandbox.api(), &ready_made.objects),
                );
                ready_made.verify();
            }
        }
    }
    let running = running.unwrap();
    running.report_memory(case, &ours.sandbox, "");
    running
}

/// `trueup run`, started as systemd would.
pub struct Running {
    pub daemon: Daemon,
    notifications: UnixDatagram,
}

impl Running {
    pub fn spawn(sandbox: &Sandbox) -> Self {
        let socket = sandbox.root.join("notify");
        let _ = fs::remove_file(&socket);
        let notifications = UnixDatagram::bind(&socket).unwrap();
        notifications
            .set_read_timeout(Some(Duration::from_secs(1)))
            .unwrap();
        let mut command = sandbox.command(["run"]);
        command.env("NOTIFY_SOCKET", socket);
        Self {
            daemon: Daemon::spawn(command, &sandbox.log_file),
            notifications,
        }
    }

    /// Waiting on the socket takes no CPU from what is being timed.
    pub fn wait_until_ready(&mut self) {
        let (mut message, start) = ([0; 4096], Instant::now());
        loop {
            let length = self.notifications.recv(&mut message).unwrap_or_default();
            if message[..length]
                .split(|byte| *byte == b'\n')
                .any(|line| line == b"READY=1")
            {
                break;
            }
            assert!(
                self.daemon.is_running() && start.elapsed() < PATIENCE,
                "the daemon did not get ready"
            );
        }
        // A queue that no one empties would block the daemon.
        let rest = self.notifications.try_clone().unwrap();
        rest.set_read_timeout(None).unwrap();
        std::thread::spawn(move || while rest.recv(&mut message).is_ok_and(|length| length > 0) {});
    }

    /// Timed until `trueup status` has said that it is converged.
    pub fn converged(sandbox: &Sandbox) -> (Self, Duration) {
        let start = Instant::now();
        let mut running = Self::spawn(sandbox);
        running.wait_until_ready();
        poll("the daemon converges", || {
            sandbox
                .command(["status"])
                .output()
                .unwrap()
                .status
                .success()
        });
        (running, start.elapsed())
    }

    pub fn process(&self) -> Process {
        Process(self.daemon.pid())
    }

    pub fn report_memory(&self, case: &Case, sandbox: &Sandbox, when: &str) {
        // What it saves after a pass counts too, and it puts that off by a millisecond for each stack.
        let stacks = fs::read_dir(&sandbox.manifests).unwrap().count();
        sleep(Duration::from_millis(2000 + stacks as u64));
        case.add(
            &format!("resident memory{when}"),
            "trueup",
            Unit::Bytes,
            self.process().resident_bytes(),
        );
        case.add(
            &format!("anonymous memory{when}"),
            "trueup",
            Unit::Bytes,
            self.process().anonymous_bytes(),
        );
        case.add(
            &format!("peak memory{when}"),
            "trueup",
            Unit::Bytes,
            self.process().peak_bytes().unwrap(),
        );
    }
}

/// Finer than the tests' waits, since it is part of a measurement.
pub fn poll(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "waited in vain until {what}");
        sleep((start.elapsed() / 50).clamp(Duration::from_millis(2), Duration::from_millis(20)));
    }
}

/// The process's peak memory, in bytes. The kernel forgets it when the process ends.
pub fn peak_until_exit(process: Process) -> f64 {
    let mut peak = 0.0;
    poll("the process ends", || {
        process.peak_bytes().map(|bytes| peak = bytes).is_none()
    });
    peak
}

/// Fills kubectl's discovery cache, as any earlier use would have.
pub fn warm_kubectl(sandbox: &Sandbox) {
    sandbox.kubectl(&["api-resources"]);
}

pub fn kubectl_apply(sandbox: &Sandbox) -> Command {
    let mut command = sandbox.kubectl_command();
    command.args(["apply", "--server-side"]);
    command
}

pub fn kubectl(sandbox: &Sandbox, path: &Path) -> Duration {
    timed(
        kubectl_apply(sandbox)
            .args(["--recursive", "--filename"])
            .arg(path),
    )
}

/// Runs a command that must succeed.
pub fn timed(command: &mut Command) -> Duration {
    let start = Instant::now();
    let output = command.output().unwrap();
    let time = start.elapsed();
    assert!(
        output.status.success(),
        "{command:?} failed: {}",
        String::from_utf8_lossy(&[output.stdout, output.stderr].concat())
    );
    time
}

/// Works through the names two at a time, as `xargs -P2` does, and as trueup renders.
pub fn on_two_lanes<T>(
    names: impl Iterator<Item = String> + Send,
    work: impl Fn(&str) -> T + Sync,
) {
    let names = Mutex::new(names);
    let next = || names.lock().unwrap().next();
    let lane = || {
        while let Some(name) = next() {
            work(&name);
        }
    };
    std::thread::scope(|scope| {
        scope.spawn(lane);
        lane();
    });
}

/// The requests are made ready first, and ask for the shortest answer.
fn floor(api: &Api, objects: &[Value]) -> Duration {
    apply_ready_made(api, objects, "fieldManager=floor")
}

/// The least that a reconciler asks of the server: the floor with trueup's query, label and annotations, and a watch.
pub fn marked_floor(case: &Case, workload: &Workload) {
    let (api, mut objects) = (workload.sandbox.api(), workload.objects.clone());
    for (index, object) in objects.iter_mut().enumerate() {
        object["metadata"]["labels"] = json!({"trueup/owner": "floor"});
        object["metadata"]["annotations"] = json!({
            "trueup/checksum": format!("sha256:{index:064}"),
            "trueup/source": workload.sandbox.manifests.join(format!("all/{index}.yaml")),
            "trueup/stack": "all",
        });
    }
    let collection = api.path("ConfigMap");
    let query = "watch=true&resourceVersion=0&labelSelector=trueup/owner=floor";
    let mut events = api.lines(&format!("{collection}?{query}"), METADATA);
    let last = objects.len() - 1;
    let watcher = std::thread::spawn(move || {
        assert!(events.nth(last).is_some(), "the watch ended early");
    });
    let time = apply_ready_made(&api, &objects, "fieldManager=floor&fieldValidation=Ignore");
    watcher.join().unwrap();
    case.time("create", "marked floor", time);
    workload.verify();
}

fn apply_ready_made(api: &Api, objects: &[Value], query: &str) -> Duration {
    let request = |object| {
        (
            format!("{}?{query}", api.path_of(object)),
            object.to_string().into_bytes(),
        )
    };
    let requests = RefCell::new(objects.iter().map(request).collect::<Vec<_>>().into_iter());
    let next = || requests.borrow_mut().next();
    let connection = |_| async {
        while let Some((path, body)) = next() {
            let (code, answer) = api.raw("PATCH apply", &path, METADATA, body).await;
            assert_eq!(code, 201, "{path}: {answer:?}");
        }
    };
    let start = Instant::now();
    Api::block_on(futures::future::join_all((0..CONNECTIONS).map(connection)));
    start.elapsed()
}
