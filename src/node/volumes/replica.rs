//! A volume's tree a second time, which can be brought up to date quickly. Everything here blocks.
//!
//! A pod may change the volume meanwhile, and swap any name in it for a link. So each entry is opened once, through its
//! parent's descriptor and with no link followed, and all that is read of it goes through that descriptor.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt, lchown, symlink};
use std::path::{Path, PathBuf};

use anyhow::Context;
use rustix::fs::{self as at, AtFlags, CWD, FileType, Mode, OFlags, Timespec, XattrFlags};

use super::copier::{Copier, Job};
use crate::disk::Allowance;

/// The kernel's limit for the names of a file's extended attributes, and for each value.
const LONGEST_ATTRIBUTE: usize = 64 << 10;

pub struct Replica {
    volume: PathBuf,
    path: PathBuf,
    root: Option<Entry>,
}

/// The times by which a pass judges files, in seconds since 1970.
#[derive(Clone, Copy)]
pub struct Ages {
    /// A file that was last written before this is linked, not copied.
    pub cold: i64,
    /// A file that last changed before this had no unsynced page, so its next write will show in its times.
    pub settled: i64,
}

/// What the replica has of one name.
struct Entry {
    stamp: Stamp,
    kind: Kind,
}

enum Kind {
    Folder(BTreeMap<OsString, Entry>),
    Copy {
        is_settled: bool,
    },
    /// The volume's own file, which must never be written to.
    Linked,
    /// Anything that each pass makes anew.
    Other,
}

#[derive(Clone, Copy, PartialEq)]
struct Stamp {
    inode: (u64, u64),
    /// The size, and the time of the last write.
    content: (u64, i64, i64),
    changed: (i64, i64),
}

impl Stamp {
    fn of(found: &Metadata) -> Self {
        Self {
            inode: (found.dev(), found.ino()),
            content: (found.len(), found.mtime(), found.mtime_nsec()),
            changed: (found.ctime(), found.ctime_nsec()),
        }
    }
}

impl Replica {
    /// Does no I/O. `path` must not exist yet.
    pub fn new(volume: PathBuf, path: PathBuf) -> Self {
        Self {
            volume,
            path,
            root: None,
        }
    }

    /// Afterwards it equals the volume, if nothing wrote to that meanwhile. `step` is told of the bytes that were
    /// read, at least once an entry, and can end the pass.
    pub fn update(
        &mut self,
        ages: Ages,
        step: &mut dyn FnMut(u64) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let room = Allowance(self.path.parent().unwrap_or(&self.path));
        let root = Copier::run(room, |copier| {
            let mut pass = Pass {
                ages,
                step,
                copier,
                first_names: HashMap::new(),
            };
            let source = handle(CWD, self.volume.as_os_str())?;
            pass.entry(&source, &self.path, self.root.take())
        });
        let volume = self.volume.display();
        self.root = Some(root.with_context(|| format!("cannot copy {volume}"))?);
        Ok(())
    }

    /// Whether no linked file has been written to since the last pass.
    pub fn is_intact(&self) -> bool {
        self.root.iter().all(|root| root.is_intact(&self.path))
    }
}

impl Entry {
    fn is_intact(&self, path: &Path) -> bool {
        match &self.kind {
            Kind::Folder(entries) => entries
                .iter()
                .all(|(name, entry)| entry.is_intact(&path.join(name))),
            // A pod that deletes or renames the file changes its ctime, and does no harm.
            Kind::Linked => path
                .symlink_metadata()
                .is_ok_and(|now| Stamp::of(&now).content == self.stamp.content),
            Kind::Copy { .. } | Kind::Other => true,
        }
    }

    /// Whether it can be brought up to date, and need not be made anew.
    fn stands_for(&self, found: &Metadata) -> bool {
        let now = Stamp::of(found);
        let fits = match self.kind {
            Kind::Folder(_) => found.is_dir(),
            Kind::Copy { .. } => found.is_file(),
            Kind::Linked => self.stamp.content == now.content,
            Kind::Other => false,
        };
        fits && self.stamp.inode == now.inode
    }

    fn remove(self, path: &Path) -> io::Result<()> {
        match self.kind {
            Kind::Folder(_) => fs::remove_dir_all(path),
            _ => fs::remove_file(path),
        }
    }
}

struct Pass<'a> {
    ages: Ages,
    step: &'a mut dyn FnMut(u64) -> anyhow::Result<()>,
    copier: Copier,
    /// Where the copy is of each file that has several names.
    first_names: HashMap<(u64, u64), PathBuf>,
}

