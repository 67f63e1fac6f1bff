//! Which rule judges which kind.

use serde_json::Value;

use super::rules::{self, Health, Seen};
use super::served;
use crate::object::GroupKind;
use crate::plan::order::is_custom;

type HealthRule = fn(&Seen) -> Option<Health>;

fn rule(kind: &GroupKind) -> Option<HealthRule> {
    Some(match kind.pair() {
        ("apps", "Deployment") => rules::deployment,
        ("apps", "StatefulSet") => rules::stateful_set,
        ("apps", "DaemonSet") => rules::daemon_set,
        ("apps", "ReplicaSet") | ("", "ReplicationController") => rules::replica_set,
        ("batch", "Job") => rules::job,
        ("", "Pod") => rules::pod,
        ("", "PersistentVolumeClaim") => rules::claim,
        ("apiextensions.k8s.io", "CustomResourceDefinition") => rules::definition,
        ("apiregistration.k8s.io", "APIService") => |seen| Some(seen.by_condition("Available")),
        // It has no status, so there is no report to wait for.
        ("security.openshift.io", "SecurityContextConstraints") => return None,
        ("route.openshift.io", "Route") => served::route,
        ("gateway.networking.k8s.io", "Gateway" | "GatewayClass") => served::gateway,
        ("gateway.networking.k8s.io", kind) if kind.ends_with("Route") => served::gateway,
        ("gateway.networking.k8s.io", _) => served::gateway_policy,
        ("networking.k8s.io", "Ingress") => served::ingress,
        ("", "Service") => served::service,
        ("autoscaling", "HorizontalPodAutoscaler") => served::autoscaler,
        ("batch", "CronJob") => served::cron_job,
        _ if is_custom(kind) => rules::custom,
        _ => return None,
    })
}

pub fn reports_health(kind: &GroupKind) -> bool {
    rule(kind).is_some()
}

/// `None` for an object that says nothing about its health.
pub fn assess(kind: &GroupKind, generation: i64, spec: &Value, status: &Value) -> Option<Health> {
    rule(kind)?(&Seen {
        generation,
        spec,
        status,
    })
}

/// Whether only its CRD can tell if a status is to come.
pub fn has_operator(kind: &GroupKind) -> bool {
    let has_own_rule = kind.group() == "gateway.networking.k8s.io"
        || kind.pair() == ("route.openshift.io", "Route");
    is_custom(kind) && reports_health(kind) && !has_own_rule
}
