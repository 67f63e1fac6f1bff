//! The status screen: the verdict, the stacks, what is wrong, and what happened last.

use std::collections::BTreeMap;

use super::page::{Cell, Page, count, plain, some_of};
use super::problems;
use crate::cli::output::Tone;
use crate::status::{Change, ChangeKind, ObjectStatus, StackState, StackStatus, Status, word};

const STACK_ROWS: usize = 8;

/// Where a status comes from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Freshness {
    Live,
    /// No daemon runs, and this is what the last one saved.
    Saved,
}

pub fn node(mut page: Page, status: &Status, freshness: Freshness) -> String {
    overview(&mut page, status, freshness);
    page.finish()
}

/// For a status that was narrowed to one stack.
pub fn stack(
    mut page: Page,
    status: &Status,
    freshness: Freshness,
    objects: &[ObjectStatus],
) -> String {
    overview(&mut page, status, freshness);
    let row = |object: &ObjectStatus| {
        let tone = if object.converged {
            Tone::Plain
        } else {
            Tone::Caution
        };
        let health = object.health.as_deref().unwrap_or("-");
        [
            plain(&object.object),
            (tone, word(object.state)),
            plain(health),
        ]
    };
    if !objects.is_empty() {
        page.gap();
        page.table(
            ["OBJECT", "STATE", "HEALTH"],
            objects.iter().map(row).collect(),
        );
    }
    page.finish()
}

fn overview(page: &mut Page, status: &Status, freshness: Freshness) {
    heading(page, status, freshness);
    page.gap();
    stacks(page, &status.stacks);
    page.gap();
    if freshness == Freshness::Live {
        problems::outages(page, status);
    }
    problems::all(page, status);
    page.gap();
    hand_edits(page, status);
    changes(page, &status.recent);
}

fn heading(page: &mut Page, status: &Status, freshness: Freshness) {
    let converged = if status.converged {
        "converged"
    } else {
        "not converged"
    };
    let verdict = if freshness == Freshness::Saved {
        (Tone::Bad, "NO DAEMON")
    } else if !status.converged {
        (Tone::Bad, "NOT CONVERGED")
    } else if !status.healthy {
        (Tone::Caution, "CONVERGED, NOT HEALTHY")
    } else {
        (Tone::Good, "CONVERGED")
    };
    let connection = match freshness {
        Freshness::Saved => (
            Tone::Caution,
            format!("{converged} when saved {} ago", page.age(status.time)),
        ),
        Freshness::Live if status.apiserver.reachable => plain("apiserver ready"),
        Freshness::Live => (Tone::Bad, "apiserver down".into()),
    };
    page.spread(&[
        (Tone::Strong, status.node.clone()),
        (verdict.0, verdict.1.into()),
        plain(format!("files {}", &status.checksum.hex()[..7])),
        connection,
        plain(status.role.map(word).unwrap_or_default()),
    ]);
    let (objects, stacks) = (
        count(status.objects, "object"),
        count(status.stacks.len(), "stack"),
    );
    page.line(
        Tone::Faint,
        &format!("{objects} in {stacks}, trueup {}", status.version),
    );
}

fn stacks(page: &mut Page, stacks: &[StackStatus]) {
    let mut ordered: Vec<_> = stacks.iter().collect();
    ordered.sort_by_key(|stack| (problems::rank(stack.state), stack.name.is_builtin()));
    let not_ready = ordered
        .iter()
        .filter(|stack| stack.state != StackState::Ready)
        .count();
    // Ready stacks give way when there are errors to show.
    let has_errors = stacks.iter().any(|stack| !stack.errors.is_empty());
    let (shown, hidden) = page.cut(
        &ordered,
        if has_errors {
            not_ready.min(STACK_ROWS)
        } else {
            STACK_ROWS
        },
    );
    if !shown.is_empty() {
        let rows = shown.iter().map(|stack| row(page, stack)).collect();
        page.table(["STACK", "STATE", "APPLIED", "HEALTH", "SINCE", ""], rows);
    }
    if hidden == 0 {
        return;
    }
    let rest = count(hidden, "more stack");
    match not_ready.saturating_sub(shown.len()) {
        0 if hidden == 1 => page.line(Tone::Faint, &format!("{rest} is ready (--all)")),
        0 => page.line(Tone::Faint, &format!("{rest} are ready (--all)")),
        unready => page.line(
            Tone::Caution,
            &format!("{rest}, {unready} not ready (--all)"),
        ),
    }
}

fn row(page: &Page, stack: &StackStatus) -> [Cell; 6] {
    let tone = match stack.state {
        StackState::Ready => Tone::Good,
        StackState::Failed | StackState::RolledBack => Tone::Bad,
        _ => Tone::Caution,
    };
    let health = format!("{}/{} ready", stack.ready, stack.with_health);
    [
        plain(&stack.name),
        (tone, word(stack.state)),
        plain(format!("{}/{}", stack.applied, stack.objects)),
        plain(if stack.with_health == 0 { "-" } else { &health }),
        plain(page.age(stack.since)),
        plain(stack.note.as_deref().unwrap_or_default()),
    ]
}

fn hand_edits(page: &mut Page, status: &Status) {
    let (shown, hidden) = page.cut(&status.hand_edits, 2);
    for edit in shown {
        let fields = some_of(
            &edit.fields,
            if page.shows_everything() {
                usize::MAX
            } else {
                2
            },
        );
        page.paragraph(
            Tone::Caution,
            "edited",
            &format!("{} by {}: {fields}", edit.object, edit.manager),
        );
    }
    problems::left_out(page, hidden, "more hand edit");
}

/// Newest first. On one screen: the last change of the files, the last repair and the last deletions.
fn changes(page: &mut Page, recent: &[Change]) {
    let mut rows_left = BTreeMap::new();
    for change in recent.iter().rev() {
        let (group, rows, tone) = match change.action {
            ChangeKind::Repaired | ChangeKind::RolledBack => (change.action, 1, Tone::Caution),
            ChangeKind::Pruned => (change.action, 2, Tone::Caution),
            _ => (ChangeKind::Updated, 1, Tone::Faint),
        };
        if !page.shows_everything() {
            let left = rows_left.entry(group).or_insert(rows);
            if *left == 0 {
                continue;
            }
            *left -= 1;
        }
        let subject = change.object.as_deref().unwrap_or(&change.stack);
        let cause = match (&change.detail, &change.by) {
            (Some(detail), Some(by)) => format!(": {detail}, by {by}"),
            (Some(detail), None) => format!(": {detail}"),
            (None, Some(by)) => format!(": changed by {by}"),
            (None, None) => String::new(),
        };
        let label = if change.action == ChangeKind::RolledBack {
            "rollback".into()
        } else {
            word(change.action)
        };
        page.paragraph(
            tone,
            &label,
            &format!("{subject}, {} ago{cause}", page.age(change.time)),
        );
    }
}
