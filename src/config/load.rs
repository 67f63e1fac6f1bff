//! Lays the config files, the environment and the flags over the defaults.

use std::collections::HashSet;
use std::path::PathBuf;

use serde_json::{Map, Value};

use super::files::Files;
use super::locations::{Environment, absolute};
use super::{Config, rules};
use crate::object::Diagnostic;

/// The flags that every command takes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ConfigFlags {
    pub config: Option<PathBuf>,
    pub directories: Vec<PathBuf>,
    pub state_dir: Option<PathBuf>,
    pub kubeconfig: Option<PathBuf>,
}

impl Config {
    /// What these files come to, or every error in them. Files that they name are not opened.
    pub(super) fn of(
        files: &Files,
        flags: &ConfigFlags,
        environment: &Environment,
    ) -> Result<Self, Vec<Diagnostic>> {
        let (config, diagnostics) = Self::gather(files, flags, environment)?;
        if diagnostics.is_empty() {
            Ok(config)
        } else {
            Err(diagnostics)
        }
    }

    /// The keys that are right, and the errors of the others.
    pub(super) fn gather(
        files: &Files,
        flags: &ConfigFlags,
        environment: &Environment,
    ) -> Result<(Self, Vec<Diagnostic>), Vec<Diagnostic>> {
        let absolute = |path: &PathBuf| absolute(path).map_err(|diagnostic| vec![diagnostic]);
        let Files {
            main: file,
            documents,
        } = files;
        let (schema, mut diagnostics, mut merged) = (Self::schema(), Vec::new(), Map::new());
        for document in documents {
            let first = diagnostics.len();
            merge(&mut merged, document.settings(&schema, &mut diagnostics));
            diagnostics[first..].sort_by_key(|diagnostic| (diagnostic.line, diagnostic.column));
        }
        let merged = Value::Object(merged);
        let unset = |pointer: &str| merged.pointer(pointer).is_none();
        let mut config: Self = serde_json::from_value(merged.clone())
            .map_err(|error| vec![Diagnostic::new(error.to_string()).in_file(file)])?;

        if !environment.root && !file.starts_with("/etc") {
            if let (true, Some(home)) = (unset("/directories"), &environment.config_home) {
                config.directories = vec![home.join("trueup/manifests.d")];
            }
            if let (true, Some(home)) = (unset("/stateDir"), &environment.state_home) {
                config.state_dir = home.join("trueup");
            }
        }
        if let Some(state_dir) = flags.state_dir.as_ref().or(environment.state_dir.as_ref()) {
            config.state_dir = absolute(state_dir)?;
        }
        if let Some(kubeconfig) = &flags.kubeconfig {
            config.kubeconfig = Some(absolute(kubeconfig)?);
        }
        if !flags.directories.is_empty() {
            config.configured_directories = config.directories.clone();
            config.directories = flags
                .directories
                .iter()
                .map(absolute)
                .collect::<Result<_, _>>()?;
            config.directories_overridden = true;
        }
        keep_last_of_each(&mut config.directories);
        if unset("/components/defaultSccs/enabled") {
            config.components.default_sccs.enabled = config.embedded();
        }
        if unset("/components/apiserverConfig/enabled") {
            config.components.apiserver_config.enabled = config.embedded();
        }
        config.file = file.clone();

        for (key, diagnostic) in rules::check_whole(&config) {
            let mut placed = documents
                .iter()
                .rev()
                .map(|document| document.at_key(diagnostic.clone(), key));
            diagnostics.push(
                placed
                    .find(|diagnostic| diagnostic.line.is_some())
                    .unwrap_or(diagnostic),
            );
        }
        Ok((config, diagnostics))
    }
}

/// Maps merge, anything else replaces, and null brings the default back.
fn merge(base: &mut Map<String, Value>, layer: Map<String, Value>) {
    for (key, value) in layer {
        match value {
            Value::Null => drop(base.remove(&key)),
            Value::Object(inner) => {
                if let Value::Object(below) = base.entry(key).or_insert_with(|| Map::new().into()) {
                    merge(below, inner);
                }
            }
            value => drop(base.insert(key, value)),
        }
    }
}

/// A directory that is listed twice counts where it is listed last, since later layers win.
fn keep_last_of_each(directories: &mut Vec<PathBuf>) {
    let mut seen = HashSet::new();
    directories.reverse();
    directories.retain(|directory| seen.insert(directory.clone()));
    directories.reverse();
}
