//! Everything that is known about one object.

use std::sync::Arc;
use std::time::Instant;

use smallvec::SmallVec;

use super::claims::{Claim, Wanted};
use super::retry::{Retry, Streak};
use super::tally::Share;
use crate::object::ObjectId;
use crate::plan::action::{Failure, FailureKind, Purpose, Write, Written};
use crate::plan::hashes::AppliedHash;
use crate::plan::live::{Baseline, Live};
use crate::status::Now;
use crate::status::{ChangeKind, Drift, Timestamp};

#[derive(Default)]
pub struct Entry {
    claims: SmallVec<[Claim; 1]>,
    wanted: Option<Wanted>,
    live: Option<Live>,
    /// The list of its kind in which `live` was last seen.
    listing: u32,
    baseline: Option<Baseline>,
    share: Option<Share>,
    turn: Turn,
    /// Its drift was just seen, so its repair goes ahead of other work.
    is_urgent: bool,
    /// It may have changed in a way that metadata does not show, so it needs a dry run.
    is_suspect: bool,
    retries: Option<Box<RetryState>>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Turn {
    #[default]
    Idle,
    /// It waits in its stack's queue.
    Queued,
    InFlight,
}

/// The scheduler's queue that an entry belongs in.
pub enum Queue {
    Urgent,
    Stack,
}

/// What only objects that have failed, drifted or been deleted need. The others stay small.
#[derive(Default)]
struct RetryState {
    /// The backoff of the wanted content's write, or of the delete.
    retry: Option<Retry>,
    /// What is live while the wanted content is gated or refused; its drift is still repaired.
    superseded: Option<Wanted>,
    superseded_retry: Option<Retry>,
    drift: Option<Drift>,
    repairs: Streak,
    checks: Streak,
    /// The version at which it was seen deleted, in case the reply to an earlier write comes later.
    deleted_at: u64,
    /// We deleted the object with this uid, and wait to see it go.
    deleted_uid: Option<Box<str>>,
    notable_since: Option<Timestamp>,
}

impl RetryState {
    fn is_unused(&self) -> bool {
        matches!(
            self,
            Self {
                retry: None,
                superseded: None,
                superseded_retry: None,
                drift: None,
                repairs: Streak::NONE,
                checks: Streak::NONE,
                deleted_at: 0,
                deleted_uid: None,
                notable_since: None,
            }
        )
    }
}

/// What is known.
impl Entry {
    pub fn claims(&self) -> &[Claim] {
        &self.claims
    }

    pub fn is_claimed(&self) -> bool {
        !self.claims.is_empty()
    }

    pub fn wanted(&self) -> Option<&Wanted> {
        self.wanted.as_ref()
    }

    pub fn live(&self) -> Option<&Live> {
        self.live.as_ref()
    }

    pub fn baseline(&self) -> Option<Baseline> {
        self.baseline
    }

    pub fn share(&self) -> Option<&Share> {
        self.share.as_ref()
    }

    pub fn is_in_flight(&self) -> bool {
        self.turn == Turn::InFlight
    }

    pub fn is_urgent(&self) -> bool {
        self.is_urgent
    }

    pub fn is_suspect(&self) -> bool {
        self.is_suspect
    }

    pub fn retry(&self) -> Option<&Retry> {
        self.retries.as_ref()?.retry.as_ref()
    }

    pub fn superseded(&self) -> Option<&Wanted> {
        self.retries.as_ref()?.superseded.as_ref()
    }

    pub fn drift(&self) -> Option<&Drift> {
        self.retries.as_ref()?.drift.as_ref()
    }

    pub fn notable_since(&self) -> Option<Timestamp> {
        self.retries.as_ref()?.notable_since
    }

    /// When repairs may go on, while they are slowed because another writer keeps changing the object.
    pub fn repairs_resume_at(&self, now: Instant) -> Option<Instant> {
        self.retries.as_ref()?.repairs.resting_until(now)
    }

    /// When dry runs may go on, while they are slowed because they keep finding nothing.
    pub fn checks_resume_at(&self, now: Instant) -> Option<Instant> {
        self.retries.as_ref()?.checks.resting_until(now)
    }

