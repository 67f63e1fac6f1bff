//! The box and all that is around it, as faults get hold of them.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use rustix::process::{Pid, kill_process};
use serde_json::json;

use super::client::Client;
use super::journal::Journal;
use super::neighbours::Neighbours;
use super::office::Office;
use super::units::Unit;
use super::verdicts::{METRICS_PORT, Verdicts};
use crate::support::program_sets::{KUBERNETES, OLDER, OLDEST, PINNED, ProgramSet};
use crate::support::{Hardware, Neighbour, Signal, TestHost, eventually_within};

const HARDWARE: Hardware = Hardware {
    disk_mib: 1024,
    memory_mib: 1536,
    process_ids: 2048,
};
/// As `TimeoutStopSec` of the daemon's unit.
const STOP_LIMIT: Duration = Duration::from_secs(120);

type Ending = Box<dyn FnOnce(&mut Site)>;

pub struct Site {
    pub journal: Journal,
    pub client: Arc<Client>,
    pub verdicts: Arc<Verdicts>,
    pub office: Office,
    pub neighbour: Arc<Neighbour>,
    pub neighbours: Arc<Neighbours>,
    /// The box has it from its next boot on.
    pub host_name: String,
    /// Whether a fault of this burst has hit the box's copy of its config.
    pub lost_config_copy: bool,
    /// No fault has come since the last judgement.
    pub is_sound: bool,
    /// The Leases that the apiserver has acknowledged since etcd's data was last damaged or replaced.
    pub acknowledged_objects: Vec<String>,
    /// The version in force, and how many upgrades were sent.
    pub kubernetes: &'static str,
    pub upgrades: usize,
    with_the_burst: VecDeque<Ending>,
    with_the_judgement: Vec<Ending>,
    daemon: Option<Unit>,
    node: Option<Unit>,
    pub host: TestHost,
}

impl Site {
    /// A new box, on that version of Kubernetes. Neither unit is started.
    pub fn install(seed: u64, kubernetes: &str) -> Self {
        let host = TestHost::boot_with(HARDWARE);
        host.name_daemon_user();
        let mut versions = [OLDEST, OLDER, PINNED].into_iter();
        let kubernetes = versions
            .find(|it| it.starts_with(kubernetes))
            .expect("1.32, 1.33 or 1.34");
        ProgramSet::new(&host.sandbox, "bin").with_kubernetes(kubernetes, &KUBERNETES);
        host.sandbox.configure(json!({"prune": {"delay": "2s"}, "metrics": {"listen": format!("0.0.0.0:{METRICS_PORT}")}}));
        let neighbour = Arc::new(Neighbour::of(&host).serving());
        let plant = Neighbour::on_second_network(&host).serving();
        Self {
            journal: Journal::new(seed, &host.sandbox.log_file),
            client: Client::start(neighbour.clone()),
            verdicts: Verdicts::start(neighbour.clone()),
            office: Office::open(&host.sandbox, &neighbour),
            neighbours: Neighbours::start(neighbour.clone(), plant),
            neighbour,
            host_name: "node1".into(),
            lost_config_copy: false,
            is_sound: true,
            acknowledged_objects: Vec::new(),
            kubernetes,
            upgrades: 0,
            with_the_burst: VecDeque::new(),
            with_the_judgement: Vec::new(),
            daemon: None,
            node: None,
            host,
        }
    }

    /// The disk can be changed until [`Self::boot`].
    pub fn cut_power(&mut self) {
        self.client.set_power_cut(true);
        (self.daemon, self.node) = (None, None);
        self.host.cut_power();
    }

    /// Stops the pods and then both units, as systemd would, and writes the disk's cache out.
    pub fn shut_down(&mut self) {
        // systemd goes on whatever its exit code.
        self.host.sh("trueup node stop-pods");
        stop(&self.host, self.node.take(), "trueup node", Signal::TERM);
        self.stop_daemon(Signal::TERM);
        self.host.power_off();
        self.host.disk().sync();
    }

    pub fn boot(&mut self) {
        self.power_on();
        self.start_units();
    }

    /// Boots, and starts neither unit.
    pub fn power_on(&mut self) {
        // What a fault has done to the disk meanwhile must outlast the next cut.
        self.host.disk().sync();
        self.host.power_on();
        self.apply_host_name();
        self.neighbour.plug_into(&self.host);
        self.neighbours.plant.plug_into(&self.host);
        self.client.set_power_cut(false);
    }

    pub fn apply_host_name(&self) {
        self.host
            .sh(&format!("hostname {}", self.host_name))
            .succeeds();
    }

    /// Those that are stopped.
    pub fn start_units(&mut self) {
        let (host, log) = (&self.host, &self.host.sandbox.log_file);
        self.node
            .get_or_insert_with(|| Unit::start(host.node_command(), log));
        self.daemon
            .get_or_insert_with(|| Unit::start(host.as_daemon_user(&["run"]), log));
    }

    /// Until [`Self::start_units`].
    pub fn stop_daemon(&mut self, signal: Signal) {
        stop(&self.host, self.daemon.take(), "trueup run", signal);
        eventually_within(STOP_LIMIT, "etcd has ended", || {
            self.host.pid_of("etcd").is_none()
        });
    }

    /// Signals the process whose command line starts with these words, and tells whether one runs.
    pub fn signal(&self, words: &str, signal: Signal) -> bool {
        send(&self.host, words, signal)
    }

    /// For a fault that must end before the box can recover.
    pub fn when_the_burst_ends(&mut self, end: impl FnOnce(&mut Self) + 'static) {
        self.with_the_burst.push_front(Box::new(end));
    }

    /// For a fault that needs a working box to take effect. The judge comes next.
    pub fn when_all_else_has_ended(&mut self, end: impl FnOnce(&mut Self) + 'static) {
        self.with_the_burst.push_back(Box::new(end));
    }

    /// For a fault in spite of which the box must recover.
    pub fn when_judged(&mut self, end: impl FnOnce(&mut Self) + 'static) {
        self.with_the_judgement.push(Box::new(end));
    }

    pub fn end_burst(&mut self) {
        for end in std::mem::take(&mut self.with_the_burst) {
            end(self);
        }
        self.lost_config_copy = false;
        let free = self.host.disk().free_bytes() >> 20;
        self.journal.note(format!(
            "the burst has ended, with {free} MiB of the disk free"
        ));
    }

    pub fn end_lasting_faults(&mut self) {
        for end in std::mem::take(&mut self.with_the_judgement) {
            end(self);
        }
        self.is_sound = true;
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.journal.report_failure(&self.host);
        }
    }
}

fn stop(host: &TestHost, unit: Option<Unit>, words: &str, signal: Signal) {
    let Some(unit) = unit else { return };
    unit.stop_restarting();
    // The process may be about to start. It gets one signal, since a second one asks for haste.
    let mut is_signalled = false;
    eventually_within(STOP_LIMIT, &format!("{words} has stopped"), || {
        is_signalled = is_signalled || send(host, words, signal);
        unit.has_ended()
    });
}

fn send(host: &TestHost, words: &str, signal: Signal) -> bool {
    let pid = host.pid_of(words).and_then(|pid| Pid::from_raw(pid as i32));
    pid.is_some_and(|pid| kill_process(pid, signal).is_ok())
}
