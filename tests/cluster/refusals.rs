//! Manifests that the server will not take, for now or for good.

use serde_json::{Value, json};

use crate::support::objects::*;
use crate::support::{Sandbox, eventually, mentions};

// Hazards: permanent errors sent as 500; very large objects.
#[test]
fn an_invalid_manifest_is_a_fault_in_its_file_however_the_server_words_it() {
    let sandbox = Sandbox::attached();
    let widgets = Widgets::of(&sandbox.name);
    let twice = json!([{"name": "A", "value": "1"}, {"name": "A", "value": "2"}]);
    let described = |widgets: &Widgets, size| {
        widgets.definition(&["v1"]).with(
            "/spec/versions/0/schema/openAPIV3Schema/description",
            "x".repeat(size),
        )
    };
    let invalid = [
        (
            "repeated",
            deployment("repeated", "app:1").with(&format!("{CONTAINER}/env"), twice),
        ),
        (
            "misspelt",
            deployment("misspelt", "app:1").with("/spec/replica", 1),
        ),
        ("number", config_map("number", "").with("/data/value", 1)),
        (
            "base64",
            config_map("base64", "").with("/binaryData/key", "!"),
        ),
        (
            "over-kind-limit",
            config_map("large", &"x".repeat(1_100_000)),
        ),
        (
            "over-etcd-limit",
            described(&Widgets::of(&format!("etcd.{}", sandbox.name)), 2_000_000),
        ),
        (
            "over-request-limit",
            described(
                &Widgets::of(&format!("request.{}", sandbox.name)),
                3_700_000,
            ),
        ),
    ];
    for (stack, object) in &invalid {
        sandbox.declare(format!("{stack}.yaml"), [object.clone()]);
    }
    sandbox.declare("large-but-valid.yaml", [described(&widgets, 700_000)]);
    let _daemon = sandbox.start();

    for (stack, _) in &invalid {
        let error = &sandbox.stack_in_state(stack, "failed")["errors"][0];
        assert_eq!(
            (&error["file"], &error["waiting"]),
            (&json!(format!("{stack}.yaml")), &json!(false))
        );
        assert!(
            error["message"]
                .as_str()
                .is_some_and(|text| text.len() < 1000 && !text.contains('\n')),
            "{error}"
        );
    }
    sandbox.stack_in_state("large-but-valid", "ready");
    assert_eq!(sandbox.status()["apiserver"]["reachable"], true);
    let audit = sandbox.audit().starting_now();
    sandbox.give_every_chance();
    // Each of the three passes may try an object again, and so may its own timer.
    assert!(
        audit.writes().len() <= 4 * invalid.len(),
        "retries are slow"
    );

    sandbox.declare("number.yaml", [config_map("number", "1")]);
    sandbox.api().await_value("number", "1");
}

#[test]
fn an_edit_with_one_invalid_object_is_not_half_applied() {
    let sandbox = Sandbox::attached();
    sandbox.declare(
        "app.yaml",
        [config_map("a", "1"), deployment("web", "app:1")],
    );
    let daemon = sandbox.launch();
    let (api, audit) = (sandbox.api(), sandbox.audit().starting_now());

    let edit = |web| [config_map("a", "2"), config_map("new", "2"), web];
    sandbox.declare(
        "app.yaml",
        edit(deployment("web", "app:2").with("/spec/replica", 2)),
    );
    assert!(mentions(
        &sandbox.problem("app", "replica")["object"],
        "Deployment"
    ));
    let _daemon = sandbox.restart(daemon);
    sandbox.stack_in_state("app", "failed");
    assert_eq!(audit.writes(), []);

    api.edit_value("a", "drifted");
    api.await_value("a", "1");
    sandbox.declare("app.yaml", edit(deployment("web", "app:2")));
    sandbox.converge();
    assert_eq!([api.value("a"), api.value("new")], ["2", "2"]);
}

