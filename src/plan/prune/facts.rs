//! All that the rules may know: of one removal, of the daemon as a whole, and of the config.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::object::{Checksum, GroupKind, ObjectId};
use crate::plan::hashes::ObjectKey;
use crate::plan::order::Tier;
use crate::stack::{PrunePolicy, StackName};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Removal {
    /// A live object of ours that no stack claims. It ends in a delete.
    Object(ObjectId),
    /// A live object from an upper directory that only a lower one still declares. It ends in an apply.
    Override(ObjectId),
    /// A stack that an upper directory masked or replaced. It ends with the lower stack being taken.
    Cover(StackName),
}

impl Removal {
    /// The object that would be deleted.
    pub fn object(&self) -> Option<&ObjectId> {
        if let Self::Object(id) = self {
            Some(id)
        } else {
            None
        }
    }

    /// Short, because a stored mass loss lists one for each member. A collision only holds one more.
    pub fn key(&self) -> u32 {
        match self {
            Self::Object(id) | Self::Override(id) => ObjectKey::of(id).0 as u32,
            Self::Cover(stack) => Checksum::of(&**stack).short() as u32,
        }
    }

    /// Tokens are in users' configs, so an object's text must never change.
    pub(super) fn token_text(&self) -> String {
        match self {
            Self::Object(id) => format!("{id:#}"),
            Self::Override(id) => format!("override of {id:#}"),
            Self::Cover(_) => self.to_string(),
        }
    }
}

impl fmt::Display for Removal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Object(id) | Self::Override(id) => id.fmt(f),
            Self::Cover(stack) => write!(f, "stack {stack}"),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Facts {
    pub removal: Removal,
    pub stack: StackName,
    pub stack_size: StackSize,
    pub place: Place,
    /// `None` for an override or a cover, whose end deletes nothing.
    pub object: Option<ObjectFacts>,
}

/// What the stack that last declared it declares now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StackSize {
    Gone,
    Unread,
    Objects(usize),
}

/// Where it was declared.
#[derive(Clone, Debug)]
pub enum Place {
    Builtin,
    /// A built-in that another daemon with the same name, and the real config, may want.
    ForeignBuiltin,
    Unconfigured,
    /// The text says how the box lost that directory.
    Withdrawn(Arc<str>),
    /// `size` is how many objects it declares now.
    Directory {
        path: Arc<str>,
        presence: Presence,
        size: usize,
    },
    /// Any directory of a fetched source. No file in it is half copied, so only the whole can suffer a mass loss.
    Snapshot {
        link: Arc<str>,
        size: usize,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence {
    Present,
    Empty,
    /// Absent or unreadable.
    Lost,
}

#[derive(Clone, Debug, Default)]
pub struct ObjectFacts {
    /// Its `trueup/prune` annotation.
    pub prune: Option<bool>,
    pub has_unknown_annotation: bool,
    pub create_only: bool,
    pub adopted: bool,
    pub paused: bool,
    /// Its stack's present revision is not wholly applied.
    pub unapplied: bool,
    pub disputed: bool,
    /// For a Namespace or CRD: an object in it that stays.
    pub needed_by: Option<ObjectId>,
    /// For a Namespace or CRD: a kind that may have objects in it, and cannot be listed.
    pub unlisted_residents: Option<GroupKind>,
    /// Its Namespace and its CRD, if those are removals too.
    pub prerequisites: Vec<ObjectId>,
    pub ownership: Ownership,
    pub rank: Rank,
    pub progress: Deletability,
}

/// Deleting an owner deletes what it owns, directly or through other objects.
#[derive(Clone, Debug, Default)]
pub struct Ownership {
    /// An object that it owns, and that must stay.
    pub kept: Option<ObjectId>,
    /// One of a protected kind that someone else made, such as a claim.
    pub protected: Option<ObjectId>,
    /// Those of its own owners that are removals too.
    pub owners: Vec<ObjectId>,
    /// A kind that cannot be listed, of which it may own an object of ours.
    pub unlisted: Option<GroupKind>,
    /// The search has failed, and it may be the owner that an object of ours has.
    pub has_unsearched: bool,
}

/// The order of creation. Deletion goes the other way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    pub depth: u32,
    pub wave: i32,
    pub tier: Tier,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Deletability {
    #[default]
    Deletable,
    /// Its kind cannot be reached, its last delete failed, it waits for a window, or it is a wanted object under
    /// another group.
    Blocked,
    Terminating,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Policy {
    pub enabled: bool,
    /// Set by `apply` without `--prune`, which deletes nothing and still lets a lower directory take over.
    pub keeps_orphans: bool,
    pub delay: Duration,
    pub whole_stacks: PrunePolicy,
    pub adopted: PrunePolicy,
    /// The tokens in `prune.approve`.
    pub approved: Vec<String>,
}

impl Policy {
    pub(super) fn approves(&self, token: &str) -> bool {
        self.approved.iter().any(|given| given == token)
    }
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            enabled: false,
            keeps_orphans: false,
            delay: Duration::ZERO,
            whole_stacks: PrunePolicy::Prune,
            adopted: PrunePolicy::Hold,
            approved: Vec::new(),
        }
    }
}

pub struct Situation<'a> {
    pub policy: &'a Policy,
    /// The first stack that could not be read, else each such directory.
    pub unread: Vec<Arc<str>>,
    /// Why this daemon cannot be sure that it is the only one.
    pub rival: Option<Arc<str>>,
    /// A kind that has not been listed since the start, and at most how many unwanted objects that hides.
    pub unseen: Option<(GroupKind, usize)>,
    /// Why the cluster cannot tell what the orphans own.
    pub dependents_unknown: Option<Arc<str>>,
    /// Every kind has been listed, or has said why it cannot be.
    pub is_surveyed: bool,
    /// Nothing is unread or unlisted, so what is neither declared nor a removal is gone.
    pub is_complete: bool,
    /// No pass is under way. Most holds end with the pass, and are not worth a line in the log.
    pub is_settled: bool,
    pub may_delete: bool,
    /// Nothing will be written, so the files need no second reading.
    pub is_preview: bool,
    /// The members of mass losses that the files declare again, each as its [`Removal::key`].
    pub declared_again: HashSet<u32>,
}
