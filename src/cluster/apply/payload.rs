//! The body of an apply: the manifest with our label and annotations, and without the fields that a
//! controller would write back.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use crate::cluster::fields::pointer::{counterpart, put, remove};
use crate::cluster::owner::Owner;
use crate::object::{ObjectId, keys};
use crate::plan::{Write, pod_template_pointer};
use crate::stack::hook_stamp;

/// Whose the object is, as its label and annotations say.
pub struct Ownership<'a> {
    pub owner: &'a Owner,
    pub stack: &'a str,
    pub adopted: bool,
}

pub fn body(id: &ObjectId, write: &Write, ownership: &Ownership<'_>) -> Value {
    let mut body = write.object.to_value(id);
    let metadata = &mut body["metadata"];
    metadata["labels"][keys::OWNER_LABEL] = ownership.owner.name.as_str().into();
    let annotations = &mut metadata["annotations"];
    annotations[keys::CHECKSUM] = write.checksum.to_string().into();
    annotations[keys::STACK] = ownership.stack.into();
    annotations[keys::SOURCE] = (*write.object.origin.source).into();
    if ownership.adopted {
        annotations[keys::ADOPTED] = "true".into();
    }
    // Charts `lookup` these to tell their own objects from others'. Kong's drops its IngressClass without them.
    if let Some(chart) = &write.chart {
        let metadata = &mut body["metadata"];
        metadata["labels"]["app.kubernetes.io/managed-by"] = "Helm".into();
        metadata["annotations"]["meta.helm.sh/release-name"] = (*chart.release).into();
        metadata["annotations"]["meta.helm.sh/release-namespace"] = (*chart.namespace).into();
    }
    if let Some(config) = write.config {
        let template = pod_template_pointer(id.kind());
        let key = keys::CONFIG_CHECKSUM.replace('/', "~1");
        put(
            &mut body,
            &format!("{template}/metadata/annotations/{key}"),
            config.to_string().into(),
        );
    }
    if let Some(keyed) = &write.hook_stamp
        && let Some(stamp) = hook_stamp::find(&mut body)
    {
        *stamp = keyed.hex()[..hook_stamp::LENGTH].into();
    }
    avoid_conflicts(id, &mut body);
    body
}

/// Rewrites what the server or a controller would otherwise change after each apply.
pub fn avoid_conflicts(id: &ObjectId, body: &mut Value) {
    if id.kind().is_secret() {
        encode_string_data(body);
    }
    let is_cluster_role = id.kind().pair() == ("rbac.authorization.k8s.io", "ClusterRole");
    if is_cluster_role && !body["aggregationRule"].is_null() {
        remove(body, "/rules");
    }
    for pointer in ca_bundles(id, body) {
        if body.pointer(&pointer).is_some_and(is_blank_bundle) {
            remove(body, &pointer);
        }
    }
}

/// Charts ship a placeholder such as `Cg==`, a newline, for a CA injector to replace.
fn is_blank_bundle(bundle: &Value) -> bool {
    let decoded = BASE64_STANDARD.decode(bundle.as_str().unwrap_or_default());
    decoded.is_ok_and(|bundle| bundle.trim_ascii().is_empty())
}

/// Gives each field that is left to others its live value. Leaving one out would delete it while we are
/// its only owner.
pub fn keep_live_values(id: &ObjectId, write: &Write, body: &mut Value, live: &Value) {
    let injected = if write.ca_injected {
        ca_bundles(id, body)
    } else {
        Vec::new()
    };
    copy_live_values(body, live, &write.ceded, &injected);
}

/// Where `live` has no value, a `ceded` field is dropped, and an `injected` one keeps the manifest's.
fn copy_live_values(body: &mut Value, live: &Value, ceded: &[String], injected: &[String]) {
    for pointer in ceded.iter().chain(injected) {
        if let Some(value) = counterpart(body, live, pointer) {
            put(body, pointer, value.clone());
        } else if !injected.contains(pointer) {
            remove(body, pointer);
        }
    }
    // The values are right only for this version.
    body["metadata"]["resourceVersion"] = live["metadata"]["resourceVersion"].clone();
}

/// Removes what differs between two answers about the same content.
pub fn without_server_fields(mut object: Value) -> Value {
    remove(&mut object, "/status");
    for key in keys::SERVER_SET_METADATA {
        remove(&mut object, &format!("/metadata/{key}"));
    }
    object
}

/// What a person compares: also without our label and annotations, and kubectl's copy of the manifest.
pub fn for_comparison(object: Value) -> Value {
    const HIDDEN: [&str; 6] = [
        keys::OWNER_LABEL,
        keys::CHECKSUM,
        keys::STACK,
        keys::SOURCE,
        keys::ADOPTED,
        "kubectl.kubernetes.io/last-applied-configuration",
    ];
    let mut object = without_server_fields(object);
    for pointer in ["/metadata/labels", "/metadata/annotations"] {
        if let Some(Value::Object(map)) = object.pointer_mut(pointer) {
            map.retain(|key, _| !HIDDEN.contains(&key.as_str()));
            if map.is_empty() {
                remove(&mut object, pointer);
            }
        }
    }
    object
}

