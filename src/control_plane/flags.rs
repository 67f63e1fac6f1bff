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
        let ours = self
            .0
            .into_iter()
            .filter(|flag| value_in(extra, split(flag).0).is_none());
        ours.chain(extra.iter().cloned()).collect()
    }
}

pub fn value_in<'a>(flags: &'a [String], name: &str) -> Option<&'a str> {
    flags
        .iter()
        .rev()
        .map(|flag| split(flag))
        .find(|flag| flag.0 == name)
        .map(|flag| flag.1)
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
