//! Problems to faults: a place in the file, and a snippet unless it could be secret.

use std::cell::OnceCell;

use super::document::Problem;
use super::section::Section;
use crate::object::Fault;

const MAX_SNIPPET: usize = 200;

/// Whether a whole file is secret, or may hold a Secret somewhere.
pub struct Secrecy<'a> {
    text: &'a str,
    total: bool,
    names_secret: OnceCell<bool>,
}

impl<'a> Secrecy<'a> {
    pub fn new(text: &'a str, total: bool) -> Self {
        Self { text, total, names_secret: OnceCell::new() }
    }

    /// Broken text has no reliable `kind`, so this goes by words and errs towards silence.
    fn covers(&self, section: &str) -> bool {
        // With no kind it may be a piece of a Secret, cut off or parted by a stray `---`.
        let fragment = || {
            !words(section).any(|(word, _)| word == "kind")
                && (words(section).any(|(word, _)| word == "data")
                    || *self.names_secret.get_or_init(|| names_secret(self.text)))
        };
        self.total || names_secret(section) || fragment()
    }
}

/// Each word with the character that ends it.
fn words(text: &str) -> impl Iterator<Item = (&str, &str)> {
    let parts = |c: char| !c.is_ascii_alphanumeric() && c != '-';
    text.split_inclusive(parts).map(move |piece| piece.split_at(piece.trim_end_matches(parts).len()))
}

fn names_secret(text: &str) -> bool {
    words(text).any(|(word, end)| {
        matches!(word, "Secret" | "SecretList" | "stringData" | "secretGenerator" | "Opaque")
            || word.eq_ignore_ascii_case("secret") && end != ":"
    })
}

pub struct Reporter<'a> {
    file: &'a str,
    section: Section<'a>,
    secrecy: &'a Secrecy<'a>,
    /// `None` if they may not be quoted.
    lines: OnceCell<Option<Vec<&'a str>>>,
}

impl<'a> Reporter<'a> {
    pub fn new(file: &'a str, section: Section<'a>, secrecy: &'a Secrecy<'a>) -> Self {
        Self { file, section, secrecy, lines: OnceCell::new() }
    }

    pub fn line(&self, line: usize) -> u32 {
        (self.section.lines_above + line) as u32
    }

    pub fn fault(&self, problem: Problem) -> Fault {
        let text = self.section.text;
        let lines = self.lines.get_or_init(|| (!self.secrecy.covers(text)).then(|| text.lines().collect()));
        let snippet = lines.as_ref().and_then(|lines| lines.get(problem.at.line - 1));
        let visible = |c: char| if c.is_control() { ' ' } else { c };
        let look_alike = lines.as_ref().and_then(|lines| look_alike(lines, problem.at.line - 1));
        let message = match problem.quote.filter(|_| lines.is_some()) {
            Some(quote) => format!("{}: `{}`", problem.message, quote.escape_debug()),
            None => problem.message,
        };
        Fault {
            line: Some(self.line(problem.at.line)),
            column: Some(problem.at.column as u32),
            remedy: Some(look_alike.unwrap_or(problem.remedy).to_owned()).filter(|remedy| !remedy.is_empty()),
            snippet: snippet.map(|line| line.chars().take(MAX_SNIPPET).map(visible).collect()),
            ..Fault::new(message).in_file(self.file)
        }
    }
}

/// The remedy for what pasting from a web page leaves, and whose fault may show a line early or late.
fn look_alike(lines: &[&str], index: usize) -> Option<&'static str> {
    let mut near =
        lines.iter().skip(index.saturating_sub(1)).take(3).map(|line| line.trim_start_matches(' '));
    near.find_map(|line| match line {
        _ if line.contains(":\u{a0}") || line.starts_with("-\u{a0}") => {
            Some("a no-break space follows a `:` or `-` here or on a line beside it; use a plain space")
        }
        _ if line.starts_with("```") => Some("remove the Markdown fence"),
        _ if line.starts_with("// ") || line.starts_with("/* ") => {
            Some("JSON has no comments, and YAML's start with `#`")
        }
        _ => None,
    })
}
