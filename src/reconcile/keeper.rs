//! Keeps the record in the cluster, and through it notices another daemon of the same name.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use crate::client::ApiError;
use crate::cluster::{LastWriter, Owner, RecordContent, RecordSecret, SignedRecord};
use crate::diagnostic::Diagnostic;
use crate::object::{Checksum, GroupKind};
use crate::plan::{Access, Peers, Record};
use crate::timing::doubling;

/// How long a rival has to answer our first signature before anything is pruned.
const ANSWER_TIME: Duration = Duration::from_secs(3);
/// How long we wait before we answer a known rival, so that the two of us do not write without pause.
const ANSWER_DELAY: Duration = Duration::from_secs(2);
/// A rival that has not signed for this long is gone.
const RIVAL_SILENCE: Duration = Duration::from_secs(12);
/// Fewer failed writes in a row are usual: a 409 only says that the watch is behind.
const WORTH_REPORTING: u32 = 4;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Leadership {
    NoElection,
    Undecided,
    Standby,
    Leader,
    /// We were the leader, the Lease has run out, and we do not know yet who has it.
    Expired,
}

pub enum KeeperEvent<'a> {
    /// The Secret as a list shows it. It stands whatever its version, which an etcd restore turns back.
    Listed(RecordSecret),
    /// The Secret as a watch shows it, which may be older than the reply to our own write.
    Changed(RecordSecret),
    Unreadable(ApiError),
    /// The answer to [`KeeperAction::Write`].
    Written(Result<RecordSecret, ApiError>),
    Disconnected,
    /// Comes in every turn of the loop.
    Tick,
    /// Follows each `Tick` once the files have been read.
    Planned(PlannedRecord<'a>),
}

/// What the planner would have the record say.
pub struct PlannedRecord<'a> {
    pub record: &'a Record,
    /// The checksum of our files, under leader election.
    pub files: Option<Checksum>,
    /// Every recorded kind has been listed, so the orphans are known.
    pub knows_orphans: bool,
}

pub enum KeeperAction {
    /// Join the cluster's record, if it has one, with the planner's.
    Merge(Option<Box<Record>>),
    /// These kinds are in the cluster's record, so their objects may be written.
    Confirm(BTreeSet<GroupKind>),
    Permit {
        access: Access,
        peers: Peers,
    },
    /// Hold the deletion of every present orphan, which the last leader's files may have wanted.
    DisputeOrphans,
    /// Write the planner's record as it is after the actions before this one.
    Write {
        writer: LastWriter,
        resource_version: Option<String>,
    },
    /// Ask the apiserver whether it is still there.
    Probe,
    /// Show why the record cannot be read or written, or that it can again.
    ShowError(Option<Diagnostic>),
    ShowRival(Option<Diagnostic>),
}

/// What follows from one event, in order.
pub type KeeperStep = Vec<KeeperAction>;

/// A state machine with no I/O and no clock.
///
/// Every write *signs* the record with the writer's name. A daemon that sees its signature replaced signs
/// again, so two live daemons keep seeing each other as *rivals*, and one that has died is soon forgotten.
///
/// Guarantees:
/// - There is no access to the cluster before the record has been seen, nor while a newer trueup's is there.
/// - [`Peers::Alone`], which pruning needs, comes only while the record has carried our signature, and any
///   daemon whose signature we replaced has had time to answer.
/// - At most one write is under way, until `Written` or `Disconnected`.
pub struct RecordKeeper {
    /// The same after a restart, which therefore writes nothing.
    me: String,
    owner: Owner,
    /// `Read` in a preview.
    most_access: Access,
    access: Access,
    /// `None` until it has been listed in this session.
    secret: Option<RecordSecret>,
    is_writing: bool,
    /// How many writes have failed in a row.
    failures: u32,
    next_write: Option<Instant>,
    /// The record has carried our signature since we got write access.
    has_signed: bool,
    answer_deadline: Option<Instant>,
    rival: Option<Rival>,
    shown_rival: Option<String>,
    error: Option<Diagnostic>,
}

struct Rival {
    daemon: String,
    forgotten_at: Instant,
}

impl RecordKeeper {
    pub fn new(me: String, owner: Owner, most_access: Access) -> Self {
        Self {
            me,
            owner,
            most_access,
            access: Access::None,
            secret: None,
            is_writing: false,
            failures: 0,
            next_write: None,
            has_signed: false,
            answer_deadline: None,
            rival: None,
            shown_rival: None,
            error: None,
        }
    }

