//! What a source's config may not do.

use std::collections::BTreeMap;
use std::time::Duration;

use super::layer::{Address, Document, Layers};
use crate::config::files::ConfigFiles;
use crate::config::loss::Blank;
use crate::config::{Config, Source, SourceKind};
use crate::diagnostic::Diagnostic;

/// They identify the box, or need a restart, which no trial could judge.
const FIXED_KEYS: [&str; 12] = [
    "name",
    "stateDir",
    "kubeconfig",
    "leaderElection",
    "controlPlane.port",
    "controlPlane.bindAddress",
    "controlPlane.etcd.servers",
    "node.enabled",
    "node.name",
    "node.address",
    "node.podCidr",
    "node.dataDir",
];
/// These name folders, or a stick, and a source brings only single files.
const PLACES_ON_THE_BOX: [&str; 5] = [
    "directories",
    "programs.binDir",
    "node.imageDirs",
    "backup.repository",
    "sources.path",
];
const LONGEST_INTERVAL: Duration = Duration::from_secs(24 * 3600);

/// It needs only the keys, which SOPS leaves readable.
pub fn refuse_fixed_keys(document: &Document) -> Vec<Diagnostic> {
    let file = document.file();
    let root = file.parse().unwrap_or_default();
    let mut errors = Vec::new();
    for key in FIXED_KEYS {
        let path: Vec<_> = key.split('.').collect();
        if root.pointer(&format!("/{}", path.join("/"))).is_some() {
            let error = Diagnostic::new(format!(
                "`{key}` identifies the box or needs a restart, so a source cannot set it"
            ));
            errors.push(file.at_key(error.with_remedy("set it in the box's own config"), &path));
        }
    }
    let files = ConfigFiles {
        main: file.path.clone(),
        documents: vec![file],
    };
    let blanks = Blank::all_in(&files);
    let risky = blanks.iter().filter(|blank| blank.is_risky_key());
    errors.extend(risky.map(Blank::diagnostic));
    errors.dedup_by_key(|error| error.line);
    errors
}

/// Each error comes with the key to blame. `labels` are the source's files that `config` names.
pub fn check(
    own: &Config,
    config: &Config,
    layers: &Layers,
    labels: &BTreeMap<String, &'static str>,
) -> Vec<(&'static str, Diagnostic)> {
    let mut errors = Vec::new();
    for (label, key) in labels {
        let top = key.strip_suffix(".path").unwrap_or(key);
        let path = layers.iter().find_map(|layer| layer.path_of(label));
        let (cause, remedy) = match path {
            _ if PLACES_ON_THE_BOX.contains(key) => (
                "names a place on the box by a relative path".into(),
                "write the path in full",
            ),
            None => (
                "has a path that leads out of the source".into(),
                "write the full path of a file on the box",
            ),
            Some(_) if layers.file(label).is_some() => continue,
            Some(_) => (
                format!("names {label}, which is no file"),
                "commit the file, or write the full path of one on the box",
            ),
        };
        let error = Diagnostic::new(format!("`{top}` {cause}"));
        errors.push((top, error.with_remedy(remedy)));
    }
    if config.sources != own.sources {
        errors.extend(keep_way_back(own, config).err().map(|it| ("sources", it)));
    }
    errors
}

/// A trial shows that the box can fetch now, and not that it will take the next config.
fn keep_way_back(own: &Config, config: &Config) -> Result<(), Diagnostic> {
    let refuse = |cause: String, remedy: &str| {
        let message = format!("{cause}, so no later revision could correct this config");
        Err(Diagnostic::new(message).with_remedy(remedy))
    };
    const RESTATE: &str =
        "a list replaces the box's own, so repeat the entry with `configures: true`";
    if config.configuring_sources().next().is_none() {
        return refuse("`sources` has none that configures".into(), RESTATE);
    }
    for Source { name, .. } in own.configuring_sources() {
        if !config.source(name).is_some_and(|it| it.configures) {
            return refuse(format!("the source `{name}` no longer configures"), RESTATE);
        }
    }
    // With no such source of its own, this is a check far from any box.
    let is_a_box = own.configuring_sources().next().is_some();
    for source in config.configuring_sources() {
        let name = &source.name;
        let before = own.source(name).filter(|it| it.configures);
        if before.is_none() && is_a_box {
            let error = Diagnostic::new(format!("the source `{name}` may not configure this box"));
            return Err(error.with_remedy("only the box's own config can allow that"));
        }
        if is_pinned(source) && before.map(Address::of) != Some(Address::of(source)) {
            let cause = format!("the source `{name}` is pinned to one revision");
            return refuse(cause, "follow a branch or a tag");
        }
        if source.interval > before.map_or(LONGEST_INTERVAL, |it| it.interval.max(LONGEST_INTERVAL))
        {
            let cause = format!("the source `{name}` would hardly be fetched");
            return refuse(cause, "give it an `interval` of 24h or less");
        }
    }
    Ok(())
}

fn is_pinned(source: &Source) -> bool {
    match source.kind() {
        Some(SourceKind::Git(git)) => git.commit.is_some(),
        Some(SourceKind::Oci(oci)) => oci.digest.is_some(),
        _ => false,
    }
}
