//! `trueup completions`

use clap::CommandFactory;

use super::{Cli, Context, Exit, output};

/// Print a shell's completion script
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  source <(trueup completions bash)")]
pub struct Args {
    shell: clap_complete::Shell,
}

pub fn run(args: Args, _: &Context) -> anyhow::Result<Exit> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "trueup", &mut script);
    output::print(script)?;
    Ok(Exit::Success)
}
