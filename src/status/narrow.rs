//! The status of one stack.

use super::report::{ObjectStatus, StackState, StackStatus, Status};

impl Status {
    /// Keeps only what concerns `stack`, and gives that stack's verdict in place of the node's.
    /// `objects` are the stack's own, as far as they are known.
    pub fn narrowed_to(mut self, stack: &str, objects: &[ObjectStatus]) -> Self {
        self.stacks.retain(|it| &*it.name == stack);
        self.held.retain(|held| &*held.stack == stack);
        self.pending.retain(|pending| &*pending.stack == stack);
        self.hand_edits.retain(|edit| &*edit.stack == stack);
        self.recent.retain(|change| &*change.stack == stack);
        self.objects = self.stacks.iter().map(|it| it.objects).sum();

        let is_settled = |object: &ObjectStatus| object.converged || object.state == "unwanted";
        let converged_by_itself = self.apiserver.reachable
            && objects.iter().all(is_settled)
            && self.stacks.iter().all(StackStatus::is_converged);
        self.converged = self.converged || converged_by_itself;
        self.healthy = self.converged && self.stacks.iter().all(|it| it.ready == it.with_health);
        self
    }

    pub fn has_stack(&self, name: &str) -> bool {
        self.stacks.iter().any(|stack| &*stack.name == name)
    }
}

impl StackStatus {
    /// Its files were accepted, and all of their objects are applied.
    fn is_converged(&self) -> bool {
        let is_unblocked = matches!(
            self.state,
            StackState::Ready | StackState::Progressing | StackState::Paused
        );
        is_unblocked && self.errors.is_empty() && self.revision > 0 && self.applied == self.objects
    }
}
