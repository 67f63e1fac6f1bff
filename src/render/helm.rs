//! Stacks rendered with `helm template`.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;
use std::{fs, io};

use super::hooks::Hooks;
use super::input::{Input, InputKind};
use super::job::{self, Cluster, Failure, Job, Output};
use super::options::{Options, Yield};
use super::stage::Stage;
use crate::files::names::{self, CHART, SETTINGS, SKIP, SUMS};
use crate::files::{Found, Ignores, Kind, Observer, Unread, Walk};
use crate::object::text::{Reader, decode};
use crate::object::{Checksum, Diagnostic};
use crate::programs::Tool;

const FOLDER: &str = "chart";
const ARCHIVE: &str = "chart.tgz";
/// Where `valuesFiles` go on the stage.
pub const VALUES_FOLDER: &str = "values/";

pub struct Recipe {
    release: String,
    /// `FOLDER` or `ARCHIVE`, on the stage.
    chart: &'static str,
    values_files: Vec<String>,
    /// JSON.
    values: String,
    stack: String,
}

pub fn job(
    name: &str,
    folder: &str,
    options: &Arc<Options>,
    ignores: &Ignores,
    observer: &mut Observer,
) -> Result<Job, Unread> {
    let settings = options.helm.clone().unwrap_or_default();
    let named = settings.chart.as_deref().unwrap_or(".");
    let mut job = Job::new(
        &names::join(
            folder,
            if options.helm.is_some() {
                SETTINGS
            } else {
                CHART
            },
        ),
        options,
    );
    let (path, kind) = find(folder, named, &mut job, observer)?;
    let chart = if matches!(kind, Kind::Folder { .. }) {
        gather_chart(&path, &mut job, ignores.clone(), observer)?;
        FOLDER
    } else {
        job.inputs.push(Input::new(
            &path,
            ARCHIVE.into(),
            InputKind::Archive,
            &observer.load(&path)?,
        ));
        ARCHIVE
    };
    let mut values_files = Vec::new();
    for (index, named) in settings.values_files.iter().enumerate() {
        let (path, _) = find(folder, named, &mut job, observer)?;
        let file = observer.load(&path)?;
        let staged = format!("{VALUES_FOLDER}{index}/{}", names::split(&path).1);
        job.inputs
            .push(Input::new(&path, staged.clone(), InputKind::Values, &file));
        values_files.push(staged);
    }
    let (release, values) = (
        settings.release.unwrap_or_else(|| name.into()),
        serde_json::Value::from(settings.values).to_string(),
    );
    let files = job
        .inputs
        .iter()
        .flat_map(|input| [input.staged.as_bytes(), &input.digest.0]);
    job.key = Checksum::of_parts(
        [&release, &options.namespace, &values]
            .map(String::as_bytes)
            .into_iter()
            .chain(files),
    );
    Ok(Job {
        recipe: job::Recipe::Helm(Recipe {
            release,
            chart,
            values_files,
            values,
            stack: folder.into(),
        }),
        ..job
    })
}

/// A path that `trueup.yaml` names.
fn find(
    folder: &str,
    named: &str,
    job: &mut Job,
    observer: &mut Observer,
) -> Result<(String, Kind), Unread> {
    let leaves = named.split('/').any(|part| part == "..");
    let real = leaves.then(|| fs::canonicalize(folder).ok()).flatten();
    let path = names::resolve(
        real.as_ref()
            .and_then(|real| real.to_str())
            .unwrap_or(folder),
        named,
    );
    let skip = [&path, SKIP].concat();
    if names::below(&skip, folder)
        .is_some_and(|rest| observer.track(folder, rest, &skip) != Kind::Absent)
    {
        job.skip = Some(skip);
    }
    match observer.track(folder, named, &path) {
        Kind::Broken(diagnostic) => Err((*diagnostic).into()),
        Kind::Absent => {
            let remedy = "restore it; charts are not fetched, so use `helm pull` for a remote one";
            Err(job
                .diagnostic(format!("`helm` names {named}, which does not exist"))
                .with_remedy(remedy)
                .into())
        }
        kind => Ok((path, kind)),
    }
}

fn gather_chart(
    chart: &str,
    job: &mut Job,
    mut ignores: Ignores,
    observer: &mut Observer,
) -> Result<(), Unread> {
    let mut walk = Walk::everything(observer, &mut ignores);
    walk.folder(chart);
    for (path, found) in walk.found {
        let inner = names::below(&path, chart).unwrap_or_default();
        match found {
            Found::Frozen => job.skip = Some(path + SKIP),
            Found::Unread(unread) => return Err(unread),
            Found::File if [SETTINGS, SUMS].contains(&inner) => {}
            Found::File => {
                let file = observer.load(&path)?;
                let is_template = inner
                    .split('/')
                    .any(|part| part == "templates" || part == "crds");
                let mut input = Input::new(
                    &path,
                    names::join(FOLDER, inner),
                    InputKind::in_chart(inner),
                    &file,
                );
                // Other encrypted files may be the values of other sites, under keys that this node lacks.
                input.encrypted = input
                    .encrypted
                    .filter(|_| is_template || inner == "values.yaml");
                job.inputs.push(input);
            }
        }
    }
    Ok(())
}

