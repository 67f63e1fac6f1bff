//! Which folders are the manifest directories, and in what order, once the sources have taken their places.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::snapshots::{Snapshots, keys_checksum};
use crate::config::{Config, Source, Verify, placed_source};
use crate::diagnostic::Diagnostic;
use crate::object::Checksum;
use crate::render::Variables;

pub const MISSING_PATH_REMEDY: &str =
    "add it, correct `paths` or its variables, or list it in `optionalPaths`";

/// One manifest directory.
#[derive(Clone)]
pub struct Position {
    pub path: PathBuf,
    pub source: Option<Arc<InSource>>,
    /// Whether it is an entry of a source's `paths` that is not optional.
    pub is_required: bool,
}

/// What the directories of one source share.
pub struct InSource {
    pub name: String,
    pub snapshots: Snapshots,
    /// The path of the link to the current snapshot.
    pub link: Arc<str>,
    /// Why its `paths` name no folders.
    pub error: Option<Diagnostic>,
    verify: Verify,
}

impl InSource {
    /// The checksum of the keys that it trusts now. It reads their files.
    pub fn keys(&self) -> Checksum {
        keys_checksum(&self.verify)
    }
}

/// The positions, lowest first.
pub fn positions(config: &Config) -> Vec<Position> {
    let sources = config.followed_sources();
    let is_placed = |source: &&Source| {
        let mut placed = config.directories.iter().map(|path| placed_source(path));
        placed.any(|name| name == Some(&source.name))
    };
    let mut positions = Vec::new();
    for source in sources.iter().filter(|source| !is_placed(source)) {
        positions.extend(positions_of(source, config));
    }
    for path in &config.directories {
        let named = |source: &&Source| placed_source(path) == Some(&source.name);
        match sources.iter().find(named) {
            Some(source) => positions.extend(positions_of(source, config)),
            None => positions.push(Position {
                path: path.clone(),
                source: None,
                is_required: false,
            }),
        }
    }
    positions
}

/// Every manifest directory, those of the sources among them, lowest first.
pub fn directory_paths(config: &Config) -> Vec<PathBuf> {
    let positions = positions(config).into_iter();
    positions.map(|position| position.path).collect()
}

/// The directories that `--dir` took the place of, if it was given.
pub fn replaced_paths(config: &Config) -> Vec<PathBuf> {
    if !config.directories_overridden {
        return Vec::new();
    }
    directory_paths(&Config {
        directories: config.configured_directories.clone(),
        directories_overridden: false,
        ..config.clone()
    })
}

fn positions_of(source: &Source, config: &Config) -> Vec<Position> {
    let snapshots = Snapshots::of(&config.state_dir, &source.name);
    let link = snapshots.link();
    let (paths, error) = match expanded_paths(source, config) {
        Ok(paths) => (paths, None),
        Err(error) => (vec![PathBuf::new()], Some(error)),
    };
    let shared = Arc::new(InSource {
        name: source.name.clone(),
        link: link.to_string_lossy().into(),
        snapshots,
        error,
        verify: source.verify.clone(),
    });
    let position = |(index, path)| Position {
        path: link.join(path).components().collect(),
        source: Some(shared.clone()),
        is_required: !source.is_optional(index),
    };
    paths.into_iter().enumerate().map(position).collect()
}

/// Fails for a revision that lacks a required one of the source's expanded `paths`, or all of them.
pub fn refuse_missing_paths(
    source: &Source,
    paths: &[PathBuf],
    has_folder: impl Fn(&Path) -> bool,
) -> Result<(), String> {
    let has_none = !paths.iter().any(|path| has_folder(path));
    let mut missing = Vec::new();
    for (index, path) in paths.iter().enumerate() {
        if has_none || !(source.is_optional(index) || has_folder(path)) {
            missing.push(path.to_string_lossy());
        }
    }
    if missing.is_empty() {
        return Ok(());
    }
    let remedy = if has_none {
        "add it, or correct `paths` or its variables"
    } else {
        MISSING_PATH_REMEDY
    };
    Err(format!(
        "it has no folder {}; {remedy}",
        missing.join(" or ")
    ))
}

/// The source's `paths`, from the top of its snapshot. Never empty.
pub fn expanded_paths(source: &Source, config: &Config) -> Result<Vec<PathBuf>, Diagnostic> {
    if source.paths.is_empty() {
        return Ok(vec![PathBuf::new()]);
    }
    let variables = Variables::of(config, []);
    let expand = |typed: &String| {
        expanded_path(typed, &variables).map_err(|cause| {
            Diagnostic::new(format!("source {}: in `{typed}`, {cause}", source.name))
                .in_file(&config.file)
                .with_remedy("set the variable in the config's `vars`")
        })
    };
    source.paths.iter().map(expand).collect()
}

/// One entry of `paths`, from the top of its snapshot.
pub fn expanded_path(typed: &str, variables: &Variables) -> Result<PathBuf, String> {
    let path = variables.expand(typed.trim_end_matches('/'));
    let path = path.map_err(|error| error.message.to_string())?;
    // With no SITE, `sites/${SITE}` would take in every site.
    if path.split('/').any(|part| matches!(part, "" | "..")) {
        return Err("a variable is empty, or leads out of the source".into());
    }
    Ok(path.split('/').filter(|part| *part != ".").collect())
}
