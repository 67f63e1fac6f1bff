//! This machine, once it is known to be fit for a node.

use std::fs::{self, File, TryLockError};
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use anyhow::{Context, bail, ensure};

use super::doubt::Doubt;
use super::paths::{RUN_DIR, create_public_dir};
use super::programs::Programs;
use super::state_dir::Owner;
use super::trust::Trust;

/// While one exists, no other `node run` or `node reset` can start.
pub struct Machine {
    programs: Programs,
    trust: Trust,
    doubt: Doubt,
    _lock: NodeLock,
}

impl Machine {
    pub(super) fn new(programs: Programs, trust: Trust, lock: NodeLock) -> Self {
        Self {
            programs,
            trust,
            doubt: Doubt::default(),
            _lock: lock,
        }
    }

    pub fn trust(&self) -> Trust {
        self.trust
    }

    /// Resolves when a service has asked for a new round, since only that can throw containerd's files away.
    pub async fn wants_new_round(&self) {
        self.doubt.raised().await;
    }

    pub(super) fn doubt(&self) -> &Doubt {
        &self.doubt
    }

    pub(super) fn programs(&self) -> &Programs {
        &self.programs
    }
}

/// A command that becomes `user` for good, and then runs the arguments that the caller adds.
pub fn command_as(programs: &Programs, user: Owner) -> anyhow::Result<Command> {
    let mut command = programs.command("setpriv")?;
    command
        .arg(format!("--reuid={}", user.uid))
        .arg(format!("--regid={}", user.gid))
        // A change of user clears the signal that ends a child with its parent.
        .args(["--clear-groups", "--no-new-privs", "--pdeathsig=KILL"]);
    Ok(command)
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
        let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
        let bits = status.lines().find_map(|line| line.strip_prefix("CapEff:"));
        let bits = bits.and_then(|bits| u64::from_str_radix(bits.trim(), 16).ok());
        bits.is_some_and(|bits| bits & (1 << self as u8) != 0)
    }
}

/// A lock on the run directory itself, so it ends with the process.
#[derive(Clone)]
pub struct NodeLock {
    _directory: Arc<File>,
}

impl NodeLock {
    /// `None` if no node has run since the boot, or since a reset.
    pub fn acquire_if_used() -> anyhow::Result<Option<Self>> {
        Path::new(RUN_DIR).exists().then(Self::acquire).transpose()
    }

    /// Makes the run directory if need be.
    pub fn create() -> anyhow::Result<Self> {
        create_public_dir(Path::new(RUN_DIR))?;
        Self::acquire()
    }

    pub fn acquire() -> anyhow::Result<Self> {
        let directory = File::open(RUN_DIR).with_context(|| format!("cannot open {RUN_DIR}"))?;
        match directory.try_lock() {
            Ok(()) => Ok(Self {
                _directory: Arc::new(directory),
            }),
            Err(TryLockError::WouldBlock) => bail!(
                "the node is running; stop it first, with `systemctl stop trueup-node` or Ctrl-C"
            ),
            Err(TryLockError::Error(error)) => Err(error).context(format!("cannot lock {RUN_DIR}")),
        }
    }
}
