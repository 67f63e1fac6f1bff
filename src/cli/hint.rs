//! What someone who started the daemon on a terminal can do next.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use super::output::{Screen, Tone, eprint};
use crate::config::{Config, ConfigFlags};
use crate::disk::Layout;

const WITHOUT_NODE: &str =
    "To run pods here, add `--node`, as root: a kubelet, a network, DNS and volumes.";

pub fn show(flags: &ConfigFlags, config: &Config) {
    if !std::io::stderr().is_terminal() {
        // With `--dir` it is a trial, not a service.
        if config.embedded() && !config.node.enabled && config.directories_overridden {
            tracing::info!("{WITHOUT_NODE}");
        }
        return;
    }
    let program = std::env::args_os()
        .next()
        .map_or("trueup".into(), PathBuf::from);
    let mut status = format!("{} status", quoted(&program));
    if let Some(file) = &flags.config {
        status += &format!(" --config {}", quoted(file));
    }
    if flags.state_dir.is_some() {
        status += &format!(" --state-dir {}", quoted(&config.state_dir));
    }
    let kubeconfig = config
        .kubeconfig
        .clone()
        .unwrap_or_else(|| Layout::new(&config.state_dir).admin_kubeconfig());
    let screen = Screen::stderr();
    let status = screen.paint(Tone::Strong, &status);
    let kubectl = format!(
        "kubectl --kubeconfig {} get all,configmaps -A",
        quoted(&kubeconfig)
    );
    let kubectl = screen.paint(Tone::Strong, &kubectl);
    let pods = if config.node.enabled {
        "Pods keep running after that, until `trueup node reset`."
    } else if config.embedded() {
        WITHOUT_NODE
    } else {
        "Pods run on the cluster's own nodes."
    };
    eprint(&format!(
        "\nLook at the result from another terminal:\n  {status}\n  {kubectl}\n\
         Saved files are applied at once. Ctrl-C stops trueup and deletes nothing.\n{pods}\n\n"
    ));
}

/// A path, quoted as a shell needs it.
fn quoted(path: &Path) -> String {
    let text = path.to_string_lossy();
    if text
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "/._-".contains(c))
    {
        text.into()
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    }
}
