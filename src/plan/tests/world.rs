//! Files, a store and a cluster as plain data, for driving the planner through any order of events.
//! How a real apiserver behaves is tested elsewhere, against one.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;

use crate::object::*;
use crate::plan::*;

pub const DIRECTORY: &str = "/manifests";

#[derive(Clone, Default)]
pub struct Files {
    pub objects: Vec<Arc<Object>>,
    pub broken: bool,
    pub depends_on: Vec<StackName>,
    pub rollback: bool,
}

pub struct World {
    pub rng: Rng,
    pub planner: Planner,
    pub files: BTreeMap<StackName, Files>,
    /// Each live object, with the checksum of its content; a drifted one has none.
    pub cluster: BTreeMap<ObjectId, (Live, Option<Checksum>)>,
    pub deleted: Vec<ObjectId>,
    pub writes: usize,
    /// The share of requests that fail, in percent.
    pub flakiness: u8,
    now: Now,
    version: u64,
    stored: HashMap<(StackName, u32), Arc<Revision>>,
    heads: HashMap<StackName, RevisionHead>,
    news: VecDeque<(GroupKind, KindNews)>,
    replies: Vec<(Action, Outcome)>,
}

fn options() -> Options {
    Options { prune: true, prune_delay: Duration::from_secs(30), ..Options::default() }
}

pub fn id_of(object: &Object) -> ObjectId {
    Scopes::default().identify(object)
}

impl World {
    pub fn new(seed: u64) -> Self {
        let now = Now::read();
        let (files, cluster, deleted, stored, heads, news, replies) = Default::default();
        let (rng, planner) = (Rng::with_seed(seed), Planner::new(options(), Memory::default(), now));
        let mut world = Self {
            rng,
            planner,
            files,
            cluster,
            deleted,
            writes: 0,
            flakiness: 0,
            now,
            version: 1,
            stored,
            heads,
            news,
            replies,
        };
        world.restart(false);
        world
    }

    /// A new daemon. Without `state`, only the cluster's record is left of the old one.
    pub fn restart(&mut self, state: bool) {
        let record = self.planner.record().clone();
        let mut memory = Memory::default();
        if state {
            memory.baselines =
                self.planner.encode_baselines().as_chunks().0.iter().map(Baseline::decode).collect();
            memory.heads = self.heads.clone();
        } else {
            self.heads.clear();
        }
        self.planner = Planner::new(options(), memory, self.now);
        (self.news, self.replies) = Default::default();
        self.planner.merge_record("", Some(&record));
        self.planner.set_access(Access::Write);
        self.planner.set_autoscaled(Default::default());
        let names: Vec<_> = self.files.keys().cloned().collect();
        self.announce(&names);
    }

    /// Tells the planner of these stacks, in one batch.
    pub fn announce(&mut self, names: &[StackName]) {
        let state = if self.files.is_empty() { DirectoryState::Empty } else { DirectoryState::Present };
        let update = |name: &StackName| {
            let Some(files) = self.files.get(name) else { return SourceUpdate::Removed(name.clone()) };
            let settings = StackSettings {
                depends_on: files.depends_on.clone(),
                rollback: files.rollback,
                ..Default::default()
            };
            let reading = match files.broken {
                true => Reading::Faulted(vec![Fault::new("broken")]),
                false => {
                    Reading::Read(Content { objects: files.objects.clone(), settings, ..Default::default() })
                }
            };
            SourceUpdate::Stack { name: name.clone(), path: format!("{DIRECTORY}/{name}").into(), reading }
        };
        let directories = SourceUpdate::Directories(vec![(DIRECTORY.into(), state)]);
        self.planner.update_sources([directories].into_iter().chain(names.iter().map(update)).collect());
    }

    pub fn pass(&mut self, span: Duration) {
        self.now = Now { instant: self.now.instant + span, wall: self.now.wall.after(span) };
        self.planner.set_time(self.now);
    }

    pub fn drift(&mut self, id: &ObjectId, delete: bool) {
        let Some((live, _)) = self.cluster.get(id).cloned() else { return };
        if delete {
            self.remove(id)
        } else {
            drop(self.put(id, Live { fields: Some(self.version), ..live }, None))
        }
    }

    pub fn report(&mut self, id: &ObjectId, health: Health) {
        let (live, content) = self.cluster[id].clone();
        self.put(id, Live { health: Some(health), ..live }, content);
    }

    /// One turn of the loop, and one message, at random. Returns whether anything is left to do.
    pub fn step(&mut self) -> bool {
        self.planner.settle();
        let kinds = self.planner.record().kinds.clone();
        self.planner.confirm_recorded(&kinds);
        while let Some(action) = self.planner.next_action() {
            let outcome = self.perform(&action);
            self.replies.push((action, outcome));
        }
        let effects = self.planner.take_effects();
        let busy = !(effects.is_empty() && self.news.is_empty() && self.replies.is_empty());
        effects.into_iter().for_each(|effect| self.carry_out(effect));
        if !self.replies.is_empty() && self.rng.bool() {
            let (action, outcome) = self.replies.swap_remove(self.rng.usize(..self.replies.len()));
            self.planner.finish(&action, outcome);
        } else if let Some((kind, news)) = self.news.pop_front() {
            self.planner.kind_news(&kind, news);
        }
        busy
    }

    pub fn run(&mut self) {
        assert!((0..20_000).any(|_| !self.step()), "the planner never comes to rest");
    }

