//! Where a plain server-side apply would leave the live object unlike the manifest, or refuse a valid one.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::objects::*;
use crate::support::{Output, Sandbox, bare_cluster, eventually, mentions, programs};

const POD_SPEC: &str = "/spec/template/spec";

/// Saves the objects beside the manifests, and runs `kubectl VERB -f` on them.
fn kubectl(sandbox: &Sandbox, verb: &str, objects: &[Value]) {
    let file = sandbox.root.join("for-kubectl.yaml");
    sandbox.declare(&file, objects.iter().cloned());
    sandbox.kubectl(&[verb, "-f", file.to_str().unwrap()]);
}

#[test]
fn an_account_that_the_file_drops_or_changes_ends_as_with_kubectl_replace() {
    let [ours, upstream] = [(); 2].map(|()| Sandbox::attached_to(bare_cluster()));
    let workloads = |account: Option<(&str, Value)>| {
        let mut web = deployment("web", "app:1");
        let mut task = job("task", "app:1");
        if let Some((key, name)) = account {
            web = web.with(&format!("{POD_SPEC}/{key}"), name.clone());
            task = task.with(&format!("{POD_SPEC}/{key}"), name);
        }
        let spec = json!({"schedule": "@daily", "jobTemplate": {"spec": task["spec"]}});
        [
            web,
            object("batch/v1", "CronJob", "task").with("/spec", spec),
        ]
    };
    kubectl(&upstream, "create", &workloads(None));
    ours.declare("app.yaml", workloads(None));
    let _daemon = ours.launch();
    for account in [
        Some(("serviceAccountName", json!("powerful"))),
        None,
        Some(("serviceAccount", json!("old"))),
        Some(("serviceAccount", json!("new"))),
        Some(("serviceAccountName", Value::Null)),
    ] {
        let objects = workloads(account.clone());
        kubectl(&upstream, "replace", &objects);
        ours.declare("app.yaml", objects);
        ours.converge();
        for object in ["Deployment/web", "CronJob/task"] {
            let [ours, theirs] = [&ours, &upstream].map(|it| it.api().field(object, "/spec"));
            assert_eq!(ours, theirs, "{account:?}");
        }
    }
    ours.stays_quiet();
}

#[test]
fn a_claim_with_blank_fields_keeps_what_the_server_filled_in_as_with_kubectl() {
    let host = Sandbox::embedded();
    let _plane = host.start();
    let class = object("storage.k8s.io/v1", "StorageClass", "usual")
        .annotated("storageclass.kubernetes.io/is-default-class", "true")
        .with("/provisioner", "example.test/local");
    host.api().create(&class);
    let claims = format!("{}?dryRun=All", host.api().path("PersistentVolumeClaim"));
    eventually("the class is the default", || {
        let answer = host.api().send("POST", &claims, &claim("probe"));
        answer.body["spec"]["storageClassName"] == "usual"
    });
    let [ours, upstream] = [(); 2].map(|()| Sandbox::attached_to(&host));
    let data = |name, level| claim(name).with("/metadata/labels/level", level);
    let blank = |name, level| {
        data(name, level)
            .with("/spec/storageClassName", Value::Null)
            .with("/spec/volumeName", "")
    };
    let declare = |level| {
        let objects = [
            blank("new", level),
            blank("old", level),
            config_map("settings", level),
        ];
        ours.declare("app.yaml", objects);
    };
    // Our manager owns the fields that an earlier release sent blank.
    ours.api()
        .apply_as(&format!("trueup:{}", ours.name), &blank("old", "0"));
    kubectl(&upstream, "apply", &[data("new", "1")]);
    declare("1");
    let _daemon = ours.launch();
    let bind = json!({"spec": {"volumeName": "disk"}});
    for (sandbox, name) in [(&ours, "new"), (&ours, "old"), (&upstream, "new")] {
        let claim = format!("PersistentVolumeClaim/{name}");
        sandbox
            .api()
            .patch(&claim, "kube-controller-manager", &bind);
    }

    kubectl(&upstream, "apply", &[data("new", "2")]);
    declare("2");
    ours.converge();
    let expected = upstream.api().object("PersistentVolumeClaim/new");
    for name in ["new", "old"] {
        let found = ours.api().object(&format!("PersistentVolumeClaim/{name}"));
        assert_eq!(found["spec"], expected["spec"]);
        assert_eq!(found["metadata"]["labels"]["level"], "2");
    }

    // An empty class is a choice, and cannot be made later.
    let classless = data("new", "2").with("/spec/storageClassName", "");
    ours.declare("app.yaml", [classless, blank("old", "2")]);
    ours.problem("app", "immutable");
}

