//! Asks the cluster which of its objects are behind a refusal.

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::client::{ApiError, ApiStatus, Call, Connection, encode};
use crate::cluster::failure::{classify, server_text_of};
use crate::diagnostic::Refusal;
use crate::object::{GroupKind, ObjectId};
use crate::plan::{Action, Denial, DenialInputs, Failure, FailureKind, PolicyParams};

const ADMISSION: &str = "admissionregistration.k8s.io";

/// As [`classify`], and with the denial if it is one. What we may not read is left out of that.
pub async fn investigate(connection: &Connection, action: &Action, error: &ApiError) -> Failure {
    let mut failure = classify(error, server_text_of(action));
    let Some(status) = error.status() else {
        return failure;
    };
    // SCC admission words its own remedy.
    if status.is_denial() && Refusal::find_in(&status.message).is_some() {
        failure.denial = Some(Box::new(by_admission(connection, &status.message).await));
        return failure;
    }
    if failure.kind != FailureKind::Invalid {
        return failure;
    }
    let (denial, remedy) = if status.is_denial() {
        let remedy = "correct the manifest, or change the policy first".to_owned();
        (by_admission(connection, &status.message).await, remedy)
    } else {
        let Some(by) = port_holders(connection, &action.id, status).await else {
            return failure;
        };
        // The server frees the ports of a Service only after it has told the watches of its deletion.
        let Some(holder) = by.first() else {
            return Failure::new(FailureKind::Obstacle, failure.message).with_remedy(
                "it is tried again; if no Service has just let go of that port, choose another",
            );
        };
        let remedy = format!("choose another port, or take it from {holder} first");
        let inputs = DenialInputs::Nothing;
        (Denial { by, inputs }, remedy)
    };
    failure.denial = Some(Box::new(denial));
    failure.with_remedy(remedy)
}

async fn by_admission(connection: &Connection, said: &str) -> Denial {
    let policy = quoted_after(said, "ValidatingAdmissionPolicy '", '\'');
    if let Some(policy) = policy {
        let binding = quoted_after(said, "' with binding '", '\'');
        return by_policy(connection, policy, binding).await;
    }
    let mut by = Vec::new();
    if let Some(webhook) = quoted_after(said, "admission webhook \"", '"') {
        by = webhook_configurations(connection, webhook).await;
    }
    let inputs = DenialInputs::Unknown;
    Denial { by, inputs }
}

fn quoted_after<'a>(text: &'a str, opening: &str, closing: char) -> Option<&'a str> {
    let (_, rest) = text.split_once(opening)?;
    Some(rest.split_once(closing)?.0)
}

fn admission_object(kind: &str, name: &str) -> ObjectId {
    ObjectId::new(GroupKind::new(ADMISSION, kind), None, name)
}

async fn by_policy(connection: &Connection, policy: &str, binding: Option<&str>) -> Denial {
    let read = async |plural: &str, name: &str| {
        let call = Call::get(format!("/apis/{ADMISSION}/v1/{plural}/{}", encode(name)));
        connection.json::<Value>(call).await.unwrap_or_default()
    };
    let mut by = vec![admission_object("ValidatingAdmissionPolicy", policy)];
    let mut param_name = None;
    if let Some(name) = binding {
        by.push(admission_object("ValidatingAdmissionPolicyBinding", name));
        let binding = read("validatingadmissionpolicybindings", name).await;
        param_name = binding["spec"]["paramRef"]["name"].as_str().map(Into::into);
    }
    let spec = &read("validatingadmissionpolicies", policy).await["spec"];
    if spec.is_null() {
        let inputs = DenialInputs::Unknown;
        return Denial { by, inputs };
    }
    let api_version = spec["paramKind"]["apiVersion"].as_str().unwrap_or_default();
    let group = api_version.split_once('/').map_or("", |(group, _)| group);
    let params = spec["paramKind"]["kind"].as_str().map(|kind| PolicyParams {
        kind: GroupKind::new(group, kind),
        name: param_name,
    });
    let inputs = DenialInputs::Policy {
        params,
        asks_authorizer: spec.to_string().contains("authorizer"),
    };
    Denial { by, inputs }
}

#[derive(Deserialize)]
struct Named {
    name: String,
    namespace: Option<String>,
}

async fn list<T: DeserializeOwned>(connection: &Connection, path: String) -> Vec<T> {
    #[derive(Deserialize)]
    struct List<T> {
        items: Vec<T>,
    }
    let list = connection.json::<List<T>>(Call::get(path)).await;
    list.map(|list| list.items).unwrap_or_default()
}

async fn webhook_configurations(connection: &Connection, webhook: &str) -> Vec<ObjectId> {
    #[derive(Deserialize)]
    struct Configuration {
        metadata: Named,
        #[serde(default)]
        webhooks: Vec<Named>,
    }
    let mut found = Vec::new();
    for kind in [
        "ValidatingWebhookConfiguration",
        "MutatingWebhookConfiguration",
    ] {
        let path = format!("/apis/{ADMISSION}/v1/{}s", kind.to_lowercase());
        for Configuration { metadata, webhooks } in list(connection, path).await {
            if webhooks.iter().any(|listed| listed.name == webhook) {
                found.push(admission_object(kind, &metadata.name));
            }
        }
    }
    found
}

/// `None` unless taken node ports are all that is wrong with this Service.
async fn port_holders(
    connection: &Connection,
    id: &ObjectId,
    status: &ApiStatus,
) -> Option<Vec<ObjectId>> {
    #[derive(Deserialize)]
    struct Service {
        metadata: Named,
        spec: Value,
    }
    let causes = status.details.causes.iter();
    let taken: Option<Vec<_>> = causes.map(|cause| taken_port(&cause.message)).collect();
    let taken = taken.filter(|taken| !taken.is_empty())?;
    let mut holders = Vec::new();
    for Service { metadata, spec } in list(connection, "/api/v1/services".into()).await {
        let ports = spec["ports"].as_array().into_iter().flatten();
        let mut held = ports
            .map(|port| &port["nodePort"])
            .chain([&spec["healthCheckNodePort"]])
            .filter_map(Value::as_u64);
        let namespace = metadata.namespace.as_deref();
        let holder = ObjectId::new(id.kind().clone(), namespace, &metadata.name);
        if holder != *id && held.any(|port| taken.contains(&port)) {
            holders.push(holder);
        }
    }
    Some(holders)
}

fn taken_port(said: &str) -> Option<u64> {
    let port = said.strip_suffix(": provided port is already allocated")?;
    port.rsplit(' ').next()?.parse().ok()
}
