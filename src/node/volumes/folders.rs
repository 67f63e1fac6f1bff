//! The volumes' folders. Everything here blocks.

use std::collections::BTreeSet;
use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use super::ledger::Ledger;
use super::unfinished::UnfinishedRestore;
use crate::disk::{create_private_dir, sync};
use crate::node::mounts;
use crate::node::paths::DataDir;

/// These lie beside the volumes, since a link or a rename cannot leave a disk.
pub(super) const BACKUP_SCRATCH: &str = ".backup";
pub(super) const RESTORE_DRAFT: &str = ".restore";

/// `None` if the folder of all volumes is not there itself.
pub(super) fn list(root: &Path) -> io::Result<Option<BTreeSet<String>>> {
    let entries = match fs::read_dir(root) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        entries => entries?,
    };
    let mut names = BTreeSet::new();
    for entry in entries {
        let name = entry?.file_name().into_string().ok();
        names.extend(name.filter(|name| name.starts_with("pvc-")));
    }
    Ok(Some(names))
}

/// Any user of a pod can write to it. On the machine, the folder above keeps all but root out.
pub(super) fn create(root: &Path, name: &str) -> io::Result<()> {
    // Under its real name it must have its mode, whenever the power is cut.
    let draft = root.join(".draft");
    create_private_dir(&draft)?;
    fs::set_permissions(&draft, Permissions::from_mode(0o777))?;
    sync(&draft)?;
    rename(root, ".draft", name)
}

pub(super) fn rename(root: &Path, from: &str, to: &str) -> io::Result<()> {
    fs::rename(root.join(from), root.join(to))?;
    sync(root)
}

/// Whether a pod has it, such as one that a lost etcd has forgotten and that the kubelet has yet to stop.
pub(super) fn is_mounted(name: &str) -> anyhow::Result<bool> {
    let is_it = |mount: &mounts::Mount| mount.root.iter().any(|part| part == name);
    Ok(mounts::all()?.iter().any(is_it))
}

/// Deletes every volume's folder, for a reset. The claims that had these folders start empty afterwards.
pub fn delete_all(data_dir: &DataDir) -> anyhow::Result<()> {
    let mut ledger = Ledger::read(data_dir)?;
    let mut names = list(&data_dir.volumes())?.unwrap_or_default();
    names.extend(ledger.claims().values().map(|it| it.folder.clone()));
    // First, since the disk may be too full for the ledger.
    for name in &names {
        mounts::remove_folder(&data_dir.volumes().join(name))?;
        ledger.retire(name);
    }
    for name in [BACKUP_SCRATCH, RESTORE_DRAFT] {
        mounts::remove_folder(&data_dir.volumes().join(name))?;
    }
    UnfinishedRestore::remove(data_dir)?;
    if !names.is_empty() {
        ledger.write(data_dir)?;
    }
    Ok(())
}
