//! Every stack as last read, and what the planner has yet to hear of it.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use super::read::directories::Directories;
use super::read::observer::FileAccess;
use super::read::site_variables::{self, SiteVariables};
use super::read::stack::{LocalStack, Surroundings};
use super::watch::interests::{ChangedPaths, WatchOwner};
use crate::config::Config;
use crate::diagnostic::Diagnostic;
use crate::object::Checksum;
use crate::render::{RenderEvent, RenderQueue, Variables, VariablesFile};
use crate::sources::charts::Charts;
use crate::sources::order;
use crate::stack::{
    Inputs, Layers, Reading, SourceRevision, SourceUpdate, StackName, UnpinnedChart,
};

/// Files are read into it at any time. Nothing leaves it but through [`Self::take_updates`], which the owner calls
/// once the files are at rest.
pub struct Catalog {
    config: Arc<Config>,
    directories: Directories,
    variables: SiteVariables,
    charts: Charts,
    stacks: BTreeMap<StackName, Box<CatalogEntry>>,
    /// Stacks whose reading may have changed.
    touched: BTreeSet<StackName>,
    /// Stacks of sources whose reading has given way to other changes.
    unfinished: BTreeSet<StackName>,
    sent_covers: BTreeMap<StackName, Arc<str>>,
    sent_layers: Option<Layers>,
    /// The sum of every entry's `checksum`.
    checksum: Checksum,
    /// The sum of every entry's `of_sensitive`.
    of_sensitive: Checksum,
    sent_inputs: Arc<Inputs>,
}

#[derive(Default)]
struct CatalogEntry {
    /// `None` once it has gone.
    stack: Option<LocalStack>,
    /// The hash of the last reading that was sent.
    sent: Option<u64>,
    /// How many of its renders have ended.
    renders: u64,
    /// The checksum of its name and files.
    checksum: Checksum,
    /// If its last good reading has a sensitive object: of its name and files then, and of the encrypted variables.
    of_sensitive: Checksum,
}

/// Whether an event had files read again.
#[derive(PartialEq)]
pub enum Handled {
    WithoutFiles,
    ByReading,
}

impl Catalog {
    pub fn new(config: Arc<Config>, charts: Charts) -> Self {
        Self {
            config,
            directories: Directories::default(),
            variables: SiteVariables::Known(Variables::default()),
            charts,
            stacks: BTreeMap::new(),
            touched: BTreeSet::new(),
            unfinished: BTreeSet::new(),
            sent_covers: BTreeMap::new(),
            sent_layers: None,
            checksum: Checksum::default(),
            of_sensitive: Checksum::default(),
            sent_inputs: Arc::default(),
        }
    }

    /// `None` while any file of them is unknown.
    pub fn variables(&self) -> Option<&Variables> {
        self.variables.known().ok()
    }

