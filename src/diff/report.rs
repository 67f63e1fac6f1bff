//! What happens to each object.

use serde::Serialize;
use serde_json::Value;

use super::fields::{self, FieldDiff};
use super::secrecy::Secrecy;
use crate::diagnostic::Diagnostic;
use crate::object::{ObjectId, PrivateValues};
use crate::reconcile::{PlannedChange, Preview, Previewed};
use crate::stack::StackName;
use crate::status::Held;

#[derive(Debug, Serialize)]
pub struct DiffReport {
    pub changes: Vec<ObjectDiff>,
    pub held: Vec<Held>,
    #[serde(rename = "faults")]
    pub diagnostics: Vec<Diagnostic>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum DiffAction {
    Create,
    Change,
    Replace,
    Delete,
    Error,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ObjectDiff {
    pub object: String,
    pub stack: StackName,
    pub action: DiffAction,
    pub restarts_pods: bool,
    /// The error, or why the object must be replaced.
    pub message: Option<String>,
    /// The fields that differ. There are none unless the object exists before and after.
    pub fields: Vec<FieldDiff>,
}

impl DiffReport {
    /// Builds the report. `decrypted` holds every value of the encrypted files. Without it, what was made from them is
    /// wholly masked.
    pub fn new(preview: Preview, decrypted: Option<&PrivateValues>) -> Self {
        let changes = preview.changes.into_iter();
        Self {
            changes: changes.map(|it| ObjectDiff::new(it, decrypted)).collect(),
            held: preview.held,
            diagnostics: preview.diagnostics,
        }
    }

    pub fn has_errors(&self) -> bool {
        let is_error = |change: &ObjectDiff| change.action == DiffAction::Error;
        !self.diagnostics.is_empty() || self.changes.iter().any(is_error)
    }
}

impl ObjectDiff {
    fn new(previewed: Previewed, decrypted: Option<&PrivateValues>) -> Self {
        let Previewed {
            object,
            stack,
            sensitive,
            diff,
            ..
        } = previewed;
        let (action, message, versions) = match diff {
            PlannedChange::Create => (DiffAction::Create, None, None),
            PlannedChange::Change { before, after } => {
                (DiffAction::Change, None, Some((before, after)))
            }
            PlannedChange::Replace {
                before,
                after,
                field,
            } => (
                DiffAction::Replace,
                Some(format!("{field} cannot change in place")),
                Some((before, after)),
            ),
            PlannedChange::Delete => (DiffAction::Delete, None, None),
            PlannedChange::Error(message) => (DiffAction::Error, Some(message), None),
        };
        let secrecy = match decrypted {
            _ if object.kind().is_secret() => Secrecy::Total,
            _ if !sensitive => Secrecy::Public,
            Some(decrypted) => Secrecy::Partial(decrypted),
            None => Secrecy::Total,
        };
        let mut fields = Vec::new();
        let mut restarts = false;
        if let Some((before, after)) = versions {
            fields = fields::compare(&before, &after, secrecy);
            restarts = restarts_pods(&object, action, &before, &after);
        }
        Self {
            object: object.to_string(),
            stack,
            action,
            restarts_pods: restarts,
            message,
            fields,
        }
    }
}

fn restarts_pods(object: &ObjectId, action: DiffAction, before: &Value, after: &Value) -> bool {
    let differs = |pointer| before.pointer(pointer) != after.pointer(pointer);
    let replaced = action == DiffAction::Replace;
    match object.kind().pair() {
        ("apps", "Deployment" | "StatefulSet" | "DaemonSet") => {
            let rolls = after["spec"]["updateStrategy"]["type"] != "OnDelete"
                && after["spec"]["paused"] != true;
            replaced || rolls && differs("/spec/template")
        }
        ("", "Pod") => replaced || differs("/spec/containers"),
        ("batch", "Job") | ("apps", "ReplicaSet") | ("", "ReplicationController") => replaced,
        _ => false,
    }
}
