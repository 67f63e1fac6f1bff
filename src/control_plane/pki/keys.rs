//! The secrets that cannot be made again. Everything else in the PKI follows from them.

use std::convert::Infallible;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rsa::pkcs8::{EncodePrivateKey, LineEnding};
use rsa::rand_core::{TryCryptoRng, TryRng};
use serde::{Deserialize, Serialize};

use super::certificate::Credential;
use crate::disk::{Format, Layout, ReadError, create_private_dir, numbered_aside, random};

pub const FORMAT: Format = Format {
    name: "control-plane-keys",
    version: 1,
};

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Keys {
    pub ca: Credential,
    pub front_proxy_ca: Credential,
    /// RSA, whose signatures repeat: a static token that was suspended has to come back the same.
    pub service_account: String,
    /// For Secrets at rest, in base64.
    pub encryption: String,
}

impl Keys {
    /// Changes nothing. `None` if no copy is intact.
    pub fn read(layout: &Layout) -> Result<Option<Self>, ReadError> {
        let [first, second] = copies(layout).map(|path| match FORMAT.read_json(&path) {
            Err(ReadError::Damaged { .. }) => Ok(None),
            read => read,
        });
        match (first, second) {
            (Err(newer @ ReadError::Newer { .. }), _)
            | (_, Err(newer @ ReadError::Newer { .. })) => Err(newer),
            (Ok(Some(keys)), _) | (_, Ok(Some(keys))) => Ok(Some(keys)),
            (first, second) => first.and(second),
        }
    }

    /// Mends either copy from the other. Makes new keys only where nothing depends on old ones.
    pub fn open(layout: &Layout) -> anyhow::Result<Self> {
        let keys = match Self::read(layout)? {
            Some(keys) => keys,
            None if layout.has_etcd_data() || layout.pki("ca.crt").exists() => {
                let [first, second] = copies(layout);
                Self::salvage(layout).with_context(|| {
                    format!(
                        "the control plane's keys are lost: neither {} nor {} is intact, and new ones could not read \
                         its Secrets; put a copy back, or run `trueup restore`",
                        first.display(),
                        second.display()
                    )
                })?
            }
            None => Self::generate()?,
        };
        let [first, second] = copies(layout).map(|path| keys.keep_at(&path));
        match (first, second) {
            (Err(error), Err(_)) => return Err(error),
            (Err(error), _) | (_, Err(error)) => tracing::warn!("{error:#}"),
            _ => {}
        }
        Ok(keys)
    }

    pub fn keep_at(&self, path: &Path) -> anyhow::Result<()> {
        let keep = || {
            let why = match FORMAT.read_json::<Self>(path) {
                Ok(Some(found)) if found == *self => return Ok(()),
                Ok(None) => None,
                Ok(Some(_)) => Some("replaced"),
                Err(ReadError::Damaged { .. }) => Some("damaged"),
                Err(error) => bail!(error),
            };
            if let Some(why) = why {
                let kept = numbered_aside(path, why);
                fs::rename(path, &kept)?;
                tracing::warn!(
                    "{} is {why}; it was set aside as {}",
                    path.display(),
                    kept.display()
                );
            }
            path.parent().map_or(Ok(()), create_private_dir)?;
            Ok(FORMAT.write_json(path, self)?)
        };
        keep()
            .with_context(|| format!("cannot keep the control plane's keys in {}", path.display()))
    }

    /// The files that the servers read are a third copy.
    fn salvage(layout: &Layout) -> anyhow::Result<Self> {
        let read = |name: &str| {
            fs::read_to_string(layout.pki(name)).with_context(|| format!("cannot read {name}"))
        };
        let authority = |name: &str| {
            let found = Credential {
                certificate: read(&format!("{name}.crt"))?,
                key: read(&format!("{name}.key"))?,
            };
            found
                .expiry(&found)
                .map(|_| found.clone())
                .with_context(|| format!("{name} is damaged"))
        };
        let service_account = read("service-account.key")?;
        rcgen::KeyPair::from_pem(&service_account)
            .ok()
            .context("service-account.key is damaged")?;
        let document: serde_json::Value =
            serde_json::from_str(&read("encryption.yaml")?).unwrap_or_default();
        let encryption =
            document["resources"][0]["providers"][0]["secretbox"]["keys"][0]["secret"].as_str();
        let encryption = encryption.context("encryption.yaml is damaged")?.into();
        Ok(Self {
            ca: authority("ca")?,
            front_proxy_ca: authority("front-proxy-ca")?,
            service_account,
            encryption,
        })
    }

    fn generate() -> anyhow::Result<Self> {
        let failed =
            |error: &dyn std::fmt::Display| anyhow!("cannot make the service-account key: {error}");
        let signer =
            rsa::PrivateKey::new(&mut KernelRandom, 2048).map_err(|error| failed(&error))?;
        Ok(Self {
            ca: Credential::authority("trueup-ca")?,
            front_proxy_ca: Credential::authority("trueup-front-proxy-ca")?,
            service_account: signer
                .to_pkcs8_pem(LineEnding::LF)
                .map_err(|error| failed(&error))?
                .to_string(),
            encryption: BASE64_STANDARD.encode(random::<32>()),
        })
    }
}

/// The one that wins comes first: that of the data if there is any, or else the one that a person may
/// have copied from another node.
fn copies(layout: &Layout) -> [PathBuf; 2] {
    let (with_data, in_pki) = (
        layout.etcd_data().join(Layout::KEYS),
        layout.pki(Layout::KEYS),
    );
    if layout.has_etcd_data() {
        [with_data, in_pki]
    } else {
        [in_pki, with_data]
    }
}

struct KernelRandom;

impl TryRng for KernelRandom {
    type Error = Infallible;

    fn try_next_u32(&mut self) -> Result<u32, Infallible> {
        Ok(u32::from_ne_bytes(random()))
    }

    fn try_next_u64(&mut self) -> Result<u64, Infallible> {
        Ok(u64::from_ne_bytes(random()))
    }

    fn try_fill_bytes(&mut self, bytes: &mut [u8]) -> Result<(), Infallible> {
        bytes
            .chunks_mut(128)
            .for_each(|chunk| chunk.copy_from_slice(&random::<128>()[..chunk.len()]));
        Ok(())
    }
}

impl TryCryptoRng for KernelRandom {}
