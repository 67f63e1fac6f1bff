//! Metrics, probes and logs, and that no secret shows in anything that trueup prints.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::support::{Output, Sandbox, eventually, free_port};

/// The whole response, head and body.
fn http(port: u16, request: &str) -> String {
    ask(connect(port), request)
}

fn connect(port: u16) -> TcpStream {
    eventually("the metrics port is open", || {
        TcpStream::connect(("127.0.0.1", port))
    })
}

fn ask(mut stream: TcpStream, request: &str) -> String {
    write!(stream, "{request} HTTP/1.1\r\nHost: localhost\r\n\r\n").unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).unwrap();
    response
}

fn serve_metrics(sandbox: &Sandbox) -> u16 {
    let port = free_port();
    sandbox.configure(json!({"metrics": {"listen": format!("127.0.0.1:{port}")}}));
    port
}

const ALERTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/config/alerts.yaml");

#[test]
fn metrics_follow_the_status_and_name_no_stack() {
    let sandbox = Sandbox::attached();
    let port = serve_metrics(&sandbox);
    sandbox.write("shop.yaml", sandbox.config_map("a", "1"));
    sandbox.write("_revision", "4f2a9c1");
    sandbox.configure(json!({"backup": {"repository": "unused", "passwordFile": "unused"}}));
    let _daemon = sandbox.start();
    sandbox.converge();
    let metrics = http(port, "GET /metrics");
    for line in [
        "trueup_converged 1",
        "trueup_objects_applied 1",
        "trueup_backup_last_success_timestamp_seconds 0",
        "trueup_backup_interval_seconds 86400",
        "trueup_changes_total{action=\"created\"} 1",
    ] {
        assert!(
            metrics.lines().any(|it| it == line),
            "no {line} in {metrics}"
        );
    }
    assert!(!metrics.contains("shop"));

    let words = |text: &str| -> Vec<String> {
        let words = text.split(|c: char| !c.is_ascii_lowercase() && c != '_');
        words
            .filter(|word| word.starts_with("trueup_"))
            .map(String::from)
            .collect()
    };
    let manual = include_str!("../../docs/reference/monitoring.md");
    let samples: Vec<_> = metrics
        .lines()
        .filter(|line| line.starts_with("trueup_"))
        .flat_map(words)
        .collect();
    assert!(
        samples.iter().all(|name| words(manual).contains(name)),
        "docs/reference/monitoring.md lacks a metric"
    );
    for name in words(&std::fs::read_to_string(ALERTS).unwrap()) {
        assert!(
            samples.contains(&name) || name == "trueup_report_interval_seconds",
            "an alert uses {name}, which is not served"
        );
    }

    sandbox.write("shop.yaml", "kind: [");
    eventually("the fault shows", || {
        http(port, "GET /metrics").contains("trueup_stacks{state=\"failed\"} 1")
    });
    for (request, code) in [
        ("GET /healthz", 200),
        ("GET /readyz", 200),
        ("POST /metrics", 405),
        ("GET /sync", 404),
    ] {
        assert!(
            http(port, request).starts_with(&format!("HTTP/1.1 {code}")),
            "{request}"
        );
    }
}

#[test]
fn idle_connections_to_the_metrics_port_give_way_to_a_probe_oldest_first() {
    let sandbox = Sandbox::offline();
    sandbox.configure(json!({"kubeconfig": sandbox.root.join("absent")}));
    let port = serve_metrics(&sandbox);
    let _daemon = sandbox.start();
    let mut idle: Vec<_> = (0..100).map(|_| connect(port)).collect();
    assert!(http(port, "GET /healthz").starts_with("HTTP/1.1 200"));
    // Of 101 connections, the first 37 had to go. The probe has not waited for the next to time out.
    assert!(ask(idle.remove(37), "GET /healthz").starts_with("HTTP/1.1 200"));
    idle[36].set_nonblocking(true).unwrap();
    assert_eq!(idle[36].read(&mut [0]).unwrap(), 0);
}

#[test]
fn a_taken_metrics_port_is_reported_and_moving_it_needs_no_restart() {
    let sandbox = Sandbox::offline();
    sandbox.configure(json!({"kubeconfig": sandbox.root.join("absent")}));
    let _taken = TcpListener::bind(("127.0.0.1", serve_metrics(&sandbox))).unwrap();
    let _daemon = sandbox.start();
    sandbox.status_when("the port is reported", |status| {
        status["notices"].to_string().contains("in use")
    });
    let port = serve_metrics(&sandbox);
    assert!(http(port, "GET /healthz").starts_with("HTTP/1.1 200"));
    assert!(http(port, "GET /readyz").starts_with("HTTP/1.1 503"));
    sandbox.status_when("the notice goes", |status| {
        !status["notices"].to_string().contains("in use")
    });
}

#[test]
#[ignore = "needs promtool, from the Debian package prometheus"]
fn the_example_alerts_fire_for_boxes_that_push() {
    let cases = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/tests/fixtures/alerts-test.yaml"
    );
    Output::of(Command::new("promtool").args(["test", "rules", cases])).succeeds();
}

