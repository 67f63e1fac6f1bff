//! The stamp in a Helm hook. It changes with each run, and sits in a part of the Job or Pod that cannot be edited, so
//! one that is left from another run, also of Helm's, has to be replaced.
//!
//! As rendered it is a plain hash, against which a guessed password could be tested. So the planner replaces it
//! with a keyed one on the way to the cluster, and `render` masks it.

use serde_json::Value;

use crate::object::keys;

/// The annotation that holds the stamp, on a Job's pod template.
pub const ANNOTATION: &str = keys::RENDER;
/// The variable that holds the stamp, in a Pod's first container.
pub const VARIABLE: &str = "TRUEUP_RENDER";
/// The stamp's length, in hex digits.
pub const LENGTH: usize = 8;

/// The stamp's value, if this is a hook that has one.
pub fn find(object: &mut Value) -> Option<&mut Value> {
    if !object["metadata"]["annotations"][keys::HELM_HOOK].is_string() {
        return None;
    }
    match object["kind"].as_str()? {
        "Job" => object
            .pointer_mut("/spec/template/metadata/annotations")?
            .get_mut(ANNOTATION),
        "Pod" => {
            let variables = object
                .pointer_mut("/spec/containers/0/env")?
                .as_array_mut()?;
            variables
                .iter_mut()
                .rfind(|variable| variable["name"] == VARIABLE)?
                .get_mut("value")
        }
        _ => None,
    }
}
