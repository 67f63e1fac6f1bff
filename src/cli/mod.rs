//! The command line: wiring and printing only. Each command is a file with its `Args` and its `run`.

mod apply;
mod backup;
mod check;
mod completions;
mod config;
mod context;
mod daemon;
mod desired;
mod diff;
mod hint;
mod history;
mod kubeconfig;
mod logging;
mod man;
mod output;
mod pause;
mod prune;
mod render;
mod restore;
mod resume;
mod rollback;
mod run;
mod setup;
mod status;
mod sync;
mod view;

use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;

use context::{BadConfig, Context};
use daemon::Daemon;
use output::Format;

use crate::daemon::block_on;

macro_rules! commands {
    ($($name:ident => $module:ident,)*) => {
        #[derive(clap::Subcommand)]
        enum Command { $($name($module::Args),)* }

        impl Command {
            fn run(self, context: &Context) -> anyhow::Result<Exit> {
                match self { $(Self::$name(args) => $module::run(args, context),)* }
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
    context: Context,
}

const EXAMPLES: &str = "\
Examples:
  trueup run --dir ./manifests         Start a control plane and keep it equal
  trueup status                        See what is wrong and what changed last
  trueup diff --dir ./next             See what other files would change
  trueup status --wait 5m --healthy    Wait for a rollout, in a script";

/// The exit codes that scripts rely on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Exit {
    Success = 0,
    /// The command failed, or its answer is no.
    Failure = 1,
    /// A wrong call or a bad config.
    Usage = 2,
    NoDaemon = 3,
}

impl Exit {
    fn success_if(good: bool) -> Self {
        if good { Self::Success } else { Self::Failure }
    }
}

pub fn main() -> ExitCode {
    let Cli { command, context } = Cli::parse();
    logging::start(&context.log, matches!(command, Command::Run(_)));
    let exit = command.run(&context).unwrap_or_else(|error| report(&error));
    logging::flush();
    ExitCode::from(exit as u8)
}

/// Tells the user why a command ended, and picks the exit code.
fn report(error: &anyhow::Error) -> Exit {
    if let Some(BadConfig(diagnostics)) = error.downcast_ref() {
        diagnostics
            .iter()
            .for_each(|diagnostic| tracing::error!("{diagnostic}"));
        return Exit::Usage;
    }
    if daemon::is_absent(error) {
        tracing::error!("{error}; {}", daemon::how_to_find());
        return Exit::NoDaemon;
    }
    tracing::error!("{error:#}");
    Exit::Failure
}

fn parse_duration(text: &str) -> Result<Duration, &'static str> {
    // Far longer ones overflow when they are added to the time of day.
    const TEN_YEARS: Duration = Duration::from_secs(10 * 366 * 86_400);
    match humantime::parse_duration(text) {
        Ok(duration) if duration <= TEN_YEARS => Ok(duration),
        Ok(_) => Err("longer than ten years"),
        Err(_) => Err("expected a duration with its unit, such as 30s, 5m or 1h"),
    }
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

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
