//! What follows from the node's settings, and the rules for them.

use std::net::Ipv4Addr;
use std::path::PathBuf;

use anyhow::Context;

use super::Cidr;
use super::settings::{Config, DEFAULT_POD_CIDR, Node};
use crate::diagnostic::Diagnostic;
use crate::disk::Format;

/// The default of a node with no note. NetworkManager gives the same range to its first hotspot.
const EARLIER_POD_CIDR: Cidr = Cidr::around(Ipv4Addr::new(10, 42, 0, 0), 24);
/// A note in `node.dataDir` that the node first ran with the present default. Only its presence counts.
const DEFAULT_NOTE: Format = Format {
    name: "default-range",
    version: 1,
};

impl Node {
    /// A node keeps the default with which it first ran. Any user can tell which that is. Blocks.
    pub(super) fn default_pod_cidr(&self) -> Cidr {
        let exists = |name| self.data_dir.join(name).exists();
        // A new node writes its note before these, so in this order its first start cannot mislead the daemon.
        let has_run = exists("ranges") || exists("kubelet");
        match has_run && !exists(DEFAULT_NOTE.name) {
            true => EARLIER_POD_CIDR,
            false => DEFAULT_POD_CIDR,
        }
    }

    /// Notes the default. It must come before a node writes anything else. Blocks.
    pub fn note_default_pod_cidr(&self) -> anyhow::Result<()> {
        let file = self.data_dir.join(DEFAULT_NOTE.name);
        if file.exists() || self.default_pod_cidr() != DEFAULT_POD_CIDR {
            return Ok(());
        }
        let written = DEFAULT_NOTE.write_json(&file, &DEFAULT_POD_CIDR);
        written.with_context(|| format!("cannot write {}", file.display()))
    }

    /// Whether published ports answer on the link of this name.
    pub fn publishes_on(&self, link: &str) -> bool {
        let fits = |pattern: &String| match pattern.strip_suffix('*') {
            Some(start) => link.starts_with(start),
            None => link == pattern,
        };
        self.publish_on.is_empty() || self.publish_on.iter().any(fits)
    }

    /// The machine's address on the pods' bridge. It is there whatever becomes of the other interfaces.
    pub fn gateway(&self) -> Ipv4Addr {
        self.pod_cidr.first_address()
    }

    /// The Node's internal address, on which the kubelet listens.
    pub fn internal_address(&self) -> Ipv4Addr {
        self.address.unwrap_or(self.gateway())
    }

    /// Holds an empty file for each archive of a bundle that the node has imported. Anyone may read it.
    pub fn imported(&self) -> PathBuf {
        self.data_dir.join("imported")
    }
}

/// Checks the node's settings. Each error comes with the key to blame.
pub(super) fn check(config: &Config) -> Vec<(&'static [&'static str], Diagnostic)> {
    let node = &config.node;
    let mut errors: Vec<(&[&str], Diagnostic)> = Vec::new();
    if !node.enabled {
        return errors;
    }
    if !config.embedded() {
        let error =
            Diagnostic::new("the node needs the embedded control plane, but `kubeconfig` is set")
                .with_remedy("turn the node off, since an attached cluster has nodes of its own");
        errors.push((&["node", "enabled"], error));
    }
    if config.leader_election.enabled {
        let error =
            Diagnostic::new("the node is for a cluster of one machine, but `leaderElection` is on")
                .with_remedy("turn the node off, and join kubelets with a network plugin");
        errors.push((&["node", "enabled"], error));
    }
    if node.data_dir.starts_with(&config.state_dir) || config.state_dir.starts_with(&node.data_dir)
    {
        let error =
            Diagnostic::new("one of `node.dataDir` and the state directory lies in the other")
                .with_remedy(
                    "keep the two apart, since root owns the first and the daemon the second",
                );
        errors.push((&["node", "dataDir"], error));
    }
    errors
}
