//! Maintenance windows, in a time zone far from UTC.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde_json::{Value, json};

use crate::support::{Daemon, Sandbox, mentions};

/// Five and a half hours east, with no summer time.
const ZONE: &str = "IST-5:30";
const OFFSET: u64 = 19_800;

fn start(node: &Sandbox) -> Daemon {
    let mut run = node.command(["run"]);
    run.env("TZ", ZONE);
    node.start_as(run)
}

fn now() -> u64 {
    SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap()
        .as_secs()
}

/// One that opens at this Unix time, for an hour.
fn window_at(time: u64) -> Value {
    let clock = |time: u64| {
        format!(
            "{:02}:{:02}",
            (time + OFFSET) / 3600 % 24,
            (time + OFFSET) / 60 % 60
        )
    };
    json!([{"from": clock(time), "to": clock(time + 3600)}])
}

#[test]
fn outside_a_window_drift_is_repaired_and_revisions_and_removals_wait() {
    let node = Sandbox::attached();
    let opening = (now() + 3 * 3600) / 60 * 60;
    node.configure(json!({"windows": window_at(opening)}));
    let write =
        |name: &str, value| node.write(format!("{name}/a.yaml"), node.config_map(name, value));
    for name in ["app", "old", "urgent"] {
        write(name, "1");
    }
    node.write("urgent/trueup.yaml", "windows: []");
    node.write("_revision", "one");
    let daemon = start(&node);
    node.converge();

    for name in ["app", "new", "urgent"] {
        write(name, "2");
    }
    node.remove("old");
    node.write("_revision", "two");
    let until =
        humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs(opening)).to_string();
    assert_eq!(
        node.problem("app", "waits for its window")["nextTry"],
        until
    );
    node.api().await_value("urgent", "2");
    daemon.stop();
    let _daemon = start(&node);
    node.stack_in_state("new", "waiting");
    node.api().edit_value("app", "drift");
    node.api().await_value("app", "1");
    node.deletes_nothing();
    assert!(mentions(&node.status()["pending"], &until) && !node.api().exists("ConfigMap/new"));

    node.run(&["status", "--running", "--wait", "60s"])
        .succeeds();
    let status = node.run(&["sync", "--fetch", "-o", "json"]).exits(1).json();
    let source = &status["sources"][0];
    assert_eq!([&source["revision"], &source["inForce"]], ["two", "one"]);
    assert_eq!([&status["healthy"], &status["running"]], [false, true]);
    assert_eq!(node.api().value("app"), "1");

    node.run(&["sync", "--now"]).succeeds();
    assert_eq!(
        [node.api().value("app"), node.api().value("new")],
        ["2", "2"]
    );
    node.api().await_gone("ConfigMap/old");
    write("app", "3");
    node.stack_in_state("app", "waiting");
    node.configure(json!({"windows": window_at(now() - 600)}));
    node.api().await_value("app", "3");
}

#[test]
fn a_revision_goes_out_by_itself_when_its_window_opens() {
    let node = Sandbox::attached();
    node.write("app/a.yaml", node.config_map("a", "1"));
    // A zone may be any number of seconds from UTC. In this one it is now 23:59:52.
    let east = (2 * 86_400 - 8 - now() % 86_400) % 86_400;
    let opening = now() + 8;
    let mut run = node.command(["run"]);
    run.env(
        "TZ",
        format!(
            "TEST-{}:{:02}:{:02}",
            east / 3600,
            east / 60 % 60,
            east % 60
        ),
    );
    let _daemon = node.start_as(run);
    node.converge();
    node.write("app/trueup.yaml", "windows: [{from: 00:00, to: 01:00}]");
    node.write("app/a.yaml", node.config_map("a", "2"));
    node.api().await_value("a", "2");
    assert!(now() + 1 >= opening);
}
