//! All volumes, each as of one moment. Everything here blocks.
//!
//! A volume is copied while its pods run, and what changed meanwhile is copied again while they are frozen. That is
//! what a power cut would have left. Volumes that share a pod, such as a database's data and its log, share the moment.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use indicatif::BinaryBytes;

use super::folders;
use super::freezer::Frozen;
use super::ledger::Ledger;
use super::replica::{Ages, Replica};
use super::store::{Inventory, VolumeStore};
use crate::disk::{Allowance, children};
use crate::node::paths::DataDir;
use crate::node::shields::Cgroup;
use crate::status::Timestamp;

/// A file that has been left alone for this many seconds is linked, which spares the disk. The first that leaves room
/// for the copies of all others counts.
const COLD_AFTER: [i64; 5] = [86_400, 3600, 600, 60, 5];
/// Some file systems keep times only to the second.
const STAMP_GRAIN: i64 = 2;
/// After a first pass this long, a second leaves less for the freeze.
const SLOW_PASS: Duration = Duration::from_secs(10);

type Step<'a> = &'a mut dyn FnMut(u64) -> anyhow::Result<()>;

pub struct Moment {
    pub inventory: Inventory,
    /// The longest time for which a pod was frozen.
    pub frozen: Duration,
    replicas: BTreeMap<String, Replica>,
    data_dir: DataDir,
    into: PathBuf,
    /// The volumes that have yet to be copied.
    names: BTreeSet<String>,
    /// A file that was last written before this is linked.
    cold: i64,
    to_copy: u64,
}

impl Moment {
    /// Lists the volumes, and makes sure that there is room for their copies in `into`.
    pub fn plan(store: &VolumeStore, into: &Path) -> anyhow::Result<Self> {
        let (data_dir, root) = (store.data_dir(), store.data_dir().volumes());
        let ledger = Ledger::read(data_dir)?;
        let names = folders::list(&root)?.unwrap_or_default();
        let weigh = |name: &String| (name.clone(), Weight::of(&root.join(name)));
        let weights: BTreeMap<_, _> = names.iter().map(weigh).collect();
        fs::create_dir(into)?;
        let (cold, to_copy) = choose_cold(&weights, Allowance(into).total(0)?)?;
        let sizes = weights.into_iter().map(|(name, it)| (name, it.total));
        Ok(Self {
            inventory: Inventory::new(data_dir, ledger, sizes.collect()),
            frozen: Duration::ZERO,
            replicas: BTreeMap::new(),
            data_dir: data_dir.clone(),
            into: into.into(),
            names,
            cold,
            to_copy,
        })
    }

    /// Copies each volume's folder that has not been copied yet. `progress` gets the bytes that were read and those to
    /// be copied, and can end the work.
    pub fn take(
        &mut self,
        progress: &dyn Fn(u64, u64) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let (data_dir, root) = (&self.data_dir, self.data_dir.volumes());
        let mut read = 0;
        let mut step = |bytes| {
            read += bytes;
            progress(read.min(self.to_copy), self.to_copy)
        };
        let pods_of_each = self
            .names
            .iter()
            .map(|it| (it.clone(), pods_of(data_dir, it)));
        for names in groups(pods_of_each) {
            let replica = |name: &String| Replica::new(root.join(name), self.into.join(name));
            let mut group: Vec<_> = names.iter().map(replica).collect();
            let ages = copy_live(&root, &mut group, self.cold, &mut step)?;
            let pods = || names.iter().flat_map(|it| pods_of(data_dir, it)).collect();
            let frozen = copy_frozen(pods, &mut group, ages, &mut step)?;
            self.frozen = self.frozen.max(frozen);
            self.names.retain(|it| !names.contains(it));
            self.replicas.extend(names.into_iter().zip(group));
        }
        Ok(())
    }

    /// The folder of a volume in which a linked file has been written to since, so that the moment is lost.
    pub fn spoiled(&self) -> Option<&str> {
        let mut replicas = self.replicas.iter();
        replicas.find_map(|(name, it)| (!it.is_intact()).then_some(name.as_str()))
    }
}

fn now() -> i64 {
    Timestamp::now().0 as i64
}

fn update(group: &mut [Replica], ages: Ages, step: Step) -> anyhow::Result<()> {
    group.iter_mut().try_for_each(|it| it.update(ages, step))
}

fn copy_live(root: &Path, group: &mut [Replica], cold: i64, step: Step) -> anyhow::Result<Ages> {
    let mut pass = || {
        let settled = now() - STAMP_GRAIN;
        // A write to a mapped page shows in the file's times only if that page was clean.
        rustix::fs::syncfs(File::open(root)?)?;
        let (ages, began) = (Ages { cold, settled }, Instant::now());
        update(group, ages, step).map(|()| (ages, began.elapsed()))
    };
    match pass()? {
        (ages, took) if took < SLOW_PASS => Ok(ages),
        _ => Ok(pass()?.0),
    }
}

