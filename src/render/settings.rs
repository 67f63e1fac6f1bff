//! A stack's `trueup.yaml`.

use serde_json::{Map, Value};

use super::options::{HelmSettings, StackOptions};
use super::variables::Variables;
use crate::config::Config;
use crate::object::suggest::{nearest, unknown_key};
use crate::object::text::{self, Reader};
use crate::object::{Diagnostic, is_dns_label};

const KEYS: [&str; 8] = [
    "namespace",
    "dependsOn",
    "substitute",
    "exclude",
    "handEdits",
    "healthTimeout",
    "rollback",
    "helm",
];
const HELM_KEYS: [&str; 4] = ["chart", "release", "valuesFiles", "values"];

/// Reports every error in the file, in the order of their lines.
pub fn parse_settings(
    path: &str,
    bytes: Vec<u8>,
    config: &Config,
) -> Result<StackOptions, Vec<Diagnostic>> {
    let text = text::decode(bytes).map_err(|error| vec![error.in_file(path)])?;
    let mut documents = Reader::new(path, "").values(&text)?;
    let variables = documents
        .first()
        .is_some_and(|root| root["substitute"] == true)
        .then(|| Variables::of(config));
    if let Some(variables) = &variables {
        // Helm's output is expanded too, so what comes out of its values must pass that unchanged.
        let expand = |text: &str| Ok(variables.expand(text)?.replace("${", "$${"));
        documents = Reader {
            expand: Some(&expand),
            ..Reader::new(path, "")
        }
        .values(&text)?;
    }
    let mut reader = SettingsReader {
        path,
        text: &text,
        errors: Vec::new(),
    };
    if documents.len() > 1 {
        reader.refuse(
            &[],
            "it holds more than one document".into(),
            "remove the `---` between them",
        );
    }
    let mut options = StackOptions {
        variables,
        ..StackOptions::default()
    };
    for (key, value) in reader.map(&[], documents.into_iter().next().unwrap_or_default(), &KEYS) {
        reader.set(&mut options, &key, value);
    }
    reader.errors.sort_by_key(|error| error.line);
    if reader.errors.is_empty() {
        Ok(options)
    } else {
        Err(reader.errors)
    }
}

struct SettingsReader<'a> {
    path: &'a str,
    text: &'a str,
    errors: Vec<Diagnostic>,
}

impl SettingsReader<'_> {
    /// `None` if the value was refused.
    fn set(&mut self, options: &mut StackOptions, key: &str, value: Value) -> Option<()> {
        let at = &[key];
        let settings = &mut options.settings;
        match key {
            "namespace" => {
                options.namespace = self.checked(
                    at,
                    value,
                    "at most 63 lower-case letters, digits and `-`",
                    namespace,
                )?
            }
            "dependsOn" => {
                settings.depends_on = self.typed(at, value, "a list of stacks' names")?
            }
            // It has taken effect already, and is only checked.
            "substitute" => {
                self.typed::<bool>(at, value, "true or false");
            }
            "exclude" => {
                options.exclude =
                    self.typed(at, value, "a list of Kind/name or Kind/namespace/name")?
            }
            "handEdits" => settings.hand_edits = self.typed(at, value, "report or revert")?,
            "healthTimeout" => {
                let duration = |text: String| {
                    humantime::parse_duration(&text)
                        .ok()
                        .filter(|time| !time.is_zero())
                };
                settings.health_timeout =
                    self.checked(at, value, "a duration such as 90s or 5m", duration)?;
            }
            "rollback" => settings.rollback = self.typed(at, value, "true or false")?,
            _ => {
                let helm = options.helm.insert(HelmSettings::default());
                for (key, value) in self.map(at, value, &HELM_KEYS) {
                    self.set_helm(helm, &key, value);
                }
            }
        }
        Some(())
    }

    fn set_helm(&mut self, helm: &mut HelmSettings, key: &str, value: Value) -> Option<()> {
        let at = &["helm", key];
        match key {
            "chart" => {
                helm.chart = Some(self.typed(at, value, "the path of a folder or a .tgz")?)
            }
            "release" => helm.release = Some(self.typed(at, value, "a name")?),
            "valuesFiles" => helm.values_files = self.typed(at, value, "a list of paths")?,
            _ => helm.values = self.typed(at, value, "a map")?,
        }
        Some(())
    }

    /// The known entries that have a value.
    fn map(&mut self, at: &[&str], value: Value, known: &[&str]) -> Map<String, Value> {
        let entries: Option<Option<Map<_, _>>> =
            self.typed(at, value, "a map of `key: value` lines");
        let mut entries = entries.flatten().unwrap_or_default();
        for (key, value) in entries
            .iter()
            .filter(|(key, _)| !known.contains(&key.as_str()))
        {
            let at = [at, &[key]].concat();
            let unknown = unknown_key(&at.join("."), known);
            // A comma in a password, or a missing space after its `:`, makes a key of it.
            let is_word = key
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
            let is_meant_as_key =
                is_word && (!value.is_null() || nearest(key, known.iter().copied()).is_some());
            let message = if is_meant_as_key {
                unknown.message
            } else {
                "unknown key".to_owned()
            };
            self.refuse(&at, message, &unknown.remedy.unwrap_or_default());
        }
        // A namespace left blank is more likely a template's mistake than a wish to move everything.
        entries.retain(|key, value| {
            known.contains(&key.as_str()) && (!value.is_null() || key == "namespace")
        });
        entries
    }

    fn typed<T: serde::de::DeserializeOwned>(
        &mut self,
        at: &[&str],
        value: Value,
        expected: &str,
    ) -> Option<T> {
        self.checked(at, value, expected, Some)
    }

    fn checked<T: serde::de::DeserializeOwned, U>(
        &mut self,
        at: &[&str],
        value: Value,
        expected: &str,
        check: impl Fn(T) -> Option<U>,
    ) -> Option<U> {
        let found = serde_json::from_value(value).ok().and_then(check);
        if found.is_none() {
            let subject = if at.is_empty() {
                "the file".to_owned()
            } else {
                format!("`{}`", at.join("."))
            };
            self.refuse(at, format!("{subject} must be {expected}"), "correct it");
        }
        found
    }

    fn refuse(&mut self, at: &[&str], message: String, remedy: &str) {
        let path: Vec<_> = at.iter().map(|key| (*key).to_owned()).collect();
        let error = text::error_at(self.text, self.path, &path, message);
        self.errors.push(error.with_remedy(remedy));
    }
}

fn namespace(name: String) -> Option<String> {
    is_dns_label(&name).then_some(name)
}
