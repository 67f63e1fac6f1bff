//! `trueup completions`: clap's script, which asks `trueup complete-stack` where a stack's name may stand.

use clap_complete::Shell;

use super::context::Context;
use super::exit::CommandExit;
use super::output;

/// Print a shell's completion script
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  trueup completions bash > ~/.local/share/bash-completion/completions/trueup
  trueup completions fish | source")]
pub struct Args {
    /// The shell that will run it
    shell: Shell,
}

const BASH: &str = r#"_trueup() {
    local stacks
    mapfile -t stacks < <("${COMP_WORDS[0]}" complete-stack -- "${COMP_LINE:0:COMP_POINT}" 2>/dev/null)
    if [[ ${#stacks[@]} -eq 0 ]]; then
        _trueup_flags "$@"
        return
    fi
    # Readline replaces only what follows the colon of `builtin:`.
    if [[ ${COMP_LINE:0:COMP_POINT} =~ :[^[:space:]]*$ && $COMP_WORDBREAKS == *:* ]]; then
        stacks=("${stacks[@]##*:}")
    fi
    COMPREPLY=("${stacks[@]}")
}

_trueup_flags() {"#;

const ZSH: &str = r#"_trueup_stacks() {
    compadd -- ${(f)"$(trueup complete-stack -- "$LBUFFER" 2>/dev/null)"}
}

_trueup() {"#;

const FISH: &str =
    "complete -c trueup -a '(trueup complete-stack -- (commandline -cp) 2>/dev/null)'\n";

pub fn run(args: Args, context: &Context) -> anyhow::Result<CommandExit> {
    let mut script = Vec::new();
    let mut command_line = without_hidden_commands((context.command_line)());
    clap_complete::generate(args.shell, &mut command_line, "trueup", &mut script);
    let script = String::from_utf8(script)?;
    output::print(match args.shell {
        Shell::Bash => script.replacen("_trueup() {", BASH, 1),
        Shell::Zsh => with_zsh_stacks(&script).replacen("_trueup() {", ZSH, 1),
        Shell::Fish => script + FISH,
        _ => script,
    })?;
    Ok(CommandExit::Success)
}

/// Drops the hidden commands, which clap's scripts would offer.
fn without_hidden_commands(top: clap::Command) -> clap::Command {
    let shown = top.get_subcommands().filter(|it| !it.is_hide_set());
    clap::Command::new("trueup")
        .version(env!("CARGO_PKG_VERSION"))
        .args(top.get_arguments())
        .subcommands(shown)
}

/// Adds stack names to the zsh script. clap writes a positional argument as `':name -- help:_default' \`.
fn with_zsh_stacks(script: &str) -> String {
    let line = |line: &str| {
        let name = line.trim_start_matches(['\'', ':']);
        if name.starts_with("stack -- ") || name.starts_with("target -- ") {
            line.replace(":_default'", ":_trueup_stacks'")
        } else {
            line.to_owned()
        }
    };
    script.split_inclusive('\n').map(line).collect()
}
