//! Shapes of input whose cost could grow faster than the work, each at two sizes that are ten times apart.

use std::fs;
use std::net::TcpListener;
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::contenders::{Cluster, Running, peak_until_exit, poll};
use crate::process::Process;
use crate::report::{Case, Report, Unit};
use crate::support::objects::*;
use crate::support::{Daemon, Sandbox};

/// A shape's name, its smaller size, and what writes its files.
type Shape = (&'static str, usize, fn(&Sandbox, usize));

const CHECKED: [Shape; 5] = [
    ("stacks that share a Namespace", 300, shared_namespace),
    ("stacks that disagree", 300, disagreement),
    ("stacks in a chain", 300, chain),
    ("stacks in a cycle", 300, cycle),
    ("KB of a stray JSON array", 5000, stray_array),
];
const APPLIED: [Shape; 4] = [
    ("kinds", 20, kinds),
    ("stacks that share a Namespace", 100, shared_namespace),
    ("stacks in a chain", 100, chain),
    ("templates of a chart", 100, chart),
];

pub fn run(report: &Report) {
    for (name, small, write) in CHECKED {
        for size in [small, small * 10] {
            let sandbox = Sandbox::offline();
            write(&sandbox, size);
            check(&report.case(name).sized(size), &sandbox);
        }
    }
    for (name, small, write) in APPLIED {
        let cluster = Cluster::start();
        for size in [small, small * 10] {
            let sandbox = cluster.sandbox();
            write(&sandbox, size);
            apply(&report.case(name).sized(size), &sandbox);
        }
    }
    edit_beside_a_hanging_webhook(report);
}

fn check(case: &Case, sandbox: &Sandbox) {
    let printed = sandbox.root.join("printed");
    let child = Daemon::spawn(sandbox.command(["check"]), &printed);
    let process = Process(child.pid());
    let peak = peak_until_exit(process);
    case.time("shapes: CPU time to check", "trueup", process.cpu_time());
    assert!(matches!(child.wait().code(), Some(0 | 1)), "check broke");
    case.add("shapes: peak memory to check", "trueup", Unit::Bytes, peak);
    let length = printed.metadata().unwrap().len() as f64;
    case.add("shapes: printed", "trueup", Unit::Bytes, length);
}

fn apply(case: &Case, sandbox: &Sandbox) {
    let (running, time) = Running::converged(sandbox);
    let process = running.process();
    case.time("shapes: create", "trueup", time);
    case.time("shapes: CPU time to create", "trueup", process.cpu_time());
    let peak = process.peak_bytes().unwrap();
    case.add("shapes: peak memory to create", "trueup", Unit::Bytes, peak);
    let requests = sandbox.audit().requests().len() as f64;
    case.add("shapes: requests", "trueup", Unit::Count, requests);
}

fn edit_beside_a_hanging_webhook(report: &Report) {
    const STACKS: usize = 40;
    let case = report.case("stacks that hang in a webhook").sized(STACKS);
    let cluster = Cluster::start();
    let sandbox = cluster.sandbox();
    sandbox.declare("other.yaml", [config_map("other", "")]);
    let _running = Running::converged(&sandbox);
    let api = sandbox.api();
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = silent.local_addr().unwrap().port();
    api.create(&hanging_webhook(&sandbox.namespace, port));
    sleep(Duration::from_secs(2));
    for index in 0..STACKS {
        let hanging = config_map(&format!("m{index}"), "1").with("/metadata/labels/hangs", "yes");
        sandbox.declare(format!("m{index}.yaml"), [hanging]);
    }
    // The first edit is queued behind them all, and later ones meet their retries.
    for edition in (0..15).map(|edition| edition.to_string()) {
        let start = Instant::now();
        sandbox.declare("other.yaml", [config_map("other", &edition)]);
        poll("the edit is live", || api.value("other") == edition);
        case.time("saved file to live", "trueup", start.elapsed());
        sleep(Duration::from_secs(1));
    }
    assert!(!api.exists("ConfigMap/m0"), "nothing hung");
}

fn shared_namespace(sandbox: &Sandbox, size: usize) {
    for index in 0..size {
        let shared = namespace(&format!("{}-shared", sandbox.name));
        let own = config_map(&format!("m{index}"), "1");
        sandbox.declare(format!("s{index}.yaml"), [shared, own]);
    }
}

fn disagreement(sandbox: &Sandbox, size: usize) {
    for index in 0..size {
        let different = config_map("shared", &index.to_string());
        sandbox.declare(format!("s{index}.yaml"), [different]);
    }
}

fn chain(sandbox: &Sandbox, size: usize) {
    for index in 0..size {
        let own = config_map(&format!("m{index}"), "1");
        sandbox.declare(format!("s{index}/map.yaml"), [own]);
    }
    for index in 1..size {
        depend(sandbox, index, index - 1);
    }
}

fn cycle(sandbox: &Sandbox, size: usize) {
    chain(sandbox, size);
    depend(sandbox, 0, size - 1);
}

fn depend(sandbox: &Sandbox, stack: usize, on: usize) {
    sandbox.write(
        format!("s{stack}/trueup.yaml"),
        format!("dependsOn: [s{on}]"),
    );
}

fn stray_array(sandbox: &Sandbox, kilobytes: usize) {
    let readings: Vec<_> = (0..100).map(|index| 100_000_000 + index).collect();
    let row = json!({"readings": readings}).to_string();
    let text = format!("[{}]", vec![row; kilobytes].join(",\n"));
    fs::write(sandbox.manifests.join("readings.json"), text).unwrap();
}

fn kinds(sandbox: &Sandbox, size: usize) {
    let objects = (0..size).flat_map(|index| {
        let widgets = Widgets::of(&format!("{}-{index}", sandbox.name));
        [widgets.definition(&["v1"]), widgets.widget("v1", "w", 1)]
    });
    sandbox.declare("kinds.yaml", objects);
}

fn chart(sandbox: &Sandbox, size: usize) {
    sandbox.write(
        "app/Chart.yaml",
        "{apiVersion: v2, name: app, version: 1.0.0}",
    );
    for index in 0..size {
        let own = config_map(&format!("m{index}"), "{{ .Release.Name }}");
        sandbox.declare(format!("app/templates/m{index}.yaml"), [own]);
    }
}
