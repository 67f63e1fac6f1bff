//! Power cuts under load. The judge is a list of what the apiserver acknowledged, and its audit log.
//! `docs/contributing/testing.md` says how to run it long.

use std::collections::BTreeMap;
use std::fs;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::sleep;
use std::time::{Duration, SystemTime};

use fastrand::Rng;
use serde_json::{Value, json};

use super::node::age_snapshot;
use crate::support::objects::*;
use crate::support::*;

const CONFIG_MAPS: &str = "/api/v1/namespaces/default/configmaps";
const SECRETS: &str = "/api/v1/namespaces/default/secrets";

#[test]
#[ignore = "needs root, to mount a loop device"]
fn a_node_comes_back_from_power_cuts_with_what_it_acknowledged() {
    let cuts = setting("TRUEUP_TEST_CUTS", 4);
    let seed = setting("TRUEUP_TEST_SEED", 1);
    let mut site = Site::new(seed);
    let mut in_a_boot = 0;
    for cut in 0..cuts {
        let daemon = site.boot();
        if cut == 0 || site.rng.u8(..4) == 0 {
            // Not a wait: it moves the cut through the boot.
            sleep(Duration::from_millis(site.rng.u64(..3000)));
            site.write_canary();
            site.cut(daemon);
            in_a_boot += 1;
        } else {
            site.judge();
            site.cut_under_load(daemon, cut);
        }
        site.disk.power_on();
        site.count_lost_canary();
    }
    let _daemon = site.boot();
    site.judge();
    site.judge_deletes();
    assert!(
        site.canaries_lost > 0,
        "the disk never lost an unsynced write"
    );
    assert!(!site.acknowledged.is_empty());
    let repairs = site
        .sandbox
        .log()
        .matches("repairing etcd: its database")
        .count();
    println!(
        "seed {seed}: {cuts} cuts, {in_a_boot} in a boot; {} acknowledged writes; {} unsynced files lost; {repairs} repairs",
        site.acknowledged.len(),
        site.canaries_lost
    );
}

/// A create that the apiserver answered with 201.
struct Acknowledged {
    name: String,
    uid: Value,
    data: Value,
}

struct Wanted {
    value: u32,
    uid: Option<Value>,
}

struct Site {
    disk: Disk,
    sandbox: Sandbox,
    rng: Rng,
    acknowledged: Vec<Acknowledged>,
    wanted: BTreeMap<String, Wanted>,
    /// When each name left the files. None comes back, so an earlier delete is a wrong one.
    removed: BTreeMap<String, String>,
    canaries_lost: u32,
}

impl Site {
    fn new(seed: u64) -> Self {
        let sandbox = Sandbox::embedded();
        let plane = json!({"extraArgs": {"etcd": ["--snapshot-count=100"]}});
        sandbox.configure(json!({"prune": {"delay": "100ms"}, "controlPlane": plane}));
        let mut site = Self {
            disk: Disk::new(&sandbox, 4096),
            sandbox,
            rng: Rng::with_seed(seed),
            acknowledged: Vec::new(),
            wanted: BTreeMap::new(),
            removed: BTreeMap::new(),
            canaries_lost: 0,
        };
        for _ in 0..20 {
            site.add();
        }
        site.save();
        site
    }

    fn boot(&mut self) -> Daemon {
        if self.rng.bool() {
            age_snapshot(&self.sandbox);
        }
        Daemon::spawn(self.sandbox.command(["run"]), &self.sandbox.log_file)
    }

    fn cut(&self, daemon: Daemon) {
        self.disk.cut_power();
        daemon.kill();
    }

    fn write_canary(&self) {
        fs::write(self.sandbox.state_dir.join("canary"), "never synced").unwrap();
    }

    fn count_lost_canary(&mut self) {
        let canary = self.sandbox.state_dir.join("canary");
        if fs::read(&canary).unwrap_or_default() != b"never synced" {
            self.canaries_lost += 1;
        }
        let _ = fs::remove_file(canary);
    }

