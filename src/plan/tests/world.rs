//! Files, a store and a cluster as plain data, for driving the planner through any order of events.
//! How a real apiserver behaves is tested elsewhere, against one.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use fastrand::Rng;

use crate::diagnostic::Diagnostic;
use crate::object::*;
use crate::plan::health::Health;
use crate::plan::*;
use crate::stack::*;
use crate::status::Now;

pub const DIRECTORY: &str = "/manifests";
pub const DIRECTORIES: [&str; 2] = [DIRECTORY, "/site"];

#[derive(Clone, Default)]
pub struct Files {
    pub objects: Vec<Arc<Object>>,
    pub broken: bool,
    pub mask: bool,
    pub depends_on: Vec<StackName>,
    pub rollback: bool,
    /// Set if the objects are a chart's output.
    pub release: Option<Arc<Release>>,
    /// Set for a chart that waits for the planner's order.
    pub unrendered: Option<Chart>,
}

impl PartialEq for Files {
    fn eq(&self, other: &Self) -> bool {
        let addresses = |files: &Self| files.objects.iter().map(Arc::as_ptr).collect::<Vec<_>>();
        addresses(self) == addresses(other)
            && (self.broken, self.mask, self.rollback) == (other.broken, other.mask, other.rollback)
            && self.depends_on == other.depends_on
            && self.unrendered == other.unrendered
    }
}

/// A request that changed the cluster.
#[derive(Debug)]
pub enum Audited {
    Wrote { object: Arc<Object>, adopted: bool },
    Deleted(ObjectId),
}

enum Event {
    Kind(GroupKind, KindEvent),
    Pods,
    Dependents(Instant, Vec<Dependent>),
}

pub struct World {
    pub planner: Planner,
    /// The lower directory.
    pub files: BTreeMap<StackName, Files>,
    pub upper: BTreeMap<StackName, Files>,
    pub absent: [bool; 2],
    /// The directories are the paths of one source.
    pub is_source: bool,
    /// Each live object of ours, with the checksum of its content; a drifted one has none.
    pub cluster: BTreeMap<ObjectId, (Live, Option<Checksum>)>,
    /// What a first list of pods shows.
    pub pods: Vec<PodReport>,
    /// Each owner, with an object of ours that it owns, or `None` for a claim that a controller made.
    pub owned: BTreeSet<(ObjectId, Option<ObjectId>)>,
    pub audit: Vec<Audited>,
    /// The orders to render that nobody has answered yet.
    pub orders: Vec<RenderOrder>,
    pub deleted: Vec<ObjectId>,
    pub writes: usize,
    /// The share of requests that fail, in percent.
    pub flakiness: u8,
    /// The search for dependents fails.
    pub hides_dependents: bool,
    /// The record as the cluster has it.
    confirmed: Record,
    rng: Rng,
    options: Options,
    now: Now,
    /// Both directories as the planner last heard of them.
    announced: [BTreeMap<StackName, Files>; 2],
    version: u64,
    /// Objects that someone else made, which no watch of ours shows.
    foreign: BTreeSet<ObjectId>,
    used_by_pods: BTreeSet<ObjectId>,
    unlistable: Option<GroupKind>,
    watched: BTreeSet<GroupKind>,
    watches_pods: bool,
    standby: bool,
    rival: bool,
    stored: HashMap<(StackName, u32), Arc<Revision>>,
    heads: HashMap<StackName, RevisionHead>,
    events: VecDeque<Event>,
    replies: Vec<(Action, Outcome)>,
}

pub fn id_of(object: &Object) -> ObjectId {
    Scopes::default().identify(object)
}

impl World {
    pub fn new(seed: u64) -> Self {
        let now = Now::read();
        let prune = PruneOptions {
            enabled: true,
            delay: Duration::from_secs(30),
            ..PruneOptions::default()
        };
        let options = Options {
            prune,
            ..Options::default()
        };
        let mut world = Self {
            planner: Planner::new(options.clone(), Memory::default(), now),
            files: BTreeMap::new(),
            upper: BTreeMap::new(),
            absent: [false; 2],
            is_source: false,
            cluster: BTreeMap::new(),
            pods: Vec::new(),
            owned: BTreeSet::new(),
            audit: Vec::new(),
            orders: Vec::new(),
            deleted: Vec::new(),
            writes: 0,
            flakiness: 0,
            hides_dependents: false,
            confirmed: Record::default(),
            rng: Rng::with_seed(seed),
            options,
            now,
            announced: Default::default(),
            version: 1,
            foreign: BTreeSet::new(),
            used_by_pods: BTreeSet::new(),
            unlistable: None,
            watched: BTreeSet::new(),
            watches_pods: false,
            standby: false,
            rival: false,
            stored: HashMap::new(),
            heads: HashMap::new(),
            events: VecDeque::new(),
            replies: Vec::new(),
        };
        world.restart(false);
        world
    }

