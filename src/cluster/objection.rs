//! A refusal of the server, taken apart into one objection for each field.

use serde_json::Value;

use crate::client::{ApiStatus, StatusCause, without_go_syntax};
use crate::object::text_fields;

const WITHHELD: &str = "the server's words are withheld, since they may quote a secret";
const UNKNOWN_FIELD: &str = "unknown field";
const LONGEST_MESSAGE: usize = 400;

#[derive(Debug, PartialEq)]
pub struct Objection {
    /// Keys and indexes from the object's root, as far as the object has them.
    pub field: Vec<String>,
    pub message: String,
    /// May be empty.
    pub remedy: String,
    /// The field is unknown or of the wrong type, so the server looked no further.
    pub(super) breaks_schema: bool,
}

impl Objection {
    /// Whether it is about the field's name, and not its value.
    pub fn is_about_unknown_field(&self) -> bool {
        self.breaks_schema && self.message.ends_with(UNKNOWN_FIELD)
    }

    pub fn new(field: &[&str], message: impl Into<String>, remedy: impl Into<String>) -> Self {
        let message: String = message.into();
        Self {
            field: field.iter().map(|key| (*key).into()).collect(),
            message: match message.char_indices().nth(LONGEST_MESSAGE) {
                Some((end, _)) => format!("{}…", &message[..end]),
                None => message,
            },
            remedy: remedy.into(),
            breaks_schema: false,
        }
    }
}

/// Never empty. For an object that `is_sensitive`, they quote no value.
pub fn objections(status: &ApiStatus, body: &Value, is_sensitive: bool) -> Vec<Objection> {
    let mut found: Vec<_> = match misfit_lines(status) {
        Some(lines) => lines
            .filter_map(|line| misfit(line, body, is_sensitive))
            .collect(),
        None => {
            // A cause with no field only says that rules were not run because of the others.
            let causes = status
                .details
                .causes
                .iter()
                .filter(|it| !["", "<nil>"].contains(&&*it.field));
            causes
                .map(|cause| invalid(cause, body, is_sensitive))
                .collect()
        }
    };
    if found.is_empty() && status.message.contains("quantit") {
        found = bad_quantities(body);
    }
    if found.is_empty() {
        let said = without_go_syntax(&status.message);
        found.push(Objection::new(
            &[],
            if is_sensitive { WITHHELD } else { &said },
            "",
        ));
    }
    found
}

/// One line for each field that does not fit the kind's schema, if that is what the server refuses.
fn misfit_lines(status: &ApiStatus) -> Option<impl Iterator<Item = &str>> {
    let message = &status.message;
    let typed = message.strip_prefix("failed to create typed patch object")?;
    Some(typed.split_once("): ")?.1.lines().map(str::trim))
}

/// Removes the unknown fields that the server names, and the items that a later one makes void. Returns their paths.
pub(super) fn remove_misfits(status: &ApiStatus, body: &mut Value) -> Vec<String> {
    let lines = misfit_lines(status).into_iter().flatten();
    let remove = |line: &str| {
        let (path, said) = line.strip_prefix('.')?.split_once(": ")?;
        let field = resolve(path, body);
        let (key, way) = field.split_last()?;
        // The way may have ended early, at a field that must stay.
        path.strip_suffix(key.as_str())?;
        let parent = way.iter().try_fold(&mut *body, |value, step| match value {
            Value::Array(items) => items.get_mut(step.parse::<usize>().ok()?),
            _ => value.get_mut(step),
        })?;
        if said == "field not declared in schema" {
            parent.as_object_mut()?.remove(key)?;
            return Some(path.to_owned());
        }
        let keys = said.strip_prefix("duplicate entries for key [")?;
        let keys = keys.strip_suffix(']')?;
        let items = parent.get_mut(key)?.as_array_mut()?;
        let first = items.iter().position(|item| has_keys(item, keys))?;
        let last = items.iter().rposition(|item| has_keys(item, keys))?;
        // Of two variables the last counts. Two ports with one number and two names are both in use.
        let is_void = first < last && (key == "env" || items[first] == items[last]);
        is_void.then(|| items.remove(first))?;
        Some(format!("{path}[{keys}]"))
    };
    lines.filter_map(remove).collect()
}

/// The objection in a line such as `.spec.replica: field not declared in schema`.
fn misfit(line: &str, body: &Value, is_sensitive: bool) -> Option<Objection> {
    let (path, said) = line.strip_prefix('.')?.split_once(": ")?;
    let field = resolve(path, body);
    let said = without_go_syntax(said);
    let (said, remedy) = if said == "field not declared in schema" {
        (UNKNOWN_FIELD, "correct its spelling or its indentation")
    } else if said.starts_with("expected string") {
        (&*said, "put the value in quotes")
    } else {
        (&*said, "")
    };
    let said = match said.split_once(", got") {
        Some((expected, _)) if is_sensitive => expected,
        None if is_sensitive && said != UNKNOWN_FIELD => WITHHELD,
        _ => said,
    };
    // The server names an item of a list by its values.
    let path = if is_sensitive {
        field.join(".")
    } else {
        path.into()
    };
    Some(Objection {
        field,
        breaks_schema: true,
        ..Objection::new(&[], format!("{path}: {said}"), remedy)
    })
}