// Hazard: webhook with no backend.
#[test]
fn a_dead_webhook_makes_its_objects_wait_and_does_not_block_the_edit_that_fixes_it() {
    let sandbox = Sandbox::attached();
    let (api, hook) = (sandbox.api(), dead_webhook(&sandbox.name));
    let await_refusals = || {
        let probe = format!("{}?dryRun=All", api.path("ConfigMap"));
        eventually("the webhook bites", || {
            api.send("POST", &probe, &config_map("probe", "")).code == 500
        });
    };
    sandbox.declare(
        "app.yaml",
        [hook.clone(), config_map("a", "1"), service("web")],
    );
    let _daemon = sandbox.launch();
    await_refusals();

    sandbox.declare(
        "app.yaml",
        [
            hook.clone(),
            config_map("a", "2"),
            service("web").with("/spec/ports/0/port", 81),
        ],
    );
    api.await_field("Service/web", "/spec/ports/0/port", 81);
    assert_eq!(sandbox.problem("app", "dead.example.test")["waiting"], true);
    sandbox.stack_in_state("app", "waiting");

    sandbox.declare(
        "app.yaml",
        [
            hook.clone().with("/webhooks/0/failurePolicy", "Ignore"),
            config_map("a", "3"),
        ],
    );
    api.await_value("a", "3");
    api.await_gone("Service/web");

    sandbox.declare("app.yaml", [hook, config_map("a", "3")]);
    await_refusals();
    sandbox.declare("app.yaml", []);
    api.await_gone("ConfigMap/a");
}

// Hazard: immutable fields.
#[test]
fn an_immutable_field_is_named_with_the_way_out_and_the_object_is_left_alone() {
    let sandbox = Sandbox::attached();
    let web = |label: &str| {
        let web = deployment("web", "app:1").with("/spec/selector/matchLabels/app", label);
        web.with("/spec/template/metadata/labels/app", label)
    };
    let binding = |role: &str| {
        let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": role});
        object("rbac.authorization.k8s.io/v1", "RoleBinding", "binding").with("/roleRef", role)
    };
    let sealed = |value: &str| config_map("sealed", value).with("/immutable", true);
    let data = |class: &str| {
        claim("data")
            .with("/spec/storageClassName", class)
            .annotated("trueup/recreate", "true")
    };
    let store = |class: &str| {
        let template = json!({"metadata": {"name": "data"}, "spec": data(class)["spec"]});
        let store = workload("StatefulSet", "store", "app:1").with("/spec/replicas", 0);
        store.with("/spec/volumeClaimTemplates", json!([template]))
    };
    let declare = |value: &str| {
        let stacks = [
            ("web", web(value)),
            ("binding", binding(value)),
            ("sealed", sealed(value)),
        ];
        for (stack, object) in stacks
            .into_iter()
            .chain([("data", data(value)), ("store", store(value))])
        {
            sandbox.declare(format!("{stack}.yaml"), [object]);
        }
    };
    declare("one");
    let _daemon = sandbox.launch();

    declare("two");
    for (stack, field) in [
        ("web", "selector"),
        ("binding", "roleRef"),
        ("sealed", "data"),
        ("store", "spec"),
    ] {
        let error = sandbox.problem(stack, "trueup/recreate");
        assert!(
            error["message"]
                .as_str()
                .is_some_and(|text| text.contains(field) && text.len() < 200),
            "{error}"
        );
    }
    sandbox.problem("data", "trueup/prune");
    sandbox.deletes_nothing();

    sandbox.declare("data.yaml", [data("two").annotated("trueup/prune", "true")]);
    sandbox.api().await_field(
        "PersistentVolumeClaim/data",
        "/spec/storageClassName",
        "two",
    );
}

