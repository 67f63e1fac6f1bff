//! The places at which two versions of one object differ.

use std::collections::BTreeSet;

use serde::Serialize;
use serde_json::Value;

use super::secrecy::Secrecy;
use crate::object::MASK;

#[derive(Debug, PartialEq, Serialize)]
pub struct FieldDiff {
    pub path: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub before: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub after: Option<Value>,
}

pub fn compare(before: &Value, after: &Value, secrecy: Secrecy) -> Vec<FieldDiff> {
    let mut comparison = Comparison {
        secrecy,
        fields: Vec::new(),
    };
    comparison.compare("", Some(before), Some(after));
    comparison.fields
}

struct Comparison<'a> {
    secrecy: Secrecy<'a>,
    fields: Vec<FieldDiff>,
}

impl Comparison<'_> {
    fn compare(&mut self, path: &str, before: Option<&Value>, after: Option<&Value>) {
        if before == after {
            return;
        }
        let found = self.fields.len();
        let both = |is: fn(&Value) -> bool| before.into_iter().chain(after).all(is);
        if both(Value::is_object) {
            let maps = before.into_iter().chain(after).filter_map(Value::as_object);
            for key in maps.flat_map(|map| map.keys()).collect::<BTreeSet<_>>() {
                let [before, after] = [before, after].map(|map| map?.get(key));
                self.compare(&child(path, key), before, after);
            }
        } else if both(|list| {
            list.as_array()
                .is_some_and(|items| items.iter().all(Value::is_object))
        }) {
            let [before, after] = [before, after].map(|list| list.and_then(Value::as_array));
            self.compare_lists(
                path,
                before.map_or(&[], Vec::as_slice),
                after.map_or(&[], Vec::as_slice),
            );
        }
        if self.fields.len() == found {
            let is_shown = self.secrecy.shows_field(path, before, after);
            let shown = |value: &Value| if is_shown { value.clone() } else { MASK.into() };
            self.fields.push(FieldDiff {
                path: path.into(),
                before: before.map(shown),
                after: after.map(shown),
            });
        }
    }

    /// Items are paired by name where they have one, so that an insertion does not shift the rest.
    fn compare_lists(&mut self, path: &str, before: &[Value], after: &[Value]) {
        // In a decrypted object, a name may be a secret too.
        let named = names(before).zip(names(after));
        let Some((old, new)) = named.filter(|(old, new)| self.secrecy.shows_names(path, old, new))
        else {
            for index in 0..before.len().max(after.len()) {
                self.compare(
                    &format!("{path}[{index}]"),
                    before.get(index),
                    after.get(index),
                );
            }
            return;
        };
        let kept = |from: &[&str], other: &[&str]| -> Value {
            from.iter()
                .filter(|name| other.contains(name))
                .copied()
                .collect()
        };
        self.compare(
            &format!("{path} (order)"),
            Some(&kept(&old, &new)),
            Some(&kept(&new, &old)),
        );
        for name in new
            .iter()
            .chain(old.iter().filter(|name| !new.contains(name)))
        {
            let [before, after] =
                [before, after].map(|items| items.iter().find(|item| item["name"] == *name));
            self.compare(&format!("{path}[{name}]"), before, after);
        }
    }
}

/// The items' names, if each has its own.
fn names(items: &[Value]) -> Option<Vec<&str>> {
    let names: Vec<_> = items
        .iter()
        .map(|item| item["name"].as_str())
        .collect::<Option<_>>()?;
    (names.iter().collect::<BTreeSet<_>>().len() == names.len()).then_some(names)
}

fn child(path: &str, key: &str) -> String {
    let is_plain = key
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    if !is_plain {
        format!("{path}[{}]", Value::from(key))
    } else if path.is_empty() {
        key.into()
    } else {
        format!("{path}.{key}")
    }
}
