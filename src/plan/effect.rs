//! What the planner asks of the loop, besides writes to objects.

use std::sync::Arc;
use std::time::Instant;

use super::health::LogQuery;
use super::resource::Resource;
use crate::diagnostic::Diagnostic;
use crate::object::{GroupKind, ObjectId};
use crate::stack::{RenderOrder, Revision, StackName};
use crate::status::{Change, Held};

/// One live object, as an Event names it.
#[derive(Debug)]
pub struct Reference {
    pub id: ObjectId,
    pub version: String,
    pub uid: Box<str>,
}

/// What health depends on besides our own objects and the nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Collection {
    Pods,
    StorageClasses,
}

/// How to look for a kind.
#[derive(Debug)]
pub struct Search {
    pub preferred_version: Option<Arc<str>>,
    /// Its CRD is ours and not yet established. Once it is, the watch is started again, so it need not poll.
    pub awaits_definition: bool,
}

/// Asks which objects of protected kinds, and which of `applied`, have one of `owners` above them.
#[derive(Debug)]
pub struct OwnerQuery {
    pub started: Instant,
    pub owners: Vec<(ObjectId, Box<str>)>,
    /// Our own objects that have an owner.
    pub applied: Vec<(ObjectId, Arc<Resource>)>,
}

#[derive(Debug)]
pub enum Effect {
    /// Start or restart following a kind.
    Watch(GroupKind, Search),
    Unwatch(GroupKind),
    /// Start or stop answering with `Input::PodUsage`.
    WatchPods(bool),
    /// Answer with `Input::Dependents`.
    FindDependents(OwnerQuery),
    /// Watch it for as long as the connection lasts.
    Follow(Collection),
    /// Answer with `Input::LogTail`, if the log can be read.
    ReadLog(LogQuery),
    /// Delete a pod, so that its StatefulSet creates it again. `change` is for the journal, once it is done.
    DeletePod {
        pod: ObjectId,
        uid: Box<str>,
        change: Change,
    },
    /// Reread the files, then answer with `Input::Scanned` of this time.
    Rescan(Instant),
    /// Hand it to the sources, whose reading of the stack is the answer.
    Render {
        stack: StackName,
        order: RenderOrder,
    },
    Store {
        stack: StackName,
        number: u32,
        revision: Arc<Revision>,
        previous: Option<Arc<Revision>>,
    },
    RecordHealthy {
        stack: StackName,
        number: u32,
    },
    /// Answer with `Input::Loaded`.
    Load {
        stack: StackName,
        number: u32,
    },
    SaveOverrides,
    SaveRejected,
    SaveProbation,
    SaveBaselines,
    Changed {
        change: Change,
        subject: Option<Reference>,
    },
    /// An error that was not there before, and that a person must fix.
    Failed {
        stack: StackName,
        diagnostic: Diagnostic,
    },
    /// A new obstacle that may pass by itself, such as a webhook that is down.
    Waiting {
        stack: StackName,
        diagnostic: Diagnostic,
    },
    Held(Held),
}

impl Effect {
    pub(super) fn error(stack: &StackName, diagnostic: Diagnostic) -> Self {
        Self::Failed {
            stack: stack.clone(),
            diagnostic,
        }
    }
}
