//! The config as root reads it: from files that only root can change, and never from the daemon's copy. Of a
//! source's config it has only what it has verified itself.

use std::path::{Path, PathBuf};

use crate::config::shipped::Layers;
use crate::config::{Config, ConfigFlags, Node, Usable, likely_state_dir};
use crate::diagnostic::Diagnostic;
use crate::disk::create_private_dir;
use crate::node::{self, Trust};
use crate::shipping::{Handover, RootLayers, follow_as_root};
use crate::status::ConfigAnswer;

pub struct RootConfig {
    usable: Usable,
    /// What is wrong with the files, if anything is. The config is then the last accepted one.
    rejection: Option<Diagnostic>,
    answer: Option<ConfigAnswer>,
    /// Whether it has all that the sources have set.
    is_whole: bool,
    copy_folder: PathBuf,
}

/// The copy lies in the default data directory, since a lost config cannot say where the real one is.
fn copy_folder() -> PathBuf {
    Node::default().data_dir.join("config")
}

impl RootConfig {
    pub fn read(flags: &ConfigFlags, trust: Trust) -> Result<Self, Vec<Diagnostic>> {
        let (mut copy_folder, mut has_copy) = (copy_folder(), true);
        if flags.node {
            // `run --node` may be started by hand, with any config. Its copy counts only for a box that has run.
            copy_folder.push("with-daemon");
            has_copy = likely_state_dir(flags).is_some_and(|state| state.join("config").exists());
        }
        has_copy &= Trust::RootOnly.check(&copy_folder).is_ok();
        let vet = |path: &Path| trust.check(path);
        let (usable, rejection) =
            match Usable::read_apart(flags, has_copy.then_some(&*copy_folder), vet) {
                Ok(usable) => (usable, None),
                Err(rejected) => match rejected.last_good {
                    Some(usable) => (*usable, rejected.diagnostics.into_iter().next()),
                    None => return Err(rejected.diagnostics),
                },
            };
        let mut is_whole = true;
        let (layered, answer) = match trust {
            Trust::Anything => {
                // In this order, the layers are at least as new as the step.
                let answer = Handover::read_as_root(&usable.own().state_dir)
                    .and_then(|it| it.answer(Ok(())));
                (usable.with_stored_layers(), answer)
            }
            Trust::RootOnly => {
                let RootLayers { layers, answer } = follow_as_root(&usable);
                is_whole = layers.is_some();
                (usable.with_layers(&layers.unwrap_or_default()), answer)
            }
        };
        is_whole &= layered.is_ok();
        let (usable, rejection) = match layered {
            Ok(layered) => (layered, rejection),
            Err(errors) => (usable, rejection.or(errors.into_iter().next())),
        };
        Ok(Self {
            answer,
            is_whole,
            usable,
            rejection,
            copy_folder,
        })
    }

    pub fn config(&self) -> &Config {
        self.usable.config()
    }

    /// The config whose keys count. The box's own files alone may name a key that a source has withdrawn.
    pub fn keys(&self) -> Option<Config> {
        self.is_whole.then(|| self.config().clone())
    }

    pub fn layers(&self) -> &Layers {
        self.usable.layers()
    }

    /// For the daemon, which waits for it in a config's trial.
    pub fn answer(&self) -> Option<&ConfigAnswer> {
        self.answer.as_ref()
    }

    pub fn rejection(&self) -> Option<&Diagnostic> {
        self.rejection.as_ref()
    }

    /// A failure is only logged: it matters only if the config is lost as well.
    pub fn remember(&self) {
        let folder = &self.copy_folder;
        let save = || {
            node::create_public_dir(&Node::default().data_dir)?;
            create_private_dir(folder)?;
            anyhow::Ok(self.usable.remember_in(folder)?)
        };
        if let Err(error) = save() {
            tracing::warn!(
                "no copy of the config can be kept in {}: {error:#}",
                folder.display()
            );
        }
    }

    pub fn forget() {
        // There is none unless `node run` has run.
        let _ = std::fs::remove_dir_all(copy_folder());
    }
}
