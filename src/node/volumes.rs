//! The provisioner of the StorageClass `local`: a folder and a `local` PersistentVolume for each claim.
//!
//! Whoever can write to the apiserver chooses the names here, so a folder is only ever one name in our own.

use std::convert::Infallible;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::controller::keep_working;
use super::round::Round;
use crate::cluster::{ApiError, Call, Connection, Mirror, Mirrored, Query, encode};
use crate::disk::{create_private_dir, sync};
use crate::object::{Diagnostic, GroupKind, ObjectId, is_dns_label, is_dns_subdomain};
use crate::panics::blocking;
use crate::supervise::Ready;

pub const NAME: &str = "node-volumes";
const PROVISIONER: &str = "trueup/local";
const WANTED_PROVISIONER: &str = "volume.kubernetes.io/storage-provisioner";
const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";
const PROVISIONED_BY: &str = "pv.kubernetes.io/provisioned-by";
const VOLUMES: &str = "/api/v1/persistentvolumes";
const RETRY_INTERVAL: Duration = Duration::from_secs(10);
const LONGEST_FILE_NAME: usize = 255;

/// A claim or a volume.
#[derive(PartialEq, Deserialize)]
struct Stored {
    metadata: ObjectMeta,
    spec: Value,
    #[serde(default)]
    status: Value,
}

impl Stored {
    fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    fn annotation(&self, key: &str) -> Option<&str> {
        Some(self.metadata.annotations.as_ref()?.get(key)?)
    }

    fn problem(&self, message: String, remedy: &str) -> Diagnostic {
        Diagnostic {
            object: Some(self.id().to_string()),
            ..Diagnostic::new(message).with_remedy(remedy)
        }
    }
}

impl Mirrored for Stored {
    fn id(&self) -> ObjectId {
        let namespace = self.metadata.namespace.as_deref();
        let kind = match namespace {
            Some(_) => "PersistentVolumeClaim",
            None => "PersistentVolume",
        };
        ObjectId::new(GroupKind::new("", kind), namespace, self.name())
    }
}

pub async fn run(round: Arc<Round>, ready: Ready) -> anyhow::Result<Infallible> {
    keep_working(&round, NAME, ready, |connection| follow(&round, connection)).await
}

async fn follow(round: &Round, connection: Connection) -> anyhow::Result<Infallible> {
    let mut claims = Mirror::<Stored>::new(
        connection.clone(),
        Query::all("/api/v1/persistentvolumeclaims"),
    );
    let mut volumes = Mirror::<Stored>::new(connection.clone(), Query::all(VOLUMES));
    claims.changed().await?;
    volumes.changed().await?;
    let provisioner = Provisioner {
        connection,
        root: round.data_dir().volumes(),
        node: round.config().node.node_name(),
    };
    loop {
        let mut problems = Vec::new();
        for volume in volumes.objects().values() {
            problems.extend(provisioner.tend(volume).await?);
        }
        for claim in claims.objects().values() {
            problems.extend(provisioner.provide(claim).await?);
        }
        round.report(NAME, &problems);
        tokio::select! {
            changed = claims.changed() => drop(changed?),
            changed = volumes.changed() => drop(changed?),
            () = tokio::time::sleep(RETRY_INTERVAL), if !problems.is_empty() => {}
        }
    }
}

struct Provisioner {
    connection: Connection,
    root: PathBuf,
    node: String,
}

