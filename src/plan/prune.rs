//! Follows the objects that no stack wants, and what holds each.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::prune_rules::{Hold, Release};
use super::{Access, Baseline, Effect, Planner, Subject};
use crate::object::{Checksum, Mode, ObjectId, ObjectRef, StackName};
use crate::status::Timestamp;

pub struct Orphan {
    pub stack: StackName,
    pub since: Instant,
    pub since_wall: Timestamp,
    pub hold: Option<Hold>,
    pub token: Option<Arc<str>>,
    /// The hold that was last logged.
    announced: Option<Hold>,
    pub released: Option<Release>,
    /// By token, which unlike `--yes` still waits out the delay.
    pub approved: bool,
    pub deleted_at: Option<Instant>,
}

#[derive(Default)]
pub struct Pruning {
    pub orphans: BTreeMap<ObjectId, Orphan>,
    pub held: usize,
    /// The holds and the queue have to be worked out again before anything is deleted.
    pub stale: bool,
    pub not_alone: Option<Arc<str>>,
    /// Another daemon may be about to show itself.
    pub uncertain: bool,
    /// Releasing a few objects must not bring the rest below the threshold of rule 7.
    pub lost_under_hold: HashMap<Arc<str>, usize>,
    /// Since when no file has declared these Jobs.
    pub unwanted_runs: HashMap<ObjectId, Instant>,
    pub queue: VecDeque<ObjectId>,
    pub running: usize,
    pub scanned: Option<Instant>,
    pub scanning: bool,
    next_review: Option<Instant>,
    /// Of stacks that are gone.
    pub depths: HashMap<StackName, u32>,
}

impl Pruning {
    pub fn remember_depth(&mut self, stack: &StackName, depth: u32) {
        if depth > 0 {
            self.depths.insert(stack.clone(), depth);
        }
    }

    pub fn is_idle(&self) -> bool {
        self.queue.is_empty() && self.running == 0 && !self.scanning && !self.stale
    }
}

impl Planner {
    /// A reading of all files that began at `started` has been taken in.
    pub fn scanned(&mut self, started: Instant) {
        self.pruning.scanned = self.pruning.scanned.max(Some(started));
        (self.pruning.scanning, self.pruning.stale) = (false, true);
    }

    /// `rival` holds all pruning with that reason; `uncertain` only puts it off.
    pub fn set_company(&mut self, rival: Option<&str>, uncertain: bool) {
        if (self.pruning.not_alone.as_deref(), self.pruning.uncertain) != (rival, uncertain) {
            (self.pruning.not_alone, self.pruning.uncertain) = (rival.map(Into::into), uncertain);
            self.pruning.stale = true;
        }
    }

    /// Holds the deletion of every present orphan, because the last leader's files may have wanted it.
    pub fn dispute_orphans(&mut self) {
        self.record.disputed.extend(self.pruning.orphans.keys().map(Baseline::key));
        self.pruning.stale = true;
    }

    /// Releases the held deletions that `target` names, as far as they may be, and returns those.
    pub fn release(&mut self, target: Option<&str>) -> Vec<ObjectId> {
        self.review_orphans(true);
        let named = target.and_then(|target| target.parse::<ObjectRef>().ok());
        let mut released = Vec::new();
        for (id, orphan) in &mut self.pruning.orphans {
            let power = match target {
                _ if named.as_ref().is_some_and(|named| named.matches(id)) => Release::Named,
                Some(stack) if *stack != *orphan.stack => continue,
                _ => Release::Confirmed,
            };
            if orphan.hold.as_ref().is_some_and(|hold| hold.release() <= power) {
                orphan.released = Some(power);
                released.push(id.clone());
            }
        }
        self.pruning.stale = true;
        released
    }

    /// Whether our delete of this orphan has been accepted, or it is gone.
    pub fn is_pruned(&self, id: &ObjectId) -> bool {
        self.entries.get(id).is_none_or(|entry| entry.live.is_none() || entry.is_leaving())
    }

    /// Whether an orphan that nothing holds is still to be tried.
    pub fn awaits_deletion(&self, id: &ObjectId) -> bool {
        let free =
            self.pruning.orphans.get(id).is_some_and(|orphan| orphan.hold.is_none() || self.pruning.stale);
        free && !self.is_pruned(id) && self.entries.get(id).is_some_and(|entry| entry.setback().is_none())
    }

    pub fn has_deletions_ahead(&self) -> bool {
        self.pruning.orphans.keys().any(|id| self.awaits_deletion(id))
    }