impl Recipe {
    pub fn render(&self, stage: &Stage) -> Result<String, Failure> {
        const INLINE: &str = "values/inline.json";
        stage.copy_inputs()?;
        stage.write(INLINE, self.values.as_bytes())?;
        let mut command = stage.command(Tool::Helm)?;
        command.args([
            "template",
            "--include-crds",
            "--namespace",
            &stage.job.options.namespace,
        ]);
        for file in self.values_files.iter().map(String::as_str).chain([INLINE]) {
            command.args(["--values", file]);
        }
        let with_cluster = stage.workshop.cluster == Cluster::Up;
        if with_cluster {
            // Our own dry run judges the objects, and tells a bad one from a passing obstacle.
            command.args([
                "--dry-run=server",
                "--take-ownership",
                "--disable-openapi-validation",
                "--kubeconfig",
            ]);
            command.arg(stage.workshop.config.cluster_kubeconfig());
        }
        command
            .arg(format!("--name-template={}", self.release))
            .arg(stage.path(self.chart));
        let mut ended = stage.run(&mut command)?;
        if ended.status.success() {
            return stage.text(ended.stdout);
        }
        // The render went well, but the cluster lacks a CRD that may come from this very chart.
        // What helm writes to files, it does not hold against the cluster's kinds.
        if ended.said().contains("resource mapping not found") {
            let folder = stage.path("rendered");
            ended = stage.run(command.arg("--output-dir").arg(&folder))?;
            if ended.status.success() {
                let mut text = Vec::new();
                stage.prepared(concatenate(&folder, &mut text))?;
                return stage.text(text);
            }
        }
        let said = ended.said();
        if said.contains("failed to parse") || said.contains("cannot load values.yaml") {
            let diagnostics = syntax_faults(stage);
            if !diagnostics.is_empty() {
                return Err(Failure::Lasting(diagnostics));
            }
        }
        let diagnostic = self.diagnostic(stage.job, &stage.complaint(&ended));
        // What a chart makes of the cluster may change with no edit.
        Err(if with_cluster {
            Failure::Passing(diagnostic)
        } else {
            Failure::Lasting(vec![diagnostic])
        })
    }

    /// Placed in the template that helm names first, as `CHART/templates/a.yaml:3:14`.
    fn diagnostic(&self, job: &Job, complaint: &str) -> Diagnostic {
        let placed = complaint.split([' ', '(', ')', '"']).find_map(|word| {
            let mut parts = word.split(':');
            let file = self.file_of(job, parts.next()?)?;
            let mut number = || parts.next().and_then(|part| part.parse::<u32>().ok());
            Some(Diagnostic {
                file: Some(file.to_owned()),
                line: number(),
                column: number().map(|from_0| from_0 + 1),
                ..Diagnostic::default()
            })
        });
        Diagnostic {
            message: format!("helm: {complaint}"),
            ..placed.unwrap_or_else(|| job.diagnostic(""))
        }
    }

    /// Helm's name for a file starts with that of the chart.
    fn file_of<'j>(&self, job: &'j Job, name: &str) -> Option<&'j str> {
        let staged = names::join(FOLDER, name.split_once('/')?.1);
        job.inputs
            .iter()
            .find(|input| input.staged == staged)
            .map(|input| &*input.path)
    }

    pub fn objects(&self, job: &Job, output: &Output) -> Yield {
        let (mut sum, mut hooks) = (Yield::default(), Hooks::new(job.key, &output.text));
        for (index, part) in ["\n", &output.text]
            .concat()
            .split("\n---\n# Source: ")
            .enumerate()
        {
            let (name, text) = if index == 0 {
                ("", part)
            } else {
                part.split_once('\n').unwrap_or((part, ""))
            };
            let template = self
                .file_of(job, name)
                .filter(|path| names::below(path, &self.stack).is_some());
            let source = template.map_or(job.source.clone(), Arc::from);
            let is_crd =
                name.split('/').any(|part| part == "crds") && !name.contains("/templates/");
            let read = job
                .options
                .read(&[text, "\n"].concat(), &source, output.secret, |object| {
                    hooks.place(object, is_crd, &source)
                });
            sum.add(&read);
        }
        sum.warnings.append(&mut hooks.skipped);
        sum
    }
}

/// Our reader gives the real file and the place of a mistake in the values, and quotes none of them.
fn syntax_faults(stage: &Stage) -> Vec<Diagnostic> {
    let mut diagnostics = Vec::new();
    for input in stage
        .job
        .inputs
        .iter()
        .filter(|input| input.kind == InputKind::Values)
    {
        let reader = Reader {
            secret: input.encrypted.is_some(),
            ..Reader::new(&*input.path, "")
        };
        match decode(fs::read(stage.path(&input.staged)).unwrap_or_default()) {
            Ok(text) => diagnostics.extend(reader.values(&text).err().unwrap_or_default()),
            Err(diagnostic) => diagnostics.push(diagnostic.in_file(&input.path)),
        }
    }
    diagnostics
}

fn concatenate(path: &Path, text: &mut Vec<u8>) -> io::Result<()> {
    if !path.is_dir() {
        text.extend(fs::read(path)?);
        return Ok(());
    }
    let paths = fs::read_dir(path)?
        .map(|entry| Ok(entry?.path()))
        .collect::<io::Result<BTreeSet<_>>>()?;
    paths.iter().try_for_each(|path| concatenate(path, text))
}
