//! Whether the daemon grows under steady change. Names are never used twice, so that whatever it keeps
//! by name and forgets to drop shows.

use std::collections::{BTreeMap, VecDeque};
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::contenders::{Cluster, Running};
use crate::report::{Report, Unit};
use crate::support::{Sandbox, eventually};
use crate::workload::config_map;

const STACKS: usize = 200;
const STAGES: u32 = 6;

struct Churn<'a> {
    sandbox: &'a Sandbox,
    random: fastrand::Rng,
    /// One ConfigMap a stack, oldest first.
    stacks: VecDeque<(String, Value)>,
    steps: usize,
}

pub fn run(report: &Report, duration: Duration, seed: u64) {
    let cluster = Cluster::start();
    let sandbox = cluster.sandbox();
    sandbox.configure(json!({"prune": {"delay": "1s"}}));
    let mut churn = Churn {
        sandbox: &sandbox,
        random: fastrand::Rng::with_seed(seed),
        stacks: VecDeque::new(),
        steps: 0,
    };
    for _ in 0..STACKS {
        churn.add();
    }
    let (running, _) = Running::converged(&sandbox);
    let process = running.process();
    for stage in 1..=STAGES {
        let start = Instant::now();
        while start.elapsed() < duration / STAGES {
            churn.step();
            sleep(Duration::from_millis(50));
        }
        churn.verify();
        let elapsed = Duration::from_secs((duration * stage / STAGES).as_secs());
        let case = report.case(&format!("after {}", humantime::format_duration(elapsed)));
        case.add(
            "churn: changes made",
            "trueup",
            Unit::Count,
            (churn.steps - STACKS) as f64,
        );
        case.add(
            "churn: resident memory",
            "trueup",
            Unit::Bytes,
            process.resident_bytes(),
        );
        case.add(
            "churn: open files",
            "trueup",
            Unit::Count,
            process.open_files(),
        );
        case.add("churn: threads", "trueup", Unit::Count, process.threads());
    }
}

impl Churn<'_> {
    fn add(&mut self) {
        self.steps += 1;
        let name = format!("map-{}", self.steps);
        let object = config_map(self.sandbox, &name, self.steps);
        self.sandbox.write(format!("{name}/map.json"), &object);
        self.stacks.push_back((name, object));
    }

    fn step(&mut self) {
        if self.random.u8(..4) == 0 {
            self.sandbox.remove(self.stacks.pop_front().unwrap().0);
            return self.add();
        }
        self.steps += 1;
        let (name, object) = &mut self.stacks[self.random.usize(..STACKS)];
        let (api, file) = (self.sandbox.api(), format!("{name}/map.json"));
        // The object may be between a deletion and its repair, so a 404 is no failure.
        let path = format!("{}?fieldManager=kubectl-edit", api.path_of(object));
        match self.random.u8(..10) {
            0 => drop(api.send("DELETE", &path, &Value::Null)),
            1..=3 => drop(api.send(
                "PATCH merge",
                &path,
                &json!({"data": {"payload": "drifted"}}),
            )),
            4 => {
                self.sandbox.write(&file, "{ broken");
                self.sandbox.run(&["sync"]).exits(1);
                self.sandbox.write(&file, object);
            }
            _ => {
                *object = config_map(self.sandbox, name, self.steps);
                self.sandbox.write(&file, object);
            }
        }
    }

    /// The namespace comes to hold what the files do, and nothing else.
    fn verify(&self) {
        let content = |object: &Value| {
            (
                object["metadata"]["name"].to_string(),
                object["data"].clone(),
            )
        };
        let wanted: BTreeMap<_, _> = self
            .stacks
            .iter()
            .map(|(_, object)| content(object))
            .collect();
        let live = || {
            self.sandbox
                .api()
                .list("ConfigMap")
                .iter()
                .map(content)
                .collect::<BTreeMap<_, _>>()
        };
        eventually("the cluster equals the files", || live() == wanted);
        self.sandbox.converge();
    }
}
