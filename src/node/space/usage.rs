//! Who takes the disk, and who is filling it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use indicatif::BinaryBytes;

use crate::disk::children;
use crate::node::containers::Container;
use crate::node::mounts;
use crate::node::paths::DataDir;
use crate::node::programs::Programs;
use crate::node::volumes::Ledger;
use crate::status::VolumeStatus;

/// Growth below this is a pod's ordinary work, whoever else is quiet.
const LEAST_GROWTH: u64 = 1 << 20;
/// What even an empty file costs, so that many of them count too.
const LEAST_FILE_SIZE: u64 = 4096;

/// What pods write to.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Consumer {
    /// The volume of the claim `NAMESPACE/NAME`.
    Claim(String),
    /// A pod's `emptyDir` volumes, and what its containers write to their own root.
    Pod { uid: String, name: String },
    /// A pod's writable `hostPath` volumes, to which the machine's programs can write too.
    HostPaths { uid: String, name: String },
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Usage {
    bytes: u64,
    claimed: u64,
    /// How much the pod itself has written so far. It is known only where others can write as well.
    written: Option<u64>,
    /// The running pods that can write to it: their names, by uid.
    pub writers: BTreeMap<String, String>,
    /// Its folders, if a new pod would start without what they hold.
    pub ephemeral: BTreeSet<PathBuf>,
}

/// The disk at one moment.
#[derive(Default)]
pub struct Survey {
    /// The free bytes, with the ballast's.
    pub room: u64,
    consumers: BTreeMap<Consumer, Usage>,
}

pub struct Share<'a>(&'a Consumer, pub &'a Usage);

impl Survey {
    /// It walks every volume, so it is taken only when the free room has changed much. Blocks.
    pub fn take(
        data_dir: &DataDir,
        programs: &Programs,
        containers: &[Container],
        room: u64,
    ) -> anyhow::Result<Self> {
        let device = data_dir.root().metadata()?.dev();
        let running = || containers.iter().filter(|it| it.is_running_workload());
        let volumes_of = |it: &Container| data_dir.kubelet_pod(it.pod_uid()).join("volumes");
        let mut consumers = BTreeMap::new();
        for (claim, holding) in Ledger::read(data_dir)?.claims() {
            let volume = holding.folder.split('_').next().unwrap_or_default();
            let mount = Path::new("kubernetes.io~local-volume").join(volume);
            let writers = running().filter(|it| volumes_of(it).join(&mount).exists());
            let usage = Usage {
                bytes: size_of(&data_dir.volumes().join(&holding.folder), device),
                claimed: holding.size,
                writers: writers.map(writer).collect(),
                ..Usage::default()
            };
            consumers.insert(Consumer::Claim(claim.clone()), usage);
        }
        let mounts = mounts::all()?;
        for container in running() {
            let (uid, name) = writer(container);
            let root = mounts.iter().find(|it| it.point == container.rootfs());
            let empty_dirs = children(volumes_of(container).join("kubernetes.io~empty-dir"));
            let usage: &mut Usage = consumers.entry(Consumer::Pod { uid, name }).or_default();
            usage.writers.extend([writer(container)]);
            for folder in empty_dirs.chain(root.and_then(|it| it.upper_dir.clone())) {
                if usage.ephemeral.insert(folder.clone()) {
                    usage.bytes += size_of(&folder, device);
                }
            }
        }
        let own = data_dir.root().canonicalize()?;
        let mut counted = BTreeSet::new();
        for container in running() {
            let is_on_disk = |path: &PathBuf| path.metadata().is_ok_and(|it| it.dev() == device);
            let binds = container.writable_binds().filter(is_on_disk);
            let host_paths: Vec<_> = binds.filter(|path| !path.starts_with(&own)).collect();
            if host_paths.is_empty() {
                continue;
            }
            let (uid, name) = writer(container);
            let written = container.bytes_written(programs);
            let usage = consumers.entry(Consumer::HostPaths { uid, name });
            let usage: &mut Usage = usage.or_default();
            usage.writers.extend([writer(container)]);
            *usage.written.get_or_insert(0) += written;
            // An agent may mount the whole machine, and is not worth a walk unless it writes.
            for path in host_paths.into_iter().filter(|_| written >= LEAST_GROWTH) {
                if counted.insert((container.pod_uid(), path.clone())) {
                    usage.bytes += size_of(&path, device);
                }
            }
        }
        Ok(Self { room, consumers })
    }

    pub fn volumes(&self) -> Vec<VolumeStatus> {
        let volume = |Share(consumer, usage): Share| match consumer {
            Consumer::Claim(claim) => Some(VolumeStatus {
                claim: claim.clone(),
                size: usage.claimed,
                used: usage.bytes,
            }),
            _ => None,
        };
        self.shares().filter_map(volume).collect()
    }

