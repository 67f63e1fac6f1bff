//! `trueup support`

use std::path::PathBuf;

use super::context::Context;
use super::exit::CommandExit;
use super::output::{self, OutputFormat, escape};
use crate::support;

/// Write one archive for whoever helps, with secrets masked
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  sudo trueup support /tmp/press-07.tar.gz

It holds the status, the history, the config, the states of nodes and pods, a
list of files and the journal. It holds no manifest and no key.")]
pub struct Args {
    /// Where to write the .tar.gz, in place of any file of that name
    file: PathBuf,
}

pub fn run(args: Args, context: &Context) -> anyhow::Result<CommandExit> {
    let config = context.running_config()?;
    let contents = support::write_archive(&config, &args.file, context.daemons_user(&config))?;
    let file = args.file.to_string_lossy();
    if context.output == OutputFormat::Json {
        let mut document = serde_json::to_value(contents)?;
        document["file"] = file.into();
        output::print_json(&document)?;
        return Ok(CommandExit::Success);
    }
    output::print(format!("Wrote {}, with:\n", escape(&file)))?;
    for part in contents.parts {
        output::print(format!("  {part}\n"))?;
    }
    for reason in contents.left_out {
        output::print(format!("Left out {}\n", escape(&reason)))?;
    }
    Ok(CommandExit::Success)
}
