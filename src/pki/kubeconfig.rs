//! Self-contained kubeconfigs.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::json;

use super::certificate::{CertSubject, Credential};
use super::keys::Keys;
use super::serial::Serial;
use crate::status::Timestamp;

/// A kubeconfig with a new credential, for the apiserver at the URL `server`. It writes nothing.
pub fn issue_kubeconfig(
    keys: &Keys,
    serial: Serial,
    server: &str,
    subject: &CertSubject,
) -> anyhow::Result<String> {
    let user = serial
        .client_authority(keys)?
        .issue(subject, Timestamp::now())?;
    Ok(text(server, &keys.ca.certificate, &user))
}

/// The text of a kubeconfig. `authority` is the certificate that the server is checked against.
pub fn text(server: &str, authority: &str, user: &Credential) -> String {
    let [authority, certificate, key] =
        [authority, &user.certificate, &user.key].map(|pem| BASE64_STANDARD.encode(pem));
    crate::object::text::to_yaml(&json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "trueup", "cluster": {"server": server, "certificate-authority-data": authority}}],
        "users": [{"name": "trueup", "user": {"client-certificate-data": certificate, "client-key-data": key}}],
        "contexts": [{"name": "trueup", "context": {"cluster": "trueup", "user": "trueup"}}],
        "current-context": "trueup",
    }))
}

/// The credential in a kubeconfig that [`text`] made.
pub fn credential_in(text: &str) -> Option<Credential> {
    let field = |name| {
        let encoded = text
            .lines()
            .find_map(|line| line.trim_start().strip_prefix(name))?;
        let pem = BASE64_STANDARD.decode(encoded.trim_matches([' ', '"']));
        String::from_utf8(pem.ok()?).ok()
    };
    Some(Credential {
        certificate: field("client-certificate-data:")?,
        key: field("client-key-data:")?,
    })
}
