//! Rules for the help of every command, nested ones included.

use clap::Command;

use super::commands::command_line;

/// Each command that `--help` lists, by the words that call it.
fn all_commands() -> Vec<(String, Command)> {
    let mut top = command_line();
    top.build();
    let mut found = vec![("trueup".to_owned(), top)];
    let mut next = 0;
    while let Some((parent, command)) = found.get(next).cloned() {
        let inner = command.get_subcommands();
        let inner = inner.filter(|it| !it.is_hide_set() && it.get_name() != "help");
        found.extend(inner.map(|it| (format!("{parent} {}", it.get_name()), it.clone())));
        next += 1;
    }
    assert!(found.iter().any(|(name, _)| name == "trueup status"));
    found
}

/// The words of each call of trueup in the examples, without its comment and what a shell would take.
fn example_calls(command: &Command) -> Vec<Vec<String>> {
    let after = command.get_after_help().map(ToString::to_string);
    let after = after.unwrap_or_default().replace("\\\n", "");
    let examples = after.split_once("Examples:\n").unwrap_or_default().1;
    let examples = examples.split("\n\n").next().unwrap_or_default();
    let call = |line: &str| {
        let line = line.trim_start();
        let code = line.split_once("  ").map_or(line, |(code, _)| code);
        let words = shlex::split(code).unwrap_or_else(|| panic!("bad quotes: {line}"));
        let words = words.into_iter().skip_while(|word| word != "trueup");
        let words: Vec<_> = words
            .take_while(|word| !["|", ">", "&&", "&"].contains(&word.as_str()))
            .collect();
        // In `systemctl stop trueup` it is no call.
        (words.len() > 1).then_some(words)
    };
    examples.lines().filter_map(call).collect()
}

#[test]
fn help_fits_80_columns() {
    for (name, mut command) in all_commands() {
        for help in [command.render_help(), command.render_long_help()] {
            for line in help.to_string().lines() {
                assert!(line.chars().count() <= 80, "{name}: {line}");
            }
        }
        // clap would wrap an example, which then could not be pasted.
        let after = command.get_after_help().map(ToString::to_string);
        for line in after.unwrap_or_default().lines() {
            assert!(line.chars().count() <= 80, "{name}: {line}");
        }
    }
}

#[test]
fn every_command_and_argument_is_described() {
    command_line().debug_assert();
    for (name, command) in all_commands() {
        assert!(command.get_about().is_some(), "{name} has no summary");
        for argument in command.get_arguments() {
            let id = argument.get_id();
            assert!(argument.get_help().is_some(), "{name}: {id} has no help");
        }
    }
}

#[test]
fn every_command_has_examples_that_parse() {
    for (name, command) in all_commands() {
        let calls = example_calls(&command);
        let is_shown = calls.iter().any(|call| call.join(" ").starts_with(&name));
        assert!(
            is_shown || command.has_subcommands(),
            "{name} has no example"
        );
        for call in calls {
            if let Err(error) = command_line().try_get_matches_from(&call) {
                panic!("{}: {error}", call.join(" "));
            }
        }
    }
}

#[test]
fn the_manual_page_has_a_section_for_each_command_and_an_entry_for_each_flag() {
    let page = super::man::page(&command_line()).replace(r"\-", "-");
    for (name, command) in all_commands() {
        if command.has_subcommands() {
            continue;
        }
        let heading = format!(".SS {name}\n");
        let (_, rest) = page.split_once(&heading).expect(&heading);
        let section = rest.split("\n.SS ").next().unwrap();
        let own = command.get_arguments().filter(|it| !it.is_global_set());
        for flag in own
            .filter(|it| !it.is_hide_set())
            .filter_map(|it| it.get_long())
        {
            let entry = format!(r"\fB--{flag}\fR");
            assert!(
                flag == "help" || section.contains(&entry),
                "{name} --{flag}"
            );
        }
    }
    assert!(!page.contains("Usage:") && !page.contains("complete-stack"));
}