    /// `leadership` must be as of `now`: a Lease runs out with no event.
    pub fn on(
        &mut self,
        event: KeeperEvent<'_>,
        leadership: Leadership,
        now: Instant,
    ) -> KeeperStep {
        match event {
            KeeperEvent::Listed(secret) => self.listed(secret, leadership, now),
            KeeperEvent::Changed(secret) => self.changed(secret, leadership, now),
            KeeperEvent::Unreadable(error) => vec![self.set_error(Some(format!("read: {error}")))],
            KeeperEvent::Written(Ok(secret)) => self.written(secret, leadership, now),
            KeeperEvent::Written(Err(error)) => self.write_failed(&error, now),
            KeeperEvent::Disconnected => self.disconnected(),
            KeeperEvent::Tick => self.tick(leadership, now),
            KeeperEvent::Planned(planned) => self.write_if_behind(&planned),
        }
    }

    /// When a `Tick` is due at the latest.
    pub fn next_timer(&self) -> Option<Instant> {
        let rival = self.rival.as_ref().map(|rival| rival.forgotten_at);
        [self.next_write, self.answer_deadline, rival]
            .into_iter()
            .flatten()
            .min()
    }

    pub fn is_writing(&self) -> bool {
        self.is_writing
    }

    /// The record as the cluster is known to have it.
    pub fn stored_record(&self) -> Option<&Record> {
        Some(&self.signed()?.record)
    }

    /// Why the record cannot be read or written.
    pub fn error(&self) -> Option<&Diagnostic> {
        self.error.as_ref()
    }

    /// The warning of a standby whose files have the checksum `ours`, if the leader's have another.
    pub fn differing_files(&self, ours: Checksum) -> Option<Diagnostic> {
        let leader = &self.signed()?.writer;
        leader.files.filter(|theirs| *theirs != ours)?;
        let diagnostic = Diagnostic::new(format!(
            "this standby's files differ from those of the leader, {}",
            leader.daemon,
        ));
        Some(diagnostic.with_remedy("give all nodes the same files"))
    }

    fn changed(
        &mut self,
        secret: RecordSecret,
        leadership: Leadership,
        now: Instant,
    ) -> KeeperStep {
        let version = |secret: &RecordSecret| secret.resource_version.as_ref()?.parse::<u64>().ok();
        let known = self.secret.as_ref().and_then(version);
        if known.is_some() && known >= version(&secret) {
            return Vec::new();
        }
        self.listed(secret, leadership, now)
    }

    fn listed(&mut self, secret: RecordSecret, leadership: Leadership, now: Instant) -> KeeperStep {
        let is_first = self.secret.is_none();
        self.secret = Some(secret);
        let other = self.other_writer().map(|writer| writer.daemon.clone());
        let record = self.signed().map(|signed| &signed.record);
        let mut step = Vec::new();
        if is_first || other.is_some() {
            step.push(KeeperAction::Merge(record.cloned().map(Box::new)));
        }
        if let Some(record) = record {
            step.push(KeeperAction::Confirm(record.kinds.clone()));
        }
        // Once our Lease has run out, another signature is only that of the next leader.
        let should_be_alone = matches!(leadership, Leadership::NoElection | Leadership::Leader);
        if let Some(daemon) = other
            && self.has_signed
            && should_be_alone
        {
            self.saw_rival(daemon, now);
        }
        if let Some(format) = self.newer_format() {
            let why =
                format!("read: a newer trueup wrote it (format {format}); run that release again");
            step.push(self.set_error(Some(why)));
        } else if self.failures == 0 {
            step.push(self.set_error(None));
        }
        step
    }

    fn saw_rival(&mut self, daemon: String, now: Instant) {
        // A new rival is answered at once, since it waits only `ANSWER_TIME` before it prunes.
        if self.rival.is_some() {
            self.next_write = Some(now + ANSWER_DELAY);
        }
        self.rival = Some(Rival {
            daemon,
            forgotten_at: now + RIVAL_SILENCE,
        });
    }

    fn written(
        &mut self,
        secret: RecordSecret,
        leadership: Leadership,
        now: Instant,
    ) -> KeeperStep {
        let replaced_another = !self.has_signed && self.other_writer().is_some();
        if replaced_another && leadership == Leadership::NoElection {
            self.answer_deadline = Some(now + ANSWER_TIME);
        }
        self.is_writing = false;
        self.failures = 0;
        self.has_signed = true;
        self.changed(secret, leadership, now)
    }

    fn write_failed(&mut self, error: &ApiError, now: Instant) -> KeeperStep {
        let backoff = doubling(
            Duration::from_millis(20),
            Duration::from_secs(30),
            self.failures,
        );
        self.is_writing = false;
        self.next_write = Some(now + error.delay_at_least(backoff));
        self.failures += 1;
        if error.suggests_outage() {
            vec![KeeperAction::Probe]
        } else if self.failures >= WORTH_REPORTING {
            vec![self.set_error(Some(format!("written: {}", crate::client::explain(error))))]
        } else {
            Vec::new()
        }
    }

