//! Small manifests. They name no namespace: [`super::Sandbox::declare`] and [`super::Api`] supply one.

use serde_json::{Value, json};

pub trait Manifest: Sized {
    /// Sets the value at a JSON pointer, making the maps on the way.
    fn with(self, pointer: &str, value: impl Into<Value>) -> Self;

    fn annotated(self, annotation: &str, value: &str) -> Self {
        self.with(
            &format!("/metadata/annotations/{}", annotation.replace('/', "~1")),
            value,
        )
    }
}

impl Manifest for Value {
    fn with(mut self, pointer: &str, value: impl Into<Value>) -> Self {
        let place =
            pointer
                .split('/')
                .skip(1)
                .fold(&mut self, |place, key| match key.parse::<usize>() {
                    Ok(index) if place.is_array() => &mut place[index],
                    _ => &mut place[key.replace("~1", "/")],
                });
        *place = value.into();
        self
    }
}

pub const CONTAINER: &str = "/spec/template/spec/containers/0";

pub fn object(api_version: &str, kind: &str, name: &str) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}})
}

pub fn config_map(name: &str, value: &str) -> Value {
    object("v1", "ConfigMap", name).with("/data/value", value)
}

/// `PREFIX0`, `PREFIX1` and so on.
pub fn config_maps(prefix: &str, count: usize, value: &str) -> Vec<Value> {
    (0..count)
        .map(|index| config_map(&format!("{prefix}{index}"), value))
        .collect()
}

pub fn namespace(name: &str) -> Value {
    object("v1", "Namespace", name)
}

pub fn service(name: &str) -> Value {
    let spec = json!({"clusterIP": "None", "selector": {"app": name}, "ports": [{"name": "http", "port": 80}]});
    object("v1", "Service", name).with("/spec", spec)
}

pub fn claim(name: &str) -> Value {
    let spec =
        json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}});
    object("v1", "PersistentVolumeClaim", name).with("/spec", spec)
}

pub fn cluster_role(name: &str) -> Value {
    object("rbac.authorization.k8s.io/v1", "ClusterRole", name)
}

fn pod_spec(image: &str) -> Value {
    json!({"containers": [{"name": "main", "image": image}]})
}

pub fn pod(name: &str) -> Value {
    object("v1", "Pod", name).with("/spec", pod_spec("app:1"))
}

/// A Deployment, StatefulSet or DaemonSet.
pub fn workload(kind: &str, name: &str, image: &str) -> Value {
    let template = json!({"metadata": {"labels": {"app": name}}, "spec": pod_spec(image)});
    let spec = json!({"selector": {"matchLabels": {"app": name}}, "template": template});
    object("apps/v1", kind, name).with("/spec", spec)
}

pub fn deployment(name: &str, image: &str) -> Value {
    workload("Deployment", name, image)
}

pub fn job(name: &str, image: &str) -> Value {
    let spec = pod_spec(image).with("/restartPolicy", "Never");
    object("batch/v1", "Job", name).with("/spec/template/spec", spec)
}

/// The namespaced kind `Widget`, in a group of one test's own.
pub struct Widgets {
    pub group: String,
}

impl Widgets {
    pub fn of(owner: &str) -> Self {
        Self {
            group: format!("{owner}.example.test"),
        }
    }

    /// Serves all of `versions`, and stores the last.
    pub fn definition(&self, versions: &[&str]) -> Value {
        let spec = json!({"type": "object", "properties": {"size": {"type": "integer"}}});
        let status = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
        let schema = json!({"type": "object", "properties": {"spec": spec, "status": status}});
        let version = |name| {
            json!({
                "name": name, "served": true, "storage": Some(name) == versions.last(),
                "schema": {"openAPIV3Schema": schema}, "subresources": {"status": {}},
            })
        };
        let spec = json!({
            "group": self.group, "scope": "Namespaced", "names": {"kind": "Widget", "plural": "widgets"},
            "versions": versions.iter().map(version).collect::<Vec<_>>(),
        });
        let name = format!("widgets.{}", self.group);
        object("apiextensions.k8s.io/v1", "CustomResourceDefinition", &name).with("/spec", spec)
    }

    pub fn definition_id(&self) -> String {
        format!("CustomResourceDefinition/widgets.{}", self.group)
    }

    pub fn widget(&self, version: &str, name: &str, size: u32) -> Value {
        object(&format!("{}/{version}", self.group), "Widget", name).with("/spec/size", size)
    }

    pub fn id(&self, name: &str) -> String {
        format!("Widget.{}/{name}", self.group)
    }
}

/// Refuses every write to a ConfigMap of one namespace, since its Service does not exist.
pub fn dead_webhook(namespace: &str) -> Value {
    let hook = json!({
        "name": "dead.example.test", "admissionReviewVersions": ["v1"], "sideEffects": "None",
        "clientConfig": {"service": {"namespace": namespace, "name": "absent"}},
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"], "operations": ["*"]}],
    });
    object(
        "admissionregistration.k8s.io/v1",
        "ValidatingWebhookConfiguration",
        namespace,
    )
    .with("/webhooks", json!([hook]))
}

/// Leaves each write to a ConfigMap with the label `hangs` unanswered, if nothing answers on `port`.
pub fn hanging_webhook(namespace: &str, port: u16) -> Value {
    let client = json!({"url": format!("https://127.0.0.1:{port}")});
    let labelled = json!({"matchExpressions": [{"key": "hangs", "operator": "Exists"}]});
    let mut webhook = dead_webhook(namespace);
    webhook["webhooks"][0]["clientConfig"] = client;
    webhook["webhooks"][0]["objectSelector"] = labelled;
    webhook
}
