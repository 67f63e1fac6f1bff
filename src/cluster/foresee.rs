//! What a write would do, by server dry run.

use serde::Deserialize;
use serde_json::Value;

use super::failure::classify;
use super::observed::Metadata;
use super::obstruction::Obstruction;
use super::owner::Owner;
use super::payload::without_marks;
use super::target::Apply;
use super::write::Writer;
use super::{ApiError, Connection};
use crate::object::Mode;
use crate::plan::{Action, Failure, FailureKind, Write};

/// Values are unmasked, and hold neither the server's bookkeeping nor our marks.
pub enum Effect {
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

/// `None` if nothing would change. With `home_first`, its Namespace or CRD would be written before it, so
/// a refusal now means nothing.
pub async fn foresee(
    connection: &Connection,
    owner: &Owner,
    action: &Action,
    write: &Write,
    home_first: bool,
) -> Option<Effect> {
    let writer = Writer::new(connection, owner, action, write);
    let failed = |failure: Failure| {
        let remedy = failure
            .remedy
            .map(|remedy| format!("; {remedy}"))
            .unwrap_or_default();
        (failure.kind != FailureKind::Left)
            .then(|| Effect::Error(format!("{}{remedy}", failure.message)))
    };
    let found = match dry_run(&writer, home_first).await {
        Ok(found) => found,
        Err(error) => Err(classify(&error, write.object.sensitive)),
    };
    found.unwrap_or_else(failed)
}

async fn dry_run(
    writer: &Writer<'_>,
    home_first: bool,
) -> Result<Result<Option<Effect>, Failure>, ApiError> {
    let live = writer.target.get().await?;
    if let Some(live) = &live {
        let metadata = Metadata::deserialize(&live["metadata"]).map_err(ApiError::unreadable)?;
        if let Some(failure) = writer.keep_off(&metadata) {
            return Ok(Err(failure));
        }
        if writer.write.object.annotations.mode == Mode::CreateOnly {
            return Ok(Ok(None));
        }
    }
    let body = writer.body(live.as_ref());
    let call = writer.target.apply_call(
        body.clone(),
        Apply {
            force: true,
            dry_run: true,
        },
    );
    let (result, declared) = (
        writer.target.answer::<Value>(call).await,
        without_marks(body),
    );
    let Some(before) = live.map(without_marks) else {
        return if result.is_ok() || home_first {
            Ok(Ok(Some(Effect::Create)))
        } else {
            result.map(|_| Ok(None))
        };
    };
    let after = match result {
        Ok((_, after)) => without_marks(after),
        Err(error) => match Obstruction::find(writer, &error).await? {
            Some(Obstruction::Immutable(failure)) => return Ok(Err(failure)),
            Some(Obstruction::Recreate { field, .. }) => {
                return Ok(Ok(Some(Effect::Replace {
                    after: overlay(before.clone(), declared),
                    before,
                    field,
                })));
            }
            None if !home_first => return Err(error),
            _ => overlay(before.clone(), declared),
        },
    };
    Ok(Ok(
        (before != after).then_some(Effect::Change { before, after })
    ))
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