    /// The directories' files of variables that could be read.
    pub fn variables_files(&self) -> impl Iterator<Item = &VariablesFile> {
        self.directories.variables_files().flatten()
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

    pub fn charts(&mut self) -> &mut Charts {
        &mut self.charts
    }

    /// Names the first few stacks of one source that replace their namesakes in another, as of the last updates.
    pub fn replacements_across_sources(&self) -> Option<Diagnostic> {
        const MOST: usize = 10;
        let covered = self.sent_covers.keys();
        let replacements =
            covered.filter_map(|stack| self.directories.replacement_across_sources(stack));
        let named: Vec<_> = replacements.take(MOST).collect();
        let remedy = "if both are meant to run, rename one";
        (!named.is_empty()).then(|| Diagnostic::new(named.join("; ")).with_remedy(remedy))
    }

    /// Compares every file with what was read before.
    pub fn scan(&mut self, files: &mut FileAccess, renders: &mut RenderQueue) {
        let mut names = self.directories.scan(order::positions(&self.config), files);
        names.extend(self.update_variables(files, renders));
        for name in BTreeSet::from_iter(names) {
            self.read(name, files);
        }
    }

    /// Reads as little as these changes allow.
    pub fn update(
        &mut self,
        changed: ChangedPaths,
        files: &mut FileAccess,
        renders: &mut RenderQueue,
    ) {
        let mut read_whole = BTreeSet::from_iter(self.directories.update(&changed, files));
        read_whole.extend(self.update_variables(files, renders));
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
                self.note_read(name);
            } else {
                read_whole.insert(name);
            }
        }
        for name in read_whole {
            self.read(name, files);
        }
    }

    pub fn notice_mounts(&mut self, files: &mut FileAccess, renders: &mut RenderQueue) {
        self.update(self.directories.remounted(), files, renders);
    }

    pub fn handle(
        &mut self,
        event: RenderEvent,
        files: &mut FileAccess,
        renders: &mut RenderQueue,
    ) -> Handled {
        match event {
            RenderEvent::Progressed(name) if name == *site_variables::OWNER => {
                self.update(ChangedPaths::new(), files, renders);
            }
            RenderEvent::Outdated(name) if name == *site_variables::OWNER => {
                self.scan(files, renders)
            }
            RenderEvent::Progressed(name) => {
                self.stacks.entry(name.clone()).or_default().renders += 1;
                self.touched.insert(name);
                return Handled::WithoutFiles;
            }
            RenderEvent::Outdated(name) => self.read(name, files),
        }
        Handled::ByReading
    }

    /// Returns the stacks that must be read again. It comes before any is, so that none meets old variables.
    fn update_variables(
        &mut self,
        files: &mut FileAccess,
        renders: &mut RenderQueue,
    ) -> Vec<StackName> {
        if !self.config.directories_overridden {
            self.directories.find_displaced(&mut files.had_content);
        }
        let variables = SiteVariables::of(&self.directories, &self.config, renders);
        if variables == self.variables {
            return Vec::new();
        }
        self.variables = variables;
        let uses_them =
            |entry: &CatalogEntry| entry.stack.as_ref().is_some_and(LocalStack::uses_variables);
        let users = self.stacks.iter().filter(|(_, entry)| uses_them(entry));
        users.map(|(name, _)| name.clone()).collect()
    }

    fn read(&mut self, name: StackName, files: &mut FileAccess) {
        let observer = &mut files.observer(WatchOwner::Stack(name.clone()));
        let entry = self.stacks.entry(name.clone()).or_default();
        let old = entry.stack.take();
        self.charts.forget(&name);
        let around = &mut Surroundings {
            config: &self.config,
            variables: &self.variables,
            charts: &mut self.charts,
        };
        match self.directories.place(&name) {
            Some(placement) => {
                entry.stack = Some(LocalStack::read(&name, placement, old, around, observer))
            }
            None => observer.forget_all(),
        }
        self.note_read(name);
    }

    fn note_read(&mut self, name: StackName) {
        let stack = self.stacks.get(&name).and_then(|it| it.stack.as_ref());
        if stack.is_some_and(LocalStack::is_unfinished) {
            self.unfinished.insert(name.clone());
        }
        self.touched.insert(name);
    }

    pub fn is_unfinished(&self) -> bool {
        !self.unfinished.is_empty()
    }

    /// Reads on in the stacks that gave way, until they must do so again.
    pub fn resume(&mut self, files: &mut FileAccess) {
        while !files.watcher.is_kept_waiting()
            && let Some(name) = self.unfinished.pop_first()
        {
            let Some(stack) = self.stacks.get_mut(&name).and_then(|it| it.stack.as_mut()) else {
                continue;
            };
            stack.resume(&mut files.observer(WatchOwner::Stack(name.clone())));
            self.note_read(name);
        }
    }

    /// What has changed since the last call. Queues the renders that it turns out to need.
    pub fn take_updates(
        &mut self,
        files: &mut FileAccess,
        renders: &mut RenderQueue,
    ) -> Vec<SourceUpdate> {
        while files.audits.find_damage() {
            self.scan(files, renders);
        }
        files.had_content.save(&self.directories.paths());
        let mut updates = Vec::with_capacity(self.touched.len() + 1);
        let layers = self.directories.layers();
        if self.sent_layers.as_ref() != Some(&layers) {
            self.sent_layers = Some(layers.clone());
            updates.push(SourceUpdate::Layers(layers));
        }
        self.sum_up_files();
        let place_of_inputs = updates.len();
        for owner in files.watcher.take_activity() {
            updates.extend(self.activity_update(owner));
        }
        for name in std::mem::take(&mut self.touched) {
            updates.extend(self.cover_update(&name));
            updates.extend(self.stack_update(name, renders));
        }
        // It follows from the readings, and the planner needs it before them.
        if let Some(inputs) = self.inputs_update() {
            updates.insert(place_of_inputs, inputs);
        }
        updates
    }

    fn sum_up_files(&mut self) {
        for name in &self.touched {
            let Some(entry) = self.stacks.get_mut(name) else {
                continue;
            };
            // A directory that is one stack is named by its path, which differs from node to node.
            let label = if name.starts_with('/') { "" } else { name };
            let of_stack =
                |stack: &LocalStack| Checksum::of_parts([label.as_bytes(), &stack.checksum().0]);
            self.checksum.exclude(&entry.checksum);
            entry.checksum = entry.stack.as_ref().map(of_stack).unwrap_or_default();
            self.checksum.include(&entry.checksum);
        }
    }

    fn inputs_update(&mut self) -> Option<SourceUpdate> {
        let mut sources = self.directories.revisions();
        let unpinned = self.unpinned_charts(&sources);
        for source in &mut sources {
            let is_its = |chart: &UnpinnedChart| chart.signed_source.as_ref() == Some(&source.name);
            source.verified &= !unpinned.iter().any(is_its);
        }
        let inputs = Inputs {
            checksum: Checksum::of(self.checksum),
            of_sensitive: self.of_sensitive,
            sources,
            unpinned,
        };
        if inputs == *self.sent_inputs {
            return None;
        }
        self.sent_inputs = Arc::new(inputs);
        Some(SourceUpdate::Inputs(self.sent_inputs.clone()))
    }

    fn unpinned_charts(&self, sources: &[SourceRevision]) -> Vec<UnpinnedChart> {
        let is_signed = |name: &&str| sources.iter().any(|it| it.name == *name && it.verified);
        let describe = |stack: StackName| {
            let read = self.stacks.get(&stack).and_then(|it| it.stack.as_ref());
            let source = self.directories.source_of(&stack);
            UnpinnedChart {
                digest: read.and_then(LocalStack::chart_digest),
                signed_source: source.filter(is_signed).map(Into::into),
                stack,
            }
        };
        let users = self.charts.unpinned_users();
        users.into_iter().map(describe).collect()
    }

    /// Says why a source whose signature is good is not verified.
    pub fn unpinned_warning(&self) -> Option<Diagnostic> {
        self.sent_inputs.unpinned.iter().find_map(|chart| {
            let (source, stack) = (chart.signed_source.as_ref()?, &chart.stack);
            let warning = Diagnostic::new(format!(
                "source {source} is not verified, since its signature does not cover the chart of the stack {stack}"
            ));
            Some(warning.with_remedy(format!("set `helm.digest` to {}", chart.digest?)))
        })
    }

    fn stack_update(&mut self, name: StackName, renders: &mut RenderQueue) -> Option<SourceUpdate> {
        let entry = self.stacks.get_mut(&name)?;
        let Some(stack) = &entry.stack else {
            let was_sent = entry.sent.is_some();
            self.of_sensitive.exclude(&entry.of_sensitive);
            renders.keep_only(&name, &[]);
            self.stacks.remove(&name);
            return was_sent.then_some(SourceUpdate::Removed(name));
        };
        let reading = stack.reading(|job| renders.status(&name, job));
        renders.keep_only(&name, &stack.jobs());
        if let Reading::Read(content) = &reading {
            self.of_sensitive.exclude(&entry.of_sensitive);
            entry.of_sensitive = Checksum::default();
            if content.objects.iter().any(|object| object.sensitive) {
                let variables =
                    encrypted_variables(&self.directories).filter(|_| stack.uses_variables());
                entry.of_sensitive = Checksum::of_parts(variables.chain([entry.checksum]));
            }
            self.of_sensitive.include(&entry.of_sensitive);
        }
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

/// The digests of their files, which hold only ciphertext.
fn encrypted_variables(directories: &Directories) -> impl Iterator<Item = Checksum> {
    directories
        .variables_files()
        .flatten()
        .filter_map(|file| match file {
            VariablesFile::Encrypted(job) => Some(job.spec.inputs.first()?.digest),
            _ => None,
        })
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
        // An order that came too late for its chart counts as a render, and so has the planner asked again.
        Reading::Unrendered(chart) => (chart, renders).hash(&mut hasher),
    }
    hasher.finish()
}
