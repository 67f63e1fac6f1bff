//! Starts an attempt for each order whose image is missing, and tells the daemon how each order stands.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use tokio::sync::{Notify, watch};

use super::attempt::{Attempt, Parts};
use super::downloads::Downloads;
use super::meter::Meter;
use crate::disk::{RESERVE, Space};
use crate::node::images::ctr::Images;
use crate::node::images::stock::Stock;
use crate::node::round::Round;
use crate::object::{Checksum, ImageName};
use crate::panics::{self, blocking};
use crate::status::{ImageOrder, ImageOrders, ImageState, ImageStates, PullPolicy};
use crate::timing::sleep_until;
use crate::transfer::{Cancellation, Failure, FailureKind, Pace};

/// So that a small fix need not wait for a large image.
const ATTEMPTS_AT_ONCE: usize = 3;
const LOOK_EVERY: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);
/// How long downloads stay with no pull at all. The daemon may still be rendering, or the next commit may want them.
const KEEP_UNWANTED: Duration = Duration::from_secs(3600);

pub async fn run(round: Arc<Round>, stock: Arc<Stock>) -> anyhow::Result<Infallible> {
    let (mut posted, mut images) = (round.board().subscribe(), stock.images.subscribe());
    let (answers, ended) = (Answers(round.clone()), Arc::new(Notify::new()));
    let mut puller = Puller {
        downloads: Downloads::new(&round.data_dir()),
        pulls: BTreeMap::new(),
        retries: 0,
        last_pull: Instant::now(),
        ended: ended.clone(),
        round,
        stock,
    };
    loop {
        let seen = posted.borrow_and_update().image_orders.clone();
        let present = images.borrow_and_update().clone();
        let mut next_look = None;
        if let Some(present) = present {
            let orders = seen.clone();
            let states;
            (puller, states, next_look) = blocking(move || {
                let states = puller.step(&orders.unwrap_or_default(), &present);
                let next_look = puller.is_busy().then(|| Instant::now() + LOOK_EVERY);
                (puller, states, next_look)
            })
            .await;
            answers.post(Some(states));
        }
        tokio::select! {
            _ = posted.wait_for(|now| now.image_orders != seen) => {}
            _ = images.changed() => {}
            () = ended.notified() => {}
            () = sleep_until(next_look) => {}
        }
    }
}

/// Withdraws the answers when the service ends.
struct Answers(Arc<Round>);

impl Answers {
    fn post(&self, states: Option<ImageStates>) {
        let board = self.0.board();
        board.edit(|posted| posted.node.images = states.map(Arc::new));
    }
}

impl Drop for Answers {
    fn drop(&mut self) {
        self.post(None);
    }
}

/// Its methods block.
struct Puller {
    round: Arc<Round>,
    stock: Arc<Stock>,
    downloads: Downloads,
    pulls: BTreeMap<Checksum, Pull>,
    retries: u64,
    /// When an image was last missing.
    last_pull: Instant,
    /// Rung at the end of each attempt.
    ended: Arc<Notify>,
}

/// Dropping it stops its attempt.
struct Pull {
    outcome: Option<mpsc::Receiver<Result<(), Vec<Failure>>>>,
    cancellation: Cancellation,
    parts: watch::Sender<Option<Arc<Parts>>>,
    /// Why the last attempt failed, and how much had arrived by then.
    failures: Vec<Failure>,
    arrived_before: u64,
    next_try: Instant,
    pace: Pace,
    meter: Meter,
    /// The registry has no newer image than the box, or cannot say.
    is_current: bool,
}

impl Drop for Pull {
    fn drop(&mut self) {
        self.cancellation.cancel();
    }
}

impl Puller {
    fn is_busy(&self) -> bool {
        self.pulls.values().any(|pull| !pull.is_current) || !self.downloads.is_empty()
    }

    fn step(&mut self, orders: &ImageOrders, present: &Images) -> ImageStates {
        self.pulls.retain(|id, _| orders.orders.contains_key(id));
        if std::mem::replace(&mut self.retries, orders.retries) != orders.retries {
            for pull in self.pulls.values_mut() {
                pull.next_try = Instant::now();
            }
        }
        for pull in self.pulls.values_mut() {
            pull.take_outcome(&self.downloads);
        }
        let state = |(id, order): (&Checksum, _)| (*id, self.follow(*id, order, present));
        let states = orders.orders.iter().map(state).collect();
        self.sweep();
        states
    }

