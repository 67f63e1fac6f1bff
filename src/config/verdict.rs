//! Decides whether the config files can be used, in the light of what they held before.

use std::io;
use std::path::{Path, PathBuf};

use super::accepted::{self, Accepted};
use super::files::{ConfigFiles, drop_in_folder};
use super::flags::ConfigFlags;
use super::load::{self, Gathered};
use super::locations::Environment;
use super::loss::{self, Blank};
use super::node_name::NodeName;
use super::past::EarlierUse;
use super::settings::Config;
use super::shipped::{Book, Layers};
use crate::diagnostic::Diagnostic;
use crate::disk::ReadError;

/// A config to work with, and the text that it came from.
#[derive(Clone)]
pub struct Usable {
    pub(super) config: Config,
    /// The config with no layer.
    pub(super) own: Config,
    pub(super) layers: Layers,
    pub(super) accepted: Accepted,
    pub(super) flags: ConfigFlags,
    pub(super) environment: Environment,
    doubt: Option<Diagnostic>,
    /// A flag or the environment names the state directory, so no loss can hide it.
    state_dir_is_given: bool,
}

pub struct RejectedConfig {
    /// The mistakes, of which there is at least one.
    pub diagnostics: Vec<Diagnostic>,
    /// What a daemon can start with, if it has accepted a config before.
    pub last_good: Option<Box<Usable>>,
}

impl From<Vec<Diagnostic>> for RejectedConfig {
    fn from(diagnostics: Vec<Diagnostic>) -> Self {
        Self {
            diagnostics,
            last_good: None,
        }
    }
}

impl Usable {
    /// Reads the files, compares them with the copy in the state directory, and adds the layers in force. It writes
    /// nothing but those layers' files.
    pub fn read(flags: &ConfigFlags) -> Result<Self, RejectedConfig> {
        let environment = &Environment::of_process();
        let mut rejected = match (ConfigLoader { flags, environment }).read(None) {
            Ok(usable) => match usable.clone().with_kept_name().with_stored_layers() {
                Ok(usable) => return Ok(usable),
                Err(diagnostics) => RejectedConfig {
                    diagnostics,
                    last_good: Some(Box::new(Self::last_accepted(flags).unwrap_or(usable))),
                },
            },
            Err(rejected) => rejected,
        };
        rejected.last_good = (rejected.last_good).map(|usable| Box::new(usable.into_last_run()));
        Err(rejected)
    }

    /// Reads as `read` does, but compares with this config, which a full disk may have kept from being saved.
    pub fn reread(&self, flags: &ConfigFlags) -> Result<Self, RejectedConfig> {
        let environment = &Environment::of_process();
        let edited = ConfigLoader { flags, environment }.read(Some(self.accepted.clone()))?;
        Ok(edited
            .named(self.own.node.kept_name.clone())
            .with_layers(&self.layers)?)
    }

    fn with_kept_name(self) -> Self {
        let name = NodeName::to_keep(&self.config);
        self.named(name)
    }

    /// Layers that do not fit are left out, since a box must start.
    fn into_last_run(self) -> Self {
        let usable = self.with_kept_name();
        usable.with_stored_layers().unwrap_or(usable)
    }

    /// With the name that the node keeps to.
    pub fn named(mut self, name: Option<NodeName>) -> Self {
        self.own.node.kept_name = name.clone();
        self.config.node.kept_name = name;
        self
    }

    /// The config that a daemon keeps running on after a bad edit. `None` if the state directory has no copy.
    pub fn last_accepted(flags: &ConfigFlags) -> Option<Self> {
        let environment = &Environment::of_process();
        let (files, _) = ConfigFiles::read(flags, environment).ok()?;
        let accepted = Accepted::read(&likely_state_dir(flags)?, &files.main)?;
        let usable = ConfigLoader { flags, environment }.usable(accepted).ok()?;
        Some(usable.into_last_run())
    }

