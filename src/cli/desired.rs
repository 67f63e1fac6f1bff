//! The desired set with no cluster, and its errors as a compiler would show them.

use super::output::{Screen, Tone, escape, width};
use crate::config::Config;
use crate::object::Diagnostic;
use crate::plan::{self, Resolved};
use crate::sources::{self, ClusterUse};

pub fn read(config: &Config) -> Resolved {
    let mut resolved = plan::resolve(sources::read_once(config, ClusterUse::Offline));
    // A default directory is often absent, but one named by hand is more likely a typo.
    let any_exists = config
        .directories
        .iter()
        .any(|directory| directory.exists());
    if config.directories_overridden || !any_exists {
        for directory in &config.directories {
            if directory.symlink_metadata().is_err() {
                let warning = Diagnostic::new("this directory does not exist").in_file(directory);
                resolved.warnings.push(warning);
            }
        }
    }
    resolved
}

/// Those of the chosen stacks, and those of whole directories, where any stack might lie.
pub fn errors(resolved: &Resolved, is_chosen: impl Fn(&str) -> bool) -> Vec<&Diagnostic> {
    let mut errors = Vec::new();
    for (stack, error) in &resolved.diagnostics {
        if stack.is_empty() || is_chosen(stack) {
            errors.push(error);
        }
    }
    errors.dedup();
    errors
}

pub fn describe(errors: &[&Diagnostic], warnings: &[Diagnostic], screen: Screen) -> String {
    let mut text = String::new();
    for warning in warnings {
        text += &entry(Tone::Caution, "warning", warning, screen);
    }
    for error in errors {
        text += &entry(Tone::Bad, "error", error, screen);
    }
    text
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

/// `column` counts characters from 1. `None` if it lies beyond a snippet that was cut short.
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
