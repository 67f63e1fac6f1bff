//! What a file, a job or a whole stack gave.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use super::variables::Variables;
use crate::diagnostic::Diagnostic;
use crate::object::Object;
use crate::stack::Release;

#[derive(Clone, Default)]
pub struct Rendered {
    pub objects: Vec<Arc<Object>>,
    pub errors: Vec<Diagnostic>,
    pub warnings: Vec<Diagnostic>,
    /// The indexes of the entries of `exclude` that matched.
    pub excluded: BTreeSet<usize>,
    /// The variables of a decrypted `_vars.yaml`, which has no objects.
    pub variables: Option<Box<Variables>>,
    /// The release, if this is a chart's output.
    pub release: Option<Arc<Release>>,
}

impl Rendered {
    pub fn failed(errors: Vec<Diagnostic>) -> Self {
        Self {
            errors,
            ..Self::default()
        }
    }

    pub fn has_only_objects(&self) -> bool {
        self.errors.is_empty() && self.warnings.is_empty() && self.excluded.is_empty()
    }

    pub fn add(&mut self, other: &Self) {
        self.objects.extend_from_slice(&other.objects);
        self.errors.extend_from_slice(&other.errors);
        self.warnings.extend_from_slice(&other.warnings);
        self.excluded.extend(&other.excluded);
        self.release = other.release.clone().or(self.release.take());
    }

    /// Takes over the `Arc` of each old object that did not change, since the planner skips those by address.
    pub fn reuse(&mut self, old: &[Arc<Object>]) {
        let old: HashMap<_, _> = old
            .iter()
            .map(|object| ((object.checksum.short(), &object.declared), object))
            .collect();
        for object in &mut self.objects {
            let candidate = old.get(&(object.checksum.short(), &object.declared));
            let unchanged = candidate.filter(|old| {
                old.checksum == object.checksum
                    && old.origin == object.origin
                    && old.decrypted == object.decrypted
            });
            if let Some(unchanged) = unchanged.map(|old| Arc::clone(old)) {
                *object = unchanged;
            }
        }
    }

    /// Drops the line numbers of a program's output, whose lines are in no file, and may hold any of its values.
    pub fn without_lines(mut self) -> Self {
        for object in self.objects.iter_mut().filter_map(Arc::get_mut) {
            object.origin.line = 0;
        }
        for diagnostic in self.errors.iter_mut().chain(&mut self.warnings) {
            diagnostic.line = None;
            diagnostic.column = None;
            diagnostic.snippet = None;
        }
        self
    }
}