    /// Rules 1 and 2.
    pub(super) fn track_orphan(&mut self, id: &ObjectId) {
        let Some(entry) = self.entries.get(id) else { return };
        let live = entry.live.as_ref().filter(|live| {
            entry.claims.is_empty()
                && live.fields.is_some()
                && live.mode != Mode::Ignore
                && !self.is_frozen(&live.source)
        });
        let Some(live) = live else {
            let was_ours = self.pruning.orphans.remove(id).map(|orphan| orphan.deleted_at.is_some());
            // The end of each delete in a long queue needs no new review.
            self.pruning.stale |= was_ours.is_some_and(|ours| !ours || self.pruning.queue.is_empty());
            return;
        };
        let (stack, since, since_wall) = (live.stack.clone(), self.now.instant, self.now.wall);
        let fresh = Orphan {
            stack,
            since,
            since_wall,
            hold: None,
            token: None,
            announced: None,
            released: None,
            approved: false,
            deleted_at: None,
        };
        let orphan = self.pruning.orphans.entry(id.clone()).or_insert(fresh);
        self.pruning.stale |= orphan.deleted_at.is_none() || !(entry.busy || entry.is_leaving());
    }

    /// Nothing is unread or unlisted, so what no stack claims is really unwanted.
    pub(super) fn knows_everything(&self) -> bool {
        self.has_read_files
            && self.has_surveyed()
            && self.totals.unread == 0
            && self.lost_directories().next().is_none()
    }

    /// Works out holds and queue. Unless `now`, reviews of many orphans are spaced out.
    pub(super) fn review_orphans(&mut self, now: bool) {
        if !self.pruning.stale || !self.has_read_files {
            return;
        }
        self.pruning.queue.clear();
        if let Some(next) = self.pruning.next_review.filter(|next| !now && *next > self.now.instant) {
            self.timers.insert((next, Subject::Pruning));
            return;
        }
        self.pruning.stale = false;
        let cost = Duration::from_micros(20) * self.pruning.orphans.len() as u32;
        self.pruning.next_review = (self.pruning.orphans.len() > 50).then(|| self.now.instant + cost);
        if self.knows_everything() && !self.options.preview {
            self.forget_unwanted();
        }
        if self.pruning.orphans.is_empty() {
            (self.pruning.lost_under_hold, self.pruning.depths, self.pruning.held) = Default::default();
            return;
        }
        self.judge_orphans();
        self.announce_holds();
        self.pruning.held = self.pruning.orphans.values().filter(|orphan| orphan.hold.is_some()).count();
        // Until every kind is listed, rule 7 would see only part of the loss.
        if self.access == Access::Write && self.has_surveyed() && !self.pruning.uncertain {
            self.queue_deletions();
        }
    }

    fn judge_orphans(&mut self) {
        let survey = self.survey();
        let mut groups = BTreeMap::<_, BTreeSet<ObjectId>>::new();
        for (id, entry, live) in self.orphaned() {
            let orphan = &self.pruning.orphans[id];
            let power = orphan.released.max(orphan.approved.then_some(Release::Confirmed));
            let hold = self.hold(id, entry, live, &survey).filter(|hold| Some(hold.release()) > power);
            groups
                .entry((hold.filter(|_| !entry.is_leaving()), live.stack.clone()))
                .or_default()
                .insert(id.clone());
        }
        let still_held =
            |loser: &Arc<str>| groups.keys().any(|(hold, _)| *hold == Some(Hold::Mass(loser.clone())));
        self.pruning.lost_under_hold.retain(|loser, _| survey.mass.contains(loser) && still_held(loser));
        for ((hold, _), members) in groups {
            let token = hold.as_ref().filter(|hold| hold.release() == Release::Confirmed).map(|_| {
                Arc::<str>::from(format!(
                    "t{}",
                    &Checksum::of_parts(members.iter().map(|id| format!("{id:#}"))).hex()[..11]
                ))
            });
            let approved = token
                .as_ref()
                .is_some_and(|token| self.options.approved.iter().any(|given| **given == **token));
            for id in members {
                let Some(orphan) = self.pruning.orphans.get_mut(&id) else { continue };
                orphan.approved |= approved;
                (orphan.hold, orphan.token) =
                    if approved { (None, None) } else { (hold.clone(), token.clone()) };
            }
        }
        let held = self.pruning.orphans.iter().filter(|(_, orphan)| orphan.hold.is_some());
        for (home, resident) in self.orphaned_homes_of(held.map(|(id, _)| id)) {
            if let Some(orphan) = self.pruning.orphans.get_mut(&home) {
                orphan.hold.get_or_insert(Hold::Contains(resident));
            }
        }
    }

    /// Only once a pass is over, since most holds end with it.
    fn announce_holds(&mut self) {
        if !self.has_surveyed() || self.totals.working > 0 {
            return;
        }
        for (id, orphan) in &mut self.pruning.orphans {
            if std::mem::replace(&mut orphan.announced, orphan.hold.clone()) != orphan.hold
                && let Some(hold) = &orphan.hold
            {
                let (object, stack) = (id.clone(), orphan.stack.clone());
                self.effects.push(Effect::Held { object, stack, reason: hold.reason() });
            }
        }
    }

    pub(super) fn due(&self, orphan: &Orphan) -> Instant {
        if orphan.released.is_some() { orphan.since } else { self.after_delay(orphan.since) }
    }

    pub(super) fn after_delay(&self, since: Instant) -> Instant {
        // Far enough for any delay, and within what an `Instant` can hold.
        since + self.options.prune_delay.min(Duration::from_secs(100 * 365 * 86400))
    }
}
