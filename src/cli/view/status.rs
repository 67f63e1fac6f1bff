//! The status screen: the verdict, what is wrong, the stacks, and what happened last. Each part gets the lines
//! that those before it leave.

use std::collections::BTreeMap;

use super::page::{Cell, Page, count, plain, some_of};
use super::problems::Entry;
use super::trouble::{self, Freshness, short_revision, shorten_revision};
use crate::cli::output::Tone;
use crate::status::{Change, ChangeKind, ObjectStatus, StackState, StackStatus, Status, word};

/// The lines kept free of problems: the count of those left out, a gap, and the shortest table of stacks.
const SPARE_LINES: usize = 5;
/// The lines kept free of stacks that are ready, for the latest changes.
const CHANGE_LINES: usize = 5;

pub fn node(mut page: Page, status: &Status, freshness: Freshness) -> String {
    overview(&mut page, status, freshness);
    page.finish()
}

/// Shows a status that was narrowed to one stack.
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
    problems(page, &trouble::entries(page, status, freshness));
    page.gap();
    stacks(page, &status.stacks);
    page.gap();
    hand_edits(page, status);
    changes(page, &status.recent);
}

/// The first is always shown.
fn problems(page: &mut Page, entries: &[Entry]) {
    let Some((first, rest)) = entries.split_first() else {
        return;
    };
    first.write(page);
    let hidden = rest
        .iter()
        .skip_while(|entry| page.if_it_fits(SPARE_LINES, |page| entry.write(page)));
    let hidden: usize = hidden.map(|entry| entry.count).sum();
    if hidden > 0 {
        page.more(&format!(
            "and {} (trueup status --all)",
            count(hidden, "more problem")
        ));
    }
}

fn heading(page: &mut Page, status: &Status, freshness: Freshness) {
    let converged = if status.converged {
        "converged"
    } else {
        "not converged"
    };
    let verdict = if freshness == Freshness::Saved {
        (Tone::Bad, "NO DAEMON")
    } else if !status.converged && status.running {
        (Tone::Caution, "NOT CONVERGED, RUNNING")
    } else if !status.converged {
        (Tone::Bad, "NOT CONVERGED")
    } else if !status.healthy {
        (Tone::Caution, "CONVERGED, NOT HEALTHY")
    } else {
        (Tone::Good, "CONVERGED, HEALTHY")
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
        connection,
        plain(status.role.map(word).unwrap_or_default()),
    ]);
    let inputs = &status.inputs.hex()[..7];
    let (objects, stacks) = (
        count(status.objects, "object"),
        count(status.stacks.len(), "stack"),
    );
    page.line(
        Tone::Faint,
        &format!(
            "{objects} in {stacks}, inputs {inputs}, trueup {}",
            status.version
        ),
    );
    if page.shows_everything() {
        let checksum = &status.checksum.hex()[..7];
        page.line(Tone::Faint, &format!("checksum of the objects {checksum}"));
    }
    if let Some(backup) = &status.backup {
        let age = backup
            .time
            .map(|time| format!("last backup {} ago", page.age(time)));
        page.line(Tone::Faint, age.as_deref().unwrap_or("no backup yet"));
    }
    // Two lines at most.
    let most = if status.sources.len() > 2 { 1 } else { 2 };
    let (shown, hidden) = page.cut(&status.sources, most);
    for source in shown {
        let mut parts = vec![format!(
            "{} at {}",
            source.name,
            short_revision(source).unwrap_or("no revision")
        )];
        parts.extend(source.verified.then(|| "verified".into()));
        parts.extend(
            source
                .fetched_at
                .map(|time| format!("fetched {} ago", page.age(time))),
        );
        let earlier = source
            .in_force
            .as_ref()
            .filter(|_| source.in_force != source.revision);
        parts.extend(earlier.map(|it| format!("{} in force", shorten_revision(it))));
        page.spread(&[(Tone::Faint, parts.join(", "))]);
    }
    if hidden > 0 {
        page.line(
            Tone::Faint,
            &format!("and {} (--all)", count(hidden, "more source")),
        );
    }
}

fn stacks(page: &mut Page, stacks: &[StackStatus]) {
    let mut ordered: Vec<_> = stacks.iter().collect();
    ordered.sort_by_key(|stack| (rank(stack.state), stack.name.is_builtin()));
    let not_ready = stacks
        .iter()
        .filter(|it| it.state != StackState::Ready)
        .count();
    for shown in (0..=ordered.len().min(page.lines_left())).rev() {
        let spare = if shown > not_ready.max(3) {
            CHANGE_LINES
        } else {
            0
        };
        let write = |page: &mut Page| stack_table(page, &ordered, shown, not_ready);
        if page.if_it_fits(spare, write) {
            return;
        }
    }
}

/// A state's rank, in which lower is worse.
fn rank(state: StackState) -> u8 {
    match state {
        StackState::Failed => 0,
        StackState::RolledBack => 1,
        StackState::Waiting => 2,
        StackState::Paused => 3,
        StackState::Progressing => 4,
        StackState::Ready => 5,
    }
}

fn stack_table(page: &mut Page, ordered: &[&StackStatus], shown: usize, not_ready: usize) {
    if shown > 0 {
        let rows = ordered[..shown].iter().map(|it| row(page, it)).collect();
        page.table(["STACK", "STATE", "APPLIED", "HEALTH", "SINCE", ""], rows);
    }
    let hidden = ordered.len() - shown;
    let rest = count(hidden, "more stack");
    match not_ready.saturating_sub(shown) {
        _ if hidden == 0 => {}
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
    // The story of a rollback is told above.
    let note = match stack.rolled_back_from {
        Some(_) => format!("enforcing revision {}", stack.revision),
        None => stack.note.clone().unwrap_or_default(),
    };
    let health = format!("{}/{} ready", stack.ready, stack.with_health);
    [
        plain(&stack.name),
        (tone, word(stack.state)),
        plain(format!("{}/{}", stack.applied, stack.objects)),
        plain(if stack.with_health == 0 { "-" } else { &health }),
        plain(page.age(stack.since)),
        plain(note),
    ]
}

fn hand_edits(page: &mut Page, status: &Status) {
    let (shown, hidden) = page.cut(&status.hand_edits, 1);
    let most_fields = if page.shows_everything() {
        usize::MAX
    } else {
        2
    };
    for edit in shown {
        let fields = some_of(&edit.fields, most_fields);
        let mut text = format!("{} by {}: {fields}", edit.object, edit.manager);
        if hidden > 0 {
            text += &format!("; and {} (--all)", count(hidden, "more object"));
        }
        page.if_it_fits(0, |page| page.paragraph(Tone::Caution, "edited", &text));
    }
}

/// Shows the recent changes, newest first. On one screen: the last change of the files, the last repair and the last
/// deletions.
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
        let text = format!("{subject}, {} ago{cause}", page.age(change.time));
        page.if_it_fits(0, |page| page.paragraph(tone, &label, &text));
    }
}
