//! Bytes to text, as editors on any system save it.

use std::borrow::Cow;

use super::document::Position;
use crate::diagnostic::Diagnostic;

/// The one place where a file's bytes become text: UTF-8, or UTF-16 with a byte-order mark. Also gives whether any
/// byte had to be replaced.
fn to_text(bytes: &[u8]) -> (Cow<'_, str>, bool) {
    let (text, _, had_errors) = encoding_rs::UTF_8.decode(bytes);
    (text, had_errors)
}

/// Lines end in LF afterwards. The error names no file.
pub fn decode(bytes: impl AsRef<[u8]>) -> Result<String, Diagnostic> {
    let (text, had_errors) = to_text(bytes.as_ref());
    // A tool that adds a byte-order mark to a file that has one leaves two.
    let text = text.trim_start_matches('\u{feff}');
    if let Some((before, _)) = text.split_once('\0') {
        let message = "the file holds NUL bytes, as after a power cut, or in UTF-32 or UTF-16 with no byte-order mark";
        return Err(refusal(before, message).with_remedy("restore it, or save it as UTF-8"));
    }
    if had_errors {
        let before = text
            .split(char::REPLACEMENT_CHARACTER)
            .next()
            .unwrap_or_default();
        return Err(refusal(
            before,
            "a byte here is not UTF-8 or UTF-16, and a guess could change the text",
        ));
    }
    Ok(with_lf(text))
}

/// The text for a search through a file, with no copy of UTF-8 and with line ends as they are. `None` if it is no text.
pub fn peek(bytes: &[u8]) -> Option<Cow<'_, str>> {
    let (text, had_errors) = to_text(bytes);
    (!had_errors).then_some(text)
}

/// The text for a search through bytes that may be anything. Without the NULs, the ASCII of any UTF-16 or UTF-32 is
/// legible.
pub fn decode_lossy(bytes: &[u8]) -> String {
    let (text, _) = to_text(bytes);
    with_lf(&text.trim_start_matches('\u{feff}').replace('\0', ""))
}

fn with_lf(text: &str) -> String {
    if text.contains('\r') {
        text.replace("\r\n", "\n").replace('\r', "\n")
    } else {
        text.to_owned()
    }
}

fn refusal(before: &str, message: &str) -> Diagnostic {
    let at = Position::START.after(before);
    let diagnostic = Diagnostic::new(message).with_remedy("save the file as UTF-8");
    Diagnostic {
        line: Some(at.line as u32),
        column: Some(at.column as u32),
        ..diagnostic
    }
}
