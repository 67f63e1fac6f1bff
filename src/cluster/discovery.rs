//! Finds how one kind is served, asking only its own group, so that another group's outage hides nothing.

use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::client::{ApiError, Call, Connection, encode};
use crate::object::{GroupKind, ObjectId};
use crate::plan::Resource;

#[derive(Deserialize)]
struct ApiGroup {
    versions: Vec<GroupVersion>,
}

#[derive(Deserialize)]
struct GroupVersion {
    version: String,
}

#[derive(Deserialize)]
struct ApiResourceList {
    resources: Option<Vec<ApiResource>>,
}

#[derive(Deserialize)]
struct ApiResource {
    name: String,
    kind: String,
    namespaced: bool,
}

/// Such as `/api/v1` or `/apis/apps/v1`.
pub fn api_root(kind: &GroupKind, version: &str) -> String {
    let root = if kind.group().is_empty() {
        "api"
    } else {
        "apis"
    };
    format!("/{root}/{}", kind.api_version(version))
}

/// The collection that the object is in, such as `/api/v1/namespaces/shop/secrets`.
pub fn collection_path(id: &ObjectId, plural: &str, version: &str) -> String {
    let root = api_root(id.kind(), version);
    match id.namespace() {
        Some(namespace) => format!("{root}/namespaces/{}/{plural}", encode(namespace)),
        None => format!("{root}/{plural}"),
    }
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
    for version in versions_of(connection, kind.group()).await? {
        if !avoid.contains(&version)
            && let Some(resource) = look_up(connection, kind, &version).await?
        {
            return Ok(Some(resource));
        }
    }
    Ok(None)
}

async fn versions_of(connection: &Connection, group: &str) -> Result<Vec<String>, ApiError> {
    if group.is_empty() {
        return Ok(vec!["v1".into()]);
    }
    let Some(group) = get::<ApiGroup>(connection, format!("/apis/{group}")).await? else {
        return Ok(Vec::new());
    };
    Ok(group
        .versions
        .into_iter()
        .map(|entry| entry.version)
        .collect())
}

async fn look_up(
    connection: &Connection,
    kind: &GroupKind,
    version: &str,
) -> Result<Option<Resource>, ApiError> {
    let served = get::<ApiResourceList>(connection, api_root(kind, version))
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
