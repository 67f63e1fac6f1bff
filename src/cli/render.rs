//! `trueup render`

use super::context::Context;
use super::diagnostics::{Level, describe};
use super::exit::CommandExit;
use super::output::{self, OutputFormat, Screen};
use super::vars::VarArgs;
use crate::check::{self, CheckReport};
use crate::diagnostic::suggest::nearest;
use crate::object::text::to_yaml;
use crate::object::{MASK, mask};
use crate::stack::hook_stamp;

/// The size of the pieces in which output is written, so that a large set is never held as text.
const PIECE: usize = 64 << 10;

/// Print the desired objects, with no cluster
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  trueup render                       Every object, as YAML
  trueup render shop -o json          One stack's objects, as a JSON array
  trueup render --dir ./next --show-secrets")]
pub struct Args {
    /// Only this stack
    #[arg(value_name = "STACK")]
    stack: Option<String>,
    /// Print the values of Secrets and of decrypted files
    #[arg(long)]
    show_secrets: bool,
    #[command(flatten)]
    vars: VarArgs,
}

pub fn run(args: Args, context: &Context) -> anyhow::Result<CommandExit> {
    let checkout = context.whole_checkout(context.usable_config()?)?;
    let config = args.vars.added_to(&checkout);
    let desired = context.as_daemons_user(&config, || Ok(check::read_offline(&config)))?;
    let resolved = &desired.resolved;
    let is_chosen = |stack: &str| args.stack.as_ref().is_none_or(|chosen| chosen == stack);
    let errors = desired.errors(is_chosen);
    let warnings = [
        resolved.warnings.clone(),
        CheckReport::missing_directories(&config),
    ]
    .concat();
    output::eprint(&describe(Level::Warning, &warnings, Screen::stderr()));
    output::eprint(&describe(Level::Error, &errors, Screen::stderr()));
    if let Some(stack) = &args.stack
        && !resolved.stacks.iter().any(|stack| is_chosen(stack))
    {
        let close = nearest(stack, resolved.stacks.iter().map(|stack| &**stack));
        let hint = close
            .map(|close| format!("; did you mean `{close}`?"))
            .unwrap_or_default();
        tracing::error!("there is no stack named `{stack}`{hint}");
        return Ok(CommandExit::Usage);
    }
    let as_json = context.output == OutputFormat::Json;
    let mut text = String::from(if as_json { "[" } else { "" });
    let chosen = resolved
        .objects
        .iter()
        .filter(|(_, stack, _)| is_chosen(stack));
    for (index, (id, _, object)) in chosen.enumerate() {
        let mut value = object.to_value(id);
        if object.sensitive && !args.show_secrets {
            mask(&mut value, object.decrypted);
        }
        if !args.show_secrets
            && let Some(stamp) = hook_stamp::find(&mut value)
        {
            *stamp = MASK.into();
        }
        if as_json {
            text += if index == 0 { "\n  " } else { ",\n  " };
            text +=
                &output::escape_json(&serde_json::to_string_pretty(&value)?).replace('\n', "\n  ");
        } else {
            text.extend([
                "---\n# ",
                &output::escape(&object.origin.to_string()),
                "\n",
                &to_yaml(&value),
            ]);
        }
        if text.len() > PIECE {
            output::print(std::mem::take(&mut text))?;
        }
    }
    output::print(text + if as_json { "\n]\n" } else { "" })?;
    Ok(CommandExit::success_if(errors.is_empty()))
}
