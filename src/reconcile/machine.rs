//! Reads how much room the machine has. The kernel answers from memory, so the loop may ask.

use crate::config::Config;
use crate::disk::Space;
use crate::status::{MachineStatus, VolumeStatus};

pub fn status(config: &Config, volumes: Vec<VolumeStatus>) -> MachineStatus {
    let data_dir = config.node.enabled.then_some(&config.node.data_dir);
    let folders = data_dir.into_iter().chain([&config.state_dir]);
    let disk = folders
        .filter_map(|folder| Space::of(folder).ok())
        .filter(|disk| disk.size < u64::MAX)
        .min_by_key(|disk| disk.free);
    let memory = std::fs::read_to_string("/proc/meminfo").unwrap_or_default();
    let bytes = |label| {
        let figure = memory.lines().find_map(|line| line.strip_prefix(label))?;
        Some(figure.trim_end_matches("kB").trim().parse::<u64>().ok()? << 10)
    };
    MachineStatus {
        disk_free: disk.map(|disk| disk.free),
        disk_size: disk.map(|disk| disk.size),
        memory_free: bytes("MemAvailable:"),
        memory_size: bytes("MemTotal:"),
        volumes,
    }
}
