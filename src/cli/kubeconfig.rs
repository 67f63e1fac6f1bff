//! `trueup kubeconfig`

use super::{Context, Exit, Format, output};
use crate::control_plane::{self, Holder};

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

pub fn run(args: Args, context: &Context) -> anyhow::Result<Exit> {
    let holder = args.node.map_or(Holder::Admin, Holder::Node);
    let text = control_plane::kubeconfig(&context.config()?, &holder, args.server.as_deref())?;
    match context.output {
        Format::Json => output::print_json(&serde_yaml::from_str::<serde_json::Value>(&text)?)?,
        Format::Text => output::print(text)?,
    }
    Ok(Exit::Success)
}

fn node_name(name: &str) -> Result<String, &'static str> {
    let is_label = |label: &str| {
        let plain = label
            .bytes()
            .all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
        plain && !label.is_empty() && label.trim_matches('-') == label
    };
    let valid = name.len() <= 253 && name.split('.').all(is_label);
    valid
        .then(|| name.into())
        .ok_or("a node's name is a host name in lower case, such as press-07")
}

fn https_url(url: &str) -> Result<String, &'static str> {
    let valid = url
        .parse::<http::Uri>()
        .is_ok_and(|url| url.scheme_str() == Some("https"));
    valid
        .then(|| url.into())
        .ok_or("expected https://HOST:PORT")
}
