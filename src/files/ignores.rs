//! The `.trueupignore` files that bear on a folder.

use std::sync::Arc;

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::filled::{emptied, is_blank};
use super::names::{IGNORE, below, join};
use super::observer::{Kind, Listing, Observer};
use super::read::Unread;
use crate::object::{Diagnostic, text};

/// Outer folders come before those inside them, whose rules win.
#[derive(Clone, Default)]
pub struct Ignores(Vec<Arc<(String, Gitignore)>>);

impl Ignores {
    /// Takes in the folder's ignore file, if it has one. One that cannot be read, or was emptied, is an error,
    /// since going on would apply what it excludes.
    pub fn enter(
        &mut self,
        folder: &str,
        listing: &Listing,
        observer: &mut Observer,
    ) -> Result<(), Unread> {
        let path = join(folder, IGNORE);
        match listing.iter().find(|(name, _)| name == IGNORE) {
            None | Some((_, Kind::Masked | Kind::Absent)) => {
                // A directory whose disk is not mounted yet lists nothing at all.
                if !listing.is_empty() {
                    observer.filled().forget(&path);
                }
                return Ok(());
            }
            Some((_, Kind::Broken(diagnostic))) => return Err((**diagnostic).clone().into()),
            Some(_) => {}
        }
        let bytes = observer.load(&path)?.bytes;
        if observer.filled().note(&path, is_blank(&bytes)) {
            return Err(emptied(&path).into());
        }
        let text = text::decode(bytes).map_err(|diagnostic| diagnostic.in_file(&path))?;
        let invalid = |error: ignore::Error| {
            Diagnostic::new(error.to_string())
                .in_file(&path)
                .with_remedy("correct the pattern")
        };
        let mut builder = GitignoreBuilder::new(folder);
        for (line, pattern) in (1..).zip(text.lines()) {
            let placed = |error| Diagnostic {
                line: Some(line),
                column: Some(1),
                ..invalid(error)
            };
            builder.add_line(None, pattern).map_err(placed)?;
        }
        self.0.push(Arc::new((
            folder.to_owned(),
            builder.build().map_err(invalid)?,
        )));
        Ok(())
    }

    /// Drops the rules from `folder` and below, before it is read again.
    pub fn leave(&mut self, folder: &str) {
        self.0.retain(|rules| below(&rules.0, folder).is_none());
    }

    pub fn cover(&self, path: &str, kind: &Kind) -> bool {
        let is_folder = matches!(kind, Kind::Folder { .. });
        let verdicts = self
            .0
            .iter()
            .rev()
            .filter(|rules| below(path, &rules.0).is_some());
        verdicts
            .map(|rules| rules.1.matched(path, is_folder))
            .find(|found| !found.is_none())
            .is_some_and(|found| found.is_ignore())
    }
}
