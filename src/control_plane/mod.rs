//! The embedded control plane: upstream etcd, kube-apiserver, kube-controller-manager and kube-scheduler, each a
//! service with one child process, and backups of their data.
//!
//! - The *plane* is what those services share. The first of them to start prepares it, which may install programs.
//! - A server is *outdated* when its settings change, its certificate is due, or etcd's data was replaced. Its
//!   service then restarts it, and no other.
//! - A server's program is chosen to fit the version that wrote this node's data: see `programs::servers`.
//! - `network` owns the addresses, and `credentials` says which certificates each server gets.

mod apiserver;
pub mod backup;
mod controllers;
mod credentials;
mod etcd;
mod logs;
mod network;
mod plane;
mod services;

pub use credentials::{Holder, NodeRole, kubeconfig};
pub use etcd::{EtcdPosition, Rejection, way_back};
pub use network::{CLUSTER_DOMAIN, Network};
pub use services::{APISERVER, ETCD, services};
