//! The stored copy of the accepted config, and the way to it when `stateDir` itself was in a lost file.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::files::ConfigFiles;
use crate::disk::{Cipher, Format, ReadError};

/// The copy of the config. It is sealed under the state directory's key, since `vars` may hold passwords.
const COPY: Format = Format {
    name: "config",
    version: 1,
};
const POINTER: Format = Format {
    name: "state-dir",
    version: 1,
};

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Accepted {
    pub files: ConfigFiles,
    /// Whether the files' blanks were there when trueup first kept a copy, so that they may be losses.
    pub unproven: bool,
}

impl Accepted {
    /// Reads the copy, and gives `None` if there is no copy, none that this user can read, or only one of another
    /// config file.
    pub fn read(state_dir: &Path, main: &Path) -> Option<Self> {
        let sealed = COPY.read(&state_dir.join(COPY.name)).ok()??;
        let json = Cipher::load(state_dir).ok()??.open(sealed)?;
        let accepted: Self = serde_json::from_slice(&json).ok()?;
        (accepted.files.main == main).then_some(accepted)
    }

    /// Refuses a copy from a newer release, and sets a damaged one aside. The caller holds the state lock.
    pub fn check_stored(state_dir: &Path) -> Result<(), ReadError> {
        COPY.read(&state_dir.join(COPY.name))
            .or_else(ReadError::or_rebuild)?;
        Ok(())
    }

    /// Writes nothing if the copy is up to date. The caller holds the state lock.
    pub fn save(&self, state_dir: &Path) -> io::Result<()> {
        if Self::read(state_dir, &self.files.main).as_ref() == Some(self) {
            return Ok(());
        }
        let cipher = Cipher::load_or_create(state_dir)?;
        COPY.write(
            &state_dir.join(COPY.name),
            &cipher.seal(serde_json::to_vec(self)?),
        )
    }
}

/// The `stateDir` that this config file had when it was last accepted, if it had one.
pub fn read_pointer(main: &Path) -> Option<PathBuf> {
    POINTER.read_json(&pointer_path(main)).ok()?
}

pub fn save_pointer(main: &Path, state_dir: Option<&Path>) -> io::Result<()> {
    if read_pointer(main).as_deref() == state_dir {
        return Ok(());
    }
    match state_dir {
        Some(state_dir) => POINTER.write_json(&pointer_path(main), &state_dir),
        None => std::fs::remove_file(pointer_path(main)),
    }
}

/// The pointer's path. It lies beside the config file, since that is the only place that is known without reading it.
fn pointer_path(main: &Path) -> PathBuf {
    let mut name = OsString::from(".");
    name.push(main.file_name().unwrap_or_default());
    main.with_file_name(name).with_added_extension(POINTER.name)
}
