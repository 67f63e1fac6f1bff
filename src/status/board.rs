//! Where services post what the status should say about them.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::admission::AdmissionPost;
use super::backup::BackupStatus;
use super::images::{ImageOrders, ImageStates};
use super::machine::VolumeStatus;
use super::policies::PolicyReport;
use super::report::{Notice, ObjectStatus, ServiceStatus};
use super::upgrade::UpgradeStatus;
use crate::object::Checksum;
use crate::stack::SourceRevision;

/// In [`Posted::considered`], the service that takes the config from sources.
pub const CONFIG_POSTER: &str = "config";

/// What a trial of the box itself judges.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BoxChange {
    Config,
    Programs,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Posted {
    pub services: Vec<ServiceStatus>,
    /// By the poster's own key.
    pub notices: BTreeMap<&'static str, Notice>,
    /// By source, why its last fetch failed.
    pub fetch_errors: BTreeMap<String, String>,
    /// Of the documents that the embedded apiserver runs with.
    pub checksums: BTreeMap<String, Checksum>,
    /// Of the programs that were started, by name.
    pub versions: BTreeMap<String, String>,
    /// `report.labels`, with their variables expanded.
    pub labels: BTreeMap<String, String>,
    pub backup: Option<BackupStatus>,
    pub upgrade: Option<UpgradeStatus>,
    pub on_trial: Option<BoxChange>,
    /// By poster and source, the revision that the poster has acted on. While a source is at another, the box is not
    /// converged: that revision may bring a config or programs that are yet to fail.
    pub considered: BTreeMap<&'static str, BTreeMap<String, Option<String>>>,
    /// The checksum of the config's layers that go with the revisions that [`CONFIG_POSTER`] has considered.
    pub shipped_config: Checksum,
    /// The public halves of the age keys in use.
    pub age_recipients: Vec<String>,
    /// How often `sync --now` has let in what waits for a window.
    pub windows_skipped: u64,
    pub node: NodeReport,
    /// What the daemon asks of the node. `None` until it has read its files.
    pub image_orders: Option<Arc<ImageOrders>>,
    pub admission: AdmissionPost,
}

/// The board of the node's process, as the daemon last heard of it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeReport {
    pub services: Vec<ServiceStatus>,
    pub notices: Vec<Notice>,
    /// `None` while its firewall does not know the cluster.
    pub policies: Option<Arc<PolicyReport>>,
    pub versions: BTreeMap<String, String>,
    pub volumes: Vec<VolumeStatus>,
    /// `None` while it cannot answer orders.
    pub images: Option<Arc<ImageStates>>,
    pub backup: Option<BackupStatus>,
    pub shipped_config: Option<ConfigAnswer>,
}

/// What root has made of the latest config that the daemon has handed over.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ConfigAnswer {
    pub step: u64,
    pub refusal: Option<String>,
}

impl NodeReport {
    pub fn add_policies_to(&self, status: &mut ObjectStatus) {
        PolicyReport::add_to(self.policies.as_deref(), status);
    }
}

#[derive(Clone, Debug, Default)]
pub struct Board(watch::Sender<Posted>);

impl Board {
    /// Readers wake only if the edit changed something.
    pub fn edit(&self, edit: impl FnOnce(&mut Posted)) {
        self.0.send_if_modified(|posted| {
            let before = posted.clone();
            edit(posted);
            *posted != before
        });
    }

    /// Posts or withdraws a notice, and logs it if it is new.
    pub fn notice(&self, key: &'static str, notice: Option<Notice>) {
        self.edit(|posted| {
            let Some(notice) = notice else {
                posted.notices.remove(key);
                return;
            };
            // The old one stays, so that `since` tells when the cause began.
            let standing = posted.notices.get(key).map(|old| &old.diagnostic);
            if standing != Some(&notice.diagnostic) {
                tracing::warn!("{}", notice.diagnostic);
                posted.notices.insert(key, notice);
            }
        });
    }

    /// Gives `false` while the other change is on trial, since two trials at once would blame each other.
    pub fn begin_trial(&self, change: BoxChange) -> bool {
        let mut has_begun = false;
        self.edit(|posted| has_begun = *posted.on_trial.get_or_insert(change) == change);
        has_begun
    }

    pub fn end_trial(&self, change: BoxChange) {
        self.edit(|posted| posted.on_trial = posted.on_trial.filter(|it| *it != change));
    }

    pub fn is_on_trial(&self, change: BoxChange) -> bool {
        self.0.borrow().on_trial == Some(change)
    }

    pub fn version(&self, program: &str, version: impl ToString) {
        self.edit(|posted| {
            posted.versions.insert(program.into(), version.to_string());
        });
    }

    pub fn is_blocked(&self, sources: &[SourceRevision]) -> bool {
        let posted = self.0.borrow();
        let mut notices = posted.notices.values().chain(&posted.node.notices);
        let is_news = |source: &SourceRevision| {
            let mut posters = posted.considered.values();
            posters.any(|it| {
                it.get(&source.name)
                    .is_some_and(|it| *it != source.revision)
            })
        };
        notices.any(|notice| notice.blocking)
            || posted.upgrade.as_ref().is_some_and(|it| it.outstanding)
            || sources.iter().any(is_news)
    }

    pub fn holds_pods_outside(&self) -> Option<Arc<[String]>> {
        self.0.borrow().admission.holds_pods_outside.clone()
    }

    pub fn image_states(&self) -> Option<Arc<ImageStates>> {
        self.0.borrow().node.images.clone()
    }

    pub fn subscribe(&self) -> watch::Receiver<Posted> {
        self.0.subscribe()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_change_is_on_trial_at_a_time() {
        let board = Board::default();
        assert!(board.begin_trial(BoxChange::Config));
        board.end_trial(BoxChange::Programs);
        assert!(!board.begin_trial(BoxChange::Programs));
        assert!(board.begin_trial(BoxChange::Config));
        board.end_trial(BoxChange::Config);
        assert!(board.begin_trial(BoxChange::Programs));
    }
}
