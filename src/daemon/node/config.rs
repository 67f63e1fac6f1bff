//! The config as root reads it: from files that only root can change, and never from the daemon's copy.

use std::path::{Path, PathBuf};

use crate::config::{Config, ConfigFlags, Node, Usable};
use crate::disk::create_private_dir;
use crate::node::{self, Trust};
use crate::object::Diagnostic;

pub struct RootConfig {
    usable: Usable,
    /// A file or a value that is gone, as after a power cut. The config is then the last accepted one.
    loss: Option<Diagnostic>,
}

/// In the default data directory, since a lost config cannot say where the real one is.
fn copy_folder() -> PathBuf {
    Node::default().data_dir.join("config")
}

impl RootConfig {
    pub fn read(flags: &ConfigFlags, trust: Trust) -> Result<Self, Vec<Diagnostic>> {
        let folder = copy_folder();
        // `run --node` is started by hand, with any config.
        let has_copy = !flags.node && Trust::RootOnly.check(&folder).is_ok();
        let vet = |path: &Path| trust.check(path);
        match Usable::read_apart(flags, has_copy.then_some(&*folder), vet) {
            Ok(usable) => Ok(Self { usable, loss: None }),
            Err(rejected) => match rejected.last_good {
                Some(usable) => Ok(Self {
                    usable: *usable,
                    loss: rejected.diagnostics.into_iter().next(),
                }),
                None => Err(rejected.diagnostics),
            },
        }
    }

    pub fn config(&self) -> &Config {
        self.usable.config()
    }

    pub fn loss(&self) -> Option<&Diagnostic> {
        self.loss.as_ref()
    }

    /// A failure is only logged: it matters only if the config is lost as well.
    pub fn remember(&self) {
        let folder = copy_folder();
        let save = || {
            node::create_public_dir(&Node::default().data_dir)?;
            create_private_dir(&folder)?;
            anyhow::Ok(self.usable.remember_in(&folder)?)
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
