//! Plays a history of edits, commands and mishaps to the world and to the judge alike.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use serde_json::json;

use super::disk::{
    Disk, Folder, INVALID, KINDS, Kind, LOWER, Number, OBJECTS, Owned, STACKS, Stack, UPPER,
};
use super::judge::{DELAY, Event, Judge, LONG_QUIET, Settings, Subject, Verdict};
use super::world::{Audited, DIRECTORIES, Files, World, id_of};
use crate::diagnostic::Origin;
use crate::object::{GroupKind, Object, ObjectId};
use crate::plan::{Input, Options, PruneOptions};
use crate::stack::PrunePolicy;

pub struct History {
    pub world: World,
    pub disk: Disk,
    rng: Rng,
    /// Apart from `rng`, so that the seeds of rare histories keep their meaning.
    owners_rng: Option<Rng>,
    judge: Judge,
    settings: Settings,
    tokens: Vec<String>,
    /// An unchanged file yields the same `Arc`s, as it does from the real sources.
    objects: HashMap<(usize, Stack, usize, u8), Arc<Object>>,
    /// For the report of a failure.
    log: Vec<String>,
}

impl History {
    /// With one seed in four, the two directories are the paths of a source. With one in five, objects become owners.
    pub fn new(seed: u64) -> Self {
        let mut disk = Disk::default();
        for directory in &mut disk.0 {
            directory.in_source = seed % 4 == 1;
        }
        Self {
            world: World::new(seed),
            disk,
            rng: Rng::with_seed(!seed),
            owners_rng: seed.is_multiple_of(5).then(|| Rng::with_seed(seed)),
            judge: Judge::default(),
            settings: Settings::default(),
            tokens: Vec::new(),
            objects: HashMap::new(),
            log: Vec::new(),
        }
    }

    /// Plays one random history to its end.
    pub fn play(&mut self) -> Verdict {
        for (stack, first) in STACKS
            .into_iter()
            .zip([0, 9, 18, 27])
            .take(self.rng.usize(2..=4))
        {
            let count = self.rng.usize(3..=9);
            self.declare(LOWER, stack, (first..first + count).map(Number), 0);
        }
        self.save()?;
        for _ in 0..30 {
            self.make_an_owner()?;
            self.disturb()?;
            let seconds = [0, 0, 1, 6, 20, 31, 65, 100, LONG_QUIET.as_secs()][self.rng.usize(..9)];
            self.pass(Duration::from_secs(seconds))?;
        }
        self.finish()
    }

    pub fn log(&self) -> String {
        self.log.join("\n")
    }

    /// Declares the objects in this stack, and in no other of its directory.
    pub fn declare(
        &mut self,
        layer: usize,
        stack: Stack,
        numbers: impl Iterator<Item = Number>,
        content: u8,
    ) {
        for number in numbers {
            for folder in self.disk.0[layer].stacks.values_mut() {
                folder.objects.remove(&number);
            }
            let folder = self.disk.0[layer].stacks.entry(stack).or_default();
            folder.mask = false;
            folder.objects.insert(number, content);
        }
    }

    /// Lets the daemon see the files as they are now.
    pub fn save(&mut self) -> Verdict {
        self.write_files();
        self.world.announce_changes();
        self.tell(Event::Files(self.disk.clone()))
    }

    pub fn confirm(&mut self, stack: Option<Stack>) -> Verdict {
        self.world.confirm(stack);
        self.tell(Event::Confirm(stack))
    }

    pub fn confirm_object(&mut self, number: Number) -> Verdict {
        self.world.confirm(Some(&id(number).to_string()));
        self.tell(Event::ConfirmObject(number))
    }

    pub fn restart(&mut self, with_state: bool) -> Verdict {
        self.world.restart(with_state);
        self.tell(Event::Restart { with_state })
    }

    pub fn pass(&mut self, span: Duration) -> Verdict {
        let mut left = span;
        while !left.is_zero() {
            self.run()?;
            // Short enough for the judge to see the rest between an event and the delay's end.
            let longest = if span - left < DELAY {
                Duration::from_secs(6)
            } else {
                left
            };
            let step = self
                .world
                .until_next_timer()
                .unwrap_or(left)
                .min(left)
                .min(longest);
            self.judge.pass(step);
            self.world.pass(step);
            left -= step;
        }
        if !span.is_zero() {
            self.log.push(format!("{span:?} pass"));
            self.run()?;
            self.judge.on_rest()?;
        }
        Ok(())
    }

