//! Keeps the files that the servers read in line with the keys.

use std::fs;
use std::path::Path;

use super::certificate::Credential;
use super::keys::Keys;
use super::kubeconfig;
use super::renewal::Renewal;
use super::serial::Serial;
use super::spec::{Authority, CertFiles, CertSpec};
use crate::disk::{Layout, write_if_changed};
use crate::status::Timestamp;

pub struct Pki {
    layout: Layout,
    keys: Keys,
    serial: Serial,
    client_authority: Credential,
}

impl Pki {
    /// Makes the keys at a first start. The caller holds the state lock.
    pub fn open(layout: &Layout) -> anyhow::Result<Self> {
        let serial = Serial::read(layout)?;
        let keys = Keys::open(layout)?;
        Ok(Self {
            layout: layout.clone(),
            client_authority: serial.client_authority(&keys)?,
            keys,
            serial,
        })
    }

    /// Gives the serial in force. If that has risen, [`Self::ensure`] issues every client's credential anew.
    pub fn raise_serial(&mut self, configured: Serial) -> anyhow::Result<Serial> {
        let serial = self.serial.max(configured);
        serial.raise(&self.layout)?;
        if serial != self.serial {
            tracing::info!(
                "ending every credential from before the serial {}",
                serial.0
            );
            self.client_authority = serial.client_authority(&self.keys)?;
            self.serial = serial;
        }
        Ok(serial)
    }

    /// Writes the files of the keys and of `specs`, and leaves alone those that are right. It takes `&mut self`
    /// because two calls at once would write the same drafts.
    pub fn ensure(&mut self, specs: &[CertSpec], now: Timestamp) -> anyhow::Result<Renewal> {
        self.keys.export(&self.layout)?;
        let Credential { certificate, key } = &self.client_authority;
        write_if_changed(&self.layout.pki("client-ca.key"), key)?;
        write_if_changed(&self.layout.pki("client-ca.crt"), certificate)?;
        let mut earliest = Renewal::NEVER;
        for spec in specs {
            earliest = earliest.min(self.ensure_one(spec, now)?);
        }
        Ok(earliest)
    }

    fn ensure_one(&self, spec: &CertSpec, now: Timestamp) -> anyhow::Result<Renewal> {
        match &spec.files {
            CertFiles::Pair { name } => {
                let certificate = self.layout.pki(&format!("{name}.crt"));
                let key = self.layout.pki(&format!("{name}.key"));
                let found = read_pair(&certificate, &key);
                let (credential, renewal) = self.keep_or_issue(spec, &certificate, found, now)?;
                write_if_changed(&key, &credential.key)?;
                write_if_changed(&certificate, &credential.certificate)?;
                Ok(renewal)
            }
            CertFiles::Kubeconfig { path, server } => {
                let text = fs::read_to_string(path).unwrap_or_default();
                let found = kubeconfig::credential_in(&text);
                let (credential, renewal) = self.keep_or_issue(spec, path, found, now)?;
                write_if_changed(
                    path,
                    &kubeconfig::text(server, &self.keys.ca.certificate, &credential),
                )?;
                Ok(renewal)
            }
        }
    }

    /// The credential that was found at `path` if it will do, or else a new one.
    fn keep_or_issue(
        &self,
        spec: &CertSpec,
        path: &Path,
        found: Option<Credential>,
        now: Timestamp,
    ) -> anyhow::Result<(Credential, Renewal)> {
        let authority = match spec.authority {
            Authority::Cluster if spec.subject.is_client() => &self.client_authority,
            Authority::Cluster => &self.keys.ca,
            Authority::FrontProxy => &self.keys.front_proxy_ca,
        };
        let future_renewal = |credential: &Credential| {
            let date = credential.renewal_date(authority, &spec.subject)?;
            (now < date).then_some(Renewal::at(date))
        };
        if let Some(found) = found.filter(|found| found.expiry(authority).is_some()) {
            if let Some(renewal) = future_renewal(&found) {
                return Ok((found, renewal));
            }
            tracing::info!("renewing {}", path.display());
        } else if path.exists() {
            tracing::warn!(
                "{} is damaged or belongs to other keys; issuing it again",
                path.display()
            );
        }
        let issued = authority.issue(&spec.subject, now)?;
        // With the clock near the year 9999 even a new one is due, and must not restart its server for ever.
        let renewal = future_renewal(&issued).unwrap_or(Renewal::NEVER);
        Ok((issued, renewal))
    }
}

fn read_pair(certificate: &Path, key: &Path) -> Option<Credential> {
    Some(Credential {
        certificate: fs::read_to_string(certificate).ok()?,
        key: fs::read_to_string(key).ok()?,
    })
}
