//! Which stacks an upper directory masks or replaces, now and as last seen.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use crate::object::StackName;

/// The path of each stack's mask or replacement.
pub type CoverPaths = BTreeMap<StackName, Arc<str>>;

#[derive(Default)]
pub struct Covers {
    present: CoverPaths,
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

    pub fn present(&self) -> &CoverPaths {
        &self.present
    }

    pub fn lift(&mut self, stack: StackName) {
        self.lifted.insert(stack);
    }

    pub fn was_lifted(&self, stack: &str) -> bool {
        self.lifted.contains(stack)
    }
}
