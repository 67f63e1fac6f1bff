//! Edits that carry their own permission, and denied edits that only seem to.

use serde_json::{Value, json};

use crate::support::objects::*;
use crate::support::{Sandbox, bare_cluster, eventually, mentions};

const ADMISSION: &str = "admissionregistration.k8s.io/v1";
const IMAGE: &str = "/spec/template/spec/containers/0/image";

/// Lets the namespace's Deployments use only the images in its ConfigMap `images`.
fn image_policy(sandbox: &Sandbox) -> [Value; 2] {
    let rule = json!({
        "apiGroups": ["apps"], "apiVersions": ["v1"], "resources": ["deployments"],
        "operations": ["CREATE", "UPDATE"],
    });
    let selector = json!({"matchLabels": {"kubernetes.io/metadata.name": sandbox.namespace}});
    let listed =
        "object.spec.template.spec.containers.all(c, c.image in params.data.value.split(','))";
    let policy = json!({
        "paramKind": {"apiVersion": "v1", "kind": "ConfigMap"},
        "matchConstraints": {"resourceRules": [rule], "namespaceSelector": selector},
        "validations": [{"expression": listed, "message": "this image is not on the list"}],
    });
    let binding = json!({
        "policyName": sandbox.name, "validationActions": ["Deny"],
        "paramRef": {"name": "images", "parameterNotFoundAction": "Allow"},
    });
    [
        object(ADMISSION, "ValidatingAdmissionPolicy", &sandbox.name).with("/spec", policy),
        object(ADMISSION, "ValidatingAdmissionPolicyBinding", &sandbox.name).with("/spec", binding),
    ]
}

fn await_denial_of(sandbox: &Sandbox, image: &str) {
    let api = sandbox.api();
    let path = format!("{}?dryRun=All", api.path("Deployment"));
    eventually("the policy is in force", || {
        let answer = api.send("POST", &path, &deployment("probe", image));
        mentions(&answer.body, "not on the list")
    });
}

fn shop(allowed: &str, image: &str, setting: &str) -> [Value; 3] {
    [
        config_map("images", allowed),
        config_map("settings", setting),
        deployment("web", image),
    ]
}

#[test]
fn an_edit_that_extends_an_allow_list_and_uses_it_lands_as_with_kubectl() {
    let [ours, kubectl] = [(); 2].map(|()| Sandbox::attached_to(bare_cluster()));
    for sandbox in [&ours, &kubectl] {
        for object in image_policy(sandbox) {
            sandbox.api().create(&object);
        }
        sandbox.declare("app.yaml", shop("app:1", "app:1", "1"));
    }
    let apply = || {
        let mut command = kubectl.kubectl_command();
        command.args(["apply", "--server-side", "-f"]);
        let output = command.arg(kubectl.manifests.join("app.yaml")).output();
        output.unwrap().status.success()
    };
    assert!(apply());
    let daemon = ours.launch();
    await_denial_of(&ours, "app:2");
    await_denial_of(&kubectl, "app:2");

    daemon.stop();
    for sandbox in [&ours, &kubectl] {
        sandbox.declare("app.yaml", shop("app:1,app:2", "app:2", "2"));
    }
    ours.run(&["diff"]).exits(1).says("app:2");
    let _daemon = ours.launch();
    eventually("kubectl has applied it all", apply);
    for (object, field) in [
        ("Deployment/web", "/spec"),
        ("ConfigMap/images", "/data"),
        ("ConfigMap/settings", "/data"),
    ] {
        let [ours, theirs] = [&ours, &kubectl].map(|it| it.api().field(object, field));
        assert_eq!(ours, theirs);
    }
}

#[test]
fn a_denied_or_invalid_edit_changes_nothing_whatever_it_permits() {
    let sandbox = Sandbox::attached_to(bare_cluster());
    let api = sandbox.api();
    for object in image_policy(&sandbox) {
        api.create(&object);
    }
    sandbox.declare("app.yaml", shop("app:1", "app:1", "1"));
    let _daemon = sandbox.launch();
    await_denial_of(&sandbox, "app:2");
    let audit = sandbox.audit().starting_now();

    sandbox.declare("app.yaml", shop("app:1", "app:2", "2"));
    sandbox.problem("app", "not on the list");
    let mistyped = config_map("new", "1").with("/dta", "1");
    let edit = shop("app:1,app:2", "app:2", "2");
    sandbox.declare("app.yaml", edit.into_iter().chain([mistyped]));
    sandbox.problem("app", "dta");
    assert_eq!(audit.writes(), []);

    // Only the server can tell that this list is not enough, and only once it has it.
    sandbox.declare("app.yaml", shop("app:1,app:2", "app:3", "2"));
    audit.await_written(&["images", "images"]);
    sandbox.problem("app", "not on the list");
    assert_eq!(api.value("images"), "app:1");
    sandbox.stays_quiet();
}

#[test]
fn an_edit_may_relax_or_remove_the_policy_itself() {
    let sandbox = Sandbox::attached_to(bare_cluster());
    let [policy, binding] = image_policy(&sandbox);
    let declare = |admission: &[&Value], image: &str| {
        let admission = admission.iter().copied().cloned();
        sandbox.declare("app.yaml", admission.chain(shop("app:1", image, image)));
    };
    declare(&[&policy, &binding], "app:1");
    let _daemon = sandbox.launch();
    await_denial_of(&sandbox, "app:2");

    let relaxed = "object.spec.template.spec.containers.all(c, c.image != 'app:3')";
    let policy = policy.with("/spec/validations/0/expression", relaxed);
    declare(&[&policy, &binding], "app:2");
    sandbox.api().await_field("Deployment/web", IMAGE, "app:2");
    declare(&[&policy], "app:3");
    sandbox.api().await_field("Deployment/web", IMAGE, "app:3");
    sandbox.converge();
}

#[test]
fn a_node_port_passes_from_one_service_to_another_in_one_edit() {
    let sandbox = Sandbox::attached_to(bare_cluster());
    let declare = |services: &[(&str, u16)]| {
        let service = |(name, port): &(&str, u16)| {
            let spec = json!({"type": "NodePort", "ports": [{"port": 80, "nodePort": port}]});
            object("v1", "Service", name).with("/spec", spec)
        };
        let settings = config_map("settings", &format!("{services:?}"));
        sandbox.declare("app.yaml", services.iter().map(service).chain([settings]));
    };
    let lands = |services: &[(&str, u16)]| {
        declare(services);
        for (name, port) in services {
            let service = format!("Service/{name}");
            sandbox
                .api()
                .await_field(&service, "/spec/ports/0/nodePort", *port);
        }
        sandbox.converge();
    };
    declare(&[("a", 30041), ("b", 30042), ("c", 30043)]);
    let _daemon = sandbox.launch();
    lands(&[("a", 30042), ("b", 30043), ("c", 30044)]);
    lands(&[("renamed", 30042), ("b", 30043), ("c", 30044)]);

    // No order of two writes swaps two ports.
    let audit = sandbox.audit().starting_now();
    declare(&[("renamed", 30042), ("b", 30044), ("c", 30043)]);
    let holder = format!("Service/{}/c first", sandbox.namespace);
    sandbox.problem("app", &holder);
    assert_eq!(audit.writes(), []);
}
