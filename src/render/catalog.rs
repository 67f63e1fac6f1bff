//! Every stack as last read, and what the planner has yet to hear of it.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use super::renders::{News, Renders};
use super::stack::Stack;
use crate::config::Config;
use crate::files::{Directories, Filled, Observer, Owner, Watcher};
use crate::object::{Layers, Reading, SourceUpdate, StackName};

pub struct Catalog {
    pub config: Arc<Config>,
    pub watcher: Watcher,
    pub renders: Renders,
    layers: Directories,
    stacks: BTreeMap<StackName, Box<Known>>,
    /// Stacks whose reading may have changed.
    touched: BTreeSet<StackName>,
    told_covers: BTreeMap<StackName, Arc<str>>,
    told_directories: Option<Layers>,
}

#[derive(Default)]
struct Known {
    /// `None` once it has gone.
    stack: Option<Stack>,
    /// The fingerprint of the last reading sent.
    told: Option<u64>,
    /// How many of its renders have ended.
    renders: u64,
}

impl Catalog {
    pub fn new(config: Arc<Config>, renders: Renders, filled: Filled) -> Self {
        let mut watcher = Watcher::default();
        watcher.filled = filled;
        let (layers, stacks, touched, told_covers, told_directories) = Default::default();
        Self {
            config,
            watcher,
            renders,
            layers,
            stacks,
            touched,
            told_covers,
            told_directories,
        }
    }

    /// Compares every file's content with what was read before.
    pub fn scan(&mut self) {
        self.watch_key();
        let names = self
            .layers
            .scan(&self.config.directories, &mut self.watcher);
        BTreeSet::from_iter(names)
            .into_iter()
            .for_each(|name| self.read(name));
    }

    pub fn update(&mut self, changed: BTreeSet<(Owner, Arc<str>)>) {
        let mut whole = BTreeSet::from_iter(self.layers.update(&changed, &mut self.watcher));
        let mut parts = BTreeMap::<StackName, Vec<Arc<str>>>::new();
        for (owner, path) in changed {
            match owner {
                Owner::Stack(name) if !whole.contains(&name) => {
                    parts.entry(name).or_default().push(path)
                }
                Owner::AgeKey => {
                    self.watch_key();
                    self.renders.retry_failed(true);
                }
                _ => {}
            }
        }
        for (name, paths) in parts {
            let observer = &mut Observer::new(&mut self.watcher, Owner::Stack(name.clone()));
            let stack = self
                .stacks
                .get_mut(&name)
                .and_then(|known| known.stack.as_mut());
            if stack.is_some_and(|stack| stack.update(&paths, observer)) {
                &mut self.touched
            } else {
                &mut whole
            }
            .insert(name);
        }
        whole.into_iter().for_each(|name| self.read(name));
    }

    pub fn notice_mounts(&mut self) {
        self.update(self.layers.replaced());
    }

    pub fn hear(&mut self, news: News) {
        match news {
            News::Rendered(name) => {
                self.stacks.entry(name.clone()).or_default().renders += 1;
                self.touched.insert(name);
            }
            News::Outdated(name) => self.read(name),
        }
    }

    fn watch_key(&mut self) {
        let observer = &mut Observer::new(&mut self.watcher, Owner::AgeKey);
        observer.forget("");
        if let Some(key) = self
            .config
            .sops
            .age_key_file
            .as_ref()
            .and_then(|key| key.to_str())
        {
            observer.track("/", key, key);
        }
    }

    fn read(&mut self, name: StackName) {
        let observer = &mut Observer::new(&mut self.watcher, Owner::Stack(name.clone()));
        let known = self.stacks.entry(name.clone()).or_default();
        let old = known.stack.take();
        match self.layers.place(&name) {
            Some(placement) => {
                known.stack = Some(Stack::read(&name, placement, old, &self.config, observer))
            }
            None => observer.forget(""),
        }
        self.touched.insert(name);
    }

    /// What has changed since the last call. Queues the renders that it turns out to need.
    pub fn updates(&mut self) -> Vec<SourceUpdate> {
        self.watcher.filled.save(&self.config.directories);
        let (mut updates, directories) = (
            Vec::with_capacity(self.touched.len() + 1),
            self.layers.states(),
        );
        if self.told_directories.as_ref() != Some(&directories) {
            updates.push(SourceUpdate::Layers(
                self.told_directories.insert(directories).clone(),
            ));
        }
        for owner in self.watcher.take_activity() {
            updates.extend(self.activity_of(owner));
        }
        for name in std::mem::take(&mut self.touched) {
            updates.extend(self.cover_update(&name));
            let Some(Known {
                stack: Some(stack),
                told,
                renders,
            }) = self.stacks.get_mut(&name).map(Box::as_mut)
            else {
                self.renders.keep_only(&name, &[]);
                let was_told = self
                    .stacks
                    .remove(&name)
                    .is_some_and(|known| known.told.is_some());
                updates.extend(was_told.then_some(SourceUpdate::Removed(name)));
                continue;
            };
            let reading = stack.reading(|job| self.renders.progress(&name, job));
            self.renders.keep_only(&name, &stack.jobs());
            let print = fingerprint(&stack.path, (stack.edition(), *renders), &reading);
            if told.replace(print) != Some(print) {
                updates.push(SourceUpdate::Stack {
                    may_adopt: true,
                    name,
                    path: stack.path.clone(),
                    reading,
                });
            }
        }
        updates
    }

    fn activity_of(&self, owner: Owner) -> Option<SourceUpdate> {
        match owner {
            Owner::Directory(path) => Some(SourceUpdate::Activity { path, stack: None }),
            Owner::Stack(name) => {
                let path = self.stacks.get(&name)?.stack.as_ref()?.path.clone();
                Some(SourceUpdate::Activity {
                    path,
                    stack: Some(name),
                })
            }
            Owner::AgeKey => None,
        }
    }

    fn cover_update(&mut self, name: &StackName) -> Option<SourceUpdate> {
        let path = self.layers.cover(name);
        let told = match &path {
            Some(path) => self.told_covers.insert(name.clone(), path.clone()),
            None => self.told_covers.remove(name),
        };
        (told != path).then(|| SourceUpdate::Cover {
            name: name.clone(),
            path,
        })
    }
}

/// Objects count by address. `edition` changes whenever new ones were made, which may reuse an address.
fn fingerprint(path: &str, edition: (u64, u64), reading: &Reading) -> u64 {
    let mut hasher = DefaultHasher::new();
    path.hash(&mut hasher);
    match reading {
        Reading::Read(content) => {
            let addresses: Vec<usize> = content
                .objects
                .iter()
                .map(|object| Arc::as_ptr(object).addr())
                .collect();
            (addresses, edition).hash(&mut hasher);
            (&content.settings, &content.frozen, &content.warnings).hash(&mut hasher);
        }
        Reading::Failed(diagnostics) => diagnostics.hash(&mut hasher),
        Reading::Pending { reason, working } => (reason, working).hash(&mut hasher),
    }
    hasher.finish()
}
