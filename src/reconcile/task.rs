//! Tasks that end with their owner, and whose panics reach it.

use std::time::{Duration, Instant};

use tokio::task::{JoinError, JoinSet};
use tokio_util::task::AbortOnDropHandle;

use super::images::Needs;
use crate::object::Checksum;
use crate::panics;
use crate::plan::{Action, Outcome};
use crate::stack::{Revision, StackName};
use crate::status::Change;

/// With actions under way and no answer for this long, the apiserver is asked whether it is still there.
const STALL: Duration = Duration::from_secs(5);

/// Work of which at most one instance runs at a time.
pub struct SingleTask<T>(Option<AbortOnDropHandle<T>>);

impl<T: Send + 'static> SingleTask<T> {
    pub fn idle() -> Self {
        Self(None)
    }

    /// Does nothing until the result of the last one has been taken.
    pub fn start(&mut self, work: impl Future<Output = T> + Send + 'static) {
        if self.0.is_none() {
            self.0 = Some(AbortOnDropHandle::new(tokio::spawn(work)));
        }
    }

    /// Never ends while idle. Cancelling loses nothing.
    pub async fn result(&mut self) -> T {
        let Some(task) = &mut self.0 else {
            return std::future::pending().await;
        };
        let result = task.await;
        self.0 = None;
        passing_on_panic(result)
    }
}

pub enum TaskResult {
    Acted(Box<Action>, Outcome),
    Loaded {
        stack: StackName,
        number: u32,
        revision: Option<Revision>,
    },
    /// What the request with this id has been found to need.
    ImageNeeds(StackName, Checksum, Needs),
    /// Such as a reply to a command, which the planner need not hear of.
    Changed(Box<Change>),
    Nothing,
}

/// The engine's tasks. Unlike a session's, they outlive a lost connection: the planner expects an answer to each.
pub struct EngineTasks {
    running: JoinSet<TaskResult>,
    /// When an action last began or ended.
    last_activity: Instant,
}

impl EngineTasks {
    pub fn new() -> Self {
        Self {
            running: JoinSet::new(),
            last_activity: Instant::now(),
        }
    }

    pub fn spawn(&mut self, work: impl Future<Output = TaskResult> + Send + 'static) {
        self.running.spawn(work);
    }

    /// `None` at once if no task is running. Cancelling loses nothing.
    pub async fn next(&mut self) -> Option<TaskResult> {
        self.running.join_next().await.map(passing_on_panic)
    }

    pub fn try_next(&mut self) -> Option<TaskResult> {
        self.running.try_join_next().map(passing_on_panic)
    }

    pub fn stalls_at(&self) -> Instant {
        self.last_activity + STALL
    }

    pub fn put_off_stall(&mut self) {
        self.last_activity = Instant::now();
    }
}

/// The result of a task that nobody aborts, so that an error is a panic.
fn passing_on_panic<T>(result: Result<T, JoinError>) -> T {
    result.unwrap_or_else(|_| panics::pass_on())
}
