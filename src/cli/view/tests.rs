//! The screens, 80 columns wide.

use serde_json::{Value, from_value, json};

use super::Extent::{Everything, OneScreen};
use super::Freshness::{Live, Saved};
use super::*;
use crate::cli::output::Screen;
use crate::diagnostic::Diagnostic;
use crate::diff::DiffReport;
use crate::object::{ObjectId, PrivateValues};
use crate::reconcile::{PlannedChange, Preview, Previewed};
use crate::status::{Held, Status, Timestamp};

const NOW: u64 = 1_800_000_000;

pub fn ago(seconds: i64) -> Timestamp {
    Timestamp(NOW.saturating_add_signed(-seconds))
}

pub fn page(extent: Extent) -> Page {
    Page::new(Screen::PLAIN, ago(0), extent)
}

#[track_caller]
pub fn fitting(text: String) -> String {
    assert!(
        text.lines().all(|line| line.chars().count() <= 80),
        "too wide:\n{text}"
    );
    text
}

fn ready(name: &str, objects: usize) -> Value {
    json!({"name": name, "state": "ready", "revision": 1, "objects": objects, "applied": objects, "since": ago(400_000)})
}

pub fn calm() -> Status {
    from_value(json!({
        "version": "1.2.3", "node": "press-07", "time": ago(600), "converged": true, "healthy": true,
        "checksum": format!("sha256:9f3c2e1{}", "0".repeat(57)), "inputs": format!("sha256:71d04ab{}", "0".repeat(57)),
        "objects": 52, "apiserver": {"reachable": true},
        "stacks": [ready("builtin:default-sccs", 21), ready("monitoring", 27), ready("shop", 4)],
        "recent": [
            {"time": ago(400_000), "action": "created", "stack": "shop", "object": "Service/shop/web"},
            {"time": ago(90_000), "action": "pruned", "stack": "shop", "object": "ConfigMap/shop/old"},
            {"time": ago(9_000), "action": "updated", "stack": "shop", "object": "Deployment/shop/web"},
            {"time": ago(300), "action": "repaired", "stack": "shop", "object": "Service/shop/web", "by": "kubectl-edit"},
        ],
    }))
    .unwrap()
}

fn held_crd() -> Held {
    from_value(json!({
        "object": "CustomResourceDefinition/podmonitors.monitoring.coreos.com", "stack": "monitoring",
        "reason": "deleting it also deletes 1 PodMonitor", "token": "5be1c07a", "since": ago(800),
        "remedy": "restore the file, or run: trueup prune --yes",
    }))
    .unwrap()
}

fn troubled() -> Status {
    let mut status = Status {
        converged: false,
        healthy: false,
        objects: 80,
        held: vec![held_crd()],
        ..calm()
    };
    let stacks = json!([
        {"name": "site", "state": "waiting", "objects": 2, "applied": 1, "since": ago(840), "errors": [{
            "file": "site/hmi.yaml", "line": 1, "object": "Ingress/default/hmi", "waiting": true,
            "message": "webhook validate.nginx.ingress.kubernetes.io has no endpoints",
            "since": ago(840), "nextTry": ago(-40),
        }]},
        {"name": "metallb", "state": "failed", "objects": 26, "applied": 26, "withHealth": 2, "ready": 2,
         "since": ago(840), "note": "enforcing revision 4", "errors": [{
            "file": "metallb/native.yaml", "line": 212, "column": 7, "since": ago(840),
            "message": "a value is missing after ':'", "remedy": "correct the file; nothing in this stack was changed",
        }]},
    ]);
    status.stacks.extend(from_value::<Vec<_>>(stacks).unwrap());
    let edit = json!({"object": "ConfigMap/shop/settings", "stack": "shop", "manager": "kubectl-patch", "fields": ["data.debug"]});
    status.hand_edits.push(from_value(edit).unwrap());
    status
}

#[test]
fn a_troubled_node_fits_one_screen() {
    let screen = fitting(node(page(OneScreen), &troubled(), Live));
    assert!(screen.lines().count() <= 23, "{screen}");
    insta::assert_snapshot!(screen);
}

#[test]
fn an_outage_a_pause_and_a_rejected_config() {
    let mut status = Status {
        converged: false,
        ..calm()
    };
    status.apiserver =
        from_value(json!({"message": "connection refused", "since": ago(50)})).unwrap();
    status.paused =
        from_value(json!({"since": ago(600), "until": ago(-3000), "reason": "line stop"})).unwrap();
    let services = json!([
        {"name": "kube-apiserver", "state": "restarting", "restarts": 3, "message": "port 6443 is in use"},
        {"name": "kube-scheduler", "state": "waiting"},
    ]);
    status.services = from_value(services).unwrap();
    let notice = json!({
        "file": "/etc/trueup/config.yaml", "line": 3, "column": 1, "blocking": true, "since": ago(20),
        "message": "the config edit was rejected, and the running config is kept: unknown key `prun`",
        "remedy": "did you mean `prune`?",
    });
    status.notices.push(from_value(notice).unwrap());
    insta::assert_snapshot!(fitting(node(page(OneScreen), &status, Live)));
}