    /// Copies the files of `goal` into its directory, a few objects at a time, with pauses under the delay.
    pub fn copy_slowly(&mut self, layer: usize, goal: Disk) -> Verdict {
        self.disk.0[layer].absent = false;
        for (stack, folder) in &goal.0[layer].stacks {
            let declared: Vec<_> = folder.objects.iter().collect();
            self.disk.0[layer].stacks.insert(
                stack,
                Folder {
                    objects: Default::default(),
                    ..folder.clone()
                },
            );
            for file in declared.chunks(3) {
                for (number, content) in file {
                    self.declare(layer, stack, [**number].into_iter(), **content);
                }
                self.save()?;
                let pause = self.rng.u64(..DELAY.as_secs());
                self.pass(Duration::from_secs(pause))?;
            }
        }
        self.save()
    }

    fn disturb(&mut self) -> Verdict {
        match self.rng.u8(..20) {
            0..=8 => self.edit(),
            9..=11 => self.lose_files(),
            12..=14 => self.command(),
            15..=17 => self.mishap(),
            _ => self.mend(),
        }
    }

    fn make_an_owner(&mut self) -> Verdict {
        let Some(rng) = &mut self.owners_rng else {
            return Ok(());
        };
        let live: Vec<_> = self
            .world
            .cluster
            .keys()
            .map(|id| number_of(id.name()))
            .collect();
        let (Some(&owner), Some(&other)) = (rng.choice(&live), rng.choice(&live)) else {
            return Ok(());
        };
        // The garbage collector follows no reference from one namespace into another.
        let (above, below) = (id(owner), id(other));
        let can_own = above.namespace().is_none() || above.namespace() == below.namespace();
        let (is_hidden, restart) = (rng.bool(), rng.u8(..4));
        let owned = if owner == other || rng.bool() || !can_own {
            self.world.own(id(owner), None);
            Owned::Claim
        } else {
            self.world.own(id(owner), Some(id(other)));
            Owned::Object(other)
        };
        self.tell(Event::Owns(owner, owned))?;
        if is_hidden && owned != Owned::Claim {
            self.remove_unseen_owner(owner, other.kind(), (restart < 2).then_some(restart == 0))?;
        }
        Ok(())
    }

    /// It leaves the files while the kind of what it owns cannot be listed. `restart` is with the state or without.
    fn remove_unseen_owner(&mut self, owner: Number, kind: Kind, restart: Option<bool>) -> Verdict {
        self.world.set_unlistable(Some(GroupKind::new("", kind)));
        self.tell(Event::Unlistable(Some(kind)))?;
        for directory in &mut self.disk.0 {
            for folder in directory.stacks.values_mut() {
                folder.objects.remove(&owner);
            }
        }
        self.save()?;
        if let Some(with_state) = restart {
            self.restart(with_state)?;
        }
        self.pass(3 * DELAY)?;
        self.world.set_unlistable(None);
        self.tell(Event::Unlistable(None))
    }

    fn edit(&mut self) -> Verdict {
        let layer = self.layer();
        let stack = self.stack();
        let first = self.rng.usize(..OBJECTS);
        let numbers = (first..first + self.rng.usize(1..7)).map(|number| Number(number % OBJECTS));
        let existing = self.disk.0[layer].stacks.get_mut(stack);
        match (self.rng.u8(..20), existing) {
            (0..=4, Some(folder)) => folder.objects.retain(|_, _| self.rng.u8(..4) > 0),
            (5..=7, Some(folder)) => folder.objects.retain(|_, _| self.rng.u8(..5) == 0),
            (8 | 9, Some(_)) => {
                self.disk.0[layer].stacks.remove(stack);
            }
            (10, Some(folder)) if !folder.mask => folder.broken = true,
            (11, Some(folder)) if stack != "a" => folder.depends_on_a = self.rng.u8(..3) == 0,
            (12, Some(folder)) => {
                folder.objects.pop_last();
                self.declare(layer, stack, numbers.take(1), INVALID);
            }
            (13, _) => {
                self.disk.0[UPPER].stacks.insert(
                    stack,
                    Folder {
                        mask: true,
                        ..Folder::default()
                    },
                );
            }
            _ => {
                let content = self.rng.u8(..3);
                self.declare(layer, stack, numbers, content);
            }
        }
        self.save()
    }

