//! Keeps a stack of a source inside its snapshot. Else a signed commit could take in unsigned bytes, or this node's
//! keys. The snapshot's links were checked when it was unpacked, so only the paths that its files name are left.

use std::fs;

use crate::diagnostic::Diagnostic;
use crate::render::names::below;
use crate::render::{FileContent, PathFilter, PathKind, ReadFailure, StackFiles, WalkEntry};

pub struct ConfinedFiles<'a> {
    files: &'a mut dyn StackFiles,
    /// The snapshot, by its link and by its real path.
    allowed: Vec<String>,
    /// The one file from outside: the chart that was fetched for the stack.
    chart: Option<&'a str>,
    stack: &'a str,
}

impl<'a> ConfinedFiles<'a> {
    pub fn new(
        files: &'a mut dyn StackFiles,
        link: &str,
        stack: &'a str,
        chart: Option<&'a str>,
    ) -> Self {
        let real = fs::canonicalize(link).unwrap_or_else(|_| link.into());
        Self {
            files,
            allowed: vec![link.to_owned(), real.to_string_lossy().into_owned()],
            chart,
            stack,
        }
    }

    fn check(&self, path: &str) -> Result<(), Diagnostic> {
        let is_inside = self.allowed.iter().any(|root| below(path, root).is_some());
        if is_inside || self.chart == Some(path) {
            Ok(())
        } else {
            Err(self.leads_out(path))
        }
    }

    fn leads_out(&self, named: &str) -> Diagnostic {
        Diagnostic::new(format!("the path {named} leads out of the source"))
            .in_file(self.stack)
            .with_remedy("put the file in the source, and name it by a relative path")
    }
}

impl StackFiles for ConfinedFiles<'_> {
    fn track(&mut self, start: &str, way: &str, path: &str) -> PathKind {
        let is_absolute = way.starts_with('/') && self.chart != Some(way);
        if is_absolute || self.check(path).is_err() {
            return PathKind::Broken(Box::new(self.leads_out(way)));
        }
        self.files.track(start, way, path)
    }

    fn load(&mut self, path: &str) -> Result<FileContent, ReadFailure> {
        self.check(path)?;
        self.files.load(path)
    }

    fn real_path(&mut self, folder: &str) -> Result<String, ReadFailure> {
        self.check(folder)?;
        self.files.real_path(folder)
    }

    fn walk(&mut self, folder: &str, is_left_out: PathFilter) -> Vec<(String, WalkEntry)> {
        match self.check(folder) {
            Ok(()) => self.files.walk(folder, is_left_out),
            Err(error) => vec![(folder.to_owned(), WalkEntry::Unreadable(error.into()))],
        }
    }

    fn is_confined(&self) -> bool {
        true
    }
}
