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
  trueup config --origins             Which file has set each key
  trueup config --schema > schema.json")]
pub struct Args {
    /// Print the config's JSON Schema instead
    #[arg(long)]
    schema: bool,
    /// Print only where each key that is set comes from
    #[arg(long, conflicts_with = "schema")]
    origins: bool,
}

pub fn run(args: Args, context: &Context) -> anyhow::Result<CommandExit> {
    if args.schema {
        output::print_json(&Config::schema())?;
        return Ok(CommandExit::Success);
    }
    let checkout = context.whole_checkout(context.usable_config()?)?;
    let (config, origins) = (checkout.usable.config().shown(), checkout.usable.origins());
    let lines = |start: &str| -> String {
        let line = |(key, origin)| {
            format!(
                "{start}{}\n",
                output::escape(&format!("{key} is from {origin}"))
            )
        };
        origins.iter().map(line).collect()
    };
    match (context.output, args.origins) {
        (OutputFormat::Json, false) => output::print_json(&config)?,
        (OutputFormat::Json, true) => output::print_json(&origins)?,
        (OutputFormat::Text, false) => output::print(to_yaml(&config) + &lines("# "))?,
        (OutputFormat::Text, true) => output::print(lines(""))?,
    }
    Ok(CommandExit::Success)
}
