//! Lets Helm reach the cluster with the daemon's own credentials.

use std::fs;
use std::path::Path;
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value};

use super::error::RenderError;
use super::stage::Stage;
use crate::host;
use crate::object::text::{Reader, RepeatedKeys, decode};

/// A credential plugin, such as `aws eks get-token`, is Helm's child and needs our environment, `HOME` included.
/// Helm's own settings and plugins still take no part, and a chart cannot read the environment.
pub fn pass_to(helm: &mut Command, stage: &Stage) -> Result<(), RenderError> {
    let config = &stage.context.config;
    let kubeconfig = config.cluster_kubeconfig();
    let documents = documents_in(&kubeconfig);
    let mut path = kubeconfig.as_path();
    // That of an attached cluster may be root's alone, with the files that it names.
    if host::gave_up_root()
        && config.kubeconfig.as_deref() == Some(path)
        && let Some(document) = documents.first()
    {
        let whole = self_contained(document.clone(), path.parent().unwrap_or(path));
        path = stage.hand_over(helm, whole.to_string().as_bytes())?;
    }
    helm.arg("--kubeconfig").arg(path);
    if !documents.iter().any(has_plugin) {
        return Ok(());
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
    Ok(())
}

fn documents_in(kubeconfig: &Path) -> Vec<Value> {
    let text = fs::read(kubeconfig).map(|bytes| decode(bytes).unwrap_or_default());
    let reader = Reader {
        repeated_keys: RepeatedKeys::LastWins,
        ..Reader::new("", "")
    };
    reader.values(&text.unwrap_or_default()).unwrap_or_default()
}

fn has_plugin(document: &Value) -> bool {
    let mut users = document["users"].as_array().into_iter().flatten();
    users.any(|user| user["user"]["exec"].is_object())
}

/// Puts the content of each file in place of its path, which starts at `folder`. Helm reports one that cannot be read.
fn self_contained(mut document: Value, folder: &Path) -> Value {
    for (list, member) in [("clusters", "cluster"), ("users", "user")] {
        let entries = document.get_mut(list).and_then(Value::as_array_mut);
        for entry in entries.into_iter().flatten() {
            if let Some(settings) = entry.get_mut(member).and_then(Value::as_object_mut) {
                inline_files(settings, folder);
            }
        }
    }
    document
}

fn inline_files(settings: &mut Map<String, Value>, folder: &Path) {
    for key in [
        "certificate-authority",
        "client-certificate",
        "client-key",
        "tokenFile",
    ] {
        let file = settings.get(key).and_then(Value::as_str);
        let Some(bytes) = file.and_then(|file| fs::read(folder.join(file)).ok()) else {
            continue;
        };
        settings.remove(key);
        match key {
            "tokenFile" => settings.insert(
                "token".into(),
                String::from_utf8_lossy(&bytes).trim().into(),
            ),
            _ => settings.insert(format!("{key}-data"), BASE64_STANDARD.encode(bytes).into()),
        };
    }
    // A bare name is looked for on PATH.
    if let Some(Value::String(plugin)) = settings
        .get_mut("exec")
        .and_then(|exec| exec.get_mut("command"))
        && plugin.contains('/')
    {
        *plugin = folder.join(&plugin).to_string_lossy().into_owned();
    }
}