fn invalid(cause: &StatusCause, body: &Value, is_sensitive: bool) -> Objection {
    let said = match &*cause.reason {
        _ if !is_sensitive => cause.message.clone(),
        "FieldValueRequired" => "Required value".into(),
        reason => format!("{reason}; {WITHHELD}"),
    };
    let remedy = if cause.message.contains("range of valid IPs")
        || cause.message.contains("does not match the current range")
    {
        "if the cluster has another range, set --service-cluster-ip-range in controlPlane.extraArgs.apiserver"
    } else {
        ""
    };
    Objection {
        field: resolve(&cause.field, body),
        ..Objection::new(&[], format!("{}: {said}", cause.field), remedy)
    }
}

/// The server names no field for a quantity that it cannot parse, so this looks for it.
fn bad_quantities(body: &Value) -> Vec<Objection> {
    let objection = |field: Vec<String>| Objection {
        message: format!("{}: this is not a quantity", field.join(".")),
        remedy: "write it as 500m, 2, 128Mi or 1G".into(),
        breaks_schema: true,
        field,
    };
    let texts = text_fields(body).into_iter();
    let bad = texts.filter(|it| is_bad_quantity(&it.path, it.text));
    bad.map(|it| objection(it.path)).collect()
}

fn is_bad_quantity(field: &[String], text: &str) -> bool {
    const SUFFIXES: [&str; 16] = [
        "", "n", "u", "m", "k", "M", "G", "T", "P", "E", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei",
    ];
    let holds_quantities =
        |map: &String| ["limits", "requests", "hard", "capacity"].contains(&map.as_str());
    let is_number = |suffix: &&str| {
        text.strip_suffix(suffix)
            .is_some_and(|it| it.parse::<f64>().is_ok())
    };
    matches!(field, [.., map, key] if holds_quantities(map) || key == "sizeLimit")
        && !SUFFIXES.iter().any(is_number)
}

/// Follows a path of the server, such as `spec.containers[name="a"].ports[0]` or `data[a.b]`, through the object.
/// A key can hold dots, so only the object tells where one ends.
fn resolve(path: &str, body: &Value) -> Vec<String> {
    let mut field = Vec::new();
    let mut value = body;
    let mut rest = path;
    while let Some((key, inner, after)) = step(rest, value) {
        field.push(key);
        value = inner;
        rest = after;
    }
    field
}

/// The next key or index, what is there, and the rest of the path.
fn step<'p, 'v>(path: &'p str, value: &'v Value) -> Option<(String, &'v Value, &'p str)> {
    if let Some((inside, after)) = path.strip_prefix('[').and_then(|it| it.split_once(']')) {
        let Value::Array(items) = value else {
            return Some((inside.into(), value.get(inside)?, after));
        };
        let by_keys = || items.iter().position(|item| has_keys(item, inside));
        let index = inside.parse().ok().or_else(by_keys)?;
        return Some((index.to_string(), items.get(index)?, after));
    }
    let path = path.strip_prefix('.').unwrap_or(path);
    let ends_here = |after: &&str| after.is_empty() || after.starts_with(['.', '[']);
    let fitting = value.as_object()?.iter().filter_map(|(key, inner)| {
        let after = path.strip_prefix(key.as_str()).filter(ends_here)?;
        (!key.is_empty()).then(|| (key.clone(), inner, after))
    });
    fitting.min_by_key(|(_, _, after)| after.len())
}

/// `keys` is such as `port=80,protocol="TCP"`, with defaults for those that the item leaves out.
fn has_keys(item: &Value, keys: &str) -> bool {
    let pairs = keys.split(',').filter_map(|pair| pair.split_once('='));
    let mut present = pairs
        .filter_map(|(key, value)| Some((item.get(key)?, value)))
        .peekable();
    present.peek().is_some()
        && present
            .all(|(own, value)| serde_json::from_str::<Value>(value).is_ok_and(|it| it == *own))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_path_of_the_server_is_followed_as_far_as_the_object_goes() {
        let body = json!({
            "data": {"a": "", "a.b": ""},
            "ports": [{"port": 80}, {"port": 81, "name": "web"}],
        });
        for (path, field) in [
            ("data.a.b", "data/a.b"),
            ("data[a.b]", "data/a.b"),
            ("ports[1].name", "ports/1/name"),
            (r#"ports[port=81,protocol="TCP"].name"#, "ports/1/name"),
            ("ports[0].name", "ports/0"),
            ("ports[7].name", "ports"),
            ("database", ""),
        ] {
            assert_eq!(resolve(path, &body).join("/"), field, "{path}");
        }
    }
}
