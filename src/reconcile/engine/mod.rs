//! Routes messages between the planner and the other parts of the loop.

pub mod commands;
pub mod preview;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::images::Orders;
use super::inputs::{LoopSources, ScanNumber};
use super::journal::Journal;
use super::keeper::{KeeperAction, KeeperEvent, Leadership, PlannedRecord, RecordKeeper};
use super::link::{AUTOSCALERS_NOTICE, Link, LinkEvent};
use super::machine;
use super::mode::EngineMode;
use super::outages::Outages;
use super::pass::{Pass, PassStage};
use super::saver::{Extent, Saver};
use super::setup;
use super::task::{EngineTasks, TaskResult};
use crate::cluster::{self, ClusterEvent, Owner, SignedRecord};
use crate::config::Config;
use crate::diagnostic::Diagnostic;
use crate::plan::{Access, Effect, FailureKind, Input, Options, Outcome, Planner};
use crate::sources::{SourceBatch, Sources};
use crate::status::{
    Board, Notice, Now, ObjectStatus, Posted, Role, ServiceState, Status, Summary, Timestamp,
};
use crate::store::{File, Store};
use crate::timing::sleep_until;

/// Keys on the board.
const RECORD_NOTICE: &str = "record";
const RIVAL_NOTICE: &str = "rival";
/// How many messages that have already arrived are taken in with the first, to be judged together.
const BATCH: usize = 64;

/// What `run`, `apply` and `diff` share. It decides nothing itself.
///
/// A turn is [`Self::receive`], or [`Self::tick`] and an input of the caller's own, and then [`Self::act`].
/// Only `open`, `preview` and `close` wait for the disk. Dropping the engine ends all its tasks, as a kill
/// would; `close` also saves and gives up the Lease.
pub struct Engine {
    config: Arc<Config>,
    node: String,
    board: Board,
    planner: Planner,
    link: Link,
    keeper: RecordKeeper,
    journal: Journal,
    outages: Outages,
    images: Orders,
    tasks: EngineTasks,
    mode: EngineMode,
}

impl Engine {
    /// Blocks. The caller holds the state directory's lock, and is inside the runtime.
    pub fn open(
        config: Arc<Config>,
        kubeconfig: PathBuf,
        board: Board,
        options: Options,
    ) -> anyhow::Result<Self> {
        let last_run = setup::open_state(&config.state_dir, board.clone())?;
        let sources = Sources::start(
            config.clone(),
            last_run.store.cipher().clone(),
            board.clone(),
        );
        let mode = EngineMode::Daemon {
            sources: Box::new(LoopSources::new(sources)),
            saver: Box::new(Saver::new(
                last_run.store,
                last_run.saved_record,
                last_run.named_images,
                last_run.memory.uninstalled.clone(),
            )),
        };
        let planner = Planner::new(options, last_run.memory, Now::read());
        let journal = Journal::new(last_run.recent_changes);
        Ok(Self::new(config, kubeconfig, board, planner, journal, mode))
    }

    /// Blocks. The caller is inside the runtime.
    pub fn preview(config: Arc<Config>, kubeconfig: PathBuf) -> Self {
        let mut options = setup::planner_options(&config);
        options.preview = true;
        options.prune.delay = Duration::ZERO;
        let planner = Planner::new(
            options,
            setup::peek_at_state(&config.state_dir),
            Now::read(),
        );
        let journal = Journal::new(Vec::new());
        Self::new(
            config,
            kubeconfig,
            Board::default(),
            planner,
            journal,
            EngineMode::Preview,
        )
    }

    fn new(
        config: Arc<Config>,
        kubeconfig: PathBuf,
        board: Board,
        planner: Planner,
        journal: Journal,
        mode: EngineMode,
    ) -> Self {
        let node = crate::host::name();
        let most_access = match mode {
            EngineMode::Daemon { .. } => Access::Write,
            EngineMode::Preview => Access::Read,
        };
        let is_candidate = config.leader_election.enabled && most_access == Access::Write;
        let link = Link::start(
            &config,
            kubeconfig,
            board.clone(),
            is_candidate.then_some(node.as_str()),
        );
        let me = setup::daemon_name(&node, &config.state_dir);
        let keeper = RecordKeeper::new(me, Owner::new(&config.name), most_access);
        let mut outages = Outages::new(Instant::now());
        outages.observe(&board.subscribe().borrow(), config.node.enabled);
        Self {
            config,
            node,
            board,
            planner,
            link,
            keeper,
            journal,
            outages,
            images: Orders::default(),
            tasks: EngineTasks::new(),
            mode,
        }
    }