    fn disconnected(&mut self) -> KeeperStep {
        self.access = Access::None;
        self.secret = None;
        self.is_writing = false;
        self.next_write = None;
        self.has_signed = false;
        vec![self.set_error(None)]
    }

    fn tick(&mut self, leadership: Leadership, now: Instant) -> KeeperStep {
        self.next_write.take_if(|time| *time <= now);
        self.answer_deadline.take_if(|time| *time <= now);
        self.rival.take_if(|rival| rival.forgotten_at <= now);
        self.access = self.access_under(leadership);
        let is_ours = self
            .signed()
            .is_some_and(|signed| signed.writer.daemon == self.me);
        self.has_signed = self.access == Access::Write && (self.has_signed || is_ours);

        let rival = self.rival.as_ref().map(|rival| {
            format!(
                "another trueup named `{}` runs on {}",
                self.owner.name, rival.daemon
            )
        });
        let peers = match &rival {
            Some(rival) => Peers::Rival(rival.as_str().into()),
            None if self.has_signed && self.answer_deadline.is_none() => Peers::Alone,
            None => Peers::Unknown,
        };
        let mut step = vec![KeeperAction::Permit {
            access: self.access,
            peers,
        }];
        if rival != self.shown_rival {
            step.push(KeeperAction::ShowRival(rival.as_ref().map(|rival| {
                Diagnostic::new(format!("{rival}, so nothing is pruned"))
                    .with_remedy("give each its own `name`, or turn on leaderElection")
            })));
            self.shown_rival = rival;
        }
        step
    }

    fn access_under(&self, leadership: Leadership) -> Access {
        if self.secret.is_none() || self.newer_format().is_some() {
            return Access::None;
        }
        match leadership {
            Leadership::Undecided => Access::None,
            Leadership::Standby => Access::Read,
            // While `Expired`, the connection's fence refuses each write.
            Leadership::NoElection | Leadership::Leader | Leadership::Expired => self.most_access,
        }
    }

    fn write_if_behind(&mut self, planned: &PlannedRecord<'_>) -> KeeperStep {
        let mut step = Vec::new();
        if self.access != Access::Write || self.is_writing {
            return step;
        }
        if self.follows_leader_with_other_files(planned.files) {
            // The same write that replaces its signature has to name the orphans in dispute.
            if !planned.knows_orphans {
                return step;
            }
            step.push(KeeperAction::DisputeOrphans);
        }
        let writer = LastWriter {
            daemon: self.me.clone(),
            files: planned.files,
        };
        let stored = self.signed();
        let is_current =
            stored.is_some_and(|it| it.writer == writer && it.record == *planned.record);
        // A new kind does not wait out `ANSWER_DELAY`, since its objects wait for it.
        let has_all_kinds =
            stored.is_some_and(|it| planned.record.kinds.is_subset(&it.record.kinds));
        let must_wait = self.next_write.is_some() && (self.failures > 0 || has_all_kinds);
        if !is_current && !must_wait {
            self.is_writing = true;
            let resource_version = self
                .secret
                .as_ref()
                .and_then(|secret| secret.resource_version.clone());
            step.push(KeeperAction::Write {
                writer,
                resource_version,
            });
        }
        step
    }

    fn follows_leader_with_other_files(&self, ours: Option<Checksum>) -> bool {
        let theirs = self.other_writer().and_then(|writer| writer.files);
        !self.has_signed && ours.is_some() && theirs.is_some() && ours != theirs
    }

    /// `why` goes on from "cannot be".
    fn set_error(&mut self, why: Option<String>) -> KeeperAction {
        self.error = why.map(|why| Diagnostic {
            object: Some(format!("Secret/kube-system/{}", self.owner.object_name())),
            ..Diagnostic::new(format!(
                "trueup's record cannot be {why}; no new kind is written without it"
            ))
        });
        KeeperAction::ShowError(self.error.clone())
    }

    fn signed(&self) -> Option<&SignedRecord> {
        match &self.secret.as_ref()?.content {
            RecordContent::Valid(signed) => Some(signed),
            RecordContent::Missing | RecordContent::Newer { .. } => None,
        }
    }

    fn newer_format(&self) -> Option<u64> {
        match self.secret.as_ref()?.content {
            RecordContent::Newer { format } => Some(format),
            RecordContent::Missing | RecordContent::Valid(_) => None,
        }
    }

    /// Who signed the record last, unless we did.
    fn other_writer(&self) -> Option<&LastWriter> {
        let writer = &self.signed()?.writer;
        (writer.daemon != self.me).then_some(writer)
    }
}
