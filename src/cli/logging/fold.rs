//! Folds repeated lines. It needs no timer: counts come out with the next line, or at exit.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::line::LogLine;

const WINDOW: Duration = Duration::from_secs(300);
/// How often a line is shown within a window, before it is only counted.
const SHOWN: u32 = 3;
const REMEMBERED: usize = 64;

struct Repeat {
    line: LogLine,
    first: Instant,
    count: u32,
}

#[derive(Default)]
pub struct Repeats {
    /// The recent lines, oldest first.
    recent: VecDeque<Repeat>,
}

impl Repeats {
    /// What to write now that this line has come.
    pub fn pass(&mut self, line: LogLine, now: Instant) -> Vec<LogLine> {
        let expired = self
            .recent
            .iter()
            .take_while(|seen| now - seen.first >= WINDOW)
            .count();
        let forgotten = expired.max(self.recent.len().saturating_sub(REMEMBERED));
        let mut lines: Vec<_> = self
            .recent
            .drain(..forgotten)
            .filter_map(Repeat::unfold)
            .collect();
        if let Some(seen) = self.recent.iter_mut().find(|seen| seen.line == line) {
            seen.count = seen.count.saturating_add(1);
            if seen.count <= SHOWN {
                lines.push(line);
            }
            return lines;
        }
        // Each change to the cluster gets its line, however alike.
        if !line.fields.iter().any(|(name, _)| *name == "action") {
            self.recent.push_back(Repeat {
                line: line.clone(),
                first: now,
                count: 1,
            });
        }
        lines.push(line);
        lines
    }

    pub fn unfold_all(&mut self) -> Vec<LogLine> {
        self.recent.drain(..).filter_map(Repeat::unfold).collect()
    }
}

impl Repeat {
    fn unfold(self) -> Option<LogLine> {
        let message = |hidden| format!("repeated {hidden} more times: {}", self.line.message);
        (self.count > SHOWN).then(|| LogLine {
            message: message(self.count - SHOWN),
            ..self.line.clone()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn line(message: &str) -> LogLine {
        LogLine {
            level: tracing::Level::WARN,
            message: message.into(),
            fields: Vec::new(),
        }
    }

    #[test]
    fn interleaved_repeats_are_counted_and_reported_when_their_window_ends() {
        let (mut repeats, start) = (Repeats::default(), Instant::now());
        let written = ["a", "b"]
            .repeat(10)
            .into_iter()
            .flat_map(|text| repeats.pass(line(text), start));
        assert_eq!(written.count(), 6);
        let later = repeats.pass(line("a"), start + WINDOW);
        assert_eq!(
            later,
            ["repeated 7 more times: a", "repeated 7 more times: b", "a"].map(line)
        );
        assert_eq!(repeats.unfold_all(), []);
    }

    #[test]
    fn changes_to_the_cluster_are_never_folded() {
        let mut repeats = Repeats::default();
        let repair = LogLine {
            fields: vec![("action", "repaired".into())],
            ..line("repaired")
        };
        assert!((0..10).all(|_| repeats.pass(repair.clone(), Instant::now()) == [repair.clone()]));
    }

    #[test]
    fn memory_is_bounded() {
        let mut repeats = Repeats::default();
        for number in 0..1000 {
            repeats.pass(line(&number.to_string()), Instant::now());
        }
        assert!(repeats.recent.len() <= REMEMBERED + 1);
    }
}
