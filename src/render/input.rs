//! One file that a program reads, and what it is to that program.

use super::sops;
use crate::files::names::{self, CHART};
use crate::files::{File, is_blank};
use crate::object::Checksum;

pub struct Input {
    pub path: String,
    /// Where its copy goes, below the stage.
    pub staged: String,
    pub kind: InputKind,
    pub digest: Checksum,
    /// Set if it is to be decrypted.
    pub encrypted: Option<sops::Format>,
    pub is_empty: bool,
    /// Empty, or nothing but white space or zeros.
    pub is_blank: bool,
    /// It ends in zeros, as a file does whose last blocks never reached the disk.
    pub has_zeroed_end: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum InputKind {
    /// Kubernetes objects.
    Manifest,
    /// Also the settings of a generator or transformer.
    Kustomization,
    Patch,
    /// A generator's `KEY=value` lines.
    Env,
    /// Any bytes, which a generator or a template puts into an object.
    Data,
    Values,
    Template,
    /// The schema of values or of a kind, and kustomize's field configurations.
    Schema,
    /// `Chart.yaml`, and a chart's notes for people.
    Description,
    /// A packed chart.
    Archive,
}

impl Input {
    pub fn new(path: &str, staged: String, kind: InputKind, file: &File) -> Self {
        Self {
            path: path.into(),
            staged,
            kind,
            digest: file.digest,
            encrypted: sops::format(path, &file.bytes),
            is_empty: file.bytes.is_empty(),
            is_blank: is_blank(&file.bytes),
            // UTF-16 text ends in one at most.
            has_zeroed_end: file.bytes.ends_with(&[0, 0]),
        }
    }
}

impl InputKind {
    /// By its path in a chart, or in a subchart.
    pub fn in_chart(path: &str) -> Self {
        let (folder, name) = names::split(path);
        let lies_in = |wanted: &str| folder.split('/').any(|part| part == wanted);
        match name {
            _ if lies_in("templates") => Self::Template,
            _ if lies_in("crds") && names::manifest_stem(name).is_some() => Self::Manifest,
            "values.yaml" => Self::Values,
            "values.schema.json" => Self::Schema,
            CHART | "Chart.lock" | "LICENSE" | ".helmignore" => Self::Description,
            _ if name.ends_with(".md") => Self::Description,
            _ if name.ends_with(".tgz") => Self::Archive,
            _ => Self::Data,
        }
    }
}