#[test]
fn a_dead_daemon() {
    insta::assert_snapshot!(fitting(node(page(OneScreen), &calm(), Saved)));
}

#[test]
fn any_amount_of_trouble_is_cut_short_unless_all_is_asked_for() {
    let mut status = troubled();
    status.stacks = (0..200).flat_map(|_| troubled().stacks).collect();
    status.held = (0..200)
        .map(|token| Held {
            token: Some(token.to_string()),
            ..held_crd()
        })
        .collect();
    assert!(node(page(OneScreen), &status, Live).lines().count() <= 23);
    assert_eq!(
        node(page(Everything), &status, Live)
            .matches("metallb/native.yaml")
            .count(),
        200
    );
}

#[test]
fn no_text_from_outside_reaches_the_terminal_raw() {
    let text = serde_json::to_string(&troubled()).unwrap();
    let hostile = [
        "press",
        "shop",
        "metallb",
        "webhook",
        "revision ",
        "kubectl",
        "restore",
    ]
    .iter()
    .fold(text, |text, word| {
        text.replace(word, &format!("\\u001b[2J\\nforged {word}"))
    })
    .replace("\\u001b[2J\\nforged pressing", "pressing");
    let screen = node(
        page(Everything),
        &serde_json::from_str(&hostile).unwrap(),
        Live,
    );
    assert!(screen.contains(r"\u{1b}[2J\nforged"));
    assert!(
        !screen.contains('\x1b') && !screen.contains("\nforged"),
        "{screen}"
    );
}

#[test]
fn one_object() {
    let status = json!({
        "object": "Deployment/shop/web", "stack": "shop", "file": "shop/web.yaml", "line": 12, "converged": true,
        "state": "applied", "health": "0 of 1 replicas are ready", "lastChange": ago(9_000),
        "lastDrift": {"time": ago(300), "what": "changed", "by": "kubectl-edit"},
        "handEdits": [{"manager": "kubectl-patch", "fields": ["spec.paused"]}],
    });
    insta::assert_snapshot!(fitting(object(
        page(Everything),
        &from_value(status).unwrap()
    )));
}

#[test]
fn revisions_and_held_deletions() {
    let revisions = json!([
        {"revision": 1, "time": ago(400_000), "objects": 4, "healthy": true, "enforced": true,
         "added": ["Namespace/shop", "Service/shop/web", "Deployment/shop/web", "ConfigMap/shop/old"]},
        {"revision": 2, "time": ago(9_000), "objects": 3, "changed": ["Deployment/shop/web"], "removed": ["ConfigMap/shop/old"]},
    ]);
    let history = history(page(OneScreen), &from_value::<Vec<_>>(revisions).unwrap());
    let pruned = pruned(
        page(Everything),
        &["Namespace/old".into()],
        &[],
        &[held_crd()],
    );
    insta::assert_snapshot!(fitting(history + "\n" + &pruned));
}

fn previewed(object: &str, diff: PlannedChange) -> Previewed {
    let object: ObjectId = from_value(object.into()).unwrap();
    Previewed {
        object,
        stack: "shop".into(),
        sensitive: false,
        was_decrypted: false,
        diff,
    }
}

fn deployment(replicas: u32, image: &str, env: Value) -> Value {
    let containers = json!([{"name": "web", "image": image, "env": env}]);
    json!({"spec": {"replicas": replicas, "template": {"spec": {"containers": containers}}}})
}

