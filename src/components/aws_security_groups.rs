//! The Job with which the Tigera operator opens AWS security groups to Calico's traffic.

use k8s_openapi::api::core::v1::{Namespace, ServiceAccount};
use k8s_openapi::api::rbac::v1::{PolicyRule, Role, RoleBinding};
use serde_json::{Value, json};

use super::component::{Component, metadata, role_ref, service_account};
use super::image::operator_image;
use crate::config::{AwsSecurityGroups, Config};
use crate::diagnostic::Diagnostic;

const ACCOUNT: &str = "tigera-aws-security-group-setup";
const JOB: &str = "aws-security-group-setup-1";

pub const COMPONENT: Component = Component {
    name: "builtin:aws-security-groups",
    depends_on: &[],
    os: Some("linux"),
    may_adopt: true,
    enabled: |config| config.components.aws_security_groups.enabled,
    objects,
};

fn objects(config: &Config) -> Result<Vec<Value>, Diagnostic> {
    let settings = &config.components.aws_security_groups;
    let namespace = settings.namespace.as_str();
    let read_credentials = PolicyRule {
        api_groups: Some(vec![String::new()]),
        resources: Some(vec!["secrets".into()]),
        resource_names: Some(vec!["aws-creds".into()]),
        verbs: vec!["get".into()],
        ..PolicyRule::default()
    };
    // No selector: the server adds to one, and then refuses the same manifest as a change.
    let template = json!({
        "metadata": {"labels": {"job-name": JOB}},
        "spec": pod(settings, &operator_image(settings)?),
    });
    Ok(vec![
        json!(Namespace {
            metadata: metadata(None, namespace),
            ..Namespace::default()
        }),
        json!(ServiceAccount {
            metadata: metadata(Some(namespace), ACCOUNT),
            ..ServiceAccount::default()
        }),
        json!(Role {
            metadata: metadata(Some("kube-system"), ACCOUNT),
            rules: Some(vec![read_credentials])
        }),
        json!(RoleBinding {
            metadata: metadata(Some("kube-system"), ACCOUNT),
            role_ref: role_ref("Role", ACCOUNT),
            subjects: Some(vec![service_account(namespace, ACCOUNT)]),
        }),
        json!({
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": metadata(Some(namespace), JOB),
            "spec": {"template": template},
        }),
    ])
}

/// The pod's spec. It is untyped, since `PodSpec` would bring every kind of volume and probe into the binary.
fn pod(settings: &AwsSecurityGroups, image: &str) -> Value {
    let mut pod = json!({
        "containers": [container(image)],
        "hostNetwork": true,
        "restartPolicy": "OnFailure",
        "serviceAccountName": ACCOUNT,
        "tolerations": [
            {"key": "CriticalAddonsOnly", "operator": "Exists"},
            {"effect": "NoSchedule", "operator": "Exists"},
            {"effect": "NoExecute", "operator": "Exists"},
        ],
    });
    if !settings.pull_secrets.is_empty() {
        let names = settings.pull_secrets.iter();
        pod["imagePullSecrets"] = names.map(|name| json!({"name": name})).collect();
    }
    pod
}

fn container(image: &str) -> Value {
    json!({
        "name": "aws-security-group-setup",
        "image": image,
        "imagePullPolicy": "IfNotPresent",
        "args": ["--aws-sg-setup"],
        "env": [
            {"name": "OPENSHIFT", "value": "true"},
            {"name": "REQUIRE_AWS", "value": "true"},
            {"name": "KUBELET_KUBECONFIG", "value": "/etc/kubernetes/kubeconfig"},
        ],
        "securityContext": {
            "runAsUser": 10001,
            "runAsGroup": 10001,
            "runAsNonRoot": true,
            "privileged": false,
            "allowPrivilegeEscalation": false,
            "capabilities": {"drop": ["ALL"]},
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    })
}
