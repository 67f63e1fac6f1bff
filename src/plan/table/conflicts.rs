//! The errors of objects that are declared twice and differently, by object and by stack.
//!
//! The stack that loses an object has no share to show that.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::diagnostic::Diagnostic;
use crate::object::ObjectId;
use crate::plan::agenda::Agenda;
use crate::stack::StackName;

type ErrorsByStack = BTreeMap<StackName, Vec<Diagnostic>>;

struct Conflict {
    /// The stack whose error stands for the whole conflict.
    foremost: StackName,
    errors: ErrorsByStack,
}

#[derive(Default)]
pub struct Conflicts {
    by_object: HashMap<ObjectId, Conflict>,
    by_stack: HashMap<StackName, BTreeSet<ObjectId>>,
}

impl Conflicts {
    /// Replaces the object's errors, and touches each stack that enters or leaves the conflict.
    pub fn set(
        &mut self,
        id: &ObjectId,
        errors: Vec<(StackName, Diagnostic)>,
        agenda: &mut Agenda,
    ) {
        let foremost = errors.first().map(|(stack, _)| stack.clone());
        let mut now = ErrorsByStack::new();
        for (stack, error) in errors {
            now.entry(stack).or_default().push(error);
        }
        let before = self.by_object.remove(id).map(|conflict| conflict.errors);
        let before = before.unwrap_or_default();
        for stack in before.keys().filter(|stack| !now.contains_key(*stack)) {
            self.leave(stack, id);
            agenda.touch_stack(stack);
        }
        for stack in now.keys().filter(|stack| !before.contains_key(*stack)) {
            let objects = self.by_stack.entry(stack.clone()).or_default();
            objects.insert(id.clone());
            agenda.touch_stack(stack);
        }
        if let Some(foremost) = foremost {
            self.by_object.insert(
                id.clone(),
                Conflict {
                    foremost,
                    errors: now,
                },
            );
        }
    }

    /// The first error that was set for the object.
    pub fn foremost(&self, id: &ObjectId) -> Option<(&StackName, &Diagnostic)> {
        let conflict = self.by_object.get(id)?;
        Some((
            &conflict.foremost,
            conflict.errors[&conflict.foremost].first()?,
        ))
    }

    pub fn involve(&self, stack: &str) -> bool {
        self.by_stack.contains_key(stack)
    }

    pub fn of_stack<'a>(
        &'a self,
        stack: &'a StackName,
    ) -> impl Iterator<Item = (&'a ObjectId, &'a Diagnostic)> {
        let objects = self.by_stack.get(stack).into_iter().flatten();
        objects.flat_map(move |id| {
            let errors = &self.by_object[id].errors[stack];
            errors.iter().map(move |error| (id, error))
        })
    }

    fn leave(&mut self, stack: &StackName, id: &ObjectId) {
        let Some(objects) = self.by_stack.get_mut(stack) else {
            return;
        };
        objects.remove(id);
        if objects.is_empty() {
            self.by_stack.remove(stack);
        }
    }
}
