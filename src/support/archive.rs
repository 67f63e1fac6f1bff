//! The parts, masked as they are added, and packed as a `.tar.gz`.

use std::io;
use std::path::Path;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde::Serialize;
use serde_json::Value;

use crate::disk::write_atomic;
use crate::object::PrivateValues;
use crate::status::Timestamp;

const FOLDER: &str = "trueup-support";
const LEFT_OUT: &str = "left-out.txt";

pub struct Archive {
    private: PrivateValues,
    parts: Vec<Part>,
    left_out: Vec<String>,
}

struct Part {
    name: &'static str,
    text: String,
}

/// What an archive came to hold.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Contents {
    pub parts: Vec<&'static str>,
    /// What was left out, each with its reason.
    pub left_out: Vec<String>,
}

impl Archive {
    pub fn masking(private: PrivateValues) -> Self {
        Self {
            private,
            parts: Vec::new(),
            left_out: Vec::new(),
        }
    }

    pub fn add_text(&mut self, name: &'static str, text: anyhow::Result<String>) {
        let masked = text.map(|text| self.private.masked(&text));
        self.add(name, masked);
    }

    /// Strings are masked one by one, so that the part stays JSON.
    pub fn add_json(&mut self, name: &'static str, value: anyhow::Result<impl Serialize>) {
        let text = value.and_then(|value| {
            let masked = self.masked(serde_json::to_value(value)?);
            Ok(format!("{masked:#}\n"))
        });
        self.add(name, text);
    }

    fn add(&mut self, name: &'static str, text: anyhow::Result<String>) {
        match text {
            Ok(text) => self.parts.push(Part { name, text }),
            Err(why) => self
                .left_out
                .push(self.private.masked(&format!("{name}: {why:#}"))),
        }
    }

    /// A diagnostic's `snippet` is a line of a manifest, so it goes.
    fn masked(&self, value: Value) -> Value {
        match value {
            Value::String(text) => self.private.masked(&text).into(),
            Value::Array(items) => items.into_iter().map(|it| self.masked(it)).collect(),
            Value::Object(entries) => entries
                .into_iter()
                .filter(|(key, _)| key != "snippet")
                .map(|(key, inner)| (key, self.masked(inner)))
                .collect(),
            other => other,
        }
    }

    /// Writes the archive. `file` appears whole or not at all, and only its owner can read it.
    pub fn write(mut self, file: &Path) -> io::Result<Contents> {
        if !self.left_out.is_empty() {
            let text = self.left_out.join("\n") + "\n";
            self.parts.push(Part {
                name: LEFT_OUT,
                text,
            });
        }
        let mut tar = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::default()));
        for Part { name, text } in &self.parts {
            let mut header = tar::Header::new_gnu();
            header.set_size(text.len() as u64);
            header.set_mode(0o600);
            header.set_mtime(Timestamp::now().0);
            tar.append_data(&mut header, format!("{FOLDER}/{name}"), text.as_bytes())?;
        }
        write_atomic(file, &tar.into_inner()?.finish()?)?;
        Ok(Contents {
            parts: self.parts.iter().map(|part| part.name).collect(),
            left_out: self.left_out,
        })
    }
}
