//! What a write would do, by server dry run.

use serde_json::Value;

use super::applier::Applier;
use super::blocker::UpdateBlocker;
use super::denial::investigate;
use super::lenient::fitted;
use super::payload::for_comparison;
use crate::client::{ApiError, Connection};
use crate::cluster::fields::pointer::remove;
use crate::cluster::observed::Metadata;
use crate::cluster::owner::Owner;
use crate::plan::{Action, Denial, Failure, FailureKind, Write};

/// What a pass would do to one object. Values are unmasked, and hold neither the fields that the server
/// sets nor our own label and annotations.
pub enum PlannedChange {
    Create,
    Change {
        before: Value,
        after: Value,
    },
    Replace {
        before: Value,
        after: Value,
        field: String,
    },
    Delete,
    Error(String),
}

/// The state of an object's Namespace and CRD.
#[derive(Clone, Copy, PartialEq)]
pub enum Prerequisites {
    Applied,
    /// The same pass would write them first, so a refusal of the object now means nothing.
    Pending,
}

/// `None` if nothing would change. A denial is no error if the same pass `may_lift` it.
pub async fn diff_write(
    connection: &Connection,
    owner: &Owner,
    action: &Action,
    write: &Write,
    prerequisites: Prerequisites,
    may_lift: impl Fn(&Denial) -> bool,
) -> Option<PlannedChange> {
    let applier = Applier::new(connection, owner, action, write);
    let failure = match dry_run(&applier, prerequisites).await {
        Ok(change) => return change,
        Err(error) => match fitted(action, write, &error) {
            Some(write) => {
                let again = diff_write(connection, owner, action, &write, prerequisites, may_lift);
                return Box::pin(again).await;
            }
            None => investigate(connection, action, &error).await,
        },
    };
    if failure.denial.as_deref().is_some_and(may_lift)
        && let Ok(change) = dry_run(&applier, Prerequisites::Pending).await
    {
        return change;
    }
    failed(failure)
}

async fn dry_run(
    applier: &Applier<'_>,
    prerequisites: Prerequisites,
) -> Result<Option<PlannedChange>, ApiError> {
    let Some(live) = applier.client.get().await? else {
        return match applier
            .client
            .send::<Value>(applier.dry_run_call(None))
            .await
        {
            Err(error) if prerequisites == Prerequisites::Applied => Err(error),
            _ => Ok(Some(PlannedChange::Create)),
        };
    };
    if let Some(failure) = applier.ownership_conflict(&Metadata::of(&live)?) {
        return Ok(failed(failure));
    }
    if applier.is_create_only() {
        return Ok(None);
    }
    let result = applier
        .client
        .send::<Value>(applier.dry_run_call(Some(&live)))
        .await;
    let before = for_comparison(live.clone());
    let after = match result {
        Ok(patched) => for_comparison(patched.object),
        Err(error) => {
            let blocker = UpdateBlocker::find(applier, &error).await?;
            let mut kept = before.clone();
            if let Some(UpdateBlocker::Leftovers { leftovers, .. }) = &blocker {
                for leftover in leftovers {
                    remove(&mut kept, &leftover.pointer);
                }
            }
            let after = overlay(kept, for_comparison(applier.body(Some(&live))));
            match blocker {
                Some(UpdateBlocker::Immutable(failure)) => return Ok(failed(failure)),
                Some(UpdateBlocker::Recreate { field, .. }) => {
                    return Ok(Some(PlannedChange::Replace {
                        before,
                        after,
                        field,
                    }));
                }
                None if prerequisites == Prerequisites::Applied => return Err(error),
                _ => after,
            }
        }
    };
    Ok((before != after).then_some(PlannedChange::Change { before, after }))
}

/// `None` for an object that is left alone on purpose.
fn failed(failure: Failure) -> Option<PlannedChange> {
    if failure.kind == FailureKind::Left {
        return None;
    }
    Some(PlannedChange::Error(match failure.remedy {
        Some(remedy) => format!("{}; {remedy}", failure.message),
        None => failure.message,
    }))
}

/// Stands in for a dry run that the server cannot make, keeping its defaults out of the comparison.
fn overlay(live: Value, declared: Value) -> Value {
    match (live, declared) {
        (Value::Object(mut live), Value::Object(declared)) => {
            for (key, value) in declared {
                let merged = overlay(live.remove(&key).unwrap_or_default(), value);
                live.insert(key, merged);
            }
            Value::Object(live)
        }
        (Value::Array(live), Value::Array(declared)) => {
            let live = live.into_iter().chain(std::iter::repeat(Value::Null));
            live.zip(declared)
                .map(|(live, declared)| overlay(live, declared))
                .collect()
        }
        (_, declared) => declared,
    }
}
