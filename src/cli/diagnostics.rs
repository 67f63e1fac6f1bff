//! Errors and warnings as a compiler would show them.

use super::output::{Screen, Tone, escape, width};
use crate::diagnostic::Diagnostic;

#[derive(Clone, Copy)]
pub enum Level {
    Skipped,
    Warning,
    Error,
}

pub fn describe(level: Level, diagnostics: &[Diagnostic], screen: Screen) -> String {
    let (tone, label) = match level {
        Level::Skipped => (Tone::Faint, "skipped"),
        Level::Warning => (Tone::Caution, "warning"),
        Level::Error => (Tone::Bad, "error"),
    };
    let entries = diagnostics.iter().map(|it| entry(tone, label, it, screen));
    entries.collect()
}

fn entry(tone: Tone, label: &str, diagnostic: &Diagnostic, screen: Screen) -> String {
    let mut text = String::new();
    if let Some(place) = diagnostic.place() {
        text += &format!("{}: ", screen.paint(Tone::Strong, &place));
    }
    text += &format!("{}: ", screen.paint(tone, label));
    if let Some(object) = &diagnostic.object {
        text += &format!("{}: ", escape(object));
    }
    text += &format!("{}\n", escape(&diagnostic.message));
    if let Some(snippet) = &diagnostic.snippet {
        let number = diagnostic
            .line
            .map(|line| line.to_string())
            .unwrap_or_default();
        text += &format!("{number:>6} | {}\n", escape(snippet));
        if let Some(indent) = diagnostic
            .column
            .and_then(|column| caret_indent(snippet, column))
        {
            let caret = screen.paint(tone, &format!("{:indent$}^", ""));
            text += &format!("{:6} | {caret}\n", "");
        }
    }
    if let Some(remedy) = &diagnostic.remedy {
        text += &format!("{:6} = {}\n", "", escape(remedy));
    }
    text
}

/// How far to indent the caret. `column` counts characters from 1. `None` if it lies beyond a snippet that was cut
/// short.
fn caret_indent(snippet: &str, column: u32) -> Option<usize> {
    let skipped = column.saturating_sub(1) as usize;
    let before: String = snippet.chars().take(skipped).collect();
    (before.chars().count() == skipped).then(|| width(&before))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_caret_stands_under_its_character_as_a_terminal_shows_the_line() {
        for (snippet, column, indent) in [
            ("a: b", 1, Some(0)),
            ("a: b", 5, Some(4)),
            ("a: b", 6, None),
            ("東京: b", 5, Some(6)),
            ("\ta: b", 2, Some(2)),
        ] {
            assert_eq!(caret_indent(snippet, column), indent, "{snippet:?}");
        }
    }
}
