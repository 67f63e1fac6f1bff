//! What follows from the node's settings, and the rules for them.

use std::net::Ipv4Addr;
use std::path::PathBuf;

use super::settings::{Config, Node};
use crate::object::Diagnostic;

impl Node {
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

/// Each error comes with the key to blame.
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
