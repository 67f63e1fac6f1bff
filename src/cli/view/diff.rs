//! The plan, object by object and field by field.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use serde_json::Value;
use similar::algorithms::{Capture, Replace, myers};
use similar::{ChangeTag, DiffOp, group_diff_ops};

use super::page::{Page, count, plain};
use super::problems::{self, Entry};
use crate::cli::output::{Tone, width};
use crate::diff::{DiffAction, DiffReport, FieldDiff, ObjectDiff};
use crate::object::MASK;
use crate::status::word;

/// A longer change gives each value a line of its own.
const ONE_LINE: usize = 80;

/// The number of objects from which a label or annotation that changes alike in all of them is told once.
const MANY: usize = 3;

/// Whether a report is of a pass to come, or of two stored revisions.
#[derive(Clone, Copy)]
pub enum Tense {
    Planned,
    Past,
}

pub fn diff(mut page: Page, report: &DiffReport, tense: Tense) -> String {
    for stack in by_stack(report) {
        page.gap();
        page.line(Tone::Strong, &format!("== {}", stack[0].stack));
        let shared = shared_fields(&stack);
        for change in &stack {
            heading(&mut page, change);
            if let Some(message) = &change.message {
                page.more(message);
            }
            for own in &change.fields {
                if !shared.iter().any(|shared| shared.field == own) {
                    field(&mut page, own);
                }
            }
        }
        for alike in shared.chunk_by(|a, b| a.objects == b.objects) {
            page.line(
                Tone::Faint,
                &format!("in {} of these objects", alike[0].objects),
            );
            for shared in alike {
                field(&mut page, shared.field);
            }
        }
    }
    page.gap();
    errors(&mut page, report);
    for entry in problems::held(&page, &report.held) {
        entry.write(&mut page);
    }
    page.gap();
    page.line(Tone::Plain, &totals(report, tense));
    page.finish()
}

/// One line for each object, however long, so that it suits `grep`.
pub fn diff_summary(mut page: Page, report: &DiffReport) -> String {
    for change in by_stack(report).into_iter().flatten() {
        let mut notes = Vec::new();
        notes.extend(change.message.clone());
        if !change.fields.is_empty() {
            notes.push(count(change.fields.len(), "field"));
        }
        if change.restarts_pods {
            notes.push("restarts pods".into());
        }
        let mut line = format!("{:9} {}", word(change.action), change.object);
        if !notes.is_empty() {
            line += &format!("  ({})", notes.join(", "));
        }
        page.line(tone(change.action), &line);
    }
    for held in &report.held {
        page.line(Tone::Caution, &format!("{:9} {}", "held", held.object));
    }
    errors(&mut page, report);
    page.gap();
    page.line(Tone::Plain, &totals(report, Tense::Planned));
    page.finish()
}

fn by_stack(report: &DiffReport) -> Vec<Vec<&ObjectDiff>> {
    let mut changes: Vec<_> = report.changes.iter().collect();
    changes.sort_by_key(|change| &change.stack);
    let stacks = changes.chunk_by(|a, b| a.stack == b.stack);
    stacks.map(<[_]>::to_vec).collect()
}

struct SharedField<'a> {
    field: &'a FieldDiff,
    objects: usize,
}

/// A chart's upgrade changes its version in the labels of every object.
fn shared_fields<'a>(stack: &[&'a ObjectDiff]) -> Vec<SharedField<'a>> {
    let mut shared = BTreeMap::new();
    let fields = stack.iter().flat_map(|change| &change.fields);
    for field in fields.filter(|field| field.path.starts_with("metadata.")) {
        let key = serde_json::to_string(field).unwrap_or_default();
        let first = SharedField { field, objects: 0 };
        shared.entry(key).or_insert(first).objects += 1;
    }
    shared
        .into_values()
        .filter(|it| it.objects >= MANY)
        .collect()
}

fn errors(page: &mut Page, report: &DiffReport) {
    for diagnostic in &report.diagnostics {
        Entry::of_diagnostic(Tone::Bad, "failed", diagnostic).write(page);
    }
}

fn tone(action: DiffAction) -> Tone {
    match action {
        DiffAction::Create => Tone::Good,
        DiffAction::Change => Tone::Caution,
        DiffAction::Replace | DiffAction::Delete | DiffAction::Error => Tone::Bad,
    }
}

