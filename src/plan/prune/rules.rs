//! The reasons for which a removal must not go ahead. Pure: facts in, holds out.

use std::fmt;
use std::sync::Arc;

use super::dependents::often_owns_claims;
use super::facts::{Facts, ObjectFacts, Place, Presence, Removal, Situation};
use super::losses::{self, Losses, Scope};
use super::switch::Rule;
use crate::object::{GroupKind, ObjectId};
use crate::stack::PrunePolicy;

/// A reason why a removal must not go ahead. The hardest to lift comes first, as in the status.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Hold {
    AnnotatedToKeep,
    /// A Namespace or CRD, and an object that stays in it.
    Needed(ObjectId),
    /// An object that it owns, and that must stay.
    OwnsKept(ObjectId),
    NotAlone(Arc<str>),
    Paused,
    /// The stack or directory that could not be read.
    Unread(Arc<str>),
    /// What is wrong with the directory that it came from.
    Directory(Arc<str>),
    Protected(&'static str),
    /// An object of a protected kind that it owns.
    OwnsProtected(ObjectId),
    MassLoss(Scope),
    /// A kind that cannot be listed, on which the decision depends.
    Unlisted(GroupKind),
    /// Why pods cannot be listed.
    PodsUnlisted(Arc<str>),
    /// Why what it owns cannot be found.
    DependentsUnknown(Arc<str>),
    Unapplied,
    Disputed,
    PruningOff,
    /// A Namespace, a CRD or an owner, and a held object that would go with it. It ends when that object's hold does.
    Contains(ObjectId),
}

/// What it takes to lift a hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Power {
    /// `prune --yes`, or a token.
    Confirmed,
    /// `prune KIND/NAME --yes`.
    Named,
    /// No approval does.
    Never,
}

/// The sorted holds of one removal as a sentence. Its protections make one clause.
pub fn describe(holds: &[Hold]) -> String {
    let mut text = String::new();
    let mut previous = None;
    for hold in holds {
        text += &match (previous, hold) {
            (None, _) => hold.to_string(),
            (Some(&Hold::Protected(_)), Hold::Protected(why)) => format!(", and {why}"),
            _ => format!("; {hold}"),
        };
        previous = Some(hold);
    }
    text
}

/// Every hold that applies, but for [`Hold::Contains`], which follows from the holds of others.
pub fn holds(
    facts: &Facts,
    situation: &Situation,
    losses: &Losses,
    pods_unlisted: Option<&Arc<str>>,
) -> Vec<Hold> {
    let mut holds = Vec::new();
    holds.extend(unread(facts, situation));
    holds.extend(directory(&facts.place));
    holds.extend((!situation.policy.enabled).then_some(Hold::PruningOff));
    holds.extend(losses.holding(facts).map(Hold::MassLoss));
    if let Some((kind, _)) = situation
        .unseen
        .as_ref()
        .filter(|_| losses.may_hide_mass_loss(facts))
    {
        holds.push(Hold::Unlisted(kind.clone()));
    }
    if let (Some(id), Some(object)) = (facts.removal.object(), &facts.object) {
        holds.extend(holds_of_deletion(id, object, situation));
        holds.extend(
            pods_unlisted
                .filter(|_| is_used_by_pods(id.kind()))
                .cloned()
                .map(Hold::PodsUnlisted),
        );
    }
    holds.retain(|hold| hold.rule().applies());
    holds.sort();
    holds.dedup();
    holds
}

