//! Which stack uses which remote chart, and when each is pulled.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tempfile::TempDir;
use tokio::sync::mpsc;

use super::kept::KeptChart;
use super::pull::{Pull, RemoteChart};
use crate::config::{Config, VersionRange};
use crate::diagnostic::Diagnostic;
use crate::panics;
use crate::render::{HelmSettings, parser_thread};
use crate::sources::unused::{UNUSED_CHART, giving_way};
use crate::stack::StackName;
use crate::transfer::{Cancellation, Failure, Pace};

const RANGE_INTERVAL: Duration = Duration::from_secs(3600);
/// How often a chart that is not there yet is asked for.
const MISSING_INTERVAL: Duration = Duration::from_secs(300);
const AT_ONCE: usize = 4;
/// How many charts are kept that no stack uses. They let a stack go back with no network.
const MAX_UNUSED: usize = 20;

pub enum ChartState {
    /// The stack names no repository.
    Local,
    Kept(KeptChart),
    Fetching,
    Failed(Diagnostic),
}

/// The cache of remote charts. Its owner calls [`Self::forget`] and [`Self::locate`] as it reads a stack, then
/// [`Self::advance`], and awaits [`Self::next`]. Nothing starts but in `advance`. Dropping it stops every pull.
pub struct Charts {
    kept: PathBuf,
    access: Access,
    users: BTreeMap<StackName, RemoteChart>,
    pulls: BTreeMap<RemoteChart, PullState>,
    cancellation: Cancellation,
    /// The channel holds at most `AT_ONCE`.
    sender: mpsc::UnboundedSender<Completion>,
    completions: mpsc::UnboundedReceiver<Completion>,
}

enum Access {
    Writing,
    /// The access of a command, which takes what the daemon has kept, and pulls the rest once into a folder of its own.
    ReadOnly(Option<TempDir>),
}

#[derive(Default)]
struct PullState {
    /// `None` while it runs, or if there is no need for another.
    due: Option<Instant>,
    is_running: bool,
    /// Someone has asked for it, so its stacks are pending even if there is a file.
    is_awaited: bool,
    /// It was whole when it was last located.
    was_kept: bool,
    failure: Option<Failure>,
    pace: Option<Pace>,
}

struct Completion {
    chart: RemoteChart,
    failure: Option<Failure>,
    config: Arc<Config>,
}

impl Charts {
    /// The caller holds the state directory's lock.
    pub fn open(state_dir: &Path) -> Self {
        Self::new(state_dir, Access::Writing)
    }

    pub fn read_only(state_dir: &Path) -> Self {
        Self::new(state_dir, Access::ReadOnly(None))
    }

    fn new(state_dir: &Path, access: Access) -> Self {
        let (sender, completions) = mpsc::unbounded_channel();
        Self {
            kept: state_dir.join("charts"),
            access,
            users: BTreeMap::new(),
            pulls: BTreeMap::new(),
            cancellation: Cancellation::default(),
            sender,
            completions,
        }
    }

    pub fn forget(&mut self, stack: &str) {
        self.users.remove(stack);
    }

    pub fn locate(&mut self, stack: &str, helm: &HelmSettings) -> ChartState {
        let chart = match remote_chart(helm) {
            Ok(Some(chart)) => chart,
            Ok(None) => return ChartState::Local,
            Err(error) => return ChartState::Failed(error),
        };
        let file = self.file_of(&chart);
        let follows_range = !chart.is_fixed() && matches!(self.access, Access::Writing);
        self.users.insert(stack.into(), chart.clone());
        let is_new = !self.pulls.contains_key(&chart);
        if is_new && matches!(self.access, Access::Writing) {
            // Most were never marked.
            let _ = fs::remove_file(chart.folder_in(&self.kept).join(UNUSED_CHART));
        }
        let pull = self.pulls.entry(chart.clone()).or_default();
        // An earlier failure to look for a newer version says nothing of whether this one can be restored.
        if pull.was_kept && file.is_none() {
            pull.failure = None;
        }
        pull.was_kept = file.is_some();
        if let Some(file) = &file
            && matches!(self.access, Access::Writing)
            && !pull.is_running
        {
            file.note_if_missing();
        }
        let is_missing = file.is_none() && pull.failure.is_none() && !pull.is_running;
        if is_missing || (is_new && follows_range) {
            pull.due = Some(Instant::now());
        }
        match (file, &pull.failure) {
            _ if pull.is_awaited => ChartState::Fetching,
            (Some(file), _) => ChartState::Kept(file),
            (None, Some(failure)) => ChartState::Failed(Diagnostic::new(format!(
                "cannot fetch the {chart}: {failure}"
            ))),
            (None, None) => ChartState::Fetching,
        }
    }

