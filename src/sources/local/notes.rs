//! What a directory says of itself, besides its stacks: its variables and its revision.

use super::filled::emptied;
use super::observer::Observer;
use crate::object::{Diagnostic, SourceRevision, text};
use crate::render::names::{REVISION, VARS, join};
use crate::render::{Listing, ReadFailure, VariablesFile, is_blank, lists};
use crate::sources::order::InSource;

const LONGEST_REVISION: usize = 200;

/// `None` if the directory has none. `listing` is empty for one that cannot be listed.
pub fn read_variables(
    directory: &str,
    listing: &Listing,
    is_in_snapshot: bool,
    observer: &mut Observer,
) -> Option<Result<VariablesFile, ReadFailure>> {
    let path = join(directory, VARS);
    match lists(listing, VARS) {
        Ok(true) => Some(load_variables(&path, observer)),
        Ok(false) if listing.is_empty() && !is_in_snapshot => {
            let was_there = observer.filled().file_had_content(&path);
            was_there.then(|| Err(lost_with_directory(&path).into()))
        }
        Ok(false) => {
            observer.filled().forget(&path);
            None
        }
        Err(failure) => Some(Err(failure)),
    }
}

fn load_variables(path: &str, observer: &mut Observer) -> Result<VariablesFile, ReadFailure> {
    let file = observer.load(path)?;
    if !is_blank(&file.bytes) {
        observer.filled().note_file(path);
    } else if observer.filled().file_had_content(path) {
        return Err(emptied(path).into());
    }
    Ok(VariablesFile::new(path, file))
}

fn lost_with_directory(path: &str) -> Diagnostic {
    Diagnostic::new(
        "its variables are unknown, since its directory is missing, empty or unreadable",
    )
    .in_file(path)
    .with_remedy("restore or mount it; to drop the variables, leave only a comment in the file")
}

/// The first line of a plain directory's `_revision`.
pub fn read_revision(
    directory: &str,
    listing: &Listing,
    observer: &mut Observer,
) -> Option<SourceRevision> {
    if !lists(listing, REVISION).ok()? {
        return None;
    }
    let file = observer.load(&join(directory, REVISION)).ok()?;
    let text = text::decode(file.bytes).ok()?;
    let line = text.trim().lines().next()?.trim();
    let shown = line.chars().filter(|c| !c.is_control());
    Some(SourceRevision {
        name: directory.to_owned(),
        revision: Some(shown.take(LONGEST_REVISION).collect()),
        ..SourceRevision::default()
    })
}

/// Fails if the source has no snapshot to read.
pub fn snapshot_revision(source: &InSource) -> Result<SourceRevision, Diagnostic> {
    if let Some(error) = &source.error {
        return Err(error.clone());
    }
    let name = source.name.clone();
    match source.snapshots.current() {
        Ok(Some(about)) => Ok(SourceRevision {
            name,
            verified: about.mark.is_some(),
            revision: Some(about.revision),
            fetched_at: Some(about.fetched_at),
        }),
        Ok(None) => Err(
            Diagnostic::new(format!("source {name} has not been fetched yet")).with_remedy(
                "`trueup run` and `trueup apply` fetch it, and the status says if that fails",
            ),
        ),
        Err(error) => Err(Diagnostic::new(format!("source {name}: {error}"))
            .with_remedy("fetch it again with `trueup sync --now`")),
    }
}
