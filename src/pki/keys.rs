//! The secrets that cannot be made again. Everything else in the PKI follows from them.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use getrandom::SysRng;
use getrandom::rand_core::UnwrapErr;
use rsa::pkcs8::{EncodePrivateKey, LineEnding};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::certificate::Credential;
use crate::disk::{
    Format, Layout, ReadError, create_private_dir, numbered_aside, random, write_if_changed,
};
use crate::object::Checksum;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Keys {
    pub(super) ca: Credential,
    pub(super) front_proxy_ca: Credential,
    /// The key that signs service accounts' tokens. It is RSA, whose signatures repeat: a static token that was
    /// suspended has to come back the same.
    service_account: String,
    /// The key for Secrets at rest, in base64.
    encryption: String,
}

impl Keys {
    pub const FORMAT: Format = Format {
        name: "control-plane-keys",
        version: 1,
    };

    /// Reads the keys, and changes nothing. `None` if no copy is intact.
    pub fn read(layout: &Layout) -> Result<Option<Self>, ReadError> {
        let [first, second] = copies(layout).map(|path| match Self::FORMAT.read_json(&path) {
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

    /// Restores either copy from the other. Makes new keys only where nothing depends on old ones.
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
            (Ok(()), Ok(())) => {}
        }
        Ok(keys)
    }

    pub fn cluster_authority(&self) -> &Credential {
        &self.ca
    }

    /// Makes `path` a copy. Other keys, or a damaged file, are set aside first.
    pub fn keep_at(&self, path: &Path) -> anyhow::Result<()> {
        self.write_copy(path)
            .with_context(|| format!("cannot keep the control plane's keys in {}", path.display()))
    }

    fn write_copy(&self, path: &Path) -> anyhow::Result<()> {
        match Self::FORMAT.read_json::<Self>(path) {
            Ok(Some(found)) if found == *self => return Ok(()),
            Ok(Some(_)) => set_copy_aside(path, "replaced")?,
            Ok(None) => {}
            Err(ReadError::Damaged { .. }) => set_copy_aside(path, "damaged")?,
            Err(error) => bail!(error),
        }
        if let Some(folder) = path.parent() {
            create_private_dir(folder)?;
        }
        Ok(Self::FORMAT.write_json(path, self)?)
    }

    /// Writes them in the forms that the servers read.
    pub(super) fn export(&self, layout: &Layout) -> anyhow::Result<()> {
        let files = [
            ("ca.crt", &self.ca.certificate),
            ("ca.key", &self.ca.key),
            ("front-proxy-ca.crt", &self.front_proxy_ca.certificate),
            ("front-proxy-ca.key", &self.front_proxy_ca.key),
            ("service-account.key", &self.service_account),
            ("encryption.yaml", &self.encryption_configuration()),
        ];
        for (name, text) in files {
            let path = layout.pki(name);
            if fs::read(&path).is_ok_and(|found| found != text.as_bytes()) {
                tracing::warn!(
                    "{} is damaged or belongs to other keys; writing it again",
                    path.display()
                );
            }
            write_if_changed(&path, text)?;
        }
        Ok(())
    }

    fn encryption_configuration(&self) -> String {
        // Named after its content, so that a node with other keys is told that it lacks this one.
        let name = &Checksum::of(&self.encryption).hex()[..8];
        let key = json!({"name": name, "secret": self.encryption});
        let configuration = json!({
            "apiVersion": "apiserver.config.k8s.io/v1",
            "kind": "EncryptionConfiguration",
            "resources": [{"resources": ["secrets"], "providers": [{"secretbox": {"keys": [key]}}, {"identity": {}}]}],
        });
        configuration.to_string()
    }

    /// The exported files are a third copy.
    fn salvage(layout: &Layout) -> anyhow::Result<Self> {
        let read = |name: &str| {
            fs::read_to_string(layout.pki(name)).with_context(|| format!("cannot read {name}"))
        };
        let authority = |name: &str| {
            let found = Credential {
                certificate: read(&format!("{name}.crt"))?,
                key: read(&format!("{name}.key"))?,
            };
            ensure!(found.expiry(&found).is_some(), "{name} is damaged");
            Ok(found)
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
            rsa::PrivateKey::new(&mut UnwrapErr(SysRng), 2048).map_err(|error| failed(&error))?;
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

fn set_copy_aside(path: &Path, why: &str) -> std::io::Result<()> {
    let kept = numbered_aside(path, why);
    fs::rename(path, &kept)?;
    tracing::warn!(
        "{} is {why}; it was set aside as {}",
        path.display(),
        kept.display()
    );
    Ok(())
}

/// The copy that wins comes first: that of the data if there is any, or else the one that a person may
/// have copied from another node.
fn copies(layout: &Layout) -> [PathBuf; 2] {
    let with_data = layout.etcd_data().join(Layout::KEYS);
    let in_pki = layout.pki(Layout::KEYS);
    if layout.has_etcd_data() {
        [with_data, in_pki]
    } else {
        [in_pki, with_data]
    }
}
