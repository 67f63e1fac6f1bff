//! The apiserver's command line and the documents that it names.

use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::components::ApiserverDocuments;
use crate::config::{Config, Footprint};
use crate::control_plane::network::{CLUSTER_DOMAIN, DEFAULT_SERVICE_RANGE, Network};
use crate::control_plane::{credentials, etcd};
use crate::diagnostic::Diagnostic;
use crate::disk::{Layout, create_private_dir, write_if_changed};
use crate::programs::Version;
use crate::supervise::{Flags, flag_value};

/// The settings with which a user can keep the apiserver from starting.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Launch {
    pub documents: ApiserverDocuments,
    pub extra_args: Vec<String>,
}

impl Launch {
    pub fn of(config: &Config) -> Result<Self, Diagnostic> {
        Ok(Self {
            documents: ApiserverDocuments::of(config)?,
            extra_args: config.control_plane.extra_args.apiserver.clone(),
        })
    }

    /// The last resort: none of the user's documents.
    pub fn plain(config: &Config) -> Self {
        Self {
            documents: ApiserverDocuments::fallback(),
            extra_args: config.control_plane.extra_args.apiserver.clone(),
        }
    }

    pub fn without_admission(&self) -> Self {
        let mut launch = self.clone();
        launch.documents.admission = None;
        launch
            .documents
            .checksums
            .retain(|key, _| !key.ends_with("admission-config"));
        launch
    }

    /// Writes the documents, and gives the arguments. Blocks.
    pub fn prepare(
        &self,
        config: &Config,
        layout: &Layout,
        version: Version,
    ) -> anyhow::Result<Vec<String>> {
        let emulated = flag_value(&self.extra_args, "emulated-version");
        let emulated = emulated.map(|it| format!("v{}", it.trim_start_matches("kube=")));
        let version = (emulated.as_deref().and_then(Version::first_in)).unwrap_or(version);
        let mut flags = Flags::default();
        add_serving_flags(&mut flags, config);
        add_storage_flags(&mut flags, config, layout, version);
        add_identity_flags(&mut flags, layout);
        if config.control_plane.footprint == Footprint::Small {
            add_small_flags(&mut flags);
        }

        let mut document = |flag, name, text: &str| {
            let path = layout.run().join(name);
            flags.path(flag, &path);
            write_if_changed(&path, text)
        };
        if let Some(admission) = &self.documents.admission {
            document("admission-control-config-file", "admission.yaml", admission)?;
        }
        if let Some(policy) = &self.documents.audit_policy {
            document("audit-policy-file", "audit-policy.yaml", policy)?;
        }
        let has_firewall_rights =
            config.node.enabled && !self.sets_any(&["authorization-mode", "authorization-config"]);
        if has_firewall_rights {
            document(
                "authorization-policy-file",
                "authorization.jsonl",
                &firewall_rights(),
            )?;
        }
        // These flags cannot be combined with the document.
        let by_flags =
            self.sets_any(&["anonymous-auth", "oidc-issuer-url", "authentication-config"]);
        if version >= Version(1, 32, 0) && !by_flags {
            document(
                "authentication-config",
                "authentication.yaml",
                &anonymous_health_checks(),
            )?;
        } else {
            flags.set("anonymous-auth", false);
        }
        let authorizers = if has_firewall_rights {
            "Node,RBAC,ABAC"
        } else {
            "Node,RBAC"
        };
        flags.set("authorization-mode", authorizers);
        if self.documents.audit_policy.is_some() {
            let folder = layout.root().join("audit");
            create_private_dir(&folder)?;
            flags
                .path("audit-log-path", folder.join("audit.log"))
                .set("audit-log-maxsize", 20)
                .set("audit-log-maxbackup", 3);
        }
        Ok(flags.with(&self.extra_args))
    }

    fn sets_any(&self, flags: &[&str]) -> bool {
        (flags.iter()).any(|flag| flag_value(&self.extra_args, flag).is_some())
    }
}

fn anonymous_health_checks() -> String {
    let conditions = ["/healthz", "/livez", "/readyz"].map(|path| json!({"path": path}));
    let anonymous = json!({"enabled": true, "conditions": conditions});
    json!({"apiVersion": "apiserver.config.k8s.io/v1beta1", "kind": "AuthenticationConfiguration", "anonymous": anonymous}).to_string()
}

