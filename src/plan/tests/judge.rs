//! Says whether each write and delete was allowed, and whether what should be gone is gone.
//!
//! It is `docs/reference/safety.md` as code. It knows the history of files, commands and time, and what an audit log
//! would show, and it uses nothing of the daemon's. Where the manual leaves room, as in just when a loss
//! is noticed, it accepts both outcomes.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::disk::{Disk, INVALID, Kind, LOWER, Number, OBJECTS, Owned, STACKS, Stack, UPPER};

pub const DELAY: Duration = Duration::from_secs(30);
/// A busy directory puts a deletion off by 20 delays. The daemon may see the start of that a little later.
const BUSY_LIMIT: Duration = Duration::from_secs(18 * 30);
/// After this long with no event, every delay and every retry has run out.
pub const LONG_QUIET: Duration = Duration::from_secs(700);
/// The daemon may go by an answer about owners that is this old.
const OWNERS_LAG: Duration = Duration::from_secs(30);
const QUIET_BEFORE_ADOPTING: Duration = Duration::from_secs(2);

pub type Verdict = Result<(), String>;

#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub pruning_off: bool,
    pub holds_whole_stacks: bool,
    pub prunes_adopted: bool,
    /// What the user saw listed under the token that is now in the config.
    pub approved: BTreeSet<Subject>,
}

/// Something that the files can stop declaring.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    /// The object itself, or only the upper directory's version of it.
    Object(Number),
    /// The upper directory's mask or replacement of a stack.
    Cover(Stack),
}

#[derive(Clone, Debug)]
pub enum Event {
    Files(Disk),
    /// The files change, and the daemon gets no event.
    UnseenFiles(Disk),
    Settings(Settings),
    Pause(Option<Stack>),
    ResumeAll,
    /// `trueup prune --yes`, for one stack or all.
    Confirm(Option<Stack>),
    ConfirmObject(Number),
    Restart {
        with_state: bool,
    },
    Standby,
    TakeOver {
        other_files: bool,
    },
    Rival(bool),
    Unlistable(Option<Kind>),
    PodsUse(BTreeSet<Number>),
    WritesFail(bool),
    DeletedByHand(Number),
    /// A controller makes this live object an owner.
    Owns(Number, Owned),
    NothingIsOwned,
}

