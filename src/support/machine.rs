//! The machine: its system, its room, its files by name, and the journal.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use anyhow::{anyhow, ensure};

use crate::config::Config;
use crate::status::Timestamp;
use crate::supervise::{RunLimits, command, run_to_end};

const SYSTEM_FILES: [&str; 5] = [
    "/etc/os-release",
    "/proc/version",
    "/proc/uptime",
    "/proc/loadavg",
    "/proc/meminfo",
];
const MOST_FILES: usize = 5_000;
const JOURNAL_LIMIT: Duration = Duration::from_secs(30);

pub fn describe(config: &Config) -> String {
    let version = env!("CARGO_PKG_VERSION");
    let mut text = format!(
        "trueup {version} on {}, at {}\n",
        crate::host::go_arch(),
        Timestamp::now()
    );
    if let Ok(disk) = rustix::fs::statvfs(&config.state_dir) {
        let [free, total] =
            [disk.f_bavail, disk.f_blocks].map(|blocks| (blocks * disk.f_frsize) >> 20);
        text += &format!("the state directory's disk has {free} of {total} MiB free\n");
    }
    for file in SYSTEM_FILES {
        let content = fs::read_to_string(file).unwrap_or_else(|error| format!("{error}\n"));
        text += &format!("\n# {file}\n{content}");
    }
    text
}

/// Mode, owner, size, time and path of what is in the manifest directories, and at the top of the state directory.
pub fn list_files(config: &Config) -> String {
    let manifests = crate::sources::directory_paths(config)
        .into_iter()
        .map(|directory| list(&directory, None));
    manifests
        .chain([list(&config.state_dir, Some(2))])
        .collect()
}

fn list(folder: &Path, depth: Option<usize>) -> String {
    let walk = ignore::WalkBuilder::new(folder)
        .standard_filters(false)
        .filter_entry(|entry| entry.file_name() != ".git")
        .max_depth(depth)
        .sort_by_file_path(Path::cmp)
        .build();
    let line = |entry: Result<ignore::DirEntry, ignore::Error>| {
        let entry = entry?;
        let file = entry.metadata()?;
        let changed = Timestamp(file.mtime().try_into().unwrap_or(0));
        let path = entry.path().display();
        Ok(format!(
            "{:06o} {}:{} {:>10} {changed} {path}\n",
            file.mode(),
            file.uid(),
            file.gid(),
            file.len()
        ))
    };
    let or_error =
        |line: Result<String, ignore::Error>| line.unwrap_or_else(|error| format!("{error}\n"));
    walk.take(MOST_FILES).map(line).map(or_error).collect()
}

pub fn journal() -> anyhow::Result<String> {
    let mut journalctl = command("journalctl");
    journalctl.args([
        "--unit=trueup*",
        "--lines=5000",
        "--output=short-iso",
        "--no-pager",
    ]);
    let limits = RunLimits {
        time: JOURNAL_LIMIT,
        stdout_bytes: 32 << 20,
        cancelled: &AtomicBool::new(false),
    };
    let ended =
        run_to_end(&mut journalctl, &limits).map_err(|cause| anyhow!("journalctl {cause}"))?;
    ensure!(
        ended.status.success(),
        "journalctl: {}",
        Vec::from_iter(ended.said().trim().lines()).join(" ")
    );
    Ok(String::from_utf8_lossy(&ended.stdout).into_owned())
}
