//! Keeps the folders, the ledger and the cluster's volumes in step with the claims.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use serde::de::IgnoredAny;
use serde_json::json;

use super::folders;
use super::ledger::{Data, Folders, Holding, Ledger};
use super::objects::{Claim, StorageClass, Volume, problem};
use super::unfinished::UnfinishedRestore;
use crate::client::{ApiError, Call, Connection, Mirror, Mirrored, Query, encode};
use crate::diagnostic::Diagnostic;
use crate::node::controller::keep_working;
use crate::node::mounts;
use crate::node::paths::DataDir;
use crate::node::round::Round;
use crate::object::{ObjectId, keys};
use crate::panics::blocking;
use crate::supervise::Ready;

pub const NAME: &str = "node-volumes";
const UNCLAIMED: &str = "node-volumes-unclaimed";
const CLAIMS: &str = "/api/v1/persistentvolumeclaims";
const VOLUMES: &str = "/api/v1/persistentvolumes";
const RETRY_INTERVAL: Duration = Duration::from_secs(2);
/// A folder can go missing with no word from the apiserver.
const LOOK_INTERVAL: Duration = Duration::from_secs(60);

pub async fn run(round: Arc<Round>, ready: Ready) -> anyhow::Result<Infallible> {
    keep_working(&round, NAME, ready, |connection| follow(&round, connection)).await
}

async fn follow(round: &Round, connection: Connection) -> anyhow::Result<Infallible> {
    let mut claims = Mirror::<Claim>::new(connection.clone(), Query::all(CLAIMS));
    let mut volumes = Mirror::<Volume>::new(connection.clone(), Query::all(VOLUMES));
    claims.changed().await?;
    volumes.changed().await?;
    let data_dir = round.data_dir();
    let mut provisioner =
        Provisioner::open(connection, data_dir, round.config().node.node_name()).await?;
    loop {
        let problems = provisioner
            .pass(claims.objects(), volumes.objects())
            .await?;
        round.report(NAME, &problems);
        round.report(UNCLAIMED, &provisioner.unclaimed(claims.objects()));
        let interval = match problems[..] {
            [] => LOOK_INTERVAL,
            _ => RETRY_INTERVAL,
        };
        tokio::select! {
            changed = claims.changed() => drop(changed?),
            changed = volumes.changed() => drop(changed?),
            () = tokio::time::sleep(interval) => {}
        }
    }
}

/// Why one claim or volume is not as it should be.
enum SyncError {
    Problem(Diagnostic),
    Api(ApiError),
}

impl From<Diagnostic> for SyncError {
    fn from(problem: Diagnostic) -> Self {
        Self::Problem(problem)
    }
}

impl From<ApiError> for SyncError {
    fn from(error: ApiError) -> Self {
        Self::Api(error)
    }
}

struct Provisioner {
    connection: Connection,
    data_dir: DataDir,
    root: PathBuf,
    node: String,
    ledger: Ledger,
    saved: Ledger,
    folders: Folders,
    /// There are volumes, but not even the folder that holds them all, as when their disk is not mounted.
    lacks_disk: bool,
}

impl Provisioner {
    async fn open(connection: Connection, data_dir: DataDir, node: String) -> anyhow::Result<Self> {
        let place = data_dir.clone();
        let ledger = blocking(move || Ledger::read(&place)).await?;
        Ok(Self {
            connection,
            root: data_dir.volumes(),
            data_dir,
            node,
            saved: ledger.clone(),
            ledger,
            folders: Folders::default(),
            lacks_disk: false,
        })
    }

    async fn pass(
        &mut self,
        claims: &BTreeMap<ObjectId, Claim>,
        volumes: &BTreeMap<ObjectId, Volume>,
    ) -> anyhow::Result<Vec<Diagnostic>> {
        let ours: BTreeMap<&str, (&Volume, &str)> = volumes
            .iter()
            .filter_map(|(id, it)| Some((id.name(), (it, it.folder(&self.root, &self.node)?))))
            .collect();
        self.survey(ours.values().map(|(_, folder)| *folder))
            .await?;

        let data_dir = self.data_dir.clone();
        if let Some(obstacle) = blocking(move || UnfinishedRestore::obstacle(&data_dir)).await {
            return Ok(vec![obstacle]);
        }

        let mut outcomes = Vec::new();
        for (volume, folder) in ours.values().filter(|(it, _)| it.is_released()) {
            self.ledger.retire(folder);
            outcomes.push(self.delete_if_asked(volume, folder).await);
        }
        for claim in claims.values() {
            let bound = ours.get(&*claim.volume_name());
            match bound.filter(|(volume, _)| volume.belongs_to(claim)) {
                Some((_, folder)) if claim.is_being_deleted() => self.ledger.retire(folder),
                Some((_, folder)) => {
                    outcomes.push(self.supply_data(claim, folder).await);
                    outcomes.push(self.grow(claim).await);
                }
                None => outcomes.push(self.provide_volume(claim).await),
            }
        }
        outcomes.push(self.save_ledger().await);

        let mut problems = Vec::new();
        for error in outcomes.into_iter().filter_map(Result::err) {
            match error {
                SyncError::Problem(problem) => problems.push(problem),
                SyncError::Api(error) => return Err(error.into()),
            }
        }
        Ok(problems)
    }

