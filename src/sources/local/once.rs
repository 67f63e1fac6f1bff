//! A single reading of the directories, with no watch, for commands that need no more.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use super::catalog::Catalog;
use super::follower::{runtime, unstarted, wait_until};
use super::guard::had_content::HadContent;
use super::read::directories::Directories;
use super::read::observer::FileAccess;
use crate::config::Config;
use crate::panics;
use crate::render::{ClusterAccess, RenderCache, RenderEvent, RenderQueue, parser_thread};
use crate::sources::charts::Charts;
use crate::sources::order::{positions, replaced_paths};
use crate::stack::{Chart, Reading, ReleaseOrder, RenderOrder, SourceUpdate, StackName};

/// Stands in for the planner, which says as which revision a stack's chart is to be rendered.
pub type OrderOf<'a> = &'a (dyn Fn(&StackName, &Chart) -> ReleaseOrder + Sync);

/// Blocks until every render has ended.
pub fn read_once(config: &Config, cluster: ClusterAccess, order_of: OrderOf) -> Vec<SourceUpdate> {
    let read =
        || -> io::Result<_> { Ok(runtime()?.block_on(read_to_the_end(config, cluster, order_of))) };
    let updates = std::thread::scope(|scope| {
        let reader = parser_thread("sources").spawn_scoped(scope, read)?;
        reader
            .join()
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    });
    updates.unwrap_or_else(|error| unstarted(config, &error))
}

/// Lets `look` see every stack as read. Variables are decrypted, and nothing is rendered or fetched.
pub(super) fn with_catalog<T: Send>(config: &Config, look: impl Fn(&Catalog) -> T + Sync) -> T {
    let read = || {
        let config = Arc::new(config.clone());
        let mut catalog = Catalog::new(config.clone(), Charts::read_only(&config.state_dir));
        let mut files = FileAccess::new(HadContent::read_only(&config));
        let mut renders = RenderQueue::new(None, ClusterAccess::Unused);
        catalog.scan(&mut files, &mut renders);
        // Only the variables' jobs are queued: those of stacks wait for `take_updates`.
        renders.advance(&config);
        while !renders.is_idle() {
            if let Some(event) = renders.blocking_next() {
                catalog.handle(event, &mut files, &mut renders);
            }
            renders.forgo_retries();
            renders.advance(&config);
        }
        look(&catalog)
    };
    std::thread::scope(
        |scope| match parser_thread("sources").spawn_scoped(scope, read) {
            Ok(reader) => reader.join().unwrap_or_else(|_| panics::pass_on()),
            Err(_) => read(),
        },
    )
}

/// Lists the directories, and reads no stack.
pub fn stack_names(config: &Config) -> Vec<StackName> {
    let mut files = FileAccess::new(HadContent::read_only(config));
    let mut directories = Directories::default();
    let mut names = directories.scan(positions(config), &mut files);
    names.retain(|name| directories.place(name).is_some());
    names
}

async fn read_to_the_end(
    config: &Config,
    cluster: ClusterAccess,
    order_of: OrderOf<'_>,
) -> Vec<SourceUpdate> {
    let config = Arc::new(config.clone());
    let mut files = FileAccess::new(HadContent::read_only(&config));
    let cache = RenderCache::read_only(&config.state_dir)
        .map(|cache| cache.shared_with(&config.directories, &replaced_paths(&config)));
    let mut renders = RenderQueue::new(cache, cluster);
    let mut catalog = Catalog::new(config.clone(), Charts::read_only(&config.state_dir));
    let mut latest = LatestUpdates::default();
    catalog.scan(&mut files, &mut renders);
    loop {
        for update in catalog.take_updates(&mut files, &mut renders) {
            if let SourceUpdate::Stack {
                name,
                reading: Reading::Unrendered(unrendered),
                ..
            } = &update
            {
                let release = Some(order_of(name, &unrendered.chart));
                renders.order(name, RenderOrder { serial: 0, release });
            }
            latest.add(update);
        }
        renders.forgo_retries();
        let due = renders.advance(&config);
        catalog.charts().advance(&config);
        if renders.is_idle() && catalog.charts().is_idle() {
            return latest.into_batch();
        }
        tokio::select! {
            event = renders.next() => {
                if let Some(event) = event {
                    catalog.handle(event, &mut files, &mut renders);
                }
            }
            stacks = catalog.charts().next() => {
                for stack in stacks {
                    catalog.handle(RenderEvent::Outdated(stack), &mut files, &mut renders);
                }
            }
            () = wait_until(due) => {}
        }
    }
}

/// Several batches as one, so that a stack's pending reading gives way to its result.
#[derive(Default)]
struct LatestUpdates {
    layers: Option<SourceUpdate>,
    inputs: Option<SourceUpdate>,
    stacks: BTreeMap<StackName, SourceUpdate>,
    covers: Vec<SourceUpdate>,
}

impl LatestUpdates {
    fn add(&mut self, update: SourceUpdate) {
        match &update {
            SourceUpdate::Layers(_) => self.layers = Some(update),
            SourceUpdate::Inputs(_) => self.inputs = Some(update),
            SourceUpdate::Stack { name, .. } => {
                self.stacks.insert(name.clone(), update);
            }
            SourceUpdate::Removed(name) => {
                self.stacks.remove(name);
            }
            SourceUpdate::Cover { .. } => self.covers.push(update),
            SourceUpdate::Activity { .. } => {}
        }
    }

    fn into_batch(self) -> Vec<SourceUpdate> {
        let stacks = self.stacks.into_values();
        self.layers
            .into_iter()
            .chain(self.inputs)
            .chain(stacks)
            .chain(self.covers)
            .collect()
    }
}
