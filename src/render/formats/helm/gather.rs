//! Finds a chart's inputs.

use std::sync::Arc;

use super::chart_files::{HELM_IGNORE, HelmIgnore, is_hidden, is_stray, mentions_files};
use super::format_1::KeyParts;
use super::staged::{ARCHIVE, FOLDER, StagedChart};
use super::{patches, values};
use crate::diagnostic::Diagnostic;
use crate::object::Checksum;
use crate::object::text::{Reader, decode_lossy};
use crate::render::files::{FileContent, PathKind, ReadFailure, StackFiles, WalkEntry, lists};
use crate::render::formats::folder::{FolderRender, StackFolder};
use crate::render::input::{Input, InputKind, VALUES_FOLDER};
use crate::render::job::RenderJob;
use crate::render::names::{self, CHART, SETTINGS, SKIP, SUMS};
use crate::render::options::HelmSettings;
use crate::render::spec::RenderSpec;

/// Takes a folder that has a `Chart.yaml`, or `helm` in its settings.
pub fn gather(
    folder: &StackFolder,
    files: &mut dyn StackFiles,
) -> Result<Option<FolderRender>, ReadFailure> {
    let source = if folder.options.helm.is_some() {
        names::join(folder.path, SETTINGS)
    } else if lists(folder.listing, CHART)? {
        names::join(folder.path, CHART)
    } else {
        return Ok(None);
    };
    let settings = folder.options.helm.clone().unwrap_or_default();
    let release = settings.release.as_deref().unwrap_or(folder.name);
    let inline_values = serde_json::Value::from(settings.values.clone()).to_string();
    let start =
        [release, &folder.options.namespace, &inline_values].map(|part| part.as_bytes().to_vec());
    let mut gatherer = ChartGatherer {
        folder,
        source: &source,
        files,
        inputs: Vec::new(),
        key: start.to_vec(),
        format_1: KeyParts(start.to_vec()),
        expanded: Vec::new(),
        uses_files: mentions_files(inline_values.as_bytes())
            || mentions_files(serde_json::json!(settings.set).to_string().as_bytes()),
        skip: None,
    };
    let (chart_path, kind) = gatherer.find(settings.chart.as_deref().unwrap_or("."))?;
    let is_packed = !matches!(kind, PathKind::Folder { .. });
    let values_files = if is_packed {
        gatherer.add_archive(&chart_path)?;
        gatherer.add_values_files(&settings)?
    } else {
        let ignore = gatherer.read_helm_ignore(&chart_path)?;
        gatherer.add_chart_folder(&chart_path, &ignore)?;
        let values_files = gatherer.add_values_files(&settings)?;
        gatherer.add_hidden_files(&chart_path, &ignore)?;
        values_files
    };
    gatherer.add_patches(&settings)?;
    if !settings.set.is_empty() {
        let set = serde_json::json!({"set": settings.set});
        gatherer.key.push(set.to_string().into());
    }
    if let Some(skip) = gatherer.skip {
        return Ok(Some(FolderRender::Frozen { skip }));
    }
    // With no `.Files`, a chart's logo is staged and never read.
    for input in &mut gatherer.inputs {
        let is_only_a_file = matches!(input.kind, InputKind::Data | InputKind::Description);
        input.is_lfs_pointer &= gatherer.uses_files || !is_only_a_file;
    }
    let warnings = gatherer.unused_manifests(&chart_path);
    let recipe = StagedChart {
        release: release.into(),
        chart: if is_packed { ARCHIVE } else { FOLDER },
        values_files,
        expanded: gatherer.expanded,
        inline_values,
        stack_folder: folder.path.into(),
        format_1: (settings.patches.is_empty() && settings.set.is_empty())
            .then(|| gatherer.format_1.key()),
    };
    let spec = RenderSpec {
        program: "helm",
        key: Checksum::of_parts(&gatherer.key),
        inputs: gatherer.inputs,
        source: source.into(),
        options: folder.options.clone(),
        warnings,
    };
    Ok(Some(FolderRender::Job(Arc::new(RenderJob::new(
        spec, recipe,
    )))))
}

struct ChartGatherer<'a> {
    folder: &'a StackFolder<'a>,
    source: &'a str,
    files: &'a mut dyn StackFiles,
    inputs: Vec<Input>,
    /// The parts of the job's key.
    key: Vec<Vec<u8>>,
    format_1: KeyParts,
    /// The values files whose variables are to be expanded, on the stage.
    expanded: Vec<String>,
    uses_files: bool,
    skip: Option<String>,
}

