//! Brings one token Secret in line with its account. Everything is read afresh, never from a cache.

use serde_json::Value;

use super::decision::{ServiceAccount, TokenSecret, TokenState, uses};
use crate::client::{ApiError, Call, Connection, encode};
use crate::object::ObjectId;

pub enum TokenOutcome {
    Settled,
    /// The token is in use, and is to be tried again.
    InUse {
        pod: String,
    },
}

pub async fn reconcile(connection: &Connection, id: &ObjectId) -> Result<TokenOutcome, ApiError> {
    let namespace = format!(
        "/api/v1/namespaces/{}",
        encode(id.namespace().unwrap_or_default())
    );
    let path = format!("{namespace}/secrets/{}", encode(id.name()));
    let secret = connection
        .find::<TokenSecret>(Call::get(&path))
        .await?
        .unwrap_or_default();
    let Some(account) = secret.account() else {
        return Ok(TokenOutcome::Settled);
    };
    let account: ServiceAccount = connection
        .json(Call::get(format!(
            "{namespace}/serviceaccounts/{}",
            encode(account)
        )))
        .await?;

    let unwanted = account.gives_up_static_tokens();
    if unwanted && secret.immutable {
        tracing::warn!(object = %id, "the static token cannot be suspended, since its Secret is immutable; delete the Secret");
    }
    let suspend = unwanted && !secret.immutable;
    let user = if suspend && !secret.is_considered() {
        pod_using(connection, &namespace, id.name()).await?
    } else {
        None
    };
    let wanted = if suspend && user.is_none() {
        TokenState::Suspended
    } else {
        TokenState::Valid
    };
    if let Some(patch) = secret.patch(wanted) {
        let call = Call::merge_patch(
            format!("{path}?fieldManager=trueup-token-invalidator"),
            &patch,
        );
        connection.send(call.metadata_only()).await?;
        if wanted == TokenState::Suspended {
            tracing::info!(object = %id, action = "suspended", "suspended a static token");
        } else if secret.is_considered() {
            tracing::info!(object = %id, action = "restored", "restored a static token");
        }
    }
    Ok(match user {
        Some(pod) => TokenOutcome::InUse { pod },
        None => TokenOutcome::Settled,
    })
}

async fn pod_using(
    connection: &Connection,
    namespace: &str,
    secret: &str,
) -> Result<Option<String>, ApiError> {
    let mut next_page = String::new();
    loop {
        let page: Value = connection
            .json(Call::get(format!(
                "{namespace}/pods?limit=25&continue={next_page}"
            )))
            .await?;
        let mut pods = page["items"].as_array().into_iter().flatten();
        if let Some(pod) = pods.find(|pod| uses(&pod["spec"], secret)) {
            return Ok(Some(
                pod["metadata"]["name"].as_str().unwrap_or_default().into(),
            ));
        }
        match page["metadata"]["continue"].as_str() {
            None | Some("") => return Ok(None),
            Some(token) => next_page = encode(token),
        }
    }
}
