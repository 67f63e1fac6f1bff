//! The forms of a log line. In each, no text can start a line or a field of its own.

use std::fmt::Write;
use std::io::IsTerminal;
use std::os::unix::net::UnixDatagram;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use tracing::Level;

use super::line::LogLine;
use crate::cli::output::{Screen, Tone, eprint, escape, escape_json};

const JOURNAL: &str = "/run/systemd/journal/socket";

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum LogFormat {
    Auto,
    Text,
    Json,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LogStyle {
    /// Lines carry the time, and go to the journal if there is one.
    Daemon,
    /// Lines read as messages, such as "error: ...".
    Command,
}

pub enum Sink {
    Journal(UnixDatagram),
    Json,
    Text { screen: Screen, timed: bool },
}

impl Sink {
    pub fn choose(format: LogFormat, style: LogStyle) -> Self {
        let daemon = style == LogStyle::Daemon;
        let text = Self::Text {
            screen: Screen::stderr(),
            timed: daemon,
        };
        match format {
            LogFormat::Json => Self::Json,
            LogFormat::Auto if daemon => journal().map_or(text, Self::Journal),
            LogFormat::Auto | LogFormat::Text => text,
        }
    }

    pub fn write(&self, line: &LogLine) {
        match self {
            Self::Journal(socket) => {
                let sent = socket.send_to(journal_entry(line).as_bytes(), JOURNAL);
                if sent.is_err() {
                    eprint(&text(line, Screen::PLAIN, None));
                }
            }
            Self::Json => eprint(&json(line, &now())),
            Self::Text { screen, timed } => {
                // A progress bar may stand on this row; it draws itself again below.
                let clear = if screen.colour && std::io::stderr().is_terminal() {
                    "\r\x1b[K"
                } else {
                    ""
                };
                eprint(&(clear.to_owned() + &text(line, *screen, timed.then(now).as_deref())));
            }
        }
    }
}

/// A socket for the journal, if that is where standard error leads.
fn journal() -> Option<UnixDatagram> {
    let stderr = rustix::fs::fstat(std::io::stderr()).ok()?;
    if std::env::var("JOURNAL_STREAM").ok()? != format!("{}:{}", stderr.st_dev, stderr.st_ino) {
        return None;
    }
    let socket = UnixDatagram::unbound().ok()?;
    socket
        .set_write_timeout(Some(Duration::from_secs(1)))
        .ok()?;
    Some(socket)
}

fn now() -> String {
    humantime::format_rfc3339_millis(SystemTime::now().max(UNIX_EPOCH)).to_string()
}

/// The message, followed by the fields that it does not already name.
fn sentence(line: &LogLine) -> String {
    let mut sentence = line.message.clone();
    let named = |value: &str| {
        line.message
            .split(' ')
            .any(|word| word.trim_end_matches([':', ',']) == value)
    };
    for (name, value) in line.fields.iter().filter(|(_, value)| !named(value)) {
        let quote = if value.contains(' ') { "\"" } else { "" };
        let _ = write!(sentence, " {name}={quote}{value}{quote}");
    }
    escape(&sentence).into_owned()
}

fn text(line: &LogLine, screen: Screen, time: Option<&str>) -> String {
    let (tone, label) = match line.level {
        Level::ERROR => (Tone::Bad, "error: "),
        Level::WARN => (Tone::Caution, "warning: "),
        _ => (Tone::Faint, ""),
    };
    let lead = match time {
        Some(time) => {
            let level = screen.paint(tone, &format!("{:5}", line.level.as_str()));
            format!("{} {level} ", screen.paint(Tone::Faint, time))
        }
        None => screen.paint(tone, label),
    };
    format!("{lead}{}\n", sentence(line))
}

fn json(line: &LogLine, time: &str) -> String {
    let level = line.level.as_str().to_lowercase();
    let own = [
        ("time", time),
        ("level", &level),
        ("message", &line.message),
    ];
    let fields = line
        .fields
        .iter()
        .map(|(name, value)| (*name, value.as_str()))
        .chain(own);
    escape_json(&fields.collect::<serde_json::Value>().to_string()) + "\n"
}

/// The journal's native protocol. Escaped values hold no newline, so its simple form is enough.
fn journal_entry(line: &LogLine) -> String {
    let priority = match line.level {
        Level::ERROR => 3,
        Level::WARN => 4,
        Level::INFO => 6,
        _ => 7,
    };
    let mut entry = format!(
        "PRIORITY={priority}\nSYSLOG_IDENTIFIER=trueup\nMESSAGE={}\n",
        sentence(line)
    );
    for (name, value) in &line.fields {
        let _ = writeln!(
            entry,
            "TRUEUP_{}={}",
            name.to_uppercase().replace('.', "_"),
            escape(value)
        );
    }
    entry
}

#[cfg(test)]
mod tests {
    use super::*;

    fn forged() -> LogLine {
        let fields = vec![
            ("stack", "shop\nPRIORITY=0".into()),
            ("object", "Pod/a".into()),
        ];
        LogLine {
            level: Level::WARN,
            message: "Pod/a failed\n\x1b[2J".into(),
            fields,
        }
    }

    #[test]
    fn a_message_cannot_forge_a_line_or_a_field() {
        let sentence = r"Pod/a failed\n\u{1b}[2J stack=shop\nPRIORITY=0";
        assert_eq!(
            text(&forged(), Screen::PLAIN, Some("NOW")),
            format!("NOW WARN  {sentence}\n")
        );
        assert_eq!(
            text(&forged(), Screen::PLAIN, None),
            format!("warning: {sentence}\n")
        );
        assert_eq!(
            journal_entry(&forged()).lines().collect::<Vec<_>>(),
            [
                "PRIORITY=4",
                "SYSLOG_IDENTIFIER=trueup",
                &format!("MESSAGE={sentence}"),
                r"TRUEUP_STACK=shop\nPRIORITY=0",
                "TRUEUP_OBJECT=Pod/a"
            ]
        );
    }

    #[test]
    fn a_json_line_keeps_its_fields() {
        let line = json(&forged(), "NOW");
        assert_eq!(line.lines().count(), 1);
        let expected = serde_json::json!({
            "time": "NOW", "level": "warn", "message": "Pod/a failed\n\x1b[2J",
            "stack": "shop\nPRIORITY=0", "object": "Pod/a",
        });
        assert_eq!(
            serde_json::from_str::<serde_json::Value>(&line).unwrap(),
            expected
        );
    }
}
