//! Decides whether the config files can be used, in the light of what they held before.

use std::io;
use std::path::{Path, PathBuf};

use super::accepted::{self, Accepted};
use super::files::Files;
use super::locations::Environment;
use super::loss::{self, Blank};
use super::{Config, ConfigFlags};
use crate::disk::ReadError;
use crate::object::Diagnostic;
use crate::store;

/// A config to work with, and the text that it came from.
#[derive(Clone)]
pub struct Usable {
    config: Config,
    accepted: Accepted,
    doubt: Option<Diagnostic>,
    /// A flag or the environment names the state directory, so no loss can hide it.
    state_dir_is_given: bool,
}

pub struct Rejected {
    /// Never empty.
    pub diagnostics: Vec<Diagnostic>,
    /// After a loss, what a daemon can start with. A mistyped edit has none: its author is there to see the error.
    pub last_good: Option<Box<Usable>>,
}

impl From<Vec<Diagnostic>> for Rejected {
    fn from(diagnostics: Vec<Diagnostic>) -> Self {
        Self {
            diagnostics,
            last_good: None,
        }
    }
}

impl Usable {
    /// Reads the files, and compares them with the copy in the state directory. Writes nothing.
    pub fn read(flags: &ConfigFlags) -> Result<Self, Rejected> {
        Reader {
            flags,
            environment: &Environment::of_process(),
        }
        .read(None)
    }

    /// As `read`, but compares with this config, which a full disk may have kept from being saved.
    pub fn reread(&self, flags: &ConfigFlags) -> Result<Self, Rejected> {
        Reader {
            flags,
            environment: &Environment::of_process(),
        }
        .read(Some(self.accepted.clone()))
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    /// A blank that may or may not be a loss. While there is one, pruning is off.
    pub fn doubt(&self) -> Option<&Diagnostic> {
        self.doubt.as_ref()
    }

    /// For a command that has just taken the state lock. Fails, with nothing changed, on a newer release's copy.
    pub fn begin_using(&self) -> Result<(), ReadError> {
        Accepted::check_stored(&self.config.state_dir)?;
        if let Err(diagnostic) = self.remember() {
            tracing::warn!("{diagnostic}");
        }
        Ok(())
    }

    /// Makes this the accepted config. The caller holds the state lock.
    pub fn remember(&self) -> Result<(), Diagnostic> {
        let Config {
            state_dir, file, ..
        } = &self.config;
        self.accepted.save(state_dir).map_err(|error| {
            Diagnostic::new(format!(
                "no copy of the config can be kept: {}",
                error.kind()
            ))
            .in_file(state_dir)
        })?;
        self.point_to_state_dir().map_err(|error| {
            Diagnostic::new(format!(
                "`stateDir` cannot be noted beside this file: {}",
                error.kind()
            ))
            .in_file(file)
            .with_remedy(
                "set TRUEUP_STATE_DIR, so that the state is found even if the file is lost",
            )
        })
    }

    fn point_to_state_dir(&self) -> io::Result<()> {
        if self.state_dir_is_given {
            return Ok(());
        }
        let is_set = self
            .accepted
            .files
            .documents
            .iter()
            .any(|document| document.sets(&["stateDir"]));
        accepted::save_pointer(&self.config.file, is_set.then_some(&*self.config.state_dir))
    }
}

impl Config {
    /// Where a daemon that has outlived a bad edit of its config is most likely to be found.
    pub fn state_dir_despite_faults(flags: &ConfigFlags) -> Option<PathBuf> {
        let reader = Reader {
            flags,
            environment: &Environment::of_process(),
        };
        let (mut files, _) = Files::read(flags, reader.environment).ok()?;
        if let Some(state_dir) = reader.earlier_state_dir(&files) {
            return Some(state_dir);
        }
        for document in &mut files.documents {
            if serde_yaml::from_str::<serde_yaml::Value>(&document.text).is_err() {
                let line = document
                    .text
                    .lines()
                    .find(|line| line.starts_with("stateDir:"));
                document.text = line.unwrap_or_default().into();
            }
        }
        Some(
            Self::gather(&files, flags, reader.environment)
                .ok()?
                .0
                .state_dir,
        )
    }
}

pub(super) struct Reader<'a> {
    pub flags: &'a ConfigFlags,
    pub environment: &'a Environment,
}

