//! X.509 certificates that no wrong clock can turn invalid for long.
//!
//! All are valid from the first second of 1970. Authorities never expire; the others last ten years.

use std::collections::BTreeSet;
use std::net::IpAddr;

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose,
};
use ring::signature::{ECDSA_P256_SHA256_ASN1, UnparsedPublicKey};
use serde::{Deserialize, Serialize};
use time::OffsetDateTime;
use x509_parser::extensions::GeneralName;
use x509_parser::pem::{Pem, parse_x509_pem};

use crate::status::Timestamp;

pub const YEAR: u64 = 365 * 86_400;
const LIFETIME: u64 = 10 * YEAR;
/// Renewal is due when this much is left.
const MARGIN: u64 = 5 * YEAR;
/// The start of 2026. A clock that shows less is wrong.
const EARLIEST: u64 = 1_767_225_600;
const END_OF_9999: u64 = 253_402_300_799;

/// Both in PEM.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Credential {
    pub certificate: String,
    pub key: String,
}

pub struct Subject {
    user: String,
    group: Option<&'static str>,
    /// A server's; empty for a client.
    names: BTreeSet<String>,
}

impl Subject {
    pub fn client(user: impl Into<String>, group: Option<&'static str>) -> Self {
        Self {
            user: user.into(),
            group,
            names: BTreeSet::new(),
        }
    }

    pub fn server(names: BTreeSet<String>) -> Self {
        Self {
            user: "kube-apiserver".into(),
            group: None,
            names,
        }
    }

    fn params(&self, end: u64) -> anyhow::Result<CertificateParams> {
        let mut params = CertificateParams::new(Vec::from_iter(self.names.iter().cloned()))?;
        params.distinguished_name = DistinguishedName::new();
        if let Some(group) = self.group {
            params
                .distinguished_name
                .push(DnType::OrganizationName, group);
        }
        params
            .distinguished_name
            .push(DnType::CommonName, &self.user);
        params.not_before = OffsetDateTime::UNIX_EPOCH;
        params.not_after = OffsetDateTime::from_unix_timestamp(end.min(END_OF_9999).try_into()?)?;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        Ok(params)
    }
}

impl Credential {
    pub fn authority(name: &str) -> anyhow::Result<Self> {
        let (mut params, key) = (
            Subject::client(name, None).params(END_OF_9999)?,
            KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?,
        );
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params
            .key_usages
            .extend([KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign]);
        Ok(Self {
            certificate: params.self_signed(&key)?.pem(),
            key: key.serialize_pem(),
        })
    }

    pub fn issue(&self, subject: &Subject, now: Timestamp) -> anyhow::Result<Self> {
        let (mut params, key) = (
            subject.params(now.0.max(EARLIEST) + LIFETIME)?,
            KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?,
        );
        params.use_authority_key_identifier_extension = true;
        params.extended_key_usages = match subject.names.is_empty() {
            true => vec![ExtendedKeyUsagePurpose::ClientAuth],
            false => vec![ExtendedKeyUsagePurpose::ServerAuth],
        };
        let issuer = Issuer::from_ca_cert_pem(&self.certificate, KeyPair::from_pem(&self.key)?)?;
        Ok(Self {
            certificate: params.signed_by(&key, &issuer)?.pem(),
            key: key.serialize_pem(),
        })
    }

    /// `None` unless it is whole, matches its key, and was signed by `authority`.
    pub fn expiry(&self, authority: &Self) -> Option<Timestamp> {
        let (own, signer) = (self.pem()?, authority.pem()?);
        let (own, signer) = (own.parse_x509().ok()?, signer.parse_x509().ok()?);
        let verifier = UnparsedPublicKey::new(
            &ECDSA_P256_SHA256_ASN1,
            &signer.public_key().subject_public_key.data,
        );
        verifier
            .verify(own.tbs_certificate.as_ref(), &own.signature_value.data)
            .ok()?;
        let matches = KeyPair::from_pem(&self.key).ok()?.public_key_raw()
            == &*own.public_key().subject_public_key.data;
        own.validity()
            .not_after
            .timestamp()
            .try_into()
            .ok()
            .filter(|_| matches)
            .map(Timestamp)
    }

    /// When it has to be renewed, or `None` if it is of no use to `subject` even now.
    pub fn renewal(&self, authority: &Self, subject: &Subject) -> Option<Timestamp> {
        let (expiry, pem) = (self.expiry(authority)?, self.pem()?);
        let own = pem.parse_x509().ok()?;
        let names = own
            .subject_alternative_name()
            .ok()?
            .into_iter()
            .flat_map(|names| &names.value.general_names);
        let names: BTreeSet<String> = names.filter_map(text_of).collect();
        let fits = own.subject().iter_common_name().next()?.as_str() == Ok(&subject.user)
            && own.validity().not_before.timestamp() <= 0
            && names == subject.names;
        fits.then_some(Timestamp(expiry.0.saturating_sub(MARGIN)))
    }

    fn pem(&self) -> Option<Pem> {
        let whole = self.certificate.ends_with("-----END CERTIFICATE-----\n");
        parse_x509_pem(self.certificate.as_bytes())
            .ok()
            .filter(|_| whole)
            .map(|(_, pem)| pem)
    }
}

fn text_of(name: &GeneralName) -> Option<String> {
    match *name {
        GeneralName::DNSName(name) => Some(name.into()),
        GeneralName::IPAddress(bytes) => {
            let address = <[u8; 4]>::try_from(bytes)
                .map(IpAddr::from)
                .or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from));
            Some(address.ok()?.to_string())
        }
        _ => None,
    }
}