// Hazard: immutable fields.
#[test]
fn jobs_and_objects_that_opt_in_are_recreated_but_never_for_an_invalid_manifest() {
    let sandbox = Sandbox::attached();
    let api = sandbox.api();
    let sealed = |name, value| config_map(name, value).with("/immutable", true);
    let stack = |value, image| {
        let flux = sealed("flux", value).annotated("kustomize.toolkit.fluxcd.io/force", "enabled");
        [
            sealed("own", value).annotated("trueup/recreate", "true"),
            flux,
            job("task", image),
        ]
    };
    sandbox.declare("app.yaml", stack("1", "app:1"));
    sandbox.declare(
        "pinned.yaml",
        [job("pinned", "app:1").annotated("trueup/recreate", "false")],
    );
    sandbox.declare("lone.yaml", [job("lone", "app:1")]);
    let _daemon = sandbox.launch();

    sandbox.declare("app.yaml", stack("2", ""));
    sandbox.declare(
        "pinned.yaml",
        [job("pinned", "app:2").annotated("trueup/recreate", "false")],
    );
    sandbox.declare("lone.yaml", [job("lone", "")]);
    for stack in ["app", "pinned", "lone"] {
        sandbox.stack_in_state(stack, "failed");
    }
    sandbox.deletes_nothing();

    sandbox.declare("app.yaml", stack("2", "app:2"));
    api.await_value("own", "2");
    api.await_value("flux", "2");
    api.await_field("Job/task", &format!("{CONTAINER}/image"), "app:2");
    sandbox.audit().await_deletes(3);
}

// Hazard: defaulted field blocks a change.
#[test]
fn a_deployment_changes_its_strategy_in_place() {
    let sandbox = Sandbox::attached();
    sandbox.declare(
        "app.yaml",
        [deployment("web", "app:1"), config_map("a", "1")],
    );
    let _daemon = sandbox.launch();

    // With a second object, so that the edit has to pass the dry run too.
    let web = deployment("web", "app:1").with("/spec/strategy/type", "Recreate");
    sandbox.declare("app.yaml", [web, config_map("a", "2")]);
    sandbox.converge();
    assert_eq!(
        sandbox.api().field("Deployment/web", "/spec/strategy"),
        json!({"type": "Recreate"})
    );
    assert_eq!(sandbox.audit().deletes(), []);
}

// Hazard: Secret values in output.
#[test]
fn no_secret_value_shows_in_any_output_or_stored_file() {
    const PIN: &str = "73915486";
    const ENCODED: &str = "NzM5MTU0ODY";
    let sandbox = Sandbox::attached();
    let secret = |name, pin: Value| object("v1", "Secret", name).with("/stringData/pin", pin);
    // Its last-applied annotation holds the value.
    let by_hand = sandbox.write(
        sandbox.root.join("by-hand.json"),
        secret("adopted", PIN.into()),
    );
    sandbox.kubectl(&["apply", "-f", by_hand.to_str().unwrap()]);
    sandbox.declare("adopted.yaml", [secret("adopted", PIN.into())]);
    sandbox.declare(
        "number.yaml",
        [secret("number", PIN.parse::<u64>().unwrap().into())],
    );
    sandbox.declare(
        "refused.yaml",
        [secret("refused", PIN.into()).with("/type", "kubernetes.io/tls")],
    );
    let daemon = sandbox.start();
    sandbox.stack_in_state("adopted", "ready");
    sandbox.stack_in_state("number", "failed");
    sandbox.stack_in_state("refused", "failed");
    assert!(
        sandbox
            .audit()
            .requests()
            .iter()
            .all(|request| request.name != "number")
    );

    let commands = [
        &["status", "--all"][..],
        &["status", "-o", "json"],
        &["history", "adopted"],
        &["diff"],
    ];
    let mut said: String = commands
        .iter()
        .map(|command| sandbox.run(command).text())
        .collect();
    daemon.stop();
    said += &(sandbox.log() + &Value::from(sandbox.api().list("/api/v1/events")).to_string());
    for file in crate::state_files::stored_files(&sandbox.state_dir) {
        said += &String::from_utf8_lossy(&std::fs::read(file).unwrap());
    }
    assert_eq!(
        said.lines()
            .find(|line| line.contains(PIN) || line.contains(ENCODED)),
        None
    );
}
