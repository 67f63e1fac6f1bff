//! Self-contained kubeconfigs.

use anyhow::{Context, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::json;

use super::certificate::{Credential, Subject};
use super::{Keys, admin};
use crate::config::Config;
use crate::control_plane::network;
use crate::disk::Layout;
use crate::status::Timestamp;

pub enum Holder {
    Admin,
    /// The kubelet of the node of this name.
    Node(String),
}

/// A new credential. It needs no running daemon and writes nothing.
pub fn kubeconfig(
    config: &Config,
    holder: &Holder,
    server: Option<&str>,
) -> anyhow::Result<String> {
    ensure!(
        config.embedded(),
        "trueup is attached to another cluster, and holds no keys for it"
    );
    let keys = Keys::read(&Layout::new(&config.state_dir))?.with_context(|| {
        format!(
            "{} holds no control plane; start `trueup run` first, or give its --state-dir",
            config.state_dir.display()
        )
    })?;
    let (subject, url) = match holder {
        Holder::Admin => (admin(), network::local_url(&config.control_plane)),
        Holder::Node(name) => (
            Subject::client(format!("system:node:{name}"), Some("system:nodes")),
            network::outside_url(&config.control_plane),
        ),
    };
    Ok(write(
        server.unwrap_or(&url),
        &keys.ca,
        &keys.ca.issue(&subject, Timestamp::now())?,
    ))
}

pub fn write(server: &str, authority: &Credential, user: &Credential) -> String {
    let [authority, certificate, key] = [&authority.certificate, &user.certificate, &user.key]
        .map(|pem| BASE64_STANDARD.encode(pem));
    crate::object::text::to_yaml(&json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "trueup", "cluster": {"server": server, "certificate-authority-data": authority}}],
        "users": [{"name": "trueup", "user": {"client-certificate-data": certificate, "client-key-data": key}}],
        "contexts": [{"name": "trueup", "context": {"cluster": "trueup", "user": "trueup"}}],
        "current-context": "trueup",
    }))
}

/// The credential in a kubeconfig that [`write`] made.
pub fn credential_in(text: &str) -> Option<Credential> {
    let field = |name| {
        let encoded = text
            .lines()
            .find_map(|line| line.trim_start().strip_prefix(name))?;
        String::from_utf8(
            BASE64_STANDARD
                .decode(encoded.trim_matches([' ', '"']))
                .ok()?,
        )
        .ok()
    };
    Some(Credential {
        certificate: field("client-certificate-data:")?,
        key: field("client-key-data:")?,
    })
}
