//! What SCC admission posts for the loop and the status.

use std::sync::Arc;

use super::report::{Notice, Status};
use crate::stack::StackName;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct AdmissionPost {
    /// Its settings are not in effect yet.
    pub settling: bool,
    /// Meanwhile the loop writes no workload outside these namespaces.
    pub holds_pods_outside: Option<Arc<[String]>>,
    pub warnings: Vec<WorkloadWarning>,
}

/// A workload whose pods would be refused.
#[derive(Clone, Debug, PartialEq)]
pub struct WorkloadWarning {
    /// `None` if this daemon did not apply it.
    pub stack: Option<StackName>,
    pub notice: Notice,
}

impl AdmissionPost {
    /// Each goes to its stack, or to the notices if it has none.
    pub fn add_warnings_to(self, status: &mut Status) {
        for WorkloadWarning { stack, notice } in self.warnings {
            let mut stacks = status.stacks.iter_mut();
            match stacks.find(|it| Some(&it.name) == stack.as_ref()) {
                Some(stack) => stack.warnings.push(notice.diagnostic),
                None => status.notices.push(notice),
            }
        }
    }
}
