//! Hands the command to the trueup that a bundle has brought, if there is one.

use std::path::PathBuf;

use super::exit::CommandExit;
use super::logging;
use crate::config::{Config, ConfigFlags, likely_state_dir};
use crate::daemon::Ending;
use crate::programs::Shelf;
use crate::upgrade::launcher::{self, launched};

#[derive(Clone, Copy)]
pub enum Process {
    Daemon,
    Node,
    Command,
}

/// Returns if this program is the one to run.
pub fn hand_over(process: Process, flags: &ConfigFlags) {
    launched();
    let from_environment = |name| std::env::var_os(name).map(PathBuf::from);
    let named = flags
        .state_dir
        .clone()
        .or(from_environment("TRUEUP_STATE_DIR"));
    match process {
        Process::Node => launcher::launch(&launcher::folder_of_root()),
        Process::Daemon => {
            // A pipe can be read only once.
            let file = flags.config.clone().or(from_environment("TRUEUP_CONFIG"));
            let can_read = file.is_none_or(|file| file.is_file() || !file.exists());
            if let Some(state_dir) = named.or_else(|| can_read.then(|| likely_state_dir(flags))?) {
                launcher::launch(Shelf::in_home(&state_dir).folder());
            }
        }
        Process::Command => {
            launcher::pass_on(&launcher::folder_of_root());
            let state_dir = named.unwrap_or_else(|| Config::default().state_dir);
            launcher::pass_on(Shelf::in_home(&state_dir).folder());
        }
    }
}

pub fn end(ending: Ending) -> anyhow::Result<CommandExit> {
    if ending == Ending::Restart {
        tracing::info!("restarting with other programs");
        logging::flush();
        return Err(launched().restart());
    }
    Ok(CommandExit::Success)
}
