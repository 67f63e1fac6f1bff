//! The desired set with no cluster, and its errors as a compiler would show them.

use super::output::{Screen, Tone};
use crate::config::Config;
use crate::object::Diagnostic;
use crate::plan::{self, Resolved};
use crate::sources::{self, ClusterUse};

pub fn read(config: &Config) -> Resolved {
    let mut resolved = plan::resolve(sources::read_once(config, ClusterUse::Offline));
    // A default directory is often absent, but one named by hand is more likely a typo.
    let none_exists = !config
        .directories
        .iter()
        .any(|directory| directory.exists());
    for directory in config
        .directories
        .iter()
        .filter(|directory| directory.symlink_metadata().is_err())
    {
        if config.directories_overridden || none_exists {
            resolved
                .warnings
                .push(Diagnostic::new("this directory does not exist").in_file(directory));
        }
    }
    resolved
}

pub fn describe<'a>(
    diagnostics: impl IntoIterator<Item = &'a Diagnostic>,
    warnings: impl IntoIterator<Item = &'a Diagnostic>,
    screen: Screen,
) -> String {
    let warnings = warnings
        .into_iter()
        .map(|warning| entry(Tone::Caution, "warning", warning, screen));
    warnings
        .chain(
            diagnostics
                .into_iter()
                .map(|diagnostic| entry(Tone::Bad, "error", diagnostic, screen)),
        )
        .collect()
}

fn entry(tone: Tone, label: &str, diagnostic: &Diagnostic, screen: Screen) -> String {
    let lead = |part: Option<String>, tone| {
        part.map(|part| screen.paint(tone, &part) + ": ")
            .unwrap_or_default()
    };
    let (place, object) = (
        lead(diagnostic.place(), Tone::Strong),
        lead(diagnostic.object.clone(), Tone::Plain),
    );
    let (label, message) = (
        screen.paint(tone, label),
        screen.paint(Tone::Plain, &diagnostic.message),
    );
    let mut text = format!("{place}{label}: {object}{message}\n");
    if let Some(snippet) = &diagnostic.snippet {
        let number = diagnostic
            .line
            .map(|line| line.to_string())
            .unwrap_or_default();
        text += &format!("{number:>6} | {}\n", screen.paint(Tone::Plain, snippet));
        let column = diagnostic.column.map(|column| column as usize);
        if let Some(column) = column.filter(|column| *column <= snippet.chars().count() + 1) {
            text += &format!(
                "{:6} | {}\n",
                "",
                screen.paint(tone, &format!("{:>column$}", "^"))
            );
        }
    }
    text.extend(
        diagnostic
            .remedy
            .iter()
            .map(|remedy| format!("{:6} = {}\n", "", screen.paint(Tone::Plain, remedy))),
    );
    text
}
