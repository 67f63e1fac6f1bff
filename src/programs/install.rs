//! Installs a pinned release into the state directory.

use std::fs::{self, File, Permissions};
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::{Context, bail};

use super::apt::{self, DebianPackages};
use super::catalog::{Package, Tool};
use super::download::{self, DOWNLOAD_LIMIT, Download};
use super::version::Version;
use crate::disk::{Format, commit_draft, create_private_dir, size_of};
use crate::host;
use crate::supervise::{command, output};

/// The size of a program as it was installed.
const RECEIPT: Format = Format {
    name: "receipt",
    version: 1,
};

pub enum Installer {
    Apt {
        apt_get: PathBuf,
        packages: DebianPackages,
    },
    Conda {
        manager: PathBuf,
        package: Package,
    },
    Upstream(Download),
}

impl Installer {
    /// The installers that this machine has for the tool, in order of preference.
    pub fn available(tool: Tool, path: &[PathBuf]) -> Vec<Self> {
        let on_path = |name| {
            path.iter()
                .map(move |folder| folder.join(name))
                .find(|file| is_intact(file))
        };
        let manager = ["micromamba", "mamba", "conda"]
            .into_iter()
            .find_map(on_path);
        let mut installers = Vec::new();
        let apt_get = on_path("apt-get").filter(|_| apt::knows_debians_keys());
        if let Some((apt_get, packages)) = apt_get.zip(tool.in_debian()) {
            installers.push(Self::Apt { apt_get, packages });
        }
        if let Some((manager, package)) = manager.zip(tool.package()) {
            installers.push(Self::Conda { manager, package });
        }
        let downloads = tool.downloads(host::go_arch());
        installers.extend(downloads.into_iter().map(Self::Upstream));
        installers
    }

    pub fn version(&self) -> Version {
        match self {
            Self::Apt { packages, .. } => packages.version,
            Self::Conda { package, .. } => package.version,
            Self::Upstream(download) => download.version,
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
        let outcome = self.stage_and_place(tool, &staging, bin);
        let _ = fs::remove_dir_all(&staging);
        outcome
    }

    fn stage_and_place(&self, tool: Tool, staging: &Path, bin: &Path) -> anyhow::Result<()> {
        let (folder, programs) = match self {
            Self::Apt { apt_get, packages } => (
                unpack_debians(tool, apt_get, packages, staging)?,
                packages.programs,
            ),
            Self::Conda { manager, package } => (
                create_environment(manager, package, staging)?,
                package.programs,
            ),
            Self::Upstream(release) => {
                let what = format!("{} {}", tool.name(), release.version);
                tracing::info!("installing {what} from {}", release.url);
                with_progress(&what, staging, || download::fetch(release, staging))?;
                (staging.into(), &release.programs[..])
            }
        };
        for name in programs {
            let target = bin.join(name);
            // What an earlier install brought may be all that fits this node's data, so it stays. But etcd needs the
            // restorer of its own release.
            if *name == tool.name() || tool == Tool::Etcd || !is_intact(&target) {
                place(&folder.join(name), &target)?;
            }
        }
        Ok(())
    }
}

fn unpack_debians(
    tool: Tool,
    apt_get: &Path,
    packages: &DebianPackages,
    staging: &Path,
) -> anyhow::Result<PathBuf> {
    let what = packages.names.join(" and ");
    tracing::info!(
        "unpacking {what} from Debian {} with {}",
        packages.suite,
        apt_get.display()
    );
    let folder = with_progress(&what, staging, || apt::unpack(apt_get, packages, staging))?;
    // On an older Debian the C library may be too old for it, and it must not replace a copy that works.
    tool.ask_version(&folder.join(tool.name()))?;
    Ok(folder)
}

/// Gives the folder that holds the package's programs.
fn create_environment(
    manager: &Path,
    package: &Package,
    staging: &Path,
) -> anyhow::Result<PathBuf> {
    let what = format!("{} {}", package.name, package.version);
    tracing::info!(
        "installing {what} from conda-forge with {}",
        manager.display()
    );
    let mut create = command(manager);
    // The programs need nothing else, and a package cache would fill a small disk.
    create
        .env("CONDA_PKGS_DIRS", staging.join("cache"))
        .env("MAMBA_ROOT_PREFIX", staging.join("root"))
        .env("CONDA_REGISTER_ENVS", "false")
        .env("MAMBA_REGISTER_ENVS", "false")
        .args(["create", "--yes", "--quiet", "--no-deps"])
        .args(["--override-channels", "--channel", "conda-forge"])
        .arg("--prefix")
        .arg(staging.join("env"))
        .arg(format!("{}={}", package.name, package.version));
    with_progress(&what, staging, || {
        output(&mut create, DOWNLOAD_LIMIT)?;
        Ok(())
    })?;
    Ok(staging.join("env/bin"))
}

fn receipt_of(program: &Path) -> PathBuf {
    program.with_file_name(format!(
        ".{}.receipt",
        program.file_name().unwrap_or_default().display()
    ))
}

fn place(staged: &Path, target: &Path) -> anyhow::Result<()> {
    let file =
        File::open(staged).with_context(|| format!("the release lacks {}", staged.display()))?;
    file.set_permissions(Permissions::from_mode(0o755))?;
    // After a power cut in between, neither the old program nor the new may lie beside the other's receipt.
    let _ = fs::remove_file(receipt_of(target));
    commit_draft(&staged.canonicalize()?, target)?;
    Ok(RECEIPT.write_json(&receipt_of(target), &file.metadata()?.len())?)
}

/// Executable, and neither zeroed nor cut short since we installed it.
pub fn is_intact(program: &Path) -> bool {
    let Ok(found) = program.metadata() else {
        return false;
    };
    let is_executable = found.is_file() && found.permissions().mode() & 0o111 != 0;
    if !is_executable || starts_blank(program) {
        return false;
    }
    match RECEIPT.read_json::<u64>(&receipt_of(program)) {
        Ok(Some(size)) => size == found.len(),
        Ok(None) | Err(_) => true,
    }
}

/// A power cut leaves files empty or zeroed. One that may be run but not read is taken on trust.
fn starts_blank(program: &Path) -> bool {
    let Ok(mut file) = File::open(program) else {
        return false;
    };
    let mut start = [0; 2];
    let read = file.read_exact(&mut start);
    read.is_err() || start == [0; 2]
}

fn with_progress<T>(
    what: &str,
    staging: &Path,
    work: impl FnOnce() -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    let began = Instant::now();
    let (working, finished) = mpsc::channel::<()>();
    let done = std::thread::scope(|scope| {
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
    Ok(done)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::object::Checksum;
    use crate::transfer::tests::{ok, serve};

    #[test]
    fn when_conda_fails_the_upstream_release_is_installed() {
        let root = tempfile::tempdir().unwrap();
        let release = Download {
            version: Version(1, 0, 0),
            url: serve(vec![ok("code")]).0,
            sum: Checksum::of("code").hex().leak(),
            programs: vec!["sops"],
        };
        let conda = Installer::Conda {
            manager: "false".into(),
            package: Tool::Sops.package().unwrap(),
        };
        let bin = root.path().join("bin");
        Installer::install_with_any(
            &[conda, Installer::Upstream(release)],
            Tool::Sops,
            &bin,
            || false,
        )
        .unwrap();
        assert_eq!(fs::read_to_string(bin.join("sops")).unwrap(), "code");
    }
}
