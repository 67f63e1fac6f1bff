//! The whole embedded node, with default settings.

use std::os::unix::net::UnixStream;
use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::contenders::{Running, poll};
use crate::process::Process;
use crate::report::{Report, Unit};
use crate::sets::{copy_corpus, verify_corpus};
use crate::support::{Daemon, Sandbox, eventually, shared_data};

const PROGRAMS: [&str; 4] = [
    "etcd",
    "kube-apiserver",
    "kube-controller-manager",
    "kube-scheduler",
];

/// Times the start of trueup, and of its programs by hand. Both start on the same existing data. By hand, the programs
/// get the flags that trueup gave them.
pub fn start(report: &Report) {
    let (case, sandbox) = (report.case("embedded"), Sandbox::with_defaults());
    let (first, time) = Running::converged(&sandbox);
    case.time("first boot to converged", "trueup", time);
    let [etcd, apiserver] = ["etcd", "kube-apiserver"]
        .map(|name| Process(first.daemon.child_pid(name).unwrap()).command());
    let api = sandbox.api();
    first.daemon.stop();

    let start = Instant::now();
    let mut running = Running::spawn(&sandbox);
    std::thread::scope(|scope| {
        let notified = scope.spawn(|| {
            running.wait_until_ready();
            start.elapsed()
        });
        poll("the apiserver is ready", || api.is_ready());
        case.time("start to apiserver ready", "trueup", start.elapsed());
        case.time(
            "start to all services ready",
            "trueup",
            notified.join().unwrap(),
        );
    });
    running.daemon.stop();

    let (start, socket) = (
        Instant::now(),
        etcd.get_current_dir().unwrap().join("etcd-client:0"),
    );
    let _etcd = Daemon::spawn(etcd, &sandbox.root.join("etcd.log"));
    // An apiserver that finds no etcd waits a second before it tries again.
    poll("etcd listens", || UnixStream::connect(&socket).is_ok());
    let _apiserver = Daemon::spawn(apiserver, &sandbox.root.join("apiserver.log"));
    poll("the apiserver is ready", || api.is_ready());
    case.time("start to apiserver ready", "by hand", start.elapsed());
}

pub fn footprint(report: &Report, duration: Duration) {
    let sandbox = Sandbox::with_defaults();
    let (running, _) = Running::converged(&sandbox);
    let child = |name| {
        (
            name,
            Process(eventually("it runs", || running.daemon.child_pid(name))),
        )
    };
    let processes: Vec<_> = PROGRAMS
        .map(child)
        .into_iter()
        .chain([("daemon", running.process())])
        .collect();
    let add =
        |workload: &str, measure: &str, unit: Unit, figure: &dyn Fn(usize, Process) -> f64| {
            let (case, mut total) = (report.case(workload), 0.0);
            for (index, (name, process)) in processes.iter().enumerate() {
                let figure = figure(index, *process);
                case.add(measure, name, unit, figure);
                total += figure;
            }
            case.add(measure, "all", unit, total);
        };
    let settle = || sleep((duration / 5).min(Duration::from_secs(120)));

    settle();
    let before: Vec<_> = processes
        .iter()
        .map(|(_, process)| (process.written_bytes(), process.cpu_time()))
        .collect();
    sleep(duration);
    add(
        "empty",
        "node: idle disk writes an hour",
        Unit::Bytes,
        &|index, process| {
            (process.written_bytes() - before[index].0) * 3600.0 / duration.as_secs_f64()
        },
    );
    add(
        "empty",
        "node: idle share of a core",
        Unit::Percent,
        &|index, process| (process.cpu_time() - before[index].1).div_duration_f64(duration) * 100.0,
    );
    add(
        "empty",
        "node: resident memory",
        Unit::Bytes,
        &|_, process| process.resident_bytes(),
    );

    if shared_data("corpus").exists() {
        copy_corpus(&sandbox);
        sandbox.converge();
        settle();
        add(
            "corpus",
            "node: resident memory",
            Unit::Bytes,
            &|_, process| process.resident_bytes(),
        );
        verify_corpus(&sandbox);
    }
}
