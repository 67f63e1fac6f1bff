//! What the cluster wrote into an object that was saved with `kubectl get`, and that ties it to that
//! one incarnation.

use serde_json::Value;

const JOB_LABELS: [&str; 4] = [
    "controller-uid",
    "job-name",
    "batch.kubernetes.io/controller-uid",
    "batch.kubernetes.io/job-name",
];

const ANNOTATIONS: [&str; 5] = [
    "batch.kubernetes.io/job-tracking",
    "deprecated.daemonset.template.generation",
    "kubernetes.io/service-account.uid",
    "pv.kubernetes.io/bind-completed",
    "pv.kubernetes.io/bound-by-controller",
];

/// Leaves a handwritten manifest alone. Call it while the server's metadata is still there.
pub fn strip_bindings(object: &mut Value) {
    // Tools that tidy an export often remove the uid and leave the Job's selector, which is refused.
    let selector = &object["spec"]["selector"]["matchLabels"];
    let generated = JOB_LABELS
        .iter()
        .any(|label| label.ends_with("uid") && selector[label].is_string());
    if object["kind"] == "Job" && generated && object["spec"]["manualSelector"] != true {
        remove(object, "/spec", &["selector"]);
        remove(object, "/metadata/labels", &JOB_LABELS);
        remove(object, "/spec/template/metadata/labels", &JOB_LABELS);
    }
    if object["metadata"]["uid"].is_null() && object["metadata"]["resourceVersion"].is_null() {
        return;
    }
    remove(object, "/metadata/annotations", &ANNOTATIONS);
    if object["kind"] == "PersistentVolume" {
        remove(object, "/spec/claimRef", &["uid", "resourceVersion"]);
    }
}

fn remove(object: &mut Value, pointer: &str, keys: &[&str]) {
    if let Some(Value::Object(entries)) = object.pointer_mut(pointer) {
        entries.retain(|key, _| !keys.contains(&key.as_str()));
    }
}
