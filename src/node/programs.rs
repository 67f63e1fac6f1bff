//! Finds the node's programs, in folders that only root can change.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{Seek, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use super::paths::{DataDir, RUN_DIR, create_public_dir};
use super::trust::Trust;
use crate::config::Config;
use crate::diagnostic::Diagnostic;
use crate::programs::{Search, Shelf, Tool};
use crate::supervise;

/// The time limit of `ip`, `iptables` and the like, which answer at once unless the machine is overloaded.
pub const HELPER_LIMIT: Duration = Duration::from_secs(60);

/// Searched after `PATH`, which under `su` or cron lacks the first two.
const SYSTEM_FOLDERS: [&str; 6] = [
    "/usr/sbin",
    "/sbin",
    "/usr/bin",
    "/bin",
    "/usr/libexec/catatonit",
    "/usr/libexec/podman",
];
const CNI_FOLDERS: [&str; 3] = ["/opt/cni/bin", "/usr/lib/cni", "/usr/libexec/cni"];
pub const CNI_PLUGINS: [&str; 3] = ["bridge", "host-local", "loopback"];
/// The newest version of the CNI specification that plugins before 1.0 speak, as those of Ubuntu 22.04 are.
pub const CNI_VERSION: &str = "0.4.0";

/// The programs that trueup can install.
const TOOLS: [Tool; 3] = [Tool::Kubelet, Tool::KubeProxy, Tool::CoreDns];

/// The programs that come from the distribution, each with its package.
const PACKAGED: [(&str, &str); 14] = [
    ("containerd", "containerd"),
    ("containerd-shim-runc-v2", "containerd"),
    ("ctr", "containerd"),
    ("runc", "runc"),
    ("catatonit", "catatonit"),
    ("iptables", "iptables"),
    ("iptables-restore", "iptables"),
    ("iptables-save", "iptables"),
    ("nft", "nftables"),
    ("ip", "iproute2"),
    ("mount", "util-linux"),
    ("nsenter", "util-linux"),
    ("setpriv", "util-linux"),
    ("unshare", "util-linux"),
];

/// The search order is root's shelf, `programs.binDir`, `PATH`, the data directory's `bin`, and the system's folders.
pub struct Programs {
    search: Search,
    /// The trusted ones, in the search order.
    folders: Vec<PathBuf>,
    trust: Trust,
    may_install: bool,
}

/// Installs what trueup can, and gives the path of each of the node's programs.
pub fn install(config: &Config) -> anyhow::Result<BTreeMap<&'static str, PathBuf>> {
    // As `node run` will judge them. Another user can only prepare a folder.
    let trust = if rustix::process::geteuid().is_root() {
        Trust::RootOnly
    } else {
        Trust::Anything
    };
    let programs = Programs::new(config, trust);
    create_public_dir(&config.node.data_dir)?;
    let mut found = BTreeMap::new();
    for tool in TOOLS {
        found.insert(tool.name(), programs.search.any(tool)?);
    }
    if config.backup.repository.is_some() {
        found.insert(Tool::Restic.name(), programs.tool(Tool::Restic)?);
    }
    // Root decrypts a source's config itself, and may not run the daemon's copy.
    if config.configuring_sources().next().is_some() {
        found.insert(Tool::Sops.name(), programs.tool(Tool::Sops)?);
    }
    for (name, _) in PACKAGED {
        found.extend(programs.first(name).map(|path| (name, path)));
    }
    found.extend(programs.cni_folder().map(|folder| ("cni-plugins", folder)));
    if let Some(missing) = programs.missing_packages() {
        tracing::warn!("{missing}");
    }
    Ok(found)
}

impl Programs {
    pub fn new(config: &Config, trust: Trust) -> Self {
        let search = Search::of(config)
            .installing_into(DataDir::new(&config.node.data_dir).programs())
            .with_shelf(&Shelf::in_home(&config.node.data_dir))
            .only_in(|folder| trust.check(folder).is_ok());
        let mut folders: Vec<PathBuf> = search.folders().cloned().collect();
        let system = SYSTEM_FOLDERS.into_iter().map(PathBuf::from);
        folders.extend(system.filter(|folder| trust.check(folder).is_ok()));
        Self {
            search,
            folders,
            trust,
            may_install: config.programs.install,
        }
    }

    /// What is missing and cannot be installed, or is there and cannot be trusted.
    pub fn problems(&self) -> Vec<Diagnostic> {
        let mut problems = Vec::from_iter(self.missing_packages());
        let missing: Vec<_> = self.missing_tools().map(Tool::name).collect();
        if !missing.is_empty() && !self.may_install {
            let message = format!(
                "no {} was found in a folder that only root can change",
                missing.join(", ")
            );
            problems.push(Diagnostic::new(message).with_remedy(
                "run `trueup setup --node`, or put them in programs.binDir, or turn programs.install on",
            ));
        }
        let names = PACKAGED.into_iter().map(|(name, _)| name);
        let names = names.chain(TOOLS.map(Tool::name));
        let mut files: Vec<_> = names.filter_map(|name| self.first(name)).collect();
        if let Some(folder) = self.cni_folder() {
            files.extend(CNI_PLUGINS.map(|plugin| folder.join(plugin)));
        }
        problems.extend(files.iter().filter_map(|file| self.trust.check(file).err()));
        problems
    }

