//! Lays the config files, the environment and the flags over the defaults.

use std::collections::HashSet;
use std::path::PathBuf;

use serde_json::{Map, Value};

use super::files::Files;
use super::locations::{Environment, absolute};
use super::{Config, rules};
use crate::object::Fault;

/// The flags that every command takes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Overrides {
    pub config: Option<PathBuf>,
    pub directories: Vec<PathBuf>,
    pub state_dir: Option<PathBuf>,
    pub kubeconfig: Option<PathBuf>,
}

impl Config {
    /// What these files come to, or every fault in them. Files that they name are not opened.
    pub(super) fn of(
        files: &Files,
        flags: &Overrides,
        environment: &Environment,
    ) -> Result<Self, Vec<Fault>> {
        let (config, faults) = Self::gather(files, flags, environment)?;
        if faults.is_empty() { Ok(config) } else { Err(faults) }
    }

    /// The keys that are right, and the faults of the others.
    pub(super) fn gather(
        files: &Files,
        flags: &Overrides,
        environment: &Environment,
    ) -> Result<(Self, Vec<Fault>), Vec<Fault>> {
        let absolute = |path: &PathBuf| absolute(path).map_err(|fault| vec![fault]);
        let Files { main: file, documents } = files;
        let (schema, mut faults, mut merged) = (Self::schema(), Vec::new(), Map::new());
        for document in documents {
            let first = faults.len();
            merge(&mut merged, document.settings(&schema, &mut faults));
            faults[first..].sort_by_key(|fault| (fault.line, fault.column));
        }
        let merged = Value::Object(merged);
        let unset = |pointer: &str| merged.pointer(pointer).is_none();
        let mut config: Self = serde_json::from_value(merged.clone())
            .map_err(|error| vec![Fault::new(error.to_string()).in_file(file)])?;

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
            config.directories = flags.directories.iter().map(absolute).collect::<Result<_, _>>()?;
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

        for (key, fault) in rules::check_whole(&config) {
            let mut placed = documents.iter().rev().map(|document| document.at_key(fault.clone(), key));
            faults.push(placed.find(|fault| fault.line.is_some()).unwrap_or(fault));
        }
        Ok((config, faults))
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
