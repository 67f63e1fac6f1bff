//! One run of an upstream program: its inputs, and the way from them to objects.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde::{Deserialize, Serialize};

use super::cache::Cache;
use super::input::Input;
use super::options::{Options, Yield};
use super::stage::Stage;
use super::{ciphertext, helm, kustomize, sops};
use crate::config::Config;
use crate::object::{Checksum, Diagnostic};

pub struct Job {
    /// The origin of its objects, which also names it in the cache.
    pub source: Arc<str>,
    /// Of all that the program's output depends on, wherever the files lie.
    pub key: Checksum,
    pub recipe: Recipe,
    pub inputs: Vec<Input>,
    pub options: Arc<Options>,
    pub warnings: Vec<Diagnostic>,
    /// A `.skip` beside one of the inputs.
    pub skip: Option<String>,
}

pub enum Recipe {
    Sops,
    Kustomize(kustomize::Recipe),
    Helm(helm::Recipe),
}

/// A program's output, as the cache holds it.
#[derive(Serialize, Deserialize)]
pub struct Output {
    pub text: String,
    /// Something decrypted went into it.
    pub secret: bool,
}

pub enum Failure {
    /// It would fail again on the same inputs.
    Lasting(Vec<Diagnostic>),
    /// Worth another try, after a while.
    Passing(Diagnostic),
    NeedsCluster,
    /// An input changed after it was looked at.
    Outdated,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Cluster {
    /// Charts are rendered without one.
    Unused,
    Down,
    Up,
}

/// What a job works with.
pub struct Workshop {
    pub config: Arc<Config>,
    pub cache: Option<Cache>,
    pub cluster: Cluster,
    pub cancelled: Arc<AtomicBool>,
}

impl Job {
    /// With nothing gathered yet.
    pub fn new(source: &str, options: &Arc<Options>) -> Self {
        let (key, inputs, warnings, skip) = Default::default();
        Self {
            source: source.into(),
            key,
            recipe: Recipe::Sops,
            inputs,
            options: options.clone(),
            warnings,
            skip,
        }
    }

    pub fn program(&self) -> &'static str {
        match self.recipe {
            Recipe::Sops => "sops",
            Recipe::Kustomize(_) => "kustomize",
            Recipe::Helm(_) => "helm",
        }
    }

    pub fn is_same(&self, other: &Self) -> bool {
        self.key == other.key && self.options == other.options
    }

    pub fn diagnostic(&self, message: impl Into<String>) -> Diagnostic {
        Diagnostic::new(message).in_file(&*self.source)
    }

    /// Blocks.
    pub fn run(&self, workshop: &Workshop) -> Result<Yield, Failure> {
        let cached = workshop
            .cache
            .as_ref()
            .and_then(|cache| cache.load(&self.source, self.key));
        if let Some(output) = cached {
            let read = self.read(&output);
            // Release 0.1.0 left a UTF-16 file encrypted, and cached what came of it.
            if read.diagnostics.is_empty() || !self.decrypts() {
                return Ok(read);
            }
        }
        Ok(self.read(&self.render(workshop)?))
    }

    pub fn decrypts(&self) -> bool {
        self.inputs.iter().any(|input| input.encrypted.is_some())
    }

    fn read(&self, output: &Output) -> Yield {
        let mut read = match &self.recipe {
            Recipe::Helm(recipe) => recipe.objects(self, output),
            _ => self
                .options
                .read(&output.text, &self.source, output.secret, |_| true),
        };
        if !matches!(self.recipe, Recipe::Sops) {
            read = read.without_lines();
        }
        read.diagnostics
            .extend(ciphertext::in_values(&read.objects));
        read.diagnostics
            .extend(ciphertext::passed_through(self, &read.objects));
        read.warnings.extend_from_slice(&self.warnings);
        read
    }

    fn render(&self, workshop: &Workshop) -> Result<Output, Failure> {
        if matches!(self.recipe, Recipe::Helm(_)) && workshop.cluster == Cluster::Down {
            return Err(Failure::NeedsCluster);
        }
        let stage = Stage::set(self, workshop)?;
        let text = match &self.recipe {
            Recipe::Sops => sops::render(&stage),
            Recipe::Kustomize(recipe) => recipe.render(&stage),
            Recipe::Helm(recipe) => recipe.render(&stage),
        }?;
        let output = Output {
            text,
            secret: self.decrypts(),
        };
        // A render that was overtaken must not replace the entry of the one that is in force.
        if let Some(cache) = workshop
            .cache
            .as_ref()
            .filter(|_| !workshop.cancelled.load(Ordering::Relaxed))
        {
            cache.save(&self.source, self.key, &output);
        }
        Ok(output)
    }
}
