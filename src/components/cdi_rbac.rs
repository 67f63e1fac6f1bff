//! What the Containerized Data Importer's controller may do.

use k8s_openapi::api::rbac::v1::ClusterRoleBinding;
use serde_json::{Value, json};

use super::component::{Component, embedded_objects, metadata, role_ref, service_account};
use crate::config::Config;
use crate::diagnostic::Diagnostic;

pub const COMPONENT: Component = Component {
    name: "builtin:cdi-rbac",
    depends_on: &[],
    os: None,
    may_adopt: true,
    enabled: |config| config.components.cdi_rbac.enabled,
    objects,
};

fn objects(config: &Config) -> Result<Vec<Value>, Diagnostic> {
    let mut objects = embedded_objects("cdi-rbac")?;
    let mut binding = json!(ClusterRoleBinding {
        metadata: metadata(None, "cdi-sa"),
        role_ref: role_ref("ClusterRole", "cdi"),
        subjects: Some(vec![service_account(
            &config.components.cdi_rbac.namespace,
            "cdi-sa"
        )]),
    });
    binding["metadata"]["labels"] = objects
        .first()
        .map(|role| role["metadata"]["labels"].clone())
        .into();
    objects.push(binding);
    Ok(objects)
}
