//! Which files of a folder are the chart. An edit to any of them is an upgrade, so no more count than Helm can read.

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::render::names;

pub const HELM_IGNORE: &str = ".helmignore";

/// The patterns of a `.helmignore`. Helm applies the file again, so a pattern that is left out here only costs a copy.
pub struct HelmIgnore(Gitignore);

impl HelmIgnore {
    pub fn parse(text: &str) -> Self {
        let mut builder = GitignoreBuilder::new("");
        for pattern in text.lines().map(str::trim) {
            // Here Helm differs from git: its `!` brings no file back, and it knows no `{a,b}` or `**`.
            if !pattern.starts_with('!') && !pattern.contains('{') && !pattern.contains("**") {
                // Helm reports a malformed one.
                let _ = builder.add_line(None, pattern);
            }
        }
        Self(builder.build().unwrap_or_else(|_| Gitignore::empty()))
    }

    /// Whether the rules cover a path. `inner` is a path below the chart's folder.
    pub fn covers(&self, inner: &str, is_folder: bool) -> bool {
        let verdict = self.0.matched_path_or_any_parents(inner, is_folder);
        inner != HELM_IGNORE && verdict.is_ignore()
    }
}

/// Whether a chart's file is hidden or a backup, such as `files/.env` or `a.conf.orig`. It counts only in a chart that
/// uses `.Files`.
pub fn is_hidden(inner: &str) -> bool {
    inner
        .split('/')
        .any(|name| names::is_clutter(name) && name != HELM_IGNORE)
}

/// A hidden name that no chart means to read, or that Helm would take for a template, a CRD or a subchart.
pub fn is_stray(inner: &str) -> bool {
    let (folder, name) = names::split(inner);
    let is_of_a_tool = [".git", ".hg", ".svn", "lost+found", names::IGNORE].contains(&name);
    let is_of_an_editor = name.starts_with('#')
        || name.starts_with(".#")
        || [".swp", ".swo", ".swx", "~"]
            .iter()
            .any(|end| name.ends_with(end));
    let would_be_applied = names::split(folder).1 == "charts"
        || folder
            .split('/')
            .any(|part| part == "templates" || part == "crds");
    is_hidden(name) && (is_of_a_tool || is_of_an_editor || would_be_applied)
}

pub fn mentions_files(text: &[u8]) -> bool {
    text.windows(5).any(|word| word == b"Files")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_covers_what_it_does_in_helm() {
        let ignore = HelmIgnore::parse("# note\n *.md \nci/\n/top.txt\n!README.md\n.*\n");
        for covered in [
            "README.md",
            "a/b.md",
            "ci/values.yaml",
            "top.txt",
            "files/.env",
        ] {
            assert!(ignore.covers(covered, false), "{covered}");
        }
        for kept in ["ci", "files/top.txt", "values.yaml", ".helmignore"] {
            assert!(!ignore.covers(kept, false), "{kept}");
        }
    }

    #[test]
    fn hidden_data_counts_and_what_tools_leave_behind_does_not() {
        for data in [
            ".env",
            "files/.env",
            "files/a.conf.orig",
            "charts/db/files/.pgpass",
        ] {
            assert!(is_hidden(data) && !is_stray(data), "{data}");
        }
        for stray in [
            ".git",
            ".values.yaml.swp",
            "files/a~",
            "templates/a.yaml.bak",
            "charts/db.tgz.orig",
        ] {
            assert!(is_stray(stray), "{stray}");
        }
    }
}
