//! This machine, once it is known to be fit for a node.

use std::fs::{File, TryLockError};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, bail, ensure};

use super::paths::{DataDir, RUN_DIR, create_public_dir};
use super::preflight;
use super::programs::Programs;
use super::state_dir::Owner;
use super::trust::Trust;
use crate::config::Config;

/// While one exists, no other `node run` or `node reset` can start.
pub struct Machine {
    programs: Programs,
    trust: Trust,
    _lock: NodeLock,
}

impl Machine {
    /// Runs the preflight, and only then creates the node's folders and installs its programs. Blocks.
    pub fn prepare(config: &Config, trust: Trust) -> anyhow::Result<Self> {
        require_root()?;
        // First, or the preflight would blame a running node for its own ports.
        let earlier_lock = NodeLock::acquire_if_used()?;
        let programs = Programs::new(config, trust);
        preflight::run(config, &programs, trust)?;

        create_public_dir(Path::new(RUN_DIR))?;
        let lock = earlier_lock.map_or_else(NodeLock::acquire, Ok)?;
        let data_dir = DataDir::new(&config.node.data_dir);
        create_public_dir(data_dir.root())?;
        trust.check(data_dir.root())?;
        preflight::remember_ranges(config)?;
        programs.install_missing()?;
        Ok(Self {
            programs,
            trust,
            _lock: lock,
        })
    }

    /// A command that becomes `user` for good, and then runs the arguments that the caller adds.
    pub fn command_as(&self, user: Owner) -> anyhow::Result<Command> {
        let mut command = self.programs.command("setpriv")?;
        command
            .arg(format!("--reuid={}", user.uid))
            .arg(format!("--regid={}", user.gid))
            // A change of user clears the signal that ends a child with its parent.
            .args(["--clear-groups", "--no-new-privs", "--pdeathsig=KILL"]);
        Ok(command)
    }

    pub fn trust(&self) -> Trust {
        self.trust
    }

    pub(super) fn programs(&self) -> &Programs {
        &self.programs
    }
}

pub fn require_root() -> anyhow::Result<()> {
    ensure!(
        rustix::process::geteuid().is_root(),
        "the node needs root, for containers, mounts and the network; run this with sudo"
    );
    Ok(())
}

/// containerd and the kubelet must agree on who makes cgroups, and under systemd nobody else may.
pub fn runs_systemd() -> bool {
    Path::new("/run/systemd/system").is_dir()
}

#[derive(Clone, Copy)]
pub enum Capability {
    NetAdmin = 12,
    SysAdmin = 21,
    /// Root in a container often lacks it, and then cannot shield a process from the OOM killer.
    SysResource = 24,
}

impl Capability {
    pub fn is_held(self) -> bool {
        let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
        let bits = status.lines().find_map(|line| line.strip_prefix("CapEff:"));
        let bits = bits.and_then(|bits| u64::from_str_radix(bits.trim(), 16).ok());
        bits.is_some_and(|bits| bits & (1 << self as u8) != 0)
    }
}

/// On the run directory itself, so it ends with the process.
pub struct NodeLock {
    _directory: File,
}

impl NodeLock {
    /// `None` if no node has run since the boot, or since a reset.
    pub fn acquire_if_used() -> anyhow::Result<Option<Self>> {
        Path::new(RUN_DIR).exists().then(Self::acquire).transpose()
    }

    fn acquire() -> anyhow::Result<Self> {
        let directory = File::open(RUN_DIR).with_context(|| format!("cannot open {RUN_DIR}"))?;
        match directory.try_lock() {
            Ok(()) => Ok(Self {
                _directory: directory,
            }),
            Err(TryLockError::WouldBlock) => bail!(
                "the node is running; stop it first, with `systemctl stop trueup-node` or Ctrl-C"
            ),
            Err(TryLockError::Error(error)) => Err(error).context(format!("cannot lock {RUN_DIR}")),
        }
    }
}
