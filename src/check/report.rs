//! The result of a check.

use serde::Serialize;

use super::desired::DesiredSet;
use super::{foreign, inert, unexpanded};
use crate::config::Config;
use crate::diagnostic::Diagnostic;
use crate::diagnostic::suggest::nearest;
use crate::object::Checksum;
use crate::stack::UnpinnedChart;
use crate::{render, sources};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct CheckReport {
    pub objects: usize,
    pub stacks: usize,
    /// The checksum of the files, as the status has it.
    pub inputs: Checksum,
    pub unpinned_charts: Vec<UnpinnedChart>,
    pub errors: Vec<Diagnostic>,
    pub warnings: Vec<Diagnostic>,
    pub skipped: Vec<Diagnostic>,
    /// The version of the throwaway server, if there was one.
    pub server: Option<String>,
}

impl CheckReport {
    /// A report of all that can be told with no server.
    pub fn of(config: &Config, desired: &DesiredSet) -> Self {
        let all_warnings = desired.resolved.warnings.iter().cloned();
        let (skipped, warnings) = all_warnings.partition(render::is_about_missing_key);
        let mut report = Self {
            objects: desired.resolved.objects.len(),
            stacks: desired.resolved.stacks.len(),
            inputs: desired.resolved.inputs,
            unpinned_charts: desired.unpinned.clone(),
            errors: desired.errors(|_| true),
            warnings,
            skipped,
            server: None,
        };
        if config.sops.skip_without_key {
            report.skipped.extend(sources::skipped_variables(config));
        }
        let missing = Self::missing_directories(config);
        if config.directories_overridden {
            report.errors.extend(missing);
        } else {
            report.warnings.extend(missing);
        }
        if config.directories_overridden && report.errors.is_empty() {
            report.warnings.extend(without_stacks(config, desired));
        }
        report.warnings.extend(unexpanded::lint(config, desired));
        report.warnings.extend(foreign::lint(config, desired));
        report.warnings.extend(inert::lint(config, desired));
        report
    }

    /// One default directory is often absent, so those count only if all are. One from `--dir` always does.
    pub fn missing_directories(config: &Config) -> Vec<Diagnostic> {
        let (present, missing): (Vec<_>, Vec<_>) =
            config.directories.iter().partition(|it| it.exists());
        let has_any = !present.is_empty() || !config.sources.is_empty();
        if !config.directories_overridden && has_any {
            return Vec::new();
        }
        // A dangling link is reported as unreadable.
        let missing = missing.into_iter().filter(|it| !it.is_symlink());
        let error = |directory: &std::path::PathBuf| Diagnostic {
            remedy: similar_neighbour(directory).map(|name| format!("did you mean `{name}`?")),
            ..Diagnostic::new("this directory does not exist").in_file(directory)
        };
        missing.map(error).collect()
    }
}

fn similar_neighbour(directory: &std::path::Path) -> Option<String> {
    let entries = directory.parent()?.read_dir().ok()?.flatten();
    let folders = entries.filter(|entry| entry.path().is_dir());
    let names: Vec<_> = folders
        .filter_map(|it| it.file_name().into_string().ok())
        .collect();
    let typed = directory.file_name()?.to_str()?;
    nearest(typed, names.iter().map(String::as_str)).map(Into::into)
}

fn without_stacks(config: &Config, desired: &DesiredSet) -> Option<Diagnostic> {
    // A built-in has its name for a path, unless a file replaces it.
    let has_none = desired.paths.iter().all(|(stack, path)| **stack == **path);
    let warning = Diagnostic::new("this directory holds no stack, so nothing was checked");
    has_none.then_some(warning.in_file(config.directories.last()?))
}
