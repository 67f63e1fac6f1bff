//! `trueup config`

use super::context::Context;
use super::exit::CommandExit;
use super::output::{self, OutputFormat};
use crate::config::Config;
use crate::object::text::to_yaml;

/// Print the effective config
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  trueup config                       Defaults, files and flags, merged
  trueup config --schema > schema.json")]
pub struct Args {
    /// Print the config's JSON Schema instead
    #[arg(long)]
    schema: bool,
}

pub fn run(args: Args, context: &Context) -> anyhow::Result<CommandExit> {
    if args.schema {
        output::print_json(&Config::schema())?;
        return Ok(CommandExit::Success);
    }
    let config = context.config()?;
    match context.output {
        OutputFormat::Json => output::print_json(&config)?,
        OutputFormat::Text => output::print(to_yaml(&serde_json::to_value(config)?))?,
    }
    Ok(CommandExit::Success)
}
