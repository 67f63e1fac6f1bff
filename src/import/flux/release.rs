//! A HelmRelease, as a Helm stack.

use serde_json::{Value, json};

use super::kustomization::{from_stack, metadata_patch};
use super::repository::Repository;
use super::resource::{Reference, Resource, find};
use super::sources::remote_chart;
use super::substitution::{Uses, is_one_variable};
use crate::diagnostic::Diagnostic;
use crate::import::chart::Chart;
use crate::import::draft::Draft;
use crate::import::fields::{Fields, text_at};
use crate::import::objects::entries;
use crate::import::values::{Values, typed};
use crate::object::Checksum;
use crate::object::text::{decode, to_yaml};
use crate::render::SopsFormat;
use crate::render::names::{self, CHART};

/// Helm's limit for the name of a release.
const LONGEST_NAME: usize = 53;

pub struct Release {
    pub draft: Draft,
    pub namespace: String,
    /// The uses of variables in its values and patches.
    pub uses: Uses,
    /// Paths of the checkout that it needs.
    pub inputs: Vec<String>,
    /// The sources that it took its chart from.
    pub sources: Vec<Reference>,
    pub omissions: Vec<Diagnostic>,
}

struct Converter<'a> {
    repository: &'a Repository,
    resource: &'a Resource,
    spec: Fields,
    values: Values,
    release: Release,
}

pub fn convert(repository: &Repository, resource: &Resource) -> Release {
    let mut spec = Fields::of_spec(&resource.value);
    let target = spec.text("/targetNamespace");
    let name = spec.text("/releaseName").unwrap_or_else(|| match &target {
        Some(target) => format!("{target}-{}", resource.name()),
        None => resource.name().to_owned(),
    });
    let namespace = target.unwrap_or_else(|| resource.namespace().to_owned());
    let mut draft = Draft::new();
    draft.set(&["namespace"], namespace.as_str());
    draft.set(&["helm", "release"], shortened(name));
    spec.ignore_if("/storageNamespace", &[&namespace]);

    let mut converter = Converter {
        repository,
        resource,
        spec,
        values: Values::default(),
        release: Release {
            draft,
            namespace,
            uses: Uses::default(),
            inputs: Vec::new(),
            sources: Vec::new(),
            omissions: Vec::new(),
        },
    };
    converter.take_chart();
    converter.take_values();
    converter.take_patches();
    converter.take_life_cycle();
    let Converter {
        spec,
        values,
        mut release,
        ..
    } = converter;
    values.add_to(&mut release.draft);
    release.omissions.extend(spec.omission());
    release
}

