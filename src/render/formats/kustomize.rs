//! Stacks built with kustomize. The kustomization files are read here only to learn the inputs.

use std::collections::HashSet;
use std::sync::Arc;
use std::{fs, io};

use serde_json::Value;

use super::folder::{FolderRender, StackFolder};
use super::kustomization::{PathField, PathRole, inline_patches, path_fields};
use super::kustomize_fence::Fence;
use crate::diagnostic::Diagnostic;
use crate::object::Checksum;
use crate::object::text::{Reader, decode, error_at};
use crate::programs::Tool;
use crate::render::cache::ProgramOutput;
use crate::render::ciphertext::{self, AllowedCiphertext};
use crate::render::decrypt;
use crate::render::error::RenderError;
use crate::render::files::{PathKind, ReadFailure, StackFiles, lists};
use crate::render::input::{Input, InputKind};
use crate::render::job::RenderJob;
use crate::render::names::{self, KUSTOMIZATIONS, SETTINGS, SKIP};
use crate::render::plain::{empty_file, nonempty_text};
use crate::render::recipe::Recipe;
use crate::render::rendered::Rendered;
use crate::render::spec::RenderSpec;
use crate::render::stage::Stage;

struct KustomizeRecipe {
    /// The real path of the stack's folder. The stage mirrors real paths, so that `../base` leads there too.
    root: String,
    /// Folders that are reached through links: the path as named, and the real one.
    links: Vec<(String, String)>,
    /// The indexes of the inputs that hold objects.
    manifests: Vec<usize>,
    has_remote_base: bool,
    /// The fence, which only a stack of a source has.
    fence: Option<Fence>,
}

/// Takes a folder that has a kustomization.
pub fn gather(
    folder: &StackFolder,
    files: &mut dyn StackFiles,
) -> Result<Option<FolderRender>, ReadFailure> {
    // A dangling link counts, and is reported below.
    if !KUSTOMIZATIONS
        .iter()
        .any(|name| lists(folder.listing, name).unwrap_or(true))
    {
        return Ok(None);
    }
    if folder.options.helm.is_some() {
        let error = Diagnostic::new("`helm` has no effect beside a kustomization")
            .in_file(names::join(folder.path, SETTINGS))
            .with_remedy("remove one, or make them two stacks");
        return Err(error.into());
    }
    let root = files.real_path(folder.path)?;
    let fence = files.is_confined().then(Fence::default);
    let mut gatherer = Gatherer {
        stack_folder: folder.path,
        files,
        recipe: KustomizeRecipe {
            root: root.clone(),
            links: Vec::new(),
            manifests: Vec::new(),
            has_remote_base: false,
            fence,
        },
        inputs: Vec::new(),
        key_parts: Vec::new(),
        seen: HashSet::new(),
        skip: None,
        errors: Vec::new(),
        warnings: Vec::new(),
    };
    gatherer.add_folder(folder.path, &root, None)?;
    gatherer.finish(folder).map(Some)
}

/// The kustomization whose fields are being followed.
struct Kustomization<'a> {
    /// The kustomization's folder, as the way from the stack names it.
    folder: &'a str,
    real_folder: &'a str,
    file: &'a str,
    text: &'a str,
    /// If the resources are the settings of plugins, this is the kustomization that runs them, from whose folder
    /// kustomize looks for the files that they name.
    plugin_user: Option<&'a Kustomization<'a>>,
}

impl Kustomization<'_> {
    fn diagnostic(
        &self,
        field: &PathField,
        message: impl Into<String>,
        remedy: &str,
    ) -> Diagnostic {
        error_at(self.text, self.file, &field.at, message).or_remedy(remedy)
    }

    /// Where the field's file goes on the stage.
    fn staged(&self, field: &PathField) -> String {
        names::resolve(self.real_folder, field.path)
    }

    /// The path that a field names. If the folder is a link, `..` leads from its target.
    fn path(&self, field: &PathField) -> String {
        if field.path.split('/').any(|part| part == "..") {
            self.staged(field)
        } else {
            names::resolve(self.folder, field.path)
        }
    }
}

