//! Tells of each change once: in the log, in the status and as a Kubernetes Event.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::cluster::{EventType, KubeEvent};
use crate::diagnostic::Diagnostic;
use crate::plan::Reference;
use crate::stack::StackName;
use crate::status::{Change, ChangeKind, Held, Timestamp};

/// How many changes are kept for each action, so that a burst of creations does not push out the last deletion.
const RECENT: usize = 10;
const EVENT_BURST: u32 = 25;
const EVENT_REFILL: Duration = Duration::from_secs(10);

pub struct Journal {
    /// Oldest first.
    recent: Vec<Change>,
    totals: BTreeMap<ChangeKind, u64>,
    unposted: Vec<KubeEvent>,
    /// When a whole burst of Events will be allowed again.
    refilled_at: Instant,
}

impl Journal {
    /// `recent` is from the last run: what was deleted before a restart is still worth knowing.
    pub fn new(recent: Vec<Change>) -> Self {
        Self {
            recent,
            totals: BTreeMap::new(),
            unposted: Vec::new(),
            refilled_at: Instant::now(),
        }
    }

    pub fn recent(&self) -> &[Change] {
        &self.recent
    }

    pub fn totals(&self) -> &BTreeMap<ChangeKind, u64> {
        &self.totals
    }

    pub fn changed(&mut self, change: Change, about: Option<Reference>, now: Instant) {
        let (action, event) = match change.action {
            ChangeKind::Created => ("created", None),
            ChangeKind::Updated => ("updated", None),
            ChangeKind::Adopted => ("adopted", None),
            ChangeKind::Recreated => ("recreated", Some((EventType::Normal, "Recreated"))),
            ChangeKind::Repaired => ("repaired", Some((EventType::Normal, "Repaired"))),
            ChangeKind::Pruned => ("pruned", Some((EventType::Normal, "Pruned"))),
            ChangeKind::RolledBack => ("rolledBack", Some((EventType::Warning, "RolledBack"))),
        };
        let message = describe(&change, action);
        tracing::info!(stack = %change.stack, object = change.object, action, "{message}");
        if let Some((r#type, reason)) = event {
            let stack = change.stack.clone();
            self.post(
                KubeEvent {
                    stack,
                    about,
                    r#type,
                    reason,
                    message,
                    time: change.time,
                },
                now,
            );
        }
        *self.totals.entry(change.action).or_default() += 1;
        self.remember(change);
    }

    fn remember(&mut self, change: Change) {
        let is_alike = |other: &Change| other.action == change.action;
        if self.recent.iter().filter(|other| is_alike(other)).count() >= RECENT
            && let Some(oldest) = self.recent.iter().position(is_alike)
        {
            self.recent.remove(oldest);
        }
        self.recent.push(change);
    }

    pub fn failed(&mut self, stack: StackName, error: &Diagnostic, now: Instant) {
        tracing::warn!(stack = %stack, object = error.object, action = "failed", "{error}");
        let event = KubeEvent {
            stack,
            about: None,
            r#type: EventType::Warning,
            reason: "Fault",
            message: error.to_string(),
            time: Timestamp::now(),
        };
        self.post(event, now);
    }

    pub fn waiting(stack: &StackName, cause: &Diagnostic) {
        tracing::info!(stack = %stack, object = cause.object, action = "waiting", "waiting: {cause}");
    }

    pub fn held(held: &Held) {
        let Held {
            object,
            stack,
            reason,
            ..
        } = held;
        tracing::warn!(stack = %stack, object = %object, action = "held", "{object} is no longer declared, and is held: {reason}");
    }

    pub fn has_events(&self) -> bool {
        !self.unposted.is_empty()
    }

    pub fn take_events(&mut self) -> Vec<KubeEvent> {
        std::mem::take(&mut self.unposted)
    }

    /// Drops what exceeds the rate limit, or what piles up while the cluster cannot be written.
    fn post(&mut self, event: KubeEvent, now: Instant) {
        let refilled_at = self.refilled_at.max(now) + EVENT_REFILL;
        let is_within_rate = refilled_at <= now + EVENT_REFILL * EVENT_BURST;
        if is_within_rate && self.unposted.len() < EVENT_BURST as usize {
            self.refilled_at = refilled_at;
            self.unposted.push(event);
        }
    }
}

fn describe(change: &Change, action: &str) -> String {
    let cause = match &change.by {
        Some(manager) => Some(format!("changed by {manager}")),
        None => change.detail.clone(),
    };
    match (&change.object, cause) {
        (Some(object), Some(cause)) => format!("{action} {object}: {cause}"),
        (Some(object), None) => format!("{action} {object}"),
        (None, story) => format!("stack {} {}", change.stack, story.unwrap_or_default()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn change(action: ChangeKind, object: impl ToString) -> Change {
        Change {
            time: Timestamp(0),
            action,
            stack: "app".into(),
            object: Some(object.to_string()),
            by: None,
            detail: None,
        }
    }

    #[test]
    fn a_burst_of_creations_does_not_push_out_the_last_deletion() {
        let mut journal = Journal::new(vec![change(ChangeKind::Pruned, "old")]);
        for number in 1..=12 {
            journal.changed(change(ChangeKind::Created, number), None, Instant::now());
        }
        let objects: Vec<_> = journal
            .recent()
            .iter()
            .filter_map(|change| change.object.as_deref())
            .collect();
        assert_eq!(objects.join(" "), "old 3 4 5 6 7 8 9 10 11 12");
        assert_eq!(
            *journal.totals(),
            BTreeMap::from([(ChangeKind::Created, 12)])
        );
    }

    #[test]
    fn events_come_in_a_burst_of_25_and_then_one_every_ten_seconds() {
        let mut journal = Journal::new(Vec::new());
        let start = Instant::now();
        for (second, posted) in [(0, 25), (9, 0), (10, 1), (40, 3), (3600, 25)] {
            for number in 0..30 {
                journal.changed(
                    change(ChangeKind::Pruned, number),
                    None,
                    start + Duration::from_secs(second),
                );
            }
            assert_eq!(journal.take_events().len(), posted, "at {second} s");
        }
    }
}
