//! What someone who started the daemon on a terminal can do next.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use crate::cli::output::{Screen, Tone, eprint};
use crate::config::{Config, ConfigFlags};

pub fn show(flags: &ConfigFlags, config: &Config) {
    if !std::io::stderr().is_terminal() {
        return;
    }
    let program = quoted(
        &std::env::args_os()
            .next()
            .map_or("trueup".into(), PathBuf::from),
    );
    let state_dir = flags.state_dir.as_ref().map(|_| &config.state_dir);
    let place = [
        ("--config", flags.config.as_ref()),
        ("--state-dir", state_dir),
    ];
    let place: String = place
        .iter()
        .filter_map(|(flag, path)| Some(format!(" {flag} {}", quoted((*path)?))))
        .collect();
    let kubeconfig = config
        .kubeconfig
        .clone()
        .unwrap_or_else(|| config.state_dir.join("admin.kubeconfig"));
    let screen = Screen::stderr();
    let status = screen.paint(Tone::Strong, &format!("{program} status{place}"));
    let kubectl = format!(
        "kubectl --kubeconfig {} get all,configmaps -A",
        quoted(&kubeconfig)
    );
    let kubectl = screen.paint(Tone::Strong, &kubectl);
    eprint(&format!(
        "\nLook at the result from another terminal:\n  {status}\n  {kubectl}\n\
         Saved files are applied at once. Ctrl-C stops trueup and deletes nothing.\n\n"
    ));
}

/// As a shell needs it.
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
