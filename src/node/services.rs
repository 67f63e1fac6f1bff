//! The node's services, and their order.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use super::ladder::Ladder;
use super::machine::Machine;
use super::network::{Firewall, firewall, follower, host_firewall, probe};
use super::round::{Inputs, Round};
use super::{
    containerd, controller, dns, images, kube_proxy, kubelet, load_balancer, network, scratch,
    shields, space, volumes,
};
use crate::control_plane::Network;
use crate::panics::blocking;
use crate::status::Board;
use crate::supervise::{Ready, Service, Serving, run_server};

const NETWORK: &str = "node-network";
const APISERVER: &str = "node-apiserver";

/// Does no I/O.
pub fn services(machine: Arc<Machine>, inputs: Inputs, board: Board) -> Vec<Service> {
    let round = &Arc::new(Round::new(machine, inputs, board));
    let firewall = Firewall::default();
    let mut services = vec![
        task(space::NAME, round, space::run),
        task(scratch::NAME, round, scratch::clean),
        task(firewall::NAME, round, with(&firewall, firewall::run)).after(scratch::NAME),
        task(NETWORK, round, with(&firewall, network::keep_up)).after(firewall::NAME),
        task(host_firewall::NAME, round, host_firewall::keep_open).after(firewall::NAME),
        task(follower::NAME, round, with(&firewall, follower::run)).after(APISERVER),
        task(probe::NAME, round, with(&firewall, probe::run))
            .after(dns::NAME)
            .after(kube_proxy::NAME),
        task("node-versions", round, report_versions)
            .after(probe::NAME)
            .unlisted(),
        // A program that finds no apiserver backs off for seconds, so it is quicker to start it later.
        task(APISERVER, round, controller::await_apiserver).unlisted(),
        server(
            containerd::NAME,
            round,
            containerd::start,
            scratch::containerd_keeps_failing,
        )
        .after(NETWORK),
        task(images::NAME, round, images::run).after(containerd::NAME),
        server(
            kubelet::NAME,
            round,
            kubelet::start,
            scratch::kubelet_keeps_failing,
        )
        .after(space::NAME)
        .after(containerd::NAME)
        .after(images::NAME)
        .after(APISERVER),
        server(kube_proxy::NAME, round, kube_proxy::start, no_scratch).after(kubelet::NAME),
        server(dns::NAME, round, dns::start, no_scratch)
            .after(NETWORK)
            .after(APISERVER),
        task(volumes::NAME, round, volumes::run).after(APISERVER),
        task(shields::NAME, round, shields::run).after(APISERVER),
    ];
    let config = round.config();
    if config.node.load_balancer.enabled {
        let service = task(load_balancer::NAME, round, load_balancer::run);
        services.push(service.after(NETWORK).after(APISERVER));
    } else {
        round.report(load_balancer::NAME, &[]);
    }
    if let Some(apiserver) = Network::of(config).relayed_apiserver() {
        let gateway = SocketAddr::from((config.node.gateway(), apiserver.port()));
        let relay = move |_, ready| network::relay(gateway, apiserver, ready);
        services.push(task("node-relay", round, relay).after(NETWORK));
    }
    services
}

fn with<F>(
    firewall: &Firewall,
    run: fn(Firewall, Arc<Round>, Ready) -> F,
) -> impl Fn(Arc<Round>, Ready) -> F + use<F> {
    let firewall = firewall.clone();
    move |round, ready| run(firewall.clone(), round, ready)
}

/// A service that has nothing to clean up.
fn task<F>(
    name: &'static str,
    round: &Arc<Round>,
    run: impl Fn(Arc<Round>, Ready) -> F + Send + 'static,
) -> Service
where
    F: Future<Output = anyhow::Result<Infallible>> + Send + 'static,
{
    let round = round.clone();
    Service::new(name, move |ready, stop| {
        let work = run(round.clone(), ready);
        async move {
            stop.run_until_cancelled(work).await.transpose()?;
            Ok(())
        }
    })
}

/// It comes last, so that it takes no time from the start.
async fn report_versions(round: Arc<Round>, ready: Ready) -> anyhow::Result<Infallible> {
    ready.signal();
    for program in [containerd::NAME, kubelet::NAME, kube_proxy::NAME, dns::NAME] {
        let round = round.clone();
        blocking(move || round.report_version(program)).await;
    }
    std::future::pending().await
}

fn no_scratch(_: &Round) -> anyhow::Result<bool> {
    Ok(false)
}

fn server<F>(
    name: &'static str,
    round: &Arc<Round>,
    start: fn(Arc<Round>) -> F,
    drop_scratch: fn(&Round) -> anyhow::Result<bool>,
) -> Service
where
    F: Future<Output = anyhow::Result<Serving<'static>>> + Send + 'static,
{
    let (round, ladder) = (round.clone(), Ladder::new(drop_scratch));
    Service::new(name, move |ready, stop| {
        let (round, ladder) = (round.clone(), ladder.clone());
        async move {
            let began = Instant::now();
            let outcome = run_server(&ready, &stop, start(round.clone())).await;
            if let Err(error) = &outcome {
                ladder.climb(round, began, error).await;
            }
            outcome
        }
    })
}
