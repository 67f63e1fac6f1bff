//! A HelmRelease, as a Helm stack.

use serde_json::{Value, json};

use super::kustomization::{from_stack, metadata_patch};
use super::release_values::ReleaseValues;
use super::repository::Repository;
use super::resource::{Reference, Resource, find};
use super::sources::remote_chart;
use super::substitution::Uses;
use crate::diagnostic::Diagnostic;
use crate::import::chart::Chart;
use crate::import::draft::Draft;
use crate::import::fields::Fields;
use crate::import::output::FileContent;
use crate::import::values::merge;
use crate::object::text::to_yaml;
use crate::object::{Checksum, keys};
use crate::render::names::{self, CHART};

/// A chart's own values.
const DEFAULTS: &str = "values.yaml";
/// The folder of a stack that has its own copy of a chart.
const OWN_CHART: &str = "chart";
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
    values: ReleaseValues<'a>,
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
        values: ReleaseValues::new(repository, resource),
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
    converter.spec.take("/values");
    converter.values.take(&converter.spec.list("/valuesFrom"));
    converter.take_patches();
    converter.take_life_cycle();
    let Converter {
        spec,
        values,
        mut release,
        ..
    } = converter;
    if values.has_variables {
        release.draft.set(&["substitute"], "flux");
    }
    values.values.add_to(&mut release.draft);
    release.uses = values.uses;
    release.omissions.extend(values.omissions);
    release
        .omissions
        .extend(resource.place_all(spec.omissions()));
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
        let version = spec.text("/version");
        let mut files: Vec<String> = Vec::from_iter(spec.text("/valuesFile"));
        let listed = spec.list("/valuesFiles");
        files.extend(listed.iter().filter_map(Value::as_str).map(str::to_owned));
        let may_be_missing = spec.flag("/ignoreMissingValuesFiles") == Some(true);
        spec.ignore(&["/interval", "/reconcileStrategy"]);
        let field = if owner.is_release() {
            "spec.chart.spec"
        } else {
            "spec"
        };
        let omissions = owner.place_all(spec.omissions_below(field));
        self.release.omissions.extend(omissions);

        let checkout = &self.repository.checkout;
        let folder = self.path_in_checkout(&source, &name);
        let folder = folder.filter(|folder| checkout.on_disk(folder).is_dir());
        if let Some(folder) = folder.filter(|_| !files.is_empty()) {
            let mut paths: Vec<_> = files
                .iter()
                .filter_map(|it| self.path_in_checkout(&source, it))
                .collect();
            paths.retain(|path| !may_be_missing || checkout.on_disk(path).exists());
            let chart = self.chart_with_defaults(&folder, &paths);
            return chart.unwrap_or_else(|error| Chart::Missing(error.to_string()));
        }
        self.ask_for_chart_values(&files);
        self.chart_in(&source, name, version)
    }

    /// Flux's `valuesFiles` take the place of the chart's `values.yaml`, so the stack gets a copy of the chart.
    fn chart_with_defaults(&mut self, folder: &str, paths: &[String]) -> Result<Chart, Diagnostic> {
        if paths.is_empty() || paths == [names::join(folder, DEFAULTS)] {
            return self.local_chart(folder);
        }
        let checkout = &self.repository.checkout;
        let mut defaults = json!({});
        for path in paths {
            for document in checkout.documents(path)? {
                merge(&mut defaults, document);
            }
        }
        for file in self.files_of_chart(folder, OWN_CHART)? {
            let inner = names::below(&file, folder).unwrap_or_default();
            let copy = FileContent::CopyOf(checkout.on_disk(&file));
            self.release
                .draft
                .add_file(&format!("{OWN_CHART}/{inner}"), copy);
        }
        let place = format!("{OWN_CHART}/{DEFAULTS}");
        self.release.draft.add_file(&place, to_yaml(&defaults));
        Ok(Chart::Folder(OWN_CHART.into()))
    }

    /// The `valuesFiles` of a packed chart lie inside it.
    fn ask_for_chart_values(&mut self, files: &[String]) {
        let is_defaults = |file: &String| names::resolve("/", file) == names::join("/", DEFAULTS);
        for file in files.iter().filter(|file| !is_defaults(file)) {
            let why = format!("the values file {file} is not in the checkout");
            self.values
                .ask_for("values-chart", self.values.reading(false), why);
        }
        if !files.is_empty() && !files.iter().any(is_defaults) {
            let omission = Diagnostic::new(
                "under Flux its valuesFiles replace the chart's values.yaml, and here they are laid over it",
            );
            let omission = omission.with_remedy("set each default that they leave out to null");
            let placed = self
                .resource
                .place_at("spec.chart.spec.valuesFiles", omission);
            self.release.omissions.push(placed);
        }
    }

    fn path_in_checkout(&self, source: &Reference, path: &str) -> Option<String> {
        let is_archive = source.kind == "HelmRepository" || source.kind == "OCIRepository";
        let found = || self.repository.sources().path_in_checkout(source, path);
        (!is_archive).then(found).flatten()
    }

    fn chart_in(&mut self, source: &Reference, name: String, version: Option<String>) -> Chart {
        if let Some(folder) = self.path_in_checkout(source, &name) {
            return self
                .local_chart(&folder)
                .unwrap_or_else(|error| Chart::Missing(error.to_string()));
        }
        let Some(source) = find(&self.repository.resources, source) else {
            return Chart::Missing(format!("{source} is not in the repository"));
        };
        if source.kind() == "GitRepository" {
            let source = self.repository.sources().describe(&source.reference());
            return Chart::Missing(format!("it is in {source}"));
        }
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
        let files = self.files_of_chart(folder, &from_stack(folder))?;
        self.release.inputs.extend(files);
        Ok(Chart::Folder(from_stack(folder)))
    }

    /// `copy` is the way from the stack to where the files go.
    fn files_of_chart(&mut self, folder: &str, copy: &str) -> Result<Vec<String>, Diagnostic> {
        let checkout = &self.repository.checkout;
        let description = checkout.documents(&names::join(folder, CHART))?;
        let files = checkout.files_in(folder)?;
        for file in &files {
            checkout.confined(file)?;
        }
        let has_dependencies = description
            .iter()
            .any(|chart| chart["dependencies"].get(0).is_some());
        if has_dependencies && !checkout.on_disk(folder).join("charts").exists() {
            let omission = Diagnostic::new("its chart's dependencies are not in the checkout");
            let remedy = format!("in the stack, run: helm dependency build {copy}");
            self.release.omissions.push(omission.with_remedy(remedy));
        }
        Ok(files)
    }

    fn take_patches(&mut self) {
        let mut patches = Vec::new();
        let written = self.resource.written["spec"]["postRenderers"].as_array();
        self.spec.take("/postRenderers");
        for renderer in written.into_iter().flatten() {
            let mut spec = Fields::of_spec(&json!({"spec": renderer["kustomize"]}));
            patches.extend(spec.list("/patches"));
            let omissions = spec.omissions_below("spec.postRenderers");
            self.release
                .omissions
                .extend(self.resource.place_all(omissions));
        }
        if self.repository.substitution_of(self.resource).is_some() {
            let text = json!(patches).to_string();
            self.values.uses.note(&text, &self.resource.file);
        } else {
            patches = patches
                .into_iter()
                .map(|it| self.values.in_settings(it))
                .collect();
        }
        let labels = self.spec.map("/commonMetadata/labels");
        let common = metadata_patch(labels, self.spec.map("/commonMetadata/annotations"));
        patches.extend(common.map(|patch| self.values.in_settings(patch)));
        patches.extend(self.protection());
        self.release.draft.set(&["helm", "patches"], patches);
    }

    /// The patch for a release that Flux leaves alone when its file goes.
    fn protection(&mut self) -> Option<Value> {
        let is_pruned = self.repository.unit(self.resource.unit).prunes
            && !self.resource.disables("kustomize.toolkit.fluxcd.io/prune");
        if is_pruned {
            return None;
        }
        let omission = Diagnostic::new(
            "Flux does not prune this release, so its objects get `trueup/prune: \"false\"`, and also stay when an upgrade drops them",
        );
        let remedy = "delete those by hand, or remove that patch from `helm.patches`";
        self.release.omissions.push(omission.with_remedy(remedy));
        let annotations = [(keys::PRUNE.to_owned(), json!("false"))];
        let mut patch = metadata_patch(Default::default(), annotations.into_iter().collect())?;
        // A hook has to be deleted before it can run again.
        patch["target"]["annotationSelector"] = format!("!{}", keys::HELM_HOOK).into();
        Some(patch)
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
        let unchecked = [
            spec.flag("/install/disableSchemaValidation"),
            spec.flag("/upgrade/disableSchemaValidation"),
        ];
        if unchecked.contains(&Some(true)) {
            draft.set(&["helm", "skipSchemaValidation"], true);
        }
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

/// A release's name as Flux shortens it, so that the installed release is found.
fn shortened(name: String) -> String {
    // How long a withheld variable makes it shows only on the box, where Helm refuses a name that is too long.
    if name.len() <= LONGEST_NAME || name.contains("${") {
        return name;
    }
    let start: String = name.chars().take(40).collect();
    format!("{start}-{}", hex::encode(&Checksum::of(&name).0[..6]))
}
