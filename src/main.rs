//! trueup keeps a Kubernetes cluster equal to a directory of manifests.
//! `docs/contributing/architecture.md` maps the modules.

// libFuzzer brings its own `main`.
#![cfg_attr(fuzzing, no_main, allow(dead_code))]

mod admin;
mod admission;
mod backup;
mod check;
mod cli;
mod client;
mod cluster;
mod components;
mod config;
mod connections;
mod control_plane;
mod daemon;
mod diagnostic;
mod diff;
mod disk;
mod file_events;
mod fleet;
mod heap;
mod host;
mod import;
mod node;
mod object;
mod oci;
mod panics;
mod pki;
mod plan;
mod programs;
mod reconcile;
mod render;
#[cfg(test)]
mod rooms;
mod shipping;
mod sources;
mod stack;
mod status;
mod store;
mod supervise;
mod support;
mod timing;
mod token_invalidator;
mod transfer;
mod upgrade;

fn main() -> std::process::ExitCode {
    heap::configure();
    panics::hide_messages();
    let helper = node::run_as_cni_plugin().or_else(node::run_as_freezer);
    helper.unwrap_or_else(cli::main)
}
