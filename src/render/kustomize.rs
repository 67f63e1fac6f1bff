//! Stacks built with kustomize. The kustomization files are read here only to learn the inputs.

use std::collections::HashSet;
use std::sync::Arc;
use std::{fs, io};

use serde_json::Value;

use super::job::{self, Failure, Input, Job};
use super::options::{Options, empty_file, text_of};
use super::stage::Stage;
use crate::files::names::{self, KUSTOMIZATIONS, SETTINGS, SKIP};
use crate::files::{Kind, Observer, Unread};
use crate::object::text::{Reader, fault_at};
use crate::object::{Checksum, Fault, Flaw};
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
    Data,
    SecretData,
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
    faults: Vec<Fault>,
}

pub fn job(folder: &str, options: &Arc<Options>, observer: &mut Observer) -> Result<Job, Unread> {
    if options.helm.is_some() {
        let fault =
            Fault::new("`helm` has no effect beside a kustomization").in_file(names::join(folder, SETTINGS));
        return Err(fault.with_remedy("remove one, or make them two stacks").into());
    }
    let recipe = Recipe { root: real_path(folder, observer)?, links: Vec::new(), manifests: Vec::new() };
    let job = Job::new(folder, options);
    let (key, seen, faults) = Default::default();
    let mut gatherer = Gatherer { stack: folder, observer, job, recipe, key, seen, faults };
    gatherer.folder(folder, &gatherer.recipe.root.clone())?;
    let Gatherer { job, recipe, key, faults, .. } = gatherer;
    if !faults.is_empty() && job.skip.is_none() {
        return Err(faults.into());
    }
    let source = job.inputs.first().map_or(job.source.clone(), |first| first.path.as_str().into());
    Ok(Job { source, key: Checksum::of_parts(key), recipe: job::Recipe::Kustomize(recipe), ..job })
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
                Kind::Broken(fault) => return Err((*fault).into()),
                _ => {}
            }
            let bytes = self.take(&path, names::join(real, name), name)?;
            let text = text_of(&path, bytes)?;
            let root = Root { named, real, file: &path, text: &text };
            for document in Reader::new(&*path, "").values(&text)? {
                self.references(&root, &document)?;
            }
        }
        Ok(())
    }

    fn references(&mut self, root: &Root, document: &Value) -> Result<(), Unread> {
        references(document)
            .into_iter()
            .try_for_each(|(at, reference, role)| self.reference(root, at, reference, role))
    }

    fn reference(&mut self, root: &Root, at: Vec<String>, reference: &str, role: Role) -> Result<(), Unread> {
        if reference.contains('\n') || reference.starts_with('{') {
            return if role == Role::Plugin { self.plugin(root, reference) } else { Ok(()) };
        }
        let staged = names::resolve(root.real, reference);
        let leaves = reference.split('/').any(|part| part == "..");
        let path = if leaves { staged.clone() } else { names::resolve(root.named, reference) };
        if names::below(&path, self.stack).is_some() {
            let skip = [&path, SKIP].concat();
            if self.observer.track(root.named, &[reference.trim_end_matches('/'), SKIP].concat(), &skip)
                != Kind::Absent
            {
                self.job.skip = Some(skip);
            }
        }
        let note =
            |message: String, remedy| fault_at(root.text, root.file, Flaw { path: at, message, remedy });
        match self.observer.track(root.named, reference, &path) {
            Kind::Absent if is_remote(reference) => {
                let message = "this base is fetched from the network, and only when a local input changes";
                self.job
                    .warnings
                    .push(Fault { snippet: None, ..note(message.into(), "keep a copy on the node") });
            }
            Kind::Absent => {
                self.faults.push(note(format!("{path} does not exist"), "restore it, or remove this entry"))
            }
            Kind::Broken(fault) => self.faults.push(*fault),
            Kind::Folder { .. } => {
                let real = real_path(&path, self.observer)?;
                self.folder(&path, &real)?;
                self.recipe.links.push((staged, real));
            }
            Kind::Masked => self.faults.push(note(format!("{path} is masked"), "remove this entry instead")),
            Kind::File | Kind::Special => {
                let bytes = self.take(&path, staged, reference)?;
                let index = self.job.inputs.len() - 1;
                self.job.inputs[index].plain_secret = role == Role::SecretData;
                match role {
                    Role::Data | Role::SecretData => {}
                    _ if bytes.trim_ascii().is_empty() => self.faults.push(empty_file(&path)),
                    Role::Plugin => self.plugin(root, &String::from_utf8_lossy(&bytes))?,
                    Role::Resource | Role::Patch => self.recipe.manifests.push(index),
                }
            }
        }
        Ok(())
    }

    fn plugin(&mut self, root: &Root, text: &str) -> Result<(), Unread> {
        if !self.seen.insert(format!("{}\n{}", root.real, Checksum::of(text))) {
            return Ok(());
        }
        let documents = Reader::new("", "").values(text).unwrap_or_default();
        documents
            .iter()
            .filter(|document| document["apiVersion"] == "builtin")
            .try_for_each(|document| self.references(root, document))
    }

    fn take(&mut self, path: &str, staged: String, reference: &str) -> Result<Vec<u8>, Unread> {
        let file = self.observer.load(path)?;
        self.key.extend([Checksum::of(reference), file.digest]);
        self.job.inputs.push(Input::new(path, staged, &file));
        Ok(file.bytes)
    }
}

