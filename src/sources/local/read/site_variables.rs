//! The variables that every stack starts from: the node's, the directories' and the config's.

use std::sync::{Arc, LazyLock};

use super::directories::Directories;
use crate::config::Config;
use crate::diagnostic::Diagnostic;
use crate::render::names::VARS;
use crate::render::{JobStatus, ReadFailure, RenderJob, RenderQueue, Variables, VariablesFile};
use crate::stack::{Reading, StackName};

/// Owns the jobs that decrypt variables. No stack has this name, since it starts with `_`.
pub static OWNER: LazyLock<StackName> = LazyLock::new(|| VARS.into());

/// While any file is unknown, so are all: going on without it would apply fallbacks and weaker values.
#[derive(Clone, PartialEq)]
pub enum SiteVariables {
    Known(Variables),
    Failed(Vec<Diagnostic>),
    Pending { reason: String, working: bool },
}

impl SiteVariables {
    /// Queues the decryptions that it needs.
    pub fn of(directories: &Directories, config: &Config, renders: &mut RenderQueue) -> Self {
        let mut jobs = Vec::new();
        let mut layers = Vec::new();
        for file in directories.variables_files() {
            layers.push(match file {
                Ok(VariablesFile::Read(variables)) => Self::Known(variables.clone()),
                Ok(VariablesFile::Encrypted(job)) => {
                    jobs.push(job);
                    Self::decrypted(job, renders)
                }
                Ok(VariablesFile::Failed(errors)) | Err(ReadFailure::Failed(errors)) => {
                    Self::Failed(errors.clone())
                }
                Err(ReadFailure::Busy(_)) => Self::waiting(format!("{VARS} is being written")),
            });
        }
        renders.keep_only(&OWNER, &jobs);
        if let Some(source) = directories.unfetched_source() {
            return Self::waiting(format!(
                "source {source} may hold variables, and has no snapshot"
            ));
        }
        let mut known = Vec::new();
        for layer in layers {
            match layer {
                Self::Known(variables) => known.push(variables),
                unknown => return unknown,
            }
        }
        Self::Known(Variables::of(config, known))
    }

    /// The variables, or else the reading of a stack that needs them.
    pub fn known(&self) -> Result<&Variables, Reading> {
        match self {
            Self::Known(variables) => Ok(variables),
            Self::Failed(errors) => Err(Reading::Failed(errors.clone())),
            Self::Pending { reason, working } => Err(Reading::Pending {
                reason: reason.clone(),
                working: *working,
            }),
        }
    }

    fn decrypted(job: &Arc<RenderJob>, renders: &mut RenderQueue) -> Self {
        let JobStatus::Done(result) = renders.status(&OWNER, job) else {
            return Self::Pending {
                reason: format!("running sops on {VARS}"),
                working: true,
            };
        };
        if !result.errors.is_empty() {
            return Self::Failed(result.errors.clone());
        }
        Self::Known(result.variables.as_deref().cloned().unwrap_or_default())
    }

    fn waiting(reason: String) -> Self {
        Self::Pending {
            reason,
            working: false,
        }
    }
}