    /// Data whose claim went with etcd, and was not declared again. Nobody has approved its deletion.
    fn unclaimed(&self, claims: &BTreeMap<ObjectId, Claim>) -> Vec<Diagnostic> {
        let present: BTreeSet<_> = claims.values().map(Claim::key).collect();
        let is_unclaimed = |(claim, holding): &(&String, &Holding)| {
            !present.contains(*claim)
                && self.folders.on_disk.contains(&holding.folder)
                && !self.folders.in_cluster.contains(&holding.folder)
        };
        let problem = |(claim, holding): (&String, &Holding)| {
            Diagnostic::new(format!("this holds the data of the claim {claim}, which the cluster does not have"))
                .in_file(self.root.join(&holding.folder))
                .with_remedy("declare the claim again, with a pod, to get the data back or to delete it with the claim; or delete the folder")
        };
        let holdings = self.ledger.claims().iter();
        holdings.filter(is_unclaimed).map(problem).collect()
    }

    async fn survey(&mut self, in_cluster: impl Iterator<Item = &str>) -> anyhow::Result<()> {
        self.folders.in_cluster = in_cluster.map(Into::into).collect();
        let root = self.root.clone();
        let on_disk = blocking(move || folders::list(&root))
            .await
            .with_context(|| format!("cannot read {}", self.root.display()))?;
        let has_volumes = !self.folders.in_cluster.is_empty() || !self.ledger.claims().is_empty();
        self.lacks_disk = on_disk.is_none() && has_volumes;
        self.folders.on_disk = on_disk.unwrap_or_default();
        if !self.lacks_disk {
            self.ledger.forget_unknown(&self.folders);
        }
        Ok(())
    }

    async fn save_ledger(&mut self) -> Result<(), SyncError> {
        if self.ledger == self.saved {
            return Ok(());
        }
        let (ledger, data_dir) = (self.ledger.clone(), self.data_dir.clone());
        blocking(move || ledger.write(&data_dir))
            .await
            .map_err(|error| {
                Diagnostic::new(format!("the list of claims cannot be saved: {error}"))
                    .in_file(self.data_dir.root())
                    .with_remedy("make room on that disk")
            })?;
        self.saved = self.ledger.clone();
        Ok(())
    }

    /// Makes the volume of a claim that waits for one here. It may be asked again before that volume shows.
    async fn provide_volume(&mut self, claim: &Claim) -> Result<(), SyncError> {
        let Some(folder) = claim.wanted_folder(&self.node) else {
            return Ok(());
        };
        if let Some(wish) = claim.unsupported_wish() {
            let message = format!("a local volume is an empty folder, so it cannot have {wish}");
            let remedy = "remove that field, or use another StorageClass";
            return Err(problem(claim, message, remedy).into());
        }
        let class = encode(claim.class_name());
        let class = Call::get(format!("/apis/storage.k8s.io/v1/storageclasses/{class}"));
        let class = self.connection.find::<StorageClass>(class).await?;
        let Some(class) = class.filter(|class| !claim.waits_for_a_pod(class)) else {
            return Ok(());
        };
        self.supply_data(claim, &folder).await?;
        // Before any pod can write to it. Without the ledger, the folder's name still says whose it is.
        let _ = self.save_ledger().await;
        let path = self.root.join(folder);
        let create = Call::post(VOLUMES, &claim.new_volume(&class, &self.node, &path));
        match self.connection.json::<IgnoredAny>(create).await {
            Ok(_) => tracing::info!(object = %claim.id(), "its volume is {}", path.display()),
            Err(error) if error.code() == Some(409) => {}
            Err(error) => return Err(error.into()),
        }
        Ok(())
    }

