//! The same chart goes through the same changes with `helm` in one namespace, and with trueup in another.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{JobRunner, configure, helm, with_chart};
use crate::support::{Audit, Daemon, Sandbox, eventually};

const KINDS: [&str; 7] = [
    "ConfigMap",
    "Secret",
    "ServiceAccount",
    "PersistentVolumeClaim",
    "Deployment",
    "Job",
    "Pod",
];

struct Pair {
    ours: Sandbox,
    helms: Sandbox,
    daemon: Option<Daemon>,
    _runners: [JobRunner; 2],
}

impl Pair {
    fn of(fixture: &str) -> Self {
        let [ours, helms] = [(); 2].map(|()| with_chart(fixture));
        let _runners = [&ours, &helms].map(JobRunner::start);
        Self {
            ours,
            helms,
            daemon: None,
            _runners,
        }
    }

    /// Has both install or upgrade to these values, and asserts that they do the same. Returns what that was.
    #[track_caller]
    fn deploy(&mut self, values: Value, helm_exits: i32) -> Vec<String> {
        let [our_audit, helms_audit] =
            [&self.ours, &self.helms].map(|node| node.audit().starting_now());
        let file = self.helms.write("values.json", &values);
        let flags = [
            "upgrade",
            "--install",
            "app",
            "./app",
            "--take-ownership",
            "--reset-values",
            "-f",
            file.to_str().unwrap(),
        ];
        helm(&self.helms, &flags).exits(helm_exits);
        let expected = story(&helms_audit.of_helm(), &self.helms);

        // As plain `helm` does not wait for health.
        configure(&self.ours, json!({"values": values, "wait": false}));
        self.daemon.get_or_insert_with(|| self.ours.start());
        eventually(&format!("trueup has done {expected:#?}"), || {
            let done = story(&our_audit, &self.ours);
            if done == expected { Ok(()) } else { Err(done) }
        });
        let status = self.ours.sync();
        assert_eq!(status["converged"], helm_exits == 0, "{status}");
        assert_eq!(status["held"], json!([]));
        assert_eq!(objects(&self.ours), objects(&self.helms));
        assert_eq!(story(&our_audit, &self.ours), expected);
        expected
    }
}

/// Each create and delete of a hook, in order. The ordinary objects, whose order is free, count as one step.
fn story(audit: &Audit, node: &Sandbox) -> Vec<String> {
    const ORDINARY: [&str; 7] = ["release", "settings", "mode", "env", "db", "web", "runner"];
    let mut writes = audit.writes();
    writes.retain(|write| write.namespace == node.namespace && write.code < 300);
    writes.retain(|write| write.resource != "namespaces" && !write.name.starts_with("sh.helm."));
    writes.sort_by(|a, b| a.time.cmp(&b.time));
    let mut steps = Vec::new();
    for write in writes {
        let object = format!("{}/{}", write.resource, write.name);
        if write.verb == "delete" {
            steps.push(format!("delete {object}"));
        } else if ORDINARY.contains(&write.name.as_str()) {
            steps.push("objects".into());
        } else if write.code == 201 {
            steps.push(format!("create {object}"));
        }
    }
    steps.dedup();
    steps
}

/// What is in the namespace, without what either tool adds, and with only the keys of a Secret.
fn objects(node: &Sandbox) -> BTreeMap<String, Value> {
    let mut found = BTreeMap::new();
    for kind in KINDS {
        for mut object in node.api().list(kind) {
            let name = object["metadata"]["name"].as_str().unwrap().to_owned();
            if kind == "Secret" {
                object["data"] = object["data"]
                    .as_object()
                    .into_iter()
                    .flat_map(|data| data.keys().cloned())
                    .collect();
            }
            let pod = if kind == "Pod" {
                &object["spec"]
            } else {
                &object["spec"]["template"]["spec"]
            };
            let metadata = &object["metadata"];
            let essence = json!([
                object["data"],
                pod["containers"][0]["image"],
                metadata["labels"]["tier"],
                metadata["labels"]["app.kubernetes.io/managed-by"],
                metadata["annotations"]["helm.sh/hook"],
                metadata["annotations"]["meta.helm.sh/release-name"],
                metadata["annotations"]["meta.helm.sh/release-namespace"] == node.namespace,
            ]);
            if !name.starts_with("sh.helm.") {
                found.insert(format!("{kind}/{name}"), essence);
            }
        }
    }
    found
}

#[test]
fn every_event_weight_and_delete_policy_has_the_effect_that_it_has_in_helm() {
    let mut pair = Pair::of("every-hook");
    let install = pair.deploy(json!({}), 0);
    assert!(install.contains(&"delete pods/probe".into()), "{install:?}");
    let upgrade = pair.deploy(json!({"level": 2}), 0);
    assert!(
        upgrade.contains(&"create jobs/precheck".into()),
        "{upgrade:?}"
    );
    let failure = pair.deploy(json!({"level": 3, "breaks": true}), 1);
    assert!(
        failure.contains(&"delete jobs/breaks".into()),
        "{failure:?}"
    );
    pair.ours.problem("app", "trueup sync --render app");
    pair.deploy(json!({"level": 4}), 0);
    assert_eq!(pair.ours.api().value("release"), "false true 4 4");

    let audit = pair.ours.audit().starting_now();
    let _daemon = pair.ours.restart(pair.daemon.take().unwrap());
    assert_eq!(pair.ours.converge()["stacks"][1]["warnings"], json!([]));
    pair.ours.run(&["diff"]).succeeds();
    pair.ours.stays_quiet();
    assert_eq!(audit.writes(), []);
}

#[test]
fn charts_that_once_went_wrong_install_and_upgrade_as_in_helm() {
    for fixture in [
        "hook-claim",
        "hook-same-name",
        "install-only-hook",
        "own-namespace",
        "post-hook-deadlock",
        "upgrade-hook-on-install",
    ] {
        eprintln!("{fixture}");
        let mut pair = Pair::of(fixture);
        pair.deploy(json!({}), 0);
        let first = pair.ours.api().object("Secret/disk-key");
        pair.deploy(json!({"level": 2}), 0);
        assert_eq!(pair.ours.api().object("Secret/disk-key"), first);
    }
}

#[test]
fn hidden_files_and_repeated_keys_are_read_as_helm_reads_them() {
    let mut pair = Pair::of("dot-files");
    pair.deploy(json!({}), 0);
    let (node, api) = (&pair.ours, pair.ours.api());
    api.await_field("ConfigMap/env", "/data/v", "MODE=strict\n");
    node.write("app/files/.env", "MODE=lax");
    api.await_field("ConfigMap/env", "/data/v", "MODE=lax");

    let mut pair = Pair::of("repeated-key");
    pair.deploy(json!({}), 0);
    let warning = &pair.ours.stack("app")["warnings"][0];
    assert_eq!(warning["file"], "app/templates/settings.yaml");
    assert!(
        warning["message"].as_str().unwrap().contains("`tier`"),
        "{warning}"
    );
}
