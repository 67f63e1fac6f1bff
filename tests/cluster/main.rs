//! Tests of the `trueup` binary against a real etcd and kube-apiserver. One module a topic;
//! `support` says how to write one.

mod apiserver_documents;
mod backup;
mod commands;
mod components;
mod control_plane;
mod control_plane_faults;
mod harness;
mod helm;
mod kustomize;
mod manifests;
mod migrating;
mod monitoring;
mod reload;
mod several_nodes;
mod sops;
mod support;
mod systemd;
mod token_invalidator;
