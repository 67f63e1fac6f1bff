//! What systemd hears, the unit, and the packages.

use std::fs;
use std::os::unix::net::UnixDatagram;
use std::process::Command;

use serde_json::json;

use crate::support::{Daemon, Output, Sandbox, Signal, eventually, free_port, programs};

/// Stands where systemd would.
struct Listener {
    socket: UnixDatagram,
    heard: Vec<String>,
}

impl Listener {
    fn start(sandbox: &Sandbox) -> (Self, Daemon) {
        let path = sandbox.root.join("notify");
        let socket = UnixDatagram::bind(&path).unwrap();
        socket.set_nonblocking(true).unwrap();
        let mut command = sandbox.command(["run"]);
        command
            .env("NOTIFY_SOCKET", path)
            .env("WATCHDOG_USEC", "1500000");
        (
            Self {
                socket,
                heard: Vec::new(),
            },
            Daemon::spawn(command, &sandbox.log_file),
        )
    }

    /// Waits for a line that starts so, and forgets it.
    #[track_caller]
    fn hears(&mut self, start: &str) {
        eventually(&format!("systemd hears {start}"), || {
            let mut message = [0; 1024];
            while let Ok(length) = self.socket.recv(&mut message) {
                self.heard.extend(
                    String::from_utf8_lossy(&message[..length])
                        .lines()
                        .map(String::from),
                );
            }
            let found = self.heard.iter().position(|line| line.starts_with(start));
            found
                .map(|at| drop(self.heard.remove(at)))
                .ok_or_else(|| self.heard.clone())
        });
    }
}

#[test]
fn systemd_hears_ready_watchdog_reloading_and_stopping_despite_a_bad_manifest() {
    let sandbox = Sandbox::attached();
    sandbox.write("good.yaml", sandbox.config_map("a", "1"));
    sandbox.write("bad.yaml", "kind: [");
    let (mut systemd, daemon) = Listener::start(&sandbox);
    systemd.hears("READY=1");
    assert!(
        sandbox.api().exists("ConfigMap/a"),
        "ready came before the first pass"
    );
    systemd.hears("STATUS=not converged: 1/1 objects applied; failed stacks: 1");
    systemd.hears("WATCHDOG=1");
    systemd.hears("WATCHDOG=1");

    daemon.signal(Signal::HUP);
    systemd.hears("RELOADING=1");
    systemd.hears("MONOTONIC_USEC=");
    systemd.hears("READY=1");
    daemon.signal(Signal::TERM);
    systemd.hears("STOPPING=1");
    assert!(daemon.wait().success());
    assert!(sandbox.api().exists("ConfigMap/a"));
}

#[test]
fn an_attached_cluster_that_is_not_there_does_not_hold_up_the_boot() {
    let sandbox = Sandbox::offline();
    let components = json!({"tokenInvalidator": {"enabled": true}});
    sandbox.configure(
        json!({"kubeconfig": sandbox.root.join("not-yet-written"), "components": components}),
    );
    sandbox.write("app.yaml", sandbox.config_map("a", "1"));
    let (mut systemd, daemon) = Listener::start(&sandbox);
    systemd.hears("READY=1");
    systemd.hears("STATUS=waiting for the apiserver");
    sandbox
        .run(&["status"])
        .exits(1)
        .says("apiserver down")
        .says("not-yet-written");
    daemon.stop();
}

#[test]
fn a_server_that_keeps_failing_does_not_hold_up_the_boot() {
    let sandbox = Sandbox::embedded();
    sandbox.configure(json!({"controlPlane": {"extraArgs": {"etcd": ["--no-such=1"]}}}));
    let (mut systemd, daemon) = Listener::start(&sandbox);
    systemd.hears("READY=1");
    systemd.hears("STATUS=waiting for the apiserver");
    daemon.stop();
}

fn project_file(relative: &str) -> String {
    format!("{}/{relative}", env!("CARGO_MANIFEST_DIR"))
}

