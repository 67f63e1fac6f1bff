//! A stack's `trueup.yaml`.

use serde_json::{Map, Value};

use super::formats::has_only_paths;
use super::options::{HelmPatch, HelmSettings, StackOptions};
use super::variables::{Syntax, Variables};
use crate::config::{HttpUrl, read_placed, read_vars};
use crate::diagnostic::Diagnostic;
use crate::diagnostic::suggest::{nearest, unknown_key};
use crate::object::text::{self, Reader};
use crate::object::{ImageName, is_dns_label};

const KEYS: &[&str] = &[
    "namespace",
    "dependsOn",
    "substitute",
    "vars",
    "exclude",
    "handEdits",
    "healthTimeout",
    "rollback",
    "windows",
    "images",
    "awaitImages",
    "helm",
];
const HELM_KEYS: &[&str] = &[
    "chart",
    "repository",
    "version",
    "digest",
    "release",
    "valuesFiles",
    "values",
    "set",
    "skipSchemaValidation",
    "createNamespace",
    "crds",
    "wait",
    "patches",
];

/// Whether these settings opt in to variables.
pub fn uses_variables(bytes: &[u8]) -> bool {
    let text = text::decode(bytes).unwrap_or_default();
    substitutes(&Reader::new("", "").values(&text).unwrap_or_default())
}

fn substitutes(documents: &[Value]) -> bool {
    documents
        .first()
        .is_some_and(|root| turns_variables_on(&root["substitute"]))
}

fn turns_variables_on(substitute: &Value) -> bool {
    *substitute == true || substitute == "inputs" || substitute == "flux"
}

/// Reports every error in the file, in the order of their lines. The stack's own `vars` are laid over `outer`.
pub fn parse_settings(
    path: &str,
    bytes: Vec<u8>,
    outer: &Variables,
) -> Result<StackOptions, Vec<Diagnostic>> {
    let text = text::decode(bytes).map_err(|error| vec![error.in_file(path)])?;
    let mut documents = Reader::new(path, "").values(&text)?;
    let root = documents.first().unwrap_or(&Value::Null);
    let is_flux = root["substitute"] == "flux";
    let outer = &outer
        .clone()
        .with_syntax(if is_flux { Syntax::Flux } else { Syntax::Own });
    let own = match root["vars"] {
        Value::Null => Variables::default(),
        _ => own_variables(path, &text, outer)?,
    };
    let inputs_only = root["substitute"] == "inputs" || (is_flux && !root["helm"].is_null());
    let variables = substitutes(&documents).then(|| outer.clone().below(own));
    if let Some(variables) = &variables {
        // Where Helm's output is expanded too, what comes out of its values must pass that unchanged.
        let literal = if inputs_only || is_flux { "${" } else { "$${" };
        let expand = |text: &str| Ok(variables.expand(text)?.replace("${", literal));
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
        holds_secret: variables.is_some() && outer.is_secret_in(&text),
        variables,
        substitutes_inputs_only: inputs_only,
        ..StackOptions::default()
    };
    for (key, value) in reader.map(&[], documents.into_iter().next().unwrap_or_default(), KEYS) {
        reader.set(&mut options, &key, value);
    }
    reader.errors.sort_by_key(|error| error.line);
    if reader.errors.is_empty() {
        Ok(options)
    } else {
        Err(reader.errors)
    }
}

/// The variables that a settings file defines. Their values may use the outer variables, as the rest of the file may.
fn own_variables(path: &str, text: &str, outer: &Variables) -> Result<Variables, Vec<Diagnostic>> {
    let mut own = read_vars(text, &["vars"]).map_err(|error| vec![error.in_file(path)])?;
    for (name, value) in &mut own {
        *value = outer.expand(value).map_err(|unexpanded| {
            let at = ["vars".to_owned(), name.clone()];
            let error = text::error_at(text, path, &at, unexpanded.message);
            vec![error.with_remedy("define it in a _vars.yaml or in the config")]
        })?;
    }
    Ok(own.into())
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
                let known =
                    |value: Value| (value == false || turns_variables_on(&value)).then_some(());
                self.checked(at, value, "true, false, inputs or flux", known);
            }
            "vars" => {}
            "windows" => {
                let expected = r#"a list such as [{days: [Sat, Sun], from: "02:00", to: "04:00"}]"#;
                settings.windows = self.typed(at, value, expected)?;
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
            "images" => {
                let are_names =
                    |all: &Vec<String>| all.iter().all(|it| ImageName::parse(it).is_some());
                let expected = "a list of images' names, such as registry.example/shop/web:1.4";
                settings.images =
                    self.checked(at, value, expected, |all| Some(all).filter(are_names))?;
            }
            "awaitImages" => settings.awaits_images = self.typed(at, value, "true or false")?,
            "rollback" => settings.rollback = self.typed(at, value, "true or false")?,
            _ => {
                let helm = options.helm.insert(HelmSettings::default());
                for (key, value) in self.map(at, value, HELM_KEYS) {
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
            "repository" => {
                let expected = "an https:// or oci:// URL with no password in it";
                helm.repository = Some(self.checked(at, value, expected, repository)?);
            }
            "version" => {
                // As a number, 1.10 would be 1.1.
                let as_typed = || read_placed::<String>(self.text, at).unwrap_or_default();
                let value = if value.is_number() {
                    as_typed().into()
                } else {
                    value
                };
                helm.version =
                    self.typed(at, value, "a version or a range, such as 1.2.3 or 1.x")?;
            }
            "digest" => {
                let expected = "sha256: and 64 hex digits, as `trueup check` prints it";
                helm.digest = Some(self.typed(at, value, expected)?);
            }
            "release" => helm.release = Some(self.typed(at, value, "a name")?),
            "valuesFiles" => helm.values_files = self.typed(at, value, "a list of paths")?,
            "createNamespace" => helm.create_namespace = self.typed(at, value, "true or false")?,
            "set" => {
                let expected =
                    r"a map from paths such as `a.b[0]` to values, with `\.` for a dot in a key";
                let of_paths =
                    |set: Value| set.as_object().filter(|_| has_only_paths(&set)).cloned();
                helm.set = self.checked(at, value, expected, of_paths)?
            }
            "skipSchemaValidation" => {
                helm.skip_schema_validation = self.typed(at, value, "true or false")?
            }
            "crds" => helm.crds = self.typed(at, value, "own, replace or skip")?,
            "wait" => helm.wait = self.typed(at, value, "true or false")?,
            "patches" => {
                let expected = "a list of maps, each with `patch` (text) or `path`, and perhaps `target` and `options`";
                let whole = |patches: Vec<HelmPatch>| {
                    let has_one_source =
                        |entry: &HelmPatch| entry.patch.is_some() != entry.path.is_some();
                    patches.iter().all(has_one_source).then_some(patches)
                };
                helm.patches = self.checked(at, value, expected, whole)?
            }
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

fn repository(url: String) -> Option<String> {
    let as_http = HttpUrl::try_from(url.replacen("oci://", "https://", 1));
    as_http.is_ok().then_some(url)
}
