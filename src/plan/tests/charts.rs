//! A chart with hooks is installed and upgraded, while its Jobs fail and the daemon comes and goes.
//!
//! The judge knows only which Jobs were created and how they ended. It makes three claims:
//!
//! 1. No object is written before the pre hooks of its version have succeeded.
//! 2. No hook runs twice for one version, unless a person has deleted its Job.
//! 3. Nothing follows a hook whose success the daemon cannot have seen.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use serde_json::json;

use super::judged::seeds;
use super::stories::{manifest, release};
use super::world::{Audited, Files, World, id_of};
use crate::object::{Checksum, Object, ObjectId};
use crate::plan::health::Health;
use crate::stack::{Chart, Hook, NextRevision, Release};

/// The Jobs, in the order in which they run. The ordinary object comes after the first `PRE_HOOKS` of them.
const HOOKS: [&str; 3] = ["migrate", "seed", "notify"];
const PRE_HOOKS: usize = 2;
const DELETE_POLICIES: [&str; 4] = [
    "before-hook-creation",
    "before-hook-creation,hook-failed",
    "hook-succeeded",
    "hook-succeeded,hook-failed",
];

/// One version of the chart's values, and a place in `HOOKS`.
type Slot = (u64, usize);

#[derive(Default)]
struct Judge {
    /// The hooks that have had their run.
    ran: BTreeSet<Slot>,
    succeeded: BTreeSet<Slot>,
    /// The successes that came and went while the daemon was down.
    unseen: BTreeSet<Slot>,
}