impl Provisioner {
    /// Makes the volume of a claim that waits for one here. It may be asked again before the claim is bound.
    async fn provide(&self, claim: &Stored) -> Result<Option<Diagnostic>, ApiError> {
        let is_due = claim.annotation(WANTED_PROVISIONER) == Some(PROVISIONER)
            && claim
                .annotation(SELECTED_NODE)
                .is_none_or(|node| node == self.node)
            && claim.spec["volumeName"].is_null()
            && claim.metadata.deletion_timestamp.is_none();
        let Some(names) = VolumeNames::of(claim).filter(|_| is_due) else {
            return Ok(None);
        };
        if let Some(wish) = unsupported_wish(claim) {
            let message = format!("a local volume is an empty folder, so it cannot have {wish}");
            return Ok(Some(claim.problem(
                message,
                "remove that field, or use another StorageClass",
            )));
        }
        let class = encode(claim.spec["storageClassName"].as_str().unwrap_or_default());
        let class = Call::get(format!("/apis/storage.k8s.io/v1/storageclasses/{class}"));
        let Some(class) = self.connection.find::<Value>(class).await? else {
            return Ok(None);
        };
        if class["volumeBindingMode"] == "WaitForFirstConsumer"
            && claim.annotation(SELECTED_NODE).is_none()
        {
            return Ok(None);
        }
        let folder = self.root.join(&names.folder);
        if let Err(problem) = create_folder(claim, &folder).await {
            return Ok(Some(problem));
        }
        let volume = self.volume_for(claim, &names.volume, &class, &folder);
        match self
            .connection
            .json::<IgnoredAny>(Call::post(VOLUMES, &volume))
            .await
        {
            Ok(_) => tracing::info!(object = %claim.id(), "its volume is {}", folder.display()),
            Err(error) if error.code() == Some(409) => {}
            Err(error) => return Err(error),
        }
        Ok(None)
    }

    /// Unlike a `hostPath` volume, a `local` one gets the pod's `fsGroup`.
    fn volume_for(&self, claim: &Stored, name: &str, class: &Value, folder: &Path) -> Value {
        let ObjectMeta { namespace, uid, .. } = &claim.metadata;
        let here =
            json!({"key": "kubernetes.io/hostname", "operator": "In", "values": [self.node]});
        json!({
            "apiVersion": "v1",
            "kind": "PersistentVolume",
            "metadata": {"name": name, "annotations": {PROVISIONED_BY: PROVISIONER}},
            "spec": {
                "accessModes": claim.spec["accessModes"],
                "capacity": {"storage": claim.spec["resources"]["requests"]["storage"]},
                "claimRef": {
                    "apiVersion": "v1",
                    "kind": "PersistentVolumeClaim",
                    "namespace": namespace,
                    "name": claim.name(),
                    "uid": uid,
                },
                "local": {"path": folder},
                "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [here]}]}},
                "persistentVolumeReclaimPolicy": class["reclaimPolicy"],
                "storageClassName": claim.spec["storageClassName"],
            },
        })
    }

    /// Deletes a volume that its claim has released, and replaces the folder of one that has lost it.
    async fn tend(&self, volume: &Stored) -> Result<Option<Diagnostic>, ApiError> {
        let Some(folder) = self.folder_of(volume) else {
            return Ok(None);
        };
        if is_to_be_deleted(volume) {
            return self.delete(volume, folder).await;
        }
        if volume.status["phase"] != "Bound" || folder.exists() {
            return Ok(None);
        }
        tracing::warn!(object = %volume.id(), "{} is gone, so the volume starts empty", folder.display());
        Ok(create_folder(volume, &folder).await.err())
    }

