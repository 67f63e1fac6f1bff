//! How admission and the loop meet.

use super::*;
use crate::support::objects::{CONTAINER, config_map, job, workload};

fn inside(name: &str, object: Value) -> Value {
    object.with("/metadata/namespace", name)
}

#[test]
fn a_refused_pod_shows_in_its_stack_until_the_scc_is_granted() {
    let sandbox = enforcing();
    let context = format!("{CONTAINER}/securityContext");
    let kinds = ["Deployment", "StatefulSet", "DaemonSet"];
    let workloads = kinds.map(|kind| workload(kind, &kind.to_lowercase(), "app:1"));
    let mut objects = vec![namespace("refused")];
    for object in workloads.into_iter().chain([job("job", "app:1")]) {
        // No kubelet reports on the Node, so it is tainted.
        let object = object.with(
            "/spec/template/spec/tolerations",
            json!([{"operator": "Exists"}]),
        );
        objects.push(inside(
            "refused",
            object.with(&context, json!({"runAsUser": 0})),
        ));
    }
    sandbox.declare("refused.yaml", objects.clone());
    let texts = [
        "containers[0].runAsUser is 0",
        "the SCC anyuid would admit it",
        "--serviceaccount=refused:default",
    ];
    eventually("each workload shows the refusal", || {
        let unhealthy = &sandbox.stack("refused")["unhealthy"];
        let explains = |problem: &&Value| texts.iter().all(|text| mentions(problem, text));
        (each(unhealthy).filter(explains).count() == 4)
            .then_some(())
            .ok_or(unhealthy.to_string())
    });

    objects.push(inside(
        "refused",
        binding("root", "system:openshift:scc:anyuid", "default"),
    ));
    sandbox.declare("refused.yaml", objects);
    let api = sandbox.api().in_namespace("refused");
    eventually("the pods exist", || api.list("Pod").len() == 4);
    eventually("no refusal is shown", || {
        let stack = sandbox.stack("refused");
        (!mentions(&stack, "anyuid"))
            .then_some(())
            .ok_or(stack.to_string())
    });
}

#[test]
fn a_pod_that_something_else_refuses_shows_too() {
    let strict =
        json!({"pod-security.kubernetes.io/enforce": "baseline", "openshift.io/run-level": "0"});
    let refused = job("job", "app:1").with("/spec/template/spec/hostPID", true);
    let objects = [
        namespace("baseline").with("/metadata/labels", strict),
        inside("baseline", refused),
    ];
    enforcing().declare("baseline.yaml", objects);
    eventually("the stack says why", || {
        mentions(&enforcing().stack("baseline"), "violates PodSecurity")
    });
}

#[test]
fn a_refused_bare_pod_says_why_and_its_defaults_are_no_drift() {
    let sandbox = enforcing();
    let declare = |context: Value, label: &str| {
        let pod = inside("bare", pod("a"))
            .annotated("openshift.io/required-scc", "restricted-v2")
            .with("/metadata/labels/edit", label)
            .with(CONTEXT, context);
        sandbox.declare("bare.yaml", [namespace("bare"), pod]);
    };
    declare(json!({"runAsUser": 0}), "1");
    let problem = sandbox.problem(
        "bare",
        "containers[0].runAsUser is 0, but restricted-v2 allows only",
    );
    assert_eq!(problem["remedy"], "change the pod, or require another SCC");

    let api = sandbox.api().in_namespace("bare");
    let drops = || json!({"capabilities": {"drop": ["NET_RAW"]}});
    declare(drops(), "1");
    let created = api.await_present("Pod/a");
    assert_eq!(
        created.pointer(CONTEXT).unwrap()["capabilities"]["drop"],
        json!(["ALL", "NET_RAW"])
    );
    declare(drops(), "2");
    api.await_field("Pod/a", "/metadata/labels/edit", "2");
    assert_eq!(
        api.field("Pod/a", "/metadata/uid"),
        created["metadata"]["uid"]
    );
    assert_eq!(api.field("Pod/a", "/spec"), created["spec"]);

    let audit = sandbox.audit().starting_now();
    let status = sandbox.sync();
    assert!(
        !audit
            .written()
            .iter()
            .any(|name| name == "a" || name == "bare")
    );
    assert!(!mentions(&status["handEdits"], "bare"));
    assert_eq!(status["totals"]["repaired"].as_u64().unwrap_or(0), 0);
    assert_eq!(sandbox.stack("bare")["errors"], json!([]));
}

#[test]
fn an_edit_with_a_refused_pod_changes_nothing_until_it_brings_the_grant() {
    let sandbox = enforcing();
    let api = sandbox.api().in_namespace("granted");
    let declare = |value: &str, more: Vec<Value>| {
        let always = [
            config_map("settings", value),
            object("v1", "ServiceAccount", "agent"),
        ];
        let objects = always
            .into_iter()
            .chain(more)
            .map(|it| inside("granted", it));
        sandbox.declare("granted.yaml", objects.chain([namespace("granted")]));
    };
    declare("1", Vec::new());
    sandbox.stack_in_state("granted", "ready");

    let agent = pod("agent")
        .annotated("openshift.io/required-scc", "granted")
        .with("/spec/serviceAccountName", "agent")
        .with(CONTEXT, json!({"privileged": true}));
    declare("2", vec![agent.clone()]);
    sandbox.problem("granted", "agent");
    assert_eq!(api.value("settings"), "1");

    let mut scc = api.object("SecurityContextConstraints/privileged");
    scc["metadata"] = json!({"name": "granted"});
    declare(
        "2",
        vec![
            agent,
            scc.with("/users", json!(["system:serviceaccount:granted:agent"])),
        ],
    );
    api.await_present("Pod/agent");
    api.await_value("settings", "2");
}

#[test]
fn no_pod_of_a_first_boot_gets_in_before_enforcement_also_under_apply() {
    let sandbox = Sandbox::embedded();
    set_enforcement(&sandbox, "enforce");
    let account = inside("early", object("v1", "ServiceAccount", "default"));
    sandbox.declare(
        "early.yaml",
        [namespace("early"), account, inside("early", pod("a"))],
    );
    sandbox.run(&["apply"]).succeeds();

    // Turned off while the daemon is down, so the webhooks are left over.
    set_enforcement(&sandbox, "none");
    let _daemon = sandbox.launch();
    let api = sandbox.api().in_namespace("early");
    assert_eq!(api.field("Pod/a", SCC), "anyuid");
    eventually("the webhooks are gone", || webhooks(&api).is_empty());
    assert!(!mentions(&sandbox.status()["services"], "admission"));
}
