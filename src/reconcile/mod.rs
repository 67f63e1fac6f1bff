//! The loop that joins files, planner, cluster and store.
//!
//! One task owns the planner. Everything else reaches it as a message, and it waits on no network, disk
//! or subprocess.

mod answer;
mod daemon;
mod effects;
mod inputs;
mod journal;
mod keeper;
mod link;
mod once;
mod preview;
mod report;
mod stand_in;
mod task;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub use daemon::Reconciler;
pub use once::apply_once;
pub use preview::{Preview, Previewed, preview};
use tokio::task::JoinSet;

pub use crate::cluster::Effect;
use crate::cluster::{self, Owner};
use crate::config::Config;
use crate::disk::{ReadError, random};
use crate::object::{Checksum, Revision, StackName};
use crate::plan::{
    Action, Baseline, FailureKind, Memory, Now, Options, Outcome, Planner, PruneOptions, Record,
};
use crate::status::Board;
use crate::store::{File, Store};
use crate::timing::sleep_until;

/// With requests under way and no answer for this long, the apiserver is asked whether it is still there.
const STALL: Duration = Duration::from_secs(5);

/// What a finished task hands back.
enum Done {
    Acted(Box<Action>, Outcome),
    Loaded(StackName, u32, Option<Revision>),
    Nothing,
}

/// What `run`, `apply` and `diff` share.
struct Engine {
    config: Arc<Config>,
    owner: Arc<Owner>,
    board: Board,
    planner: Planner,
    link: link::Link,
    keeper: keeper::Keeper,
    journal: journal::Journal,
    /// Both absent in a preview.
    store: Option<Store>,
    inputs: Option<inputs::Inputs>,
    tasks: JoinSet<Done>,
    last_answer: Instant,
    unsaved: report::Unsaved,
}

impl Engine {
    /// The caller holds the state directory's lock.
    fn open(
        config: Arc<Config>,
        kubeconfig: PathBuf,
        board: Board,
        options: Options,
    ) -> anyhow::Result<Self> {
        let state = &config.state_dir;
        let (store, heads) = Store::open(state, board.clone())?;
        let mut record: Option<Record> = File::Record
            .read_json(state)
            .or_else(ReadError::or_rebuild)?;
        let removals = File::Removals
            .read_json(state)
            .or_else(ReadError::or_rebuild)?
            .unwrap_or_default();
        if let Some(record) = &mut record {
            record.removals = removals;
        }
        let rejected = File::Rejected
            .read_json(state)
            .or_else(ReadError::or_rebuild)?
            .unwrap_or_default();
        let holds = File::Holds
            .read_json(state)
            .or_else(ReadError::or_rebuild)?
            .unwrap_or_default();
        let baselines = File::Applied.read(state).or_else(ReadError::or_rebuild)?;
        let earlier = File::Status
            .read_json(state)
            .or_else(ReadError::or_rebuild)?;
        let memory = Memory {
            holds,
            rejected,
            heads,
            ..memory(record.clone(), baselines)
        };
        let mut engine = Self::new(config, kubeconfig, board, options, memory);
        engine.journal.resume(earlier);
        engine.unsaved.record = record;
        engine.inputs = Some(inputs::Inputs::start(
            &engine.config,
            store.cipher.clone(),
            engine.board.clone(),
        ));
        engine.store = Some(store);
        Ok(engine)
    }

    fn new(
        config: Arc<Config>,
        kubeconfig: PathBuf,
        board: Board,
        options: Options,
        memory: Memory,
    ) -> Self {
        let node = rustix::system::uname()
            .nodename()
            .to_string_lossy()
            .into_owned();
        let owner = Arc::new(Owner::new(&config.name));
        let electing = config.leader_election.enabled && !options.preview;
        Self {
            link: link::Link::start(
                kubeconfig,
                owner.clone(),
                electing.then_some(&node),
                config.embedded(),
            ),
            keeper: keeper::Keeper::new(&node, &config, options.preview),
            journal: journal::Journal::new(node),
            planner: Planner::new(options, memory, Now::read()),
            store: None,
            inputs: None,
            tasks: JoinSet::new(),
            last_answer: Instant::now(),
            unsaved: report::Unsaved::default(),
            config,
            owner,
            board,
        }
    }