    /// Reads as `read` does, for a process that must not rely on the state directory. It compares with the copy in
    /// `copy_folder`, if any. `vet` can refuse each file, and each place where one might appear.
    pub fn read_apart(
        flags: &ConfigFlags,
        copy_folder: Option<&Path>,
        vet: impl Fn(&Path) -> Result<(), Diagnostic>,
    ) -> Result<Self, RejectedConfig> {
        let environment = &Environment::of_process();
        let (files, _) = ConfigFiles::read(flags, environment).map_err(|error| vec![error])?;
        let mut paths = vec![files.main.clone(), drop_in_folder(&files.main)];
        paths.extend(files.documents.iter().map(|file| file.path.clone()));
        let loader = ConfigLoader { flags, environment };
        let copy = copy_folder.and_then(|folder| Accepted::read(folder, &files.main));
        if let Err(refusal) = paths.iter().try_for_each(|path| vet(path)) {
            return Err(loader.reject(vec![refusal], copy));
        }
        let earlier = copy.unwrap_or(Accepted {
            files,
            unproven: false,
        });
        loader.read(Some(earlier))
    }

    /// Keeps the copy that [`Self::read_apart`] compares with.
    pub fn remember_in(&self, copy_folder: &Path) -> io::Result<()> {
        self.accepted.save(copy_folder)
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    /// A blank that may or may not be a loss. While there is one, pruning is off.
    pub fn doubt(&self) -> Option<&Diagnostic> {
        self.doubt.as_ref()
    }

    /// Puts the config to use, in a command that has just taken the state lock. Fails, with nothing changed, on a newer
    /// release's copy.
    pub fn begin_using(&self) -> Result<(), ReadError> {
        NodeName::refuse_newer(&self.config.state_dir)?;
        Book::refuse_newer(&Book::folder_in(&self.config.state_dir))?;
        Accepted::check_stored(&self.config.state_dir)?;
        if let Err(diagnostic) = self.remember() {
            tracing::warn!("{diagnostic}");
        }
        Ok(())
    }

    /// Makes this the accepted config. The caller holds the state lock.
    pub fn remember(&self) -> Result<(), Diagnostic> {
        let Config {
            state_dir,
            file,
            node,
            ..
        } = &self.config;
        if node.enabled {
            node.note_name_in(state_dir).map_err(|error| {
                Diagnostic::new(format!("the node's name cannot be noted: {}", error.kind()))
                    .in_file(state_dir)
            })?;
        }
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

/// Where a daemon that has outlived a bad edit of its config is most likely to be found.
pub fn likely_state_dir(flags: &ConfigFlags) -> Option<PathBuf> {
    let environment = &Environment::of_process();
    let (mut files, _) = ConfigFiles::read(flags, environment).ok()?;
    let loader = ConfigLoader { flags, environment };
    if let Some(state_dir) = loader.earlier_state_dir(&files) {
        return Some(state_dir);
    }
    for document in &mut files.documents {
        // The syntax error is most likely on another line.
        if document.parse().is_err() {
            let line = document
                .text
                .lines()
                .find(|line| line.starts_with("stateDir:"));
            document.text = line.unwrap_or_default().into();
        }
    }
    let gathered = load::gather(&files, flags, environment).ok()?;
    Some(gathered.config.state_dir)
}

struct ConfigLoader<'a> {
    flags: &'a ConfigFlags,
    environment: &'a Environment,
}

impl ConfigLoader<'_> {
    fn read(&self, running: Option<Accepted>) -> Result<Usable, RejectedConfig> {
        let (files, mut losses) =
            ConfigFiles::read(self.flags, self.environment).map_err(|error| vec![error])?;
        let Gathered { config, errors, .. } =
            load::gather(&files, self.flags, self.environment).map_err(|error| vec![error])?;
        let state_dir = self
            .earlier_state_dir(&files)
            .unwrap_or_else(|| config.state_dir.clone());
        let earlier = running.or_else(|| Accepted::read(&state_dir, &files.main));
        if let Some(earlier) = &earlier {
            let missing = self.missing_files(&files, &config, &earlier.files, &losses);
            losses.extend(missing);
        }
        let mut unproven = false;
        for blank in Blank::all_in(&files) {
            let meaning = match &earlier {
                Some(earlier) => compare_blank(&blank, earlier),
                None => guess_blank(&blank, &state_dir, &config),
            };
            match meaning {
                BlankMeaning::Harmless => {}
                BlankMeaning::Unproven => unproven = true,
                BlankMeaning::Loss => losses.push(blank.diagnostic()),
            }
        }
        if losses.is_empty() && errors.is_empty() {
            return Ok(self.usable(Accepted { files, unproven })?);
        }
        Err(self.reject([losses, errors].concat(), earlier))
    }

    fn reject(&self, diagnostics: Vec<Diagnostic>, earlier: Option<Accepted>) -> RejectedConfig {
        let last_good = earlier.and_then(|earlier| self.usable(earlier).ok());
        RejectedConfig {
            diagnostics,
            last_good: last_good.map(Box::new),
        }
    }

    /// A file that makes no difference any more, such as a drop-in that was renamed, is not missed.
    fn missing_files(
        &self,
        files: &ConfigFiles,
        config: &Config,
        earlier: &ConfigFiles,
        unreadable: &[Diagnostic],
    ) -> Vec<Diagnostic> {
        let is_reported = |path: &Path| {
            unreadable
                .iter()
                .flat_map(|diagnostic| &diagnostic.file)
                .any(|file| path.starts_with(file))
        };
        let makes_a_difference = |document| {
            let restored = load::gather(&files.with(document), self.flags, self.environment);
            !restored.is_ok_and(|restored| restored.config == *config)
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
        let mut config = load::config(&accepted.files, self.flags, self.environment)?;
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
            own: config.clone(),
            config,
            layers: Layers::default(),
            flags: self.flags.clone(),
            environment: self.environment.clone(),
            accepted,
            doubt,
            state_dir_is_given: self.state_dir_is_given(),
        })
    }

