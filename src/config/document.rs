//! One config file: its keys checked one by one, so that every error is found and has a place.

use std::fmt;
use std::marker::PhantomData;
use std::path::{Path, PathBuf};

use serde::de::{self, DeserializeSeed, IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::locations::tidy;
use super::{Config, rules, unknown_key};
use crate::object::Diagnostic;

const PATH_KEYS: [&str; 11] = [
    "directories",
    "stateDir",
    "kubeconfig",
    "sops.ageKeyFile",
    "programs.binDir",
    "controlPlane.etcd.caFile",
    "controlPlane.etcd.certFile",
    "controlPlane.etcd.keyFile",
    "components.apiserverConfig.auditPolicyFile",
    "components.apiserverConfig.validatingWebhookKubeconfig",
    "components.apiserverConfig.mutatingWebhookKubeconfig",
];

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Document {
    pub path: PathBuf,
    pub text: String,
    /// `/dev/null`, or a link to it, is empty on purpose.
    pub is_device: bool,
}

impl Document {
    /// It holds nothing but white space, not even a comment.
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
                    if self
                        .seek::<String>(&keys, false)
                        .is_ok_and(|typed| typed.as_deref() == Some(""))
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

    /// By way of YAML's own value type, which refuses a key that is given twice.
    fn parse(&self) -> Result<Value, serde_yaml::Error> {
        // YAML forbids tabs even in a file that holds nothing else.
        if self.is_blank() {
            return Ok(Value::Null);
        }
        let mut yaml = serde_yaml::from_str::<serde_yaml::Value>(&self.text)?;
        yaml.apply_merge()?;
        serde_json::to_value(yaml).map_err(de::Error::custom)
    }

    /// The keys that are right, with paths made absolute. The others go to `faults`.
    pub fn settings(
        &self,
        schema: &Value,
        diagnostics: &mut Vec<Diagnostic>,
    ) -> Map<String, Value> {
        match self.parse() {
            Ok(value) => self.section(&[], value, schema, diagnostics),
            Err(error) => {
                let message = error.to_string();
                let cause = message.split(" at line ").next().unwrap_or_default();
                // These two go on to quote the value, which under `vars` may be a password.
                let quoting = cause
                    .split_once("invalid value: ")
                    .or(cause.split_once("invalid type: "));
                let diagnostic = match quoting {
                    Some((key, _)) => Diagnostic::new(format!(
                        "not valid YAML: {key}the value does not fit its type"
                    ))
                    .with_remedy("put it in quotes"),
                    None => Diagnostic::new(format!("not valid YAML: {cause}"))
                        .with_remedy("correct the syntax"),
                };
                diagnostics.push(self.place(diagnostic, error.location()));
                Map::new()
            }
        }
    }

    /// Gives `fault` the place of the key at `path`; it has no line if this file lacks the key.
    pub fn at_key(&self, diagnostic: Diagnostic, path: &[&str]) -> Diagnostic {
        let found = self.seek::<IgnoredAny>(path, true).err();
        self.place(diagnostic, found.and_then(|error| error.location()))
    }

    fn place(&self, diagnostic: Diagnostic, location: Option<serde_yaml::Location>) -> Diagnostic {
        let (line, column) = location
            .map(|at| (at.line() as u32, at.column() as u32))
            .unzip();
        Diagnostic {
            line,
            column,
            ..diagnostic.in_file(&self.path)
        }
    }

    fn section(
        &self,
        at: &[&str],
        value: Value,
        schema: &Value,
        diagnostics: &mut Vec<Diagnostic>,
    ) -> Map<String, Value> {
        let entries = match value {
            Value::Object(entries) => entries,
            Value::Null => Map::new(),
            _ => {
                let name = if at.is_empty() {
                    "the config".into()
                } else {
                    format!("`{}`", at.join("."))
                };
                let remedy = match schema["properties"].get("enabled") {
                    Some(_) => "write {enabled: true} or {enabled: false}",
                    None => "write `key: value` lines",
                };
                diagnostics.push(self.at_key(
                    Diagnostic::new(format!("{name} must be a map")).with_remedy(remedy),
                    at,
                ));
                Map::new()
            }
        };
        let mut kept = Map::new();
        for (key, value) in entries {
            let path = [at, &[&key]].concat();
            let open = Some(&schema["additionalProperties"]).filter(|schema| schema.is_object());
            let checked = match schema["properties"].get(&key).or(open) {
                Some(schema) if schema["type"] == "object" => {
                    Ok(self.section(&path, value, schema, diagnostics).into())
                }
                Some(schema) => self.leaf(&path, value, schema),
                None => {
                    let known = schema["properties"]
                        .as_object()
                        .into_iter()
                        .flat_map(Map::keys);
                    Err(unknown_key(
                        &path.join("."),
                        &known.map(String::as_str).collect::<Vec<_>>(),
                    ))
                }
            };
            match checked {
                Ok(value) => drop(kept.insert(key, value)),
                Err(diagnostic) => diagnostics.push(self.at_key(diagnostic, &path)),
            }
        }
        kept
    }

    fn leaf(&self, path: &[&str], value: Value, schema: &Value) -> Result<Value, Diagnostic> {
        let key = path.join(".");
        let is_text = |schema: &Value| schema["type"] == "string" || schema["type"][0] == "string";
        // Text is taken as typed: `1.10` must not become `1.1`.
        let mut value = match value {
            Value::Null => return Ok(value),
            Value::Bool(_) | Value::Number(_) if is_text(schema) => self
                .seek::<String>(path, false)
                .ok()
                .flatten()
                .map_or(value, Value::from),
            Value::Array(ref items)
                if is_text(&schema["items"]) && !items.contains(&Value::Null) =>
            {
                self.seek::<Vec<String>>(path, false)
                    .ok()
                    .flatten()
                    .map_or(value, Value::from)
            }
            value => value,
        };
        let alone = path
            .iter()
            .rev()
            .fold(value.clone(), |inner, key| json!({ *key: inner }));
        if let Err(error) = Config::deserialize(alone) {
            let remedy = match schema["type"].as_str() {
                Some("array") if !value.is_array() => "write a list, such as [a, b]",
                Some("boolean") => "write true or false",
                _ => "correct the value, or remove the key to get its default",
            };
            let cause = error.to_string().replace("u16", "a port from 1 to 65535");
            return Err(Diagnostic::new(format!("`{key}`: {cause}")).with_remedy(remedy));
        }
        let items = match &mut value {
            Value::Array(items) => items.as_mut_slice(),
            single => std::slice::from_mut(single),
        };
        for item in items {
            rules::check_value(path, item)?;
            if let (true, Some(text)) = (PATH_KEYS.contains(&key.as_str()), item.as_str()) {
                rules::check_path(&key, text)?;
                let folder = self.path.parent().unwrap_or(Path::new("/"));
                *item = tidy(&folder.join(text)).to_string_lossy().into();
            }
        }
        Ok(value)
    }

    fn seek<T: de::DeserializeOwned>(
        &self,
        path: &[&str],
        stop: bool,
    ) -> Result<Option<T>, serde_yaml::Error> {
        Seek {
            path,
            stop,
            wanted: PhantomData,
        }
        .deserialize(serde_yaml::Deserializer::from_str(&self.text))
    }
}

/// Reads the value at `path`. With `stop` it fails at the last key instead, since an error is the only
/// way in which the parser tells a place.
struct Seek<'a, T> {
    path: &'a [&'a str],
    stop: bool,
    wanted: PhantomData<T>,
}

