//! What one source's `_config.yaml` files come to. The field names here are stored.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::config::document::ConfigFile;
use crate::config::{Config, Source, SourceKind, yaml};
use crate::diagnostic::Diagnostic;
use crate::object::{Checksum, MASK, PrivateValues};

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Layer {
    /// The source's name. It is empty for the folders of `--dir`.
    pub source: String,
    /// The revision in which it was first read.
    pub revision: String,
    /// The date that its signer states.
    pub created: Option<i64>,
    /// From weakest to strongest.
    pub documents: Vec<Document>,
    /// By their labels.
    pub files: BTreeMap<String, NamedFile>,
    pub ring: Ring,
}

/// One `_config.yaml`.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Document {
    pub label: String,
    /// Of the file as it lies in the source.
    pub digest: Checksum,
    pub text: String,
    /// The JSON pointers of the values that were encrypted.
    pub decrypted: Vec<String>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NamedFile {
    /// Of the file as it lies in the source, so that it tells nothing of a decrypted one.
    pub digest: Checksum,
    pub bytes: Vec<u8>,
}

/// Where a source is fetched from: its URL, and its branch, tag or range.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Address(Checksum);

/// What keeps a box from going to and fro between rings whose configs disagree.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Ring {
    /// The address at which the layer was read.
    pub read_at: Address,
    /// The addresses that the box has left since a ring's config last agreed with the ring.
    pub left: Vec<Address>,
    pub pin: Option<Pin>,
}

/// A move that stands, although the new ring's own config lacks it or points back.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Pin {
    /// The entry of `sources` that made the move.
    pub entry: Value,
    /// The pointers into it of the values that were encrypted.
    pub decrypted: Vec<String>,
    /// The address that the ring's config comes to. The pin ends when that changes.
    pub overruled: Address,
    /// Whether that config names the address itself, and does not just leave it to the box's own files.
    pub points_back: bool,
}

/// At most one for each source.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Layers(Vec<Layer>);

/// What a config knows of its layers.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Shipped {
    /// It is the default with no layer.
    pub checksum: Checksum,
    /// The JSON pointers of the values in force that were encrypted.
    pub decrypted: BTreeSet<String>,
}

impl Address {
    pub fn of(source: &Source) -> Self {
        let parts = match source.kind() {
            Some(SourceKind::Git(it)) => json!([it.url, it.branch, it.tag, it.semver, it.commit]),
            Some(SourceKind::Oci(it)) => json!([it.url, it.tag, it.semver, it.digest]),
            Some(SourceKind::Archive(it)) => json!([it.url]),
            Some(SourceKind::Bundle(it)) => json!([it.url, it.path]),
            None => Value::Null,
        };
        Self(Checksum::of(parts.to_string()))
    }
}

impl Layer {
    pub const FILE_NAME: &str = "_config.yaml";

    /// The label of the file at this path from the source's top.
    pub fn label(&self, path: &Path) -> String {
        let path = path.to_string_lossy();
        format!("source:{}/{}", self.source, path.trim_start_matches('/'))
    }

    /// The path from the source's top, unless the label leads out of this source.
    pub fn path_of<'a>(&self, label: &'a str) -> Option<&'a Path> {
        label
            .strip_prefix(&self.label(Path::new("")))
            .map(Path::new)
    }

    /// It is equal for equal files, whichever revision has them.
    pub fn checksum(&self) -> Checksum {
        let documents = self.documents.iter().map(|it| (&it.label, it.digest));
        let files = self.files.iter().map(|(label, it)| (label, it.digest));
        let digests: Vec<_> = documents.chain(files).collect();
        Checksum::of(json!([self.source, digests, self.ring]).to_string())
    }

    pub fn sets_sources(&self) -> bool {
        let mut documents = self.documents.iter();
        documents.any(|document| document.file().sets(&["sources"]))
    }

    /// The error, with no decrypted value in it.
    pub fn masked(&self, mut error: Diagnostic) -> Diagnostic {
        let is_its_file = |it: &&Document| error.file.as_ref() == Some(&it.label);
        let mut values = PrivateValues::default();
        for document in self.documents.iter().filter(is_its_file) {
            let root = document.file().parse().unwrap_or_default();
            for value in document.decrypted.iter().filter_map(|at| root.pointer(at)) {
                values.insert(&value.as_str().map_or(value.to_string(), Into::into));
            }
        }
        error.message = values.masked(&error.message);
        error
    }
}