    fn follow(&mut self, id: Checksum, order: &ImageOrder, present: &Images) -> ImageState {
        let Some(name) = ImageName::parse(&order.image) else {
            return ImageState::Refused {
                cause: "that is no name of an image".into(),
                is_denied: false,
            };
        };
        // A pod may name an image by its id.
        let is_present = [&name.to_string(), &order.image].map(|it| present.contains_key(it));
        let is_present = is_present.contains(&true);
        match (order.policy, is_present) {
            (PullPolicy::Always, _) | (PullPolicy::IfNotPresent, false) => {}
            (PullPolicy::Never, false) => return ImageState::Absent,
            (_, true) => {
                self.pulls.remove(&id);
                return ImageState::There;
            }
        }
        let running = self.pulls.values().filter(|it| it.outcome.is_some());
        let has_place = running.count() < ATTEMPTS_AT_ONCE;
        let pull = self.pulls.entry(id);
        let pull = pull.or_insert_with(|| Pull::new(Pace::new(self.round.config(), LONGEST_PAUSE)));
        pull.is_current |= !pull.failures.is_empty() && pull.parts.borrow().is_none();
        pull.is_current &= is_present;
        if pull.is_current {
            return ImageState::There;
        }
        if pull.outcome.is_none() && has_place && pull.next_try <= Instant::now() {
            let attempt = Attempt {
                round: self.round.clone(),
                stock: self.stock.clone(),
                name,
                order: order.clone(),
                cancellation: pull.cancellation.clone(),
                parts: pull.parts.clone(),
            };
            pull.start(attempt, self.ended.clone());
        }
        pull.state(&self.downloads)
    }

    /// Downloads that no pull wants go in the end, and at once for room.
    fn sweep(&mut self) {
        let mut failures = self.pulls.values().flat_map(|pull| &pull.failures);
        let lacks_room = failures.any(Failure::lacks_room);
        self.stock.set_lacks_room(lacks_room);
        if self.pulls.values().any(|pull| !pull.is_current) {
            self.last_pull = Instant::now();
        }
        let is_full = Space::of(&self.round.data_dir().containerd());
        let is_full = is_full.is_ok_and(|room| room.free < RESERVE);
        if lacks_room || is_full || self.last_pull.elapsed() > KEEP_UNWANTED {
            let parts = self.pulls.values().filter_map(Pull::parts);
            let wanted = parts.flat_map(|parts| parts.all.clone());
            self.downloads.keep_only(&wanted.collect());
        }
    }
}

impl Pull {
    fn new(pace: Pace) -> Self {
        Self {
            outcome: None,
            cancellation: Cancellation::default(),
            parts: watch::Sender::new(None),
            failures: Vec::new(),
            arrived_before: 0,
            next_try: Instant::now(),
            pace,
            meter: Meter::default(),
            is_current: false,
        }
    }

    fn parts(&self) -> Option<Arc<Parts>> {
        self.parts.borrow().clone()
    }

    fn arrived(&self, downloads: &Downloads) -> u64 {
        let parts = self.parts().unwrap_or_default();
        parts.lacking.iter().map(|it| downloads.arrived(it)).sum()
    }

    fn start(&mut self, attempt: Attempt, ended: Arc<Notify>) {
        let (sender, outcome) = mpsc::channel();
        self.outcome = Some(outcome);
        // If it does not start, its sender is dropped.
        let _ = std::thread::Builder::new()
            .name("pull".into())
            .spawn(move || {
                if let Ok(outcome) = panics::catch(|| attempt.run()) {
                    let _ = sender.send(outcome);
                }
                ended.notify_one();
            });
    }

    fn take_outcome(&mut self, downloads: &Downloads) {
        self.failures = match self.outcome.as_ref().map(mpsc::Receiver::try_recv) {
            None | Some(Err(mpsc::TryRecvError::Empty)) => return,
            Some(Ok(outcome)) => outcome.err().unwrap_or_default(),
            Some(Err(_)) => vec![Failure::transient("its thread has failed")],
        };
        self.outcome = None;
        self.is_current = self.failures.is_empty();
        let arrived = self.arrived(downloads);
        if std::mem::replace(&mut self.arrived_before, arrived) < arrived {
            // A link that brings something is worth another try soon.
            self.pace.after(None);
        }
        let pause = match self.failures.last() {
            None => LOOK_EVERY,
            // The keeper is making room.
            Some(failure) if failure.lacks_room() => {
                self.pace.after(Some(&failure.clone().may_pass()))
            }
            failure => self.pace.after(failure),
        };
        self.next_try = Instant::now() + pause;
    }

    fn state(&mut self, downloads: &Downloads) -> ImageState {
        let arrived = self.arrived(downloads);
        let causes = Vec::from_iter(self.failures.iter().map(Failure::to_string));
        let cause =
            (!causes.is_empty() && arrived <= self.arrived_before).then(|| causes.join("; "));
        let is_denial = |failure: &Failure| failure.kind() == FailureKind::Unauthorized;
        let is_final = |failure: &Failure| match failure.kind() {
            FailureKind::Unauthorized | FailureKind::NotFound => true,
            FailureKind::NoRoom => false,
            _ => failure.is_refusal(),
        };
        match cause {
            Some(cause) if self.failures.iter().all(is_final) => ImageState::Refused {
                cause,
                is_denied: self.failures.iter().any(is_denial),
            },
            obstacle => ImageState::Coming {
                progress: self.parts().map(|parts| {
                    let sizes = parts.lacking.iter().map(|blob| blob.size);
                    let total = sizes.fold(0, u64::saturating_add);
                    self.meter.read(arrived, total, Instant::now())
                }),
                obstacle,
            },
        }
    }
}
