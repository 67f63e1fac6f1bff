//! Tries to reach the apiserver, with backoff, reading the kubeconfig afresh each time.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::task::SingleTask;
use crate::client::{ApiError, Connection};
use crate::object::Checksum;
use crate::timing::doubling;
use crate::{cluster, panics};

const FIRST_RETRY: Duration = Duration::from_millis(100);
/// For about a minute, as long as an apiserver may take to start, it is tried every second.
const QUICK_RETRIES: u32 = 60;

/// A connection on which the apiserver has answered.
pub struct Contact {
    pub connection: Connection,
    /// The uid of `kube-system`, which tells one cluster from the next.
    pub cluster: String,
    pub kubeconfig: Option<Checksum>,
}

pub struct Connector {
    kubeconfig: PathBuf,
    /// The daemon's name, for the user agent.
    name: String,
    attempt: SingleTask<Result<Contact, ApiError>>,
    failures: u32,
    hurry: Arc<Notify>,
}

impl Connector {
    /// Starts the first attempt.
    pub fn start(kubeconfig: PathBuf, name: String) -> Self {
        let mut connector = Self {
            kubeconfig,
            name,
            attempt: SingleTask::idle(),
            failures: 0,
            hurry: Arc::default(),
        };
        connector.attempt_after(async {});
        connector
    }

    /// Starts again after a connection was lost.
    pub fn restart(&mut self) {
        self.failures = 0;
        self.attempt_after(sleep(FIRST_RETRY));
    }

    /// The result of the next attempt. After a failure another follows; after a success none does until
    /// [`Self::restart`]. Cancelling loses nothing.
    pub async fn next(&mut self) -> Result<Contact, ApiError> {
        let result = self.attempt.result().await;
        if let Err(error) = &result {
            self.retry(error);
        }
        result
    }

    /// Ends the wait before the next attempt, unless the server asked for it.
    pub fn hurry(&self) {
        self.hurry.notify_one();
    }

    /// `None` if the kubeconfig cannot be read.
    pub fn kubeconfig_checksum(&self) -> impl Future<Output = Option<Checksum>> + use<> {
        let path = self.kubeconfig.clone();
        panics::blocking(move || std::fs::read(path).ok().map(Checksum::of))
    }

    fn retry(&mut self, error: &ApiError) {
        let longest = Duration::from_secs(if self.failures < QUICK_RETRIES { 1 } else { 5 });
        let backoff = doubling(FIRST_RETRY, longest, self.failures);
        self.failures = self.failures.saturating_add(1);
        if error.retry_after().is_some() {
            return self.attempt_after(sleep(error.delay_at_least(backoff)));
        }
        let hurry = self.hurry.clone();
        self.attempt_after(async move {
            let _ = timeout(backoff, hurry.notified()).await;
        });
    }

    fn attempt_after(&mut self, pause: impl Future<Output = ()> + Send + 'static) {
        let checksum = self.kubeconfig_checksum();
        let path = self.kubeconfig.clone();
        let name = self.name.clone();
        self.attempt.start(async move {
            pause.await;
            // The checksum comes first, so that an edit between the two reads counts as a change.
            let kubeconfig = checksum.await;
            let connection = Connection::open(&path, &name).await?;
            let cluster = cluster::probe(&connection).await?;
            Ok(Contact {
                connection,
                cluster,
                kubeconfig,
            })
        });
    }
}
