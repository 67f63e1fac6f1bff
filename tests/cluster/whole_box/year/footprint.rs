//! trueup's memory and the bytes on the box's disk, and how far each may differ between two days of the same shop.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::Duration;

use super::{IMAGE_MIB, await_health};
use crate::support::{TestHost, eventually_within};
use crate::whole_box::faults::upgrades::PROGRAM_BYTES;
use crate::whole_box::site::Site;

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;
/// What the allocator may hold in pages that are partly used. A leak of 40 KiB a day in the calm days exceeds it.
const MEMORY_ALLOWANCE: u64 = 4 * MIB;
/// The kubelet removes dead containers once a minute, and their images go after them.
const TIME_TO_COLLECT: Duration = Duration::from_secs(180);

struct Part {
    name: &'static str,
    /// Below `/var`. A file belongs to the first part that has it.
    paths: &'static [&'static str],
    allowance: u64,
}

const PARTS: [Part; 8] = [
    // One more file of the log, and the free pages that are left before a defragmentation.
    Part {
        name: "etcd",
        paths: &[
            "lib/trueup/etcd/member",
            "lib/trueup/etcd/previous.snapshot",
            "lib/trueup/etcd.snapshot",
        ],
        allowance: 64_000_000 + 32_000_000,
    },
    // It is rotated at four files.
    Part {
        name: "audit log",
        paths: &["lib/trueup/audit"],
        allowance: 4 * 20 * MIB,
    },
    // One more image may be kept: as an archive, packed and unpacked. containerd's indexes get a MiB.
    Part {
        name: "images",
        paths: &["lib/trueup-node/containerd", "lib/trueup/sources/stick"],
        allowance: (3 * IMAGE_MIB as u64 + 1) * MIB,
    },
    // The five in force, and root's copies of two, have come from a bundle. One more would exceed it.
    Part {
        name: "programs",
        paths: &["lib/trueup/programs", "lib/trueup-node/programs"],
        allowance: 7 * PROGRAM_BYTES as u64 + 512 * KIB,
    },
    // git joins its packs at 50, each with three files. A year's history is under 2 KiB a commit.
    Part {
        name: "git",
        paths: &["lib/trueup/sources/fleet/git"],
        allowance: 50 * 3 * 4 * KIB + MIB,
    },
    // They are compacted at 64 packs.
    Part {
        name: "revisions",
        paths: &["lib/trueup/revisions"],
        allowance: 64 * 8 * KIB,
    },
    // The shop's sales, and restic's index of the backups that are kept.
    Part {
        name: "volumes and backups",
        paths: &["lib/trueup-node/volumes", "lib/trueup-node/backup"],
        allowance: MIB,
    },
    // A file that is left behind on every other day, or three at each power cut, exceed it.
    Part {
        name: "all other files",
        paths: &[""],
        allowance: 512 * KIB,
    },
];

pub struct Footprint {
    /// Of the daemon and the node's process, less the pages of their program.
    memory: [u64; 2],
    /// The bytes that each file and folder takes.
    files: BTreeMap<PathBuf, u64>,
}

impl Footprint {
    /// The smallest of some looks, since a fetch or a rollout's end takes memory and room for a moment.
    pub fn at_rest(site: &Site) -> Self {
        await_health(site);
        let looks = (0..5).map(|_| {
            sleep(Duration::from_secs(1));
            Self::now(site)
        });
        looks.reduce(Self::smaller).unwrap()
    }

    fn now(site: &Site) -> Self {
        let (mut files, var) = (BTreeMap::new(), site.host.disk().folder());
        add_files(var, var, &mut files, &mut BTreeSet::new());
        Self {
            memory: processes(site).map(anonymous_memory),
            files,
        }
    }

    fn smaller(self, other: Self) -> Self {
        Self {
            memory: [0, 1].map(|nth| self.memory[nth].min(other.memory[nth])),
            files: std::cmp::min_by_key(self.files, other.files, |it| it.values().sum::<u64>()),
        }
    }

