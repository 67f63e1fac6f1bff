//! Tasks that end with their owner, and whose panics reach it.

use tokio::task::{AbortHandle, JoinSet};

use crate::panics;

#[derive(Default)]
pub struct Tasks(JoinSet<()>);

/// Dropping it ends the task.
pub struct Task(AbortHandle);

impl Tasks {
    pub fn spawn(&mut self, work: impl Future<Output = ()> + Send + 'static) -> Task {
        Task(self.0.spawn(work))
    }

    /// Never returns, and unwinds when a task does: a watch that died unnoticed would hide all drift.
    pub async fn pass_on_panics<Never>(&mut self) -> Never {
        while let Some(ended) = self.0.join_next().await {
            if ended.is_err_and(|error| error.is_panic()) {
                panics::pass_on();
            }
        }
        std::future::pending().await
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}
