//! Which kinds are watched, how the cluster serves each, and how far the index can be trusted for it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use super::object::Live;
use crate::object::{GroupKind, Object, ObjectId, Scopes};
use crate::plan::agenda::{Agenda, Need, Subject};
use crate::plan::effect::{Effect, Search};
use crate::plan::resource::Resource;

/// What the list and watch of one kind report.
#[derive(Debug)]
pub enum KindEvent {
    /// A list is about to be asked for.
    Listing(Arc<Resource>),
    Page {
        objects: Vec<(ObjectId, Live)>,
        last: bool,
    },
    Changed(ObjectId, Box<Live>),
    /// Deleted, or stripped of our label.
    Deleted(ObjectId, Box<Live>),
    /// The server does not have the kind. `patient` during the first moments, when a CRD may be settling.
    Missing {
        patient: bool,
    },
    /// Unknown, which is never the same as absent.
    Unavailable(String),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum KindState {
    #[default]
    Unknown,
    Listing,
    Watching,
    Missing {
        patient: bool,
    },
    Unavailable(String),
}

#[derive(Default)]
pub struct Kinds {
    kinds: BTreeMap<GroupKind, TrackedKind>,
    scopes: Scopes,
    /// The desired CRD of each kind that has one.
    definitions: HashMap<GroupKind, ObjectId>,
}

#[derive(Default)]
struct TrackedKind {
    state: KindState,
    resource: Option<Arc<Resource>>,
    /// Counts its lists.
    listing: u32,
    claims: usize,
    live: usize,
    /// The API version of its latest claim.
    version: Option<Arc<str>>,
    is_watched: bool,
    awaits_definition: bool,
    /// It was applied once, so objects of ours may be left that no file names.
    to_survey: bool,
    /// The cluster's record is known to list it.
    is_recorded: bool,
    /// An earlier run recorded it.
    is_inherited: bool,
    /// This run has seen all its objects at some time.
    was_listed: bool,
}

impl Kinds {
    pub fn identify(&self, object: &Object) -> ObjectId {
        self.scopes.identify(object)
    }

