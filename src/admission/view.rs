//! What admission knows of the cluster, kept up by watches, so that a review usually needs no request.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;
use tokio::sync::{Notify, watch};
use tokio::time::sleep;

use super::grants::Grants;
use super::report::Reporter;
use super::scc::{RangeAnnotations, Scc, SccSet};
use crate::client::{ApiError, Connection, Mirror, Mirrored, Query, Update, Watch};
use crate::diagnostic::Diagnostic;
use crate::object::{GroupKind, ObjectId};
use crate::timing::doubling;

pub const SCCS: &str = "/apis/security.openshift.io/v1/securitycontextconstraints";
/// With the value 0 or 1, this label exempts a namespace.
pub const RUN_LEVEL: &str = "openshift.io/run-level";
pub const EXEMPT_RUN_LEVELS: [&str; 2] = ["0", "1"];

/// By name. Each is `None` until its first list is complete.
pub type Namespaces = Option<BTreeMap<String, Namespace>>;
pub type Sccs = Option<Arc<SccSet>>;

pub struct View {
    pub connection: Connection,
    pub grants: Grants,
    sccs: watch::Sender<Sccs>,
    namespaces: watch::Sender<Namespaces>,
    /// A pod waits for its namespace's ranges.
    pub ranges_wanted: Notify,
}

#[derive(Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Namespace {
    pub name: String,
    pub uid: String,
    pub resource_version: String,
    pub annotations: RangeAnnotations,
    deletion_timestamp: Option<String>,
    labels: NamespaceLabels,
}

#[derive(Clone, Default, Deserialize)]
struct NamespaceLabels {
    #[serde(rename = "openshift.io/run-level")]
    run_level: Option<String>,
}

#[derive(Deserialize)]
struct ListedNamespace {
    metadata: Namespace,
}

impl Namespace {
    pub fn lacks_ranges(&self) -> bool {
        self.annotations.uid_range.is_none() && self.deletion_timestamp.is_none()
    }

    pub fn is_exempt_by_label(&self) -> bool {
        let level = self.labels.run_level.as_deref();
        level.is_some_and(|level| EXEMPT_RUN_LEVELS.contains(&level))
    }
}

#[derive(Deserialize, PartialEq)]
#[serde(from = "Value")]
struct ListedScc {
    name: String,
    read: Result<Scc, String>,
}

impl From<Value> for ListedScc {
    fn from(object: Value) -> Self {
        let name = object["metadata"]["name"].as_str().unwrap_or_default();
        Self {
            name: name.into(),
            read: Scc::read(&object),
        }
    }
}

impl Mirrored for ListedScc {
    fn id(&self) -> ObjectId {
        let kind = GroupKind::new("security.openshift.io", "SecurityContextConstraints");
        ObjectId::new(kind, None, &self.name)
    }
}

impl View {
    pub fn new(connection: Connection) -> Self {
        Self {
            grants: Grants::new(connection.clone()),
            connection,
            sccs: watch::Sender::default(),
            namespaces: watch::Sender::default(),
            ranges_wanted: Notify::new(),
        }
    }

    pub fn sccs(&self) -> watch::Receiver<Sccs> {
        self.sccs.subscribe()
    }

    pub fn namespaces(&self) -> watch::Receiver<Namespaces> {
        self.namespaces.subscribe()
    }

    /// Runs until a watch fails, after which the view is out of date.
    pub async fn follow(&self, reporter: &Reporter) -> ApiError {
        let Err(error) = tokio::select! {
            failed = self.follow_sccs(reporter) => failed,
            failed = self.follow_namespaces() => failed,
            failed = self.grants.follow_rbac() => failed,
            never = Self::report_recovery(reporter) => match never {},
        };
        error
    }

    /// A refused watch fails at once, so watches that have lasted a moment work.
    async fn report_recovery(reporter: &Reporter) -> Infallible {
        sleep(Duration::from_secs(2)).await;
        reporter.connection_error(None);
        std::future::pending().await
    }

    async fn follow_sccs(&self, reporter: &Reporter) -> Result<Infallible, ApiError> {
        let mut mirror = Mirror::<ListedScc>::new(self.connection.clone(), Query::all(SCCS));
        let mut misses = 0;
        loop {
            match mirror.changed().await {
                Ok(_) => {
                    misses = 0;
                    self.publish_sccs(mirror.objects(), reporter);
                }
                // The CRD is yet to be installed, or was deleted.
                Err(error) if error.code() == Some(404) => {
                    self.publish_sccs(&BTreeMap::new(), reporter);
                    let (first, longest) = (Duration::from_millis(20), Duration::from_secs(5));
                    sleep(doubling(first, longest, misses)).await;
                    misses = misses.saturating_add(1);
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// An invalid SCC admits nothing, and leaves the others working.
    fn publish_sccs(&self, listed: &BTreeMap<ObjectId, ListedScc>, reporter: &Reporter) {
        let mut valid = Vec::new();
        let mut errors = Vec::new();
        for ListedScc { name, read } in listed.values() {
            match read {
                Ok(scc) => valid.push(scc.clone()),
                Err(why) => errors.push(format!("the SCC {name} admits no pod: {why}")),
            }
        }
        let error = Diagnostic::new(errors.join("; ")).with_remedy("correct the SCC");
        reporter.invalid_sccs((!errors.is_empty()).then_some(error));
        self.sccs.send_replace(Some(Arc::new(SccSet::new(valid))));
    }

    /// Not a [`Mirror`], whose content could be shared with the reviews only by copying it at each change.
    async fn follow_namespaces(&self) -> Result<Infallible, ApiError> {
        let query = Query::metadata("/api/v1/namespaces");
        let mut watch = Watch::<ListedNamespace>::new(self.connection.clone(), query);
        let mut pages = Vec::new();
        loop {
            match watch.next().await?.collect(&mut pages, |it| it.metadata) {
                None => {}
                Some(Update::Listed(all)) => {
                    let named = all.into_iter().map(|it| (it.name.clone(), it));
                    self.namespaces.send_replace(Some(named.collect()));
                }
                Some(Update::Changed(metadata)) => {
                    self.namespaces.send_modify(|all| {
                        let name = metadata.name.clone();
                        all.get_or_insert_default().insert(name, metadata);
                    });
                }
                Some(Update::Deleted(metadata)) => {
                    self.namespaces.send_modify(|all| {
                        all.get_or_insert_default().remove(&metadata.name);
                    });
                }
            }
        }
    }
}
