//! Which kinds are followed, and how far the index can be trusted for each.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{Access, Effect, Live, Need, Planner, Resource};
use crate::object::{GroupKind, Object, ObjectId};

#[derive(Debug)]
pub enum KindNews {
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
pub struct Kind {
    pub state: KindState,
    pub resource: Option<Arc<Resource>>,
    /// Counts its listings.
    pub listing: u32,
    pub claims: usize,
    pub live: usize,
    version: Option<Box<str>>,
    followed: bool,
    /// It was applied once, so objects of ours may be left that no file names.
    to_survey: bool,
    /// The cluster's record is known to list it.
    recorded: bool,
    /// An earlier run recorded it.
    inherited: bool,
    /// This run has seen all its objects at some time.
    was_listed: bool,
}

impl Planner {
    pub fn kind_news(&mut self, kind: &GroupKind, news: KindNews) {
        let Some(known) = self.kinds.get_mut(kind).filter(|known| known.followed) else {
            return;
        };
        match news {
            KindNews::Listing(resource) => {
                let rescoped = self.scopes.learn_served(kind, resource.namespaced);
                (known.resource, known.listing) = (Some(resource), known.listing.wrapping_add(1));
                // While lists keep failing, the last failure stands.
                if !matches!(known.state, KindState::Unavailable(_)) {
                    known.state = KindState::Listing;
                }
                if rescoped {
                    self.identify_again(kind);
                }
            }
            KindNews::Page { objects, last } => {
                objects
                    .into_iter()
                    .for_each(|(id, live)| self.saw_listed(&id, live));
                if last {
                    self.conclude(kind, KindState::Watching);
                }
            }
            KindNews::Changed(id, live) => self.saw_changed(&id, *live),
            KindNews::Deleted(id, live) => self.saw_deleted(&id, &live),
            KindNews::Missing { patient } => {
                known.listing = known.listing.wrapping_add(1);
                self.conclude(kind, KindState::Missing { patient });
            }
            KindNews::Unavailable(why) => self.conclude(kind, KindState::Unavailable(why)),
        }
    }

    /// The kinds that the cluster's record lists; no object is written before its kind is among them.
    pub fn confirm_recorded(&mut self, kinds: &BTreeSet<GroupKind>) {
        for (kind, known) in &mut self.kinds {
            known.recorded &= kinds.contains(kind) || self.record.kinds.contains(kind);
        }
        self.kinds.retain(|kind, known| {
            known.followed || known.is_needed() || self.record.kinds.contains(kind)
        });
        for kind in kinds {
            if !std::mem::replace(
                &mut self.kinds.entry(kind.clone()).or_default().recorded,
                true,
            ) {
                self.wake(&Need::Kind(kind.clone()));
            }
        }
    }

    fn conclude(&mut self, kind: &GroupKind, state: KindState) {
        let Some(known) = self
            .kinds
            .get_mut(kind)
            .filter(|known| known.state != state)
        else {
            return;
        };
        let complete = !matches!(state, KindState::Unavailable(_));
        known.state = state;
        known.to_survey &= !complete;
        known.was_listed |= complete;
        let listing = known.listing;
        let members: Vec<_> = self
            .entries
            .keys()
            .filter(|id| id.kind() == kind)
            .cloned()
            .collect();
        for id in members {
            if complete && self.entries[&id].listing != listing {
                self.replace_live(&id, None);
            }
            self.dirty_objects.push(id);
        }
        self.pruner.invalidate();
        self.wake(&Need::Kind(kind.clone()));
    }

    pub(super) fn kind_state(&self, kind: &GroupKind) -> &KindState {
        self.kinds
            .get(kind)
            .map_or(&KindState::Unknown, |known| &known.state)
    }

    pub(super) fn is_being_listed(&self, kind: &GroupKind) -> bool {
        self.kinds
            .get(kind)
            .is_some_and(|known| known.is_needed() && known.state.is_pending())
    }

    pub(super) fn resource(&self, kind: &GroupKind) -> Option<Arc<Resource>> {
        self.kinds
            .get(kind)
            .filter(|known| known.state == KindState::Watching)?
            .resource
            .clone()
    }

    pub(super) fn may_write(&self, kind: &GroupKind) -> bool {
        self.autoscalers.live.is_some() && self.kinds.get(kind).is_some_and(|known| known.recorded)
    }

