//! The planner: desired set, live index and time in; ordered actions out. It does no I/O.
//!
//! Each input marks what it touches, and [`Planner::settle`] judges only that, so work follows the size
//! of a change and not of the cluster.

mod action;
mod arrivals;
mod backoff;
mod claims;
mod covers;
mod decide;
mod entry;
mod evaluate;
mod health;
mod holds;
mod kinds;
mod live;
mod memory;
mod observe;
mod order;
mod outcome;
mod preview;
mod progress;
mod prune;
mod removals;
mod report;
mod rollback;
mod rollout;
mod schedule;
mod sources;
mod stack;
#[cfg(test)]
mod tests;
mod traits;
mod trial;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::Instant;

pub use action::{
    Action, Adoption, Effect, Failure, FailureKind, Outcome, Purpose, Reference, Resource, Work,
    Write, Written,
};
pub use health::{Health, assess, reports_health};
pub use kinds::KindNews;
pub use live::{Baseline, HandEditor, Live, OtherManager};
pub use memory::{Memory, Record, Rejected, Removals};
pub use preview::{Intent, Resolved, resolve};
pub use prune::{PodUsage, Policy as PruneOptions, is_protected_kind};
pub use removals::Peers;
pub use traits::{pod_template_pointer, scale_target, used_by_pod};

use crate::object::{
    Checksum, GroupKind, HandEdits, LayerState, ObjectId, RevisionHead, Scopes, StackName,
};
use crate::status::Timestamp;
use entry::Entry;
use stack::Stack;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Options {
    pub hand_edits: HandEdits,
    pub prune: PruneOptions,
    /// The directories came from `--dir`: built-ins in the cluster may be another daemon's.
    pub other_files: bool,
    /// Nothing will be written, so every revision is taken as read, past every gate.
    pub preview: bool,
}

/// Timers run on `instant`; `wall` is only ever shown.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    pub instant: Instant,
    pub wall: Timestamp,
}

impl Now {
    pub fn read() -> Self {
        Self {
            instant: Instant::now(),
            wall: Timestamp::now(),
        }
    }

    fn wall_at(&self, instant: Instant) -> Timestamp {
        self.wall
            .after(instant.saturating_duration_since(self.instant))
    }
}

/// What the planner may do with the cluster.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Access {
    #[default]
    None,
    /// A standby, or a preview.
    Read,
    Write,
}

/// Something to judge again.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Subject {
    Object(ObjectId),
    Stack(StackName),
    Pauses,
    Pruning,
    Queue,
}

/// What a subject can wait for.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Need {
    Kind(GroupKind),
    /// The planner's view of this object to change.
    Object(ObjectId),
    /// The live object to change.
    Live(ObjectId),
    /// A tier or a wave of this stack to finish.
    Progress(StackName),
}

pub struct Planner {
    options: Options,
    now: Now,
    access: Access,
    has_nodes: bool,
    scopes: Scopes,
    has_read_files: bool,
    directories: Vec<(Arc<str>, LayerState)>,
    directories_since: Timestamp,
    stacks: BTreeMap<StackName, Box<Stack>>,
    /// Stacks with a `dependsOn`.
    dependents: BTreeSet<StackName>,
    frozen: HashSet<Arc<str>>,
    /// The history of stacks that are not there now.
    dormant: HashMap<StackName, RevisionHead>,
    entries: HashMap<ObjectId, Box<Entry>>,
    /// Baselines from the last run, by [`Baseline::key`], until their objects turn up.
    cached: HashMap<u64, Baseline>,
    kinds: BTreeMap<GroupKind, kinds::Kind>,
    /// The desired CRD of each kind that has one.
    definers: HashMap<GroupKind, ObjectId>,
    /// Workloads that restart when their config changes.
    restarters: HashSet<ObjectId>,
    autoscalers: traits::Autoscalers,
    totals: stack::Totals,
    files: Checksum,
    record: Record,
    holds: memory::Holds,
    pause_ends: BTreeMap<Option<StackName>, Instant>,
    rejected: Rejected,
    pruner: prune::Pruner,
    peers: Peers,
    /// Since when no file has declared these Jobs.
    unwanted_runs: HashMap<ObjectId, Instant>,
    covers: covers::Covers,
    arrivals: arrivals::Arrivals,
    /// The `dependsOn` depth of stacks that are gone, which orders their deletions.
    former_depths: HashMap<StackName, u32>,
    /// The state directory said nothing of what earlier runs applied.
    lacks_baselines: bool,
    queue: schedule::Queue,
    dirty_objects: Vec<ObjectId>,
    dirty_stacks: BTreeSet<StackName>,
    waiters: HashMap<Need, HashSet<Subject>>,
    timers: BTreeSet<(Instant, Subject)>,
    effects: Vec<Effect>,
}

