//! Which source a repair takes, and what that loses. No I/O.

use std::fmt;

use super::history::Reached;
use super::source::DataSource;
use crate::status::Timestamp;

/// The revision of an etcd that was never written to.
pub const EMPTY: u64 = 1;

/// What came of trying a source that looked whole.
#[derive(Clone, Debug, PartialEq)]
pub enum TrialResult {
    /// etcd ran on it, and read all of it.
    Whole { revision: u64 },
    /// The same programs take other data, so this is damaged.
    Damaged(String),
    /// It may be good.
    Undecided(String),
    /// It may be good, or lie on a bad sector for ever.
    Unreadable(String),
}

impl fmt::Display for TrialResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Whole { revision } => write!(f, "is whole, at revision {revision}"),
            Self::Damaged(cause) => write!(f, "is damaged: {cause}"),
            Self::Undecided(cause) => write!(f, "could not be tried: {cause}"),
            Self::Unreadable(cause) => write!(f, "cannot be read: {cause}"),
        }
    }
}

#[derive(Debug, PartialEq)]
pub enum Choice {
    Take {
        source: DataSource,
        revision: u64,
    },
    StartEmpty,
    /// Change nothing: this source may hold more than any that works.
    Retry {
        source: DataSource,
        cause: String,
    },
    /// Change nothing: this source is all there is, and a person may get more out of it than we can.
    AskForHelp {
        source: DataSource,
        cause: String,
    },
}

pub fn choose(trials: &[(DataSource, TrialResult)], reached: Option<Reached>) -> Choice {
    let with_data = trials.iter().filter_map(|(source, trial)| match trial {
        TrialResult::Whole { revision } if *revision > EMPTY => Some((*revision, *source)),
        _ => None,
    });
    let newest = with_data.max();
    // That the log was cut short as well is too unlikely to keep a box down over one bad sector of its database.
    let has_whole_log = newest
        .zip(reached)
        .is_some_and(|((revision, source), reached)| {
            source == DataSource::Log && revision >= reached.revision
        });
    for (source, trial) in trials {
        if has_whole_log && matches!(trial, TrialResult::Unreadable(_)) {
            continue;
        }
        if let TrialResult::Undecided(cause) | TrialResult::Unreadable(cause) = trial
            && !newest.is_some_and(|newest| covers(newest, *source, reached))
        {
            return Choice::Retry {
                source: *source,
                cause: cause.clone(),
            };
        }
    }
    if let Some((revision, source)) = newest {
        return Choice::Take { source, revision };
    }
    for (source, trial) in trials {
        if let TrialResult::Damaged(cause) = trial {
            return Choice::AskForHelp {
                source: *source,
                cause: cause.clone(),
            };
        }
    }
    Choice::StartEmpty
}

/// Whether `other` is known to hold no more than the newest source that works.
fn covers(
    (revision, source): (u64, DataSource),
    other: DataSource,
    reached: Option<Reached>,
) -> bool {
    let up_to_date = reached.is_some_and(|reached| revision >= reached.revision);
    match other {
        // The revision is noted with each snapshot.
        DataSource::Snapshot | DataSource::PreviousSnapshot => up_to_date,
        // etcd commits its database every 100 ms.
        DataSource::Log => up_to_date && source == DataSource::Database,
        // A log that was cut short still works, and shows no sign of it.
        DataSource::Database => false,
    }
}

/// Describes what a repair loses, for the status. `saved` is when the source was written, if it is a snapshot.
pub fn loss(revision: u64, saved: Option<Timestamp>, reached: Option<Reached>) -> String {
    let known = reached
        .filter(|reached| reached.revision > revision)
        .map(|reached| {
            let count = reached.revision - revision;
            format!(
                "at least {count} writes, since it had reached revision {} by {}",
                reached.revision, reached.time
            )
        });
    match (saved, known) {
        (Some(saved), Some(known)) => format!("it lost what was written after {saved}: {known}"),
        (Some(saved), None) => format!("it lost whatever was written after {saved}"),
        (None, Some(known)) => format!("it lost {known}"),
        (None, None) => match reached {
            Some(reached) => format!(
                "no loss is known, and all that it held at {} is there",
                reached.time
            ),
            None => "no loss is known".into(),
        },
    }
}

#[cfg(test)]
mod tests {
    use super::DataSource::{Database, Log, Snapshot};
    use super::*;

    #[test]
    fn the_newest_whole_source_wins_unless_one_in_doubt_may_be_newer() {
        let whole = |revision| TrialResult::Whole { revision };
        let damaged = || TrialResult::Damaged("why".into());
        let undecided = || TrialResult::Undecided("why".into());
        let take = |source, revision| Choice::Take { source, revision };
        let retry = |source| Choice::Retry {
            source,
            cause: "why".into(),
        };
        let help = |source| Choice::AskForHelp {
            source,
            cause: "why".into(),
        };
        let cases = [
            (
                vec![(Snapshot, whole(30)), (Database, whole(1))],
                None,
                take(Snapshot, 30),
            ),
            (
                vec![(Snapshot, whole(30)), (Log, whole(12))],
                None,
                take(Snapshot, 30),
            ),
            (
                vec![
                    (Snapshot, whole(30)),
                    (Database, whole(41)),
                    (Log, whole(40)),
                ],
                None,
                take(Database, 41),
            ),
            (
                vec![(Database, whole(41)), (Log, whole(41))],
                None,
                take(Log, 41),
            ),
            (
                vec![(Snapshot, whole(30)), (Database, damaged())],
                Some(40),
                take(Snapshot, 30),
            ),
            (
                vec![(Snapshot, whole(30)), (Database, undecided())],
                Some(30),
                retry(Database),
            ),
            (
                vec![(Database, undecided()), (Log, whole(40))],
                Some(40),
                retry(Database),
            ),
            (
                vec![(Snapshot, whole(30)), (Log, undecided())],
                Some(30),
                retry(Log),
            ),
            (
                vec![(Database, whole(40)), (Log, undecided())],
                Some(40),
                take(Database, 40),
            ),
            (
                vec![(Snapshot, undecided()), (Log, whole(40))],
                Some(40),
                take(Log, 40),
            ),
            (
                vec![(Snapshot, undecided()), (Log, whole(12))],
                Some(40),
                retry(Snapshot),
            ),
            (
                vec![(Snapshot, undecided()), (Log, whole(12))],
                None,
                retry(Snapshot),
            ),
            (vec![(Database, damaged())], None, help(Database)),
            (
                vec![(Database, whole(1)), (Log, damaged())],
                None,
                help(Log),
            ),
            (vec![(Database, whole(1))], Some(40), Choice::StartEmpty),
            (vec![], Some(40), Choice::StartEmpty),
        ];
        for (trials, reached, expected) in cases {
            let reached = reached.map(|revision| Reached {
                revision,
                time: Timestamp(0),
            });
            assert_eq!(
                choose(&trials, reached),
                expected,
                "{trials:?} after {reached:?}"
            );
        }
    }
}