#[test]
#[ignore = "needs the Debian package systemd"]
fn the_unit_verifies_and_is_hardened_with_and_without_the_drop_in() {
    let sandbox = Sandbox::offline();
    let read = |name| fs::read_to_string(project_file(name)).unwrap();
    let unit = read("systemd/trueup.service")
        .replace("/usr/bin/trueup", programs::trueup().to_str().unwrap());
    for text in [unit.clone(), unit + &read("systemd/attach.conf")] {
        let file = sandbox.write(sandbox.root.join("trueup.service"), text);
        let analyze =
            |args: &[&str]| Output::of(Command::new("systemd-analyze").args(args).arg(&file));
        let complaints = analyze(&["verify", "--man=no"]).succeeds().text();
        assert!(!complaints.contains("trueup"), "{complaints}");
        analyze(&["security", "--offline=true", "--threshold=25"]).succeeds();
    }
}

/// A system call, or all those of a set such as `@chown`.
fn system_calls(name: &str) -> Vec<String> {
    if !name.starts_with('@') {
        return vec![name.into()];
    }
    let listing = Output::of(Command::new("systemd-analyze").args(["syscall-filter", name]))
        .succeeds()
        .stdout;
    let members = listing
        .lines()
        .skip(1)
        .map(str::trim)
        .filter(|line| !line.starts_with('#'));
    members.flat_map(system_calls).collect()
}

#[test]
#[ignore = "needs the Debian package systemd"]
fn the_unit_allows_the_chown_of_audit_log_rotation_and_no_other_privileged_call() {
    let unit = fs::read_to_string(project_file("systemd/trueup.service")).unwrap();
    let mut allowed = Vec::new();
    for filter in unit
        .lines()
        .filter_map(|line| line.strip_prefix("SystemCallFilter="))
    {
        let calls: Vec<_> = filter
            .trim_start_matches('~')
            .split(' ')
            .flat_map(system_calls)
            .collect();
        if filter.starts_with('~') {
            allowed.retain(|call| !calls.contains(call));
        } else {
            allowed.extend(calls);
        }
    }
    let privileged: Vec<_> = system_calls("@privileged")
        .into_iter()
        .filter(|it| allowed.contains(it))
        .collect();
    assert!(
        privileged.iter().any(|call| call == "fchownat"),
        "{privileged:?}"
    );
    assert!(
        privileged.iter().all(|call| call.contains("chown")),
        "{privileged:?}"
    );
}

#[test]
#[ignore = "needs root and the Debian packages systemd and rpm"]
fn the_deb_runs_its_main_job_and_keeps_config_and_data_over_an_upgrade_and_a_removal() {
    let sandbox = Sandbox::offline();
    let binary = sandbox.root.join("trueup");
    Output::of(
        Command::new("strip")
            .arg(programs::trueup())
            .arg("-o")
            .arg(&binary),
    )
    .succeeds();
    let [older, newer] = ["1", "2"].map(|release| {
        let mut build = Command::new(project_file("packaging/build.sh"));
        build
            .args(["--release", release, "--binary"])
            .arg(&binary)
            .arg("--out")
            .arg(&sandbox.root);
        Output::of(&mut build).succeeds().stdout
    });
    let package = |listing: &str, suffix| {
        listing
            .lines()
            .find(|it| it.ends_with(suffix))
            .unwrap()
            .to_owned()
    };
    let mut rpm = Command::new("rpm");
    rpm.arg("--dbpath")
        .arg(&sandbox.root)
        .args(["-qlp", "--scripts", &package(&newer, ".rpm")]);
    Output::of(&mut rpm)
        .succeeds()
        .says("/usr/bin/trueup")
        .says("trueup-node.service")
        .says("trueup.1.gz")
        .says("systemd-sysusers");

    let mut lifecycle = Command::new(project_file("tests/package/lifecycle.sh"));
    lifecycle.args([
        package(&older, ".deb"),
        package(&newer, ".deb"),
        free_port().to_string(),
    ]);
    lifecycle.args(["etcd", "kube-apiserver", "kubectl"].map(programs::path));
    Output::of(&mut lifecycle)
        .succeeds()
        .says("config and data were kept");
}
