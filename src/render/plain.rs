//! A file of plain manifests, which needs no program.

use std::sync::Arc;

use super::options::{ManifestText, StackOptions};
use super::rendered::Rendered;
use super::{ciphertext, names};
use crate::diagnostic::Diagnostic;
use crate::object::text;

pub fn parse_manifests(path: &Arc<str>, bytes: Vec<u8>, options: &StackOptions) -> Rendered {
    let text = match refuse_misplaced(path).and_then(|()| nonempty_text(path, bytes)) {
        Ok(text) => text,
        Err(error) => return Rendered::failed(vec![error]),
    };
    let manifests = ManifestText {
        text: &text,
        source: path,
        secret: false,
    };
    let mut rendered = options.read(manifests, |_| true);
    rendered
        .errors
        .extend(ciphertext::in_values(&rendered.objects));
    rendered
}

/// Refuses a file with nothing in it, which would otherwise read as an order to delete.
pub fn nonempty_text(path: &str, bytes: Vec<u8>) -> Result<String, Diagnostic> {
    let text = text::decode(bytes).map_err(|error| error.in_file(path))?;
    if text.trim_start().is_empty() {
        return Err(empty_file(path));
    }
    Ok(text)
}

pub fn empty_file(path: &str) -> Diagnostic {
    Diagnostic::new("the file is empty, as after a power cut or a full disk")
        .at_line(path, 1)
        .with_remedy("restore or remove it, or put a comment in it if it is meant to be empty")
}

/// Refuses a file that is in the wrong place. Reading the files around these as plain manifests would apply patches and
/// templates raw.
fn refuse_misplaced(path: &str) -> Result<(), Diagnostic> {
    let name = names::split(path).1;
    let is_kustomization = names::KUSTOMIZATIONS
        .iter()
        .any(|known| known.eq_ignore_ascii_case(name));
    let error = if name == names::CHART {
        Diagnostic::new("a chart is rendered only from the top of a stack")
            .with_remedy("name its folder as `helm.chart` in trueup.yaml")
    } else if name == names::SETTINGS {
        Diagnostic::new("settings count only at the top of a stack's folder")
            .with_remedy("move the file there")
    } else if is_kustomization {
        Diagnostic::new("a kustomization is built only as kustomization.yaml at the top of a stack")
            .with_remedy(
                "list its folder in one there, or add the folder above it to `directories`",
            )
    } else {
        return Ok(());
    };
    Err(error.at_line(path, 1))
}
