//! The built-in stacks.

use std::fs;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::support::{Api, Sandbox, eventually, shared_data};

const JOB: &str = "Job/tigera-operator/aws-security-group-setup-1";
const RESTRICTED: &str = "SecurityContextConstraints/restricted";

fn with_rbac_components(sandbox: Sandbox) -> Sandbox {
    let on = json!({"enabled": true});
    sandbox.configure(
        json!({"components": {"defaultSccs": on, "awsSecurityGroups": on, "cdiRbac": on}}),
    );
    sandbox
}

fn render(sandbox: &Sandbox) -> Vec<Value> {
    serde_json::from_value(sandbox.run(&["render", "-o", "json"]).succeeds().json()).unwrap()
}

fn find<'a>(objects: &'a [Value], kind: &str, name: &str) -> &'a Value {
    let found = objects
        .iter()
        .find(|object| object["kind"] == kind && object["metadata"]["name"] == name);
    found.unwrap_or_else(|| panic!("{kind}/{name} is not rendered"))
}

/// Asks the server whether `user` may do `request`: `verb group/resource namespace name`, as far as given.
fn may(api: &Api, user: &str, request: &str) -> bool {
    let words: Vec<_> = request.split([' ', '/']).collect();
    let keys = ["verb", "group", "resource", "namespace", "name"].into_iter();
    let attributes: serde_json::Map<_, _> = keys
        .zip(words)
        .map(|(key, word)| (key.into(), word.into()))
        .collect();
    let review = api.create(&json!({
        "apiVersion": "authorization.k8s.io/v1",
        "kind": "SubjectAccessReview",
        "spec": {"user": user, "groups": ["system:authenticated"], "resourceAttributes": attributes},
    }));
    review["status"]["allowed"] == true
}

/// OpenShift's CRD requires fields that its apiserver fills in first. Ours has defaults, and one field of a later release.
fn with_what_openshift_fills_in(mut object: Value) -> Value {
    if let Some(schema) = object.pointer_mut("/spec/versions/0/schema/openAPIV3Schema") {
        let required = schema.as_object_mut().unwrap().remove("required").unwrap();
        for name in required.as_array().unwrap() {
            let field = &mut schema["properties"][name.as_str().unwrap()];
            if field["type"] == "boolean" {
                field["default"] = false.into();
            }
        }
        schema["properties"]["userNamespaceLevel"] =
            json!({"type": "string", "enum": ["AllowHostLevel", "RequirePodLevel"]});
    }
    object
}

#[test]
#[ignore = "reads ../shared"]
fn components_render_exactly_the_reference_objects() {
    let rendered = render(&with_rbac_components(Sandbox::offline()));
    let expected: Vec<Value> = ["sccs", "aws-security-groups", "cdi-rbac"]
        .map(|name| fs::read(shared_data(&format!("reference/{name}.json"))).unwrap())
        .iter()
        .flat_map(|bytes| serde_json::from_slice::<Vec<Value>>(bytes).unwrap())
        .map(with_what_openshift_fills_in)
        .chain([json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "tigera-operator"}})])
        .collect();
    for object in &expected {
        let (kind, name) = (
            object["kind"].as_str().unwrap(),
            object["metadata"]["name"].as_str().unwrap(),
        );
        assert_eq!(find(&rendered, kind, name), object);
    }
    assert_eq!(rendered.len(), expected.len());
}

