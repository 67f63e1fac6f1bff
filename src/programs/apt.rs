//! Unpacks Debian's signed packages from the mirror that this machine uses. It keeps package lists of its own, installs
//! nothing, and needs no root.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Context;

use super::download::DOWNLOAD_LIMIT;
use super::version::Version;
use crate::disk::create_private_dir;
use crate::supervise::{command, output};

const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

/// What a Debian release has of one upstream project.
#[derive(Clone, Copy)]
pub struct DebianPackages {
    pub suite: &'static str,
    pub names: &'static [&'static str],
    /// A point release may raise the last number.
    pub version: Version,
    pub programs: &'static [&'static str],
}

/// Ubuntu has apt too, but neither Debian's keys nor one of its mirrors.
pub fn knows_debians_keys() -> bool {
    Path::new(KEYRING).exists()
}

/// Gives the folder below `staging` that holds the programs.
pub fn unpack(
    apt_get: &Path,
    packages: &DebianPackages,
    staging: &Path,
) -> anyhow::Result<PathBuf> {
    let mut targets = system_command(apt_get, staging);
    targets.args([
        "indextargets",
        "--no-release-info",
        "--format",
        "$(COMPONENT) $(REPO_URI)",
    ]);
    let targets = output(&mut targets, DOWNLOAD_LIMIT)?;
    let mirror = debian_mirror(&targets).context("apt knows no mirror of Debian")?;
    let suite = packages.suite;
    let source = format!("deb [signed-by={KEYRING} target=Packages] {mirror} {suite} main\n");
    fs::write(staging.join("sources.list"), source)?;
    // The machine's hooks would refresh its software catalogue.
    let no_hooks = "#clear APT::Update;\nAPT::Update::Error-Mode \"any\";\n";
    fs::write(staging.join("apt.conf"), no_hooks)?;
    create_private_dir(&staging.join("lists/partial"))?;

    output(own_apt(apt_get, staging).arg("update"), DOWNLOAD_LIMIT)?;
    output(
        own_apt(apt_get, staging)
            .arg("download")
            .args(packages.names),
        DOWNLOAD_LIMIT,
    )?;
    for entry in fs::read_dir(staging)? {
        let file = entry?.path();
        if file.extension().is_some_and(|ending| ending == "deb") {
            let mut extract = system_command(Path::new("dpkg-deb"), staging);
            output(
                extract.arg("--extract").arg(file).arg("root"),
                DOWNLOAD_LIMIT,
            )?;
        }
    }
    Ok(staging.join("root/usr/bin"))
}

/// Docker's repository ends in `debian/` as well, but has no component `main`. Cloud images name a list of mirrors.
fn debian_mirror(targets: &str) -> Option<&str> {
    let mut of_main = targets
        .lines()
        .filter_map(|line| line.strip_prefix("main "));
    of_main.find(|uri| uri.ends_with("/debian/") || uri.ends_with("/debian.list/"))
}

/// It keeps the machine's proxy and logins, but none of its lists, pins or exemptions from signatures.
fn own_apt(apt_get: &Path, staging: &Path) -> Command {
    let mut apt = system_command(apt_get, staging);
    apt.arg("-qq")
        .arg("--config-file")
        .arg(staging.join("apt.conf"));
    let folder = staging.display();
    for option in [
        &format!("Dir::Etc::SourceList={folder}/sources.list"),
        &format!("Dir::State::Lists={folder}/lists"),
        &format!("Dir::Cache={folder}"),
        "Dir::State::status=/dev/null",
        "Dir::Etc::SourceParts=/dev/null",
        "Dir::Etc::Preferences=/dev/null",
        "Dir::Etc::PreferencesParts=/dev/null",
        "APT::Default-Release=",
        "Acquire::AllowInsecureRepositories=false",
        "APT::Get::AllowUnauthenticated=false",
        // As root it would download as another user, who cannot enter the state directory.
        "APT::Sandbox::User=root",
    ] {
        apt.args(["--option", option]);
    }
    apt
}

/// apt and dpkg-deb run gpgv, tar and more from `PATH`.
fn system_command(program: &Path, folder: &Path) -> Command {
    let mut command = command(program);
    command
        .env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin")
        .current_dir(folder);
    command
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_mirror_is_told_from_other_repositories() {
        let others = "stable https://containers.test/linux/debian/\nmain http://mirror.test/debian-security/\n";
        assert_eq!(debian_mirror(others), None);
        for mirror in [
            "http://mirror.test/debian/",
            "mirror+file:/etc/apt/mirrors/debian.list/",
        ] {
            assert_eq!(
                debian_mirror(&format!("{others}main {mirror}\n")),
                Some(mirror)
            );
        }
    }
}