impl ChartGatherer<'_> {
    fn add_archive(&mut self, path: &str) -> Result<(), ReadFailure> {
        let file = self.files.load(path)?;
        self.format_1.add_file(ARCHIVE, &file);
        self.add(
            Input::new(path, ARCHIVE.into(), InputKind::Archive, &file),
            &file,
        );
        Ok(())
    }

    fn read_helm_ignore(&mut self, chart: &str) -> Result<HelmIgnore, ReadFailure> {
        let path = names::join(chart, HELM_IGNORE);
        if self.files.track(chart, HELM_IGNORE, &path) != PathKind::File {
            return Ok(HelmIgnore::parse(""));
        }
        Ok(HelmIgnore::parse(&decode_lossy(
            &self.files.load(&path)?.bytes,
        )))
    }

    fn add_chart_folder(&mut self, chart: &str, ignore: &HelmIgnore) -> Result<(), ReadFailure> {
        for (path, entry) in self
            .files
            .walk(chart, &|path, _| is_hidden(names::split(path).1))
        {
            let inner = names::below(&path, chart).unwrap_or_default();
            let staged = names::join(FOLDER, inner);
            match entry {
                WalkEntry::Frozen => self.skip = Some(path + SKIP),
                _ if [SETTINGS, SUMS].contains(&inner) => {}
                _ if !inner.is_empty() && ignore.covers(inner, false) => {
                    if let Ok(file) = self.files.load(&path) {
                        self.format_1.add_file(&staged, &file);
                    }
                }
                WalkEntry::Unreadable(failure) => return Err(failure),
                WalkEntry::File => {
                    let file = self.files.load(&path)?;
                    self.format_1.add_file(&staged, &file);
                    let input = chart_input(&path, inner, &file);
                    // The values of a chart from elsewhere are upstream's, and may hold a shell's `${…}`.
                    if inner == "values.yaml" && chart == self.folder.path {
                        self.note_variables(&input, &file)?;
                    }
                    self.add(input, &file);
                }
            }
        }
        Ok(())
    }

    fn add_hidden_files(&mut self, chart: &str, ignore: &HelmIgnore) -> Result<(), ReadFailure> {
        if !self.uses_files {
            return Ok(());
        }
        let is_left_out = |path: &str, is_folder| {
            let inner = names::below(path, chart).unwrap_or_default();
            is_stray(inner) || ignore.covers(inner, is_folder)
        };
        for (path, entry) in self.files.walk(chart, &is_left_out) {
            let inner = names::below(&path, chart).unwrap_or_default();
            match entry {
                _ if !is_hidden(inner) => {}
                WalkEntry::Frozen => self.skip = Some(path + SKIP),
                WalkEntry::Unreadable(failure) => return Err(failure),
                WalkEntry::File => {
                    // A folder's watch passes over hidden names.
                    self.files.track(chart, inner, &path);
                    let file = self.files.load(&path)?;
                    self.add(chart_input(&path, inner, &file), &file);
                }
            }
        }
        Ok(())
    }

    /// Returns their places on the stage.
    fn add_values_files(&mut self, settings: &HelmSettings) -> Result<Vec<String>, ReadFailure> {
        let mut places = Vec::new();
        for (index, named) in settings.values_files.iter().enumerate() {
            let (path, _) = self.find(named)?;
            let file = self.files.load(&path)?;
            let staged = format!("{VALUES_FOLDER}{index}/{}", names::split(&path).1);
            self.format_1.add_file(&staged, &file);
            let input = Input::new(&path, staged.clone(), InputKind::Values, &file);
            self.note_variables(&input, &file)?;
            self.add(input, &file);
            places.push(staged);
        }
        Ok(places)
    }

    /// The key follows the variables that a values file uses, so that no other variable causes an upgrade.
    fn note_variables(&mut self, input: &Input, file: &FileContent) -> Result<(), ReadFailure> {
        let Some(variables) = self.folder.options.variables_for_values() else {
            return Ok(());
        };
        let used = if input.encrypted.is_some() {
            // Which it uses shows only once it is decrypted.
            Some(Checksum::of_parts(variables.values()))
        } else {
            values::expand(input, file.bytes.clone(), variables)?.map(Checksum::of)
        };
        if let Some(used) = used {
            self.key.push(used.0.into());
            self.format_1.add_variables(used);
            self.expanded.push(input.staged.clone());
        }
        Ok(())
    }

    fn add_patches(&mut self, settings: &HelmSettings) -> Result<(), ReadFailure> {
        for (index, patch) in settings.patches.iter().enumerate() {
            self.key.push(serde_json::json!(patch).to_string().into());
            if let Some(named) = &patch.path {
                let (path, _) = self.find(named)?;
                let file = self.files.load(&path)?;
                self.add(
                    Input::new(&path, patches::staged(index), InputKind::Patch, &file),
                    &file,
                );
            }
        }
        Ok(())
    }

    fn add(&mut self, input: Input, file: &FileContent) {
        if matches!(input.kind, InputKind::Template | InputKind::Values) {
            self.uses_files |= mentions_files(&file.bytes);
        }
        self.key
            .extend([input.staged.as_str().into(), file.digest.0.into()]);
        self.inputs.push(input);
    }

    /// A warning for each manifest in the stack's folder that is no part of the chart's output.
    fn unused_manifests(&mut self, chart: &str) -> Vec<Diagnostic> {
        let is_own_chart = chart == self.folder.path;
        let is_left_out = |path: &str, is_folder: bool| {
            names::is_ignored(names::split(path).1)
                || (is_folder && (is_own_chart || path == chart))
        };
        let mut warnings = Vec::new();
        for (path, entry) in self.files.walk(self.folder.path, &is_left_out) {
            let is_named = |input: &Input| {
                input.path == path && matches!(input.kind, InputKind::Values | InputKind::Patch)
            };
            let may_be_manifest = matches!(entry, WalkEntry::File)
                && names::manifest_stem(&path).is_some()
                && !self.inputs.iter().any(is_named);
            if may_be_manifest
                && self
                    .files
                    .load(&path)
                    .is_ok_and(|file| holds_objects(&file))
            {
                let warning = Diagnostic::new("it is not applied, since a Helm stack is only its chart's output")
                    .in_file(path)
                    .with_remedy("move it to another stack or the chart's templates/; for the release's Namespace, set `helm.createNamespace: true`");
                warnings.push(warning);
            }
        }
        warnings
    }

    /// A path that `trueup.yaml` names.
    fn find(&mut self, named: &str) -> Result<(String, PathKind), ReadFailure> {
        let folder = self.folder.path;
        let path = resolve_named(folder, named);
        let skip = [&path, SKIP].concat();
        if let Some(way) = names::below(&skip, folder)
            && self.files.track(folder, way, &skip) != PathKind::Absent
        {
            self.skip = Some(skip);
        }
        match self.files.track(folder, named, &path) {
            PathKind::Broken(error) => Err((*error).into()),
            PathKind::Absent => {
                let error = Diagnostic::new(format!("`helm` names {named}, which does not exist"))
                    .in_file(self.source)
                    .with_remedy("restore it, or set `helm.repository` for a remote chart");
                Err(error.into())
            }
            kind => Ok((path, kind)),
        }
    }
}

fn chart_input(path: &str, inner: &str, file: &FileContent) -> Input {
    let mut input = Input::new(
        path,
        names::join(FOLDER, inner),
        InputKind::in_chart(inner),
        file,
    );
    let is_template = inner
        .split('/')
        .any(|part| part == "templates" || part == "crds");
    // Other encrypted files may be the values of other sites, under keys that this node lacks.
    if !is_template && inner != "values.yaml" {
        input.encrypted = None;
    }
    input
}

fn holds_objects(file: &FileContent) -> bool {
    let documents = Reader::new("", "").values(&decode_lossy(&file.bytes));
    documents
        .unwrap_or_default()
        .iter()
        .any(|root| root["apiVersion"].is_string() && root["kind"].is_string())
}

/// Resolves a path that `trueup.yaml` names. If the stack's folder is a link, `..` leads from its target, as it does in
/// a shell.
fn resolve_named(folder: &str, named: &str) -> String {
    if named.split('/').any(|part| part == "..")
        && let Ok(real) = std::fs::canonicalize(folder)
        && let Some(real) = real.to_str()
    {
        return names::resolve(real, named);
    }
    names::resolve(folder, named)
}
