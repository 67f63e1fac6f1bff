//! Annotates the namespaces that have no ranges.

use std::collections::HashMap;
use std::convert::Infallible;
use std::time::Duration;

use anyhow::Context;
use serde_json::json;
use tokio::sync::watch;
use tokio::time::sleep;

use super::block::Block;
use super::ledger::Ledger;
use super::used::UsedBlocks;
use crate::admission::saved::SavedFile;
use crate::admission::scc::{MCS, SUPPLEMENTAL_GROUPS, UID_RANGE};
use crate::admission::setup::Setup;
use crate::admission::view::{Namespace, View};
use crate::client::{ApiError, Call, encode};
use crate::config::Enforcement;
use crate::diagnostic::Diagnostic;
use crate::status::Role;
use crate::timing::doubling;

/// A manager other than the loop's, so that applying a Namespace again leaves these annotations alone.
const FIELD_MANAGER: &str = "trueup-scc-ranges";
/// A lost race for the ledger is fixed by the next try.
const WORTH_REPORTING: u32 = 3;

struct Allocator<'a> {
    view: &'a View,
    saved: &'a SavedFile,
    /// What the ledger is known to hold.
    recorded: UsedBlocks,
    /// The blocks given out, by the namespace's uid. A patch that lost a race is tried again with the same block.
    assigned: HashMap<String, Assignment>,
}

struct Assignment {
    block: Block,
    /// The `resourceVersion` that was patched. The watch shows that one until it catches up.
    patched: Option<String>,
}

/// Writes only while `enforce` is in force. A standby acts only for a pod that waits, as when no daemon leads.
pub async fn allocate(
    setup: &Setup,
    view: &View,
    saved: &SavedFile,
    mut in_force: watch::Receiver<Enforcement>,
) -> Infallible {
    let mut allocator = Allocator {
        view,
        saved,
        recorded: UsedBlocks::default(),
        assigned: HashMap::new(),
    };
    let mut namespaces = view.namespaces();
    let mut is_wanted = false;
    let mut failures = 0;
    loop {
        let role = setup.role();
        let is_enforcing = *in_force.borrow_and_update() == Enforcement::Enforce;
        namespaces.mark_unchanged();
        let outcome = if is_enforcing && (is_wanted || role == Some(Role::Leader)) {
            is_wanted = false;
            allocator.annotate_all().await
        } else {
            Ok(())
        };
        match outcome {
            Ok(()) => {
                failures = 0;
                setup.reporter.range_error(None);
            }
            Err(error) => {
                failures += 1;
                if failures >= WORTH_REPORTING {
                    let message = format!("a namespace cannot get its range of ids: {error:#}");
                    setup.reporter.range_error(Some(Diagnostic::new(message)));
                }
            }
        }
        let retry = doubling(Duration::from_millis(20), Duration::from_secs(30), failures);
        tokio::select! {
            Ok(()) = in_force.changed() => {}
            Ok(()) = namespaces.changed() => {}
            () = setup.role_differs_from(role) => {}
            () = view.ranges_wanted.notified() => is_wanted = true,
            () = sleep(retry), if failures > 0 => is_wanted = true,
        }
    }
}

impl Allocator<'_> {
    async fn annotate_all(&mut self) -> anyhow::Result<()> {
        let mut used = self.recorded.clone();
        let lacking = self.survey(&mut used);
        let is_new = |namespace: &&Namespace| !self.assigned.contains_key(&namespace.uid);
        let new: Vec<_> = lacking.iter().filter(is_new).collect();
        if !new.is_empty() || used != self.recorded {
            self.record(used, &new).await?;
        }
        // One namespace that a policy protects must not hold up the others.
        let mut outcome = Ok(());
        for namespace in &lacking {
            let annotated = self.annotate(namespace).await;
            outcome = outcome.and(annotated.with_context(|| namespace.name.clone()));
        }
        outcome
    }

    /// Adds the blocks that namespaces hold to `used`, and returns those that hold none.
    fn survey(&mut self, used: &mut UsedBlocks) -> Vec<Namespace> {
        let namespaces = self.view.namespaces();
        let namespaces = namespaces.borrow();
        let all = || namespaces.iter().flat_map(|all| all.values());
        used.extend(all().flat_map(|namespace| Block::touched_by(&namespace.annotations)));
        let still_there = |it: &Namespace| self.assigned.remove_entry(&it.uid);
        self.assigned = all().filter_map(still_there).collect();
        all().filter(|it| it.lacks_ranges()).cloned().collect()
    }

    async fn record(&mut self, mut used: UsedBlocks, new: &[&Namespace]) -> anyhow::Result<()> {
        let connection = &self.view.connection;
        let ledger = Ledger::read(connection).await?;
        used.merge(&ledger.used);
        used.merge(&self.saved.get().await.used_blocks.into());
        let blocks: Option<Vec<_>> = new.iter().map(|_| used.take()).collect();
        let blocks = blocks.context("all blocks have been used")?;
        if used != ledger.used {
            ledger.replace(connection, &used).await?;
        }
        self.saved
            .edit(|it| it.used_blocks = used.clone().into())
            .await;
        self.recorded = used;
        for (namespace, block) in new.iter().zip(blocks) {
            let assignment = Assignment {
                block,
                patched: None,
            };
            self.assigned.insert(namespace.uid.clone(), assignment);
        }
        Ok(())
    }

    /// Writes a namespace's ranges. The patch is guarded by `resourceVersion`, so it never overwrites ranges that
    /// someone has set meanwhile.
    async fn annotate(&mut self, namespace: &Namespace) -> Result<(), ApiError> {
        let version = Some(&namespace.resource_version);
        let assignment = self.assigned.get_mut(&namespace.uid);
        let Some(assignment) = assignment.filter(|it| it.patched.as_ref() != version) else {
            return Ok(());
        };
        let block = assignment.block;
        let preset = &namespace.annotations;
        let mut annotations = json!({UID_RANGE: block.ids()});
        if preset.supplemental_groups.is_none() {
            annotations[SUPPLEMENTAL_GROUPS] = block.ids().into();
        }
        if preset.mcs.is_none() {
            annotations[MCS] = block.level().into();
        }
        let patch = json!({"metadata": {"resourceVersion": version, "annotations": annotations}});
        let name = encode(&namespace.name);
        let path = format!("/api/v1/namespaces/{name}?fieldManager={FIELD_MANAGER}");
        let call = Call::merge_patch(path, &patch).metadata_only();
        match self.view.connection.send(call).await {
            // If it has changed or gone, the watch is about to say so.
            Err(error) if !matches!(error.code(), Some(404 | 409)) => return Err(error),
            _ => assignment.patched = version.cloned(),
        }
        Ok(())
    }
}
