//! Finds what Kubernetes' garbage collector would delete together with some objects.
//!
//! An object names its owners, and no owner names its dependents. So the search starts from the objects that matter,
//! and follows their `ownerReferences` upwards: from a claim to its StatefulSet, and on to a custom resource.

use std::collections::{HashMap, HashSet};

use crate::client::{ApiError, Call, Connection, Query, Watch, WatchEvent, encode};
use crate::cluster::discovery::{collection_path, discover};
use crate::cluster::observed::{Metadata, Observed, OwnerReference};
use crate::cluster::owner::Owner;
use crate::object::{GroupKind, ObjectId};
use crate::plan::{Dependent, OwnerQuery, Resource};

const CLAIM: &str = "PersistentVolumeClaim";
/// The protected kinds, each with its group and its collection.
const PROTECTED: [(&str, &str, &str); 4] = [
    (CLAIM, "", "/api/v1/persistentvolumeclaims"),
    ("PersistentVolume", "", "/api/v1/persistentvolumes"),
    ("Namespace", "", "/api/v1/namespaces"),
    (
        "CustomResourceDefinition",
        "apiextensions.k8s.io",
        "/apis/apiextensions.k8s.io/v1/customresourcedefinitions",
    ),
];

/// Sorted by dependent.
pub async fn find_dependents(
    connection: &Connection,
    us: &Owner,
    query: &OwnerQuery,
) -> Result<Vec<Dependent>, ApiError> {
    let mut search = Search {
        connection,
        us,
        owners: query.owners.iter().map(|(id, uid)| (&**uid, id)).collect(),
        namespaces: query.owners.iter().map(|(id, _)| id.namespace()).collect(),
        resources: HashMap::new(),
        references: HashMap::new(),
        found: Vec::new(),
    };
    for (kind, group, collection) in PROTECTED {
        if kind == CLAIM || search.reaches(None) {
            search.list(GroupKind::new(group, kind), collection).await?;
        }
    }
    for (id, resource) in &query.applied {
        if search.reaches(id.namespace())
            && let Some(metadata) = search.get(id, resource).await?
        {
            search.climb_from(id, &metadata).await?;
        }
    }
    let mut found = search.found;
    found.sort_by(|a, b| (&a.id, &a.owner).cmp(&(&b.id, &b.owner)));
    found.dedup_by(|a, b| a.id == b.id && a.owner == b.owner);
    Ok(found)
}

struct Search<'a> {
    connection: &'a Connection,
    us: &'a Owner,
    /// The owners, by uid.
    owners: HashMap<&'a str, &'a ObjectId>,
    /// The owners' namespaces.
    namespaces: HashSet<Option<&'a str>>,
    resources: HashMap<GroupKind, Option<Resource>>,
    /// The owners of each object that was passed on the way up, by its uid.
    references: HashMap<String, Vec<OwnerReference>>,
    found: Vec<Dependent>,
}

impl Search<'_> {
    /// An owner in a namespace can own only what is in that namespace.
    fn reaches(&self, namespace: Option<&str>) -> bool {
        self.namespaces.contains(&None) || self.namespaces.contains(&namespace)
    }

    async fn list(&mut self, kind: GroupKind, collection: &str) -> Result<(), ApiError> {
        let mut list = Watch::<Observed>::new(self.connection.clone(), Query::metadata(collection));
        loop {
            let WatchEvent::Page { items, last } = list.next().await? else {
                continue;
            };
            for Observed { metadata, .. } in items {
                let id = ObjectId::new(kind.clone(), metadata.namespace.as_deref(), &metadata.name);
                if self.reaches(id.namespace()) {
                    self.climb_from(&id, &metadata).await?;
                }
            }
            if last {
                return Ok(());
            }
        }
    }

    async fn climb_from(&mut self, id: &ObjectId, metadata: &Metadata) -> Result<(), ApiError> {
        let live = metadata.live(self.us);
        if live.deleting {
            return Ok(());
        }
        let mut above = metadata.owner_references.clone();
        // A claim that a pod owns is an ephemeral volume, which every restart of its workload deletes too.
        above.retain(|owner| {
            id.kind().kind() != CLAIM || (&*owner.api_version, &*owner.kind) != ("v1", "Pod")
        });
        let mut seen = HashSet::from([metadata.uid.clone()]);
        while let Some(reference) = above.pop() {
            if !seen.insert(reference.uid.clone()) {
                continue;
            }
            if let Some(&owner) = self.owners.get(&*reference.uid) {
                self.found.push(Dependent {
                    id: id.clone(),
                    owner: owner.clone(),
                    prune: live.prune,
                });
            }
            if !self.references.contains_key(&reference.uid) {
                let further = self.owners_of(&reference, id.namespace()).await?;
                self.references.insert(reference.uid.clone(), further);
            }
            above.extend_from_slice(&self.references[&reference.uid]);
        }
        Ok(())
    }

    /// None if the reference, made in `namespace`, leads nowhere.
    async fn owners_of(
        &mut self,
        reference: &OwnerReference,
        namespace: Option<&str>,
    ) -> Result<Vec<OwnerReference>, ApiError> {
        let api_version = &*reference.api_version;
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        // Both go into a path, and whoever may edit the dependent chose them.
        let kind = GroupKind::new(&encode(group), &reference.kind);
        if !self.resources.contains_key(&kind) {
            let resource = discover(self.connection, &kind, Some(&encode(version)), &[]).await?;
            self.resources.insert(kind.clone(), resource);
        }
        let resource = self.resources[&kind].as_ref();
        let Some(resource) = resource.filter(|it| namespace.is_some() || !it.namespaced) else {
            return Ok(Vec::new());
        };
        let id = ObjectId::new(
            kind.clone(),
            namespace.filter(|_| resource.namespaced),
            &reference.name,
        );
        let owner = self.get(&id, resource).await?;
        let owner = owner.filter(|owner| owner.uid == reference.uid);
        Ok(owner
            .map(|owner| owner.owner_references)
            .unwrap_or_default())
    }

    async fn get(&self, id: &ObjectId, resource: &Resource) -> Result<Option<Metadata>, ApiError> {
        let collection = collection_path(id, &resource.plural, &resource.version);
        let call = Call::get(format!("{collection}/{}", encode(id.name())));
        let found = self
            .connection
            .find::<Observed>(call.metadata_only())
            .await?;
        Ok(found.map(|observed| observed.metadata))
    }
}