    async fn delete(
        &self,
        volume: &Stored,
        folder: PathBuf,
    ) -> Result<Option<Diagnostic>, ApiError> {
        let path = format!("{VOLUMES}/{}", encode(volume.name()));
        // The watch may lag behind someone who has just set the policy to Retain.
        let fresh = self.connection.find::<Stored>(Call::get(&path)).await?;
        if !fresh.is_some_and(|fresh| is_to_be_deleted(&fresh)) {
            return Ok(None);
        }
        let shown = folder.display().to_string();
        match blocking(move || fs::remove_dir_all(folder)).await {
            Ok(()) => {
                tracing::info!(object = %volume.id(), "deleted {shown}, since its claim is gone")
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => {
                let message = format!("cannot delete {shown}: {error}");
                return Ok(Some(volume.problem(message, "delete the folder by hand")));
            }
        }
        self.connection
            .find::<IgnoredAny>(Call::delete(path, &json!({})))
            .await?;
        Ok(None)
    }

    /// `None` unless it is a volume that this node has made.
    fn folder_of(&self, volume: &Stored) -> Option<PathBuf> {
        let name = own_folder_name(volume, &self.root)?;
        let terms = &volume.spec["nodeAffinity"]["required"]["nodeSelectorTerms"];
        (terms[0]["matchExpressions"][0]["values"][0] == self.node).then(|| self.root.join(name))
    }
}

fn own_folder_name<'a>(volume: &'a Stored, root: &Path) -> Option<&'a str> {
    let path = Path::new(volume.spec["local"]["path"].as_str()?);
    let name = path.file_name()?.to_str()?;
    let is_ours = volume.annotation(PROVISIONED_BY) == Some(PROVISIONER)
        && path.parent() == Some(root)
        && name.starts_with(&format!("{}_", volume.name()));
    is_ours.then_some(name)
}

fn is_to_be_deleted(volume: &Stored) -> bool {
    volume.status["phase"] == "Released" && volume.spec["persistentVolumeReclaimPolicy"] == "Delete"
}

fn unsupported_wish(claim: &Stored) -> Option<&'static str> {
    if claim.spec["volumeMode"] == "Block" {
        return Some("volumeMode: Block");
    }
    let fields = ["dataSource", "dataSourceRef", "selector"];
    fields
        .into_iter()
        .find(|field| !claim.spec[field].is_null())
}

struct VolumeNames {
    volume: String,
    /// It names the claim, so that the data can be told apart even if the cluster is lost.
    folder: String,
}

impl VolumeNames {
    fn of(claim: &Stored) -> Option<Self> {
        let uid = claim
            .metadata
            .uid
            .as_deref()
            .filter(|uid| is_dns_label(uid))?;
        let namespace = claim
            .metadata
            .namespace
            .as_deref()
            .filter(|name| is_dns_label(name))?;
        let name = Some(claim.name()).filter(|name| is_dns_subdomain(name))?;
        let volume = format!("pvc-{uid}");
        let mut folder = format!("{volume}_{namespace}_{name}");
        folder.truncate(LONGEST_FILE_NAME);
        Some(Self { volume, folder })
    }
}

/// Any user of a pod can write to it. On the machine, the folder above keeps all but root out.
async fn create_folder(subject: &Stored, folder: &Path) -> Result<(), Diagnostic> {
    let path = folder.to_owned();
    let created = blocking(move || {
        create_private_dir(&path)?;
        fs::set_permissions(&path, Permissions::from_mode(0o777))?;
        sync(&path)
    });
    created.await.map_err(|error| {
        let message = format!("cannot create {}: {error}", folder.display());
        subject.problem(message, "make room on that disk")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_volume_owns_only_the_folder_that_bears_its_name() {
        for (path, provisioner, owned) in [
            ("/data/volumes/pvc-1_shop_db", PROVISIONER, true),
            ("/data/volumes/pvc-1_shop_db", "someone/else", false),
            ("/data/volumes/pvc-12_shop_db", PROVISIONER, false),
            ("/data/volumes/pvc-1_shop_db/..", PROVISIONER, false),
            ("/data/volumes/../pvc-1_shop_db", PROVISIONER, false),
            ("/data/volumes/link/pvc-1_shop_db", PROVISIONER, false),
            ("/data/volumes", PROVISIONER, false),
            ("/etc", PROVISIONER, false),
        ] {
            let metadata = json!({"name": "pvc-1", "annotations": {PROVISIONED_BY: provisioner}});
            let volume = json!({"metadata": metadata, "spec": {"local": {"path": path}}});
            let volume = serde_json::from_value(volume).unwrap();
            assert_eq!(
                own_folder_name(&volume, Path::new("/data/volumes")).is_some(),
                owned,
                "{path}"
            );
        }
    }
}