/// The server would record us as owning `stringData`, which is never stored, and not the `data` made of it.
fn encode_string_data(secret: &mut Value) {
    let Some(Value::Object(plain)) = secret
        .as_object_mut()
        .and_then(|secret| secret.remove("stringData"))
    else {
        return;
    };
    for (key, text) in plain {
        secret["data"][key] = BASE64_STANDARD
            .encode(text.as_str().unwrap_or_default())
            .into();
    }
}

/// Pointers to the `caBundle` fields that `body` has.
fn ca_bundles(id: &ObjectId, body: &Value) -> Vec<String> {
    let mut pointers = match id.kind().pair() {
        ("apiregistration.k8s.io", _) => vec!["/spec/caBundle".into()],
        ("apiextensions.k8s.io", "CustomResourceDefinition") => {
            vec!["/spec/conversion/webhook/clientConfig/caBundle".into()]
        }
        ("admissionregistration.k8s.io", _) => {
            let count = body["webhooks"].as_array().map_or(0, Vec::len);
            (0..count)
                .map(|index| format!("/webhooks/{index}/clientConfig/caBundle"))
                .collect()
        }
        _ => Vec::new(),
    };
    pointers.retain(|pointer| body.pointer(pointer).is_some());
    pointers
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::object::GroupKind;

    #[test]
    fn what_the_server_or_a_controller_would_rewrite_is_not_sent() {
        let role = ("rbac.authorization.k8s.io", "ClusterRole");
        let hooks = (
            "admissionregistration.k8s.io",
            "ValidatingWebhookConfiguration",
        );
        let hook = |bundle| json!({"clientConfig": {"caBundle": bundle}});
        for ((group, kind), mut body, sent) in [
            (
                ("", "Secret"),
                json!({"data": {"a": "b2xk", "b": "b2xk"}, "stringData": {"a": "new"}}),
                json!({"data": {"a": "bmV3", "b": "b2xk"}}),
            ),
            (
                role,
                json!({"aggregationRule": {}, "rules": []}),
                json!({"aggregationRule": {}}),
            ),
            (role, json!({"rules": []}), json!({"rules": []})),
            (
                hooks,
                json!({"webhooks": [hook("Cg=="), hook("Y2E=")]}),
                json!({"webhooks": [{"clientConfig": {}}, hook("Y2E=")]}),
            ),
            (
                ("apiregistration.k8s.io", "APIService"),
                json!({"spec": {"caBundle": ""}}),
                json!({"spec": {}}),
            ),
        ] {
            avoid_conflicts(
                &ObjectId::new(GroupKind::new(group, kind), None, "a"),
                &mut body,
            );
            assert_eq!(body, sent, "{kind}");
        }
    }

    #[test]
    fn a_field_left_to_others_takes_its_live_value_under_the_live_version() {
        let web = |image| json!({"name": "web", "image": image});
        for (pointer, ours, live, sent) in [
            ("/spec/n", json!({"n": 1}), json!({"n": 5}), json!({"n": 5})),
            ("/spec/n", json!({}), json!({"n": 5}), json!({"n": 5})),
            ("/spec/n", json!({"n": 1}), json!({}), json!({})),
            (
                "/spec/0/image",
                json!([web("a")]),
                json!([{"name": "sidecar", "image": "s"}, web("b")]),
                json!([web("b")]),
            ),
            (
                "/spec/0/n",
                json!([{"n": 1}]),
                json!([{"n": 2}, {"n": 3}]),
                json!([{"n": 2}]),
            ),
        ] {
            let metadata = json!({"resourceVersion": "7"});
            let mut body = json!({"spec": ours});
            copy_live_values(
                &mut body,
                &json!({"metadata": metadata, "spec": live}),
                &[pointer.into()],
                &[],
            );
            assert_eq!(body, json!({"metadata": metadata, "spec": sent}));
        }
    }

    #[test]
    fn a_bundle_that_was_not_injected_keeps_the_manifests_value() {
        let mut body = json!({"caBundle": "Y2E="});
        copy_live_values(&mut body, &json!({}), &[], &["/caBundle".into()]);
        assert_eq!(body["caBundle"], "Y2E=");
    }

    #[test]
    fn a_comparison_shows_only_what_people_wrote() {
        let live = json!({
            "metadata": {
                "name": "a",
                "uid": "1",
                "labels": {"trueup/owner": "main"},
                "annotations": {"trueup/checksum": "0", "trueup/prune": "false"},
            },
            "status": {"phase": "Active"},
        });
        let shown = json!({"metadata": {"name": "a", "annotations": {"trueup/prune": "false"}}});
        assert_eq!(for_comparison(live), shown);
    }
}
