//! A running daemon, as commands reach it.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::context::{BadConfig, Context};
use super::output::{self, OutputFormat};
use crate::admin::{self, AskError};
use crate::config::{self, Usable};
use crate::diagnostic::Diagnostic;
use crate::status::{Reply, Request, RevisionStatus, Status};
use crate::store;

pub struct DaemonClient {
    pub state_dir: PathBuf,
    /// A daemon outlives a bad edit of its config, and must still be reachable to say so.
    config_errors: Vec<Diagnostic>,
    /// The config is valid, or an earlier one was accepted.
    can_start: bool,
}

impl DaemonClient {
    pub fn locate(context: &Context) -> Result<Self, BadConfig> {
        match context.config() {
            Ok(config) => Ok(Self {
                state_dir: config.state_dir,
                config_errors: Vec::new(),
                can_start: true,
            }),
            Err(bad) => match config::likely_state_dir(&context.flags) {
                Some(state_dir) => Ok(Self {
                    state_dir,
                    config_errors: bad.0,
                    can_start: Usable::last_accepted(&context.flags).is_some(),
                }),
                None => Err(bad),
            },
        }
    }

    pub fn ask(&self, request: &Request) -> anyhow::Result<Reply> {
        let patience = match request {
            Request::Wait { timeout, .. } => timeout.saturating_add(Duration::from_secs(30)),
            Request::Sync
            | Request::Fetch
            | Request::SyncNow
            | Request::Render { .. }
            | Request::Prune { confirm: true, .. } => Duration::from_secs(900),
            _ => Duration::from_secs(30),
        };
        self.ask_within(request, patience)
    }

    /// Has the daemon reread its files, and waits for that pass for `limit` at most.
    pub fn sync_within(&self, limit: Duration) -> anyhow::Result<()> {
        match self.ask_within(&Request::Sync, limit) {
            Err(error) if matches!(error.downcast_ref(), Some(AskError::Silent(_))) => Ok(()),
            Err(error) => Err(error),
            Ok(_) => Ok(()),
        }
    }

    fn ask_within(&self, request: &Request, patience: Duration) -> anyhow::Result<Reply> {
        admin::ask(&self.state_dir, request, patience).map_err(|error| match error {
            AskError::NoDaemon(_) if !self.config_errors.is_empty() => {
                BadConfig(self.config_errors.clone()).into()
            }
            error => error.into(),
        })
    }

    /// Whether `error` only says that no daemon runs yet, as early in a boot.
    pub fn may_yet_start(&self, error: &anyhow::Error) -> bool {
        self.can_start && (is_absent(error) || error.is::<BadConfig>())
    }

    /// Sends a request that is answered with the status.
    pub fn status(&self, request: &Request) -> anyhow::Result<Status> {
        match self.ask(request)? {
            Reply::Status(status) => Ok(*status),
            _ => Err(unexpected_reply()),
        }
    }

    /// A stack's revisions, which come from the state directory if no daemon runs.
    pub fn history(&self, stack: &str) -> anyhow::Result<Vec<RevisionStatus>> {
        let request = Request::History {
            stack: stack.into(),
        };
        match self.ask(&request) {
            Ok(Reply::History(revisions)) => Ok(revisions),
            Ok(_) => Err(unexpected_reply()),
            Err(error) if is_absent(&error) => store::history(&self.state_dir, stack),
            Err(error) => Err(error),
        }
    }

    /// Sends a request that is answered with a sentence, and prints that.
    pub fn send_and_print(context: &Context, request: &Request) -> anyhow::Result<()> {
        let Reply::Done(message) = Self::locate(context)?.ask(request)? else {
            return Err(unexpected_reply());
        };
        match context.output {
            OutputFormat::Json => output::print_json(&serde_json::json!({ "message": message }))?,
            OutputFormat::Text => output::print(format!("{}\n", output::escape(&message)))?,
        }
        Ok(())
    }
}

pub fn unexpected_reply() -> anyhow::Error {
    anyhow::anyhow!(
        "the daemon's answer does not fit the question; restart it if trueup was upgraded"
    )
}

pub fn is_absent(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(AskError::NoDaemon(_)))
}

/// The next step when no daemon answers.
pub fn how_to_find() -> &'static str {
    if !rustix::process::geteuid().is_root() && Path::new("/var/lib/trueup").exists() {
        "use sudo to reach the system's daemon, or name another with --state-dir"
    } else {
        "start it, or name another with --state-dir"
    }
}
