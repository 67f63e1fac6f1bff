//! `trueup import`

use std::fmt::Write;
use std::path::PathBuf;

use serde_json::json;

use super::context::Context;
use super::exit::CommandExit;
use super::output::{self, OutputFormat, escape};
use super::view::count;
use crate::import::{self, Import, Place};

/// Write stacks from a Flux repository or from k3s's manifests
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  trueup import flux clusters/production --out stacks
  trueup import k3s /var/lib/rancher/k3s/server/manifests --out stacks
  trueup check --dir stacks           Then check what it wrote")]
pub struct Args {
    /// Whose files they are
    tool: Tool,
    /// The cluster's folder in a git checkout, or k3s's manifests folder
    path: PathBuf,
    /// The directory to write to; nothing in it is overwritten
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Tool {
    Flux,
    K3s,
}

pub fn run(args: Args, context: &Context) -> anyhow::Result<CommandExit> {
    let import = match args.tool {
        Tool::Flux => {
            let config = context.config()?;
            import::from_flux(&args.path, &config, context.daemons_user(&config))?
        }
        Tool::K3s => import::from_k3s(&args.path)?,
    };
    import.write(&args.out)?;
    match context.output {
        OutputFormat::Json => {
            output::print_json(&json!({"stacks": import.stacks(), "omissions": import.points()}))?
        }
        OutputFormat::Text => output::print(report(&import, &args)?)?,
    }
    Ok(CommandExit::Success)
}

fn report(import: &Import, args: &Args) -> Result<String, std::fmt::Error> {
    let mut text = String::new();
    let stacks = import.stacks();
    let width = stacks.iter().map(|stack| stack.name.chars().count()).max();
    for stack in &stacks {
        let (name, from) = (&stack.name, escape(&stack.from));
        writeln!(text, "{name:0$}  from {from}", width.unwrap_or(0))?;
    }
    let points = import.points();
    if !points.is_empty() {
        writeln!(text, "\nNot carried over, or different now:")?;
    }
    for point in &points {
        let omission = point.first;
        text.push('\n');
        for place in [&Place::of(omission)].into_iter().chain(&point.also_at) {
            let line = place.line.map(|line| format!(":{line}"));
            let file = place
                .file
                .map(|file| file.to_owned() + &line.unwrap_or_default());
            let subject: Vec<_> = file.as_deref().into_iter().chain(place.object).collect();
            if !subject.is_empty() {
                writeln!(text, "{}", escape(&subject.join(": ")))?;
            }
        }
        writeln!(text, "  {}", escape(&omission.message))?;
        if let Some(remedy) = &omission.remedy {
            writeln!(text, "  = {}", escape(remedy))?;
        }
    }
    let out = args.out.to_string_lossy();
    let (stacks, out) = (count(stacks.len(), "stack"), escape(&out));
    let omissions = count(points.len(), "point");
    writeln!(text, "\nWrote {stacks} to {out}, with {omissions} to read.")?;
    writeln!(text, "Next: trueup check --dir {out}")?;
    Ok(text)
}
