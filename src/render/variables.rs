//! `${NAME}` and `${NAME:-fallback}`.

use std::collections::BTreeMap;

use crate::config::Config;
use crate::host;
use crate::object::suggest::nearest;
use crate::object::text::Unexpanded;

#[derive(PartialEq)]
pub struct Variables(BTreeMap<String, String>);

impl Variables {
    /// The config's `vars` outrank what is known of the node.
    pub fn of(config: &Config) -> Self {
        let machine_id = std::fs::read_to_string("/etc/machine-id").unwrap_or_default();
        let facts = [
            ("NODE_NAME", &*host::node_name()),
            ("NODE_ARCH", host::go_arch()),
            ("MACHINE_ID", machine_id.trim()),
        ]
        .map(|(name, value)| (name.to_owned(), value.to_owned()));
        let mut variables = BTreeMap::from(facts);
        variables.retain(|_, value| !value.is_empty());
        variables.extend(config.vars.clone());
        Self(variables)
    }

    pub fn values(&self) -> impl Iterator<Item = &str> {
        self.0.values().map(String::as_str)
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

    /// `inside` is the text between the braces. As in a shell, an empty value takes the fallback too.
    fn evaluate<'a>(&'a self, inside: &'a str) -> Result<&'a str, Unexpanded> {
        let name_end = inside.find(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        let (name, tail) = inside.split_at(name_end.unwrap_or(inside.len()));
        // `:=` is how Flux's manual writes a fallback.
        let fallback = tail.strip_prefix(":-").or(tail.strip_prefix(":="));
        let has_valid_tail = tail.is_empty() || fallback.is_some_and(|text| !text.contains("${"));
        if name.is_empty() || !has_valid_tail {
            return Err(
                "only ${NAME} and ${NAME:-fallback} are expanded, and they do not nest".into(),
            );
        }
        match (self.0.get(name).map(String::as_str), fallback) {
            (None | Some(""), Some(fallback)) => Ok(fallback),
            (Some(value), _) => Ok(value),
            (None, None) => Err(self.undefined(name)),
        }
    }

    fn undefined(&self, name: &str) -> Unexpanded {
        let close = nearest(name, self.0.keys().map(String::as_str));
        let hint = close
            .map(|close| format!(" ({close} is)"))
            .unwrap_or_default();
        // Any other name may be part of a password that happens to hold `${…}`.
        let is_meant_as_variable = self.0.keys().any(|known| known.eq_ignore_ascii_case(name))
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
