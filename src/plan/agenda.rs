//! What must be judged again, now or later. There is no other way to invalidate a judgement.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::mem::take;
use std::time::Instant;

use super::effect::Effect;
use crate::object::{GroupKind, ObjectId};
use crate::stack::StackName;
use crate::status::Now;

/// Something to judge again.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Subject {
    Object(ObjectId),
    Stack(StackName),
    /// This stack's refused revision, without waiting out its backoff.
    DryRun(StackName),
    /// Every object that the status has to mention.
    NotableObjects,
    Removals,
    Everything,
    /// The minute for which windows were last judged has passed.
    Windows,
    /// Nothing in particular: waking the loop is enough, as at the end of a pause.
    Clock,
}

/// What a subject can wait for.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Need {
    /// The kind to be listed and recorded.
    Kind(GroupKind),
    /// This object's progress to change.
    Object(ObjectId),
    /// The live object to change.
    Live(ObjectId),
    /// A tier or a wave of this stack to finish.
    Progress(StackName),
    /// This stack to be applied and healthy.
    Dependency(StackName),
    /// The wall clock to show another minute.
    Minute,
}

/// The next thing to judge.
pub enum Due {
    Everything,
    NotableObjects,
    DryRun(StackName),
    Objects(Vec<ObjectId>),
    Stack(StackName),
}

pub struct Agenda {
    now: Now,
    everything: bool,
    notable_objects: bool,
    dry_runs: BTreeSet<StackName>,
    objects: Vec<ObjectId>,
    stacks: BTreeSet<StackName>,
    /// Due once every other stack has been judged.
    objects_put_off: BTreeSet<ObjectId>,
    stacks_put_off: BTreeSet<StackName>,
    removals: bool,
    windows: bool,
    waiters: HashMap<Need, HashSet<Subject>>,
    timers: BTreeSet<(Instant, Subject)>,
    effects: Vec<Effect>,
}

impl Agenda {
    pub fn new(now: Now) -> Self {
        Self {
            now,
            everything: false,
            notable_objects: false,
            dry_runs: BTreeSet::new(),
            objects: Vec::new(),
            stacks: BTreeSet::new(),
            objects_put_off: BTreeSet::new(),
            stacks_put_off: BTreeSet::new(),
            removals: false,
            windows: false,
            waiters: HashMap::new(),
            timers: BTreeSet::new(),
            effects: Vec::new(),
        }
    }

    pub fn now(&self) -> Now {
        self.now
    }

    /// Touches the subjects whose timers have run out.
    pub fn set_time(&mut self, now: Now) {
        self.now = now;
        while self.next_timer().is_some_and(|due| due <= now.instant) {
            if let Some((_, subject)) = self.timers.pop_first() {
                self.touch(subject);
            }
        }
    }

    pub fn next_timer(&self) -> Option<Instant> {
        self.timers.first().map(|(due, _)| *due)
    }

    pub fn touch(&mut self, subject: Subject) {
        match subject {
            Subject::Object(id) => self.objects.push(id),
            Subject::Stack(name) => {
                self.stacks.insert(name);
            }
            Subject::DryRun(name) => {
                self.dry_runs.insert(name);
            }
            Subject::NotableObjects => self.notable_objects = true,
            Subject::Removals => self.removals = true,
            Subject::Everything => {
                self.everything = true;
                self.removals = true;
            }
            Subject::Windows => self.windows = true,
            Subject::Clock => {}
        }
    }

    pub fn touch_object(&mut self, id: &ObjectId) {
        self.touch(Subject::Object(id.clone()));
    }

    pub fn touch_objects<'a>(&mut self, ids: impl IntoIterator<Item = &'a ObjectId>) {
        self.objects.extend(ids.into_iter().cloned());
    }

    pub fn touch_stack(&mut self, name: &StackName) {
        self.touch(Subject::Stack(name.clone()));
    }

    /// Has the stack judged again once its tally is up to date.
    pub fn await_tally(&mut self, name: &StackName) {
        if !self.stacks_put_off.contains(name) {
            self.touch_stack(name);
        }
    }

    /// Touches an object and a stack that claims it, once no other stack is due. So an object that many stacks
    /// claim is judged once for all of them.
    pub fn put_off(&mut self, id: &ObjectId, stack: &StackName) {
        self.objects_put_off.insert(id.clone());
        self.stacks_put_off.insert(stack.clone());
    }

    pub fn touch_at(&mut self, time: Instant, subject: Subject) {
        self.timers.insert((time, subject));
    }

    /// Touches `subject` once, at the next [`Self::wake`] of `need`.
    pub fn wait_for(&mut self, need: Need, subject: Subject) {
        self.waiters.entry(need).or_default().insert(subject);
    }

    pub fn wake(&mut self, need: &Need) {
        for subject in self.waiters.remove(need).unwrap_or_default() {
            self.touch(subject);
        }
    }

    /// Objects come before stacks, because a stack is judged by the tally of its objects. Removals come
    /// after all of these, through [`Self::take_removals`].
    pub fn next_due(&mut self) -> Option<Due> {
        if self.everything {
            self.everything = false;
            return Some(Due::Everything);
        }
        if self.notable_objects {
            self.notable_objects = false;
            return Some(Due::NotableObjects);
        }
        if let Some(name) = self.dry_runs.pop_first() {
            return Some(Due::DryRun(name));
        }
        if self.stacks.is_empty() && !self.has_objects_due() {
            self.objects.extend(take(&mut self.objects_put_off));
            self.stacks = take(&mut self.stacks_put_off);
        }
        if self.has_objects_due() {
            let mut objects = take(&mut self.objects);
            let mut seen = HashSet::new();
            objects.retain(|id| seen.insert(id.clone()));
            return Some(Due::Objects(objects));
        }
        self.stacks.pop_first().map(Due::Stack)
    }

    pub fn take_removals(&mut self) {
        self.removals = false;
    }

    pub fn take_windows(&mut self) -> bool {
        take(&mut self.windows)
    }

    fn has_objects_due(&self) -> bool {
        !self.objects.is_empty()
    }

    pub fn has_removals_due(&self) -> bool {
        self.removals
    }

    pub fn is_stack_due(&self, name: &StackName) -> bool {
        self.stacks.contains(name) || self.stacks_put_off.contains(name)
    }

    /// Objects are still to be judged that may count in this stack's tally.
    pub fn may_change_tally(&self, name: &StackName) -> bool {
        self.has_objects_due() || self.stacks_put_off.contains(name)
    }

    pub fn emit(&mut self, effect: Effect) {
        self.effects.push(effect);
    }

    pub fn take_effects(&mut self) -> Vec<Effect> {
        take(&mut self.effects)
    }
}