impl Converter<'_> {
    fn take_chart(&mut self) {
        let reference = self.spec.take("/chartRef");
        let template = json!({"spec": self.spec.take("/chart")["spec"]});
        let chart = if reference.is_null() {
            self.chart_of(self.resource, &template)
        } else {
            let reference = self.resource.referent(&reference);
            self.release.sources.push(reference.clone());
            match find(&self.repository.resources, &reference) {
                Some(source) if source.kind() == "HelmChart" => {
                    self.chart_of(source, &source.value)
                }
                _ => self.chart_in(&reference, String::new(), None),
            }
        };
        self.release
            .omissions
            .extend(chart.add_to(&mut self.release.draft));
    }

    /// The chart that a resource names. `chart` is a HelmChart, or the template of one.
    fn chart_of(&mut self, owner: &Resource, chart: &Value) -> Chart {
        let mut spec = Fields::of_spec(chart);
        let source = owner.referent(&spec.take("/sourceRef"));
        self.release.sources.push(source.clone());
        let name = spec.text("/chart").unwrap_or_default();
        let chart = self.chart_in(&source, name, spec.text("/version"));

        let mut files = spec.list("/valuesFiles");
        files.extend(spec.text("/valuesFile").map(Value::from));
        let may_be_missing = spec.flag("/ignoreMissingValuesFiles") == Some(true);
        for file in files.iter().filter_map(Value::as_str) {
            let path = self.repository.sources().path_in_checkout(&source, file);
            let path = path.filter(|_| matches!(chart, Chart::Folder(_)));
            match path {
                Some(path) if self.repository.checkout.confined(&path).is_ok() => {
                    self.values.add_path(from_stack(&path));
                    self.release.inputs.push(path);
                }
                Some(_) if may_be_missing => {}
                // Helm reads the chart's own anyway.
                None if file == "values.yaml" => {}
                _ => self.ask_for_values(
                    "values-chart",
                    format!("the values file {file} is not in the checkout"),
                ),
            }
        }
        spec.ignore(&["/interval", "/reconcileStrategy"]);
        self.release
            .omissions
            .extend(spec.omission().map(|omission| Diagnostic {
                message: omission.message.replace("spec.", "spec.chart.spec."),
                ..omission
            }));
        chart
    }

    fn chart_in(&mut self, source: &Reference, name: String, version: Option<String>) -> Chart {
        let is_archive = source.kind == "HelmRepository" || source.kind == "OCIRepository";
        if !is_archive
            && let Some(folder) = self.repository.sources().path_in_checkout(source, &name)
        {
            return self
                .local_chart(&folder)
                .unwrap_or_else(|error| Chart::Missing(error.to_string()));
        }
        let Some(source) = find(&self.repository.resources, source) else {
            return Chart::Missing(format!("{source} is not in the repository"));
        };
        let (chart, omission) = remote_chart(source, name, version);
        self.release.omissions.extend(omission);
        chart
    }

    fn local_chart(&mut self, folder: &str) -> Result<Chart, Diagnostic> {
        let checkout = &self.repository.checkout;
        if checkout.confined(folder)?.is_file() {
            self.release.inputs.push(folder.to_owned());
            return Ok(Chart::Folder(from_stack(folder)));
        }
        let description = checkout.documents(&names::join(folder, CHART))?;
        let files = checkout.files_in(folder)?;
        for file in &files {
            checkout.confined(file)?;
        }
        self.release.inputs.extend(files);
        let has_dependencies = description
            .iter()
            .any(|chart| chart["dependencies"].get(0).is_some());
        if has_dependencies && !checkout.on_disk(folder).join("charts").exists() {
            let omission = Diagnostic::new("its chart's dependencies are not in the checkout");
            let remedy = format!(
                "in the stack, run: helm dependency build {}",
                from_stack(folder)
            );
            self.release.omissions.push(omission.with_remedy(remedy));
        }
        Ok(Chart::Folder(from_stack(folder)))
    }

    /// Takes the values in Flux's order: whole files, then `values`, then single values.
    fn take_values(&mut self) {
        let (files, singles): (Vec<_>, Vec<_>) = self
            .spec
            .list("/valuesFrom")
            .into_iter()
            .partition(|entry| text_at(entry, "/targetPath").is_empty());
        for entry in &files {
            self.take_values_from(entry);
        }
        self.spec.take("/values");
        let inline = &self.resource.written["spec"]["values"];
        if self.resource.is_encrypted() {
            self.ask_for_values("values", "the HelmRelease is encrypted".into());
        } else if inline.as_object().is_some_and(|values| !values.is_empty()) {
            self.release.uses.note(inline);
            self.values.add_text("values", self.values_text(inline));
        }
        for entry in &singles {
            self.take_values_from(entry);
        }
    }

    fn take_values_from(&mut self, entry: &Value) {
        let reference = self.resource.referent(entry);
        let key = entry["valuesKey"].as_str().unwrap_or("values.yaml");
        let target = text_at(entry, "/targetPath");
        let stem = format!("values-{}", reference.name);
        let source = find(&self.repository.resources, &reference);
        let Some((source, bytes)) =
            source.and_then(|source| Some((source, entries(self.version_of(source)).remove(key)?)))
        else {
            let why = format!("the repository has no {reference} with the key {key}");
            if entry["optional"] == true {
                let omission = Diagnostic::new(format!("{why}, which is optional"));
                self.release
                    .omissions
                    .push(omission.with_remedy("if the cluster has it, add its values"));
            } else {
                self.ask_for_values(&stem, why);
            }
            return;
        };
        let is_encrypted_file = SopsFormat::detect(key, &bytes).is_some();
        if is_encrypted_file && target.is_empty() {
            return self.values.add_encrypted(&stem, bytes);
        }
        if is_encrypted_file || source.is_encrypted() {
            let what = if target.is_empty() {
                "its values".into()
            } else {
                format!("the value of {target}")
            };
            let why = format!(
                "only the key to {} can get {what} out of {reference}",
                source.file.display()
            );
            return self.ask_for_values(&stem, why);
        }
        let Ok(mut text) = decode(bytes) else {
            return self.ask_for_values(&stem, format!("{key} of {reference} is not text"));
        };
        if self.repository.substitution_of(source).is_some() {
            self.release.uses.note_text(&text);
        } else if self.repository.substitution_of(self.resource).is_some() {
            text = text.replace("${", "$${");
        }
        if target.is_empty() {
            return self.values.add_text(&stem, text);
        }
        let unquoted = ['\'', '"']
            .into_iter()
            .find_map(|quote| text.strip_prefix(quote)?.strip_suffix(quote));
        let value = match unquoted {
            _ if entry["literal"] == true => json!(text),
            Some(unquoted) => json!(unquoted),
            None => typed(&text),
        };
        if self.values.set(target, value).is_none() {
            self.ask_for_values(&stem, format!("the targetPath {target} cannot be read"));
        }
    }

    /// Variables stay variables only where this stack will have the same ones.
    fn version_of<'s>(&self, source: &'s Resource) -> &'s Value {
        let is_alike = source.unit == self.resource.unit
            && self.repository.substitution_of(self.resource).is_some();
        if is_alike {
            &source.written
        } else {
            &source.value
        }
    }

    /// The values as YAML. Flux expands variables in YAML text, where `replicas: ${N}` gives a number. That needs it
    /// unquoted.
    fn values_text(&self, values: &Value) -> String {
        if self.repository.substitution_of(self.resource).is_none() {
            return to_yaml(values);
        }
        let mut marked = values.clone();
        let mut variables = Vec::new();
        mark_lone_variables(&mut marked, &mut variables);
        let unmark = |text: String, variable: &String| text.replace(&marker(variable), variable);
        variables.iter().fold(to_yaml(&marked), unmark)
    }

    fn ask_for_values(&mut self, stem: &str, why: String) {
        let file = self.values.add_missing(stem);
        let remedy = format!(
            "put them in the stack as {file}, encrypted with SOPS if secret; until then the stack fails"
        );
        let omission = Diagnostic::new(format!("values are missing: {why}")).with_remedy(remedy);
        self.release.omissions.push(omission);
    }

    fn take_patches(&mut self) {
        let mut patches = Vec::new();
        let written = self.resource.written["spec"]["postRenderers"].as_array();
        self.spec.take("/postRenderers");
        for renderer in written.into_iter().flatten() {
            let mut spec =
                Fields::of_spec(&json!({"spec": {"postRenderers": renderer["kustomize"]}}));
            patches.extend(spec.list("/postRenderers/patches"));
            self.release.omissions.extend(spec.omission());
        }
        let labels = self.spec.map("/commonMetadata/labels");
        patches.extend(metadata_patch(
            labels,
            self.spec.map("/commonMetadata/annotations"),
        ));
        let patches = Value::from(patches);
        self.release.uses.note(&patches);
        self.release.draft.set(&["helm", "patches"], patches);
    }

    fn take_life_cycle(&mut self) {
        let spec = &mut self.spec;
        let draft = &mut self.release.draft;
        draft.set(&["healthTimeout"], spec.text("/timeout"));
        draft.set(
            &["helm", "createNamespace"],
            spec.flag("/install/createNamespace"),
        );
        let disabled = [
            spec.flag("/install/disableWait"),
            spec.flag("/upgrade/disableWait"),
        ];
        if disabled.contains(&Some(true)) {
            draft.set(&["helm", "wait"], false);
        }
        let retries = spec
            .text("/upgrade/remediation/retries")
            .is_some_and(|retries| retries != "0");
        if spec
            .flag("/upgrade/remediation/remediateLastFailure")
            .unwrap_or(retries)
        {
            draft.set(&["rollback"], true);
        }
        spec.ignore_if("/upgrade/remediation/strategy", &["rollback"]);
        draft.set(&["helm", "crds"], take_crd_policy(spec));
        spec.ignore_if("/driftDetection/mode", &["enabled"]);
        // trueup always tries again, and prunes by its own rules. `order` reads the dependencies.
        spec.ignore(&[
            "/interval",
            "/maxHistory",
            "/persistentClient",
            "/dependsOn",
            "/suspend",
            "/waitStrategy",
            "/install/remediation",
            "/install/strategy",
            "/install/replace",
            "/install/serverSideApply",
            "/upgrade/strategy",
            "/upgrade/cleanupOnFail",
            "/upgrade/serverSideApply",
            "/rollback/cleanupOnFail",
            "/uninstall",
        ]);
    }
}