/// Gives the time for which pods were frozen.
fn copy_frozen(
    pods: impl Fn() -> BTreeSet<String>,
    group: &mut [Replica],
    ages: Ages,
    step: Step,
) -> anyhow::Result<Duration> {
    let switches = || {
        let (share, pods) = (Cgroup::share(), pods());
        let cgroups = pods.iter().filter_map(|uid| share.find_pod(uid));
        cgroups.map(|it| it.freezer()).collect::<BTreeSet<_>>()
    };
    let mut longest = Duration::ZERO;
    for _ in 0..3 {
        let (before, began) = (switches(), Instant::now());
        if let Some(missing) = before.iter().find(|it| !it.exists()) {
            bail!(
                "a pod cannot be frozen, since there is no {}; the kernel needs the cgroup freezer",
                missing.display()
            );
        }
        if before.is_empty() {
            update(group, ages, step)?;
        } else {
            let mut frozen = Frozen::new(before.iter().cloned().collect())?;
            update(group, ages, &mut |bytes| frozen.hold().and(step(bytes)))?;
            frozen.thaw()?;
            longest = longest.max(began.elapsed());
        }
        if switches().is_subset(&before) {
            return Ok(longest);
        }
    }
    bail!("new pods kept starting on a volume while it was copied")
}

/// The uids of the pods for which the kubelet has mounted it.
fn pods_of(data_dir: &DataDir, folder: &str) -> BTreeSet<String> {
    let volume = folder.split('_').next().unwrap_or_default();
    let mount = Path::new("volumes/kubernetes.io~local-volume").join(volume);
    let pods = children(data_dir.kubelet().join("pods")).filter(|pod| pod.join(&mount).exists());
    pods.filter_map(|pod| Some(pod.file_name()?.to_str()?.into()))
        .collect()
}

/// Joins the volumes that have a pod in common.
fn groups(pods_of_each: impl Iterator<Item = (String, BTreeSet<String>)>) -> Vec<Vec<String>> {
    let mut groups: Vec<(Vec<String>, BTreeSet<String>)> = Vec::new();
    for (volume, own) in pods_of_each {
        let (mut volumes, mut pods) = (vec![volume], own.clone());
        for (others, theirs) in groups.extract_if(.., |(_, theirs)| !theirs.is_disjoint(&own)) {
            volumes.extend(others);
            pods.extend(theirs);
        }
        groups.push((volumes, pods));
    }
    groups.into_iter().map(|(volumes, _)| volumes).collect()
}

/// The bytes that a volume takes. Files come and go meanwhile, so it is an estimate.
#[derive(Default)]
struct Weight {
    total: u64,
    /// Of the files that are younger than each of [`COLD_AFTER`].
    warm: [u64; COLD_AFTER.len()],
}

impl Weight {
    fn of(folder: &Path) -> Self {
        let (mut weight, now) = (Self::default(), now());
        let mut paths: Vec<PathBuf> = vec![folder.into()];
        while let Some(path) = paths.pop() {
            let Ok(found) = path.symlink_metadata() else {
                continue;
            };
            let bytes = found.blocks() * 512;
            weight.total += bytes;
            for (warm, age) in weight.warm.iter_mut().zip(COLD_AFTER) {
                *warm += bytes * u64::from(found.mtime() >= now - age);
            }
            if found.is_dir() {
                paths.extend(children(path));
            }
        }
        weight
    }
}

/// Gives the time before which a file counts as cold, and the bytes of the others.
fn choose_cold(weights: &BTreeMap<String, Weight>, room: u64) -> anyhow::Result<(i64, u64)> {
    let warm = |step: usize| weights.values().map(|it| it.warm[step]).sum::<u64>();
    let last = COLD_AFTER.len() - 1;
    // The pods go on writing, so a copy takes all the room only if it has to.
    let roomy = (0..last).find(|step| warm(*step) <= room / 2);
    let step = roomy.or((warm(last) <= room).then_some(last)).with_context(|| {
        format!(
            "the files that pods are writing take {}, and the disk has room for a copy of only {}; make room",
            BinaryBytes(warm(last)),
            BinaryBytes(room)
        )
    })?;
    Ok((now() - COLD_AFTER[step], warm(step)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn volumes_that_are_joined_by_pods_share_a_moment() {
        let volumes = [("a", "1"), ("b", "2"), ("c", ""), ("d", "3"), ("e", "12")];
        let with_pods = |(name, pods): (&str, &str)| {
            (name.to_owned(), pods.chars().map(String::from).collect())
        };
        let found = groups(volumes.map(with_pods).into_iter());
        assert_eq!(found, [vec!["c"], vec!["d"], vec!["e", "a", "b"]]);
    }

    #[test]
    fn the_less_room_there_is_the_less_is_copied() {
        let warm = [500, 400, 300, 200, 100];
        let weights = [("db".into(), Weight { total: 900, warm })].into();
        let copied = |room| choose_cold(&weights, room).ok().map(|(_, bytes)| bytes);
        let expected = [Some(500), Some(300), Some(100), None];
        assert_eq!([1000, 700, 100, 99].map(copied), expected);
    }
}
