//! How much room the machine has.

use serde::{Deserialize, Serialize};

/// All figures are bytes. One that cannot be read is absent.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct MachineStatus {
    /// Of the fuller of the disks that hold the state directory and the node's data.
    pub disk_free: Option<u64>,
    pub disk_size: Option<u64>,
    pub memory_free: Option<u64>,
    pub memory_size: Option<u64>,
    pub volumes: Vec<VolumeStatus>,
}

/// A volume of our own node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct VolumeStatus {
    /// `NAMESPACE/NAME`
    pub claim: String,
    /// What the claim asks for.
    pub size: u64,
    pub used: u64,
}