struct Gatherer<'a> {
    stack_folder: &'a str,
    files: &'a mut dyn StackFiles,
    recipe: KustomizeRecipe,
    inputs: Vec<Input>,
    key_parts: Vec<Checksum>,
    /// Folders and plugins that have been followed, since they may name each other in a circle.
    seen: HashSet<String>,
    skip: Option<String>,
    errors: Vec<Diagnostic>,
    warnings: Vec<Diagnostic>,
}

impl Gatherer<'_> {
    fn finish(self, folder: &StackFolder) -> Result<FolderRender, ReadFailure> {
        if let Some(skip) = self.skip {
            return Ok(FolderRender::Frozen { skip });
        }
        if !self.errors.is_empty() {
            return Err(self.errors.into());
        }
        let source = self.inputs.first().map_or(folder.path, |first| &first.path);
        let spec = RenderSpec {
            program: "kustomize",
            source: source.into(),
            key: Checksum::of_parts(self.key_parts),
            inputs: self.inputs,
            options: folder.options.clone(),
            warnings: self.warnings,
        };
        Ok(FolderRender::Job(Arc::new(RenderJob::new(
            spec,
            self.recipe,
        ))))
    }

    fn add_folder(
        &mut self,
        folder: &str,
        real_folder: &str,
        plugin_user: Option<&Kustomization>,
    ) -> Result<(), ReadFailure> {
        let user_folder = plugin_user.map_or("", |user| user.real_folder);
        let is_new = self.seen.insert(format!("{real_folder}\0{user_folder}"));
        if !is_new {
            return Ok(());
        }
        // If there is none, or several, kustomize says so.
        for name in KUSTOMIZATIONS {
            let file = names::join(folder, name);
            match self.files.track(folder, name, &file) {
                PathKind::Absent | PathKind::Masked => continue,
                PathKind::Broken(error) => return Err((*error).into()),
                _ => {}
            }
            let staged = names::join(real_folder, name);
            let bytes = self.add_input(&file, staged, name, InputKind::Kustomization)?;
            let text = nonempty_text(&file, bytes)?;
            let parent = Kustomization {
                folder,
                real_folder,
                file: &file,
                text: &text,
                plugin_user,
            };
            for document in Reader::new(&*file, "").values(&text)? {
                self.follow_all(&parent, &document)?;
            }
        }
        Ok(())
    }

    fn follow_all(&mut self, parent: &Kustomization, document: &Value) -> Result<(), ReadFailure> {
        for field in path_fields(document) {
            let error = |message: &str, remedy: &str| parent.diagnostic(&field, message, remedy);
            if self.recipe.fence.is_some()
                && let Err(refusal) = Fence::admit(&field, error)
            {
                self.errors.push(refusal);
            } else if !field.is_inline() {
                self.follow(parent, &field)?;
            } else if field.role == PathRole::Plugin {
                self.follow_plugin(parent, field.path)?;
            }
        }
        Ok(())
    }

    fn follow(&mut self, parent: &Kustomization, field: &PathField) -> Result<(), ReadFailure> {
        let path = parent.path(field);
        self.look_for_skip(parent, field, &path);
        match self.files.track(parent.folder, field.path, &path) {
            PathKind::File | PathKind::Special => self.add_file(parent, field, &path)?,
            PathKind::Folder { .. } => {
                let real = self.files.real_path(&path)?;
                let plugin_user = match field.role {
                    PathRole::Plugin => Some(parent),
                    _ => parent.plugin_user,
                };
                self.add_folder(&path, &real, plugin_user)?;
                self.recipe.links.push((parent.staged(field), real));
            }
            PathKind::Absent => self.note_absent(parent, field, &path),
            PathKind::Masked => {
                let message = format!("{path} is masked");
                self.errors
                    .push(parent.diagnostic(field, message, "remove this entry instead"));
            }
            PathKind::Broken(_) if field.may_be_literal() => {
                let message = "the file that this entry names cannot be read";
                self.errors
                    .push(parent.diagnostic(field, message, "check the path"));
            }
            PathKind::Broken(error) => self.errors.push(*error),
        }
        Ok(())
    }

    fn look_for_skip(&mut self, parent: &Kustomization, field: &PathField, path: &str) {
        if names::below(path, self.stack_folder).is_none() {
            return;
        }
        let skip = [path, SKIP].concat();
        let way = [field.path.trim_end_matches('/'), SKIP].concat();
        if self.files.track(parent.folder, &way, &skip) != PathKind::Absent {
            self.skip = Some(skip);
        }
    }

    fn note_absent(&mut self, parent: &Kustomization, field: &PathField, path: &str) {
        if field.looks_remote() {
            let message =
                "this base is fetched from the network, and only when a local input changes";
            self.warnings
                .push(parent.diagnostic(field, message, "keep a copy on the node"));
            self.recipe.has_remote_base = true;
            return;
        }
        let subject = if field.may_be_literal() {
            "the file that this entry names"
        } else {
            path
        };
        let message = format!("{subject} does not exist");
        self.errors
            .push(parent.diagnostic(field, message, "restore it, or remove this entry"));
    }

    fn add_file(
        &mut self,
        parent: &Kustomization,
        field: &PathField,
        path: &str,
    ) -> Result<(), ReadFailure> {
        if let Some(fence) = &mut self.recipe.fence {
            fence.note_file(&parent.staged(field), parent.real_folder);
        }
        let index = self.inputs.len();
        let bytes = self.add_input(
            path,
            parent.staged(field),
            field.path,
            field.role.input_kind(),
        )?;
        let input = &self.inputs[index];
        // kustomize would open the real file, and not its decrypted copy on the stage.
        if input.encrypted.is_some() && field.path.starts_with('/') {
            let message =
                format!("{path} is encrypted, and cannot be decrypted under an absolute path");
            self.errors
                .push(parent.diagnostic(field, message, "name it by a relative path"));
        }
        match field.role {
            PathRole::Resource if input.is_blank => self.errors.push(empty_file(path)),
            PathRole::Patch if input.is_blank => {}
            PathRole::Resource | PathRole::Patch => {
                self.recipe.manifests.push(index);
                if let Some(user) = parent.plugin_user {
                    self.follow_plugin(user, &decode(bytes).unwrap_or_default())?;
                }
            }
            // If it is no text, kustomize says so.
            PathRole::Plugin => self.follow_plugin(parent, &decode(bytes).unwrap_or_default())?,
            PathRole::Schema | PathRole::Env | PathRole::Data => {}
        }
        Ok(())
    }

    fn follow_plugin(&mut self, parent: &Kustomization, text: &str) -> Result<(), ReadFailure> {
        let is_new = self
            .seen
            .insert(format!("{}\n{}", parent.real_folder, Checksum::of(text)));
        if !is_new {
            return Ok(());
        }
        for document in Reader::new("", "").values(text).unwrap_or_default() {
            if document["apiVersion"] == "builtin" {
                self.follow_all(parent, &document)?;
            }
        }
        Ok(())
    }

    /// The key takes the path as it was `named`, so that it stays the same when the checkout moves.
    fn add_input(
        &mut self,
        path: &str,
        staged: String,
        named: &str,
        kind: InputKind,
    ) -> Result<Vec<u8>, ReadFailure> {
        let file = self.files.load(path)?;
        self.key_parts.extend([Checksum::of(named), file.digest]);
        self.inputs.push(Input::new(path, staged, kind, &file));
        Ok(file.bytes)
    }
}

