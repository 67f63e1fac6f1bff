//! Where things are when no one says.

use std::env;
use std::path::{Component, Path, PathBuf};

use crate::diagnostic::Diagnostic;

pub const SYSTEM_CONFIG: &str = "/etc/trueup/config.yaml";

/// What the config takes from the process, so that tests can stand in for it.
#[derive(Clone, Debug, Default)]
pub struct Environment {
    pub root: bool,
    pub config: Option<PathBuf>,
    pub state_dir: Option<PathBuf>,
    pub config_home: Option<PathBuf>,
    pub state_home: Option<PathBuf>,
}

impl Environment {
    pub fn of_process() -> Self {
        let path = |name: &str| {
            env::var_os(name)
                .filter(|value| !value.is_empty())
                .map(PathBuf::from)
        };
        // The XDG specification has relative values ignored.
        let xdg = |name: &str, fallback: &str| {
            path(name)
                .filter(|path| path.is_absolute())
                .or_else(|| Some(env::home_dir()?.join(fallback)))
        };
        Self {
            root: crate::host::started_as_root(),
            config: path("TRUEUP_CONFIG"),
            state_dir: path("TRUEUP_STATE_DIR"),
            config_home: xdg("XDG_CONFIG_HOME", ".config"),
            state_home: xdg("XDG_STATE_HOME", ".local/state"),
        }
    }

    pub fn default_config(&self) -> PathBuf {
        match &self.config_home {
            Some(home) if !self.root => home.join("trueup/config.yaml"),
            _ => SYSTEM_CONFIG.into(),
        }
    }
}

/// The folder for what a user's commands keep outside any state directory. `None` with no home of its own.
pub fn cache_dir() -> Option<PathBuf> {
    if crate::host::gave_up_root() {
        return None;
    }
    let named = env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
    let home = named.filter(|path| path.is_absolute());
    Some(
        home.or_else(|| Some(env::home_dir()?.join(".cache")))?
            .join("trueup"),
    )
}

/// Resolves `path` from the working directory.
pub fn absolute(path: &Path) -> Result<PathBuf, Diagnostic> {
    let diagnostic =
        |error| Diagnostic::new(format!("cannot use the path `{}`: {error}", path.display()));
    let path = std::path::absolute(path).map_err(diagnostic)?;
    path.to_str()
        .ok_or_else(|| diagnostic(std::io::Error::other("it is not UTF-8")))?;
    Ok(tidy(&path))
}

/// One spelling for one place, since paths end up in the `trueup/source` annotation. Links stay unresolved,
/// except where `..` leaves one.
pub fn tidy(path: &Path) -> PathBuf {
    let mut tidied = PathBuf::new();
    for part in path.components() {
        if part != Component::ParentDir {
            tidied.push(part);
            continue;
        }
        if tidied.is_symlink() {
            tidied = tidied.canonicalize().unwrap_or(tidied);
        }
        tidied.pop();
    }
    tidied
}
