//! The token invalidator as a service.

use std::sync::Arc;

use tokio::sync::watch;

use crate::config::Config;
use crate::supervise::{Ready, Service};
use crate::token_invalidator;

/// It follows the config by itself. The status shows it only while it is enabled.
pub fn service(config: watch::Receiver<Arc<Config>>) -> Service {
    Service::new("token-invalidator", move |ready, stop| {
        let config = config.clone();
        async move {
            tokio::select! {
                ended = token_invalidator::run(config.clone(), || {}, stop) => ended,
                ended = show_while_enabled(config, ready) => ended,
            }
        }
    })
}

async fn show_while_enabled(
    mut config: watch::Receiver<Arc<Config>>,
    ready: Ready,
) -> anyhow::Result<()> {
    loop {
        let enabled = config
            .borrow_and_update()
            .components
            .token_invalidator
            .enabled;
        if enabled {
            ready.signal();
        } else {
            ready.turned_off();
        }
        config.changed().await?;
    }
}
