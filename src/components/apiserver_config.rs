//! The apiserver's audit policy and admission configuration: as documents for the embedded apiserver,
//! and as ConfigMaps for any cluster.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use k8s_openapi::api::core::v1::ConfigMap;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::audit_policy;
use super::component::{Component, metadata};
use crate::config::{ApiserverConfig, Config};
use crate::diagnostic::Diagnostic;
use crate::object::Checksum;

pub const COMPONENT: Component = Component {
    name: "builtin:apiserver-config",
    depends_on: &[],
    os: None,
    may_adopt: true,
    enabled: |config| config.components.apiserver_config.enabled,
    objects,
};

/// What the embedded apiserver runs with. It needs a restart whenever these differ from the last.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ApiserverDocuments {
    /// The document for `--audit-policy-file`. Absent while the component is off.
    pub audit_policy: Option<String>,
    /// The document for `--admission-control-config-file`. Absent unless a webhook kubeconfig is set.
    pub admission: Option<String>,
    /// The checksums of the ConfigMaps, for the status.
    pub checksums: BTreeMap<String, Checksum>,
    /// The checksums of the webhook kubeconfigs, which the apiserver reads only as it starts. Never shown.
    credentials: Vec<Checksum>,
}

impl ApiserverDocuments {
    /// Reads the files that the config names, and refuses what would plainly keep the apiserver down.
    pub fn of(config: &Config) -> Result<Self, Diagnostic> {
        Self::from_settings(&config.components.apiserver_config)
    }

    /// The embedded policy alone, for when the configured documents fail and none ever worked.
    pub fn fallback() -> Self {
        Self::from_settings(&ApiserverConfig::default()).unwrap_or_default()
    }

    fn from_settings(settings: &ApiserverConfig) -> Result<Self, Diagnostic> {
        if !settings.enabled {
            return Ok(Self::default());
        }
        let policy = audit_policy::read(settings.audit_policy_file.as_deref())?;
        let checksums = config_maps(settings, &policy)
            .into_iter()
            .map(|(key, map)| {
                // A BTreeMap prints with sorted keys.
                (key, Checksum::of(json!(map.data).to_string()))
            });
        Ok(Self {
            checksums: checksums.collect(),
            audit_policy: Some(policy),
            admission: admission(settings, |webhooks| webhooks.kubeconfig.into()),
            credentials: webhooks(settings)
                .map(|webhooks| credentials(webhooks.kubeconfig))
                .collect::<Result<_, _>>()?,
        })
    }
}

struct Webhooks<'a> {
    plugin: &'static str,
    /// Where an apiserver in a pod would find the kubeconfig.
    mounted_as: &'static str,
    kubeconfig: &'a Path,
}

fn webhooks(settings: &ApiserverConfig) -> impl Iterator<Item = Webhooks<'_>> {
    let kinds = [
        (
            "ValidatingAdmissionWebhook",
            "validating-webhook",
            &settings.validating_webhook_kubeconfig,
        ),
        (
            "MutatingAdmissionWebhook",
            "mutating-webhook",
            &settings.mutating_webhook_kubeconfig,
        ),
    ];
    kinds.into_iter().filter_map(|(plugin, mounted_as, file)| {
        Some(Webhooks {
            plugin,
            mounted_as,
            kubeconfig: file.as_ref()?,
        })
    })
}

fn credentials(kubeconfig: &Path) -> Result<Checksum, Diagnostic> {
    fs::read(kubeconfig).map(Checksum::of).map_err(|error| {
        Diagnostic::new(format!("cannot read the webhook kubeconfig: {error}"))
            .in_file(kubeconfig)
            .with_remedy("restore the file, or remove its key from `components.apiserverConfig`")
    })
}

fn admission(settings: &ApiserverConfig, path: impl Fn(&Webhooks) -> PathBuf) -> Option<String> {
    const VERSION: &str = "apiserver.config.k8s.io/v1";
    let plugin = |webhooks: Webhooks| {
        let file = path(&webhooks).display().to_string();
        let configuration = json!({"apiVersion": VERSION, "kind": "WebhookAdmissionConfiguration", "kubeConfigFile": file});
        json!({"name": webhooks.plugin, "configuration": configuration})
    };
    let plugins: Vec<_> = webhooks(settings).map(plugin).collect();
    let document =
        json!({"apiVersion": VERSION, "kind": "AdmissionConfiguration", "plugins": plugins});
    (!plugins.is_empty()).then(|| crate::object::text::to_yaml(&document))
}

/// The ConfigMaps, each with the key of its checksum.
fn config_maps(settings: &ApiserverConfig, policy: &str) -> Vec<(String, ConfigMap)> {
    const AUDIT: &str = "kube-apiserver-audit-policy-config";
    let config_map = |name: &str, key: &str, text: String| ConfigMap {
        metadata: metadata(Some(&settings.namespace), name),
        data: Some([(key.into(), text)].into()),
        ..ConfigMap::default()
    };
    let mut maps = vec![(
        format!("checksum/configmap-{AUDIT}"),
        config_map(AUDIT, "audit-policy.yaml", policy.into()),
    )];
    let mounted = |webhooks: &Webhooks| {
        Path::new("/var/run/secrets/admission-kubeconfig").join(webhooks.mounted_as)
    };
    if let Some(document) = admission(settings, mounted) {
        let name = format!("{}-kube-apiserver-admission-config", settings.prefix);
        let mut map = config_map(&name, "configuration.yaml", document);
        let labels = [
            ("app".into(), settings.prefix.clone()),
            ("component".into(), "kube-apiserver".into()),
        ];
        map.metadata.labels = Some(labels.into());
        maps.push((format!("checksum/{name}"), map));
    }
    maps
}

fn objects(config: &Config) -> Result<Vec<Value>, Diagnostic> {
    let settings = &config.components.apiserver_config;
    let policy = audit_policy::read(settings.audit_policy_file.as_deref())?;
    Ok(config_maps(settings, &policy)
        .iter()
        .map(|(_, map)| json!(map))
        .collect())
}
