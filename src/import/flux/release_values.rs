//! A HelmRelease's `valuesFrom` and `values`.

use serde_json::{Value, json};

use super::repository::Repository;
use super::resource::{Resource, find};
use super::substitution::Uses;
use crate::diagnostic::Diagnostic;
use crate::import::fields::text_at;
use crate::import::objects::entries;
use crate::import::output::FileContent;
use crate::import::values::{Reading, Values, braced, merge};
use crate::object::text::{Reader, decode, to_yaml};
use crate::render::{SopsFormat, as_set_types_it};

pub struct ReleaseValues<'a> {
    repository: &'a Repository,
    release: &'a Resource,
    /// Whether the stack has variables, since Flux expands the release or an object that it takes values from.
    pub has_variables: bool,
    pub values: Values,
    pub uses: Uses,
    pub omissions: Vec<Diagnostic>,
    /// The paths of the single values so far.
    targets: Vec<String>,
}

impl<'a> ReleaseValues<'a> {
    pub fn new(repository: &'a Repository, release: &'a Resource) -> Self {
        let sources = release.referents("/spec/valuesFrom");
        let sources = sources
            .iter()
            .filter_map(|it| find(&repository.resources, it));
        let mut all = sources.chain([release]);
        Self {
            repository,
            release,
            has_variables: all.any(|it| repository.substitution_of(it).is_some()),
            values: Values::default(),
            uses: Uses::default(),
            omissions: Vec::new(),
            targets: Vec::new(),
        }
    }

    /// Takes the values in Flux's order: whole files, then `values`, then single values.
    pub fn take(&mut self, entries: &[Value]) {
        for entry in entries {
            self.take_entry(entry);
        }
        let release = self.release;
        let inline = &release.value["spec"]["values"];
        self.note_clashes(inline, "spec.values");
        if release.is_encrypted() {
            let reading = self.reading(self.repository.substitution_of(release).is_some());
            self.ask_for("values", reading, "the HelmRelease is encrypted".into());
        } else if self.repository.substitution_of(release).is_some() {
            if let Some(text) = values_as_printed(&release.text) {
                self.uses.note(&text, &release.file);
                self.values
                    .add_file("values", Reading::AsTheStackSays, text);
            }
        } else if inline.as_object().is_some_and(|values| !values.is_empty()) {
            let reading = self.reading(false);
            self.values.add_file("values", reading, to_yaml(inline));
        }
    }

    /// An expanded value, as `trueup.yaml` has to hold it.
    pub fn in_settings(&self, value: Value) -> Value {
        if self.has_variables {
            self.repository.withheld.templates_in(value)
        } else {
            value
        }
    }

    pub fn reading(&self, is_expanded: bool) -> Reading {
        if is_expanded || !self.has_variables {
            Reading::AsTheStackSays
        } else {
            Reading::Verbatim
        }
    }

    pub fn ask_for(&mut self, stem: &str, reading: Reading, why: String) {
        let file = self.values.add_missing(stem, reading);
        let remedy = format!(
            "put them in the stack as {file}, encrypted with SOPS if secret; until then the stack fails"
        );
        let omission = Diagnostic::new(format!("values are missing: {why}")).with_remedy(remedy);
        self.omit(omission);
    }

    fn omit(&mut self, omission: Diagnostic) {
        let placed = self.release.place_at("spec.valuesFrom", omission);
        self.omissions.push(placed);
    }

