//! The requests that concern one object.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::observed::{Metadata, Observed};
use super::owner::Owner;
use super::{ApiError, Call, Connection, encode};
use crate::object::{GroupKind, ObjectId};
use crate::plan::Resource;

pub fn api_root(kind: &GroupKind, version: &str) -> String {
    let root = if kind.group().is_empty() {
        "api"
    } else {
        "apis"
    };
    format!("/{root}/{}", kind.api_version(version))
}

pub struct Target<'a> {
    connection: &'a Connection,
    pub owner: &'a Owner,
    collection: String,
    path: String,
}

/// What an apply may do.
#[derive(Clone, Copy)]
pub struct Apply {
    pub force: bool,
    pub dry_run: bool,
}

impl<'a> Target<'a> {
    pub fn new(
        connection: &'a Connection,
        owner: &'a Owner,
        id: &ObjectId,
        resource: &Resource,
        version: &str,
    ) -> Self {
        let namespace = id
            .namespace()
            .map(|namespace| format!("/namespaces/{}", encode(namespace)));
        let collection = format!(
            "{}{}/{}",
            api_root(id.kind(), version),
            namespace.unwrap_or_default(),
            resource.plural
        );
        Self {
            connection,
            owner,
            path: format!("{collection}/{}", encode(id.name())),
            collection,
        }
    }

    pub async fn get(&self) -> Result<Option<Value>, ApiError> {
        self.connection.find(Call::get(&self.path)).await
    }

    pub async fn metadata(&self) -> Result<Option<Metadata>, ApiError> {
        let found = self
            .connection
            .find::<Observed>(Call::get(&self.path).metadata_only())
            .await?;
        Ok(found.map(|observed| observed.metadata))
    }

    /// Takes the body by value, so that only its text is held while the request runs.
    pub fn apply_call(&self, body: Value, how: Apply) -> Call {
        let force = if how.force { "&force=true" } else { "" };
        let dry_run = if how.dry_run { "&dryRun=All" } else { "" };
        Call::apply(
            format!("{}{force}{dry_run}", self.as_manager(&self.path)),
            &body,
        )
    }

    /// Returns whether the object was created, and its metadata.
    pub async fn send(&self, call: Call) -> Result<(bool, Metadata), ApiError> {
        let (created, observed) = self.answer::<Observed>(call.metadata_only()).await?;
        Ok((created, observed.metadata))
    }

    pub async fn answer<T: DeserializeOwned>(&self, call: Call) -> Result<(bool, T), ApiError> {
        let reply = self.connection.send(call).await?;
        Ok((
            reply.status() == 201,
            serde_json::from_slice(reply.body()).map_err(ApiError::unreadable)?,
        ))
    }

    pub async fn patch(&self, patch: &Value) -> Result<Metadata, ApiError> {
        Ok(self
            .send(Call::merge_patch(self.as_manager(&self.path), patch))
            .await?
            .1)
    }

    /// Changes metadata, unless the object has changed since `seen`.
    pub async fn patch_metadata(
        &self,
        seen: &Metadata,
        changes: impl Serialize,
    ) -> Result<Metadata, ApiError> {
        let mut metadata = json!(changes);
        metadata["resourceVersion"] = seen.resource_version.as_str().into();
        self.patch(&json!({"metadata": metadata})).await
    }

    /// Whether the server would take `body` if nothing had its name. Validation comes before that check.
    pub async fn is_valid_alone(&self, body: Value) -> Result<bool, ApiError> {
        let call = Call::post(
            format!(
                "{}&dryRun=All&fieldValidation=Strict",
                self.as_manager(&self.collection)
            ),
            &body,
        );
        drop(body);
        match self.connection.send(call.metadata_only()).await {
            Ok(_) => Ok(true),
            Err(ApiError::Refused(refusal)) if refusal.code != 429 => {
                let causes = &refusal.details.causes;
                // A Service's address and ports are taken by the Service itself.
                let only_taken = !causes.is_empty()
                    && causes
                        .iter()
                        .all(|cause| cause.message.contains("already allocated"));
                Ok(refusal.reason == "AlreadyExists" || only_taken)
            }
            Err(error) => Err(error),
        }
    }

    /// Returns whether there was an object with this uid.
    pub async fn delete(&self, uid: &str) -> Result<bool, ApiError> {
        let options = json!({"propagationPolicy": "Background", "preconditions": {"uid": uid}});
        match self
            .connection
            .send(Call::delete(&self.path, &options))
            .await
        {
            Ok(_) => Ok(true),
            Err(error) if error.is_missing_object() || error.code() == Some(409) => Ok(false),
            Err(error) => Err(error),
        }
    }

    fn as_manager(&self, path: &str) -> String {
        format!("{path}?fieldManager={}", encode(&self.owner.manager))
    }
}
