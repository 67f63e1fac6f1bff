//! What Helm 3 let pass, and a server-side apply refuses: a field that the kind lacks, and a variable that `env` repeats.

use std::sync::Arc;

use crate::client::ApiError;
use crate::cluster::objection::remove_misfits;
use crate::object::Object;
use crate::plan::{Action, Write};

/// The write without what the server has refused of it. `None` if it must be refused, or the refusal has another cause.
pub fn fitted(action: &Action, write: &Write, error: &ApiError) -> Option<Box<Write>> {
    let (ApiError::Refused(status), true) = (error, write.is_lenient) else {
        return None;
    };
    let old = &write.object;
    let mut value = old.to_value(&old.declared);
    let removed = remove_misfits(status, &mut value);
    if removed.is_empty() {
        return None;
    }
    let namespace = old.declared.namespace().unwrap_or_default();
    let mut object = Object::new(value, namespace, old.origin.clone()).ok()?;
    (object.sensitive, object.decrypted) = (old.sensitive, old.decrypted);
    // A mistyped line of values can make a key of a password.
    let what = if old.sensitive {
        "a field".to_owned()
    } else {
        removed.join(", ").escape_debug().to_string()
    };
    tracing::warn!(
        "{}: {}: left out {what}, as unknown or repeated; Helm 3 let that pass too",
        action.stack,
        action.id
    );
    Some(Box::new(Write {
        object: Arc::new(object),
        ..write.clone()
    }))
}
