//! Every stack as last read, and what the planner has yet to hear of it.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use super::directories::Directories;
use super::interests::{ChangedPaths, WatchOwner};
use super::observer::FileAccess;
use super::stack::LocalStack;
use crate::config::Config;
use crate::object::{Layers, Reading, SourceUpdate, StackName};
use crate::render::{RenderEvent, RenderQueue};

/// Files are read into it at any time. Nothing leaves it but through [`Self::take_updates`], which the owner calls
/// once the files are at rest.
pub struct Catalog {
    config: Arc<Config>,
    directories: Directories,
    stacks: BTreeMap<StackName, Box<CatalogEntry>>,
    /// Stacks whose reading may have changed.
    touched: BTreeSet<StackName>,
    sent_covers: BTreeMap<StackName, Arc<str>>,
    sent_layers: Option<Layers>,
}

#[derive(Default)]
struct CatalogEntry {
    /// `None` once it has gone.
    stack: Option<LocalStack>,
    /// The hash of the last reading that was sent.
    sent: Option<u64>,
    /// How many of its renders have ended.
    renders: u64,
}

impl Catalog {
    pub fn new(config: Arc<Config>) -> Self {
        Self {
            config,
            directories: Directories::default(),
            stacks: BTreeMap::new(),
            touched: BTreeSet::new(),
            sent_covers: BTreeMap::new(),
            sent_layers: None,
        }
    }

    pub fn stacks(&self) -> impl Iterator<Item = &LocalStack> {
        self.stacks
            .values()
            .filter_map(|entry| entry.stack.as_ref())
    }

    /// Takes effect as stacks are read again.
    pub fn set_config(&mut self, config: Arc<Config>) {
        self.config = config;
    }

    /// Compares every file's content with what was read before.
    pub fn scan(&mut self, files: &mut FileAccess) {
        let names = self.directories.scan(&self.config.directories, files);
        for name in BTreeSet::from_iter(names) {
            self.read(name, files);
        }
    }

    /// Reads as little as these changes allow.
    pub fn update(&mut self, changed: ChangedPaths, files: &mut FileAccess) {
        let mut read_whole = BTreeSet::from_iter(self.directories.update(&changed, files));
        let mut read_in_part = BTreeMap::<StackName, Vec<Arc<str>>>::new();
        for (owner, path) in changed {
            if let WatchOwner::Stack(name) = owner
                && !read_whole.contains(&name)
            {
                read_in_part.entry(name).or_default().push(path);
            }
        }
        for (name, paths) in read_in_part {
            let observer = &mut files.observer(WatchOwner::Stack(name.clone()));
            let stack = self
                .stacks
                .get_mut(&name)
                .and_then(|entry| entry.stack.as_mut());
            let is_done = match stack {
                Some(stack) => stack.update(&paths, observer),
                None => false,
            };
            if is_done {
                self.touched.insert(name);
            } else {
                read_whole.insert(name);
            }
        }
        for name in read_whole {
            self.read(name, files);
        }
    }

    pub fn notice_mounts(&mut self, files: &mut FileAccess) {
        self.update(self.directories.remounted(), files);
    }

    pub fn handle(&mut self, event: RenderEvent, files: &mut FileAccess) {
        match event {
            RenderEvent::Progressed(name) => {
                self.stacks.entry(name.clone()).or_default().renders += 1;
                self.touched.insert(name);
            }
            RenderEvent::Outdated(name) => self.read(name, files),
        }
    }

    fn read(&mut self, name: StackName, files: &mut FileAccess) {
        let observer = &mut files.observer(WatchOwner::Stack(name.clone()));
        let entry = self.stacks.entry(name.clone()).or_default();
        let old = entry.stack.take();
        match self.directories.place(&name) {
            Some(placement) => {
                entry.stack = Some(LocalStack::read(
                    &name,
                    placement,
                    old,
                    &self.config,
                    observer,
                ))
            }
            None => observer.forget_all(),
        }
        self.touched.insert(name);
    }

    /// What has changed since the last call. Queues the renders that it turns out to need.
    pub fn take_updates(
        &mut self,
        files: &mut FileAccess,
        renders: &mut RenderQueue,
    ) -> Vec<SourceUpdate> {
        files.filled.save(&self.config.directories);
        let mut updates = Vec::with_capacity(self.touched.len() + 1);
        let layers = self.directories.layers();
        if self.sent_layers.as_ref() != Some(&layers) {
            self.sent_layers = Some(layers.clone());
            updates.push(SourceUpdate::Layers(layers));
        }
        for owner in files.watcher.take_activity() {
            updates.extend(self.activity_update(owner));
        }
        for name in std::mem::take(&mut self.touched) {
            updates.extend(self.cover_update(&name));
            updates.extend(self.stack_update(name, renders));
        }
        updates
    }

    fn stack_update(&mut self, name: StackName, renders: &mut RenderQueue) -> Option<SourceUpdate> {
        let entry = self.stacks.get_mut(&name)?;
        let Some(stack) = &entry.stack else {
            let was_sent = entry.sent.is_some();
            renders.keep_only(&name, &[]);
            self.stacks.remove(&name);
            return was_sent.then_some(SourceUpdate::Removed(name));
        };
        let reading = stack.reading(|job| renders.status(&name, job));
        renders.keep_only(&name, &stack.jobs());
        let hash = hash_of(stack, entry.renders, &reading);
        if entry.sent == Some(hash) {
            return None;
        }
        entry.sent = Some(hash);
        Some(SourceUpdate::Stack {
            name,
            path: stack.path().clone(),
            reading,
            may_adopt: true,
        })
    }

    fn activity_update(&self, owner: WatchOwner) -> Option<SourceUpdate> {
        match owner {
            WatchOwner::Directory(path) => Some(SourceUpdate::Activity { path, stack: None }),
            WatchOwner::Stack(name) => Some(SourceUpdate::Activity {
                path: self.stacks.get(&name)?.stack.as_ref()?.path().clone(),
                stack: Some(name),
            }),
            WatchOwner::AgeKey => None,
        }
    }

    fn cover_update(&mut self, name: &StackName) -> Option<SourceUpdate> {
        let path = self.directories.cover(name);
        let sent = match &path {
            Some(path) => self.sent_covers.insert(name.clone(), path.clone()),
            None => self.sent_covers.remove(name),
        };
        (sent != path).then(|| SourceUpdate::Cover {
            name: name.clone(),
            path,
        })
    }
}

/// Objects count by address. A new object may get the address of a freed one, so the stack's edition and its number
/// of renders count too: one of them changes whenever new objects are made.
fn hash_of(stack: &LocalStack, renders: u64, reading: &Reading) -> u64 {
    let mut hasher = DefaultHasher::new();
    stack.path().hash(&mut hasher);
    match reading {
        Reading::Read(content) => {
            let addresses: Vec<usize> = content
                .objects
                .iter()
                .map(|object| Arc::as_ptr(object).addr())
                .collect();
            (addresses, stack.edition(), renders).hash(&mut hasher);
            (&content.settings, &content.frozen, &content.warnings).hash(&mut hasher);
        }
        Reading::Failed(errors) => errors.hash(&mut hasher),
        Reading::Pending { reason, working } => (reason, working).hash(&mut hasher),
    }
    hasher.finish()
}
