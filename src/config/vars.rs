//! Maps of variables outside the config. They are read as its `vars` are: `1.10` and `no` stay as they were typed.

use std::collections::BTreeMap;

use serde_json::Value;

use super::rules::is_variable_name;
use super::yaml;
use crate::diagnostic::Diagnostic;

/// The map at `at`, or the whole text. A variable with no value is left out. The error has no file, and quotes no
/// value.
pub fn read_vars(text: &str, at: &[&str]) -> Result<BTreeMap<String, String>, Diagnostic> {
    let root = yaml::parse(text)?;
    let refuse = |path: &[&str], message: &str, remedy: &str| {
        yaml::at_key(Diagnostic::new(message).with_remedy(remedy), text, path)
    };
    let entries = match at.iter().fold(&root, |value, key| &value[key]) {
        Value::Null => return Ok(BTreeMap::new()),
        Value::Object(entries) => entries,
        _ => {
            let remedy = "write `NAME: value` lines";
            return Err(refuse(at, "variables must be a map", remedy));
        }
    };
    let as_typed: BTreeMap<String, String> = yaml::read_as(text, at).unwrap_or_default();
    let mut vars = BTreeMap::new();
    for (name, value) in entries {
        let path = [at, &[name]].concat();
        if !is_variable_name(name) {
            let remedy = "use letters, digits and `_`, and no digit first";
            return Err(refuse(&path, "this is no name for a variable", remedy));
        }
        let value = match value {
            Value::Null => continue,
            Value::String(text) => Some(text),
            Value::Bool(_) | Value::Number(_) => as_typed.get(name),
            Value::Array(_) | Value::Object(_) => None,
        };
        let not_text = || {
            let message = format!("the value of {name} must be text");
            refuse(&path, &message, "put it in quotes")
        };
        vars.insert(name.clone(), value.ok_or_else(not_text)?.clone());
    }
    Ok(vars)
}