    /// If the object is a CRD that shows its kind's scope to be other than we guessed, returns that kind.
    pub fn add_claim<'a>(&mut self, object: &'a Object) -> Option<&'a GroupKind> {
        let rescoped = self.scopes.learn_from(object);
        if let Some(definition) = &object.defines {
            self.definitions
                .insert(definition.kind.clone(), self.scopes.identify(object));
        }
        let tracked = self.track(object.kind());
        tracked.claims += 1;
        if tracked.version.as_ref() != Some(&object.version) {
            tracked.version = Some(object.version.clone());
        }
        rescoped
    }

    pub fn remove_claim(&mut self, kind: &GroupKind) {
        let tracked = self.track(kind);
        tracked.claims = tracked.claims.saturating_sub(1);
    }

    /// `step` is 1 for an object that appeared, and -1 for one that went.
    pub fn count_live(&mut self, kind: &GroupKind, step: isize) {
        let tracked = self.track(kind);
        tracked.live = tracked.live.saturating_add_signed(step);
    }

    /// Returns whether discovery shows the kind's scope to be other than we guessed.
    pub fn begin_list(&mut self, kind: &GroupKind, resource: Arc<Resource>) -> bool {
        let rescoped = self.scopes.learn_served(kind, resource.namespaced);
        let tracked = self.track(kind);
        tracked.resource = Some(resource);
        tracked.listing = tracked.listing.wrapping_add(1);
        // While lists keep failing, the last failure stands.
        if !matches!(tracked.state, KindState::Unavailable(_)) {
            tracked.state = KindState::Listing;
        }
        rescoped
    }

    /// Returns whether that changed the kind's state.
    pub fn end_list(&mut self, kind: &GroupKind, state: KindState, agenda: &mut Agenda) -> bool {
        let tracked = self.track(kind);
        // A kind that is not served has no objects, which is as good as an empty list.
        if matches!(state, KindState::Missing { .. }) {
            tracked.listing = tracked.listing.wrapping_add(1);
        }
        if tracked.state == state {
            return false;
        }
        if state.is_complete() {
            tracked.to_survey = false;
            tracked.was_listed = true;
        }
        tracked.state = state;
        agenda.touch(Subject::Removals);
        agenda.wake(&Need::Kind(kind.clone()));
        true
    }

    pub fn inherit(&mut self, recorded: &BTreeSet<GroupKind>) {
        for kind in recorded {
            self.track(kind).is_inherited = true;
        }
    }

    /// Has each of these listed once, even if no file names it.
    pub fn survey(&mut self, recorded: &BTreeSet<GroupKind>) {
        for kind in recorded {
            let tracked = self.track(kind);
            tracked.to_survey |= !tracked.is_watched;
        }
    }

    /// `theirs` are the kinds that the cluster's record lists, and `ours` those of our copy.
    pub fn confirm_recorded(
        &mut self,
        theirs: &BTreeSet<GroupKind>,
        ours: &BTreeSet<GroupKind>,
        agenda: &mut Agenda,
    ) {
        for (kind, tracked) in &mut self.kinds {
            tracked.is_recorded &= theirs.contains(kind) || ours.contains(kind);
        }
        self.kinds.retain(|kind, tracked| {
            tracked.is_watched || tracked.is_needed() || ours.contains(kind)
        });
        for kind in theirs {
            let tracked = self.track(kind);
            if !tracked.is_recorded {
                tracked.is_recorded = true;
                agenda.wake(&Need::Kind(kind.clone()));
            }
        }
    }

    /// The loop has ended them itself.
    pub fn forget_watches(&mut self) {
        for tracked in self.kinds.values_mut() {
            tracked.state = KindState::Unknown;
            tracked.is_watched = false;
            tracked.is_recorded = false;
        }
    }

    /// Starts and stops watches to match what is needed, and keeps `recorded` a list of what may be live.
    pub fn review(
        &mut self,
        may_watch: bool,
        is_coming: impl Fn(&ObjectId) -> bool,
        recorded: &mut BTreeSet<GroupKind>,
        agenda: &mut Agenda,
    ) {
        for (kind, tracked) in &mut self.kinds {
            // Nothing is written of a kind that has never been listed, so a later run need not fear for its objects.
            if tracked.is_unavailable() && !tracked.may_have_been_applied() {
                recorded.remove(kind);
            } else if tracked.claims > 0 && !recorded.contains(kind) {
                recorded.insert(kind.clone());
            }
            let should_watch = may_watch && tracked.is_needed();
            if tracked.is_watched == should_watch {
                continue;
            }
            if tracked.is_mistyped() {
                recorded.remove(kind);
            }
            tracked.is_watched = should_watch;
            tracked.state = KindState::Unknown;
            agenda.emit(if should_watch {
                tracked.watch(kind, self.definitions.get(kind).is_some_and(&is_coming))
            } else {
                Effect::Unwatch(kind.clone())
            });
        }
    }

    /// A CRD has moved on, so its kind may be served now. Returns that kind.
    pub fn definition_changed(
        &mut self,
        crd: &ObjectId,
        is_coming: bool,
        agenda: &mut Agenda,
    ) -> Option<GroupKind> {
        let (kind, _) = self
            .definitions
            .iter()
            .find(|(_, definition)| *definition == crd)?;
        if let Some(tracked) = self
            .kinds
            .get_mut(kind)
            .filter(|tracked| tracked.is_watched)
        {
            match tracked.state {
                KindState::Missing { .. } => {
                    tracked.state = KindState::Missing { patient: true };
                    agenda.emit(tracked.watch(kind, is_coming));
                }
                // Its one question may have been asked too early.
                KindState::Unknown if tracked.awaits_definition && !is_coming => {
                    agenda.emit(tracked.watch(kind, false));
                }
                _ => {}
            }
        }
        agenda.wake(&Need::Kind(kind.clone()));
        Some(kind.clone())
    }

    pub fn all(&self) -> impl Iterator<Item = &GroupKind> {
        self.kinds.keys()
    }

    pub fn state(&self, kind: &GroupKind) -> &KindState {
        self.kinds
            .get(kind)
            .map_or(&KindState::Unknown, |tracked| &tracked.state)
    }

    /// The number of its latest list.
    pub fn listing(&self, kind: &GroupKind) -> u32 {
        self.kinds.get(kind).map_or(0, |tracked| tracked.listing)
    }

    /// `None` unless the kind is listed and watched.
    pub fn resource(&self, kind: &GroupKind) -> Option<&Arc<Resource>> {
        self.kinds
            .get(kind)
            .filter(|tracked| tracked.state == KindState::Watching)?
            .resource
            .as_ref()
    }

    pub fn definition(&self, kind: &GroupKind) -> Option<&ObjectId> {
        self.definitions.get(kind)
    }

    /// The Namespace and the desired CRD without which an object cannot exist.
    pub fn prerequisites(&self, id: &ObjectId) -> impl Iterator<Item = ObjectId> + use<> {
        let namespace = id.namespace().map(ObjectId::of_namespace);
        namespace
            .into_iter()
            .chain(self.definition(id.kind()).cloned())
    }

    pub fn is_watched(&self, kind: &GroupKind) -> bool {
        self.kinds
            .get(kind)
            .is_some_and(|tracked| tracked.is_watched)
    }

    /// No object is written before this, or a daemon that lost its state directory would never find it.
    pub fn is_recorded(&self, kind: &GroupKind) -> bool {
        self.kinds
            .get(kind)
            .is_some_and(|tracked| tracked.is_recorded)
    }

    pub fn was_listed(&self, kind: &GroupKind) -> bool {
        self.kinds
            .get(kind)
            .is_some_and(|tracked| tracked.was_listed)
    }

    pub fn is_being_listed(&self, kind: &GroupKind) -> bool {
        self.kinds
            .get(kind)
            .is_some_and(TrackedKind::is_being_listed)
    }

    pub fn any_pending(&self) -> bool {
        self.kinds.values().any(TrackedKind::is_being_listed)
    }

    pub fn unavailable(&self) -> impl Iterator<Item = &GroupKind> {
        self.all()
            .filter(|kind| matches!(self.state(kind), KindState::Unavailable(_)))
    }

    /// Those of the unavailable kinds of which we may have applied an object.
    pub fn hiding_objects(&self) -> impl Iterator<Item = &GroupKind> {
        let kinds = self.kinds.iter();
        kinds
            .filter(|(_, tracked)| tracked.is_unavailable() && tracked.may_have_been_applied())
            .map(|(kind, _)| kind)
    }

    /// A kind that an earlier run applied and this one has never listed.
    pub fn first_unseen(&self) -> Option<&GroupKind> {
        self.all().find(|kind| self.is_unseen(kind))
    }

    pub fn is_unseen(&self, kind: &GroupKind) -> bool {
        self.kinds
            .get(kind)
            .is_some_and(|tracked| tracked.is_inherited && !tracked.was_listed)
    }

    /// The running counts of claims and of live objects, for the kinds that have any.
    #[cfg(test)]
    pub fn counts(&self) -> BTreeMap<&GroupKind, (usize, usize)> {
        let counts = self
            .kinds
            .iter()
            .map(|(kind, tracked)| (kind, (tracked.claims, tracked.live)));
        counts.filter(|(_, counts)| *counts != (0, 0)).collect()
    }

    fn track(&mut self, kind: &GroupKind) -> &mut TrackedKind {
        self.kinds.entry(kind.clone()).or_default()
    }
}

