//! The stored layers. There are two copies, each sealed under a key of its own, so that no one file is their loss.

use std::io;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::layer::{Layer, Layers};
use crate::disk::{Cipher, Format, ReadError, create_private_dir};

const BOOK: Format = Format {
    name: "shipped-config",
    version: 1,
};
const COPIES: [&str; 2] = ["first", "second"];

/// One write changes all of it, so a power cut leaves a trial begun or not, and ended or not.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Book<Notes> {
    /// Those that have passed their trial.
    pub kept: Layers,
    pub on_trial: Option<Layer>,
    /// Whatever else its keeper has to remember.
    pub notes: Notes,
}

impl Book<()> {
    /// The folder of a book in the state directory, or of root's in `node.dataDir`.
    pub fn folder_in(parent: &Path) -> PathBuf {
        parent.join("shipped")
    }

    pub fn refuse_newer(folder: &Path) -> Result<(), ReadError> {
        let mut copies = COPIES.iter().map(|copy| folder.join(copy).join(BOOK.name));
        copies.try_for_each(|file| BOOK.refuse_newer(&file))
    }

    /// Whether a book was ever written here.
    pub fn exists_in(folder: &Path) -> bool {
        let mut copies = COPIES.iter().map(|copy| folder.join(copy).join(BOOK.name));
        copies.any(|file| file.exists())
    }
}

impl<Notes> Book<Notes> {
    pub fn in_force(&self) -> Layers {
        match &self.on_trial {
            Some(layer) => self.kept.with(layer.clone()),
            None => self.kept.clone(),
        }
    }

    /// `None` if there is no copy that this user can read.
    pub fn read(folder: &Path) -> Option<Self>
    where
        Notes: DeserializeOwned,
    {
        let mut copies = COPIES.iter().map(|copy| open(&folder.join(copy)));
        copies.find_map(|json| serde_json::from_slice(&json?).ok())
    }

    /// Writes each copy that is not up to date. The caller is the folder's only writer.
    pub fn save(&self, folder: &Path) -> io::Result<()>
    where
        Notes: Serialize,
    {
        let json = serde_json::to_vec(self)?;
        for folder in COPIES.map(|copy| folder.join(copy)) {
            if open(&folder).as_ref() != Some(&json) {
                create_private_dir(&folder)?;
                let sealed = Cipher::load_or_create(&folder)?.seal(json.clone());
                BOOK.write(&folder.join(BOOK.name), &sealed)?;
            }
        }
        Ok(())
    }
}

fn open(folder: &Path) -> Option<Vec<u8>> {
    let sealed = BOOK.read(&folder.join(BOOK.name)).ok()??;
    Cipher::load(folder).ok()??.open(sealed)
}