    fn cut_under_load(&mut self, daemon: Daemon, round: u64) {
        let api = self.sandbox.api();
        let answered = Mutex::new(Vec::new());
        let is_cut = AtomicBool::new(false);
        std::thread::scope(|scope| {
            for (kind, collection) in [("ConfigMap", CONFIG_MAPS), ("Secret", SECRETS)] {
                let (api, answered, is_cut) = (&api, &answered, &is_cut);
                scope.spawn(move || {
                    // Bounded, so that a panic of the test ends it too.
                    for index in (0..5000).take_while(|_| !is_cut.load(Ordering::Relaxed)) {
                        let name = format!("{}-{round}-{index}", kind.to_lowercase());
                        let data = json!({"value": format!("{index:08}")});
                        let answer = api.send(
                            "POST",
                            collection,
                            &object("v1", kind, &name).with("/data", data.clone()),
                        );
                        if answer.code == 201 {
                            let uid = answer.body["metadata"]["uid"].clone();
                            answered
                                .lock()
                                .unwrap()
                                .push(Acknowledged { name, uid, data });
                        }
                    }
                });
            }
            eventually("writes are answered", || answered.lock().unwrap().len() > 2);
            for _ in 0..self.rng.usize(1..6) {
                self.edit_files();
                // Not a wait: it moves the cut through the work on the edit.
                sleep(Duration::from_millis(self.rng.u64(..250)));
            }
            self.write_canary();
            // An answer that comes from here on may be one that a real cut would have prevented.
            let before_the_cut = std::mem::take(&mut *answered.lock().unwrap());
            self.cut(daemon);
            is_cut.store(true, Ordering::Relaxed);
            self.acknowledged.extend(before_the_cut);
        });
    }

    fn add(&mut self) {
        let name = format!("wanted-{}", self.wanted.len() + self.removed.len());
        self.wanted.insert(
            name,
            Wanted {
                value: 0,
                uid: None,
            },
        );
    }

    fn edit_files(&mut self) {
        let name = self.rng.choice(self.wanted.keys()).unwrap().clone();
        if self.rng.bool() {
            self.wanted.get_mut(&name).unwrap().value += 1;
        } else {
            self.add();
            self.wanted.remove(&name);
            self.removed.insert(
                name,
                humantime::format_rfc3339_micros(SystemTime::now()).to_string(),
            );
        }
        self.save();
    }

    fn save(&self) {
        let manifests = self
            .wanted
            .iter()
            .map(|(name, wanted)| config_map(name, &wanted.value.to_string()));
        self.sandbox.declare("app.yaml", manifests);
    }

    /// Waits, without prodding the daemon, until the cluster holds what the files want.
    fn judge(&mut self) {
        let live = eventually("the node comes back unaided", || {
            let live = self.sandbox.objects_in([CONFIG_MAPS, SECRETS])?;
            let holds = |name: &String, wanted: &Wanted| {
                live.get(name)
                    .is_some_and(|found| found["data"]["value"] == json!(wanted.value.to_string()))
            };
            match self
                .wanted
                .iter()
                .find(|(name, wanted)| !holds(name, wanted))
            {
                Some((name, _)) => Err(format!("{name} is not as its file says")),
                None => Ok(live),
            }
        });
        for Acknowledged { name, uid, data } in &self.acknowledged {
            let found = live
                .get(name)
                .unwrap_or_else(|| panic!("{name} was acknowledged, and is lost"));
            assert_eq!(
                (&found["metadata"]["uid"], &found["data"]),
                (uid, data),
                "{name}"
            );
        }
        // This also catches a delete whose line a killed apiserver did not log.
        for (name, wanted) in &mut self.wanted {
            let uid = &live[name]["metadata"]["uid"];
            assert_eq!(
                wanted.uid.get_or_insert_with(|| uid.clone()),
                uid,
                "{name} was replaced"
            );
        }
    }

    fn judge_deletes(&self) {
        let audit = self.sandbox.audit();
        assert!(
            !audit.writes().is_empty(),
            "the audit log shows the daemon's writes"
        );
        for delete in audit.deletes() {
            assert!(
                self.removed
                    .get(&delete.name)
                    .is_some_and(|since| *since <= delete.time),
                "{delete:?}"
            );
        }
    }
}
