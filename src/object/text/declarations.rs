//! Finds objects and their fields again in a text, to place what someone else has found wrong with them.

use serde_json::Value;

use super::document::{Position, TextError};
use super::events::{Part, locate};
use super::reader::Reader;
use super::report::{Reporter, Secrecy};
use super::section::{Section, sections};
use crate::diagnostic::Diagnostic;

/// One object as it is written, with no variable expanded.
pub struct Declaration<'a> {
    pub value: Value,
    /// The line, as the object's `Origin` has it.
    pub line: u32,
    section: Section<'a>,
    /// The keys that lead to it, if it is an item of a list.
    path: Vec<String>,
}

/// The declarations in the sections that `is_wanted`, each a document between `---` lines.
pub fn declarations(text: &str, is_wanted: impl Fn(&Section) -> bool) -> Vec<Declaration<'_>> {
    let mut found = Vec::new();
    for section in sections(text).filter(is_wanted) {
        let documents = Reader::new("", "").values(section.text).unwrap_or_default();
        let Some(root) = documents.into_iter().next() else {
            continue;
        };
        let (values, paths): (Vec<_>, Vec<_>) = items_of(root).into_iter().unzip();
        let starts = locate(
            section.text,
            0,
            &paths.iter().map(Vec::as_slice).collect::<Vec<_>>(),
            Part::Key,
        );
        for ((value, path), start) in values.into_iter().zip(paths).zip(starts) {
            let line = start.map_or_else(|| section.first_content_line(), |start| start.line);
            found.push(Declaration {
                value,
                line: (section.lines_above + line) as u32,
                section,
                path,
            });
        }
    }
    found
}

fn items_of(mut root: Value) -> Vec<(Value, Vec<String>)> {
    let is_list = root["kind"]
        .as_str()
        .is_some_and(|kind| kind.ends_with("List"))
        && root["items"].is_array();
    let prefix = Vec::from_iter(is_list.then(|| "items".to_owned()));
    if is_list {
        root = root["items"].take();
    }
    let Value::Array(items) = root else {
        return vec![(root, Vec::new())];
    };
    let paths = (0..).map(|index: usize| [&prefix[..], &[index.to_string()]].concat());
    items.into_iter().zip(paths).collect()
}

impl Declaration<'_> {
    /// A diagnostic with no message, at the field or at as much of it as is written.
    pub fn place_of(&self, field: &[String], file: &str) -> Diagnostic {
        let path = [&self.path, field].concat();
        let start = Position {
            line: self.line as usize - self.section.lines_above,
            column: 1,
        };
        let at = locate(self.section.text, 0, &[&path], Part::Key)[0].unwrap_or(start);
        Reporter::new(file, self.section, Secrecy::Manifests).diagnostic(TextError::new(at, "", ""))
    }
}
