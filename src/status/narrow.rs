//! The status of one stack.

use super::report::{ObjectState, ObjectStatus, StackState, StackStatus, Status};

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

        let is_settled =
            |object: &ObjectStatus| object.converged || object.state == ObjectState::Unwanted;
        let converged_by_itself = self.apiserver.reachable
            && objects.iter().all(is_settled)
            && self.stacks.iter().all(StackStatus::is_converged);
        self.converged = self.converged || converged_by_itself;
        self.healthy = self.converged && self.stacks.iter().all(|it| it.ready == it.with_health);
        self.running = self.apiserver.reachable && self.stacks.iter().all(|it| it.running);
        self.with_worst_problem()
    }

    pub fn has_stack(&self, name: &str) -> bool {
        self.stacks.iter().any(|stack| &*stack.name == name)
    }
}

impl StackStatus {
    /// Whether the stack's files were accepted, and all of their objects are applied.
    fn is_converged(&self) -> bool {
        let is_unblocked = matches!(
            self.state,
            StackState::Ready | StackState::Progressing | StackState::Paused
        );
        is_unblocked && self.errors.is_empty() && self.revision > 0 && self.applied == self.objects
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    /// The verdict on `shop`, on a node that another stack keeps from converging.
    fn verdict(differences: Value, object_state: &str, reachable: bool) -> (bool, bool) {
        let mut shop =
            json!({"name": "shop", "state": "ready", "revision": 1, "objects": 2, "applied": 2});
        for (key, value) in differences.as_object().unwrap() {
            shop[key] = value.clone();
        }
        let stacks = json!([shop, {"name": "other", "state": "failed", "objects": 5}]);
        let node: Status =
            from_value(json!({"apiserver": {"reachable": reachable}, "stacks": stacks})).unwrap();
        let object = json!({"state": object_state, "converged": object_state == "applied"});
        let narrowed = node.narrowed_to("shop", &[from_value(object).unwrap()]);
        assert_eq!((narrowed.stacks.len(), narrowed.objects), (1, 2));
        (narrowed.converged, narrowed.healthy)
    }

    #[test]
    fn a_stack_is_judged_by_its_own_objects_and_errors() {
        for (differences, object_state, expected) in [
            (json!({}), "applied", (true, true)),
            (json!({}), "unwanted", (true, true)),
            (json!({}), "waiting", (false, false)),
            (
                json!({"state": "progressing", "withHealth": 1}),
                "applied",
                (true, false),
            ),
            (json!({"state": "paused"}), "applied", (true, true)),
            (json!({"state": "rolledBack"}), "applied", (false, false)),
            (
                json!({"errors": [{"message": "bad"}]}),
                "applied",
                (false, false),
            ),
            (json!({"revision": 0}), "applied", (false, false)),
            (json!({"applied": 1}), "applied", (false, false)),
        ] {
            let case = format!("{differences}, {object_state}");
            assert_eq!(verdict(differences, object_state, true), expected, "{case}");
        }
        assert_eq!(verdict(json!({}), "applied", false), (false, false));
    }
}