impl Pass<'_> {
    fn entry(&mut self, source: &File, to: &Path, held: Option<Entry>) -> anyhow::Result<Entry> {
        (self.step)(0)?;
        let found = source.metadata()?;
        let stamp = Stamp::of(&found);
        let first_name = self.first_names.get(&stamp.inode).cloned();
        let held = match held {
            Some(held) if first_name.is_some() || !held.stands_for(&found) => {
                held.remove(to)?;
                None
            }
            held => held,
        };
        let is_cold = found.is_file() && found.mtime() < self.ages.cold;
        let kind = match (held, first_name) {
            (_, Some(first_name)) => fs::hard_link(first_name, to).map(|()| Kind::Other)?,
            (Some(held), _) if matches!(held.kind, Kind::Linked) => Kind::Linked,
            // A file that is immutable, or on another disk, cannot be linked.
            (None, _) if is_cold && link(source, to).is_ok() => Kind::Linked,
            (held, _) if found.is_dir() => self.folder(source, &found, to, held)?,
            (held, _) if found.is_file() => self.file(source, &found, to, held)?,
            _ => special(source, &found, to).map(|()| Kind::Other)?,
        };
        Ok(Entry { stamp, kind })
    }

    fn folder(
        &mut self,
        source: &File,
        found: &Metadata,
        to: &Path,
        held: Option<Entry>,
    ) -> anyhow::Result<Kind> {
        let mut earlier = match held.map(|held| held.kind) {
            Some(Kind::Folder(entries)) => entries,
            _ => fs::create_dir(to).map(|()| BTreeMap::new())?,
        };
        let mut entries = BTreeMap::new();
        for name in names_in(source)? {
            let inner = match handle(source, &name) {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                opened => opened?,
            };
            if !inner.metadata()?.file_type().is_socket() {
                let entry = self.entry(&inner, &to.join(&name), earlier.remove(&name))?;
                entries.insert(name, entry);
            }
        }
        for (name, gone) in earlier {
            gone.remove(&to.join(name))?;
        }
        copy_properties(source, found, to)?;
        Ok(Kind::Folder(entries))
    }

    fn file(
        &mut self,
        source: &File,
        found: &Metadata,
        to: &Path,
        held: Option<Entry>,
    ) -> anyhow::Result<Kind> {
        let stamp = Stamp::of(found);
        if found.nlink() > 1 {
            self.first_names.insert(stamp.inode, to.into());
        }
        let is_current = held.is_some_and(|held| {
            matches!(held.kind, Kind::Copy { is_settled: true }) && held.stamp == stamp
        });
        if !is_current {
            self.copy(source, found, to)?;
        }
        Ok(Kind::Copy {
            is_settled: found.ctime() < self.ages.settled,
        })
    }

    fn copy(&mut self, source: &File, found: &Metadata, to: &Path) -> anyhow::Result<()> {
        let mut options = File::options();
        let copy = options.read(true).write(true).create(true).open(to)?;
        let earlier_length = copy.metadata()?.len();
        copy.set_len(found.len())?;
        let (handle, properties, to) = (source.try_clone()?, found.clone(), to.to_owned());
        let job = Job {
            source: File::open(path_of(source))?,
            copy,
            length: found.len(),
            earlier_length,
            finish: Box::new(move || copy_properties(&handle, &properties, &to)),
        };
        self.copier.add(job, self.step)
    }
}

/// It opens no device and waits for no pipe.
fn handle(folder: impl AsFd, name: &OsStr) -> io::Result<File> {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    Ok(at::openat(folder, name, flags, Mode::empty())?.into())
}

/// It leads to the file that was opened, whatever has become of its name.
fn path_of(handle: &File) -> PathBuf {
    format!("/proc/self/fd/{}", handle.as_raw_fd()).into()
}

fn names_in(folder: &File) -> io::Result<BTreeSet<OsString>> {
    let entries = fs::read_dir(path_of(folder))?;
    entries.map(|entry| Ok(entry?.file_name())).collect()
}

fn link(source: &File, to: &Path) -> rustix::io::Result<()> {
    at::linkat(CWD, path_of(source), CWD, to, AtFlags::SYMLINK_FOLLOW)
}

/// A symbolic link, a pipe or a device.
fn special(source: &File, found: &Metadata, to: &Path) -> io::Result<()> {
    if found.is_symlink() {
        let target = at::readlinkat(source, "", Vec::new())?;
        symlink(OsStr::from_bytes(target.as_bytes()), to)?;
    } else {
        let kind = FileType::from_raw_mode(found.mode());
        at::mknodat(CWD, to, kind, Mode::empty(), found.rdev())?;
    }
    copy_properties(source, found, to)
}

/// The owner comes first, since a new one clears the set-id bits and the file's capabilities.
fn copy_properties(source: &File, found: &Metadata, to: &Path) -> io::Result<()> {
    lchown(to, Some(found.uid()), Some(found.gid()))?;
    if !found.is_symlink() {
        copy_attributes(&path_of(source), to)?;
        fs::set_permissions(to, Permissions::from_mode(found.mode()))?;
    }
    let written = Timespec {
        tv_sec: found.mtime(),
        tv_nsec: found.mtime_nsec() as _,
    };
    let times = at::Timestamps {
        last_access: written,
        last_modification: written,
    };
    Ok(at::utimensat(CWD, to, &times, AtFlags::SYMLINK_NOFOLLOW)?)
}

