//! A unit's `postBuild`: its variables, and where its objects use them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use serde_json::Value;

use super::resource::{Resource, find};
use crate::diagnostic::Diagnostic;
use crate::import::fields::{Fields, scalar_text};
use crate::import::objects::entries;
use crate::object::text::decode;

const OPT_OUT: &str = "kustomize.toolkit.fluxcd.io/substitute";

#[derive(Clone, PartialEq)]
pub enum Variable {
    /// A value from `substitute`.
    Inline(String),
    /// A value from a ConfigMap or a Secret, which other units may use too.
    Shared(String),
    /// A value from the Secret in this file.
    Encrypted(PathBuf),
}

#[derive(Default)]
pub struct Substitution {
    pub variables: BTreeMap<String, Variable>,
    /// A ConfigMap or a Secret is not in the repository, so any other variable may be in it.
    pub is_incomplete: bool,
}

/// What the strings of some objects hold.
#[derive(Default)]
pub struct Uses {
    pub all: BTreeSet<String>,
    pub without_fallback: BTreeSet<String>,
    /// The variables that are a whole value, in which Flux would read a list or a map.
    pub alone: BTreeSet<String>,
    /// Whether there are forms such as `${NAME/a/b}` or `$$`, which Flux expands and trueup does not.
    pub has_other_forms: bool,
}

enum Piece<'a> {
    Text(&'a str),
    Variable {
        written: &'a str,
        name: &'a str,
        fallback: Option<&'a str>,
    },
    OtherForm(&'a str),
}

impl Substitution {
    /// Takes the substitution, and gives `None` if Flux would expand nothing.
    pub fn take_from(
        unit: &Resource,
        spec: &mut Fields,
        resources: &[Resource],
        omissions: &mut Vec<Diagnostic>,
    ) -> Option<Self> {
        let mut this = Self::default();
        for entry in spec.list("/postBuild/substituteFrom") {
            let reference = unit.referent(&entry);
            let Some(source) = find(resources, &reference) else {
                this.is_incomplete = true;
                let omission = Diagnostic::new(format!(
                    "{reference} is not in the repository, so its variables are missing"
                ));
                omissions.push(omission.with_remedy("set them under `vars` in the config"));
                continue;
            };
            for (name, bytes) in entries(&source.value) {
                let variable = match decode(bytes) {
                    Ok(text) if !source.is_encrypted() => Variable::Shared(text.replace('\n', "")),
                    _ => Variable::Encrypted(source.file.clone()),
                };
                this.variables.insert(name, variable);
            }
        }
        for (name, value) in spec.map("/postBuild/substitute") {
            let text = scalar_text(&value).unwrap_or_default().replace('\n', "");
            if text.contains("${") {
                let omission = Diagnostic::new(format!(
                    "the variable {name} is made of another, and trueup expands only once"
                ));
                omissions.push(omission.with_remedy("write the other one where this is used"));
            }
            this.variables.insert(name, Variable::Inline(text));
        }
        let is_always = spec.text("/postBuild/substituteStrategy").as_deref() == Some("Always");
        (is_always || this.is_incomplete || !this.variables.is_empty()).then_some(this)
    }

    /// Leaves a variable as it is written if its value cannot be known here.
    pub fn expand(&self, value: &mut Value) {
        match value {
            Value::String(text) => {
                *text = pieces(text)
                    .iter()
                    .map(|piece| self.text_of(piece))
                    .collect()
            }
            Value::Array(items) => {
                for item in items {
                    self.expand(item);
                }
            }
            Value::Object(entries) => {
                for value in entries.values_mut() {
                    self.expand(value);
                }
            }
            _ => {}
        }
    }

    fn text_of<'a>(&'a self, piece: &Piece<'a>) -> &'a str {
        match *piece {
            Piece::Text(text) | Piece::OtherForm(text) => text,
            Piece::Variable {
                written,
                name,
                fallback,
            } => match self.variables.get(name) {
                Some(Variable::Inline(text) | Variable::Shared(text)) if !text.is_empty() => text,
                Some(Variable::Encrypted(_)) => written,
                None if self.is_incomplete => written,
                _ => fallback.unwrap_or_default(),
            },
        }
    }
}

impl Uses {
    pub fn note(&mut self, value: &Value) {
        match value {
            Value::String(text) => self.note_text(text),
            Value::Array(items) => {
                for item in items {
                    self.note(item);
                }
            }
            Value::Object(entries) => {
                for (key, value) in entries {
                    self.note_text(key);
                    self.note(value);
                }
            }
            _ => {}
        }
    }

    pub fn note_text(&mut self, text: &str) {
        for piece in pieces(text) {
            match piece {
                Piece::Text(_) => {}
                Piece::OtherForm(_) => self.has_other_forms = true,
                Piece::Variable {
                    written,
                    name,
                    fallback,
                } => {
                    self.all.insert(name.to_owned());
                    if fallback.is_none() {
                        self.without_fallback.insert(name.to_owned());
                    }
                    if written == text {
                        self.alone.insert(name.to_owned());
                    }
                }
            }
        }
    }
}

pub fn opts_out(object: &Value) -> bool {
    ["labels", "annotations"]
        .iter()
        .any(|map| object["metadata"][map][OPT_OUT] == "disabled")
}

pub fn is_one_variable(text: &str) -> bool {
    matches!(pieces(text)[..], [Piece::Variable { .. }])
}

fn pieces(mut text: &str) -> Vec<Piece<'_>> {
    let mut pieces = Vec::new();
    while !text.is_empty() {
        let (piece, length) = first_piece(text);
        pieces.push(piece);
        text = &text[length..];
    }
    pieces
}

