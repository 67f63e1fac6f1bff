//! One config file: its keys checked one by one, so that every error is found and has a place.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::lists::ListKey;
use super::locations::tidy;
use super::settings::Config;
use super::sources::placed_source;
use super::{backup, rules, yaml};
use crate::diagnostic::Diagnostic;
use crate::diagnostic::suggest::unknown_key;

pub const PATH_KEYS: &[&str] = &[
    "directories",
    "stateDir",
    "kubeconfig",
    "report.tokenFile",
    "report.caFile",
    "backup.passwordFile",
    "backup.environmentFile",
    "sops.ageKeyFile",
    "programs.binDir",
    "controlPlane.etcd.caFile",
    "controlPlane.etcd.certFile",
    "controlPlane.etcd.keyFile",
    "node.dataDir",
    "node.imageDirs",
    "node.registries.authFile",
    "node.registries.caFile",
    "components.apiserverConfig.auditPolicyFile",
    "components.apiserverConfig.validatingWebhookKubeconfig",
    "components.apiserverConfig.mutatingWebhookKubeconfig",
];

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ConfigFile {
    pub path: PathBuf,
    pub text: String,
    /// Whether the file is a device. `/dev/null`, or a link to it, is empty on purpose.
    pub is_device: bool,
}

impl ConfigFile {
    /// Whether it holds nothing but white space, not even a comment.
    pub fn is_blank(&self) -> bool {
        !self.is_device && self.text.trim().is_empty()
    }

    /// Whether it has a value at `path`; with an empty path, whether it has any.
    pub fn sets(&self, path: &[&str]) -> bool {
        fn has_value(value: &Value) -> bool {
            value
                .as_object()
                .map_or(!value.is_null(), |map| map.values().any(has_value))
        }
        let root = self.parse().unwrap_or_default();
        has_value(path.iter().fold(&root, |value, key| &value[key]))
    }

    /// The keys with nothing after their colon. One that says `null` or `~` is not blank.
    pub fn blank_keys(&self) -> Vec<Vec<String>> {
        let mut blank = Vec::new();
        let mut unvisited = vec![(Vec::<String>::new(), self.parse().unwrap_or_default())];
        while let Some((path, value)) = unvisited.pop() {
            match value {
                Value::Object(map) => {
                    for (key, inner) in map {
                        unvisited.push(([&path[..], &[key]].concat(), inner));
                    }
                }
                Value::Null if !path.is_empty() => {
                    let keys: Vec<_> = path.iter().map(String::as_str).collect();
                    if yaml::read_as::<String>(&self.text, &keys)
                        .is_some_and(|typed| typed.is_empty())
                    {
                        blank.push(path);
                    }
                }
                _ => {}
            }
        }
        blank.sort();
        blank
    }

    pub fn parse(&self) -> Result<Value, Diagnostic> {
        // YAML forbids tabs even in a file that holds nothing else.
        if self.is_blank() {
            return Ok(Value::Null);
        }
        yaml::parse(&self.text).map_err(|error| error.in_file(&self.path))
    }

    /// The keys that are right, with paths made absolute. The others go to `errors`.
    pub fn settings(&self, schema: &Value, errors: &mut Vec<Diagnostic>) -> Map<String, Value> {
        match self.parse() {
            Ok(value) => self.section(&[], value, schema, errors),
            Err(error) => {
                errors.push(error);
                Map::new()
            }
        }
    }

    /// Gives `diagnostic` the place of the key at `path`; it has no line if this file lacks the key.
    pub fn at_key(&self, diagnostic: Diagnostic, path: &[&str]) -> Diagnostic {
        yaml::at_key(diagnostic, &self.text, path).in_file(&self.path)
    }

    fn section(
        &self,
        at: &[&str],
        value: Value,
        schema: &Value,
        errors: &mut Vec<Diagnostic>,
    ) -> Map<String, Value> {
        let entries = match value {
            Value::Object(entries) => entries,
            Value::Null => Map::new(),
            _ => {
                errors.push(self.at_key(not_a_map(at, schema), at));
                Map::new()
            }
        };
        // A map such as `vars` takes keys of the user's choosing.
        let any_key = Some(&schema["additionalProperties"]).filter(|schema| schema.is_object());
        let mut kept = Map::new();
        for (key, value) in entries {
            let path = [at, &[&key]].concat();
            let checked = match schema["properties"].get(&key).or(any_key) {
                Some(schema) if schema["type"] == "object" => {
                    Ok(self.section(&path, value, schema, errors).into())
                }
                Some(schema) => self.leaf(&path, value, schema),
                None => Err(unknown_key(&path.join("."), &known_keys(schema))),
            };
            match checked {
                Ok(value) => {
                    kept.insert(key, value);
                }
                Err(error) if error.line.is_some() => errors.push(error.in_file(&self.path)),
                Err(error) => errors.push(self.at_key(error, &path)),
            }
        }
        kept
    }

