//! Claims and volumes, as the provisioner reads and writes them.

use std::collections::BTreeMap;
use std::path::Path;

use k8s_openapi::api::core::v1::{PersistentVolumeClaimSpec, PersistentVolumeSpec};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::client::Mirrored;
use crate::diagnostic::Diagnostic;
use crate::node::quantity::bytes;
use crate::object::{GroupKind, ObjectId, is_dns_label, is_dns_subdomain, keys};

const PROVISIONER: &str = "trueup/local";
const WANTED_PROVISIONER: &str = "volume.kubernetes.io/storage-provisioner";
const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";
const PROVISIONED_BY: &str = "pv.kubernetes.io/provisioned-by";
const LONGEST_FILE_NAME: usize = 255;

#[derive(Clone, PartialEq, Deserialize)]
pub struct Claim {
    metadata: ObjectMeta,
    spec: PersistentVolumeClaimSpec,
    #[serde(default)]
    status: ClaimStatus,
}

#[derive(Clone, Default, PartialEq, Deserialize)]
struct ClaimStatus {
    capacity: Option<BTreeMap<String, Quantity>>,
}

#[derive(Clone, PartialEq, Deserialize)]
pub struct Volume {
    metadata: ObjectMeta,
    spec: PersistentVolumeSpec,
    #[serde(default)]
    status: VolumeStatus,
}

#[derive(Clone, Default, PartialEq, Deserialize)]
struct VolumeStatus {
    phase: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StorageClass {
    reclaim_policy: Option<String>,
    volume_binding_mode: Option<String>,
}

impl Mirrored for Claim {
    fn id(&self) -> ObjectId {
        id_of("PersistentVolumeClaim", &self.metadata)
    }
}

impl Mirrored for Volume {
    fn id(&self) -> ObjectId {
        id_of("PersistentVolume", &self.metadata)
    }
}

pub fn problem(subject: &impl Mirrored, message: String, remedy: impl Into<String>) -> Diagnostic {
    Diagnostic {
        object: Some(subject.id().to_string()),
        ..Diagnostic::new(message).with_remedy(remedy)
    }
}

impl Claim {
    /// `NAMESPACE/NAME`.
    pub fn key(&self) -> String {
        let id = self.id();
        format!("{}/{}", id.namespace().unwrap_or_default(), id.name())
    }

    pub fn is_being_deleted(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    pub fn may_start_empty(&self) -> bool {
        annotation(&self.metadata, keys::START_EMPTY) == Some("true")
    }

    /// The name of the volume that it is bound to, or of the one that we would make for it.
    pub fn volume_name(&self) -> String {
        let own = || format!("pvc-{}", self.metadata.uid.as_deref().unwrap_or_default());
        self.spec.volume_name.clone().unwrap_or_else(own)
    }

    /// The folder of the volume that this node is to make for it. `None` if it waits for none here.
    pub fn wanted_folder(&self, node: &str) -> Option<String> {
        let (id, volume) = (self.id(), self.volume_name());
        let (namespace, name) = (id.namespace()?, id.name());
        let is_due = annotation(&self.metadata, WANTED_PROVISIONER) == Some(PROVISIONER)
            && annotation(&self.metadata, SELECTED_NODE).is_none_or(|selected| selected == node)
            && self.spec.volume_name.is_none()
            && !self.is_being_deleted();
        let is_safe = is_dns_label(&volume) && is_dns_label(namespace) && is_dns_subdomain(name);
        (is_due && is_safe).then(|| {
            let mut folder = format!("{volume}_{namespace}_{name}");
            folder.truncate(LONGEST_FILE_NAME);
            folder
        })
    }

    pub fn class_name(&self) -> &str {
        self.spec.storage_class_name.as_deref().unwrap_or_default()
    }

    pub fn waits_for_a_pod(&self, class: &StorageClass) -> bool {
        class.volume_binding_mode.as_deref() == Some("WaitForFirstConsumer")
            && annotation(&self.metadata, SELECTED_NODE).is_none()
    }

    pub fn unsupported_wish(&self) -> Option<&'static str> {
        let spec = &self.spec;
        let is_block = spec.volume_mode.as_deref() == Some("Block");
        let wishes = [
            ("volumeMode: Block", is_block),
            ("dataSource", spec.data_source.is_some()),
            ("dataSourceRef", spec.data_source_ref.is_some()),
            ("selector", spec.selector.is_some()),
        ];
        wishes.into_iter().find_map(|(wish, is)| is.then_some(wish))
    }

    /// The bytes that it asks for.
    pub fn size(&self) -> u64 {
        self.request().and_then(bytes).unwrap_or_default()
    }

