//! Brings a backup back, on its own box or on a spare.
//!
//! The volumes come first, and each takes its place only once it is whole and on the disk. The control plane comes last.
//! So whenever a restore is cut, it can be run again.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use serde::Deserialize;

use super::contents::{CONTROL_PLANE, Contents, LINEAGE_TAG, TAG, VOLUMES};
use super::control_plane::{PlaneChild, RestoredPlane};
use super::progress::Progress;
use super::record::LastGood;
use super::restic::Restic;
use super::site::Site;
use crate::disk::{LockError, ReadError, StateLock};
use crate::node::NodeLock;
use crate::status::Timestamp;

pub struct Restored {
    pub snapshot: String,
    pub plane: RestoredPlane,
    pub volumes: Vec<String>,
    /// The volumes that had data, and are as they were, with their folders.
    pub kept: BTreeMap<String, PathBuf>,
    /// The claims whose folder was gone when the backup was made.
    pub lacking: Vec<String>,
}

#[derive(Clone, Debug, Deserialize)]
struct Snapshot {
    id: String,
    #[serde(deserialize_with = "in_any_zone")]
    time: Timestamp,
    #[serde(default)]
    hostname: String,
    #[serde(default)]
    tags: Vec<String>,
}

fn in_any_zone<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Timestamp, D::Error> {
    let time = String::deserialize(from)?.parse::<jiff::Timestamp>();
    let seconds = time.map_err(serde::de::Error::custom)?.as_second();
    Ok(Timestamp(seconds.max(0) as u64))
}

impl Snapshot {
    fn short_id(&self) -> &str {
        self.id.get(..8).unwrap_or(&self.id)
    }

    fn lineage(&self) -> Option<&str> {
        self.tags.iter().find_map(|it| it.strip_prefix(LINEAGE_TAG))
    }
}

/// `wanted` is the start of a snapshot's id. With none, it is that of a restore that was cut, or else the newest.
pub fn restore(site: &Site, wanted: Option<&str>, progress: &Progress) -> anyhow::Result<Restored> {
    site.repository()?;
    let child = PlaneChild::new(&site.config, site.trust)?;
    let daemon_stays_down = match StateLock::acquire(&site.config.state_dir) {
        Err(LockError::Held { .. }) => {
            bail!(
                "the daemon is running; stop trueup and trueup-node, restore, and start them again"
            )
        }
        lock => lock?,
    };
    let store = site.volumes.as_ref();
    let _node_stays_down = store.map(|_| NodeLock::acquire_if_used()).transpose()?;
    let turn = site.wait_for_turn(progress)?;
    progress.tell("looking for restic", None)?;
    let restic = Restic::open(site)?;
    let unfinished = store.map(|it| it.unfinished_restore()).transpose()?;
    let wanted = wanted.map(Into::into).or(unfinished.flatten());
    let snapshots = list(&restic, progress)?;
    let node = site.config.node.name.as_deref();
    let snapshot = choose(&snapshots, wanted.as_deref(), node)?;
    let scratch = turn.scratch()?;
    let inventory = contents(&restic, snapshot, &scratch, progress)?.volumes;
    let inventory = inventory.as_ref();
    ensure!(
        store.is_some() || inventory.is_none(),
        "the backup is of a box with a node; set node.enabled, and run this as root"
    );

    let mut record = site.record()?;
    let is_own = record.lineage.as_deref() == snapshot.lineage();
    let restoration = (store.zip(inventory))
        .map(|(store, inventory)| store.begin_restore(inventory, &snapshot.id, is_own))
        .transpose()?;
    let draft = restoration.as_ref().map_or(scratch, |it| it.draft());
    let unwanted = restoration.iter().flat_map(|it| it.unwanted());
    fetch(&restic, snapshot, unwanted, &draft, progress)?;
    if let Some(restoration) = &restoration {
        progress.tell("writing the volumes to the disk", None)?;
        restoration.place(&draft.join(VOLUMES))?;
    }
    drop(daemon_stays_down);
    let plane = child.restore(fs::File::open(draft.join(CONTROL_PLANE))?, progress)?;

    let of_lineage = snapshots
        .iter()
        .filter(|it| it.lineage() == snapshot.lineage());
    record.newest = of_lineage.map(|it| it.time).max().unwrap_or_default();
    record.lineage = snapshot.lineage().map(Into::into);
    record.error = None;
    record.last_good = Some(LastGood {
        time: plane.time,
        snapshot: snapshot.short_id().into(),
    });
    record.write(site.folder())?;
    let finished = restoration.map(|it| it.finish()).transpose()?;
    let (volumes, kept) = finished.unwrap_or_default();
    Ok(Restored {
        snapshot: snapshot.short_id().into(),
        plane,
        volumes,
        kept,
        lacking: inventory.map(|it| it.lacking()).unwrap_or_default(),
    })
}

fn ask(restic: &Restic, args: &[&str], progress: &Progress) -> anyhow::Result<String> {
    let args: Vec<_> = args.iter().map(ToString::to_string).collect();
    restic.read(&args, &mut |_| {
        progress.tell("reading the repository", None)
    })
}

