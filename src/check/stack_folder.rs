//! What a stack's folder says about how it is rendered.

use std::path::Path;

use serde_json::Value;

use crate::object::text::{Reader, decode};
use crate::render::names::{CHART, SETTINGS};

pub struct StackFolder {
    pub is_chart: bool,
    /// Whether the stack's `trueup.yaml` has `substitute`, be it on or off.
    pub has_chosen_substitution: bool,
}

impl StackFolder {
    /// The stack at a path. `path` may also be a stack's only file, or the name of a built-in.
    pub fn at(path: &str) -> Self {
        let settings = settings(&Path::new(path).join(SETTINGS)).unwrap_or_default();
        Self {
            is_chart: settings.get("helm").is_some() || Path::new(path).join(CHART).exists(),
            has_chosen_substitution: settings.get("substitute").is_some(),
        }
    }
}

/// The reading of the stack reports any error in it.
fn settings(file: &Path) -> Option<Value> {
    Reader::new("", "").values(&text_of(file)?).ok()?.pop()
}

/// The file's text, or `None` unless it is a regular file that holds text.
pub fn text_of(file: &Path) -> Option<String> {
    decode(crate::render::read_file(file.to_str()?).ok()?.bytes).ok()
}
