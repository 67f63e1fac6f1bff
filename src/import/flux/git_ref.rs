//! Whether the checkout is at the `spec.ref` of a GitRepository.

use std::path::Path;
use std::time::Duration;

use serde_json::Value;

use crate::config::{RefName, VersionRange};
use crate::import::fields::scalar_text;
use crate::supervise;

/// The one field of a `spec.ref` that counts.
#[derive(PartialEq)]
pub struct GitRef {
    field: &'static str,
    value: String,
}

impl GitRef {
    pub fn of(source: &Value) -> Option<Self> {
        // In Flux's order of precedence.
        let mut fields = ["commit", "name", "semver", "tag", "branch"].into_iter();
        fields.find_map(|field| {
            let value = scalar_text(&source["spec"]["ref"][field]).filter(|it| !it.is_empty())?;
            Some(Self { field, value })
        })
    }

    pub fn is_branch(&self) -> bool {
        self.field == "branch"
    }

    /// `None` if git cannot tell.
    pub fn is_checked_out_in(&self, top: &Path) -> Option<bool> {
        let git = |args: &[&str]| {
            let mut git = supervise::command("git");
            git.arg("--git-dir").arg(top.join(".git")).args(args);
            supervise::output(&mut git, Duration::from_secs(60)).ok()
        };
        let commit_of = |name: &str| git(&["rev-parse", "--verify", &format!("{name}^{{commit}}")]);
        let head = commit_of("HEAD")?;
        let name = match self.field {
            "semver" => {
                let (range, tags) = (VersionRange::try_from(self.value.clone()), git(&["tag"])?);
                range.ok()?.highest(tags.lines(), |tag| tag)?.to_owned()
            }
            _ => self.value.clone(),
        };
        let name = RefName::try_from(name).ok()?;
        let names = [name.to_string(), format!("origin/{name}")];
        Some(names.iter().any(|it| commit_of(it).as_ref() == Some(&head)))
    }
}

impl std::fmt::Display for GitRef {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}", self.field, self.value)
    }
}
