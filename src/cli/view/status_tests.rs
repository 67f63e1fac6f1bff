//! The status screen in each common kind of trouble, at 80 by 24.

use serde_json::{Value, from_value, json};

use super::Extent::{Everything, OneScreen};
use super::Freshness::Live;
use super::node;
use super::tests::{ago, calm, fitting, page};
use crate::status::Status;

#[track_caller]
fn screen(status: &Status) -> String {
    let screen = fitting(node(page(OneScreen), status, Live));
    assert!(screen.lines().count() <= 23, "{screen}");
    screen
}

/// A calm node, with these stacks in place of `shop`.
fn with_stacks(stacks: Value) -> Status {
    let mut status = calm();
    status.stacks.retain(|stack| &*stack.name != "shop");
    status.stacks.extend(from_value::<Vec<_>>(stacks).unwrap());
    status.objects = status.stacks.iter().map(|stack| stack.objects).sum();
    status.converged = status.stacks.iter().all(|stack| stack.errors.is_empty());
    status.healthy = false;
    status
}

fn behind(name: &str, other: &str) -> Value {
    let message = format!("waits for stack {other} to be applied and healthy");
    let error = json!({"message": message, "waiting": true, "waitsFor": other, "since": ago(840)});
    json!({"name": name, "state": "waiting", "objects": 3, "since": ago(840), "errors": [error]})
}

fn following(source: Value) -> Status {
    Status {
        sources: vec![from_value(source).unwrap()],
        ..calm()
    }
}

#[test]
fn a_healthy_box() {
    let source = json!({"name": "fleet", "revision": "4b825dc642cb6eb9a060e54bf8d69288fbee4904", "verified": true, "fetchedAt": ago(9_000)});
    insta::assert_snapshot!(screen(&following(source)));
}

#[test]
fn sources_that_do_not_fit_are_counted() {
    let mut status = calm();
    status.sources = from_value(json!([{"name": "a"}, {"name": "b"}, {"name": "c"}])).unwrap();
    let screen = screen(&status);
    assert!(
        screen.contains("a at no revision\nand 2 more sources (--all)\n"),
        "{screen}"
    );
}

#[test]
fn a_failed_hook() {
    let hook = json!({
        "object": "Job/shop/migrate", "file": "shop/templates/migrate.yaml", "since": ago(840),
        "message": "the pre-upgrade hook failed: Job has reached the specified backoff limit; pod migrate-x7k2p: Error, exit code 1",
        "remedy": "fix the chart or its values, or run the hook again with `kubectl -n shop delete job/migrate`",
    });
    let waiting = (0..19).map(|index| {
        json!({
            "object": format!("ConfigMap/shop/part-{index}"), "message": "waits for the pre-upgrade hooks",
            "waiting": true, "waitsFor": "shop", "since": ago(840),
        })
    });
    let errors: Value = [hook].into_iter().chain(waiting).collect();
    let shop = json!({"name": "shop", "state": "failed", "objects": 31, "since": ago(840), "errors": errors});
    let status = with_stacks(json!([
        behind("kiosk", "till"),
        shop,
        behind("till", "shop")
    ]));
    insta::assert_snapshot!(screen(&status));
    assert!(node(page(Everything), &status, Live).contains("ConfigMap/shop/part-18"));
}

#[test]
fn a_crashing_pod() {
    let crash = json!({
        "object": "Deployment/shop/web", "file": "shop/web.yaml", "line": 1, "waiting": true, "since": ago(300),
        "message": "pod web-6d4cf56db6-x7k2p: CrashLoopBackOff, exit code 137 (OOMKilled), 5 restarts, container web, image web:2; 0 of 1 replicas ready",
        "remedy": "see `kubectl logs -n shop web-6d4cf56db6-x7k2p -c web`",
    });
    let shop = json!({
        "name": "shop", "state": "progressing", "objects": 4, "applied": 4, "withHealth": 1, "since": ago(300),
        "unhealthy": [crash],
    });
    insta::assert_snapshot!(screen(&with_stacks(json!([shop]))));
}

#[test]
fn a_hold() {
    let held = (0..7).map(|index| {
        json!({
            "object": format!("ConfigMap/shop/part-{index}"), "stack": "shop", "token": "5be1c07a", "since": ago(800),
            "reason": "stack shop would lose over half of its objects at once",
            "remedy": "Restore the file, or run: trueup prune --yes",
        })
    });
    let held = from_value(held.collect()).unwrap();
    insta::assert_snapshot!(screen(&Status { held, ..calm() }));
}

