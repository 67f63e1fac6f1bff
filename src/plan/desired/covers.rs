//! Which stacks an upper directory masks or replaces, now and as last seen.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use crate::stack::StackName;

#[derive(Default)]
pub struct Covers {
    /// The path of each stack's mask or replacement.
    present: BTreeMap<StackName, Arc<str>>,
    /// Stacks whose cover has ended. That settled the fate of its objects, which need no second wait.
    lifted: HashSet<StackName>,
}

impl Covers {
    pub fn set(&mut self, stack: StackName, path: Option<Arc<str>>) {
        match path {
            Some(path) => {
                self.lifted.remove(&stack);
                self.present.insert(stack, path);
            }
            None => {
                self.present.remove(&stack);
            }
        }
    }

    pub fn present(&self) -> &BTreeMap<StackName, Arc<str>> {
        &self.present
    }

    pub fn lift(&mut self, stack: StackName) {
        self.lifted.insert(stack);
    }

    pub fn was_lifted(&self, stack: &str) -> bool {
        self.lifted.contains(stack)
    }
}
