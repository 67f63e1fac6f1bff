//! Installs a pinned release into the state directory.

use std::fs::{self, File, Permissions};
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::{Context, bail};

use super::catalog::{Download, Package};
use super::{Tool, Version, command, download, output};
use crate::disk::{Format, create_private_dir};

/// The size of a program as it was installed.
const RECEIPT: Format = Format {
    name: "receipt",
    version: 1,
};

/// Enough for the Kubernetes servers at 200 kbit/s.
pub const DOWNLOAD_LIMIT: Duration = Duration::from_secs(2 * 3600);

pub enum Installer {
    Conda { manager: PathBuf, package: Package },
    Makers(Download),
}

impl Installer {
    /// In order of preference.
    pub fn available(tool: Tool, path: &[PathBuf]) -> Vec<Self> {
        let on_path = |name| {
            path.iter()
                .map(move |folder| folder.join(name))
                .find(|file| is_intact(file))
        };
        let manager = ["micromamba", "mamba", "conda"]
            .into_iter()
            .find_map(on_path);
        let conda = manager.map(|manager| Self::Conda {
            manager,
            package: tool.package(),
        });
        conda
            .into_iter()
            .chain([Self::Makers(tool.download())])
            .collect()
    }

    pub fn version(&self) -> Version {
        match self {
            Self::Conda { package, .. } => package.version,
            Self::Makers(download) => download.version,
        }
    }

    /// Tries each in turn: a conda manager may be on `PATH` where its channel cannot be reached.
    pub fn install_with_any(
        installers: &[Self],
        tool: Tool,
        bin: &Path,
        done: impl Fn() -> bool,
    ) -> anyhow::Result<()> {
        let mut failures = Vec::new();
        for installer in installers {
            match installer.install(tool, bin, &done) {
                Ok(()) => return Ok(()),
                Err(error) => {
                    tracing::warn!("one way to install {} failed: {error:#}", tool.name());
                    failures.push(format!("{error:#}"));
                }
            }
        }
        bail!("installing it failed: {}", failures.join("; and then: "))
    }

    /// Each program appears in `bin` whole or not at all. Of several installers at once, one does the
    /// work and the others find it `done`.
    fn install(&self, tool: Tool, bin: &Path, done: impl Fn() -> bool) -> anyhow::Result<()> {
        create_private_dir(bin).with_context(|| format!("cannot create {}", bin.display()))?;
        let directory = File::open(bin)?;
        if directory.try_lock().is_err() {
            tracing::info!("waiting for another install into {}", bin.display());
            directory.lock()?;
        }
        if done() {
            return Ok(());
        }
        let staging = bin.join(".staging");
        let _ = fs::remove_dir_all(&staging);
        create_private_dir(&staging)?;
        let outcome = self.stage(tool, &staging).and_then(|staged| {
            // What an earlier install brought may be all that fits this node's data, so it stays.
            let wanted =
                |file: &&PathBuf| file.ends_with(tool.name()) || !is_intact(&beside(file, bin));
            staged
                .iter()
                .filter(wanted)
                .try_for_each(|file| place(file, bin))?;
            Ok(directory.sync_all()?)
        });
        let _ = fs::remove_dir_all(&staging);
        outcome
    }

