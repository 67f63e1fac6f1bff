//! The `index.yaml` of a chart repository. It can pass 50 MB, so it is read as events, and only one chart is kept.

use granit_parser::{Event, Parser};

use crate::transfer::Failure;

#[derive(Debug, Default, PartialEq)]
pub struct IndexEntry {
    pub version: String,
    /// The first of its URLs, which may be relative.
    pub url: Option<String>,
    /// Bare SHA-256 in hex.
    pub digest: Option<String>,
}

/// A map or a list that has begun.
enum Level {
    List,
    /// A mapping, with the key whose value comes next.
    Map {
        key: Option<String>,
    },
}

impl Level {
    fn key(&self) -> Option<&str> {
        match self {
            Self::Map { key } => key.as_deref(),
            Self::List => None,
        }
    }
}

/// What lies under `entries.CHART`.
pub fn versions_in(index: &str, chart: &str) -> Result<Vec<IndexEntry>, Failure> {
    let not_an_index = || Failure::refused("it is no index of a chart repository");
    let mut levels: Vec<Level> = Vec::new();
    let mut entries: Vec<IndexEntry> = Vec::new();
    let mut has_entries = false;
    for event in Parser::new_from_str(index) {
        let (event, _) = event.map_err(|_| not_an_index())?;
        let key_at = |depth: usize| levels.get(depth).and_then(Level::key);
        has_entries |= key_at(0) == Some("entries");
        let is_in_chart = key_at(0) == Some("entries") && key_at(1) == Some(chart);
        match event {
            Event::MappingStart { .. } => {
                if is_in_chart && levels.len() == 3 {
                    entries.push(IndexEntry::default());
                }
                levels.push(Level::Map { key: None });
                continue;
            }
            Event::SequenceStart { .. } => {
                levels.push(Level::List);
                continue;
            }
            Event::MappingEnd { .. } | Event::SequenceEnd { .. } => {
                levels.pop();
            }
            Event::Scalar { value, .. } => {
                if let Some(entry) = entries.last_mut().filter(|_| is_in_chart) {
                    entry.note(&levels[2..], &value);
                }
                if let Some(Level::Map { key: key @ None }) = levels.last_mut() {
                    *key = Some(value.into_owned());
                    continue;
                }
            }
            Event::Alias { .. } => {}
            _ => continue,
        }
        // A value has ended.
        if let Some(Level::Map { key }) = levels.last_mut() {
            *key = None;
        }
    }
    if has_entries {
        Ok(entries)
    } else {
        Err(not_an_index())
    }
}

impl IndexEntry {
    /// `levels` start with the chart's list of versions.
    fn note(&mut self, levels: &[Level], value: &str) {
        match (levels.get(1).and_then(Level::key), levels.len()) {
            (Some("version"), 2) => self.version = value.into(),
            (Some("digest"), 2) => self.digest = Some(value.into()),
            (Some("urls"), 3) if self.url.is_none() => self.url = Some(value.into()),
            _ => {}
        }
    }
}
