//! Stacks built with kustomize. The kustomization files are read here only to learn the inputs.

use std::collections::HashSet;
use std::sync::Arc;
use std::{fs, io};

use serde_json::Value;

use super::input::{Input, InputKind};
use super::job::{self, Failure, Job};
use super::options::{Options, empty_file, text_of};
use super::stage::Stage;
use crate::files::names::{self, KUSTOMIZATIONS, SETTINGS, SKIP};
use crate::files::{Kind, Observer, Unread};
use crate::object::text::{Reader, decode, fault_at};
use crate::object::{Checksum, Diagnostic, Flaw};
use crate::programs::Tool;

pub struct Recipe {
    /// The real path of the stack's folder. The stage mirrors real paths, so that `../base` leads there too.
    root: String,
    /// Folders that are reached through links: the path as named, and the real one.
    links: Vec<(String, String)>,
    /// The inputs that hold objects.
    manifests: Vec<usize>,
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Resource,
    Patch,
    /// The settings of a generator or transformer, which may name files in their turn.
    Plugin,
    Schema,
    Env,
    Data,
}

impl Role {
    fn kind(self) -> InputKind {
        match self {
            Self::Resource => InputKind::Manifest,
            Self::Patch => InputKind::Patch,
            Self::Plugin => InputKind::Kustomization,
            Self::Schema => InputKind::Schema,
            Self::Env => InputKind::Env,
            Self::Data => InputKind::Data,
        }
    }
}

/// A kustomization's folder.
struct Root<'a> {
    named: &'a str,
    real: &'a str,
    file: &'a str,
    text: &'a str,
}

struct Gatherer<'a, 'o> {
    stack: &'a str,
    observer: &'a mut Observer<'o>,
    job: Job,
    recipe: Recipe,
    key: Vec<Checksum>,
    seen: HashSet<String>,
    diagnostics: Vec<Diagnostic>,
}

pub fn job(folder: &str, options: &Arc<Options>, observer: &mut Observer) -> Result<Job, Unread> {
    if options.helm.is_some() {
        let diagnostic = Diagnostic::new("`helm` has no effect beside a kustomization")
            .in_file(names::join(folder, SETTINGS));
        return Err(diagnostic
            .with_remedy("remove one, or make them two stacks")
            .into());
    }
    let recipe = Recipe {
        root: real_path(folder, observer)?,
        links: Vec::new(),
        manifests: Vec::new(),
    };
    let job = Job::new(folder, options);
    let (key, seen, diagnostics) = Default::default();
    let mut gatherer = Gatherer {
        stack: folder,
        observer,
        job,
        recipe,
        key,
        seen,
        diagnostics,
    };
    gatherer.folder(folder, &gatherer.recipe.root.clone())?;
    let Gatherer {
        job,
        recipe,
        key,
        diagnostics,
        ..
    } = gatherer;
    if !diagnostics.is_empty() && job.skip.is_none() {
        return Err(diagnostics.into());
    }
    let source = job
        .inputs
        .first()
        .map_or(job.source.clone(), |first| first.path.as_str().into());
    Ok(Job {
        source,
        key: Checksum::of_parts(key),
        recipe: job::Recipe::Kustomize(recipe),
        ..job
    })
}

fn real_path(folder: &str, observer: &mut Observer) -> Result<String, Unread> {
    let real = fs::canonicalize(folder).map_err(|error| observer.unlisted(folder, &error))?;
    Ok(real.to_string_lossy().into_owned())
}

impl Gatherer<'_, '_> {
    fn folder(&mut self, named: &str, real: &str) -> Result<(), Unread> {
        if !self.seen.insert(real.to_owned()) {
            return Ok(());
        }
        // If there is none, or several, kustomize says so.
        for name in KUSTOMIZATIONS {
            let path = names::join(named, name);
            match self.observer.track(named, name, &path) {
                Kind::Absent | Kind::Masked => continue,
                Kind::Broken(diagnostic) => return Err((*diagnostic).into()),
                _ => {}
            }
            let bytes = self.take(
                &path,
                names::join(real, name),
                name,
                InputKind::Kustomization,
            )?;
            let text = text_of(&path, bytes)?;
            let root = Root {
                named,
                real,
                file: &path,
                text: &text,
            };
            for document in Reader::new(&*path, "").values(&text)? {
                self.references(&root, &document)?;
            }
        }
        Ok(())
    }

