//! Everything that runs on one connection. Dropping the session ends it all, and drops what it had to say.

use std::collections::HashMap;

use tokio::sync::mpsc;
use tokio::task::{AbortHandle, JoinSet};
use tokio_util::sync::CancellationToken;

use super::connector::Contact;
use super::task::{SingleTask, TaskResult};
use crate::client::{ApiError, Connection, Fence};
use crate::cluster::{
    self, Candidate, ClusterEvent, KindWatcher, KubeEvent, Owner, PodInterest, RecordSecret,
    SignedRecord,
};
use crate::object::{Checksum, GroupKind, ObjectId};
use crate::panics;
use crate::plan::{Collection, Input, LogQuery, OwnerQuery, Search};
use crate::status::Change;

/// This process in a leader election. It outlives sessions, so a leader that connects again is still the holder.
#[derive(Clone)]
pub struct Candidacy {
    pub identity: String,
    pub fence: Fence,
}

pub enum SessionEvent {
    Cluster(ClusterEvent),
    RecordWritten(Result<RecordSecret, ApiError>),
    /// A probe or a reading of the kubeconfig found nothing amiss.
    Confirmed,
    /// The kubeconfig has changed, or the cluster behind it has.
    Outdated,
    Lost(ApiError),
}

pub struct Session {
    contact: Contact,
    owner: Owner,
    candidate: Option<Candidate>,
    events: mpsc::Receiver<ClusterEvent>,
    sender: mpsc::Sender<ClusterEvent>,
    watches: JoinSet<()>,
    kind_watches: HashMap<GroupKind, AbortHandle>,
    pod_watch: Option<AbortHandle>,
    pod_interest: PodInterest,
    probe: SingleTask<Result<String, ApiError>>,
    kubeconfig_read: SingleTask<Option<Checksum>>,
    record_write: SingleTask<Result<RecordSecret, ApiError>>,
}

impl Session {
    pub fn start(
        mut contact: Contact,
        owner: Owner,
        node_name: String,
        candidacy: Option<Candidacy>,
    ) -> Self {
        let (sender, events) = mpsc::channel(256);
        let connection = contact.connection.clone();
        let mut watches = JoinSet::new();
        watches.spawn(cluster::watch_record(
            connection.clone(),
            owner.clone(),
            sender.clone(),
        ));
        watches.spawn(cluster::watch_nodes(
            connection.clone(),
            node_name,
            sender.clone(),
        ));
        watches.spawn(cluster::watch_autoscalers(
            connection.clone(),
            sender.clone(),
        ));
        let candidate = candidacy.map(|Candidacy { identity, fence }| Candidate {
            connection,
            owner: owner.clone(),
            identity,
            fence,
        });
        if let Some(candidate) = &candidate {
            contact.connection = contact.connection.fenced(candidate.fence.clone());
            watches.spawn(candidate.clone().run(sender.clone()));
        }
        Self {
            contact,
            owner,
            candidate,
            events,
            sender,
            watches,
            kind_watches: HashMap::new(),
            pod_watch: None,
            pod_interest: PodInterest::default(),
            probe: SingleTask::idle(),
            kubeconfig_read: SingleTask::idle(),
            record_write: SingleTask::idle(),
        }
    }

    /// Cancelling loses nothing. Unwinds if a task has panicked: a watch that died unnoticed would hide drift.
    pub async fn next(&mut self) -> SessionEvent {
        loop {
            tokio::select! {
                Some(event) = self.events.recv() => return SessionEvent::Cluster(event),
                result = self.record_write.result() => return SessionEvent::RecordWritten(result),
                result = self.probe.result() => return self.judge_probe(result),
                checksum = self.kubeconfig_read.result() => return self.judge_kubeconfig(checksum),
                Some(ended) = self.watches.join_next() => {
                    if ended.is_err_and(|error| error.is_panic()) {
                        panics::pass_on();
                    }
                }
            }
        }
    }

    pub fn try_next(&mut self) -> Option<ClusterEvent> {
        self.events.try_recv().ok()
    }

    fn judge_probe(&self, result: Result<String, ApiError>) -> SessionEvent {
        match result {
            Ok(cluster) if cluster != self.contact.cluster => SessionEvent::Outdated,
            Err(error) if error.code() != Some(429) => SessionEvent::Lost(error),
            _ => SessionEvent::Confirmed,
        }
    }

    fn judge_kubeconfig(&self, checksum: Option<Checksum>) -> SessionEvent {
        if checksum.is_none() || checksum == self.contact.kubeconfig {
            return SessionEvent::Confirmed;
        }
        tracing::info!("the kubeconfig has changed; connecting again");
        SessionEvent::Outdated
    }

    /// Under leader election it refuses writes once the Lease has run out.
    pub fn connection(&self) -> &Connection {
        &self.contact.connection
    }

    pub fn owner(&self) -> &Owner {
        &self.owner
    }

    pub fn cluster(&self) -> &str {
        &self.contact.cluster
    }

