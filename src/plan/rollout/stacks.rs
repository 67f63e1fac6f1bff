//! The rollout of every stack, the dormant ones' histories, and the sums over all.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::awaited_images::AwaitedImages;
use super::history::History;
use super::revisions::Rollout;
use super::summary::{StackSummary, Totals};
use crate::object::Checksum;
use crate::plan::agenda::{Agenda, Need, Subject};
use crate::plan::memory::{OnProbation, Rejected, Rollback};
use crate::stack::{RevisionHead, StackName};
use crate::status::Timestamp;

#[derive(Default)]
pub struct Rollouts {
    pub images: AwaitedImages,
    stacks: HashMap<StackName, Box<Row>>,
    dormant: HashMap<StackName, History>,
    totals: Totals,
    /// The sum of every row's `content`.
    content: Checksum,
}

struct Row {
    rollout: Rollout,
    /// `None` until it is first judged. Only then is it in the totals.
    summary: Option<StackSummary>,
    /// When its state last changed.
    since: Timestamp,
    /// The checksum of its latest revision's objects.
    content: Checksum,
}

impl Rollouts {
    /// Every stack starts out dormant.
    pub fn restore(
        mut heads: HashMap<StackName, RevisionHead>,
        mut rollbacks: BTreeMap<StackName, Rollback>,
        mut rejected: Rejected,
        on_probation: &OnProbation,
    ) -> Self {
        let names: BTreeSet<_> = heads
            .keys()
            .chain(rollbacks.keys())
            .chain(rejected.keys())
            .cloned()
            .collect();
        let mut dormant = HashMap::new();
        for name in names {
            let rejected = rejected.remove(&name).unwrap_or_default();
            let mut history = History::new(heads.remove(&name), rollbacks.remove(&name), rejected);
            history.set_promising(on_probation.get(&name).copied());
            dormant.insert(name, history);
        }
        Self {
            dormant,
            ..Self::default()
        }
    }

    pub fn get(&self, name: &str) -> Option<&Rollout> {
        Some(&self.stacks.get(name)?.rollout)
    }

    pub fn get_mut(&mut self, name: &str) -> Option<&mut Rollout> {
        Some(&mut self.stacks.get_mut(name)?.rollout)
    }

    pub fn summary(&self, name: &str) -> StackSummary {
        self.stacks
            .get(name)
            .and_then(|row| row.summary)
            .unwrap_or_default()
    }

    /// When the stack's state last changed.
    pub fn since(&self, name: &str) -> Timestamp {
        self.stacks
            .get(name)
            .map(|row| row.since)
            .unwrap_or_default()
    }

    pub fn totals(&self) -> &Totals {
        &self.totals
    }

    /// Equal on nodes that want the same objects.
    pub fn files_checksum(&self) -> Checksum {
        Checksum::of(self.content)
    }

    pub fn is_dormant(&self, name: &str) -> bool {
        self.dormant
            .get(name)
            .is_some_and(|history| history.head().is_some())
    }

    pub fn has_dormant(&self) -> bool {
        !self.dormant.is_empty()
    }

    pub fn rollbacks(&self) -> BTreeMap<StackName, Rollback> {
        let rollbacks = self
            .histories()
            .filter_map(|(name, history)| Some((name.clone(), history.rollback()?.clone())));
        rollbacks.collect()
    }

    pub fn rejected(&self) -> Rejected {
        let with_any = self
            .histories()
            .filter(|(_, history)| !history.rejected().is_empty());
        with_any
            .map(|(name, history)| (name.clone(), history.rejected().clone()))
            .collect()
    }

    pub fn on_probation(&self) -> OnProbation {
        self.histories()
            .filter_map(|(name, history)| Some((name.clone(), history.promising_head()?)))
            .collect()
    }

    /// Starts the stack's rollout from its dormant history, if it has none yet.
    pub fn add(&mut self, name: &StackName, now: Timestamp) {
        if self.stacks.contains_key(name) {
            return;
        }
        let rollout = Rollout::new(name.clone(), self.dormant.remove(name).unwrap_or_default());
        let row = Row {
            rollout,
            summary: None,
            since: now,
            content: Checksum::default(),
        };
        self.stacks.insert(name.clone(), Box::new(row));
    }

    /// As [`Self::add`], for a dormant stack that left nothing in the cluster.
    pub fn add_afresh(&mut self, name: &StackName, now: Timestamp) {
        self.add(name, now);
        if let Some(rollout) = self.get_mut(name) {
            rollout.start_afresh();
        }
    }

    pub fn remove(&mut self, name: &StackName) {
        let Some(row) = self.stacks.remove(name) else {
            return;
        };
        self.images.set_request(name, None);
        self.content.exclude(&row.content);
        if let Some(summary) = &row.summary {
            self.totals.count(summary, -1);
        }
        let history = row.rollout.into_history();
        if !history.is_empty() {
            self.dormant.insert(name.clone(), history);
        }
    }

    pub fn set_content(&mut self, name: &StackName, content: Checksum) {
        let Some(row) = self.stacks.get_mut(name) else {
            return;
        };
        self.content.exclude(&row.content);
        self.content.include(&content);
        row.content = content;
    }

    pub fn set_summary(&mut self, name: &StackName, summary: StackSummary, agenda: &mut Agenda) {
        let Some(row) = self.stacks.get_mut(name) else {
            return;
        };
        let earlier = row.summary.replace(summary);
        if earlier != Some(summary) {
            agenda.touch(Subject::Removals);
        }
        if earlier.unwrap_or_default().state != summary.state {
            row.since = agenda.now().wall;
        }
        if let Some(earlier) = &earlier {
            self.totals.count(earlier, -1);
        }
        self.totals.count(&summary, 1);
        if summary.dependable {
            agenda.wake(&Need::Dependency(name.clone()));
        }
    }

    /// Has every refused revision tried again now.
    pub fn retry_dry_runs(&self, agenda: &mut Agenda) {
        for (name, row) in &self.stacks {
            if row.rollout.dry_run().is_some() {
                agenda.touch(Subject::DryRun(name.clone()));
            }
        }
    }

    /// Forgets every dormant stack but these. If there were any, returns all stacks that are still known.
    pub fn forget_dormant(
        &mut self,
        keep: &BTreeSet<&StackName>,
        agenda: &mut Agenda,
    ) -> Option<BTreeSet<StackName>> {
        let before = self.dormant.len();
        for (_, history) in self.dormant.extract_if(|name, _| !keep.contains(name)) {
            history.forget(agenda);
        }
        (self.dormant.len() < before)
            .then(|| self.histories().map(|(name, _)| name.clone()).collect())
    }

    fn histories(&self) -> impl Iterator<Item = (&StackName, &History)> {
        let declared = self
            .stacks
            .iter()
            .map(|(name, row)| (name, row.rollout.history()));
        declared.chain(&self.dormant)
    }

    /// Counts everything again from the rows, and compares.
    #[cfg(test)]
    pub fn assert_counts(&self) {
        let mut totals = Totals::default();
        for summary in self.stacks.values().filter_map(|row| row.summary.as_ref()) {
            totals.count(summary, 1);
        }
        assert_eq!(self.totals, totals);
    }
}
