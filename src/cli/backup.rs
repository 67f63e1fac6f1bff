//! `trueup backup`

use std::path::PathBuf;

use serde_json::json;

use super::context::Context;
use super::exit::CommandExit;
use super::output::{self, OutputFormat};
use crate::control_plane::backup;
use crate::daemon::block_on;

/// Save the control plane's data and keys, but no volume
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  trueup backup /mnt/usb/press-07.tar.gz")]
pub struct Args {
    /// Where to write it, in place of any file of that name. Whoever can read it can read every Secret
    file: PathBuf,
}

pub fn run(args: Args, context: &Context) -> anyhow::Result<CommandExit> {
    let config = context.running_config()?;
    let replaced = args.file.exists();
    let saved = block_on(backup::save(&config, &args.file))?;
    let file = args.file.to_string_lossy();
    let what = if saved.has_data {
        "the data and the keys"
    } else {
        "the keys, but not your own etcd cluster,"
    };
    match context.output {
        OutputFormat::Json => output::print_json(
            &json!({"file": file, "time": saved.time, "data": saved.has_data, "replaced": replaced, "volumes": false}),
        )?,
        OutputFormat::Text => {
            let file = output::escape(&file);
            let note = if replaced {
                ", and replaced the file that was there"
            } else {
                ""
            };
            output::print(format!("Saved {what} in {file}{note}\n"))?;
            output::print("It holds no volume: back up the pods' data separately\n")?;
        }
    }
    Ok(CommandExit::Success)
}
