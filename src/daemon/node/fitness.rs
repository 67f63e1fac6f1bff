//! Gets the machine ready for the node. A first start gives up on an obstacle. A node that has run here waits for it
//! to go, and has the daemon's status name it, since nobody may be there to read the log.

use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::config::RootConfig;
use crate::config::{Config, ConfigFlags};
use crate::diagnostic::Diagnostic;
use crate::file_events::PathWatcher;
use crate::node::{self, Machine, NodeLock, Trust, Unfit};
use crate::panics::blocking;
use crate::status::{Board, Notice};
use crate::supervise::Manager;
use crate::timing::doubling;

const NOTICE: &str = "node-preflight";
const FIRST_DELAY: Duration = Duration::from_millis(500);
const LONGEST_DELAY: Duration = Duration::from_secs(15);

pub enum Fitness {
    Fit(Machine),
    /// The lock keeps a second node out meanwhile.
    Unproven(NodeLock),
}

impl Fitness {
    /// Blocks.
    pub fn at_start(config: &Config, trust: Trust) -> anyhow::Result<Self> {
        if node::has_run(config) {
            return Ok(Self::Unproven(NodeLock::create()?));
        }
        // First, or the preflight would blame a running node for its own ports.
        let earlier_lock = NodeLock::acquire_if_used()?;
        Ok(Self::Fit(node::prepare(config, trust, earlier_lock)?))
    }

    /// The machine, with the config that it is fit for, which may be an edit of `config`. `None` after a stop.
    pub async fn until_fit(
        self,
        flags: &ConfigFlags,
        config: Config,
        trust: Trust,
        stop: &CancellationToken,
    ) -> anyhow::Result<Option<(Machine, Config)>> {
        let lock = match self {
            Self::Fit(machine) => return Ok(Some((machine, config))),
            Self::Unproven(lock) => lock,
        };
        let board = Board::default();
        let sender = node::report::sender(board.clone(), &config.state_dir).unlisted();
        let reporting = Manager::new(vec![sender], board.clone())?;
        let end = stop.child_token();
        let trying = async {
            let _end = end.drop_guard_ref();
            let trying = keep_trying(flags, config, trust, lock, &board);
            end.run_until_cancelled(trying).await
        };
        let (reported, fit) = tokio::join!(reporting.run(end.clone()), trying);
        reported?;
        Ok(fit)
    }
}

async fn keep_trying(
    flags: &ConfigFlags,
    mut config: Config,
    trust: Trust,
    lock: NodeLock,
    board: &Board,
) -> (Machine, Config) {
    let mut watcher = PathWatcher::new();
    let mut failures = 0;
    loop {
        watcher.follow(config.watched_paths());
        let (tried, lock) = (config.clone(), lock.clone());
        match blocking(move || node::prepare(&tried, trust, Some(lock))).await {
            Ok(machine) => return (machine, config),
            Err(error) => board.notice(NOTICE, Some(Notice::blocking(describe(&error)))),
        }
        let delay = doubling(FIRST_DELAY, LONGEST_DELAY, failures);
        failures += 1;
        watcher.changed(delay).await;
        let flags = flags.clone();
        if let Ok(edited) = blocking(move || RootConfig::read(&flags, trust)).await
            && edited.config().node.enabled
        {
            config = edited.config().clone();
        }
    }
}

fn describe(error: &anyhow::Error) -> Diagnostic {
    let causes = match error.downcast_ref() {
        Some(Unfit(problems)) => problems.iter().map(ToString::to_string).collect(),
        None => vec![format!("{error:#}")],
    };
    Diagnostic::new(format!(
        "the node cannot start, and keeps trying: {}",
        causes.join(". Also, ")
    ))
}
