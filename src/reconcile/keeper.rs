//! Keeps the record in the cluster, and through it notices another daemon of the same name.
//!
//! Every write carries the writer's mark. A daemon that sees its mark replaced writes it back, so two live
//! daemons keep seeing each other, and one that has died is soon forgotten.

use std::time::{Duration, Instant};

use super::Engine;
use super::task::Task;
use crate::cluster::{self, ApiError, Mark, MarkedRecord, News, SeenRecord};
use crate::config::Config;
use crate::object::{Checksum, Diagnostic};
use crate::plan::{Access, Peers};
use crate::status::{Notice, Role};
use crate::timing::doubling;

/// How long a rival has to answer our first mark before anything is pruned.
const ANSWER_TIME: Duration = Duration::from_secs(3);
const BEAT: Duration = Duration::from_secs(2);
const RIVAL_SILENCE: Duration = Duration::from_secs(12);

pub struct Keeper {
    /// The same after a restart, which therefore writes nothing.
    me: String,
    preview: bool,
    seen: Option<SeenRecord>,
    writing: Option<Task>,
    failures: u32,
    next_write: Option<Instant>,
    /// The record has carried our mark since we began to write.
    marked: bool,
    rival: Option<(String, Instant)>,
    told_of_rival: Option<String>,
    unsure_until: Option<Instant>,
    /// Why the record cannot be read or written.
    pub trouble: Option<Diagnostic>,
}

impl Keeper {
    pub fn new(node: &str, config: &Config, preview: bool) -> Self {
        let machine = std::fs::read("/etc/machine-id").unwrap_or_default();
        let place = Checksum::of_parts([
            &machine[..],
            config.state_dir.as_os_str().as_encoded_bytes(),
        ]);
        let me = format!("{node} ({})", &place.hex()[..8]);
        Self {
            me,
            preview,
            seen: None,
            writing: None,
            failures: 0,
            next_write: None,
            marked: false,
            rival: None,
            told_of_rival: None,
            unsure_until: None,
            trouble: None,
        }
    }

    pub fn disconnect(&mut self) {
        (self.seen, self.writing, self.next_write, self.marked) = (None, None, None, false);
    }

    pub fn next_timer(&self) -> Option<Instant> {
        [
            self.next_write,
            self.unsure_until,
            self.rival.as_ref().map(|(_, until)| *until),
        ]
        .into_iter()
        .flatten()
        .min()
    }

    pub fn is_writing(&self) -> bool {
        self.writing.is_some()
    }

    fn content(&self) -> Option<&MarkedRecord> {
        self.seen.as_ref()?.content.as_ref()
    }
}

impl Engine {
    pub(super) fn saw_record(&mut self, seen: SeenRecord, listed: bool) {
        let version = |seen: &SeenRecord| {
            seen.resource_version
                .as_ref()
                .and_then(|version| version.parse::<u64>().ok())
        };
        let keeper = &mut self.keeper;
        if !listed
            && keeper
                .seen
                .as_ref()
                .is_some_and(|known| version(known).is_some() && version(known) >= version(&seen))
        {
            return;
        }
        let is_first = keeper.seen.replace(seen).is_none();
        let theirs = keeper
            .content()
            .filter(|content| content.mark.daemon != keeper.me)
            .cloned();
        if is_first || theirs.is_some() {
            self.planner.merge_record(
                self.link.cluster(),
                keeper.content().map(|content| &content.record),
            );
        }
        if let Some(content) = keeper.content() {
            self.planner.confirm_recorded(&content.record.kinds);
        }
        let now = Instant::now();
        // Under an election the next leader marks the record, and we may not know yet that we lost.
        if let Some(theirs) = theirs.filter(|_| keeper.marked && !self.link.has_lost_lease())
            && keeper
                .rival
                .replace((theirs.mark.daemon, now + RIVAL_SILENCE))
                .is_some()
        {
            keeper.next_write = Some(now + BEAT);
        }
        let newer = keeper.seen.as_ref().and_then(|seen| seen.newer_format);
        let unusable = newer.map(|format| {
            format!("read: a newer trueup wrote it (format {format}); run that release again")
        });
        if unusable.is_some() || keeper.failures == 0 {
            self.record_trouble(unusable);
        }
    }

    pub(super) fn wrote_record(&mut self, result: Result<Box<SeenRecord>, ApiError>) {
        let keeper = &mut self.keeper;
        keeper.writing = None;
        match result {
            Ok(seen) => {
                let replaced_another = keeper
                    .content()
                    .is_some_and(|content| content.mark.daemon != keeper.me);
                if replaced_another && !keeper.marked && !self.link.is_electing() {
                    keeper.unsure_until = Some(Instant::now() + ANSWER_TIME);
                }
                (keeper.failures, keeper.marked) = (0, true);
                self.saw_record(*seen, false);
            }
            Err(error) => {
                let backoff = doubling(
                    Duration::from_millis(20),
                    Duration::from_secs(30),
                    keeper.failures,
                );
                keeper.next_write =
                    Some(Instant::now() + backoff.max(error.retry_after().unwrap_or_default()));
                keeper.failures += 1;
                if error.suggests_outage() {
                    self.link.suspect();
                } else if keeper.failures > 3 {
                    self.record_trouble(Some(format!("written: {}", cluster::explain(&error))));
                }
            }
        }
    }

