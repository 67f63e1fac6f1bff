//! What a pass would do.

use std::sync::Arc;

use super::report::DiffReport;
use crate::config::Config;
use crate::reconcile::{self, Previewed};
use crate::{panics, sources};

/// Needs an apiserver but no daemon, and changes nothing.
pub async fn against_cluster(config: Config, stack: Option<&str>) -> anyhow::Result<DiffReport> {
    let config = Arc::new(config);
    let kubeconfig = config.cluster_kubeconfig();
    anyhow::ensure!(
        !config.embedded() || kubeconfig.try_exists().unwrap_or(true),
        "there is no apiserver to ask: no control plane has run in {}; start `trueup run`, or use --kubeconfig",
        config.state_dir.display()
    );
    let preview = reconcile::preview(config.clone(), kubeconfig, stack).await?;
    let was_decrypted = |change: &Previewed| change.sensitive && !change.object.kind().is_secret();
    if !preview.changes.iter().any(was_decrypted) {
        return Ok(DiffReport::new(preview, None));
    }
    let private = panics::blocking(move || sources::private_inputs(&config)).await;
    let decrypted = private.is_complete.then_some(&private.decrypted);
    Ok(DiffReport::new(preview, decrypted))
}
