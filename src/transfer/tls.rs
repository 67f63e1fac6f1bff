//! Which servers are trusted.

use std::path::Path;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{CryptoProvider, verify_tls13_signature_with_raw_key};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{
    CertificateDer, ServerName, SignatureVerificationAlgorithm, SubjectPublicKeyInfoDer, UnixTime,
};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, InvalidMessage, RootCertStore,
    SignatureScheme,
};
use x509_parser::prelude::X509Certificate;

use super::credentials::read_text;
use super::failure::{Failure, FailureKind};

type Algorithms = &'static [&'static dyn SignatureVerificationAlgorithm];

/// What a server's certificate is checked against.
#[derive(Debug)]
pub enum Verifier {
    /// These are trusted beside the system's authorities.
    Authorities(Vec<CertificateDer<'static>>),
    Nothing,
}

impl Verifier {
    pub fn new(ca_file: Option<&Path>) -> Result<Self, Failure> {
        let own = ca_file.map(read_authorities).transpose()?;
        Ok(Self::Authorities(own.unwrap_or_default()))
    }
}

/// The certificates in a `caFile`.
pub fn read_authorities(file: &Path) -> Result<Vec<CertificateDer<'static>>, Failure> {
    match CertificateDer::pem_slice_iter(read_text(file)?.as_bytes()).collect::<Result<Vec<_>, _>>()
    {
        Ok(found) if !found.is_empty() => Ok(found),
        _ => Err(Failure::transient(format!(
            "{} must hold certificates in PEM format",
            file.display()
        ))),
    }
}

/// As in OpenSSL, `SSL_CERT_FILE` and `SSL_CERT_DIR` replace the usual file and the usual folder, each only its own.
pub fn system_authorities() -> Vec<CertificateDer<'static>> {
    let mut found = rustls_native_certs::load_native_certs().certs;
    if std::env::var_os("SSL_CERT_FILE").is_some() && std::env::var_os("SSL_CERT_DIR").is_none() {
        let folder = Some(Path::new("/etc/ssl/certs"));
        found.extend(rustls_native_certs::load_certs_from_paths(None, folder).certs);
    }
    found
}

pub fn config(verifier: Verifier) -> Result<ClientConfig, Failure> {
    Ok(ClientConfig::builder_with_provider(Arc::new(provider()))
        .with_safe_default_protocol_versions()
        .map_err(|error| failure(&error))?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier))
        .with_no_client_auth())
}

/// rustls's own words for a certificate that has expired hold the present time, and one cause is to be one message.
pub fn failure(error: &Error) -> Failure {
    use CertificateError::*;
    let problem = match error {
        Error::InvalidMessage(InvalidMessage::InvalidContentType) => {
            return Failure::transient("the server does not speak TLS; check the scheme and port")
                .with_kind(FailureKind::NotTls);
        }
        Error::InvalidCertificate(problem) => problem,
        _ => return Failure::transient(format!("TLS failed: {error}")),
    };
    let problem = match problem {
        Expired | ExpiredContext { .. } | NotValidYet | NotValidYetContext { .. } => {
            "has expired or is not valid yet; check this node's clock"
        }
        NotValidForName | NotValidForNameContext { .. } => {
            "is for another name; check the address, and the certificate's subjectAltName"
        }
        UnknownIssuer => "is signed by no known authority; set `caFile`",
        _ => &format!("is not trusted ({problem}); check it, or put it in `caFile`"),
    };
    Failure::transient(format!("the server's certificate {problem}"))
}

#[expect(deprecated, reason = "ring is the provider that trueup links")]
fn provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// Unlike rustls's own parser, this one takes X.509 v1, which `openssl x509 -req` writes.
fn parse<'a>(der: &'a CertificateDer) -> Result<X509Certificate<'a>, Error> {
    let parsed = x509_parser::parse_x509_certificate(der);
    Ok(parsed.map_err(|_| CertificateError::BadEncoding)?.1)
}

