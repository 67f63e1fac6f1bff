//! Tells of each change once: in the log, in the status and as a Kubernetes Event.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use crate::cluster::Event;
use crate::object::{Diagnostic, StackName};
use crate::plan::Reference;
use crate::status::{Change, ChangeKind, Held, Status, Timestamp};

/// Of each action, so that a burst of creations does not push out the last deletion.
const RECENT: usize = 10;
const EVENT_BURST: u32 = 25;
const EVENT_REFILL: Duration = Duration::from_secs(10);

pub struct Journal {
    pub node: String,
    pub recent: VecDeque<Change>,
    pub totals: BTreeMap<ChangeKind, u64>,
    events: Vec<Event>,
    /// When the allowance of Events will be whole again.
    rested_at: Instant,
}

impl Journal {
    pub fn new(node: String) -> Self {
        Self {
            node,
            recent: VecDeque::new(),
            totals: BTreeMap::new(),
            events: Vec::new(),
            rested_at: Instant::now(),
        }
    }

    /// What was deleted before a restart is still worth knowing.
    pub fn resume(&mut self, earlier: Option<Status>) {
        self.recent
            .extend(earlier.into_iter().flat_map(|status| status.recent));
    }

    pub fn changed(&mut self, change: Change, about: Option<Reference>) {
        let (action, reason) = match change.action {
            ChangeKind::Created => ("created", None),
            ChangeKind::Updated => ("updated", None),
            ChangeKind::Adopted => ("adopted", None),
            ChangeKind::Recreated => ("recreated", Some("Recreated")),
            ChangeKind::Repaired => ("repaired", Some("Repaired")),
            ChangeKind::Pruned => ("pruned", Some("Pruned")),
            ChangeKind::RolledBack => ("rolledBack", Some("RolledBack")),
        };
        let cause = change
            .by
            .as_ref()
            .map(|by| format!("changed by {by}"))
            .or(change.detail.clone());
        let message = match (&change.object, cause) {
            (Some(object), Some(cause)) => format!("{action} {object}: {cause}"),
            (Some(object), None) => format!("{action} {object}"),
            (None, story) => format!("stack {} {}", change.stack, story.unwrap_or_default()),
        };
        tracing::info!(stack = %change.stack, object = change.object, action, "{message}");
        if let Some(reason) = reason {
            let (stack, warning) = (
                change.stack.clone(),
                change.action == ChangeKind::RolledBack,
            );
            self.post(Event {
                stack,
                about,
                warning,
                reason,
                message,
                time: change.time,
            });
        }
        *self.totals.entry(change.action).or_default() += 1;
        let alike = |other: &Change| other.action == change.action;
        if self.recent.iter().filter(|other| alike(other)).count() >= RECENT {
            self.recent
                .iter()
                .position(alike)
                .map(|oldest| self.recent.remove(oldest));
        }
        self.recent.push_back(change);
    }

    pub fn trouble(&mut self, stack: StackName, diagnostic: &Diagnostic, waiting: bool) {
        if waiting {
            return tracing::info!(stack = %stack, object = diagnostic.object, action = "waiting", "waiting: {diagnostic}");
        }
        tracing::warn!(stack = %stack, object = diagnostic.object, action = "failed", "{diagnostic}");
        self.post(Event {
            stack,
            about: None,
            warning: true,
            reason: "Fault",
            message: diagnostic.to_string(),
            time: Timestamp::now(),
        });
    }

    pub fn held(
        &self,
        Held {
            object,
            stack,
            reason,
            ..
        }: &Held,
    ) {
        tracing::warn!(stack = %stack, object = %object, action = "held", "{object} is no longer declared, and is held: {reason}");
    }

    pub fn take_events(&mut self) -> Option<Vec<Event>> {
        Some(std::mem::take(&mut self.events)).filter(|events| !events.is_empty())
    }

    /// Drops what exceeds the allowance.
    fn post(&mut self, event: Event) {
        let now = Instant::now();
        let rested_at = self.rested_at.max(now) + EVENT_REFILL;
        if rested_at <= now + EVENT_REFILL * EVENT_BURST && self.events.len() < EVENT_BURST as usize
        {
            self.rested_at = rested_at;
            self.events.push(event);
        }
    }
}
