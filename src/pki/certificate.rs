//! X.509 certificates that no wrong clock can turn invalid for long.
//!
//! All are valid from the first second of 1970. Authorities never expire; the others last ten years.

use std::collections::BTreeSet;
use std::net::IpAddr;

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose,
};
use ring::signature::{ECDSA_P256_SHA256_ASN1, ED25519, UnparsedPublicKey, VerificationAlgorithm};
use serde::{Deserialize, Serialize};
use time::OffsetDateTime;
use x509_parser::certificate::X509Certificate;
use x509_parser::extensions::GeneralName;
use x509_parser::pem::{Pem, parse_x509_pem};

use crate::status::Timestamp;

pub const YEAR: u64 = 365 * 86_400;
const LIFETIME: u64 = 10 * YEAR;
/// The time that is left when renewal is due.
const MARGIN: u64 = 5 * YEAR;
/// The start of 2026. A clock that shows less is wrong.
const EARLIEST: u64 = 1_767_225_600;
const END_OF_9999: u64 = 253_402_300_799;

/// A certificate and its key, both in PEM.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Credential {
    pub certificate: String,
    pub key: String,
}

/// The subject of a certificate. Kubernetes takes the common name as the user, and the organization as the group.
pub struct CertSubject {
    common_name: String,
    group: Option<&'static str>,
    /// The DNS names and addresses of a server; empty for a client.
    names: BTreeSet<String>,
    usage: ExtendedKeyUsagePurpose,
}

impl CertSubject {
    pub fn client(user: impl Into<String>) -> Self {
        Self {
            common_name: user.into(),
            group: None,
            names: BTreeSet::new(),
            usage: ExtendedKeyUsagePurpose::ClientAuth,
        }
    }

    /// The subject of a server. `names` are the DNS names and addresses under which clients reach it.
    pub fn server(common_name: impl Into<String>, names: impl IntoIterator<Item = String>) -> Self {
        // An address is read back from a certificate in one spelling, and any other would count as a change.
        let canonical = |name: String| match name.parse::<IpAddr>() {
            Ok(address) => address.to_string(),
            Err(_) => name,
        };
        Self {
            common_name: common_name.into(),
            group: None,
            names: names.into_iter().map(canonical).collect(),
            usage: ExtendedKeyUsagePurpose::ServerAuth,
        }
    }

    pub(super) fn is_client(&self) -> bool {
        self.usage == ExtendedKeyUsagePurpose::ClientAuth
    }

    pub fn in_group(mut self, group: &'static str) -> Self {
        self.group = Some(group);
        self
    }

    /// The group is not compared, so a change of that alone takes effect at the next renewal.
    fn is_named_in(&self, certificate: &X509Certificate) -> bool {
        let subject = certificate.subject();
        let common_name = subject.iter_common_name().find_map(|it| it.as_str().ok());
        let names: BTreeSet<String> = match certificate.subject_alternative_name() {
            Ok(Some(names)) => names
                .value
                .general_names
                .iter()
                .filter_map(text_of)
                .collect(),
            Ok(None) => BTreeSet::new(),
            Err(_) => return false,
        };
        common_name == Some(self.common_name.as_str()) && names == self.names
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
            .push(DnType::CommonName, &self.common_name);
        params.not_before = OffsetDateTime::UNIX_EPOCH;
        params.not_after = OffsetDateTime::from_unix_timestamp(end.min(END_OF_9999).try_into()?)?;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        Ok(params)
    }
}

impl Credential {
    pub fn authority(name: &str) -> anyhow::Result<Self> {
        Self::authority_with(
            name,
            &KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?,
        )
    }

    pub(super) fn authority_with(name: &str, key: &KeyPair) -> anyhow::Result<Self> {
        let mut params = CertSubject::client(name).params(END_OF_9999)?;
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params
            .key_usages
            .extend([KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign]);
        Ok(Self {
            certificate: params.self_signed(key)?.pem(),
            key: key.serialize_pem(),
        })
    }

    /// Has this authority sign a certificate for a new key.
    pub fn issue(&self, subject: &CertSubject, now: Timestamp) -> anyhow::Result<Self> {
        let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
        let mut params = subject.params(now.0.max(EARLIEST) + LIFETIME)?;
        params.use_authority_key_identifier_extension = true;
        params.extended_key_usages = vec![subject.usage.clone()];
        let issuer = Issuer::from_ca_cert_pem(&self.certificate, KeyPair::from_pem(&self.key)?)?;
        Ok(Self {
            certificate: params.signed_by(&key, &issuer)?.pem(),
            key: key.serialize_pem(),
        })
    }

    /// The certificate's expiry, or `None` unless it is whole, matches its key, and was signed by `authority`.
    pub fn expiry(&self, authority: &Self) -> Option<Timestamp> {
        let pem = self.pem()?;
        let own = pem.parse_x509().ok()?;
        let key = KeyPair::from_pem(&self.key).ok()?;
        let matches_key = key.public_key_raw() == &*own.public_key().subject_public_key.data;
        if !matches_key || !is_signed_by(&own, &authority.pem()?.parse_x509().ok()?) {
            return None;
        }
        let end = own.validity().not_after.timestamp();
        end.try_into().ok().map(Timestamp)
    }

    /// When it has to be renewed, or `None` if it is of no use to `subject` even now.
    pub fn renewal_date(&self, authority: &Self, subject: &CertSubject) -> Option<Timestamp> {
        let expiry = self.expiry(authority)?;
        let pem = self.pem()?;
        let own = pem.parse_x509().ok()?;
        let fits = subject.is_named_in(&own) && own.validity().not_before.timestamp() <= 0;
        fits.then_some(Timestamp(expiry.0.saturating_sub(MARGIN)))
    }

    fn pem(&self) -> Option<Pem> {
        // A file that was cut short, even in its last line, is issued again.
        if !self.certificate.ends_with("-----END CERTIFICATE-----\n") {
            return None;
        }
        let (_, pem) = parse_x509_pem(self.certificate.as_bytes()).ok()?;
        Some(pem)
    }
}

/// The name that a certificate states. Its signature is not checked.
pub fn common_name(certificate: &str) -> Option<String> {
    let (_, pem) = parse_x509_pem(certificate.as_bytes()).ok()?;
    let parsed = pem.parse_x509().ok()?;
    let name = parsed.subject().iter_common_name().next()?.as_str().ok()?;
    Some(name.into())
}

fn is_signed_by(certificate: &X509Certificate, signer: &X509Certificate) -> bool {
    let key = &signer.public_key().subject_public_key.data;
    let signed = certificate.tbs_certificate.as_ref();
    let algorithms: [&dyn VerificationAlgorithm; 2] = [&ECDSA_P256_SHA256_ASN1, &ED25519];
    algorithms.into_iter().any(|algorithm| {
        let key = UnparsedPublicKey::new(algorithm, key);
        key.verify(signed, &certificate.signature_value.data)
            .is_ok()
    })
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
