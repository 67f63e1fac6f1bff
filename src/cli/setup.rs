//! `trueup setup`

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::context::Context;
use super::exit::CommandExit;
use super::output::{self, OutputFormat};
use crate::config::Config;
use crate::node;
use crate::programs::{self, Tool};

/// Install missing programs now, for image builds and offline nodes
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  trueup setup                                    Install, and list what is used
  trueup setup --node                             With the kubelet; as root
  trueup setup --state-dir rootfs/var/lib/trueup  Prepare an image")]
pub struct Args {
    /// Also install the node's programs, as node.enabled does
    #[arg(long)]
    node: bool,
}

pub fn run(args: Args, context: &Context) -> anyhow::Result<CommandExit> {
    let mut config = context.config()?;
    // The setting keeps the daemon from installing by itself; this is a request.
    config.programs.install = true;
    let has_node = args.node || config.node.enabled;
    let found = context.as_daemons_user(&config, || install_daemons(&config, has_node))?;
    let mut paths: BTreeMap<_, _> = found
        .iter()
        .map(|(tool, path)| (tool.name(), path.display().to_string()))
        .collect();
    if has_node {
        for (name, path) in node::install(&config)? {
            paths.insert(name, path.display().to_string());
        }
    }
    match context.output {
        OutputFormat::Json => output::print_json(&paths)?,
        OutputFormat::Text => {
            for (name, path) in &paths {
                output::print(format!("{name:24} {}\n", output::escape(path)))?;
            }
        }
    }
    Ok(CommandExit::Success)
}

fn install_daemons(config: &Config, has_node: bool) -> anyhow::Result<Vec<(Tool, PathBuf)>> {
    let mut found = Vec::new();
    let mut tools = vec![Tool::Kubectl, Tool::Kustomize, Tool::Helm, Tool::Sops];
    if config.embedded() {
        found = programs::install_servers(config)?;
        if config.control_plane.etcd.servers.is_empty() {
            tools.push(Tool::Etcdctl);
        }
    }
    if config.backup.repository.is_some() && !has_node {
        tools.push(Tool::Restic);
    }
    for tool in tools {
        found.push((tool, programs::find(config, tool)?));
    }
    Ok(found)
}
