//! Helm's own record of a release: a Secret for each revision. Reading it here spares a run of `helm list` for each new
//! chart, which takes as long as the render.

use std::io::BufReader;

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::read::GzDecoder;
use serde::Deserialize;
use serde_json::Value;

use crate::client::{ApiError, Call, Connection, encode};
use crate::config::Config;
use crate::render::error::RenderError;
use crate::render::stage::Stage;

#[derive(Deserialize)]
struct StoredRelease {
    namespace: String,
    version: u32,
    info: Info,
}

#[derive(Deserialize)]
struct Info {
    status: String,
}

/// The release's last revision, unless Helm never installed it or has uninstalled it. Blocks.
pub fn revision(stage: &Stage, release: &str) -> Result<Option<u32>, RenderError> {
    let unreadable = |cause: String| {
        let message = format!("cannot find out whether Helm has installed {release}: {cause}");
        RenderError::Transient(stage.spec.error(stage.redacted(&message)))
    };
    let namespace = &stage.spec.options.namespace;
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .map_err(|error| unreadable(error.to_string()))?;
    let secrets = runtime
        .block_on(list_secrets(&stage.context.config, release, namespace))
        .map_err(|error| unreadable(error.to_string()))?;
    let last = (secrets.iter().filter_map(decode))
        .filter(|stored| stored.namespace == *namespace)
        .max_by_key(|stored| stored.version);
    let installed = last.filter(|last| last.info.status != "uninstalled");
    Ok(installed.map(|last| last.version))
}

/// Flux may keep the Secrets in another namespace than the release's.
async fn list_secrets(
    config: &Config,
    release: &str,
    namespace: &str,
) -> Result<Vec<Value>, ApiError> {
    #[derive(Deserialize)]
    struct List {
        items: Option<Vec<Value>>,
    }
    let connection = Connection::open(&config.cluster_kubeconfig(), &config.name).await?;
    let selector = encode(&format!("owner=helm,name={release}"));
    for scope in [String::new(), format!("/namespaces/{}", encode(namespace))] {
        let call = Call::get(format!("/api/v1{scope}/secrets?labelSelector={selector}"));
        match connection.json::<List>(call).await {
            // Whoever may not read Secrets there cannot have installed it with Helm.
            Err(error) if error.code() == Some(403) => {}
            listed => return Ok(listed?.items.unwrap_or_default()),
        }
    }
    Ok(Vec::new())
}

/// Helm stores JSON, gzipped and in base64. Like Helm, this passes over a Secret that holds anything else.
fn decode(secret: &Value) -> Option<StoredRelease> {
    let data = BASE64_STANDARD.decode(secret["data"]["release"].as_str()?);
    let gzipped = BASE64_STANDARD.decode(data.ok()?).ok()?;
    serde_json::from_reader(BufReader::new(GzDecoder::new(&gzipped[..]))).ok()
}
