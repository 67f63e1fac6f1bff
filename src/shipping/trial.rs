//! Judges a layer that has been put in force.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use super::notes::{Retry, Trial};
use crate::config::{Config, SourceKind};
use crate::sources::probe;
use crate::status::{
    Baseline, Board, BoxChange, Handle, Posted, Reply, Request, ServiceState, StackState, Status,
    TRIAL_LIMIT,
};
use crate::transfer::Failure;

/// The key of the notice that tells how a source's config fares.
pub const NOTICE: &str = "shipped-config";
const TIME_TO_CLEAR: Duration = Duration::from_secs(10);
const BETWEEN_TRIES: Duration = Duration::from_secs(1);
/// A box that does not run by then will not, and a new config may be its cure.
const TIME_TO_BOOT: Duration = Duration::from_secs(120);

pub enum Verdict {
    Passed,
    /// The fault may be the link's.
    CutOff(Failure),
    Failed(String, Retry),
}

/// What there is to lose. Right after a start or an undoing that would be nothing, so this waits for the box to come up. A new box
/// has no stacks yet to wait for.
pub async fn prepare(
    reconciler: &Handle,
    board: &Board,
    config: &Config,
    disturbed: Instant,
    is_first: bool,
) -> Trial {
    loop {
        let status = status(reconciler).await;
        let mut services = status.services.iter().filter(|it| it.name != "reconciler");
        let has_node = status.services.iter().any(|it| it.name == "kubelet");
        let is_up = services.all(|it| it.state == ServiceState::Ready)
            && status.apiserver.reachable
            && has_node == config.node.enabled
            && (is_first || status.running || has_come_to_rest(&status));
        if (is_up || disturbed.elapsed() > TIME_TO_BOOT) && board.begin_trial(BoxChange::Config) {
            return Trial {
                baseline: Baseline::of(&status),
                inputs: status.inputs,
                awaits_root: has_node,
                ..Trial::default()
            };
        }
        sleep(Duration::from_millis(200)).await;
    }
}

fn has_come_to_rest(status: &Status) -> bool {
    let mut states = status.stacks.iter().map(|stack| stack.state);
    !status.stacks.is_empty()
        && !states.any(|it| matches!(it, StackState::Progressing | StackState::Waiting))
}

pub struct Judge<'a> {
    pub trial: &'a Trial,
    pub step: u64,
    pub source: &'a str,
    /// With the layer, and without it.
    pub configs: [Arc<Config>; 2],
    pub board: &'a Board,
    pub reconciler: &'a Handle,
}

impl Judge<'_> {
    pub async fn verdict(&self) -> Verdict {
        if let Err(failure) = self.can_fetch().await {
            return Verdict::CutOff(failure);
        }
        if let Err(verdict) = self.root_takes_it().await {
            return verdict;
        }
        let Err(regression) = self.trial.baseline.judge(self.reconciler).await else {
            return self.is_taken_by_all().await;
        };
        let inputs = status(self.reconciler).await.inputs;
        let retry = match regression.stack.is_some() && inputs != self.trial.inputs {
            true => Retry::WithNextRevision,
            false => Retry::Never,
        };
        Verdict::Failed(regression.message, retry)
    }

    /// A server that does not start with its new settings goes on with the last ones, and only a notice tells.
    async fn is_taken_by_all(&self) -> Verdict {
        let deadline = Instant::now() + TIME_TO_CLEAR;
        loop {
            let mut blockers = blockers(self.board).into_iter();
            match blockers.find(|(key, _)| !self.trial.blocked.contains(key)) {
                None => return Verdict::Passed,
                Some((_, cause)) if Instant::now() >= deadline => {
                    return Verdict::Failed(cause, Retry::Never);
                }
                Some(_) => sleep(BETWEEN_TRIES).await,
            }
        }
    }

    async fn can_fetch(&self) -> Result<(), Failure> {
        // A fetch takes an absent stick for one that is not plugged in.
        let [stick, earlier] =
            self.configs
                .each_ref()
                .map(|config| match config.source(self.source)?.kind()? {
                    SourceKind::Bundle(bundle) => bundle.path.clone(),
                    _ => None,
                });
        if let Some(stick) = stick.filter(|it| Some(it) != earlier.as_ref() && !it.is_file()) {
            let stick = stick.display();
            return Err(Failure::refused(format!("there is no bundle at {stick}")));
        }
        probe::fetch_patiently(&self.configs[0], self.source).await
    }

    async fn root_takes_it(&self) -> Result<(), Verdict> {
        if !self.trial.awaits_root {
            return Ok(());
        }
        let answer = |posted: &Posted| {
            let answer = posted.node.shipped_config.clone();
            answer.filter(|it| it.step == self.step)
        };
        let mut posted = self.board.subscribe();
        let answered = timeout(TRIAL_LIMIT, posted.wait_for(|it| answer(it).is_some())).await;
        let cause = match answered.ok().and_then(|posted| answer(&*posted.ok()?)) {
            Some(answer) => match answer.refusal {
                Some(refusal) => format!("the node refuses it: {refusal}"),
                None => return Ok(()),
            },
            None => "the node has not taken it".into(),
        };
        Err(Verdict::Failed(cause, Retry::WithNextRevision))
    }
}

/// The messages of the services' notices that keep the box from converging, by key. Those of the config itself are left out.
pub fn blockers(board: &Board) -> BTreeMap<String, String> {
    let notices = board.subscribe().borrow().notices.clone().into_iter();
    let blocking = notices.filter(|(key, it)| it.blocking && ![NOTICE, "config"].contains(key));
    blocking
        .map(|(key, it)| (key.into(), it.diagnostic.message))
        .collect()
}

async fn status(reconciler: &Handle) -> Status {
    match timeout(TIME_TO_BOOT, reconciler.ask(Request::Status)).await {
        Ok(Reply::Status(status)) => *status,
        _ => Status::default(),
    }
}
