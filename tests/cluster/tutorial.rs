//! Runs `docs/tutorial.md` in one shell, and compares what it prints with what the page shows.

use std::fs;
use std::process::Command;

use crate::support::{Output, Sandbox, free_port, programs};

const PAGE: &str = include_str!("../../docs/tutorial.md");
const END_OF_STEP: &str = "-- end of step --\n";

/// A block of commands, and the block of output that follows it, if any.
struct Step {
    commands: &'static str,
    shown: Option<&'static str>,
}

fn steps() -> Vec<Step> {
    let mut steps: Vec<Step> = Vec::new();
    for block in PAGE.split("```").skip(1).step_by(2) {
        match block.split_once('\n').unwrap() {
            ("sh", commands) => steps.push(Step {
                commands,
                shown: None,
            }),
            ("text", shown) => steps.last_mut().unwrap().shown = Some(shown),
            (other, _) => panic!("a block of {other}"),
        }
    }
    steps
}

/// Under `set -e`, every command must succeed, unless its comment says that it exits 1.
pub fn with_exit_checks(commands: &str) -> String {
    commands.replace("# exits 1", "&& exit 9 || [ $? = 1 ]")
}

fn script(steps: &[Step]) -> String {
    let mut script = "set -e\ntrap 'kill $(jobs -p) 2>/dev/null || true' EXIT\n".to_owned();
    for step in steps {
        script += &with_exit_checks(step.commands);
        script += &format!("printf -- '{END_OF_STEP}'\n");
    }
    script.replace("16443", &free_port().to_string())
}

/// `...` stands for any text.
pub fn fits(printed: &str, shown: &str) -> bool {
    let parts: Vec<_> = shown.split("...").collect();
    let mut rest = printed;
    for part in &parts {
        let Some((_, after)) = rest.split_once(part) else {
            return false;
        };
        rest = after;
    }
    printed.starts_with(parts[0]) && printed.ends_with(parts[parts.len() - 1])
}

#[test]
fn the_tutorial_does_what_it_shows() {
    let sandbox = Sandbox::offline();
    let steps = steps();
    fs::write(sandbox.root.join("tutorial.sh"), script(&steps)).unwrap();
    let mut bash = Command::new("bash");
    bash.arg("tutorial.sh")
        .current_dir(&sandbox.root)
        .env("PATH", programs::path_with_trueup())
        .env("HOME", &sandbox.root)
        .env_remove("TRUEUP_STATE_DIR");
    let output = Output::of(&mut bash).succeeds();

    let printed: Vec<_> = output.stdout.split_terminator(END_OF_STEP).collect();
    assert_eq!(printed.len(), steps.len());
    assert!(
        steps
            .iter()
            .any(|step| step.commands.contains("trueup rollback"))
    );
    for (step, printed) in steps.iter().zip(printed) {
        let shown = step.shown.unwrap_or("...");
        assert!(
            fits(printed, shown),
            "{}printed:\n{printed}\nthe page shows:\n{shown}",
            step.commands
        );
    }
    assert!(!sandbox.root.join("trueup-tutorial").exists());
}