    fn take_entry(&mut self, entry: &Value) {
        let reference = self.release.referent(entry);
        let key = entry["valuesKey"].as_str().unwrap_or("values.yaml");
        let target = text_at(entry, "/targetPath");
        let stem = format!("values-{}", reference.name);
        let source = find(&self.repository.resources, &reference);
        let Some((source, bytes)) =
            source.and_then(|source| Some((source, entries(&source.value).remove(key)?)))
        else {
            let why = format!("the repository has no {reference} with the key {key}");
            if entry["optional"] == true {
                let omission = Diagnostic::new(format!("{why}, which is optional"));
                return self.omit(omission.with_remedy("if the cluster has it, add its values"));
            }
            return self.ask_for(&stem, self.reading(false), why);
        };
        // Flux sees no variable in base64.
        let is_base64 = source.kind() == "Secret" && source.value["stringData"][key].is_null();
        let is_expanded = !is_base64 && self.repository.substitution_of(source).is_some();
        let reading = self.reading(is_expanded);
        let is_encrypted_file = SopsFormat::detect(key, &bytes).is_some();
        if is_encrypted_file && target.is_empty() {
            return self
                .values
                .add_file(&stem, reading, FileContent::Bytes(bytes));
        }
        if is_encrypted_file || source.is_encrypted() {
            let what = match target {
                "" => "its values".into(),
                _ => format!("the value of {target}"),
            };
            let file = source.file.display();
            let why = format!("only the key to {file} can get {what} out of {reference}");
            return self.ask_for(&stem, reading, why);
        }
        let Ok(text) = decode(bytes) else {
            return self.ask_for(&stem, reading, format!("{key} of {reference} is not text"));
        };
        if !target.is_empty() {
            return self.take_single(entry, &text, &stem);
        }
        let mut merged = Value::Null;
        for document in Reader::new("", "").values(&text).unwrap_or_default() {
            merge(&mut merged, document);
        }
        self.note_clashes(&merged, &reference.to_string());
        let text = if is_expanded {
            self.with_variables(source, key, &text)
        } else {
            text
        };
        self.values.add_file(&stem, reading, text);
    }

    /// Variables stay variables only where this stack will have the same ones.
    fn with_variables(&mut self, source: &Resource, key: &str, expanded: &str) -> String {
        let is_alike = source.unit == self.release.unit
            && self.repository.substitution_of(self.release).is_some();
        let written = entries(&source.written).remove(key).filter(|_| is_alike);
        match written.and_then(|bytes| decode(bytes).ok()) {
            Some(written) => {
                self.uses.note(&written, &source.file);
                written
            }
            None => self.repository.withheld.template_of(expanded),
        }
    }

    fn take_single(&mut self, entry: &Value, text: &str, stem: &str) {
        let target = text_at(entry, "/targetPath");
        let is_quoted_by = |quote| text.starts_with(quote) && text.ends_with(quote);
        let value = if entry["literal"] == true {
            json!(text.replace('\\', r"\\").replace('{', r"\{"))
        } else if is_quoted_by('\'') || is_quoted_by('"') {
            let unquoted = text.trim_matches(['\'', '"']);
            self.note_commas(target, unquoted);
            match braced(unquoted).filter(|items| !items.contains('\\')) {
                Some(items) => items.split(',').collect(),
                None => json!(unquoted),
            }
        } else {
            self.note_commas(target, text);
            as_set_types_it(text)
        };
        let value = self.in_settings(value);
        self.targets.push(target.to_owned());
        if self.values.set(target, value).is_none() {
            let why = format!("the targetPath {target} cannot be read");
            self.ask_for(stem, self.reading(false), why);
        }
    }

    fn note_commas(&mut self, target: &str, text: &str) {
        if braced(text).is_none() && text.replace(r"\\", "").replace(r"\,", "").contains(',') {
            let omission = Diagnostic::new(format!(
                "the value of {target} is now taken whole; Flux cut it at its first comma, and read the rest as further values"
            ));
            self.omit(omission.with_remedy("see that it is right under `helm.set`"));
        }
    }

    /// Flux documents that a `targetPath` wins, but lays later values over some of them.
    fn note_clashes(&mut self, later: &Value, name: &str) {
        for target in self.targets.clone() {
            let steps = target.replace("\\.", "\0");
            let keys = steps.split('[').next().unwrap_or_default().split('.');
            let found = keys.fold(later, |value, key| &value[key.replace('\0', ".")]);
            if !found.is_null() {
                let omission = Diagnostic::new(format!(
                    "a targetPath sets {target} and now wins over {name}, which under Flux may have won"
                ));
                self.omit(omission.with_remedy("remove the one that should not count"));
            }
        }
    }
}

/// `spec.values` as kustomize prints it. Flux expands variables in that very text, so its quotes decide their types.
fn values_as_printed(release: &str) -> Option<String> {
    let spec = release.split_once("\nspec:\n")?.1;
    let mut lines = spec.lines().skip_while(|it| !it.starts_with("  values:"));
    let beside_key = lines.next()?.trim_start_matches("  values:").trim();
    let below = lines.map_while(|line| line.strip_prefix("    ").or(line.is_empty().then_some("")));
    let all = [beside_key].into_iter().filter(|it| !it.is_empty());
    let text: String = all.chain(below).flat_map(|line| [line, "\n"]).collect();
    (!matches!(text.trim(), "" | "{}" | "null")).then_some(text)
}