impl Document {
    /// `encrypted` is the text as SOPS wrote it, if it did.
    pub fn new(label: String, digest: Checksum, text: String, encrypted: Option<&str>) -> Self {
        let root = encrypted.and_then(|text| yaml::parse(text).ok());
        let mut unvisited = vec![(String::new(), root.unwrap_or_default())];
        let mut decrypted = Vec::new();
        while let Some((at, value)) = unvisited.pop() {
            match value {
                _ if at == "/sops" => {}
                Value::String(text) if text.starts_with("ENC[") => decrypted.push(at),
                Value::Array(mut items) => {
                    // SOPS stores a comment in a list as one more item.
                    items.retain(|it| !it.as_str().is_some_and(|it| it.ends_with("type:comment]")));
                    let items = items.into_iter().enumerate();
                    unvisited.extend(items.map(|(place, it)| (format!("{at}/{place}"), it)));
                }
                Value::Object(entries) => {
                    let entries = entries.into_iter();
                    unvisited.extend(entries.map(|(key, it)| (format!("{at}/{key}"), it)));
                }
                _ => {}
            }
        }
        Self {
            label,
            digest,
            text,
            decrypted,
        }
    }

    pub(in crate::config) fn file(&self) -> ConfigFile {
        ConfigFile {
            path: self.label.clone().into(),
            text: self.text.clone(),
            is_device: false,
        }
    }
}

impl Layers {
    pub fn iter(&self) -> impl Iterator<Item = &Layer> {
        self.0.iter()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn of(&self, source: &str) -> Option<&Layer> {
        self.iter().find(|layer| layer.source == source)
    }

    /// These, with one in the place of its source's.
    pub fn with(&self, layer: Layer) -> Self {
        let others = self.iter().filter(|other| other.source != layer.source);
        let mut layers: Vec<_> = others.cloned().collect();
        layers.push(layer);
        Self(layers)
    }

    /// Those of the sources that the box's own files let configure it, in their order.
    pub fn allowed_by(&self, own: &Config) -> Self {
        let names = own.configuring_sources().map(|source| source.name.as_str());
        let layers = names.chain([""]).filter_map(|name| self.of(name));
        Self(layers.cloned().collect())
    }

    pub fn file(&self, label: &str) -> Option<&NamedFile> {
        self.iter().find_map(|layer| layer.files.get(label))
    }

    pub fn checksum(&self) -> Checksum {
        let mut sum = Checksum::default();
        for layer in self.iter() {
            sum.include(&layer.checksum());
        }
        sum
    }
}

impl Config {
    pub fn configuring_sources(&self) -> impl Iterator<Item = &Source> {
        self.sources.iter().filter(|source| source.configures)
    }

    pub fn source(&self, name: &str) -> Option<&Source> {
        self.sources.iter().find(|source| source.name == name)
    }

    /// The config as JSON, with a mask for each value that was decrypted.
    pub fn shown(&self) -> Value {
        let mut shown = json!(self);
        for pointer in &self.shipped.decrypted {
            if let Some(value) = shown.pointer_mut(pointer) {
                *value = MASK.into();
            }
        }
        shown
    }

    /// The decrypted texts that a message might repeat. To mask each `main` and `oslo` would leave none readable.
    pub fn decrypted_values(&self) -> PrivateValues {
        const SHORTEST: usize = 8;
        let mut values = PrivateValues::default();
        let (root, pointers) = (json!(self), self.shipped.decrypted.iter());
        for text in pointers.filter_map(|at| root.pointer(at)?.as_str()) {
            let of_flag = text.split_once('=').filter(|_| text.starts_with('-'));
            let text = of_flag.map_or(text, |(_, value)| value);
            if text.len() >= SHORTEST {
                values.insert(text);
            }
        }
        values
    }
}
