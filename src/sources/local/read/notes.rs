//! What a directory says of itself, besides its stacks: its variables and its revision.

use super::observer::Observer;
use crate::diagnostic::Diagnostic;
use crate::object::text;
use crate::render::names::{REVISION, VARS, join};
use crate::render::{Listing, ReadFailure, VariablesFile, is_blank, lists};
use crate::sources::local::guard::had_content::{HadContent, emptied};
use crate::sources::order::InSource;
use crate::stack::SourceRevision;

const LONGEST_REVISION: usize = 200;

/// `None` if the directory has none.
pub fn read_variables(
    directory: &str,
    listing: &Listing,
    observer: &mut Observer,
) -> Option<Result<VariablesFile, ReadFailure>> {
    let path = join(directory, VARS);
    match lists(listing, VARS) {
        Ok(true) => Some(load_variables(&path, observer)),
        Ok(false) => {
            observer.had_content().forget(&path);
            None
        }
        Err(failure) => Some(Err(failure)),
    }
}

fn load_variables(path: &str, observer: &mut Observer) -> Result<VariablesFile, ReadFailure> {
    let file = observer.load(path)?;
    if is_blank(&file.bytes) && observer.had_content().file_had_content(path) {
        return Err(emptied(path).into());
    }
    let variables = VariablesFile::new(path, file);
    match &variables {
        // Nothing is lost with a file of comments, so its directory may go.
        VariablesFile::Read(read) if read.names().next().is_none() => {
            observer.had_content().forget(path)
        }
        _ => observer.had_content().note_file(path),
    }
    Ok(variables)
}

/// The variables' error for a directory that is away for this reason. `None` if it had no variables.
pub fn lost_variables(
    directory: &str,
    why: &str,
    had_content: &HadContent,
) -> Option<Result<VariablesFile, ReadFailure>> {
    let path = join(directory, VARS);
    if !had_content.file_had_content(&path) {
        return None;
    }
    let error = Diagnostic::new(format!("its variables are unknown, since {why}"))
        .in_file(&*path)
        .with_remedy(
            "restore the directory, or correct the config; to drop the variables, leave only a comment in the file",
        );
    Some(Err(error.into()))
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
pub fn snapshot_revision(
    source: &InSource,
    observer: &mut Observer,
) -> Result<SourceRevision, Diagnostic> {
    if let Some(error) = &source.error {
        return Err(error.clone());
    }
    let about = observer.audits().open(source)?;
    Ok(SourceRevision {
        name: source.name.clone(),
        verified: about.keys == Some(source.keys()),
        revision: Some(about.revision),
        fetched_at: Some(about.fetched_at),
    })
}