    /// Withdraws the notices after a panic. The next engine would do so only if it met their cause itself.
    pub fn withdraw_notices(board: &Board) {
        board.notice(RIVAL_NOTICE, None);
        board.notice(AUTOSCALERS_NOTICE, None);
    }

    // Inputs

    /// Waits for the next message and takes it in. Cancelling loses nothing.
    pub async fn receive(&mut self) {
        let timer = self.next_timer();
        tokio::select! {
            batch = self.mode.next_batch() => {
                self.tick();
                self.take_batch(batch);
            }
            event = self.link.next() => {
                self.tick();
                self.take_link_event(event);
            }
            Some(result) = self.tasks.next() => {
                self.tick();
                self.take_result(result);
            }
            () = sleep_until(timer) => self.tick(),
        }
        for _ in 0..BATCH {
            if let Some(result) = self.tasks.try_next() {
                self.take_result(result);
            } else if let Some(event) = self.link.try_next() {
                self.take_cluster_event(event);
            } else {
                break;
            }
        }
    }

    fn next_timer(&self) -> Option<Instant> {
        let save = self.mode.saver().and_then(Saver::due);
        let timers = [
            self.planner.next_timer(),
            self.keeper.next_timer(),
            self.outages.next_timer(),
            self.images.next_timer(),
            save,
            self.stalls_at(),
        ];
        timers.into_iter().flatten().min()
    }

    pub fn tick(&mut self) {
        let now = Now::read();
        self.outages.set_time(now.instant);
        self.planner.take(Input::Time(now));
    }

    fn take_batch(&mut self, batch: SourceBatch) {
        if !batch.updates.is_empty() {
            self.schedule_save();
        }
        if let Some(sources) = self.mode.sources_mut() {
            sources.deliver(batch, &mut self.planner);
        }
    }

    fn take_link_event(&mut self, event: LinkEvent) {
        match event {
            LinkEvent::Connected => self.tell_sources_of_link(),
            LinkEvent::Disconnected => {
                self.tell_sources_of_link();
                self.tell_keeper(KeeperEvent::Disconnected);
                self.planner.take(Input::Disconnected);
            }
            LinkEvent::Cluster(event) => self.take_cluster_event(event),
            LinkEvent::RecordWritten(result) => self.tell_keeper(KeeperEvent::Written(result)),
            LinkEvent::Checked => {}
        }
    }

    fn tell_sources_of_link(&mut self) {
        if let Some(sources) = self.mode.sources_mut() {
            sources.cluster_reachable(self.link.session().is_some());
        }
    }

    fn take_cluster_event(&mut self, event: ClusterEvent) {
        match event {
            ClusterEvent::Planner(input) => {
                self.planner.take(input);
                // The cause of some trouble can change while no count does.
                if !self.planner.summary().healthy {
                    self.schedule_save();
                }
            }
            ClusterEvent::Autoscaled(Ok(targets)) => {
                self.planner.take(Input::Autoscaled(targets));
                self.link.set_autoscaler_error(None);
            }
            ClusterEvent::Autoscaled(Err(error)) if error.code() == Some(403) => {
                self.planner.take(Input::AutoscalersHidden);
                self.link.warn_of_hidden_autoscalers();
            }
            ClusterEvent::Autoscaled(Err(error)) => {
                // After one good list, writes go on with that.
                if !self.planner.knows_autoscalers() {
                    self.link.set_autoscaler_error(Some(&error));
                }
            }
            ClusterEvent::RecordListed(secret) => self.tell_keeper(KeeperEvent::Listed(secret)),
            ClusterEvent::RecordChanged(secret) => self.tell_keeper(KeeperEvent::Changed(secret)),
            ClusterEvent::RecordUnreadable(error) => {
                self.tell_keeper(KeeperEvent::Unreadable(error))
            }
            ClusterEvent::Election { role, error } => self.link.set_role(role, error),
            ClusterEvent::PossibleOutage => self.link.probe(),
        }
    }