fn heading(page: &mut Page, change: &ObjectDiff) {
    let tone = tone(change.action);
    let restarts = if change.restarts_pods {
        "(restarts pods)"
    } else {
        ""
    };
    page.spread(&[
        (tone, format!("{:8}", word(change.action))),
        plain(&change.object),
        (tone, restarts.into()),
    ]);
}

fn field(
    page: &mut Page,
    FieldDiff {
        path,
        before,
        after,
    }: &FieldDiff,
) {
    let (sign, tone) = match (before, after) {
        (None, _) => ('+', Tone::Good),
        (_, None) => ('-', Tone::Bad),
        _ => ('~', Tone::Plain),
    };
    let values: Vec<_> = before.iter().chain(after).collect();
    let short = match values
        .iter()
        .map(|value| inline(value))
        .collect::<Option<Vec<_>>>()
    {
        Some(values) => format!("  {sign} {path}: {}", values.join(" -> ")),
        None => String::new(),
    };
    if (1..=ONE_LINE).contains(&width(&short)) {
        return page.line(tone, &short);
    }
    page.line(tone, &format!("  {sign} {path}:"));
    let [before, after] =
        [before, after].map(|value| value.as_ref().map(block).unwrap_or_default());
    let [before, after] =
        [&before, &after].map(|text| text.split_inclusive('\n').collect::<Vec<_>>());
    for (index, hunk) in hunks(&before, &after).iter().enumerate() {
        if index > 0 {
            page.line(Tone::Faint, "      ...");
        }
        for line in hunk
            .iter()
            .flat_map(|operation| operation.iter_changes(&before, &after))
        {
            let (sign, tone) = match line.tag() {
                ChangeTag::Insert => ('+', Tone::Good),
                ChangeTag::Delete => ('-', Tone::Bad),
                ChangeTag::Equal => (' ', Tone::Faint),
            };
            page.line(
                tone,
                &format!("      {sign} {}", line.value().trim_end_matches('\n')),
            );
        }
    }
}

/// Groups the changes into hunks. `TextDiff` would do the same, but it brings every algorithm into the binary.
fn hunks(before: &[&str], after: &[&str]) -> Vec<Vec<DiffOp>> {
    const CONTEXT_LINES: usize = 2;
    let deadline = Instant::now() + Duration::from_secs(1);
    let mut operations = Replace::new(Capture::new());
    let (old, new) = (0..before.len(), 0..after.len());
    let Ok(()) = myers::diff_deadline_raw(&mut operations, before, old, after, new, Some(deadline));
    group_diff_ops(operations.into_inner().into_ops(), CONTEXT_LINES)
}

/// A value on one line, as JSON, so that `"1"` and `1` differ. Text of several lines has no such form.
fn inline(value: &Value) -> Option<String> {
    match value.as_str() {
        Some(MASK) => Some(MASK.into()),
        Some(text) if text.trim_end().contains('\n') => None,
        _ => Some(value.to_string()),
    }
}

fn block(value: &Value) -> String {
    match value {
        Value::Array(items) if !items.is_empty() => {
            items.iter().map(|item| format!("{item}\n")).collect()
        }
        _ => inline(value).unwrap_or_else(|| value.as_str().unwrap_or_default().into()),
    }
}

fn totals(report: &DiffReport, tense: Tense) -> String {
    let [create, change, delete, nothing] = match tense {
        Tense::Planned => ["to create", "to change", "to delete", "Nothing to change."],
        Tense::Past => ["added", "changed", "removed", "The objects are the same."],
    };
    let number = |action| {
        report
            .changes
            .iter()
            .filter(|change| change.action == action)
            .count()
    };
    let totals = [
        (number(DiffAction::Create), create),
        (number(DiffAction::Change), change),
        (number(DiffAction::Replace), "to replace"),
        (number(DiffAction::Delete), delete),
        (report.held.len(), "held"),
        (
            number(DiffAction::Error) + report.diagnostics.len(),
            "failed",
        ),
    ];
    let parts: Vec<_> = totals
        .iter()
        .filter(|(n, _)| *n > 0)
        .map(|(n, what)| format!("{n} {what}"))
        .collect();
    if parts.is_empty() {
        nothing.into()
    } else {
        parts.join(", ")
    }
}
