//! The git work tree. Its paths start at its top, as `/apps/base`, and none leads out of it.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use serde_json::{Value, json};

use crate::diagnostic::Diagnostic;
use crate::object::text::{Reader, decode};
use crate::render::names::{self, KUSTOMIZATIONS};
use crate::render::{InputKind, PathField, PathRole, path_fields};

/// The files that Flux leaves out of its copy of a repository, with the folders of git and GitHub.
const NEVER_FETCHED: [&str; 7] = [
    ".sops.yaml",
    ".flux.yaml",
    ".gitlab-ci.yml",
    ".travis.yml",
    ".drone.yml",
    ".goreleaser.yml",
    "cloudbuild.yaml",
];

pub struct Checkout {
    top: PathBuf,
}

/// What a kustomization reads.
#[derive(Default)]
pub struct Inputs {
    pub files: BTreeMap<String, InputKind>,
    /// The kustomizations that name a base on the network.
    pub with_remote_bases: Vec<String>,
}

impl Checkout {
    /// The checkout that holds `folder`, and the path of `folder` in it.
    pub fn around(folder: &Path) -> anyhow::Result<(Self, String)> {
        let real = folder
            .canonicalize()
            .with_context(|| format!("cannot read {}", folder.display()))?;
        ensure!(
            real.is_dir(),
            "{} is not a folder; name the cluster's, such as clusters/production",
            folder.display()
        );
        let top = real.ancestors().find(|above| above.join(".git").exists());
        let top = top.with_context(|| {
            format!(
                "{} is in no git checkout, and Flux's paths start at the top of one; run `git init` there",
                folder.display()
            )
        })?;
        let checkout = Self {
            top: top.to_owned(),
        };
        let path = checkout.path_of(&real);
        Ok((checkout, path))
    }

    pub fn on_disk(&self, path: &str) -> PathBuf {
        self.top.join(path.trim_start_matches('/'))
    }

    /// Whether this is a clone of the URL, or `None` if it has no remote to tell by.
    pub fn is_clone_of(&self, url: &str) -> Option<bool> {
        let config = fs::read_to_string(self.on_disk(".git/config")).ok()?;
        let remotes: Vec<_> = config
            .lines()
            .filter_map(|line| line.trim().strip_prefix("url = "))
            .filter(|remote| remote.contains(':'))
            .collect();
        (!remotes.is_empty()).then(|| remotes.iter().any(|remote| same_repository(remote, url)))
    }

    pub fn read(&self, path: &str) -> Result<Vec<u8>, Diagnostic> {
        fs::read(self.confined(path)?).map_err(|error| self.error(path, error.to_string()))
    }

    pub fn documents(&self, path: &str) -> Result<Vec<Value>, Diagnostic> {
        let file = self.on_disk(path);
        let text = decode(self.read(path)?).map_err(|error| error.in_file(&file))?;
        let documents = Reader::new(&*file.to_string_lossy(), "").values(&text);
        documents.map_err(|errors| errors.into_iter().next().unwrap_or_default())
    }

    /// The folder's own, or the one that Flux makes up for a folder without.
    pub fn kustomization(&self, folder: &str) -> Result<Value, Diagnostic> {
        if !self.confined(folder)?.is_dir() {
            return Err(self.error(folder, "it is not a folder"));
        }
        if let Some(file) = self.kustomization_file(folder) {
            let document = self
                .documents(&file)?
                .into_iter()
                .next()
                .unwrap_or(json!({}));
            if !document.is_object() {
                return Err(self.error(&file, "it is not a map"));
            }
            return Ok(document);
        }
        let mut resources: Vec<String> = Vec::new();
        for path in self.walk(folder)? {
            let is_covered = resources
                .iter()
                .any(|base| names::below(&path, &names::join(folder, base)).is_some());
            let is_manifest = path.ends_with(".yaml") || path.ends_with(".yml");
            let is_wanted = if self.on_disk(&path).is_dir() {
                self.kustomization_file(&path).is_some()
            } else {
                is_manifest && !NEVER_FETCHED.contains(&names::split(&path).1)
            };
            if is_wanted && !is_covered {
                resources.extend(names::below(&path, folder).map(str::to_owned));
            }
        }
        Ok(json!({
            "apiVersion": "kustomize.config.k8s.io/v1beta1",
            "kind": "Kustomization",
            "resources": resources,
        }))
    }

    /// Everything that `kustomization` reads if it lies in `folder`, however deep.
    pub fn inputs(&self, folder: &str, kustomization: &Value) -> Result<Inputs, Diagnostic> {
        let mut inputs = Inputs::default();
        self.follow(folder, folder, kustomization, &mut inputs)?;
        Ok(inputs)
    }