/// Oldest first.
fn list(restic: &Restic, progress: &Progress) -> anyhow::Result<Vec<Snapshot>> {
    let printed = ask(restic, &["snapshots", "--json", "--tag", TAG], progress)?;
    let listed: Option<Vec<Snapshot>> =
        serde_json::from_str(&printed).context("restic's list of snapshots cannot be read")?;
    let mut snapshots = listed.unwrap_or_default();
    snapshots.sort_by_key(|it| it.time);
    Ok(snapshots)
}

/// `node` is `node.name`. It never guesses which of several boxes is meant.
fn choose<'a>(
    snapshots: &'a [Snapshot],
    id: Option<&str>,
    node: Option<&str>,
) -> anyhow::Result<&'a Snapshot> {
    ensure!(
        !snapshots.is_empty(),
        "the repository holds no backup by trueup; check backup.repository"
    );
    let newest_of_each = |fits: &dyn Fn(&Snapshot) -> bool| {
        let fitting = snapshots.iter().filter(|it| fits(it));
        let newest: BTreeMap<_, _> = fitting.map(|it| (it.lineage(), it)).collect();
        newest.into_values().collect::<Vec<_>>()
    };
    let offer = |choices: Vec<&Snapshot>| {
        let line = |it: &Snapshot| format!("{} ({}, {})", it.short_id(), it.hostname, it.time);
        let lines: Vec<_> = choices.into_iter().map(line).collect();
        format!("name one with --snapshot: {}", lines.join(", "))
    };
    if let Some(id) = id.filter(|id| *id != "latest") {
        let found: Vec<_> = snapshots
            .iter()
            .filter(|it| it.id.starts_with(id))
            .collect();
        let newest = || offer(snapshots.iter().rev().take(20).collect());
        return match found[..] {
            [only] => Ok(only),
            [] => bail!("the repository has no backup {id}; {}", newest()),
            _ => bail!("several backups start with {id}; {}", offer(found)),
        };
    }
    let of_node = newest_of_each(&|it| Some(it.hostname.as_str()) == node);
    match (&of_node[..], &newest_of_each(&|_| true)[..]) {
        ([only], _) | ([], [only]) => Ok(only),
        ([], several) | (several, _) => bail!(
            "the repository holds backups of several boxes; {}",
            offer(several.into())
        ),
    }
}

fn contents(
    restic: &Restic,
    snapshot: &Snapshot,
    scratch: &Path,
    progress: &Progress,
) -> anyhow::Result<Contents> {
    let name = Contents::FORMAT.name;
    let printed = ask(
        restic,
        &["dump", &snapshot.id, &format!("/{name}")],
        progress,
    )?;
    fs::write(scratch.join(name), printed.trim_end())?;
    match Contents::FORMAT.read_json(&scratch.join(name)) {
        Err(ReadError::Newer { .. }) => {
            bail!("a newer trueup made this backup; restore it with that release")
        }
        read => read?.context("the backup has no list of its contents"),
    }
}

fn fetch<'a>(
    restic: &Restic,
    snapshot: &Snapshot,
    unwanted: impl Iterator<Item = &'a String>,
    draft: &Path,
    progress: &Progress,
) -> anyhow::Result<()> {
    let target = format!("--target={}", draft.display());
    let mut args = vec!["restore".into(), snapshot.id.clone(), target];
    args.extend(unwanted.map(|folder| format!("--exclude=/{VOLUMES}/{folder}")));
    if restic.resumes_restores() {
        args.extend(["--json", "--sparse"].map(String::from));
    } else if draft.exists() {
        fs::remove_dir_all(draft)?;
    }
    let mut watch = |bytes| progress.tell("fetching the backup", bytes);
    restic.read(&args, &mut watch).map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_newest_is_chosen_only_if_it_is_clear_whose_is_meant() {
        let snapshot = |(id, node, lineage): (&str, &str, &str)| Snapshot {
            id: id.into(),
            time: Timestamp(0),
            hostname: node.into(),
            tags: vec![TAG.into(), format!("box-{lineage}")],
        };
        let all = [
            ("a1", "till", "x"),
            ("a2", "till", "x"),
            ("b1", "press", "y"),
            // The same box, installed anew, has saved its empty self.
            ("c1", "till", "z"),
        ];
        let all = all.map(snapshot);
        for (count, id, node, expected) in [
            (0, None, None, Err("no backup by trueup")),
            (2, None, None, Ok("a2")),
            (2, Some("latest"), Some("spare"), Ok("a2")),
            (
                3,
                None,
                None,
                Err("a2 (till, 1970-01-01T00:00:00Z), b1 (press"),
            ),
            (3, None, Some("till"), Ok("a2")),
            (4, None, Some("till"), Err("several boxes")),
            (4, Some("a1"), None, Ok("a1")),
            (4, Some("a"), None, Err("several backups")),
            (4, Some("d"), None, Err("no backup d")),
        ] {
            let case = format!("{count} {id:?} {node:?}");
            match (choose(&all[..count], id, node), expected) {
                (Ok(chosen), Ok(id)) => assert_eq!(chosen.id, id, "{case}"),
                (Err(error), Err(words)) => assert!(error.to_string().contains(words), "{error}"),
                (chosen, _) => panic!("{case}: {chosen:?}"),
            }
        }
    }
}
