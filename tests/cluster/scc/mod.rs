//! SCC enforcement. Tests that leave the daemon alone share one cluster, each in namespaces of its own.

mod attached;
mod pods;
mod ranges;
mod stacks;
mod switching;

use std::sync::LazyLock;

use serde_json::{Value, json};

use crate::support::objects::{Manifest, cluster_role, namespace, object, pod};
use crate::support::{Answer, Api, Daemon, Sandbox, each, eventually, mentions};

const SCC: &str = "/metadata/annotations/openshift.io~1scc";
const UID_RANGE: &str = "/metadata/annotations/openshift.io~1sa.scc.uid-range";
const CONTEXT: &str = "/spec/containers/0/securityContext";

/// A cluster that enforces SCCs, with a controller-manager and a Node.
fn enforcing() -> &'static Sandbox {
    static SHARED: LazyLock<(Sandbox, Daemon)> = LazyLock::new(|| {
        let sandbox = Sandbox::embedded().anchored();
        sandbox.configure(json!({"controlPlane": {"controllerManager": {"enabled": true}}}));
        set_enforcement(&sandbox, "enforce");
        let daemon = sandbox.launch();
        sandbox.api().create(&object("v1", "Node", "edge"));
        (sandbox, daemon)
    });
    &SHARED.0
}

fn set_enforcement(sandbox: &Sandbox, enforcement: &str) {
    let settings = json!({"enabled": true, "enforcement": enforcement});
    sandbox.configure(json!({"components": {"defaultSccs": settings}}));
}

/// The mutating and the validating webhooks, of any daemon.
fn webhooks(api: &Api) -> Vec<Value> {
    let kinds = [
        "MutatingWebhookConfiguration",
        "ValidatingWebhookConfiguration",
    ];
    let configurations = kinds.into_iter().flat_map(|kind| api.list(kind));
    configurations.map(|it| it["webhooks"][0].clone()).collect()
}

#[track_caller]
fn notice(sandbox: &Sandbox, text: &str) -> Value {
    eventually(&format!("a notice says {text:?}"), || {
        let notices = &sandbox.status()["notices"];
        let found = each(notices).find(|notice| mentions(notice, text));
        found.cloned().ok_or(notices.to_string())
    })
}

fn privileged(name: &str) -> Value {
    pod(name).with(CONTEXT, json!({"privileged": true}))
}

fn binding(name: &str, role: &str, account: &str) -> Value {
    object("rbac.authorization.k8s.io/v1", "RoleBinding", name)
        .with("/roleRef", json!({"kind": "ClusterRole", "name": role}))
        .with(
            "/subjects",
            json!([{"kind": "ServiceAccount", "name": account}]),
        )
}

/// A namespace, and a user who may do anything to its pods but has no SCC beyond `restricted-v2`.
struct Project {
    name: String,
    admin: Api,
    user: Api,
}

impl Project {
    fn new(sandbox: &Sandbox, name: &str) -> Self {
        Self::of(sandbox, namespace(name))
    }

    fn of(sandbox: &Sandbox, namespace: Value) -> Self {
        let name = namespace["metadata"]["name"].as_str().unwrap();
        let admin = sandbox.api().in_namespace(name);
        admin.create(&namespace);
        let rule = json!({"apiGroups": [""], "resources": ["*"], "verbs": ["*"]});
        admin.apply(&cluster_role("core").with("/rules", json!([rule])));
        admin.apply(&object("v1", "ServiceAccount", "default"));
        admin.create(&object("v1", "ServiceAccount", "user"));
        admin.create(&binding("user", "core", "user"));
        let path = format!("{}/token", admin.path("ServiceAccount/user"));
        let request = admin.send("POST", &path, &json!({"spec": {}})).succeeds();
        let token = request["status"]["token"].as_str().unwrap();
        let project = Self {
            name: name.into(),
            user: Api::with_token(&sandbox.kubeconfig, token).in_namespace(name),
            admin,
        };
        eventually("the user may list pods", || {
            project.user.send("GET", &project.pods(), &Value::Null).code == 200
        });
        project
    }

    fn pods(&self) -> String {
        format!("/api/v1/namespaces/{}/pods", self.name)
    }

    /// Creates a pod as the user.
    fn create(&self, pod: &Value) -> Answer {
        self.user.send("POST", &self.pods(), pod)
    }

    fn dry_run(&self, pod: &Value) -> Answer {
        self.user
            .send("POST", &format!("{}?dryRun=All", self.pods()), pod)
    }

    /// Patches a pod as the user. `target` is a pod's name, with any subresource.
    fn patch(&self, target: &str, patch: Value) -> Answer {
        let path = format!("{}/{target}", self.pods());
        self.user.send("PATCH strategic-merge", &path, &patch)
    }

    /// Returns once the apiserver's authorizer knows of it.
    fn grant(&self, scc: &str, account: &str) {
        let role = format!("system:openshift:scc:{scc}");
        self.admin
            .create(&binding(&format!("{account}-{scc}"), &role, account));
        let review = json!({"spec": {
            "user": format!("system:serviceaccount:{}:{account}", self.name),
            "resourceAttributes": {
                "verb": "use", "group": "security.openshift.io", "resource": "securitycontextconstraints",
                "name": scc, "namespace": self.name,
            },
        }});
        let path = "/apis/authorization.k8s.io/v1/subjectaccessreviews";
        eventually("the grant is in effect", || {
            self.admin.send("POST", path, &review).succeeds()["status"]["allowed"] == true
        });
    }
}

#[track_caller]
fn assert_refused(answer: &Answer, code: u16, texts: &[&str]) {
    let message = answer.body["message"].as_str().unwrap_or_default();
    assert_eq!(answer.code, code, "{}", answer.body);
    for text in texts {
        assert!(message.contains(text), "{text:?} is not in: {message}");
    }
}
