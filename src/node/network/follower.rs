//! Follows the apiserver for the firewall.

use std::convert::Infallible;
use std::sync::Arc;

use super::claims::Service;
use super::policy::Cluster;
use super::wanted::Firewall;
use crate::client::{Connection, Mirror, Query};
use crate::node::controller::keep_working;
use crate::node::round::Round;
use crate::supervise::Ready;

pub const NAME: &str = "node-policies";
/// A page is parsed as a whole, and a pod's JSON is large.
const PAGE_SIZE: u32 = 50;

pub async fn run(
    firewall: Firewall,
    round: Arc<Round>,
    ready: Ready,
) -> anyhow::Result<Infallible> {
    let work = |connection| mirror(&firewall, &round, connection);
    keep_working(&round, NAME, ready, work).await
}

/// The firewall keeps the last cluster through an outage, and gets the next only when all of it is listed.
async fn mirror(
    firewall: &Firewall,
    round: &Round,
    connection: Connection,
) -> anyhow::Result<Infallible> {
    let query = |path| Query::all(path).in_pages_of(PAGE_SIZE);
    let policies = query("/apis/networking.k8s.io/v1/networkpolicies");
    let mut policies = Mirror::new(connection.clone(), policies);
    let mut pods = Mirror::new(connection.clone(), query("/api/v1/pods"));
    let mut namespaces = Mirror::new(connection.clone(), query("/api/v1/namespaces"));
    let mut services = Mirror::<Service>::new(connection, query("/api/v1/services"));
    // Pods come first, so that every policy which is older than one of them is listed too.
    pods.changed().await?;
    tokio::try_join!(policies.changed(), namespaces.changed(), services.changed())?;
    round.report(NAME, &[]);
    loop {
        let claims = services.objects().values().flat_map(Service::claims);
        firewall.set_cluster(Cluster {
            policies: policies.objects().clone(),
            pods: pods.objects().clone(),
            namespaces: namespaces.objects().clone(),
            claims: claims.collect(),
        });
        tokio::select! {
            biased;
            changed = policies.changed() => changed?,
            changed = namespaces.changed() => changed?,
            changed = pods.changed() => changed?,
            changed = services.changed() => changed?,
        };
    }
}
