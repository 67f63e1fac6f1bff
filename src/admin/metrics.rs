//! Prometheus metrics, derived from the status at each scrape. The number of series does not grow with
//! the manifests, and only what is pushed names a stack or an object.

use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;

use crate::status::{
    ChangeKind, Role, ServiceState, ServiceStatus, SourceStatus, StackState, StackStatus, Status,
    UpgradeState, word,
};

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

type Labelled<Metric> = Family<[(&'static str, String); 1], Metric>;

/// Labels are not meant for long texts, and each new one starts a series.
const LONGEST_MESSAGE: usize = 400;

/// For the metrics port, which anyone may read.
pub fn encode(status: &Status) -> String {
    text_of(&registry(status))
}

/// Adds what the centre needs in order to tell why a box is not healthy, and when it is silent.
pub fn encode_for_push(status: &Status, interval: Duration) -> String {
    let mut registry = registry(status);
    let interval = ConstGauge::new(interval.as_secs() as i64);
    registry.register(
        "report_interval_seconds",
        "The time between heartbeats",
        interval,
    );
    if let Some(problem) = &status.problem {
        let labels = [
            ("kind", word(problem.kind)),
            ("stack", problem.stack.clone().unwrap_or_default()),
            ("object", problem.object.clone().unwrap_or_default()),
            (
                "message",
                problem.message.chars().take(LONGEST_MESSAGE).collect(),
            ),
        ];
        registry.register("problem_info", "The worst problem", info([labels]));
    }
    text_of(&registry)
}

fn text_of(registry: &Registry) -> String {
    let mut text = String::new();
    // Writing to a string cannot fail.
    let _ = prometheus_client::encoding::text::encode(&mut text, registry);
    text
}

fn registry(status: &Status) -> Registry {
    let mut registry = Registry::with_prefix("trueup");
    for (name, help, value) in plain_gauges(status) {
        registry.register(name, help, ConstGauge::new(value as i64));
    }
    let version = gauges("version", [(status.version.clone(), 1)]);
    registry.register("build_info", "The release that runs", version);

    let in_state = |state| {
        let stacks = status.stacks.iter().filter(|stack| stack.state == state);
        (word(state), stacks.count())
    };
    let stacks = gauges("state", StackState::ALL.map(in_state));
    registry.register("stacks", "Stacks in each state", stacks);

    let readiness = |service: &ServiceStatus| {
        let ready = service.state == ServiceState::Ready;
        (service.name.clone(), usize::from(ready))
    };
    let ready = gauges("service", status.services.iter().map(readiness));
    registry.register("service_ready", "Whether the service is ready", ready);

    let restarts_of = |service: &ServiceStatus| (service.name.clone(), u64::from(service.restarts));
    let restarts = counters("service", status.services.iter().map(restarts_of));
    registry.register("service_restarts", "Restarts of the service", restarts);

    let total = |action| {
        (
            word(action),
            status.totals.get(&action).copied().unwrap_or(0),
        )
    };
    let changes = counters("action", ChangeKind::ALL.map(total));
    registry.register("changes", "Changes made to the cluster", changes);

    register_box(&mut registry, status);
    register_sources(&mut registry, status);
    register_backup(&mut registry, status);
    registry
}

fn register_box(registry: &mut Registry, status: &Status) {
    if !status.labels.is_empty() {
        registry.register(
            "labels_info",
            "The box's labels",
            info([status.labels.clone()]),
        );
    }
    let versions = status.versions.iter();
    let versions = versions.map(|(program, version)| [("program", program), ("version", version)]);
    registry.register(
        "program_info",
        "The version of each program",
        info(versions),
    );
    if let Some(upgrade) = &status.upgrade {
        let is_in = |state| (word(state), usize::from(state == upgrade.state));
        let states = gauges("state", UpgradeState::ALL.map(is_in));
        registry.register("upgrade", "The state of the last upgrade", states);
    }
    let machine = &status.machine;
    for (name, help, bytes) in [
        (
            "disk_free_bytes",
            "Free room on the disk",
            machine.disk_free,
        ),
        ("disk_size_bytes", "The size of the disk", machine.disk_size),
        ("memory_free_bytes", "Available memory", machine.memory_free),
        ("memory_size_bytes", "All memory", machine.memory_size),
    ] {
        if let Some(bytes) = bytes {
            registry.register(name, help, ConstGauge::new(bytes as i64));
        }
    }
}

fn register_backup(registry: &mut Registry, status: &Status) {
    let Some(backup) = &status.backup else {
        return;
    };
    let mut gauge = |name, help, value: u64| {
        registry.register(name, help, ConstGauge::new(value as i64));
    };
    let time = backup.time.map(|time| time.0);
    let help = "When the last good backup began, or 0";
    gauge(
        "backup_last_success_timestamp_seconds",
        help,
        time.unwrap_or(0),
    );
    if let Some(time) = time {
        let age = status.time.0.saturating_sub(time);
        gauge("backup_age_seconds", "The age of the last good backup", age);
    }
    let help = "The configured time between backups";
    gauge("backup_interval_seconds", help, backup.interval_seconds);
    let help = "Whether the last try had an error";
    gauge("backup_failing", help, backup.error.is_some().into());
}

fn register_sources(registry: &mut Registry, status: &Status) {
    let inputs = gauges("inputs", [(status.inputs.to_string(), 1)]);
    registry.register("inputs_info", "The checksum of the files", inputs);
    if status.sources.is_empty() {
        return;
    }
    let revisions = |revision: fn(&SourceStatus) -> Option<&String>| {
        let sources = status.sources.iter();
        info(sources.filter_map(|it| Some([("source", &it.name), ("revision", revision(it)?)])))
    };
    let fetched = revisions(|source| source.revision.as_ref());
    registry.register(
        "source_info",
        "The revision of each source that was fetched",
        fetched,
    );
    let in_force = revisions(|source| source.in_force.as_ref());
    registry.register(
        "source_in_force_info",
        "The one that the cluster has",
        in_force,
    );

    let failing =
        |source: &SourceStatus| (source.name.clone(), usize::from(source.error.is_some()));
    let failing = gauges("source", status.sources.iter().map(failing));
    registry.register(
        "source_failing",
        "Whether its last fetch failed or was refused",
        failing,
    );
}

/// One series of the value 1 for each set of labels.
fn info<Name: Into<String>, Value: Into<String>>(
    series: impl IntoIterator<Item: IntoIterator<Item = (Name, Value)>>,
) -> Family<Vec<(String, String)>, Gauge> {
    let family = Family::<Vec<(String, String)>, Gauge>::default();
    for labels in series {
        let labels = labels
            .into_iter()
            .map(|(name, value)| (name.into(), value.into()));
        family.get_or_create(&labels.collect()).set(1);
    }
    family
}

fn gauges(
    label: &'static str,
    values: impl IntoIterator<Item = (String, usize)>,
) -> Labelled<Gauge> {
    let family = Labelled::<Gauge>::default();
    for (key, value) in values {
        family.get_or_create(&[(label, key)]).set(value as i64);
    }
    family
}

fn counters(
    label: &'static str,
    values: impl IntoIterator<Item = (String, u64)>,
) -> Labelled<Counter> {
    let family = Labelled::<Counter>::default();
    for (key, value) in values {
        family.get_or_create(&[(label, key)]).inc_by(value);
    }
    family
}

fn plain_gauges(status: &Status) -> Vec<(&'static str, &'static str, u64)> {
    let sum =
        |count: fn(&StackStatus) -> usize| status.stacks.iter().map(count).sum::<usize>() as u64;
    // A number, since a label would start a new series with every edit. A float holds 48 bits exactly.
    let checksum = status.checksum.0[..6]
        .iter()
        .fold(0, |number, byte| number << 8 | u64::from(*byte));
    let blocking = status
        .notices
        .iter()
        .filter(|notice| notice.blocking)
        .count();
    vec![
        (
            "converged",
            "Whether the cluster equals the files",
            status.converged.into(),
        ),
        (
            "healthy",
            "Whether all of it also works",
            status.healthy.into(),
        ),
        (
            "running",
            "Whether what is in force works",
            status.running.into(),
        ),
        (
            "stacks_awaiting_window",
            "Stacks whose new revision waits for a window",
            sum(|stack| stack.awaits_window.into()),
        ),
        (
            "apiserver_reachable",
            "Whether the apiserver answers",
            status.apiserver.reachable.into(),
        ),
        (
            "leader",
            "Whether this daemon is the one that writes",
            (status.role != Some(Role::Standby)).into(),
        ),
        (
            "paused",
            "Whether all stacks are paused",
            status.paused.is_some().into(),
        ),
        (
            "desired_checksum",
            "The first 48 bits of the desired set's checksum",
            checksum,
        ),
        (
            "objects_desired",
            "Objects in the desired set",
            status.objects as u64,
        ),
        (
            "objects_applied",
            "Desired objects that are applied",
            sum(|stack| stack.applied),
        ),
        (
            "objects_unhealthy",
            "Objects that report health and are not ready",
            sum(|stack| stack.with_health.saturating_sub(stack.ready)),
        ),
        (
            "deletions_held",
            "Deletions that wait for a person",
            status.held.len() as u64,
        ),
        (
            "deletions_pending",
            "Deletions that wait for the delay or a finalizer",
            status.pending.len() as u64,
        ),
        (
            "hand_edits",
            "Hand edits that stand on managed objects",
            status.hand_edits.len() as u64,
        ),
        (
            "blocking_notices",
            "Trouble outside any stack, such as a rejected config",
            blocking as u64,
        ),
        (
            "warnings",
            "Warnings in the status",
            (status.notices.len() - blocking) as u64 + sum(|stack| stack.warnings.len()),
        ),
    ]
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_series_follows_its_part_of_the_status_and_names_no_stack() {
        let status = json!({
            "version": "1.2.3",
            "converged": true,
            "checksum": format!("sha256:000000000102{}", "f".repeat(52)),
            "objects": 9,
            "role": "standby",
            "stacks": [
                {"name": "shop", "state": "failed", "applied": 2, "withHealth": 3, "ready": 1},
                {"name": "till", "state": "failed", "applied": 4, "awaitsWindow": true},
                {"name": "door", "state": "rolledBack", "applied": 1, "withHealth": 1, "ready": 1},
            ],
            "held": [{}, {}, {}],
            "pending": [{}],
            "notices": [{"message": "a", "blocking": true}, {"message": "b"}],
            "totals": {"pruned": 5},
            "services": [{"name": "etcd", "state": "ready", "restarts": 2}, {"name": "admin", "state": "starting"}],
        });
        let text = encode(&serde_json::from_value(status).unwrap());
        for series in [
            "converged 1",
            "healthy 0",
            "apiserver_reachable 0",
            "leader 0",
            "paused 0",
            "running 0",
            "warnings 1",
            "stacks_awaiting_window 1",
            "desired_checksum 258",
            "objects_desired 9",
            "objects_applied 7",
            "objects_unhealthy 2",
            "deletions_held 3",
            "deletions_pending 1",
            "hand_edits 0",
            "blocking_notices 1",
            r#"build_info{version="1.2.3"} 1"#,
            r#"stacks{state="failed"} 2"#,
            r#"stacks{state="rolledBack"} 1"#,
            r#"stacks{state="ready"} 0"#,
            r#"service_ready{service="etcd"} 1"#,
            r#"service_ready{service="admin"} 0"#,
            r#"service_restarts_total{service="etcd"} 2"#,
            r#"changes_total{action="pruned"} 5"#,
            r#"changes_total{action="created"} 0"#,
        ] {
            assert!(
                text.contains(&format!("\ntrueup_{series}\n")),
                "{series} is not in\n{text}"
            );
        }
        assert!(!text.contains("shop"));
    }
}
