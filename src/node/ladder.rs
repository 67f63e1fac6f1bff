//! What becomes of a program that will not start.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::Mutex;

use super::round::Round;
use crate::panics::blocking;
use crate::supervise::StartError;

/// This many early exits in a row call a program's scratch into doubt.
const FAILURES_TO_DOUBT: u32 = 3;
const EARLY: Duration = Duration::from_secs(20);

/// A program runs, but cannot use its files.
#[derive(Debug, thiserror::Error)]
#[error("it cannot use its files: {0}")]
pub struct Unusable(pub String);

/// What a program that will not start climbs: it is restarted, its scratch is dropped, and its failure is reported.
#[derive(Clone)]
pub struct Ladder {
    /// Gives whether it did. Blocks.
    drop_scratch: fn(&Round) -> anyhow::Result<bool>,
    rung: Arc<Mutex<Rung>>,
}

#[derive(Clone, Copy)]
enum Rung {
    Restarts(u32),
    Dropped,
}

impl Ladder {
    pub fn new(drop_scratch: fn(&Round) -> anyhow::Result<bool>) -> Self {
        Self {
            drop_scratch,
            rung: Arc::new(Mutex::new(Rung::Restarts(0))),
        }
    }

    /// Takes the failure of an attempt that `began` then.
    pub async fn climb(&self, round: Arc<Round>, began: Instant, error: &anyhow::Error) {
        let mut rung = self.rung.lock().await;
        let hung = matches!(error.downcast_ref(), Some(StartError::NotReady { .. }));
        // One that was killed, or never ran, says nothing of its files.
        let gave_up = matches!(error.downcast_ref(), Some(StartError::Exited { .. }))
            || error.is::<Unusable>();
        let failures = match *rung {
            _ if !hung && began.elapsed() > EARLY => 0,
            Rung::Restarts(earlier) if hung || gave_up => earlier + 1,
            _ => return,
        };
        *rung = Rung::Restarts(failures);
        if failures >= FAILURES_TO_DOUBT {
            let drop_scratch = self.drop_scratch;
            match blocking(move || drop_scratch(&round)).await {
                Ok(true) => *rung = Rung::Dropped,
                Ok(false) => {}
                Err(error) => tracing::warn!("{error:#}"),
            }
        }
    }
}