    fn references(&mut self, root: &Root, document: &Value) -> Result<(), Unread> {
        references(document)
            .into_iter()
            .try_for_each(|reference| self.reference(root, reference))
    }

    fn reference(&mut self, root: &Root, reference: Reference) -> Result<(), Unread> {
        let may_be_literal = reference.may_be_literal();
        let Reference {
            at,
            path: reference,
            role,
            ..
        } = reference;
        if reference.contains('\n') || reference.starts_with('{') {
            return if role == Role::Plugin {
                self.plugin(root, reference)
            } else {
                Ok(())
            };
        }
        let staged = names::resolve(root.real, reference);
        let leaves = reference.split('/').any(|part| part == "..");
        let path = if leaves {
            staged.clone()
        } else {
            names::resolve(root.named, reference)
        };
        if names::below(&path, self.stack).is_some() {
            let skip = [&path, SKIP].concat();
            if self.observer.track(
                root.named,
                &[reference.trim_end_matches('/'), SKIP].concat(),
                &skip,
            ) != Kind::Absent
            {
                self.job.skip = Some(skip);
            }
        }
        let note = |message: String, remedy| {
            fault_at(
                root.text,
                root.file,
                Flaw {
                    path: at,
                    message,
                    remedy,
                },
            )
        };
        match self.observer.track(root.named, reference, &path) {
            Kind::Absent if is_remote(reference) => {
                let message =
                    "this base is fetched from the network, and only when a local input changes";
                self.job
                    .warnings
                    .push(note(message.into(), "keep a copy on the node"));
            }
            Kind::Absent => {
                let subject = if may_be_literal {
                    "the file that this entry names"
                } else {
                    &path
                };
                self.diagnostics.push(note(
                    format!("{subject} does not exist"),
                    "restore it, or remove this entry",
                ));
            }
            Kind::Broken(_) if may_be_literal => {
                self.diagnostics.push(note(
                    "the file that this entry names cannot be read".into(),
                    "check the path",
                ));
            }
            Kind::Broken(diagnostic) => self.diagnostics.push(*diagnostic),
            Kind::Folder { .. } => {
                let real = real_path(&path, self.observer)?;
                self.folder(&path, &real)?;
                self.recipe.links.push((staged, real));
            }
            Kind::Masked => self.diagnostics.push(note(
                format!("{path} is masked"),
                "remove this entry instead",
            )),
            Kind::File | Kind::Special => {
                let bytes = self.take(&path, staged, reference, role.kind())?;
                let index = self.job.inputs.len() - 1;
                let input = &self.job.inputs[index];
                // kustomize would open the real file, and not its decrypted copy on the stage.
                if input.encrypted.is_some() && reference.starts_with('/') {
                    let message = format!(
                        "{path} is encrypted, and cannot be decrypted under an absolute path"
                    );
                    self.diagnostics
                        .push(note(message, "name it by a relative path"));
                }
                match role {
                    Role::Resource if input.is_blank => self.diagnostics.push(empty_file(&path)),
                    Role::Patch if input.is_blank => {}
                    Role::Resource | Role::Patch => self.recipe.manifests.push(index),
                    // If it is no text, kustomize says so.
                    Role::Plugin => self.plugin(root, &decode(bytes).unwrap_or_default())?,
                    Role::Schema | Role::Env | Role::Data => {}
                }
            }
        }
        Ok(())
    }

    fn plugin(&mut self, root: &Root, text: &str) -> Result<(), Unread> {
        if !self
            .seen
            .insert(format!("{}\n{}", root.real, Checksum::of(text)))
        {
            return Ok(());
        }
        let documents = Reader::new("", "").values(text).unwrap_or_default();
        documents
            .iter()
            .filter(|document| document["apiVersion"] == "builtin")
            .try_for_each(|document| self.references(root, document))
    }

