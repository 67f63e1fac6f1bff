//! Where a release's chart comes from.

use super::draft::Draft;
use super::output::FileContent;
use crate::diagnostic::Diagnostic;

const ARCHIVE: &str = "chart.tgz";

pub enum Chart {
    Repository {
        url: String,
        name: String,
        /// The newest, if there is none.
        version: Option<String>,
    },
    /// A folder, by its path from the stack's folder.
    Folder(String),
    Archive(FileContent),
    /// Why it cannot be had.
    Missing(String),
}

impl Chart {
    /// The last part of an `oci://` URL names the chart.
    pub fn in_registry(url: &str, version: Option<String>) -> Self {
        match url.trim_end_matches('/').rsplit_once('/') {
            Some((folder, name)) if folder.starts_with("oci://") => Self::Repository {
                url: folder.to_owned(),
                name: name.to_owned(),
                version,
            },
            _ => Self::Missing("its oci:// URL names no chart".into()),
        }
    }

    /// Returns what the user has to supply.
    pub fn add_to(self, draft: &mut Draft) -> Option<Diagnostic> {
        match self {
            Self::Repository { url, name, version } => {
                draft.set(&["helm", "repository"], url);
                draft.set(&["helm", "chart"], name);
                draft.set(&["helm", "version"], version.as_deref().unwrap_or("*"));
            }
            Self::Folder(path) => draft.set(&["helm", "chart"], path),
            Self::Archive(content) => {
                draft.set(&["helm", "chart"], ARCHIVE);
                draft.add_file(ARCHIVE, content);
            }
            Self::Missing(why) => {
                draft.set(&["helm", "chart"], ARCHIVE);
                let remedy = format!(
                    "put it in the stack as {ARCHIVE}, or set helm.repository; until then the stack fails"
                );
                return Some(
                    Diagnostic::new(format!("the chart is missing: {why}")).with_remedy(remedy),
                );
            }
        }
        None
    }
}
