//! A preview as field-level changes. Secret values end here: a `DiffReport` holds none.

use std::collections::BTreeSet;

use serde::Serialize;
use serde_json::Value;

use crate::object::{Diagnostic, MASK, ObjectId, StackName};
use crate::reconcile::{PlannedChange, Preview, Previewed};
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
    /// Empty unless the object exists before and after.
    pub fields: Vec<FieldDiff>,
}

#[derive(Debug, Serialize)]
pub struct FieldDiff {
    pub path: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub before: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub after: Option<Value>,
}

impl From<Preview> for DiffReport {
    fn from(
        Preview {
            changes,
            held,
            diagnostics,
        }: Preview,
    ) -> Self {
        Self {
            changes: changes.into_iter().map(ObjectDiff::from).collect(),
            held,
            diagnostics,
        }
    }
}

impl From<Previewed> for ObjectDiff {
    fn from(
        Previewed {
            object,
            stack,
            sensitive,
            diff,
        }: Previewed,
    ) -> Self {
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
        let mut comparison = Comparison {
            masked: sensitive || object.kind().is_secret(),
            fields: Vec::new(),
        };
        let mut restarts = false;
        if let Some((before, after)) = versions {
            comparison.compare("", Some(&before), Some(&after));
            restarts = restarts_pods(&object, action, &before, &after);
        }
        Self {
            object: object.to_string(),
            stack,
            action,
            restarts_pods: restarts,
            message,
            fields: comparison.fields,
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

struct Comparison {
    masked: bool,
    fields: Vec<FieldDiff>,
}

impl Comparison {
    fn compare(&mut self, path: &str, before: Option<&Value>, after: Option<&Value>) {
        if before == after {
            return;
        }
        let found = self.fields.len();
        let both = |is: fn(&Value) -> bool| before.into_iter().chain(after).all(is);
        if both(Value::is_object) {
            let maps = before.into_iter().chain(after).filter_map(Value::as_object);
            for key in maps.flat_map(|map| map.keys()).collect::<BTreeSet<_>>() {
                let [before, after] = [before, after].map(|map| map?.get(key));
                self.compare(&child(path, key), before, after);
            }
        } else if both(|list| {
            list.as_array()
                .is_some_and(|items| items.iter().all(Value::is_object))
        }) {
            let [before, after] = [before, after].map(|list| list.and_then(Value::as_array));
            self.compare_lists(
                path,
                before.map_or(&[], Vec::as_slice),
                after.map_or(&[], Vec::as_slice),
            );
        }
        if self.fields.len() == found {
            let shown = |value: &Value| {
                if self.masked {
                    MASK.into()
                } else {
                    value.clone()
                }
            };
            self.fields.push(FieldDiff {
                path: path.into(),
                before: before.map(shown),
                after: after.map(shown),
            });
        }
    }

    /// Items are paired by name where they have one, so that an insertion does not shift the rest.
    fn compare_lists(&mut self, path: &str, before: &[Value], after: &[Value]) {
        // In a decrypted object, a name may be a secret too.
        let Some((old, new)) = names(before).zip(names(after)).filter(|_| !self.masked) else {
            for index in 0..before.len().max(after.len()) {
                self.compare(
                    &format!("{path}[{index}]"),
                    before.get(index),
                    after.get(index),
                );
            }
            return;
        };
        let kept = |from: &[&str], other: &[&str]| -> Value {
            from.iter()
                .filter(|name| other.contains(name))
                .copied()
                .collect()
        };
        self.compare(
            &format!("{path} (order)"),
            Some(&kept(&old, &new)),
            Some(&kept(&new, &old)),
        );
        for name in new
            .iter()
            .chain(old.iter().filter(|name| !new.contains(name)))
        {
            let [before, after] =
                [before, after].map(|items| items.iter().find(|item| item["name"] == *name));
            self.compare(&format!("{path}[{name}]"), before, after);
        }
    }
}

/// The items' names, if each has its own.
fn names(items: &[Value]) -> Option<Vec<&str>> {
    let names: Vec<_> = items
        .iter()
        .map(|item| item["name"].as_str())
        .collect::<Option<_>>()?;
    (names.iter().collect::<BTreeSet<_>>().len() == names.len()).then_some(names)
}

fn child(path: &str, key: &str) -> String {
    let is_plain = key
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    if !is_plain {
        format!("{path}[{}]", Value::from(key))
    } else if path.is_empty() {
        key.into()
    } else {
        format!("{path}.{key}")
    }
}
