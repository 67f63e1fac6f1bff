//! What is wrong, said for a person. Nothing here does I/O.
//!
//! - An **origin** is the file and line that declare something.
//! - A **diagnostic** is an error or a warning, with its place and remedy. It never holds a secret.
//! - A **refusal** is the cause and remedy of a pod that admission has refused.

mod refusal;
pub mod suggest;

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use self::refusal::Refusal;

/// The place of a declaration.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Origin {
    /// The `trueup/source` annotation: an absolute path with links unresolved, or `builtin:…`. For rendered
    /// stacks it lies inside the stack's folder.
    pub source: Arc<str>,
    /// The line, counted from 1. It is 0 when there is no line to give.
    pub line: u32,
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.source)?;
        if self.line > 0 {
            write!(f, ":{}", self.line)
        } else {
            Ok(())
        }
    }
}

/// Something that a person has to put right. No field may hold a secret value.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Diagnostic {
    /// The file's path, which is absolute; the status shows it relative to its manifest directory.
    pub file: Option<String>,
    pub line: Option<u32>,
    pub column: Option<u32>,
    pub object: Option<String>,
    /// The cause, on one line.
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remedy: Option<String>,
    /// The text of `line`, unless it could belong to a Secret.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub snippet: Option<String>,
}

impl Diagnostic {
    pub fn new(message: impl Into<String>) -> Self {
        Self {
            message: message.into(),
            ..Self::default()
        }
    }

    pub fn in_file(self, file: impl AsRef<Path>) -> Self {
        Self {
            file: Some(file.as_ref().to_string_lossy().into_owned()),
            ..self
        }
    }

    pub fn at(self, origin: &Origin) -> Self {
        Self {
            line: (origin.line > 0).then_some(origin.line),
            ..self.in_file(&*origin.source)
        }
    }

    /// Places it at the start of a line.
    pub fn at_line(self, file: impl AsRef<Path>, line: u32) -> Self {
        Self {
            line: Some(line),
            column: Some(1),
            ..self.in_file(file)
        }
    }

    /// Keeps a remedy that it already has.
    pub fn or_remedy(mut self, remedy: &str) -> Self {
        if self.remedy.is_none() {
            self.remedy = Some(remedy.to_owned());
        }
        self
    }

    pub fn with_remedy(self, remedy: impl Into<String>) -> Self {
        Self {
            remedy: Some(remedy.into()),
            ..self
        }
    }

    /// The first of the errors, with `outcome` before its message and a count of the others after it.
    pub fn summing_up(outcome: &str, errors: &[Self]) -> Option<Self> {
        let (first, others) = errors.split_first()?;
        let mut message = format!("{outcome}: {}", first.message);
        if !others.is_empty() {
            message += &format!(" (and {} more)", others.len());
        }
        Some(Self {
            message,
            ..first.clone()
        })
    }

    /// The place as `file:line:column`, as far as it is known.
    pub fn place(&self) -> Option<String> {
        let file = self.file.as_ref()?;
        Some(match (self.line, self.column) {
            (Some(line), Some(column)) => format!("{file}:{line}:{column}"),
            (Some(line), None) => format!("{file}:{line}"),
            (None, _) => file.clone(),
        })
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(place) = self.place() {
            write!(f, "{place}: ")?;
        }
        if let Some(object) = &self.object {
            write!(f, "{object}: ")?;
        }
        f.write_str(&self.message)?;
        if let Some(remedy) = &self.remedy {
            write!(f, "; {remedy}")?;
        }
        Ok(())
    }
}

impl std::error::Error for Diagnostic {}
