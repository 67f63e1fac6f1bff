//! Watches the free room, and makes room when the disk is short.

use std::convert::Infallible;
use std::fs;
use std::sync::Arc;
use std::time::{Duration, Instant};

use indicatif::BinaryBytes;

use super::ballast::Ballast;
use super::gate::{Gate, Stopped};
use super::logs;
use super::usage::{Survey, Usage};
use crate::diagnostic::Diagnostic;
use crate::disk::{RESERVE, Space, children};
use crate::node::containers::{self, Container};
use crate::node::mounts;
use crate::node::paths::DataDir;
use crate::node::round::Round;
use crate::node::volumes::Ledger;
use crate::panics::blocking;
use crate::supervise::Ready;

pub const NAME: &str = "node-disk";
const STOPPED_NOTICE: &str = "node-disk-stopped";
/// The next look comes before a writer of this many bytes a second could have reached the reserve.
const FASTEST_WRITER: f64 = 1e9;
const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// On a short disk, each loss of this much calls for a new survey.
const SHORT_STEP: u64 = 4 << 20;
/// The status has the use of each volume, so after this long even a small change calls for a new survey.
const SURVEY_LIFE: Duration = Duration::from_secs(900);
/// The ballast waits until nothing has taken room for this long, or it would only feed the writer.
const CALM: Duration = Duration::from_secs(1);
/// A stopped pod may start again once this much more is free.
const RELIEF: u64 = 64 << 20;

pub fn is_low(room: Space) -> bool {
    room.free < (room.size / 5).clamp(2 * RESERVE, 4 << 30)
}

pub async fn run(round: Arc<Round>, ready: Ready) -> anyhow::Result<Infallible> {
    let mut keeper = blocking(move || Keeper::open(round)).await?;
    ready.signal();
    loop {
        let pause;
        (pause, keeper) = blocking(move || keeper.look().map(|pause| (pause, keeper))).await?;
        tokio::time::sleep(pause).await;
    }
}

/// Its methods block.
struct Keeper {
    round: Arc<Round>,
    data_dir: DataDir,
    ballast: Ballast,
    gate: Gate,
    /// The latest one, and when it was taken.
    survey: Option<(Survey, Instant)>,
}

impl Keeper {
    fn open(round: Arc<Round>) -> anyhow::Result<Self> {
        let data_dir = round.data_dir();
        let gate = Gate::open(&data_dir)?;
        gate.enforce()?;
        Ok(Self {
            ballast: Ballast::new(&data_dir),
            gate,
            survey: None,
            data_dir,
            round,
        })
    }

    /// Gives the time until the next look.
    fn look(&mut self) -> anyhow::Result<Duration> {
        let room = self.room()?;
        if self.is_survey_due(room) || self.are_volumes_outdated(room) {
            self.take_stock(room)?;
        }
        let room = self.room()?;
        let is_calm = self
            .survey
            .as_ref()
            .is_some_and(|(_, at)| at.elapsed() >= CALM);
        // A file system that cannot hold room back has no ballast, and all else works without it.
        let _ = match room.free < RESERVE {
            true if is_calm && !self.is_survey_due(room) => self.ballast.give_way(room),
            true => Ok(()),
            false => self.ballast.grow(room),
        };
        self.let_pods_start(room)?;
        self.gate.save();
        self.report_stopped();
        let headroom = room.free.saturating_sub(RESERVE) as f64 / FASTEST_WRITER;
        Ok(Duration::from_secs_f64(headroom).clamp(SHORTEST_PAUSE, LONGEST_PAUSE))
    }

    fn room(&self) -> std::io::Result<Space> {
        Space::of(self.data_dir.root())
    }

    fn with_ballast(&self, room: Space) -> u64 {
        room.free.saturating_add(self.ballast.size())
    }

    fn is_survey_due(&self, room: Space) -> bool {
        let step = match room.free < RESERVE {
            true => SHORT_STEP,
            false => room.free / 8,
        };
        let has_changed =
            |(last, _): &(Survey, _)| last.room.abs_diff(self.with_ballast(room)) >= step;
        self.survey.as_ref().is_none_or(has_changed)
    }

    fn are_volumes_outdated(&self, room: Space) -> bool {
        self.survey.as_ref().is_some_and(|(last, at)| {
            let has_changed = last.room.abs_diff(self.with_ballast(room)) >= SHORT_STEP;
            let has_other_claims = |ledger: Ledger| {
                let surveyed = last.volumes().into_iter().map(|it| (it.claim, it.size));
                let claims = ledger.claims().iter();
                !surveyed.eq(claims.map(|(claim, it)| (claim.clone(), it.size)))
            };
            (has_changed && at.elapsed() >= SURVEY_LIFE)
                || Ledger::read(&self.data_dir).is_ok_and(has_other_claims)
        })
    }

