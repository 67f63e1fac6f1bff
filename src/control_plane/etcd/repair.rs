//! Gets etcd going again after damage to its files, from whatever is left.

use std::fs;
use std::path::Path;

use anyhow::bail;

use super::data::{self, Candidate, DATABASE, LOG};
use crate::config::Config;
use crate::control_plane::blocking;
use crate::control_plane::layout::{KEYS, Layout, VERSIONS};
use crate::disk::create_private_dir;
use crate::object::Fault;
use crate::programs::Found;

/// In the order of how much they keep.
#[derive(Clone, Copy)]
enum Source {
    Database,
    Log,
    Snapshot,
    Nothing,
}

/// Whether a failure could come from damaged files. With these causes the data may be perfectly good.
pub fn may_be_damage(cause: &str) -> bool {
    const OTHER_CAUSES: &[&str] = &[
        "no space left",
        "disk quota",
        "file too large",
        "read-only",
        "permission denied",
        "not permitted",
        "too many open files",
        "memory",
        "downgrade",
        "locked",
        "flag",
        "listen ",
    ];
    let cause = cause.to_lowercase();
    !OTHER_CAUSES.iter().any(|other| cause.contains(other))
}

/// Damage that etcd would not notice: with no log it starts a new cluster.
pub fn unnoticed_damage(layout: &Layout) -> Option<&'static str> {
    let has_run = layout.data().join(VERSIONS).exists() || layout.snapshot().exists();
    let has_remains = data::is_database(&layout.data().join(DATABASE)) || layout.snapshot().exists();
    (has_run && has_remains && data::log_files(&layout.data()).is_empty()).then_some("its log is missing")
}

/// Says what was done. If etcd starts on nothing at all, the fault is not in the data, and nothing changes.
pub async fn repair(config: &Config, layout: &Layout, etcd: &Found, symptom: &str) -> anyhow::Result<Fault> {
    let data = layout.data();
    for source in [Source::Database, Source::Log, Source::Snapshot, Source::Nothing] {
        let candidate = Candidate::new(layout);
        let (filled, outcome) = match source {
            Source::Database if data::is_database(&data.join(DATABASE)) => (
                candidate.load(&data::restorer(config, etcd).await?, &data.join(DATABASE)).await,
                "it was rebuilt from its database",
            ),
            Source::Log if !data::log_files(&data).is_empty() => {
                let (from, to) = (data.clone(), candidate.path.clone());
                (blocking(move || copy_log(&from, &to)).await, "it was rebuilt from its log")
            }
            Source::Snapshot if data::is_database(&layout.snapshot()) => (
                candidate.load(&data::restorer(config, etcd).await?, &layout.snapshot()).await,
                "it went back to its daily snapshot, and lost what was written since",
            ),
            Source::Nothing => (Ok(()), "it starts empty, and holds only what the manifests declare"),
            _ => continue,
        };
        let proved = match filled {
            Ok(()) => candidate.prove(config, etcd).await,
            failed => failed,
        };
        if let Err(error) = proved {
            let cause = format!("{error:#}");
            // A poorer source must not win because the machine was slow, or short of disk or memory.
            let interrupted = ["ended with signal", "timed out", "not ready after", "did not answer"];
            if interrupted.iter().any(|sign| cause.contains(sign)) || !may_be_damage(&cause) {
                bail!("{symptom}; a repair failed too: {cause}");
            }
            tracing::debug!("one way to repair etcd failed: {cause}");
            continue;
        }
        let data = data.clone();
        let kept = blocking(move || {
            for name in [KEYS, VERSIONS].into_iter().filter(|name| data.join(name).exists()) {
                fs::copy(data.join(name), candidate.path.join(name))?;
            }
            candidate.adopt("damaged")
        });
        let fault = Fault::new(format!("etcd's data was damaged ({symptom}); {outcome}"));
        return Ok(match kept.await? {
            Some(kept) => fault.with_remedy(format!("the damaged files are kept in {}", kept.display())),
            None => fault,
        });
    }
    bail!("{symptom}")
}

/// A log that reaches back to the beginning holds everything; etcd refuses one that does not.
fn copy_log(from: &Path, to: &Path) -> anyhow::Result<()> {
    create_private_dir(&to.join(LOG))?;
    for file in data::log_files(from) {
        fs::copy(&file, to.join(LOG).join(file.file_name().unwrap_or_default()))?;
    }
    Ok(())
}
