//! What pods cannot have of the machine.

use std::fs;

use anyhow::Context;

use crate::config::Footprint;

const MIB: u64 = 1 << 20;

#[derive(Debug, PartialEq, Eq)]
pub struct Reserve {
    /// The memory, in bytes.
    pub memory: u64,
    pub process_ids: u64,
    /// The most processes and threads that one pod may have.
    pub process_ids_per_pod: u64,
}

impl Reserve {
    /// It reads the files from which the kubelet takes the machine's capacity. Blocks.
    pub fn of_this_machine(footprint: Footprint) -> anyhow::Result<Self> {
        // The first line is MemTotal, in KiB.
        let memory = first_number("/proc/meminfo")? << 10;
        let process_ids = first_number("/proc/sys/kernel/pid_max")?;
        let threads = first_number("/proc/sys/kernel/threads-max")?;
        Ok(Self::of(footprint, memory, process_ids.min(threads)))
    }

    fn of(footprint: Footprint, memory: u64, process_ids: u64) -> Self {
        // What the servers hold when idle. A larger machine runs more, and its servers grow with that.
        let servers = match footprint {
            Footprint::Normal => 512 * MIB,
            Footprint::Small => 288 * MIB,
        };
        // Each pod's shim has about a dozen threads, and these are outside the share.
        let reserved_ids = (process_ids / 4).min(4096);
        Self {
            memory: (servers + memory / 16).min(memory / 10 * 7),
            process_ids: reserved_ids,
            process_ids_per_pod: (process_ids - reserved_ids) / 4,
        }
    }
}

fn first_number(file: &str) -> anyhow::Result<u64> {
    let text = fs::read_to_string(file).with_context(|| format!("cannot read {file}"))?;
    let number = text.split_whitespace().find_map(|word| word.parse().ok());
    number.with_context(|| format!("{file} holds no number"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_reserve_grows_with_the_machine_and_always_leaves_pods_a_share() {
        for (footprint, mebibytes, ids, expected) in [
            (Footprint::Small, 480, 3600, (318, 900, 675)),
            (Footprint::Normal, 480, 3600, (336, 900, 675)),
            (Footprint::Normal, 2048, 16_000, (640, 4000, 3000)),
            (Footprint::Normal, 8192, 64_096, (1024, 4096, 15_000)),
        ] {
            let reserve = Reserve::of(footprint, mebibytes * MIB, ids);
            let found = (
                reserve.memory / MIB,
                reserve.process_ids,
                reserve.process_ids_per_pod,
            );
            assert_eq!(found, expected, "{mebibytes} MiB");
        }
    }
}
