//! What a state directory with no copy of the config says about a config.

use std::path::Path;

use super::settings::Config;
use crate::disk::{Format, ReadError};
use crate::status::Status;

// The loop's files in format 1.
const RECORD: Format = Format {
    name: "record",
    version: 1,
};
const STATUS: Format = Format {
    name: "status",
    version: 1,
};

#[derive(Clone, Copy)]
pub enum EarlierUse {
    Never,
    Fits,
    /// It was used under another path or name, or attached where this config would start a cluster.
    Contradicts,
}

impl EarlierUse {
    pub fn of(state_dir: &Path, config: &Config) -> Self {
        if state_dir != config.state_dir {
            return Self::Contradicts;
        }
        let record = RECORD.read(&state_dir.join(RECORD.name));
        if matches!(record, Ok(None) | Err(ReadError::Io { .. })) {
            return Self::Never;
        }
        let status: Option<Status> = STATUS
            .read_json(&state_dir.join(STATUS.name))
            .unwrap_or_default();
        let renamed = status.is_some_and(|status| status.name != config.name);
        let starts_a_cluster = config.embedded() && !config.cluster_kubeconfig().exists();
        if renamed || starts_a_cluster {
            Self::Contradicts
        } else {
            Self::Fits
        }
    }
}
