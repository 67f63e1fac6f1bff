//! Helm's life cycle. Where Helm can say what is right, the real `helm install` and `helm upgrade` run beside trueup.

mod against_helm;
mod crds;
mod failures;
mod renders;
mod settings;
mod single_values;
mod takeover;

use std::path::Path;
use std::process::Command;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::objects::object;
use crate::support::{Api, Output, Sandbox, bare_cluster, programs};

/// A sandbox on the cluster with no controllers, whose stack `app` is this chart from the fixtures.
fn with_chart(fixture: &str) -> Sandbox {
    let node = Sandbox::attached_to(bare_cluster()).anchored();
    node.api().apply(&object("v1", "ServiceAccount", "default"));
    copy_chart(&node, fixture, "app");
    configure(&node, json!({}));
    node
}

fn copy_chart(node: &Sandbox, fixture: &str, stack: &str) {
    let charts = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/charts");
    let mut copy = Command::new("cp");
    Output::of(
        copy.arg("-r")
            .arg(charts.join(fixture))
            .arg(node.manifests.join(stack)),
    )
    .succeeds();
}

/// Sets `helm` in the settings of `app`.
fn configure(node: &Sandbox, helm: Value) {
    node.write(
        "app/trueup.yaml",
        json!({"namespace": node.namespace, "helm": helm}),
    );
}

/// The real `helm`, in the sandbox's namespace and manifest directory.
fn helm(node: &Sandbox, args: &[&str]) -> Output {
    let mut helm = Command::new(programs::path("helm"));
    helm.env_clear()
        .env("HOME", &node.root)
        .current_dir(&node.manifests);
    helm.arg("--kubeconfig").arg(&node.kubeconfig);
    Output::of(helm.args(["--namespace", &node.namespace]).args(args))
}

/// Ends a Job as its controller would.
fn end_job(api: &Api, name: &str, succeeds: bool) {
    let time = "2026-01-01T00:00:00Z";
    let condition =
        |kind| json!({"type": kind, "status": "True", "reason": "BackoffLimitExceeded"});
    let status = if succeeds {
        let conditions = [condition("SuccessCriteriaMet"), condition("Complete")];
        json!({"startTime": time, "completionTime": time, "succeeded": 1, "conditions": conditions})
    } else {
        json!({"startTime": time, "failed": 1, "conditions": [condition("FailureTarget"), condition("Failed")]})
    };
    // It may be gone by now.
    let path = format!("{}/status", api.path(&format!("Job/{name}")));
    api.send("PATCH merge", &path, &json!({"status": status}));
}

/// Ends every Job and Pod of a namespace until it is dropped. A Job fails if its image is `fails`.
pub struct JobRunner {
    _stop: mpsc::Sender<()>,
}

impl JobRunner {
    pub fn start(node: &Sandbox) -> Self {
        let api = node.api();
        let (stop, stopped) = mpsc::channel();
        thread::spawn(move || {
            while stopped.recv_timeout(Duration::from_millis(40)) == Err(RecvTimeoutError::Timeout)
            {
                api.run_pods();
                for job in api
                    .list("Job")
                    .iter()
                    .filter(|job| job["status"]["conditions"].is_null())
                {
                    let image = &job["spec"]["template"]["spec"]["containers"][0]["image"];
                    end_job(
                        &api,
                        job["metadata"]["name"].as_str().unwrap(),
                        image != "fails",
                    );
                }
            }
        });
        Self { _stop: stop }
    }
}

/// The names of the Jobs that trueup has created, in order.
fn jobs_created(node: &Sandbox) -> Vec<String> {
    let writes = node.audit().writes().into_iter();
    let created = writes.filter(|write| write.resource == "jobs" && write.code == 201);
    created.map(|write| write.name).collect()
}
