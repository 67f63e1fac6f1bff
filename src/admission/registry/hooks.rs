//! The webhooks of the registration. Each field that the apiserver would default is spelled out, so that a stored
//! webhook can be compared with a wanted one.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use crate::admission::view::{EXEMPT_RUN_LEVELS, RUN_LEVEL};
use crate::admission::webhook::Hook;
use crate::config::{DefaultSccs, Enforcement};

pub const PROBE_LABEL: &str = "trueup/admission-probe";

/// A CEL condition that is true for all but an update that leaves spec, labels and annotations alone. The apiserver
/// decides that itself, so finalizers and owner references can still be removed while the daemon is down.
const IS_SIGNIFICANT: &str = "request.operation != 'UPDATE' || object.spec != oldObject.spec \
    || (has(object.metadata.labels) ? object.metadata.labels : {}) \
    != (has(oldObject.metadata.labels) ? oldObject.metadata.labels : {}) \
    || (has(object.metadata.annotations) ? object.metadata.annotations : {}) \
    != (has(oldObject.metadata.annotations) ? oldObject.metadata.annotations : {})";

#[derive(Clone, PartialEq)]
pub struct Endpoint {
    pub port: u16,
    /// The authority's certificate, in PEM.
    pub authority: String,
}

/// The `webhooks` of each configuration, or `None` where there is no configuration.
#[derive(Clone, Default, PartialEq)]
pub struct Registration {
    pub mutating: Option<Value>,
    pub validating: Option<Value>,
}

impl Registration {
    pub fn wanted(settings: &DefaultSccs, endpoint: &Endpoint) -> Self {
        let for_pods = |hook, rules| pod_webhook(hook, rules, settings, endpoint);
        match settings.in_effect() {
            Enforcement::None => Self::default(),
            Enforcement::Warn => {
                let mut warning = for_pods(Hook::Warn, json!([rule(&["CREATE"], &["pods"])]));
                warning["failurePolicy"] = "Ignore".into();
                warning["timeoutSeconds"] = 2.into();
                Self {
                    mutating: None,
                    validating: Some(json!([warning])),
                }
            }
            Enforcement::Enforce => {
                let writes = rule(&["CREATE", "UPDATE"], &["pods", "pods/ephemeralcontainers"]);
                let resizes = rule(&["UPDATE"], &["pods/resize"]);
                let sessions = rule(&["CONNECT"], &["pods/exec", "pods/attach"]);
                let mut mutating = for_pods(Hook::Mutate, json!([writes]));
                // A later webhook may add a container, which needs its defaults too.
                mutating["reinvocationPolicy"] = "IfNeeded".into();
                let validating = for_pods(Hook::Validate, json!([writes, resizes, sessions]));
                Self {
                    mutating: Some(json!([mutating])),
                    validating: Some(json!([validating])),
                }
            }
        }
    }

    pub fn port(&self) -> Option<u16> {
        let url = self.validating.as_ref()?[0]["clientConfig"]["url"].as_str()?;
        url.parse::<http::Uri>().ok()?.port_u16()
    }
}

/// Sees only ConfigMaps whose label has this value.
pub fn probe_webhooks(endpoint: &Endpoint, label_value: &str) -> Value {
    let mut probe = webhook(
        Hook::Probe,
        json!([rule(&["CREATE"], &["configmaps"])]),
        endpoint,
    );
    probe["name"] = "probe.admission.trueup".into();
    probe["objectSelector"] = json!({"matchLabels": {PROBE_LABEL: label_value}});
    json!([probe])
}

fn pod_webhook(hook: Hook, rules: Value, settings: &DefaultSccs, endpoint: &Endpoint) -> Value {
    let not_in =
        |key: &str, values: Value| json!({"key": key, "operator": "NotIn", "values": values});
    let mut expressions = vec![not_in(RUN_LEVEL, json!(EXEMPT_RUN_LEVELS))];
    if !settings.exempt_namespaces.is_empty() {
        let names = json!(settings.exempt_namespaces);
        expressions.push(not_in("kubernetes.io/metadata.name", names));
    }
    let mut webhook = webhook(hook, rules, endpoint);
    webhook["namespaceSelector"] = json!({"matchExpressions": expressions});
    webhook["matchConditions"] = json!([{"name": "significant", "expression": IS_SIGNIFICANT}]);
    webhook
}

fn webhook(hook: Hook, rules: Value, endpoint: &Endpoint) -> Value {
    json!({
        "name": "scc.admission.trueup",
        "clientConfig": {
            "url": format!("https://127.0.0.1:{}{}", endpoint.port, hook.path()),
            "caBundle": BASE64_STANDARD.encode(&endpoint.authority),
        },
        "rules": rules,
        "failurePolicy": "Fail",
        "matchPolicy": "Equivalent",
        "namespaceSelector": {},
        "objectSelector": {},
        "sideEffects": "NoneOnDryRun",
        "timeoutSeconds": 10,
        "admissionReviewVersions": ["v1"],
    })
}

fn rule(operations: &[&str], resources: &[&str]) -> Value {
    json!({
        "apiGroups": [""],
        "apiVersions": ["v1"],
        "operations": operations,
        "resources": resources,
        "scope": "Namespaced",
    })
}
