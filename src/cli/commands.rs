//! The list of commands, and the way from the arguments to one of them.

use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use super::context::{Context, GlobalArgs};
use super::exit::CommandExit;
use super::logging::{self, LogStyle};

macro_rules! commands {
    ($($name:ident => $module:ident,)*) => {
        #[derive(clap::Subcommand)]
        enum Command { $($name(super::$module::Args),)* }

        impl Command {
            fn run(self, context: &Context) -> anyhow::Result<CommandExit> {
                match self { $(Self::$name(args) => super::$module::run(args, context),)* }
            }
        }
    };
}

// In the order of `--help`.
commands! {
    Run => run,
    Status => status,
    Render => render,
    Check => check,
    Diff => diff,
    Sync => sync,
    Apply => apply,
    Pause => pause,
    Resume => resume,
    Prune => prune,
    History => history,
    Rollback => rollback,
    Kubeconfig => kubeconfig,
    Config => config,
    Setup => setup,
    Backup => backup,
    Restore => restore,
    Completions => completions,
    Man => man,
}

/// Keeps a Kubernetes cluster equal to a directory of manifests
#[derive(Parser)]
#[command(name = "trueup", version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten, next_help_heading = "Options of every command")]
    global: GlobalArgs,
}

const EXAMPLES: &str = "\
Examples:
  trueup run --dir ./manifests         Start a control plane and keep it equal
  trueup status                        See what is wrong and what changed last
  trueup diff --dir ./next             See what other files would change
  trueup status --wait 5m --healthy    Wait for a rollout, in a script";

pub fn main() -> ExitCode {
    let Cli { command, global } = Cli::parse();
    let style = match command {
        Command::Run(_) => LogStyle::Daemon,
        _ => LogStyle::Command,
    };
    logging::start(&global.log, style);
    let outcome = command.run(&Context::new(global, Cli::command));
    let exit = outcome.unwrap_or_else(|error| CommandExit::report(&error));
    logging::flush();
    ExitCode::from(exit as u8)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_has_a_summary_and_examples_that_fit_80_columns() {
        Cli::command().debug_assert();
        for command in Cli::command().get_subcommands() {
            let name = command.get_name();
            assert!(command.get_about().is_some(), "{name} has no summary");
            let examples = command
                .get_after_help()
                .map(ToString::to_string)
                .unwrap_or_default();
            assert!(
                examples.contains(&format!("trueup {name}")),
                "{name} has no example"
            );
            assert!(
                examples.lines().all(|line| line.len() <= 80),
                "{name}:\n{examples}"
            );
        }
    }
}
