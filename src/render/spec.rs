//! What every job has, whatever its format.

use std::sync::Arc;

use super::input::Input;
use super::options::StackOptions;
use crate::diagnostic::Diagnostic;
use crate::object::Checksum;

pub struct RenderSpec {
    /// The program, as messages name it, such as `helm`.
    pub program: &'static str,
    /// The origin of its objects, which also names it in the cache.
    pub source: Arc<str>,
    /// The checksum of all that the program's output depends on, wherever the files lie. Cached entries and the stamps
    /// of Helm hooks hold it, so to change how it is computed would render every stack anew and run every hook again.
    pub key: Checksum,
    pub inputs: Vec<Input>,
    pub options: Arc<StackOptions>,
    pub warnings: Vec<Diagnostic>,
}

impl RenderSpec {
    pub fn decrypts(&self) -> bool {
        self.inputs.iter().any(|input| input.encrypted.is_some())
    }

    /// An error that has no better place than the job's source.
    pub fn error(&self, message: impl Into<String>) -> Diagnostic {
        Diagnostic::new(message).in_file(&*self.source)
    }
}
