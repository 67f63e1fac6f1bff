//! The flags that every command takes.

use std::path::PathBuf;

use super::logging;
use super::output::OutputFormat;
use crate::config::{Config, ConfigFlags, Usable, likely_state_dir};
use crate::daemon::node::RootConfig;
use crate::diagnostic::Diagnostic;
use crate::disk::Owner;
use crate::node::Trust;
use crate::shipping::Checkout;
use crate::supervise;

#[derive(clap::Args)]
pub struct GlobalArgs {
    /// The config file [env: TRUEUP_CONFIG]
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    /// A manifest directory, in place of the configured ones; repeatable
    #[arg(long = "dir", global = true, value_name = "DIR")]
    directories: Vec<PathBuf>,
    /// Where state is kept [env: TRUEUP_STATE_DIR]
    #[arg(long, global = true, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// Attach to this cluster and start no control plane
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// How results are printed
    #[arg(
        short,
        long,
        global = true,
        value_name = "FORMAT",
        default_value = "text"
    )]
    output: OutputFormat,
    #[command(flatten)]
    pub log: logging::LogOptions,
}

/// An error that ends a command with exit code 2.
#[derive(Debug, thiserror::Error)]
#[error("the config is not valid")]
pub struct BadConfig(pub Vec<Diagnostic>);

pub struct Context {
    pub output: OutputFormat,
    pub flags: ConfigFlags,
    /// A function that describes the whole command line, for the manual page and for completions.
    pub command_line: fn() -> clap::Command,
}

impl Context {
    pub fn new(args: GlobalArgs, command_line: fn() -> clap::Command) -> Self {
        Self {
            output: args.output,
            flags: ConfigFlags {
                config: args.config,
                directories: args.directories,
                state_dir: args.state_dir,
                kubeconfig: args.kubeconfig,
                node: false,
            },
            command_line,
        }
    }

    pub fn config(&self) -> Result<Config, BadConfig> {
        Ok(self.usable_config()?.config().clone())
    }

    /// The config for commands that only look at this node, and are needed most when something is wrong with it. After
    /// a bad edit they say so, and go on with the config that the daemon still runs on.
    pub fn running_config(&self) -> Result<Config, BadConfig> {
        Ok(self.running_usable()?.config().clone())
    }

    pub fn running_usable(&self) -> Result<Usable, BadConfig> {
        let rejected = match self.usable_config() {
            Ok(usable) => return Ok(usable),
            Err(rejected) => rejected,
        };
        let Some(accepted) = Usable::last_accepted(&self.flags) else {
            return Err(rejected);
        };
        for error in &rejected.0 {
            tracing::warn!("{error}");
        }
        tracing::warn!("the config is not valid, so the last one that trueup ran on is used");
        Ok(self.with_roots_layers(accepted))
    }

    /// The daemon's user, if this process is root and that is another. The config is asked last, since it may be the
    /// daemon's own copy.
    pub fn daemons_user(&self, config: &Config) -> Option<Owner> {
        likely_state_dir(&self.flags)
            .and_then(|state_dir| Owner::other_than_root(&state_dir))
            .or_else(|| Owner::other_than_root(&config.state_dir))
    }

    /// For all work that renders, reaches the cluster, or looks for a program.
    pub fn as_daemons_user<T: Send>(
        &self,
        config: &Config,
        work: impl FnOnce() -> anyhow::Result<T> + Send,
    ) -> anyhow::Result<T> {
        supervise::act_as(self.daemons_user(config), work)?
    }

    pub fn usable_config(&self) -> Result<Usable, BadConfig> {
        let usable =
            Usable::read(&self.flags).map_err(|rejected| BadConfig(rejected.diagnostics))?;
        if let Some(doubt) = usable.doubt() {
            tracing::warn!("{doubt}");
        }
        Ok(self.with_roots_layers(usable))
    }

    /// Adds the config in the folders of `--dir`.
    pub fn checkout(&self, usable: Usable, may_skip: bool) -> anyhow::Result<Checkout> {
        let config = usable.config();
        let user = self
            .daemons_user(config)
            .filter(|_| config.directories_overridden);
        Ok(supervise::act_as(user, || {
            Checkout::read(usable, may_skip)
        })?)
    }

    /// The same for a command that cannot go on without it.
    pub fn whole_checkout(&self, usable: Usable) -> anyhow::Result<Checkout> {
        let checkout = self.checkout(usable, false)?;
        match checkout.errors.is_empty() {
            true => Ok(checkout),
            false => Err(BadConfig(checkout.errors).into()),
        }
    }

    /// Root takes nothing of a source's config on the word of the daemon's user, in a command either.
    fn with_roots_layers(&self, usable: Usable) -> Usable {
        if usable.own().configuring_sources().next().is_none() || !usable.distrusts_book() {
            return usable;
        }
        let as_root = RootConfig::read(&self.flags, Trust::RootOnly);
        let layered = as_root.and_then(|root| usable.with_layers(root.layers()));
        layered.unwrap_or_else(|errors| {
            let error = errors.into_iter().next().unwrap_or_default();
            tracing::warn!("the config from the sources is left out: {error}");
            usable
        })
    }
}
