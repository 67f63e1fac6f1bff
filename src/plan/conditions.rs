//! What holds for all stacks at once: the options, what we may do, and facts about the whole cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::tz::TimeZone;

use super::agenda::{Agenda, Subject};
use super::effect::{Collection, Effect};
use super::order::Tier;
use super::pauses::Pauses;
use super::prune::Policy;
use crate::diagnostic::Refusal;
use crate::object::{GroupKind, ObjectId};
use crate::stack::{HandEdits, StackName, Window};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Options {
    /// The cluster is that of our own node.
    pub has_own_node: bool,
    pub hand_edits: HandEdits,
    pub prune: Policy,
    pub windows: Vec<Window>,
    /// The time zone of every window. `None` stands for UTC.
    pub time_zone: Option<TimeZone>,
    /// The stacks' own too.
    pub ignores_windows: bool,
    /// Our own node fetches images, so a new revision waits for its own.
    pub awaits_images: bool,
    /// The directories came from `--dir`: built-ins in the cluster may be another daemon's.
    pub other_files: bool,
    /// Nothing will be written, so every revision is taken as read, past every gate.
    pub preview: bool,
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

/// Whether other daemons have the same `name`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Peers {
    #[default]
    Alone,
    /// One may be about to show itself, which puts deletions off.
    Unknown,
    /// Holds all deletions, with this reason.
    Rival(Arc<str>),
}

/// Why the last pod of each workload could not be created, by the workload's uid.
pub type FailedCreates = BTreeMap<Box<str>, Refusal>;

/// By name, whether it binds a claim only for its first consumer.
pub type StorageClasses = BTreeMap<String, bool>;

pub struct Conditions {
    options: Options,
    access: Access,
    peers: Peers,
    /// On the present connection.
    followed: BTreeSet<Collection>,
    /// `None` until listed.
    storage_classes: Option<StorageClasses>,
    /// The targets of the cluster's HorizontalPodAutoscalers, whoever made them; `None` until listed.
    autoscaled: Option<BTreeSet<ObjectId>>,
    /// We may not list them.
    autoscalers_hidden: bool,
    failed_creates: BTreeMap<GroupKind, FailedCreates>,
    /// While SCC enforcement is about to begin: the namespaces that it will leave alone.
    holds_pods_outside: Option<Arc<[String]>>,
    pauses: Pauses,
}

impl Conditions {
    pub fn new(options: Options, pauses: Pauses) -> Self {
        Self {
            options,
            access: Access::None,
            peers: Peers::Alone,
            followed: BTreeSet::new(),
            storage_classes: None,
            autoscaled: None,
            autoscalers_hidden: false,
            failed_creates: BTreeMap::new(),
            holds_pods_outside: None,
            pauses,
        }
    }

    pub fn options(&self) -> &Options {
        &self.options
    }

    pub fn set_options(&mut self, options: Options, agenda: &mut Agenda) {
        if self.options != options {
            self.options = options;
            agenda.touch(Subject::Everything);
        }
    }

    pub fn time_zone(&self) -> &TimeZone {
        static UTC: TimeZone = TimeZone::UTC;
        self.options.time_zone.as_ref().unwrap_or(&UTC)
    }

    pub fn access(&self) -> Access {
        self.access
    }

    pub fn may_write(&self) -> bool {
        self.access == Access::Write
    }

    pub fn set_access(&mut self, access: Access, agenda: &mut Agenda) {
        self.access = access;
        agenda.touch(Subject::Everything);
    }

    pub fn peers(&self) -> &Peers {
        &self.peers
    }

    pub fn set_peers(&mut self, peers: Peers, agenda: &mut Agenda) {
        if self.peers != peers {
            self.peers = peers;
            agenda.touch(Subject::Removals);
        }
    }

    pub fn is_followed(&self, collection: Collection) -> bool {
        self.followed.contains(&collection)
    }

    pub fn follow(&mut self, collection: Collection, agenda: &mut Agenda) {
        let is_new = self.followed.insert(collection);
        if is_new {
            agenda.emit(Effect::Follow(collection));
        }
    }

    /// Their watches ended with the connection.
    pub fn forget_followed(&mut self) {
        self.followed.clear();
    }

    pub fn binds_late(&self, class: &str) -> bool {
        self.storage_classes
            .as_ref()
            .is_some_and(|all| all.get(class) == Some(&true))
    }

    pub fn lacks_storage_class(&self, class: &str) -> bool {
        self.storage_classes
            .as_ref()
            .is_some_and(|all| !all.contains_key(class))
    }

    pub fn set_storage_classes(&mut self, classes: Option<StorageClasses>, agenda: &mut Agenda) {
        if self.storage_classes != classes {
            self.storage_classes = classes;
            agenda.touch(Subject::Everything);
        }
    }

    pub fn knows_autoscalers(&self) -> bool {
        self.autoscaled.is_some()
    }

    pub fn is_autoscaled(&self, workload: &ObjectId) -> bool {
        self.autoscaled
            .as_ref()
            .is_some_and(|targets| targets.contains(workload))
    }

    pub fn are_autoscalers_hidden(&self) -> bool {
        self.autoscalers_hidden
    }

    pub fn set_autoscalers_hidden(&mut self, hidden: bool, agenda: &mut Agenda) {
        if self.autoscalers_hidden != hidden {
            self.autoscalers_hidden = hidden;
            agenda.touch(Subject::Everything);
        }
    }

    /// Returns the earlier targets.
    pub fn set_autoscaled(
        &mut self,
        targets: Option<BTreeSet<ObjectId>>,
    ) -> Option<BTreeSet<ObjectId>> {
        std::mem::replace(&mut self.autoscaled, targets)
    }

    /// These change only the words of an unhealthy workload, so nothing has to be judged again.
    pub fn set_failed_creates(&mut self, kind: GroupKind, failed: FailedCreates) {
        self.failed_creates.insert(kind, failed);
    }

    pub fn failed_create(&self, kind: &GroupKind, uid: &str) -> Option<&Refusal> {
        self.failed_creates.get(kind)?.get(uid)
    }

    pub fn hold_pods_outside(&mut self, exempt: Option<Arc<[String]>>, agenda: &mut Agenda) {
        if self.holds_pods_outside != exempt {
            self.holds_pods_outside = exempt;
            agenda.touch(Subject::Everything);
        }
    }

    /// A pod that is created just before the SCCs are enforced would run without them for life.
    pub fn awaits_admission(&self, id: &ObjectId) -> bool {
        let (Some(exempt), Some(namespace)) = (&self.holds_pods_outside, id.namespace()) else {
            return false;
        };
        Tier::of(id.kind()) == Tier::Workload && !exempt.iter().any(|name| name == namespace)
    }

    pub fn is_paused(&self, stack: &StackName) -> bool {
        self.pauses.of(stack).is_some()
    }

    pub fn pauses(&self) -> &Pauses {
        &self.pauses
    }

    pub fn pauses_mut(&mut self) -> &mut Pauses {
        &mut self.pauses
    }
}
