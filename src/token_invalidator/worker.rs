//! Brings one token Secret in line with its account. Everything is read afresh, never from a cache.

use serde_json::Value;

use super::decision::{Account, Secret, uses};
use crate::cluster::{ApiError, Call, Connection, encode};
use crate::object::ObjectId;

pub enum Outcome {
    Settled,
    /// To be tried again.
    Blocked(String),
}

pub async fn reconcile(connection: &Connection, id: &ObjectId) -> Result<Outcome, ApiError> {
    let namespace = format!(
        "/api/v1/namespaces/{}",
        encode(id.namespace().unwrap_or_default())
    );
    let path = format!("{namespace}/secrets/{}", encode(id.name()));
    let secret = connection
        .find::<Secret>(Call::get(&path))
        .await?
        .unwrap_or_default();
    let Some(account) = secret.account() else {
        return Ok(Outcome::Settled);
    };
    let account: Account = connection
        .json(Call::get(format!(
            "{namespace}/serviceaccounts/{}",
            encode(account)
        )))
        .await?;

    let unwanted = account.gives_up_static_tokens();
    if unwanted && secret.immutable {
        tracing::warn!(object = %id, "the static token cannot be suspended, since its Secret is immutable; delete the Secret");
    }
    let mut suspend = unwanted && !secret.immutable;
    let mut outcome = Outcome::Settled;
    if suspend
        && !secret.is_considered()
        && let Some(pod) = pod_using(connection, &namespace, id.name()).await?
    {
        (suspend, outcome) = (false, Outcome::Blocked(format!("the pod {pod} uses it")));
    }
    if let Some(patch) = secret.patch(suspend) {
        let call = Call::merge_patch(
            format!("{path}?fieldManager=trueup-token-invalidator"),
            &patch,
        );
        connection.send(call.metadata_only()).await?;
        match (suspend, secret.is_considered()) {
            (true, _) => {
                tracing::info!(object = %id, action = "suspended", "suspended a static token")
            }
            (false, true) => {
                tracing::info!(object = %id, action = "restored", "restored a static token")
            }
            (false, false) => {}
        }
    }
    Ok(outcome)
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
        if let Some(pod) = page["items"]
            .as_array()
            .into_iter()
            .flatten()
            .find(|pod| uses(&pod["spec"], secret))
        {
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