    /// Waits for the next input and takes it in. Cancelling loses nothing.
    async fn receive(&mut self) {
        let timers = [
            self.planner.next_timer(),
            self.keeper.next_timer(),
            self.unsaved.due,
            self.stalled_at(),
        ];
        tokio::select! {
            input = inputs::next(self.inputs.as_mut()) => {
                self.tick();
                self.take_input(input);
            }
            () = ended(self.store.as_ref()) => crate::panics::pass_on(),
            happening = self.link.next() => {
                self.tick();
                self.take_happening(happening);
            }
            Some(done) = self.tasks.join_next() => {
                self.tick();
                self.take_done(done);
            }
            () = sleep_until(timers.into_iter().flatten().min()) => self.tick(),
        }
        // What else has arrived is judged together with it.
        for _ in 0..64 {
            if let Some(done) = self.tasks.try_join_next() {
                self.take_done(done);
            } else if let Some(happening) = self.link.try_next() {
                self.take_happening(happening);
            } else {
                break;
            }
        }
    }

    fn tick(&mut self) {
        self.planner.set_time(Now::read());
    }

    /// Starts whatever the inputs so far call for.
    fn act(&mut self) {
        self.planner.settle();
        self.keep_record();
        while let Some(connection) = self.link.connection()
            && let Some(action) = self.planner.next_action()
        {
            let (connection, owner) = (connection.clone(), self.owner.clone());
            self.last_answer = Instant::now();
            self.tasks.spawn(async move {
                let outcome = cluster::perform(&connection, &owner, &action).await;
                Done::Acted(Box::new(action), outcome)
            });
        }
        self.carry_out_effects();
        if self
            .stalled_at()
            .is_some_and(|stalled| stalled <= Instant::now())
        {
            self.last_answer = Instant::now();
            self.link.suspect();
        }
        self.save_if_due();
    }

    fn stalled_at(&self) -> Option<Instant> {
        (self.planner.is_waiting_for_answers() && self.link.connection().is_some())
            .then(|| self.last_answer + STALL)
    }

    fn take_done(&mut self, done: Result<Done, tokio::task::JoinError>) {
        match done.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic())) {
            Done::Acted(action, outcome) => {
                self.last_answer = Instant::now();
                if matches!(&outcome, Outcome::Failed(failure) if failure.kind == FailureKind::Outage)
                {
                    self.link.suspect();
                }
                self.planner.finish(&action, outcome);
            }
            Done::Loaded(stack, number, revision) => self.planner.loaded(&stack, number, revision),
            Done::Nothing => {}
        }
    }
}

fn options(config: &Config) -> Options {
    Options {
        hand_edits: config.hand_edits,
        prune: PruneOptions {
            enabled: config.prune.enabled,
            delay: config.prune.delay,
            whole_stacks: config.prune.whole_stacks,
            adopted: config.prune.adopted,
            approved: config.prune.approve.clone(),
        },
        other_files: config.directories_overridden,
        preview: false,
    }
}

fn memory(record: Option<Record>, baselines: Option<Vec<u8>>) -> Memory {
    Memory {
        record: record.unwrap_or_else(|| Record {
            key: Checksum(random()),
            ..Record::default()
        }),
        baselines: baselines
            .unwrap_or_default()
            .as_chunks()
            .0
            .iter()
            .map(Baseline::decode)
            .collect(),
        ..Memory::default()
    }
}

async fn ended(store: Option<&Store>) {
    match store {
        Some(store) => store.ended().cancelled().await,
        None => std::future::pending().await,
    }
}
