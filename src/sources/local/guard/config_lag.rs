//! Keeps new files from being sent with old variables.
//!
//! Where a drop-in of the config is a link into a checkout, one swap changes both the files and the `vars`. The
//! files are read within milliseconds, and the reload comes a little later. Likewise a revision of a source that
//! configures waits until its `_config.yaml` has been read.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::config::{Config, FilesStamp, vars_on_disk};
use crate::sources::snapshots::Snapshots;
use crate::status::{Board, CONFIG_POSTER};

/// A reload that has not come by then was rejected.
const PATIENCE: Duration = Duration::from_secs(5);
/// A new box first waits for its servers, and may have to install SOPS.
const PATIENCE_FOR_SOURCE: Duration = Duration::from_secs(180);
const LOOK_EVERY: Duration = Duration::from_millis(20);

#[derive(Default)]
pub struct ConfigLag {
    /// The stamp of the config's files at the last look.
    stamp: Option<FilesStamp>,
    awaited: Option<AwaitedVars>,
    /// Since when a source's config is awaited.
    awaits_source: Option<Instant>,
}

struct AwaitedVars {
    vars: BTreeMap<String, String>,
    until: Instant,
}

impl ConfigLag {
    /// Whether another config than this one belongs to the files, and may still come.
    pub fn is_behind(&mut self, config: &Config, board: &Board) -> bool {
        self.awaits_source = match has_unread_config(config, board) {
            true => self.awaits_source.or(Some(Instant::now())),
            false => None,
        };
        self.is_behind_files(config) || self.source_due().is_some()
    }

    fn source_due(&self) -> Option<Instant> {
        let since = self.awaits_source?;
        (since.elapsed() < PATIENCE_FOR_SOURCE).then(|| Instant::now() + LOOK_EVERY)
    }

    fn is_behind_files(&mut self, config: &Config) -> bool {
        let stamp = FilesStamp::of(config);
        if self.stamp.as_ref().is_some_and(|last| *last != stamp) {
            self.awaited = vars_on_disk(config).map(|vars| AwaitedVars {
                vars,
                until: Instant::now() + PATIENCE,
            });
        }
        self.stamp = Some(stamp);
        let is_over =
            |awaited: &AwaitedVars| awaited.vars == config.vars || awaited.until <= Instant::now();
        if self.awaited.as_ref().is_some_and(is_over) {
            self.awaited = None;
        }
        self.awaited.is_some()
    }

    /// When to ask again, if no reload comes.
    pub fn due(&self) -> Option<Instant> {
        let until = self.awaited.as_ref().map(|awaited| awaited.until);
        (self.source_due()).or(until.filter(|until| *until > Instant::now()))
    }
}

fn has_unread_config(config: &Config, board: &Board) -> bool {
    let posted = board.subscribe();
    let (considered, checksum) = {
        let posted = posted.borrow();
        (
            posted.considered.get(CONFIG_POSTER).cloned(),
            posted.shipped_config,
        )
    };
    // Only the daemon takes a config from its sources.
    let Some(considered) = considered else {
        return false;
    };
    let mut sources = config.followed_sources().iter().filter(|it| it.configures);
    sources.any(|source| {
        let about = Snapshots::of(&config.state_dir, &source.name).current();
        let revision = about.ok().flatten().map(|about| about.revision);
        checksum != config.shipped.checksum
            || (revision.is_some() && considered.get(&source.name) != Some(&revision))
    })
}