impl KindState {
    pub fn is_pending(&self) -> bool {
        matches!(self, Self::Unknown | Self::Listing)
    }

    /// What the index lacks of this kind is not in the cluster.
    pub fn is_complete(&self) -> bool {
        matches!(self, Self::Watching | Self::Missing { .. })
    }
}

impl TrackedKind {
    fn is_needed(&self) -> bool {
        self.claims > 0 || self.live > 0 || self.to_survey
    }

    fn is_unavailable(&self) -> bool {
        matches!(self.state, KindState::Unavailable(_))
    }

    fn may_have_been_applied(&self) -> bool {
        self.is_inherited || self.was_listed
    }

    fn is_being_listed(&self) -> bool {
        self.is_needed() && self.state.is_pending()
    }

    /// No file names it any more, and the server never had it.
    fn is_mistyped(&self) -> bool {
        let KindState::Missing { patient } = self.state else {
            return false;
        };
        // One that an earlier run applied may only be slow to appear after a boot.
        let may_appear = patient && self.is_inherited;
        !self.is_needed() && self.resource.is_none() && !may_appear
    }

    fn watch(&mut self, kind: &GroupKind, awaits_definition: bool) -> Effect {
        self.awaits_definition = awaits_definition;
        let search = Search {
            preferred_version: self.version.clone(),
            awaits_definition,
        };
        Effect::Watch(kind.clone(), search)
    }
}
