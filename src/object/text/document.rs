//! What the YAML and JSON parsers hand to the reader.

use std::borrow::Cow;

use serde_json::Value;

/// A function that expands the variables in a scalar's text, or says why it cannot.
pub type Expand<'a> = &'a (dyn Fn(&str) -> Result<String, Unexpanded> + Sync);

pub struct Unexpanded {
    pub message: String,
    /// A piece of the text, added to the message unless it may be secret.
    pub quote: Option<String>,
    /// Where the reference starts, in bytes from the start of the text.
    pub offset: usize,
    pub remedy: &'static str,
}

impl From<&str> for Unexpanded {
    fn from(message: &str) -> Self {
        Self {
            message: message.to_owned(),
            quote: None,
            offset: 0,
            remedy: "set it under `vars` in the config, or write `$${` for a literal `${`",
        }
    }
}

/// A line and a column, counted from 1, within the text that was parsed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    pub line: usize,
    pub column: usize,
}

impl Position {
    pub const START: Self = Self { line: 1, column: 1 };

    /// Where one arrives by passing over `text`.
    pub fn after(self, text: &str) -> Self {
        match text.rsplit_once('\n') {
            Some((above, last)) => {
                let breaks = above.bytes().filter(|byte| *byte == b'\n').count() + 1;
                Self {
                    line: self.line + breaks,
                    column: last.chars().count() + 1,
                }
            }
            None => Self {
                column: self.column + text.chars().count(),
                ..self
            },
        }
    }

    /// Places a position that counts from `self`.
    pub fn plus(self, inner: Self) -> Self {
        let column = if inner.line == 1 {
            self.column + inner.column - 1
        } else {
            inner.column
        };
        Self {
            line: self.line + inner.line - 1,
            column,
        }
    }
}

#[derive(Debug)]
pub struct TextError {
    pub at: Position,
    pub message: String,
    pub quote: Option<Quote>,
    pub remedy: &'static str,
}

/// A few characters of the text, added to the message unless they may be secret.
#[derive(Debug)]
pub enum Quote {
    Key(String),
    Value(String),
}

impl TextError {
    pub fn new(at: Position, message: impl Into<String>, remedy: &'static str) -> Self {
        Self {
            at,
            message: message.into(),
            quote: None,
            remedy,
        }
    }

    pub fn unexpanded(at: Position, error: Unexpanded) -> Self {
        Self {
            quote: error.quote.map(Quote::Value),
            ..Self::new(at, error.message, error.remedy)
        }
    }

    pub fn quoting_key(self, key: &str) -> Self {
        Self {
            quote: Some(Quote::Key(key.chars().take(60).collect())),
            ..self
        }
    }
}

pub struct Document<'a> {
    pub at: Position,
    /// The document, without `items`.
    pub root: Value,
    /// The root's `items`, or its elements if it is a list. They are kept as JSON text, which is far
    /// smaller than a tree, since only a `kind` further down tells whether each is an object of its own.
    pub items: Option<Vec<(Position, Cow<'a, str>)>>,
    /// Text in which paths can be looked up, where it starts, and which of its documents this is.
    pub source: (&'a str, Position, usize),
    /// Whether variables are yet to be expanded.
    pub verbatim: bool,
}
