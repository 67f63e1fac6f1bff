//! What the status says of backups to a repository.

use serde::{Deserialize, Serialize};

use super::timestamp::Timestamp;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct BackupStatus {
    /// When the last good one began.
    pub time: Option<Timestamp>,
    /// Its id in restic.
    pub snapshot: Option<String>,
    /// What went wrong at the last try.
    pub error: Option<String>,
    pub interval_seconds: u64,
}
