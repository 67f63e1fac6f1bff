//! What the daemon gives to admission.

use std::sync::Arc;

use tokio::sync::watch;

use super::report::Reporter;
use crate::client::{ApiError, Connection};
use crate::config::{Config, DefaultSccs};
use crate::status::{Role, Summary};

/// How long this process serves.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lifetime {
    Daemon,
    /// One pass of `trueup apply`.
    OnePass,
}

#[derive(Clone)]
pub struct Setup {
    /// The config as it was at the start. Only keys that need a restart are read from it.
    pub config: Arc<Config>,
    pub settings: watch::Receiver<DefaultSccs>,
    pub summary: watch::Receiver<Summary>,
    pub lifetime: Lifetime,
    pub reporter: Reporter,
}

impl Setup {
    /// The user agent tells these requests from the loop's in an audit log.
    pub async fn connect(&self) -> Result<Connection, ApiError> {
        let agent = format!("{}, admission", self.config.name);
        Connection::open(&self.config.cluster_kubeconfig(), &agent).await
    }

    /// This daemon's role. Every daemon serves, but only the leader writes. `None` while an election is undecided.
    pub fn role(&self) -> Option<Role> {
        self.role_by(&self.summary.borrow())
    }

    pub fn role_by(&self, summary: &Summary) -> Option<Role> {
        if self.lifetime == Lifetime::OnePass && !self.config.embedded() {
            // That apiserver outlives this process, and would be left with webhooks that nobody serves.
            Some(Role::Standby)
        } else if self.config.leader_election.enabled {
            summary.role
        } else {
            Some(Role::Leader)
        }
    }

    pub async fn role_differs_from(&self, role: Option<Role>) {
        self.until(|summary| self.role_by(summary) != role).await;
    }

    /// Waits until the loop's summary meets the condition, and for ever once the loop has ended.
    pub async fn until(&self, holds: impl FnMut(&Summary) -> bool) {
        let has_ended = self.summary.clone().wait_for(holds).await.is_err();
        if has_ended {
            std::future::pending().await
        }
    }
}
