//! Which folders are the manifest directories, and in what order, once the sources have taken their places.

use std::path::PathBuf;
use std::sync::Arc;

use super::snapshots::Snapshots;
use crate::config::{Config, Source, placed_source};
use crate::object::Diagnostic;
use crate::render::Variables;

/// One manifest directory.
#[derive(Clone)]
pub struct Position {
    pub path: PathBuf,
    pub source: Option<Arc<InSource>>,
}

/// What the directories of one source share.
pub struct InSource {
    pub name: String,
    pub snapshots: Snapshots,
    /// The path of the link to the current snapshot.
    pub link: Arc<str>,
    /// Why its `paths` name no folders.
    pub error: Option<Diagnostic>,
}

/// Lowest first.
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

/// Those that `--dir` took the place of, if it was given.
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
    });
    let position = |path| Position {
        path: link.join(path).components().collect(),
        source: Some(shared.clone()),
    };
    paths.into_iter().map(position).collect()
}

/// The source's `paths`, from the top of its snapshot. Never empty.
pub fn expanded_paths(source: &Source, config: &Config) -> Result<Vec<PathBuf>, Diagnostic> {
    let variables = Variables::of(config, []);
    let expand = |typed: &String| {
        let refuse = |cause: &str| {
            Diagnostic::new(format!("source {}: in `{typed}`, {cause}", source.name))
                .in_file(&config.file)
                .with_remedy("set the variable in the config's `vars`")
        };
        let path = variables
            .expand(typed.trim_end_matches('/'))
            .map_err(|error| refuse(&error.message))?;
        // With no SITE, `sites/${SITE}` would take in every site.
        if path.split('/').any(|part| matches!(part, "" | "..")) {
            return Err(refuse("a variable is empty, or leads out of the source"));
        }
        Ok(path.split('/').filter(|part| *part != ".").collect())
    };
    if source.paths.is_empty() {
        return Ok(vec![PathBuf::new()]);
    }
    source.paths.iter().map(expand).collect()
}