impl Recipe for KustomizeRecipe {
    fn run(&self, stage: &Stage) -> Result<ProgramOutput, RenderError> {
        for (named, real) in &self.links {
            link(stage, named, real).map_err(|error| stage.io_error(error))?;
        }
        decrypt::copy_inputs(stage)?;
        let mut command = stage.command(Tool::Kustomize)?;
        command.arg("build").arg(stage.path(&self.root));
        let ended = match &self.fence {
            Some(fence) => fence.run(stage, &mut command)?,
            // As in Flux. The restriction would also refuse a file that is named by its absolute path.
            None => stage.run(command.arg("--load-restrictor=LoadRestrictionsNone"))?,
        };
        if ended.status.success() {
            return Ok(stage.output(stage.text(ended.stdout)?));
        }
        let errors = self.syntax_errors(stage);
        if !errors.is_empty() {
            return Err(RenderError::Permanent(errors));
        }
        let error = stage
            .spec
            .error(format!("kustomize: {}", stage.redacted_stderr(&ended)));
        Err(if self.has_remote_base {
            RenderError::Transient(error)
        } else {
            RenderError::permanent(error)
        })
    }

    fn objects(&self, spec: &RenderSpec, output: &ProgramOutput) -> Rendered {
        spec.options
            .read_output(output, &spec.source)
            .without_lines()
    }

