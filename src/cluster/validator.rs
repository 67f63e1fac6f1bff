//! Asks a server that holds nothing of value what is wrong with an object.

use std::time::Duration;

use bytes::Bytes;
use http::Response;
use http::header::WARNING;
use serde_json::Value;

use super::apply::payload::avoid_conflicts;
use super::discovery::api_root;
use super::failure::classify;
use super::objection::{Objection, objections};
use super::served_kinds::ServedKinds;
use crate::client::{ApiError, ApiStatus, Call, Connection, ServerText, encode};
use crate::object::{GroupKind, Object};
use crate::plan::FailureKind;

const MOST_ROUNDS: usize = 20;
/// A server that has just started, or has just got a CRD, can fail a request for a moment.
const MOST_TRIES: u32 = 10;
const RETRY_STEP: Duration = Duration::from_millis(100);
/// The server warns of much that is harmless, such as the `int32` format in a CRD.
const TELLING_WARNINGS: [&str; 2] = ["is deprecated", "would violate PodSecurity"];

#[derive(Default)]
pub struct Verdict {
    pub errors: Vec<Objection>,
    pub warnings: Vec<Objection>,
}

pub struct Validator<'a> {
    connection: &'a Connection,
    served: &'a ServedKinds,
}

#[derive(Clone, Copy, PartialEq)]
enum Effect {
    DryRun,
    Store,
}

impl<'a> Validator<'a> {
    pub fn new(connection: &'a Connection, served: &'a ServedKinds) -> Self {
        Self { connection, served }
    }

    pub async fn version(&self) -> Result<String, ApiError> {
        let version: Value = self.connection.json(Call::get("/version")).await?;
        Ok(version["gitVersion"].as_str().unwrap_or_default().into())
    }

    /// The object as the daemon would send it, but for its own label and annotations.
    pub fn body_of(&self, object: &Object) -> Value {
        let id = self.served.identify(object);
        let mut body = object.to_value(&id);
        // There it would move `stringData` to `data`, and an error's field with it.
        if !id.kind().is_secret() {
            avoid_conflicts(&id, &mut body);
        }
        body
    }

    /// The server stops at fields that do not fit the schema. To hear the rest, those are left out and it is
    /// asked again.
    pub async fn dry_run(&self, object: &Object) -> Result<Verdict, ApiError> {
        let written = self.body_of(object);
        let mut verdict = Verdict::default();
        let mut body = written.clone();
        let mut left_out: Vec<Vec<String>> = Vec::new();
        for _ in 0..MOST_ROUNDS {
            let status = match self.apply(&body, Effect::DryRun).await? {
                Ok(_) if object.sensitive => break,
                Ok(answer) => {
                    verdict.warnings = warnings(&answer);
                    break;
                }
                Err(status) => status,
            };
            let mut found = objections(&status, &written, object.sensitive);
            found.retain(|it| {
                !left_out
                    .iter()
                    .any(|field| follows_from_leaving_out(it, field))
            });
            let before = left_out.len();
            for misfit in found.iter().filter(|it| it.breaks_schema) {
                if remove(&mut body, &misfit.field) {
                    left_out.push(misfit.field.clone());
                }
            }
            found.retain(|it| !verdict.errors.contains(it));
            verdict.errors.extend(found);
            if left_out.len() == before {
                break;
            }
        }
        Ok(verdict)
    }

    /// Returns whether the server took it.
    pub async fn store(&self, body: Value) -> Result<bool, ApiError> {
        Ok(self.apply(&body, Effect::Store).await?.is_ok())
    }

    /// Stores it, if there are none.
    pub async fn objections_to_storing(
        &self,
        body: Value,
        is_sensitive: bool,
    ) -> Result<Vec<Objection>, ApiError> {
        let refusal = self.apply(&body, Effect::Store).await?.err();
        Ok(refusal.map_or(Vec::new(), |status| {
            objections(&status, &body, is_sensitive)
        }))
    }

    /// The inner error is the server's refusal, and the outer one means that it gave no answer.
    async fn apply(
        &self,
        body: &Value,
        effect: Effect,
    ) -> Result<Result<Response<Bytes>, Box<ApiStatus>>, ApiError> {
        let dry_run = if effect == Effect::DryRun {
            "&dryRun=All"
        } else {
            ""
        };
        let path = format!(
            "{}?fieldManager=trueup-check&force=true&fieldValidation=Strict{dry_run}",
            self.path_of(body)
        );
        let mut tries = 0;
        loop {
            let error = match self
                .connection
                .send(Call::apply(&path, body).metadata_only())
                .await
            {
                Ok(answer) => return Ok(Ok(answer)),
                Err(error) => error,
            };
            let is_final = classify(&error, ServerText::Withheld).kind == FailureKind::Invalid
                || matches!(error.code(), Some(403 | 405));
            tries += 1;
            if is_final || tries == MOST_TRIES {
                return match error {
                    ApiError::Refused(status) => Ok(Err(status)),
                    no_answer => Err(no_answer),
                };
            }
            tokio::time::sleep(RETRY_STEP * tries).await;
        }
    }

    fn path_of(&self, body: &Value) -> String {
        let text = |pointer| {
            body.pointer(pointer)
                .and_then(Value::as_str)
                .unwrap_or_default()
        };
        let api_version = text("/apiVersion");
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let kind = GroupKind::new(group, text("/kind"));
        let mut path = api_root(&kind, version);
        if let Some(resource) = self.served.get(&kind, version) {
            if resource.namespaced {
                path += &format!("/namespaces/{}", encode(text("/metadata/namespace")));
            }
            path += &format!("/{}", resource.plural);
        }
        format!("{path}/{}", encode(text("/metadata/name")))
    }
}

/// Such as a `targetPort` of 0 once `port` is gone. An error about a field that is not written lies at its parent.
fn follows_from_leaving_out(objection: &Objection, left_out: &[String]) -> bool {
    let field = &objection.field;
    let is_just_above =
        field.len() >= left_out.len().saturating_sub(2).max(2) && left_out.starts_with(field);
    field.starts_with(left_out) || is_just_above
}

/// Each is sent as `299 - "text"`.
fn warnings(answer: &Response<Bytes>) -> Vec<Objection> {
    let headers = answer.headers().get_all(WARNING).into_iter();
    let quoted = headers.filter_map(|header| header.to_str().ok()?.strip_prefix("299 - "));
    quoted
        .filter_map(|quoted| serde_json::from_str::<String>(quoted).ok())
        .filter(|text| TELLING_WARNINGS.iter().any(|sign| text.contains(sign)))
        .map(|text| Objection::new(&[], text, ""))
        .collect()
}

/// Only from a map: taking an item out of a list would move the others.
fn remove(body: &mut Value, field: &[String]) -> bool {
    let Some((key, way)) = field.split_last() else {
        return false;
    };
    let parent = way.iter().try_fold(body, |value, step| match value {
        Value::Array(items) => items.get_mut(step.parse::<usize>().ok()?),
        _ => value.get_mut(step),
    });
    let map = parent.and_then(Value::as_object_mut);
    map.is_some_and(|map| map.remove(key).is_some())
}
