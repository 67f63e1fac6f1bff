//! The files of a plain stack. Each is parsed when its content changes, and only its objects are kept.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::observer::Observer;
use crate::object::{Checksum, Object};
use crate::render::{
    self, FileContent, ReadFailure, RenderJob, Rendered, StackOptions, WalkEntry, names,
};
use crate::sources::local::watch::file_stamp::{FileStamp, StampedFile};

static EDITIONS: AtomicU64 = AtomicU64::new(1);

#[derive(Default)]
pub struct Tree {
    /// The files in path order, so that a folder's files lie together.
    files: Vec<TreeFile>,
    edition: u64,
    /// The sum of the files' digests.
    checksum: Checksum,
}

struct TreeFile {
    path: Arc<str>,
    /// The digest of its content, if it was read.
    digest: Option<Checksum>,
    stamp: Option<FileStamp>,
    /// Its reading was put off, so the rest is as it was before.
    is_put_off: bool,
    state: FileState,
}

enum FileState {
    /// The usual cases, kept small. A slice of one would be allocated among the objects, and reused in place by
    /// each edit, so that their pages could never be given back.
    Object(Arc<Object>),
    Objects(Box<[Arc<Object>]>),
    /// It has errors, warnings or exclusions too.
    WithDiagnostics(Box<Rendered>),
    Encrypted(Arc<RenderJob>),
    Busy,
    Frozen,
}

impl Tree {
    /// Changes, to a number that no tree has had, whenever a file is parsed.
    pub fn edition(&self) -> u64 {
        self.edition
    }

    pub fn digest(&self, path: &str) -> Option<Checksum> {
        let first = self.files[self.range(path)].first()?;
        first.digest.filter(|_| *first.path == *path)
    }

    /// The checksum of the files' contents, whatever their names.
    pub fn checksum(&self) -> Checksum {
        self.checksum
    }

    pub fn paths_read(&self) -> impl Iterator<Item = &str> {
        let read = self.files.iter().filter(|file| file.digest.is_some());
        read.map(|file| &*file.path)
    }

    /// A file that is being written, if there is one.
    pub fn busy_path(&self) -> Option<&str> {
        let busy = self
            .files
            .iter()
            .find(|file| matches!(file.state, FileState::Busy))?;
        Some(&busy.path)
    }

    pub fn frozen_paths(&self) -> Vec<Arc<str>> {
        let frozen = self
            .files
            .iter()
            .filter(|file| matches!(file.state, FileState::Frozen));
        frozen.map(|file| file.path.clone()).collect()
    }

    /// One for each encrypted file.
    pub fn jobs(&self) -> Vec<&Arc<RenderJob>> {
        let mut jobs = Vec::new();
        for file in &self.files {
            if let FileState::Encrypted(job) = &file.state {
                jobs.push(job);
            }
        }
        jobs
    }

    /// What the files that are not encrypted declare.
    pub fn rendered(&self) -> Rendered {
        let mut rendered = Rendered::default();
        rendered.objects.reserve_exact(self.files.len());
        for file in &self.files {
            match &file.state {
                FileState::Object(object) => rendered.objects.push(object.clone()),
                FileState::Objects(objects) => rendered.objects.extend_from_slice(objects),
                FileState::WithDiagnostics(parsed) => rendered.add(parsed),
                FileState::Encrypted(_) | FileState::Busy | FileState::Frozen => {}
            }
        }
        rendered
    }

    /// Replaces all that is known at and below `root` by what was found there now, which is in path order.
    pub fn replace(
        &mut self,
        root: &Arc<str>,
        found: Vec<(String, WalkEntry)>,
        options: &Arc<StackOptions>,
        observer: &mut Observer,
    ) {
        let range = self.range(root);
        for digest in self.files[range.clone()]
            .iter()
            .flat_map(|file| &file.digest)
        {
            self.checksum.exclude(digest);
        }
        // Taken out in place, so that the rest of a large stack does not move when one file is saved.
        let mut old = self.files[range.clone()]
            .iter_mut()
            .map(|file| std::mem::replace(file, TreeFile::unread(Arc::default())))
            .peekable();
        let mut fresh = Vec::with_capacity(found.len());
        for (path, _) in &found {
            let is_gone =
                |file: &TreeFile| *file.path != **path && Path::new(&*file.path) < Path::new(path);
            while old.peek().is_some_and(is_gone) {
                old.next();
            }
            fresh.push(match old.next_if(|file| *file.path == **path) {
                Some(known) => known,
                // A stack of one file shares its path with that file.
                None if **root == **path => TreeFile::unread(root.clone()),
                None => TreeFile::unread(path.as_str().into()),
            });
        }
        // Read only now: paths last longer than objects, and among them in memory would keep their pages in use.
        for (file, (_, entry)) in fresh.iter_mut().zip(found) {
            let digest_before = file.digest;
            file.update(entry, options, observer);
            if file.digest != digest_before {
                self.edition = EDITIONS.fetch_add(1, Ordering::Relaxed);
            }
            if let Some(digest) = &file.digest {
                self.checksum.include(digest);
            }
        }
        if range.len() == self.files.len() {
            self.files = fresh;
        } else {
            self.files.splice(range, fresh);
        }
    }

