//! The `.trueupignore` files that bear on a folder.

use std::sync::Arc;

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::observer::Observer;
use crate::diagnostic::Diagnostic;
use crate::object::text;
use crate::render::names::{IGNORE, below, join};
use crate::render::{Listing, PathKind, ReadFailure, is_blank, lists};
use crate::sources::local::guard::had_content::emptied;

struct IgnoreFile {
    folder: String,
    patterns: Gitignore,
}

/// Outer folders come before those inside them, whose rules win.
#[derive(Clone, Default)]
pub struct Ignores(Vec<Arc<IgnoreFile>>);

impl Ignores {
    /// Takes in the folder's ignore file, if it has one. One that cannot be read, or was emptied, is an error,
    /// since going on would apply what it excludes.
    pub fn enter(
        &mut self,
        folder: &str,
        listing: &Listing,
        observer: &mut Observer,
    ) -> Result<(), ReadFailure> {
        let path = join(folder, IGNORE);
        if !lists(listing, IGNORE)? {
            // A directory whose disk is not mounted yet lists nothing at all.
            if !listing.is_empty() {
                observer.had_content().forget(&path);
            }
            return Ok(());
        }
        let bytes = observer.load(&path)?.bytes;
        if !is_blank(&bytes) {
            observer.had_content().note_file(&path);
        } else if observer.had_content().file_had_content(&path) {
            return Err(emptied(&path).into());
        }
        let text = text::decode(bytes).map_err(|error| error.in_file(&path))?;
        self.0.push(Arc::new(IgnoreFile {
            folder: folder.to_owned(),
            patterns: parse(folder, &path, &text)?,
        }));
        Ok(())
    }

    /// Drops the rules from `folder` and below, before it is read again.
    pub fn leave(&mut self, folder: &str) {
        self.0.retain(|file| below(&file.folder, folder).is_none());
    }

    pub fn cover(&self, path: &str, kind: &PathKind) -> bool {
        let is_folder = matches!(kind, PathKind::Folder { .. });
        let innermost_first = self.0.iter().rev();
        for file in innermost_first.filter(|file| below(path, &file.folder).is_some()) {
            let verdict = file.patterns.matched(path, is_folder);
            if !verdict.is_none() {
                return verdict.is_ignore();
            }
        }
        false
    }
}

fn parse(folder: &str, path: &str, text: &str) -> Result<Gitignore, Diagnostic> {
    let invalid = |error: ignore::Error| {
        Diagnostic::new(error.to_string()).with_remedy("correct the pattern")
    };
    let mut builder = GitignoreBuilder::new(folder);
    for (line, pattern) in (1..).zip(text.lines()) {
        builder
            .add_line(None, pattern)
            .map_err(|error| invalid(error).at_line(path, line))?;
    }
    builder
        .build()
        .map_err(|error| invalid(error).in_file(path))
}
