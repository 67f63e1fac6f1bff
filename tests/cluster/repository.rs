//! Backups to a restic repository from a box with no node. `node::backups` has those with volumes.

use std::fs;
use std::process::Command;

use serde_json::json;

use crate::support::objects::config_map;
use crate::support::*;

const PASSWORD: &str = "correct-horse-battery";

fn with_repository() -> Sandbox {
    let sandbox = Sandbox::embedded();
    programs::path("restic");
    fs::write(sandbox.root.join("password"), format!("{PASSWORD}\r\n")).unwrap();
    let backup = json!({"repository": "repository", "passwordFile": "password", "keep": 2});
    sandbox.configure(json!({"backup": backup}));
    sandbox
}

fn snapshots(sandbox: &Sandbox) -> Vec<String> {
    let mut restic = Command::new(programs::path("restic"));
    restic.args(["--no-cache", "-r", "repository", "snapshots", "--json"]);
    restic.env("RESTIC_PASSWORD", PASSWORD);
    let listed = Output::of(restic.current_dir(&sandbox.root)).succeeds();
    let id = |snapshot: &serde_json::Value| snapshot["short_id"].as_str().unwrap().into();
    each(&listed.json()).map(id).collect()
}

#[test]
fn the_timer_and_the_command_save_and_only_the_newest_are_kept() {
    let sandbox = with_repository();
    let daemon = sandbox.start();
    sandbox.status_when("there is no backup yet", |status| {
        status["backup"]["intervalSeconds"] == 86_400 && status["backup"]["time"].is_null()
    });
    sandbox.api().create(&config_map("by-hand", "1"));
    let back_up = || {
        let saved = sandbox.run(&["backup", "--repository", "-o", "json"]);
        let id = &saved.succeeds().json()["snapshot"];
        id.as_str().unwrap().to_owned()
    };
    let made = [back_up(), back_up(), back_up()];
    assert_eq!(snapshots(&sandbox), made[1..]);
    sandbox.status_when("it names the last", |it| {
        it["backup"]["snapshot"] == made[2]
    });
    sandbox.run(&["status"]).says("last backup ");

    sandbox.configure(json!({"backup": {"interval": "2s"}}));
    sandbox.status_when("the timer has saved", |it| {
        it["backup"]["snapshot"] != made[2]
    });
    sandbox.configure(json!({"backup": {"interval": null}}));
    sandbox.status_when("it is a day again", |it| {
        it["backup"]["intervalSeconds"] == 86_400
    });
    daemon.stop();

    fs::remove_dir_all(&sandbox.state_dir).unwrap();
    sandbox
        .run(&["restore", "--repository", "--snapshot", &made[0]])
        .exits(1)
        .says("has no backup");
    sandbox.run(&["restore", "--repository"]).succeeds();
    let _daemon = sandbox.start();
    assert_eq!(sandbox.api().value("by-hand"), "1");
}

#[test]
fn a_failure_is_named_without_the_credentials() {
    const SECRET: &str = "swordfish-1234";
    let sandbox = with_repository();
    let _daemon = sandbox.start();
    sandbox.run(&["backup", "--repository"]).succeeds();
    let good = sandbox.status_when("it is shown", |it| it["backup"]["time"].is_string());
    let mut shown = String::new();
    for (variables, cause) in [
        (format!("RESTIC_PASSWORD={SECRET}"), "wrong password"),
        // restic repeats what it cannot run.
        (format!("RESTIC_PASSWORD_COMMAND={SECRET}"), "***"),
        (SECRET.into(), "variables:1"),
    ] {
        fs::write(sandbox.root.join("variables"), variables).unwrap();
        let files = json!({"passwordFile": null, "environmentFile": "variables"});
        sandbox.configure(json!({"backup": files}));
        let failed = sandbox.run(&["backup", "--repository"]);
        shown += &failed.exits(1).says(cause).text();
        let status = sandbox.status_when(cause, |it| mentions(&it["backup"]["error"], cause));
        assert_eq!(status["backup"]["time"], good["backup"]["time"]);
        assert_eq!(status["healthy"], true);
        shown += &status.to_string();
    }
    let url = format!("rest:http://box:{SECRET}@127.0.0.1:9/");
    sandbox.configure(json!({"backup": {"repository": url}}));
    let refused = sandbox.run(&["config"]).exits(2);
    shown += &(refused.says("backup.environmentFile").text() + &sandbox.log());
    assert!(
        !shown.contains(SECRET) && !shown.contains(PASSWORD),
        "{shown}"
    );
}
