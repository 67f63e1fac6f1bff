//! The Job with which the Tigera operator opens AWS security groups to Calico's traffic.

use k8s_openapi::api::batch::v1::{Job, JobSpec};
use k8s_openapi::api::core::v1::{
    Capabilities, Container, EnvVar, LocalObjectReference, Namespace, PodSpec, PodTemplateSpec,
    SeccompProfile, SecurityContext, ServiceAccount, Toleration,
};
use k8s_openapi::api::rbac::v1::{PolicyRule, Role, RoleBinding};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::{Value, json};

use super::component::{Component, metadata, role_ref, service_account};
use super::image::operator_image;
use crate::config::{AwsSecurityGroups, Config};
use crate::object::Diagnostic;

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
    let labels = Some([("job-name".into(), JOB.into())].into());
    let template = PodTemplateSpec {
        metadata: Some(ObjectMeta {
            labels,
            ..ObjectMeta::default()
        }),
        spec: Some(pod(settings, operator_image(settings)?)),
    };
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
        json!(Job {
            metadata: metadata(Some(namespace), JOB),
            spec: Some(JobSpec {
                template,
                ..JobSpec::default()
            }),
            status: None,
        }),
    ])
}

fn pod(settings: &AwsSecurityGroups, image: String) -> PodSpec {
    let tolerate = |key: Option<&str>, effect: Option<&str>| Toleration {
        key: key.map(Into::into),
        effect: effect.map(Into::into),
        operator: Some("Exists".into()),
        ..Toleration::default()
    };
    let pull_secrets = settings
        .pull_secrets
        .iter()
        .map(|name| LocalObjectReference { name: name.clone() });
    PodSpec {
        containers: vec![container(image)],
        host_network: Some(true),
        image_pull_secrets: (!settings.pull_secrets.is_empty()).then(|| pull_secrets.collect()),
        restart_policy: Some("OnFailure".into()),
        service_account_name: Some(ACCOUNT.into()),
        tolerations: Some(vec![
            tolerate(Some("CriticalAddonsOnly"), None),
            tolerate(None, Some("NoSchedule")),
            tolerate(None, Some("NoExecute")),
        ]),
        ..PodSpec::default()
    }
}

fn container(image: String) -> Container {
    let variable = |name: &str, value: &str| EnvVar {
        name: name.into(),
        value: Some(value.into()),
        value_from: None,
    };
    Container {
        name: "aws-security-group-setup".into(),
        image: Some(image),
        image_pull_policy: Some("IfNotPresent".into()),
        args: Some(vec!["--aws-sg-setup".into()]),
        env: Some(vec![
            variable("OPENSHIFT", "true"),
            variable("REQUIRE_AWS", "true"),
            variable("KUBELET_KUBECONFIG", "/etc/kubernetes/kubeconfig"),
        ]),
        security_context: Some(SecurityContext {
            run_as_user: Some(10001),
            run_as_group: Some(10001),
            run_as_non_root: Some(true),
            privileged: Some(false),
            allow_privilege_escalation: Some(false),
            capabilities: Some(Capabilities {
                add: None,
                drop: Some(vec!["ALL".into()]),
            }),
            seccomp_profile: Some(SeccompProfile {
                type_: "RuntimeDefault".into(),
                localhost_profile: None,
            }),
            ..SecurityContext::default()
        }),
        ..Container::default()
    }
}
