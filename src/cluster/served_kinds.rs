//! Every kind that one apiserver serves.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::client::{ApiError, Call, Connection};
use crate::object::{GroupKind, Object, ObjectId};
use crate::plan::Resource;

/// A CRD whose names are taken is stored, and never served.
const ESTABLISH_LIMIT: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(50);
/// How alike a name must be to a known one to pass for a slip of the fingers.
const LIKENESS: f64 = 0.75;

/// The resources that the cluster serves, by kind and version.
pub struct ServedKinds(BTreeMap<(GroupKind, String), Resource>);

impl ServedKinds {
    /// Waits until the kinds of new CRDs are among them, in these versions.
    pub async fn discover(
        connection: &Connection,
        awaited: &[(GroupKind, String)],
    ) -> Result<Self, ApiError> {
        let deadline = Instant::now() + ESTABLISH_LIMIT;
        loop {
            let served = Self::list(connection).await?;
            if awaited.iter().all(|it| served.0.contains_key(it)) || Instant::now() > deadline {
                return Ok(served);
            }
            tokio::time::sleep(POLL).await;
        }
    }

    async fn list(connection: &Connection) -> Result<Self, ApiError> {
        let groups: Value = connection.json(Call::get("/apis")).await?;
        let versions = each(&groups["groups"]).flat_map(|group| each(&group["versions"]));
        let api_versions = versions.filter_map(|version| version["groupVersion"].as_str());
        let mut served = BTreeMap::new();
        for api_version in api_versions.chain(["v1"]) {
            let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
            let root = if group.is_empty() { "api" } else { "apis" };
            let list: Value = match connection
                .json(Call::get(format!("/{root}/{api_version}")))
                .await
            {
                // A new group is listed a moment before it is served.
                Err(error) if matches!(error.code(), Some(404 | 503)) => continue,
                list => list?,
            };
            for resource in each(&list["resources"]) {
                let plural = resource["name"].as_str().filter(|name| !name.contains('/'));
                let Some((plural, kind)) = plural.zip(resource["kind"].as_str()) else {
                    continue;
                };
                let resource = Resource {
                    plural: plural.into(),
                    version: version.into(),
                    namespaced: resource["namespaced"] == true,
                };
                served.insert((GroupKind::new(group, kind), version.into()), resource);
            }
        }
        Ok(Self(served))
    }

    pub(super) fn get(&self, kind: &GroupKind, version: &str) -> Option<&Resource> {
        self.0.get(&(kind.clone(), version.into()))
    }

    pub fn has(&self, kind: &GroupKind, version: &str) -> bool {
        self.get(kind, version).is_some()
    }

    /// Whether the kind is served, in any version.
    pub fn has_kind(&self, kind: &GroupKind) -> bool {
        self.0.keys().any(|(served, _)| served == kind)
    }

    /// The object's identity, with no namespace if its kind has none or is not served.
    pub fn identify(&self, object: &Object) -> ObjectId {
        let resource = self.get(object.kind(), &object.version);
        let namespace = object
            .declared
            .namespace()
            .filter(|_| resource.is_some_and(|it| it.namespaced));
        ObjectId::new(object.kind().clone(), namespace, object.declared.name())
    }

    /// For a kind that is not served: `apiVersion` or `kind`, and the value that was most likely meant. `None` for
    /// what may be another project's kind, such as a `Service` of `serving.knative.dev`.
    pub fn correction(&self, typed: &GroupKind, version: &str) -> Option<(&'static str, String)> {
        let likeness = |a: &str, b: &str| {
            strsim::normalized_damerau_levenshtein(&a.to_lowercase(), &b.to_lowercase())
        };
        let group_likeness = |kind: &GroupKind| likeness(kind.group(), typed.group());
        let namesakes = self
            .0
            .keys()
            .filter(|(kind, _)| kind.kind() == typed.kind());
        let moved = namesakes
            .filter(|(kind, _)| !typed.group().contains('.') || group_likeness(kind) >= LIKENESS)
            .max_by(|a, b| group_likeness(&a.0).total_cmp(&group_likeness(&b.0)));
        if let Some((kind, version)) = moved {
            return Some(("apiVersion", kind.api_version(version)));
        }
        let kind_likeness = |kind: &GroupKind| likeness(kind.kind(), typed.kind());
        let neighbours = self
            .0
            .keys()
            .filter(|it| it.0.group() == typed.group() && it.1 == version);
        let (nearest, _) = neighbours
            .filter(|(kind, _)| kind_likeness(kind) >= LIKENESS)
            .max_by(|a, b| kind_likeness(&a.0).total_cmp(&kind_likeness(&b.0)))?;
        Some(("kind", nearest.kind().into()))
    }
}

fn each(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
