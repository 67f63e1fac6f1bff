//! Lets Helm reach the cluster with the daemon's own credentials.

use std::path::Path;
use std::process::Command;

use super::stage::Stage;
use crate::object::text::{Reader, decode};

/// A credential plugin, such as `aws eks get-token`, is Helm's child and needs our environment, `HOME` included.
/// Helm's own settings and plugins still take no part, and a chart cannot read the environment.
pub fn pass_to(helm: &mut Command, stage: &Stage) {
    let kubeconfig = stage.context.config.cluster_kubeconfig();
    helm.arg("--kubeconfig").arg(&kubeconfig);
    if !has_plugin(&kubeconfig) {
        return;
    }
    let is_helms = |name: &std::ffi::OsStr| name.as_encoded_bytes().starts_with(b"HELM_");
    helm.envs(std::env::vars_os().filter(|(name, _)| !is_helms(name)));
    for name in [
        "HELM_CACHE_HOME",
        "HELM_CONFIG_HOME",
        "HELM_DATA_HOME",
        "KUBECACHEDIR",
        "TMPDIR",
    ] {
        helm.env(name, stage.path(""));
    }
    for name in crate::supervise::SYSTEMD_VARIABLES {
        helm.env_remove(name);
    }
}

fn has_plugin(kubeconfig: &Path) -> bool {
    let text = std::fs::read(kubeconfig).map(|bytes| decode(bytes).unwrap_or_default());
    let documents = Reader::new("", "").values(&text.unwrap_or_default());
    documents.unwrap_or_default().iter().any(|document| {
        let mut users = document["users"].as_array().into_iter().flatten();
        users.any(|user| user["user"]["exec"].is_object())
    })
}
