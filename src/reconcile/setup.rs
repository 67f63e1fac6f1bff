//! What an engine starts from: its options, its name, and what the last run left. All but the options blocks.

use std::path::Path;

use serde::de::DeserializeOwned;

use crate::config::Config;
use crate::disk::{NamedImages, ReadError, instance_id, random};
use crate::object::Checksum;
use crate::plan::{Baseline, Memory, Options, Overrides, PruneOptions, Record};
use crate::status::{Board, Change, Status};
use crate::store::{File, Store};

pub fn planner_options(config: &Config) -> Options {
    Options {
        has_own_node: config.node.enabled,
        hand_edits: config.hand_edits,
        prune: PruneOptions {
            enabled: config.prune.enabled,
            keeps_orphans: false,
            delay: config.prune.delay,
            whole_stacks: config.prune.whole_stacks,
            adopted: config.prune.adopted,
            approved: config.prune.approve.clone(),
        },
        windows: config.windows.clone(),
        time_zone: Some(crate::host::time_zone()),
        ignores_windows: false,
        awaits_images: config.node.enabled,
        other_files: config.directories_overridden,
        preview: false,
    }
}

/// How this daemon signs the record.
pub fn daemon_name(node: &str, state_dir: &Path) -> String {
    format!("{node} ({})", instance_id(state_dir))
}

pub struct LastRun {
    pub store: Store,
    pub memory: Memory,
    /// `None` if `memory` has a new one.
    pub saved_record: Option<Record>,
    pub named_images: Option<NamedImages>,
    pub recent_changes: Vec<Change>,
}

/// Sets damaged files aside. The caller holds the state directory's lock.
pub fn open_state(state_dir: &Path, board: Board) -> anyhow::Result<LastRun> {
    let (store, heads) = Store::open(state_dir, board)?;
    let mut saved_record: Option<Record> = read(File::Record, state_dir)?;
    let removals = read(File::Removals, state_dir)?.unwrap_or_default();
    let releases = read(File::Releases, state_dir)?.unwrap_or_default();
    if let Some(record) = &mut saved_record {
        record.removals = removals;
        record.releases = releases;
    }
    let baselines = File::Applied
        .read(state_dir)
        .or_else(ReadError::or_rebuild)?;
    let status: Status = read(File::Status, state_dir)?.unwrap_or_default();
    let shown = || Overrides::shown_in(&status, &heads);
    let memory = Memory {
        rejected: read(File::Rejected, state_dir)?.unwrap_or_default(),
        overrides: open_overrides(state_dir, &store, shown)?,
        on_probation: read(File::Probation, state_dir)?.unwrap_or_default(),
        uninstalled: read(File::Uninstalled, state_dir)?.unwrap_or_default(),
        heads,
        ..memory_of(saved_record.clone(), baselines)
    };
    Ok(LastRun {
        store,
        memory,
        saved_record,
        named_images: read(File::NamedImages, state_dir)?,
        recent_changes: status.recent,
    })
}

/// Either copy restores the other, and the last status restores both.
fn open_overrides(
    state_dir: &Path,
    store: &Store,
    shown: impl FnOnce() -> Overrides,
) -> Result<Overrides, ReadError> {
    let first: Option<Overrides> = read(File::Overrides, state_dir)?;
    let second: Option<Overrides> = read(File::OverridesCopy, state_dir)?;
    let overrides = first.clone().or(second.clone()).unwrap_or_else(shown);
    let is_right = |copy: Option<Overrides>| copy.unwrap_or_default() == overrides;
    if !(is_right(first) && is_right(second)) {
        save_overrides(store, &overrides);
    }
    Ok(overrides)
}

pub fn save_overrides(store: &Store, overrides: &Overrides) {
    store.save_json(File::Overrides, overrides);
    store.save_json(File::OverridesCopy, overrides);
}

/// For a preview, which changes nothing and does without what it cannot read. The baselines only spare it
/// dry runs.
pub fn peek_at_state(state_dir: &Path) -> Memory {
    let record = File::Record.read_json(state_dir).unwrap_or_default();
    let baselines = File::Applied.read(state_dir).unwrap_or_default();
    let overrides = [File::Overrides, File::OverridesCopy]
        .into_iter()
        .find_map(|file| file.read_json(state_dir).ok()?);
    Memory {
        overrides: overrides.unwrap_or_default(),
        ..memory_of(record, baselines)
    }
}

fn read<T: DeserializeOwned>(file: File, state_dir: &Path) -> Result<Option<T>, ReadError> {
    file.read_json(state_dir).or_else(ReadError::or_rebuild)
}

fn memory_of(record: Option<Record>, baselines: Option<Vec<u8>>) -> Memory {
    let record = record.unwrap_or_else(|| Record {
        key: Checksum(random()),
        ..Record::default()
    });
    let baselines = baselines.unwrap_or_default();
    let (encoded, _) = baselines.as_chunks();
    Memory {
        record,
        baselines: encoded.iter().map(Baseline::decode).collect(),
        ..Memory::default()
    }
}