    /// When repairs of superseded content may go on. They also back off when they fail.
    pub fn superseded_resumes_at(&self, now: Instant) -> Option<Instant> {
        let retry = self.retries.as_ref()?.superseded_retry.as_ref();
        let backoff = retry.map(|retry| retry.at).filter(|at| *at > now);
        backoff.max(self.repairs_resume_at(now))
    }

    pub fn is_drifted(&self) -> bool {
        self.live().map(Live::fingerprint) != self.baseline.map(|baseline| baseline.fingerprint)
    }

    /// It is being deleted, by us or by someone else.
    pub fn is_leaving(&self) -> bool {
        self.live()
            .is_some_and(|live| live.deleting || self.deleted_uid() == Some(&*live.uid))
    }

    pub fn is_adopted(&self) -> bool {
        let Some(live) = &self.live else { return false };
        // The baseline remembers even if someone strips `trueup/adopted`.
        live.adopted
            || self
                .baseline
                .is_some_and(|baseline| baseline.adopted && baseline.uid == live.uid_hash())
    }

    pub(super) fn listing(&self) -> u32 {
        self.listing
    }

    pub(super) fn was_seen_deleted_after(&self, version: u64) -> bool {
        self.retries
            .as_ref()
            .is_some_and(|retries| retries.deleted_at >= version)
    }

    fn deleted_uid(&self) -> Option<&str> {
        self.retries.as_ref()?.deleted_uid.as_deref()
    }

    fn retries_mut(&mut self) -> &mut RetryState {
        self.retries.get_or_insert_default()
    }
}

/// Changes from the files. Only the table makes them, because its counts follow.
impl Entry {
    pub(super) fn with_baseline(baseline: Option<Baseline>) -> Self {
        Self {
            baseline,
            ..Self::default()
        }
    }

    pub(super) fn add_claim(&mut self, claim: Claim) {
        self.claims.push(claim);
    }

    /// Returns whether it had that claim.
    pub(super) fn remove_claim(&mut self, claim: &Claim) -> bool {
        let Some(position) = self.claims.iter().position(|made| made.is(claim)) else {
            return false;
        };
        self.claims.remove(position);
        self.claims.shrink_to_fit();
        true
    }

    pub(super) fn take_claims(&mut self) -> SmallVec<[Claim; 1]> {
        std::mem::take(&mut self.claims)
    }

    /// Returns whether what would be sent has changed.
    pub(super) fn set_wanted(&mut self, id: &ObjectId, wanted: Option<Wanted>) -> bool {
        let earlier = std::mem::replace(&mut self.wanted, wanted);
        if earlier.as_ref().map(|earlier| earlier.applied_hash)
            == self.wanted().map(|wanted| wanted.applied_hash)
        {
            return false;
        }
        if let Some(retries) = &mut self.retries {
            retries.retry = None;
        }
        // Putting back a Job or a Pod would run it again.
        let runs = id.kind().is_job() || id.kind().pair() == ("", "Pod");
        let is_live = |earlier: &Wanted| {
            self.baseline
                .is_some_and(|baseline| baseline.applied_hash == earlier.applied_hash)
        };
        if let Some(earlier) = earlier.filter(is_live)
            && self.wanted.is_some()
            && !runs
        {
            self.retries_mut().superseded = Some(earlier);
        }
        true
    }

    /// Returns the earlier share.
    pub(super) fn set_share(&mut self, share: Option<Share>, now: Timestamp) -> Option<Share> {
        let has_moved = self.share().map(|old| &old.stack) != share.as_ref().map(|new| &new.stack);
        if has_moved {
            // Its place in the other stack's queue no longer counts.
            self.leave_queue();
        }
        if share.as_ref().is_some_and(Share::is_notable) {
            self.retries_mut().notable_since.get_or_insert(now);
        } else if let Some(retries) = &mut self.retries {
            retries.notable_since = None;
        }
        self.retries.take_if(|retries| retries.is_unused());
        std::mem::replace(&mut self.share, share)
    }
}

/// Changes from the cluster.
impl Entry {
    pub(super) fn set_live(&mut self, mut live: Option<Live>, listing: u32, now: Now) {
        if let (Some(live), Some(claim)) = (&mut live, self.claims.first())
            && live.stack == claim.stack
            && live.source == claim.object.origin.source
        {
            // Sharing the claim's strings saves two allocations an object.
            live.stack = claim.stack.clone();
            live.source = claim.object.origin.source.clone();
        }
        let earlier = std::mem::replace(&mut self.live, live);
        self.listing = listing;
        self.note_drift(earlier.as_ref(), now.wall);
        if earlier.as_ref().map(|live| &live.uid) != self.live().map(|live| &live.uid) {
            self.retry_now(now.instant);
        }
    }

