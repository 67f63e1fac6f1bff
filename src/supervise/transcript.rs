//! What a child prints: logged under its name, and searched for the cause of a failure.

use std::time::Duration;

use serde_json::Value;
use tokio::time::Instant;

const LONGEST_LINE: usize = 600;
/// A running child's errors are shown, but only so many in so long. The rest go to the debug level.
const ERRORS_SHOWN: u32 = 5;
const WINDOW: Duration = Duration::from_secs(600);
/// How the lines start with which a Go program, or its flag parser, gives up.
const LAST_WORDS: [&str; 7] = [
    "Error:",
    "error:",
    "panic:",
    "fatal error:",
    "flag provided but",
    "invalid value",
    "unexpected fault",
];

/// What is particular to one server's log. Each rule gets a line's message, without time or level.
#[derive(Clone, Copy)]
pub struct LogRules {
    /// Whether a line at the error level is no cause for concern.
    pub is_harmless: fn(&str) -> bool,
    /// Whether a line may quote a request, and so a secret. It is logged at no level.
    pub is_private: fn(&str) -> bool,
    /// A better explanation, which is logged as a warning and taken as the cause of a failure.
    pub explain: fn(&str) -> Option<&'static str>,
}

impl LogRules {
    pub const NONE: Self = Self {
        is_harmless: |_| false,
        is_private: |_| false,
        explain: |_| None,
    };
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
enum LogLevel {
    #[default]
    Info,
    Error,
    Fatal,
}

#[derive(Default)]
struct OutputLine {
    level: LogLevel,
    text: String,
}

pub struct Transcript {
    name: &'static str,
    rules: LogRules,
    /// Whether errors are shown. It is off during a start and a stop, which print errors that mean nothing.
    shows_errors: bool,
    worst: OutputLine,
    window_start: Instant,
    errors_in_window: u32,
}

impl Transcript {
    pub fn new(name: &'static str, rules: LogRules) -> Self {
        Self {
            name,
            rules,
            shows_errors: false,
            worst: OutputLine::default(),
            window_start: Instant::now(),
            errors_in_window: 0,
        }
    }

    pub fn show_errors(&mut self) {
        self.shows_errors = true;
    }

    pub fn hide_errors(&mut self) {
        self.shows_errors = false;
    }

    pub fn add(&mut self, line: &str) {
        let mut line = OutputLine::parse(line.trim_end());
        if (self.rules.is_private)(&line.text) {
            return;
        }
        if line.level == LogLevel::Error && (self.rules.is_harmless)(&line.text) {
            line.level = LogLevel::Info;
        }
        line.make_printable();
        if let Some(explanation) = (self.rules.explain)(&line.text)
            && self.worst.level != LogLevel::Fatal
        {
            tracing::warn!("[{}] {explanation}", self.name);
            self.worst = OutputLine::new(LogLevel::Fatal, explanation);
        }
        self.log(&line);
        // What follows a fatal line is usage text or a stack trace.
        let is_settled = self.worst.level == LogLevel::Fatal;
        if !is_settled && line.level >= self.worst.level && !line.text.is_empty() {
            self.worst = line;
        }
    }

    /// The line that best explains a failure.
    pub fn cause(&self) -> &str {
        &self.worst.text
    }

    fn log(&mut self, line: &OutputLine) {
        if self.shows_errors && line.level >= LogLevel::Error {
            let count = self.count_error();
            if count <= ERRORS_SHOWN {
                tracing::info!("[{}] {}", self.name, line.text);
                return;
            }
        }
        tracing::debug!("[{}] {}", self.name, line.text);
    }

    /// Gives the error's number in its window. A window opens with its first error.
    fn count_error(&mut self) -> u32 {
        if self.errors_in_window == 0 || self.window_start.elapsed() > WINDOW {
            self.window_start = Instant::now();
            self.errors_in_window = 0;
        }
        self.errors_in_window = self.errors_in_window.saturating_add(1);
        self.errors_in_window
    }
}

impl OutputLine {
    fn new(level: LogLevel, text: impl Into<String>) -> Self {
        Self {
            level,
            text: text.into(),
        }
    }