    fn take_result(&mut self, result: TaskResult) {
        match result {
            TaskResult::Acted(action, outcome) => {
                self.tasks.put_off_stall();
                if matches!(&outcome, Outcome::Failed(failure) if failure.kind == FailureKind::Outage)
                {
                    self.link.probe();
                }
                self.planner
                    .take(Input::Finished(&action, Box::new(outcome)));
            }
            TaskResult::Loaded {
                stack,
                number,
                revision,
            } => self
                .planner
                .take(Input::Loaded(stack, number, revision.map(Box::new))),
            TaskResult::ImageNeeds(stack, id, needs) => self.images.take_needs(&stack, id, needs),
            TaskResult::Changed(change) => {
                self.journal.changed(*change, None, Instant::now());
                self.schedule_save();
            }
            TaskResult::Nothing => {}
        }
    }

    pub fn reconfigure(&mut self, config: Arc<Config>) {
        self.planner
            .take(Input::Options(Box::new(setup::planner_options(&config))));
        if let Some(sources) = self.mode.sources_mut() {
            sources.reconfigure(config.clone());
        }
        self.config = config;
    }

    /// A service, such as the embedded apiserver, may have just turned ready, or failed.
    pub fn follow_board(&mut self, posted: &Posted) {
        self.outages.observe(posted, self.config.node.enabled);
        self.link.hurry();
        if posted
            .services
            .iter()
            .any(|service| service.state == ServiceState::Restarting)
        {
            self.link.probe();
        }
        self.schedule_save();
    }

    /// Covers for lost events. With nothing changed it makes no request and writes nothing.
    pub fn resync(&mut self) {
        self.recheck_cluster();
        if let Some(sources) = self.mode.sources_mut() {
            sources.resync();
        }
    }

    /// A resync that reads every file.
    fn rescan(&mut self) -> ScanNumber {
        self.recheck_cluster();
        match self.mode.sources_mut() {
            Some(sources) => sources.rescan(),
            None => ScanNumber::default(),
        }
    }

    fn recheck_cluster(&mut self) {
        self.planner.take(Input::Resync);
        self.link.check_kubeconfig();
        self.schedule_save();
    }

    /// Has every source fetched. The token is cancelled once each has been tried, which wakes the loop.
    fn fetch_now(&mut self) -> CancellationToken {
        let tried = CancellationToken::new();
        let signal = tried.clone().drop_guard();
        if let Some(fetching) = self.mode.sources_mut().map(|sources| sources.fetch_now()) {
            self.spawn(async move {
                fetching.await;
                drop(signal);
            });
        }
        tried
    }

    /// Fetches every source and takes in what it then reads, since `apply` must not act on an old snapshot.
    pub async fn catch_up_with_sources(&mut self) {
        let Some(sources) = self.mode.sources_mut() else {
            return;
        };
        if self.config.followed_sources().is_empty() {
            return;
        }
        sources.fetch_now().await;
        let scan = sources.rescan();
        while !self.has_scanned(scan) {
            let batch = self.mode.next_batch().await;
            self.tick();
            self.take_batch(batch);
        }
    }

    // Outputs

    /// Starts whatever the inputs so far call for.
    pub fn act(&mut self) {
        self.planner
            .take(Input::PodNamespaces(self.board.holds_pods_outside()));
        self.images.tell(&self.board, &mut self.planner);
        self.planner.settle();
        self.keep_record();
        self.start_actions();
        self.order_images();
        self.carry_out_effects();
        if self.stalls_at().is_some_and(|time| time <= Instant::now()) {
            self.tasks.put_off_stall();
            self.link.probe();
        }
        self.save_if_due();
    }

    fn order_images(&mut self) {
        if !self.config.node.enabled || !self.planner.has_read_files() {
            return;
        }
        let connection = self.link.session().map(|session| session.connection());
        let due = self.images.follow(&self.planner, &self.config, connection);
        for (stack, id, lookup) in due {
            let needs = async move { TaskResult::ImageNeeds(stack, id, lookup.run().await) };
            self.tasks.spawn(needs);
        }
        self.images.post(&self.board);
    }

