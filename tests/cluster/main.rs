//! Tests of the `trueup` binary against a real etcd and kube-apiserver. One module a topic;
//! `support` says how to write one.

mod commands;
mod components;
mod harness;
mod helm;
mod kustomize;
mod manifests;
mod migrating;
mod monitoring;
mod reload;
mod sops;
mod support;
mod systemd;
mod token_invalidator;
