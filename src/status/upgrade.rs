//! How far the last change of the box's programs has come.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UpgradeStatus {
    pub state: UpgradeState,
    /// Such as `etcd 3.4.16, Kubernetes 1.32.3`.
    pub from: String,
    pub to: String,
    /// What it waits for, what it is trying, or why it has failed.
    pub reason: Option<String>,
    /// A source asks for programs that are not in force, so the box is not converged.
    #[serde(default)]
    pub outstanding: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum UpgradeState {
    Waiting,
    Trying,
    Done,
    /// It was never in force.
    Refused,
    RolledBack,
}

impl UpgradeState {
    pub const ALL: [Self; 5] = [
        Self::Waiting,
        Self::Trying,
        Self::Done,
        Self::Refused,
        Self::RolledBack,
    ];

    /// It goes on from "the upgrade ".
    fn in_words(self) -> &'static str {
        match self {
            Self::Waiting => "waits",
            Self::Trying => "is on trial",
            Self::Done => "is done",
            Self::Refused => "was refused",
            Self::RolledBack => "was rolled back",
        }
    }
}

impl UpgradeStatus {
    pub fn heading(&self) -> String {
        format!("the upgrade to {} {}", self.to, self.state.in_words())
    }

    pub fn sentence(&self) -> String {
        match &self.reason {
            Some(reason) => format!("{}: {reason}", self.heading()),
            None => self.heading(),
        }
    }
}
