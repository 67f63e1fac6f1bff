//! The loop as a service.

use std::sync::Arc;

use futures::future::BoxFuture;
use tokio::sync::Mutex;

use crate::reconcile::Reconciler;
use crate::supervise::Service;

const NAME: &str = "reconciler";

/// Ready once the first pass was tried.
pub fn service(reconciler: Reconciler) -> Service {
    let reconciler = Arc::new(Mutex::new(reconciler));
    Service::new(NAME, move |ready, stop| {
        let reconciler = reconciler.clone();
        async move {
            let mut reconciler = reconciler.lock().await;
            reconciler.run(move || ready.signal(), stop).await
        }
    })
}

/// Runs `pass` once at most, and drops it if the service is stopped first.
pub fn one_pass(pass: BoxFuture<'static, ()>) -> Service {
    let mut pass = Some(pass);
    Service::new(NAME, move |_, stop| {
        let pass = pass.take();
        async move {
            if let Some(pass) = pass {
                stop.run_until_cancelled(pass).await;
            }
            stop.cancelled().await;
            Ok(())
        }
    })
}
