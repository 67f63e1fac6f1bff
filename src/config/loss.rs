//! Tells a lost file or value from an edit.

use std::path::Path;

use super::document::ConfigFile;
use super::files::ConfigFiles;
use crate::diagnostic::Diagnostic;

const ON_PURPOSE: &str = "restore it; to drop its settings on purpose, leave a comment in it";

/// A file or a key with nothing in it.
pub struct Blank<'a> {
    document: &'a ConfigFile,
    /// The key's path, which is empty for the whole file.
    key: Vec<String>,
}

impl<'a> Blank<'a> {
    pub fn all_in(files: &'a ConfigFiles) -> Vec<Self> {
        let in_document = |document: &'a ConfigFile| {
            let keys = if document.is_blank() {
                vec![Vec::new()]
            } else {
                document.blank_keys()
            };
            keys.into_iter().map(move |key| Self { document, key })
        };
        files.documents.iter().flat_map(in_document).collect()
    }

    pub fn is_whole_file(&self) -> bool {
        self.key.is_empty()
    }

    /// The key's default would prune something or start another cluster, so it has to be asked for. A template
    /// with an unset variable leaves such a blank.
    pub fn is_risky_key(&self) -> bool {
        matches!(
            self.path()[..],
            ["name" | "directories" | "stateDir" | "kubeconfig"]
                | ["prune", "enabled" | "delay" | "wholeStacks"]
                | ["leaderElection", "enabled"]
                | ["controlPlane", "etcd", "servers"]
                | [
                    "components",
                    _,
                    "enabled" | "enforcement" | "exemptNamespaces"
                ]
        )
    }

    pub fn had_content_in(&self, earlier: &ConfigFiles) -> bool {
        earlier
            .get(&self.document.path)
            .is_some_and(|document| document.sets(&self.path()))
    }

    pub fn was_blank_in(&self, earlier: &ConfigFiles) -> bool {
        let same =
            |other: &Blank| other.document.path == self.document.path && other.key == self.key;
        Blank::all_in(earlier).iter().any(same)
    }

    pub fn diagnostic(&self) -> Diagnostic {
        if self.is_whole_file() {
            let diagnostic = Diagnostic::new("the file is empty, as a power cut can leave it");
            return diagnostic
                .in_file(&self.document.path)
                .with_remedy(ON_PURPOSE);
        }
        let diagnostic = Diagnostic::new(format!("`{}` is blank", self.key.join(".")))
            .with_remedy("give it a value; for the default, write null or remove the line");
        self.document.at_key(diagnostic, &self.path())
    }

    fn path(&self) -> Vec<&str> {
        self.key.iter().map(String::as_str).collect()
    }
}

pub fn missing(file: &Path) -> Diagnostic {
    Diagnostic::new("the file had settings and is now missing")
        .in_file(file)
        .with_remedy(ON_PURPOSE)
}
