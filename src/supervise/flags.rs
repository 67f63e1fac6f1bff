//! A server's command line.

use std::fmt::Display;
use std::path::Path;

#[derive(Default)]
pub struct Flags(Vec<String>);

impl Flags {
    pub fn set(&mut self, name: &str, value: impl Display) -> &mut Self {
        self.0.push(format!("--{name}={value}"));
        self
    }

    pub fn path(&mut self, name: &str, path: impl AsRef<Path>) -> &mut Self {
        self.set(name, path.as_ref().display())
    }

    /// A flag in `extra` replaces ours of the same name.
    pub fn with(self, extra: &[String]) -> Vec<String> {
        let mut flags = self.0;
        flags.retain(|ours| {
            let (name, _) = split(ours);
            flag_value(extra, name).is_none()
        });
        flags.extend_from_slice(extra);
        flags
    }
}

/// The value of the last `--name=value`, which is the one that Go's parsers take.
pub fn flag_value<'a>(flags: &'a [String], name: &str) -> Option<&'a str> {
    let mut from_last = flags.iter().rev().map(|flag| split(flag));
    from_last.find_map(|(found, value)| (found == name).then_some(value))
}

fn split(flag: &str) -> (&str, &str) {
    let flag = flag.trim_start_matches('-');
    flag.split_once('=').unwrap_or((flag, ""))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_extra_flag_replaces_its_namesake_alone() {
        let mut flags = Flags::default();
        flags.set("audit-log", "a").set("audit-log-path", "b");
        assert_eq!(
            flags.with(&["--audit-log=c".into()]),
            ["--audit-log-path=b", "--audit-log=c"]
        );
    }
}
