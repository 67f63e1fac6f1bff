//! `trueup man`: one page for all commands.

use clap_mangen::Man;

use super::context::Context;
use super::exit::CommandExit;
use super::output;

/// Print the manual page
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  trueup man | man -l -")]
pub struct Args {}

const CLOSING: &str = r".SH EXIT STATUS
0 for success or yes, 1 for failure or no, 2 for a wrong call or a bad config, 3 when no daemon runs.
\fBdiff\fR exits 0 with nothing to change, 1 with changes and 2 on an error.
.SH FILES
.TP
/etc/trueup/config.yaml, /etc/trueup/config.d/*.yaml
Settings.
.TP
/usr/lib/trueup/manifests.d, /etc/trueup/manifests.d
Manifests: each file or folder is a stack.
.TP
/var/lib/trueup
State, and the embedded control plane's data and keys.
.PP
Users other than root get XDG paths; \fBtrueup config\fR shows them.
";

pub fn run(_: Args, context: &Context) -> anyhow::Result<CommandExit> {
    let mut page = Vec::new();
    let command_line = (context.command_line)();
    let top = Man::new(command_line.clone());
    top.render_title(&mut page)?;
    top.render_name_section(&mut page)?;
    top.render_synopsis_section(&mut page)?;
    top.render_options_section(&mut page)?;
    page.extend(b".SH COMMANDS\n");
    for command in command_line.get_subcommands() {
        let name = format!("trueup {}", command.get_name());
        let help = command
            .clone()
            .bin_name(&name)
            .disable_help_flag(true)
            .render_help()
            .to_string();
        let literal: String = help
            .lines()
            .map(|line| format!("\\&{}\n", roff(line)))
            .collect();
        page.extend(format!(".SS {name}\n.nf\n{literal}.fi\n").bytes());
    }
    page.extend(CLOSING.bytes());
    output::print(page)?;
    Ok(CommandExit::Success)
}

fn roff(text: &str) -> String {
    text.replace('\\', r"\e").replace('-', r"\-")
}
