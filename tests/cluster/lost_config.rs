//! A config that is emptied or removed, as by a power cut.

use std::fs;

use serde_json::{Value, json};

use crate::support::objects::*;
use crate::support::{Daemon, Output, Sandbox, each, eventually, mentions};

fn is_rejected(status: &Value, cause: &str) -> bool {
    status["converged"] == false && mentions(&status["notices"], cause)
}

#[test]
fn a_lost_drop_in_releases_no_deletion_and_drops_no_variable_even_after_a_restart() {
    let sandbox = Sandbox::attached();
    let settings = "prune: {enabled: false}\nvars: {SITE: north}";
    let drop_in = sandbox.write(sandbox.root.join("config.d/site.yaml"), settings);
    sandbox.write("app/trueup.yaml", "substitute: true");
    sandbox.write("app/map.yaml", sandbox.config_map("a", "${SITE:-nowhere}"));
    sandbox.declare("old.yaml", [config_map("old", "1")]);
    let mut daemon = sandbox.launch();
    sandbox.remove("old.yaml");

    for (damage, cause) in [
        (Some(""), "is empty"),
        (Some("\0\0\0\0"), "NUL bytes"),
        (None, "missing"),
    ] {
        match damage {
            Some(text) => fs::write(&drop_in, text).unwrap(),
            None => fs::remove_file(&drop_in).unwrap(),
        }
        sandbox.status_when("the loss is noticed unasked", |status| {
            is_rejected(status, cause)
        });
        daemon.kill();
        for command in [
            &["apply", "--prune"][..],
            &["check"],
            &["render"],
            &["config"],
        ] {
            sandbox.run(command).exits(2).says("site.yaml").says(cause);
        }
        daemon = sandbox.start();
        assert!(is_rejected(&sandbox.status(), cause));
        sandbox.deletes_nothing();
        assert_eq!(sandbox.api().value("a"), "north");
    }

    sandbox.write(
        &drop_in,
        "# This site needs no settings of its own any more.",
    );
    sandbox.api().await_gone("ConfigMap/old");
    sandbox.converge();
    assert_eq!(sandbox.api().value("a"), "nowhere");
}

#[test]
fn an_attached_node_with_an_emptied_config_finds_its_state_and_starts_no_cluster() {
    let sandbox = Sandbox::attached();
    sandbox.declare("app.yaml", [config_map("a", "1")]);
    sandbox.launch().kill();
    let whole = fs::read_to_string(&sandbox.config_file).unwrap();
    let blank_name = whole.replace(&format!(r#""name": "{}""#, sandbox.name), r#""name": "#);

    for (text, cause) in [("", "is empty"), (&*blank_name, "`name` is blank")] {
        fs::write(&sandbox.config_file, text).unwrap();
        let _daemon = sandbox.start();
        sandbox.api().edit_value("a", "drifted");
        sandbox.api().await_value("a", "1");
        let status = sandbox.sync();
        assert!(is_rejected(&status, cause), "{status}");
        assert_eq!(status["name"], *sandbox.name);
        assert!(
            each(&status["services"]).all(|service| service["name"] != "etcd"),
            "{status}"
        );
    }

    let _daemon = sandbox.start();
    sandbox.write(&sandbox.config_file, whole);
    sandbox.status_when("the restored file is accepted", |status| {
        status["converged"] == true
    });
}

#[test]
fn a_config_that_was_always_empty_is_fine() {
    let sandbox = Sandbox::offline();
    let empty = sandbox.write(sandbox.root.join("empty.yaml"), "");
    for (index, config) in [empty.to_str().unwrap(), "/dev/null"]
        .into_iter()
        .enumerate()
    {
        // The owner name is `default` here, so it must not reach a cluster that other tests share.
        let command = |verb: &str| {
            let mut command = sandbox.command([verb, "--config", config, "--kubeconfig", "absent"]);
            command.args([
                "--dir",
                "manifests",
                "--state-dir",
                &format!("state-{index}"),
            ]);
            command
        };
        for _start in 0..2 {
            let daemon = Daemon::spawn(command("run"), &sandbox.log_file);
            eventually("it answers", || {
                Output::of(&mut command("status")).code == 1
            });
            let status = Output::of(command("sync").args(["-o", "json"])).json();
            assert!(!mentions(&status["notices"], config), "{status}");
            let effective = Output::of(command("config").args(["-o", "json"]))
                .succeeds()
                .json();
            assert_eq!(effective["prune"]["enabled"], json!(true));
            daemon.stop();
        }
    }
}