    /// A new daemon. Without `state`, only the cluster's record is left of the old one.
    pub fn restart(&mut self, state: bool) {
        self.start_from(self.planner.record().clone(), state);
    }

    /// As a restart, but what the planner has not been told is stored is lost.
    pub fn crash(&mut self) {
        self.start_from(self.confirmed.clone(), false);
    }

    fn start_from(&mut self, record: Record, state: bool) {
        let mut memory = Memory::default();
        if state {
            let baselines = self.planner.encode_baselines();
            memory.baselines = baselines
                .as_chunks()
                .0
                .iter()
                .map(Baseline::decode)
                .collect();
            memory.heads = self.heads.clone();
            memory.overrides = self.planner.overrides();
            memory.rejected = self.planner.rejected();
            memory.on_probation = self.planner.on_probation();
            memory.record = record.clone();
        } else {
            self.heads.clear();
        }
        self.planner = Planner::new(self.options.clone(), memory, self.now);
        self.events.clear();
        self.replies.clear();
        self.orders.clear();
        self.watched.clear();
        self.watches_pods = false;
        self.announced = Default::default();
        // The files can be read before or after the apiserver first answers.
        let files_first = self.rng.bool();
        if files_first {
            self.announce_changes();
            self.planner.settle();
        }
        self.planner.take(Input::Record("", Some(&record)));
        self.set_standby(self.standby);
        self.set_rival(self.rival);
        self.planner.take(Input::Autoscaled(Default::default()));
        self.planner.take(Input::Nodes(Ok(Vec::new())));
        self.announce_changes();
    }

    pub fn configure(&mut self, options: Options) {
        self.options = options.clone();
        self.planner.take(Input::Options(Box::new(options)));
    }

    pub fn set_standby(&mut self, standby: bool) {
        self.standby = standby;
        self.planner.take(Input::Access(if standby {
            Access::Read
        } else {
            Access::Write
        }));
    }

    pub fn set_rival(&mut self, rival: bool) {
        self.rival = rival;
        self.planner.take(Input::Peers(if rival {
            Peers::Rival("another daemon has the same name".into())
        } else {
            Peers::Alone
        }));
    }

    pub fn set_unlistable(&mut self, kind: Option<GroupKind>) {
        let earlier = std::mem::replace(&mut self.unlistable, kind.clone());
        for kind in earlier.into_iter().chain(kind) {
            if self.watched.contains(&kind) {
                self.list(kind);
            }
        }
    }

    pub fn set_used_by_pods(&mut self, used: BTreeSet<ObjectId>) {
        self.used_by_pods = used;
        self.events.push_back(Event::Pods);
    }

    pub fn create_by_hand(&mut self, id: ObjectId) {
        if !self.cluster.contains_key(&id) {
            self.foreign.insert(id);
        }
    }

    pub fn own(&mut self, owner: ObjectId, dependent: Option<ObjectId>) {
        if let Some(id) = &dependent {
            let (live, content) = self.cluster[id].clone();
            self.put(
                id,
                Live {
                    has_owner: true,
                    ..live
                },
                content,
            );
        }
        self.owned.insert((owner, dependent));
    }

    /// Someone else applies a CRD of this name, with a schema of their own.
    pub fn replace_schema(&mut self, id: &ObjectId) {
        let Some((live, _)) = self.cluster.get(id).cloned() else {
            return self.create_by_hand(id.clone());
        };
        let live = Live {
            fields: Some(self.version),
            has_our_schema: false,
            ..live
        };
        self.put(id, live, None);
    }

    /// `trueup prune --yes`. A refusal changes nothing.
    pub fn confirm(&mut self, target: Option<&str>) {
        let _ = self.planner.approve(target);
    }

