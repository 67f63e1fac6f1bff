//! Stops the pods before the machine shuts down, while DNS, containerd and the apiserver still serve them.

use std::path::Path;

use super::machine::{NodeLock, require_root};
use super::paths::RUN_DIR;
use super::programs::Programs;
use super::runtime::TemporaryContainerd;
use super::trust::Trust;
use super::{kubelet, termination};
use crate::config::Config;

/// Gives the number of containers that it ended. They stay down until the node's process starts again. Blocks.
pub fn stop_pods(config: &Config) -> anyhow::Result<usize> {
    require_root()?;
    if !Path::new(RUN_DIR).exists() {
        return Ok(0);
    }
    let programs = Programs::new(config, Trust::RootOnly);
    kubelet::hold()?;
    let stopped_node = NodeLock::acquire().ok();
    let _containerd = stopped_node
        .as_ref()
        .and_then(|_| TemporaryContainerd::start(&programs));
    let mut ended = termination::end_workloads(&programs)?;
    // A kubelet that was just starting has missed the hold, and containerd may have had a start under way.
    kubelet::hold()?;
    ended += termination::end_workloads(&programs)?;
    Ok(ended)
}
