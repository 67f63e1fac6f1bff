//! `trueup config`

use super::{Context, Exit, Format, output};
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

pub fn run(args: Args, context: &Context) -> anyhow::Result<Exit> {
    match context.output {
        _ if args.schema => output::print_json(&Config::schema())?,
        Format::Json => output::print_json(&context.config()?)?,
        Format::Text => output::print(to_yaml(&serde_json::to_value(context.config()?)?))?,
    }
    Ok(Exit::Success)
}
