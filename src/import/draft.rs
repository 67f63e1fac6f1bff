//! One stack's folder, while it is put together.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::output::{FileContent, Import};
use crate::object::text::to_yaml;
use crate::render::names::SETTINGS;

pub struct Draft {
    /// What goes into `trueup.yaml`.
    settings: Value,
    files: BTreeMap<String, FileContent>,
    is_frozen: bool,
}

impl Draft {
    pub fn new() -> Self {
        Self {
            settings: json!({}),
            files: BTreeMap::new(),
            is_frozen: false,
        }
    }

    /// Leaves out what is unset or empty.
    pub fn set(&mut self, keys: &[&str], value: impl Into<Value>) {
        let value = value.into();
        if value.is_null() || value == json!([]) || value == json!({}) {
            return;
        }
        let place = keys
            .iter()
            .fold(&mut self.settings, |map, key| &mut map[*key]);
        *place = value;
    }

    pub fn add_file(&mut self, name: &str, content: impl Into<FileContent>) {
        self.files.insert(name.to_owned(), content.into());
    }

    pub fn freeze(&mut self) {
        self.is_frozen = true;
    }

    pub fn finish(self, name: &str, import: &mut Import) {
        if self.settings != json!({}) {
            import.add_file(format!("{name}/{SETTINGS}"), to_yaml(&self.settings));
        }
        for (file, content) in self.files {
            import.add_file(format!("{name}/{file}"), content);
        }
        if self.is_frozen {
            import.freeze(name);
        }
    }
}
