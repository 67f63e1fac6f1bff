//! Workloads of many kinds.

use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::contenders::{Cluster, Running, create, kubectl_apply, warm_kubectl};
use crate::report::Report;
use crate::support::{Output, Sandbox, shared_data};
use crate::workload::{Layout, Workload};

pub fn mixed(report: &Report, round: usize) {
    let kinds: Vec<Value> = serde_yaml::from_str(include_str!("mixed.yaml")).unwrap();
    let cluster = Cluster::start();
    let workloads = [(); 3].map(|()| {
        let sandbox = cluster.sandbox();
        let copy = |(index, mut object): (usize, Value)| {
            object["metadata"] = json!({"name": format!("{}-{index}", sandbox.name)});
            if sandbox.api().path_of(&object).contains("/namespaces/") {
                object["metadata"]["namespace"] = sandbox.namespace.clone().into();
            }
            object
        };
        let objects = kinds
            .iter()
            .cycle()
            .take(kinds.len() * 10)
            .cloned()
            .enumerate()
            .map(copy)
            .collect();
        Workload::new(sandbox, objects, Layout::Files)
    });
    create(
        &report.case(&format!("{} of {} kinds", kinds.len() * 10, kinds.len())),
        workloads.each_ref(),
        round,
    );
}

/// Each contender gets an empty cluster. There is no floor, since order matters here.
pub fn corpus(report: &Report, round: usize) {
    if !shared_data("corpus").exists() {
        return eprintln!(
            "{} is absent, so the corpus is not measured",
            shared_data("corpus").display()
        );
    }
    let case = report.case("corpus");
    for turn in round..round + 2 {
        let cluster = Cluster::start();
        let sandbox = cluster.sandbox();
        copy_corpus(&sandbox);
        if turn % 2 == 0 {
            let (running, time) = Running::converged(&sandbox);
            case.time("create", "trueup", time);
            case.time("CPU time to create", "trueup", running.process().cpu_time());
            running.report_memory(&case, &sandbox, "");
        } else {
            let (passes, time) = kubectl_passes(&sandbox);
            case.time("create", &format!("kubectl, {passes} passes"), time);
        }
        verify_corpus(&sandbox);
    }
}

pub fn copy_corpus(sandbox: &Sandbox) {
    let staging = sandbox.root.join("corpus");
    Output::of(
        Command::new("cp")
            .args(["-RL", "--no-preserve=mode"])
            .arg(shared_data("corpus"))
            .arg(&staging),
    )
    .succeeds();
    // kube-prometheus declares these two as well.
    let exclude = "exclude: [APIService/v1beta1.metrics.k8s.io, 'ClusterRole/system:aggregated-metrics-reader']";
    sandbox.write(staging.join("metrics-server/trueup.yaml"), exclude);
    for entry in staging
        .read_dir()
        .unwrap()
        .flatten()
        .filter(|entry| entry.path().is_dir())
    {
        std::fs::rename(entry.path(), sandbox.manifests.join(entry.file_name())).unwrap();
    }
}

pub fn verify_corpus(sandbox: &Sandbox) {
    let (api, rendered) = (
        sandbox.api(),
        sandbox.run(&["render", "-o", "json"]).succeeds().json(),
    );
    let objects = rendered.as_array().unwrap();
    assert!(objects.len() >= 200, "the corpus has 200 distinct objects");
    for path in objects.iter().map(|object| api.path_of(object)) {
        assert!(api.exists(&path), "{path} is missing");
    }
}

/// One call for all plain folders and one for each kustomization, again until none fails.
fn kubectl_passes(sandbox: &Sandbox) -> (usize, Duration) {
    warm_kubectl(sandbox);
    let mut calls = vec![kubectl_apply(sandbox)];
    for folder in sandbox
        .manifests
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path())
    {
        if folder.join("kustomization.yaml").exists() {
            calls.push(kubectl_apply(sandbox));
            calls.last_mut().unwrap().arg("--kustomize").arg(folder);
        } else {
            calls[0].args(["--recursive", "--filename"]).arg(folder);
        }
    }
    let start = Instant::now();
    for passes in 1..=5 {
        let failed = calls
            .iter_mut()
            .map(|call| call.output().unwrap())
            .filter(|output| !output.status.success());
        if failed.count() == 0 {
            return (passes, start.elapsed());
        }
    }
    panic!("kubectl still fails after five passes");
}