/// The components' objects have fixed names, so they get a cluster of their own, and share it.
#[test]
fn components_live_like_any_stack() {
    let sandbox = with_rbac_components(Sandbox::embedded());
    let daemon = sandbox.start();
    assert_eq!(sandbox.converge()["objects"], 29);

    the_server_accepts_them_twice(&sandbox);
    the_bindings_grant_what_they_say_and_no_more(&sandbox.api());
    a_changed_image_reruns_the_job_once(&sandbox);
    a_tampered_scc_is_repaired(&sandbox.api());

    let mut own = find(
        &render(&sandbox),
        "SecurityContextConstraints",
        "restricted",
    )
    .clone();
    own["priority"] = 3.into();
    sandbox.write("restricted.json", own);
    eventually("the override is live", || {
        sandbox.api().object(RESTRICTED)["priority"] == 3
    });
    sandbox.converge();
    let audit = sandbox.audit().starting_now();
    let _daemon = sandbox.restart(daemon);
    sandbox.converge();
    assert_eq!(
        audit.writes(),
        [],
        "a restart leaves the override, and all else, alone"
    );

    sandbox.configure(json!({"components": {"cdiRbac": {"enabled": false}}}));
    let api = sandbox.api();
    eventually("turning it off prunes it", || {
        !api.exists("ClusterRole/cdi") && !api.exists("ClusterRoleBinding/cdi-sa")
    });
    assert_eq!(api.object(RESTRICTED)["priority"], 3);
}

fn the_server_accepts_them_twice(sandbox: &Sandbox) {
    let api = sandbox.api();
    for object in render(sandbox) {
        // Without force, a value that differs from the live one is a conflict.
        api.send(
            "PATCH apply",
            &format!("{}?fieldManager=tests&dryRun=All", api.path_of(&object)),
            &object,
        )
        .succeeds();
        assert_eq!(
            api.object(&api.path_of(&object))["metadata"]["labels"]["trueup/owner"],
            sandbox.name
        );
    }
}

fn the_bindings_grant_what_they_say_and_no_more(api: &Api) {
    let aws = "system:serviceaccount:tigera-operator:tigera-aws-security-group-setup";
    let cdi = "system:serviceaccount:cdi:cdi-sa";
    for (user, request, granted) in [
        (
            "anyone",
            "use security.openshift.io/securitycontextconstraints default restricted-v2",
            true,
        ),
        (
            "anyone",
            "use security.openshift.io/securitycontextconstraints default privileged",
            false,
        ),
        (aws, "get /secrets kube-system aws-creds", true),
        (aws, "get /secrets kube-system other", false),
        (aws, "get /secrets default aws-creds", false),
        (
            cdi,
            "deletecollection /persistentvolumeclaims default",
            true,
        ),
        (cdi, "patch cdi.kubevirt.io/datavolumes default", true),
        (cdi, "create /secrets default", true),
        (cdi, "get /secrets default", false),
        (
            "system:serviceaccount:default:cdi-sa",
            "create /secrets default",
            false,
        ),
    ] {
        eventually(&format!("{user} may {request}: {granted}"), || {
            may(api, user, request) == granted
        });
    }
}

fn a_changed_image_reruns_the_job_once(sandbox: &Sandbox) {
    let (api, audit) = (sandbox.api(), sandbox.audit().starting_now());
    sandbox.configure(json!({"components": {"awsSecurityGroups": {"version": "v2"}}}));
    let image = || api.object(JOB)["spec"]["template"]["spec"]["containers"][0]["image"].clone();
    eventually("the Job has the new image", || {
        image() == "quay.io/tigera/operator:v2"
    });
    sandbox.converge();
    sandbox.run(&["sync"]).succeeds();
    let created = audit
        .writes()
        .into_iter()
        .filter(|write| write.code == 201)
        .map(|write| write.resource);
    assert_eq!(created.collect::<Vec<_>>(), ["jobs"]);
    assert_eq!(audit.deletes().len(), 1);
}

fn a_tampered_scc_is_repaired(api: &Api) {
    api.patch(
        RESTRICTED,
        "kubectl-edit",
        &json!({"allowHostPID": true, "priority": 99, "users": ["someone"]}),
    );
    eventually("the SCC is repaired", || {
        let scc = api.object(RESTRICTED);
        scc["allowHostPID"] == false
            && scc.get("priority") == Some(&Value::Null)
            && scc["users"] == json!([])
    });
}

