//! Keeps repairs from wearing out the disk. Each copies the data, and a failing etcd is started every 30 s.

use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::bail;
use tokio::time::Instant;

/// After a failed repair, the next waits this many times as long as that one took.
const PAUSE_FACTOR: u32 = 20;

#[derive(Default)]
pub struct RepairAttempts(Mutex<LastRepair>);

#[derive(Default)]
enum LastRepair {
    #[default]
    None,
    /// The data was replaced, and etcd has not run since. Another repair would only set aside another copy.
    Unproven,
    Failed {
        error: String,
        retry_at: Instant,
    },
}

impl RepairAttempts {
    /// Runs `repair`, or fails at once if the last attempt speaks against it.
    pub async fn run(
        &self,
        symptom: &str,
        repair: impl Future<Output = anyhow::Result<()>>,
    ) -> anyhow::Result<()> {
        let start = Instant::now();
        match &*self.last() {
            LastRepair::Unproven => bail!("{symptom}"),
            LastRepair::Failed { error, retry_at } if start < *retry_at => bail!("{error}"),
            LastRepair::Failed { .. } | LastRepair::None => {}
        }
        let outcome = repair.await;
        *self.last() = match &outcome {
            Ok(()) => LastRepair::Unproven,
            Err(error) => {
                let retry_at = Instant::now() + start.elapsed() * PAUSE_FACTOR;
                LastRepair::Failed {
                    error: format!("{error:#}"),
                    retry_at,
                }
            }
        };
        outcome
    }

    pub fn etcd_has_started(&self) {
        *self.last() = LastRepair::None;
    }

    fn last(&self) -> MutexGuard<'_, LastRepair> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::time::sleep;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_failed_repair_waits_and_one_that_did_not_help_is_not_repeated() {
        let attempts = RepairAttempts::default();
        let working = || attempts.run("symptom", async { Ok(()) });
        let failing = async {
            sleep(Duration::from_secs(10)).await;
            bail!("no room")
        };
        attempts.run("symptom", failing).await.unwrap_err();
        sleep(Duration::from_secs(60)).await;
        assert_eq!(working().await.unwrap_err().to_string(), "no room");
        sleep(Duration::from_secs(600)).await;
        working().await.unwrap();
        assert_eq!(working().await.unwrap_err().to_string(), "symptom");
        attempts.etcd_has_started();
        working().await.unwrap();
    }
}
