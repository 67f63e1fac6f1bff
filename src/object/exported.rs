//! What the cluster wrote into an object that was saved with `kubectl get`, and that ties it to that
//! one incarnation.

use serde_json::Value;

use super::keys;

const JOB_LABELS: [&str; 4] = [
    "controller-uid",
    "job-name",
    "batch.kubernetes.io/controller-uid",
    "batch.kubernetes.io/job-name",
];

const BINDING_ANNOTATIONS: [&str; 5] = [
    "batch.kubernetes.io/job-tracking",
    "deprecated.daemonset.template.generation",
    "kubernetes.io/service-account.uid",
    "pv.kubernetes.io/bind-completed",
    "pv.kubernetes.io/bound-by-controller",
];

/// Makes saved `kubectl get` output fit to apply, our own annotations on it included.
pub fn strip(value: &mut Value) {
    const ANNOTATIONS: [&str; 6] = [
        "deployment.kubernetes.io/revision",
        keys::LAST_APPLIED,
        keys::ADOPTED,
        keys::CHECKSUM,
        keys::SOURCE,
        keys::STACK,
    ];
    strip_bindings(value);
    let Some(root) = value.as_object_mut() else {
        return;
    };
    root.remove("status");
    let Some(Value::Object(metadata)) = root.get_mut("metadata") else {
        return;
    };
    metadata
        .retain(|key, _| key != "namespace" && !keys::SERVER_SET_METADATA.contains(&key.as_str()));
    for (map, ours) in [
        ("annotations", &ANNOTATIONS[..]),
        ("labels", &[keys::OWNER_LABEL]),
    ] {
        if let Some(Value::Object(entries)) = metadata.get_mut(map) {
            let before = entries.len();
            entries.retain(|key, _| !ours.contains(&key.as_str()));
            if entries.is_empty() && before > 0 {
                metadata.remove(map);
            }
        }
    }
}

/// Leaves a handwritten manifest alone. Call it while the server's metadata is still there.
fn strip_bindings(object: &mut Value) {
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
    remove(object, "/metadata/annotations", &BINDING_ANNOTATIONS);
    if object["kind"] == "PersistentVolume" {
        remove(object, "/spec/claimRef", &["uid", "resourceVersion"]);
    }
}

fn remove(object: &mut Value, pointer: &str, keys: &[&str]) {
    if let Some(Value::Object(entries)) = object.pointer_mut(pointer) {
        entries.retain(|key, _| !keys.contains(&key.as_str()));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn what_the_cluster_wrote_goes_and_what_a_person_wrote_stays() {
        let selector = json!({"matchLabels": {"controller-uid": "1"}});
        let bound = json!({"pv.kubernetes.io/bind-completed": "yes"});
        let table = [
            (
                json!({"metadata": {"name": "a", "uid": "1", "generation": 2}, "status": {}}),
                Some(json!({"metadata": {"name": "a"}})),
            ),
            (
                json!({"metadata": {"labels": {"trueup/owner": "x"}, "annotations": {"trueup/stack": "s", "trueup/wave": "1"}}}),
                Some(json!({"metadata": {"annotations": {"trueup/wave": "1"}}})),
            ),
            (
                json!({"kind": "Job", "metadata": {"labels": {"job-name": "a", "app": "a"}}, "spec": {"selector": selector}}),
                Some(json!({"kind": "Job", "metadata": {"labels": {"app": "a"}}, "spec": {}})),
            ),
            (
                json!({"kind": "PersistentVolume", "metadata": {"uid": "1", "annotations": bound}, "spec": {"claimRef": {"name": "c", "uid": "2"}}}),
                Some(
                    json!({"kind": "PersistentVolume", "metadata": {"annotations": {}}, "spec": {"claimRef": {"name": "c"}}}),
                ),
            ),
            (
                json!({"kind": "Job", "spec": {"manualSelector": true, "selector": selector}}),
                None,
            ),
            (
                json!({"kind": "PersistentVolume", "metadata": {"annotations": bound}, "spec": {"claimRef": {"uid": "2"}}}),
                None,
            ),
        ];
        for (mut object, changed) in table {
            let expected = changed.unwrap_or_else(|| object.clone());
            strip(&mut object);
            assert_eq!(object, expected);
        }
    }
}