    /// Tells the planner of every stack that differs from what it last heard, in one batch.
    pub fn announce_changes(&mut self) {
        let present = [self.files.clone(), self.upper.clone()];
        let announced = std::mem::replace(&mut self.announced, present.clone());
        let states = (0..2).map(|layer| self.layer(layer));
        let mut updates = vec![SourceUpdate::Layers(Layers::above_builtins(states))];
        let names: BTreeSet<_> = present
            .iter()
            .chain(&announced)
            .flat_map(BTreeMap::keys)
            .collect();
        for name in names {
            let path = |layer: usize| Arc::<str>::from(format!("{}/{name}", DIRECTORIES[layer]));
            let has_changed =
                |layer: &usize| present[*layer].get(name) != announced[*layer].get(name);
            for layer in (0..2)
                .filter(has_changed)
                .filter(|_| self.planner.has_read_files())
            {
                updates.push(SourceUpdate::Activity {
                    path: path(layer),
                    stack: Some(name.clone()),
                });
            }
            let covers = present[1]
                .get(name)
                .is_some_and(|upper| upper.mask || present[0].contains_key(name));
            updates.push(SourceUpdate::Cover {
                name: name.clone(),
                path: covers.then(|| path(1)),
            });
            match visible(&present, name) {
                found if found == visible(&announced, name) => {}
                Some((layer, files)) => {
                    updates.push(SourceUpdate::Stack {
                        name: name.clone(),
                        path: path(layer),
                        reading: read(files),
                        may_adopt: true,
                    });
                }
                None => updates.push(SourceUpdate::Removed(name.clone())),
            }
        }
        self.planner.take(Input::Sources(updates));
    }

    fn layer(&self, layer: usize) -> Layer {
        let has_stacks = [&self.files, &self.upper].map(|stacks| !stacks.is_empty());
        let state = match (self.absent[layer], self.is_source) {
            (true, true) => LayerState::Withdrawn("the source lacks it".into()),
            (true, false) => LayerState::Absent,
            (false, true) if has_stacks.contains(&true) => LayerState::Present,
            (false, false) if has_stacks[layer] => LayerState::Present,
            (false, _) => LayerState::Empty,
        };
        Layer {
            snapshot: self.is_source.then(|| "/".into()),
            ..Layer::directory(DIRECTORIES[layer].into(), state)
        }
    }

    pub fn until_next_timer(&self) -> Option<Duration> {
        Some(
            self.planner
                .next_timer()?
                .saturating_duration_since(self.now.instant),
        )
    }

    pub fn pass(&mut self, span: Duration) {
        self.now = Now {
            instant: self.now.instant + span,
            wall: self.now.wall.after(span),
        };
        self.planner.take(Input::Time(self.now));
    }

    pub fn drift(&mut self, id: &ObjectId, delete: bool) {
        let Some((live, _)) = self.cluster.get(id).cloned() else {
            return;
        };
        if delete {
            self.remove(id);
        } else {
            self.put(
                id,
                Live {
                    fields: Some(self.version),
                    ..live
                },
                None,
            );
        }
    }

    pub fn report(&mut self, id: &ObjectId, health: Health) {
        let (live, content) = self.cluster[id].clone();
        self.put(
            id,
            Live {
                health: Some(health),
                ..live
            },
            content,
        );
    }

    /// One turn of the loop, and one message, at random. Returns whether anything is left to do.
    pub fn step(&mut self) -> bool {
        self.planner.settle();
        self.confirmed = self.planner.record().clone();
        self.planner.take(Input::StoredKinds(&self.confirmed.kinds));
        self.planner
            .take(Input::StoredReleases(&self.confirmed.releases));
        self.planner.take(Input::StoredRuns(&self.confirmed.runs));
        while let Some(action) = self.planner.next_action() {
            let outcome = self.perform(&action);
            self.replies.push((action, outcome));
        }
        let effects = self.planner.take_effects();
        let busy = !(effects.is_empty() && self.events.is_empty() && self.replies.is_empty());
        for effect in effects {
            self.carry_out(effect);
        }
        if !self.replies.is_empty() && self.rng.bool() {
            let (action, outcome) = self
                .replies
                .swap_remove(self.rng.usize(..self.replies.len()));
            self.planner
                .take(Input::Finished(&action, Box::new(outcome)));
            return busy;
        }
        match self.events.pop_front() {
            Some(Event::Kind(kind, event)) => self.planner.take(Input::Kind(kind, event)),
            Some(Event::Dependents(started, _)) if self.hides_dependents => self.planner.take(
                Input::Dependents(started, Err("claims cannot be listed".into())),
            ),
            Some(Event::Dependents(started, found)) => {
                self.planner.take(Input::Dependents(started, Ok(found)))
            }
            Some(Event::Pods) if self.watches_pods => {
                let pod = ObjectId::new(GroupKind::new("", "Pod"), Some("default"), "web");
                let used = self.used_by_pods.iter().map(|id| (id.clone(), pod.clone()));
                self.planner.take(Input::PodUsage(Ok(used.collect())));
            }
            _ => {}
        }
        busy
    }

