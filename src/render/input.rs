//! One file that a program reads, and what it is to that program.

use super::encryption::SopsFormat;
use super::files::{FileContent, is_blank};
use super::names::{self, CHART};
use crate::object::Checksum;

/// Where Helm's `valuesFiles` go on the stage.
pub const VALUES_FOLDER: &str = "values/";

pub struct Input {
    pub path: String,
    /// Where its copy goes, below the stage.
    pub staged: String,
    pub kind: InputKind,
    pub digest: Checksum,
    /// The file's format, if it is to be decrypted.
    pub encrypted: Option<SopsFormat>,
    pub is_empty: bool,
    /// Whether the file is empty, or holds nothing but white space or zeros.
    pub is_blank: bool,
    /// Whether it ends in zeros, as a file does whose last blocks never reached the disk.
    pub has_zeroed_end: bool,
    /// The program would read a pointer to Git LFS, in the place of the content.
    pub is_lfs_pointer: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum InputKind {
    /// Kubernetes objects.
    Manifest,
    /// A kustomization, or the settings of a generator or transformer.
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
    pub fn new(path: &str, staged: String, kind: InputKind, file: &FileContent) -> Self {
        Self {
            path: path.into(),
            staged,
            kind,
            digest: file.digest,
            encrypted: SopsFormat::detect(path, &file.bytes),
            is_empty: file.bytes.is_empty(),
            is_blank: is_blank(&file.bytes),
            // UTF-16 text ends in one at most.
            has_zeroed_end: file.bytes.ends_with(&[0, 0]),
            is_lfs_pointer: file.is_lfs_pointer(),
        }
    }
}

impl InputKind {
    /// A file's kind, by its path in a chart, or in a subchart.
    pub fn in_chart(path: &str) -> Self {
        let (folder, name) = names::split(path);
        let lies_in = |wanted: &str| folder.split('/').any(|part| part == wanted);
        if lies_in("templates") {
            return Self::Template;
        }
        if lies_in("crds") && names::manifest_stem(name).is_some() {
            return Self::Manifest;
        }
        match (name, name.rsplit_once('.').map(|(_, extension)| extension)) {
            ("values.yaml", _) => Self::Values,
            ("values.schema.json", _) => Self::Schema,
            (CHART | "Chart.lock" | "LICENSE" | ".helmignore", _) | (_, Some("md")) => {
                Self::Description
            }
            (_, Some("tgz")) => Self::Archive,
            _ => Self::Data,
        }
    }
}
