//! What a token Secret should look like. Nothing here does I/O.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;
use serde_json::{Value, json};

pub const TOKEN_TYPE: &str = "kubernetes.io/service-account-token";
const SKIP: &str = "token-invalidator.resources.gardener.cloud/skip";
const CONSIDER: &str = "token-invalidator.resources.gardener.cloud/consider";
const PURPOSE: &str = "resources.gardener.cloud/purpose";
/// The value of a suspended token, which is three zero bytes. The controller-manager would fill an empty token in
/// again, with the same value.
const VOID: &str = "AAAA";

#[derive(Clone, Copy, PartialEq)]
pub enum TokenState {
    Valid,
    Suspended,
}

/// A token's Secret. It has no `Debug`, since it holds the token.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct TokenSecret {
    pub metadata: ObjectMeta,
    r#type: String,
    pub immutable: bool,
    data: BTreeMap<String, Option<String>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ServiceAccount {
    metadata: ObjectMeta,
    automount_service_account_token: Option<bool>,
}

pub fn account_of(secret: &ObjectMeta) -> Option<&str> {
    let name = secret
        .annotations
        .as_ref()?
        .get("kubernetes.io/service-account.name")?;
    (!name.is_empty()).then_some(name)
}

fn has_label(metadata: &ObjectMeta, key: &str) -> bool {
    metadata
        .labels
        .as_ref()
        .is_some_and(|labels| labels.contains_key(key))
}

impl ServiceAccount {
    pub fn gives_up_static_tokens(&self) -> bool {
        self.automount_service_account_token == Some(false) && !has_label(&self.metadata, SKIP)
    }
}

impl TokenSecret {
    /// The account that a token Secret belongs to. In any other type of Secret, no one would bring the token back.
    pub fn account(&self) -> Option<&str> {
        account_of(&self.metadata).filter(|_| self.r#type == TOKEN_TYPE)
    }

    pub fn is_considered(&self) -> bool {
        has_label(&self.metadata, CONSIDER)
    }

    /// The one merge patch that leaves the token as `wanted`, unless it is so already.
    pub fn patch(&self, wanted: TokenState) -> Option<Value> {
        let suspend = wanted == TokenState::Suspended;
        let mut patch = json!({});
        if !has_label(&self.metadata, PURPOSE) {
            patch["metadata"]["labels"][PURPOSE] = "token-invalidator".into();
        }
        if self.is_considered() != suspend {
            patch["metadata"]["labels"][CONSIDER] = suspend.then_some("true").into();
        }
        let void = self
            .data
            .get("token")
            .is_some_and(|token| token.as_deref() == Some(VOID));
        if void != suspend && !self.immutable {
            patch["data"]["token"] = suspend.then_some(VOID).into();
        }
        if patch == json!({}) {
            return None;
        }
        patch["metadata"]["resourceVersion"] = self.metadata.resource_version.clone().into();
        Some(patch)
    }
}

/// Whether a pod's containers get anything from the Secret `name`. The pruner also counts pull secrets and
/// the credentials of volume drivers, which give no container a token.
pub fn uses(pod: &Value, name: &str) -> bool {
    fn each<'a>(value: &'a Value, key: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
        value[key].as_array().into_iter().flatten()
    }
    let mounts = |volume: &Value| {
        volume["secret"]["secretName"] == name
            || each(&volume["projected"], "sources").any(|source| source["secret"]["name"] == name)
    };
    let reads = |container: &Value| {
        each(container, "env").any(|variable| variable["valueFrom"]["secretKeyRef"]["name"] == name)
            || each(container, "envFrom").any(|source| source["secretRef"]["name"] == name)
    };
    each(pod, "volumes").any(mounts)
        || ["containers", "initContainers", "ephemeralContainers"]
            .iter()
            .flat_map(|key| each(pod, key))
            .any(reads)
}

#[cfg(test)]
mod tests {
    use super::TokenState::{Suspended, Valid};
    use super::*;

    fn patch(labels: Value, token: &str, wanted: TokenState) -> Option<Value> {
        let secret = json!({"metadata": {"labels": labels, "resourceVersion": "7"}, "data": {"token": token}});
        TokenSecret::deserialize(secret).unwrap().patch(wanted)
    }

    #[test]
    fn one_guarded_patch_suspends_a_token_and_one_restores_it() {
        let labels = json!({PURPOSE: "token-invalidator", CONSIDER: "true"});
        let suspending = json!({"metadata": {"labels": labels, "resourceVersion": "7"}, "data": {"token": VOID}});
        assert_eq!(patch(json!({}), "dG9r", Suspended), Some(suspending));
        let restoring = json!({"metadata": {"labels": {CONSIDER: null}, "resourceVersion": "7"}, "data": {"token": null}});
        assert_eq!(patch(labels, VOID, Valid), Some(restoring));
    }

    #[test]
    fn labels_count_by_presence_and_a_settled_secret_needs_no_patch() {
        assert_eq!(
            patch(
                json!({PURPOSE: "other", CONSIDER: "false"}),
                VOID,
                Suspended
            ),
            None
        );
        assert_eq!(patch(json!({PURPOSE: ""}), "dG9r", Valid), None);
        let account =
            json!({"metadata": {"labels": {SKIP: "false"}}, "automountServiceAccountToken": false});
        assert!(
            !ServiceAccount::deserialize(account)
                .unwrap()
                .gives_up_static_tokens()
        );
    }

    #[test]
    fn restoring_never_removes_a_real_token() {
        assert_eq!(
            patch(json!({PURPOSE: "", CONSIDER: "true"}), "dG9r", Valid)
                .unwrap()
                .get("data"),
            None
        );
    }

    #[test]
    fn volumes_projections_and_the_environment_all_count_as_use() {
        for pod in [
            json!({"volumes": [{"secret": {"secretName": "t"}}]}),
            json!({"volumes": [{"projected": {"sources": [{"configMap": {"name": "u"}}, {"secret": {"name": "t"}}]}}]}),
            json!({"containers": [{"env": [{"valueFrom": {"secretKeyRef": {"name": "t"}}}]}]}),
            json!({"initContainers": [{"envFrom": [{"secretRef": {"name": "t"}}]}]}),
        ] {
            assert!(uses(&pod, "t") && !uses(&pod, "u"), "{pod}");
        }
    }
}
