//! The requests that concern one object.

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::client::{ApiError, ApiStatus, Call, Connection, encode};
use crate::cluster::discovery::collection_path;
use crate::cluster::observed::{Metadata, Observed};
use crate::cluster::owner::Owner;
use crate::plan::{Action, Outcome};

pub struct ObjectClient<'a> {
    connection: &'a Connection,
    owner: &'a Owner,
    collection: String,
    path: String,
}

#[derive(Clone, Copy)]
pub struct ApplyOptions {
    pub force: bool,
    pub dry_run: bool,
}

/// The answer to an apply or another patch.
pub struct Patched<T> {
    pub created: bool,
    pub object: T,
}

impl<'a> ObjectClient<'a> {
    /// A client for the object of `action`, in `version` of its API group.
    pub fn new(
        connection: &'a Connection,
        owner: &'a Owner,
        action: &Action,
        version: &str,
    ) -> Self {
        let collection = collection_path(&action.id, &action.resource.plural, version);
        let path = format!("{collection}/{}", encode(action.id.name()));
        Self {
            connection,
            owner,
            collection,
            path,
        }
    }

    pub async fn get(&self) -> Result<Option<Value>, ApiError> {
        self.connection.find(Call::get(&self.path)).await
    }

    pub async fn metadata(&self) -> Result<Option<Metadata>, ApiError> {
        let call = Call::get(&self.path).metadata_only();
        let found = self.connection.find::<Observed>(call).await?;
        Ok(found.map(|observed| observed.metadata))
    }

    /// Takes the body by value, so that only its text is held while the request runs.
    pub fn apply_call(&self, body: Value, options: ApplyOptions) -> Call {
        let force = if options.force { "&force=true" } else { "" };
        let dry_run = if options.dry_run { "&dryRun=All" } else { "" };
        // An apply always refuses unknown fields. Validation would only have the server parse the body a second time,
        // for duplicate keys, which it cannot have.
        let path = self.as_manager(&self.path);
        Call::apply(
            format!("{path}&fieldValidation=Ignore{force}{dry_run}"),
            &body,
        )
    }

    pub async fn send<T: DeserializeOwned>(&self, call: Call) -> Result<Patched<T>, ApiError> {
        let reply = self.connection.send(call).await?;
        let object = serde_json::from_slice(reply.body()).map_err(ApiError::unreadable)?;
        Ok(Patched {
            created: reply.status() == 201,
            object,
        })
    }

    pub async fn send_for_metadata(&self, call: Call) -> Result<Patched<Metadata>, ApiError> {
        let Patched { created, object } = self.send::<Observed>(call.metadata_only()).await?;
        Ok(Patched {
            created,
            object: object.metadata,
        })
    }

    pub async fn patch(&self, patch: &Value) -> Result<Metadata, ApiError> {
        let call = Call::merge_patch(self.as_manager(&self.path), patch);
        Ok(self.send_for_metadata(call).await?.object)
    }

    /// Fails with 409 if the object has changed since `seen`.
    pub async fn patch_metadata(
        &self,
        seen: &Metadata,
        mut changes: Value,
    ) -> Result<Metadata, ApiError> {
        changes["resourceVersion"] = seen.resource_version.as_str().into();
        self.patch(&json!({"metadata": changes})).await
    }

    /// Whether the server would create `body` if nothing had its name.
    pub async fn is_valid_alone(&self, body: Value) -> Result<bool, ApiError> {
        let path = format!(
            "{}&dryRun=All&fieldValidation=Strict",
            self.as_manager(&self.collection)
        );
        let call = Call::post(path, &body).metadata_only();
        drop(body);
        match self.connection.send(call).await {
            Ok(_) => Ok(true),
            Err(ApiError::Refused(status)) if status.code != 429 => {
                Ok(collides_with_itself(&status))
            }
            Err(error) => Err(error),
        }
    }

    /// Never deletes another object that has taken the name.
    pub async fn delete(&self, uid: &str) -> Result<Outcome, ApiError> {
        let options = json!({"propagationPolicy": "Background", "preconditions": {"uid": uid}});
        match self
            .connection
            .send(Call::delete(&self.path, &options))
            .await
        {
            Ok(_) => Ok(Outcome::Deleted),
            Err(error) if error.is_missing_object() || error.code() == Some(409) => {
                Ok(Outcome::Gone)
            }
            Err(error) => Err(error),
        }
    }

    fn as_manager(&self, path: &str) -> String {
        format!("{path}?fieldManager={}", encode(&self.owner.manager))
    }
}

/// The server validates before it checks the name, so `AlreadyExists` means valid. A Service fails earlier,
/// on the address and ports that the live Service holds.
fn collides_with_itself(status: &ApiStatus) -> bool {
    let causes = &status.details.causes;
    let only_allocated = !causes.is_empty()
        && causes
            .iter()
            .all(|cause| cause.message.contains("already allocated"));
    status.reason == "AlreadyExists" || only_allocated
}
