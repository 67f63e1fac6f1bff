//! Finds how one kind is served, asking only its own group, so that another group's outage hides nothing.

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::target::api_root;
use super::{ApiError, Call, Connection};
use crate::object::GroupKind;
use crate::plan::Resource;

#[derive(Deserialize)]
struct Group {
    versions: Vec<Version>,
}

#[derive(Deserialize)]
struct Version {
    version: String,
}

#[derive(Deserialize)]
struct Resources {
    resources: Option<Vec<Served>>,
}

#[derive(Deserialize)]
struct Served {
    name: String,
    kind: String,
    namespaced: bool,
}

/// Tries `preferred` first, and never a version in `avoid`. `None` is the server's word that it has none.
pub async fn discover(
    connection: &Connection,
    kind: &GroupKind,
    preferred: Option<&str>,
    avoid: &[String],
) -> Result<Option<Resource>, ApiError> {
    let usable = |version: &&str| !avoid.iter().any(|avoided| avoided == version);
    if let Some(version) = preferred.filter(usable)
        && let Some(resource) = look_up(connection, kind, version).await?
    {
        return Ok(Some(resource));
    }
    let versions = match kind.group() {
        "" => vec![Version {
            version: "v1".into(),
        }],
        group => get::<Group>(connection, format!("/apis/{group}"))
            .await?
            .map(|group| group.versions)
            .unwrap_or_default(),
    };
    for version in versions
        .iter()
        .map(|entry| entry.version.as_str())
        .filter(usable)
    {
        if let Some(resource) = look_up(connection, kind, version).await? {
            return Ok(Some(resource));
        }
    }
    Ok(None)
}

async fn look_up(
    connection: &Connection,
    kind: &GroupKind,
    version: &str,
) -> Result<Option<Resource>, ApiError> {
    let served = get::<Resources>(connection, api_root(kind, version))
        .await?
        .and_then(|list| list.resources);
    let found = served
        .into_iter()
        .flatten()
        .find(|served| served.kind == kind.kind() && !served.name.contains('/'));
    Ok(found.map(|found| Resource {
        plural: found.name,
        version: version.into(),
        namespaced: found.namespaced,
    }))
}

async fn get<T: DeserializeOwned>(
    connection: &Connection,
    path: String,
) -> Result<Option<T>, ApiError> {
    match connection.json(Call::get(path)).await {
        Err(error) if error.code() == Some(404) => Ok(None),
        found => found.map(Some),
    }
}