    fn keep_record(&mut self) {
        if let Some(stored) = self.keeper.stored_record() {
            self.planner.take(Input::StoredReleases(&stored.releases));
            if !self.keeper.is_writing() {
                self.planner.take(Input::StoredRuns(&stored.runs));
            }
        }
        self.tell_keeper(KeeperEvent::Tick);
        if !self.planner.has_read_files() {
            return;
        }
        let leadership = self.link.leadership();
        let planned = PlannedRecord {
            record: self.planner.record(),
            files: (leadership != Leadership::NoElection).then(|| self.planner.files_checksum()),
            knows_orphans: self.planner.has_surveyed(),
        };
        for action in self
            .keeper
            .on(KeeperEvent::Planned(planned), leadership, Instant::now())
        {
            self.obey_keeper(action);
        }
    }

    fn tell_keeper(&mut self, event: KeeperEvent<'_>) {
        for action in self
            .keeper
            .on(event, self.link.leadership(), Instant::now())
        {
            self.obey_keeper(action);
        }
    }

    fn obey_keeper(&mut self, action: KeeperAction) {
        match action {
            KeeperAction::Merge(record) => {
                if let Some(session) = self.link.session() {
                    self.planner
                        .take(Input::Record(session.cluster(), record.as_deref()));
                }
            }
            KeeperAction::Confirm(kinds) => self.planner.take(Input::StoredKinds(&kinds)),
            KeeperAction::Permit { access, peers } => {
                self.planner.take(Input::Peers(peers));
                self.planner.take(Input::Access(access));
                self.planner.settle();
            }
            KeeperAction::DisputeOrphans => self.planner.take(Input::OrphansDisputed),
            KeeperAction::Write {
                writer,
                resource_version,
            } => {
                if let Some(session) = self.link.session_mut() {
                    let record = self.planner.record().clone();
                    session.write_record(SignedRecord { record, writer }, resource_version);
                }
            }
            KeeperAction::Probe => self.link.probe(),
            KeeperAction::ShowError(error) => self
                .board
                .notice(RECORD_NOTICE, error.map(Notice::blocking)),
            KeeperAction::ShowRival(rival) => {
                self.board.notice(RIVAL_NOTICE, rival.map(Notice::warning))
            }
        }
    }

    fn start_actions(&mut self) {
        let Some(session) = self.link.session() else {
            return;
        };
        while let Some(action) = self.planner.next_action() {
            let connection = session.connection().clone();
            let owner = session.owner().clone();
            self.tasks.put_off_stall();
            self.tasks.spawn(async move {
                let outcome = cluster::perform(&connection, &owner, &action).await;
                TaskResult::Acted(Box::new(action), outcome)
            });
        }
    }

    fn stalls_at(&self) -> Option<Instant> {
        let is_waiting = self.planner.is_waiting_for_answers() && self.link.session().is_some();
        is_waiting.then(|| self.tasks.stalls_at())
    }

    /// Does what the planner asks for besides writes to objects.
    fn carry_out_effects(&mut self) {
        for effect in self.planner.take_effects() {
            self.schedule_save();
            self.carry_out(effect);
        }
        if let Some(session) = self.link.session()
            && self.planner.may_write_now()
            && self.journal.has_events()
        {
            let posting = session.post_events(self.journal.take_events(), self.node.clone());
            self.spawn(posting);
        }
    }