impl<'de, T: Deserialize<'de>> DeserializeSeed<'de> for Seek<'_, T> {
    type Value = Option<T>;

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<Option<T>, D::Error> {
        match self.path {
            [] => T::deserialize(deserializer).map(Some),
            _ => deserializer.deserialize_map(self),
        }
    }
}

impl<'de, T: Deserialize<'de>> Visitor<'de> for Seek<'_, T> {
    type Value = Option<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Option<T>, A::Error> {
        let key = Key {
            name: self.path[0],
            stop: self.stop && self.path.len() == 1,
        };
        let mut found = None;
        while let Some(matches) = map.next_key_seed(key)? {
            if matches {
                found = map.next_value_seed(Seek {
                    path: &self.path[1..],
                    ..self
                })?;
            } else {
                map.next_value::<IgnoredAny>()?;
            }
        }
        Ok(found)
    }
}

#[derive(Clone, Copy)]
struct Key<'a> {
    name: &'a str,
    stop: bool,
}

impl<'de> DeserializeSeed<'de> for Key<'_> {
    type Value = bool;

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<bool, D::Error> {
        deserializer.deserialize_str(self)
    }
}

impl Visitor<'_> for Key<'_> {
    type Value = bool;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a key")
    }

    fn visit_str<E: de::Error>(self, key: &str) -> Result<bool, E> {
        if key == self.name && self.stop {
            Err(E::custom("found"))
        } else {
            Ok(key == self.name)
        }
    }
}
