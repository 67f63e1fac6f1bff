//! What a step waits for before its trial.

use std::path::Path;
use std::time::{Duration, Instant};

use super::journal::Step;
use crate::config::Config;
use crate::disk::{Layout, Space};
use crate::host;
use crate::programs::{Shelf, Tool};
use crate::stack::LocalTime;
use crate::status::{Baseline, StackState, Status, Timestamp};

/// A box that has been in the same trouble for this long is upgraded as it is. The upgrade may be the cure.
const SETTLED: Duration = Duration::from_secs(60);
/// The rehearsal's etcd allocates two files of its log.
const LOG_FILES: u64 = 128_000_000;
/// For the rehearsal, the database is packed, unpacked, restored, rewritten and kept.
const DATABASE_COPIES: u64 = 5;

/// Since when the box has been as it is.
#[derive(Default)]
pub struct Steadiness(Option<(Baseline, Instant)>);

impl Steadiness {
    /// A trial compares with what works now, so that must not be a moment in a boot or a rollout.
    fn is_steady(&mut self, status: &Status) -> bool {
        let baseline = Baseline::of(status);
        self.0.take_if(|(earlier, _)| *earlier != baseline);
        let (_, since) = self.0.get_or_insert((baseline, Instant::now()));
        let is_busy = status
            .stacks
            .iter()
            .any(|it| it.state == StackState::Progressing)
            || status.notices.iter().any(|notice| notice.blocking);
        (status.running && !is_busy) || since.elapsed() >= SETTLED
    }
}

/// `None` if the step can begin. Blocks.
pub fn reason(
    step: &Step,
    config: &Config,
    status: &Status,
    is_let_in: bool,
    steadiness: &mut Steadiness,
) -> Option<String> {
    if step.is_rescue() {
        return None;
    }
    let now = LocalTime::of(Timestamp::now().0, &host::time_zone());
    let windows = config.windows.iter();
    if status.paused.is_some() {
        return Some("the box is paused".into());
    }
    if !is_let_in && !config.windows.is_empty() && !windows.clone().any(|it| it.is_open(now)) {
        let opening = windows
            .flat_map(|it| it.openings(now))
            .filter(|it| *it > now)
            .min();
        return Some(format!(
            "its window opens on {}; `trueup sync --now` lets it in",
            opening.unwrap_or(now)
        ));
    }
    if let Some(lack) = lack_of_room(step, config) {
        return Some(lack);
    }
    let can_copy = status.apiserver.reachable || !step.family.writes_data();
    (!steadiness.is_steady(status) || !can_copy).then(|| "the box has to come to rest first".into())
}

fn lack_of_room(step: &Step, config: &Config) -> Option<String> {
    let size = |path: &Path| path.metadata().map_or(0, |file| file.len());
    let database = size(
        &Layout::new(&config.state_dir)
            .etcd_data()
            .join("member/snap/db"),
    );
    let for_data = step
        .family
        .writes_data()
        .then_some(LOG_FILES + DATABASE_COPIES * database);
    let shelf = Shelf::in_home(&config.state_dir);
    let programs = step.programs.iter();
    let for_root = programs.filter(|(name, _)| {
        config.node.enabled && Tool::named(name).is_some_and(Tool::is_for_root)
    });
    let for_root: u64 = for_root
        .map(|(name, it)| size(&shelf.file(name, it.digest)))
        .sum();
    let needs = [
        (&config.state_dir, for_data.unwrap_or(0)),
        (&config.node.data_dir, for_root),
    ];
    let is_short = |(folder, bytes): &(&_, u64)| {
        Space::of(Path::new(folder)).is_ok_and(|it| it.for_copies() < *bytes)
    };
    let (folder, bytes) = needs.into_iter().find(is_short)?;
    Some(format!(
        "{} needs {} MB free on the disk of {}, beside etcd's reserve",
        step.name(),
        bytes.div_ceil(50_000_000) * 50,
        folder.display()
    ))
}