    /// Sees that `folder` has the claim's data. Until it exists, the kubelet starts no pod on it.
    async fn supply_data(&mut self, claim: &Claim, folder: &str) -> Result<(), SyncError> {
        let start_empty = format!(
            "to start empty, annotate the claim with {}=true",
            keys::START_EMPTY
        );
        let wait = |why: String, remedy: &str| {
            let message = format!("its pods wait, since {why}");
            Err(problem(claim, message, format!("{remedy}; {start_empty}")).into())
        };
        let root = self.root.display();
        match self.ledger.find(&claim.key(), folder, &self.folders) {
            Data::InPlace => {}
            Data::Elsewhere(earlier) => self.take_over(claim, earlier, folder).await?,
            Data::Taken => {
                let message =
                    "it waits until the volume of an earlier claim of this name is released";
                let remedy = "see that the controller-manager runs";
                return Err(problem(claim, message.into(), remedy).into());
            }
            _ if claim.may_start_empty() => self.create(claim, folder).await?,
            Data::Ambiguous(names) => {
                let why = format!("its data could be in {} of {root}", names.join(" or "));
                return wait(why, "move all but the right one out of there");
            }
            Data::Gone(last) => {
                let why = format!("its data is gone: there is no {root}/{last}");
                return wait(why, "mount its disk, or put the folder back");
            }
            Data::None if self.lacks_disk => {
                return wait(format!("{root} is gone"), "mount its disk, or put it back");
            }
            Data::None => self.create(claim, folder).await?,
        }
        let holding = Holding {
            folder: folder.into(),
            size: claim.size(),
        };
        self.ledger.record(&claim.key(), holding, &self.folders);
        Ok(())
    }

    /// A folder has no size, so only the two objects change.
    async fn grow(&self, claim: &Claim) -> Result<(), SyncError> {
        let Some(size) = claim.wanted_growth() else {
            return Ok(());
        };
        let (id, capacity) = (claim.id(), json!({"capacity": {"storage": size}}));
        let (namespace, name) = (
            encode(id.namespace().unwrap_or_default()),
            encode(id.name()),
        );
        let volume = format!("{VOLUMES}/{}", encode(&claim.volume_name()));
        let status = format!("/api/v1/namespaces/{namespace}/persistentvolumeclaims/{name}/status");
        for (url, part) in [(volume, "spec"), (status, "status")] {
            let patch = Call::merge_patch(url, &json!({part: capacity}));
            match self.connection.find::<IgnoredAny>(patch).await {
                // A replaced role may lack this right, and that must hold up no other claim.
                Err(error) if error.code() == Some(403) => {
                    let remedy = "let the ClusterRole trueup:node patch persistentvolumes and persistentvolumeclaims/status";
                    return Err(problem(claim, format!("it cannot grow: {error}"), remedy).into());
                }
                patched => drop(patched?),
            }
        }
        Ok(())
    }

    async fn create(&mut self, claim: &Claim, folder: &str) -> Result<(), Diagnostic> {
        let (root, name) = (self.root.clone(), folder.to_owned());
        let created = blocking(move || folders::create(&root, &name)).await;
        created.map_err(|error| {
            let path = self.root.join(folder);
            let message = format!("cannot create {}: {error}", path.display());
            problem(claim, message, "make room on that disk")
        })?;
        self.folders.on_disk.insert(folder.into());
        Ok(())
    }

    async fn take_over(
        &mut self,
        claim: &Claim,
        earlier: String,
        folder: &str,
    ) -> Result<(), Diagnostic> {
        let (root, from, to) = (self.root.clone(), earlier.clone(), folder.to_owned());
        let renamed = blocking(move || {
            // Two databases must not write to it at once.
            anyhow::ensure!(!folders::is_mounted(&from)?, "an earlier pod still has it");
            Ok(folders::rename(&root, &from, &to)?)
        });
        renamed.await.map_err(|error| {
            let path = self.root.join(&earlier);
            let message = format!("it waits for its data in {}: {error:#}", path.display());
            problem(claim, message, "see that the kubelet runs")
        })?;
        tracing::info!(object = %claim.id(), "it has its data again, which was in {earlier}");
        self.folders.on_disk.remove(&earlier);
        self.folders.on_disk.insert(folder.into());
        Ok(())
    }

    async fn delete_if_asked(&mut self, volume: &Volume, folder: &str) -> Result<(), SyncError> {
        // Its data may be on a disk that is away, and would then stay there for good.
        if !volume.is_to_be_deleted() || self.lacks_disk {
            return Ok(());
        }
        let url = format!("{VOLUMES}/{}", encode(volume.id().name()));
        // The watch may lag behind someone who has just set the policy to Retain.
        let fresh = self.connection.find::<Volume>(Call::get(&url)).await?;
        if !fresh.is_some_and(|fresh| fresh.is_to_be_deleted()) {
            return Ok(());
        }
        let path = self.root.join(folder);
        let shown = path.display().to_string();
        blocking(move || mounts::remove_folder(&path))
            .await
            .map_err(|error| problem(volume, format!("{error:#}"), "delete the folder by hand"))?;
        tracing::info!(object = %volume.id(), "deleted {shown}, since its claim is gone");
        self.connection
            .find::<IgnoredAny>(Call::delete(url, &json!({})))
            .await?;
        Ok(())
    }
}
