//! `trueup backup`

use std::path::{Path, PathBuf};

use flate2::Compression;
use serde_json::json;

use super::backup_setup;
use super::context::Context;
use super::exit::CommandExit;
use super::output::{self, OutputFormat};
use crate::backup::{SavedPlane, Trigger};
use crate::control_plane::backup::{self, BackupManifest};
use crate::daemon::block_on;

/// Save the control plane to a file, or the whole box with restic
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("target").required(true))]
#[command(after_help = "\
Examples:
  trueup backup --repository                The keys, etcd and every volume
  trueup backup /mnt/usb/press-07.tar.gz    The keys and etcd, but no volume")]
pub struct Args {
    /// Where to write it, in place of any file of that name. Whoever can read it can read every Secret
    #[arg(group = "target")]
    file: Option<PathBuf>,
    /// Save to backup.repository now, with the node's volumes
    #[arg(long, group = "target")]
    repository: bool,
    /// Write to the file that is open as standard input
    #[arg(long, hide = true, group = "target")]
    archive_on_stdin: bool,
    /// Leave that archive uncompressed
    #[arg(long, hide = true, requires = "archive_on_stdin")]
    uncompressed: bool,
}

pub fn run(args: Args, context: &Context) -> anyhow::Result<CommandExit> {
    match args.file {
        Some(file) => to_file(&file, context)?,
        None if args.repository => to_repository(context)?,
        None => {
            let level = match args.uncompressed {
                true => Compression::none(),
                false => Compression::fast(),
            };
            let (config, archive) = (context.running_config()?, backup_setup::archive_on_stdin()?);
            output::print_json(&result(block_on(backup::save_into(
                &config, archive, level,
            ))?))?;
        }
    }
    Ok(CommandExit::Success)
}

fn result(manifest: BackupManifest) -> SavedPlane {
    SavedPlane {
        time: manifest.time,
        data: manifest.has_data,
    }
}

fn to_file(file: &Path, context: &Context) -> anyhow::Result<()> {
    let config = context.running_config()?;
    let replaced = file.exists();
    let saved = match backup_setup::child(context, &config) {
        Some(child) => backup_setup::with_progress(|it| child.save(file, it))?,
        None => {
            let _spinner = backup_setup::spinner("saving the keys and etcd");
            result(block_on(backup::save(&config, file))?)
        }
    };
    let file = file.to_string_lossy();
    let what = if saved.data {
        "the data and the keys"
    } else {
        "the keys, but not your own etcd cluster,"
    };
    match context.output {
        OutputFormat::Json => output::print_json(
            &json!({"file": file, "time": saved.time, "data": saved.data, "replaced": replaced, "volumes": false}),
        )?,
        OutputFormat::Text => {
            let file = output::escape(&file);
            let note = if replaced {
                ", and replaced the file that was there"
            } else {
                ""
            };
            output::print(format!("Saved {what} in {file}{note}\n"))?;
            output::print("It holds no volume: `trueup backup --repository` saves those too\n")?;
        }
    }
    Ok(())
}

fn to_repository(context: &Context) -> anyhow::Result<()> {
    let site = backup_setup::site(context)?;
    let saved = backup_setup::with_progress(|it| crate::backup::save(&site, Trigger::Command, it))?;
    for claim in &saved.lacking {
        tracing::warn!("the backup lacks the volume of {claim}, whose folder is gone");
    }
    if let Some(warning) = &saved.warning {
        tracing::warn!("{warning}");
    }
    let frozen = saved.frozen.as_secs_f64();
    if context.output == OutputFormat::Json {
        return output::print_json(&json!({
            "snapshot": saved.snapshot,
            "time": saved.time,
            "volumes": saved.volumes,
            "lacking": saved.lacking,
            "frozenSeconds": frozen,
            "createdRepository": saved.is_new_repository,
        }));
    }
    let mut lines = Vec::new();
    if saved.is_new_repository {
        lines.push("Created the repository. Keep its password off the box: nothing can be restored without it".into());
    }
    lines.push(format!("Saved the backup {}", saved.snapshot));
    lines.extend(
        saved
            .volumes
            .iter()
            .map(|it| format!("It holds the volume {it}")),
    );
    if frozen > 0.0 {
        lines.push(format!("No pod was frozen for more than {frozen:.2} s"));
    }
    backup_setup::print_lines(&lines)
}