    fn file_of(&self, chart: &RemoteChart) -> Option<KeptChart> {
        let own = match &self.access {
            Access::ReadOnly(Some(folder)) => Some(folder.path()),
            _ => None,
        };
        let mut folders = own.into_iter().chain([self.kept.as_path()]);
        folders.find_map(|all| KeptChart::find(&chart.folder_in(all), chart.digest))
    }

    /// Has every range, and every chart that is missing, pulled now. Returns their stacks.
    pub fn fetch_now(&mut self) -> Vec<StackName> {
        for (chart, pull) in &mut self.pulls {
            if pull.due.is_some() || pull.is_running || !chart.is_fixed() {
                pull.is_awaited = true;
                pull.due = Some(Instant::now()).filter(|_| !pull.is_running);
            }
        }
        self.users_where(|chart| self.pulls.get(chart).is_some_and(|pull| pull.is_awaited))
    }

    /// The stacks whose chart has no `helm.digest`.
    pub fn unpinned_users(&self) -> Vec<StackName> {
        self.users_where(|chart| chart.digest.is_none())
    }

    fn users_where(&self, is_it: impl Fn(&RemoteChart) -> bool) -> Vec<StackName> {
        let users = self.users.iter().filter(|(_, chart)| is_it(chart));
        users.map(|(stack, _)| stack.clone()).collect()
    }

    pub fn is_idle(&self) -> bool {
        self.pulls
            .values()
            .all(|pull| !pull.is_running && pull.due.is_none())
    }

    /// Starts what is due. Returns when to call again, if no pull ends before.
    pub fn advance(&mut self, config: &Arc<Config>) -> Option<Instant> {
        let users = &self.users;
        self.pulls
            .retain(|chart, pull| pull.is_running || users.values().any(|used| used == chart));
        while self.pulls.values().filter(|pull| pull.is_running).count() < AT_ONCE {
            let waiting = self
                .pulls
                .iter()
                .filter_map(|(chart, pull)| Some((pull.due?, chart)));
            let (due, chart) = waiting.min()?;
            if due > Instant::now() {
                return Some(due);
            }
            self.start(chart.clone(), config);
        }
        None
    }

    fn start(&mut self, chart: RemoteChart, config: &Arc<Config>) {
        let pull = self.pulls.entry(chart.clone()).or_default();
        pull.due = None;
        pull.is_running = true;
        let complete = {
            let (sender, chart, config) = (self.sender.clone(), chart.clone(), config.clone());
            // The receiver is gone if the cache was dropped.
            move |failure| {
                drop(sender.send(Completion {
                    chart,
                    failure,
                    config,
                }))
            }
        };
        let (config, cancellation) = (config.clone(), self.cancellation.clone());
        let owns_copies = matches!(self.access, Access::Writing);
        let complete_in_thread = complete.clone();
        let started = self.writable_folder().and_then(|all| {
            parser_thread("chart").spawn(move || {
                let pull = Pull {
                    chart: &chart,
                    all: &all,
                    config: &config,
                    cancellation: &cancellation,
                };
                let run = || {
                    if owns_copies {
                        giving_way(&config, || pull.run())
                    } else {
                        pull.run()
                    }
                };
                let outcome = panics::catch(run)
                    .unwrap_or_else(|panic| Err(Failure::transient(panic.to_string())));
                complete_in_thread(outcome.err());
            })
        });
        if let Err(error) = started {
            complete(Some(Failure::transient(error.to_string())));
        }
    }

