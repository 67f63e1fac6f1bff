//! Keeps each pod's ceiling up to date, and names the pods that have reached a limit which they did not ask for.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use indicatif::BinaryBytes;
use tokio::time::{Instant, sleep};

use super::ceiling::{Memory, ceiling};
use super::cgroup::Cgroup;
use super::pods::Pod;
use crate::client::{Connection, Mirror, Mirrored, Query};
use crate::diagnostic::Diagnostic;
use crate::node::controller::keep_working;
use crate::node::round::Round;
use crate::panics::blocking;
use crate::supervise::Ready;

pub const NAME: &str = "node-shields";
/// A pod's sandbox takes longer than this to start, so the ceiling is there before the first container.
const BRISK_PAUSE: Duration = Duration::from_millis(100);
const IDLE_PAUSE: Duration = Duration::from_secs(2);
/// How long the pause stays brisk after a pod lacked its ceiling. systemd may wipe that as the first containers start.
const BRISK_SPAN: Duration = Duration::from_secs(10);

#[derive(Default)]
struct Look {
    /// A pod has no cgroup yet, or had no ceiling.
    is_unsettled: bool,
    problems: Vec<Diagnostic>,
}

pub async fn run(round: Arc<Round>, ready: Ready) -> anyhow::Result<Infallible> {
    keep_working(&round, NAME, ready, |connection| follow(&round, connection)).await
}

async fn follow(round: &Round, connection: Connection) -> anyhow::Result<Infallible> {
    let node = round.config().node.node_name();
    let active = format!("spec.nodeName={node},status.phase!=Succeeded,status.phase!=Failed");
    let mut mirror = Mirror::<Pod>::new(connection, Query::all("/api/v1/pods").with_fields(active));
    mirror.changed().await?;
    let mut brisk_until = Instant::now();
    loop {
        let pods: Vec<_> = mirror.objects().values().cloned().collect();
        let has_pods = !pods.is_empty();
        let look = blocking(move || look_at(&pods)).await;
        round.report(NAME, &look.problems);
        if look.is_unsettled {
            brisk_until = Instant::now() + BRISK_SPAN;
        }
        let pause = if Instant::now() < brisk_until {
            BRISK_PAUSE
        } else {
            IDLE_PAUSE
        };
        tokio::select! {
            changed = mirror.changed() => drop(changed?),
            () = sleep(pause), if has_pods => {}
        }
    }
}

/// Blocks.
fn look_at(pods: &[Pod]) -> Look {
    let mut look = Look::default();
    let share = Cgroup::share();
    let all = share.memory();
    for pod in pods {
        let cgroup = pod.cgroup(&share);
        let Some((all, own)) = all.zip(cgroup.memory()) else {
            look.is_unsettled = true;
            continue;
        };
        let mut problems = Vec::from_iter(cgroup.processes().and_then(too_many_processes));
        if !pod.has_memory_limit() {
            let limit = ceiling(all, own, pod.declared_memory());
            if limit != own.limit {
                look.is_unsettled |= own.limit > all.limit;
                // The pod may have ended, or grown past it, since it was read. The next look tries again.
                let _ = cgroup.limit_memory(limit);
            }
            problems.extend(too_much_memory(Memory { limit, ..own }));
        }
        look.problems
            .extend(problems.into_iter().map(|problem| Diagnostic {
                object: Some(pod.id().to_string()),
                ..problem
            }));
    }
    look
}

fn is_nearly(amount: u64, limit: u64) -> bool {
    amount >= limit - limit / 20
}

fn too_many_processes((count, limit): (u64, u64)) -> Option<Diagnostic> {
    is_nearly(count, limit).then(|| {
        Diagnostic::new(format!(
            "it has about as many processes and threads as one pod may have, which is {limit}"
        ))
        .with_remedy(
            "look for a leak; or raise the limit with `--pod-max-pids` in node.extraArgs.kubelet",
        )
    })
}

fn too_much_memory(memory: Memory) -> Option<Diagnostic> {
    is_nearly(memory.held, memory.limit).then(|| {
        let limit = BinaryBytes(memory.limit);
        Diagnostic::new(format!("it has no memory limit, and holds about all that the other pods can spare, which is {limit}"))
            .with_remedy("look for a leak or a full emptyDir in memory; or give it the request or limit that it needs")
    })
}
