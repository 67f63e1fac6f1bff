//! Text to checked objects, one document at a time.

use std::sync::Arc;

use serde_json::Value;

use super::document::{Document, Expand, Position, TextError, Unexpanded};
use super::events::{Part, locate};
use super::json;
use super::limits::{Budget, MAX_OBJECTS};
use super::parsed::{MAX_ERRORS, Parsed};
use super::report::{Reporter, Secrecy};
use super::section::{Section, sections};
use super::unpack::{Unpacker, expand_strings};
use super::yaml::{Builder, RepeatedKeys};
use crate::diagnostic::Diagnostic;

pub struct Reader<'a> {
    /// The objects' origin, and the file that errors name.
    pub source: Arc<str>,
    /// The namespace for objects that name none.
    pub namespace: &'a str,
    /// The text was decrypted: no error quotes it, and its objects are sensitive.
    pub secret: bool,
    pub expand: Option<Expand<'a>>,
    /// Variables are expanded in the text of each document before it is parsed, so a value may bring its own quotes.
    pub expands_text: bool,
    pub repeated_keys: RepeatedKeys,
    /// If this is set, what looks like a number or a boolean is one only below these keys, and text elsewhere.
    pub typed_keys: Option<&'static [&'static str]>,
}

/// A function that sees each object before it is checked. It may edit it, and returns whether to keep it.
type Prepare<'a> = &'a mut dyn FnMut(&mut Value) -> bool;

/// A function that receives each document that was parsed without error.
type Take<'a> = &'a mut dyn FnMut(Document, &Reporter, Option<Expand>, &mut Parsed);

impl<'a> Reader<'a> {
    pub fn new(source: impl Into<Arc<str>>, namespace: &'a str) -> Self {
        Self {
            source: source.into(),
            namespace,
            secret: false,
            expand: None,
            expands_text: false,
            repeated_keys: RepeatedKeys::Refused,
            typed_keys: None,
        }
    }

    /// Reads on past an error, to report them all.
    pub fn read(&self, text: &str, prepare: Prepare) -> Parsed {
        let mut parsed = Parsed::default();
        let secrecy = if self.secret {
            Secrecy::Decrypted
        } else {
            Secrecy::Manifests
        };
        self.documents(
            text,
            secrecy,
            &mut parsed,
            &mut |document, reporter, expand, parsed| {
                let expand = expand.filter(|_| document.verbatim);
                Unpacker {
                    source: &self.source,
                    namespace: self.namespace,
                    secret: self.secret,
                    reporter,
                    expand,
                    prepare,
                    parsed,
                    findings: Vec::new(),
                }
                .unpack(document);
            },
        );
        parsed.objects.shrink_to_fit();
        parsed
    }

    /// The documents of a file that holds no manifests, such as settings. Empty ones are left out.
    /// No error shows a line.
    pub fn values(&self, text: &str) -> Result<Vec<Value>, Vec<Diagnostic>> {
        let mut parsed = Parsed::default();
        let mut values = Vec::new();
        let secrecy = if self.secret {
            Secrecy::Decrypted
        } else {
            Secrecy::Values
        };
        let mut take = |document: Document,
                        reporter: &Reporter,
                        expand: Option<Expand>,
                        parsed: &mut Parsed| {
            let at = document.at;
            let expand = expand.filter(|_| document.verbatim);
            let mut value = json::into_value(document);
            if let Some(Err(error)) = expand.map(|expand| expand_strings(&mut value, expand)) {
                parsed
                    .errors
                    .push(reporter.diagnostic(TextError::unexpanded(at, error)));
            }
            values.push(value);
        };
        self.documents(text, secrecy, &mut parsed, &mut take);
        values.retain(|value| !value.is_null());
        if parsed.errors.is_empty() {
            Ok(values)
        } else {
            Err(parsed.errors)
        }
    }

    /// The error names its object, since the lines of a program's output are shown to nobody.
    fn unexpanded(&self, section: Section, secrecy: Secrecy, error: Unexpanded) -> Diagnostic {
        let at = Position::START.after(&section.text[..error.offset]);
        let written = Reader::new("", "").values(section.text).unwrap_or_default();
        let object = written.first().and_then(|root| {
            let (kind, name) = (root["kind"].as_str()?, root["metadata"]["name"].as_str()?);
            Some(format!("{kind}/{name}"))
        });
        let reporter = Reporter::new(&self.source, section, secrecy);
        Diagnostic {
            object,
            ..reporter.diagnostic(TextError::unexpanded(at, error))
        }
    }

