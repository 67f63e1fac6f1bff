//! One encrypted file of a plain stack.

use std::sync::Arc;

use crate::render::cache::ProgramOutput;
use crate::render::ciphertext::AllowedCiphertext;
use crate::render::decrypt;
use crate::render::encryption::SopsFormat;
use crate::render::error::RenderError;
use crate::render::files::FileContent;
use crate::render::input::{Input, InputKind};
use crate::render::job::RenderJob;
use crate::render::options::StackOptions;
use crate::render::recipe::Recipe;
use crate::render::rendered::Rendered;
use crate::render::spec::RenderSpec;
use crate::render::stage::Stage;

struct SopsRecipe;

/// The file's job, or `None` if the file is not encrypted.
pub fn file_job(
    path: &Arc<str>,
    file: &FileContent,
    options: &Arc<StackOptions>,
) -> Option<Arc<RenderJob>> {
    SopsFormat::detect(path, &file.bytes)?;
    let spec = RenderSpec {
        program: "sops",
        source: path.clone(),
        key: file.digest,
        inputs: vec![Input::new(path, String::new(), InputKind::Manifest, file)],
        options: options.clone(),
        warnings: Vec::new(),
    };
    Some(Arc::new(RenderJob::new(spec, SopsRecipe)))
}

impl Recipe for SopsRecipe {
    fn run(&self, stage: &Stage) -> Result<ProgramOutput, RenderError> {
        let text = stage.text(decrypt::plaintext(stage, &stage.spec.inputs[0])?)?;
        Ok(stage.output(text))
    }

    fn objects(&self, spec: &RenderSpec, output: &ProgramOutput) -> Rendered {
        spec.options.read_output(output, &spec.source)
    }

    /// The ciphertext that may stay. All of the file was decrypted, so what is left was encrypted twice on purpose.
    fn allowed_ciphertext(&self, _: &RenderSpec) -> AllowedCiphertext {
        AllowedCiphertext::Any
    }
}
