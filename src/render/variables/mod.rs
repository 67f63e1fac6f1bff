//! Variables, and their expansion: `${NAME}`, `${NAME:-fallback}`, and the other forms that Flux has.

mod edit;
mod template;

use std::collections::{BTreeMap, BTreeSet};

pub use self::edit::Edit;
use self::template::name_at_start_of;
pub use self::template::{Malformed, Piece, Reference, Syntax, pieces};
use crate::config::{Config, is_variable_name};
use crate::diagnostic::suggest::nearest;
use crate::host;
use crate::object::text::Unexpanded;

/// The most that one reference may give. Replacements in replacements multiply their lengths.
const LONGEST_RESULT: usize = 4 << 20;

#[derive(Clone, Default, PartialEq)]
pub struct Variables {
    values: BTreeMap<String, String>,
    /// The names of those that were decrypted.
    secret: BTreeSet<String>,
    syntax: Syntax,
}

impl From<BTreeMap<String, String>> for Variables {
    fn from(values: BTreeMap<String, String>) -> Self {
        Self {
            values,
            ..Self::default()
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
        let decrypted = config.shipped.decrypted.iter();
        let secret = decrypted.filter_map(|pointer| pointer.strip_prefix("/vars/"));
        of_files.below(Self {
            secret: secret.map(String::from).collect(),
            ..config.vars.clone().into()
        })
    }

    /// These variables, with `stronger` laid over them.
    pub fn below(mut self, stronger: Self) -> Self {
        self.secret
            .retain(|name| !stronger.values.contains_key(name));
        self.secret.extend(stronger.secret);
        self.values.extend(stronger.values);
        self
    }

    pub fn with_syntax(self, syntax: Syntax) -> Self {
        Self { syntax, ..self }
    }

    /// Whether they are expanded in the text of a file, before it is parsed, as Flux does it.
    pub fn go_into_text(&self) -> bool {
        self.syntax == Syntax::Flux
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
        !self.secret.is_empty() && uses.any(|inside| self.secret.contains(name_in(inside)))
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
        let pieces = pieces(text, self.syntax).map_err(|error| self.malformed(text, error))?;
        self.join(&pieces)
    }

    fn join(&self, pieces: &[Piece]) -> Result<String, Unexpanded> {
        let mut out = String::new();
        for piece in pieces {
            match piece {
                Piece::Text(text) => out.push_str(text),
                Piece::Reference(reference) => out.push_str(&self.evaluate(reference)?),
            }
        }
        Ok(out)
    }

    /// The value of one reference. As in a shell, an empty value takes the fallback too.
    pub fn evaluate(&self, reference: &Reference) -> Result<String, Unexpanded> {
        let Reference { name, offset, .. } = *reference;
        // Nothing can define the `${1}` of a script, and Flux leaves nothing of it.
        let may_be_unset = reference.edit == Edit::Fallback
            || (self.syntax == Syntax::Flux && !is_variable_name(name));
        let value = match self.values.get(name) {
            Some(value) if reference.edit == Edit::Fallback && !value.is_empty() => {
                return Ok(value.clone());
            }
            Some(value) => value,
            None if may_be_unset => "",
            None => {
                let error = self.undefined(name);
                return Err(Unexpanded { offset, ..error });
            }
        };
        let arguments = reference.arguments.iter().map(|pieces| self.join(pieces));
        let arguments = arguments.collect::<Result<Vec<_>, _>>()?;
        let result = reference.edit.apply(value, &arguments, LONGEST_RESULT);
        result.ok_or_else(|| Unexpanded {
            offset,
            remedy: "shorten the value",
            ..Unexpanded::from("a `${…}` gives more than 4 MiB")
        })
    }

    fn malformed(&self, text: &str, Malformed { offset }: Malformed) -> Unexpanded {
        let name = name_in(&text[offset + 2..]);
        let message = if !text[offset..].contains('}') {
            "a `${` is never closed".to_owned()
        } else if self.values.contains_key(name) {
            format!("what follows `${{{name}` is no form that is expanded")
        } else {
            "this `${…}` is no form that is expanded".to_owned()
        };
        Unexpanded {
            offset,
            remedy: "write it as ${NAME} or ${NAME:-fallback}, or write `$${` for a literal `${`",
            ..Unexpanded::from(&*message)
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
            Unexpanded::from(&*format!("the variable {name} is not defined{hint}"))
        } else {
            Unexpanded {
                quote: Some(name.to_owned()),
                ..Unexpanded::from(&*format!("a variable is not defined{hint}"))
            }
        }
    }
}

/// The name in the text that follows a `${`.
fn name_in(inside: &str) -> &str {
    name_at_start_of(inside.strip_prefix('#').unwrap_or(inside))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn variables(syntax: Syntax) -> Variables {
        let values = [
            ("A", "www.Shop.example"),
            ("E", ""),
            ("P", "/a/b"),
            ("N", "3"),
        ];
        let values = values.map(|(name, value)| (name.to_owned(), value.to_owned()));
        Variables::from(BTreeMap::from(values)).with_syntax(syntax)
    }

    /// Each line of the file is a text, a tab, and what `flux envsubst` 2.8 prints for it.
    #[test]
    fn every_form_gives_what_flux_gives() {
        for line in include_str!("../../../tests/fixtures/flux-variables.tsv").lines() {
            let (text, expected) = line.split_once('\t').unwrap();
            let expanded = variables(Syntax::Flux).expand(text).ok();
            assert_eq!(expanded.as_deref(), Some(expected), "{text}");
        }
    }

    #[test]
    fn our_own_syntax_leaves_a_shells_dollars_and_refuses_what_a_shell_reads_otherwise() {
        let expand = |text| variables(Syntax::Own).expand(text).ok();
        assert_eq!(
            expand("$$ $N $${N} ${A/./-}").unwrap(),
            "$$ $N ${N} www-Shop.example"
        );
        for text in [
            "${A:+x}",
            "${A:?x}",
            "${A",
            "${}",
            "${A-x}",
            "${1}",
            "${NONE^^}",
        ] {
            assert_eq!(expand(text), None, "{text}");
        }
    }

    #[test]
    fn nesting_and_growth_have_limits() {
        let nested = |depth| "${L//x/".repeat(depth) + "${L}" + &"}".repeat(depth);
        let long = Variables::from(BTreeMap::from([("L".to_owned(), "x".repeat(1000))]));
        assert_eq!(long.expand(&nested(1)).ok().unwrap().len(), 1_000_000);
        assert!(long.expand(&nested(3)).is_err());
        assert!(long.expand(&nested(100_000)).is_err());
    }

    #[test]
    fn a_secret_is_noticed_in_every_form() {
        let secret = variables(Syntax::Own).into_secret();
        for text in ["${#A}", "${A^^}", "${X:-${A}}"] {
            assert!(secret.is_secret_in(text), "{text}");
        }
    }
}