#[test]
fn an_adopted_object_takes_the_file_s_variant_as_with_helm_upgrade() {
    let [ours, upstream] = [(); 2].map(|()| Sandbox::attached_to(bare_cluster()));
    let key = json!({"name": "settings", "key": "a"});
    let objects = |container: Value, volume: Value, port: u16, budget: &str| {
        let container = container.with("/name", "main").with("/image", "app:1");
        let web = deployment("web", "app:1")
            .with(
                CONTAINER,
                container.with("/ports", json!([{"name": "http", "containerPort": port}])),
            )
            .with(
                &format!("{POD_SPEC}/volumes"),
                json!([volume.with("/name", "data")]),
            );
        let budget =
            object("policy/v1", "PodDisruptionBudget", "web").with(&format!("/spec/{budget}"), 1);
        [web, service("web").with("/spec/ports/0/port", port), budget]
    };
    let before = objects(
        json!({
            "readinessProbe": {"tcpSocket": {"port": 80}},
            "livenessProbe": {"httpGet": {"port": 80}},
            "env": [
                {"name": "A", "value": "plain"},
                {"name": "B", "valueFrom": {"configMapKeyRef": key}},
                {"name": "C", "valueFrom": {"configMapKeyRef": key}},
            ],
        }),
        json!({"emptyDir": {}}),
        80,
        "minAvailable",
    );
    let after = objects(
        json!({
            "readinessProbe": {"httpGet": {"path": "/ready", "port": 80}},
            "livenessProbe": {"exec": {"command": ["true"]}},
            "env": [
                {"name": "A", "valueFrom": {"secretKeyRef": key}},
                {"name": "B", "valueFrom": {"secretKeyRef": key}},
                {"name": "C", "value": "plain"},
            ],
        }),
        json!({"configMap": {"name": "settings"}}),
        8080,
        "maxUnavailable",
    );
    let helm = |sandbox: &Sandbox, verb: &str, objects: &[Value]| {
        let chart = sandbox.root.join("chart");
        sandbox.write(
            chart.join("Chart.yaml"),
            "apiVersion: v2\nname: app\nversion: 1.0.0\n",
        );
        sandbox.declare(chart.join("templates/all.yaml"), objects.iter().cloned());
        let mut helm = Command::new(programs::path("helm"));
        helm.args([verb, "app", "--namespace", &sandbox.namespace])
            .arg(chart)
            .env("HOME", &sandbox.root)
            .env("KUBECONFIG", &sandbox.kubeconfig);
        Output::of(&mut helm).succeeds();
    };
    helm(&ours, "install", &before);
    helm(&upstream, "install", &before);
    helm(&upstream, "upgrade", &after);

    ours.declare("app.yaml", after);
    let diff = ours.run(&["diff"]).exits(1).stdout;
    let is_removed = |line: &str| line.trim_start().starts_with('-') && line.contains("tcpSocket");
    assert!(diff.lines().any(is_removed), "{diff}");
    let _daemon = ours.launch();
    for object in ["Deployment/web", "Service/web", "PodDisruptionBudget/web"] {
        let [ours, theirs] = [&ours, &upstream].map(|it| it.api().field(object, "/spec"));
        assert_eq!(ours, theirs);
    }
    ours.stays_quiet();
}

#[test]
fn an_api_that_refuses_a_version_on_a_create_gets_none() {
    let sandbox = Sandbox::attached_to(bare_cluster());
    let (api, version) = (sandbox.api(), "admissionregistration.k8s.io/v1");
    let rule = json!({
        "apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["configmaps"],
    });
    let selector = json!({"matchLabels": {"kubernetes.io/metadata.name": sandbox.namespace}});
    let validation = json!({
        "expression": "!has(object.metadata.resourceVersion)",
        "message": "ResourceVersion must not be set for a Create request",
    });
    let policy = json!({
        "matchConstraints": {"resourceRules": [rule], "namespaceSelector": selector},
        "validations": [validation],
    });
    let binding = json!({"policyName": sandbox.name, "validationActions": ["Deny"]});
    api.create(&object(version, "ValidatingAdmissionPolicy", &sandbox.name).with("/spec", policy));
    api.create(
        &object(version, "ValidatingAdmissionPolicyBinding", &sandbox.name).with("/spec", binding),
    );
    let probe = config_map("a", "1").with("/metadata/resourceVersion", "1");
    let path = format!("{}?dryRun=All&fieldManager=tests", api.path_of(&probe));
    eventually("the policy is in force", || {
        mentions(
            &api.send("PATCH apply", &path, &probe).body,
            "must not be set",
        )
    });

    sandbox.declare("app.yaml", [config_map("a", "1")]);
    let _daemon = sandbox.launch();
    assert_eq!(api.value("a"), "1");
}
