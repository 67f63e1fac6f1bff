//! How a command ends.

use super::client;
use super::context::BadConfig;
use crate::node::Unfit;

/// The exit codes that scripts rely on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CommandExit {
    Success = 0,
    /// The command failed, or its answer is no.
    Failure = 1,
    /// A wrong call or a bad config.
    Usage = 2,
    NoDaemon = 3,
}

impl CommandExit {
    pub fn success_if(good: bool) -> Self {
        if good { Self::Success } else { Self::Failure }
    }

    /// Tells the user why a command ended, and picks the exit code.
    pub fn report(error: &anyhow::Error) -> Self {
        if let Some(BadConfig(errors)) = error.downcast_ref() {
            for error in errors {
                tracing::error!("{error}");
            }
            return Self::Usage;
        }
        if let Some(Unfit(problems)) = error.downcast_ref() {
            for problem in problems {
                tracing::error!("{problem}");
            }
        }
        if client::is_absent(error) {
            tracing::error!("{error}; {}", client::how_to_find());
            return Self::NoDaemon;
        }
        tracing::error!("{error:#}");
        Self::Failure
    }
}
