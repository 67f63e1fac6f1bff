//! The certificate authority behind the webhooks' certificate.
//!
//! An embedded cluster has its own. For an attached one, whose keys we lack, one is made and kept in a Secret, so that
//! it outlasts a restart and a standby has the same.

use anyhow::Context;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::client::{ApiError, Call, Connection, explain};
use crate::config::Config;
use crate::disk::Layout;
use crate::panics::blocking;
use crate::pki::{Credential, Keys};

const SECRETS: &str = "/api/v1/namespaces/kube-system/secrets";

fn secret_name(owner: &str) -> String {
    format!("scc.trueup-{owner}")
}

fn secret_path(owner: &str) -> String {
    format!("{SECRETS}/{}", secret_name(owner))
}

/// The webhooks' authority, or `None` if an attached cluster has no usable one.
pub async fn find(connection: &Connection, config: &Config) -> anyhow::Result<Option<Credential>> {
    if config.embedded() {
        let layout = Layout::new(&config.state_dir);
        let keys = blocking(move || Keys::read(&layout)).await?;
        let keys = keys.context("the control plane's keys are missing")?;
        return Ok(Some(keys.cluster_authority().clone()));
    }
    let call = Call::get(secret_path(&config.name));
    let secret: Option<Value> = connection.find(call).await?;
    Ok(secret.as_ref().and_then(stored_in))
}

fn stored_in(secret: &Value) -> Option<Credential> {
    let text = |key: &str| {
        let bytes = BASE64_STANDARD.decode(secret["data"][key].as_str()?).ok()?;
        String::from_utf8(bytes).ok()
    };
    let stored = Credential {
        certificate: text("tls.crt")?,
        key: text("tls.key")?,
    };
    stored.expiry(&stored).map(|_| stored)
}

/// Replaces a damaged one.
pub async fn create(connection: &Connection, owner: &str) -> anyhow::Result<Credential> {
    delete(connection, owner).await?;
    let authority = Credential::authority("trueup-admission-ca")?;
    let secret = json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": secret_name(owner)},
        "type": "kubernetes.io/tls",
        "stringData": {"tls.crt": authority.certificate, "tls.key": authority.key},
    });
    let call = Call::post(SECRETS, &secret).metadata_only();
    match connection.send(call).await {
        Ok(_) => Ok(authority),
        Err(error) => anyhow::bail!("{}", explain(&error)),
    }
}

pub async fn delete(connection: &Connection, owner: &str) -> Result<(), ApiError> {
    let call = Call::delete(secret_path(owner), &json!({}));
    connection.find::<IgnoredAny>(call).await.map(drop)
}
