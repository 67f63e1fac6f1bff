//! Follows the apiserver for the firewall.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::net::Ipv4Addr;
use std::sync::Arc;

use super::objects::{Labels, Namespace, Pod, Policy};
use crate::cluster::{Connection, Mirror, Query};
use crate::node::controller::keep_working;
use crate::node::network::attachments::{Attachment, Attachments};
use crate::node::network::claims::{Claim, Service};
use crate::node::network::firewall::Firewall;
use crate::node::round::Round;
use crate::object::ObjectId;
use crate::supervise::Ready;

pub const NAME: &str = "node-policies";
/// A page is parsed as a whole, and a pod's JSON is large.
const PAGE_SIZE: u32 = 50;

#[derive(Default)]
pub struct Cluster {
    pub(super) policies: BTreeMap<ObjectId, Arc<Policy>>,
    pub(super) pods: BTreeMap<ObjectId, Arc<Pod>>,
    pub(super) namespaces: BTreeMap<ObjectId, Arc<Namespace>>,
    /// The ports of the machine that Services ask for.
    pub claims: Vec<Claim>,
}

pub(super) struct Member<'a> {
    pub address: Ipv4Addr,
    pub pod: &'a Pod,
    pub namespace_labels: &'a Labels,
}

impl Member<'_> {
    pub fn is_subject_of(&self, policy: &Policy) -> bool {
        policy.selects(&self.pod.metadata.namespace, &self.pod.metadata.labels)
    }
}

impl Cluster {
    pub fn knows(&self, attachment: &Attachment) -> bool {
        self.member(attachment).is_some()
    }

    pub(super) fn members(&self, attachments: &Attachments) -> Vec<Member<'_>> {
        let attachments = attachments.values();
        attachments.filter_map(|it| self.member(it)).collect()
    }

    fn member(&self, attachment: &Attachment) -> Option<Member<'_>> {
        let pod = self.pods.get(&attachment.pod())?;
        let namespace = (self.namespaces).get(&ObjectId::of_namespace(&attachment.namespace))?;
        let mirror_of = pod.metadata.annotations.mirror_of.as_ref();
        // A StatefulSet's next pod has the same name, and may have other labels.
        let is_same = pod.metadata.uid == attachment.uid || mirror_of == Some(&attachment.uid);
        is_same.then_some(Member {
            address: attachment.address,
            pod,
            namespace_labels: &namespace.metadata.labels,
        })
    }
}

pub async fn follow(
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
