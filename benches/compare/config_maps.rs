//! The scenarios that come in sizes and layouts. Those that need a cluster follow one another on one.

use std::fs;
use std::thread::sleep;
use std::time::{Duration, Instant, SystemTime};

use serde_json::{Value, json};

use crate::contenders::{Cluster, Running, create, kubectl, marked_floor, peak_until_exit, poll};
use crate::process::Process;
use crate::report::{Case, Report, Unit};
use crate::support::{Api, Daemon, Sandbox};
use crate::workload::{Layout, Workload, config_map};
use crate::{Options, Scenario};

/// The pause between samples, so that each meets a daemon at rest.
pub const REST: Duration = Duration::from_millis(150);

pub fn run(options: &Options, report: &Report, size: usize, layout: Layout, round: usize) {
    use Scenario::{Burst, Create, Idle, React, Render, Restart};
    let case = &report.case(layout.describe()).sized(size);
    if options.wants(Render) {
        render(
            case,
            &Workload::config_maps(Sandbox::offline(), size, layout),
        );
    }
    if ![Create, React, Restart, Burst, Idle]
        .into_iter()
        .any(|scenario| options.wants(scenario))
    {
        return;
    }
    let cluster = Cluster::start();
    let [mut ours, mut theirs, ready_made] =
        [(); 3].map(|()| Workload::config_maps(cluster.sandbox(), size, layout));
    let mut running = create(case, [&ours, &theirs, &ready_made], round);
    if options.wants(Create) {
        marked_floor(
            case,
            &Workload::config_maps(cluster.sandbox(), size, layout),
        );
    }
    if options.wants(React) {
        react(case, "trueup", &mut ours);
        react_with_kubectl(case, &mut theirs);
    }
    if let Some(binary) = &options.earlier {
        let mut sandbox = cluster.sandbox();
        sandbox.binary = binary.canonicalize().expect("--earlier names a file");
        let workload = Workload::config_maps(sandbox, size, layout);
        earlier_release(case, workload, options);
    }
    if options.wants(Restart) {
        running = restart(case, running, &ours, &theirs);
    }
    if options.wants(Idle) {
        idle(case, &running, &ours, options.duration);
    }
    if options.wants(Burst) {
        burst(case, &mut ours);
        running.report_memory(case, &ours.sandbox, " after a burst");
    }
}

fn earlier_release(case: &Case, mut workload: Workload, options: &Options) {
    const WHO: &str = "earlier release";
    let (running, time) = Running::converged(&workload.sandbox);
    case.time("create", WHO, time);
    case.time("CPU time to create", WHO, running.process().cpu_time());
    workload.verify();
    let resident = running.process().resident_bytes();
    case.add("resident memory", WHO, Unit::Bytes, resident);
    if options.wants(Scenario::React) {
        react(case, WHO, &mut workload);
    }
    if options.wants(Scenario::Restart) {
        running.daemon.stop();
        let (_running, time) = Running::converged(&workload.sandbox);
        case.time("nothing changed", WHO, time);
        workload.verify();
    }
}

fn react(case: &Case, who: &str, ours: &mut Workload) {
    let api = ours.sandbox.api();
    let samples = if ours.layout == Layout::OneFile { 3 } else { 7 };
    for sample in 0..samples {
        ours.edit(sample);
        let ((path, text), mut changes) = (ours.file(sample), changes(&api, &ours.objects[sample]));
        sleep(REST);
        let start = Instant::now();
        fs::write(path, text).unwrap();
        assert!(
            changes.any(|live| live["data"] == ours.objects[sample]["data"]),
            "the edit did not go live"
        );
        case.time("saved file to live", who, start.elapsed());

        sleep(REST);
        case.time(
            "drift to repaired",
            who,
            drift(&api, &ours.objects[10 + sample]),
        );
    }
    ours.verify();
}

fn react_with_kubectl(case: &Case, theirs: &mut Workload) {
    // With everything in one file, each of these is a whole pass.
    let samples = if theirs.layout == Layout::OneFile {
        1
    } else {
        7
    };
    for sample in 0..samples {
        theirs.edit(sample);
        let (path, text) = theirs.file(sample);
        fs::write(&path, text).unwrap();
        let time = kubectl(&theirs.sandbox, &path);
        case.time("saved file to live", "kubectl", time);
        case.time("drift to repaired", "kubectl, one file", time);
    }
    theirs.verify();
}

pub fn changes(api: &Api, object: &Value) -> impl Iterator<Item = Value> + use<> {
    let mut changes = api.watch(&api.path_of(object));
    changes.next().expect("the object as it is");
    changes
}