    pub fn is_unfinished(&self) -> bool {
        self.files.iter().any(|file| file.is_put_off)
    }

    /// Reads the files that were put off, in order, until `must_stop` says so of one.
    pub fn resume(
        &mut self,
        options: &Arc<StackOptions>,
        observer: &mut Observer,
        must_stop: impl Fn(&mut Observer, &str) -> bool,
    ) {
        for file in self.files.iter_mut().filter(|file| file.is_put_off) {
            if must_stop(observer, &file.path) {
                return;
            }
            let before = file.digest;
            file.read(WalkEntry::File, options, observer);
            if file.digest != before {
                self.edition = EDITIONS.fetch_add(1, Ordering::Relaxed);
                self.checksum.exclude(&before.unwrap_or_default());
                self.checksum.include(&file.digest.unwrap_or_default());
            }
        }
    }

    /// The files at and below `root`.
    fn range(&self, root: &str) -> Range<usize> {
        let start = self
            .files
            .partition_point(|file| Path::new(&*file.path) < Path::new(root));
        let length =
            self.files[start..].partition_point(|file| names::below(&file.path, root).is_some());
        start..start + length
    }
}

impl TreeFile {
    fn unread(path: Arc<str>) -> Self {
        Self {
            path,
            digest: None,
            stamp: None,
            is_put_off: false,
            state: FileState::Busy,
        }
    }

    fn update(&mut self, entry: WalkEntry, options: &Arc<StackOptions>, observer: &mut Observer) {
        let is_skipped = |stamp| observer.may_skip(&self.path, stamp);
        if matches!(entry, WalkEntry::File) && self.stamp.is_some_and(is_skipped) {
            return;
        }
        self.stamp = None;
        self.is_put_off = matches!(entry, WalkEntry::File) && observer.must_give_way(&self.path);
        if !self.is_put_off {
            self.read(entry, options, observer);
        }
    }

    fn read(&mut self, entry: WalkEntry, options: &Arc<StackOptions>, observer: &mut Observer) {
        self.is_put_off = false;
        let known = self.digest.take();
        let read = match entry {
            WalkEntry::File => observer.read(&self.path, known.map(|digest| digest.short())),
            WalkEntry::Unreadable(failure) => Err(failure),
            WalkEntry::Frozen => {
                self.state = FileState::Frozen;
                return;
            }
        };
        match read {
            Ok(StampedFile { content, stamp }) => {
                self.stamp = stamp;
                self.digest = Some(content.digest);
                if self.digest != known {
                    self.state = self.parse(content, options);
                }
            }
            Err(ReadFailure::Busy(_)) => self.state = FileState::Busy,
            Err(ReadFailure::Failed(errors)) => {
                self.state = FileState::WithDiagnostics(Box::new(Rendered::failed(errors)));
            }
        }
    }

    fn parse(&self, content: FileContent, options: &Arc<StackOptions>) -> FileState {
        if content.is_lfs_pointer() {
            let errors = vec![render::lfs_pointer(&self.path)];
            return FileState::WithDiagnostics(Box::new(Rendered::failed(errors)));
        }
        if let Some(job) = render::file_job(&self.path, &content, options) {
            return FileState::Encrypted(job);
        }
        let mut parsed = render::parse_manifests(&self.path, content.bytes, options);
        match &self.state {
            FileState::Object(old) => parsed.reuse(std::slice::from_ref(old)),
            FileState::Objects(old) => parsed.reuse(old),
            FileState::WithDiagnostics(old) => parsed.reuse(&old.objects),
            FileState::Encrypted(_) | FileState::Busy | FileState::Frozen => {}
        }
        if !parsed.has_only_objects() {
            return FileState::WithDiagnostics(Box::new(parsed));
        }
        match &parsed.objects[..] {
            [only] => FileState::Object(only.clone()),
            _ => FileState::Objects(parsed.objects.into()),
        }
    }
}
