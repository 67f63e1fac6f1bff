//! Stacks rendered with `helm template`.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::{fs, io};

use super::folder::{FolderRender, StackFolder};
use super::helm_hooks::Hooks;
use crate::object::text::{Reader, decode};
use crate::object::{Checksum, Diagnostic};
use crate::programs::Tool;
use crate::render::cache::ProgramOutput;
use crate::render::ciphertext::{self, AllowedCiphertext};
use crate::render::context::ClusterAccess;
use crate::render::decrypt;
use crate::render::error::RenderError;
use crate::render::files::{PathKind, ReadFailure, StackFiles, WalkEntry, lists};
use crate::render::input::{Input, InputKind, VALUES_FOLDER};
use crate::render::job::RenderJob;
use crate::render::names::{self, CHART, SETTINGS, SKIP, SUMS};
use crate::render::options::ManifestText;
use crate::render::recipe::Recipe;
use crate::render::rendered::Rendered;
use crate::render::spec::RenderSpec;
use crate::render::stage::Stage;

// Places on the stage.
const FOLDER: &str = "chart";
const ARCHIVE: &str = "chart.tgz";
const INLINE_VALUES: &str = "values/inline.json";

struct HelmRecipe {
    release: String,
    /// `FOLDER` or `ARCHIVE`.
    chart: &'static str,
    /// On the stage.
    values_files: Vec<String>,
    /// JSON.
    inline_values: String,
    stack_folder: String,
}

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
    let mut gatherer = ChartGatherer {
        folder: folder.path,
        source: &source,
        files,
        inputs: Vec::new(),
        skip: None,
    };
    let chart = gatherer.add_chart(settings.chart.as_deref().unwrap_or("."))?;
    let mut values_files = Vec::new();
    for (index, named) in settings.values_files.iter().enumerate() {
        values_files.push(gatherer.add_values_file(index, named)?);
    }
    let ChartGatherer { inputs, skip, .. } = gatherer;
    if let Some(skip) = skip {
        return Ok(Some(FolderRender::Frozen { skip }));
    }
    let recipe = HelmRecipe {
        release: settings.release.unwrap_or_else(|| folder.name.into()),
        chart,
        values_files,
        inline_values: serde_json::Value::from(settings.values).to_string(),
        stack_folder: folder.path.into(),
    };
    let spec = RenderSpec {
        program: "helm",
        source: source.into(),
        key: recipe.key(&folder.options.namespace, &inputs),
        inputs,
        options: folder.options.clone(),
        warnings: Vec::new(),
    };
    Ok(Some(FolderRender::Job(Arc::new(RenderJob::new(
        spec, recipe,
    )))))
}

struct ChartGatherer<'a> {
    folder: &'a str,
    source: &'a str,
    files: &'a mut dyn StackFiles,
    inputs: Vec<Input>,
    skip: Option<String>,
}