    /// A manifest may carry an encrypted file for its program to decrypt. What a generator put in was missed.
    fn allowed_ciphertext(&self, spec: &RenderSpec) -> AllowedCiphertext {
        let texts = ciphertext::input_texts(spec, &[InputKind::Manifest, InputKind::Patch]);
        let declared = texts.flat_map(|text| {
            Reader::new("", "default")
                .read(&text, &mut |_| true)
                .objects
        });
        AllowedCiphertext::Only(
            declared
                .flat_map(|object| ciphertext::in_object(&object))
                .collect(),
        )
    }
}

impl KustomizeRecipe {
    /// The syntax errors in the inputs. Our reader gives the place of a mistake, which kustomize often does not.
    fn syntax_errors(&self, stage: &Stage) -> Vec<Diagnostic> {
        let inputs = &stage.spec.inputs;
        let mut errors = Vec::new();
        for index in &self.manifests {
            errors.extend(syntax_errors_in(stage, &inputs[*index]));
        }
        for input in inputs {
            if input.kind == InputKind::Kustomization {
                errors.extend(inline_patch_error(stage, input));
            }
        }
        errors
    }
}

fn syntax_errors_in(stage: &Stage, input: &Input) -> Vec<Diagnostic> {
    let Ok(bytes) = fs::read(stage.path(&input.staged)) else {
        return Vec::new();
    };
    let text = match nonempty_text(&input.path, bytes) {
        Ok(text) => text,
        Err(error) => return vec![error],
    };
    let reader = Reader {
        secret: input.encrypted.is_some(),
        ..Reader::new(&*input.path, "")
    };
    match reader.values(&text) {
        Ok(_) => Vec::new(),
        // Read as a manifest, its errors can show their lines.
        Err(_) if input.kind == InputKind::Manifest => reader.read(&text, &mut |_| false).errors,
        Err(errors) => errors,
    }
}

/// The error for a broken inline patch. kustomize tells which patch it means only by quoting it, and that is masked.
fn inline_patch_error(stage: &Stage, input: &Input) -> Option<Diagnostic> {
    let text = decode(fs::read(stage.path(&input.staged)).ok()?).ok()?;
    let reader = Reader {
        secret: input.encrypted.is_some(),
        ..Reader::new("", "")
    };
    let documents = reader.values(&text).ok()?;
    let patches = inline_patches(documents.first()?);
    patches.into_iter().find_map(|(at, patch)| {
        let inner = reader.values(patch).err()?.into_iter().next()?;
        let message = format!("in line {} of this patch, {}", inner.line?, inner.message);
        Some(Diagnostic {
            remedy: inner.remedy,
            ..error_at(&text, &input.path, &at, message)
        })
    })
}

fn link(stage: &Stage, named: &str, real: &str) -> io::Result<()> {
    fs::create_dir_all(stage.path(real))?;
    fs::create_dir_all(stage.path(names::split(named).0))?;
    if stage.path(named).exists() {
        return Ok(());
    }
    std::os::unix::fs::symlink(stage.path(real), stage.path(named))
}
