//! Lays the config files, the environment and the flags over the defaults.

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;

use serde::Deserialize;
use serde_json::{Map, Value};

use super::document::{ConfigFile, merge};
use super::files::ConfigFiles;
use super::flags::ConfigFlags;
use super::locations::{Environment, absolute};
use super::settings::Config;
use super::shipped::{self, Layers, Shipped, Unpacked};
use super::{node, rules};
use crate::diagnostic::Diagnostic;

/// What the files come to with their wrong keys left out.
pub struct Gathered {
    pub config: Config,
    pub errors: Vec<Diagnostic>,
    /// The labels of the sources' files that it names, each with the key that does.
    pub labels: BTreeMap<String, &'static str>,
    /// The entries of `sources`, with labels for those files.
    pub entries: Vec<Value>,
}

/// What these files come to, or every error in them. Files that they name are not opened.
pub fn config(
    files: &ConfigFiles,
    flags: &ConfigFlags,
    environment: &Environment,
) -> Result<Config, Vec<Diagnostic>> {
    let Gathered { config, errors, .. } =
        gather(files, flags, environment).map_err(|error| vec![error])?;
    if errors.is_empty() {
        Ok(config)
    } else {
        Err(errors)
    }
}

/// Fails only if there is no config to be had at all, as when a flag's path cannot be used.
pub fn gather(
    files: &ConfigFiles,
    flags: &ConfigFlags,
    environment: &Environment,
) -> Result<Gathered, Diagnostic> {
    let (layers, unpacked) = (Layers::default(), Unpacked::at("/".as_ref()));
    gather_with(files, &layers, &unpacked, flags, environment)
}

pub fn gather_with(
    files: &ConfigFiles,
    layers: &Layers,
    unpacked: &Unpacked,
    flags: &ConfigFlags,
    environment: &Environment,
) -> Result<Gathered, Diagnostic> {
    let schema = Config::schema();
    let mut errors = Vec::new();
    let mut merged = Map::new();
    for document in &files.documents {
        let first = errors.len();
        merge(&mut merged, document.settings(&schema, &mut errors));
        errors[first..].sort_by_key(|error| (error.line, error.column));
    }
    let decrypted = shipped::lay_over(&mut merged, layers, &schema, &mut errors);
    let mut merged = Value::Object(merged);
    let entries = merged["sources"].as_array().cloned().unwrap_or_default();
    let labels = shipped::resolve_labels(&mut merged, layers, unpacked);
    let is_unset = |pointer: &str| merged.pointer(pointer).is_none();
    let mut config = Config::deserialize(&merged)
        .map_err(|error| Diagnostic::new(error.to_string()).in_file(&files.main))?;
    config.file = files.main.clone();
    config.shipped = Shipped {
        checksum: layers.checksum(),
        decrypted,
    };

    if !environment.root && !files.main.starts_with("/etc") {
        if is_unset("/directories")
            && let Some(home) = &environment.config_home
        {
            config.directories = vec![home.join("trueup/manifests.d")];
        }
        if is_unset("/stateDir")
            && let Some(home) = &environment.state_home
        {
            config.state_dir = home.join("trueup");
        }
    }
    apply_flags(&mut config, flags, environment)?;
    keep_last_of_each(&mut config.directories);
    if is_unset("/node/podCidr") {
        config.node.pod_cidr = config.node.default_pod_cidr();
    }
    if is_unset("/components/defaultSccs/enabled") {
        config.components.default_sccs.enabled = config.embedded();
    }
    if is_unset("/components/apiserverConfig/enabled") {
        config.components.apiserver_config.enabled = config.embedded();
    }

    // A node's config can serve a command such as `diff` on another machine, which needs the flag to reach the node.
    let is_remote = flags.kubeconfig.is_some() && !flags.node;
    let node_errors = (!is_remote).then(|| node::check(&config));
    for (key, error) in [rules::check_whole(&config), node_errors.unwrap_or_default()].concat() {
        errors.push(at_strongest_setting(error, key, &in_order(files, layers)));
    }
    Ok(Gathered {
        config,
        errors,
        labels,
        entries,
    })
}

/// The box's own files and the layers' documents, from weakest to strongest.
pub fn in_order(files: &ConfigFiles, layers: &Layers) -> Vec<ConfigFile> {
    let shipped = layers.iter().flat_map(|layer| &layer.documents);
    let own = files.documents.iter().cloned();
    own.chain(shipped.map(|document| document.file())).collect()
}

fn apply_flags(
    config: &mut Config,
    flags: &ConfigFlags,
    environment: &Environment,
) -> Result<(), Diagnostic> {
    if let Some(state_dir) = flags.state_dir.as_ref().or(environment.state_dir.as_ref()) {
        config.state_dir = absolute(state_dir)?;
    }
    if let Some(kubeconfig) = &flags.kubeconfig {
        config.kubeconfig = Some(absolute(kubeconfig)?);
    }
    config.node.enabled |= flags.node;
    if !flags.directories.is_empty() {
        config.configured_directories = std::mem::take(&mut config.directories);
        for directory in &flags.directories {
            config.directories.push(absolute(directory)?);
        }
        config.directories_overridden = true;
    }
    Ok(())
}

/// Places `error` in the last file that sets `key`, if any does.
pub fn at_strongest_setting(error: Diagnostic, key: &[&str], files: &[ConfigFile]) -> Diagnostic {
    let strongest_first = files.iter().rev();
    strongest_first
        .map(|document| document.at_key(error.clone(), key))
        .find(|placed| placed.line.is_some())
        .unwrap_or(error)
}

/// A directory that is listed twice counts where it is listed last, since later layers win.
fn keep_last_of_each(directories: &mut Vec<PathBuf>) {
    let mut seen = HashSet::new();
    directories.reverse();
    directories.retain(|directory| seen.insert(directory.clone()));
    directories.reverse();
}
