//! Kills any process of a small node while its files change. `TRUEUP_TEST_KILLS` and `TRUEUP_TEST_SEED` set the run.

use std::collections::{BTreeMap, BTreeSet};
use std::thread::sleep;
use std::time::{Duration, Instant};

use fastrand::Rng;
use serde_json::json;

use super::processes::{await_every_process, containers, kill};
use super::{await_page, database, declare, service, web_server, workload};
use crate::support::objects::config_map;
use crate::support::{TestHost, eventually, setting};

const KILLS_A_HOST: u64 = 25;
const DATABASE: &str = "http://10.213.0.1:5432";
const WEB: &str = "http://10.213.0.1:8000";

#[test]
#[ignore = "needs root, and containerd and the other packages of .ci/run"]
fn whatever_is_killed_each_edit_reaches_its_pod_and_other_pods_run_on() {
    let (kills, seed) = (
        setting("TRUEUP_TEST_KILLS", 4),
        setting("TRUEUP_TEST_SEED", 1),
    );
    let mut rng = Rng::with_seed(seed);
    let mut recoveries = Vec::new();
    while (recoveries.len() as u64) < kills {
        let mut node = Node::boot();
        let untouched = node.await_only_the_database();
        for _ in 0..KILLS_A_HOST.min(kills - recoveries.len() as u64) {
            recoveries.push(node.round(&mut rng));
            assert!(containers(&node.host).is_superset(&untouched));
            await_page(&node.host, DATABASE, "started");
        }
    }
    recoveries.sort();
    let (median, longest) = (
        recoveries[recoveries.len() / 2],
        recoveries[recoveries.len() - 1],
    );
    println!(
        "{kills} kills, seed {seed}; equal again after {median:.1?}, and {longest:.1?} at worst"
    );
}

struct Node {
    host: TestHost,
    edition: usize,
    /// The uids of the ConfigMaps that the files declare.
    uids: BTreeMap<String, String>,
}

impl Node {
    fn boot() -> Self {
        let host = TestHost::boot();
        host.sandbox
            .configure(json!({"controlPlane": {"footprint": "small"}}));
        declare(
            &host,
            "db",
            &[database(), service("db", "db", "LoadBalancer", 5432)],
        );
        host.start();
        Self {
            host,
            edition: 0,
            uids: BTreeMap::new(),
        }
    }

    fn await_only_the_database(&self) -> BTreeSet<String> {
        await_page(&self.host, DATABASE, "started");
        let running = containers(&self.host);
        assert_eq!(running.len(), 2, "one pod, with its pause container");
        running
    }

    /// Returns the time from the kill until all is as the files say.
    fn round(&mut self, rng: &mut Rng) -> Duration {
        self.edition += 1;
        let page = format!("e{}", self.edition);
        let web = workload("Deployment", "web", web_server(&page));
        declare(
            &self.host,
            "web",
            &[web, service("web", "web", "LoadBalancer", 8000)],
        );
        // One comes, one goes, and the rest change.
        let names: Vec<_> = (self.edition..self.edition + 6)
            .map(|index| format!("m{index}"))
            .collect();
        let maps = names.iter().map(|name| config_map(name, &page));
        self.host.sandbox.declare("maps.yaml", maps);

        // Not a wait: it moves the kill through the steps of the rollout.
        sleep(Duration::from_millis(rng.u64(..40).pow(2)));
        let process = TestHost::PROCESSES[rng.usize(..TestHost::PROCESSES.len())];
        kill(&self.host, process);
        let killed = Instant::now();
        await_every_process(&self.host, &format!("{process} was killed"));
        await_page(&self.host, WEB, &page);

        let api = self.host.sandbox.api();
        for name in names {
            api.await_value(&name, &page);
            let uid = api.uid(&format!("ConfigMap/{name}"));
            let first = self.uids.entry(name).or_insert(uid.clone());
            assert_eq!(*first, uid, "it was deleted when {process} was killed");
        }
        let removed = format!("ConfigMap/m{}", self.edition - 1);
        eventually(&format!("{removed} is pruned"), || !api.exists(&removed));
        killed.elapsed()
    }
}
