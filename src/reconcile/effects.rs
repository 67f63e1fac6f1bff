//! Carries out what the planner asks for besides writes to objects.

use super::{Done, Engine};
use crate::plan::Effect;
use crate::store::File;

impl Engine {
    pub(super) fn carry_out_effects(&mut self) {
        for effect in self.planner.take_effects() {
            match effect {
                Effect::Watch { kind, version } => self.link.watch(kind, version),
                Effect::Unwatch(kind) => self.link.unwatch(&kind),
                Effect::WatchPods(wanted) => self.link.watch_pods(wanted),
                Effect::Rescan(started) => self
                    .inputs
                    .iter_mut()
                    .for_each(|inputs| inputs.rescan_for_pruning(started)),
                other => self.remember(other),
            }
        }
        if let Some(connection) = self
            .link
            .connection()
            .filter(|_| self.planner.may_write_now())
            && let Some(events) = self.journal.take_events()
        {
            let (connection, owner, node) = (
                connection.clone(),
                self.owner.clone(),
                self.journal.node.clone(),
            );
            self.tasks.spawn(async move {
                for event in events {
                    // An Event is a courtesy; the log and the status say the same.
                    let _ = event.post(&connection, &owner, &node).await;
                }
                Done::Nothing
            });
        }
    }

    /// A preview remembers and logs nothing.
    fn remember(&mut self, effect: Effect) {
        let Some(store) = &self.store else { return };
        self.unsaved.touch(self.planner.stack_count());
        match effect {
            Effect::Store {
                stack,
                number,
                revision,
                previous,
            } => store.add_revision(stack, number, revision, previous),
            Effect::MarkHealthy { stack, number } => store.mark_healthy(stack, number),
            Effect::Load { stack, number } => {
                let loading = store.load(stack.clone(), number);
                self.tasks
                    .spawn(async move { Done::Loaded(stack, number, loading.await) });
            }
            Effect::SaveHolds => store.save(
                File::Holds,
                serde_json::to_vec(self.planner.holds()).unwrap_or_default(),
            ),
            Effect::SaveRejected => store.save(
                File::Rejected,
                serde_json::to_vec(self.planner.rejected()).unwrap_or_default(),
            ),
            Effect::SaveBaselines => self.unsaved.baselines = true,
            Effect::Changed { change, subject } => self.journal.changed(change, subject),
            Effect::Trouble {
                stack,
                diagnostic,
                waiting,
            } => self.journal.trouble(stack, &diagnostic, waiting),
            Effect::Held(held) => self.journal.held(&held),
            Effect::Watch { .. }
            | Effect::Unwatch(_)
            | Effect::WatchPods(_)
            | Effect::Rescan(_) => {}
        }
    }
}
