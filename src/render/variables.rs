//! `${NAME}` and `${NAME:-fallback}`.

use std::collections::{BTreeMap, BTreeSet};

use crate::config::Config;
use crate::diagnostic::suggest::nearest;
use crate::host;
use crate::object::text::Unexpanded;

#[derive(Clone, Default, PartialEq)]
pub struct Variables {
    values: BTreeMap<String, String>,
    /// The names of those that were decrypted.
    secret: BTreeSet<String>,
}

impl From<BTreeMap<String, String>> for Variables {
    fn from(values: BTreeMap<String, String>) -> Self {
        Self {
            values,
            secret: BTreeSet::new(),
        }
    }
}

impl Variables {
    /// The variables, from weakest to strongest: what is known of the node, the directories' files, and the config's
    /// `vars`.
    pub fn of(config: &Config, files: impl IntoIterator<Item = Self>) -> Self {
        let machine_id = std::fs::read_to_string("/etc/machine-id").unwrap_or_default();
        let facts = [
            ("NODE_NAME", &*config.node.node_name()),
            ("NODE_ARCH", host::go_arch()),
            ("MACHINE_ID", machine_id.trim()),
        ]
        .map(|(name, value)| (name.to_owned(), value.to_owned()));
        let mut facts = BTreeMap::from(facts);
        facts.retain(|_, value| !value.is_empty());
        let of_files = files.into_iter().fold(facts.into(), Self::below);
        of_files.below(config.vars.clone().into())
    }

    /// These variables, with `stronger` laid over them.
    pub fn below(mut self, stronger: Self) -> Self {
        self.secret
            .retain(|name| !stronger.values.contains_key(name));
        self.secret.extend(stronger.secret);
        self.values.extend(stronger.values);
        self
    }

    pub fn into_secret(self) -> Self {
        Self {
            secret: self.values.keys().cloned().collect(),
            ..self
        }
    }

    /// Whether expanding the text would put a decrypted value in it.
    pub fn is_secret_in(&self, text: &str) -> bool {
        let mut uses = text.split("${").skip(1);
        !self.secret.is_empty() && uses.any(|inside| self.secret.contains(split_name(inside).0))
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.values.keys().map(String::as_str)
    }

    pub fn secret_values(&self) -> impl Iterator<Item = &str> {
        self.secret
            .iter()
            .filter_map(|name| Some(self.values.get(name)?.as_str()))
    }

    pub fn values(&self) -> impl Iterator<Item = &str> {
        self.values.values().map(String::as_str)
    }

    /// A value is never expanded in its turn. The error quotes nothing but a variable's name.
    pub fn expand(&self, text: &str) -> Result<String, Unexpanded> {
        let mut out = String::new();
        let mut rest = text;
        while let Some((before, after)) = rest.split_once("${") {
            // `$${` stands for a literal `${`.
            if let Some(before) = before.strip_suffix('$') {
                out.extend([before, "${"]);
                rest = after;
                continue;
            }
            let (inside, after) = after.split_once('}').ok_or("a `${` is never closed")?;
            out.extend([before, self.evaluate(inside)?]);
            rest = after;
        }
        Ok(out + rest)
    }

    /// The value of one reference. `inside` is the text between the braces. As in a shell, an empty value takes the
    /// fallback too.
    fn evaluate<'a>(&'a self, inside: &'a str) -> Result<&'a str, Unexpanded> {
        let (name, tail) = split_name(inside);
        // `:=` is how Flux's manual writes a fallback.
        let fallback = tail.strip_prefix(":-").or(tail.strip_prefix(":="));
        let has_valid_tail = tail.is_empty() || fallback.is_some_and(|text| !text.contains("${"));
        if name.is_empty() || !has_valid_tail {
            return Err(
                "only ${NAME} and ${NAME:-fallback} are expanded, and they do not nest".into(),
            );
        }
        match (self.values.get(name).map(String::as_str), fallback) {
            (None | Some(""), Some(fallback)) => Ok(fallback),
            (Some(value), _) => Ok(value),
            (None, None) => Err(self.undefined(name)),
        }
    }

    fn undefined(&self, name: &str) -> Unexpanded {
        let close = nearest(name, self.values.keys().map(String::as_str));
        let hint = close
            .map(|close| format!(" ({close} is)"))
            .unwrap_or_default();
        // Any other name may be part of a password that happens to hold `${…}`.
        let is_meant_as_variable = self
            .values
            .keys()
            .any(|known| known.eq_ignore_ascii_case(name))
            || name == name.to_ascii_uppercase();
        if is_meant_as_variable {
            Unexpanded {
                message: format!("the variable {name} is not defined{hint}"),
                quote: None,
            }
        } else {
            Unexpanded {
                message: format!("a variable is not defined{hint}"),
                quote: Some(name.to_owned()),
            }
        }
    }
}

/// The name with which the text starts, and the rest.
fn split_name(text: &str) -> (&str, &str) {
    let end = text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    text.split_at(end.unwrap_or(text.len()))
}
