//! Asks whether a source can be fetched, for the trial of a change that might cut the box off.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use super::fetchers::fetch_once;
use crate::config::Config;
use crate::panics::blocking;
use crate::transfer::{Cancellation, Failure};

const TRIES: u32 = 3;
const BETWEEN_TRIES: Duration = Duration::from_secs(1);

/// Dropping the future ends the fetch.
pub async fn fetch(config: &Arc<Config>, source: &str) -> Result<(), Failure> {
    struct CancelOnDrop(Cancellation);
    impl Drop for CancelOnDrop {
        fn drop(&mut self) {
            self.0.cancel();
        }
    }
    let source = config.source(source).cloned();
    let source = source.ok_or_else(|| Failure::refused("the config has no such source"))?;
    let guard = CancelOnDrop(Cancellation::default());
    let (config, cancellation) = (config.clone(), guard.0.clone());
    blocking(move || fetch_once(config, source, cancellation)).await
}

/// Works as [`fetch`], and tries again after a failure that may be the link's.
pub async fn fetch_patiently(config: &Arc<Config>, source: &str) -> Result<(), Failure> {
    for _ in 1..TRIES {
        match fetch(config, source).await {
            Err(failure) if !failure.is_refusal() => sleep(BETWEEN_TRIES).await,
            outcome => return outcome,
        }
    }
    fetch(config, source).await
}
