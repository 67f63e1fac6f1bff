//! A box that has run goes on fetching, verifying and reporting, whatever else is broken.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::control_plane::service;
use crate::control_plane_faults::Damage;
use crate::support::objects::config_map;
use crate::support::upstream::Publisher;
use crate::support::web::{Web, WebReply};
use crate::support::{Daemon, Sandbox, eventually, mentions, programs};

/// A box that follows signed bundles, and the centre that it reports to.
struct Site {
    sandbox: Sandbox,
    publisher: Publisher,
    centre: Web,
    bin: PathBuf,
    serial: u32,
}

impl Site {
    /// It has run once, and is off.
    fn that_has_run() -> Self {
        let (sandbox, centre) = (Sandbox::embedded(), Web::http());
        let publisher = Publisher::new(&sandbox);
        let bin = sandbox.root.join("bin");
        fs::create_dir(&bin).unwrap();
        for name in ["etcd", "kube-apiserver"] {
            symlink(programs::path(name), bin.join(name)).unwrap();
        }
        centre.answer(|_| WebReply::status(204));
        sandbox.follow(json!({
            "bundle": {"path": publisher.home.join("site.tar")},
            "verify": {"allowedSigners": publisher.ssh_key("key")},
        }));
        sandbox.configure(json!({
            "programs": {"binDir": bin},
            "report": {"url": centre.url, "interval": "1s"},
        }));
        let mut site = Self {
            sandbox,
            publisher,
            centre,
            bin,
            serial: 0,
        };
        site.publish();
        site.sandbox.launch().stop();
        site
    }

    fn publish(&mut self) {
        self.serial += 1;
        self.publisher.sh(&format!(
            "mkdir -p files; map a {0} > files/a.yaml; trueup bundle create --dir files --serial {0} --sign-key key site.tar",
            self.serial
        ));
    }

    /// Boots, and waits until the centre has heard of a new bundle and of the cause.
    #[track_caller]
    fn boots_despite(&mut self, cause: &str) -> Daemon {
        self.publish();
        self.centre.forget_requests();
        let mut command = self.sandbox.command(["run"]);
        // A server on the tests' own PATH would stand in for a missing one.
        command.env("PATH", "/usr/bin:/bin");
        let mut daemon = Daemon::spawn(command, &self.sandbox.log_file);
        eventually(&format!("the centre hears of {cause:?}"), || {
            assert!(daemon.is_running(), "the daemon ended");
            let body = self.centre.requests().pop().map(|request| request.body);
            let report: Value =
                serde_json::from_slice(&body.unwrap_or_default()).unwrap_or_default();
            let source = &report["sources"][0];
            let has_fetched =
                source["revision"] == *self.serial.to_string() && source["verified"] == true;
            (has_fetched && report.to_string().contains(cause))
                .then_some(())
                .ok_or(report)
        });
        daemon
    }

    #[track_caller]
    fn applies_the_last_bundle(&self) {
        eventually("the apiserver is ready", || self.sandbox.api().is_ready());
        self.sandbox
            .api()
            .await_value("a", &self.serial.to_string());
    }
}

#[test]
fn a_mistyped_config_a_port_in_use_and_a_missing_server_are_reported_and_outlived() {
    let mut site = Site::that_has_run();
    let drop_in = site.sandbox.root.join("config.d/fleet.yaml");
    site.sandbox.write(&drop_in, "report: {intervall: 5m}");
    let daemon = site.boots_despite("report.intervall");
    site.applies_the_last_bundle();
    site.sandbox.run(&["status"]).exits(1).says("fleet.yaml");
    site.sandbox.remove(&drop_in);
    site.sandbox.converge();
    daemon.stop();

    let port = site.sandbox.config()["controlPlane"]["port"]
        .as_u64()
        .unwrap() as u16;
    let taken = TcpListener::bind(("127.0.0.1", port)).unwrap();
    site.sandbox
        .configure(json!({"controlPlane": {"scheduler": {"enabled": true}}}));
    let _daemon = site.boots_despite("address already in use");
    drop(taken);
    site.applies_the_last_bundle();
    eventually("the missing scheduler is named", || {
        mentions(
            &service(&site.sandbox, "kube-scheduler")["message"],
            "no kube-scheduler was found",
        )
    });
    symlink(
        programs::path("kube-scheduler"),
        site.bin.join("kube-scheduler"),
    )
    .unwrap();
    eventually("the scheduler runs", || {
        service(&site.sandbox, "kube-scheduler")["state"] == "ready"
    });
}

#[test]
fn a_box_with_no_control_plane_left_still_fetches_and_reports() {
    let mut site = Site::that_has_run();
    let state = site.sandbox.state_dir.clone();

    fs::remove_file(site.bin.join("kube-apiserver")).unwrap();
    site.boots_despite("was written by kube-apiserver").stop();

    for name in ["pki/keys", "etcd/keys", "pki/ca.key"] {
        Damage::Zeroed.strike(&state.join(name));
    }
    site.boots_despite("keys are lost").stop();

    // Even root cannot read a folder as a file.
    for name in [
        "applied",
        "record",
        "status",
        "store.key",
        "config",
        "program-versions",
    ] {
        fs::remove_file(state.join(name)).unwrap();
        fs::create_dir(state.join(name)).unwrap();
    }
    site.boots_despite("keys are lost").stop();
}

#[test]
fn a_first_start_on_a_mistyped_config_fails() {
    let sandbox = Sandbox::attached();
    sandbox.configure(json!({"report": {"intervall": "5m"}}));
    sandbox.run(&["run"]).exits(2).says("report.intervall");
}

#[test]
fn pauses_and_rollbacks_outlive_the_loss_of_their_files() {
    let sandbox = Sandbox::attached();
    let api = sandbox.api();
    sandbox.declare("idle.yaml", [config_map("idle", "1")]);
    sandbox.declare("app.yaml", [config_map("app", "1")]);
    let mut daemon = sandbox.launch();
    sandbox.declare("app.yaml", [config_map("app", "2")]);
    sandbox.converge();
    sandbox.run(&["rollback", "app"]).succeeds();
    sandbox
        .run(&["pause", "idle", "--reason", "stocktaking"])
        .succeeds();
    sandbox.declare("idle.yaml", [config_map("idle", "2")]);
    api.await_value("app", "1");

    for (damage, files) in [
        (Damage::Zeroed, &["holds", "status"][..]),
        (Damage::Removed, &["overrides", "status"]),
        (Damage::Removed, &["holds", "status"]),
        (Damage::Emptied, &["holds", "overrides"]),
    ] {
        daemon.stop();
        for name in files {
            damage.strike(&sandbox.state_dir.join(name));
        }
        daemon = sandbox.start();
        let paused = sandbox.stack_in_state("idle", "paused");
        assert_eq!(paused["paused"]["reason"], "stocktaking");
        sandbox.stack_in_state("app", "rolledBack");
        sandbox.sync();
        assert_eq!(
            [api.value("app"), api.value("idle")],
            ["1", "1"],
            "{files:?}"
        );
    }
    sandbox.declare("app.yaml", [config_map("app", "3")]);
    api.await_value("app", "3");
}
