//! What a format adds to a job.

use super::cache::ProgramOutput;
use super::ciphertext::AllowedCiphertext;
use super::error::RenderError;
use super::rendered::Rendered;
use super::spec::RenderSpec;
use super::stage::Stage;
use crate::object::Checksum;
use crate::stack::Chart;

pub trait Recipe: Send + Sync {
    /// The chart, if the job is one. A chart asks the apiserver, and so waits for that and for its order.
    fn chart(&self, _: &RenderSpec) -> Option<Chart> {
        None
    }

    /// Whether an output that was cached under another key than the job's has the job's inputs.
    fn accepts_other_key(&self, _: Checksum, _: &ProgramOutput) -> bool {
        false
    }

    /// Fills the empty stage, runs the program and returns what it printed. Blocks.
    fn run(&self, stage: &Stage) -> Result<ProgramOutput, RenderError>;

    /// The objects in an output, which may come from the cache.
    fn objects(&self, spec: &RenderSpec, output: &ProgramOutput) -> Rendered;

    /// The ciphertext that may stay. It is asked only if an object holds ciphertext, so it may read the inputs again.
    fn allowed_ciphertext(&self, spec: &RenderSpec) -> AllowedCiphertext;
}