fn holds_of_deletion(id: &ObjectId, object: &ObjectFacts, situation: &Situation) -> Vec<Hold> {
    let adopted = object.adopted && situation.policy.adopted == PrunePolicy::Hold;
    let protections = [
        protection_of(id.kind()),
        object.create_only.then_some("it is create-only"),
        adopted.then_some("it existed before trueup first applied it"),
        object
            .has_unknown_annotation
            .then_some("it has an unknown trueup/ key, which may be a misspelt trueup/prune"),
    ];
    let dependents_unknown = situation
        .dependents_unknown
        .clone()
        .filter(|_| often_owns_claims(id.kind()));
    let protections = protections
        .into_iter()
        .flatten()
        .map(Hold::Protected)
        .chain(object.ownership.protected.clone().map(Hold::OwnsProtected))
        .chain(dependents_unknown.map(Hold::DependentsUnknown))
        .filter(|_| object.prune != Some(true));
    let unsearched = situation
        .dependents_unknown
        .clone()
        .filter(|_| object.ownership.has_unsearched);
    let others = [
        unsearched.map(Hold::DependentsUnknown),
        object.ownership.unlisted.clone().map(Hold::Unlisted),
        (object.prune == Some(false)).then_some(Hold::AnnotatedToKeep),
        object.needed_by.clone().map(Hold::Needed),
        object.ownership.kept.clone().map(Hold::OwnsKept),
        situation.rival.clone().map(Hold::NotAlone),
        object.paused.then_some(Hold::Paused),
        object.unlisted_residents.clone().map(Hold::Unlisted),
        object.unapplied.then_some(Hold::Unapplied),
        object.disputed.then_some(Hold::Disputed),
        situation.policy.keeps_orphans.then_some(Hold::PruningOff),
    ];
    protections.chain(others.into_iter().flatten()).collect()
}

/// Its own lost directory is the next rule's business, which a plain approval lifts.
fn unread(facts: &Facts, situation: &Situation) -> Option<Hold> {
    let is_its_own =
        |unread: &Arc<str>| matches!(&facts.place, Place::Directory { path, .. } if path == unread);
    situation
        .unread
        .iter()
        .find(|unread| !is_its_own(unread))
        .cloned()
        .map(Hold::Unread)
}

fn directory(place: &Place) -> Option<Hold> {
    let trouble = match place {
        Place::Builtin
        | Place::Snapshot { .. }
        | Place::Directory {
            presence: Presence::Present,
            ..
        } => return None,
        Place::ForeignBuiltin => "it is a built-in, and this run uses --dir".into(),
        Place::Withdrawn(why) => why.to_string(),
        Place::Unconfigured => "it came from a directory that is not configured now".into(),
        Place::Directory {
            path,
            presence: Presence::Empty,
            ..
        } => {
            format!("{path} is empty, as an absent mount would be")
        }
        Place::Directory {
            path,
            presence: Presence::Lost,
            ..
        } => {
            format!("{path} is missing or cannot be read")
        }
    };
    Some(Hold::Directory(trouble.into()))
}

pub fn is_protected_kind(kind: &GroupKind) -> bool {
    protection_of(kind).is_some()
}

fn protection_of(kind: &GroupKind) -> Option<&'static str> {
    match kind.pair() {
        ("", "Namespace") => Some("deleting a Namespace deletes everything in it"),
        ("", "PersistentVolume" | "PersistentVolumeClaim") => {
            Some("deleting it can destroy stored data")
        }
        _ => kind
            .is_crd()
            .then_some("deleting a CRD deletes every object of its kind"),
    }
}

/// A pod that uses one of these cannot start again without it.
pub fn is_used_by_pods(kind: &GroupKind) -> bool {
    matches!(kind.pair(), ("", "ConfigMap" | "Secret" | "ServiceAccount"))
}

impl Hold {
    pub fn power(&self) -> Power {
        match self {
            Self::AnnotatedToKeep
            | Self::Needed(_)
            | Self::OwnsKept(_)
            | Self::Contains(_)
            | Self::NotAlone(_)
            | Self::Paused => Power::Never,
            Self::Unread(_) => Power::Named,
            _ => Power::Confirmed,
        }
    }

    pub(super) fn is_about_pods(&self) -> bool {
        matches!(self, Self::PodsUnlisted(_))
    }

