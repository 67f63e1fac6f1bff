//! A command that ran to its end.

use std::io::{Read, Seek, Write};
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::Value;

use super::wait::PATIENCE;

#[derive(Debug)]
pub struct Output {
    pub command: String,
    /// -1 if a signal ended it.
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    #[track_caller]
    pub fn of(command: &mut Command) -> Self {
        Self::with_input(command, "")
    }

    #[track_caller]
    pub fn with_input(command: &mut Command, input: &str) -> Self {
        let [mut stdin, stdout, stderr] = [(); 3].map(|()| tempfile::tempfile().unwrap());
        stdin.write_all(input.as_bytes()).unwrap();
        stdin.rewind().unwrap();
        command
            .stdin(stdin)
            .stdout(stdout.try_clone().unwrap())
            .stderr(stderr.try_clone().unwrap());
        let words = std::iter::once(command.get_program()).chain(command.get_args());
        let line = words
            .map(|word| word.to_string_lossy())
            .collect::<Vec<_>>()
            .join(" ");
        let mut child = command
            .spawn()
            .unwrap_or_else(|error| panic!("cannot start {line}: {error}"));
        let start = Instant::now();
        while child.try_wait().unwrap().is_none() && start.elapsed() < PATIENCE * 4 {
            sleep(
                (start.elapsed() / 20).clamp(Duration::from_millis(1), Duration::from_millis(50)),
            );
        }
        child.kill().unwrap();
        let code = child.wait().unwrap().code().unwrap_or(-1);
        let [stdout, stderr] = [stdout, stderr].map(|mut file| {
            let mut bytes = Vec::new();
            file.rewind()
                .and_then(|()| file.read_to_end(&mut bytes))
                .unwrap();
            String::from_utf8_lossy(&bytes).into_owned()
        });
        Self {
            command: line,
            code,
            stdout,
            stderr,
        }
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(
            self.code,
            code,
            "the exit code of {}\n{}",
            self.command,
            self.text()
        );
        self
    }

    #[track_caller]
    pub fn succeeds(self) -> Self {
        self.exits(0)
    }

    /// Asserts that either stream holds `part`.
    #[track_caller]
    pub fn says(self, part: &str) -> Self {
        assert!(
            self.text().contains(part),
            "{} did not say {part:?}:\n{}",
            self.command,
            self.text()
        );
        self
    }

    /// The text of both streams.
    pub fn text(&self) -> String {
        format!("{}{}", self.stdout, self.stderr)
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        let parsed = serde_json::from_str(&self.stdout).ok();
        parsed.unwrap_or_else(|| panic!("{} printed no JSON:\n{}", self.command, self.text()))
    }
}