impl ChartGatherer<'_> {
    /// Returns its place on the stage.
    fn add_chart(&mut self, named: &str) -> Result<&'static str, ReadFailure> {
        let (path, kind) = self.find(named)?;
        if matches!(kind, PathKind::Folder { .. }) {
            self.add_chart_folder(&path)?;
            return Ok(FOLDER);
        }
        let file = self.files.load(&path)?;
        self.inputs
            .push(Input::new(&path, ARCHIVE.into(), InputKind::Archive, &file));
        Ok(ARCHIVE)
    }

    fn add_chart_folder(&mut self, chart: &str) -> Result<(), ReadFailure> {
        for (path, entry) in self.files.walk(chart) {
            match entry {
                WalkEntry::Frozen => self.skip = Some(path + SKIP),
                WalkEntry::Unreadable(failure) => return Err(failure),
                WalkEntry::File => self.add_chart_file(chart, &path)?,
            }
        }
        Ok(())
    }

    fn add_chart_file(&mut self, chart: &str, path: &str) -> Result<(), ReadFailure> {
        let inner = names::below(path, chart).unwrap_or_default();
        if [SETTINGS, SUMS].contains(&inner) {
            return Ok(());
        }
        let file = self.files.load(path)?;
        let staged = names::join(FOLDER, inner);
        let mut input = Input::new(path, staged, InputKind::in_chart(inner), &file);
        let is_template = inner
            .split('/')
            .any(|part| part == "templates" || part == "crds");
        // Other encrypted files may be the values of other sites, under keys that this node lacks.
        if !is_template && inner != "values.yaml" {
            input.encrypted = None;
        }
        self.inputs.push(input);
        Ok(())
    }

    /// Returns its place on the stage.
    fn add_values_file(&mut self, index: usize, named: &str) -> Result<String, ReadFailure> {
        let (path, _) = self.find(named)?;
        let file = self.files.load(&path)?;
        let staged = format!("{VALUES_FOLDER}{index}/{}", names::split(&path).1);
        self.inputs
            .push(Input::new(&path, staged.clone(), InputKind::Values, &file));
        Ok(staged)
    }

    /// A path that `trueup.yaml` names.
    fn find(&mut self, named: &str) -> Result<(String, PathKind), ReadFailure> {
        let path = resolve_named(self.folder, named);
        let skip = [&path, SKIP].concat();
        if let Some(way) = names::below(&skip, self.folder)
            && self.files.track(self.folder, way, &skip) != PathKind::Absent
        {
            self.skip = Some(skip);
        }
        match self.files.track(self.folder, named, &path) {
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

/// If the stack's folder is a link, `..` leads from its target, as it does in a shell.
fn resolve_named(folder: &str, named: &str) -> String {
    if named.split('/').any(|part| part == "..")
        && let Ok(real) = fs::canonicalize(folder)
        && let Some(real) = real.to_str()
    {
        return names::resolve(real, named);
    }
    names::resolve(folder, named)
}

impl HelmRecipe {
    fn key(&self, namespace: &str, inputs: &[Input]) -> Checksum {
        let mut parts = vec![
            self.release.as_bytes(),
            namespace.as_bytes(),
            self.inline_values.as_bytes(),
        ];
        for input in inputs {
            parts.extend([input.staged.as_bytes(), &input.digest.0]);
        }
        Checksum::of_parts(parts)
    }

    fn command(&self, stage: &Stage) -> Result<Command, RenderError> {
        let mut command = stage.command(Tool::Helm)?;
        command
            .args(["template", "--include-crds"])
            .args(["--namespace", &stage.spec.options.namespace]);
        for file in &self.values_files {
            command.args(["--values", file]);
        }
        command.args(["--values", INLINE_VALUES]);
        if stage.context.cluster == ClusterAccess::Up {
            // Helm need not validate: our own dry run tells an invalid object from a transient error.
            command.args([
                "--dry-run=server",
                "--take-ownership",
                "--disable-openapi-validation",
            ]);
            crate::render::kubeconfig::pass_to(&mut command, stage);
        }
        for api in &stage.context.config.assumed_apis {
            command.args(["--api-versions", api]);
        }
        command
            .arg(format!("--name-template={}", self.release))
            .arg(stage.path(self.chart));
        Ok(command)
    }
}

impl Recipe for HelmRecipe {
    fn uses_cluster(&self) -> bool {
        true
    }

    fn run(&self, stage: &Stage) -> Result<String, RenderError> {
        decrypt::copy_inputs(stage)?;
        stage.write(INLINE_VALUES, self.inline_values.as_bytes())?;
        let mut command = self.command(stage)?;
        let mut ended = stage.run(&mut command)?;
        if ended.status.success() {
            return stage.text(ended.stdout);
        }
        // The cluster lacks a CRD, which may come from this very chart. With `--output-dir`, helm does not look
        // up the kinds of what it rendered.
        if ended.said().contains("resource mapping not found") {
            let folder = stage.path("rendered");
            ended = stage.run(command.arg("--output-dir").arg(&folder))?;
            if ended.status.success() {
                let mut text = Vec::new();
                concatenate(&folder, &mut text).map_err(|error| stage.io_error(error))?;
                return stage.text(text);
            }
        }
        let stderr = ended.said();
        if stderr.contains("failed to parse") || stderr.contains("cannot load values.yaml") {
            let errors = syntax_errors_in_values(stage);
            if !errors.is_empty() {
                return Err(RenderError::Permanent(errors));
            }
        }
        let error = placed_error(stage.spec, &stage.redacted_stderr(&ended));
        // What `lookup` finds in the cluster may change with no edit.
        Err(match stage.context.cluster {
            ClusterAccess::Up => RenderError::Transient(error),
            ClusterAccess::Down | ClusterAccess::Unused => RenderError::permanent(error),
        })
    }

    /// Helm heads each template's output with a `# Source:` comment, which gives its objects their origin.
    fn objects(&self, spec: &RenderSpec, output: &ProgramOutput) -> Rendered {
        let mut rendered = Rendered::default();
        let mut hooks = Hooks::new(spec.key, &output.text);
        let text = ["\n", &output.text].concat();
        for (index, part) in text.split("\n---\n# Source: ").enumerate() {
            let (name, body) = match index {
                0 => ("", part),
                _ => part.split_once('\n').unwrap_or((part, "")),
            };
            let template =
                file_of(spec, name).filter(|path| names::below(path, &self.stack_folder).is_some());
            let source = template.map_or(spec.source.clone(), Arc::from);
            let is_in_crds =
                name.split('/').any(|part| part == "crds") && !name.contains("/templates/");
            let manifests = ManifestText {
                text: &[body, "\n"].concat(),
                source: &source,
                secret: output.secret,
            };
            rendered.add(&spec.options.read(manifests, |object| {
                if is_in_crds {
                    hooks.place_crd(object);
                }
                hooks.place(object, &source)
            }));
        }
        rendered.warnings.extend(hooks.into_warnings());
        rendered.without_lines()
    }

    /// A chart may ship an encrypted file for its program to decrypt, but its values must have been decrypted.
    fn allowed_ciphertext(&self, spec: &RenderSpec) -> AllowedCiphertext {
        let values = ciphertext::input_texts(spec, &[InputKind::Values]);
        AllowedCiphertext::AllBut(values.flat_map(|text| ciphertext::in_text(&text)).collect())
    }
}

/// Placed in the template that helm names first, as `CHART/templates/a.yaml:3:14`.
fn placed_error(spec: &RenderSpec, stderr: &str) -> Diagnostic {
    let message = format!("helm: {stderr}");
    for word in stderr.split([' ', '(', ')', '"']) {
        let mut parts = word.split(':');
        let Some(file) = file_of(spec, parts.next().unwrap_or_default()) else {
            continue;
        };
        let mut numbers = parts.map(|part| part.parse::<u32>().ok());
        return Diagnostic {
            line: numbers.next().flatten(),
            column: numbers.next().flatten().map(|from_0| from_0 + 1),
            ..Diagnostic::new(message).in_file(file)
        };
    }
    spec.error(message)
}

/// Helm's name for a file starts with that of the chart.
fn file_of<'s>(spec: &'s RenderSpec, name: &str) -> Option<&'s str> {
    let staged = names::join(FOLDER, name.split_once('/')?.1);
    let input = spec.inputs.iter().find(|input| input.staged == staged)?;
    Some(&input.path)
}

/// Our reader gives the real file and the place of a mistake in the values, and quotes none of them.
fn syntax_errors_in_values(stage: &Stage) -> Vec<Diagnostic> {
    let mut errors = Vec::new();
    for input in &stage.spec.inputs {
        if input.kind != InputKind::Values {
            continue;
        }
        let reader = Reader {
            secret: input.encrypted.is_some(),
            ..Reader::new(&*input.path, "")
        };
        match decode(fs::read(stage.path(&input.staged)).unwrap_or_default()) {
            Ok(text) => errors.extend(reader.values(&text).err().unwrap_or_default()),
            Err(error) => errors.push(error.in_file(&input.path)),
        }
    }
    errors
}

fn concatenate(path: &Path, text: &mut Vec<u8>) -> io::Result<()> {
    if !path.is_dir() {
        text.extend(fs::read(path)?);
        return Ok(());
    }
    let mut paths = BTreeSet::new();
    for entry in fs::read_dir(path)? {
        paths.insert(entry?.path());
    }
    for path in paths {
        concatenate(&path, text)?;
    }
    Ok(())
}
