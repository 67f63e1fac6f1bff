//! What a child prints: logged under its name, and searched for the cause of a failure.

use std::time::Duration;

use serde_json::Value;
use tokio::time::Instant;

const LONGEST_LINE: usize = 600;
/// A running child's errors are shown, but only so many in so long. The rest go to the debug level.
const ERRORS_SHOWN: u32 = 5;
const WINDOW: Duration = Duration::from_secs(600);
const FOREIGN_KEYS: &str = "etcd holds Secrets under a key that this node lacks; give it the keys of the \
                            cluster's first node with `trueup backup` and `trueup restore`";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Severity {
    #[default]
    Chatter,
    Error,
    Fatal,
}

#[derive(Default)]
pub struct Transcript {
    /// Every start and stop prints errors that mean nothing.
    pub serving: bool,
    worst: (Severity, String),
    window: Option<(Instant, u32)>,
}

impl Transcript {
    pub fn hear(&mut self, child: &str, line: &str) {
        let (severity, text) = read(line.trim_end());
        if text.contains("no matching prefix found") && self.worst.0 != Severity::Fatal {
            tracing::warn!("[{child}] {FOREIGN_KEYS}");
            self.worst = (Severity::Fatal, FOREIGN_KEYS.into());
        }
        // etcd calls it an error when a client hangs up, as the apiserver does while it starts.
        let harmless = text.starts_with("transport: loopyWriter.run returning");
        if severity >= Severity::Error && self.serving && !harmless && self.may_show() {
            tracing::info!("[{child}] {text}");
        } else {
            tracing::debug!("[{child}] {text}");
        }
        // What follows a fatal line is usage text or a stack trace.
        if severity >= self.worst.0 && self.worst.0 != Severity::Fatal && !text.is_empty() {
            self.worst = (severity, text);
        }
    }

    /// The line that best explains a failure.
    pub fn cause(&self) -> &str {
        &self.worst.1
    }

    fn may_show(&mut self) -> bool {
        self.window.take_if(|(since, _)| since.elapsed() > WINDOW);
        let (_, seen) = self.window.get_or_insert_with(|| (Instant::now(), 0));
        *seen = seen.saturating_add(1);
        *seen <= ERRORS_SHOWN
    }
}

/// Understands etcd's JSON, klog, and what Go prints as it dies.
fn read(line: &str) -> (Severity, String) {
    const LAST_WORDS: [&str; 7] = [
        "Error:",
        "error:",
        "panic:",
        "fatal error:",
        "flag provided but",
        "invalid value",
        "unexpected fault",
    ];
    let klog = line.split_once("] ").filter(|(head, _)| {
        head.as_bytes()
            .get(1..5)
            .is_some_and(|day| day.iter().all(u8::is_ascii_digit))
    });
    let (severity, text) = if let Ok(entry @ Value::Object(_)) = serde_json::from_str(line) {
        let text = ["msg", "error"]
            .map(|key| entry[key].as_str())
            .into_iter()
            .flatten()
            .collect::<Vec<_>>()
            .join(": ");
        match entry["level"].as_str() {
            Some("fatal" | "panic") => (Severity::Fatal, text),
            // It reports every client that hangs up.
            Some("error") if text.starts_with("transport:") => (Severity::Chatter, text),
            Some("error") => (Severity::Error, text),
            _ => (Severity::Chatter, text),
        }
    } else if let Some((head, text)) = klog {
        match (
            head.as_bytes()[0],
            text.strip_prefix("\"command failed\" err="),
        ) {
            (_, Some(cause)) => (
                Severity::Fatal,
                serde_json::from_str(cause).unwrap_or_else(|_| cause.into()),
            ),
            (b'F', _) => (Severity::Fatal, text.into()),
            // On etcd 3.4 every informer says this once, and then lists as usual.
            (b'E', _) if text.contains("watchlist request ended") => {
                (Severity::Chatter, text.into())
            }
            (b'E', _) => (Severity::Error, text.into()),
            _ => (Severity::Chatter, text.into()),
        }
    } else if LAST_WORDS.iter().any(|start| line.starts_with(start)) {
        (Severity::Fatal, line.into())
    } else {
        (Severity::Chatter, line.into())
    };
    // The apiserver quotes a value that it cannot decode.
    if text.contains("Kind=Secret") {
        return (severity, "(a line about a Secret is withheld)".into());
    }
    (severity, text.chars().take(LONGEST_LINE).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cause(output: &str) -> String {
        let mut transcript = Transcript::default();
        for line in output.lines() {
            transcript.hear("child", line);
        }
        transcript.cause().into()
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
        let mut transcript = Transcript::default();
        assert_eq!(
            (0..100).filter(|_| transcript.may_show()).count(),
            ERRORS_SHOWN as usize
        );
        tokio::time::sleep(WINDOW * 2).await;
        assert!(transcript.may_show());
    }
}
