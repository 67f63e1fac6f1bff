//! `trueup man`: one page for all commands, made from the same descriptions as `--help`.

use clap::{Arg, Command};

use super::context::Context;
use super::exit::CommandExit;
use super::output;

/// Print the manual page
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  trueup man | man -l -")]
pub struct Args {}

const OPENING: &str = include_str!("man/opening.roff");
const CLOSING: &str = include_str!("man/closing.roff");

pub fn run(_: Args, context: &Context) -> anyhow::Result<CommandExit> {
    output::print(page(&(context.command_line)()))?;
    Ok(CommandExit::Success)
}

pub fn page(top: &Command) -> String {
    let version = top.get_version().unwrap_or_default();
    let mut page =
        format!(".nr HY 0\n.TH TRUEUP 1 \"\" \"trueup {version}\" \"User Commands\"\n{OPENING}");
    page += ".SH OPTIONS\nEvery command takes these.\n";
    page.extend(top.get_arguments().map(argument));
    page += ".SH COMMANDS\n";
    for command in top.get_subcommands() {
        page += &section("trueup", command);
    }
    page + CLOSING
}

/// A command that only groups others, such as `node`, gives their sections in place of its own.
fn section(parent: &str, command: &Command) -> String {
    let name = format!("{parent} {}", command.get_name());
    if command.is_hide_set() {
        return String::new();
    }
    if command.has_subcommands() {
        let inner = command.get_subcommands();
        return inner.map(|inner| section(&name, inner)).collect();
    }
    let mut text = format!(".SS {}\n", escape(&name));
    text += &synopsis(&name, command);
    let about = command.get_long_about().or(command.get_about());
    text += &paragraphs(&about.map(ToString::to_string).unwrap_or_default());
    text.extend(shown_arguments(command).map(argument));
    let after = command.get_after_help().map(ToString::to_string);
    for block in after.iter().flat_map(|after| after.split("\n\n")) {
        text += &match block.strip_prefix("Examples:\n") {
            Some(examples) => format!(
                ".PP\nExamples:\n.EX\n{}\n.EE\n",
                escape(&comments_above(examples))
            ),
            None => paragraphs(block),
        };
    }
    text
}

/// Moves each example's comment above it. Beside its command, a comment would not fit the page's margin.
fn comments_above(examples: &str) -> String {
    let example = |line: &str| match line.trim_start().split_once("  ") {
        Some((command, comment)) => format!("  # {}\n  {command}\n", comment.trim_start()),
        None => format!("{line}\n"),
    };
    examples.lines().map(example).collect()
}

fn shown_arguments(command: &Command) -> impl Iterator<Item = &Arg> {
    command.get_arguments().filter(|arg| !arg.is_hide_set())
}

fn synopsis(name: &str, command: &Command) -> String {
    let mut text = format!(".SY \"{}\"\n", escape(name));
    for arg in shown_arguments(command) {
        text += &if arg.is_required_set() {
            format!("{}\n", usage(arg))
        } else {
            format!("[{}]\n", usage(arg))
        };
    }
    text + ".YS\n"
}

/// An argument's usage, such as `--wait DURATION`, with the flag in bold and the value in italics.
fn usage(arg: &Arg) -> String {
    let mut words = Vec::new();
    if let Some(long) = arg.get_long() {
        words.push(format!("\\fB{}\\fR", escape(&format!("--{long}"))));
    }
    if arg.get_action().takes_values() {
        let names = arg.get_value_names().unwrap_or_default();
        words.extend(names.iter().map(|name| format!("\\fI{}\\fR", escape(name))));
    }
    words.join("\\~")
}

fn argument(arg: &Arg) -> String {
    let short = arg.get_short().map(|short| format!("\\fB\\-{short}\\fR, "));
    let help = arg.get_long_help().or(arg.get_help());
    let mut text = full_stop(&help.map(ToString::to_string).unwrap_or_default());
    if arg.get_action().takes_values() {
        let values = arg.get_possible_values();
        let values: Vec<_> = values.iter().map(|value| value.get_name()).collect();
        if !values.is_empty() {
            text += &format!(" One of: {}.", values.join(", "));
        }
        if let Some(default) = arg.get_default_values().first() {
            text += &format!(" The default is {}.", default.display());
        }
    }
    let short = short.unwrap_or_default();
    format!(".TP\n{short}{}\n{}\n", usage(arg), escape(&text))
}

fn paragraphs(text: &str) -> String {
    let paragraph = |text| format!(".PP\n{}\n", escape(&full_stop(text)));
    text.split("\n\n").map(paragraph).collect()
}

/// Ends a text with a full stop, which clap drops from a description.
fn full_stop(text: &str) -> String {
    format!("{}.", text.trim_end().trim_end_matches('.'))
}

/// A line that starts with `.` or `'` would be a request.
fn escape(text: &str) -> String {
    let line = |line: &str| {
        let guard = if line.starts_with('.') { "\\&" } else { "" };
        let line = line.replace('\\', r"\e").replace('-', r"\-");
        format!(
            "{guard}{}",
            line.replace('\'', r"\(aq").replace('`', r"\(ga")
        )
    };
    text.lines().map(line).collect::<Vec<_>>().join("\n")
}
