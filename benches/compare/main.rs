//! Measures trueup beside `kubectl apply --server-side` and the floor, on a real apiserver.
//! Run `cargo bench -- --help`.

mod admission;
mod backup;
mod churn;
mod commands;
mod commits;
mod config_maps;
mod contenders;
mod fleet;
mod images;
mod node;
mod pods;
mod policies;
mod power_cut;
mod process;
mod rendered;
mod report;
mod sets;
mod shapes;
mod snapshots;
mod sources;
#[path = "../../tests/cluster/support/mod.rs"]
mod support;
mod way_back;
mod workload;

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::{Parser, ValueEnum};

use self::contenders::Turn;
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
    /// As many small charts as --sizes, from cold and from a saved values file, beside Helm
    Charts,
    /// The chart of --chart from cold, beside `helm install`
    LargeChart,
    /// As many kustomize stacks as --sizes, beside `kubectl apply -k`
    Kustomize,
    /// As many encrypted files as --sizes, beside `sops decrypt` and kubectl
    Sops,
    /// `check --server` and `diff` of as many apps as --sizes, beside kubectl's dry run and diff
    CheckAndDiff,
    /// `import flux` of as many Kustomizations as --sizes
    Import,
    /// `bundle create` and `verify` with as many apps and MB of image as --sizes, beside tar and ssh-keygen
    Bundle,
    /// As root: a signed commit until its pod is ready, and one with as many pods as --sizes, beside a scripted node
    Commit,
    /// Many kinds, shared objects, long chains and large charts, each at two sizes; and a webhook that hangs
    Shapes,
    /// The embedded control plane's start, beside the same programs started by hand
    Start,
    /// Memory of the whole embedded node, and its disk writes while idle for --duration
    Node,
    /// As root: a node with two pods, from its start until one answers and then idle, beside a scripted node
    Pods,
    /// As root: the small node of `pods` alone, which has a NetworkPolicy and sends reports
    SmallNode,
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
    /// Numbers of ConfigMaps of 1 KB, or of what a scenario names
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
    /// A chart's folder or archive. It must need no pod to be installed, so turn its hooks off
    #[arg(long, value_name = "PATH")]
    chart: Option<PathBuf>,
    /// Values for --chart
    #[arg(long, value_name = "FILE")]
    values: Option<PathBuf>,
    /// The binary to measure, in place of the one that cargo built
    #[arg(long, value_name = "FILE")]
    trueup: Option<PathBuf>,
    /// Another release's binary, which takes its turn in create, react, restart, pods, idle-node, and from charts to commit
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

    /// Who goes first changes with the round.
    fn turns(&self, round: usize) -> Vec<Turn> {
        let release = |who, binary: &Path| Turn::Release {
            who,
            binary: binary.canonicalize().expect("a binary is a file"),
        };
        let mut turns = vec![release("trueup", support::programs::trueup()), Turn::Peer];
        turns.extend(self.earlier.iter().map(|it| release("earlier release", it)));
        let first = round % turns.len();
        turns.rotate_left(first);
        turns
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
        let turns = options.turns(round);
        for size in options.sizes.iter().map(|size| *size as usize) {
            for scenario in &options.scenarios {
                match scenario {
                    Scenario::Admission => admission::run(&report, size),
                    Scenario::Backup => backup::run(&report, size),
                    Scenario::Charts => rendered::charts(&report, &turns, size),
                    Scenario::Kustomize => rendered::kustomizations(&report, &turns, size),
                    Scenario::Sops => rendered::encrypted_files(&report, &turns, size),
                    Scenario::CheckAndDiff => commands::check_and_diff(&report, &turns, size),
                    Scenario::Import => commands::import(&report, &turns, size),
                    Scenario::Bundle => commands::bundle(&report, &turns, size),
                    Scenario::Commit => commits::run(&report, &turns, size),
                    _ => {}
                }
            }
            for &layout in &options.layouts {
                config_maps::run(&options, &report, size, layout, round);
                if options.wants(Scenario::Snapshot) {
                    snapshots::run(&report, size, layout);
                }
            }
        }
        for scenario in &options.scenarios {
            match scenario {
                Scenario::Mixed => sets::mixed(&report, round),
                Scenario::Corpus => sets::corpus(&report, round),
                Scenario::LargeChart => {
                    let chart = options.chart.as_ref().expect("large-chart needs --chart");
                    let chart = chart.canonicalize().expect("--chart names a chart");
                    rendered::large_chart(&report, &turns, &chart, options.values.as_deref());
                }
                Scenario::Shapes => shapes::run(&report),
                Scenario::Sources => sources::run(&report),
                Scenario::Start => node::start(&report),
                Scenario::Node => node::footprint(&report, options.duration),
                Scenario::Pods => pods::run(&report, options.duration, &turns),
                Scenario::SmallNode => drop(pods::run_small(&report, options.duration)),
                Scenario::IdleNode => pods::run_idle(&report, options.duration, &turns),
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
