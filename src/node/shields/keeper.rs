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
/// Before `IDLE_PAUSE` is over, all pods are read again only once their memory has moved by this part of what is free.
const NOTABLE_PART: u64 = 32;

/// The last look at every pod. It reads five files for each, which is too much for every `BRISK_PAUSE` while a hundred
/// pods start.
#[derive(Clone, Copy)]
struct Survey {
    at: Instant,
    share: Memory,
}

impl Survey {
    fn still_holds(&self, share: Memory, now: Instant) -> bool {
        let free = share.limit.saturating_sub(share.held);
        now < self.at + IDLE_PAUSE
            && share.limit == self.share.limit
            && share.held.abs_diff(self.share.held) < free / NOTABLE_PART
    }
}

#[derive(Default)]
struct Look {
    /// A pod has no cgroup yet, or had no ceiling.
    is_unsettled: bool,
    /// `None` if only the pods that lack a ceiling were read.
    problems: Option<Vec<Diagnostic>>,
    survey: Option<Survey>,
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
    let mut survey = None;
    loop {
        let pods: Vec<_> = mirror.objects().values().cloned().collect();
        let has_pods = !pods.is_empty();
        let look = blocking(move || look_at(&pods, survey.filter(|_| has_pods))).await;
        survey = look.survey;
        if let Some(problems) = &look.problems {
            round.report(NAME, problems);
        }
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
fn look_at(pods: &[Pod], last: Option<Survey>) -> Look {
    let mut look = Look::default();
    let share = Cgroup::share();
    let (all, now) = (share.memory(), Instant::now());
    let valid = last.filter(|last| all.is_some_and(|all| last.still_holds(all, now)));
    let mut found = Vec::new();
    for pod in pods {
        let cgroup = pod.cgroup(&share);
        let is_within = |limit| pod.has_memory_limit() || all.is_some_and(|all| limit <= all.limit);
        if valid.is_some() && cgroup.limit().is_some_and(is_within) {
            continue;
        }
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
        found.extend(problems.into_iter().map(|problem| Diagnostic {
            object: Some(pod.id().to_string()),
            ..problem
        }));
    }
    look.problems = valid.is_none().then_some(found);
    look.survey = valid.or(all.map(|share| Survey { at: now, share }));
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_pod_is_read_again_after_a_pause_and_as_soon_as_memory_moves() {
        let share = |held: u64| Memory {
            held: held << 20,
            limit: 800 << 20,
        };
        for (before, after, millis, holds) in [
            (100, 110, 100, true),
            (100, 110, 2000, false),
            (100, 150, 100, false),
            (150, 100, 100, false),
            (700, 710, 100, false),
        ] {
            let survey = Survey {
                at: Instant::now(),
                share: share(before),
            };
            let now = survey.at + Duration::from_millis(millis);
            assert_eq!(
                survey.still_holds(share(after), now),
                holds,
                "{before} to {after}"
            );
        }
    }
}