    fn carry_out(&mut self, effect: Effect) {
        use EngineMode::{Daemon, Preview};
        match (effect, &mut self.mode, self.link.session_mut()) {
            (Effect::Watch(kind, search), _, Some(session)) => session.watch(kind, search),
            (Effect::Unwatch(kind), _, Some(session)) => session.unwatch(&kind),
            (Effect::WatchPods(wanted), _, Some(session)) => session.watch_pod_usage(wanted),
            (Effect::FindDependents(query), _, Some(session)) => session.find_dependents(query),
            (_, Preview, _) => {}
            (Effect::Follow(collection), _, Some(session)) => session.follow(collection),
            (Effect::ReadLog(query), _, Some(session)) => session.read_log(query),
            (Effect::DeletePod { pod, uid, change }, _, Some(session)) => {
                self.tasks.spawn(session.delete_pod(pod, uid, change))
            }
            // The planner asks again when it regains access.
            (
                Effect::Watch(..)
                | Effect::Unwatch(_)
                | Effect::WatchPods(_)
                | Effect::FindDependents(_)
                | Effect::Follow(_)
                | Effect::ReadLog(_)
                | Effect::DeletePod { .. },
                _,
                None,
            ) => {}
            (Effect::Rescan(started), Daemon { sources, .. }, _) => {
                sources.rescan_for_pruning(started)
            }
            (
                Effect::Store {
                    stack,
                    number,
                    revision,
                    previous,
                },
                Daemon { saver, .. },
                _,
            ) => {
                saver
                    .store()
                    .add_revision(stack, number, revision, previous);
            }
            (Effect::Render { stack, order }, Daemon { sources, .. }, _) => {
                sources.render(stack, order)
            }
            (Effect::RecordHealthy { stack, number }, Daemon { saver, .. }, _) => {
                saver.store().record_healthy(stack, number)
            }
            (Effect::Load { stack, number }, Daemon { saver, .. }, _) => {
                let loading = saver.store().load(stack.clone(), number);
                self.tasks.spawn(async move {
                    TaskResult::Loaded {
                        stack,
                        number,
                        revision: loading.await,
                    }
                });
            }
            (Effect::SaveOverrides, Daemon { saver, .. }, _) => {
                setup::save_overrides(saver.store(), &self.planner.overrides())
            }
            (Effect::SaveRejected, Daemon { saver, .. }, _) => saver
                .store()
                .save_json(File::Rejected, &self.planner.rejected()),
            (Effect::SaveProbation, Daemon { saver, .. }, _) => saver
                .store()
                .save_json(File::Probation, &self.planner.on_probation()),
            (Effect::SaveBaselines, Daemon { saver, .. }, _) => saver.baselines_changed(),
            (Effect::Changed { change, subject }, ..) => {
                self.journal.changed(change, subject, Instant::now())
            }
            (Effect::Waiting { stack, diagnostic }, ..) => Journal::waiting(&stack, &diagnostic),
            (Effect::Failed { stack, diagnostic }, ..) => {
                self.journal.failed(stack, &diagnostic, Instant::now())
            }
            (Effect::Held(held), ..) => Journal::held(&held),
        }
    }

    /// Runs `work` beside the loop. `close` gives it a moment to end.
    fn spawn(&mut self, work: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(async {
            work.await;
            TaskResult::Nothing
        });
    }

    /// Schedules a save, since the status may have changed.
    pub fn schedule_save(&mut self) {
        if let Some(saver) = self.mode.saver_mut() {
            saver.schedule(Extent {
                stacks: self.planner.stack_count(),
                objects: self.planner.object_count(),
            });
        }
    }

    fn save_if_due(&mut self) {
        let Some(saver) = self.mode.saver_mut() else {
            return;
        };
        saver.save_record(self.planner.record());
        if saver.due().is_some_and(|due| due <= Instant::now()) {
            self.save();
            crate::heap::trim();
        }
    }

    fn save(&mut self) {
        let status = self.status();
        if let Some(saver) = self.mode.saver_mut() {
            saver.save(&mut self.planner, status);
        }
    }

    /// Lets requests under way end, briefly, so that the next start need not repeat them.
    pub async fn close(mut self) {
        let drain = async {
            while let Some(result) = self.tasks.next().await {
                self.take_result(result);
            }
        };
        let _ = timeout(Duration::from_secs(1), drain).await;
        self.planner.settle();
        self.carry_out_effects();
        if let Some(saver) = self.mode.saver_mut() {
            saver.save_record(self.planner.record());
            saver.baselines_changed();
        }
        self.save();
        if let Some(flushed) = self.store().map(Store::flush) {
            let _ = timeout(Duration::from_secs(10), flushed).await;
        }
        self.link.close().await;
    }

    // Views

    pub fn resync_interval(&self) -> Duration {
        self.config.resync_interval
    }

