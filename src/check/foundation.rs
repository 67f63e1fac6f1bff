//! What the throwaway server holds before it judges: the Namespaces and CRDs of the files.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

use crate::client::Connection;
use crate::cluster::{ServedKinds, Validator};
use crate::object::{Checksum, Object};

/// The most requests in flight to the throwaway server.
pub const AT_ONCE: usize = 8;
/// The namespaces that every cluster has.
const SYSTEM_NAMESPACES: [&str; 4] = ["default", "kube-system", "kube-public", "kube-node-lease"];

pub struct Foundation {
    connection: Connection,
    served: ServedKinds,
    /// The namespaces that a file declares, or that every cluster has.
    namespaces: HashSet<String>,
    sent: HashSet<Checksum>,
    /// The objects that were stored as they are written, so they need no dry run.
    accepted: HashSet<Checksum>,
}

impl Foundation {
    pub async fn connect(kubeconfig: &Path) -> anyhow::Result<Self> {
        let connection = Connection::open(kubeconfig, "check").await?;
        let foundation = Self {
            served: ServedKinds::discover(&connection, &[]).await?,
            connection,
            namespaces: SYSTEM_NAMESPACES.map(String::from).into(),
            sent: HashSet::new(),
            accepted: HashSet::new(),
        };
        // The server makes them itself, but maybe not yet.
        for name in SYSTEM_NAMESPACES {
            foundation.store_bare_namespace(name).await?;
        }
        Ok(foundation)
    }

    /// Stores the Namespaces and CRDs among these. Returns whether that added a CRD.
    pub async fn extend(
        &mut self,
        objects: impl Iterator<Item = &Arc<Object>>,
    ) -> anyhow::Result<bool> {
        let mut fresh: Vec<_> = objects
            .filter(|it| it.kind().is_namespace() || it.kind().is_crd())
            .collect();
        fresh.retain(|object| self.sent.insert(object.checksum));
        let storing = stream::iter(&fresh).map(|object| self.store(object));
        let stored: Vec<bool> = storing.buffered(AT_ONCE).try_collect().await?;
        let mut awaited = Vec::new();
        for (object, is_stored) in fresh.into_iter().zip(stored) {
            if object.kind().is_namespace() {
                self.namespaces.insert(object.declared.name().into());
            }
            if is_stored && reduced(object).is_none() {
                self.accepted.insert(object.checksum);
            }
            if let Some(definition) = object.defines.as_ref().filter(|_| is_stored) {
                let versions = object.served_versions().into_iter();
                awaited.extend(versions.map(|version| (definition.kind.clone(), version)));
            }
        }
        if !awaited.is_empty() {
            self.served = ServedKinds::discover(&self.connection, &awaited).await?;
        }
        Ok(!awaited.is_empty())
    }

    /// A Namespace that is refused is stored bare, so that its error does not spread to all that is in it.
    async fn store(&self, object: &Object) -> anyhow::Result<bool> {
        let validator = self.validator();
        let body = reduced(object).unwrap_or_else(|| validator.body_of(object));
        let is_stored = validator.store(body).await?;
        if !is_stored && object.kind().is_namespace() {
            self.store_bare_namespace(object.declared.name()).await?;
        }
        Ok(is_stored)
    }

    /// Creates a namespace for dry runs. It does not count as declared.
    pub async fn store_bare_namespace(&self, name: &str) -> anyhow::Result<()> {
        let bare = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
        self.validator().store(bare).await?;
        Ok(())
    }

    pub fn has_namespace(&self, name: &str) -> bool {
        self.namespaces.contains(name)
    }

    pub fn has_accepted(&self, object: &Object) -> bool {
        self.accepted.contains(&object.checksum)
    }

    pub fn served(&self) -> &ServedKinds {
        &self.served
    }

    pub fn validator(&self) -> Validator<'_> {
        Validator::new(&self.connection, &self.served)
    }
}

/// What is stored in place of a Namespace or CRD, if that differs from it. The server must call no conversion
/// webhook, and decrypted labels and annotations must not reach a disk.
fn reduced(object: &Object) -> Option<Value> {
    const APPROVAL: &str = "api-approved.kubernetes.io";
    if !object.sensitive && !object.json().contains("\"conversion\":") {
        return None;
    }
    let mut body = object.to_value(&object.declared);
    let metadata = body["metadata"].take();
    body["metadata"] = json!({"name": metadata["name"]});
    if let Some(approval) = metadata["annotations"].get(APPROVAL) {
        body["metadata"]["annotations"] = json!({APPROVAL: approval});
    }
    if let Some(Value::Object(spec)) = body.get_mut("spec") {
        spec.remove("conversion");
    }
    Some(body)
}
