//! What a pass would do.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;

use super::report::DiffReport;
use crate::config::Config;
use crate::reconcile::{self, PlannedChange, Previewed};
use crate::{panics, sources, store};

/// Needs an apiserver but no daemon, and changes nothing.
pub async fn against_cluster(config: Config, stack: Option<&str>) -> anyhow::Result<DiffReport> {
    let config = Arc::new(config);
    let kubeconfig = config.cluster_kubeconfig();
    anyhow::ensure!(
        !config.embedded() || kubeconfig.try_exists().unwrap_or(true),
        "there is no apiserver to ask: no control plane has run in {}; start `trueup run`, or use --kubeconfig",
        config.state_dir.display()
    );
    let mut preview = reconcile::preview(config.clone(), kubeconfig, stack).await?;
    if flag_formerly_decrypted(&mut preview.changes, config.state_dir.clone()).await {
        // The encrypted files of that time are gone, so nothing tells their values from the rest.
        return Ok(DiffReport::new(preview, None));
    }
    let is_decrypted = |change: &Previewed| change.sensitive && !change.object.kind().is_secret();
    if !preview.changes.iter().any(is_decrypted) {
        return Ok(DiffReport::new(preview, None));
    }
    let private = panics::blocking(move || sources::private_inputs(&config)).await;
    let decrypted = private.is_complete.then_some(&private.decrypted);
    Ok(DiffReport::new(preview, decrypted))
}

/// When a stack stops using SOPS, its live objects still hold what was decrypted. Returns whether there are any.
async fn flag_formerly_decrypted(changes: &mut [Previewed], state_dir: PathBuf) -> bool {
    let shows_live_values = |change: &&mut Previewed| {
        !change.sensitive
            && matches!(
                change.diff,
                PlannedChange::Change { .. } | PlannedChange::Replace { .. }
            )
    };
    let shown: Vec<_> = changes.iter_mut().filter(shows_live_values).collect();
    if shown.is_empty() {
        return false;
    }
    let stacks = shown.iter().map(|change| change.stack.clone()).collect();
    let stored = panics::blocking(move || store::recent_revisions(&state_dir, &stacks)).await;
    // A record may lack the note that an object was decrypted, and these still tell. Not every user can read them.
    let stored = stored.unwrap_or_default();
    let objects = stored.iter().flat_map(|revision| &revision.objects);
    let decrypted: HashSet<_> = objects
        .filter(|object| object.sensitive)
        .map(|object| (object.kind(), object.declared.name()))
        .collect();
    let mut has_any = false;
    for change in shown {
        change.sensitive = change.was_decrypted
            || decrypted.contains(&(change.object.kind(), change.object.name()));
        has_any |= change.sensitive;
    }
    has_any
}
