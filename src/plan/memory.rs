//! What the planner remembers between runs.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::covers::CoverPaths;
use super::prune::{Losses, after};
use super::{Baseline, Health, Planner, Subject};
use crate::object::{Checksum, GroupKind, LayerState, Object, ObjectId, RevisionHead, StackName};
use crate::status::Pause;

#[derive(Default)]
pub struct Memory {
    pub record: Record,
    pub holds: Holds,
    pub rejected: Rejected,
    pub heads: HashMap<StackName, RevisionHead>,
    pub baselines: HashMap<u64, Baseline>,
}

/// What must outlive the state directory. The cluster holds it, and the state directory a copy.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    /// The uid of `kube-system`, which tells one cluster from the next.
    pub cluster: String,
    /// Keys the checksums of Secrets, because more people can read an annotation than the Secret.
    pub key: Checksum,
    /// Every kind ever applied.
    pub kinds: BTreeSet<GroupKind>,
    pub runs: BTreeMap<ObjectId, Run>,
    /// Objects that an earlier leader's files had and this one's lack, by [`Baseline::key`].
    pub disputed: BTreeSet<u64>,
    /// Stored beside the rest, in a format of its own.
    #[serde(skip)]
    pub removals: Removals,
}

/// What keeps removals held over a restart.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Removals {
    pub(super) losses: Losses,
    /// As last seen, until a lost one has been lifted.
    pub(super) covers: CoverPaths,
    /// Objects of ours whose last declaration said `ignore`. The live object does not say so: it was not written.
    pub(super) ignored: BTreeSet<ObjectId>,
}

impl Removals {
    pub fn is_empty(&self) -> bool {
        self.losses.is_empty() && self.covers.is_empty() && self.ignored.is_empty()
    }
}

/// The revisions that each stack was rolled back from.
pub type Rejected = BTreeMap<StackName, BTreeSet<u32>>;

/// A Job that was started with this content.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Run {
    pub content: Checksum,
    pub failed: bool,
    #[serde(default)]
    pub source: Arc<str>,
}

impl Run {
    pub(super) fn of(object: &Object, health: Option<&Health>) -> Self {
        let failed = matches!(health, Some(Health::Failed(_)));
        Self {
            content: object.checksum,
            failed,
            source: object.origin.source.clone(),
        }
    }
}

impl Record {
    pub(super) fn keyed(&self, checksum: &Checksum) -> Checksum {
        let key = ring::hmac::Key::new(ring::hmac::HMAC_SHA256, &self.key.0);
        let mut keyed = Checksum::default();
        keyed
            .0
            .copy_from_slice(ring::hmac::sign(&key, &checksum.0).as_ref());
        keyed
    }
}

/// Pauses and rollbacks, which outlast a restart.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Holds {
    pub(super) all_paused: Option<Pause>,
    pub(super) paused: BTreeMap<StackName, Pause>,
    pub(super) rolled_back: BTreeMap<StackName, Rollback>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Rollback {
    pub to: u32,
    /// It holds while the files have this digest.
    pub files: Checksum,
    pub story: String,
}

impl Planner {
    pub fn record(&self) -> &Record {
        &self.record
    }

    pub fn holds(&self) -> &Holds {
        &self.holds
    }

    pub fn rejected(&self) -> &Rejected {
        &self.rejected
    }

    /// Joins our copy with what `cluster` holds. Its key wins, since the marks there were made with it.
    pub fn merge_record(&mut self, cluster: &str, theirs: Option<&Record>) {
        if self.record.cluster != cluster {
            // Nothing has run or been disputed in a cluster that we have not seen before.
            (self.record.runs, self.record.disputed) = Default::default();
            self.record.removals.losses = Losses::default();
            cluster.clone_into(&mut self.record.cluster);
        }
        if let Some(theirs) = theirs {
            self.record.key = theirs.key;
            self.record.kinds.extend(theirs.kinds.iter().cloned());
            self.inherit_kinds(&theirs.kinds);
            self.record.disputed.extend(&theirs.disputed);
            self.record.removals.losses.merge(&theirs.removals.losses);
            self.record
                .removals
                .ignored
                .extend(theirs.removals.ignored.iter().cloned());
            for (stack, path) in &theirs.removals.covers {
                self.record
                    .removals
                    .covers
                    .entry(stack.clone())
                    .or_insert_with(|| path.clone());
            }
            for (id, run) in &theirs.runs {
                let wanted = self
                    .entries
                    .get(id)
                    .and_then(|entry| Some(entry.wanted.as_ref()?.object.checksum));
                if self
                    .record
                    .runs
                    .get(id)
                    .is_none_or(|ours| Some(ours.content) != wanted)
                {
                    self.record.runs.insert(id.clone(), run.clone());
                }
            }
        }
        self.survey_recorded_kinds();
        if self.has_read_files {
            self.track_covers();
        }
        self.touch_all();
    }

