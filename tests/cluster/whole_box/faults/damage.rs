//! Files that are zeroed or emptied while the power is off, as a worn card or `fsck` leaves them.

use std::fs::{self, File};
use std::path::Path;

use fastrand::Rng;
use rustix::fs::{FallocateFlags, fallocate};

use crate::whole_box::site::Site;

/// How many of the files that fit are hit.
enum Hit {
    One,
    All,
}

pub fn cni_cache(site: &mut Site, rng: &mut Rng) {
    zero(site, rng, Hit::All, |path| path.starts_with("cni/"));
}

pub fn containerd_index(site: &mut Site, rng: &mut Rng) {
    zero(site, rng, Hit::One, |path| {
        path.ends_with("/meta.db") || path.ends_with("/metadata.db")
    });
}

pub fn kubelet_checkpoints(site: &mut Site, rng: &mut Rng) {
    zero(site, rng, Hit::All, |path| {
        path.starts_with("trueup-node/kubelet/")
            && (path.ends_with("_state") || path.ends_with("_checkpoint"))
    });
}

/// A file that the page, the database or each pod's sandbox runs from.
pub fn layer(site: &mut Site, rng: &mut Rng) {
    let goods = crate::whole_box::shop::goods(site.office.release().image);
    let file = rng
        .choice(["bin/sh", "bin/busybox", "pause", &goods])
        .unwrap();
    zero(site, rng, Hit::All, |path| {
        path.ends_with(&format!("/fs/{file}"))
    });
}

pub fn image_archive(site: &mut Site, rng: &mut Rng) {
    zero(site, rng, Hit::One, |path| {
        path.contains("/images/") && path.ends_with(".tar")
    });
}

/// A source's files, the note beside them, or what spares its next fetch some traffic.
pub fn snapshot(site: &mut Site, rng: &mut Rng) {
    let part = rng
        .choice(["/page.yaml", "/db.yaml", "/about", "/git/"])
        .unwrap();
    zero(site, rng, Hit::All, |path| {
        path.starts_with("trueup/sources/") && path.contains(part)
    });
}

/// One of trueup's own files, of the daemon or of the node.
pub fn state(site: &mut Site, rng: &mut Rng) {
    let hit = zero(site, rng, Hit::One, |path| {
        let folder = path.rsplit_once('/').map_or("", |(folder, _)| folder);
        let folders = [
            "trueup",
            "trueup/pki",
            "trueup/revisions",
            "trueup-node",
            "trueup-node/config",
        ];
        folders.contains(&folder)
    });
    site.lost_config_copy |= hit
        .iter()
        .any(|path| path.contains("/config") || path.ends_with("/store.key"));
}

pub fn etcd(site: &mut Site, rng: &mut Rng) {
    site.acknowledged_objects.clear();
    zero(site, rng, Hit::One, |path| {
        path.starts_with("trueup/etcd/member/") && !path.ends_with(".tmp")
            || path.starts_with("trueup/") && path.ends_with(".snapshot")
    });
}

/// Paths are relative to `/var/lib`. Gives those that were hit.
fn zero(site: &mut Site, rng: &mut Rng, hit: Hit, fits: impl Fn(&str) -> bool) -> Vec<String> {
    let is_emptied = rng.u8(..4) == 0;
    site.cut_power();
    let root = site.host.disk().folder().join("lib");
    let mut paths = files_below(&root, Path::new(""));
    paths.retain(|path| fits(path));
    paths.sort();
    if let Hit::One = hit {
        paths = Vec::from_iter(rng.choice(paths));
    }
    for path in &paths {
        let file = File::options().write(true).open(root.join(path)).unwrap();
        let before = file.metadata().unwrap();
        if is_emptied || before.len() == 0 {
            file.set_len(0).unwrap();
        } else {
            // This works on a full disk too.
            fallocate(
                &file,
                FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE,
                0,
                before.len(),
            )
            .unwrap();
        }
        file.set_modified(before.modified().unwrap()).unwrap();
    }
    let verb = if is_emptied { "emptied" } else { "zeroed" };
    let some = &paths[..paths.len().min(3)];
    site.journal
        .detail(format!("{verb} {} files: {some:?}", paths.len()));
    site.boot();
    paths
}

fn files_below(root: &Path, folder: &Path) -> Vec<String> {
    let mut files = Vec::new();
    for entry in fs::read_dir(root.join(folder)).unwrap().flatten() {
        let (path, kind) = (folder.join(entry.file_name()), entry.file_type().unwrap());
        if kind.is_dir() {
            files.extend(files_below(root, &path));
        } else if kind.is_file() {
            files.push(path.display().to_string());
        }
    }
    files
}
