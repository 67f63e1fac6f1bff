//! Carries out one action of the planner.

use std::mem::discriminant;

use serde_json::{Value, json};

use super::applier::Applier;
use super::blocker::UpdateBlocker;
use super::denial::investigate;
use super::lenient::fitted;
use super::object_client::{ApplyOptions, ObjectClient, Patched};
use super::payload;
use crate::client::{ApiError, Connection};
use crate::cluster::observed::Metadata;
use crate::cluster::owner::Owner;
use crate::object::keys;
use crate::plan::{Action, Adoption, Failure, FailureKind, Outcome, Purpose, Work, Write, Written};

pub async fn perform(connection: &Connection, owner: &Owner, action: &Action) -> Outcome {
    let result = match &action.work {
        Work::Write(write) => write_leniently(connection, owner, action, write).await,
        Work::Delete { uid } => {
            ObjectClient::new(connection, owner, action, &action.resource.version)
                .delete(uid)
                .await
        }
    };
    match result {
        Ok(outcome) => outcome,
        // Boxed, so that the rare inquiry takes no room in every request's task.
        Err(error) => Outcome::Failed(Box::pin(investigate(connection, action, &error)).await),
    }
}

async fn write_leniently(
    connection: &Connection,
    owner: &Owner,
    action: &Action,
    declared: &Write,
) -> Result<Outcome, ApiError> {
    let mut smaller = None;
    loop {
        let write = smaller.as_deref().unwrap_or(declared);
        let applier = Applier::new(connection, owner, action, write);
        let result = match write.known_version {
            Some(version) => update(&applier, version, Written::Changed).await,
            None => create(applier).await,
        };
        match result
            .as_ref()
            .err()
            .and_then(|error| fitted(action, write, error))
        {
            Some(fitted) => smaller = Some(fitted),
            None => return result,
        }
    }
}

/// Creates an object that is not in our index.
async fn create(applier: Applier<'_>) -> Result<Outcome, ApiError> {
    // The server ignores a version when it creates, and refuses a wrong one when it updates. So this
    // can only create, and nothing is written to an object before we know whose it is.
    let mut body = applier.body(None);
    body["metadata"]["resourceVersion"] = "1".into();
    let options = ApplyOptions {
        force: false,
        dry_run: applier.is_dry_run(),
    };
    let call = applier.client.apply_call(body, options);
    let error = match applier.client.send_for_metadata(call).await {
        Ok(Patched {
            created: true,
            object,
        }) => return Ok(written(&applier, Written::Created, &object)),
        Ok(_) => None,
        // A 500 can come from the stale `managedFields` of an object that exists.
        Err(error) if matches!(error.code(), Some(409 | 500)) || refuses_version(&error) => {
            Some(error)
        }
        Err(error) => return Err(error),
    };
    if let Some(existing) = applier.client.metadata().await? {
        return take_over(applier, existing).await;
    }
    match error {
        Some(error) if refuses_version(&error) => {
            let call = applier.client.apply_call(applier.body(None), options);
            let reply = applier.client.send_for_metadata(call).await?;
            Ok(written(&applier, Written::Created, &reply.object))
        }
        Some(error) => Err(error),
        None => Ok(Outcome::Failed(Failure::new(
            FailureKind::Raced,
            "it was deleted meanwhile",
        ))),
    }
}

/// An aggregated API with storage of its own, such as Calico's, creates nothing that carries a version.
fn refuses_version(error: &ApiError) -> bool {
    let said = error.to_string().to_lowercase().replace(' ', "");
    matches!(error.code(), Some(400 | 422 | 500)) && said.contains("resourceversion")
}

/// Takes over an object that exists without our label: someone else's, or ours with the label removed.
async fn take_over(applier: Applier<'_>, mut existing: Metadata) -> Result<Outcome, ApiError> {
    if let Some(failure) = applier.ownership_conflict(&existing) {
        return Ok(Outcome::Failed(failure));
    }
    let live = existing.live(applier.owner);
    let last_written = applier
        .write
        .last_written
        .filter(|last| last.uid == live.uid_hash());
    let is_ours = live.fields.is_some() || last_written.is_some();
    if !is_ours && applier.write.adoption == Adoption::Later {
        let why = "it exists already, and is adopted once the stack's folder has stopped changing";
        return Ok(Outcome::Failed(Failure::new(FailureKind::TooEarly, why)));
    }
    let adopted = !is_ours || live.adopted || last_written.is_some_and(|last| last.adopted);
    let mut applier = Applier { adopted, ..applier };
    if !is_ours && !applier.is_dry_run() && !applier.is_create_only() {
        // The annotation goes first, so that no crash can leave the object ours and open to pruning.
        let managed_fields = existing
            .managed_fields
            .adopt(applier.owner, &applier.api_version());
        let changes =
            json!({"managedFields": managed_fields, "annotations": {keys::ADOPTED: "true"}});
        existing = applier.client.patch_metadata(&existing, changes).await?;
    }
    applier.owns_account = existing.live(applier.owner).owns_account;
    let how = if adopted && last_written.is_none() {
        Written::Adopted
    } else {
        Written::Changed
    };
    update(&applier, existing.version(), how).await
}