    pub(super) fn record_trouble(&mut self, trouble: Option<String>) {
        let diagnostic = |why| {
            let diagnostic = Diagnostic::new(format!(
                "trueup's record cannot be {why}; no new kind is written without it"
            ));
            Diagnostic {
                object: Some(format!("Secret/kube-system/{}", self.owner.object_name())),
                ..diagnostic
            }
        };
        self.keeper.trouble = trouble.as_ref().map(diagnostic);
        self.board
            .notice("record", self.keeper.trouble.clone().map(Notice::blocking));
    }

    /// Tells the planner what it may do, and writes the record if it is behind.
    pub(super) fn keep_record(&mut self) {
        let (keeper, now) = (&mut self.keeper, Instant::now());
        keeper.next_write.take_if(|time| *time <= now);
        keeper.unsure_until.take_if(|time| *time <= now);
        keeper.rival.take_if(|(_, until)| *until <= now);
        let usable = keeper
            .seen
            .as_ref()
            .is_some_and(|seen| seen.newer_format.is_none());
        let access = match self.link.role() {
            _ if !usable => Access::None,
            None if self.link.is_electing() => Access::None,
            Some(Role::Standby) => Access::Read,
            _ if keeper.preview => Access::Read,
            _ => Access::Write,
        };
        let is_ours = keeper
            .content()
            .is_some_and(|content| content.mark.daemon == keeper.me);
        keeper.marked = access == Access::Write && (keeper.marked || is_ours);
        let rival = keeper.rival.as_ref().map(|(other, _)| {
            format!("another trueup named `{}` runs on {other}", self.owner.name)
        });
        self.planner.set_peers(match &rival {
            Some(rival) => Peers::Rival(rival.as_str().into()),
            None if !keeper.marked || keeper.unsure_until.is_some() => Peers::Unknown,
            None => Peers::Alone,
        });
        self.planner.set_access(access);
        self.planner.settle();
        if rival != keeper.told_of_rival {
            let diagnostic = |rival| {
                Diagnostic::new(format!("{rival}, so nothing is pruned"))
                    .with_remedy("give each its own `name`, or turn on leaderElection")
            };
            self.board
                .notice("rival", rival.as_ref().map(diagnostic).map(Notice::warning));
            keeper.told_of_rival = rival;
        }
        if access == Access::Write && self.planner.has_read_files() && keeper.writing.is_none() {
            self.write_record();
        }
    }

    fn write_record(&mut self) {
        let keeper = &self.keeper;
        let files = self
            .link
            .is_electing()
            .then(|| self.planner.files_checksum());
        let (mark, there) = (
            Mark {
                daemon: keeper.me.clone(),
                files,
            },
            keeper.content(),
        );
        if let Some(last_leader) = there
            .map(|content| &content.mark)
            .filter(|last| last.daemon != keeper.me && !keeper.marked)
            && files.is_some()
            && last_leader
                .files
                .is_some_and(|theirs| Some(theirs) != files)
        {
            // The same write that replaces its mark has to name what is in dispute.
            if !self.planner.has_surveyed() {
                return;
            }
            self.planner.dispute_orphans();
        }
        let record = self.planner.record();
        let lacks_kinds = there.is_none_or(|there| !record.kinds.is_subset(&there.record.kinds));
        let current = there.is_some_and(|there| there.mark == mark && there.record == *record);
        let resting = keeper.next_write.is_some() && (keeper.failures > 0 || !lacks_kinds);
        let Some((connection, sender)) = self
            .link
            .connection()
            .cloned()
            .zip(self.link.sender())
            .filter(|_| !current && !resting)
        else {
            return;
        };
        let (content, owner) = (
            MarkedRecord {
                record: record.clone(),
                mark,
            },
            self.owner.clone(),
        );
        let version = keeper
            .seen
            .as_ref()
            .and_then(|seen| seen.resource_version.clone());
        self.keeper.writing = Some(self.link.spawn(async move {
            let written =
                cluster::write_record(&connection, &owner, &content, version.as_deref()).await;
            let _ = sender
                .send(News::RecordWritten(written.map(Box::new)))
                .await;
        }));
    }

    /// For a standby whose files are not the leader's.
    pub(super) fn differing_files(&self) -> Option<Diagnostic> {
        let (mark, ours) = (&self.keeper.content()?.mark, self.planner.files_checksum());
        let theirs = mark
            .files
            .filter(|theirs| *theirs != ours && self.link.role() == Some(Role::Standby))?;
        let (ours, theirs) = (&ours.hex()[..7], &theirs.hex()[..7]);
        let diagnostic = Diagnostic::new(format!(
            "this standby's files ({ours}) differ from those of the leader, {} ({theirs})",
            mark.daemon
        ));
        Some(diagnostic.with_remedy("give all nodes the same files"))
            .filter(|_| self.planner.has_read_files())
    }
}