    fn stage(&self, tool: Tool, staging: &Path) -> anyhow::Result<Vec<PathBuf>> {
        let (folder, programs) = match self {
            Self::Conda { manager, package } => {
                let what = format!("{} {}", package.name, package.version);
                tracing::info!(
                    "installing {what} from conda-forge with {}",
                    manager.display()
                );
                let mut create = command(manager);
                // The programs need nothing else, and a package cache would fill a small disk.
                create
                    .env("CONDA_PKGS_DIRS", staging.join("cache"))
                    .env("MAMBA_ROOT_PREFIX", staging.join("root"));
                create
                    .env("CONDA_REGISTER_ENVS", "false")
                    .env("MAMBA_REGISTER_ENVS", "false");
                create.args([
                    "create",
                    "--yes",
                    "--quiet",
                    "--no-deps",
                    "--override-channels",
                    "--channel",
                    "conda-forge",
                ]);
                create
                    .arg("--prefix")
                    .arg(staging.join("env"))
                    .arg(format!("{}={}", package.name, package.version));
                with_progress(&what, staging, || {
                    Ok(output(&mut create, DOWNLOAD_LIMIT).map(drop)?)
                })?;
                (staging.join("env/bin"), package.programs)
            }
            Self::Makers(release) => {
                let what = format!("{} {}", tool.name(), release.version);
                tracing::info!("installing {what} from {}", release.url);
                with_progress(&what, staging, || download::fetch(release, staging))?;
                (staging.into(), release.programs)
            }
        };
        Ok(programs
            .iter()
            .map(|program| folder.join(program))
            .collect())
    }
}

fn beside(file: &Path, folder: &Path) -> PathBuf {
    folder.join(file.file_name().unwrap_or_default())
}

fn receipt_of(program: &Path) -> PathBuf {
    program.with_file_name(format!(
        ".{}.receipt",
        program.file_name().unwrap_or_default().display()
    ))
}

fn place(staged: &Path, bin: &Path) -> anyhow::Result<()> {
    let target = beside(staged, bin);
    let file =
        File::open(staged).with_context(|| format!("the release lacks {}", staged.display()))?;
    file.set_permissions(Permissions::from_mode(0o755))?;
    file.sync_all()?;
    RECEIPT.write_json(&receipt_of(&target), &file.metadata()?.len())?;
    Ok(fs::rename(staged.canonicalize()?, target)?)
}

/// Executable, and neither zeroed nor cut short since we installed it.
pub fn is_intact(program: &Path) -> bool {
    let Ok(found) = program.metadata() else {
        return false;
    };
    let mut start = [1; 2];
    found.is_file()
        && found.permissions().mode() & 0o111 != 0
        && File::open(program).map_or(true, |mut file| {
            file.read_exact(&mut start).is_ok() && start != [0; 2]
        })
        && RECEIPT
            .read_json::<u64>(&receipt_of(program))
            .ok()
            .flatten()
            .is_none_or(|size| size == found.len())
}

fn with_progress(
    what: &str,
    staging: &Path,
    work: impl FnOnce() -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let began = Instant::now();
    let (working, finished) = mpsc::channel::<()>();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            while finished.recv_timeout(Duration::from_secs(3)) == Err(RecvTimeoutError::Timeout) {
                tracing::info!(
                    "still installing {what}: {} MB so far",
                    size_of(staging) >> 20
                );
            }
        });
        let outcome = work();
        drop(working);
        outcome
    })?;
    tracing::info!("installed {what} in {:.1}s", began.elapsed().as_secs_f32());
    Ok(())
}

fn size_of(path: &Path) -> u64 {
    match path.symlink_metadata() {
        Ok(found) if found.is_dir() => fs::read_dir(path)
            .into_iter()
            .flatten()
            .flatten()
            .map(|e| size_of(&e.path()))
            .sum(),
        found => found.map_or(0, |found| found.len()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::object::Checksum;

    #[test]
    fn when_conda_fails_the_upstream_release_is_installed() {
        let root = tempfile::tempdir().unwrap();
        fs::write(root.path().join("sops"), "code").unwrap();
        fs::write(root.path().join("sums"), Checksum::of("code").hex()).unwrap();
        let url = |name| format!("file://{}", root.path().join(name).display());
        let release = Download {
            version: Version(1, 0, 0),
            url: url("sops"),
            checksums_url: url("sums"),
            programs: &["sops"],
        };
        let conda = Installer::Conda {
            manager: "false".into(),
            package: Tool::Sops.package(),
        };
        let bin = root.path().join("bin");
        Installer::install_with_any(
            &[conda, Installer::Makers(release)],
            Tool::Sops,
            &bin,
            || false,
        )
        .unwrap();
        assert_eq!(fs::read_to_string(bin.join("sops")).unwrap(), "code");
    }
}