    pub fn install_missing(&self) -> anyhow::Result<()> {
        for tool in self.missing_tools() {
            self.search.any(tool)?;
        }
        Ok(())
    }

    /// One that is installed on first need. The search runs each copy, to ask for its version.
    pub fn tool(&self, tool: Tool) -> anyhow::Result<PathBuf> {
        for copy in self.search.candidates(tool.name()) {
            self.trust.check(&copy)?;
        }
        self.search.any(tool)
    }

    /// `None` also for a copy that is not trusted.
    pub fn find(&self, name: &str) -> Option<PathBuf> {
        self.first(name)
            .filter(|file| self.trust.check(file).is_ok())
    }

    pub fn require(&self, name: &str) -> anyhow::Result<PathBuf> {
        self.find(name)
            .ok_or_else(|| anyhow::anyhow!("no {name} was found that only root can change"))
    }

    /// Whatever the program runs in turn, such as `iptables` or a shim, is looked for in the same folders.
    pub fn command(&self, name: &str) -> anyhow::Result<Command> {
        let mut command = supervise::command(self.require(name)?);
        command.env("PATH", self.path_variable());
        Ok(command)
    }

    /// Runs a helper to its end, and gives what it printed. Blocks.
    pub fn output(&self, name: &str, args: &[&str]) -> anyhow::Result<String> {
        Ok(supervise::output(
            self.command(name)?.args(args),
            HELPER_LIMIT,
        )?)
    }

    /// Runs a helper to its end, with this as its input. Blocks.
    pub fn feed(&self, name: &str, args: &[&str], input: &str) -> anyhow::Result<()> {
        let mut file = tempfile::tempfile_in(RUN_DIR)?;
        file.write_all(input.as_bytes())?;
        file.rewind()?;
        supervise::output(self.command(name)?.args(args).stdin(file), HELPER_LIMIT)?;
        Ok(())
    }

    /// The first folder that has every plugin, unless a later one has plugins that work and it has not. It is not the
    /// first `bridge`, since iproute2 has one too.
    pub fn cni_folder(&self) -> Option<PathBuf> {
        let usual = CNI_FOLDERS.into_iter().map(PathBuf::from);
        let mut folders: Vec<_> = self.folders.iter().cloned().chain(usual).collect();
        folders.retain(|folder| CNI_PLUGINS.iter().all(|it| folder.join(it).is_file()));
        let works =
            |folder: &&PathBuf| folders.len() == 1 || self.unfit_cni_plugin(folder).is_none();
        folders.iter().find(works).or(folders.first()).cloned()
    }

    /// The first plugin in the folder that does not speak [`CNI_VERSION`]. One that is not trusted is not asked.
    pub fn unfit_cni_plugin(&self, folder: &Path) -> Option<Diagnostic> {
        let speaks = |plugin: &PathBuf| {
            let mut command = supervise::command(plugin);
            let printed = supervise::output(command.env("CNI_COMMAND", "VERSION"), HELPER_LIMIT);
            printed.is_ok_and(|printed| printed.contains(&format!("\"{CNI_VERSION}\"")))
        };
        let mut plugins = CNI_PLUGINS.into_iter().map(|name| folder.join(name));
        let unfit = plugins.find(|plugin| self.trust.check(plugin).is_ok() && !speaks(plugin))?;
        let message = format!("{} does not speak CNI {CNI_VERSION}", unfit.display());
        Some(
            Diagnostic::new(message)
                .with_remedy("install containernetworking-plugins 0.8 or later"),
        )
    }

    pub fn path_variable(&self) -> OsString {
        let joinable = |folder: &&PathBuf| !folder.as_os_str().as_encoded_bytes().contains(&b':');
        std::env::join_paths(self.folders.iter().filter(joinable)).unwrap_or_default()
    }

    fn first(&self, name: &str) -> Option<PathBuf> {
        let files = self.folders.iter().map(|folder| folder.join(name));
        files
            .into_iter()
            .find(|file| crate::programs::is_intact(file))
    }

    fn missing_tools(&self) -> impl Iterator<Item = Tool> {
        TOOLS
            .into_iter()
            .filter(|tool| self.first(tool.name()).is_none())
    }

    fn missing_packages(&self) -> Option<Diagnostic> {
        let is_missing = |(name, _): &(&str, &str)| self.first(name).is_none();
        let (mut names, mut packages): (Vec<_>, Vec<_>) =
            PACKAGED.into_iter().filter(is_missing).unzip();
        if self.cni_folder().is_none() {
            names.push("the CNI plugins");
            packages.push("containernetworking-plugins");
        }
        if names.is_empty() {
            return None;
        }
        packages.dedup();
        let message = format!(
            "the node needs programs that are missing: {}",
            names.join(", ")
        );
        Some(Diagnostic::new(message).with_remedy(format!(
            "install them; on Debian, run `apt install {}`",
            packages.join(" ")
        )))
    }
}
