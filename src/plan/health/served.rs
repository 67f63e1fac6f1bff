//! Health rules for the kinds that do nothing until a controller serves them, and for CronJobs.

use serde_json::Value;

use super::rules::{Health, Seen, explain};
use crate::object::ObjectId;

fn unserved(why: impl Into<Box<str>>) -> Option<Health> {
    Some(Health::Unserved(why.into()))
}

fn has_address(status: &Value) -> bool {
    status["loadBalancer"]["ingress"][0].is_object()
}

pub(super) fn ingress(seen: &Seen) -> Option<Health> {
    match seen.spec["ingressClassName"].as_str() {
        _ if has_address(seen.status) => Some(Health::Ready),
        Some(class) => unserved(format!(
            "no ingress controller of class {class} has given it an address"
        )),
        None => unserved("no ingress controller has given it an address"),
    }
}

pub(super) fn service(seen: &Seen) -> Option<Health> {
    match seen.spec["loadBalancerClass"].as_str() {
        _ if seen.spec["type"] != "LoadBalancer" => None,
        _ if has_address(seen.status) => Some(Health::Ready),
        Some(class) => unserved(format!(
            "no load balancer of class {class} has given it an address"
        )),
        None => unserved("this LoadBalancer has no address"),
    }
}

pub(super) fn autoscaler(seen: &Seen) -> Option<Health> {
    // Version 1 has neither `metrics` nor conditions.
    if seen.status["currentCPUUtilizationPercentage"].is_number() {
        return Some(Health::Ready);
    }
    let refusal = seen.condition_is("AbleToScale", "False");
    match refusal.or(seen.condition("ScalingActive")) {
        // Its target was scaled to zero on purpose.
        Some(condition) if condition["reason"] == "ScalingDisabled" => None,
        Some(condition) if condition["status"] == "True" => Some(Health::Ready),
        Some(condition) => unserved(format!("it cannot scale: {}", explain(condition))),
        None => unserved("it has read no metrics yet"),
    }
}

/// The status does not tell how the last run ended while the next is active. Its pods do.
pub(super) fn cron_job(seen: &Seen) -> Option<Health> {
    let time = |key: &str| seen.status[key].as_str();
    // These times are all in UTC and of one length, so they compare as text.
    let has_failed = time("lastSuccessfulTime") < time("lastScheduleTime");
    match has_failed && seen.status["active"][0].is_null() {
        _ if seen.spec["suspend"] == true => None,
        true => unserved(FAILED_RUN),
        false => Some(Health::Ready),
    }
}

pub const FAILED_RUN: &str = "its last run failed";

pub(super) fn route(seen: &Seen) -> Option<Health> {
    by_verdicts(seen.conditions_in("ingress"), &["Admitted"])
        .or_else(|| unserved("no router has admitted it"))
}

/// A class or a Gateway has conditions of its own, a route has them for each parent, and a policy for each ancestor.
pub(super) fn gateway_policy(seen: &Seen) -> Option<Health> {
    let own = seen.status["conditions"].as_array().into_iter().flatten();
    let conditions = own
        .chain(seen.conditions_in("parents"))
        .chain(seen.conditions_in("ancestors"));
    by_verdicts(conditions, &["Accepted", "Programmed", "ResolvedRefs"])
}

/// A class, a Gateway or a route, each of which a controller has to accept.
pub(super) fn gateway(seen: &Seen) -> Option<Health> {
    gateway_policy(seen).or_else(|| unserved("no gateway controller has accepted it"))
}

/// `Unknown` is what the CRD fills in before any controller has looked, and says nothing.
fn by_verdicts<'a>(conditions: impl Iterator<Item = &'a Value>, names: &[&str]) -> Option<Health> {
    let mut health = None;
    for condition in conditions {
        let Some(name) = names.iter().find(|name| condition["type"] == **name) else {
            continue;
        };
        match condition["status"].as_str() {
            Some("False") => {
                let why = format!("not {name}: {}", explain(condition));
                return Some(Health::Progressing(why.into()));
            }
            Some("True") => health = Some(Health::Ready),
            _ => {}
        }
    }
    health
}

/// What to do about an object that is [`Health::Unserved`].
pub fn remedy(id: &ObjectId) -> String {
    let namespace = id.namespace().unwrap_or_default();
    match id.kind().kind() {
        "Ingress" => "add a controller that publishes its address, such as the example stack traefik".into(),
        "Service" => "give it a port that is free, and see that node.loadBalancer or another load balancer is on".into(),
        "HorizontalPodAutoscaler" => "give its pods requests, and add what serves its metrics, such as the example stack metrics-server".into(),
        "PersistentVolumeClaim" => "declare that class, or name none to get the default; a claim has to be deleted to change it".into(),
        "CronJob" => format!("once it is fixed, wait for its next run, or run: kubectl -n {namespace} create job retry --from=cronjob/{}", id.name()),
        _ => "add a stack with its controller, or correct the class or the parent that it names".into(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::rules::tests::verdict;

    #[test]
    fn an_object_is_unserved_until_its_controller_shows_otherwise() {
        let (ingress, scaler) = (
            "Ingress.networking.k8s.io",
            "HorizontalPodAutoscaler.autoscaling",
        );
        let address = json!({"loadBalancer": {"ingress": [{"ip": "192.0.2.1"}]}});
        let scaling = |status, reason| json!({"conditions": [{"type": "ScalingActive", "status": status, "reason": reason}]});
        let (early, late) = ("2030-01-01T01:00:00Z", "2030-01-01T02:00:00Z");
        let ran =
            |begun, succeeded| json!({"lastScheduleTime": begun, "lastSuccessfulTime": succeeded});
        let failed = "unserved: its last run failed";
        for (kind, spec, status, expected) in [
            (
                ingress,
                json!({}),
                json!({"loadBalancer": {}}),
                "unserved: no ingress controller has given it an address",
            ),
            (ingress, json!({}), address.clone(), "ready"),
            ("Service", json!({"type": "NodePort"}), json!({}), "none"),
            (
                "Service",
                json!({"type": "LoadBalancer"}),
                json!({}),
                "unserved: this LoadBalancer has no address",
            ),
            ("Service", json!({"type": "LoadBalancer"}), address, "ready"),
            (
                scaler,
                json!({}),
                json!({}),
                "unserved: it has read no metrics yet",
            ),
            (
                scaler,
                json!({}),
                scaling("False", "NoMetrics"),
                "unserved: it cannot scale: NoMetrics",
            ),
            (
                scaler,
                json!({}),
                scaling("False", "ScalingDisabled"),
                "none",
            ),
            (
                scaler,
                json!({}),
                scaling("True", "ValidMetricFound"),
                "ready",
            ),
            (
                scaler,
                json!({}),
                json!({"currentCPUUtilizationPercentage": 0}),
                "ready",
            ),
            ("CronJob.batch", json!({}), json!({}), "ready"),
            ("CronJob.batch", json!({}), ran(early, Some(late)), "ready"),
            ("CronJob.batch", json!({}), ran(late, Some(early)), failed),
            ("CronJob.batch", json!({}), ran(late, None), failed),
            (
                "CronJob.batch",
                json!({"suspend": true}),
                ran(late, None),
                "none",
            ),
            (
                "CronJob.batch",
                json!({}),
                json!({"lastScheduleTime": late, "active": [{}]}),
                "ready",
            ),
            (
                "ReferenceGrant.gateway.networking.k8s.io",
                json!({}),
                json!(null),
                "none",
            ),
        ] {
            assert_eq!(
                verdict(kind, spec, status.clone()),
                expected,
                "{kind} {status}"
            );
        }
    }
}
