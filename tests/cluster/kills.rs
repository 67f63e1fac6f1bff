//! The fault test: random changes, with `kill -9` among them. `docs/contributing/testing.md` says how to run it long.

use std::collections::{BTreeMap, BTreeSet};
use std::thread::sleep;
use std::time::{Duration, Instant, SystemTime};

use fastrand::Rng;
use serde_json::{Value, json};

use crate::support::objects::*;
use crate::support::{Api, Daemon, Sandbox, Signal, eventually, setting};

const VICTIMS: [&str; 3] = ["trueup", "kube-apiserver", "etcd"];
/// The number of kills after which a new node boots for the first time.
const KILLS_A_NODE: u64 = 30;
const FILES: [&str; 5] = [
    "a.yaml",
    "b.yaml",
    "c/one.yaml",
    "c/deep/two.yaml",
    "d/three.yaml",
];
/// API version, kind and collection.
const KINDS: [(&str, &str, &str); 4] = [
    ("v1", "ConfigMap", "/api/v1/namespaces/site/configmaps"),
    ("v1", "Secret", "/api/v1/namespaces/site/secrets"),
    (
        "rbac.authorization.k8s.io/v1",
        "Role",
        "/apis/rbac.authorization.k8s.io/v1/namespaces/site/roles",
    ),
    (
        "site.example.test/v1",
        "Widget",
        "/apis/site.example.test/v1/namespaces/site/widgets",
    ),
];

#[test]
fn whatever_is_killed_the_cluster_ends_equal_to_the_files_and_nothing_wanted_is_deleted() {
    let (kills, seed) = (
        setting("TRUEUP_TEST_KILLS", 6),
        setting("TRUEUP_TEST_SEED", 1),
    );
    println!("{kills} kills, seed {seed}");
    let (mut rng, mut tally) = (Rng::with_seed(seed), Tally::default());
    while tally.total() < kills {
        let last = kills.min(tally.total() + KILLS_A_NODE);
        let mut node = Node::boot(rng.fork(), &mut tally);
        while node.tally.total() < last {
            node.round(last);
        }
        node.check_deletes();
    }
    tally.recoveries.sort();
    let Tally {
        kills,
        first_boot,
        changes,
        deletes,
        recoveries,
    } = &tally;
    println!(
        "kills {kills:?}, {first_boot} of them in a first boot; {changes} changes; {deletes} rightful deletes"
    );
    let (median, longest) = (
        recoveries[recoveries.len() / 2],
        recoveries[recoveries.len() - 1],
    );
    println!(
        "{} rounds, equal again after {median:.1?} (median), {longest:.1?} (longest)",
        recoveries.len()
    );
}

#[derive(Default)]
struct Tally {
    kills: BTreeMap<&'static str, u64>,
    first_boot: u64,
    changes: u64,
    deletes: usize,
    recoveries: Vec<Duration>,
}

impl Tally {
    fn total(&self) -> u64 {
        self.kills.values().sum()
    }
}

struct Wanted {
    kind: usize,
    file: usize,
    /// Kept in a label, which every kind has.
    value: u32,
    /// The uid as last seen, unless the test has deleted the object since.
    uid: Option<Value>,
}

struct Node<'a> {
    daemon: Option<Daemon>,
    sandbox: Sandbox,
    rng: Rng,
    tally: &'a mut Tally,
    wanted: BTreeMap<String, Wanted>,
    /// When each name left the files. None comes back, so an earlier delete is a wrong one.
    removed: BTreeMap<String, String>,
    /// The objects that have lost our label. Such an object is nobody's, so these stay in the files until they are
    /// repaired.
    unlabelled: BTreeSet<String>,
    victims: Vec<&'static str>,
}

impl<'a> Node<'a> {
    fn boot(rng: Rng, tally: &'a mut Tally) -> Self {
        let sandbox = Sandbox::embedded();
        sandbox.configure(json!({"prune": {"delay": "100ms"}}));
        sandbox.declare(
            "base.yaml",
            [namespace("site"), Widgets::of("site").definition(&["v1"])],
        );
        let (wanted, removed, unlabelled, victims) = Default::default();
        let mut node = Self {
            daemon: None,
            sandbox,
            rng,
            tally,
            wanted,
            removed,
            unlabelled,
            victims,
        };
        for _ in 0..20 {
            node.add();
        }
        node.start();
        // While keys are made, while etcd makes its log, and while the apiserver fills it.
        for (victim, longest) in [(Some("trueup"), 150), (None, 1000), (None, 3000)] {
            // Not a wait: it picks the moment of the kill.
            sleep(Duration::from_millis(node.rng.u64(..longest)));
            node.kill(victim);
            node.tally.first_boot += 1;
        }
        node.recover();
        node
    }

    fn round(&mut self, last_kill: u64) {
        let api = self.sandbox.api();
        let steps = self.rng.usize(3..8);
        let fatal = self.rng.usize(1..steps);
        for step in 0..steps {
            if step == fatal {
                self.kill(None);
            }
            // Drift needs a server to answer.
            match self.rng.u8(..if step < fatal { 7 } else { 4 }) {
                0 => self.edit(),
                1 => self.relocate(),
                2 | 3 if self.wanted.len() < self.rng.usize(15..25) => self.add(),
                2 | 3 => self.remove(),
                _ => self.drift(&api),
            }
            self.tally.changes += 1;
            // Not a wait: it moves the next step through the work on this one.
            sleep(Duration::from_millis(self.rng.u64(..40)));
        }
        if self.tally.total() < last_kill && self.rng.bool() {
            // Not a wait: it moves a second kill through the recovery.
            sleep(Duration::from_millis(self.rng.u64(..1500)));
            self.kill(None);
        }
        self.recover();
    }

