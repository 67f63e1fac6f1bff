//! `trueup run`: the daemon.

use super::context::{BadConfig, Context};
use super::exit::CommandExit;
use super::{hint, launch};
use crate::config::{ConfigFlags, Usable};
use crate::daemon::node::RootConfig;
use crate::daemon::{self, Ending};
use crate::node::{self, Trust};

/// Run the daemon; SIGHUP reloads it, and SIGTERM stops it
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  trueup run --dir ./manifests        With an embedded control plane
  trueup run --node                   Run pods too; as root
  trueup run --kubeconfig /etc/rancher/k3s/k3s.yaml")]
pub struct Args {
    /// Also run pods on this machine, which needs root
    #[arg(long)]
    node: bool,
    /// This is the daemon that `--node` has started
    #[arg(long, hide = true)]
    beside_node: bool,
}

impl Args {
    /// Whether this is the process that runs as root.
    pub fn is_node(&self) -> bool {
        self.node && !self.beside_node
    }
}

pub fn run(args: Args, context: &Context) -> anyhow::Result<CommandExit> {
    let flags = ConfigFlags {
        node: args.node,
        ..context.flags.clone()
    };
    launch::end(if args.is_node() {
        run_with_node(flags)?
    } else {
        run_daemon(&flags, context)?
    })
}

fn run_with_node(flags: ConfigFlags) -> anyhow::Result<Ending> {
    node::require_root()?;
    // Whom to trust follows from the state directory, which this names.
    let config = RootConfig::read(&flags, Trust::Anything).map_err(BadConfig)?;
    let args = std::env::args_os().skip(1).chain(["--beside-node".into()]);
    daemon::node::run_with_daemon(flags, config.config(), args.collect())
}

fn run_daemon(flags: &ConfigFlags, context: &Context) -> anyhow::Result<Ending> {
    let (usable, config_errors) = match Usable::read(flags) {
        Ok(usable) => (usable, Vec::new()),
        Err(rejected) => match rejected.last_good {
            Some(last_good) => (*last_good, rejected.diagnostics),
            None => return Err(BadConfig(rejected.diagnostics).into()),
        },
    };
    context.as_daemons_user(&usable.config().clone(), || {
        daemon::run(flags.clone(), usable, &config_errors, |config| {
            hint::show(flags, config)
        })
    })
}