#[test]
fn a_pause() {
    let shop = json!({
        "name": "shop", "state": "paused", "objects": 4, "applied": 4, "since": ago(1), "note": "enforcing revision 3",
        "paused": {"since": ago(1), "until": ago(1 - 8 * 3600), "reason": "debugging the web pod"},
        "pendingChanges": {"count": 3, "objects": ["ConfigMap/shop/web", "Deployment/shop/web", "Service/shop/web"]},
    });
    let status = Status {
        converged: false,
        ..with_stacks(json!([shop]))
    };
    insta::assert_snapshot!(screen(&status));
}

#[test]
fn a_refused_source() {
    let source = json!({
        "name": "fleet", "revision": "4b825dc642cb6eb9a060e54bf8d69288fbee4904", "verified": true, "fetchedAt": ago(9_000),
        "error": "commit 9c1185a5c5e9 has no valid signature by a key from `verify`; sign it with one, or add its key",
    });
    insta::assert_snapshot!(screen(&following(source)));
}

#[test]
fn a_stack_that_waits_is_shown_even_if_its_cause_is_not_known() {
    let alone = screen(&with_stacks(json!([behind("till", "elsewhere")])));
    assert!(
        alone.contains("stack till waits for stack elsewhere"),
        "{alone}"
    );
}

#[test]
fn a_node_whose_services_fail() {
    let services = json!([
        {"name": "kubelet", "state": "restarting", "restarts": 9, "message": "it ended with exit status 1: unknown flag --old"},
        {"name": "kube-proxy", "state": "waiting"},
    ]);
    let notices = json!([{
        "message": "pods cannot reach DNS on 10.213.0.1:53", "outage": true, "since": ago(40),
        "remedy": "have the machine's firewall accept what comes in from trueup0, and what is forwarded from and to it",
    }]);
    let status = Status {
        healthy: false,
        services: from_value(services).unwrap(),
        notices: from_value(notices).unwrap(),
        ..calm()
    };
    insta::assert_snapshot!(screen(&status));
}

#[test]
fn objects_that_nothing_serves() {
    let problem = |object, message, remedy| json!({"object": object, "file": "shop.yaml", "since": ago(300), "message": message, "remedy": remedy});
    let unhealthy = json!([
        problem(
            "Ingress/shop/web",
            "no ingress controller has given it an address",
            "add a controller that publishes its address, such as the example stack traefik",
        ),
        problem(
            "CronJob/shop/export",
            "its last run failed: pod export-29981234-x7k2p: Error, exit code 4, container main, image export:2",
            "once it is fixed, wait for its next run, or run: kubectl -n shop create job retry --from=cronjob/export",
        ),
        {"object": "Certificate/shop/web", "message": "its operator has not written a status yet", "waiting": true, "since": ago(300)},
    ]);
    let shop = json!({"name": "shop", "objects": 6, "applied": 6, "withHealth": 4, "ready": 1, "since": ago(300), "unhealthy": unhealthy});
    insta::assert_snapshot!(screen(&with_stacks(json!([shop]))));
}

#[test]
fn a_rollback_with_the_last_lines_of_the_crash() {
    let mut lines = vec!["starting".to_owned(); 17];
    lines.extend(
        (0..3).map(|it| format!("{it}: nginx: [emerg] unknown directive {}", "x".repeat(260))),
    );
    let shop = json!({
        "name": "shop", "state": "rolledBack", "revision": 4, "rolledBackFrom": 5, "objects": 4, "applied": 4, "since": ago(300),
        "note": "rolled back from revision 5 to 4 because it was not healthy within 5m (Deployment/shop/web: pod web-6d4cf56db6-x7k2p: CrashLoopBackOff, exit code 1, 5 restarts, container web, image web:2; 0 of 1 replicas updated)",
        "lastLines": {"object": "Deployment/shop/web", "pod": "web-6d4cf56db6-x7k2p", "container": "web", "lines": lines},
    });
    let source = json!({"name": "fleet", "revision": "9c1185a5c5e9fc54612808977ee8f548b2258d31", "inForce": "4b825dc642cb6eb9a060e54bf8d69288fbee4904", "verified": true, "fetchedAt": ago(600)});
    let status = Status {
        converged: false,
        running: true,
        sources: vec![from_value(source).unwrap()],
        ..with_stacks(json!([shop]))
    };
    insta::assert_snapshot!(screen(&status));
    assert_eq!(
        node(page(Everything), &status, Live)
            .matches("| starting")
            .count(),
        17
    );
}