/// Extended attributes, which hold access lists too.
fn copy_attributes(from: &Path, to: &Path) -> io::Result<()> {
    let wanted = attribute_names(from)?;
    for name in attribute_names(to)?
        .iter()
        .filter(|it| !wanted.contains(it))
    {
        // SELinux lets nobody remove its label.
        let _ = at::removexattr(to, name);
    }
    for name in &wanted {
        let mut value = vec![0; LONGEST_ATTRIBUTE];
        match at::getxattr(from, name, &mut value[..]) {
            Err(rustix::io::Errno::NODATA) => {}
            length => at::setxattr(to, name, &value[..length?], XattrFlags::empty())?,
        }
    }
    Ok(())
}

fn attribute_names(path: &Path) -> io::Result<Vec<OsString>> {
    if let Ok(0) | Err(rustix::io::Errno::NOTSUP) = at::listxattr(path, &mut [0_u8; 0][..]) {
        return Ok(Vec::new());
    }
    let mut list = vec![0_u8; LONGEST_ATTRIBUTE];
    let length = at::listxattr(path, &mut list[..])?;
    let names = list[..length].split(|byte| *byte == 0);
    let names = names.filter(|name| !name.is_empty());
    Ok(names.map(|name| OsStr::from_bytes(name).into()).collect())
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    const NOTHING_IS_OLD: Ages = Ages {
        cold: 0,
        settled: 0,
    };

    fn sh(folder: &Path, script: &str) -> String {
        let mut shell = Command::new("sh");
        let ended = shell.args(["-ec", script]).current_dir(folder).output();
        let ended = ended.unwrap();
        assert!(ended.status.success(), "{script}: {ended:?}");
        String::from_utf8_lossy(&ended.stdout).into()
    }

    /// As other programs see it.
    fn describe(folder: &Path) -> String {
        let properties = r"find . -printf '%p %y %m %U %n %T@ %l\n' | sort";
        sh(
            folder,
            &format!("{properties}; find . -type f -exec cksum {{}} + | sort"),
        )
    }

    fn volume_and_replica() -> (tempfile::TempDir, PathBuf, Replica) {
        let root = tempfile::tempdir().unwrap();
        let volume = root.path().join("volume");
        fs::create_dir(&volume).unwrap();
        let replica = Replica::new(volume.clone(), root.path().join("replica"));
        (root, volume, replica)
    }

    #[test]
    fn each_pass_leaves_it_equal_to_the_volume() {
        let (_root, volume, mut replica) = volume_and_replica();
        for change in [
            "mkdir -p a/b; seq 999999 >a/b/big; echo x >c; ln c d; ln -s /etc e; mkfifo f; touch empty",
            // The same size, and the same time of its last write.
            "touch -r a/b/big empty; printf z 1<>a/b/big; touch -r empty a/b/big",
            "truncate -s 200000 a/b/big; truncate -s 9M a/b/big; chmod 2750 a; chmod 640 c",
            "rm c; echo other >c; ln c a/first; echo more >>d",
            "mv a g; ln -s g a; rm e f; mkdir e; echo now a file >f",
            "rm -r g; echo shorter >d",
        ] {
            sh(&volume, change);
            replica.update(NOTHING_IS_OLD, &mut |_| Ok(())).unwrap();
            assert_eq!(describe(&replica.path), describe(&volume), "{change}");
        }
    }

    #[test]
    fn a_cold_file_takes_no_room_and_a_write_to_it_is_noticed() {
        let (_root, volume, mut replica) = volume_and_replica();
        sh(
            &volume,
            "echo old | tee kept >dropped; touch -d 2001-01-01 *",
        );
        let ages = Ages {
            cold: 1_500_000_000,
            settled: 0,
        };
        replica.update(ages, &mut |_| Ok(())).unwrap();
        sh(&volume, "test kept -ef ../replica/kept; rm dropped");
        assert!(replica.is_intact());
        sh(&volume, "echo new >kept");
        assert!(!replica.is_intact());

        replica.update(ages, &mut |_| Ok(())).unwrap();
        sh(&volume, "echo newer >kept");
        assert!(replica.is_intact());
        assert_eq!(sh(&replica.path, "cat *"), "new\n");
    }

    #[test]
    fn a_folder_that_is_swapped_for_a_link_leads_nowhere_else() {
        let (root, volume, mut replica) = volume_and_replica();
        let script =
            "mkdir outside volume/a; echo secret >outside/y; echo own | tee volume/a/x >volume/a/y";
        sh(root.path(), script);
        let mut swap = Some("mv a ../moved; ln -s ../outside a");
        let mut step = |read| {
            if let Some(swap) = swap.take_if(|_| read > 0) {
                sh(&volume, swap);
            }
            Ok(())
        };
        replica.update(NOTHING_IS_OLD, &mut step).unwrap();
        assert_eq!(sh(&replica.path, "cat a/y"), "own\n");
    }
}
