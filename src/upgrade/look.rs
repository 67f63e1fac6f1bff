//! One look at what the sources offer, while no trial is under way. Everything here blocks.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use super::journal::{Journal, Step, Walk};
use super::plan::{self, Refusal};
use super::waiting::{self, Steadiness};
use super::{LATER, is_recent};
use crate::config::{Config, Source};
use crate::object::Checksum;
use crate::programs::{Family, Shelf, are_settled, offer_id, outcome};
use crate::sources::bundle::ProgramOffer;
use crate::status::{Board, BoxChange, Status, UpgradeState, UpgradeStatus};

pub struct Look {
    pub journal: Journal,
    pub memory: Memory,
    pub config: Arc<Config>,
    pub board: Board,
    pub shelf: Shelf,
    pub status: Status,
}

/// What one look leaves for the next.
#[derive(Default)]
pub struct Memory {
    steadiness: Steadiness,
    plan: Option<Planned>,
}

/// It is kept for a while, since a program may have taken minutes not to answer.
struct Planned {
    proof: Checksum,
    config: Arc<Config>,
    time: Instant,
    steps: Result<Vec<Step>, Refusal>,
}

pub enum Next {
    Begin(Step),
    /// For something that wakes nobody, such as a window.
    Wait,
    Rest,
}

impl Look {
    /// With `is_let_in`, the present offer needs no window.
    pub fn decide(&mut self, is_let_in: bool) -> anyhow::Result<Next> {
        let config = self.config.clone();
        let sources: Vec<_> = config
            .followed_sources()
            .iter()
            .filter(|it| it.upgrades)
            .collect();
        self.sweep(&sources);
        let mut is_known = true;
        for source in &sources {
            let Some(offer) = ProgramOffer::in_force(&config, source) else {
                is_known = false;
                continue;
            };
            let id = offer_id(&offer.programs, &config);
            if self.shelf.has(ProgramOffer::PROOF, offer.proof) {
                self.journal.renew_proofs(&offer);
            }
            if offer.programs.is_empty() || are_settled(&offer.programs, &config) {
                continue;
            }
            if is_let_in {
                self.journal.let_in = Some(id);
                (self.journal.failure, self.journal.put_off) = (None, None);
            }
            match self.follow(source, &offer, id) {
                Some(next) => return Ok(next),
                None => self.settle(id, &sources)?,
            }
        }
        if let Some(status) = outcome::posted(&self.board).filter(|it| it.outstanding && is_known) {
            self.withdraw(status);
        }
        Ok(if is_known { Next::Rest } else { Next::Wait })
    }

