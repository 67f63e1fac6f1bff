//! Where a box's backups are made, and with whose rights.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};

use super::progress::Progress;
use super::record::Record;
use crate::config::{Config, NodeName};
use crate::disk::create_private_dir;
use crate::node::{self, Trust, VolumeStore};

pub struct Site {
    pub(super) config: Arc<Config>,
    pub(super) trust: Trust,
    /// `None` with no node.
    pub(super) volumes: Option<VolumeStore>,
    folder: PathBuf,
}

/// While one exists, no other backup or restore runs here. It clears up after itself.
pub(super) struct Turn<'a> {
    site: &'a Site,
    _lock: File,
}

/// `trueup run --node` has one that the config does not tell of.
pub fn has_node(config: &Config) -> bool {
    config.node.enabled || NodeName::stored(config).is_some()
}

impl Site {
    /// `node` says which paths root may follow. It is `None` for a box with no node.
    pub fn open(config: Arc<Config>, node: Option<Trust>) -> anyhow::Result<Self> {
        ensure!(
            config.embedded(),
            "trueup is attached to another cluster; use that cluster's own backup tools"
        );
        let volumes = node.map(|trust| VolumeStore::open(&config, trust));
        Ok(Self {
            folder: Self::folder_of(&config, node.is_some()),
            trust: node.unwrap_or(Trust::Anything),
            volumes: volumes.transpose()?,
            config,
        })
    }

    pub(super) fn folder_of(config: &Config, has_node: bool) -> PathBuf {
        match has_node {
            true => config.node.data_dir.join("backup"),
            false => config.state_dir.join("backup"),
        }
    }

    /// It holds the record and restic's cache.
    pub(super) fn folder(&self) -> &Path {
        &self.folder
    }

    pub(super) fn repository(&self) -> anyhow::Result<&str> {
        let repository = self.config.backup.repository.as_deref();
        repository.with_context(|| {
            let file = self.config.file.display();
            format!(
                "there is no repository; set backup.repository and backup.passwordFile in {file}"
            )
        })
    }

    pub(super) fn record(&self) -> anyhow::Result<Record> {
        Ok(Record::read(&self.folder, self.repository()?)?)
    }

    pub(super) fn wait_for_turn(&self, progress: &Progress) -> anyhow::Result<Turn<'_>> {
        self.repository()?;
        create_private_dir(&self.folder)
            .with_context(|| format!("cannot create {}", self.folder.display()))?;
        loop {
            if let Some(turn) = self.take_turn()? {
                return Ok(turn);
            }
            progress.tell("waiting for another backup to end", None)?;
            std::thread::sleep(Duration::from_millis(100));
        }
    }

    /// Undoes what a backup that was killed has left, unless one runs.
    pub(super) fn take_turn(&self) -> anyhow::Result<Option<Turn<'_>>> {
        let lock = match File::open(&self.folder) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            opened => opened?,
        };
        match lock.try_lock() {
            Err(fs::TryLockError::WouldBlock) => return Ok(None),
            locked => locked?,
        }
        let turn = Turn {
            site: self,
            _lock: lock,
        };
        turn.clear_up();
        Ok(Some(turn))
    }
}

impl Turn<'_> {
    /// An empty folder, from which a volume's files can be linked.
    pub fn scratch(&self) -> anyhow::Result<PathBuf> {
        self.clear_up();
        let scratch = self.beside_volumes().unwrap_or(self.own_scratch());
        create_private_dir(&scratch)
            .with_context(|| format!("cannot create {}", scratch.display()))?;
        Ok(scratch)
    }

    fn beside_volumes(&self) -> Option<PathBuf> {
        self.site.volumes.as_ref()?.scratch()
    }

    fn own_scratch(&self) -> PathBuf {
        self.site.folder.join("scratch")
    }

    pub fn clear_up(&self) {
        if self.site.volumes.is_some() {
            node::thaw_leftovers();
        }
        for scratch in self
            .beside_volumes()
            .into_iter()
            .chain([self.own_scratch()])
        {
            // What stays keeps the next backup from writing its own, which then says why.
            let _ = fs::remove_dir_all(scratch);
        }
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.clear_up();
    }
}
