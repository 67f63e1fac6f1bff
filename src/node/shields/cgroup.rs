//! The cgroups that the kubelet makes for pods, in either version and under either driver. Everything here blocks.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use super::ceiling::Memory;
use crate::node::machine::runs_systemd;

const ROOT: &str = "/sys/fs/cgroup";

pub struct Cgroup {
    /// Below the root of a hierarchy.
    path: PathBuf,
    is_v2: bool,
}

impl Cgroup {
    /// The one that holds every pod.
    pub fn share() -> Self {
        Self {
            path: if runs_systemd() {
                "kubepods.slice"
            } else {
                "kubepods"
            }
            .into(),
            is_v2: Path::new(ROOT).join("cgroup.controllers").exists(),
        }
    }

    /// `class` is the pod's `qosClass`. Guaranteed pods lie right in the share, and the others below their class.
    pub fn of_pod(&self, class: &str, uid: &str) -> Self {
        let (class, pod) = (class.to_lowercase(), format!("pod{uid}"));
        let steps = [class, pod].into_iter().filter(|step| step != "guaranteed");
        let mut path = self.path.clone();
        for step in steps {
            // A slice bears its parent's name, up to a hyphen.
            let parent = path
                .file_name()
                .and_then(|name| name.to_str()?.strip_suffix(".slice"));
            let name = match parent {
                Some(parent) => format!("{parent}-{}.slice", step.replace('-', "_")),
                None => step,
            };
            path.push(name);
        }
        Self {
            path,
            is_v2: self.is_v2,
        }
    }

    /// The cgroup of a pod of any class, if it has one.
    pub fn find_pod(&self, uid: &str) -> Option<Self> {
        let of_each_class =
            ["Guaranteed", "Burstable", "BestEffort"].map(|it| self.of_pod(it, uid));
        let exists = |it: &Self| it.file("memory.stat").exists();
        of_each_class.into_iter().find(exists)
    }

    /// The file that freezes and thaws it.
    pub fn freezer(&self) -> PathBuf {
        match self.is_v2 {
            true => self.file("cgroup.freeze"),
            false => self.file("freezer.state"),
        }
    }

    /// `None` if the cgroup does not exist.
    pub fn memory(&self) -> Option<Memory> {
        let (usage, prefix) = match self.is_v2 {
            true => ("memory.current", ""),
            false => ("memory.usage_in_bytes", "total_"),
        };
        let statistics = fs::read_to_string(self.file("memory.stat")).ok()?;
        let cached_files = statistics.lines().filter_map(|line| {
            let (name, bytes) = line.strip_prefix(prefix)?.split_once(' ')?;
            let is_cache = matches!(name, "active_file" | "inactive_file" | "slab_reclaimable");
            bytes.parse::<u64>().ok().filter(|_| is_cache)
        });
        Some(Memory {
            held: self.number(usage)?.saturating_sub(cached_files.sum()),
            limit: self.limit()?,
        })
    }

    /// The bytes of memory that it may hold. `None` if the cgroup does not exist.
    pub fn limit(&self) -> Option<u64> {
        self.number(self.memory_limit())
    }

    pub fn limit_memory(&self, bytes: u64) -> io::Result<()> {
        fs::write(self.file(self.memory_limit()), bytes.to_string())
    }

    /// How many processes and threads it has, and may have.
    pub fn processes(&self) -> Option<(u64, u64)> {
        self.number("pids.current").zip(self.number("pids.max"))
    }

    fn memory_limit(&self) -> &'static str {
        if self.is_v2 {
            "memory.max"
        } else {
            "memory.limit_in_bytes"
        }
    }

    fn number(&self, name: &str) -> Option<u64> {
        match fs::read_to_string(self.file(name)).ok()?.trim() {
            "max" => Some(i64::MAX as u64),
            text => text.parse().ok(),
        }
    }

    /// In version 1 each controller has a hierarchy of its own, whose name starts those of its files.
    fn file(&self, name: &str) -> PathBuf {
        let controller = name.split('.').next().filter(|_| !self.is_v2);
        let hierarchy = Path::new(ROOT).join(controller.unwrap_or_default());
        hierarchy.join(&self.path).join(name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pods_files_are_found_under_each_driver() {
        for (share, is_v2, class, expected) in [
            (
                "kubepods",
                false,
                "BestEffort",
                "pids/kubepods/besteffort/poda-b",
            ),
            ("kubepods", true, "Guaranteed", "kubepods/poda-b"),
            (
                "kubepods.slice",
                true,
                "Guaranteed",
                "kubepods.slice/kubepods-poda_b.slice",
            ),
            (
                "kubepods.slice",
                true,
                "Burstable",
                "kubepods.slice/kubepods-burstable.slice/kubepods-burstable-poda_b.slice",
            ),
        ] {
            let path = share.into();
            let file = Cgroup { path, is_v2 }.of_pod(class, "a-b").file("pids.max");
            assert_eq!(
                file,
                Path::new(&format!("/sys/fs/cgroup/{expected}/pids.max"))
            );
        }
    }
}
