//! What a running daemon needs to follow edits of its config.

use std::path::PathBuf;

use super::files::drop_in_folder;
use super::settings::Config;
use crate::diagnostic::Diagnostic;

impl Config {
    /// Files whose change, and the folder `config.d` whose entries' change, call for a reload. Any of them
    /// may be absent. The apiserver's files are not part of `Config`, so an equal config must be sent on too.
    pub fn watched_paths(&self) -> Vec<PathBuf> {
        let apiserver = &self.components.apiserver_config;
        let named = [
            &apiserver.audit_policy_file,
            &apiserver.validating_webhook_kubeconfig,
            &apiserver.mutating_webhook_kubeconfig,
        ];
        [self.file.clone(), drop_in_folder(&self.file)]
            .into_iter()
            .chain(named.into_iter().flatten().cloned())
            .collect()
    }

    /// One error for each key that differs in `edited` and cannot change while the daemon runs.
    pub fn needs_restart(&self, edited: &Self) -> Vec<Diagnostic> {
        let external_etcd = |config: &Self| !config.control_plane.etcd.servers.is_empty();
        let (plane, edited_plane) = (&self.control_plane, &edited.control_plane);
        let (node, edited_node) = (&self.node, &edited.node);
        let keys = [
            ("name", self.name != edited.name),
            ("stateDir", self.state_dir != edited.state_dir),
            ("kubeconfig", self.kubeconfig != edited.kubeconfig),
            (
                "leaderElection",
                self.leader_election != edited.leader_election,
            ),
            // Every kubeconfig that was handed out holds the address.
            (
                "controlPlane.port",
                self.embedded() && plane.port != edited_plane.port,
            ),
            (
                "controlPlane.bindAddress",
                self.embedded() && plane.bind_address != edited_plane.bind_address,
            ),
            // The node's part runs with these, and the apiserver's certificates hold them.
            ("node.enabled", node.enabled != edited_node.enabled),
            ("node.name", node.enabled && node.name != edited_node.name),
            (
                "node.address",
                node.enabled && node.address != edited_node.address,
            ),
            (
                "node.podCidr",
                node.enabled && node.pod_cidr != edited_node.pod_cidr,
            ),
            (
                "node.dataDir",
                node.enabled && node.data_dir != edited_node.data_dir,
            ),
            // Another etcd is another cluster.
            (
                "controlPlane.etcd.servers",
                self.embedded() && external_etcd(self) != external_etcd(edited),
            ),
        ];
        let error = |key| {
            Diagnostic::new(format!("`{key}` cannot change while trueup runs"))
                .in_file(&self.file)
                .with_remedy("restart trueup, or undo the edit")
        };
        keys.into_iter()
            .filter(|(_, changed)| *changed)
            .map(|(key, _)| error(key))
            .collect()
    }
}