    /// Ends the session, and gives up the Lease if it is ours.
    pub async fn resign(mut self) {
        // A renewal after this would take the Lease again.
        self.watches.abort_all();
        if let Some(candidate) = &self.candidate {
            // If this fails, the Lease runs out by itself.
            let _ = candidate.resign().await;
        }
    }

    /// Asks the apiserver whether it is still there, and still the same cluster.
    pub fn probe(&mut self) {
        let connection = self.connection().clone();
        self.probe
            .start(async move { cluster::probe(&connection).await });
    }

    pub fn check_kubeconfig(
        &mut self,
        checksum: impl Future<Output = Option<Checksum>> + Send + 'static,
    ) {
        self.kubeconfig_read.start(async {
            panics::fail_point("link");
            checksum.await
        });
    }

    pub fn write_record(&mut self, content: SignedRecord, resource_version: Option<String>) {
        let connection = self.connection().clone();
        let owner = self.owner.clone();
        self.record_write.start(async move {
            cluster::write_record(&connection, &owner, &content, resource_version.as_deref()).await
        });
    }

    pub fn post_events(
        &self,
        events: Vec<KubeEvent>,
        node: String,
    ) -> impl Future<Output = ()> + use<> {
        let connection = self.connection().clone();
        let owner = self.owner.clone();
        async move {
            for event in events {
                // A lost Event is not retried: the log and the status say the same.
                let _ = event.post(&connection, &owner, &node).await;
            }
        }
    }

    /// Replaces an earlier watch of `kind`.
    pub fn watch(&mut self, kind: GroupKind, search: Search) {
        self.unwatch(&kind);
        let watcher = KindWatcher::new(
            self.connection().clone(),
            self.owner.clone(),
            kind.clone(),
            self.sender.clone(),
        );
        let connection = self.connection().clone();
        let failures = cluster::watch_failed_creates(connection, kind.clone(), self.sender.clone());
        let task = self.watches.spawn(async {
            tokio::join!(watcher.run(search), failures);
        });
        self.kind_watches.insert(kind, task);
    }

    pub fn unwatch(&mut self, kind: &GroupKind) {
        if let Some(task) = self.kind_watches.remove(kind) {
            task.abort();
        }
    }

    pub fn follow(&mut self, collection: Collection) {
        match collection {
            Collection::Pods => {
                self.pod_interest.health = true;
                self.restart_pod_watch();
            }
            Collection::StorageClasses => {
                let watch =
                    cluster::watch_storage_classes(self.connection().clone(), self.sender.clone());
                self.watches.spawn(watch);
            }
        }
    }

    /// Starts or stops the reports of what pods use. They start from a fresh list, since deletions depend on them.
    pub fn watch_pod_usage(&mut self, is_wanted: bool) {
        if let Some(end) = self.pod_interest.usage.take() {
            end.cancel();
        }
        self.pod_interest.usage = is_wanted.then(CancellationToken::new);
        if is_wanted || !self.pod_interest.health {
            self.restart_pod_watch();
        }
    }

    fn restart_pod_watch(&mut self) {
        if let Some(task) = self.pod_watch.take() {
            task.abort();
        }
        let interest = self.pod_interest.clone();
        if interest.health || interest.wants_usage() {
            let watch =
                cluster::watch_pods(self.connection().clone(), interest, self.sender.clone());
            self.pod_watch = Some(self.watches.spawn(watch));
        }
    }

    pub fn find_dependents(&mut self, query: OwnerQuery) {
        let (connection, owner) = (self.connection().clone(), self.owner.clone());
        let sender = self.sender.clone();
        self.watches.spawn(async move {
            let found = cluster::find_dependents(&connection, &owner, &query).await;
            let found = found.map_err(|error| crate::client::explain(&error));
            // The receiver goes only with the session, which ends this task too.
            let _ = sender
                .send(Input::Dependents(query.started, found).into())
                .await;
        });
    }

    pub fn read_log(&mut self, query: LogQuery) {
        let (connection, sender) = (self.connection().clone(), self.sender.clone());
        self.watches.spawn(async move {
            match cluster::read_last_lines(&connection, query).await {
                Ok(tail) => drop(sender.send(Input::LogTail(Box::new(tail)).into()).await),
                Err(error) => {
                    let why = crate::client::explain(&error);
                    tracing::debug!("cannot read the log of a crashed container: {why}");
                }
            }
        });
    }

    pub fn delete_pod(
        &self,
        pod: ObjectId,
        uid: Box<str>,
        change: Change,
    ) -> impl Future<Output = TaskResult> + use<> {
        let connection = self.connection().clone();
        async move {
            match cluster::delete_pod(&connection, &pod, &uid).await {
                Ok(true) => return TaskResult::Changed(Box::new(change)),
                Ok(false) => {}
                Err(error) => {
                    let why = crate::client::explain(&error);
                    tracing::warn!(stack = %change.stack, "{pod} blocks its StatefulSet, and cannot be deleted: {why}");
                }
            }
            TaskResult::Nothing
        }
    }
}
