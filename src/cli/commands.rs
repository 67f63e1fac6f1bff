//! The list of commands, and the way from the arguments to one of them.

use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use super::context::{Context, GlobalArgs};
use super::exit::CommandExit;
use super::launch::{self, Process};
use super::logging::{self, LogStyle};
use crate::config::ConfigFlags;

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
    Fleet => fleet,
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
    Enroll => enroll,
    Setup => setup,
    Node => node,
    Bundle => bundle,
    Import => import,
    Backup => backup,
    Restore => restore,
    Support => support,
    Completions => completions,
    Man => man,
    CompleteStack => complete_stack,
}

/// Keeps a Kubernetes cluster equal to a directory of manifests
#[derive(Parser)]
#[command(name = "trueup", version, max_term_width = 80, after_help = EXAMPLES)]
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

pub fn command_line() -> clap::Command {
    Cli::command()
}

pub fn main() -> ExitCode {
    let Cli { command, global } = Cli::try_parse().unwrap_or_else(|error| {
        // A later release may know these arguments, and has its own version and help.
        launch::hand_over(Process::Command, &ConfigFlags::default());
        error.exit()
    });
    let (process, style) = match &command {
        Command::Run(args) if args.is_node() => (Process::Node, LogStyle::Daemon),
        Command::Run(_) => (Process::Daemon, LogStyle::Daemon),
        Command::Node(args) if args.keeps_running() => (Process::Node, LogStyle::Daemon),
        _ => (Process::Command, LogStyle::Command),
    };
    logging::start(&global.log, style);
    let context = Context::new(global, command_line);
    launch::hand_over(process, &context.flags);
    let outcome = command.run(&context);
    let exit = outcome.unwrap_or_else(|error| CommandExit::report(&error));
    logging::flush();
    ExitCode::from(exit as u8)
}
