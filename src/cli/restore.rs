//! `trueup restore`

use std::fs::File;
use std::path::PathBuf;

use anyhow::Context as _;
use serde_json::json;

use super::backup_setup;
use super::context::Context;
use super::exit::CommandExit;
use super::output::{self, OutputFormat};
use crate::backup::RestoredPlane;
use crate::config::Node;
use crate::control_plane::backup::{self, Restored};
use crate::daemon::block_on;

/// Put a backup in place, keeping the present data aside
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  systemctl stop trueup-node trueup
  trueup restore --repository                The newest, with its volumes
  trueup restore /mnt/usb/press-07.tar.gz    Or a file, which has none
  systemctl start trueup-node trueup")]
pub struct Args {
    /// A file that `trueup backup` made
    #[arg(required_unless_present_any = ["repository", "archive_on_stdin"])]
    file: Option<PathBuf>,
    /// Restore from backup.repository, with each volume that has no data here
    #[arg(long, conflicts_with = "file")]
    repository: bool,
    /// The backup to restore, by its id in restic, in place of the newest
    #[arg(
        long,
        value_name = "ID",
        conflicts_with = "file",
        requires = "repository"
    )]
    snapshot: Option<String>,
    /// Read the file that is open as standard input
    #[arg(long, hide = true)]
    archive_on_stdin: bool,
}

pub fn run(args: Args, context: &Context) -> anyhow::Result<CommandExit> {
    match args.file {
        Some(file) => {
            let name = file.display().to_string();
            let archive = || File::open(&file).with_context(|| format!("cannot read {name}"));
            from_file(archive, &name, context)?;
        }
        None if args.repository => from_repository(args.snapshot.as_deref(), context)?,
        None => from_file(
            || Ok(backup_setup::archive_on_stdin()?),
            "the archive",
            context,
        )?,
    }
    Ok(CommandExit::Success)
}

fn from_file(
    open: impl FnOnce() -> anyhow::Result<File>,
    name: &str,
    context: &Context,
) -> anyhow::Result<()> {
    let config = context.config()?;
    let plane = match backup_setup::child(context, &config) {
        Some(child) => backup_setup::with_progress(|it| child.restore(open()?, it))?,
        None => {
            let _spinner = backup_setup::spinner("restoring the keys and etcd");
            let Restored { manifest, kept } = block_on(backup::restore(&config, open()?, name))?;
            RestoredPlane {
                time: manifest.time,
                data: manifest.has_data,
                kept_aside: kept.map(|path| path.display().to_string()),
                node_name: manifest.node_name,
            }
        }
    };
    if context.output == OutputFormat::Json {
        let mut result = json!(plane);
        result["volumes"] = false.into();
        return output::print_json(&result);
    }
    let mut lines = as_lines(&plane, &config.node);
    if plane.data {
        lines.push(
            "The backup holds no volume: a pod whose data is not on this machine waits for it"
                .into(),
        );
    }
    backup_setup::print_lines(&lines)
}

fn from_repository(snapshot: Option<&str>, context: &Context) -> anyhow::Result<()> {
    let node = context.config()?.node;
    let site = backup_setup::site(context)?;
    let restored = backup_setup::with_progress(|it| crate::backup::restore(&site, snapshot, it))?;
    for claim in &restored.lacking {
        tracing::warn!(
            "this backup lacks the volume of {claim}; an earlier one, named with --snapshot, may have it"
        );
    }
    if context.output == OutputFormat::Json {
        let mut result = json!(restored.plane);
        result["snapshot"] = json!(restored.snapshot);
        result["volumes"] = json!(restored.volumes);
        result["keptVolumes"] = json!(restored.kept);
        result["lacking"] = json!(restored.lacking);
        return output::print_json(&result);
    }
    let mut lines = as_lines(&restored.plane, &node);
    lines[0] += &format!(", from the backup {}", restored.snapshot);
    lines.extend(
        restored
            .volumes
            .iter()
            .map(|it| format!("Restored the volume {it}")),
    );
    lines.extend(restored.kept.iter().map(|(volume, folder)| {
        let folder = folder.display();
        format!("Kept the volume {volume}, since it has data. To get the backup's, run `trueup node reset`, move {folder} away, and restore again")
    }));
    backup_setup::print_lines(&lines)
}

fn as_lines(plane: &RestoredPlane, node: &Node) -> Vec<String> {
    let what = if plane.data {
        "the data and the keys"
    } else {
        "the keys"
    };
    let mut lines = vec![format!("Restored {what} of {}", plane.time)];
    let kept = plane.kept_aside.as_ref();
    lines.extend(kept.map(|kept| format!("What was there before is kept in {kept}")));
    lines.extend(plane.node_name.as_ref().and_then(|it| on_name(it, node)));
    lines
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