impl Reader<'_> {
    pub fn read(&self, running: Option<Accepted>) -> Result<Usable, Rejected> {
        let (files, mut losses) =
            Files::read(self.flags, self.environment).map_err(|diagnostic| vec![diagnostic])?;
        let (config, mistakes) = Config::gather(&files, self.flags, self.environment)?;
        let state_dir = self
            .earlier_state_dir(&files)
            .unwrap_or_else(|| config.state_dir.clone());
        let earlier = running.or_else(|| Accepted::read(&state_dir, &files.main));
        let blanks = Blank::all_in(&files);
        let mut unproven = false;
        if let Some(earlier) = &earlier {
            let missing = self.missing_files(&files, &config, &earlier.files, &losses);
            losses.extend(missing);
            for blank in &blanks {
                let is_old = blank.was_blank_in(&earlier.files);
                if blank.had_content_in(&earlier.files) || (blank.is_risky_key() && !is_old) {
                    losses.push(blank.diagnostic());
                }
                unproven |= earlier.unproven && is_old && is_suspect(blank);
            }
        } else if blanks.iter().any(is_suspect) {
            let past = Past::of(&state_dir, &config);
            for blank in blanks.iter().filter(|blank| is_suspect(blank)) {
                match past {
                    // A file that was always empty is fine.
                    Past::None if blank.is_whole_file() => {}
                    Past::None | Past::Contradicts => losses.push(blank.diagnostic()),
                    Past::Fits => unproven = true,
                }
            }
        }
        if losses.is_empty() && mistakes.is_empty() {
            return Ok(self.usable(Accepted { files, unproven })?);
        }
        let fallback = earlier.filter(|_| !losses.is_empty());
        let last_good = fallback
            .and_then(|earlier| self.usable(earlier).ok())
            .map(Box::new);
        Err(Rejected {
            diagnostics: [losses, mistakes].concat(),
            last_good,
        })
    }

    /// A file that makes no difference any more, such as a drop-in that was renamed, is not missed.
    fn missing_files(
        &self,
        files: &Files,
        config: &Config,
        earlier: &Files,
        unreadable: &[Diagnostic],
    ) -> Vec<Diagnostic> {
        let is_reported = |path: &Path| {
            unreadable
                .iter()
                .flat_map(|diagnostic| &diagnostic.file)
                .any(|file| path.starts_with(file))
        };
        let makes_a_difference = |document| {
            let restored = Config::gather(&files.with(document), self.flags, self.environment);
            !restored.is_ok_and(|(restored, _)| restored == *config)
        };
        let mut diagnostics = Vec::new();
        for document in &earlier.documents {
            if files.get(&document.path).is_none()
                && !is_reported(&document.path)
                && makes_a_difference(document)
            {
                diagnostics.push(loss::missing(&document.path));
            }
        }
        diagnostics
    }

    fn usable(&self, accepted: Accepted) -> Result<Usable, Vec<Diagnostic>> {
        let mut config = Config::of(&accepted.files, self.flags, self.environment)?;
        let suspect = Blank::all_in(&accepted.files)
            .into_iter()
            .find(is_suspect)
            .filter(|_| accepted.unproven);
        let doubt = suspect.map(|blank| {
            let mut diagnostic = blank.diagnostic();
            diagnostic.message += "; trueup has no earlier copy to compare with, so pruning is off";
            diagnostic
        });
        if doubt.is_some() {
            config.prune.enabled = false;
        }
        Ok(Usable {
            config,
            accepted,
            doubt,
            state_dir_is_given: self.state_dir_is_given(),
        })
    }

    fn state_dir_is_given(&self) -> bool {
        self.flags.state_dir.is_some() || self.environment.state_dir.is_some()
    }

    fn earlier_state_dir(&self, files: &Files) -> Option<PathBuf> {
        if self.state_dir_is_given() {
            None
        } else {
            accepted::read_pointer(&files.main)
        }
    }
}

fn is_suspect(blank: &Blank) -> bool {
    blank.is_whole_file() || blank.is_risky_key()
}

/// What a state directory with no copy of the config, as release 0.1.0 leaves it, says about a config.
#[derive(Clone, Copy)]
enum Past {
    /// It was never used.
    None,
    Fits,
    /// It was used under another path or name, or attached where this config would start a cluster.
    Contradicts,
}

impl Past {
    fn of(state_dir: &Path, config: &Config) -> Self {
        if state_dir != config.state_dir {
            return Self::Contradicts;
        }
        if matches!(
            store::File::Record.read(state_dir),
            Ok(None) | Err(ReadError::Io { .. })
        ) {
            return Self::None;
        }
        let status = store::saved_status(state_dir).ok().flatten();
        let renamed = status.is_some_and(|status| status.name != config.name);
        let starts_a_cluster = config.embedded() && !config.cluster_kubeconfig().exists();
        if renamed || starts_a_cluster {
            Self::Contradicts
        } else {
            Self::Fits
        }
    }
}

#[cfg(test)]
mod tests;