/// `how` is the result if the object changes from `version`.
async fn update(applier: &Applier<'_>, version: u64, how: Written) -> Result<Outcome, ApiError> {
    if applier.is_create_only() {
        return annotate_only(applier, how).await;
    }
    if applier.write.revert_hand_edits && !applier.is_dry_run() {
        take_hand_edited_fields(applier).await?;
    }
    let mut cleared = Vec::new();
    loop {
        let verifying = applier.write.purpose == Purpose::Verify;
        let live = if verifying || applier.shares_fields() {
            applier.client.get().await?
        } else {
            None
        };
        if verifying
            && let Some(live) = &live
            && let Some(unchanged) = verify(applier, live).await?
        {
            return Ok(unchanged);
        }
        let options = ApplyOptions {
            force: true,
            dry_run: applier.is_dry_run(),
        };
        let call = applier
            .client
            .apply_call(applier.body(live.as_ref()), options);
        // Only the request's text is held while it runs.
        drop(live);
        let error = match applier.client.send_for_metadata(call).await {
            Ok(Patched { created, object }) => {
                let how = if created {
                    Written::Created
                } else if object.resource_version.parse() == Ok(version) {
                    Written::Unchanged
                } else {
                    how
                };
                return Ok(written(applier, how, &object));
            }
            Err(error) => error,
        };
        let Some(blocker) = UpdateBlocker::find(applier, &error).await? else {
            return Err(error);
        };
        // Each kind of blocker is cleared at most once, so that this loop ends.
        if cleared.contains(&discriminant(&blocker)) {
            return Err(error);
        }
        cleared.push(discriminant(&blocker));
        if let Some(outcome) = blocker.clear(applier).await? {
            return Ok(outcome);
        }
    }
}

/// Once these fields are ours, the next apply removes those that the manifest lacks.
async fn take_hand_edited_fields(applier: &Applier<'_>) -> Result<(), ApiError> {
    let Some(existing) = applier.client.metadata().await? else {
        return Ok(());
    };
    let absorbed =
        existing
            .managed_fields
            .absorb_editors(applier.owner, &applier.api_version(), None);
    if let Some(managed_fields) = absorbed {
        applier
            .client
            .patch_metadata(&existing, json!({"managedFields": managed_fields}))
            .await?;
    }
    Ok(())
}

/// The outcome, if a dry run shows that an apply would change nothing.
async fn verify(applier: &Applier<'_>, live: &Value) -> Result<Option<Outcome>, ApiError> {
    let result = match applier
        .client
        .send::<Value>(applier.dry_run_call(Some(live)))
        .await
    {
        Ok(patched) => patched.object,
        // The real apply will meet the same refusal, and deal with it.
        Err(error) if error.code() == Some(422) => return Ok(None),
        Err(error) => return Err(error),
    };
    let metadata = Metadata::of(live)?;
    let is_same =
        payload::without_server_fields(result) == payload::without_server_fields(live.clone());
    let is_managed = metadata.managed_fields.has_apply_of(applier.owner);
    Ok((is_same && is_managed).then(|| written(applier, Written::Unchanged, &metadata)))
}

/// A `create-only` object that exists gets our label and annotations, so that we see it go, and nothing else.
async fn annotate_only(applier: &Applier<'_>, how: Written) -> Result<Outcome, ApiError> {
    if applier.is_dry_run() {
        return Ok(Outcome::Valid);
    }
    let object = &applier.write.object;
    let patch = json!({"metadata": {
        "labels": {keys::OWNER_LABEL: applier.owner.name},
        "annotations": {
            keys::STACK: *applier.action.stack,
            keys::SOURCE: *object.origin.source,
            keys::ADOPTED: applier.adopted.then_some("true"),
            keys::MODE: "create-only",
            keys::PRUNE: object.annotations.prune.map(|prune| prune.to_string()),
        },
    }});
    let reply = applier.client.patch(&patch).await?;
    Ok(written(applier, how, &reply))
}

fn written(applier: &Applier<'_>, how: Written, reply: &Metadata) -> Outcome {
    if applier.is_dry_run() {
        Outcome::Valid
    } else {
        Outcome::Written(how, Box::new(reply.live(applier.owner)))
    }
}
