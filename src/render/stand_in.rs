//! For `check --skip-encrypted`: a file that has no key here, with a stand-in for each encrypted value. The rest of
//! its kustomization or chart can then be checked.

use std::sync::{Mutex, PoisonError};

use super::encryption::SopsFormat;
use super::error::RenderError;
use super::input::{Input, InputKind};
use super::rendered::Rendered;
use crate::diagnostic::Diagnostic;

/// The text that stands in for an encrypted value. It is valid as base64, as a name and as a label.
const STAND_IN: &str = "skipped0";
const STAND_IN_AS_BASE64: &str = "c2tpcHBlZDA=";

const VALUES_SKIPPED: &str =
    "there is no key for it here, so its encrypted values were not checked";
const RENDER_SKIPPED: &str =
    "there is no key for it here, so nothing that is made from it was checked";

/// The inputs of one job that got stand-ins.
#[derive(Default)]
pub struct StandIns(Mutex<Vec<LockedFile>>);

struct LockedFile {
    path: String,
    /// Whether the file's keys alone do not give it its shape, so that a program may refuse the stand-ins and not the
    /// real values.
    may_mislead: bool,
    /// Whether even the kinds of the file's objects are encrypted, so that it stands for none.
    is_opaque: bool,
}

impl StandIns {
    /// The text to use in place of the decrypted one.
    pub fn add(&self, input: &Input, format: SopsFormat, encrypted: &str) -> Vec<u8> {
        let text = without_metadata(format, &with_stand_ins(format, encrypted));
        let kinds = [
            format!("kind: {STAND_IN}"),
            format!("\"kind\":\"{STAND_IN}\""),
        ];
        let is_opaque = input.kind != InputKind::Values && kinds.iter().any(|it| text.contains(it));
        self.files().push(LockedFile {
            path: input.path.clone(),
            may_mislead: is_opaque || input.kind == InputKind::Values,
            is_opaque,
        });
        if is_opaque {
            return format!("# {STAND_IN}\n").into_bytes();
        }
        text.into_bytes()
    }

    /// Adds a note for each file, and drops a result that the stand-ins may have spoilt.
    pub fn conclude(&self, result: Result<Rendered, RenderError>) -> Result<Rendered, RenderError> {
        let files = self.files();
        let has_failed = result.as_ref().map_or(true, |it| !it.errors.is_empty());
        let is_spoilt = has_failed && files.iter().any(|it| it.may_mislead);
        let mut rendered = if is_spoilt {
            Rendered::default()
        } else {
            result?
        };
        for file in files.iter() {
            let note = if is_spoilt || file.is_opaque {
                RENDER_SKIPPED
            } else {
                VALUES_SKIPPED
            };
            rendered
                .warnings
                .push(Diagnostic::new(note).in_file(&file.path));
        }
        Ok(rendered)
    }

    fn files(&self) -> std::sync::MutexGuard<'_, Vec<LockedFile>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub fn skipped_for_missing_key(file: &str) -> Diagnostic {
    Diagnostic::new(VALUES_SKIPPED).in_file(file)
}

pub fn holds_stand_in(text: &str) -> bool {
    text.contains(STAND_IN) || text.contains(STAND_IN_AS_BASE64)
}

/// Whether this warning is a note of [`StandIns::conclude`].
pub fn is_about_missing_key(warning: &Diagnostic) -> bool {
    warning.message == VALUES_SKIPPED || is_about_whole_render(warning)
}

/// Whether it says that objects are missing from the desired set.
pub fn is_about_whole_render(warning: &Diagnostic) -> bool {
    warning.message == RENDER_SKIPPED
}

/// A value is written as `ENC[AES256_GCM,data:…,type:str]`.
fn with_stand_ins(format: SopsFormat, encrypted: &str) -> String {
    let mut text = String::new();
    let mut rest = encrypted;
    while let Some((before, after)) = rest.split_once("ENC[AES256_GCM,") {
        let (inside, after) = after.split_once(']').unwrap_or((after, ""));
        let literal = match inside.rsplit_once("type:").unwrap_or_default().1 {
            "int" | "float" => Some("1"),
            "bool" => Some("false"),
            _ => None,
        };
        // JSON has all ciphertext in quotes, that of a number too.
        let is_quoted = literal.is_some() && format == SopsFormat::Json;
        text += before
            .strip_suffix('"')
            .filter(|_| is_quoted)
            .unwrap_or(before);
        text += literal.unwrap_or(STAND_IN);
        rest = after
            .strip_prefix('"')
            .filter(|_| is_quoted)
            .unwrap_or(after);
    }
    text + rest
}

fn without_metadata(format: SopsFormat, text: &str) -> String {
    let lines = text.split_inclusive('\n');
    match format {
        SopsFormat::Binary => STAND_IN.into(),
        SopsFormat::Dotenv => lines.filter(|line| !line.starts_with("sops_")).collect(),
        SopsFormat::Ini => lines.take_while(|line| line.trim() != "[sops]").collect(),
        SopsFormat::Json => {
            let mut root: serde_json::Map<_, _> = serde_json::from_str(text).unwrap_or_default();
            root.remove("sops");
            serde_json::Value::from(root).to_string()
        }
        SopsFormat::Yaml => {
            let mut is_inside = false;
            let blank_if_inside = |line| {
                is_inside = str::trim_end(line) == "sops:" || is_inside && line.starts_with(' ');
                // The lines stay, so that the objects below keep their numbers.
                if is_inside { "\n" } else { line }
            };
            lines.map(blank_if_inside).collect()
        }
    }
}