fn is_remote(reference: &str) -> bool {
    reference.contains("://")
        || reference.contains("?ref=")
        || reference.starts_with("git@")
        || reference.starts_with("github.com/")
}

/// Every field of a kustomization, or of a built-in plugin's settings, that names a file or a folder.
fn references(document: &Value) -> Vec<(Vec<String>, &str, Role)> {
    const FIELDS: [(&str, Role); 25] = [
        ("resources/*", Role::Resource),
        ("bases/*", Role::Resource),
        ("components/*", Role::Resource),
        ("crds/*", Role::Data),
        ("configurations/*", Role::Data),
        ("openapi/path", Role::Data),
        ("patches/*", Role::Patch),
        ("patches/*/path", Role::Patch),
        ("patchesJson6902/*/path", Role::Patch),
        ("patchesStrategicMerge/*", Role::Patch),
        ("replacements/*/path", Role::Patch),
        ("generators/*", Role::Plugin),
        ("transformers/*", Role::Plugin),
        ("validators/*", Role::Plugin),
        ("configMapGenerator/*/files/*", Role::Data),
        ("configMapGenerator/*/envs/*", Role::Data),
        ("configMapGenerator/*/env", Role::Data),
        ("secretGenerator/*/files/*", Role::SecretData),
        ("secretGenerator/*/envs/*", Role::SecretData),
        ("secretGenerator/*/env", Role::SecretData),
        ("path", Role::Patch),
        ("paths/*", Role::Patch),
        ("targetFilePath", Role::Data),
        ("files/*", Role::SecretData),
        ("envs/*", Role::SecretData),
    ];
    let mut references = Vec::new();
    for (field, role) in FIELDS {
        let mut found = vec![(Vec::new(), document)];
        for step in field.split('/') {
            found = found
                .into_iter()
                .flat_map(|(at, value)| {
                    children(value, step).map(move |(key, child)| ([at.clone(), vec![key]].concat(), child))
                })
                .collect();
        }
        for (at, text) in found.into_iter().filter_map(|(at, value)| Some((at, value.as_str()?))) {
            let named_key = text.split_once('=').filter(|_| field.ends_with("files/*"));
            references.push((at, named_key.map_or(text, |(_, path)| path), role));
        }
    }
    references
}

/// kustomize takes its keys in any letter case.
fn children<'v>(value: &'v Value, step: &str) -> impl Iterator<Item = (String, &'v Value)> {
    let items = value.as_array().into_iter().flatten().enumerate().filter(move |_| step == "*");
    let entries =
        value.as_object().into_iter().flatten().filter(move |(key, _)| key.eq_ignore_ascii_case(step));
    items
        .map(|(index, item)| (index.to_string(), item))
        .chain(entries.map(|(key, value)| (key.clone(), value)))
}

impl Recipe {
    pub fn render(&self, stage: &Stage) -> Result<String, Failure> {
        stage.prepared(self.links.iter().try_for_each(|(named, real)| link(stage, named, real)))?;
        stage.copy_inputs()?;
        let mut command = stage.command(Tool::Kustomize)?;
        // As in Flux. The restriction would also refuse a file that is named by its absolute path.
        command.args(["build", "--load-restrictor", "LoadRestrictionsNone"]).arg(stage.path(&self.root));
        let ended = stage.run(&mut command)?;
        if ended.status.success() {
            return stage.text(ended.output);
        }
        let faults = self.syntax_faults(stage);
        if !faults.is_empty() {
            return Err(Failure::Lasting(faults));
        }
        let fault = stage.job.fault(format!("kustomize: {}", stage.complaint(&ended)));
        let fetches = !stage.job.warnings.is_empty();
        Err(if fetches { Failure::Passing(fault) } else { Failure::Lasting(vec![fault]) })
    }

    /// Our reader gives the place of a mistake, which kustomize often does not.
    fn syntax_faults(&self, stage: &Stage) -> Vec<Fault> {
        let faults = self.manifests.iter().map(|index| &stage.job.inputs[*index]).filter_map(|input| {
            let reader = Reader { secret: input.encrypted.is_some(), ..Reader::new(&*input.path, "") };
            let text = text_of(&input.path, fs::read(stage.path(&input.staged)).ok()?);
            text.map_or_else(|fault| Some(vec![fault]), |text| reader.values(&text).err())
        });
        faults.flatten().collect()
    }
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