    /// The cache of baselines, as [`Baseline::decode`] reads it.
    pub fn encode_baselines(&self) -> Vec<u8> {
        // The next run would take a partial list for all that was ever applied.
        if self.lacks_baselines && self.unseen_objects().is_some() {
            return Vec::new();
        }
        let held = self
            .entries
            .iter()
            .filter_map(|(id, entry)| Some((Baseline::key(id), entry.baseline?)));
        let unclaimed = self.cached.iter().map(|(key, baseline)| (*key, *baseline));
        held.chain(unclaimed)
            .flat_map(|(key, baseline)| baseline.encode(key))
            .collect()
    }

    /// Forgets the stacks that are gone and left no object behind. If there were any, returns the others.
    pub fn forget_finished_stacks(&mut self) -> Option<BTreeSet<StackName>> {
        if self.dormant.is_empty() || !self.knows_everything() {
            return None;
        }
        let left_behind: BTreeSet<_> = self.pruner.removals().map(|(_, stack)| stack).collect();
        self.former_depths
            .retain(|name, _| left_behind.contains(name));
        let finished: Vec<_> = self
            .dormant
            .extract_if(|name, _| !left_behind.contains(name))
            .collect();
        if finished
            .iter()
            .filter(|(name, _)| self.holds.rolled_back.remove(name).is_some())
            .count()
            > 0
        {
            self.effects.push(super::Effect::SaveHolds);
        }
        if finished
            .iter()
            .filter(|(name, _)| self.rejected.remove(name).is_some())
            .count()
            > 0
        {
            self.effects.push(super::Effect::SaveRejected);
        }
        (!finished.is_empty()).then(|| {
            self.stacks
                .keys()
                .chain(self.dormant.keys())
                .cloned()
                .collect()
        })
    }

    /// A run is forgotten as carefully as an object is pruned, or an absent mount would run its Job again.
    fn forget_runs(&mut self) {
        let earlier = std::mem::take(&mut self.unwanted_runs);
        for (id, run) in self.record.runs.clone() {
            let is_away = self
                .directory_of(&run.source)
                .is_none_or(|(.., state)| *state != LayerState::Present);
            if is_away
                || self.is_frozen(&run.source)
                || self
                    .entries
                    .get(&id)
                    .is_some_and(|entry| !entry.claims.is_empty())
            {
                continue;
            }
            let since = earlier.get(&id).copied().unwrap_or(self.now.instant);
            let due = after(since, self.options.prune.delay);
            if due <= self.now.instant {
                self.record.runs.remove(&id);
            } else {
                self.timers.insert((due, Subject::Pruning));
                self.unwanted_runs.insert(id, since);
            }
        }
    }

    /// Drops what is remembered of objects that no file wants any more.
    pub(super) fn forget_unwanted(&mut self) {
        self.forget_runs();
        if !self.record.disputed.is_empty() {
            let orphans: BTreeSet<u64> = self
                .pruner
                .orphans()
                .map(|(id, _)| Baseline::key(id))
                .collect();
            self.record.disputed.retain(|key| orphans.contains(key));
        }
        let is_live = |id: &ObjectId| {
            self.entries
                .get(id)
                .is_some_and(|entry| entry.live.is_some())
        };
        self.record.removals.ignored.retain(is_live);
        self.cached = HashMap::new();
    }
}
