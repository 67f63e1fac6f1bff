//! The file `admission` in the state directory. The cluster holds all of it too, so losing it costs nothing.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use crate::disk::{Format, ReadError};
use crate::panics::blocking;

const FORMAT: Format = Format {
    name: "admission",
    version: 1,
};

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Saved {
    /// The one in the registration, which has to be open before the apiserver can be asked for it.
    pub port: Option<u16>,
    /// The blocks that were ever given out, so that etcd going back to a snapshot does not free a block whose files are
    /// still on a volume.
    pub used_blocks: String,
}

pub struct SavedFile {
    path: PathBuf,
    content: Mutex<Saved>,
}

pub fn refuse_newer_format(state_dir: &Path) -> Result<(), ReadError> {
    FORMAT.refuse_newer(&state_dir.join(FORMAT.name))
}

impl SavedFile {
    /// Reads what was saved. Blocks.
    pub fn open(state_dir: &Path) -> Self {
        let path = state_dir.join(FORMAT.name);
        let read = FORMAT.read_json(&path).or_else(ReadError::or_rebuild);
        let content = read.unwrap_or_else(|error| {
            tracing::warn!("{error}");
            None
        });
        Self {
            path,
            content: Mutex::new(content.unwrap_or_default()),
        }
    }

    pub async fn get(&self) -> Saved {
        self.content.lock().await.clone()
    }

    /// A failure is only logged: a full disk must not stop admission.
    pub async fn edit(&self, edit: impl FnOnce(&mut Saved)) {
        let mut content = self.content.lock().await;
        let before = content.clone();
        edit(&mut content);
        if *content == before {
            return;
        }
        let (path, copy) = (self.path.clone(), content.clone());
        if let Err(error) = blocking(move || FORMAT.write_json(&path, &copy)).await {
            tracing::warn!("cannot save {}: {error}", self.path.display());
        }
    }
}
