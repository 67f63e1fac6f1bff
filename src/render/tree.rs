//! The files of a plain stack. Each is parsed when its content changes, and only its objects are kept.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::job::Job;
use super::options::{Options, Yield, text_of};
use super::{ciphertext, sops};
use crate::files::{Found, Observer, Unread, names};
use crate::object::{Checksum, Diagnostic, Object};

/// In path order, so that a folder's files lie together.
#[derive(Default)]
pub struct Tree {
    slots: Vec<Slot>,
    /// Changes, to a number that no tree has had, whenever a file is parsed.
    pub edition: u64,
}

static EDITIONS: AtomicU64 = AtomicU64::new(1);

pub struct Slot {
    pub path: Arc<str>,
    pub digest: Option<Checksum>,
    pub state: State,
}

pub enum State {
    /// The usual case, kept small.
    Objects(Box<[Arc<Object>]>),
    Remarked(Box<Yield>),
    Encrypted(Arc<Job>),
    Busy,
    Frozen,
}

impl Tree {
    pub fn slots(&self) -> &[Slot] {
        &self.slots
    }

    pub fn digest(&self, path: &str) -> Option<Checksum> {
        self.slots[self.range(path)]
            .first()
            .filter(|slot| *slot.path == *path)?
            .digest
    }

    /// Replaces all that is known at and below `path` by what was found there now.
    pub fn replace(
        &mut self,
        path: &Arc<str>,
        found: Vec<(String, Found)>,
        options: &Arc<Options>,
        observer: &mut Observer,
    ) {
        let range = self.range(path);
        // Taken out in place, so that the rest of a large stack does not move when one file is saved.
        let vacant = || Slot {
            path: Arc::default(),
            digest: None,
            state: State::Busy,
        };
        let mut old = self.slots[range.clone()]
            .iter_mut()
            .map(|slot| std::mem::replace(slot, vacant()))
            .peekable();
        let mut fresh = Vec::with_capacity(found.len());
        for (file, found) in found {
            let is_before =
                |slot: &Slot| *slot.path != *file && Path::new(&*slot.path) < Path::new(&file);
            while old.next_if(is_before).is_some() {}
            let slot = old.next_if(|slot| *slot.path == *file);
            let mut slot = slot.unwrap_or_else(|| Slot {
                path: if **path == *file {
                    path.clone()
                } else {
                    file.into()
                },
                ..vacant()
            });
            let before = slot.digest;
            slot.update(found, options, observer);
            if slot.digest != before {
                self.edition = EDITIONS.fetch_add(1, Ordering::Relaxed);
            }
            fresh.push(slot);
        }
        if range.len() == self.slots.len() {
            self.slots = fresh;
        } else {
            self.slots.splice(range, fresh);
        }
    }

    fn range(&self, path: &str) -> Range<usize> {
        let start = self
            .slots
            .partition_point(|slot| Path::new(&*slot.path) < Path::new(path));
        start
            ..start
                + self.slots[start..]
                    .partition_point(|slot| names::below(&slot.path, path).is_some())
    }
}

impl Slot {
    fn update(&mut self, found: Found, options: &Arc<Options>, observer: &mut Observer) {
        let read = match found {
            Found::Frozen => {
                (self.digest, self.state) = (None, State::Frozen);
                return;
            }
            Found::Unread(unread) => Err(unread),
            Found::File => observer.read(&self.path, self.digest.map(|digest| digest.short())),
        };
        (self.digest, self.state) = match read {
            Ok(file) if Some(file.digest) == self.digest => return,
            Ok(file) if sops::format(&self.path, &file.bytes).is_some() => (
                Some(file.digest),
                State::Encrypted(sops::job(&self.path, &file, options)),
            ),
            Ok(file) => (Some(file.digest), self.parse(file.bytes, options)),
            Err(Unread::Busy(_)) => (None, State::Busy),
            Err(Unread::Failed(diagnostics)) => {
                (None, State::Remarked(Box::new(Yield::faulted(diagnostics))))
            }
        };
    }

    fn parse(&self, bytes: Vec<u8>, options: &Options) -> State {
        let mut read = match misplaced(&self.path).map_or_else(|| text_of(&self.path, bytes), Err) {
            Ok(text) => options.read(&text, &self.path, false, |_| true),
            Err(diagnostic) => Yield::faulted(vec![diagnostic]),
        };
        read.diagnostics
            .extend(ciphertext::in_values(&read.objects));
        match &self.state {
            State::Objects(old) => read.reuse(old),
            State::Remarked(old) => read.reuse(&old.objects),
            _ => {}
        }
        if read.diagnostics.is_empty() && read.warnings.is_empty() && read.excluded.is_empty() {
            State::Objects(read.objects.into())
        } else {
            State::Remarked(Box::new(read))
        }
    }
}

/// Reading the files around these as plain manifests would apply patches and templates raw.
fn misplaced(path: &str) -> Option<Diagnostic> {
    let (message, remedy) = match names::split(path).1 {
        names::CHART => (
            "a chart is rendered only from the top of a stack",
            "name its folder as `helm.chart` in trueup.yaml",
        ),
        names::SETTINGS => (
            "settings count only at the top of a stack's folder",
            "move the file there",
        ),
        name if names::KUSTOMIZATIONS
            .iter()
            .any(|known| known.eq_ignore_ascii_case(name)) =>
        {
            (
                "a kustomization is built only as kustomization.yaml at the top of a stack",
                "list its folder in one there, or add the folder above it to `directories`",
            )
        }
        _ => return None,
    };
    Some(Diagnostic {
        line: Some(1),
        column: Some(1),
        ..Diagnostic::new(message).in_file(path).with_remedy(remedy)
    })
}
