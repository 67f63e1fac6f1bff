//! Health rules, one a kind. When in doubt an object is not ready.

use serde_json::Value;

use crate::diagnostic::Refusal;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Health {
    Ready,
    Progressing(Box<str>),
    Failed(Box<str>),
    /// It does not do its work, through no fault of a revision. That causes no rollback, and holds nothing up.
    Unserved(Box<str>),
}

impl Health {
    pub fn reason(&self) -> Option<&str> {
        match self {
            Self::Ready => None,
            Self::Progressing(why) | Self::Failed(why) | Self::Unserved(why) => Some(why),
        }
    }

    /// Whether a Job or Pod that runs to an end has ended.
    pub fn is_final(&self) -> bool {
        !matches!(self, Self::Progressing(_))
    }
}

pub(super) struct Seen<'a> {
    pub generation: i64,
    pub spec: &'a Value,
    pub status: &'a Value,
}

fn progressing(why: impl Into<Box<str>>) -> Option<Health> {
    Some(Health::Progressing(why.into()))
}

pub(super) fn explain(condition: &Value) -> Box<str> {
    let said = ["message", "reason", "type"]
        .into_iter()
        .filter_map(|key| condition[key].as_str());
    said.into_iter()
        .find(|text| !text.is_empty())
        .unwrap_or_default()
        .chars()
        .take(200)
        .collect()
}

impl Seen<'_> {
    fn count(&self, field: &str) -> i64 {
        self.status[field].as_i64().unwrap_or(0)
    }

    fn replicas(&self) -> i64 {
        self.spec["replicas"].as_i64().unwrap_or(1)
    }

    pub(super) fn condition(&self, name: &str) -> Option<&Value> {
        self.status["conditions"]
            .as_array()?
            .iter()
            .find(|condition| condition["type"] == name)
    }

    pub(super) fn condition_is(&self, name: &str, status: &str) -> Option<&Value> {
        self.condition(name)
            .filter(|condition| condition["status"] == status)
    }

    pub(super) fn by_condition(&self, name: &str) -> Health {
        match self.condition(name) {
            Some(condition) if condition["status"] == "True" => Health::Ready,
            Some(condition) => Health::Progressing(explain(condition)),
            None => Health::Progressing(format!("not yet {name}").into()),
        }
    }

    fn replica_failure(&self) -> Option<Health> {
        let condition = self.condition_is("ReplicaFailure", "True")?;
        Some(Health::Failed(match condition["message"].as_str() {
            Some(said) if condition["reason"] == "FailedCreate" => {
                Refusal::of_failed_create(said).as_reason(false).into()
            }
            _ => explain(condition),
        }))
    }

    fn unobserved(&self) -> Option<Health> {
        let behind = self.count("observedGeneration") < self.generation;
        behind.then(|| Health::Progressing("its controller has not seen this change yet".into()))
    }

    fn short_of(&self, wanted: i64, field: &str, what: &str) -> Option<Health> {
        let have = self.count(field);
        (have < wanted).then(|| Health::Progressing(format!("{have} of {wanted} {what}").into()))
    }

    fn surplus(&self) -> Option<Health> {
        let extra = self.count("replicas") - self.replicas();
        progressing(format!("replicas still to go: {extra}")).filter(|_| extra > 0)
    }

    /// The conditions of each entry of a list in the status, such as one for each router.
    pub(super) fn conditions_in(&self, list: &str) -> impl Iterator<Item = &Value> {
        let entries = self.status[list].as_array().into_iter().flatten();
        entries.flat_map(|entry| entry["conditions"].as_array().into_iter().flatten())
    }

    fn replaces_pods_itself(&self) -> bool {
        self.spec["updateStrategy"]["type"] != "OnDelete"
    }
}

pub(super) fn deployment(seen: &Seen) -> Option<Health> {
    let stalled = seen.condition_is("Progressing", "False");
    let old = seen.count("replicas") - seen.count("updatedReplicas");
    seen.unobserved()
        .or_else(|| seen.replica_failure())
        .or(stalled.map(|condition| Health::Failed(explain(condition))))
        .or_else(|| seen.short_of(seen.replicas(), "availableReplicas", "replicas ready"))
        .or_else(|| seen.short_of(seen.replicas(), "updatedReplicas", "replicas updated"))
        .or_else(|| progressing(format!("old replicas still to go: {old}")).filter(|_| old > 0))
        .or(Some(Health::Ready))
}