/// The text's first piece, with its length as it is written.
fn first_piece(text: &str) -> (Piece<'_>, usize) {
    if text.starts_with("$${") {
        return (Piece::Text("${"), 3);
    }
    if text.starts_with("$$") {
        return (Piece::OtherForm("$"), 2);
    }
    if !text.starts_with("${") {
        let dollars = text.match_indices('$').map(|(at, _)| at);
        let end = dollars.into_iter().find(|at| *at > 0).unwrap_or(text.len());
        return (Piece::Text(&text[..end]), end);
    }
    let Some(end) = text.find('}') else {
        return (Piece::OtherForm(text), text.len());
    };
    let written = &text[..=end];
    let inside = &text[2..end];
    let name_end = inside.find(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let (name, tail) = inside.split_at(name_end.unwrap_or(inside.len()));
    let fallback = tail.strip_prefix(":-").or(tail.strip_prefix(":="));
    let is_simple =
        !name.is_empty() && !tail.contains("${") && (tail.is_empty() || fallback.is_some());
    if is_simple {
        (
            Piece::Variable {
                written,
                name,
                fallback,
            },
            written.len(),
        )
    } else {
        (Piece::OtherForm(written), written.len())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn what_is_known_is_expanded_as_flux_does_and_the_rest_is_kept() {
        let variables = [
            ("A", Variable::Inline("x".into())),
            ("EMPTY", Variable::Shared(String::new())),
            ("KEY", Variable::Encrypted("s.yaml".into())),
        ];
        let substitution = Substitution {
            variables: variables
                .map(|(name, value)| (name.to_owned(), value))
                .into(),
            is_incomplete: false,
        };
        // The text, what it becomes, and whether trueup would expand it otherwise.
        let table = [
            ("é${A}-$A$", "éx-$A$", false),
            ("${EMPTY:=d}${NONE:-e}${NONE}", "de", false),
            ("$${A}${KEY}", "${A}${KEY}", false),
            ("a$$b", "a$b", true),
            ("${A/x/y}", "${A/x/y}", true),
            ("${A", "${A", true),
        ];
        for (text, expected, has_other_forms) in table {
            let mut value = json!(text);
            let mut uses = Uses::default();
            uses.note(&value);
            substitution.expand(&mut value);
            assert_eq!(
                (value, uses.has_other_forms),
                (json!(expected), has_other_forms),
                "{text}"
            );
        }
    }
}