    fn documents(&self, text: &str, secrecy: Secrecy, parsed: &mut Parsed, take: Take) {
        let mut budget = Budget::default();
        for mut section in sections(text) {
            let mut expand = self.expand.filter(|_| !opts_out_of_variables(section.text));
            let expanded;
            if let Some(expand) = expand.take_if(|_| self.expands_text) {
                expanded = expand(section.text).unwrap_or_else(|error| {
                    parsed.errors.push(self.unexpanded(section, secrecy, error));
                    String::new()
                });
                section.text = &expanded;
            }
            let reporter = Reporter::new(&self.source, section, secrecy);
            let start = section.text.trim_start();
            let as_json = start
                .starts_with(['{', '['])
                .then(|| json::split(section.text));
            let mut read = || {
                if let Some(Ok(documents)) = &as_json {
                    return documents.iter().try_for_each(|(at, text)| {
                        json::document(*at, text)
                            .map(|document| take(document, &reporter, expand, parsed))
                    });
                }
                let mut builder = Builder::new(
                    section.text,
                    &mut budget,
                    expand,
                    self.repeated_keys,
                    self.typed_keys,
                )?;
                loop {
                    let document = builder.next_document();
                    let sound = builder.errors.is_empty();
                    parsed.errors.extend(
                        builder
                            .errors
                            .drain(..)
                            .take(MAX_ERRORS)
                            .map(|p| reporter.diagnostic(p)),
                    );
                    parsed.warnings.extend(
                        builder
                            .warnings
                            .drain(..)
                            .take(20)
                            .map(|p| reporter.diagnostic(p)),
                    );
                    match document? {
                        Some(document) if sound => take(document, &reporter, expand, parsed),
                        Some(_) => {}
                        None => return Ok(()),
                    }
                }
            };
            if let Err(error) = read() {
                // Neither parser takes it. The one that got further has the better idea of why.
                let further = |other: &TextError| {
                    (other.at.line, other.at.column) > (error.at.line, error.at.column)
                };
                let other = as_json.and_then(Result::err).filter(further);
                parsed
                    .errors
                    .push(reporter.diagnostic(other.unwrap_or(error)));
            }
            parsed.warnings.truncate(MAX_ERRORS);
            if parsed.errors.len() >= MAX_ERRORS {
                parsed.errors.truncate(MAX_ERRORS);
                let message = format!("reading stopped after {MAX_ERRORS} errors");
                parsed
                    .errors
                    .push(Diagnostic::new(message).in_file(&*self.source));
                return;
            }
            if budget.is_spent() || parsed.objects.len() > MAX_OBJECTS {
                return;
            }
        }
    }
}

/// An error in the first document that [`Reader::values`] returns, placed by the keys that lead to it. It has a
/// remedy only if the text there shows a sign of pasting, such as a no-break space.
pub fn error_at(text: &str, file: &str, path: &[String], message: impl Into<String>) -> Diagnostic {
    placed_error(text, file, path, Part::Key, message.into())
}

/// An error as from [`error_at`], but placed at the value and not at its key.
pub fn value_error_at(
    text: &str,
    file: &str,
    path: &[String],
    message: impl Into<String>,
) -> Diagnostic {
    placed_error(text, file, path, Part::Value, message.into())
}

fn placed_error(
    text: &str,
    file: &str,
    path: &[String],
    part: Part,
    message: String,
) -> Diagnostic {
    let at = locate(text, 0, &[path], part)[0].unwrap_or(Position::START);
    let section = Section {
        text,
        lines_above: 0,
    };
    Reporter::new(file, section, Secrecy::Values).diagnostic(TextError::new(at, message, ""))
}

/// Flux's annotation for an object that holds `${…}` of its own, such as a shell script.
fn opts_out_of_variables(text: &str) -> bool {
    text.lines()
        .filter(|line| !line.trim_start().starts_with('#'))
        .any(|line| {
            let after = line
                .split_once("kustomize.toolkit.fluxcd.io/substitute")
                .map(|(_, after)| after);
            after.is_some_and(|after| {
                after
                    .trim_start_matches([':', ' ', '"', '\''])
                    .starts_with("disabled")
            })
        })
}
