//! Finds the config files and lays them over the defaults.

use std::collections::HashSet;
use std::fs;
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};

use serde_json::{Map, Value};

use super::document::Document;
use super::locations::{Environment, SYSTEM_CONFIG, absolute};
use super::{Config, rules};
use crate::object::Fault;
use crate::object::text::decode;

const LARGEST_FILE: u64 = 4 << 20;

/// The flags that every command takes. `Config::load` reads the environment itself.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Overrides {
    pub config: Option<PathBuf>,
    pub directories: Vec<PathBuf>,
    pub state_dir: Option<PathBuf>,
    pub kubeconfig: Option<PathBuf>,
}

impl Config {
    /// The effective config, or every fault in its files. Files that it names are not opened.
    pub fn load(flags: &Overrides) -> Result<Self, Vec<Fault>> {
        Self::load_in(flags, &Environment::of_process())
    }

    /// Where a daemon that has outlived a bad edit of its config is most likely to be found.
    pub fn state_dir_despite_faults(flags: &Overrides) -> Option<PathBuf> {
        let salvage = |text: &mut String| {
            if serde_yaml::from_str::<serde_yaml::Value>(text).is_err() {
                *text = text.lines().find(|line| line.starts_with("stateDir:")).unwrap_or_default().into();
            }
        };
        Some(Self::gather(flags, &Environment::of_process(), salvage).ok()?.0.state_dir)
    }

    pub(super) fn load_in(flags: &Overrides, environment: &Environment) -> Result<Self, Vec<Fault>> {
        let (config, faults) = Self::gather(flags, environment, |_| {})?;
        if faults.is_empty() { Ok(config) } else { Err(faults) }
    }

    /// The keys that are right, and the faults of the others. `prepare` sees each file's text first.
    fn gather(
        flags: &Overrides,
        environment: &Environment,
        prepare: impl Fn(&mut String),
    ) -> Result<(Self, Vec<Fault>), Vec<Fault>> {
        let absolute = |path: &PathBuf| absolute(path).map_err(|fault| vec![fault]);
        let named = flags.config.as_ref().or(environment.config.as_ref()).map(absolute).transpose()?;
        // The systemd unit names the system's file whether or not there is one.
        let required = named.as_ref().is_some_and(|file| file != Path::new(SYSTEM_CONFIG));
        let file = named.unwrap_or_else(|| environment.default_config());

        let (schema, mut faults, mut merged) = (Self::schema(), Vec::new(), Map::new());
        let mut documents = documents(&file, required, &mut faults);
        documents.iter_mut().for_each(|document| prepare(&mut document.text));
        for document in &documents {
            let first = faults.len();
            merge(&mut merged, document.settings(&schema, &mut faults));
            faults[first..].sort_by_key(|fault| (fault.line, fault.column));
        }
        let merged = Value::Object(merged);
        let unset = |pointer: &str| merged.pointer(pointer).is_none();
        let mut config: Self = serde_json::from_value(merged.clone())
            .map_err(|error| vec![Fault::new(error.to_string()).in_file(&file)])?;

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
        config.file = file;

        for (key, fault) in rules::check_whole(&config) {
            let mut placed = documents.iter().rev().map(|document| document.at_key(fault.clone(), key));
            faults.push(placed.find(|fault| fault.line.is_some()).unwrap_or(fault));
        }
        Ok((config, faults))
    }
}

pub(super) fn drop_in_folder(file: &Path) -> PathBuf {
    file.with_file_name("config.d")
}

fn documents(file: &Path, required: bool, faults: &mut Vec<Fault>) -> Vec<Document> {
    let unreadable = |path: &Path, error: io::Error| {
        Fault::new(format!("cannot read the config: {error}"))
            .in_file(path)
            .with_remedy("check the path and its permissions")
    };
    let folder = drop_in_folder(file);
    let mut paths = drop_ins(&folder).unwrap_or_else(|error| {
        faults.push(unreadable(&folder, error));
        Vec::new()
    });
    // A dangling link is a config that was meant to be there.
    if required || !file.symlink_metadata().is_err_and(|error| error.kind() == ErrorKind::NotFound) {
        paths.insert(0, file.into());
    }
    let read = |path: PathBuf| {
        let bytes = read_bounded(&path).map_err(|error| unreadable(&path, error))?;
        Ok(Document { text: decode(bytes).map_err(|fault| fault.in_file(&path))?, path })
    };
    paths.into_iter().filter_map(|path| read(path).map_err(|fault| faults.push(fault)).ok()).collect()
}

fn drop_ins(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = match fs::read_dir(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?,
    };
    paths.retain(|path| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        !name.starts_with('.') && (name.ends_with(".yaml") || name.ends_with(".yml"))
    });
    paths.sort();
    Ok(paths)
}

fn read_bounded(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    fs::File::open(path)?.take(LARGEST_FILE + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > LARGEST_FILE {
        return Err(io::Error::other("it is larger than 4 MiB"));
    }
    Ok(bytes)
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
