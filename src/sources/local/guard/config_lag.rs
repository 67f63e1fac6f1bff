//! Keeps new files from being sent with old variables.
//!
//! Where a drop-in of the config is a link into a checkout, one swap changes both the files and the `vars`. The
//! files are read within milliseconds, and the reload comes a little later.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::config::{Config, FilesStamp, vars_on_disk};

/// A reload that has not come by then was rejected.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct ConfigLag {
    /// The stamp of the config's files at the last look.
    stamp: Option<FilesStamp>,
    awaited: Option<AwaitedVars>,
}

struct AwaitedVars {
    vars: BTreeMap<String, String>,
    until: Instant,
}

impl ConfigLag {
    /// Whether the config's files hold other `vars` than `config`, and their reload may still come.
    pub fn is_behind(&mut self, config: &Config) -> bool {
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
        until.filter(|until| *until > Instant::now())
    }
}