    fn state_dir_is_given(&self) -> bool {
        self.flags.state_dir.is_some() || self.environment.state_dir.is_some()
    }

    fn earlier_state_dir(&self, files: &ConfigFiles) -> Option<PathBuf> {
        if self.state_dir_is_given() {
            None
        } else {
            accepted::read_pointer(&files.main)
        }
    }
}

enum BlankMeaning {
    Harmless,
    /// It may be a loss from before trueup kept a copy of the config.
    Unproven,
    Loss,
}

fn compare_blank(blank: &Blank, earlier: &Accepted) -> BlankMeaning {
    let is_old = blank.was_blank_in(&earlier.files);
    if blank.had_content_in(&earlier.files) || (blank.is_risky_key() && !is_old) {
        BlankMeaning::Loss
    } else if earlier.unproven && is_old && is_suspect(blank) {
        BlankMeaning::Unproven
    } else {
        BlankMeaning::Harmless
    }
}

/// Guesses what a blank means. With no accepted config to compare with, only the state directory can tell.
fn guess_blank(blank: &Blank, state_dir: &Path, config: &Config) -> BlankMeaning {
    if !is_suspect(blank) {
        return BlankMeaning::Harmless;
    }
    match EarlierUse::of(state_dir, config) {
        // A file that was always empty is fine.
        EarlierUse::Never if blank.is_whole_file() => BlankMeaning::Harmless,
        EarlierUse::Never | EarlierUse::Contradicts => BlankMeaning::Loss,
        EarlierUse::Fits => BlankMeaning::Unproven,
    }
}

fn is_suspect(blank: &Blank) -> bool {
    blank.is_whole_file() || blank.is_risky_key()
}

#[cfg(test)]
mod tests;