    fn note_drift(&mut self, earlier: Option<&Live>, time: Timestamp) {
        let has_changed = earlier.map(Live::fingerprint) != self.live().map(Live::fingerprint);
        let writer = self.live().and_then(|live| live.writer_since(earlier));
        let is_our_doing =
            self.deleted_uid().is_some() || (self.is_in_flight() && writer.is_none());
        if !has_changed || is_our_doing || self.baseline.is_none() || !self.is_drifted() {
            return;
        }
        let what = if self.live.is_some() {
            "changed"
        } else {
            "deleted, or stripped of our label"
        };
        let by = writer.map(|name| name.to_string());
        self.retries_mut().drift = Some(Drift {
            time,
            what: what.into(),
            by,
        });
    }

    /// If another field manager's entry changed with it, that accounts for the new `resourceVersion`.
    pub(super) fn follow_other_managers(&mut self, live: &Live) {
        if let (Some(earlier), Some(baseline)) = (&self.live, &mut self.baseline)
            && baseline.version == earlier.version
            && earlier.others != live.others
        {
            baseline.version = live.version;
        }
    }

    pub(super) fn note_deletion(&mut self, version: u64) {
        if self.is_in_flight() {
            self.retries_mut().deleted_at = version;
        }
    }

    pub(super) fn hurry_if_drifted(&mut self) {
        self.is_urgent = self.baseline.is_some() && self.is_drifted();
    }

    pub(super) fn suspect(&mut self) {
        self.is_suspect = true;
    }

    /// Its `resourceVersion` moved with nothing else to show for it. A `generation` would have moved too.
    pub(super) fn may_have_drifted_unseen(&self) -> bool {
        let (Some(live), Some(baseline)) = (&self.live, &self.baseline) else {
            return false;
        };
        live.generation == 0 && live.version != baseline.version && self.wanted.is_some()
    }

    pub(super) fn live_source_mut(&mut self) -> Option<&mut Arc<str>> {
        Some(&mut self.live.as_mut()?.source)
    }
}

/// The life of a request.
impl Entry {
    /// The queue to put it in, unless it is queued or in flight already.
    pub fn enter_queue(&mut self) -> Option<Queue> {
        match self.turn {
            Turn::InFlight => None,
            Turn::Idle | Turn::Queued if self.is_urgent => Some(Queue::Urgent),
            Turn::Queued => None,
            Turn::Idle => {
                self.turn = Turn::Queued;
                Some(Queue::Stack)
            }
        }
    }

    pub fn leave_queue(&mut self) {
        if self.turn == Turn::Queued {
            self.turn = Turn::Idle;
        }
    }

    pub fn start_request(&mut self) {
        self.turn = Turn::InFlight;
        self.is_urgent = false;
    }

    /// Its turn came, and there was nothing to send.
    pub fn pass(&mut self) {
        self.is_urgent = false;
    }

    pub(super) fn end_request(&mut self) {
        self.turn = Turn::Idle;
        if let Some(retries) = &mut self.retries {
            retries.deleted_at = 0;
        }
    }

