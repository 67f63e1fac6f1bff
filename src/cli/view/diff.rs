//! The plan, object by object and field by field.

use std::time::Duration;

use serde_json::Value;
use similar::{ChangeTag, TextDiff};

use super::page::{Page, plain};
use super::problems;
use crate::cli::diff_report::{DiffAction, DiffReport, FieldDiff, ObjectDiff};
use crate::cli::output::{Tone, width};
use crate::object::MASK;
use crate::status::word;

/// A longer change gives each value a line of its own.
const ONE_LINE: usize = 80;

pub fn diff(mut page: Page, report: &DiffReport) -> String {
    let mut changes: Vec<_> = report.changes.iter().collect();
    changes.sort_by_key(|change| &change.stack);
    for stack in changes.chunk_by(|a, b| a.stack == b.stack) {
        page.gap();
        page.line(Tone::Strong, &format!("== {}", stack[0].stack));
        for change in stack {
            object(&mut page, change);
        }
    }
    page.gap();
    for diagnostic in &report.diagnostics {
        problems::diagnostic(&mut page, Tone::Bad, "failed", diagnostic, "");
    }
    problems::held(&mut page, &report.held);
    page.gap();
    page.line(Tone::Plain, &totals(report));
    page.finish()
}

fn object(page: &mut Page, change: &ObjectDiff) {
    let tone = match change.action {
        DiffAction::Create => Tone::Good,
        DiffAction::Change => Tone::Caution,
        DiffAction::Replace | DiffAction::Delete | DiffAction::Error => Tone::Bad,
    };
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
    if let Some(message) = &change.message {
        page.more(message);
    }
    for it in &change.fields {
        field(page, it);
    }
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
    let lines = TextDiff::configure()
        .timeout(Duration::from_secs(1))
        .diff_lines(&before, &after);
    for (index, hunk) in lines.grouped_ops(2).iter().enumerate() {
        if index > 0 {
            page.line(Tone::Faint, "      ...");
        }
        for line in hunk
            .iter()
            .flat_map(|operation| lines.iter_changes(operation))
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

/// As JSON, so that `"1"` and `1` differ. Text of several lines has no such form.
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

fn totals(report: &DiffReport) -> String {
    let number = |action| {
        report
            .changes
            .iter()
            .filter(|change| change.action == action)
            .count()
    };
    let totals = [
        (number(DiffAction::Create), "to create"),
        (number(DiffAction::Change), "to change"),
        (number(DiffAction::Replace), "to replace"),
        (number(DiffAction::Delete), "to delete"),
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
        "Nothing to change.".into()
    } else {
        parts.join(", ")
    }
}