    pub fn largest(&self) -> Option<Share<'_>> {
        let large = self.shares().filter(|it| it.1.bytes >= LEAST_GROWTH);
        large.max_by_key(|it| it.1.bytes)
    }

    /// The consumer furthest over its claim, among those that took a quarter of the space lost since `earlier`. There
    /// is none if something else fills the disk, since stopping a pod would then not help.
    pub fn filler(&self, earlier: &Self) -> Option<Share<'_>> {
        let least = LEAST_GROWTH.max(earlier.room.saturating_sub(self.room) / 4);
        let has_grown = |Share(consumer, now): &Share| {
            let before = earlier.consumers.get(consumer).cloned();
            !now.writers.is_empty() && now.growth_since(&before.unwrap_or_default()) >= least
        };
        let excess = |Share(_, it): &Share| i128::from(it.bytes) - i128::from(it.claimed);
        self.shares().filter(has_grown).max_by_key(excess)
    }

    fn shares(&self) -> impl Iterator<Item = Share<'_>> {
        let consumers = self.consumers.iter();
        consumers.map(|(consumer, usage)| Share(consumer, usage))
    }
}

impl Usage {
    /// The part of its growth that its writers can have caused.
    fn growth_since(&self, before: &Self) -> u64 {
        let written = self.written.unwrap_or(u64::MAX);
        let written = written.saturating_sub(before.written.unwrap_or(0));
        self.bytes.saturating_sub(before.bytes).min(written)
    }
}

impl fmt::Display for Share<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (bytes, claimed) = (BinaryBytes(self.1.bytes), BinaryBytes(self.1.claimed));
        match self.0 {
            Consumer::Claim(claim) => {
                write!(
                    f,
                    "the volume of {claim} holds {bytes}, on a claim of {claimed}"
                )
            }
            Consumer::Pod { name, .. } => {
                write!(f, "the pod {name} holds {bytes} outside any claim")
            }
            Consumer::HostPaths { name, .. } => {
                write!(f, "the hostPath volumes of the pod {name} hold {bytes}")
            }
        }
    }
}

/// Its pod's uid and name.
fn writer(container: &Container) -> (String, String) {
    (container.pod_uid().to_owned(), container.pod_name())
}

/// What a file or folder takes of one disk. Files come and go meanwhile, so what cannot be read counts as nothing.
fn size_of(path: &Path, device: u64) -> u64 {
    let (mut total, mut paths) = (0, vec![path.to_owned()]);
    while let Some(path) = paths.pop() {
        let Some(found) = path.symlink_metadata().ok().filter(|it| it.dev() == device) else {
            continue;
        };
        total += LEAST_FILE_SIZE.max(found.blocks() * 512);
        if found.is_dir() {
            paths.extend(children(path));
        }
    }
    total
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A survey from the free MiB, and from what the claims `db` of 50 and `log` of 10 hold.
    fn survey([room, db, log]: [u64; 3]) -> Survey {
        let consumer = |name: &str, bytes: u64, claimed: u64| {
            let usage = Usage {
                bytes: bytes << 20,
                claimed: claimed << 20,
                writers: [(name.into(), name.into())].into(),
                ..Usage::default()
            };
            (Consumer::Claim(name.into()), usage)
        };
        Survey {
            room: room << 20,
            consumers: [consumer("db", db, 50), consumer("log", log, 10)].into(),
        }
    }

    #[test]
    fn the_filler_is_furthest_over_its_claim_among_those_that_took_the_room() {
        for (case, before, now, filler) in [
            ("one writes", [300, 5, 5], [90, 6, 214], Some("log")),
            (
                "the larger is idle",
                [300, 900, 5],
                [90, 900, 215],
                Some("log"),
            ),
            ("both write", [300, 0, 0], [90, 110, 100], Some("log")),
            ("within its claim", [120, 10, 70], [90, 40, 70], Some("db")),
            ("no pod writes", [300, 900, 5], [90, 900, 5], None),
            ("another writes more", [300, 900, 5], [90, 920, 5], None),
        ] {
            let now = survey(now);
            let found = now.filler(&survey(before)).map(|it| it.0.clone());
            let expected = filler.map(|name| Consumer::Claim(name.into()));
            assert_eq!(found, expected, "{case}");
        }
    }

    #[test]
    fn a_pod_is_not_blamed_for_what_the_machine_writes_to_its_host_path() {
        let survey = |room: u64, bytes: u64, written: u64| {
            let (uid, name) = ("1".to_owned(), "agent".to_owned());
            let usage = Usage {
                bytes: bytes << 20,
                written: Some(written << 20),
                writers: [(uid.clone(), name.clone())].into(),
                ..Usage::default()
            };
            Survey {
                room: room << 20,
                consumers: [(Consumer::HostPaths { uid, name }, usage)].into(),
            }
        };
        let before = survey(300, 50, 900);
        for (case, now, is_filler) in [
            ("the pod fills it", survey(90, 260, 1110), true),
            ("the machine fills it", survey(90, 260, 903), false),
            ("the pod only overwrites", survey(90, 50, 1110), false),
        ] {
            assert_eq!(now.filler(&before).is_some(), is_filler, "{case}");
        }
    }
}
