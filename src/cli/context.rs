//! The flags that every command takes.

use std::path::PathBuf;

use super::{Format, logging};
use crate::config::{Config, ConfigFlags, Usable};
use crate::object::Diagnostic;

#[derive(clap::Args)]
pub struct Context {
    /// The config file [env: TRUEUP_CONFIG]
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    /// A manifest directory, in place of the configured ones; repeatable
    #[arg(long = "dir", global = true, value_name = "DIR")]
    directories: Vec<PathBuf>,
    /// Where state is kept [env: TRUEUP_STATE_DIR]
    #[arg(long, global = true, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// Attach to this cluster and start no control plane
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// How results are printed
    #[arg(
        short,
        long,
        global = true,
        value_name = "FORMAT",
        default_value = "text"
    )]
    pub output: Format,
    #[command(flatten)]
    pub log: logging::Options,
}

/// Ends a command with exit code 2.
#[derive(Debug, thiserror::Error)]
#[error("the config is not valid")]
pub struct BadConfig(pub Vec<Diagnostic>);

impl Context {
    pub fn overrides(&self) -> ConfigFlags {
        ConfigFlags {
            config: self.config.clone(),
            directories: self.directories.clone(),
            state_dir: self.state_dir.clone(),
            kubeconfig: self.kubeconfig.clone(),
        }
    }

    pub fn config(&self) -> Result<Config, BadConfig> {
        Ok(self.usable_config()?.config().clone())
    }

    /// Only the daemon goes on with the last good config after a loss; a command would hide it by doing so.
    pub fn usable_config(&self) -> Result<Usable, BadConfig> {
        let usable =
            Usable::read(&self.overrides()).map_err(|rejected| BadConfig(rejected.diagnostics))?;
        if let Some(doubt) = usable.doubt() {
            tracing::warn!("{doubt}");
        }
        Ok(usable)
    }
}
