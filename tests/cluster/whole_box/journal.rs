//! What has happened so far, and what is kept of a run that fails.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Instant;

use crate::support::{Output, TestHost};

/// Files to keep, each with the script that prints it on the box.
const EVIDENCE: [(&str, &str); 7] = [
    ("status.txt", "trueup status --all"),
    ("status.json", "trueup status -o json"),
    (
        "objects.txt",
        "$KUBECTL get nodes,deployments,statefulsets,pods,services,pv,pvc,events -A -o wide",
    ),
    ("objects.yaml", "$KUBECTL get nodes,pods,pv,pvc -A -o yaml"),
    (
        "files.txt",
        r"df -m /var/lib; find /var/lib /var/log -xdev -type f -printf '%10s %p\n'",
    ),
    ("pods.log", "tail -n 20 /var/log/pods/*/*/*.log"),
    (
        "processes.txt",
        "grep -a '' /proc/[0-9]*/cmdline | tr '\\0' ' '",
    ),
];

pub struct Journal {
    seed: u64,
    start: Instant,
    lines: Vec<String>,
    /// How often each kind of fault was played.
    played: BTreeMap<&'static str, usize>,
    /// The box's log, which gets each line too.
    log: File,
}

impl Journal {
    pub fn new(seed: u64, log: &Path) -> Self {
        Self {
            seed,
            start: Instant::now(),
            lines: Vec::new(),
            played: BTreeMap::new(),
            log: File::options().create(true).append(true).open(log).unwrap(),
        }
    }

    pub fn begin_fault(&mut self, kind: &'static str) {
        *self.played.entry(kind).or_default() += 1;
        self.note(format!("fault {}: {kind}", self.faults()));
    }

    /// What the present fault has chosen.
    pub fn detail(&mut self, text: impl Display) {
        self.note(format!("    {text}"));
    }

    pub fn note(&mut self, text: impl Display) {
        let line = format!("{:7.1} s  {text}", self.start.elapsed().as_secs_f64());
        println!("{line}");
        self.log
            .write_all(format!("=== {line}\n").as_bytes())
            .unwrap();
        self.lines.push(line);
    }

    pub fn sum_up(&self, writes: usize) {
        println!(
            "seed {}: {} faults in {:.0?}, and none of {writes} acknowledged writes lost; {:?}",
            self.seed,
            self.faults(),
            self.start.elapsed(),
            self.played
        );
    }

    fn faults(&self) -> usize {
        self.played.values().sum()
    }

    /// Saves the logs and the box's state, and says how to play the same faults again.
    pub fn report_failure(&self, host: &TestHost) {
        let name = format!("whole-box/seed-{}-{}", self.seed, std::process::id());
        let folder = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(name);
        let lines = self.lines.join("\n");
        // A second panic would abort the tests, and leave the disk mounted.
        let _ = fs::create_dir_all(&folder);
        let _ = fs::write(folder.join("faults.txt"), &lines);
        let _ = fs::copy(&host.sandbox.log_file, folder.join("box.log"));
        let kubectl = format!(
            "kubectl --request-timeout=5s --cache-dir=/run/kubectl --kubeconfig={}",
            host.sandbox.kubeconfig.display()
        );
        for (file, script) in EVIDENCE.into_iter().filter(|_| host.is_on()) {
            let mut command = host.command(["sh", "-c", script]);
            let _ = fs::write(
                folder.join(file),
                Output::of(command.env("KUBECTL", &kubectl)).text(),
            );
        }
        let knobs = std::env::vars()
            .filter(|(name, _)| name.starts_with("TRUEUP_TEST_") && name != "TRUEUP_TEST_SEED");
        let knobs: String = knobs
            .map(|(name, value)| format!(" {name}={value}"))
            .collect();
        eprintln!(
            "--- seed {seed} failed after {} faults\n{lines}\n--- the logs are in {}\n--- to play it again: \
             TRUEUP_TEST_SEED={seed}{knobs} cargo test --test cluster whole_box -- --ignored --nocapture",
            self.faults(),
            folder.display(),
            seed = self.seed,
        );
    }
}
