//! The control plane's keys, and an identity for each of its parts.

mod certificate;
mod keys;
mod kubeconfig;
#[cfg(test)]
mod tests;

use std::fs;
use std::path::Path;

use serde_json::json;

use certificate::{Credential, Subject};
pub use keys::{FORMAT as KEYS_FORMAT, Keys};
pub use kubeconfig::{Holder, kubeconfig};

use super::network;
use crate::config::ControlPlane;
use crate::disk::{Layout, write_if_changed};
use crate::object::Checksum;
use crate::status::Timestamp;

pub const FRONT_PROXY_USER: &str = "front-proxy-client";
const MASTERS: Option<&str> = Some("system:masters");

#[derive(Clone, Copy)]
pub enum Identity {
    /// With the kubeconfigs of the daemon and the admin, which are of no use without it.
    Apiserver,
    ControllerManager,
    Scheduler,
}

pub struct Pki {
    layout: Layout,
    keys: Keys,
}

fn admin() -> Subject {
    Subject::client("admin", MASTERS)
}

impl Pki {
    pub fn open(layout: &Layout) -> anyhow::Result<Self> {
        Ok(Self {
            layout: layout.clone(),
            keys: Keys::open(layout)?,
        })
    }

    /// Writes those of a server's files that are missing, damaged, outdated or due, and says when the
    /// next one is due.
    pub fn provide(
        &self,
        identity: Identity,
        settings: &ControlPlane,
        now: Timestamp,
    ) -> anyhow::Result<Timestamp> {
        self.write_keys()?;
        let (Self { layout, keys }, url) = (self, network::local_url(settings));
        let controller = |name: &str| {
            let subject = Subject::client(format!("system:{name}"), None);
            self.kubeconfig(
                &layout.pki(&format!("{name}.kubeconfig")),
                &subject,
                &url,
                now,
            )
        };
        match identity {
            Identity::ControllerManager => controller("kube-controller-manager"),
            Identity::Scheduler => controller("kube-scheduler"),
            Identity::Apiserver => Ok(self
                .pair(
                    "apiserver",
                    &keys.ca,
                    &Subject::server(network::names(settings)),
                    now,
                )?
                .min(self.pair(
                    "kubelet-client",
                    &keys.ca,
                    &Subject::client("kube-apiserver-kubelet-client", MASTERS),
                    now,
                )?)
                .min(self.pair(
                    "front-proxy-client",
                    &keys.front_proxy_ca,
                    &Subject::client(FRONT_PROXY_USER, None),
                    now,
                )?)
                .min(self.kubeconfig(
                    &layout.reconciler_kubeconfig(),
                    &Subject::client("trueup", MASTERS),
                    &url,
                    now,
                )?)
                .min(self.kubeconfig(&layout.admin_kubeconfig(), &admin(), &url, now)?)),
        }
    }

    fn write_keys(&self) -> anyhow::Result<()> {
        let Keys {
            ca,
            front_proxy_ca,
            service_account,
            encryption,
        } = &self.keys;
        // Named after its content, so that a node with other keys is told that it lacks this one.
        let key = json!({"name": Checksum::of(encryption).hex()[..8], "secret": encryption});
        let encryption = json!({
            "apiVersion": "apiserver.config.k8s.io/v1",
            "kind": "EncryptionConfiguration",
            "resources": [{"resources": ["secrets"], "providers": [{"secretbox": {"keys": [key]}}, {"identity": {}}]}],
        });
        let files = [
            ("ca.crt", &ca.certificate),
            ("ca.key", &ca.key),
            ("front-proxy-ca.crt", &front_proxy_ca.certificate),
            ("front-proxy-ca.key", &front_proxy_ca.key),
            ("service-account.key", service_account),
            ("encryption.yaml", &encryption.to_string()),
        ];
        files.into_iter().try_for_each(|(name, text)| {
            let path = self.layout.pki(name);
            if fs::read(&path).is_ok_and(|found| found != text.as_bytes()) {
                tracing::warn!(
                    "{} is damaged or belongs to other keys; writing it again",
                    path.display()
                );
            }
            write_if_changed(&path, text)
        })
    }

    fn pair(
        &self,
        name: &str,
        authority: &Credential,
        subject: &Subject,
        now: Timestamp,
    ) -> anyhow::Result<Timestamp> {
        let [certificate, key] =
            ["crt", "key"].map(|ending| self.layout.pki(&format!("{name}.{ending}")));
        let found = fs::read_to_string(&certificate)
            .ok()
            .zip(fs::read_to_string(&key).ok());
        let found = found.map(|(certificate, key)| Credential { certificate, key });
        let (credential, renewal) = current(&certificate, found, authority, subject, now)?;
        write_if_changed(&key, &credential.key)?;
        write_if_changed(&certificate, &credential.certificate)?;
        Ok(renewal)
    }

    fn kubeconfig(
        &self,
        path: &Path,
        subject: &Subject,
        url: &str,
        now: Timestamp,
    ) -> anyhow::Result<Timestamp> {
        let found = fs::read_to_string(path)
            .ok()
            .and_then(|text| kubeconfig::credential_in(&text));
        let (credential, renewal) = current(path, found, &self.keys.ca, subject, now)?;
        write_if_changed(path, &kubeconfig::write(url, &self.keys.ca, &credential))?;
        Ok(renewal)
    }
}

/// The credential that was found at `path` if it will do, or else a new one; and when it is due.
fn current(
    path: &Path,
    found: Option<Credential>,
    authority: &Credential,
    subject: &Subject,
    now: Timestamp,
) -> anyhow::Result<(Credential, Timestamp)> {
    match found.map(|found| (found.renewal(authority, subject), found)) {
        Some((Some(renewal), found)) if now < renewal => return Ok((found, renewal)),
        Some((_, found)) if found.expiry(authority).is_some() => {
            tracing::info!("renewing {}", path.display())
        }
        _ if path.exists() => {
            tracing::warn!(
                "{} is damaged or belongs to other keys; issuing it again",
                path.display()
            )
        }
        _ => {}
    }
    let issued = authority.issue(subject, now)?;
    let renewal = issued
        .renewal(authority, subject)
        .filter(|renewal| now < *renewal);
    Ok((issued, renewal.unwrap_or(Timestamp(u64::MAX))))
}