#[derive(Clone, Copy, Debug)]
struct Applied {
    layer: usize,
    stack: Stack,
    content: u8,
    adopted: bool,
    /// When it was written, if the state directory has been kept since.
    remembered: Option<Duration>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
enum Approval {
    #[default]
    None,
    Confirmed,
    Named,
}

#[derive(Clone, Debug, Default)]
struct Absence {
    since: Duration,
    held_since: Option<Duration>,
    free_since: Duration,
    /// From when a busy directory's limit counts.
    limit_from: Duration,
    approval: Approval,
    in_mass_loss: bool,
    disputed: bool,
    /// The daemon may rightly hold it until someone approves.
    may_be_held: bool,
    /// At some time the lower directory could rightly have taken over.
    may_have_ended: bool,
}

#[derive(Default)]
pub struct Judge {
    now: Duration,
    last_event: Duration,
    last_approved_delete: Option<Duration>,
    disk: Disk,
    settings: Settings,
    live: BTreeMap<Number, Applied>,
    absences: BTreeMap<Subject, Absence>,
    covered: BTreeSet<Stack>,
    /// Stacks whose cover may have been lifted since it was last there.
    uncovered: BTreeSet<Stack>,
    ever_declared: BTreeSet<(Stack, Number)>,
    ever_disputed: BTreeSet<Number>,
    /// The daemon lists no others, and so cannot know that one of those is unlistable.
    kinds_ever_written: BTreeSet<Kind>,
    directory_changed: [Duration; 2],
    folder_changed: BTreeMap<Stack, Duration>,
    paused: BTreeSet<Option<Stack>>,
    standby: bool,
    rival: bool,
    writes_fail: bool,
    unlistable: Option<(Kind, Duration)>,
    unlistable_until: BTreeMap<Kind, Duration>,
    used: BTreeMap<Number, Duration>,
    /// Since when each owner has had each dependent.
    owned: BTreeMap<(Number, Owned), Duration>,
}

impl Judge {
    pub fn hear(&mut self, event: Event) {
        self.last_event = self.now;
        match event {
            Event::Files(disk) => {
                self.note_changes(&disk);
                self.take_files(disk);
            }
            Event::UnseenFiles(disk) => self.take_files(disk),
            Event::Settings(settings) => {
                if settings.holds_whole_stacks != self.settings.holds_whole_stacks {
                    self.reopen_losses();
                }
                self.settings = settings;
            }
            Event::Pause(stack) => {
                self.paused.insert(stack);
            }
            Event::ResumeAll => self.paused.clear(),
            Event::Confirm(stack) => {
                let chosen = self
                    .subjects(|subject| stack.is_none_or(|stack| stack == self.origin(subject).1));
                self.approve(&chosen, Approval::Confirmed);
            }
            Event::ConfirmObject(number) => {
                self.approve(&[Subject::Object(number)], Approval::Named)
            }
            Event::Restart { with_state } => self.restart(with_state),
            Event::Standby => self.standby = true,
            Event::TakeOver { other_files } => self.take_over(other_files),
            Event::Rival(present) => self.rival = present,
            Event::Unlistable(kind) => {
                if let Some((earlier, _)) = self.unlistable {
                    self.unlistable_until.insert(earlier, self.now);
                }
                self.unlistable = kind.map(|kind| (kind, self.now));
            }
            Event::PodsUse(used) => {
                let since = |number| (number, self.used.get(&number).copied().unwrap_or(self.now));
                self.used = used.into_iter().map(since).collect();
            }
            Event::WritesFail(fail) => self.writes_fail = fail,
            Event::DeletedByHand(number) => {
                // The daemon may go on counting it, if it cannot list that kind.
                if self.absences.contains_key(&Subject::Object(number)) || self.unlistable.is_some()
                {
                    for absence in self.absences.values_mut() {
                        absence.may_be_held = true;
                    }
                }
                self.forget(number);
            }
            Event::Owns(owner, owned) => {
                self.owned.entry((owner, owned)).or_insert(self.now);
            }
            Event::NothingIsOwned => self.owned.clear(),
        }
        self.review();
    }

    /// Call when the daemon has nothing left to do at the present time.
    pub fn pass(&mut self, span: Duration) {
        if self.is_calm() && self.unlistable.is_none() {
            for subject in self.subjects(|subject| self.is_in_mass_loss(subject)) {
                self.absences.entry(subject).or_default().in_mass_loss = true;
            }
            self.review();
        }
        self.now += span;
        for subject in self.subjects(|subject| self.objection_to_ending(subject).is_ok()) {
            self.absences.entry(subject).or_default().may_have_ended = true;
        }
    }

    pub fn on_delete(&mut self, number: Number) -> Verdict {
        let verdict = self.may_delete(number);
        if self.approval(Subject::Object(number)) != Approval::None {
            self.last_approved_delete = Some(self.now);
        }
        self.forget(number);
        self.review();
        verdict.map_err(|why| format!("{} {number:?} was deleted, but {why}", number.kind()))
    }

    pub fn on_write(
        &mut self,
        number: Number,
        layer: usize,
        stack: Stack,
        content: u8,
        adopted: bool,
    ) -> Verdict {
        let verdict = self.may_write(number, layer, stack, content, adopted);
        let adopted = adopted || self.live.get(&number).is_some_and(|live| live.adopted);
        let applied = Applied {
            layer,
            stack,
            content,
            adopted,
            remembered: Some(self.now),
        };
        self.kinds_ever_written.insert(number.kind());
        self.live.insert(number, applied);
        self.review();
        verdict.map_err(|why| format!("{number:?} was written from stack {stack}, but {why}"))
    }

    /// After a long quiet with nothing wrong, the cluster is what the files say, but for what is held.
    pub fn on_rest(&self) -> Verdict {
        if self.now - self.last_event < LONG_QUIET
            || !self.is_calm()
            || self.unlistable.is_some()
            || self.rival
        {
            return Ok(());
        }
        for number in (0..OBJECTS)
            .map(Number)
            .filter(|number| !self.may_rightly_differ(*number))
        {
            let wanted = self.disk.declarations(number).max();
            let live = self
                .live
                .get(&number)
                .map(|live| (live.layer, live.stack, live.content));
            if live != wanted {
                return Err(format!(
                    "{number:?} should be {wanted:?} by now, and is {live:?}"
                ));
            }
        }
        Ok(())
    }