    fn take(
        &mut self,
        path: &str,
        staged: String,
        reference: &str,
        kind: InputKind,
    ) -> Result<Vec<u8>, Unread> {
        let file = self.observer.load(path)?;
        self.key.extend([Checksum::of(reference), file.digest]);
        self.job.inputs.push(Input::new(path, staged, kind, &file));
        Ok(file.bytes)
    }
}

fn is_remote(reference: &str) -> bool {
    reference.contains("://")
        || reference.contains("?ref=")
        || reference.starts_with("git@")
        || reference.starts_with("github.com/")
}

/// A field that names a file or a folder.
struct Reference<'a> {
    at: Vec<String>,
    path: &'a str,
    role: Role,
    /// It was written as `key=path`.
    has_key: bool,
}

impl Reference<'_> {
    /// A literal or an inline patch under the wrong key is taken for a path, which must then not be quoted.
    fn may_be_literal(&self) -> bool {
        self.has_key || self.path.contains(['=', ':', '[', '"'])
    }
}

/// Every field of a kustomization, or of a built-in plugin's settings, that names a file or a folder.
fn references(document: &Value) -> Vec<Reference<'_>> {
    const FIELDS: [(&str, Role); 25] = [
        ("resources/*", Role::Resource),
        ("bases/*", Role::Resource),
        ("components/*", Role::Resource),
        ("crds/*", Role::Schema),
        ("configurations/*", Role::Schema),
        ("openapi/path", Role::Schema),
        ("patches/*", Role::Patch),
        ("patches/*/path", Role::Patch),
        ("patchesJson6902/*/path", Role::Patch),
        ("patchesStrategicMerge/*", Role::Patch),
        ("replacements/*/path", Role::Patch),
        ("generators/*", Role::Plugin),
        ("transformers/*", Role::Plugin),
        ("validators/*", Role::Plugin),
        ("configMapGenerator/*/files/*", Role::Data),
        ("configMapGenerator/*/envs/*", Role::Env),
        ("configMapGenerator/*/env", Role::Env),
        ("secretGenerator/*/files/*", Role::Data),
        ("secretGenerator/*/envs/*", Role::Env),
        ("secretGenerator/*/env", Role::Env),
        ("path", Role::Patch),
        ("paths/*", Role::Patch),
        ("targetFilePath", Role::Data),
        ("files/*", Role::Data),
        ("envs/*", Role::Env),
    ];
    let mut references = Vec::new();
    for (field, role) in FIELDS {
        for (at, text) in strings_at(document, field) {
            let named_key = text.split_once('=').filter(|_| field.ends_with("files/*"));
            let path = named_key.map_or(text, |(_, path)| path);
            references.push(Reference {
                at,
                path,
                role,
                has_key: named_key.is_some(),
            });
        }
    }
    references
}

/// Each with the keys that lead to it. In `field`, `*` stands for every item of a list.
fn strings_at<'v>(document: &'v Value, field: &str) -> Vec<(Vec<String>, &'v str)> {
    let mut found = vec![(Vec::new(), document)];
    for step in field.split('/') {
        found = found
            .into_iter()
            .flat_map(|(at, value)| {
                children(value, step)
                    .map(move |(key, child)| ([at.clone(), vec![key]].concat(), child))
            })
            .collect();
    }
    found
        .into_iter()
        .filter_map(|(at, value)| Some((at, value.as_str()?)))
        .collect()
}

/// kustomize takes its keys in any letter case.
fn children<'v>(value: &'v Value, step: &str) -> impl Iterator<Item = (String, &'v Value)> {
    let items = value
        .as_array()
        .into_iter()
        .flatten()
        .enumerate()
        .filter(move |_| step == "*");
    let entries = value
        .as_object()
        .into_iter()
        .flatten()
        .filter(move |(key, _)| key.eq_ignore_ascii_case(step));
    items
        .map(|(index, item)| (index.to_string(), item))
        .chain(entries.map(|(key, value)| (key.clone(), value)))
}