    pub(super) fn remedy(&self, removal: &Removal) -> String {
        match (self, removal) {
            (Self::AnnotatedToKeep, _) => {
                "Restore the file, or delete the object with kubectl.".into()
            }
            (Self::Needed(_), _) => "Declare it again, or remove what needs it first.".into(),
            (Self::OwnsKept(_), _) => {
                "Restore the file, or delete the object with `kubectl delete --cascade=orphan`."
                    .into()
            }
            (Self::NotAlone(_), _) => {
                "Give each daemon its own `name`, or turn on leaderElection.".into()
            }
            (Self::Contains(_), _) => "It follows once that is released.".into(),
            (Self::Paused, _) => "Run: trueup resume".into(),
            (Self::Unread(_), Removal::Cover(_)) => "Fix that first.".into(),
            (Self::Unread(_), _) => format!("Fix that, or run: trueup prune {removal} --yes"),
            (Self::Unlisted(_) | Self::PodsUnlisted(_) | Self::DependentsUnknown(_), _) => {
                "Fix that, or run: trueup prune --yes".into()
            }
            _ => "Restore the file, or run: trueup prune --yes".into(),
        }
    }

    fn rule(&self) -> Rule {
        match self {
            Self::AnnotatedToKeep => Rule::Keep,
            Self::Needed(_) => Rule::Needed,
            Self::OwnsKept(_) => Rule::OwnsKept,
            Self::OwnsProtected(_) | Self::DependentsUnknown(_) => Rule::OwnsProtected,
            Self::Contains(_) => Rule::Residents,
            Self::NotAlone(_) => Rule::Alone,
            Self::Paused => Rule::Paused,
            Self::Unread(_) => Rule::Unread,
            Self::Directory(_) => Rule::Directory,
            Self::Protected(_) => Rule::Protected,
            Self::MassLoss(Scope::WholeStack(_)) => Rule::WholeStack,
            Self::MassLoss(_) => Rule::MassLoss,
            Self::Unlisted(_) => Rule::Unlisted,
            Self::PodsUnlisted(_) => Rule::InUse,
            Self::Unapplied => Rule::Unapplied,
            Self::Disputed => Rule::Disputed,
            Self::PruningOff => Rule::Enabled,
        }
    }
}

impl fmt::Display for Hold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const OVER_HALF: &str = "would lose over half of its objects at once";
        match self {
            Self::AnnotatedToKeep => f.write_str("it is annotated never to be pruned"),
            Self::Needed(resident) => write!(f, "{resident} needs it"),
            Self::OwnsKept(id) => write!(
                f,
                "it owns {id}, which must stay and would be deleted with it"
            ),
            Self::OwnsProtected(id) => write!(
                f,
                "it owns {id}, which is protected and would be deleted with it"
            ),
            Self::DependentsUnknown(why) => {
                write!(
                    f,
                    "it may own a claim or an object that must stay, and that cannot be checked: {why}"
                )
            }
            Self::Contains(held) => write!(f, "it would take {held} with it, which is held"),
            Self::NotAlone(why) | Self::Directory(why) => f.write_str(why),
            Self::Paused => f.write_str("its stack is paused"),
            Self::Unread(what) => {
                write!(f, "{what} could not be read, and it may have moved there")
            }
            Self::Protected(why) => write!(f, "it is protected: {why}"),
            Self::MassLoss(Scope::Stack(stack)) => write!(f, "stack {stack} {OVER_HALF}"),
            Self::MassLoss(Scope::Directory(path)) => write!(f, "{path} {OVER_HALF}"),
            Self::MassLoss(Scope::WholeStack(stack)) => write!(
                f,
                "the whole stack {stack} of {} or more objects is gone, and prune.wholeStacks is hold",
                losses::THRESHOLD
            ),
            Self::Unlisted(kind) => {
                write!(
                    f,
                    "{kind} cannot be listed, so it is not known what else would go"
                )
            }
            Self::PodsUnlisted(why) => {
                write!(f, "a pod may use it, and pods cannot be listed: {why}")
            }
            Self::Unapplied => f.write_str("its stack's present revision is not wholly applied"),
            Self::Disputed => f.write_str("the last leader's files differ from this node's"),
            Self::PruningOff => f.write_str("pruning is off"),
        }
    }
}
