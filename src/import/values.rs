//! A release's values: files in order, and then single values as Helm's `--set` gives them.

use serde_json::{Map, Value};

use super::draft::Draft;
use super::output::FileContent;
use crate::render::{VERBATIM, is_set_path};

#[derive(Default)]
pub struct Values {
    files: Vec<ValuesFile>,
    set: Map<String, Value>,
}

struct ValuesFile {
    name: String,
    /// The file's content, or `None` if it is yet to be supplied.
    content: Option<FileContent>,
}

/// Whether a file's variables are expanded, in a stack that has variables.
#[derive(Clone, Copy)]
pub enum Reading {
    AsTheStackSays,
    Verbatim,
}

impl Values {
    pub fn add_file(&mut self, stem: &str, reading: Reading, content: impl Into<FileContent>) {
        self.files.push(ValuesFile {
            name: self.free_name(stem, reading),
            content: Some(content.into()),
        });
    }

    /// Returns the name of the file that the user has to supply.
    pub fn add_missing(&mut self, stem: &str, reading: Reading) -> String {
        let name = self.free_name(stem, reading);
        self.files.push(ValuesFile {
            name: name.clone(),
            content: None,
        });
        name
    }

    /// Sets one value, as `helm.set` takes it. `None` if the path is none.
    pub fn set(&mut self, path: &str, value: Value) -> Option<()> {
        is_set_path(path).then(|| drop(self.set.insert(path.to_owned(), value)))
    }

    pub fn add_to(self, draft: &mut Draft) {
        let names: Vec<_> = self.files.iter().map(|file| file.name.clone()).collect();
        draft.set(&["helm", "valuesFiles"], names);
        draft.set(&["helm", "set"], self.set);
        for file in self.files {
            if let Some(content) = file.content {
                draft.add_file(&file.name, content);
            }
        }
    }

    fn free_name(&self, stem: &str, reading: Reading) -> String {
        let stem = stem.replace(|c: char| !c.is_ascii_alphanumeric(), "-");
        let ending = match reading {
            Reading::AsTheStackSays => ".yaml",
            Reading::Verbatim => VERBATIM,
        };
        let numbered = (2..).map(|number| format!("{stem}-{number}{ending}"));
        let mut names = [format!("{stem}{ending}")].into_iter().chain(numbered);
        let is_free = |name: &String| self.files.iter().all(|file| file.name != *name);
        names.find(is_free).unwrap_or_default()
    }
}

/// What lies between the braces of a list, as `--set` writes one.
pub fn braced(text: &str) -> Option<&str> {
    text.strip_prefix('{')?.strip_suffix('}')
}

/// Lays values over others, as Helm does with two files.
pub fn merge(base: &mut Value, later: Value) {
    match (base, later) {
        (Value::Object(base), Value::Object(later)) => {
            for (key, value) in later {
                merge(base.entry(key).or_insert(Value::Null), value);
            }
        }
        (base, later) => *base = later,
    }
}
