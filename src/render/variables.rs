//! `${NAME}` and `${NAME:-fallback}`.

use std::collections::BTreeMap;

use crate::config::Config;
use crate::object::suggest::nearest;
use crate::object::text::Unexpanded;

#[derive(PartialEq)]
pub struct Variables(BTreeMap<String, String>);

impl Variables {
    /// The config's `vars` outrank what is known of the node.
    pub fn of(config: &Config) -> Self {
        let node = rustix::system::uname()
            .nodename()
            .to_string_lossy()
            .to_lowercase();
        let architecture = match std::env::consts::ARCH {
            "x86_64" => "amd64",
            "x86" => "386",
            "aarch64" => "arm64",
            "powerpc64" => "ppc64le",
            other => other,
        };
        let machine = std::fs::read_to_string("/etc/machine-id").unwrap_or_default();
        let known = [
            ("NODE_NAME", &*node),
            ("NODE_ARCH", architecture),
            ("MACHINE_ID", machine.trim()),
        ];
        let known = known.into_iter().filter(|(_, value)| !value.is_empty());
        Self(
            known
                .map(|(name, value)| (name.into(), value.into()))
                .chain(config.vars.clone())
                .collect(),
        )
    }

    pub fn values(&self) -> impl Iterator<Item = &str> {
        self.0.values().map(String::as_str)
    }

    /// A value is never expanded in its turn. The error quotes nothing but a variable's name.
    pub fn expand(&self, text: &str) -> Result<String, Unexpanded> {
        let (mut out, mut rest) = (String::new(), text);
        while let Some((before, after)) = rest.split_once("${") {
            if let Some(before) = before.strip_suffix('$') {
                out.extend([before, "${"]);
                rest = after;
                continue;
            }
            let (inside, after) = after.split_once('}').ok_or("a `${` is never closed")?;
            let (name, tail) = inside.split_at(
                inside
                    .find(|c: char| !c.is_ascii_alphanumeric() && c != '_')
                    .unwrap_or(inside.len()),
            );
            // `:=` is how Flux's manual writes a fallback.
            let fallback = tail.strip_prefix(":-").or(tail.strip_prefix(":="));
            if name.is_empty()
                || !tail.is_empty() && fallback.is_none_or(|text| text.contains("${"))
            {
                return Err(
                    "only ${NAME} and ${NAME:-fallback} are expanded, and they do not nest".into(),
                );
            }
            let value = self.0.get(name).map(String::as_str);
            let value = value
                .filter(|value| !value.is_empty())
                .or(fallback)
                .or(value);
            out.extend([before, value.ok_or_else(|| self.undefined(name))?]);
            rest = after;
        }
        Ok(out + rest)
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
