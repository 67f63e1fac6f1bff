//! A unit's `postBuild`: its variables, and where its objects use them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::resource::{Resource, find};
use crate::config::is_variable_name;
use crate::diagnostic::Diagnostic;
use crate::import::fields::{Fields, scalar_text};
use crate::import::objects::entries;
use crate::object::text::{Reader, decode};
use crate::render::Variables;
use crate::render::variables::{Edit, Piece, Reference, Syntax, pieces};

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

/// The variables that some texts use.
#[derive(Default)]
pub struct Uses {
    pub all: BTreeSet<String>,
    /// Those that are used with no fallback, each with the first file that does so.
    pub without_fallback: BTreeMap<String, PathBuf>,
}

/// The names of the variables whose values cannot be known here. Expansion leaves them as they are written.
#[derive(Default)]
pub struct Withheld(BTreeSet<String>);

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
                let omission = omission.with_remedy("set them under `vars` in the config");
                omissions.push(unit.place_at("spec.postBuild.substituteFrom", omission));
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
            this.variables.insert(name, Variable::Inline(text));
        }
        let is_always = spec.text("/postBuild/substituteStrategy").as_deref() == Some("Always");
        (is_always || this.is_incomplete || !this.variables.is_empty()).then_some(this)
    }

    /// The object that Flux makes of this YAML, or `None` if that fails.
    pub fn expand(&self, text: &str, withheld: &mut Withheld) -> Option<Value> {
        let mut expanded = String::new();
        for piece in pieces(text, Syntax::Flux).ok()? {
            match piece {
                Piece::Text(text) => expanded += text,
                Piece::Reference(reference) => expanded += &self.evaluate(&reference, withheld)?,
            }
        }
        Reader::new("", "").values(&expanded).ok()?.pop()
    }

    fn evaluate(&self, reference: &Reference, withheld: &mut Withheld) -> Option<String> {
        let mut values = BTreeMap::new();
        for Reference { name, .. } in reference.with_nested() {
            let value = match self.variables.get(*name) {
                Some(Variable::Inline(text) | Variable::Shared(text)) => text.clone(),
                None if !self.is_incomplete || !is_variable_name(name) => String::new(),
                Some(Variable::Encrypted(_)) | None => {
                    withheld.0.insert((*name).to_owned());
                    return Some(reference.written.to_owned());
                }
            };
            values.insert((*name).to_owned(), value);
        }
        Variables::from(values).evaluate(reference).ok()
    }
}

impl Withheld {
    /// The length of the reference with which the text starts, if it was left for a withheld variable.
    fn reference_at_start_of(&self, text: &str) -> Option<usize> {
        let reference = Reference::at_start_of(text, Syntax::Flux)?;
        let nested = reference.with_nested();
        let is_withheld = nested.iter().any(|it| self.0.contains(it.name));
        is_withheld.then_some(reference.written.len())
    }

    pub fn are_in(&self, text: &str) -> bool {
        let mut starts = text.match_indices("${");
        starts.any(|(at, _)| self.reference_at_start_of(&text[at..]).is_some())
    }

    /// An expanded text, written so that a stack's expansion fills in what is withheld and changes nothing else.
    pub fn template_of(&self, mut text: &str) -> String {
        let mut template = String::new();
        while let Some(at) = text.find('$') {
            let length = self.reference_at_start_of(&text[at..]);
            let (done, rest) = text.split_at(at + length.unwrap_or(1));
            template += done;
            if length.is_none() && rest.starts_with(['$', '{']) {
                template.push('$');
            }
            text = rest;
        }
        template + text
    }

    pub fn templates_in(&self, value: Value) -> Value {
        match value {
            Value::String(text) => self.template_of(&text).into(),
            Value::Array(items) => items.into_iter().map(|it| self.templates_in(it)).collect(),
            Value::Object(entries) => {
                let entry =
                    |(key, value): (String, _)| (self.template_of(&key), self.templates_in(value));
                Value::Object(entries.into_iter().map(entry).collect())
            }
            other => other,
        }
    }
}

impl Uses {
    pub fn note(&mut self, text: &str, file: &Path) {
        let pieces = pieces(text, Syntax::Flux).unwrap_or_default();
        let references = pieces.iter().filter_map(Piece::reference);
        for reference in references.flat_map(Reference::with_nested) {
            self.all.insert(reference.name.to_owned());
            if reference.edit != Edit::Fallback {
                let first = self.without_fallback.entry(reference.name.to_owned());
                first.or_insert_with(|| file.to_owned());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_known_is_expanded_once_and_what_is_withheld_is_left_for_the_stack() {
        let variables = [
            ("A", Variable::Inline("x.y".into())),
            ("EMPTY", Variable::Shared(String::new())),
            ("KEY", Variable::Encrypted("s.yaml".into())),
        ];
        let substitution = Substitution {
            variables: variables
                .map(|(name, value)| (name.to_owned(), value))
                .into(),
            is_incomplete: false,
        };
        let key = BTreeMap::from([("KEY".to_owned(), "k".to_owned())]);
        let stack = Variables::from(key).with_syntax(Syntax::Flux);
        for (text, expected) in [
            ("é${A/./-}-$A$", "éx-y-$A$"),
            ("${EMPTY:=d}${NONE:-e}${NONE}", "de"),
            ("$${A}${KEY^}", "${A}K"),
            ("a$$b$$$$c$$${KEY}", "a$b$$c$k"),
        ] {
            let mut withheld = Withheld::default();
            let value = substitution.expand(text, &mut withheld).unwrap();
            let template = withheld.template_of(value.as_str().unwrap());
            assert_eq!(stack.expand(&template).ok().unwrap(), expected, "{text}");
        }
    }
}
