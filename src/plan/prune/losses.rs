//! Mass losses: a stack or directory that loses five or more objects, which are over half of it.
//!
//! A loss is stored with its members and its size. So it ends only when enough members are declared again,
//! and not when a restart, an approval of some, or a further removal changes what can be counted now.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::absence::after;
use super::facts::{Deletability, Facts, ObjectFacts, Place, Removal, Situation, StackSize};
use super::switch::Rule;
use crate::stack::{PrunePolicy, StackName};

pub const THRESHOLD: usize = 5;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Scope {
    /// A stack that is still there.
    Stack(StackName),
    Directory(Arc<str>),
    /// A stack that is gone, under `prune.wholeStacks: hold`.
    WholeStack(StackName),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Loss {
    scope: Scope,
    /// What was lost, each as its [`Removal::key`].
    members: BTreeSet<u32>,
    /// How many former members have been deleted since.
    gone: usize,
    /// How many objects the scope had, lost and kept.
    size: usize,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Losses {
    losses: Vec<Loss>,
    /// Scopes that would be losing too much, if the objects of unlisted kinds were lost too.
    #[serde(skip)]
    doubtful: HashSet<Scope>,
}

pub type Beginnings = HashMap<Scope, Instant>;

#[derive(Default)]
struct Count {
    lost: BTreeSet<u32>,
    kept: usize,
    /// Objects of stacks that could not be read, which may well be kept.
    unread: usize,
}

impl PartialEq for Losses {
    fn eq(&self, other: &Self) -> bool {
        self.losses == other.losses
    }
}

impl Eq for Losses {}

impl Losses {
    pub fn is_empty(&self) -> bool {
        self.losses.is_empty()
    }

    /// Joins another daemon's copy, so that all that either holds stays held.
    pub fn merge(&mut self, theirs: &Self) {
        for loss in &theirs.losses {
            match self.find(&loss.scope) {
                Ok(index) => {
                    let ours = &mut self.losses[index];
                    ours.members.extend(&loss.members);
                    ours.gone = ours.gone.max(loss.gone);
                    ours.size = ours.size.min(loss.size);
                }
                Err(index) => self.losses.insert(index, loss.clone()),
            }
        }
    }

    /// Renames a directory, for a preview in which other files stand in for it.
    pub fn rename_directory(&mut self, from: &str, to: &Arc<str>) {
        for loss in &mut self.losses {
            if matches!(&loss.scope, Scope::Directory(path) if **path == *from) {
                loss.scope = Scope::Directory(to.clone());
            }
        }
        self.losses.sort_by(|a, b| a.scope.cmp(&b.scope));
    }

    pub(super) fn holding<'a>(&'a self, facts: &Facts) -> impl Iterator<Item = Scope> + use<'a> {
        let key = (!self.losses.is_empty()).then(|| facts.removal.key());
        let directory = match &facts.place {
            Place::Directory { path, .. } | Place::Snapshot { link: path, .. } => {
                Some(path.clone())
            }
            _ => None,
        };
        let scopes = [
            Scope::Stack(facts.stack.clone()),
            Scope::WholeStack(facts.stack.clone()),
        ];
        scopes
            .into_iter()
            .chain(directory.map(Scope::Directory))
            .filter(move |scope| {
                let loss = self.find(scope).ok().map(|index| &self.losses[index]);
                loss.zip(key)
                    .is_some_and(|(loss, key)| loss.members.contains(&key))
            })
    }

    pub(super) fn may_hide_mass_loss(&self, facts: &Facts) -> bool {
        !self.doubtful.is_empty()
            && scopes(facts, PrunePolicy::Hold)
                .iter()
                .any(|(scope, _)| self.doubtful.contains(scope))
    }

    pub(super) fn note_gone(&mut self, removal: &Removal) {
        let key = removal.key();
        for loss in &mut self.losses {
            if loss.members.remove(&key) {
                loss.gone += 1;
            }
        }
    }

    pub(super) fn update(
        &mut self,
        facts: &[Facts],
        situation: &Situation,
        began: &mut Beginnings,
        now: Instant,
    ) {
        if !Rule::LastingLoss.applies() {
            self.losses.clear();
        }
        self.drop_absent_members(facts, situation);
        let holds_whole_stacks = situation.policy.whole_stacks == PrunePolicy::Hold;
        self.losses
            .retain(|loss| holds_whole_stacks || !matches!(loss.scope, Scope::WholeStack(_)));

        let counts = count(facts, situation.policy.whole_stacks);
        // A checkout removes old files before it writes new ones, so a young loss counts those as kept.
        began.retain(|_, began| now < after(*began, situation.policy.delay));
        for loss in self
            .losses
            .iter_mut()
            .filter(|loss| began.contains_key(&loss.scope))
        {
            let kept = counts.get(&loss.scope).map_or(0, |count| count.kept);
            loss.size = loss.size.max(loss.lost() + kept);
        }
        self.losses
            .retain(|loss| !loss.members.is_empty() && is_mass(loss.lost(), loss.size));

        self.doubtful.clear();
        let unseen = situation.unseen.as_ref().map_or(0, |(_, count)| *count);
        for (scope, count) in counts {
            let lost = count.lost.len();
            let kept = count.kept + count.unread;
            if is_mass(lost, lost + kept) {
                self.add(scope, count.lost, kept, began, now);
            } else if is_mass(
                lost.saturating_add(unseen),
                (lost + kept).saturating_add(unseen),
            ) {
                self.doubtful.insert(scope);
            }
        }
    }

    /// The members that are no removals now: declared again, deleted, or of a kind that is not listed.
    pub fn absent_members(&self, facts: &[Facts]) -> BTreeSet<u32> {
        if self.losses.is_empty() {
            return BTreeSet::new();
        }
        let present: HashSet<u32> = facts.iter().map(|facts| facts.removal.key()).collect();
        let members = self.losses.iter().flat_map(|loss| &loss.members);
        members
            .filter(|key| !present.contains(key))
            .copied()
            .collect()
    }

    fn drop_absent_members(&mut self, facts: &[Facts], situation: &Situation) {
        let absent = self.absent_members(facts);
        for loss in &mut self.losses {
            loss.members
                .retain(|key| !situation.declared_again.contains(key));
            if situation.is_complete {
                let before = loss.members.len();
                loss.members.retain(|key| !absent.contains(key));
                loss.gone += before - loss.members.len();
            }
        }
    }

    fn add(
        &mut self,
        scope: Scope,
        lost: BTreeSet<u32>,
        kept: usize,
        began: &mut Beginnings,
        now: Instant,
    ) {
        match self.find(&scope) {
            Ok(index) => {
                let loss = &mut self.losses[index];
                let before = loss.members.len();
                loss.members.extend(lost);
                if loss.members.len() > before {
                    loss.size = loss.size.max(loss.lost() + kept);
                }
            }
            Err(index) => {
                began.insert(scope.clone(), now);
                self.losses.insert(
                    index,
                    Loss {
                        scope,
                        size: lost.len() + kept,
                        members: lost,
                        gone: 0,
                    },
                );
            }
        }
    }

    fn find(&self, scope: &Scope) -> Result<usize, usize> {
        self.losses.binary_search_by(|loss| loss.scope.cmp(scope))
    }
}

