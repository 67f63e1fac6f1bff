//! Ends containers as the kubelet would: the `preStop` hook, then the image's stop signal, and SIGKILL when the pod's
//! grace period is over. Everything here blocks.
//!
//! The kubelet's own way to do so at a shutdown needs logind, and marks each pod as failed for good.

use std::collections::BTreeMap;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Context;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use k8s_openapi::api::core::v1::{ContainerPort, HTTPGetAction, LifecycleHandler};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::containers::{self, Container};
use super::programs::Programs;
use super::runtime;
use crate::{supervise, transfer};

/// The grace period of a container whose own period cannot be read, since containerd is broken.
const UNKNOWN_GRACE: Duration = Duration::from_secs(10);
/// The kubelet too leaves this much after the signal, however long the hook took.
const LEAST_GRACE: Duration = Duration::from_secs(2);
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// What containerd keeps of the kubelet's request for a container, or for a pod's sandbox.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Request {
    config: RequestConfig,
    stop_signal: String,
    #[serde(rename = "SandboxID")]
    sandbox_id: String,
    /// A sandbox's address. It is empty on the host's network.
    #[serde(rename = "IP")]
    ip: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RequestConfig {
    annotations: BTreeMap<String, String>,
}

impl Request {
    /// `kind` is `container` or `sandbox`.
    fn read(programs: &Programs, kind: &str, id: &str) -> anyhow::Result<Self> {
        let info: Value =
            serde_json::from_str(&runtime::ctr(programs, &["containers", "info", id])?)?;
        let encoded =
            info["Extensions"][format!("io.cri-containerd.{kind}.metadata")]["value"].as_str();
        let decoded = BASE64_STANDARD.decode(encoded.context("the kubelet did not make it")?)?;
        let versioned: Value = serde_json::from_slice(&decoded)?;
        Ok(Self::deserialize(&versioned["Metadata"])?)
    }

    /// The kubelet notes these parts of the pod's spec, so that it can end a container whose pod is gone.
    fn annotation<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        serde_json::from_str(
            self.config
                .annotations
                .get(&format!("io.kubernetes.{name}"))?,
        )
        .ok()
    }

    fn grace(&self) -> Duration {
        let seconds: Option<u32> = self.annotation("pod.terminationGracePeriod");
        seconds.map_or(UNKNOWN_GRACE, |seconds| Duration::from_secs(seconds.into()))
    }

    fn signal(&self) -> String {
        // runc knows real-time signals, such as systemd's, only by their numbers.
        let offset = self
            .stop_signal
            .strip_prefix("SIGRTMIN+")
            .and_then(|it| it.parse::<u8>().ok());
        match offset {
            Some(offset) => (34 + u32::from(offset)).to_string(),
            None if self.stop_signal.is_empty() => "TERM".into(),
            None => self.stop_signal.clone(),
        }
    }
}

/// Ends all that run side by side, and gives their number. The pods' sandboxes stay.
pub fn end_workloads(programs: &Programs) -> anyhow::Result<usize> {
    let mut running = containers::list(programs)?;
    running.retain(Container::is_running_workload);
    let is_asked = runtime::answers();
    thread::scope(|scope| {
        for container in &running {
            scope.spawn(move || {
                let read = is_asked.then(|| Request::read(programs, "container", container.id()));
                end(
                    programs,
                    container,
                    &read.and_then(Result::ok).unwrap_or_default(),
                );
            });
        }
    });
    Ok(running.len())
}

fn end(programs: &Programs, container: &Container, request: &Request) {
    let (began, grace) = (Instant::now(), request.grace());
    let pod = container.pod_name();
    // The error could quote the hook's command or output, and so a secret.
    if let Some(hook) = request.annotation("container.preStopHandler")
        && run_hook(programs, container, request, hook).is_err()
    {
        tracing::warn!("a preStop hook of the pod {pod} failed");
    }
    container.signal(programs, &request.signal());
    let deadline = (began + grace).max(Instant::now() + LEAST_GRACE);
    while container.is_alive() && Instant::now() < deadline {
        thread::sleep(POLL_INTERVAL);
    }
    if container.is_alive() {
        let grace = humantime::format_duration(grace);
        tracing::warn!(
            "a container of the pod {pod} did not stop within its grace period of {grace}, and is killed"
        );
        container.signal(programs, "KILL");
    }
}

fn run_hook(
    programs: &Programs,
    container: &Container,
    request: &Request,
    hook: LifecycleHandler,
) -> anyhow::Result<()> {
    let limit = request.grace();
    if let Some(sleep) = hook.sleep {
        thread::sleep(Duration::from_secs(sleep.seconds.try_into()?).min(limit));
    }
    if let Some(line) = hook.exec.and_then(|exec| exec.command) {
        supervise::output(container.exec(programs)?.args(line), limit)?;
    }
    if let Some(get) = hook.http_get {
        let sandbox = Request::read(programs, "sandbox", &request.sandbox_id)?;
        let ports: Vec<_> = request.annotation("container.ports").unwrap_or_default();
        let headers = get.http_headers.iter().flatten();
        let headers: Vec<_> = headers.map(|it| (&*it.name, &*it.value)).collect();
        let url = hook_url(&get, &sandbox.ip, &ports).context("the container has no such port")?;
        transfer::call_pod(&url, &headers, limit)?;
    }
    Ok(())
}

fn hook_url(get: &HTTPGetAction, pod_ip: &str, ports: &[ContainerPort]) -> Option<String> {
    let port = match &get.port {
        IntOrString::Int(number) => *number,
        IntOrString::String(name) => {
            ports
                .iter()
                .find(|port| port.name.as_ref() == Some(name))?
                .container_port
        }
    };
    let hosts = [get.host.as_deref().unwrap_or_default(), pod_ip, "127.0.0.1"];
    let host = hosts.into_iter().find(|host| !host.is_empty())?;
    let scheme = get.scheme.as_deref().unwrap_or("HTTP").to_lowercase();
    let path = get
        .path
        .as_deref()
        .unwrap_or_default()
        .trim_start_matches('/');
    Some(format!("{scheme}://{host}:{port}/{path}"))
}
