//! What a kind's CRD says about the status of its objects.

use serde::Deserialize;

use crate::client::{ApiError, Call, Connection};
use crate::object::GroupKind;
use crate::plan::Resource;

/// The columns by which `kubectl get` shows whether an object works.
const TELLING_COLUMNS: [&str; 7] = [
    "ready",
    "available",
    "healthy",
    "health",
    "phase",
    "state",
    "status",
];

#[derive(Default, Deserialize)]
#[serde(default)]
struct Definition {
    spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    versions: Vec<Version>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Version {
    name: String,
    additional_printer_columns: Vec<Column>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Column {
    name: String,
    json_path: String,
}

/// Whether an operator is going to write a status. Not if the CRD is absent or hidden.
pub async fn promises_status(
    connection: &Connection,
    kind: &GroupKind,
    resource: &Resource,
) -> Result<bool, ApiError> {
    let (plural, group) = (&resource.plural, kind.group());
    let path = format!("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{plural}.{group}");
    let definition: Definition = match connection.json(Call::get(path)).await {
        Ok(definition) => definition,
        Err(error) if error.is_forbidden_or_not_found() => return Ok(false),
        Err(error) => return Err(error),
    };
    let versions = definition.spec.versions.iter();
    let mut columns = versions
        .filter(|version| version.name == resource.version)
        .flat_map(|version| &version.additional_printer_columns);
    Ok(columns.any(|Column { name, json_path }| {
        json_path.starts_with(".status.")
            && (TELLING_COLUMNS.contains(&&*name.to_lowercase()) || json_path.contains("Ready"))
    }))
}