    fn leaf(&self, path: &[&str], value: Value, schema: &Value) -> Result<Value, Diagnostic> {
        if value.is_null() {
            return Ok(value);
        }
        let key = path.join(".");
        let folder = self.path.parent().unwrap_or(Path::new("/"));
        let list = ListKey {
            key: &key,
            value: &value,
            text: &self.text,
            folder,
        };
        if let Some(entries) = list.read() {
            return entries;
        }
        let mut value = self.as_typed(path, &value, schema).unwrap_or(value);
        check_type(path, &value, schema)?;
        let items = match &mut value {
            Value::Array(items) => items.as_mut_slice(),
            single => std::slice::from_mut(single),
        };
        for item in items {
            rules::check_value(path, item)?;
            if let Some(text) = path_in(&key, item)? {
                rules::check_path(&key, text)?;
                *item = tidy(&folder.join(text)).to_string_lossy().into();
            }
        }
        Ok(value)
    }

    /// A value as it was typed, where the schema wants text and YAML saw a number or a boolean: `1.10` must not become
    /// `1.1`.
    fn as_typed(&self, path: &[&str], value: &Value, schema: &Value) -> Option<Value> {
        let is_text = |schema: &Value| schema["type"] == "string" || schema["type"][0] == "string";
        match value {
            Value::Bool(_) | Value::Number(_) if is_text(schema) => {
                yaml::read_as::<String>(&self.text, path).map(Value::from)
            }
            Value::Array(items) if is_text(&schema["items"]) && !items.contains(&Value::Null) => {
                yaml::read_as::<Vec<String>>(&self.text, path).map(Value::from)
            }
            _ => None,
        }
    }
}

/// Maps merge, anything else replaces, and null brings the default back.
pub fn merge(base: &mut Map<String, Value>, stronger: Map<String, Value>) {
    for (key, value) in stronger {
        match value {
            Value::Null => {
                base.remove(&key);
            }
            Value::Object(inner) => {
                if let Value::Object(below) = base.entry(key).or_insert_with(|| Map::new().into()) {
                    merge(below, inner);
                }
            }
            value => {
                base.insert(key, value);
            }
        }
    }
}

/// The path that a value of this key is, if it is one.
fn path_in<'a>(key: &str, value: &'a Value) -> Result<Option<&'a str>, Diagnostic> {
    Ok(match (key, value.as_str()) {
        ("backup.repository", Some(text)) => backup::folder_in(text)?,
        ("directories", text) => text.filter(|it| placed_source(Path::new(it)).is_none()),
        (_, text) => text.filter(|_| PATH_KEYS.contains(&key)),
    })
}

fn known_keys(schema: &Value) -> Vec<&str> {
    match schema["properties"].as_object() {
        Some(properties) => properties.keys().map(String::as_str).collect(),
        None => Vec::new(),
    }
}

fn not_a_map(at: &[&str], schema: &Value) -> Diagnostic {
    let name = match at {
        [] => "the config".into(),
        _ => format!("`{}`", at.join(".")),
    };
    let remedy = match schema["properties"].get("enabled") {
        Some(_) => "write {enabled: true} or {enabled: false}",
        None => "write `key: value` lines",
    };
    Diagnostic::new(format!("{name} must be a map")).with_remedy(remedy)
}

/// Deserializes a config that holds this one value, since serde stops at the first error of a whole one.
fn check_type(path: &[&str], value: &Value, schema: &Value) -> Result<(), Diagnostic> {
    let alone = path
        .iter()
        .rfold(value.clone(), |inner, key| json!({ *key: inner }));
    let Err(error) = Config::deserialize(alone) else {
        return Ok(());
    };
    let remedy = match schema["type"].as_str() {
        Some("array") if !value.is_array() => "write a list, such as [a, b]",
        Some("boolean") => "write true or false",
        _ => "correct the value, or remove the key to get its default",
    };
    let cause = error.to_string().replace("u16", "a port from 1 to 65535");
    Err(Diagnostic::new(format!("`{}`: {cause}", path.join("."))).with_remedy(remedy))
}
