//! `trueup completions`

use super::context::Context;
use super::exit::CommandExit;
use super::output;

/// Print a shell's completion script
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  source <(trueup completions bash)")]
pub struct Args {
    shell: clap_complete::Shell,
}

pub fn run(args: Args, context: &Context) -> anyhow::Result<CommandExit> {
    let mut script = Vec::new();
    clap_complete::generate(
        args.shell,
        &mut (context.command_line)(),
        "trueup",
        &mut script,
    );
    output::print(script)?;
    Ok(CommandExit::Success)
}