    /// The size that it asks for, if it is bound and has been given less.
    pub fn wanted_growth(&self) -> Option<&str> {
        let given = bytes(&self.status.capacity.as_ref()?.get("storage")?.0)?;
        self.request().filter(|_| self.size() > given)
    }

    fn request(&self) -> Option<&str> {
        let requests = self.spec.resources.as_ref()?.requests.as_ref()?;
        Some(&requests.get("storage")?.0)
    }

    /// Unlike a `hostPath` volume, a `local` one gets the pod's `fsGroup`.
    pub fn new_volume(&self, class: &StorageClass, node: &str, folder: &Path) -> Value {
        let here = json!({"key": "kubernetes.io/hostname", "operator": "In", "values": [node]});
        json!({
            "apiVersion": "v1",
            "kind": "PersistentVolume",
            "metadata": {"name": self.volume_name(), "annotations": {PROVISIONED_BY: PROVISIONER}},
            "spec": {
                "accessModes": self.spec.access_modes,
                "capacity": {"storage": self.request()},
                "claimRef": {
                    "apiVersion": "v1",
                    "kind": "PersistentVolumeClaim",
                    "namespace": self.metadata.namespace,
                    "name": self.metadata.name,
                    "uid": self.metadata.uid,
                },
                "local": {"path": folder},
                "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [here]}]}},
                "persistentVolumeReclaimPolicy": class.reclaim_policy,
                "storageClassName": self.class_name(),
            },
        })
    }
}

impl Volume {
    /// The name of its folder in `root`. `None` unless it is a volume that this node has made.
    pub fn folder(&self, root: &Path, node: &str) -> Option<&str> {
        let path = Path::new(&self.spec.local.as_ref()?.path);
        let name = path.file_name()?.to_str()?;
        let is_ours = annotation(&self.metadata, PROVISIONED_BY) == Some(PROVISIONER)
            && path.parent() == Some(root)
            && name.starts_with(&format!("{}_", self.id().name()))
            && self.node() == Some(node);
        is_ours.then_some(name)
    }

    fn node(&self) -> Option<&str> {
        let required = self.spec.node_affinity.as_ref()?.required.as_ref()?;
        let term = required.node_selector_terms.first()?;
        let values = term.match_expressions.as_ref()?.first()?.values.as_ref()?;
        Some(values.first()?)
    }

    pub fn belongs_to(&self, claim: &Claim) -> bool {
        let reference = self.spec.claim_ref.as_ref();
        reference.is_some_and(|reference| reference.uid == claim.metadata.uid)
    }

    /// Its claim was deleted.
    pub fn is_released(&self) -> bool {
        self.status.phase.as_deref() == Some("Released")
    }

    pub fn is_to_be_deleted(&self) -> bool {
        self.is_released()
            && self.spec.persistent_volume_reclaim_policy.as_deref() == Some("Delete")
    }
}

fn id_of(kind: &str, metadata: &ObjectMeta) -> ObjectId {
    ObjectId::new(
        GroupKind::new("", kind),
        metadata.namespace.as_deref(),
        metadata.name.as_deref().unwrap_or_default(),
    )
}

fn annotation<'a>(metadata: &'a ObjectMeta, key: &str) -> Option<&'a str> {
    Some(metadata.annotations.as_ref()?.get(key)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_volume_owns_only_the_folder_that_bears_its_name() {
        for (path, provisioner, node, owned) in [
            ("/data/volumes/pvc-1_shop_db", PROVISIONER, "here", true),
            ("/data/volumes/pvc-1_shop_db", PROVISIONER, "there", false),
            ("/data/volumes/pvc-1_shop_db", "someone/else", "here", false),
            ("/data/volumes/pvc-12_shop_db", PROVISIONER, "here", false),
            ("/data/volumes/pvc-1_shop_db/..", PROVISIONER, "here", false),
            ("/data/volumes/../pvc-1_shop_db", PROVISIONER, "here", false),
            ("/data/volumes/ln/pvc-1_shop_db", PROVISIONER, "here", false),
            ("/data/volumes", PROVISIONER, "here", false),
            ("/etc", PROVISIONER, "here", false),
        ] {
            let on_node =
                json!({"key": "kubernetes.io/hostname", "operator": "In", "values": [node]});
            let volume = json!({
                "metadata": {"name": "pvc-1", "annotations": {PROVISIONED_BY: provisioner}},
                "spec": {
                    "local": {"path": path},
                    "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [on_node]}]}},
                },
            });
            let volume: Volume = serde_json::from_value(volume).unwrap();
            let folder = volume.folder(Path::new("/data/volumes"), "here");
            assert_eq!(folder.is_some(), owned, "{path} of {provisioner} on {node}");
        }
    }
}