    pub fn run(&mut self) {
        assert!(
            (0..20_000).any(|_| !self.step()),
            "the planner never comes to rest"
        );
        self.planner.assert_counts();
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
            Effect::Watch(kind, _) => {
                self.watched.insert(kind.clone());
                self.list(kind);
            }
            Effect::Unwatch(kind) => {
                self.watched.remove(&kind);
            }
            Effect::WatchPods(wanted) => {
                self.watches_pods = wanted;
                self.events.push_back(Event::Pods);
            }
            Effect::FindDependents(query) => {
                let found = self.dependents(&query);
                self.events
                    .push_back(Event::Dependents(query.started, found));
            }
            Effect::Follow(Collection::Pods) => self
                .planner
                .take(Input::Pod(PodEvent::Listed(self.pods.clone()))),
            Effect::Render { order, .. } => self.orders.push(order),
            Effect::Rescan(started) => {
                self.announce_changes();
                self.planner.take(Input::Scanned(started));
            }
            Effect::Store {
                stack,
                number,
                revision,
                ..
            } => {
                let earlier = self.heads.get(&stack).filter(|head| head.number < number);
                let healthy = earlier.into_iter().flat_map(|head| head.healthy());
                let head = RevisionHead::new(number, revision.digest(), healthy);
                self.heads.insert(stack.clone(), head);
                self.stored.insert((stack, number), revision);
            }
            Effect::RecordHealthy { stack, number } => {
                let head = self
                    .heads
                    .get_mut(&stack)
                    .filter(|head| head.number == number);
                head.expect("only the newest is recorded").record_healthy();
            }
            Effect::Load { stack, number } => {
                let stored = self.stored.get(&(stack.clone(), number));
                let copy = |object: &Arc<Object>| Arc::new((**object).clone());
                let revision = stored.map(|stored| {
                    Revision::after(
                        None,
                        stored.objects.iter().map(copy).collect(),
                        stored.settings.clone(),
                    )
                });
                self.planner
                    .take(Input::Loaded(stack, number, revision.map(Box::new)));
            }
            _ => {}
        }
    }

    /// As the real search, it finds only claims and what the query names.
    fn dependents(&self, query: &OwnerQuery) -> Vec<Dependent> {
        let claim = ObjectId::new(
            GroupKind::new("", "PersistentVolumeClaim"),
            Some("default"),
            "made",
        );
        let mut found = Vec::new();
        for (owner, owned) in &self.owned {
            let id = owned.as_ref().unwrap_or(&claim);
            let is_searched = is_protected_kind(id.kind())
                || query.applied.iter().any(|(applied, _)| applied == id);
            if is_searched && query.owners.iter().any(|(asked, _)| asked == owner) {
                found.push(Dependent {
                    id: id.clone(),
                    owner: owner.clone(),
                    prune: self.cluster.get(id).and_then(|(live, _)| live.prune),
                });
            }
        }
        found
    }

    fn list(&mut self, kind: GroupKind) {
        self.events
            .retain(|event| !matches!(event, Event::Kind(earlier, _) if *earlier == kind));
        if self.unlistable.as_ref() == Some(&kind) {
            let why = format!("{kind} cannot be listed");
            return self
                .events
                .push_back(Event::Kind(kind, KindEvent::Unavailable(why)));
        }
        let resource = Resource {
            plural: "things".into(),
            version: "v1".into(),
            namespaced: !kind.is_namespace() && !kind.is_crd(),
        };
        let of_kind = self.cluster.iter().filter(|(id, _)| *id.kind() == kind);
        let objects = of_kind
            .map(|(id, (live, _))| (id.clone(), live.clone()))
            .collect();
        let events = [
            KindEvent::Listing(Arc::new(resource)),
            KindEvent::Page {
                objects,
                last: true,
            },
        ];
        self.events
            .extend(events.map(|event| Event::Kind(kind.clone(), event)));
    }

    fn perform(&mut self, action: &Action) -> Outcome {
        let id = &action.id;
        if self.rng.u8(..100) < self.flakiness || self.unlistable.as_ref() == Some(id.kind()) {
            let kinds = [
                FailureKind::Obstacle,
                FailureKind::Outage,
                FailureKind::Throttled(Duration::from_secs(1)),
            ];
            return Outcome::Failed(Failure::new(kinds[self.rng.usize(..kinds.len())], "flaky"));
        }
        match &action.work {
            Work::Delete { uid }
                if self
                    .cluster
                    .get(id)
                    .is_none_or(|(live, _)| live.uid != *uid) =>
            {
                Outcome::Gone
            }
            Work::Delete { .. } => {
                self.deleted.push(id.clone());
                self.audit.push(Audited::Deleted(id.clone()));
                self.remove(id);
                Outcome::Deleted
            }
            Work::Write(write) if write.object.json().contains("invalid") => {
                Outcome::Failed(Failure::new(FailureKind::Invalid, "invalid"))
            }
            Work::Write(Write {
                purpose: Purpose::DryRun(_),
                ..
            }) => Outcome::Valid,
            Work::Write(write)
                if self.foreign.contains(id) && write.adoption == Adoption::Later =>
            {
                Outcome::Failed(Failure::new(
                    FailureKind::TooEarly,
                    "its folder is still changing",
                ))
            }
            Work::Write(write)
                if self.foreign.contains(id) && write.adoption == Adoption::Never =>
            {
                Outcome::Failed(Failure::new(FailureKind::Left, "it is left alone"))
            }
            Work::Write(write) => self.apply(action, write),
        }
    }

    fn apply(&mut self, action: &Action, write: &Write) -> Outcome {
        let (id, object) = (&action.id, &write.object);
        // A new owner moves the version with nothing else to show for it, which rightly gets a dry run.
        let has_owner = self.cluster.get(id).is_some_and(|(live, _)| live.has_owner);
        self.writes += usize::from(!(has_owner && write.purpose == Purpose::Verify));
        let adopting = self.foreign.remove(id);
        self.audit.push(Audited::Wrote {
            object: object.clone(),
            adopted: adopting,
        });
        let applied_hash = AppliedHash::of(&write.checksum, &action.stack, &object.origin.source);
        let new_uid = self.version.to_string().as_str().into();
        let (how, uid, adopted) = match self.cluster.get(id).cloned() {
            Some((live, content))
                if live.applied_hash == applied_hash && content == Some(object.checksum) =>
            {
                return Outcome::Written(Written::Unchanged, Box::new(live));
            }
            Some((live, _)) => (Written::Changed, live.uid, live.adopted),
            None if adopting => (Written::Adopted, new_uid, true),
            None => (Written::Created, new_uid, false),
        };
        let live = Live {
            uid,
            adopted,
            fields: Some(0),
            has_owner: self
                .owned
                .iter()
                .any(|(_, owned)| owned.as_ref() == Some(id)),
            has_our_schema: id.kind().is_crd(),
            is_hook: object.annotations.is_hook,
            health: reports_health(id.kind()).then(|| {
                if id.kind().group().is_empty() || id.kind().is_crd() {
                    Health::Ready
                } else {
                    Health::Progressing("starting".into())
                }
            }),
            checksum: write.checksum.short(),
            applied_hash,
            stack: action.stack.clone(),
            source: object.origin.source.clone(),
            prune: object.annotations.prune,
            wave: object.annotations.wave,
            ..Live::default()
        };
        Outcome::Written(how, Box::new(self.put(id, live, Some(object.checksum))))
    }

    fn put(&mut self, id: &ObjectId, live: Live, content: Option<Checksum>) -> Live {
        self.version += 1;
        let live = Live {
            version: self.version,
            ..live
        };
        self.cluster.insert(id.clone(), (live.clone(), content));
        self.tell(id, KindEvent::Changed(id.clone(), Box::new(live.clone())));
        live
    }

    fn remove(&mut self, id: &ObjectId) {
        self.owned
            .retain(|(owner, owned)| owner != id && owned.as_ref() != Some(id));
        self.version += 1;
        if let Some((live, _)) = self.cluster.remove(id) {
            self.tell(
                id,
                KindEvent::Deleted(
                    id.clone(),
                    Box::new(Live {
                        version: self.version,
                        ..live
                    }),
                ),
            );
        }
    }

    fn tell(&mut self, id: &ObjectId, event: KindEvent) {
        if self.unlistable.as_ref() != Some(id.kind()) {
            self.events.push_back(Event::Kind(id.kind().clone(), event));
        }
    }
}

fn visible<'a>(
    directories: &'a [BTreeMap<StackName, Files>; 2],
    name: &str,
) -> Option<(usize, &'a Files)> {
    let top = [1, 0]
        .into_iter()
        .find_map(|layer| Some((layer, directories[layer].get(name)?)));
    top.filter(|(_, files)| !files.mask)
}

fn read(files: &Files) -> Reading {
    if files.broken {
        return Reading::Failed(vec![Diagnostic::new("broken")]);
    }
    if let Some(chart) = files.unrendered.clone() {
        let depends_on = files.depends_on.clone();
        return Reading::Unrendered(Box::new(Unrendered { chart, depends_on }));
    }
    let settings = StackSettings {
        depends_on: files.depends_on.clone(),
        rollback: files.rollback,
        ..Default::default()
    };
    Reading::Read(Content {
        objects: files.objects.clone(),
        settings,
        release: files.release.clone(),
        ..Default::default()
    })
}