/// The time includes the request that does the damage.
fn drift(api: &Api, object: &Value) -> Duration {
    let (path, changes) = (api.path_of(object), changes(api, object));
    // The watch took the open connection, and opening another is no part of the repair.
    assert!(api.exists(&path));
    let start = Instant::now();
    api.patch(
        &path,
        "kubectl-edit",
        &json!({"data": {"payload": "drifted"}}),
    );
    let mut after_the_damage = changes.skip_while(|live| live["data"] == object["data"]);
    assert!(
        after_the_damage.any(|live| live["data"] == object["data"]),
        "the drift was not repaired"
    );
    start.elapsed()
}

fn restart(case: &Case, running: Running, ours: &Workload, theirs: &Workload) -> Running {
    running.daemon.stop();
    let audit = ours.sandbox.audit().starting_now();
    let (running, time) = Running::converged(&ours.sandbox);
    case.time("nothing changed", "trueup", time);
    running.report_memory(case, &ours.sandbox, " after a restart");
    case.add(
        "objects written by a restart",
        "trueup",
        Unit::Count,
        audit.writes().len() as f64,
    );
    ours.verify();
    case.time(
        "nothing changed",
        "kubectl",
        kubectl(&theirs.sandbox, &theirs.sandbox.manifests),
    );
    theirs.verify();
    running
}

fn idle(case: &Case, running: &Running, ours: &Workload, duration: Duration) {
    // For saves and Events that trail the last change.
    sleep((duration / 10).min(Duration::from_secs(30)));
    let (process, audit, since) = (
        running.process(),
        ours.sandbox.audit().starting_now(),
        SystemTime::now(),
    );
    let (cpu, written) = (process.cpu_time(), process.written_bytes());
    sleep(duration);
    case.add(
        "idle: share of a core",
        "trueup",
        Unit::Percent,
        (process.cpu_time() - cpu).div_duration_f64(duration) * 100.0,
    );
    case.add(
        "idle: written to disk",
        "trueup",
        Unit::Bytes,
        process.written_bytes() - written,
    );
    let state = ignore::WalkBuilder::new(&ours.sandbox.state_dir)
        .standard_filters(false)
        .build()
        .flatten();
    let touched = state.filter(|entry| {
        entry
            .metadata()
            .is_ok_and(|file| file.modified().unwrap() > since)
    });
    case.add(
        "idle: state files touched",
        "trueup",
        Unit::Count,
        touched.count() as f64,
    );
    let (watches, others): (Vec<_>, Vec<_>) = audit
        .requests()
        .into_iter()
        .partition(|request| request.verb == "watch");
    case.add(
        "idle: watch renewals",
        "trueup",
        Unit::Count,
        watches.len() as f64,
    );
    case.add(
        "idle: other requests",
        "trueup",
        Unit::Count,
        others.len() as f64,
    );
    case.add(
        "idle: resident memory",
        "trueup",
        Unit::Bytes,
        process.resident_bytes(),
    );
    ours.verify();
}

fn burst(case: &Case, ours: &mut Workload) {
    // Each drifts once: the daemon slows down for an object that someone keeps fighting over.
    let bystanders: Vec<_> = (0..20)
        .map(|index| config_map(&ours.sandbox, &format!("bystander-{index}"), index))
        .collect();
    ours.sandbox.write(
        "bystanders.json",
        json!({"apiVersion": "v1", "kind": "List", "items": bystanders}),
    );
    let (api, before) = (
        ours.sandbox.api(),
        ours.sandbox.converge()["checksum"].take(),
    );
    let pace = Duration::from_micros(100) * ours.objects.len() as u32;
    for index in 0..ours.objects.len() {
        ours.edit(index);
    }

    let (start, mut bystanders) = (Instant::now(), bystanders.iter());
    ours.save_all();
    poll("the burst is applied", || {
        let asked = Instant::now();
        let status = ours
            .sandbox
            .command(["status", "-o", "json"])
            .output()
            .unwrap()
            .stdout;
        case.time("burst: status answers", "trueup", asked.elapsed());
        let status: Value = serde_json::from_slice(&status).unwrap();
        if status["converged"] == true && status["checksum"] != before {
            return true;
        }
        if let Some(bystander) = bystanders.next() {
            case.time("burst: drift to repaired", "trueup", drift(&api, bystander));
        }
        sleep(pace);
        false
    });
    ours.sandbox.converge();
    case.time("burst: all applied", "trueup", start.elapsed());
    ours.verify();
}

fn render(case: &Case, workload: &Workload) {
    let (start, printed) = (Instant::now(), workload.sandbox.root.join("rendered.yaml"));
    let child = Daemon::spawn(workload.sandbox.command(["render"]), &printed);
    let process = Process(child.pid());
    let peak = peak_until_exit(process);
    let (time, cpu) = (start.elapsed(), process.cpu_time());
    assert!(child.wait().success(), "render failed");
    assert_eq!(
        fs::read_to_string(printed)
            .unwrap()
            .matches("kind: ConfigMap")
            .count(),
        workload.objects.len()
    );
    case.time("render", "trueup", time);
    case.time("CPU time to render", "trueup", cpu);
    case.add("peak memory to render", "trueup", Unit::Bytes, peak);
}
