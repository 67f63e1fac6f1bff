//! Someone who types in the pages' commands. The box, the workstation and the servers share one test host, on which the
//! box has the package's paths and the workstation is a user with no rights.

use std::fs;
use std::process::Command;
use std::time::Instant;

use super::pages::{Pages, Place};
use crate::support::{DAEMON_USER, Hardware, Output, TestHost, eventually};
use crate::tutorial::{fits, with_exit_checks};

pub const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cluster/jobs");
const HARDWARE: Hardware = Hardware {
    disk_mib: 2000,
    memory_mib: 4000,
    process_ids: 8000,
};

/// The servers have no certificates, and the test has no hours to wait.
const EDITS: [(&str, &str); 7] = [
    ("https://", "http://"),
    ("interval: 1m", "interval: 1s"),
    ("--for 5m", "--for 1s"),
    ("--wait 10m", "--wait 5m"),
    ("--wait 20m", "--wait 5m"),
    ("--wait 1h", "--wait 5m"),
    ("--wait 24h", "--wait 5m"),
];

/// Words of the programs that a test host cannot run.
const FOREIGN: [&str; 4] = ["apt ", "systemctl ", "k3s-killall", "k3s-uninstall"];
/// Each line with one of them, and what the test does in its place.
const NOT_RUN: [(&str, StandIn); 4] = [
    ("apt install ./trueup_*.deb", Operator::lay_out_package),
    (
        "systemctl enable --now trueup trueup-node",
        Operator::start_units,
    ),
    ("systemctl disable --now k3s", |_| {}),
    ("k3s-killall.sh", |_| {}),
];

type StandIn = fn(&Operator);

pub struct Operator {
    pub pages: Pages,
    /// What `trueup enroll` last printed, for the pages' `BOX_AGE_KEY`.
    box_age_key: String,
    pub host: TestHost,
}

impl Operator {
    pub fn new() -> Self {
        let operator = Self {
            pages: Pages::read(),
            box_age_key: String::new(),
            host: TestHost::boot_with(HARDWARE),
        };
        let host = &operator.host;
        host.name_daemon_user();
        host.sh(&format!("mkdir box; {FOLDER}/office.sh open"))
            .succeeds();
        operator.start_servers();
        operator
    }

    /// Runs the page's block that has these words, compares its output with the page's, and gives that output.
    #[track_caller]
    pub fn follows(&mut self, page: &str, words: &str) -> String {
        let (step, start) = (self.pages.take(page, words), Instant::now());
        let commands = with_exit_checks(&step.commands).replace("BOX_AGE_KEY", &self.box_age_key);
        let commands = (EDITS.iter()).fold(commands, |text, (from, to)| text.replace(from, to));
        let (mut printed, mut script) = (String::new(), String::new());
        for line in commands.lines() {
            if !FOREIGN.iter().any(|word| line.contains(word)) {
                script += &format!("{line}\n");
                continue;
            }
            let known = NOT_RUN.iter().find(|(known, _)| *known == line);
            let (_, in_its_place) = known.unwrap_or_else(|| panic!("the test cannot run {line}"));
            printed += &self.run(step.place, &script).succeeds().stdout;
            script.clear();
            in_its_place(self);
        }
        printed += &self.run(step.place, &script).succeeds().stdout;
        assert!(
            fits(&printed, &step.shown),
            "{commands}printed:\n{printed}\nthe page shows:\n{}",
            step.shown
        );
        if let Some((_, rest)) = printed.split_once("Encrypt this box's secrets for ") {
            self.box_age_key = rest.lines().next().unwrap().into();
        }
        eprintln!("{page}.md, {words}: {:.0?}", start.elapsed());
        printed
    }

    #[track_caller]
    pub fn run(&self, place: Place, script: &str) -> Output {
        let root = &self.host.sandbox.root;
        let as_office = [
            "setpriv",
            "--reuid=office",
            "--regid=office",
            "--clear-groups",
        ];
        let (user, home, folder): (&[&str], _, _) = match place {
            Place::Workstation => (&as_office, "office", "office"),
            Place::Checkout => (&as_office, "office", "office/fleet"),
            Place::Box => (&[], "box", "box"),
        };
        let mut shell = self.host.command([user, &["bash", "-ec", script]].concat());
        shell.env_remove("TRUEUP_CONFIG");
        shell.env("HOME", root.join(home));
        Output::of(shell.current_dir(root.join(folder)))
    }

    /// For what a page says in words, and for looking at the outcome.
    #[track_caller]
    pub fn sh(&self, place: Place, script: &str) -> String {
        self.run(place, script).succeeds().stdout.trim().into()
    }

    #[track_caller]
    pub fn kubectl(&self, words: &str) -> String {
        let kubectl = "kubectl --kubeconfig /var/lib/trueup/admin.kubeconfig";
        self.sh(Place::Box, &format!("{kubectl} {words}"))
    }

    /// A machine with another name and an empty disk takes the box's place.
    pub fn unpacks_spare(&mut self) {
        self.host.power_off();
        let disk = self.host.sandbox.root.join("disk");
        for folder in ["var/lib", "var/log", "etc/trueup"] {
            fs::remove_dir_all(disk.join(folder)).unwrap();
        }
        self.host.power_on();
        self.host.sh("hostname spare").succeeds();
        self.start_servers();
    }

    fn start_servers(&self) {
        let host = &self.host;
        host.spawn(host.command([&format!("{FOLDER}/office.sh"), "serve"]));
        eventually("the servers listen", || {
            host.curl("http://push.example.com/-/ready")
        });
    }

    /// As the bundled package does, which `tests/package` installs for real.
    fn lay_out_package(&self) {
        let bin = self.host.sandbox.root.join("bin");
        let script = format!(
            "install -d -m 700 -o {DAEMON_USER} -g {DAEMON_USER} /var/lib/trueup
             install -d /etc/trueup/config.d /etc/trueup/manifests.d
             install -m 644 {}/config/config.yaml /etc/trueup
             echo 'programs: {{binDir: {}, install: false}}' >/etc/trueup/config.d/00-bundled.yaml",
            env!("CARGO_MANIFEST_DIR"),
            bin.display()
        );
        self.sh(Place::Box, &script);
    }

    fn start_units(&self) {
        let as_unit = |mut command: Command| {
            command.env_remove("HTTPS_PROXY");
            command.env("TRUEUP_CONFIG", "/etc/trueup/config.yaml");
            command.env("TRUEUP_STATE_DIR", "/var/lib/trueup");
            self.host.spawn(command);
        };
        as_unit(self.host.node_command());
        as_unit(self.host.as_daemon_user(&["run"]));
    }
}