    /// Once all is mended and approved, only what can never be deleted is left over.
    pub fn on_end(&self) -> Verdict {
        for number in (0..OBJECTS).map(Number) {
            let wanted = self.disk.declarations(number).max();
            let live = self
                .live
                .get(&number)
                .map(|live| (live.layer, live.stack, live.content));
            let stays = wanted.is_none()
                && (number.prune() == Some(false) || self.resident_of(number).is_some());
            if live != wanted && !stays {
                return Err(format!(
                    "{number:?} should be {wanted:?} in the end, and is {live:?}"
                ));
            }
        }
        Ok(())
    }

    fn may_delete(&self, number: Number) -> Verdict {
        let subject = Subject::Object(number);
        ensure(
            self.live.contains_key(&number),
            "the daemon never applied it",
        )?;
        ensure(!self.disk.wants(number), "a file declares it")?;
        ensure(
            number.prune() != Some(false),
            "it is annotated never to be pruned",
        )?;
        ensure(!self.standby, "this node is a standby")?;
        ensure(!self.rival, "another daemon has the same name")?;
        ensure(
            !self.is_paused(self.origin(subject).1),
            "its stack is paused",
        )?;
        ensure(
            self.resident_of(number).is_none(),
            "an object in it is still wanted, or still there",
        )?;
        self.may_delete_what_it_owns(number)?;
        let approval = self.approval(subject);
        let in_use = self
            .used
            .get(&number)
            .is_some_and(|since| *since < self.now);
        ensure(!in_use || approval == Approval::Named, "a pod uses it")?;
        if approval == Approval::None {
            let unlisted = self
                .unlistable
                .filter(|(kind, _)| self.kinds_ever_written.contains(kind))
                .is_some_and(|(kind, since)| kind != "Namespace" && since < self.now);
            ensure(
                !(unlisted && number.kind() == "Namespace"),
                "what is in it cannot be listed",
            )?;
            ensure(
                !(self.is_calm() && self.is_in_mass_loss(subject)),
                "it is part of a mass loss",
            )?;
        }
        self.objection_to_ending(subject)
    }

    fn may_delete_what_it_owns(&self, owner: Number) -> Verdict {
        for ((_, owned), since) in self.owned.iter().filter(|((of, _), _)| *of == owner) {
            if self.now - *since <= OWNERS_LAG {
                continue;
            }
            let Owned::Object(number) = *owned else {
                let is_approved = self.approval(Subject::Object(owner)) != Approval::None;
                ensure(
                    is_approved || owner.prune() == Some(true),
                    "it owns a claim",
                )?;
                continue;
            };
            if self.may_be_overlooked(number, owner) {
                continue;
            }
            let stays = self.disk.wants(number) || number.prune() == Some(false);
            ensure(!stays, "it owns an object that must stay")?;
            let subject = Subject::Object(number);
            let is_held = self.hold(subject, &self.absences[&subject]).is_some();
            let is_approved = self.approval(subject) != Approval::None
                || self.settings.approved.contains(&subject);
            ensure(!is_held || is_approved, "it owns an object that is held")?;
        }
        Ok(())
    }

    /// While its kind cannot be listed: a person has approved the removal of its owner all the same, or neither the files nor the
    /// state directory tell that it exists.
    fn may_be_overlooked(&self, owned: Number, owner: Number) -> bool {
        let is_unlistable = self.unlistable.is_some_and(|(it, _)| it == owned.kind());
        let until = self.unlistable_until.get(owned.kind());
        let is_hidden = is_unlistable || until.is_some_and(|time| self.now - *time <= OWNERS_LAG);
        let is_approved = self.approval(Subject::Object(owner)) != Approval::None;
        let is_forgotten = !self.disk.wants(owned) && self.live[&owned].remembered.is_none();
        is_hidden && (is_approved || is_forgotten)
    }