impl Loss {
    fn lost(&self) -> usize {
        self.members.len() + self.gone
    }
}

fn is_mass(lost: usize, size: usize) -> bool {
    lost >= THRESHOLD && lost > size - lost.min(size)
}

fn count(facts: &[Facts], whole_stacks: PrunePolicy) -> BTreeMap<Scope, Count> {
    let mut counts = BTreeMap::<Scope, Count>::new();
    // An object that only waits for its finalizers counts as if it were gone already.
    let can_be_lost = |object: &ObjectFacts| {
        object.prune != Some(false) && object.progress != Deletability::Terminating
    };
    for facts in facts
        .iter()
        .filter(|facts| facts.object.as_ref().is_none_or(can_be_lost))
    {
        let key = facts.removal.key();
        for (scope, kept) in scopes(facts, whole_stacks) {
            let count = counts.entry(scope).or_default();
            count.kept = kept;
            if facts.stack_size == StackSize::Unread {
                count.unread += 1;
            } else {
                count.lost.insert(key);
            }
        }
    }
    counts
}

/// The scopes that are losing it, each with how many objects it keeps. Built-ins have none.
fn scopes(facts: &Facts, whole_stacks: PrunePolicy) -> Vec<(Scope, usize)> {
    let (Place::Directory { path, size, .. } | Place::Snapshot { link: path, size }) = &facts.place
    else {
        return Vec::new();
    };
    let stack = match facts.stack_size {
        StackSize::Objects(_) if matches!(facts.place, Place::Snapshot { .. }) => None,
        StackSize::Objects(kept) => Some((Scope::Stack(facts.stack.clone()), kept)),
        StackSize::Gone if whole_stacks == PrunePolicy::Hold => {
            Some((Scope::WholeStack(facts.stack.clone()), 0))
        }
        StackSize::Gone | StackSize::Unread => None,
    };
    stack
        .into_iter()
        .chain([(Scope::Directory(path.clone()), *size)])
        .collect()
}