    fn lose_files(&mut self) -> Verdict {
        let layer = self.layer();
        let stack = self.stack();
        let before = self.disk.clone();
        let how = self.rng.u8(..6);
        match how {
            0 => self.disk.0[layer].absent = true,
            1 | 2 => self.disk.0[layer].stacks.clear(),
            3 => self.disk.0[layer]
                .stacks
                .entry(stack)
                .or_default()
                .objects
                .clear(),
            _ => {
                let objects = self.disk.0[layer]
                    .stacks
                    .get_mut(stack)
                    .map(|folder| &mut folder.objects);
                objects.and_then(|objects| objects.pop_first());
            }
        }
        self.save()?;
        let away = [1, 20, 45, 100][self.rng.usize(..4)];
        self.pass(Duration::from_secs(if how == 5 { 6 } else { away }))?;
        match self.rng.u8(..8) {
            _ if how == 5 => {
                self.disk = before;
                self.write_files();
                self.tell(Event::UnseenFiles(self.disk.clone()))?;
                self.pass(DELAY + Duration::from_secs(6))?;
                self.world.announce_changes();
                Ok(())
            }
            0 => Ok(()),
            1 => {
                self.disk.0[layer].stacks.remove(stack);
                self.save()
            }
            2 => {
                self.confirm_some_objects()?;
                self.pass(Duration::from_secs(1))?;
                let with_state = self.rng.bool();
                self.restart(with_state)
            }
            3 => {
                let with_state = self.rng.bool();
                self.restart(with_state)?;
                self.copy_slowly(layer, before)
            }
            4 => {
                self.disk = before;
                self.save()
            }
            _ => self.copy_slowly(layer, before),
        }
    }

    fn command(&mut self) -> Verdict {
        let stack = Some(self.stack()).filter(|_| self.rng.u8(..3) > 0);
        match self.rng.u8(..9) {
            0 if self
                .world
                .planner
                .pause(stack.map(Into::into), None, None)
                .is_ok() =>
            {
                self.tell(Event::Pause(stack))
            }
            1 => self.confirm(stack),
            2 => self.confirm_some_objects(),
            3 => self.approve_a_token(),
            4 => {
                self.settings.pruning_off = self.rng.u8(..3) == 0;
                self.settings.holds_whole_stacks = self.rng.bool();
                self.settings.prunes_adopted = self.rng.u8(..3) == 0;
                self.configure()
            }
            _ => {
                let with_state = self.rng.u8(..4) > 0;
                self.restart(with_state)
            }
        }
    }

    fn confirm_some_objects(&mut self) -> Verdict {
        let held = self.world.planner.held_now(None).unwrap();
        for subject in held
            .iter()
            .take(self.rng.usize(1..4))
            .map(|held| subject_of(&held.object))
        {
            if let Subject::Object(number) = subject {
                self.confirm_object(number)?;
            }
        }
        Ok(())
    }

    /// As a user would: copies a token from the list of held deletions, and later takes it out again.
    fn approve_a_token(&mut self) -> Verdict {
        let held = self.world.planner.held_now(None).unwrap();
        let Some(token) = held.iter().find_map(|held| held.token.clone()) else {
            return Ok(());
        };
        let listed = held
            .iter()
            .filter(|held| held.token.as_ref() == Some(&token));
        self.settings.approved = listed.map(|held| subject_of(&held.object)).collect();
        self.tokens = vec![token];
        self.configure()?;
        let span = self.rng.u64(..90);
        self.pass(Duration::from_secs(span))?;
        self.settings.approved.clear();
        self.tokens.clear();
        self.configure()
    }

    pub fn turn_pruning_off(&mut self) -> Verdict {
        self.settings.pruning_off = true;
        self.configure()
    }

    fn configure(&mut self) -> Verdict {
        let policy = |prunes| {
            if prunes {
                PrunePolicy::Prune
            } else {
                PrunePolicy::Hold
            }
        };
        let prune = PruneOptions {
            enabled: !self.settings.pruning_off,
            keeps_orphans: false,
            delay: DELAY,
            whole_stacks: policy(!self.settings.holds_whole_stacks),
            adopted: policy(self.settings.prunes_adopted),
            approved: self.tokens.clone(),
        };
        self.world.configure(Options {
            prune,
            ..Options::default()
        });
        self.tell(Event::Settings(self.settings.clone()))
    }

