//! What the planner remembers between runs.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Baseline, Health, Planner, Subject};
use crate::object::{Checksum, DirectoryState, GroupKind, Object, ObjectId, RevisionHead, StackName};
use crate::status::Pause;

#[derive(Default)]
pub struct Memory {
    pub record: Record,
    pub holds: Holds,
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
}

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
        Self { content: object.checksum, failed, source: object.origin.source.clone() }
    }
}

impl Record {
    pub(super) fn keyed(&self, checksum: &Checksum) -> Checksum {
        let key = ring::hmac::Key::new(ring::hmac::HMAC_SHA256, &self.key.0);
        let mut keyed = Checksum::default();
        keyed.0.copy_from_slice(ring::hmac::sign(&key, &checksum.0).as_ref());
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

    /// Joins our copy with what `cluster` holds. Its key wins, since the marks there were made with it.
    pub fn merge_record(&mut self, cluster: &str, theirs: Option<&Record>) {
        if self.record.cluster != cluster {
            // Nothing has run or been disputed in a cluster that we have not seen before.
            (self.record.runs, self.record.disputed) = Default::default();
            cluster.clone_into(&mut self.record.cluster);
        }
        if let Some(theirs) = theirs {
            self.record.key = theirs.key;
            self.record.kinds.extend(theirs.kinds.iter().cloned());
            self.record.disputed.extend(&theirs.disputed);
            for (id, run) in &theirs.runs {
                let wanted =
                    self.entries.get(id).and_then(|entry| Some(entry.wanted.as_ref()?.object.checksum));
                if self.record.runs.get(id).is_none_or(|ours| Some(ours.content) != wanted) {
                    self.record.runs.insert(id.clone(), run.clone());
                }
            }
        }
        self.survey_recorded_kinds();
        self.touch_all();
    }

    /// The cache of baselines, as [`Baseline::decode`] reads it.
    pub fn encode_baselines(&self) -> Vec<u8> {
        let held = self.entries.iter().filter_map(|(id, entry)| Some((Baseline::key(id), entry.baseline?)));
        let unclaimed = self.cached.iter().map(|(key, baseline)| (*key, *baseline));
        held.chain(unclaimed).flat_map(|(key, baseline)| baseline.encode(key)).collect()
    }

    /// Forgets the stacks that are gone and left no object behind. If there were any, returns the others.
    pub fn forget_finished_stacks(&mut self) -> Option<BTreeSet<StackName>> {
        if self.dormant.is_empty() || !self.knows_everything() {
            return None;
        }
        let left_behind: BTreeSet<_> = self.pruning.orphans.values().map(|orphan| &orphan.stack).collect();
        let finished: Vec<_> = self.dormant.extract_if(|name, _| !left_behind.contains(name)).collect();
        if finished.iter().filter(|(name, _)| self.holds.rolled_back.remove(name).is_some()).count() > 0 {
            self.effects.push(super::Effect::SaveHolds);
        }
        (!finished.is_empty()).then(|| self.stacks.keys().chain(self.dormant.keys()).cloned().collect())
    }

    /// A run is forgotten as carefully as an object is pruned, or an absent mount would run its Job again.
    fn forget_runs(&mut self) {
        let earlier = std::mem::take(&mut self.pruning.unwanted_runs);
        for (id, run) in self.record.runs.clone() {
            let is_away =
                self.directory_of(&run.source).is_none_or(|(.., state)| *state != DirectoryState::Present);
            if is_away
                || self.is_frozen(&run.source)
                || self.entries.get(&id).is_some_and(|entry| !entry.claims.is_empty())
            {
                continue;
            }
            let since = earlier.get(&id).copied().unwrap_or(self.now.instant);
            if self.after_delay(since) <= self.now.instant {
                self.record.runs.remove(&id);
            } else {
                self.timers.insert((self.after_delay(since), Subject::Pruning));
                self.pruning.unwanted_runs.insert(id, since);
            }
        }
    }

    /// Drops what is remembered of objects that no file wants any more.
    pub(super) fn forget_unwanted(&mut self) {
        self.forget_runs();
        if !self.record.disputed.is_empty() {
            let orphans: BTreeSet<u64> = self.pruning.orphans.keys().map(Baseline::key).collect();
            self.record.disputed.retain(|key| orphans.contains(key));
        }
        self.cached = HashMap::new();
    }
}
