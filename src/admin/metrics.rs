//! Prometheus metrics, derived from the status at each scrape. No label holds a name that a user chose,
//! so the number of series is fixed.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;

use crate::status::{ChangeKind, Role, ServiceState, StackState, StackStatus, Status, word};

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

type Labelled<Metric> = Family<[(&'static str, String); 1], Metric>;

pub fn encode(status: &Status) -> String {
    let mut registry = Registry::with_prefix("trueup");
    for (name, help, value) in plain_gauges(status) {
        registry.register(name, help, ConstGauge::new(value as i64));
    }
    let mut gauges = |name: &str, help: &str, label, values: Vec<(String, usize)>| {
        let family = Labelled::<Gauge>::default();
        for (key, value) in values {
            family.get_or_create(&[(label, key)]).set(value as i64);
        }
        registry.register(name, help, family);
    };
    gauges(
        "build_info",
        "The release that runs",
        "version",
        vec![(status.version.clone(), 1)],
    );
    use StackState::{Failed, Paused, Progressing, Ready, RolledBack, Waiting};
    let in_state = |state| {
        (
            word(state),
            status
                .stacks
                .iter()
                .filter(|stack| stack.state == state)
                .count(),
        )
    };
    let stacks = [Ready, Progressing, Waiting, Failed, Paused, RolledBack].map(in_state);
    gauges("stacks", "Stacks in each state", "state", stacks.into());
    let services = status.services.iter();
    let ready = services.clone().map(|it| {
        (
            it.name.clone(),
            usize::from(it.state == ServiceState::Ready),
        )
    });
    gauges(
        "service_ready",
        "Whether the service is ready",
        "service",
        ready.collect(),
    );

    let mut counters = |name: &str, help: &str, label, values: Vec<(String, u64)>| {
        let family = Labelled::<Counter>::default();
        for (key, value) in values {
            family.get_or_create(&[(label, key)]).inc_by(value);
        }
        registry.register(name, help, family);
    };
    let restarts = services.map(|service| (service.name.clone(), service.restarts.into()));
    counters(
        "service_restarts",
        "Restarts of the service",
        "service",
        restarts.collect(),
    );
    use ChangeKind::{Adopted, Created, Pruned, Recreated, Repaired, Updated};
    let total = |action| {
        (
            word(action),
            status.totals.get(&action).copied().unwrap_or(0),
        )
    };
    let changes = [
        Created,
        Updated,
        Adopted,
        Repaired,
        Recreated,
        Pruned,
        ChangeKind::RolledBack,
    ]
    .map(total);
    counters(
        "changes",
        "Changes made to the cluster",
        "action",
        changes.into(),
    );

    let mut text = String::new();
    // Writing to a string cannot fail.
    let _ = prometheus_client::encoding::text::encode(&mut text, &registry);
    text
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
            "Whether the objects also report ready",
            status.healthy.into(),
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
    ]
}
