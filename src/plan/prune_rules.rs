//! When an object that no stack wants must not be deleted. `docs/safety.md` numbers the rules.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use super::entry::Entry;
use super::sources::BUILTIN;
use super::stack::Progress;
use super::{Baseline, Live, Planner};
use crate::object::{DirectoryState, GroupKind, Mode, ObjectId, StackName};

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Hold {
    MarkedToKeep,
    /// A Namespace or CRD, and an object that would go with it.
    Needed(ObjectId),
    /// A Namespace or CRD, and a held object that would go with it.
    Contains(ObjectId),
    /// Why this daemon cannot be sure that it is the only one.
    NotAlone(Arc<str>),
    Paused,
    /// The stack or directory that could not be read.
    Unread(Arc<str>),
    /// What is wrong with the directory that it came from.
    Directory(Arc<str>),
    Protected(&'static str),
    /// The stack or directory that is losing too much.
    Mass(Arc<str>),
    Unapplied,
    Disputed,
    PruningOff,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Release {
    /// By `prune --yes`, or by token.
    Confirmed,
    /// Only by `prune KIND/NAME --yes`.
    Named,
    Never,
}

impl Hold {
    pub fn release(&self) -> Release {
        match self {
            Self::MarkedToKeep | Self::Needed(_) | Self::Contains(_) | Self::NotAlone(_) | Self::Paused => {
                Release::Never
            }
            Self::Unread(_) => Release::Named,
            _ => Release::Confirmed,
        }
    }

    pub fn reason(&self) -> String {
        match self {
            Self::MarkedToKeep => "it is marked never to be pruned".into(),
            Self::Needed(needer) => format!("{needer} needs it"),
            Self::Contains(held) => format!("it would take {held} with it, which is held"),
            Self::NotAlone(why) | Self::Directory(why) => why.to_string(),
            Self::Paused => "its stack is paused".into(),
            Self::Unread(what) => format!("{what} could not be read, and it may have moved there"),
            Self::Protected(why) => format!("it is protected: {why}"),
            Self::Mass(what) => format!("{what} would lose over half of its objects at once"),
            Self::Unapplied => "its stack's present revision is not wholly applied".into(),
            Self::Disputed => "the last leader's files differ from this node's".into(),
            Self::PruningOff => "pruning is off".into(),
        }
    }

    pub fn remedy(&self, id: &ObjectId) -> String {
        match self {
            Self::MarkedToKeep => "Restore the file, or delete the object with kubectl.".into(),
            Self::Needed(_) => "Declare it again, or remove what needs it first.".into(),
            Self::NotAlone(_) => "Give each daemon its own `name`, or turn on leaderElection.".into(),
            Self::Contains(_) => "It follows once that is released.".into(),
            Self::Paused => "Run: trueup resume".into(),
            Self::Unread(_) => format!("Mend that, or run: trueup prune {id} --yes"),
            _ => "Restore the file, or run: trueup prune --yes".into(),
        }
    }
}

pub fn is_protected_kind(kind: &GroupKind) -> bool {
    protection_of(kind).is_some()
}

fn protection_of(kind: &GroupKind) -> Option<&'static str> {
    match kind.pair() {
        _ if kind.is_namespace() => Some("deleting a Namespace deletes everything in it"),
        _ if kind.is_crd() => Some("deleting a CRD deletes every object of its kind"),
        ("", "PersistentVolume" | "PersistentVolumeClaim") => Some("deleting it can destroy stored data"),
        _ => None,
    }
}

/// What the rules need to know about all orphans together.
#[derive(Default)]
pub struct Survey {
    unread: Option<Arc<str>>,
    /// The stacks and directories that fail rule 7.
    pub mass: BTreeSet<Arc<str>>,
    /// For each orphaned Namespace or CRD that is needed, one object that needs it.
    needed: HashMap<ObjectId, ObjectId>,
}

impl Planner {
    pub(super) fn survey(&self) -> Survey {
        let unread_stack = || self.stacks.iter().find(|(_, stack)| stack.standing.unread);
        let unread =
            (self.totals.unread > 0).then(unread_stack).flatten().map(|(name, _)| format!("stack {name}"));
        let unread = unread.or_else(|| Some(self.lost_directories().next()?.0.to_string()));
        Survey { unread: unread.map(Into::into), mass: self.mass_losses(), needed: self.needed_homes() }
    }

    /// Directories that cannot be read, or are absent and supplied something.
    pub(super) fn lost_directories(&self) -> impl Iterator<Item = &(Arc<str>, DirectoryState)> {
        self.directories.iter().filter(|(path, state)| match state {
            DirectoryState::Unreadable(_) => true,
            DirectoryState::Absent => self.orphaned().any(|(_, _, live)| self.lies_in(live, path)),
            DirectoryState::Present | DirectoryState::Empty => false,
        })
    }

    fn lies_in(&self, live: &Live, directory: &Arc<str>) -> bool {
        self.directory_of(&live.source).is_some_and(|(_, path, _)| path == directory)
    }

    pub(super) fn orphaned(&self) -> impl Iterator<Item = (&ObjectId, &Entry, &Live)> {
        self.pruning.orphans.keys().filter_map(|id| {
            let entry = self.entries.get(id)?;
            Some((id, &**entry, entry.live.as_ref()?))
        })
    }

    /// The stack, if it still exists, and the directory that are losing this object.
    pub(super) fn losers(&self, live: &Live) -> impl Iterator<Item = Arc<str>> + use<> {
        let directory = self.directory_of(&live.source).map(|(_, path, _)| path.clone());
        let stack = self.stacks.contains_key(&live.stack).then(|| format!("stack {}", live.stack).into());
        // Built-ins lie in no directory, and are exempt.
        stack.filter(|_| directory.is_some()).into_iter().chain(directory)
    }

    fn mass_losses(&self) -> BTreeSet<Arc<str>> {
        let mut losses = self.pruning.lost_under_hold.clone();
        for (_, _, live) in self.orphaned().filter(|(_, _, live)| live.prune != Some(false)) {
            self.losers(live).for_each(|loser| *losses.entry(loser).or_default() += 1);
        }
        let size = |stack: &super::Stack| stack.latest().map_or(0, |latest| latest.objects.len());
        let kept = |loser: &str| match loser.strip_prefix("stack ") {
            Some(name) => self.stacks.get(name).map_or(0, |stack| size(stack)),
            None => {
                let layer = self.layer_of(loser);
                self.stacks.values().filter(|stack| stack.layer == layer).map(|stack| size(stack)).sum()
            }
        };
        losses
            .into_iter()
            .filter(|(loser, lost)| *lost >= 5 && *lost > kept(loser))
            .map(|(loser, _)| loser)
            .collect()
    }

    fn needed_homes(&self) -> HashMap<ObjectId, ObjectId> {
        let kept = |live: &Live| {
            live.prune == Some(false) || live.mode == Mode::Ignore || self.is_frozen(&live.source)
        };
        let stays = |entry: &Entry| !entry.claims.is_empty() || entry.live.as_ref().is_some_and(kept);
        self.orphaned_homes_of(self.entries.iter().filter(|(_, entry)| stays(entry)).map(|(id, _)| id))
    }

    /// Each orphaned Namespace or CRD that holds any of `residents`, with the first of those.
    pub(super) fn orphaned_homes_of<'a>(
        &self,
        residents: impl Iterator<Item = &'a ObjectId>,
    ) -> HashMap<ObjectId, ObjectId> {
        let mut found = HashMap::<ObjectId, ObjectId>::new();
        let homes = self.pruning.orphans.keys().filter(|id| id.kind().is_namespace() || id.kind().is_crd());
        let homes: HashMap<(bool, &str), &ObjectId> =
            homes.map(|id| ((id.kind().is_crd(), id.name()), id)).collect();
        if homes.is_empty() {
            return found;
        }
        let crd_name = |kind: &GroupKind| match self.resource(kind) {
            Some(resource) => Some(format!("{}.{}", resource.plural, kind.group())),
            None => self.definers.get(kind).map(|crd| crd.name().to_owned()),
        };
        let crds: HashMap<_, _> =
            self.kinds.keys().filter_map(|kind| Some((kind, crd_name(kind)?))).collect();
        for id in residents {
            let keys =
                [id.namespace().map(|name| (false, name)), crds.get(id.kind()).map(|name| (true, &**name))];
            for home in keys.iter().flatten().filter_map(|key| homes.get(key)) {
                let first = found.entry((*home).clone()).or_insert_with(|| id.clone());
                *first = id.min(first).clone();
            }
        }
        found
    }

    /// The hold that is hardest to release. Rules 1 and 2 made it an orphan, and rule 5 is only a delay.
    pub(super) fn hold(&self, id: &ObjectId, entry: &Entry, live: &Live, survey: &Survey) -> Option<Hold> {
        let directory = self.directory_trouble(live);
        let lost_itself = |unread: &&Arc<str>| self.lies_in(live, unread);
        let protection = protection_of(id.kind())
            .or((live.mode == Mode::CreateOnly).then_some("it is create-only"))
            .or(entry.is_adopted().then_some("it existed before trueup first applied it"));
        (live.prune == Some(false))
            .then_some(Hold::MarkedToKeep)
            .or_else(|| survey.needed.get(id).cloned().map(Hold::Needed))
            .or_else(|| self.pruning.not_alone.clone().map(Hold::NotAlone))
            .or_else(|| self.is_paused(&live.stack).then_some(Hold::Paused))
            .or_else(|| {
                survey.unread.as_ref().filter(|unread| !lost_itself(unread)).cloned().map(Hold::Unread)
            })
            .or_else(|| directory.map(|why| Hold::Directory(why.into())))
            .or_else(|| protection.filter(|_| live.prune != Some(true)).map(Hold::Protected))
            .or_else(|| self.losers(live).find(|loser| survey.mass.contains(loser)).map(Hold::Mass))
            .or_else(|| self.is_unapplied(&live.stack).then_some(Hold::Unapplied))
            .or_else(|| self.record.disputed.contains(&Baseline::key(id)).then_some(Hold::Disputed))
            .or_else(|| (!self.options.prune).then_some(Hold::PruningOff))
    }

    fn directory_trouble(&self, live: &Live) -> Option<String> {
        if live.source.starts_with(BUILTIN) {
            return self.options.other_files.then(|| "it is a built-in, and this run uses --dir".into());
        }
        Some(match self.directory_of(&live.source) {
            Some((_, _, DirectoryState::Present)) => return None,
            Some((_, path, DirectoryState::Empty)) => format!("{path} is empty, as an absent mount would be"),
            Some((_, path, _)) => format!("{path} is missing or cannot be read"),
            None => "it came from a directory that is not configured now".into(),
        })
    }

    fn is_unapplied(&self, name: &StackName) -> bool {
        let Some(stack) = self.stacks.get(name).filter(|_| !self.options.preview) else { return false };
        let only_drifted = |id: &ObjectId| {
            let entry = self.entries.get(id);
            let applied = entry.and_then(|entry| Some(entry.baseline?.stamp == entry.wanted.as_ref()?.stamp));
            applied == Some(true) || self.progress_of(id) == Some(Progress::Done)
        };
        stack.gate != super::stack::Gate::Open
            || stack.standing.working
            || !stack.tally.troubled.iter().all(only_drifted)
    }
}