    /// Every kind that matters has been listed, or has said why it cannot be.
    pub fn has_surveyed(&self) -> bool {
        let pending = |known: &Kind| known.is_needed() && known.state.is_pending();
        self.access != Access::None && !self.kinds.values().any(pending)
    }

    pub(super) fn was_listed(&self, kind: &GroupKind) -> bool {
        self.kinds.get(kind).is_some_and(|known| known.was_listed)
    }

    pub(super) fn unlisted_kinds(&self) -> impl Iterator<Item = &GroupKind> {
        let unavailable = self
            .kinds
            .iter()
            .filter(|(_, known)| matches!(known.state, KindState::Unavailable(_)));
        unavailable.map(|(kind, _)| kind)
    }

    /// A kind that an earlier run applied and this one has never listed, and at most how many unwanted
    /// objects that hides: the baselines that no file and no list has accounted for.
    pub(super) fn unseen_objects(&self) -> Option<(GroupKind, usize)> {
        let (kind, _) = self
            .kinds
            .iter()
            .find(|(_, known)| known.inherited && !known.was_listed)?;
        Some((
            kind.clone(),
            if self.lacks_baselines {
                usize::MAX
            } else {
                self.cached.len()
            },
        ))
    }

    pub(super) fn inherit_kinds(&mut self, kinds: &BTreeSet<GroupKind>) {
        for kind in kinds {
            self.kinds.entry(kind.clone()).or_default().inherited = true;
        }
    }

    pub(super) fn count_claim(&mut self, object: &Object, step: isize) {
        let known = self.kinds.entry(object.kind().clone()).or_default();
        known.claims = known.claims.saturating_add_signed(step);
        if step > 0 && known.version.as_ref() != Some(&object.version) {
            known.version = Some(object.version.clone());
        }
        if !self.record.kinds.contains(object.kind()) {
            self.record.kinds.insert(object.kind().clone());
        }
    }

    pub(super) fn survey_recorded_kinds(&mut self) {
        for kind in &self.record.kinds {
            let known = self.kinds.entry(kind.clone()).or_default();
            known.to_survey |= !known.followed;
        }
        // Lists can run while the files are still being read.
        self.review_kinds();
    }

    /// The connection is gone, and with it the watches that outlast a loss of access.
    pub fn disconnect(&mut self) {
        self.set_access(Access::None);
        self.autoscalers.live = None;
        self.pruner.forget_pods();
    }

    pub(super) fn forget_watches(&mut self) {
        for known in self.kinds.values_mut() {
            (known.state, known.followed, known.recorded) = (KindState::Unknown, false, false);
        }
    }

    pub(super) fn review_kinds(&mut self) {
        for (kind, known) in &mut self.kinds {
            let needed = known.is_needed() && self.access != Access::None;
            if std::mem::replace(&mut known.followed, needed) == needed {
                continue;
            }
            if known.is_mistyped() {
                self.record.kinds.remove(kind);
            }
            known.state = KindState::Unknown;
            let (kind, version) = (kind.clone(), known.version.clone());
            self.effects.push(if needed {
                Effect::Watch { kind, version }
            } else {
                Effect::Unwatch(kind)
            });
        }
    }

    /// A CRD has moved on: its kind may be there now, and what it refused may be valid.
    pub(super) fn wake_defined_kind(&mut self, crd: &ObjectId) {
        let Some((kind, _)) = self.definers.iter().find(|(_, definer)| *definer == crd) else {
            return;
        };
        let kind = kind.clone();
        if let Some(known) = self.kinds.get_mut(&kind).filter(|known| known.followed)
            && let KindState::Missing { patient } = &mut known.state
        {
            *patient = true;
            self.effects.push(Effect::Watch {
                kind: kind.clone(),
                version: known.version.clone(),
            });
        }
        self.retry_where(|id| *id.kind() == kind);
        self.wake(&Need::Kind(kind));
    }
}

impl KindState {
    pub fn is_pending(&self) -> bool {
        matches!(self, Self::Unknown | Self::Listing)
    }
}

impl Kind {
    /// No file names it any more, and the server never had it.
    fn is_mistyped(&self) -> bool {
        let KindState::Missing { patient } = self.state else {
            return false;
        };
        // One that an earlier run applied may only be slow to appear after a boot.
        !self.is_needed() && self.resource.is_none() && !(patient && self.inherited)
    }

    fn is_needed(&self) -> bool {
        self.claims > 0 || self.live > 0 || self.to_survey
    }
}