pub(super) fn stateful_set(seen: &Seen) -> Option<Health> {
    let held_back = seen.spec["updateStrategy"]["rollingUpdate"]["partition"]
        .as_i64()
        .unwrap_or(0);
    let to_update = if seen.replaces_pods_itself() {
        seen.replicas() - held_back
    } else {
        0
    };
    seen.unobserved()
        .or_else(|| seen.short_of(seen.replicas(), "readyReplicas", "replicas ready"))
        .or_else(|| seen.short_of(to_update, "updatedReplicas", "replicas updated"))
        .or_else(|| seen.surplus())
        .or(Some(Health::Ready))
}

pub(super) fn replica_set(seen: &Seen) -> Option<Health> {
    let refused = seen.condition_is("ReplicaFailure", "True");
    seen.unobserved()
        .or(refused.map(|condition| Health::Failed(explain(condition))))
        .or_else(|| seen.short_of(seen.replicas(), "availableReplicas", "replicas ready"))
        .or_else(|| seen.surplus())
        .or(Some(Health::Ready))
}

pub(super) fn daemon_set(seen: &Seen) -> Option<Health> {
    let wanted = seen.count("desiredNumberScheduled");
    let to_update = if seen.replaces_pods_itself() {
        wanted
    } else {
        0
    };
    seen.unobserved()
        .or_else(|| seen.short_of(wanted, "numberAvailable", "pods ready"))
        .or_else(|| seen.short_of(to_update, "updatedNumberScheduled", "pods updated"))
        .or(Some(Health::Ready))
}

pub(super) fn job(seen: &Seen) -> Option<Health> {
    (seen
        .condition_is("Failed", "True")
        .map(|condition| Health::Failed(explain(condition))))
    .or(seen.condition_is("Complete", "True").map(|_| Health::Ready))
    // A suspended one waits for a person, and must not hold up what follows.
    .or_else(|| progressing("not finished").filter(|_| seen.spec["suspend"] != true))
}

pub(super) fn pod(seen: &Seen) -> Option<Health> {
    match seen.status["phase"].as_str() {
        Some("Succeeded") => Some(Health::Ready),
        Some("Failed") => Some(Health::Failed("the pod failed".into())),
        _ if seen.spec["restartPolicy"] != "Always" => progressing("not finished"),
        _ => Some(seen.by_condition("Ready")),
    }
}

pub(super) fn claim(seen: &Seen) -> Option<Health> {
    match seen.status["phase"].as_str() {
        Some("Bound") => Some(Health::Ready),
        Some("Lost") => Some(Health::Failed("its volume is lost".into())),
        _ => progressing("not bound to a volume"),
    }
}

pub(super) fn definition(seen: &Seen) -> Option<Health> {
    let refused = seen.condition_is("NamesAccepted", "False");
    Some(refused.map_or_else(
        || seen.by_condition("Established"),
        |why| Health::Failed(explain(why)),
    ))
}

pub(super) fn custom(seen: &Seen) -> Option<Health> {
    let ready = seen.condition("Ready");
    let observed = |place: &Value| place["observedGeneration"].as_i64();
    let observed = observed(seen.status).or_else(|| observed(ready?));
    if observed.is_some_and(|observed| observed < seen.generation) {
        return progressing("its controller has not seen this change yet");
    }
    (seen
        .condition_is("Stalled", "True")
        .map(|condition| Health::Failed(explain(condition))))
    .or(seen
        .condition_is("Reconciling", "True")
        .map(|condition| Health::Progressing(explain(condition))))
    .or(ready.map(|_| seen.by_condition("Ready")))
    .or(observed.map(|_| Health::Ready))
}

#[cfg(test)]
pub(super) mod tests {
    use serde_json::json;

    use super::super::assess;
    use super::*;
    use crate::object::GroupKind;