    fn start(&mut self) {
        self.daemon.get_or_insert_with(|| {
            Daemon::spawn(self.sandbox.command(["run"]), &self.sandbox.log_file)
        });
    }

    /// Kills a process. Unless one is named, the victims take turns in a random order.
    fn kill(&mut self, victim: Option<&'static str>) {
        if self.victims.is_empty() {
            self.victims = VICTIMS.into();
            self.rng.shuffle(&mut self.victims);
        }
        let victim = victim.or_else(|| self.victims.pop()).unwrap();
        self.start();
        let mut daemon = self.daemon.take().unwrap();
        assert!(daemon.is_running(), "the daemon ended by itself");
        if victim == "trueup" {
            daemon.kill();
        } else {
            daemon.signal_child(victim, Signal::KILL);
            self.daemon = Some(daemon);
        }
        *self.tally.kills.entry(victim).or_default() += 1;
    }

    fn pick(&mut self) -> String {
        self.rng.choice(self.wanted.keys()).unwrap().clone()
    }

    fn save(&self, file: usize) {
        let manifest = |(name, wanted): (&String, &Wanted)| {
            let (api_version, kind, _) = KINDS[wanted.kind];
            let object = object(api_version, kind, name).with("/metadata/namespace", "site");
            object.with("/metadata/labels/value", wanted.value.to_string())
        };
        self.sandbox.declare(
            FILES[file],
            self.wanted
                .iter()
                .filter(|(_, it)| it.file == file)
                .map(manifest),
        );
    }

    fn add(&mut self) {
        let (kind, file) = (self.rng.usize(..KINDS.len()), self.rng.usize(..FILES.len()));
        let name = format!("o{}", self.wanted.len() + self.removed.len());
        self.wanted.insert(
            name,
            Wanted {
                kind,
                file,
                value: 0,
                uid: None,
            },
        );
        self.save(file);
    }

    fn edit(&mut self) {
        let name = self.pick();
        self.wanted.get_mut(&name).unwrap().value += 1;
        self.save(self.wanted[&name].file);
    }

    fn relocate(&mut self) {
        let (name, to) = (self.pick(), self.rng.usize(..FILES.len()));
        let from = std::mem::replace(&mut self.wanted.get_mut(&name).unwrap().file, to);
        self.save(to);
        self.save(from);
    }

    fn remove(&mut self) {
        let name = self.pick();
        if !self.unlabelled.contains(&name) {
            let file = self.wanted.remove(&name).unwrap().file;
            self.removed.insert(
                name,
                humantime::format_rfc3339_micros(SystemTime::now()).to_string(),
            );
            self.save(file);
        }
    }

    /// The object may not be there yet, so the answer does not matter.
    fn drift(&mut self, api: &Api) {
        let name = self.pick();
        let wanted = self.wanted.get_mut(&name).unwrap();
        let path = format!("{}/{name}", KINDS[wanted.kind].2);
        let relabel = |labels| {
            api.send(
                "PATCH merge",
                &path,
                &json!({"metadata": {"labels": labels}}),
            )
        };
        match self.rng.u8(..3) {
            0 => drop(relabel(json!({"value": "drifted"}))),
            1 => {
                relabel(json!({"trueup/owner": null}));
                self.unlabelled.insert(name);
            }
            _ => {
                api.send("DELETE", &path, &Value::Null);
                wanted.uid = None;
            }
        }
    }

    /// Waits, without prodding the daemon, until the cluster is equal to the files.
    fn recover(&mut self) {
        self.start();
        let start = Instant::now();
        let live = eventually("the cluster is equal to the files", || {
            assert!(
                self.daemon.as_mut().unwrap().is_running(),
                "the daemon ended by itself"
            );
            self.compare()
        });
        self.sandbox
            .status_when("the status agrees", |status| status["converged"] == true);
        self.tally.recoveries.push(start.elapsed());
        self.unlabelled.clear();
        // This also catches a delete whose line a killed apiserver did not log.
        for (name, wanted) in &mut self.wanted {
            let uid = &live[name]["uid"];
            assert!(
                wanted
                    .uid
                    .replace(uid.clone())
                    .is_none_or(|earlier| earlier == *uid),
                "{name} was replaced"
            );
        }
    }

    /// The metadata of each live object, if they are just the wanted ones.
    fn compare(&self) -> Result<BTreeMap<String, Value>, String> {
        let objects = self
            .sandbox
            .objects_in(KINDS.map(|(_, _, collection)| collection))?;
        let live: BTreeMap<_, _> = objects
            .into_iter()
            .map(|(name, object)| (name, object["metadata"].clone()))
            .collect();
        if let Some(name) = live.keys().find(|name| !self.wanted.contains_key(*name)) {
            return Err(format!("{name} is not wanted"));
        }
        for (name, wanted) in &self.wanted {
            let metadata = live.get(name).ok_or(format!("{name} is missing"))?;
            let labels =
                json!({"value": wanted.value.to_string(), "trueup/owner": self.sandbox.name});
            let source = json!(self.sandbox.manifests.join(FILES[wanted.file]));
            if metadata["labels"] != labels || metadata["annotations"]["trueup/source"] != source {
                return Err(format!("{name} differs: {metadata}"));
            }
        }
        Ok(live)
    }

    fn check_deletes(&mut self) {
        let audit = self.sandbox.audit();
        assert!(!audit.writes().is_empty(), "the audit log shows our writes");
        for delete in audit.deletes() {
            assert!(
                self.removed
                    .get(&delete.name)
                    .is_some_and(|since| *since <= delete.time),
                "{delete:?}"
            );
            self.tally.deletes += usize::from(delete.code < 300);
        }
    }
}