    fn forget(&mut self, number: Number) {
        self.live.remove(&number);
        self.owned
            .retain(|(owner, owned), _| *owner != number && *owned != Owned::Object(number));
    }

    fn may_write(
        &self,
        number: Number,
        layer: usize,
        stack: Stack,
        content: u8,
        adopted: bool,
    ) -> Verdict {
        ensure(!self.standby, "this node is a standby")?;
        ensure(!self.is_paused(stack), "that stack is paused")?;
        let is_quiet = self
            .folder_changed
            .get(stack)
            .is_none_or(|time| self.now - *time >= QUIET_BEFORE_ADOPTING);
        ensure(
            !adopted || is_quiet,
            "it was someone else's, and the folder is still changing",
        )?;
        if layer == UPPER || self.disk.0[UPPER].get(stack).is_some() {
            return Ok(());
        }
        let ended = |subject| match self.absences.get(&subject) {
            Some(absence) if !absence.may_have_ended => self.objection_to_ending(subject),
            _ => Ok(()),
        };
        ended(Subject::Cover(stack))
            .map_err(|why| format!("the upper directory covered it, and {why}"))?;
        // The same content from the lower directory is a move.
        let is_move = |live: &Applied| live.content == content && !self.disk.is_away(UPPER);
        match self
            .live
            .get(&number)
            .filter(|live| live.layer == UPPER && !is_move(live))
        {
            Some(live)
                if !self.uncovered.contains(live.stack)
                    && self
                        .disk
                        .stack(live.stack)
                        .is_none_or(|(at, _)| at == UPPER) =>
            {
                ended(Subject::Object(number))
                    .map_err(|why| format!("the upper directory overrode it, and {why}"))
            }
            _ => Ok(()),
        }
    }

    /// Whether an absence has been steady for long enough, or was approved.
    fn objection_to_ending(&self, subject: Subject) -> Verdict {
        let Some(absence) = self.absences.get(&subject) else {
            return Err("it is not missing".into());
        };
        match self.approval(subject) {
            Approval::Named => return Ok(()),
            Approval::Confirmed => {
                return ensure(!self.has_broken_stack(), "a stack cannot be read");
            }
            Approval::None => {}
        }
        if let Some(hold) = self.hold(subject, absence) {
            return Err(hold.into());
        }
        let steady_since = absence
            .free_since
            .max(self.directory_changed[self.origin(subject).0]);
        if self.now - steady_since >= DELAY || self.now - absence.limit_from >= BUSY_LIMIT {
            return Ok(());
        }
        Err(format!(
            "its absence has been steady for only {:?}",
            self.now - steady_since
        ))
    }

    fn hold(&self, subject: Subject, absence: &Absence) -> Option<&'static str> {
        let (layer, stack) = self.origin(subject);
        let mut holds = vec![
            (self.has_broken_stack(), "a stack cannot be read"),
            (
                self.disk.is_away(layer),
                "its directory is missing or empty",
            ),
            (
                absence.in_mass_loss,
                "it was part of a mass loss that nobody approved",
            ),
            (self.settings.pruning_off, "pruning is off"),
        ];
        if let Subject::Object(number) = subject
            && !self.disk.wants(number)
        {
            let adopted = self.live[&number].adopted && !self.settings.prunes_adopted;
            let protected =
                adopted || matches!(number.kind(), "Namespace" | "PersistentVolumeClaim");
            holds.extend([
                (protected && number.prune() != Some(true), "it is protected"),
                (self.is_paused(stack), "its stack is paused"),
                (
                    self.has_refused_object(stack),
                    "its stack is not wholly applied",
                ),
                (absence.disputed, "the last leader had other files"),
            ]);
        }
        holds
            .into_iter()
            .find(|(applies, _)| *applies)
            .map(|(_, why)| why)
    }

