//! What changed between two stored revisions of a stack.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use serde_json::Value;

use super::report::DiffReport;
use crate::object::{MASK, Object, ObjectId, Scopes};
use crate::reconcile::{PlannedChange, Preview, Previewed};
use crate::stack::{Revision, hook_stamp};
use crate::store;

/// Reads the state directory, with a daemon running or not. `from` may be the later one.
pub fn between_revisions(
    state_dir: &Path,
    stack: &str,
    from: u32,
    to: u32,
) -> anyhow::Result<DiffReport> {
    let before = store::revision(state_dir, stack, from)?;
    let after = store::revision(state_dir, stack, to)?;
    let mut scopes = Scopes::default();
    for object in before.objects.iter().chain(&after.objects) {
        scopes.learn_from(object);
    }
    let mut removed = by_identity(&before, &scopes);
    let mut changes = Vec::new();
    let mut add = |object, sensitive, diff| {
        changes.push(Previewed {
            object,
            stack: stack.into(),
            sensitive,
            was_decrypted: false,
            diff,
        });
    };
    for (id, new) in by_identity(&after, &scopes) {
        match removed.remove(&id) {
            None => add(id, new.sensitive, PlannedChange::Create),
            Some(old) if old.checksum == new.checksum => {}
            Some(old) => {
                let change = PlannedChange::Change {
                    before: comparable(&old, &id),
                    after: comparable(&new, &id),
                };
                add(id, old.sensitive || new.sensitive, change);
            }
        }
    }
    for (id, old) in removed {
        add(id, old.sensitive, PlannedChange::Delete);
    }
    let preview = Preview {
        changes,
        held: Vec::new(),
        diagnostics: Vec::new(),
    };
    // The encrypted files of that time are gone, so nothing tells their values from the rest.
    Ok(DiffReport::new(preview, None))
}

/// The object without a hook's stamp, against which a guessed password could be tested.
fn comparable(object: &Object, id: &ObjectId) -> Value {
    let mut value = object.to_value(id);
    if let Some(stamp) = hook_stamp::find(&mut value) {
        *stamp = MASK.into();
    }
    value
}

fn by_identity(revision: &Revision, scopes: &Scopes) -> BTreeMap<ObjectId, Arc<Object>> {
    let identified = |object: &Arc<Object>| (scopes.identify(object), object.clone());
    revision.objects.iter().map(identified).collect()
}
