//! Which values of an object a report may show.

use serde_json::Value;

use crate::object::PrivateValues;

/// The ends of the paths of fields into which a chart copies a value as it is.
const COPIED_FIELDS: [&str; 8] = [
    "].image",
    "].imagePullPolicy",
    ".resources.limits.cpu",
    ".resources.limits.memory",
    ".resources.requests.cpu",
    ".resources.requests.memory",
    ".labels[\"helm.sh/chart\"]",
    ".labels[\"app.kubernetes.io/version\"]",
];

#[derive(Clone, Copy)]
pub enum Secrecy<'a> {
    Public,
    /// It was made from decrypted files, which hold these values. A template can encode or hash one, and an
    /// old one is not among them. So only numbers, booleans and a few fields that never hold such text are shown.
    Partial(&'a PrivateValues),
    Total,
}

impl Secrecy<'_> {
    /// A field that was removed is not shown: nothing tells where its value came from.
    pub fn shows_field(self, path: &str, before: Option<&Value>, after: Option<&Value>) -> bool {
        let is_shown = |value: &Value| match value {
            Value::Number(_) | Value::Bool(_) => self.shows_text(&value.to_string()),
            Value::String(text) => {
                COPIED_FIELDS.iter().any(|end| path.ends_with(end)) && self.shows_text(text)
            }
            _ => false,
        };
        match self {
            Self::Public => true,
            Self::Partial(_) => after.is_some_and(is_shown) && before.is_none_or(is_shown),
            Self::Total => false,
        }
    }

    /// Whether the items of the list at `path` may go by these names.
    pub fn shows_names(self, path: &str, old: &[&str], new: &[&str]) -> bool {
        let are_containers = path.ends_with(".containers") || path.ends_with(".initContainers");
        let is_shown = |name: &&str| new.contains(name) && self.shows_text(name);
        matches!(self, Self::Public) || are_containers && old.iter().chain(new).all(is_shown)
    }

    fn shows_text(self, text: &str) -> bool {
        match self {
            Self::Public => true,
            Self::Partial(decrypted) => !decrypted.occur_in(text),
            Self::Total => false,
        }
    }
}