    /// `None` if the box has all of it in force.
    fn follow(&mut self, source: &Source, offer: &ProgramOffer, id: Checksum) -> Option<Next> {
        if !offer.is_complete(&self.config) {
            let error = self
                .board
                .subscribe()
                .borrow()
                .fetch_errors
                .get(&source.name)
                .cloned();
            let reason = error.unwrap_or("its programs are on their way".into());
            let has = |family: &Family| {
                offer
                    .programs
                    .iter()
                    .any(|it| it.name == family.leader().name())
            };
            let names =
                Vec::from_iter(Family::ALL.into_iter().filter(has).map(Family::name)).join(", ");
            self.post(
                UpgradeState::Waiting,
                names.clone(),
                format!("a new {names}"),
                Some(reason),
            );
            return Some(Next::Wait);
        }
        let mut steps = match self.plan(offer) {
            Ok(steps) => steps,
            Err(Refusal { from, to, reason }) => {
                self.post(UpgradeState::Refused, from, to, Some(reason));
                return Some(Next::Rest);
            }
        };
        // The plan goes by the files that run. Those of a step that has passed may be others, as when a script starts
        // the real program, and the same step would then restart the box for ever.
        steps.retain(|step| !self.journal.has_in_force(step));
        let step = steps.first()?;
        self.journal.walk.take_if(|walk| walk.offer != id);
        let (from, to) = plan::describe(&steps);
        let Walk { from, to, .. } = self
            .journal
            .walk
            .get_or_insert(Walk {
                offer: id,
                from,
                to,
            })
            .clone();

        let (config, status) = (&self.config, &self.status);
        // Until the files are read, every stack looks as if it had changed.
        let has_read = !status.stacks.is_empty();
        let failure = self.journal.failure.clone();
        if let Some(failure) = failure.filter(|it| it.stands(step, config, status) || !has_read) {
            self.post(failure.state, from, to, Some(failure.regression.message));
            let depends_on_stack = failure.regression.stack.is_some() || !has_read;
            return Some(if depends_on_stack {
                Next::Wait
            } else {
                Next::Rest
            });
        }
        self.journal.put_off.take_if(|(time, _)| !is_recent(*time));
        let put_off = self.journal.put_off.clone().map(|(_, why)| why);
        let is_let_in = self.journal.let_in == Some(id);
        let steadiness = &mut self.memory.steadiness;
        match put_off.or_else(|| waiting::reason(step, config, status, is_let_in, steadiness)) {
            None if self.board.begin_trial(BoxChange::Programs) => Some(Next::Begin(step.clone())),
            reason => {
                let reason = reason.unwrap_or("a new config is on trial".into());
                self.post(UpgradeState::Waiting, from, to, Some(reason));
                Some(Next::Wait)
            }
        }
    }

    fn plan(&mut self, offer: &ProgramOffer) -> Result<Vec<Step>, Refusal> {
        let config = &self.config;
        let is_stale = |it: &mut Planned| {
            it.proof != offer.proof || it.config != *config || it.time.elapsed() > LATER
        };
        self.memory.plan.take_if(is_stale);
        let planned = self.memory.plan.get_or_insert_with(|| Planned {
            proof: offer.proof,
            config: config.clone(),
            steps: plan::of(offer, config),
            time: Instant::now(),
        });
        planned.steps.clone()
    }

    /// From here on the offer is not looked at, so that it does not undo a later package upgrade.
    fn settle(&mut self, id: Checksum, sources: &[&Source]) -> anyhow::Result<()> {
        if let Some(Walk { from, to, .. }) = self.journal.walk.take_if(|walk| walk.offer == id) {
            self.post(UpgradeState::Done, from, to, None);
        }
        let offered: BTreeSet<_> = self
            .offers(sources)
            .map(|it| offer_id(&it.programs, &self.config))
            .collect();
        let mut settled = &self.shelf.settled() & &offered;
        settled.insert(id);
        self.shelf.set_settled(&settled)?;
        self.sweep(sources);
        Ok(())
    }

    fn withdraw(&self, mut status: UpgradeStatus) {
        if matches!(status.state, UpgradeState::Waiting | UpgradeState::Trying) {
            status.state = UpgradeState::Refused;
            status.reason = Some("no source asks for it any more".into());
        }
        status.outstanding = false;
        outcome::post(&self.config.state_dir, &self.board, status);
    }

    fn offers(&self, sources: &[&Source]) -> impl Iterator<Item = ProgramOffer> {
        let sources = sources.iter();
        sources.filter_map(|it| ProgramOffer::latest(&self.config, it))
    }

    fn sweep(&self, sources: &[&Source]) {
        let mut needed = self.journal.needs();
        for offer in self.offers(sources) {
            needed.insert(offer.proof);
            if !are_settled(&offer.programs, &self.config) {
                needed.extend(offer.programs.iter().map(|program| program.digest));
            }
        }
        self.shelf.keep_only(&needed);
    }

    fn post(&self, state: UpgradeState, from: String, to: String, reason: Option<String>) {
        let status = UpgradeStatus {
            outstanding: state != UpgradeState::Done,
            state,
            from,
            to,
            reason,
        };
        outcome::post(&self.config.state_dir, &self.board, status);
    }
}