/// The policy for CRDs, or `None` for our default. Flux has one policy for an install, `Create` unless set, and one for
/// an upgrade, `Skip` unless set. A field that our single policy does not cover is left, and so is reported.
fn take_crd_policy(spec: &mut Fields) -> Option<&'static str> {
    const INSTALL: &str = "/install/crds";
    const UPGRADE: &str = "/upgrade/crds";
    let upgrade = spec.text(UPGRADE);
    match upgrade.as_deref() {
        Some("CreateReplace") => {
            spec.ignore_if(INSTALL, &["Create", "CreateReplace"]);
            Some("replace")
        }
        Some("Create") => {
            spec.ignore_if(INSTALL, &["Create"]);
            None
        }
        _ if spec.ignore_if(INSTALL, &["Skip"]) => Some("skip"),
        _ if spec.ignore_if(INSTALL, &["Create"]) => None,
        _ => (spec.flag("/install/skipCRDs") == Some(true)).then_some("skip"),
    }
}

fn mark_lone_variables(value: &mut Value, variables: &mut Vec<String>) {
    match value {
        Value::String(text) if is_one_variable(text) && !text.contains([' ', '\n', '\t']) => {
            let marker = marker(text);
            variables.push(std::mem::replace(text, marker));
        }
        Value::Array(items) => {
            for item in items {
                mark_lone_variables(item, variables);
            }
        }
        Value::Object(entries) => {
            for value in entries.values_mut() {
                mark_lone_variables(value, variables);
            }
        }
        _ => {}
    }
}

/// A word that needs no quotes, and is in no other value.
fn marker(variable: &str) -> String {
    format!("variable{}", hex::encode(Checksum::of(variable).0))
}

/// A release's name as Flux shortens it, so that the installed release is found.
fn shortened(name: String) -> String {
    if name.len() <= LONGEST_NAME {
        return name;
    }
    let start: String = name.chars().take(40).collect();
    format!("{start}-{}", hex::encode(&Checksum::of(&name).0[..6]))
}
