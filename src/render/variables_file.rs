//! A directory's `_vars.yaml`: a map of variables, or one Secret or ConfigMap, and either may be encrypted.

use std::collections::BTreeMap;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::cache::ProgramOutput;
use super::ciphertext::AllowedCiphertext;
use super::decrypt;
use super::error::RenderError;
use super::files::FileContent;
use super::input::{Input, InputKind};
use super::job::RenderJob;
use super::recipe::Recipe;
use super::rendered::Rendered;
use super::spec::RenderSpec;
use super::stage::Stage;
use super::variables::Variables;
use crate::config::{read_placed, read_vars};
use crate::diagnostic::Diagnostic;
use crate::object::text::{Reader, decode};

pub enum VariablesFile {
    Read(Variables),
    /// An encrypted file, whose job's result has the variables.
    Encrypted(Arc<RenderJob>),
    Failed(Vec<Diagnostic>),
}

impl VariablesFile {
    pub fn new(path: &str, file: FileContent) -> Self {
        let input = Input::new(path, String::new(), InputKind::Values, &file);
        if input.encrypted.is_some() {
            let spec = RenderSpec {
                program: "sops",
                source: path.into(),
                key: file.digest,
                inputs: vec![input],
                options: Arc::default(),
                warnings: Vec::new(),
            };
            return Self::Encrypted(Arc::new(RenderJob::new(spec, VariablesRecipe)));
        }
        match decode(file.bytes).and_then(|text| parse(&text)) {
            Ok(variables) => Self::Read(variables),
            Err(error) => Self::Failed(vec![error.in_file(path)]),
        }
    }
}

struct VariablesRecipe;

impl Recipe for VariablesRecipe {
    fn run(&self, stage: &Stage) -> Result<ProgramOutput, RenderError> {
        let text = stage.text(decrypt::plaintext(stage, &stage.spec.inputs[0])?)?;
        Ok(stage.output(text))
    }

    fn objects(&self, spec: &RenderSpec, output: &ProgramOutput) -> Rendered {
        match parse(&output.text) {
            Ok(variables) => Rendered {
                variables: Some(Box::new(variables.into_secret())),
                ..Rendered::default()
            },
            Err(error) => Rendered::failed(vec![error.in_file(&*spec.source)]).without_lines(),
        }
    }

    fn allowed_ciphertext(&self, _: &RenderSpec) -> AllowedCiphertext {
        AllowedCiphertext::Any
    }
}

fn parse(text: &str) -> Result<Variables, Diagnostic> {
    if text.trim().is_empty() {
        return Ok(Variables::default());
    }
    let documents = Reader::new("", "").values(text).unwrap_or_default();
    let manifest = documents
        .first()
        .filter(|root| root["metadata"].is_object());
    match manifest.and_then(|root| root["kind"].as_str()) {
        Some("ConfigMap") => Ok(without_newlines(read_placed(text, &["data"])?)),
        Some("Secret") => Ok(without_newlines(secret_data(text)?).into_secret()),
        _ => Ok(Variables::from(read_vars(text, &[])?)),
    }
}

fn secret_data(text: &str) -> Result<BTreeMap<String, String>, Diagnostic> {
    let mut data: BTreeMap<String, String> = read_placed(text, &["data"])?;
    for (name, value) in &mut data {
        let bytes = BASE64_STANDARD.decode(value.replace(['\r', '\n'], "")).ok();
        *value = bytes
            .and_then(|bytes| String::from_utf8(bytes).ok())
            .ok_or_else(|| {
                Diagnostic::new(format!("`data.{name}` is not text in base64"))
                    .with_remedy("encode it, or move it to `stringData`")
            })?;
    }
    let plain: BTreeMap<String, String> = read_placed(text, &["stringData"])?;
    data.extend(plain);
    Ok(data)
}

/// Drops the newlines in values, as Flux does when it reads a `substituteFrom`.
fn without_newlines(mut values: BTreeMap<String, String>) -> Variables {
    for value in values.values_mut() {
        value.retain(|c| c != '\n');
    }
    values.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_map_a_config_map_and_a_secret_all_give_their_values_as_typed() {
        let head = "apiVersion: v1\nmetadata: {name: site}\nkind:";
        for (text, is_secret) in [
            ("A: 1.10\nB: no\nC:\n".to_owned(), false),
            (
                format!("{head} ConfigMap\ndata: {{A: '1.10', B: \"no\\n\"}}"),
                false,
            ),
            (
                format!("{head} Secret\ndata: {{A: MS4xMAo=}}\nstringData: {{B: 'no'}}"),
                true,
            ),
        ] {
            let variables = parse(&text).unwrap();
            let expanded = variables.expand("${A} ${B} ${C:-unset}").ok();
            assert_eq!(expanded.as_deref(), Some("1.10 no unset"), "{text}");
            assert_eq!(variables.is_secret_in("x: ${A}"), is_secret, "{text}");
        }
    }

    #[test]
    fn a_mistake_has_its_line_and_shows_no_value() {
        for text in [
            "A: b\nB: [hunter2]",
            "A: b\nB hunter2: c",
            "A: b\nB: hunter2: c",
        ] {
            let error = parse(text).err().unwrap();
            assert_eq!(error.line, Some(2), "{text}");
            assert!(!error.to_string().contains("hunter2"), "{error}");
        }
    }
}