    fn mishap(&mut self) -> Verdict {
        let number = Number(self.rng.usize(..OBJECTS));
        match self.rng.u8(..12) {
            0 => {
                self.world.drift(&id(number), false);
                self.run()
            }
            1 => {
                self.world.drift(&id(number), true);
                self.tell(Event::DeletedByHand(number))
            }
            2 => {
                self.world.flakiness = 15;
                self.tell(Event::WritesFail(true))
            }
            3 | 4 => self.lose_a_kind(),
            5 => self.stand_by(),
            6 => {
                self.world.set_rival(true);
                self.tell(Event::Rival(true))
            }
            7 | 8 => {
                let mountable = (0..OBJECTS)
                    .map(Number)
                    .filter(|number| number.0 % 2 == 0 && number.0 > 0);
                let mountable = mountable.filter(|number| number.kind() != "PersistentVolumeClaim");
                let used: BTreeSet<_> = mountable.filter(|_| self.rng.u8(..3) == 0).collect();
                self.run_pods(used)
            }
            _ => {
                for number in (number.0..OBJECTS).take(5).map(Number) {
                    self.world.create_by_hand(id(number));
                }
                Ok(())
            }
        }
    }

    /// Half the time, the daemon starts while the kind is down, and finds that files have gone meanwhile.
    fn lose_a_kind(&mut self) -> Verdict {
        let kind = KINDS[self.rng.usize(..KINDS.len())];
        self.world.set_unlistable(Some(GroupKind::new("", kind)));
        self.tell(Event::Unlistable(Some(kind)))?;
        if self.rng.bool() {
            return Ok(());
        }
        let stack = self.stack();
        if let Some(folder) = self.disk.0[LOWER].stacks.get_mut(stack) {
            folder.objects.retain(|_, _| self.rng.u8(..5) == 0);
        }
        self.write_files();
        self.judge.hear(Event::Files(self.disk.clone()));
        self.log
            .push(format!("while the daemon is down: {:?}", self.disk));
        let with_state = self.rng.u8(..4) > 0;
        self.restart(with_state)
    }

    fn stand_by(&mut self) -> Verdict {
        self.world.set_standby(true);
        self.tell(Event::Standby)?;
        // One object less needs no dry run, so a standby takes it at once.
        let stack = self.stack();
        self.disk.0[LOWER]
            .stacks
            .get_mut(stack)
            .and_then(|folder| folder.objects.pop_last());
        self.save()?;
        self.pass(LONG_QUIET)?;
        let other_files = self.rng.bool();
        if other_files {
            self.world.planner.take(Input::OrphansDisputed);
        }
        self.world.set_standby(false);
        self.tell(Event::TakeOver { other_files })
    }

    fn run_pods(&mut self, used: BTreeSet<Number>) -> Verdict {
        self.world
            .set_used_by_pods(used.iter().map(|number| id(*number)).collect());
        self.tell(Event::PodsUse(used))
    }

    fn mend(&mut self) -> Verdict {
        for directory in &mut self.disk.0 {
            directory.absent = false;
            for folder in directory.stacks.values_mut() {
                folder.broken = false;
                folder.depends_on_a = false;
                for content in folder.objects.values_mut() {
                    *content %= INVALID;
                }
            }
        }
        self.save()?;
        self.world.flakiness = 0;
        self.tell(Event::WritesFail(false))?;
        self.world.set_unlistable(None);
        self.tell(Event::Unlistable(None))?;
        self.world.set_rival(false);
        self.tell(Event::Rival(false))?;
        self.world.planner.resume(None).unwrap();
        self.tell(Event::ResumeAll)?;
        self.settings.pruning_off = false;
        self.configure()
    }

    fn finish(&mut self) -> Verdict {
        for directory in &mut self.disk.0 {
            directory.stacks.entry("a").or_default();
        }
        self.mend()?;
        self.run_pods(BTreeSet::new())?;
        self.world.owned.clear();
        self.tell(Event::NothingIsOwned)?;
        // A lifted cover can leave orphans, and their end a Namespace that nothing needs.
        for _ in 0..3 {
            self.pass(LONG_QUIET)?;
            self.confirm(None)?;
        }
        self.pass(LONG_QUIET)?;
        self.judge.on_end()
    }

