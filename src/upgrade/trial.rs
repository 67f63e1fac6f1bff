//! The stages of one step, from its rehearsal to its verdict.

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use tokio::time::{sleep, timeout};

use super::journal::{Failure, Journal, Stage, Step, Trial, digests};
use super::order::Answer;
use super::{is_recent, rehearsal};
use crate::config::Config;
use crate::control_plane::way_back;
use crate::disk::Layout;
use crate::object::Checksum;
use crate::panics::blocking;
use crate::programs::{Family, Tool, Version, outcome};
use crate::sources::probe;
use crate::status::{
    Baseline, Board, Handle, Regression, StackState, Status, TRIAL_LIMIT, Timestamp, UpgradeState,
    UpgradeStatus,
};
use crate::supervise::flag_value;

/// With less memory free, a second control plane would cost the pods theirs.
const MEMORY_FOR_TWO: u64 = 1 << 30;
/// The first whose three servers can all emulate.
const FIRST_TO_EMULATE: Version = Version(1, 32, 0);

/// Why a stage has failed.
pub struct Setback {
    regression: Regression,
    /// The link, the power or the node's process may be to blame, and not the programs.
    is_in_doubt: bool,
}

impl Setback {
    pub fn in_doubt(cause: String) -> Self {
        Self {
            regression: Regression::of_box(cause),
            is_in_doubt: true,
        }
    }
}

impl From<Regression> for Setback {
    fn from(regression: Regression) -> Self {
        Self {
            regression,
            is_in_doubt: false,
        }
    }
}

impl Trial {
    pub fn of(step: Step, earlier: Option<Failure>, config: &Config, status: &Status) -> Self {
        let fetched = status.sources.iter().filter(|it| it.error.is_none());
        let ready = status
            .stacks
            .iter()
            .filter(|it| it.state == StackState::Ready);
        let extra = &config.control_plane.extra_args;
        // A server that emulates refuses alpha features.
        let sets_features = [
            &extra.apiserver,
            &extra.controller_manager,
            &extra.scheduler,
        ]
        .iter()
        .any(|flags| {
            ["feature-gates", "runtime-config", "emulated-version"]
                .iter()
                .any(|it| flag_value(flags, it).is_some())
        });
        Self {
            stage: if step.family.writes_data() && !step.is_rescue() {
                Stage::Rehearsal
            } else {
                Stage::Daemon
            },
            emulates: step.family == Family::Kubernetes
                && step.changes_data()
                && step.to >= FIRST_TO_EMULATE
                && !sets_features,
            baseline: Baseline::of(status),
            stacks: ready.map(|it| (it.name.to_string(), it.revision)).collect(),
            starts: 0,
            is_repeat: earlier.is_some_and(|it| it.tried == tried(&step, config)),
            fetched: fetched.map(|it| it.name.clone()).collect(),
            was_configured: is_configured(config),
            step,
        }
    }

    fn concerns_node(&self, config: &Config) -> bool {
        let mut tools = self
            .step
            .programs
            .keys()
            .filter_map(|name| Tool::named(name));
        config.node.enabled && tools.any(Tool::is_for_root)
    }

    fn next_stage(&self, config: &Config) -> Option<Stage> {
        let stages = [
            (Stage::Daemon, true),
            (Stage::Node, self.concerns_node(config)),
            (Stage::Unemulated, self.emulates),
        ];
        let mut later = stages
            .into_iter()
            .filter(|(stage, is_due)| *is_due && *stage > self.stage);
        later.next().map(|(stage, _)| stage)
    }

    /// A program that was passed over for an older copy would pass any trial.
    fn require_versions(&self, config: &Config, status: &Status) -> Result<(), Regression> {
        for (name, program) in &self.step.programs {
            let is_due = |tool: Tool| {
                tool.serves(config) && (!tool.is_for_root() || self.stage > Stage::Daemon)
            };
            let running = status
                .versions
                .get(name)
                .filter(|_| Tool::named(name).is_some_and(is_due));
            if let Some(running) = running.filter(|it| **it != program.version.to_string()) {
                return Err(Regression::of_box(format!(
                    "{name} {running} runs in its place"
                )));
            }
        }
        Ok(())
    }

    /// A release that cannot follow the sources could never be replaced.
    async fn require_sources(&self, config: &Arc<Config>) -> Result<(), Setback> {
        if self.was_configured && !is_configured(config) {
            return Err(Regression::of_box("the config from the sources does not fit it").into());
        }
        for source in self.fetched.iter().filter(|it| config.source(it).is_some()) {
            if let Err(failure) = probe::fetch_patiently(config, source).await {
                let cause = format!("the source {source} cannot be fetched: {failure}");
                return Err(Setback::in_doubt(cause));
            }
        }
        Ok(())
    }
}

fn is_configured(config: &Config) -> bool {
    config.shipped.checksum != Checksum::default()
}

impl Failure {
    pub fn of(trial: &Trial, config: &Config, setback: Setback, status: Option<&Status>) -> Self {
        let regression = setback.regression;
        Self {
            state: match trial.stage {
                Stage::Rehearsal => UpgradeState::Refused,
                _ => UpgradeState::RolledBack,
            },
            tried: tried(&trial.step, config),
            stack_revision: status.and_then(|status| revision_of(&regression, status)),
            inputs: status.map(|status| status.inputs),
            first_with: trial.step.proof().filter(|_| !trial.is_repeat),
            in_doubt_since: setback.is_in_doubt.then(Timestamp::now),
            regression,
        }
    }

