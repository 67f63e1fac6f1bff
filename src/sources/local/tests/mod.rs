//! Real files and real events, up to the channel that the planner reads.

mod changes;
mod rules;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;

use super::LocalLayers;
use crate::config::Config;
use crate::object::Object;
use crate::render::ClusterAccess;
use crate::sources::SourceBatch;
use crate::stack::{LayerState, Reading, SourceUpdate};
use crate::status::Board;

fn manifest(name: &str, value: &str) -> String {
    format!(
        "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {name}\ndata:\n  value: \"{value}\"\n"
    )
}

/// Two layers, `lower` and `m`, in a folder of their own.
struct Node {
    root: tempfile::TempDir,
    config: Config,
}

impl Node {
    fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        let directories = vec![root.path().join("lower"), root.path().join("m")];
        Self {
            config: Config {
                directories,
                state_dir: root.path().join("state"),
                ..Config::default()
            },
            root,
        }
    }

    fn path(&self, path: &str) -> PathBuf {
        self.root.path().join(path)
    }

    fn write(&self, path: &str, text: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path(path), text).unwrap();
    }

    /// Makes or repoints a link in one step.
    fn link(&self, path: &str, target: impl AsRef<Path>) {
        let draft = self.path(path).with_file_name("..link");
        fs::create_dir_all(draft.parent().unwrap()).unwrap();
        std::os::unix::fs::symlink(target, &draft).unwrap();
        fs::rename(draft, self.path(path)).unwrap();
    }

    fn rename(&self, from: &str, to: &str) {
        fs::rename(self.path(from), self.path(to)).unwrap();
    }

    fn read(&self) -> View {
        let mut view = View::default();
        for update in super::read_once(&self.config, ClusterAccess::Unused, &|_, _| {
            unreachable!("offline")
        }) {
            view.take(update);
        }
        view
    }

    fn follow(&self) -> Follower {
        let (out, batches) = mpsc::channel(16);
        let sources =
            LocalLayers::start(Arc::new(self.config.clone()), None, Board::default(), out);
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_time()
            .build()
            .unwrap();
        let mut follower = Follower {
            sources,
            batches,
            runtime,
            view: View::default(),
            history: Vec::new(),
            scans: 0,
            answered: 0,
        };
        assert_eq!(follower.next("the first batch").0, 0);
        follower
    }
}

#[derive(Default)]
struct View {
    directories: Vec<LayerState>,
    stacks: BTreeMap<String, Reading>,
}

impl View {
    fn take(&mut self, update: SourceUpdate) {
        match update {
            SourceUpdate::Layers(layers) => {
                self.directories = layers
                    .directories()
                    .map(|layer| layer.state.clone())
                    .collect()
            }
            SourceUpdate::Stack { name, reading, .. } => {
                self.stacks.insert(name.to_string(), reading);
            }
            SourceUpdate::Removed(name) => assert!(self.stacks.remove(&*name).is_some()),
            SourceUpdate::Cover { .. }
            | SourceUpdate::Activity { .. }
            | SourceUpdate::Inputs(_) => {}
        }
    }

    fn objects(&self, stack: &str) -> Vec<Arc<Object>> {
        match &self.stacks[stack] {
            Reading::Read(content) => content.objects.clone(),
            other => panic!("{other:?}"),
        }
    }

    fn diagnostics(&self, stack: &str) -> String {
        match &self.stacks[stack] {
            Reading::Failed(diagnostics) => diagnostics
                .iter()
                .map(|diagnostic| format!("{diagnostic}\n"))
                .collect(),
            other => panic!("{other:?}"),
        }
    }

    /// The stacks in short, such as `a[x=1 y=2] b[error] c[frozen]`.
    fn summary(&self) -> String {
        let value = |object: &Arc<Object>| {
            let value = &object.to_value(&object.declared)["data"]["value"];
            format!(
                "{}={}",
                object.declared.name(),
                value.as_str().unwrap_or_default()
            )
        };
        let stacks = self.stacks.iter().map(|(name, reading)| match reading {
            Reading::Read(content) => {
                let frozen = content.frozen.iter().map(|_| "frozen".to_owned());
                format!(
                    "{name}[{}]",
                    content
                        .objects
                        .iter()
                        .map(value)
                        .chain(frozen)
                        .collect::<Vec<_>>()
                        .join(" ")
                )
            }
            Reading::Failed(_) => format!("{name}[fault]"),
            Reading::Pending { .. } | Reading::Unrendered(_) => format!("{name}[pending]"),
        });
        stacks.collect::<Vec<_>>().join(" ")
    }
}

struct Follower {
    sources: LocalLayers,
    batches: mpsc::Receiver<SourceBatch>,
    runtime: tokio::runtime::Runtime,
    view: View,
    /// The summary after each batch.
    history: Vec<String>,
    scans: u64,
    answered: u64,
}

impl Follower {
    /// The scan of the next batch that tells of more than activity, and how many such updates it had.
    #[track_caller]
    fn next(&mut self, awaited: &str) -> (u64, usize) {
        let batch = self.runtime.block_on(async {
            tokio::time::timeout(Duration::from_secs(30), self.batches.recv()).await
        });
        let Ok(Some(batch)) = batch else {
            panic!("{awaited} never came after {:?}", self.history.last())
        };
        let is_activity = |update: &SourceUpdate| {
            matches!(
                update,
                SourceUpdate::Activity { .. } | SourceUpdate::Inputs(_)
            )
        };
        let count = batch
            .updates
            .iter()
            .filter(|update| !is_activity(update))
            .count();
        if count == 0 && !batch.updates.is_empty() && batch.scan == self.answered {
            return self.next(awaited);
        }
        self.answered = batch.scan;
        for update in batch.updates {
            self.view.take(update);
        }
        self.history.push(self.view.summary());
        (batch.scan, count)
    }

    /// Waits for this summary, by events alone.
    #[track_caller]
    fn reaches(&mut self, summary: &str) {
        while self.history.last().unwrap() != summary {
            self.next(summary);
        }
    }

    /// How many updates came up to the answer.
    #[track_caller]
    fn rescan(&mut self) -> usize {
        self.scans += 1;
        self.sources.rescan(self.scans);
        let mut updates = 0;
        loop {
            let (scan, count) = self.next("the answer to a rescan");
            updates += count;
            if scan == self.scans {
                return updates;
            }
        }
    }
}