    fn parse(line: &str) -> Self {
        if let Some(parsed) = Self::from_zap(line).or_else(|| Self::from_klog(line)) {
            parsed
        } else if LAST_WORDS.iter().any(|start| line.starts_with(start)) {
            Self::new(LogLevel::Fatal, line)
        } else {
            Self::new(LogLevel::Info, line)
        }
    }

    /// `{"level":"error","msg":"failed to open","error":"invalid database"}`
    fn from_zap(line: &str) -> Option<Self> {
        let entry: Value = serde_json::from_str(line).ok().filter(Value::is_object)?;
        let level = match entry["level"].as_str() {
            Some("fatal" | "panic") => LogLevel::Fatal,
            Some("error") => LogLevel::Error,
            _ => LogLevel::Info,
        };
        let parts: Vec<_> = ["msg", "error"]
            .into_iter()
            .filter_map(|key| entry[key].as_str())
            .collect();
        Some(Self::new(level, parts.join(": ")))
    }

    /// `E0102 10:00:00.1 7 run.go:72] text`
    fn from_klog(line: &str) -> Option<Self> {
        let (head, text) = line.split_once("] ")?;
        let (letter, rest) = head.as_bytes().split_first()?;
        if !rest.get(..4)?.iter().all(u8::is_ascii_digit) {
            return None;
        }
        if let Some(quoted) = text.strip_prefix("\"command failed\" err=") {
            let cause: String = serde_json::from_str(quoted).unwrap_or_else(|_| quoted.into());
            return Some(Self::new(LogLevel::Fatal, cause));
        }
        let level = match letter {
            b'F' => LogLevel::Fatal,
            b'E' => LogLevel::Error,
            _ => LogLevel::Info,
        };
        Some(Self::new(level, text))
    }

    /// Takes out what must not be printed. This is no [`LogRules`] matter: any Kubernetes program quotes a Secret that
    /// it cannot decode.
    fn make_printable(&mut self) {
        self.text = if self.text.contains("Kind=Secret") {
            "(a line about a Secret is withheld)".into()
        } else {
            self.text.chars().take(LONGEST_LINE).collect()
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const RULES: LogRules = LogRules {
        is_harmless: |text| text == "hung up",
        explain: |text| (text == "code 7").then_some("the key is wrong"),
        ..LogRules::NONE
    };

    fn cause(output: &str) -> String {
        let mut transcript = Transcript::new("child", RULES);
        for line in output.lines() {
            transcript.add(line);
        }
        transcript.cause().into()
    }

    #[test]
    fn a_servers_rules_pass_over_an_error_or_explain_it() {
        assert_eq!(cause("E0102 a.go:1] real\nE0102 a.go:2] hung up"), "real");
        assert_eq!(cause("code 7\npanic: later"), "the key is wrong");
    }

    #[test]
    fn the_cause_is_found_among_chatter_usage_and_stack_traces() {
        let klog = "E0102 10:00:00.1 7 a.go:1] noise\nE0102 10:00:00.2 7 run.go:72] \"command failed\" err=\"no \\\"x\\\"\"\nbye";
        assert_eq!(cause(klog), "no \"x\"");
        assert_eq!(
            cause("flag provided but not defined: -x\nUsage:\n etcd"),
            "flag provided but not defined: -x"
        );
        let etcd = "{\"level\":\"panic\",\"msg\":\"failed to open\",\"error\":\"invalid database\"}\npanic: failed\nmain.go:1";
        assert_eq!(cause(etcd), "failed to open: invalid database");
        assert_eq!(cause("one\ntwo\n\n"), "two");
    }

    #[test]
    fn a_line_that_may_quote_a_secret_is_withheld() {
        assert!(
            !cause("E0102 10:00:00.1 7 a.go:1] (a/b; /v1, Kind=Secret): got hunter2")
                .contains("hunter2")
        );
    }

    #[tokio::test(start_paused = true)]
    async fn only_a_few_errors_are_shown_in_each_window() {
        let mut transcript = Transcript::new("child", RULES);
        let shown = (0..100).filter(|_| transcript.count_error() <= ERRORS_SHOWN);
        assert_eq!(shown.count(), 5);
        tokio::time::sleep(WINDOW * 2).await;
        assert_eq!(transcript.count_error(), 1);
    }
}