impl Planner {
    pub fn new(options: Options, memory: Memory, now: Now) -> Self {
        let mut planner = Self {
            options,
            now,
            access: Access::None,
            has_nodes: false,
            scopes: Scopes::default(),
            has_read_files: false,
            directories: Vec::new(),
            directories_since: now.wall,
            stacks: BTreeMap::new(),
            dependents: BTreeSet::new(),
            frozen: HashSet::new(),
            dormant: memory.heads,
            entries: HashMap::new(),
            lacks_baselines: memory.baselines.is_empty(),
            cached: memory.baselines,
            kinds: BTreeMap::new(),
            definers: HashMap::new(),
            restarters: HashSet::new(),
            autoscalers: traits::Autoscalers::default(),
            totals: stack::Totals::default(),
            files: Checksum::default(),
            record: memory.record,
            holds: memory.holds,
            pause_ends: BTreeMap::new(),
            rejected: memory.rejected,
            pruner: prune::Pruner::default(),
            peers: Peers::default(),
            unwanted_runs: HashMap::new(),
            covers: covers::Covers::default(),
            arrivals: arrivals::Arrivals::default(),
            former_depths: HashMap::new(),
            queue: schedule::Queue::default(),
            dirty_objects: Vec::new(),
            dirty_stacks: BTreeSet::new(),
            waiters: HashMap::new(),
            timers: BTreeSet::new(),
            effects: Vec::new(),
        };
        planner.time_stored_pauses();
        planner.inherit_kinds(&planner.record.kinds.clone());
        planner
    }

    pub fn configure(&mut self, options: Options) {
        if options != self.options {
            self.options = options;
            self.touch_all();
        }
    }

    pub fn set_access(&mut self, access: Access) {
        if access != self.access {
            if access == Access::None {
                self.forget_watches();
            }
            self.access = access;
            self.retry_everything();
            self.touch_all();
        }
    }

    pub fn set_has_nodes(&mut self, has_nodes: bool) {
        if std::mem::replace(&mut self.has_nodes, has_nodes) != has_nodes {
            self.touch_all();
        }
    }

    /// Call before each batch of inputs.
    pub fn set_time(&mut self, now: Now) {
        self.now = now;
        while self
            .timers
            .first()
            .is_some_and(|(due, _)| *due <= now.instant)
        {
            if let Some((_, subject)) = self.timers.pop_first() {
                self.touch(subject);
            }
        }
    }

    pub fn next_timer(&self) -> Option<Instant> {
        self.timers.first().map(|(due, _)| *due)
    }

    /// Judges everything that the inputs since the last call touched.
    pub fn settle(&mut self) {
        self.settle_with(false);
    }

    /// As [`Self::settle`], but no review of removals is put off.
    fn settle_now(&mut self) {
        self.settle_with(true);
    }

    fn settle_with(&mut self, urgent: bool) {
        if !self.has_read_files {
            return;
        }
        loop {
            // Objects first: a stack is judged by tallies that they keep.
            if !self.dirty_objects.is_empty() {
                std::mem::take(&mut self.dirty_objects)
                    .iter()
                    .for_each(|id| self.evaluate(id));
            } else if let Some(name) = self.dirty_stacks.pop_first() {
                self.advance(&name);
            } else {
                self.review_kinds();
                if !self.review_removals(urgent) {
                    break;
                }
            }
        }
    }

    pub fn take_effects(&mut self) -> Vec<Effect> {
        std::mem::take(&mut self.effects)
    }

    fn touch(&mut self, subject: Subject) {
        match subject {
            Subject::Object(id) => self.dirty_objects.push(id),
            Subject::Stack(name) => drop(self.dirty_stacks.insert(name)),
            Subject::Pauses => self.end_expired_pauses(),
            Subject::Pruning => self.pruner.invalidate(),
            // Waking the loop is enough.
            Subject::Queue => {}
        }
    }

    fn touch_all(&mut self) {
        self.dirty_objects.extend(self.entries.keys().cloned());
        self.dirty_stacks.extend(self.stacks.keys().cloned());
        self.pruner.invalidate();
    }

    fn wait_for(&mut self, need: Need, subject: Subject) {
        self.waiters.entry(need).or_default().insert(subject);
    }

    fn wake(&mut self, need: &Need) {
        self.waiters
            .remove(need)
            .into_iter()
            .flatten()
            .for_each(|subject| self.touch(subject));
    }
}
