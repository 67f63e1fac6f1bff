//! Variables in values files, for `substitute: inputs` and `substitute: flux`.

use std::fs;

use crate::diagnostic::Diagnostic;
use crate::object::text::{Reader, RepeatedKeys, decode, decode_lossy};
use crate::render::error::RenderError;
use crate::render::input::Input;
use crate::render::stage::Stage;
use crate::render::variables::Variables;

/// Under `substitute: flux`, a values file whose name ends so is not expanded. Flux expands nothing in a generated
/// Secret, and an encrypted password that holds `$$` cannot be escaped without its key.
pub const VERBATIM: &str = ".verbatim.yaml";

/// The file's documents as JSON, or `None` if it has nothing to expand. `bytes` are decrypted already.
pub fn expand(
    input: &Input,
    bytes: Vec<u8>,
    variables: &Variables,
) -> Result<Option<String>, Vec<Diagnostic>> {
    let text = decode(bytes).map_err(|error| vec![error.in_file(&input.path)])?;
    let as_text = variables.go_into_text();
    let has_work = text.contains("${") || (as_text && text.contains("$$"));
    if !has_work || (as_text && input.path.ends_with(VERBATIM)) {
        return Ok(None);
    }
    let expand = |text: &str| variables.expand(text);
    let reader = Reader {
        secret: input.encrypted.is_some(),
        expand: Some(&expand),
        expands_text: as_text,
        repeated_keys: RepeatedKeys::LastWins,
        ..Reader::new(&*input.path, "")
    };
    let documents = reader.values(&text)?;
    Ok(Some(
        documents
            .iter()
            .map(|root| format!("---\n{root}\n"))
            .collect(),
    ))
}

/// Rewrites these files of a filled stage. Returns whether a decrypted variable went into one.
pub fn expand_staged(stage: &Stage, staged: &[String]) -> Result<bool, RenderError> {
    let Some(variables) = stage.spec.options.variables_for_values() else {
        return Ok(false);
    };
    let mut has_secret = false;
    for input in stage
        .spec
        .inputs
        .iter()
        .filter(|input| staged.contains(&input.staged))
    {
        let bytes = fs::read(stage.path(&input.staged)).map_err(|error| stage.io_error(error))?;
        has_secret |= variables.is_secret_in(&decode_lossy(&bytes));
        if let Some(text) = expand(input, bytes, variables).map_err(RenderError::Permanent)? {
            stage.write(&input.staged, text.as_bytes())?;
        }
    }
    Ok(has_secret)
}
