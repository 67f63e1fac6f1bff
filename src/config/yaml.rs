//! The only user of `serde_yaml`. Config files are YAML 1.2, where `no` is text; manifests are read as kubectl
//! reads them, by `object::text`.

use std::fmt;
use std::marker::PhantomData;

use serde::Deserialize;
use serde::de::{self, DeserializeOwned, DeserializeSeed, IgnoredAny, MapAccess, Visitor};
use serde_json::Value;

use crate::diagnostic::Diagnostic;
use crate::diagnostic::suggest::unknown_key;

/// The error has a line and a column but no file, and quotes no value.
pub fn parse(text: &str) -> Result<Value, Diagnostic> {
    // By way of YAML's own value type, which refuses a key that is given twice.
    let mut yaml: serde_yaml::Value = serde_yaml::from_str(text).map_err(syntax_error)?;
    yaml.apply_merge().map_err(syntax_error)?;
    serde_json::to_value(yaml).map_err(|error| syntax_error(de::Error::custom(error)))
}

/// The value at `path`, read straight into `T`. As a `String`, `1.10` stays as it was typed.
pub fn read_as<T: DeserializeOwned>(text: &str, path: &[&str]) -> Option<T> {
    seek(text, path, AtKey::Read).ok()?
}

/// Reads as [`read_as`] does, but says what is wrong, and where. The error has no file, and quotes no value.
pub fn read_placed<T: DeserializeOwned + Default>(
    text: &str,
    path: &[&str],
) -> Result<T, Diagnostic> {
    let found = seek(text, path, AtKey::Read).map_err(type_error)?;
    Ok(found.unwrap_or_default())
}

fn type_error(error: serde_yaml::Error) -> Diagnostic {
    let message = error.to_string();
    let message = message.split(" at line ").next().unwrap_or_default();
    let (key, cause) = message.split_once(": ").unwrap_or(("", message));
    let diagnostic = if let Some(names) = cause.strip_prefix("unknown field ") {
        let quoted: Vec<_> = names.split('`').skip(1).step_by(2).collect();
        let (typed, known) = quoted.split_first().unwrap_or((&"", &[]));
        unknown_key(&format!("{key}.{typed}"), known)
    } else if cause.starts_with("invalid ") {
        let expected = match cause.rsplit(", expected ").next().unwrap_or_default() {
            "a sequence" => "a list",
            map if map.starts_with("struct ") => "a map",
            other => other,
        };
        Diagnostic::new(format!("`{key}` must be {expected}"))
    } else {
        Diagnostic::new(format!("`{key}`: {cause}"))
    };
    placed(diagnostic.or_remedy("correct it"), error.location())
}

/// Gives `diagnostic` the line and column of the key at `path`, or none if the text lacks that key.
pub fn at_key(diagnostic: Diagnostic, text: &str, path: &[&str]) -> Diagnostic {
    let found = seek::<IgnoredAny>(text, path, AtKey::Fail).err();
    placed(diagnostic, found.and_then(|error| error.location()))
}

fn syntax_error(error: serde_yaml::Error) -> Diagnostic {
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
        None => {
            Diagnostic::new(format!("not valid YAML: {cause}")).with_remedy("correct the syntax")
        }
    };
    placed(diagnostic, error.location())
}

fn placed(diagnostic: Diagnostic, location: Option<serde_yaml::Location>) -> Diagnostic {
    Diagnostic {
        line: location.as_ref().map(|at| at.line() as u32),
        column: location.as_ref().map(|at| at.column() as u32),
        ..diagnostic
    }
}

fn seek<T: DeserializeOwned>(
    text: &str,
    path: &[&str],
    at_key: AtKey,
) -> Result<Option<T>, serde_yaml::Error> {
    let seek = Seek {
        path,
        at_key,
        wanted: PhantomData,
    };
    seek.deserialize(serde_yaml::Deserializer::from_str(text))
}

/// What to do at the last key of a path.
#[derive(Clone, Copy, PartialEq, Eq)]
enum AtKey {
    Read,
    /// An error is the only way in which the parser tells a place.
    Fail,
}

/// A visitor that reads the value at `path`.
struct Seek<'a, T> {
    path: &'a [&'a str],
    at_key: AtKey,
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
        let key = KeySeek {
            name: self.path[0],
            at_key: if self.path.len() == 1 {
                self.at_key
            } else {
                AtKey::Read
            },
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
struct KeySeek<'a> {
    name: &'a str,
    at_key: AtKey,
}

impl<'de> DeserializeSeed<'de> for KeySeek<'_> {
    type Value = bool;

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<bool, D::Error> {
        deserializer.deserialize_str(self)
    }
}

impl Visitor<'_> for KeySeek<'_> {
    type Value = bool;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a key")
    }

    fn visit_str<E: de::Error>(self, key: &str) -> Result<bool, E> {
        if key == self.name && self.at_key == AtKey::Fail {
            Err(E::custom("found"))
        } else {
            Ok(key == self.name)
        }
    }
}