    pub fn verdict(kind: &str, spec: Value, status: Value) -> String {
        let (kind, group) = kind.split_once('.').unwrap_or((kind, ""));
        match assess(&GroupKind::new(group, kind), 2, &spec, &status) {
            None => "none".into(),
            Some(Health::Ready) => "ready".into(),
            Some(Health::Progressing(why)) => why.into(),
            Some(Health::Failed(why)) => format!("failed: {why}"),
            Some(Health::Unserved(why)) => format!("unserved: {why}"),
        }
    }

    #[test]
    fn a_deployment_is_ready_only_when_its_new_pods_are() {
        let of = |status| verdict("Deployment.apps", json!({}), status);
        let counts = |all, updated, available| json!({"observedGeneration": 2, "replicas": all, "updatedReplicas": updated, "availableReplicas": available});
        assert_eq!(of(counts(1, 1, 0)), "0 of 1 replicas ready");
        assert_eq!(of(counts(1, 0, 1)), "0 of 1 replicas updated");
        assert_eq!(of(counts(2, 1, 1)), "old replicas still to go: 1");
        assert_eq!(of(counts(1, 1, 1)), "ready");
        let stale = json!({"observedGeneration": 1, "replicas": 1, "updatedReplicas": 1, "availableReplicas": 1});
        assert_eq!(of(stale), "its controller has not seen this change yet");
    }

    #[test]
    fn other_workloads_follow_their_update_strategy() {
        let old_pods = json!({"observedGeneration": 2, "readyReplicas": 1});
        assert_eq!(
            verdict("StatefulSet.apps", json!({}), old_pods.clone()),
            "0 of 1 replicas updated"
        );
        assert_eq!(
            verdict(
                "StatefulSet.apps",
                json!({"updateStrategy": {"type": "OnDelete"}}),
                old_pods
            ),
            "ready"
        );
        let one_short =
            json!({"observedGeneration": 2, "desiredNumberScheduled": 2, "numberAvailable": 1});
        assert_eq!(
            verdict("DaemonSet.apps", json!({}), one_short),
            "1 of 2 pods ready"
        );
        assert_eq!(
            verdict(
                "PersistentVolumeClaim",
                json!({}),
                json!({"phase": "Pending"})
            ),
            "not bound to a volume"
        );
        assert_eq!(
            verdict(
                "Pod",
                json!({"restartPolicy": "Always"}),
                json!({"phase": "Running"})
            ),
            "not yet Ready"
        );
    }

    #[test]
    fn a_route_is_judged_by_its_routers() {
        let by = |name, status| json!({"conditions": [{"type": name, "status": status, "reason": "why"}]});
        let (route, gateway) = (
            "Route.route.openshift.io",
            "Gateway.gateway.networking.k8s.io",
        );
        for (kind, status, expected) in [
            (route, json!({}), "unserved: no router has admitted it"),
            (route, json!({"ingress": [by("Admitted", "True")]}), "ready"),
            (
                route,
                json!({"ingress": [by("Admitted", "True"), by("Admitted", "False")]}),
                "not Admitted: why",
            ),
            (
                gateway,
                by("Programmed", "Unknown"),
                "unserved: no gateway controller has accepted it",
            ),
            (gateway, by("Programmed", "False"), "not Programmed: why"),
            (
                "HTTPRoute.gateway.networking.k8s.io",
                json!({"parents": [by("Accepted", "False")]}),
                "not Accepted: why",
            ),
        ] {
            assert_eq!(verdict(kind, json!({}), status), expected);
        }
    }

    #[test]
    fn a_custom_resource_is_judged_by_what_it_reports() {
        let of = |status| verdict("Widget.example.test", json!(null), status);
        let condition = |name, status| json!({"conditions": [{"type": name, "status": status, "message": "why"}]});
        assert_eq!(of(json!(null)), "none");
        assert_eq!(of(json!("odd")), "none");
        assert_eq!(of(condition("Ready", "True")), "ready");
        assert_eq!(of(condition("Ready", "False")), "why");
        assert_eq!(of(condition("Stalled", "True")), "failed: why");
        assert_eq!(of(condition("Reconciling", "True")), "why");
        assert_eq!(of(condition("Reconciling", "False")), "none");
        assert_eq!(
            of(json!({"observedGeneration": 1})),
            "its controller has not seen this change yet"
        );
    }
}