#[test]
fn an_scc_crd_that_is_not_ours_is_left_alone() {
    let sandbox = Sandbox::attached();
    sandbox.configure(json!({"components": {"defaultSccs": {"enabled": true}}}));
    let (api, rendered) = (sandbox.api(), render(&sandbox));
    let mut crd = find(
        &rendered,
        "CustomResourceDefinition",
        "securitycontextconstraints.security.openshift.io",
    )
    .clone();
    crd["spec"]["names"]["shortNames"] = json!(["theirs"]);
    let theirs = api.create(&crd);
    let _daemon = sandbox.start();
    sandbox.converge();
    assert!(api.exists(RESTRICTED));
    let live = api.object(&api.path_of(&crd));
    assert_eq!(live["spec"], theirs["spec"]);
    assert!(!live["metadata"].to_string().contains("trueup"));
}

#[test]
fn an_image_set_without_the_image_is_a_clear_fault() {
    let sandbox = Sandbox::offline();
    let image_set = json!([{"image": "calico/node", "digest": "sha256:ab"}]);
    sandbox.configure(
        json!({"components": {"awsSecurityGroups": {"enabled": true, "imageSet": image_set}}}),
    );
    sandbox
        .run(&["check"])
        .exits(1)
        .says("lacks the image tigera/operator")
        .says("config.yaml");
}

#[test]
fn a_mistake_in_the_audit_policy_is_found_with_no_cluster() {
    let sandbox = Sandbox::offline();
    let text = "apiVersion: audit.k8s.io/v1\nkind: Policy\nrules:\n- level: Loud\n";
    let policy = sandbox.write(sandbox.root.join("policy.yaml"), text);
    sandbox.configure(
        json!({"components": {"apiserverConfig": {"enabled": true, "auditPolicyFile": policy}}}),
    );
    sandbox
        .run(&["check"])
        .exits(1)
        .says("policy.yaml:4:10")
        .says("Loud");
}

#[test]
fn the_admission_config_map_exists_only_while_a_webhook_kubeconfig_is_set() {
    let sandbox = Sandbox::attached();
    let kubeconfig = sandbox.write(
        sandbox.root.join("webhook.kubeconfig"),
        "users: [{name: '*', user: {token: hidden}}]",
    );
    let webhooks = |file: Value| json!({"validatingWebhookKubeconfig": file, "mutatingWebhookKubeconfig": file});
    let configure =
        |settings: Value| sandbox.configure(json!({"components": {"apiserverConfig": settings}}));
    configure(json!({"enabled": true, "namespace": sandbox.namespace, "prefix": "site"}));
    configure(webhooks(json!(kubeconfig)));
    let _daemon = sandbox.start();
    let (status, api) = (sandbox.converge(), sandbox.api());

    let admission = api.object("ConfigMap/site-kube-apiserver-admission-config");
    assert_eq!(admission["metadata"]["labels"]["app"], "site");
    let document: Value =
        serde_yaml::from_str(admission["data"]["configuration.yaml"].as_str().unwrap()).unwrap();
    let version = "apiserver.config.k8s.io/v1";
    let plugin = |name: &str, file: &str| {
        let file = format!("/var/run/secrets/admission-kubeconfig/{file}");
        json!({"name": name, "configuration": {"apiVersion": version, "kind": "WebhookAdmissionConfiguration", "kubeConfigFile": file}})
    };
    let plugins = [
        plugin("ValidatingAdmissionWebhook", "validating-webhook"),
        plugin("MutatingAdmissionWebhook", "mutating-webhook"),
    ];
    assert_eq!(
        document,
        json!({"apiVersion": version, "kind": "AdmissionConfiguration", "plugins": plugins})
    );
    let digest: String = Sha256::digest(admission["data"].to_string())
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect();
    assert_eq!(
        status["checksums"]["checksum/site-kube-apiserver-admission-config"],
        format!("sha256:{digest}")
    );

    configure(webhooks(Value::Null));
    eventually("it is pruned", || {
        !api.exists("ConfigMap/site-kube-apiserver-admission-config")
    });
    assert!(api.exists("ConfigMap/kube-apiserver-audit-policy-config"));
}