/// The rights that the node's firewall needs. No pod starts until the node's firewall has read these. A role would have
/// to wait for the loop, which may be paused.
fn firewall_rights() -> String {
    let right = |(group, resource)| {
        let spec = json!({"user": credentials::NODE_USER, "readonly": true, "namespace": "*", "apiGroup": group, "resource": resource});
        let policy = json!({"apiVersion": "abac.authorization.kubernetes.io/v1beta1", "kind": "Policy", "spec": spec});
        format!("{policy}\n")
    };
    let resources = [
        ("", "namespaces"),
        ("", "pods"),
        ("", "services"),
        ("networking.k8s.io", "networkpolicies"),
    ];
    resources.map(right).concat()
}

fn add_serving_flags(flags: &mut Flags, config: &Config) {
    let settings = &config.control_plane;
    let advertised = Network::of(config).advertised_address();
    let endpoints = if advertised.is_loopback() {
        "none"
    } else if settings.etcd.servers.is_empty() {
        // A lease would cost a disk write every ten seconds.
        "master-count"
    } else {
        "lease"
    };
    flags
        .set("bind-address", settings.bind_address)
        .set("secure-port", settings.port)
        .set("advertise-address", advertised)
        .set("endpoint-reconciler-type", endpoints)
        .set("service-cluster-ip-range", DEFAULT_SERVICE_RANGE)
        .set("allow-privileged", true)
        .set("profiling", false)
        // Otherwise it dials cluster IPs, which lead nowhere without kube-proxy on this machine.
        .set("enable-aggregator-routing", true)
        // Otherwise one open watch stretches a stop to a minute.
        .set("shutdown-watch-termination-grace-period", "2s");
}

fn add_storage_flags(flags: &mut Flags, config: &Config, layout: &Layout, version: Version) {
    let external = &config.control_plane.etcd;
    flags.path("encryption-provider-config", layout.pki("encryption.yaml"));
    if external.servers.is_empty() {
        flags.set("etcd-servers", etcd::CLIENT_URL);
        // Its lease serves only other apiservers. Later releases may refuse to turn it off.
        if version < Version(1, 35, 0) {
            flags.set("feature-gates", "APIServerIdentity=false");
        }
        return;
    }
    flags.set("etcd-servers", external.servers.join(","));
    for (flag, file) in [
        ("etcd-cafile", &external.ca_file),
        ("etcd-certfile", &external.cert_file),
        ("etcd-keyfile", &external.key_file),
    ] {
        if let Some(file) = file {
            flags.path(flag, file);
        }
    }
}

fn add_small_flags(flags: &mut Flags) {
    // Each has a histogram for every kind and verb.
    let detailed_metrics = [
        "apiserver_request_body_size_bytes",
        "apiserver_request_sli_duration_seconds",
        "apiserver_response_sizes",
        "apiserver_watch_events_sizes",
        "apiserver_watch_list_duration_seconds",
        "etcd_request_duration_seconds",
    ];
    flags
        .set("watch-cache", false)
        .set("enable-priority-and-fairness", false)
        .set("disabled-metrics", detailed_metrics.join(","));
}

fn add_identity_flags(flags: &mut Flags, layout: &Layout) {
    let files = [
        ("client-ca-file", "client-ca.crt"),
        ("tls-cert-file", "apiserver.crt"),
        ("tls-private-key-file", "apiserver.key"),
        ("kubelet-client-certificate", "kubelet-client.crt"),
        ("kubelet-client-key", "kubelet-client.key"),
        ("requestheader-client-ca-file", "front-proxy-ca.crt"),
        ("proxy-client-cert-file", "front-proxy-client.crt"),
        ("proxy-client-key-file", "front-proxy-client.key"),
        ("service-account-key-file", "service-account.key"),
        ("service-account-signing-key-file", "service-account.key"),
    ];
    for (flag, file) in files {
        flags.path(flag, layout.pki(file));
    }
    flags
        .set("enable-admission-plugins", "NodeRestriction")
        .set(
            "service-account-issuer",
            format!("https://kubernetes.default.svc.{CLUSTER_DOMAIN}"),
        )
        .set(
            "kubelet-preferred-address-types",
            "InternalIP,ExternalIP,Hostname",
        )
        .set("requestheader-allowed-names", credentials::FRONT_PROXY_USER)
        .set("requestheader-username-headers", "X-Remote-User")
        .set("requestheader-group-headers", "X-Remote-Group")
        .set("requestheader-extra-headers-prefix", "X-Remote-Extra-");
}
