//! The settings and the folder of a throwaway server.

use std::fs::{self, Permissions};
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::Context;
use tempfile::TempDir;

use crate::config::{BorrowedPrograms, Config, cache_dir};
use crate::disk::{Layout, create_private_dir};
use crate::supervise::flag_value;

const PREFIX: &str = "trueup-check-";

/// The node's apiserver flags that change what is valid. Others may name its files or servers.
const KEPT_FLAGS: [&str; 4] = [
    "feature-gates",
    "runtime-config",
    "service-cluster-ip-range",
    "service-node-port-range",
];

/// Turns off the plugins that look up objects, which are only judged here and never stored.
const NO_LOOKUPS: &str = "--disable-admission-plugins=ServiceAccount,Priority,RuntimeClass";

/// A control plane for one check. Its folder is removed when it is dropped.
pub struct Throwaway {
    /// The config for the control plane's services.
    pub server: Config,
    /// The node's own, but charts ask the throwaway server, and programs are installed elsewhere.
    pub reader: Config,
    _folder: TempDir,
    _lock: fs::File,
}

impl Throwaway {
    pub fn beside(node: &Config) -> anyhow::Result<Self> {
        clear_abandoned();
        let folder = tempfile::Builder::new()
            .prefix(PREFIX)
            .permissions(Permissions::from_mode(0o700))
            .tempdir()
            .context("cannot make a folder for the apiserver; set TMPDIR")?;
        let lock = fs::File::open(folder.path())?;
        lock.lock()?;
        let layout = Layout::new(folder.path());
        // From here on it is not empty, so a later check clears it up if this one is killed.
        create_private_dir(&layout.run())?;

        let mut reader = node.clone();
        reader.stand_in_kubeconfig = Some(layout.reconciler_kubeconfig());
        reader.programs.borrowed = Some(BorrowedPrograms {
            from: Layout::new(&node.state_dir).installed_programs(),
            install_into: cache_dir()
                .map_or(layout.installed_programs(), |cache| cache.join("bin")),
        });

        let mut server = Config {
            state_dir: folder.path().into(),
            programs: reader.programs.clone(),
            ..Config::default()
        };
        server.components.apiserver_config.enabled = false;
        let plane = &mut server.control_plane;
        plane.port = free_port()?;
        plane.controller_manager.enabled = false;
        plane.scheduler.enabled = false;
        plane.extra_args.etcd = vec!["--unsafe-no-fsync=true".into()];
        plane.extra_args.apiserver = apiserver_flags(node);
        Ok(Self {
            server,
            reader,
            _folder: folder,
            _lock: lock,
        })
    }
}

fn apiserver_flags(node: &Config) -> Vec<String> {
    let kept = KEPT_FLAGS.iter().filter_map(|name| {
        let value = flag_value(&node.control_plane.extra_args.apiserver, name)?;
        Some(format!("--{name}={value}"))
    });
    kept.chain([NO_LOOKUPS.into()]).collect()
}

fn free_port() -> anyhow::Result<u16> {
    let listener =
        TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).context("cannot listen on loopback")?;
    Ok(listener.local_addr()?.port())
}

/// Removes the folders of checks that were killed. A check that runs holds the lock on its folder.
fn clear_abandoned() {
    let entries = fs::read_dir(std::env::temp_dir())
        .into_iter()
        .flatten()
        .flatten();
    for entry in entries {
        if entry.file_name().to_string_lossy().starts_with(PREFIX) && is_abandoned(&entry.path()) {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}

/// One with nothing in it may be about to be locked.
fn is_abandoned(folder: &Path) -> bool {
    let is_used = fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_some());
    is_used && fs::File::open(folder).is_ok_and(|folder| folder.try_lock().is_ok())
}