    /// Brings the absences in line with the files and the cluster.
    fn review(&mut self) {
        let is_missing = |number: &Number| match self.disk.declarations(*number).max() {
            Some((layer, ..)) => layer < self.live[number].layer,
            None => true,
        };
        let objects = self
            .live
            .keys()
            .copied()
            .filter(is_missing)
            .map(Subject::Object);
        let lost_covers = self
            .covered
            .iter()
            .filter(|stack| self.disk.0[UPPER].get(stack).is_none());
        let missing: BTreeSet<_> = objects
            .chain(lost_covers.map(|stack| Subject::Cover(stack)))
            .collect();
        self.absences.retain(|subject, _| missing.contains(subject));
        for subject in missing {
            let now = self.now;
            let fresh = Absence {
                since: now,
                free_since: now,
                limit_from: now,
                // Until it has the replies, the daemon counts what it is deleting as lost too.
                may_be_held: self.last_approved_delete == Some(now),
                ..Absence::default()
            };
            let mut absence = self.absences.remove(&subject).unwrap_or(fresh);
            // A declaration ends a dispute, also one from a lower directory that has yet to take over.
            absence.disputed &= !matches!(subject, Subject::Object(it) if self.disk.wants(it));
            if self.hold(subject, &absence).is_some() {
                absence.held_since.get_or_insert(now);
            } else if let Some(held_since) = absence.held_since.take() {
                absence.free_since = now;
                if now - held_since >= 2 * DELAY {
                    absence.limit_from = now;
                }
            }
            self.absences.insert(subject, absence);
        }
        for subject in self.subjects(|subject| self.may_be_in_mass_loss(subject)) {
            self.absences.entry(subject).or_default().may_be_held = true;
        }
        for (subject, absence) in &self.absences {
            if let Subject::Cover(stack) = subject
                && (absence.may_have_ended || self.approval(*subject) != Approval::None)
            {
                self.uncovered.insert(stack);
            }
        }
    }

    fn note_changes(&mut self, disk: &Disk) {
        for layer in [LOWER, UPPER] {
            for stack in STACKS {
                if self.disk.0[layer].get(stack) != disk.0[layer].get(stack) {
                    self.directory_changed[layer] = self.now;
                }
            }
        }
        for stack in STACKS
            .into_iter()
            .filter(|stack| self.disk.stack(stack) != disk.stack(stack))
        {
            self.folder_changed.insert(stack, self.now);
        }
    }

    fn take_files(&mut self, disk: Disk) {
        let declared = |disk: &Disk| -> BTreeSet<_> {
            let stacks = disk.stacks().filter(|(.., folder)| !folder.broken);
            stacks
                .flat_map(|(stack, layer, folder)| {
                    folder.objects.keys().map(move |n| (stack, layer, *n))
                })
                .collect()
        };
        let (before, after) = (declared(&self.disk), declared(&disk));
        let cover_returned = STACKS.iter().any(|stack| {
            self.disk.0[UPPER].get(stack).is_none() && disk.0[UPPER].get(stack).is_some()
        });
        if !after.is_subset(&before) || cover_returned {
            self.reopen_losses();
        }
        self.ever_declared
            .extend(after.iter().map(|(stack, _, number)| (*stack, *number)));
        for stack in STACKS {
            let may_have_ended = self.uncovered.contains(stack);
            if disk.covers(stack) {
                self.covered.insert(stack);
                self.uncovered.remove(stack);
            } else if may_have_ended && disk.0[UPPER].get(stack).is_some() {
                self.covered.remove(stack);
            }
        }
        self.disk = disk;
    }

    /// What comes back may mend a mass loss. What is still one is found again at the next rest.
    fn reopen_losses(&mut self) {
        for absence in self.absences.values_mut() {
            absence.in_mass_loss = false;
        }
    }

    fn restart(&mut self, with_state: bool) {
        if !with_state {
            self.paused.clear();
        }
        self.folder_changed.clear();
        for live in self.live.values_mut() {
            live.remembered = live
                .remembered
                .filter(|written| with_state && *written < self.now);
        }
        for (subject, absence) in &mut self.absences {
            // A cover's end is stored; other approvals end with the daemon.
            absence.may_have_ended |=
                matches!(subject, Subject::Cover(_)) && absence.approval != Approval::None;
            absence.approval = Approval::None;
        }
    }

    fn take_over(&mut self, other_files: bool) {
        self.standby = false;
        if !other_files {
            return;
        }
        self.ever_disputed.extend(self.live.keys());
        for subject in
            self.subjects(|subject| self.is_surely_unclaimed(subject) && self.was_calm_as_standby())
        {
            self.absences.entry(subject).or_default().disputed = true;
        }
    }

