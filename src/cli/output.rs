//! Writing results. Text from files and servers goes through `escape` or `paint`, so that it cannot
//! drive the terminal.

use std::borrow::Cow;
use std::fmt::Write as _;
use std::io::{self, IsTerminal, Write};

use anyhow::Context as _;
use serde::Serialize;
use unicode_width::UnicodeWidthStr;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum OutputFormat {
    Text,
    Json,
}

/// Writes to standard output as is. A reader that has gone, as `head` does, is no error.
pub fn print(text: impl AsRef<[u8]>) -> anyhow::Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout
        .write_all(text.as_ref())
        .and_then(|()| stdout.flush())
    {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write to standard output"),
    }
}

/// Writes to standard error, where a failure has nowhere to be reported.
pub fn eprint(text: &str) {
    let _ = io::stderr().write_all(text.as_bytes());
}

pub fn print_json(value: &impl Serialize) -> anyhow::Result<()> {
    print(escape_json(&serde_json::to_string_pretty(value)?) + "\n")
}

/// Escapes control characters. JSON lets some control characters stand in its strings; a terminal would obey them.
pub fn escape_json(json: &str) -> String {
    let mut safe = String::with_capacity(json.len());
    for character in json.chars() {
        if character != '\n' && is_unsafe(character) {
            let _ = write!(safe, "\\u{:04x}", u32::from(character));
        } else {
            safe.push(character);
        }
    }
    safe
}

/// Makes text safe to show as part of one line.
pub fn escape(text: &str) -> Cow<'_, str> {
    if !text.contains(is_unsafe) {
        return text.into();
    }
    let mut safe = String::with_capacity(text.len() + 8);
    for character in text.chars() {
        if is_unsafe(character) {
            safe.extend(character.escape_default())
        } else {
            safe.push(character)
        }
    }
    safe.into()
}

/// How many columns of a terminal the text takes once it is escaped.
pub fn width(text: &str) -> usize {
    escape(text).width()
}

/// Whether it is a control character, a line separator or one of Unicode's bidirectional controls.
fn is_unsafe(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// The values are ANSI's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tone {
    Plain = 0,
    Strong = 1,
    Faint = 2,
    Bad = 31,
    Good = 32,
    Caution = 33,
}

/// What a stream can show.
#[derive(Clone, Copy, Debug)]
pub struct Screen {
    pub colour: bool,
    pub width: usize,
}

impl Screen {
    pub const PLAIN: Self = Self {
        colour: false,
        width: 80,
    };

    pub fn stdout() -> Self {
        Self::of(io::stdout())
    }

    pub fn stderr() -> Self {
        Self::of(io::stderr())
    }

    fn of(stream: impl IsTerminal + std::os::fd::AsFd) -> Self {
        if !stream.is_terminal() {
            return Self::PLAIN;
        }
        let colour_refused = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty())
            || std::env::var_os("TERM").is_some_and(|term| term == "dumb");
        // A serial console reports no size.
        let columns =
            rustix::termios::tcgetwinsize(stream).map_or(0, |size| usize::from(size.ws_col));
        Self {
            colour: !colour_refused,
            width: if columns == 0 {
                Self::PLAIN.width
            } else {
                columns.max(40)
            },
        }
    }

    /// Escapes the text, and colours it where that is wanted.
    pub fn paint(self, tone: Tone, text: &str) -> String {
        let text = escape(text);
        if self.colour && tone != Tone::Plain && !text.is_empty() {
            format!("\x1b[{}m{text}\x1b[0m", tone as u8)
        } else {
            text.into_owned()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOSTILE: &str = "é\x1b[2J\r\n\x7f\u{9b}\u{202e}";

    #[test]
    fn control_characters_are_shown_and_not_obeyed() {
        assert_eq!(escape(HOSTILE), r"é\u{1b}[2J\r\n\u{7f}\u{9b}\u{202e}");
        let coloured = Screen {
            colour: true,
            width: 80,
        };
        assert_eq!(
            coloured.paint(Tone::Bad, "a\x1b"),
            "\x1b[31ma\\u{1b}\x1b[0m"
        );
        assert_eq!(Screen::PLAIN.paint(Tone::Bad, "a"), "a");
    }

    #[test]
    fn width_counts_columns_and_not_characters() {
        for (text, columns) in [("shop", 4), ("東京", 4), ("e\u{301}", 1), ("\n", 2)] {
            assert_eq!(width(text), columns, "{text:?}");
        }
    }

    #[test]
    fn escaped_json_holds_no_control_character_and_reads_back_the_same() {
        let json = escape_json(&serde_json::to_string(HOSTILE).unwrap());
        assert!(!json.contains(is_unsafe));
        assert_eq!(serde_json::from_str::<String>(&json).unwrap(), HOSTILE);
    }
}
