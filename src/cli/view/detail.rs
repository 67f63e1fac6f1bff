//! One object, one stack's history, and the outcome of `prune`.

use super::page::{Page, plain, some_of};
use super::problems::{self, Concerns, Entry};
use crate::cli::output::Tone;
use crate::status::{Held, ObjectStatus, RevisionStatus, word};

pub fn object(mut page: Page, object: &ObjectStatus) -> String {
    let tone = if object.converged {
        Tone::Good
    } else {
        Tone::Bad
    };
    page.spread(&[
        (Tone::Strong, object.object.clone()),
        (tone, word(object.state).to_uppercase()),
    ]);
    page.gap();
    let line = object
        .line
        .map(|line| format!(":{line}"))
        .unwrap_or_default();
    let changed = object
        .last_change
        .map(|time| format!("{} ago, at {time}", page.age(time)));
    let drifted = object.last_drift.as_ref().map(|drift| {
        let by = drift
            .by
            .as_ref()
            .map(|by| format!(", by {by}"))
            .unwrap_or_default();
        format!(
            "{} ago, at {}: {}{by}",
            page.age(drift.time),
            drift.time,
            drift.what
        )
    });
    for (label, text) in [
        ("stack", object.stack.to_string()),
        ("file", format!("{}{line}", object.file)),
        (
            "health",
            object
                .health
                .clone()
                .unwrap_or_else(|| "it reports none".into()),
        ),
        ("changed", changed.unwrap_or_else(|| "not on record".into())),
        ("drifted", drifted.unwrap_or_else(|| "not on record".into())),
    ] {
        page.paragraph(Tone::Faint, label, &text);
    }
    for source in object.reachable_from.iter().flatten() {
        page.paragraph(Tone::Faint, "open to", source);
    }
    page.gap();
    if let Some(problem) = &object.problem {
        let concerns = if object.converged {
            Concerns::Health
        } else {
            Concerns::Convergence
        };
        Entry::of_problems(&page, &[problem], concerns).write(&mut page);
    }
    for entry in problems::held(&page, object.held.as_slice()) {
        entry.write(&mut page);
    }
    for edit in &object.hand_edits {
        page.paragraph(
            Tone::Caution,
            "edited",
            &format!("by {}: {}", edit.manager, edit.fields.join(", ")),
        );
    }
    page.finish()
}

pub fn history(mut page: Page, revisions: &[RevisionStatus]) -> String {
    let row = |revision: &RevisionStatus| {
        let labels = [
            (revision.enforced, "enforced"),
            (revision.healthy, "was healthy"),
            (revision.rejected, "rejected"),
        ];
        let labels: Vec<_> = labels
            .iter()
            .filter(|(holds, _)| *holds)
            .map(|(_, label)| *label)
            .collect();
        let lists = [
            ("added", &revision.added),
            ("changed", &revision.changed),
            ("removed", &revision.removed),
        ];
        let changes = lists.iter().filter(|(_, names)| !names.is_empty());
        let changes: Vec<_> = changes
            .map(|(verb, names)| format!("{verb} {}", some_of(names, 3)))
            .collect();
        [
            (
                if revision.enforced {
                    Tone::Strong
                } else {
                    Tone::Plain
                },
                revision.revision.to_string(),
            ),
            plain(revision.time),
            plain(format!("{} ago", page.age(revision.time))),
            plain(revision.objects),
            plain(labels.join(", ")),
            plain(changes.join("; ")),
        ]
    };
    let rows = revisions.iter().map(row).collect();
    page.table(["REVISION", "TIME", "", "OBJECTS", "", ""], rows);
    page.finish()
}

pub fn pruned(mut page: Page, deleted: &[String], released: &[String], held: &[Held]) -> String {
    for object in deleted {
        page.paragraph(Tone::Bad, "deleted", object);
    }
    for name in released {
        page.paragraph(
            Tone::Plain,
            "released",
            &format!("{name}: the lower directory takes over"),
        );
    }
    page.gap();
    for entry in problems::held(&page, held) {
        entry.write(&mut page);
    }
    if deleted.is_empty() && released.is_empty() && held.is_empty() {
        page.line(Tone::Plain, "No deletion is held.");
    }
    page.finish()
}
