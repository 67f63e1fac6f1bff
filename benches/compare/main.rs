//! Measures trueup beside `kubectl apply --server-side` and the floor, on a real apiserver.
//! Run `cargo bench -- --help`.

mod admission;
mod backup;
mod churn;
mod config_maps;
mod contenders;
mod fleet;
mod images;
mod node;
mod pods;
mod policies;
mod power_cut;
mod process;
mod report;
mod sets;
mod shapes;
mod snapshots;
mod sources;
#[path = "../../tests/cluster/support/mod.rs"]
mod support;
mod way_back;
mod workload;

use std::path::PathBuf;
use std::time::Duration;

use clap::{Parser, ValueEnum};

use self::report::{Report, Unit};
use self::workload::Layout;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Scenario {
    /// ConfigMaps into an empty namespace, with the daemon's CPU time and memory
    Create,
    /// One saved file until it is live, and one drift until it is repaired
    React,
    /// A start with nothing changed
    Restart,
    /// Status and drift repair while every file changes at once
    Burst,
    /// The daemon's requests, disk writes and CPU over --duration
    Idle,
    /// Ten objects each of 31 kinds
    Mixed,
    /// ../shared/corpus into an empty cluster
    Corpus,
    /// `trueup render`, with no cluster; try --sizes 10000,100000
    Render,
    /// Many kinds, shared objects, long chains and large charts, each at two sizes; and a webhook that hangs
    Shapes,
    /// The embedded control plane's start, beside the same programs started by hand
    Start,
    /// Memory of the whole embedded node, and its disk writes while idle for --duration
    Node,
    /// As root: a node with two pods, from its start until one answers and then idle, beside a scripted node
    Pods,
    /// As root: the CPU time and wake-ups of a node with two pods over --duration, beside --earlier
    IdleNode,
    /// As root: `trueup fleet` with as many reports as --sizes; needs prometheus-pushgateway
    Fleet,
    /// As root: a small node in a cgroup of 512 MiB for --duration, with an edit every minute
    Confined,
    /// As root: a box with 1 GB of images, from its boot until a pod answers, after a power cut and after a clean stop
    PowerCut,
    /// As root: a node with as many pods as the first of --sizes, with no NetworkPolicy and with two for each pod
    Policies,
    /// As root: an image of --image-size over a good link and a cut one, beside containerd's pull; and the switch to it
    Images,
    /// As root: a backup of a busy volume of as many MB as each of --sizes, beside restic alone
    Backup,
    /// As root: the way back from a failed upgrade of Kubernetes, beside a plain restart
    WayBack,
    /// Memory, open files and threads over --duration of edits, removals and drift
    Churn,
    /// Traffic and memory of a source with nothing new; needs root, sshd and docker-registry
    Sources,
    /// What checking a source's snapshot adds to a restart, at --sizes
    Snapshot,
    /// What SCC enforcement adds to a pod's creation, idle and while the loop applies --sizes, and to memory
    Admission,
    /// The size of the binary
    Binary,
}

/// Runs trueup, kubectl and the floor (16 connections sending ready-made apply requests) in turns, checks
/// the cluster after each run, and prints a Markdown table. Compare times only within one run.
#[derive(Parser)]
#[command(bin_name = "cargo bench --")]
struct Options {
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "create,react,restart,mixed,corpus,render,start,binary"
    )]
    scenarios: Vec<Scenario>,
    /// Numbers of ConfigMaps of 1 KB
    #[arg(long, value_delimiter = ',', default_value = "100,1000", value_parser = clap::value_parser!(u32).range(20..))]
    sizes: Vec<u32>,
    #[arg(long, value_delimiter = ',', default_value = "files,one-file,stacks")]
    layouts: Vec<Layout>,
    #[arg(long, default_value_t = 1)]
    rounds: usize,
    /// Of each idle, node, pods, confined and churn run
    #[arg(long, default_value = "10m", value_parser = humantime::parse_duration)]
    duration: Duration,
    /// In MB
    #[arg(long, default_value_t = 500)]
    image_size: usize,
    /// The binary to measure, in place of the one that cargo built
    #[arg(long, value_name = "FILE")]
    trueup: Option<PathBuf>,
    /// Another release's binary, which takes its turn in create, react and idle-node
    #[arg(long, value_name = "FILE")]
    earlier: Option<PathBuf>,
    /// Cargo passes this.
    #[arg(long = "bench", hide = true)]
    _bench: bool,
}

impl Options {
    fn wants(&self, scenario: Scenario) -> bool {
        self.scenarios.contains(&scenario)
    }
}

fn main() {
    let options = Options::parse();
    if let Some(binary) = &options.trueup {
        support::programs::use_trueup(binary.canonicalize().expect("--trueup names a file"));
    }
    // It prints when dropped, so a failed check still leaves the figures before it.
    let report = Report::default();
    for round in 0..options.rounds {
        for &size in &options.sizes {
            if options.wants(Scenario::Admission) {
                admission::run(&report, size as usize);
            }
            if options.wants(Scenario::Backup) {
                backup::run(&report, size as usize);
            }
            for &layout in &options.layouts {
                config_maps::run(&options, &report, size as usize, layout, round);
                if options.wants(Scenario::Snapshot) {
                    snapshots::run(&report, size as usize, layout);
                }
            }
        }
        for scenario in &options.scenarios {
            match scenario {
                Scenario::Mixed => sets::mixed(&report, round),
                Scenario::Corpus => sets::corpus(&report, round),
                Scenario::Shapes => shapes::run(&report),
                Scenario::Sources => sources::run(&report),
                Scenario::Start => node::start(&report),
                Scenario::Node => node::footprint(&report, options.duration),
                Scenario::Pods => pods::run(&report, options.duration),
                Scenario::IdleNode => {
                    pods::run_idle(&report, options.duration, options.earlier.as_deref())
                }
                Scenario::Fleet => fleet::run(&report, &options.sizes),
                Scenario::Confined => pods::run_in_little_memory(&report, options.duration),
                Scenario::PowerCut => power_cut::run(&report),
                Scenario::Policies => policies::run(&report, options.sizes[0] as usize),
                Scenario::Images => images::run(&report, options.image_size),
                Scenario::WayBack => way_back::run(&report),
                Scenario::Churn => churn::run(&report, options.duration, round as u64),
                _ => {}
            }
        }
    }
    if options.wants(Scenario::Binary) {
        let bytes = support::programs::trueup().metadata().unwrap().len();
        report
            .case("as built")
            .add("binary", "trueup", Unit::Bytes, bytes as f64);
    }
}
