//! Bytes to text, as editors on any system save it.

use super::document::Position;
use crate::object::Fault;

/// Takes UTF-8, and UTF-16 with a byte-order mark. Lines end in LF afterwards. The fault names no file.
pub fn decode(mut bytes: Vec<u8>) -> Result<String, Fault> {
    let text = match bytes[..] {
        [0xFF, 0xFE, 0, 0, ..] | [0, 0, 0xFE, 0xFF, ..] => return Err(refusal("", "the file is UTF-32")),
        [0xFF, 0xFE, ..] => utf16(&bytes[2..], u16::from_le_bytes)?,
        [0xFE, 0xFF, ..] => utf16(&bytes[2..], u16::from_be_bytes)?,
        [0, 1..=255, ..] | [1..=255, 0, 1..=255, 0, ..] => {
            return Err(refusal("", "the file seems to be UTF-16 with no byte-order mark"));
        }
        _ => {
            while bytes.starts_with("\u{feff}".as_bytes()) {
                bytes.drain(..3);
            }
            String::from_utf8(bytes).map_err(|error| {
                let valid = String::from_utf8_lossy(&error.as_bytes()[..error.utf8_error().valid_up_to()]);
                refusal(&valid, "a byte here is not UTF-8, and a guess could change the text")
            })?
        }
    };
    if let Some(at) = text.find('\0') {
        let fault = refusal(&text[..at], "the file holds NUL bytes, as after a power cut");
        return Err(fault.with_remedy("restore it, or save it as UTF-8"));
    }
    Ok(if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n") } else { text })
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, Fault> {
    let (pairs, odd) = bytes.as_chunks();
    let mut text = String::with_capacity(pairs.len());
    for character in char::decode_utf16(pairs.iter().copied().map(unit)) {
        text.push(character.map_err(|_| refusal(&text, "the UTF-16 text is broken here"))?);
    }
    if odd.is_empty() { Ok(text) } else { Err(refusal(&text, "the UTF-16 text ends in half a character")) }
}

fn refusal(before: &str, message: &str) -> Fault {
    let at = Position::START.after(before);
    let fault = Fault::new(message).with_remedy("save the file as UTF-8");
    Fault { line: Some(at.line as u32), column: Some(at.column as u32), ..fault }
}
