//! `trueup enroll`

use std::path::{Path, PathBuf};

use serde_json::json;

use super::context::{BadConfig, Context};
use super::exit::CommandExit;
use super::output::{self, OutputFormat};
use super::vars::VarArgs;
use crate::shipping::{Enrollment, age_recipients};

/// Point this box at a signed source, which configures all the rest
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  trueup enroll --source https://git.example.com/fleet.git --key release.pub
  trueup enroll --source oci://registry.example.com/fleet --key cosign.pub \\
    --ref stable --var SITE=oslo --node --own-age-key")]
pub struct Args {
    /// A git repository, an oci:// artifact, or a bundle's .tar
    #[arg(long, value_name = "URL")]
    source: String,
    /// The public key that signs it: a file, or an SSH key itself
    #[arg(long)]
    key: String,
    /// The branch, or the artifact's tag
    #[arg(long = "ref", value_name = "NAME")]
    reference: Option<String>,
    /// A folder to read, in place of common and sites/SITE; repeatable
    #[arg(long = "path", value_name = "FOLDER")]
    paths: Vec<String>,
    /// A deploy key, a token, or Docker's config.json
    #[arg(long, value_name = "FILE")]
    login: Option<PathBuf>,
    /// The SSH server's key, or the CA of a web server
    #[arg(long, value_name = "FILE")]
    server_key: Option<PathBuf>,
    /// Have the box make an age key of its own
    #[arg(long)]
    own_age_key: bool,
    /// Run pods on this machine
    #[arg(long)]
    node: bool,
    /// This is an image for many boxes, so each makes its key when it starts
    #[arg(long, requires = "own_age_key")]
    image: bool,
    #[command(flatten)]
    vars: VarArgs,
}

pub fn run(args: Args, context: &Context) -> anyhow::Result<CommandExit> {
    let enrollment = Enrollment {
        url: args.source,
        key: args.key,
        reference: args.reference,
        paths: args.paths,
        login: args.login,
        server_key: args.server_key,
        has_own_age_key: args.own_age_key,
        has_node: args.node,
        vars: args.vars.pairs().collect(),
    };
    let (file, config) = enrollment.write(&context.flags).map_err(BadConfig)?;
    let recipients = match args.image {
        true => Vec::new(),
        false => context.as_daemons_user(&config, || age_recipients(&config))?,
    };
    match context.output {
        OutputFormat::Json => {
            output::print_json(&json!({"file": file, "ageRecipients": recipients}))
        }
        OutputFormat::Text => output::print(describe(&file, &recipients, args.node)),
    }?;
    Ok(CommandExit::Success)
}

fn describe(file: &Path, recipients: &[String], has_node: bool) -> String {
    let mut text = format!("Wrote {}.\n", output::escape(&file.to_string_lossy()));
    for recipient in recipients {
        text += &format!("Encrypt this box's secrets for {recipient}\n");
    }
    let units = if has_node {
        "trueup trueup-node"
    } else {
        "trueup"
    };
    text + &format!("Next, run `systemctl enable {units}` and `systemctl restart {units}`.\n")
}
