//! The YAML parser's events and errors, with positions.

use std::collections::HashMap;

use granit_parser::{ErrorKind, Event, Parser, ScanError, StrInput};

use super::document::{Position, Quote, TextError};
use super::limits::too_deep;

pub struct Events<'a>(Parser<'a, StrInput<'a>>);

impl<'a> Events<'a> {
    pub fn new(text: &'a str) -> Self {
        let options = granit_parser::options! {
            block_scalar_indent_at_least_one: true,
            bom_inside_document_as_content: true,
            emit_comments: false,
        };
        Self(Parser::new_from_str_with_options(text, options))
    }

    pub fn next(&mut self) -> Result<(Event<'a>, Position), TextError> {
        let ended = || TextError::new(Position::START, "the text ends too early", "complete it");
        let (event, span) = self
            .0
            .next_event()
            .ok_or_else(ended)?
            .map_err(|error| explain(&error))?;
        Ok((
            event,
            Position {
                line: span.start.line().max(1),
                column: span.start.col() + 1,
            },
        ))
    }

    /// The first event of the next document.
    pub fn next_root(&mut self) -> Result<Option<(Event<'a>, Position)>, TextError> {
        loop {
            match self.next()? {
                (Event::StreamEnd { .. }, _) => return Ok(None),
                (event, at) if event.is_node() => return Ok(Some((event, at))),
                _ => {}
            }
        }
    }

    /// The next event, or `None` where the present list or map ends.
    pub fn next_inside(&mut self) -> Result<Option<(Event<'a>, Position)>, TextError> {
        Ok(Some(self.next()?).filter(|(event, _)| event.is_node()))
    }

    fn visit(
        &mut self,
        event: &Event,
        path: &mut Vec<String>,
        wanted: &mut Places,
    ) -> Result<(), TextError> {
        let is_map = matches!(event, Event::MappingStart { .. });
        if !is_map && !matches!(event, Event::SequenceStart { .. }) {
            return Ok(());
        }
        for index in 0_usize.. {
            let Some((mut child, at)) = self.next_inside()? else {
                break;
            };
            let mut value_at = at;
            if is_map {
                path.push(child.scalar().map_or("", |(key, _)| key).to_owned());
                self.visit(&child, path, wanted)?;
                (child, value_at) = self.next()?;
            } else {
                path.push(index.to_string());
            }
            if let Some(place) = wanted.get_mut(path) {
                *place = Some((at, value_at));
            }
            self.visit(&child, path, wanted)?;
            path.pop();
        }
        Ok(())
    }
}

/// The positions of a key and of its value. For an item of a list they are the same.
type Places = HashMap<Vec<String>, Option<(Position, Position)>>;

#[derive(Clone, Copy)]
pub enum Part {
    Key,
    Value,
}

/// Where each path, or the longest part of it that exists, stands in the text's `index`th document.
/// Parsing again costs only those who have errors.
pub fn locate(text: &str, index: usize, paths: &[&[String]], part: Part) -> Vec<Option<Position>> {
    let prefixes = paths
        .iter()
        .flat_map(|path| (1..=path.len()).map(|length| path[..length].to_vec()));
    let mut wanted: Places = prefixes.map(|prefix| (prefix, None)).collect();
    let mut events = Events::new(text);
    for passed in 0..=index {
        let Ok(Some((root, _))) = events.next_root() else {
            break;
        };
        let places = if passed == index {
            &mut wanted
        } else {
            &mut Places::new()
        };
        if events.visit(&root, &mut Vec::new(), places).is_err() {
            break;
        }
    }
    paths
        .iter()
        .map(|path| {
            let mut lengths = (1..=path.len()).rev();
            let (key, value) = lengths.find_map(|length| wanted[&path[..length]])?;
            Some(match part {
                Part::Key => key,
                Part::Value => value,
            })
        })
        .collect()
}

/// Refuses control characters. kubectl refuses these, or for U+0085 silently makes a space of it.
pub fn refuse_controls(text: &str) -> Result<(), TextError> {
    let suspect = |byte: u8| byte < 0x20 && byte != b'\n' && byte != b'\t' || byte >= 0x7f;
    if !text
        .bytes()
        .fold(false, |found, byte| found | suspect(byte))
    {
        return Ok(());
    }
    let refused =
        |c: char| c.is_control() && c != '\n' && c != '\t' || matches!(c, '\u{fffe}' | '\u{ffff}');
    let Some((offset, character)) = text.char_indices().find(|(_, c)| refused(*c)) else {
        return Ok(());
    };
    let message = format!(
        "YAML does not allow the control character U+{:04X}",
        u32::from(character)
    );
    let remedy = "remove it, or write it as \\uXXXX between double quotes";
    Err(TextError::new(
        Position::START.after(&text[..offset]),
        message,
        remedy,
    ))
}

fn explain(error: &ScanError) -> TextError {
    let at = Position {
        line: error.marker().line().max(1),
        column: error.marker().col() + 1,
    };
    let (message, remedy) = match error.kind() {
        ErrorKind::RecursionLimitExceeded => return too_deep(at),
        ErrorKind::UnexpectedCharacter { character, .. } => {
            let error = TextError::new(
                at,
                "a value cannot start with this character",
                "put it in quotes",
            );
            return TextError {
                quote: Some(Quote::Value(character.to_string())),
                ..error
            };
        }
        ErrorKind::TabNotAllowed
        | ErrorKind::TabInBlockIndentation
        | ErrorKind::TabInIndentation
        | ErrorKind::TabInPlainScalar
        | ErrorKind::TabAtBlockScalarStart => {
            ("a tab is used for indentation", "indent with spaces")
        }
        ErrorKind::UnclosedQuotedScalar => ("this quote is never closed", "close it"),
        ErrorKind::UnknownAnchor => (
            "this alias has no anchor above it in its document",
            "define one, or quote a value that starts with `*`",
        ),
        ErrorKind::MappingValueNotAllowed => (
            "a `:` is not expected here",
            "check the indentation, or quote a value that holds `: `",
        ),
        ErrorKind::SimpleKeyExpected => (
            "a key has no `:` after it",
            "add it, or check the indentation and look for merge-conflict markers",
        ),
        ErrorKind::ExpectedBlockMappingKey | ErrorKind::ExpectedBlockSequenceEntry => (
            "this does not line up with the entries above it",
            "check the indentation",
        ),
        ErrorKind::UnknownQuotedScalarEscape => (
            "a backslash starts an unknown escape",
            "double it, or use single quotes",
        ),
        _ => {
            return TextError::new(
                at,
                format!("invalid YAML: {}", error.info()),
                "correct the syntax",
            );
        }
    };
    TextError::new(at, message, remedy)
}
