//! `trueup node`

use serde_json::json;

use super::context::{BadConfig, Context};
use super::exit::CommandExit;
use super::launch;
use super::output::{self, OutputFormat};
use crate::config::Config;
use crate::daemon::node::RootConfig;
use crate::daemon::{self, Ending};
use crate::diagnostic::Diagnostic;
use crate::node::{self, Trust, Volumes};

/// Run pods on this machine, as root
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  trueup node run      Beside `trueup run`, with the same config
  trueup node reset    End the pods")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Run containerd, the kubelet, kube-proxy and DNS for the daemon
    #[command(after_help = "\
Examples:
  trueup node run    It waits for the daemon; pods outlive both")]
    Run,
    /// Stop the pods, each within its grace period, before the machine shuts down
    #[command(after_help = "\
Examples:
  trueup node stop-pods    They start again with the next `trueup node run`")]
    StopPods,
    /// End the pods, and clear their mounts, links and rules
    #[command(after_help = "\
Examples:
  trueup node reset              Images and volumes stay
  trueup node reset --volumes    Delete the volumes' data too")]
    Reset {
        /// Also delete the data of every local volume
        #[arg(long)]
        volumes: bool,
    },
}

impl Args {
    pub fn keeps_running(&self) -> bool {
        matches!(self.action, Action::Run)
    }
}

pub fn run(args: Args, context: &Context) -> anyhow::Result<CommandExit> {
    node::require_root()?;
    match args.action {
        Action::Run => return launch::end(run_node(context)?),
        Action::StopPods => stop_pods(context)?,
        Action::Reset { volumes: true } => reset(context, Volumes::Delete)?,
        Action::Reset { volumes: false } => reset(context, Volumes::Keep)?,
    }
    Ok(CommandExit::Success)
}

fn run_node(context: &Context) -> anyhow::Result<Ending> {
    let accepted = RootConfig::read(&context.flags, Trust::RootOnly).map_err(BadConfig)?;
    let config = accepted.config();
    if !config.node.enabled {
        let error = Diagnostic::new("the node is turned off")
            .in_file(&config.file)
            .with_remedy(
                "set `node: {enabled: true}` and restart the daemon, or try `trueup run --node`",
            );
        return Err(BadConfig(vec![error]).into());
    }
    daemon::node::run(context.flags.clone(), accepted)
}

fn stop_pods(context: &Context) -> anyhow::Result<()> {
    // A broken config must not cost the pods their grace period.
    let accepted = RootConfig::read(&context.flags, Trust::RootOnly);
    let config = accepted.map_or_else(|_| Config::default(), |it| it.config().clone());
    let ended = node::stop_pods(&config)?;
    match context.output {
        OutputFormat::Json => output::print_json(&json!({"containersEnded": ended})),
        OutputFormat::Text => output::print(format!(
            "The pods are stopped. Containers ended: {ended}.\n"
        )),
    }?;
    Ok(())
}

fn reset(context: &Context, volumes: Volumes) -> anyhow::Result<()> {
    let config = match (RootConfig::read(&context.flags, Trust::RootOnly), volumes) {
        (Ok(accepted), _) => accepted.config().clone(),
        // Pods can be ended with no config. Data is not deleted on a guess.
        (Err(_), Volumes::Keep) => Config::default(),
        (Err(errors), Volumes::Delete) => return Err(BadConfig(errors).into()),
    };
    let ended = node::reset(&config, volumes)?;
    RootConfig::forget();
    let deleted = volumes == Volumes::Delete;
    let fate = match volumes {
        Volumes::Keep => "Volumes stay".into(),
        Volumes::Delete => format!(
            "The volumes in {} were deleted",
            config.node.data_dir.display()
        ),
    };
    match context.output {
        OutputFormat::Json => {
            output::print_json(&json!({"containersEnded": ended, "volumesDeleted": deleted}))
        }
        OutputFormat::Text => output::print(format!(
            "The node is reset. Containers ended: {ended}. {}.\n",
            output::escape(&fate)
        )),
    }?;
    Ok(())
}
