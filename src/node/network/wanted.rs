//! What the table should hold, as the plugin and the apiserver have said.

use std::sync::Arc;

use anyhow::Context;
use tokio::sync::watch;

use super::attachments::{Attachment, Attachments};
use super::conntrack::{self, Flow};
use super::policy::Cluster;
use super::ports::Protocol;
use crate::panics::blocking;

/// How the node's services say what the table should hold.
#[derive(Clone, Default)]
pub struct Firewall {
    wanted: watch::Sender<Wanted>,
    /// The serial of what is in the kernel.
    in_force: watch::Sender<u64>,
}

#[derive(Clone, Default)]
pub(super) struct Wanted {
    pub serial: u64,
    pub attachments: Arc<Attachments>,
    /// `None` until the apiserver has answered.
    pub cluster: Option<Arc<Cluster>>,
}

impl Firewall {
    pub fn attachments(&self) -> Arc<Attachments> {
        self.wanted.borrow().attachments.clone()
    }

    pub(super) fn set_cluster(&self, cluster: Cluster) {
        self.want(|wanted| wanted.cluster = Some(cluster.into()));
    }

    /// Returns when the rules know the pod, as a subject and as a peer, and nothing is left of its address's last holder.
    pub(super) async fn attach(&self, pod: Attachment) -> anyhow::Result<()> {
        let knows_it = |wanted: &Wanted| (wanted.cluster.as_ref()).is_some_and(|it| it.knows(&pod));
        self.wanted.subscribe().wait_for(knows_it).await?;
        let serial = self.want(|wanted| {
            Arc::make_mut(&mut wanted.attachments).insert(pod.address, pod.clone());
        });
        let mut in_force = self.in_force.subscribe();
        in_force.wait_for(|written| *written >= serial).await?;
        let is_stale = move |flow: &Flow| flow.has_end(pod.address) || is_for_host_port(flow, &pod);
        let forgotten = blocking(move || conntrack::forget(is_stale)).await;
        forgotten.context("cannot clear the connections of the address's last pod")
    }

    pub(super) fn detach(&self, sandbox: &str) {
        self.want(|wanted| {
            Arc::make_mut(&mut wanted.attachments).retain(|_, pod| pod.sandbox != sandbox);
        });
    }

    fn want(&self, edit: impl FnOnce(&mut Wanted)) -> u64 {
        self.wanted.send_modify(|wanted| {
            edit(wanted);
            wanted.serial += 1;
        });
        self.wanted.borrow().serial
    }

    pub(super) fn set_attachments(&self, attachments: Attachments) {
        self.want(|wanted| wanted.attachments = attachments.into());
    }

    pub(super) fn subscribe(&self) -> watch::Receiver<Wanted> {
        self.wanted.subscribe()
    }

    pub(super) fn mark_in_force(&self, serial: u64) {
        self.in_force.send_replace(serial);
    }
}

/// A sender that never pauses, such as a syslog client, would go on missing a port that is translated only since.
pub(super) fn is_for_host_port(flow: &Flow, pod: &Attachment) -> bool {
    let mut ports = pod.host_ports.iter();
    ports.any(|it| it.protocol == Protocol::Udp && flow.is_udp_to(it.port))
}
