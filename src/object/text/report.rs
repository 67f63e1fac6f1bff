//! Errors in the text to diagnostics: a place in the file, and a snippet unless it could be secret.

use std::cell::OnceCell;

use super::document::{Quote, TextError};
use super::section::Section;
use crate::diagnostic::Diagnostic;

const MAX_SNIPPET: usize = 200;

/// What a text is, which decides how much of it an error may quote.
#[derive(Clone, Copy, PartialEq)]
pub enum Secrecy {
    /// The lines of an object that is no Secret.
    Manifests,
    /// Only keys may be quoted. Settings, values and patches can hold a password on any line.
    Values,
    /// Nothing may be quoted.
    Decrypted,
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Quotable {
    Nothing,
    Keys,
    Lines,
}

impl Secrecy {
    /// How much of a section may be quoted. Broken text has no reliable `kind`, so this goes by words and errs towards
    /// silence.
    fn quotable(self, section: &str) -> Quotable {
        let has = |wanted: &str| words(section).any(|(word, _)| word == wanted);
        let has_data = || section.lines().any(|line| line.starts_with("data:"));
        match self {
            Self::Decrypted => Quotable::Nothing,
            _ if names_secret(section) => Quotable::Nothing,
            Self::Values => Quotable::Keys,
            // A Secret whose kind is misspelt.
            Self::Manifests if has_data() && !has("ConfigMap") => Quotable::Nothing,
            Self::Manifests if has("apiVersion") && has("kind") => Quotable::Lines,
            // It may be a stray values file, or a piece of a Secret that was cut off or parted by a `---`.
            Self::Manifests => Quotable::Nothing,
        }
    }
}

/// Each word with the character that ends it.
fn words(text: &str) -> impl Iterator<Item = (&str, &str)> {
    let parts = |c: char| !c.is_ascii_alphanumeric() && c != '-';
    text.split_inclusive(parts)
        .map(move |piece| piece.split_at(piece.trim_end_matches(parts).len()))
}

fn names_secret(text: &str) -> bool {
    words(text).any(|(word, end)| {
        matches!(
            word,
            "Secret" | "SecretList" | "stringData" | "secretGenerator" | "Opaque"
        ) || word.eq_ignore_ascii_case("secret") && end != ":"
    })
}

pub struct Reporter<'a> {
    file: &'a str,
    section: Section<'a>,
    secrecy: Secrecy,
    quotable: OnceCell<Quotable>,
    lines: OnceCell<Vec<&'a str>>,
}

impl<'a> Reporter<'a> {
    pub fn new(file: &'a str, section: Section<'a>, secrecy: Secrecy) -> Self {
        Self {
            file,
            section,
            secrecy,
            quotable: OnceCell::new(),
            lines: OnceCell::new(),
        }
    }

    pub fn line(&self, line: usize) -> u32 {
        (self.section.lines_above + line) as u32
    }

    pub fn diagnostic(&self, error: TextError) -> Diagnostic {
        let TextError { at, remedy, .. } = error;
        let lines = self
            .lines
            .get_or_init(|| self.section.text.lines().collect());
        let snippet = lines
            .get(at.line - 1)
            .filter(|_| self.may_quote(Quotable::Lines));
        let visible = |c: char| if c.is_control() { ' ' } else { c };
        let remedy = look_alike(lines, at.line - 1).unwrap_or(remedy);
        Diagnostic {
            line: Some(self.line(at.line)),
            column: Some(at.column as u32),
            remedy: (!remedy.is_empty()).then(|| remedy.to_owned()),
            snippet: snippet.map(|line| line.chars().take(MAX_SNIPPET).map(visible).collect()),
            ..Diagnostic::new(self.message(error)).in_file(self.file)
        }
    }

    pub fn message(&self, error: TextError) -> String {
        let quote = match error.quote {
            Some(Quote::Key(key)) if self.may_quote(Quotable::Keys) => key,
            Some(Quote::Value(text)) if self.may_quote(Quotable::Lines) => text,
            _ => return error.message,
        };
        format!("{}: `{}`", error.message, quote.escape_debug())
    }

    fn may_quote(&self, wanted: Quotable) -> bool {
        *self
            .quotable
            .get_or_init(|| self.secrecy.quotable(self.section.text))
            >= wanted
    }
}

/// The remedy for what pasting from a web page leaves, and whose error may show a line early or late.
fn look_alike(lines: &[&str], index: usize) -> Option<&'static str> {
    let mut near = lines
        .iter()
        .skip(index.saturating_sub(1))
        .take(3)
        .map(|line| line.trim_start_matches(' '));
    near.find_map(|line| match line {
        _ if line.contains(":\u{a0}") || line.starts_with("-\u{a0}") => Some(
            "a no-break space follows a `:` or `-` here or on a line beside it; use a plain space",
        ),
        _ if line.starts_with("```") => Some("remove the Markdown fence"),
        _ if line.starts_with("// ") || line.starts_with("/* ") => {
            Some("JSON has no comments, and YAML's start with `#`")
        }
        _ => None,
    })
}
