//! What a format adds to a job.

use super::cache::ProgramOutput;
use super::ciphertext::AllowedCiphertext;
use super::error::RenderError;
use super::rendered::Rendered;
use super::spec::RenderSpec;
use super::stage::Stage;

pub trait Recipe: Send + Sync {
    /// Whether the program asks the apiserver, and so waits while that is down.
    fn uses_cluster(&self) -> bool {
        false
    }

    /// Fills the empty stage, runs the program and returns what it printed. Blocks.
    fn run(&self, stage: &Stage) -> Result<String, RenderError>;

    /// The objects in an output, which may come from the cache.
    fn objects(&self, spec: &RenderSpec, output: &ProgramOutput) -> Rendered;

    /// Asked only if an object holds ciphertext, so it may read the inputs again.
    fn allowed_ciphertext(&self, spec: &RenderSpec) -> AllowedCiphertext;
}
