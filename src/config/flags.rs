//! What the command line says about the config.

use std::path::PathBuf;

/// The flags that set config keys. Each one that is given wins over the files and the environment.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ConfigFlags {
    pub config: Option<PathBuf>,
    pub directories: Vec<PathBuf>,
    pub state_dir: Option<PathBuf>,
    pub kubeconfig: Option<PathBuf>,
    /// Whether to turn `node.enabled` on.
    pub node: bool,
}