    /// A standby cannot dry-run, so an edit made meanwhile may still wait, and keep its old objects.
    fn was_calm_as_standby(&self) -> bool {
        let changed = self
            .directory_changed
            .iter()
            .max()
            .copied()
            .unwrap_or_default();
        self.is_sound() && self.unlistable.is_none() && self.now - changed >= LONG_QUIET
    }

    /// Approving a Namespace approves what is in it.
    fn approve(&mut self, chosen: &[Subject], approval: Approval) {
        for (subject, absence) in &mut self.absences {
            let namespace = if let Subject::Object(number) = subject {
                number.namespace()
            } else {
                None
            };
            let given = match namespace {
                Some(namespace) if chosen.contains(&Subject::Object(namespace)) => Approval::Named,
                _ if chosen.contains(subject) => approval,
                _ => continue,
            };
            if given > absence.approval {
                absence.approval = given;
            }
            absence.may_have_ended |= !self.disk.stacks().any(|(.., folder)| folder.broken);
        }
    }

    fn approval(&self, subject: Subject) -> Approval {
        let absence = self.absences.get(&subject);
        match absence.map(|absence| absence.approval).unwrap_or_default() {
            Approval::None
                if self.settings.approved.contains(&subject)
                    && absence.is_some_and(|absence| self.now - absence.since >= DELAY) =>
            {
                Approval::Confirmed
            }
            approval => approval,
        }
    }

    fn is_in_mass_loss(&self, subject: Subject) -> bool {
        let counts = |other: Subject| {
            let Subject::Object(number) = other else {
                return false;
            };
            let is_listed = self
                .unlistable
                .is_none_or(|(kind, _)| kind != number.kind());
            let is_known = is_listed || self.live[&number].remembered.is_some();
            // What a source's missing path supplied is held anyway, and is counted once that is back.
            let layer = self.origin(other).0;
            let is_set_aside = self.disk.0[layer].in_source && self.disk.is_away(layer);
            self.is_surely_unclaimed(other)
                && number.prune() != Some(false)
                && is_known
                && !is_set_aside
        };
        counts(subject) && self.exceeds(subject, counts, 0)
    }

    fn may_be_in_mass_loss(&self, subject: Subject) -> bool {
        self.exceeds(subject, |_| true, 1)
    }

    /// Whether the subject's directory or stack loses five or more that are over half of it. A source counts
    /// only as a whole.
    fn exceeds(&self, subject: Subject, counts: impl Fn(Subject) -> bool, slack: usize) -> bool {
        let (layer, stack) = self.origin(subject);
        let in_source = self.disk.0[layer].in_source;
        let lost = self.subjects(counts);
        let in_directory = lost
            .iter()
            .filter(|other| in_source || self.origin(**other).0 == layer)
            .count();
        let in_stack = lost
            .iter()
            .filter(|other| self.origin(**other).1 == stack)
            .count();
        let size = |folder: &super::disk::Folder| {
            if folder.broken {
                0
            } else {
                folder.objects.len()
            }
        };
        let of_layer = self
            .disk
            .stacks()
            .filter(|(_, at, _)| in_source || *at == layer);
        let kept_in_directory: usize = of_layer.map(|(.., folder)| size(folder)).sum();
        let kept_in_stack = match self.disk.stack(stack) {
            Some(_) if in_source => None,
            Some((_, folder)) => Some(size(folder)),
            None => self.settings.holds_whole_stacks.then_some(0),
        };
        let is_mass = |lost: usize, kept: usize| lost + slack >= 5 && lost + slack > kept;
        is_mass(in_directory, kept_in_directory)
            || kept_in_stack.is_some_and(|kept| is_mass(in_stack, kept))
    }

    /// A stack whose cover is gone may still be held to its earlier files.
    fn is_surely_unclaimed(&self, subject: Subject) -> bool {
        let Subject::Object(number) = subject else {
            return false;
        };
        !self.disk.wants(number)
            && !self
                .lost_covers()
                .any(|stack| self.ever_declared.contains(&(stack, number)))
    }

