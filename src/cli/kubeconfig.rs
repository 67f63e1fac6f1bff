//! `trueup kubeconfig`

use anyhow::Context as _;

use super::context::Context;
use super::exit::CommandExit;
use super::output::{self, OutputFormat};
use crate::control_plane::{self, Holder};
use crate::object::is_dns_subdomain;
use crate::object::text::Reader;

/// Print a kubeconfig for the embedded apiserver
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  (umask 077; trueup kubeconfig > admin.kubeconfig)
  trueup kubeconfig --node press-07    For that node's kubelet")]
pub struct Args {
    /// Give the rights of this node's kubelet, and not an admin's
    #[arg(long, value_name = "NAME", value_parser = node_name)]
    node: Option<String>,
    /// The apiserver's address as the holder will reach it
    #[arg(long, value_name = "URL", value_parser = https_url)]
    server: Option<String>,
}

pub fn run(args: Args, context: &Context) -> anyhow::Result<CommandExit> {
    let holder = args.node.map_or(Holder::Admin, Holder::Node);
    let text = control_plane::kubeconfig(&context.config()?, &holder, args.server.as_deref())?;
    match context.output {
        OutputFormat::Json => output::print_json(&as_json(&text)?)?,
        OutputFormat::Text => output::print(text)?,
    }
    Ok(CommandExit::Success)
}

fn as_json(yaml: &str) -> anyhow::Result<serde_json::Value> {
    // The reader's errors are left out, since they could quote the private key.
    let mut documents = Reader::new("kubeconfig", "")
        .values(yaml)
        .unwrap_or_default();
    documents
        .pop()
        .context("cannot turn the kubeconfig into JSON")
}

fn node_name(name: &str) -> Result<String, &'static str> {
    if !is_dns_subdomain(name) {
        return Err("a node's name is a host name in lower case, such as press-07");
    }
    Ok(name.into())
}

fn https_url(url: &str) -> Result<String, &'static str> {
    let valid = url
        .parse::<http::Uri>()
        .is_ok_and(|url| url.scheme_str() == Some("https"));
    valid
        .then(|| url.into())
        .ok_or("expected https://HOST:PORT")
}
