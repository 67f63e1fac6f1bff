//! Tells a file that SOPS has encrypted.

use super::names;
use crate::object::text;

const CIPHERTEXT: &str = "ENC[AES256_GCM,";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SopsFormat {
    Yaml,
    Json,
    Dotenv,
    Ini,
    Binary,
}

impl SopsFormat {
    /// The file's format, or `None` if the file is not encrypted.
    pub fn detect(path: &str, bytes: &[u8]) -> Option<Self> {
        let text = text::peek(bytes)?;
        if !text.contains(CIPHERTEXT) {
            return None;
        }
        let text = text.trim_start_matches('\u{feff}');
        if text.trim_start().starts_with('{') {
            return Self::detect_json(path, text);
        }
        text.lines().find_map(|line| match line.trim_end() {
            "sops:" => Some(Self::Yaml),
            "[sops]" => Some(Self::Ini),
            line => line.starts_with("sops_mac=").then_some(Self::Dotenv),
        })
    }

    /// The format of an encrypted file that is JSON. SOPS wraps a file of unknown type as JSON, with one `data` string.
    fn detect_json(path: &str, text: &str) -> Option<Self> {
        let root: serde_json::Map<_, _> = serde_json::from_str(text).ok()?;
        if !root.contains_key("sops") {
            return None;
        }
        let is_wrapped = root.len() == 2 && root.get("data").is_some_and(|data| data.is_string());
        let is_named_json = names::split(path).1.to_lowercase().ends_with(".json");
        Some(if is_wrapped && !is_named_json {
            Self::Binary
        } else {
            Self::Json
        })
    }

    /// The format's name for `--input-type`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Yaml => "yaml",
            Self::Json => "json",
            Self::Dotenv => "dotenv",
            Self::Ini => "ini",
            Self::Binary => "binary",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::SopsFormat::{self, *};

    #[test]
    fn a_file_is_encrypted_only_with_both_ciphertext_and_metadata() {
        let table = [
            ("a.yaml", "a: ENC\nsops:\n  mac: ENC\n", Some(Yaml)),
            ("a.yaml", "a: ENC\r\nsops:\r\n  mac: ENC\r\n", Some(Yaml)),
            ("a.yaml", "a: ENC\n", None),
            ("a.yaml", "sops:\n  enabled: true\n", None),
            ("a.yaml", "data:\n  file: |\n    a: ENC\n    sops:\n", None),
            ("a.env", "A=ENC\nsops_mac=ENC\n", Some(Dotenv)),
            ("a.ini", "[a]\nb = ENC\n[sops]\n", Some(Ini)),
            ("a.json", r#"{"data": "ENC", "sops": {}}"#, Some(Json)),
            ("a.key", r#"{"data": "ENC", "sops": {}}"#, Some(Binary)),
            ("a.key", r#"{"a": "ENC", "sops": {}}"#, Some(Json)),
            ("a.json", r#"{"a": "ENC"}"#, None),
        ];
        for (path, text, expected) in table {
            let text = text.replace("ENC", "ENC[AES256_GCM,data:AA==,type:str]");
            let with_bom = format!("\u{feff}{text}");
            let utf16 = with_bom.encode_utf16().flat_map(u16::to_le_bytes).collect();
            for bytes in [text.clone().into_bytes(), with_bom.into_bytes(), utf16] {
                assert_eq!(SopsFormat::detect(path, &bytes), expected, "{text}");
            }
        }
    }
}
