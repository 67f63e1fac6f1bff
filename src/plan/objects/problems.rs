//! What is wrong with one object, in the words of the status.

use super::decision::decide;
use crate::diagnostic::Diagnostic;
use crate::object::ObjectId;
use crate::plan::table::{Entry, Progress, Wanted};
use crate::plan::view::View;
use crate::status::Problem;

/// Why it is not applied, unless it is or is about to be.
pub fn apply_problem(
    view: &View,
    id: &ObjectId,
    entry: &Entry,
    wanted: &Wanted,
) -> Option<Problem> {
    let decision = decide(view, id, entry, wanted);
    if matches!(decision.progress, Progress::Done | Progress::Due) {
        return None;
    }
    Some(Problem {
        waiting: decision.progress != Progress::Failed,
        next_try: decision.wake.map(|wake| view.agenda.now().wall_at(wake)),
        waits_for: (decision.progress == Progress::Gated).then(|| wanted.stack.clone()),
        ..object_error(view, entry, decision.why?.diagnostic(id, &wanted.object))
    })
}

pub fn object_error(view: &View, entry: &Entry, error: Diagnostic) -> Problem {
    Problem {
        diagnostic: with_short_path(view, error),
        waiting: false,
        since: entry.notable_since().unwrap_or(view.agenda.now().wall),
        next_try: None,
        waits_for: None,
    }
}

pub fn with_short_path(view: &View, diagnostic: Diagnostic) -> Diagnostic {
    let file = diagnostic
        .file
        .as_deref()
        .map(|file| short_path(view, file));
    Diagnostic { file, ..diagnostic }
}

/// A path as seen from its manifest directory.
pub fn short_path(view: &View, path: &str) -> String {
    let directory = view.desired.layers().directory_of(path);
    let inside = directory.and_then(|(_, directory)| path.strip_prefix(&*directory.root));
    match inside.map(|inside| inside.trim_start_matches('/')) {
        None | Some("") => path.into(),
        Some(inside) => inside.into(),
    }
}