    /// A chart is rendered anew for each version of Kubernetes, so a new revision alone is no change.
    pub fn stands(&self, step: &Step, config: &Config, status: &Status) -> bool {
        let has_new_stack = self.regression.stack.is_some()
            && self.inputs != Some(status.inputs)
            && self.stack_revision != revision_of(&self.regression, status);
        let is_second_try_due = self.first_with.is_some()
            && (self.first_with != step.proof()
                || self.in_doubt_since.is_some_and(|time| !is_recent(time)));
        self.tried == tried(step, config) && !has_new_stack && !is_second_try_due
    }
}

fn tried(step: &Step, config: &Config) -> Checksum {
    let flags = (&config.control_plane.extra_args, &config.node.extra_args);
    let settings = (flags, &config.components.apiserver_config);
    Checksum::of(json!((digests(&step.programs), settings)).to_string())
}

fn revision_of(regression: &Regression, status: &Status) -> Option<u32> {
    let mut stacks = status.stacks.iter();
    let stack = stacks.find(|it| regression.stack.as_deref() == Some(&it.name))?;
    Some(stack.revision)
}

pub fn has_memory_for_two(status: &Status) -> bool {
    status
        .machine
        .memory_free
        .is_some_and(|free| free >= MEMORY_FOR_TWO)
}

/// Plays the present stage to its end, and enters the next in the journal. An error is no verdict.
pub async fn play_stage(
    journal: &mut Journal,
    config: &Arc<Config>,
    reconciler: &Handle,
) -> anyhow::Result<()> {
    let Some(trial) = journal.trial.clone() else {
        return Ok(());
    };
    let verdict = match trial.stage {
        Stage::Rehearsal => {
            let verdict = rehearsal::run(config, journal, &trial).await;
            let config = config.clone();
            blocking(move || rehearsal::clear(&config)).await;
            verdict?.map_err(Setback::from)
        }
        // Only the node runs it.
        Stage::Daemon if trial.step.family == Family::CoreDns => Ok(()),
        _ => judge(journal, &trial, config, reconciler).await,
    };
    match (verdict, trial.next_stage(config)) {
        (Ok(()), Some(stage)) => journal.trial = Some(Trial { stage, ..trial }),
        (Ok(()), None) => journal.commit(),
        (Err(setback), _) => {
            let status = reconciler.status().await;
            journal.fail(Failure::of(&trial, config, setback, status.as_ref()));
        }
    }
    Ok(())
}

async fn judge(
    journal: &Journal,
    trial: &Trial,
    config: &Arc<Config>,
    reconciler: &Handle,
) -> Result<(), Setback> {
    let node_fails = |why: &str| Setback::in_doubt(format!("the node fails: {why}"));
    let order = (trial.stage == Stage::Node).then(|| journal.order().id());
    if let Some(order) = order {
        let answered = timeout(TRIAL_LIMIT, await_answer(order, config, |_| true)).await;
        answered.map_err(|_| node_fails("its process does not answer"))?;
    }
    // The node's launcher may also give up on a release that had answered.
    let refused = await_answer(order.unwrap_or_default(), config, |it| it.refusal.is_some());
    tokio::select! {
        verdict = trial.baseline.judge(reconciler) => verdict?,
        answer = refused, if order.is_some() => return Err(node_fails(&answer.refusal.unwrap_or_default())),
    }
    trial.require_versions(config, &reconciler.status().await.unwrap_or_default())?;
    if trial.step.family == Family::Trueup && trial.stage == Stage::Daemon {
        trial.require_sources(config).await?;
    }
    Ok(())
}

async fn await_answer(
    order: Checksum,
    config: &Arc<Config>,
    counts: impl Fn(&Answer) -> bool,
) -> Answer {
    loop {
        let config = config.clone();
        match blocking(move || Answer::read(&config)).await {
            Some(answer) if answer.order == order && counts(&answer) => return answer,
            _ => sleep(Duration::from_millis(200)).await,
        }
    }
}

/// Call it once the journal says that the step is in force. Blocks.
pub fn forget_way_back(step: &Step, config: &Config) {
    if step.changes_data() {
        way_back::forget(&Layout::new(&config.state_dir));
    }
}

/// Shows the trial that is under way, or how the last has failed. Blocks.
pub fn post(journal: &Journal, config: &Config, board: &Board) {
    let was_trying =
        outcome::posted(board).is_some_and(|it| it.outstanding && it.state == UpgradeState::Trying);
    let (state, reason) = match (&journal.trial, &journal.failure) {
        (Some(trial), _) => {
            let stage = match trial.stage {
                Stage::Rehearsal => " is rehearsed on a copy of the data",
                Stage::Daemon if trial.emulates => " runs, and emulates the version before",
                Stage::Node => " runs on the node",
                Stage::GoingBack => " has failed, and the box goes back",
                Stage::Daemon | Stage::Unemulated => " runs",
            };
            (UpgradeState::Trying, trial.step.name() + stage)
        }
        (None, Some(failure)) if was_trying => (failure.state, failure.regression.message.clone()),
        (None, _) => return,
    };
    if let Some(walk) = journal.walk.clone() {
        let status = UpgradeStatus {
            state,
            from: walk.from,
            to: walk.to,
            reason: Some(reason),
            outstanding: true,
        };
        outcome::post(&config.state_dir, board, status);
    }
}