#[test]
fn each_change_is_one_json_line_and_a_pass_that_changes_nothing_logs_nothing() {
    let sandbox = Sandbox::attached();
    sandbox.write("shop.yaml", sandbox.config_map("a", "1"));
    let _daemon = sandbox.start_as(sandbox.command(["run", "--log-format", "json"]));
    sandbox.converge();
    sandbox.api().patch(
        "ConfigMap/a",
        "kubectl-edit",
        &json!({"data": {"value": "2"}}),
    );
    let log = eventually("the repair is logged", || {
        Some(sandbox.log()).filter(|log| log.contains("repaired"))
    });
    let lines = log
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap());
    let changes: Vec<_> = lines.filter(|line| line["action"].is_string()).collect();
    assert_eq!(
        changes
            .iter()
            .map(|line| &line["action"])
            .collect::<Vec<_>>(),
        ["created", "repaired"]
    );
    assert_eq!(changes[1]["stack"], "shop");
    assert_eq!(
        changes[1]["object"],
        format!("ConfigMap/{}/a", sandbox.namespace)
    );

    sandbox.converge();
    let before = sandbox.log();
    sandbox.run(&["sync"]).succeeds();
    assert_eq!(sandbox.log(), before);
}

#[test]
fn a_marker_planted_in_secrets_appears_nowhere() {
    // Digits only, so that it can also stand where a number is a mistake.
    const MARKER: &str = "773019284655";
    let secret = |name: &str, rest: &str| {
        format!(
            "apiVersion: v1\nkind: Secret\nmetadata: {{name: {name}, namespace: @NS@}}\n{rest}\n"
        )
    };
    let sandbox = Sandbox::attached();
    let port = serve_metrics(&sandbox);
    sandbox.write(
        "valid.yaml",
        secret(
            "valid",
            &format!("stringData: {{pin: '{MARKER}', gone: '{MARKER}'}}"),
        ),
    );
    sandbox.write(
        "fixed.yaml",
        secret(
            "fixed",
            &format!("immutable: true\nstringData: {{pin: '{MARKER}'}}"),
        ),
    );
    let _daemon = sandbox.start_as(sandbox.command(["run", "--log-level", "debug"]));
    sandbox.converge();
    let encoded = BASE64_STANDARD.encode(MARKER);
    let api = sandbox.api();
    api.patch(
        "Secret/valid",
        "kubectl-edit",
        &json!({"data": {"pin": "eA==", "added": encoded}}),
    );
    eventually("the drift is repaired", || {
        api.object("Secret/valid")["data"]["pin"] == encoded
    });

    sandbox.run(&["pause", "valid"]).succeeds();
    sandbox.write(
        "valid.yaml",
        secret("valid", &format!("stringData: {{pin: '{MARKER}0'}}")),
    );
    sandbox.write(
        "fixed.yaml",
        secret(
            "fixed",
            &format!("immutable: true\nstringData: {{pin: '{MARKER}0'}}"),
        ),
    );
    let invalid = [
        format!("stringData: {{pin: {MARKER}}}"),
        format!("data: {{pin: '{MARKER}!'}}"),
        format!("data: '{MARKER}'"),
        format!("stringData: {{pin: \"{MARKER}}}"),
        format!("stringData: {{pin: !!int {MARKER}x}}"),
        format!("stringData:\n  pin: '{MARKER}'\n  pin: '{MARKER}'"),
        format!("stringdata: {{pin: '{MARKER}'}}"),
        format!(
            "type: kubernetes.io/dockerconfigjson\nstringData: {{.dockerconfigjson: '{MARKER}'}}"
        ),
        format!("type: kubernetes.io/tls\nstringData: {{tls.key: '{MARKER}'}}"),
    ];
    for (index, rest) in invalid.iter().enumerate() {
        sandbox.write(
            format!("bad{index}.yaml"),
            secret(&format!("bad{index}"), rest),
        );
    }
    sandbox.run(&["sync"]).exits(1);
    sandbox.status_when("every bad Secret is refused", |status| {
        status["stacks"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|it| it["state"] == "failed")
            .count()
            > invalid.len()
    });
    sandbox
        .run(&["diff"])
        .exits(2)
        .says("~ data.pin: *** -> ***")
        .says("- data.gone: ***");

    let mut seen = vec![sandbox.log(), http(port, "GET /metrics")];
    let events = || {
        sandbox
            .kubectl(&["get", "events", "-A", "-o", "json"])
            .stdout
    };
    seen.push(eventually("a fault is posted", || {
        Some(events()).filter(|events| events.contains("bad0.yaml"))
    }));
    for command in [
        "status --all",
        "status valid",
        "status Secret/valid",
        "diff",
        "check",
        "render",
        "history valid",
    ] {
        for format in ["text", "json"] {
            let output = sandbox.run(&command.split(' ').chain(["-o", format]).collect::<Vec<_>>());
            assert!(output.code < 2 || command == "diff", "{output:?}");
            seen.push(output.text());
        }
    }
    for text in seen {
        assert!(
            !text.contains(MARKER) && !text.contains(&encoded),
            "the marker leaked:\n{text}"
        );
    }
}
