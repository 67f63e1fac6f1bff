//! A release's values: files in order, and then single values as Helm's `--set` gives them.

use serde_json::{Value, json};

use super::draft::Draft;
use super::output::FileContent;
use crate::object::text::Reader;

/// The largest list index that Helm takes.
const MAX_INDEX: usize = 65_536;

#[derive(Default)]
pub struct Values {
    files: Vec<ValuesFile>,
    /// The merged values of the files that can be read, since `--set a[1]=x` keeps the other items of their list.
    merged: Value,
    overrides: Value,
}

struct ValuesFile {
    path: String,
    /// The file's content, or `None` if it is elsewhere, or yet to be supplied.
    content: Option<FileContent>,
}

enum Step {
    Key(String),
    Index(usize),
}

impl Values {
    pub fn add_text(&mut self, stem: &str, text: String) {
        let documents = Reader::new("", "").values(&text).unwrap_or_default();
        for document in documents {
            merge(&mut self.merged, document);
        }
        let path = self.free_name(stem);
        self.files.push(ValuesFile {
            path,
            content: Some(text.into()),
        });
    }

    pub fn add_encrypted(&mut self, stem: &str, bytes: Vec<u8>) {
        let path = self.free_name(stem);
        self.files.push(ValuesFile {
            path,
            content: Some(FileContent::Bytes(bytes)),
        });
    }

    pub fn add_path(&mut self, path: String) {
        self.files.push(ValuesFile {
            path,
            content: None,
        });
    }

    /// Returns the name of the file that the user has to supply.
    pub fn add_missing(&mut self, stem: &str) -> String {
        let name = self.free_name(stem);
        self.add_path(name.clone());
        name
    }

    /// Sets one value. `path` is as for `--set`: `a.b[0].c`, with `\.` for a dot in a key. `None` if it is not.
    pub fn set(&mut self, path: &str, value: Value) -> Option<()> {
        let steps = parse_path(path)?;
        *place(&mut self.merged, &steps) = value;
        // A list replaces the earlier one whole.
        let keys = steps.iter().take_while(|step| matches!(step, Step::Key(_)));
        let steps = &steps[..keys.count()];
        *place(&mut self.overrides, steps) = place(&mut self.merged, steps).clone();
        Some(())
    }

    pub fn add_to(self, draft: &mut Draft) {
        let paths: Vec<_> = self.files.iter().map(|file| file.path.clone()).collect();
        draft.set(&["helm", "valuesFiles"], paths);
        draft.set(&["helm", "values"], self.overrides);
        for file in self.files {
            if let Some(content) = file.content {
                draft.add_file(&file.path, content);
            }
        }
    }

    fn free_name(&self, stem: &str) -> String {
        let stem = stem.replace(|c: char| !c.is_ascii_alphanumeric(), "-");
        let numbered = (2..).map(|number| format!("{stem}-{number}.yaml"));
        let mut names = [format!("{stem}.yaml")].into_iter().chain(numbered);
        let is_free = |name: &String| self.files.iter().all(|file| file.path != *name);
        names.find(is_free).unwrap_or_default()
    }
}

/// A value as `--set` reads the text after the `=`. A number with a leading zero, or a fraction, stays text.
pub fn typed(text: &str) -> Value {
    if let Some(items) = braced(text) {
        return items.split(',').map(typed).collect();
    }
    match text.to_lowercase().as_str() {
        "true" => json!(true),
        "false" => json!(false),
        "null" => Value::Null,
        _ if text.starts_with('0') && text != "0" => json!(text),
        _ => text.parse::<i64>().map_or(json!(text), Value::from),
    }
}

fn braced(text: &str) -> Option<&str> {
    text.strip_prefix('{')?.strip_suffix('}')
}

fn parse_path(path: &str) -> Option<Vec<Step>> {
    let mut steps = Vec::new();
    for part in path.replace("\\.", "\0").split('.') {
        let mut pieces = part.split('[');
        let key = pieces.next().filter(|key| !key.is_empty())?;
        steps.push(Step::Key(key.replace('\0', ".")));
        for piece in pieces {
            let index = piece.strip_suffix(']')?.parse().ok();
            steps.push(Step::Index(index.filter(|index| *index <= MAX_INDEX)?));
        }
    }
    // Helm's own limit on nesting.
    (steps.len() <= 30).then_some(steps)
}

/// Makes whatever is missing on the way, and replaces what has another type.
fn place<'a>(mut value: &'a mut Value, steps: &[Step]) -> &'a mut Value {
    for step in steps {
        value = match step {
            Step::Key(key) => {
                if !value.is_object() {
                    *value = json!({});
                }
                &mut value[key]
            }
            Step::Index(index) => {
                let mut items = value.as_array().cloned().unwrap_or_default();
                items.resize(items.len().max(index + 1), Value::Null);
                *value = items.into();
                &mut value[*index]
            }
        };
    }
    value
}

fn merge(base: &mut Value, later: Value) {
    match (base, later) {
        (Value::Object(base), Value::Object(later)) => {
            for (key, value) in later {
                merge(base.entry(key).or_insert(Value::Null), value);
            }
        }
        (base, later) => *base = later,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_single_value_is_set_as_helm_sets_it() {
        let table = [
            ("a.b", "1", Some(json!({"a": {"b": 1}}))),
            (r"a\.b", "TRUE", Some(json!({"a.b": true}))),
            ("a", "007", Some(json!({"a": "007"}))),
            ("a", "1.5", Some(json!({"a": "1.5"}))),
            ("a", "{x,2}", Some(json!({"a": ["x", 2]}))),
            (
                "hosts[1].name",
                "z",
                Some(json!({"hosts": ["x", {"name": "z"}]})),
            ),
            ("new[1]", "z", Some(json!({"new": [null, "z"]}))),
            ("a[x]", "1", None),
            ("a[99999999]", "1", None),
            ("a..b", "1", None),
        ];
        for (path, text, expected) in table {
            let mut values = Values::default();
            values.add_text("values", "hosts: [x, y]\nother: 1".into());
            let overrides = values.set(path, typed(text)).map(|()| values.overrides);
            assert_eq!(overrides, expected, "{path}={text}");
        }
    }
}
