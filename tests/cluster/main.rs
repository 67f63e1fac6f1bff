//! Tests of the `trueup` binary against a real etcd and kube-apiserver. One module a topic;
//! `support` says how to write one.

mod components;
mod harness;
mod support;
mod token_invalidator;
