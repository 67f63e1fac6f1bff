//! What the apiserver says of policies, pods and namespaces.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::sync::Arc;

use super::objects::{Labels, Namespace, Pod, Policy};
use crate::node::network::attachments::{Attachment, Attachments};
use crate::node::network::claims::Claim;
use crate::object::ObjectId;

#[derive(Default)]
pub struct Cluster {
    pub policies: BTreeMap<ObjectId, Arc<Policy>>,
    pub pods: BTreeMap<ObjectId, Arc<Pod>>,
    pub namespaces: BTreeMap<ObjectId, Arc<Namespace>>,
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