    /// Runs through every delay and backoff.
    pub fn run_out(&mut self) {
        for _ in 0..6 {
            self.run();
            self.pass(Duration::from_secs(700));
        }
        self.run();
    }

    fn carry_out(&mut self, effect: Effect) {
        match effect {
            Effect::Watch { kind, .. } => {
                let resource = Resource {
                    plural: "things".into(),
                    version: "v1".into(),
                    namespaced: !kind.is_namespace(),
                };
                let of_kind = self.cluster.iter().filter(|(id, _)| *id.kind() == kind);
                let objects = of_kind.map(|(id, (live, _))| (id.clone(), live.clone())).collect();
                self.news.retain(|(earlier, _)| *earlier != kind);
                let news = [KindNews::Listing(Arc::new(resource)), KindNews::Page { objects, last: true }];
                self.news.extend(news.map(|news| (kind.clone(), news)));
            }
            Effect::Rescan(started) => self.planner.scanned(started),
            Effect::Store { stack, number, revision, .. } => {
                self.heads.insert(
                    stack.clone(),
                    RevisionHead { number, digest: revision.digest(), last_healthy: None },
                );
                self.stored.insert((stack, number), revision);
            }
            Effect::Load { stack, number } => {
                let stored = self.stored.get(&(stack.clone(), number));
                let copy = |object: &Arc<Object>| Arc::new((**object).clone());
                let revision = stored.map(|stored| {
                    Revision::after(None, stored.objects.iter().map(copy).collect(), stored.settings.clone())
                });
                self.planner.loaded(&stack, number, revision);
            }
            _ => {}
        }
    }

    fn perform(&mut self, action: &Action) -> Outcome {
        let id = &action.id;
        if matches!(action.work, Work::Delete { .. }) {
            self.check_deletion(id);
        }
        if self.rng.u8(..100) < self.flakiness {
            let kinds =
                [FailureKind::Obstacle, FailureKind::Outage, FailureKind::Throttled(Duration::from_secs(1))];
            return Outcome::Failed(Failure::new(kinds[self.rng.usize(..kinds.len())], "flaky"));
        }
        let existing = self.cluster.get(id).cloned();
        let write = match &action.work {
            Work::Delete { uid } if existing.as_ref().is_none_or(|(live, _)| live.uid != *uid) => {
                return Outcome::Gone;
            }
            Work::Delete { .. } => {
                self.deleted.push(id.clone());
                self.remove(id);
                return Outcome::Deleted;
            }
            Work::Write(write) if write.object.json().contains("invalid") => {
                return Outcome::Failed(Failure::new(FailureKind::Invalid, "invalid"));
            }
            Work::Write(Write { purpose: Purpose::Trial(_), .. }) => return Outcome::Valid,
            Work::Write(write) => write,
        };
        self.writes += 1;
        let (object, source) = (&write.object, write.object.origin.source.clone());
        let stamp = Live::stamp_of(&write.checksum, &action.stack, &source);
        let (how, uid) = match existing {
            Some((live, content)) if live.stamp == stamp && content == Some(object.checksum) => {
                return Outcome::Written(Written::Unchanged, Box::new(live));
            }
            Some((live, _)) => (Written::Changed, live.uid),
            None => (Written::Created, self.version.to_string().into()),
        };
        let (stack, prune, wave) = (action.stack.clone(), object.marks.prune, object.marks.wave);
        let live = Live {
            uid,
            fields: Some(0),
            health: reports_health(id.kind()).then(|| Health::Progressing("starting".into())),
            checksum: write.checksum.short(),
            stamp,
            stack,
            source,
            prune,
            wave,
            ..Live::default()
        };
        Outcome::Written(how, Box::new(self.put(id, live, Some(object.checksum))))
    }

    fn check_deletion(&self, id: &ObjectId) {
        let declares = |files: &Files| files.objects.iter().any(|object| id_of(object) == *id);
        assert!(!self.files.values().any(declares), "{id} is wanted, and was deleted");
        assert!(!self.files.values().any(|files| files.broken), "{id} was deleted while a stack was broken");
        assert!(!self.files.is_empty(), "{id} was deleted from an empty directory");
        let opted_in = self.cluster.get(id).is_none_or(|(live, _)| live.prune == Some(true));
        assert!(opted_in || !is_protected_kind(id.kind()), "{id} is protected, and was deleted");
        assert!(
            self.cluster.get(id).is_none_or(|(live, _)| live.prune != Some(false)),
            "{id} is marked to keep"
        );
        let status = self.planner.held(None);
        assert!(status.iter().all(|held| held.object != id.to_string()), "{id} is held, and was deleted");
    }

    fn put(&mut self, id: &ObjectId, live: Live, content: Option<Checksum>) -> Live {
        self.version += 1;
        let live = Live { version: self.version, ..live };
        self.cluster.insert(id.clone(), (live.clone(), content));
        self.news.push_back((id.kind().clone(), KindNews::Changed(id.clone(), Box::new(live.clone()))));
        live
    }

    fn remove(&mut self, id: &ObjectId) {
        self.version += 1;
        let last = self.cluster.remove(id).map(|(live, _)| Box::new(Live { version: self.version, ..live }));
        self.news.extend(last.map(|last| (id.kind().clone(), KindNews::Deleted(id.clone(), last))));
    }
}
