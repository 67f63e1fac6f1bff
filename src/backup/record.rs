//! How the last backup went, and when the next is due.

use std::path::Path;
use std::time::Duration;

use anyhow::Context;
use serde::{Deserialize, Serialize};

use crate::disk::{Format, ReadError};
use crate::status::Timestamp;

const FORMAT: Format = Format {
    name: "backup-record",
    version: 1,
};

/// Its field names are stored.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    /// `None` before the first backup.
    pub lineage: Option<String>,
    /// The repository that the rest is about.
    repository: String,
    pub last_good: Option<LastGood>,
    pub error: Option<String>,
    /// The time in the newest snapshot. The next has a later one, even on a box that boots with no clock.
    pub newest: Timestamp,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct LastGood {
    pub time: Timestamp,
    pub snapshot: String,
}

impl Record {
    pub const FILE: &str = "record";

    pub fn read(folder: &Path, repository: &str) -> Result<Self, ReadError> {
        let stored = FORMAT.read_json(&folder.join(Self::FILE));
        let mut record: Self = stored.or_else(ReadError::or_rebuild)?.unwrap_or_default();
        if record.repository != repository {
            record.repository = repository.into();
            (record.last_good, record.error) = (None, None);
        }
        Ok(record)
    }

    pub fn write(&self, folder: &Path) -> anyhow::Result<()> {
        let file = folder.join(Self::FILE);
        let written = FORMAT.write_json(&file, self);
        written.with_context(|| format!("cannot write {}", file.display()))
    }

    /// A backup from the future has no known age, since the clock was set back.
    pub fn due_in(&self, interval: Duration, now: Timestamp) -> Duration {
        let last = self.last_good.as_ref();
        let age = last.and_then(|last| now.0.checked_sub(last.time.0));
        age.map_or(Duration::ZERO, |age| {
            interval.saturating_sub(Duration::from_secs(age))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_next_is_due_an_interval_after_the_last_or_once_the_clock_went_back() {
        let due_in = |last: Option<u64>| {
            let last_good = last.map(|time| LastGood {
                time: Timestamp(time),
                snapshot: String::new(),
            });
            let record = Record {
                last_good,
                ..Record::default()
            };
            let due_in = record.due_in(Duration::from_secs(100), Timestamp(1000));
            due_in.as_secs()
        };
        let last = [None, Some(970), Some(500), Some(5000)];
        assert_eq!(last.map(due_in), [0, 70, 0, 0]);
    }
}