#[test]
fn a_plan_with_every_kind_of_change() {
    let change = |before, after| PlannedChange::Change { before, after };
    let file =
        |port| json!({"data": {"app.ini": format!("[a]\nb=1\nc=2\nd=3\nport={port}\ne=4\n")}});
    let role = |name| json!({"roleRef": {"name": name}});
    let (mode, debug) = (
        json!({"name": "MODE", "value": "a"}),
        json!({"name": "DEBUG", "value": "1"}),
    );
    let changes = vec![
        previewed("Service/shop/web", PlannedChange::Create),
        previewed(
            "Deployment.apps/shop/web",
            change(
                deployment(2, "nginx:1.27", json!([mode])),
                deployment(3, "nginx:1.28", json!([debug, mode])),
            ),
        ),
        previewed(
            "Deployment.apps/shop/api",
            change(deployment(1, "a", json!([])), deployment(2, "a", json!([]))),
        ),
        previewed("ConfigMap/shop/settings", change(file(80), file(8080))),
        previewed(
            "Secret/shop/login",
            change(
                json!({"data": {"pin": "MQ==", "old": "Mg==", "same": "Mw=="}}),
                json!({"data": {"pin": "NA==", "same": "Mw=="}}),
            ),
        ),
        previewed(
            "RoleBinding/shop/web",
            PlannedChange::Replace {
                before: role("view"),
                after: role("edit"),
                field: "roleRef".into(),
            },
        ),
        previewed("ConfigMap/shop/old", PlannedChange::Delete),
        previewed(
            "Service/shop/db",
            PlannedChange::Error("spec.ports: Required value".into()),
        ),
    ];
    let diagnostics = vec![Diagnostic::new("the file is empty").in_file("site/hmi.yaml")];
    let report = DiffReport::new(
        Preview {
            changes,
            held: vec![held_crd()],
            diagnostics,
        },
        None,
    );
    insta::assert_snapshot!(fitting(diff(page(Everything), &report, Tense::Planned)));
}

#[test]
fn a_decrypted_object_shows_no_value_in_text_or_json() {
    let before = deployment(
        1,
        "MARKER-1",
        json!([{"name": "MARKER-2", "value": "a\nMARKER-3\n"}]),
    );
    let after = deployment(1, "MARKER-4", json!("MARKER-5"));
    let change = Previewed {
        sensitive: true,
        ..previewed(
            "Deployment.apps/a/b",
            PlannedChange::Change { before, after },
        )
    };
    let report = DiffReport::new(
        Preview {
            changes: vec![change],
            held: Vec::new(),
            diagnostics: Vec::new(),
        },
        None,
    );
    let shown =
        diff(page(Everything), &report, Tense::Planned) + &serde_json::to_string(&report).unwrap();
    assert!(
        shown.contains("containers[0].image: *** -> ***") && !shown.contains("MARKER"),
        "{shown}"
    );
}

fn report(changes: Vec<Previewed>, decrypted: Option<&PrivateValues>) -> DiffReport {
    let preview = Preview {
        changes,
        held: Vec::new(),
        diagnostics: Vec::new(),
    };
    DiffReport::new(preview, decrypted)
}

#[test]
fn beside_encrypted_values_a_chart_still_shows_its_replicas_and_images() {
    let mut decrypted = PrivateValues::default();
    decrypted.insert("MARKER-new");
    let env = |value| json!([{"name": "PASSWORD", "value": value}]);
    let change = |name, before, after| Previewed {
        sensitive: true,
        ..previewed(name, PlannedChange::Change { before, after })
    };
    let changes = vec![
        change(
            "Deployment.apps/a/web",
            deployment(1, "web:1", env("MARKER-old")),
            deployment(2, "web:2", env("wen-REKRAM")),
        ),
        change(
            "Deployment.apps/a/private",
            deployment(1, "MARKER-old/web:1", json!([])),
            deployment(1, "MARKER-new/web:1", json!([])),
        ),
    ];
    let report = report(changes, Some(&decrypted));
    let shown = diff(page(Everything), &report, Tense::Planned);
    assert!(
        !shown.contains("MARKER") && !shown.contains("REKRAM"),
        "{shown}"
    );
    assert!(shown.contains("spec.replicas: 1 -> 2"), "{shown}");
    assert!(
        shown.contains(r#"containers[web].image: "web:1" -> "web:2""#),
        "{shown}"
    );
}

#[test]
fn a_chart_upgrade_tells_its_labels_once_and_its_summary_has_one_line_an_object() {
    let labelled = |version, mut object: Value| {
        object["metadata"] = json!({"labels": {"helm.sh/chart": version}});
        object
    };
    let upgrade = |name, before, after| {
        let before = labelled("shop-1.0.0", before);
        let after = labelled("shop-1.1.0", after);
        previewed(name, PlannedChange::Change { before, after })
    };
    let web = |image| deployment(1, image, json!([]));
    let changes = vec![
        upgrade("ConfigMap/shop/web", json!({}), json!({})),
        upgrade("Service/shop/web", json!({}), json!({})),
        upgrade("Deployment.apps/shop/web", web("web:1"), web("web:2")),
        previewed("ConfigMap/shop/old", PlannedChange::Delete),
    ];
    let report = report(changes, None);
    let full = diff(page(Everything), &report, Tense::Planned);
    insta::assert_snapshot!(fitting(
        full + "\n" + &diff_summary(page(Everything), &report)
    ));
}