fn has_signed(signer: &X509Certificate, text: &[u8], signature: &[u8], with: Algorithms) -> bool {
    let key = SubjectPublicKeyInfoDer::from(signer.public_key().raw);
    webpki::RawPublicKeyEntity::try_from(&key).is_ok_and(|key| {
        let mut algorithms = with.iter();
        algorithms.any(|algorithm| key.verify_signature(*algorithm, text, signature).is_ok())
    })
}

/// An authority with name constraints is left to rustls, which enforces them.
fn has_issued(authority: &X509Certificate, leaf: &X509Certificate, with: Algorithms) -> bool {
    let (text, signature) = (leaf.tbs_certificate.as_ref(), &leaf.signature_value.data);
    authority.subject() == leaf.issuer()
        && matches!(authority.name_constraints(), Ok(None))
        && has_signed(authority, text, signature, with)
}

impl ServerCertVerifier for Verifier {
    /// Takes what rustls takes, and two kinds of certificate that people make with `openssl` and that rustls refuses:
    /// one that is itself among the authorities, often with `CA:TRUE`, and one that an authority has issued with a
    /// common name alone.
    fn verify_server_cert(
        &self,
        der: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Self::Authorities(own) = self else {
            return Ok(ServerCertVerified::assertion());
        };
        let authorities = [own.clone(), system_authorities()].concat();
        let algorithms = provider().signature_verification_algorithms.all;
        let leaf = parse(der)?;
        let has_common_name_alone = matches!(leaf.subject_alternative_name(), Ok(None));
        let is_issuer = |it| parse(it).is_ok_and(|it| has_issued(&it, &leaf, algorithms));
        if authorities.contains(der) || (has_common_name_alone && authorities.iter().any(is_issuer))
        {
            check_time_and_purpose(&leaf, now)?;
            if has_common_name_alone {
                return check_common_name(&leaf, name);
            }
        } else {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(authorities.iter().cloned());
            let leaf = der.try_into()?;
            verify_server_cert_signed_by_trust_anchor(
                &leaf,
                &roots,
                intermediates,
                now,
                algorithms,
            )?;
        }
        verify_server_name(&der.try_into()?, name)?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        der: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let leaf = parse(der)?;
        let mut schemes = provider().signature_verification_algorithms.mapping.iter();
        match schemes.find(|(scheme, _)| *scheme == signed.scheme) {
            Some((_, with)) if has_signed(&leaf, message, signed.signature(), with) => {
                Ok(HandshakeSignatureValid::assertion())
            }
            _ => Err(CertificateError::BadSignature.into()),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        der: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = parse(der)?.tbs_certificate.subject_pki.raw.into();
        let algorithms = provider().signature_verification_algorithms;
        verify_tls13_signature_with_raw_key(message, &key, signed, &algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        let algorithms = provider().signature_verification_algorithms;
        algorithms.supported_schemes()
    }
}

fn check_time_and_purpose(leaf: &X509Certificate, now: UnixTime) -> Result<(), CertificateError> {
    let period = leaf.validity().not_before.timestamp()..=leaf.validity().not_after.timestamp();
    if !period.contains(&now.as_secs().cast_signed()) {
        return Err(CertificateError::Expired);
    }
    match leaf.extended_key_usage() {
        Ok(usage) if usage.as_ref().is_none_or(|it| it.value.server_auth) => Ok(()),
        _ => Err(CertificateError::InvalidPurpose),
    }
}

fn check_common_name(
    leaf: &X509Certificate,
    name: &ServerName,
) -> Result<ServerCertVerified, Error> {
    let common = leaf.subject().iter_common_name().last();
    let common = common.and_then(|it| it.as_str().ok()).unwrap_or_default();
    let host = name.to_str();
    let fits = match (common.strip_prefix("*."), name, host.split_once('.')) {
        (Some(domain), ServerName::DnsName(_), Some((_, rest))) => {
            domain.eq_ignore_ascii_case(rest)
        }
        _ => common.eq_ignore_ascii_case(&host),
    };
    fits.then(ServerCertVerified::assertion)
        .ok_or(CertificateError::NotValidForName.into())
}