    /// Every file of a chart's folder.
    pub fn files_in(&self, folder: &str) -> Result<Vec<String>, Diagnostic> {
        let mut paths = self.walk(folder)?;
        paths.retain(|path| self.on_disk(path).is_file());
        Ok(paths)
    }

    pub fn is_remote(&self, folder: &str, field: &PathField) -> bool {
        field.looks_remote() && !self.on_disk(&names::resolve(folder, field.path)).exists()
    }

    fn follow(
        &self,
        folder: &str,
        file: &str,
        document: &Value,
        inputs: &mut Inputs,
    ) -> Result<(), Diagnostic> {
        for field in path_fields(document)
            .iter()
            .filter(|field| !field.is_inline())
        {
            if self.is_remote(folder, field) {
                inputs.with_remote_bases.push(file.to_owned());
                continue;
            }
            let path = names::resolve(folder, field.path);
            let Ok(on_disk) = self.confined(&path) else {
                // The text may be a password that was put under `files` by mistake.
                let subject = if field.may_be_literal() {
                    &field.at.join(".")
                } else {
                    field.path
                };
                return Err(self.error(file, format!("{subject} is not in the checkout")));
            };
            if on_disk.is_dir() {
                self.follow_folder(&path, inputs)?;
                continue;
            }
            let is_new = inputs
                .files
                .insert(path.clone(), field.role.input_kind())
                .is_none();
            if is_new && field.role == PathRole::Plugin {
                for plugin in self.documents(&path)? {
                    self.follow(folder, &path, &plugin, inputs)?;
                }
            }
        }
        Ok(())
    }

    fn follow_folder(&self, folder: &str, inputs: &mut Inputs) -> Result<(), Diagnostic> {
        let file = self.kustomization_file(folder);
        let file = file
            .ok_or_else(|| self.error(folder, "it is used as a base, and has no kustomization"))?;
        let is_new = inputs
            .files
            .insert(file.clone(), InputKind::Kustomization)
            .is_none();
        if is_new {
            for document in self.documents(&file)? {
                self.follow(folder, &file, &document, inputs)?;
            }
        }
        Ok(())
    }

    fn kustomization_file(&self, folder: &str) -> Option<String> {
        let mut files = KUSTOMIZATIONS.iter().map(|name| names::join(folder, name));
        files.find(|file| self.on_disk(file).is_file())
    }

    /// Folders come before what they hold.
    fn walk(&self, folder: &str) -> Result<Vec<String>, Diagnostic> {
        let mut walk = ignore::WalkBuilder::new(self.on_disk(folder));
        walk.standard_filters(false)
            .parents(true)
            .add_custom_ignore_filename(".sourceignore")
            .filter_entry(|entry| {
                ![".git", ".github", ".circleci"]
                    .iter()
                    .any(|name| entry.file_name() == *name)
            })
            .sort_by_file_name(Ord::cmp);
        let mut paths = Vec::new();
        for entry in walk.build().skip(1) {
            let entry = entry.map_err(|error| self.error(folder, error.to_string()))?;
            paths.push(self.path_of(entry.path()));
        }
        Ok(paths)
    }

    /// Refuses a path that leaves the checkout, so that no link brings a file from elsewhere into the output.
    pub fn confined(&self, path: &str) -> Result<PathBuf, Diagnostic> {
        let real = self.on_disk(path).canonicalize();
        let real = real.map_err(|error| self.error(path, error.to_string()))?;
        if real.starts_with(&self.top) {
            Ok(real)
        } else {
            Err(self.error(path, "it is a link that leads out of the checkout"))
        }
    }

    fn path_of(&self, on_disk: &Path) -> String {
        let relative = on_disk.strip_prefix(&self.top).unwrap_or(on_disk);
        names::resolve("/", &relative.to_string_lossy())
    }

    fn error(&self, path: &str, message: impl Into<String>) -> Diagnostic {
        Diagnostic::new(message).in_file(self.on_disk(path))
    }
}

/// Compares two URLs by owner and name, since one repository has an HTTPS and an SSH address.
pub fn same_repository(url: &str, other: &str) -> bool {
    let ending = |url: &str| {
        let parts = url
            .trim_end_matches('/')
            .trim_end_matches(".git")
            .rsplit(['/', ':']);
        parts.take(2).map(str::to_lowercase).collect::<Vec<_>>()
    };
    ending(url) == ending(other)
}