struct Story {
    seed: u64,
    world: World,
    rng: Rng,
    judge: Judge,
    version: u64,
    /// Each hook's delete policy, and whether its Job deletes itself.
    traits: [(&'static str, bool); 3],
    /// The Job that was last created under each name, with its uid.
    jobs: BTreeMap<ObjectId, (Slot, Box<str>)>,
}

impl Story {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(!seed);
        let mut story = Self {
            seed,
            world: World::new(seed),
            judge: Judge::default(),
            version: 0,
            traits: HOOKS.map(|_| (DELETE_POLICIES[rng.usize(..4)], rng.bool())),
            jobs: BTreeMap::new(),
            rng,
        };
        story.edit();
        story
    }

    fn chart(&self) -> Chart {
        Chart {
            inputs: Checksum::of(self.version.to_string()),
            ..release("a").chart
        }
    }

    fn edit(&mut self) {
        self.version += 1;
        let files = Files {
            unrendered: Some(self.chart()),
            ..Files::default()
        };
        self.world.files.insert("a".into(), files);
        self.world.announce_changes();
    }

    fn hook(&self, place: usize) -> Arc<Object> {
        let (policy, deletes_itself) = self.traits[place];
        let when = if place < PRE_HOOKS { "pre" } else { "post" };
        let annotations = json!({
            "helm.sh/hook": format!("{when}-install,{when}-upgrade"),
            "helm.sh/hook-delete-policy": policy,
        });
        let mut spec = json!({"version": self.version});
        if deletes_itself {
            spec["ttlSecondsAfterFinished"] = 0.into();
        }
        manifest("a", "Job", HOOKS[place], annotations, spec)
    }

    /// Answers the planner's orders, as `render` does.
    fn render(&mut self) {
        for order in std::mem::take(&mut self.world.orders) {
            let chart = self.chart();
            let Some(ordered) = order.release.filter(|it| it.inputs == chart.inputs) else {
                continue;
            };
            let mut objects: Vec<_> = (0..HOOKS.len()).map(|place| self.hook(place)).collect();
            let release = Release {
                chart,
                revision: match ordered.revision {
                    NextRevision::Known(revision) => revision,
                    NextRevision::AfterHelm | NextRevision::AfterLastRender => 1,
                },
                order: Some(order.serial),
                hooks: objects.iter().filter_map(Hook::of).collect(),
                ..release("a")
            };
            let spec = json!({"version": self.version});
            objects.push(manifest("a", "ConfigMap", "app", json!({}), spec));
            let files = Files {
                objects,
                release: Some(Arc::new(release)),
                ..Files::default()
            };
            self.world.files.insert("a".into(), files);
            self.world.announce_changes();
        }
    }

    /// Takes at most this many turns of the loop. Returns whether the planner came to rest.
    fn run(&mut self, turns: usize) -> bool {
        (0..turns).any(|_| {
            let is_busy = self.world.step();
            for request in std::mem::take(&mut self.world.audit) {
                if let Audited::Wrote { object, .. } = request {
                    self.judge_write(&object);
                }
            }
            self.render();
            !is_busy
        })
    }

    fn judge_write(&mut self, object: &Object) {
        let (seed, id) = (self.seed, id_of(object));
        let version = object.to_value(&id)["spec"]["version"].as_u64().unwrap();
        let Some(place) = HOOKS.iter().position(|name| *name == id.name()) else {
            let is_in_turn =
                (0..PRE_HOOKS).all(|pre| self.judge.succeeded.contains(&(version, pre)));
            assert!(
                is_in_turn,
                "seed {seed}: an object came before its pre hooks"
            );
            return self.assert_seen(version, PRE_HOOKS);
        };
        let job = ((version, place), self.world.cluster[&id].0.uid.clone());
        if self.jobs.insert(id.clone(), job.clone()) != Some(job) {
            let is_first_run = self.judge.ran.insert((version, place));
            assert!(is_first_run, "seed {seed}: {id} ran twice in one attempt");
        }
        self.assert_seen(version, place);
    }

    /// Asserts that the daemon can have seen the first `count` hooks of this version succeed.
    fn assert_seen(&self, version: u64, count: usize) {
        for (place, name) in HOOKS.iter().enumerate().take(count) {
            let slot = (version, place);
            let was_seen =
                self.judge.succeeded.contains(&slot) && !self.judge.unseen.contains(&slot);
            assert!(
                was_seen,
                "seed {}: the success of {name} was not seen",
                self.seed
            );
        }
    }

    /// One of the live Jobs whose health is as wanted.
    fn pick(&mut self, is_wanted: impl Fn(&Health) -> bool) -> Option<(ObjectId, Slot)> {
        let jobs = self.jobs.iter().filter(|(id, _)| {
            let live = self.world.cluster.get(*id);
            live.is_some_and(|(live, _)| live.health.as_ref().is_some_and(&is_wanted))
        });
        let jobs: Vec<_> = jobs.map(|(id, (slot, _))| (id.clone(), *slot)).collect();
        self.rng.choice(jobs)
    }

    /// Ends a running Job. Returns its slot if it has deleted itself.
    fn end_a_job(&mut self, succeeds: bool) -> Option<Slot> {
        let (id, slot) = self.pick(|health| !health.is_final())?;
        if succeeds {
            self.judge.succeeded.insert(slot);
            self.world.report(&id, Health::Ready);
        } else {
            self.world.report(&id, Health::Failed("it failed".into()));
        }
        let (_, deletes_itself) = self.traits[slot.1];
        deletes_itself.then(|| {
            self.world.drift(&id, true);
            slot
        })
    }

    fn disturb(&mut self) {
        let succeeds = self.rng.u8(..5) > 0;
        match self.rng.u8(..16) {
            0..=7 => {
                self.end_a_job(succeeds);
            }
            8 => self.edit(),
            9 => {
                if let Some((id, slot)) = self.pick(|health| *health != Health::Ready) {
                    self.judge.ran.remove(&slot);
                    self.world.drift(&id, true);
                }
            }
            10 => self.world.restart(self.rng.bool()),
            11 | 12 => {
                let gone = self.end_a_job(succeeds);
                self.judge.unseen.extend(gone);
                self.world.crash();
            }
            13 => self.world.flakiness = [0, 30][self.rng.usize(..2)],
            _ => self.world.pass(Duration::from_secs(self.rng.u64(..40))),
        }
    }

    fn play(&mut self) {
        for _ in 0..60 {
            // Not always to the end, so that the next event meets requests under way.
            let turns = self.rng.usize(..16);
            self.run(turns);
            self.disturb();
        }
        // Whatever went wrong, one more edit goes through all its hooks.
        self.world.flakiness = 0;
        self.edit();
        for _ in 0..12 {
            assert!(self.run(20_000), "the planner never comes to rest");
            self.end_a_job(true);
            self.world.pass(Duration::from_secs(700));
        }
        self.assert_seen(self.version, HOOKS.len());
        let status = self.world.planner.status();
        assert!(status.converged, "seed {}: {status:#?}", self.seed);
    }
}

#[test]
fn any_history_of_a_chart_runs_each_hook_once_and_in_its_turn() {
    let mut unseen = 0;
    for seed in seeds() {
        let mut story = Story::new(seed);
        story.play();
        unseen += story.judge.unseen.len();
    }
    assert!(
        unseen >= seeds().count() / 10,
        "only {unseen} successes went unseen"
    );
}
