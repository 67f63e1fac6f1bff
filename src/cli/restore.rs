//! `trueup restore`

use std::path::PathBuf;

use serde_json::json;

use super::context::Context;
use super::exit::CommandExit;
use super::output::{self, OutputFormat};
use crate::config::Node;
use crate::control_plane::backup::{self, Restored};
use crate::daemon::block_on;

/// Put a backup in place, keeping the present data aside
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  systemctl stop trueup
  trueup restore /mnt/usb/press-07.tar.gz
  systemctl start trueup")]
pub struct Args {
    /// A file that `trueup backup` made
    file: PathBuf,
}

pub fn run(args: Args, context: &Context) -> anyhow::Result<CommandExit> {
    let config = context.config()?;
    let Restored { manifest, kept } = block_on(backup::restore(&config, &args.file))?;
    let kept = kept.map(|path| path.display().to_string());
    if context.output == OutputFormat::Json {
        output::print_json(&json!({
            "time": manifest.time,
            "data": manifest.has_data,
            "keptAside": kept,
            "nodeName": manifest.node_name,
            "volumes": false,
        }))?;
        return Ok(CommandExit::Success);
    }
    let what = if manifest.has_data {
        "the data and the keys"
    } else {
        "the keys"
    };
    output::print(format!("Restored {what} of {}\n", manifest.time))?;
    if let Some(kept) = kept {
        output::print(format!(
            "What was there before is kept in {}\n",
            output::escape(&kept)
        ))?;
    }
    if let Some(note) = manifest
        .node_name
        .and_then(|name| on_name(&name, &config.node))
    {
        output::print(output::escape(&note).to_string() + "\n")?;
    }
    if manifest.has_data {
        output::print(
            "The backup holds no volume: a pod whose data is not on this machine waits for it\n",
        )?;
    }
    Ok(CommandExit::Success)
}

/// What to say about the node's name, or `None` if the node has the backup's name already.
fn on_name(restored: &str, node: &Node) -> Option<String> {
    let before = node.node_name();
    (before != restored).then(|| match node.name {
        Some(_) => format!(
            "The backup's pods and volumes belong to the Node {restored}, but node.name is {before}: remove that key"
        ),
        None => format!("The node takes the backup's name {restored}, in place of {before}"),
    })
}