    /// Takes the reply as the new baseline. Returns what the write changed, if anything.
    pub(super) fn note_write(
        &mut self,
        write: &Write,
        applied_hash: AppliedHash,
        how: Written,
        reply: &Live,
        now: Now,
    ) -> Option<ChangeKind> {
        let change = match (how, write.purpose) {
            (Written::Unchanged, _) => None,
            (Written::Adopted, _) => Some(ChangeKind::Adopted),
            (Written::Created, _) if self.deleted_uid().is_some() => Some(ChangeKind::Recreated),
            (Written::Created, Purpose::Apply) => Some(ChangeKind::Created),
            (Written::Changed, Purpose::Apply) => Some(ChangeKind::Updated),
            (Written::Created | Written::Changed, _) => Some(ChangeKind::Repaired),
        };
        let changed = match change {
            Some(_) => now.wall,
            None => self
                .baseline
                .map(|baseline| baseline.changed)
                .unwrap_or_default(),
        };
        self.baseline = Some(Baseline::of(reply, applied_hash, changed));
        self.is_suspect = false;
        let is_wanted = self.wants(applied_hash);
        if let Some(retries) = &mut self.retries {
            retries.deleted_uid = None;
            retries.superseded_retry = None;
            if is_wanted {
                retries.retry = None;
                retries.superseded = None;
            }
        }
        // A revert that changes nothing would otherwise repeat without end.
        if change == Some(ChangeKind::Repaired) || write.revert_hand_edits {
            self.retries_mut().repairs.note(now.instant);
        } else if write.purpose == Purpose::Verify {
            self.retries_mut().checks.note(now.instant);
        }
        self.retries.take_if(|retries| retries.is_unused());
        change
    }

    /// The watch event of our own write may have come before its reply, and looked like drift.
    pub(super) fn calm_unless_drifted(&mut self) {
        self.is_urgent &= self.is_drifted();
    }

    /// The new object is created once the watch shows the old one gone.
    pub(super) fn note_deleted_for_recreate(&mut self) {
        let uid = self.live().map(|live| live.uid.clone()).unwrap_or_default();
        self.note_deleted(uid);
        self.retries_mut().superseded = None;
    }

    pub(super) fn note_deleted(&mut self, uid: Box<str>) {
        let retries = self.retries_mut();
        retries.deleted_uid = Some(uid);
        retries.retry = None;
    }

    pub(super) fn wants(&self, applied_hash: AppliedHash) -> bool {
        self.wanted()
            .is_some_and(|wanted| wanted.applied_hash == applied_hash)
    }

    /// Backs off, until `not_before` if that is given.
    pub(super) fn note_failure(
        &mut self,
        mut failure: Failure,
        not_before: Option<Instant>,
        now: Instant,
    ) -> &Retry {
        let attempts = self.retry().map_or(0, |earlier| earlier.attempts + 1);
        if attempts >= 3 && matches!(failure.kind, FailureKind::Raced | FailureKind::Outage) {
            // In a real outage the connection ends and all retries start afresh. So it is this object,
            // say through a webhook that hangs, and it must not hold up its stack.
            failure.kind = FailureKind::Obstacle;
        }
        let at = not_before.unwrap_or(now + failure.retry_delay(attempts));
        self.retries_mut().retry.insert(Retry {
            failure,
            attempts,
            at,
        })
    }

    /// The failed write was of content that is no longer wanted, but still has its drift repaired.
    pub(super) fn note_superseded_failure(&mut self, failure: Failure, now: Instant) {
        let Some(retries) = &mut self.retries else {
            return;
        };
        let attempts = retries
            .superseded_retry
            .as_ref()
            .map_or(0, |earlier| earlier.attempts + 1);
        let at = now + failure.retry_delay(attempts);
        retries.superseded_retry = Some(Retry {
            failure,
            attempts,
            at,
        });
    }

    /// Ends its backoff, and starts the next one short again.
    pub fn retry_afresh(&mut self, now: Instant) {
        if let Some(retry) = self.retries.as_mut().and_then(|it| it.retry.as_mut()) {
            retry.attempts = 0;
            retry.at = now;
        }
    }

    /// Ends its backoff. Returns whether it had one.
    pub(super) fn retry_now(&mut self, now: Instant) -> bool {
        let Some(retries) = &mut self.retries else {
            return false;
        };
        for retry in [&mut retries.retry, &mut retries.superseded_retry]
            .into_iter()
            .flatten()
        {
            retry.at = now;
        }
        retries.retry.is_some() || retries.superseded_retry.is_some()
    }
}