    fn lost_covers(&self) -> impl Iterator<Item = Stack> {
        STACKS
            .into_iter()
            .filter(|stack| self.absences.contains_key(&Subject::Cover(stack)))
    }

    fn may_rightly_differ(&self, number: Number) -> bool {
        let is_held = |subject| {
            self.absences.get(&subject).is_some_and(|absence| {
                absence.may_be_held || absence.held_since.is_some() || self.has_lost_directory()
            })
        };
        // A stack that waits on one object is not wholly applied, which holds its deletions.
        let waits = |stack: Stack| {
            let declared = self
                .disk
                .stack(stack)
                .into_iter()
                .flat_map(|(_, folder)| folder.objects.keys());
            let overridden = declared.map(|number| Subject::Object(*number));
            overridden.chain([Subject::Cover(stack)]).any(is_held)
                || STACKS.iter().any(|other| is_held(Subject::Cover(other)))
        };
        let behind_cover = STACKS.into_iter().any(|stack| {
            is_held(Subject::Cover(stack)) && self.ever_declared.contains(&(stack, number))
        });
        let stays = number.prune() == Some(false)
            || self.used.contains_key(&number)
            || self.owned.keys().any(|(owner, _)| *owner == number)
            || self.ever_disputed.contains(&number)
            || self.resident_of(number).is_some()
            || self.live.get(&number).is_some_and(|live| waits(live.stack));
        behind_cover || is_held(Subject::Object(number)) || (stays && !self.disk.wants(number))
    }

    /// A path that a source lacks hides nothing, and so holds only what came from it.
    fn has_lost_directory(&self) -> bool {
        let mut origins = self
            .absences
            .keys()
            .map(|subject| &self.disk.0[self.origin(*subject).0]);
        origins.any(|directory| directory.absent && !directory.in_source)
    }

    fn resident_of(&self, namespace: Number) -> Option<Number> {
        let is_listed = |number: &Number| {
            self.unlistable
                .is_none_or(|(kind, _)| kind != number.kind())
        };
        let is_there = |number: &Number| self.live.contains_key(number) && is_listed(number);
        let mut residents = (0..OBJECTS)
            .map(Number)
            .filter(|number| number.namespace() == Some(namespace));
        residents.find(|number| self.disk.wants(*number) || is_there(number))
    }

    /// Every stack can be taken as its files have it, and has had a moment for that.
    fn is_calm(&self) -> bool {
        self.is_sound() && !self.standby && self.now - self.last_event >= Duration::from_secs(5)
    }

    fn is_sound(&self) -> bool {
        let is_sound = |folder: &super::disk::Folder| {
            !folder.broken
                && !folder.depends_on_a
                && !folder.objects.values().any(|content| *content == INVALID)
        };
        self.disk.stacks().all(|(.., folder)| is_sound(folder))
            && self.paused.is_empty()
            && !self.writes_fail
    }

    fn has_broken_stack(&self) -> bool {
        self.disk.stacks().any(|(.., folder)| folder.broken)
    }

    fn has_refused_object(&self, stack: Stack) -> bool {
        let objects = self
            .disk
            .stack(stack)
            .into_iter()
            .flat_map(|(_, folder)| &folder.objects);
        let mut invalid = objects.filter(|(_, content)| **content == INVALID);
        invalid.any(|(number, _)| {
            self.disk.declarations(*number).count() == 1
                && !self
                    .ever_declared
                    .iter()
                    .any(|(other, same)| same == number && *other != stack)
        })
    }

    fn is_paused(&self, stack: Stack) -> bool {
        self.paused.contains(&None) || self.paused.contains(&Some(stack))
    }

    /// The layer and the stack that last supplied it.
    fn origin(&self, subject: Subject) -> (usize, Stack) {
        match subject {
            Subject::Object(number) => (self.live[&number].layer, self.live[&number].stack),
            Subject::Cover(stack) => (UPPER, stack),
        }
    }

    fn subjects(&self, chosen: impl Fn(Subject) -> bool) -> Vec<Subject> {
        self.absences
            .keys()
            .copied()
            .filter(|subject| chosen(*subject))
            .collect()
    }
}

fn ensure(holds: bool, otherwise: &str) -> Verdict {
    if holds { Ok(()) } else { Err(otherwise.into()) }
}