impl Recipe {
    pub fn render(&self, stage: &Stage) -> Result<String, Failure> {
        stage.prepared(
            self.links
                .iter()
                .try_for_each(|(named, real)| link(stage, named, real)),
        )?;
        stage.copy_inputs()?;
        let mut command = stage.command(Tool::Kustomize)?;
        // As in Flux. The restriction would also refuse a file that is named by its absolute path.
        command
            .args(["build", "--load-restrictor", "LoadRestrictionsNone"])
            .arg(stage.path(&self.root));
        let ended = stage.run(&mut command)?;
        if ended.status.success() {
            return stage.text(ended.stdout);
        }
        let diagnostics = self.syntax_faults(stage);
        if !diagnostics.is_empty() {
            return Err(Failure::Lasting(diagnostics));
        }
        let diagnostic = stage
            .job
            .diagnostic(format!("kustomize: {}", stage.complaint(&ended)));
        let fetches = !stage.job.warnings.is_empty();
        Err(if fetches {
            Failure::Passing(diagnostic)
        } else {
            Failure::Lasting(vec![diagnostic])
        })
    }

    /// Our reader gives the place of a mistake, which kustomize often does not.
    fn syntax_faults(&self, stage: &Stage) -> Vec<Diagnostic> {
        let inputs = self.manifests.iter().map(|index| &stage.job.inputs[*index]);
        let mut diagnostics: Vec<_> = inputs
            .flat_map(|input| syntax_faults(stage, input))
            .collect();
        for input in stage
            .job
            .inputs
            .iter()
            .filter(|input| input.kind == InputKind::Kustomization)
        {
            diagnostics.extend(inline_patch_fault(stage, input));
        }
        diagnostics
    }
}

fn syntax_faults(stage: &Stage, input: &Input) -> Vec<Diagnostic> {
    let Ok(bytes) = fs::read(stage.path(&input.staged)) else {
        return Vec::new();
    };
    let text = match text_of(&input.path, bytes) {
        Ok(text) => text,
        Err(diagnostic) => return vec![diagnostic],
    };
    let reader = Reader {
        secret: input.encrypted.is_some(),
        ..Reader::new(&*input.path, "")
    };
    match reader.values(&text) {
        Ok(_) => Vec::new(),
        // Read as a manifest, its errors can show their lines.
        Err(_) if input.kind == InputKind::Manifest => {
            reader.read(&text, &mut |_| false).diagnostics
        }
        Err(diagnostics) => diagnostics,
    }
}

/// kustomize tells which patch it means only by quoting it, and that is masked.
fn inline_patch_fault(stage: &Stage, input: &Input) -> Option<Diagnostic> {
    let text = decode(fs::read(stage.path(&input.staged)).ok()?).ok()?;
    let reader = Reader {
        secret: input.encrypted.is_some(),
        ..Reader::new("", "")
    };
    let document = reader.values(&text).ok()?.into_iter().next()?;
    let mut patches = [
        "patches/*/patch",
        "patchesJson6902/*/patch",
        "patchesStrategicMerge/*",
    ]
    .into_iter()
    .flat_map(|field| strings_at(&document, field));
    patches.find_map(|(path, patch)| {
        let inner = reader.values(patch).err()?.into_iter().next()?;
        let message = format!("in line {} of this patch, {}", inner.line?, inner.message);
        let diagnostic = fault_at(
            &text,
            &input.path,
            Flaw {
                path,
                message,
                remedy: "",
            },
        );
        Some(Diagnostic {
            remedy: inner.remedy,
            ..diagnostic
        })
    })
}

fn link(stage: &Stage, named: &str, real: &str) -> io::Result<()> {
    fs::create_dir_all(stage.path(real))?;
    fs::create_dir_all(stage.path(names::split(named).0))?;
    if stage.path(named).exists() {
        Ok(())
    } else {
        std::os::unix::fs::symlink(stage.path(real), stage.path(named))
    }
}