    fn take_stock(&mut self, room: Space) -> anyhow::Result<()> {
        if room.free < RESERVE {
            let freed = logs::empty_large(self.data_dir.root());
            if freed > 0 {
                let freed = BinaryBytes(freed);
                tracing::warn!("the disk is short, so {freed} of pods' logs were deleted");
            }
        }
        let containers = containers::list(self.round.programs())?;
        let room = self.room()?;
        let (programs, free) = (self.round.programs(), self.with_ballast(room));
        let survey = Survey::take(&self.data_dir, programs, &containers, free)?;
        let earlier = self.survey.take().map(|(earlier, _)| earlier);
        // A fast writer may have reached the reserve during the survey.
        if let Some(earlier) = earlier.filter(|_| self.room().is_ok_and(|now| now.free < RESERVE)) {
            self.stop_filler(&survey, &earlier, &containers)?;
        }
        self.report_room(room, &survey);
        self.round.report_volumes(survey.volumes());
        self.survey = Some((survey, Instant::now()));
        Ok(())
    }

    fn stop_filler(
        &mut self,
        survey: &Survey,
        earlier: &Survey,
        containers: &[Container],
    ) -> anyhow::Result<()> {
        let Some(filler) = survey.filler(earlier) else {
            return Ok(());
        };
        let Usage {
            writers, ephemeral, ..
        } = filler.1;
        // Without its sandbox a pod starts afresh, so its init containers fill its `emptyDir` volumes again.
        let must_end = |it: &&Container| {
            writers.contains_key(it.pod_uid())
                && (it.is_running_workload() || !ephemeral.is_empty())
        };
        // A grace period would let it write on. The kubelet is slower to start it again than the gate is to close.
        for container in containers.iter().filter(must_end) {
            container.signal(self.round.programs(), "KILL");
        }
        if !ephemeral.is_empty() {
            tracing::warn!("{filler}, and fills the disk; it starts again without that");
            for path in ephemeral.iter().flat_map(children) {
                // What stays, as below a mount, goes with the pod.
                if fs::remove_file(&path).is_err() {
                    let _ = mounts::remove_folder(&path);
                }
            }
            return Ok(());
        }
        for (uid, pod) in writers {
            let stopped = Stopped {
                pod: pod.clone(),
                cause: filler.to_string(),
                room: self.with_ballast(self.room()?),
            };
            self.gate.stopped.insert(uid.clone(), stopped);
        }
        self.gate.enforce()
    }

    fn let_pods_start(&mut self, room: Space) -> anyhow::Result<()> {
        let (room, before) = (self.with_ballast(room), self.gate.stopped.len());
        self.gate.stopped.retain(|uid, stopped| {
            let is_relieved = room >= stopped.room.saturating_add(RELIEF);
            if is_relieved {
                tracing::info!("there is room again, so the pod {} may start", stopped.pod);
            }
            !is_relieved && self.data_dir.kubelet_pod(uid).exists()
        });
        if self.gate.stopped.len() < before {
            self.gate.enforce()?;
        }
        Ok(())
    }

    fn report_room(&self, room: Space, survey: &Survey) {
        let problem = is_low(room).then(|| {
            let (free, size) = (BinaryBytes(room.free), BinaryBytes(room.size));
            let largest = survey.largest().map(|it| format!("; {it}"));
            let largest = largest.unwrap_or_default();
            Diagnostic::new(format!(
                "the disk is nearly full, with {free} of {size} left{largest}"
            ))
            .in_file(self.data_dir.root())
            .with_remedy("make room, or the pod that fills it will be stopped")
        });
        self.round.report(NAME, problem.as_slice());
    }

    fn report_stopped(&self) {
        let problem = |Stopped { pod, cause, .. }: &Stopped| {
            Diagnostic {
            object: Some(format!("Pod/{pod}")),
            ..Diagnostic::new(format!("it was stopped, since it filled the disk: {cause}"))
                .with_remedy("make room, as with a Job that deletes files there; or change or remove its workload")
        }
        };
        let problems: Vec<_> = self.gate.stopped.values().map(problem).collect();
        self.round.report(STOPPED_NOTICE, &problems);
    }
}
