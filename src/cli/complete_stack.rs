//! `trueup complete-stack`, which completion scripts call.

use clap::{ArgMatches, Command, FromArgMatches};

use super::context::{Context, GlobalArgs};
use super::exit::CommandExit;
use super::output;
use crate::sources;

/// The text that stands in for the word under the cursor. No real argument holds a NUL.
const CURSOR: &str = "\0";

/// List the stacks that complete a command line
#[derive(clap::Args)]
#[command(hide = true)]
pub struct Args {
    /// The command line up to the cursor
    line: String,
}

/// Prints nothing unless the word under the cursor is one that names a stack.
pub fn run(Args { line }: Args, context: &Context) -> anyhow::Result<CommandExit> {
    let (before, typed) = line.rsplit_once(' ').unwrap_or_default();
    let words = shlex::split(before).unwrap_or_default();
    // The line may start with `sudo`, or with an earlier command.
    let program = words.iter().position(|word| word.ends_with("trueup"));
    let words = words.iter().skip(program.unwrap_or(0)).map(String::as_str);
    let top = (context.command_line)().ignore_errors(true);
    let matches = top.clone().try_get_matches_from(words.chain([CURSOR]));
    let Some(matches) = matches.ok().filter(|it| cursor_names_stack(&top, it)) else {
        return Ok(CommandExit::Success);
    };
    let typed_context = Context::new(
        GlobalArgs::from_arg_matches(&matches)?,
        context.command_line,
    );
    for name in sources::stack_names(&typed_context.running_config()?) {
        if name.starts_with(typed) {
            output::print(format!("{}\n", output::escape(&name)))?;
        }
    }
    Ok(CommandExit::Success)
}

fn cursor_names_stack(command: &Command, matches: &ArgMatches) -> bool {
    if let Some((name, inner)) = matches.subcommand() {
        let subcommand = command.find_subcommand(name);
        return subcommand.is_some_and(|command| cursor_names_stack(command, inner));
    }
    command.get_arguments().any(|arg| {
        let mut names = arg.get_value_names().into_iter().flatten();
        let mut values = matches.get_raw(arg.get_id().as_str()).into_iter().flatten();
        names.any(|name| name.starts_with("STACK")) && values.any(|value| value == CURSOR)
    })
}
