//! `trueup history`

use super::client::{DaemonClient, is_absent, unexpected_reply};
use super::context::Context;
use super::exit::CommandExit;
use super::output::{self, OutputFormat};
use super::view;
use crate::status::{Reply, Request};
use crate::store;

/// List a stack's stored revisions and what each changed
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  trueup history shop")]
pub struct Args {
    stack: String,
}

pub fn run(Args { stack }: Args, context: &Context) -> anyhow::Result<CommandExit> {
    let daemon = DaemonClient::locate(context)?;
    let revisions = match daemon.ask(&Request::History {
        stack: stack.as_str().into(),
    }) {
        Ok(Reply::History(revisions)) => revisions,
        Ok(_) => return Err(unexpected_reply()),
        Err(error) if is_absent(&error) => store::history(&daemon.state_dir, &stack)?,
        Err(error) => return Err(error),
    };
    anyhow::ensure!(
        !revisions.is_empty(),
        "`{stack}` has no stored revision; `trueup status --all` lists stacks"
    );
    match context.output {
        OutputFormat::Json => output::print_json(&revisions)?,
        OutputFormat::Text => output::print(view::history(
            view::Page::for_stdout(view::Extent::OneScreen),
            &revisions,
        ))?,
    }
    Ok(CommandExit::Success)
}