    pub fn require_no_growth(&self, site: &mut Site) {
        let mut late = Self::at_rest(site);
        self.note_figures(&late, site);
        eventually_within(TIME_TO_COLLECT, "nothing has grown", || {
            let figures = self.figures(&late).into_iter();
            let grown = Vec::from_iter(figures.filter(Figure::has_grown).map(|it| it.to_string()));
            if grown.is_empty() {
                return Ok(());
            }
            let complaint = (grown, self.new_among_other_files(&late));
            late = Self::at_rest(site);
            self.note_figures(&late, site);
            Err(complaint)
        });
    }

    fn note_figures(&self, late: &Self, site: &mut Site) {
        for figure in self.figures(late) {
            site.journal.detail(figure);
        }
    }

    fn figures(&self, late: &Self) -> Vec<Figure> {
        let memory = ["the daemon's memory", "the node's memory"].into_iter();
        let memory = memory.enumerate().map(|(nth, name)| Figure {
            name,
            early: self.memory[nth],
            late: late.memory[nth],
            allowance: MEMORY_ALLOWANCE,
        });
        let disk = PARTS.iter().map(|part| Figure {
            name: part.name,
            early: self.bytes_of(part),
            late: late.bytes_of(part),
            allowance: part.allowance,
        });
        memory.chain(disk).collect()
    }

    fn bytes_of(&self, part: &Part) -> u64 {
        let files = self.files.iter();
        let own = files.filter(|(path, _)| part_of(path).name == part.name);
        own.map(|(_, bytes)| bytes).sum()
    }

    fn new_among_other_files(&self, late: &Self) -> Vec<(PathBuf, u64)> {
        let mut files = late.files.clone();
        files.retain(|path, bytes| {
            part_of(path).paths == [""] && self.files.get(path).unwrap_or(&0) < bytes
        });
        files.into_iter().collect()
    }
}

struct Figure {
    name: &'static str,
    early: u64,
    late: u64,
    allowance: u64,
}

impl Figure {
    fn has_grown(&self) -> bool {
        self.late > self.early + self.allowance
    }
}

impl std::fmt::Display for Figure {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let [early, late, allowance] = [self.early, self.late, self.allowance].map(|it| it / KIB);
        let name = self.name;
        write!(
            out,
            "{name}: from {early} to {late} KiB, and {allowance} more are allowed"
        )
    }
}

/// The daemon and the node's process.
pub fn processes(site: &Site) -> [u32; 2] {
    [0, 1].map(|nth| TestHost::PROCESSES[nth]).map(|words| {
        // A child that has not yet started its program has its parent's command line.
        let all = site.host.processes().into_iter();
        let named = all.filter(|(_, line)| line.starts_with(words));
        let pids = Vec::from_iter(named.map(|(pid, _)| pid));
        let is_parent = |pid: &u32| {
            status_field(*pid, "PPid").is_some_and(|parent| !pids.contains(&(parent as u32)))
        };
        pids.iter().copied().find(is_parent).expect(words)
    })
}

fn anonymous_memory(pid: u32) -> u64 {
    status_field(pid, "RssAnon").unwrap() * KIB
}

fn status_field(pid: u32, name: &str) -> Option<u64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let value = status.lines().find_map(|line| line.strip_prefix(name))?;
    value.split_whitespace().nth(1)?.parse().ok()
}

fn part_of(file: &Path) -> &'static Part {
    let has_it = |part: &&Part| part.paths.iter().any(|path| file.starts_with(path));
    PARTS.iter().find(has_it).unwrap()
}

/// A file with several links counts once. One that goes meanwhile does not count.
fn add_files(
    var: &Path,
    folder: &Path,
    files: &mut BTreeMap<PathBuf, u64>,
    inodes: &mut BTreeSet<u64>,
) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let Some(metadata) = entry.metadata().ok().filter(|it| inodes.insert(it.ino())) else {
            continue;
        };
        let path = entry.path();
        files.insert(
            path.strip_prefix(var).unwrap().into(),
            metadata.blocks() * 512,
        );
        if metadata.is_dir() {
            add_files(var, &path, files, inodes);
        }
    }
}
