//! What an object's content says about other objects.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::object::{Checksum, GroupKind, Object, ObjectId};
use crate::stack::hook_stamp;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct References {
    /// Whether it runs once, so that its absence afterwards is no drift.
    pub runs_once: bool,
    /// A Job with a time to live.
    pub deletes_itself: bool,
    /// The ServiceAccount without which the server refuses it, or a controller deletes it.
    pub account: Option<ObjectId>,
    /// The ConfigMaps and Secrets that `restart-on-change` follows.
    pub config: BTreeSet<ObjectId>,
    pub scales: Option<ObjectId>,
    /// The checksum of a Helm hook's stamp, as it was rendered.
    pub hook_stamp: Option<Checksum>,
}

impl References {
    /// `None`, without parsing, for the many objects that have none.
    pub fn of(id: &ObjectId, object: &Object) -> Option<Box<Self>> {
        let may_have_any = matches!(
            id.kind().pair(),
            ("", "Pod" | "Secret") | ("batch", "Job") | ("autoscaling", "HorizontalPodAutoscaler")
        );
        if !may_have_any && !object.annotations.restart_on_change {
            return None;
        }
        let mut value = object.to_value(id);
        let hook_stamp = hook_stamp::find(&mut value).map(|stamp| Checksum::of(stamp.to_string()));
        let (annotations, spec) = (&value["metadata"]["annotations"], &value["spec"]);
        let is_hook = annotations["helm.sh/hook"].is_string();
        let account = |name: &Value| Some(id.neighbour("ServiceAccount", name.as_str()?));
        let mut references = Self {
            hook_stamp,
            ..Self::default()
        };
        match id.kind().pair() {
            ("", "Pod") => {
                references.runs_once = is_hook;
                references.account = account(&spec["serviceAccountName"]);
            }
            ("", "Secret") => {
                references.account = account(&annotations["kubernetes.io/service-account.name"])
            }
            ("batch", "Job") => {
                references.deletes_itself = spec["ttlSecondsAfterFinished"].is_number();
                references.runs_once = is_hook || references.deletes_itself;
            }
            ("autoscaling", _) => {
                references.scales = scale_target(id.namespace(), &spec["scaleTargetRef"])
            }
            _ => {}
        }
        if let Some(template) = value.pointer(pod_template_pointer(id.kind()))
            && object.annotations.restart_on_change
        {
            collect_config(id, &template["spec"], &mut references.config);
        }
        (references != Self::default()).then(|| Box::new(references))
    }
}

pub fn pod_template_pointer(kind: &GroupKind) -> &'static str {
    if kind.pair() == ("batch", "CronJob") {
        "/spec/jobTemplate/spec/template"
    } else {
        "/spec/template"
    }
}

/// `None` for a kind that is no pod and no built-in maker of pods.
pub fn pod_spec_pointer(kind: &GroupKind) -> Option<&'static str> {
    match kind.pair() {
        ("", "Pod") => Some("/spec"),
        ("batch", "CronJob") => Some("/spec/jobTemplate/spec/template/spec"),
        ("", "ReplicationController")
        | ("batch", "Job")
        | ("apps", "Deployment" | "ReplicaSet" | "StatefulSet" | "DaemonSet") => {
            Some("/spec/template/spec")
        }
        _ => None,
    }
}

pub fn scale_target(namespace: Option<&str>, reference: &Value) -> Option<ObjectId> {
    let api_version = reference["apiVersion"].as_str().unwrap_or("apps/v1");
    let group = api_version.split_once('/').map_or("", |(group, _)| group);
    let kind = GroupKind::new(group, reference["kind"].as_str()?);
    Some(ObjectId::new(kind, namespace, reference["name"].as_str()?))
}

/// The ConfigMaps, Secrets and ServiceAccount without which this pod's containers cannot start again.
pub fn used_by_pod(pod: &ObjectId, spec: &Value) -> BTreeSet<ObjectId> {
    let mut used = BTreeSet::new();
    collect_config(pod, spec, &mut used);
    let list = |key: &str| spec[key].as_array().into_iter().flatten();
    let of_volumes = list("volumes").flat_map(|volume| {
        [
            &volume["csi"]["nodePublishSecretRef"]["name"],
            &volume["azureFile"]["secretName"],
        ]
    });
    let secrets = list("imagePullSecrets")
        .map(|secret| &secret["name"])
        .chain(of_volumes);
    used.extend(
        secrets
            .filter_map(Value::as_str)
            .map(|name| pod.neighbour("Secret", name)),
    );
    used.extend(
        spec["serviceAccountName"]
            .as_str()
            .map(|name| pod.neighbour("ServiceAccount", name)),
    );
    used
}

fn collect_config(workload: &ObjectId, value: &Value, found: &mut BTreeSet<ObjectId>) {
    match value {
        Value::Array(items) => {
            for item in items {
                collect_config(workload, item, found);
            }
        }
        Value::Object(fields) => {
            for (key, field) in fields {
                let kind = match key.as_str() {
                    "configMap" | "configMapRef" | "configMapKeyRef" => "ConfigMap",
                    "secret" | "secretRef" | "secretKeyRef" => "Secret",
                    _ => {
                        collect_config(workload, field, found);
                        continue;
                    }
                };
                let name = field["name"].as_str().or(field["secretName"].as_str());
                found.extend(name.map(|name| workload.neighbour(kind, name)));
            }
        }
        _ => {}
    }
}
