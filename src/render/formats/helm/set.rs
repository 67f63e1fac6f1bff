//! `helm.set`: single values, as Helm's `--set` gives them. From a file, Helm reads every number as a float, and a
//! template then prints 10485760 as `1.048576e+07`.

use serde_json::{Map, Value};

use crate::render::error::RenderError;
use crate::render::stage::Stage;

/// One flag of Helm's, by the path that it sets.
#[derive(Debug, PartialEq)]
enum Assignment {
    /// A number, a boolean or null.
    Typed(String, String),
    Text(String, String),
    /// An empty list, which replaces the earlier one before its items are set.
    List(String),
}

/// Whether the text is one path, such as `a.b[0].c`, with `\.` for a dot in a key.
pub fn is_set_path(path: &str) -> bool {
    // Helm's limits.
    const MOST_STEPS: usize = 30;
    const LARGEST_INDEX: u32 = 65_536;
    let is_step = |step: &Vec<Character>| {
        let mut parts = step.split(|it| *it == Character::Plain('['));
        let is_syntax = |it: &Character| matches!(it, Character::Plain('=' | ','));
        let is_key = |key: &[Character]| !key.is_empty() && !key.iter().any(is_syntax);
        let is_index = |part: &[Character]| {
            let digits = text_of(part);
            let index = digits.strip_suffix(']').and_then(|it| it.parse().ok());
            index.is_some_and(|index: u32| index <= LARGEST_INDEX)
        };
        parts.next().is_some_and(is_key) && parts.all(is_index)
    };
    let all = characters(path);
    let steps: Vec<_> = all
        .split(|it| *it == Character::Plain('.'))
        .map(<[_]>::to_vec)
        .collect();
    !path.ends_with('\\') && steps.len() <= MOST_STEPS && steps.iter().all(is_step)
}

/// What `--set` makes of a word: a boolean, null, a whole number with no leading zero, or else text.
pub fn as_set_types_it(word: &str) -> Value {
    match word.to_lowercase().as_str() {
        "true" => true.into(),
        "false" => false.into(),
        "null" => Value::Null,
        _ if word.starts_with('0') && word != "0" => word.into(),
        _ => word.parse::<i64>().map_or(word.into(), Value::from),
    }
}

/// Helm's flags for the settings. Any user can read a command line, so text and secret numbers go through the stage.
pub fn flags(stage: &Stage) -> Result<Vec<String>, RenderError> {
    let options = &stage.spec.options;
    let Some(helm) = &options.helm else {
        return Ok(Vec::new());
    };
    let is_secret = |word: &str| {
        let mut secrets = options.variables.iter().flat_map(|all| all.secret_values());
        secrets.any(|secret| options.holds_secret && secret == word) && word.parse::<f64>().is_ok()
    };
    let mut flags = Vec::new();
    for (index, assignment) in assignments(&helm.set).into_iter().enumerate() {
        flags.push(match assignment {
            Assignment::List(path) => format!("--set-json={path}=[]"),
            Assignment::Typed(path, word) if !is_secret(&word) => format!("--set={path}={word}"),
            Assignment::Typed(path, text) | Assignment::Text(path, text) => {
                let file = format!("values/set-{index}");
                stage.write(&file, text.as_bytes())?;
                format!("--set-file={path}={file}")
            }
        });
    }
    Ok(flags)
}

fn assignments(set: &Map<String, Value>) -> Vec<Assignment> {
    let mut all = Vec::new();
    for (path, value) in set {
        assign(path.clone(), value, &mut all);
    }
    all
}

fn assign(path: String, value: &Value, all: &mut Vec<Assignment>) {
    match value {
        Value::Object(entries) => {
            for (key, value) in entries {
                assign(format!("{path}.{key}"), value, all);
            }
        }
        Value::Array(items) => {
            all.push(Assignment::List(path.clone()));
            for (index, item) in items.iter().enumerate() {
                assign(format!("{path}[{index}]"), item, all);
            }
        }
        Value::String(text) => match &characters(text)[..] {
            [Character::Plain('{'), inside @ .., Character::Plain('}')] => {
                all.push(Assignment::List(path.clone()));
                let items = inside.split(|it| *it == Character::Plain(','));
                for (index, word) in items.map(text_of).enumerate() {
                    let path = format!("{path}[{index}]");
                    all.push(match as_set_types_it(&word) {
                        Value::String(text) => Assignment::Text(path, text),
                        _ => Assignment::Typed(path, word),
                    });
                }
            }
            whole => all.push(Assignment::Text(path, text_of(whole))),
        },
        scalar => all.push(Assignment::Typed(path, scalar.to_string())),
    }
}

/// Whether every key of the map, and of the maps in it, is a path.
pub fn has_only_paths(value: &Value) -> bool {
    match value {
        Value::Object(entries) => entries
            .iter()
            .all(|(path, value)| is_set_path(path) && has_only_paths(value)),
        Value::Array(items) => items.iter().all(has_only_paths),
        _ => true,
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Character {
    Plain(char),
    /// It follows a backslash, and so is no syntax.
    Escaped(char),
}

fn characters(text: &str) -> Vec<Character> {
    let mut rest = text.chars();
    let next = || match rest.next()? {
        '\\' => rest.next().map(Character::Escaped),
        plain => Some(Character::Plain(plain)),
    };
    std::iter::from_fn(next).collect()
}

fn text_of(characters: &[Character]) -> String {
    let letter = |(Character::Plain(c) | Character::Escaped(c)): &Character| *c;
    characters.iter().map(letter).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_sets_one_value_and_no_other() {
        for path in ["a", "a.b[0].c", r"a\.b", "a[1][2]", r"a\=b", "é/x"] {
            assert!(is_set_path(path), "{path}");
        }
        for path in ["", "a..b", "a[x]", "a[99999999]", "[0]", "a=1,b", "a\\"] {
            assert!(!is_set_path(path), "{path}");
        }
    }
}
