//! The desired set with no cluster, and its faults as a compiler would show them.

use super::output::{Screen, Tone};
use crate::config::Config;
use crate::object::Fault;
use crate::plan::{self, Resolved};
use crate::{components, render};

pub fn read(config: &Config) -> Resolved {
    let builtin = components::updates(config).into_iter();
    let mut resolved = plan::resolve(builtin.chain(render::read_once(config, false)).collect());
    // A default directory is often absent, but one named by hand is more likely a typo.
    let none_exists = !config.directories.iter().any(|directory| directory.exists());
    for directory in config.directories.iter().filter(|directory| directory.symlink_metadata().is_err()) {
        if config.directories_overridden || none_exists {
            resolved.warnings.push(Fault::new("this directory does not exist").in_file(directory));
        }
    }
    resolved
}

pub fn describe<'a>(
    faults: impl IntoIterator<Item = &'a Fault>,
    warnings: impl IntoIterator<Item = &'a Fault>,
    screen: Screen,
) -> String {
    let warnings = warnings.into_iter().map(|warning| entry(Tone::Caution, "warning", warning, screen));
    warnings.chain(faults.into_iter().map(|fault| entry(Tone::Bad, "error", fault, screen))).collect()
}

fn entry(tone: Tone, label: &str, fault: &Fault, screen: Screen) -> String {
    let lead =
        |part: Option<String>, tone| part.map(|part| screen.paint(tone, &part) + ": ").unwrap_or_default();
    let (place, object) = (lead(fault.place(), Tone::Strong), lead(fault.object.clone(), Tone::Plain));
    let (label, message) = (screen.paint(tone, label), screen.paint(Tone::Plain, &fault.message));
    let mut text = format!("{place}{label}: {object}{message}\n");
    if let Some(snippet) = &fault.snippet {
        let number = fault.line.map(|line| line.to_string()).unwrap_or_default();
        text += &format!("{number:>6} | {}\n", screen.paint(Tone::Plain, snippet));
        let column = fault.column.map(|column| column as usize);
        if let Some(column) = column.filter(|column| *column <= snippet.chars().count() + 1) {
            text += &format!("{:6} | {}\n", "", screen.paint(tone, &format!("{:>column$}", "^")));
        }
    }
    text.extend(
        fault.remedy.iter().map(|remedy| format!("{:6} = {}\n", "", screen.paint(Tone::Plain, remedy))),
    );
    text
}