    /// A token that is cancelled once the store's thread has ended. A preview has none.
    pub fn store_ended(&self) -> Option<CancellationToken> {
        self.store().map(Store::ended)
    }

    fn store(&self) -> Option<&Store> {
        self.mode.saver().map(Saver::store)
    }

    fn has_scanned(&self, scan: ScanNumber) -> bool {
        match &self.mode {
            EngineMode::Daemon { sources, .. } => sources.has_scanned(scan),
            EngineMode::Preview => true,
        }
    }

    /// Why writes are held up although the apiserver answers.
    fn blocking_error(&self) -> Option<&Diagnostic> {
        self.keeper.error().or(self.link.autoscaler_error())
    }

    fn pass(&self) -> Pass<'_> {
        let reachable = self.link.reach().is_up();
        let converged = self.planner.summary().converged
            && reachable
            && !self.board.is_blocked(self.planner.sources())
            && self.differing_files().is_none();
        Pass {
            planner: &self.planner,
            reachable,
            converged,
            blocked: self.blocking_error().is_some() || self.link.is_attached_cluster_down(),
            writing_record: self.keeper.is_writing(),
        }
    }

    /// Whether this stage of the pass, and every stage before it, is over.
    pub fn is_past(&self, stage: PassStage) -> bool {
        self.pass().is_past(stage)
    }

    pub fn summary(&self) -> Summary {
        let pass = self.pass();
        let planned = self.planner.summary();
        let is_up = pass.reachable && !self.outages.any();
        Summary {
            tried: pass.is_past(PassStage::Apply),
            reachable: pass.reachable,
            role: self.link.role(),
            converged: pass.converged,
            healthy: is_up && pass.converged && planned.healthy,
            running: is_up && planned.running,
            status_changes: self.mode.saver().map_or(0, Saver::status_changes),
            ..planned
        }
    }

    pub fn status(&mut self) -> Status {
        let mut planned = self.planner.status();
        let summary = self.summary();
        let apiserver = self.link.reach().status();
        let posted = self.board.subscribe().borrow().clone();
        planned.notices.extend(posted.notices.into_values());
        planned.notices.extend(posted.node.notices);
        planned.notices.extend(self.outages.crash_loops());
        let mut services = [posted.services, posted.node.services].concat();
        services.extend(self.outages.absent_node());
        let mut versions = posted.versions;
        versions.extend(posted.node.versions);
        versions.insert("trueup".into(), env!("CARGO_PKG_VERSION").into());
        for source in &mut planned.sources {
            source.error = posted.fetch_errors.get(&source.name).cloned();
        }
        posted.admission.add_warnings_to(&mut planned);
        for stack in &mut planned.stacks {
            self.images
                .add_progress_to(stack, posted.node.images.as_deref());
        }
        if let Some(diagnostic) = self.differing_files() {
            planned.notices.push(Notice {
                diagnostic,
                blocking: true,
                outage: false,
                since: apiserver.since,
            });
        }
        Status {
            version: env!("CARGO_PKG_VERSION").into(),
            node: self.node.clone(),
            name: self.config.name.clone(),
            time: Timestamp::now(),
            converged: summary.converged,
            healthy: summary.healthy,
            running: summary.running,
            labels: posted.labels,
            age_recipients: posted.age_recipients,
            versions,
            machine: machine::status(&self.config, posted.node.volumes),
            apiserver,
            role: self.link.role(),
            recent: self.journal.recent().to_vec(),
            totals: self.journal.totals().clone(),
            services,
            checksums: posted.checksums,
            backup: posted.backup.or(posted.node.backup),
            upgrade: posted.upgrade,
            ..planned
        }
        .with_worst_problem()
    }

    /// Adds what our own node enforces.
    fn with_policies(&self, mut objects: Vec<ObjectStatus>) -> Vec<ObjectStatus> {
        if self.config.node.enabled {
            let node = self.board.subscribe().borrow().node.clone();
            for object in &mut objects {
                node.add_policies_to(object);
            }
        }
        objects
    }

    fn differing_files(&self) -> Option<Diagnostic> {
        if self.link.role() != Some(Role::Standby) || !self.planner.has_read_files() {
            return None;
        }
        self.keeper.differing_files(self.planner.files_checksum())
    }
}