    fn tell(&mut self, event: Event) -> Verdict {
        self.log.push(format!("{event:?}"));
        self.judge.hear(event);
        self.world.planner.settle();
        // Not always to the end, so that the next event meets requests under way.
        for _ in 0..self.rng.usize(..40) {
            self.step()?;
        }
        Ok(())
    }

    fn run(&mut self) -> Verdict {
        for _ in 0..20_000 {
            if !self.step()? {
                return Ok(());
            }
        }
        Err("the planner never comes to rest".into())
    }

    fn step(&mut self) -> Result<bool, String> {
        let busy = self.world.step();
        for request in std::mem::take(&mut self.world.audit) {
            self.log.push(format!("  {request:?}"));
            match request {
                Audited::Deleted(id) => self.judge.on_delete(number_of(id.name()))?,
                Audited::Wrote { object, adopted } => {
                    let is_it = |(_, known): &(_, &Arc<Object>)| {
                        known.checksum == object.checksum && known.origin == object.origin
                    };
                    let (&(layer, stack, number, content), _) =
                        self.objects.iter().find(is_it).unwrap();
                    self.judge
                        .on_write(Number(number), layer, stack, content, adopted)?;
                }
            }
        }
        Ok(busy)
    }

    fn write_files(&mut self) {
        for (layer, directory) in self.disk.0.iter().enumerate() {
            let mut stacks = std::collections::BTreeMap::new();
            for (stack, folder) in directory.stacks.iter().filter(|_| !directory.absent) {
                let objects = folder.objects.iter().map(|(number, content)| {
                    let known = self.objects.entry((layer, stack, number.0, *content));
                    known
                        .or_insert_with(|| object(layer, stack, *number, *content))
                        .clone()
                });
                let files = Files {
                    objects: objects.collect(),
                    broken: folder.broken,
                    mask: folder.mask,
                    depends_on: if folder.depends_on_a {
                        vec!["a".into()]
                    } else {
                        Vec::new()
                    },
                    ..Files::default()
                };
                stacks.insert((*stack).into(), files);
            }
            self.world.absent[layer] = directory.absent;
            self.world.is_source = directory.in_source;
            if layer == LOWER {
                self.world.files = stacks;
            } else {
                self.world.upper = stacks;
            }
        }
    }

    fn layer(&mut self) -> usize {
        if self.rng.u8(..3) == 0 { UPPER } else { LOWER }
    }

    fn stack(&mut self) -> Stack {
        STACKS[self.rng.usize(..STACKS.len())]
    }
}

fn object(layer: usize, stack: Stack, number: Number, content: u8) -> Arc<Object> {
    let mut annotations = json!({});
    if let Some(prune) = number.prune() {
        annotations["trueup/prune"] = prune.to_string().into();
    }
    let content = if content == INVALID {
        "invalid".into()
    } else {
        content.to_string()
    };
    let metadata =
        json!({"name": name(number), "annotations": annotations, "labels": {"content": content}});
    let manifest = json!({"apiVersion": "v1", "kind": number.kind(), "metadata": metadata});
    let origin = Origin {
        source: format!("{}/{stack}/all.yaml", DIRECTORIES[layer]).into(),
        line: 1,
    };
    let namespace = number.namespace().map_or("default".into(), name);
    Arc::new(Object::new(manifest, &namespace, origin).unwrap())
}

fn id(number: Number) -> ObjectId {
    id_of(&object(LOWER, "a", number, 0))
}

fn name(number: Number) -> String {
    format!("o{}", number.0)
}

fn number_of(name: &str) -> Number {
    Number(name[1..].parse().unwrap())
}

/// From the `object` of a held deletion: `Kind/namespace/name`, or `stack NAME`.
fn subject_of(listed: &str) -> Subject {
    match listed.strip_prefix("stack ") {
        Some(name) => Subject::Cover(STACKS.into_iter().find(|stack| *stack == name).unwrap()),
        None => Subject::Object(number_of(listed.rsplit('/').next().unwrap())),
    }
}
