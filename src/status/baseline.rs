//! Judges a change of the box itself, to its config or its programs, by what worked before it.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep, timeout};

use super::handle::Handle;
use super::protocol::{Reply, Request};
use super::report::{ServiceState, StackState, StackStatus, Status};
use crate::object::Checksum;

/// The node's probe needs eight seconds to find that DNS is gone, so a shorter calm proves nothing.
const CALM: Duration = Duration::from_secs(12);
/// As long as a stack's revision gets by default.
pub const TRIAL_LIMIT: Duration = Duration::from_secs(300);
/// A service that has failed this often is not merely slow.
const FAILURES: u32 = 5;
const LOOK_EVERY: Duration = Duration::from_millis(500);

/// What worked at one moment. What did not is no fault of the change, which may even be its cure.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Baseline {
    was_running: bool,
    was_reachable: bool,
    ready_services: BTreeSet<String>,
    running_stacks: BTreeSet<String>,
    /// These have to stay ready too, unless the files change.
    ready_stacks: BTreeSet<String>,
    inputs: Checksum,
}

/// Something that worked, and does not now.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Regression {
    pub message: String,
    /// `None` if it is the box's own.
    pub stack: Option<String>,
}

impl Regression {
    pub fn of_box(message: impl Into<String>) -> Self {
        Self {
            message: message.into(),
            stack: None,
        }
    }
}

impl Baseline {
    pub fn of(status: &Status) -> Self {
        let stacks = |counts: fn(&&StackStatus) -> bool| {
            let stacks = status.stacks.iter().filter(counts);
            stacks.map(|stack| stack.name.to_string()).collect()
        };
        let services = status.services.iter();
        let ready = services.filter(|service| service.state == ServiceState::Ready);
        Self {
            was_running: status.running,
            was_reachable: status.apiserver.reachable,
            ready_services: ready.map(|service| service.name.clone()).collect(),
            running_stacks: stacks(|stack| stack.running),
            ready_stacks: stacks(|stack| stack.state == StackState::Ready),
            inputs: status.inputs,
        }
    }

    /// Passes once all that worked has worked again for a while. Fails if that does not happen in time, or as soon as
    /// a service that was ready keeps failing.
    pub async fn judge(&self, reconciler: &Handle) -> Result<(), Regression> {
        let deadline = Instant::now() + TRIAL_LIMIT;
        let (mut calm_since, mut first, mut restarts) = (Instant::now(), None, 0);
        loop {
            let regression = match timeout(TRIAL_LIMIT, reconciler.ask(Request::Status)).await {
                Ok(Reply::Status(status)) => {
                    let first = first.get_or_insert_with(|| status.clone());
                    self.refuse_crash_loop(first, &status)?;
                    // A crash between two looks shows only in the count.
                    let counts = status.services.iter().map(|service| service.restarts);
                    if std::mem::replace(&mut restarts, counts.sum()) != restarts {
                        calm_since = Instant::now();
                    }
                    self.regression(&status)
                }
                _ => Some(Regression::of_box("the loop does not answer")),
            };
            match regression {
                Some(regression) if Instant::now() >= deadline => return Err(regression),
                Some(_) => calm_since = Instant::now(),
                None if calm_since.elapsed() >= CALM => return Ok(()),
                None => {}
            }
            sleep(LOOK_EVERY).await;
        }
    }

    fn refuse_crash_loop(&self, first: &Status, now: &Status) -> Result<(), Regression> {
        for service in &now.services {
            let earlier = first.services.iter().find(|it| it.name == service.name);
            let allowed = earlier.map_or(0, |it| it.restarts) + FAILURES;
            if let Some(why) = &service.message
                && service.restarts >= allowed
                && self.ready_services.contains(&service.name)
            {
                return Err(Regression::of_box(format!("{} fails: {why}", service.name)));
            }
        }
        Ok(())
    }

    /// The worst one. A service or a stack that is no longer listed was turned off or removed.
    pub fn regression(&self, status: &Status) -> Option<Regression> {
        let mut services = status.services.iter();
        let down = services
            .find(|it| it.state != ServiceState::Ready && self.ready_services.contains(&it.name));
        if let Some(service) = down {
            return Some(Regression::of_box(match &service.message {
                Some(why) => format!("{} fails: {why}", service.name),
                None => format!("{} is not ready", service.name),
            }));
        }
        let has_stopped = (self.was_running && !status.running)
            || (self.was_reachable && !status.apiserver.reachable)
            || (!self.running_stacks.is_empty() && status.stacks.is_empty());
        let stack = status.stacks.iter().find(|it| self.is_worse(it, status));
        let stack = stack.map(|stack| stack.name.to_string());
        if stack.is_none() && !has_stopped {
            return None;
        }
        let mut causes = status.causes().into_iter();
        let cause = causes.find(|cause| stack.is_none() || cause.stack == stack);
        let stack = stack.or_else(|| cause.as_ref()?.stack.clone());
        let mut parts = Vec::from_iter(stack.iter().map(|stack| format!("stack {stack}")));
        parts.extend(cause.as_ref().and_then(|cause| cause.object.clone()));
        parts.push(cause.map_or("it does not run".into(), |cause| cause.message));
        let message = parts.join(": ");
        Some(Regression { message, stack })
    }

    fn is_worse(&self, stack: &StackStatus, status: &Status) -> bool {
        let has_failed = matches!(stack.state, StackState::Failed | StackState::RolledBack);
        let must_be_ready =
            self.inputs == status.inputs && self.ready_stacks.contains(&*stack.name);
        (self.running_stacks.contains(&*stack.name) && !stack.running)
            || (must_be_ready && has_failed)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn status(running: bool, dns: &str, stacks: Value) -> Status {
        from_value(json!({
            "running": running,
            "apiserver": {"reachable": true},
            "services": [{"name": "coredns", "state": dns}],
            "stacks": stacks,
        }))
        .unwrap()
    }

    #[test]
    fn only_what_worked_before_counts_against_a_change() {
        let shop = json!({"name": "shop", "state": "ready", "running": true});
        let broken = json!({"name": "lab", "state": "progressing"});
        let crashing =
            json!({"name": "shop", "unhealthy": [{"message": "exit code 3", "object": "Pod/a"}]});
        let unrendered = json!({"name": "shop", "state": "failed", "running": true, "errors": [{"message": "no such function"}]});
        let baseline = Baseline::of(&status(false, "ready", json!([shop, broken])));
        for (dns, stacks, expected) in [
            ("ready", json!([shop, broken]), None),
            ("ready", json!([broken]), None),
            ("ready", json!([]), Some("it does not run")),
            ("starting", json!([shop]), Some("coredns is not ready")),
            (
                "ready",
                json!([broken, crashing]),
                Some("stack shop: Pod/a: exit code 3"),
            ),
            (
                "ready",
                json!([unrendered]),
                Some("stack shop: no such function"),
            ),
        ] {
            let found = baseline.regression(&status(false, dns, stacks));
            assert_eq!(found.map(|it| it.message).as_deref(), expected);
        }
        let mut edited = status(false, "ready", json!([unrendered]));
        edited.inputs = Checksum::of("a bad commit");
        assert_eq!(baseline.regression(&edited), None);
    }
}