    fn writable_folder(&mut self) -> std::io::Result<PathBuf> {
        match &mut self.access {
            Access::Writing => Ok(self.kept.clone()),
            Access::ReadOnly(Some(folder)) => Ok(folder.path().to_owned()),
            Access::ReadOnly(none) => Ok(none.insert(tempfile::tempdir()?).path().to_owned()),
        }
    }

    /// Waits for a pull to end, and returns the stacks to read again. Cancelling it loses nothing.
    pub async fn next(&mut self) -> Vec<StackName> {
        let Some(Completion {
            chart,
            failure,
            config,
        }) = self.completions.recv().await
        else {
            return Vec::new();
        };
        let is_kept = self.file_of(&chart).is_some();
        let pull = self.pulls.entry(chart.clone()).or_default();
        if let Some(failure) = failure
            .as_ref()
            .filter(|_| is_kept && failure != pull.failure)
        {
            tracing::warn!(
                "cannot look for a newer {chart}, so the one that is kept stays: {failure}"
            );
        }
        pull.is_running = false;
        pull.is_awaited = false;
        pull.failure = failure;
        if matches!(self.access, Access::Writing) {
            pull.schedule(&chart, is_kept, &config);
            self.remove_unused();
        }
        self.users_where(|used| *used == chart)
    }

    /// Those that have been unused for longest go first. The rest are marked, and go when the disk is short.
    fn remove_unused(&self) {
        let folders_of = |chart: &RemoteChart| {
            [
                chart.folder_in(&self.kept),
                chart.index_folder_in(&self.kept),
            ]
        };
        let used: HashSet<_> = self.pulls.keys().flat_map(folders_of).collect();
        let all = fs::read_dir(&self.kept).into_iter().flatten().flatten();
        let mut unused: Vec<_> = all.filter(|entry| !used.contains(&entry.path())).collect();
        for entry in &unused {
            // It fails for one that is marked already.
            let _ = fs::File::create_new(entry.path().join(UNUSED_CHART));
        }
        unused.sort_by_cached_key(|entry| entry.metadata().and_then(|found| found.modified()).ok());
        for entry in unused.iter().rev().skip(MAX_UNUSED) {
            // One that stays is tried again after the next pull.
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}

impl Drop for Charts {
    fn drop(&mut self) {
        self.cancellation.cancel();
    }
}

impl PullState {
    fn schedule(&mut self, chart: &RemoteChart, is_kept: bool, config: &Config) {
        if is_kept && chart.is_fixed() {
            return;
        }
        let interval = if is_kept {
            RANGE_INTERVAL
        } else {
            MISSING_INTERVAL
        };
        if self.failure.is_none() {
            self.pace = None;
        }
        let pace = self.pace.get_or_insert_with(|| Pace::new(config, interval));
        self.due = Some(Instant::now() + pace.after(self.failure.as_ref()));
    }
}

fn remote_chart(helm: &HelmSettings) -> Result<Option<RemoteChart>, Diagnostic> {
    match (&helm.repository, &helm.chart, &helm.version) {
        (None, _, None) if helm.digest.is_some() => Err(Diagnostic::new(
            "`helm.digest` has no effect on a local chart",
        )
        .with_remedy("remove it, or set `helm.repository`")),
        (None, _, None) => Ok(None),
        (None, _, Some(_)) => Err(
            Diagnostic::new("`helm.version` has no effect on a local chart")
                .with_remedy("remove it, or set `helm.repository`"),
        ),
        (Some(_), None, _) => Err(Diagnostic::new("`helm.repository` needs `helm.chart`")
            .with_remedy("set it to the chart's name")),
        (Some(repository), Some(name), version) => Ok(Some(RemoteChart {
            repository: repository.clone(),
            name: name.clone(),
            version: version.clone().unwrap_or_else(VersionRange::any),
            digest: helm.digest,
        })),
    }
}
