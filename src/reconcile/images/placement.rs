//! Whether a workload would run a pod on this node. Charts bring some for Windows, for a GPU, or with no replica.

use serde_json::{Value, json};

const REQUIRED: &str =
    "/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution/nodeSelectorTerms";

pub fn is_idle(workload: &Value) -> bool {
    workload["spec"]["replicas"] == 0 || workload["spec"]["suspend"] == true
}

pub fn goes_by_labels(pod: &Value) -> bool {
    pod["nodeSelector"].is_object() || pod.pointer(REQUIRED).is_some()
}

/// The labels that the kubelet is going to give a Node that is not there yet.
pub fn first_labels(node: &str) -> Value {
    json!({
        "kubernetes.io/os": "linux",
        "kubernetes.io/arch": crate::host::go_arch(),
        "kubernetes.io/hostname": node,
    })
}

/// What cannot be told here counts as fitting.
pub fn fits(pod: &Value, node: &str, labels: &Value) -> bool {
    let holds = |rule: &Value| {
        let label = labels.get(rule["key"].as_str().unwrap_or_default());
        let is_listed = list(&rule["values"]).any(|value| Some(value) == label);
        match rule["operator"].as_str() {
            Some("In") => is_listed,
            Some("NotIn") => !is_listed,
            Some("DoesNotExist") => label.is_none(),
            _ => label.is_some(),
        }
    };
    let has_term = |terms| list(terms).any(|term| list(&term["matchExpressions"]).all(holds));
    let mut selector = pod["nodeSelector"].as_object().into_iter().flatten();
    pod["nodeName"].as_str().is_none_or(|name| name == node)
        && selector.all(|(key, value)| labels[key] == *value)
        && pod.pointer(REQUIRED).is_none_or(has_term)
}

pub fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pod_fits_by_its_selector_its_affinity_and_its_nodes_name() {
        let labels = json!({"os": "linux", "till": "yes"});
        let rule = |key, operator, value| json!({"matchExpressions": [{"key": key, "operator": operator, "values": [value]}]});
        let any_of = |terms: &[Value]| {
            let required = json!({"nodeSelectorTerms": terms});
            json!({"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}}})
        };
        let windows = rule("os", "In", "windows");
        for (pod, expected) in [
            (json!({}), true),
            (json!({"nodeName": "other"}), false),
            (json!({"nodeSelector": {"os": "linux"}}), true),
            (json!({"nodeSelector": {"os": "linux", "gpu": "1"}}), false),
            (any_of(&[rule("gpu", "NotIn", "1")]), true),
            (any_of(&[rule("gpu", "Exists", "")]), false),
            (any_of(&[rule("till", "DoesNotExist", "")]), false),
            (any_of(std::slice::from_ref(&windows)), false),
            (any_of(&[windows, rule("till", "In", "yes")]), true),
        ] {
            assert_eq!(fits(&pod, "edge", &labels), expected, "{pod}");
        }
    }
}
