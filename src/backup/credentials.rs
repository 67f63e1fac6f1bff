//! restic's password and its server's credentials. They reach it through its environment, and nothing else.

use std::fs;
use std::path::Path;

use super::site::Site;
use crate::config::is_variable_name;
use crate::diagnostic::Diagnostic;
use crate::object::PrivateValues;

/// To mask each `1` and `true` would leave no message readable.
const SHORTEST_SECRET: usize = 5;

#[derive(Default)]
pub struct Credentials {
    pub variables: Vec<(String, String)>,
    /// All that restic might repeat in a message.
    pub secrets: PrivateValues,
}

impl Credentials {
    /// A variable such as `RESTIC_PASSWORD_COMMAND` runs a program, so both files must be trusted.
    pub fn read(site: &Site) -> Result<Self, Diagnostic> {
        let (settings, mut found) = (&site.config.backup, Self::default());
        let read = |file: &Path, key: &str| {
            site.trust.check(file)?;
            fs::read_to_string(file).map_err(|error| {
                Diagnostic::new(format!("backup.{key} cannot be read: {error}"))
                    .in_file(file)
                    .with_remedy("put the file there, as UTF-8 text")
            })
        };
        if let Some(file) = &settings.environment_file {
            found.variables = parse(&read(file, "environmentFile")?).map_err(|line| {
                Diagnostic::new("this line is not NAME=VALUE")
                    .at_line(file, line)
                    .with_remedy("write one variable a line, and close its quotes")
            })?;
        }
        let values = found.variables.iter().map(|(_, value)| value);
        for value in values.filter(|value| value.len() >= SHORTEST_SECRET) {
            found.secrets.insert(value);
        }
        if let Some(file) = &settings.password_file {
            let password = read(file, "passwordFile")?;
            if password.trim().is_empty() {
                let error = Diagnostic::new("backup.passwordFile is empty").in_file(file);
                return Err(error.with_remedy("write the repository's password into it"));
            }
            found.secrets.insert(&password);
            let others = &mut found.variables;
            others.retain(|(name, _)| !name.starts_with("RESTIC_PASSWORD"));
            others.push(("RESTIC_PASSWORD_FILE".into(), file.display().to_string()));
        }
        Ok(found)
    }
}

/// Reads the lines that systemd's `EnvironmentFile` and a shell agree on. The error is a line's number.
fn parse(text: &str) -> Result<Vec<(String, String)>, u32> {
    let variable = |line: &str| {
        let (name, value) = line
            .strip_prefix("export ")
            .unwrap_or(line)
            .split_once('=')?;
        let (name, value) = (name.trim(), value.trim());
        let value = match value.starts_with(['"', '\'']) {
            true => <[String; 1]>::try_from(shlex::split(value)?).ok()?.concat(),
            false => value.into(),
        };
        (is_variable_name(name) && !value.contains('\0')).then(|| (name.into(), value))
    };
    let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
    (1..)
        .zip(lines)
        .filter(|(_, line)| !line.is_empty() && !line.starts_with('#'))
        .map(|(number, line)| variable(line).ok_or(number))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_environment_file_is_read_as_people_write_it() {
        let text =
            "\u{feff}# S3\r\nexport A=k/1+=\r\n\r\nB = 'x $y' # note\nC=\"a\\\"b\"\nD=a#b c\nE=";
        let expected = [
            ("A", "k/1+="),
            ("B", "x $y"),
            ("C", "a\"b"),
            ("D", "a#b c"),
            ("E", ""),
        ];
        let expected = expected.map(|(name, value)| (name.to_owned(), value.to_owned()));
        assert_eq!(parse(text), Ok(expected.into()));
        for wrong in ["hunter2", "A: b", "A='open", "1A=b"] {
            assert_eq!(parse(&format!("A=b\n{wrong}\n")), Err(2), "{wrong}");
        }
    }
}
