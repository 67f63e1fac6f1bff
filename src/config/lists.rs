//! The keys that hold a list of maps. They are read straight from the text, so that an error has the line of its
//! own entry, and `tag: 1.10` stays as it was typed.

use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::locations::tidy;
use super::sources::{HelmRepository, Source};
use super::{rules, yaml};
use crate::diagnostic::Diagnostic;
use crate::stack::Window;

/// The keys of an entry, at any depth, that name files.
pub const FILE_KEYS: [&str; 9] = [
    "sshKeyFile",
    "knownHostsFile",
    "credentialsFile",
    "caFile",
    "authFile",
    "path",
    "allowedSigners",
    "gpgKeyring",
    "cosignKeys",
];

/// One top-level key of a config file.
pub struct ListKey<'a> {
    pub key: &'a str,
    pub value: &'a Value,
    pub text: &'a str,
    /// Where relative paths start.
    pub folder: &'a Path,
}

impl ListKey<'_> {
    /// Reads the value, and gives `None` if the key is not one of these.
    pub fn read(&self) -> Option<Result<Value, Diagnostic>> {
        Some(match self.key {
            "sources" => self.checked(check_sources),
            "helmRepositories" => self.checked(check_repositories),
            "windows" => self.checked(|_: &[Window]| Ok(())),
            _ => return None,
        })
    }

    fn checked<T: DeserializeOwned + Serialize>(
        &self,
        check: fn(&[T]) -> Result<(), String>,
    ) -> Result<Value, Diagnostic> {
        // Only the parsed value has its `<<` keys merged.
        let entries: Vec<T> = yaml::read_placed(self.text, &[self.key])
            .or_else(|error| serde_json::from_value(self.value.clone()).map_err(|_| error))?;
        check(&entries).map_err(|cause| Diagnostic::new(cause).with_remedy("correct it"))?;
        let mut value = json!(entries);
        self.resolve_files(self.key, &mut value)?;
        Ok(value)
    }

    fn resolve_files(&self, key: &str, value: &mut Value) -> Result<(), Diagnostic> {
        match value {
            Value::String(path) if FILE_KEYS.contains(&key) => {
                rules::check_path(key, path)?;
                *path = tidy(&self.folder.join(&*path)).to_string_lossy().into();
            }
            Value::Array(items) => {
                for item in items {
                    self.resolve_files(key, item)?;
                }
            }
            Value::Object(entries) => {
                for (key, inner) in entries {
                    self.resolve_files(key, inner)?;
                }
            }
            _ => {}
        }
        Ok(())
    }
}

fn check_sources(sources: &[Source]) -> Result<(), String> {
    for (place, source) in sources.iter().enumerate() {
        let name = &source.name;
        source
            .check()
            .map_err(|cause| format!("the source `{name}` {cause}"))?;
        if sources[..place].iter().any(|other| other.name == *name) {
            return Err(format!("two sources are named `{name}`"));
        }
    }
    Ok(())
}

fn check_repositories(repositories: &[HelmRepository]) -> Result<(), String> {
    let checked = repositories.iter().try_for_each(HelmRepository::check);
    checked.map_err(|cause| format!("`helmRepositories`: {cause}"))
}
