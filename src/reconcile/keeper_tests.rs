//! Each row of a story is one turn of the loop: its millisecond, what arrives, and what the keeper then
//! asks for.

use std::time::{Duration, Instant};

use super::keeper::Leadership::{Expired, Leader, NoElection, Standby, Undecided};
use super::keeper::{KeeperAction, KeeperEvent, Leadership, PlannedRecord, RecordKeeper};
use crate::client::ApiError;
use crate::cluster::{LastWriter, Owner, RecordContent, RecordSecret, SignedRecord};
use crate::object::{Checksum, GroupKind};
use crate::plan::{Access, Peers, Record};

use KeeperEvent::{Changed, Disconnected, Listed, Tick, Unreadable, Written};

struct Story {
    keeper: RecordKeeper,
    start: Instant,
    leadership: Leadership,
    record: Record,
    knows_orphans: bool,
}

impl Story {
    fn new(leadership: Leadership) -> Self {
        Self {
            keeper: RecordKeeper::new("me".into(), Owner::new("main"), Access::Write),
            start: Instant::now(),
            leadership,
            record: Record::default(),
            knows_orphans: true,
        }
    }

    #[track_caller]
    fn goes<const N: usize>(&mut self, rows: [(u64, KeeperEvent<'static>, &str); N]) {
        for (millis, event, expected) in rows {
            let now = self.start + Duration::from_millis(millis);
            let planned = PlannedRecord {
                record: &self.record,
                files: (self.leadership != NoElection).then(|| Checksum::of("our files")),
                knows_orphans: self.knows_orphans,
            };
            let mut step = Vec::new();
            if !matches!(event, Tick) {
                step.extend(self.keeper.on(event, self.leadership, now));
            }
            step.extend(self.keeper.on(Tick, self.leadership, now));
            step.extend(
                self.keeper
                    .on(KeeperEvent::Planned(planned), self.leadership, now),
            );
            let words: Vec<_> = step.iter().filter_map(describe).collect();
            assert_eq!(words.join(", "), expected, "at {millis} ms");
        }
    }
}

fn describe(action: &KeeperAction) -> Option<String> {
    Some(match action {
        KeeperAction::Merge(_) => "merge".into(),
        KeeperAction::Permit {
            access,
            peers: Peers::Rival(_),
        } => format!("{access:?} Rival"),
        KeeperAction::Permit { access, peers } => format!("{access:?} {peers:?}"),
        KeeperAction::DisputeOrphans => "dispute".into(),
        KeeperAction::Write {
            resource_version: Some(version),
            ..
        } => format!("replace {version}"),
        KeeperAction::Write { .. } => "create".into(),
        KeeperAction::Probe => "probe".into(),
        KeeperAction::ShowError(Some(_)) => "error".into(),
        KeeperAction::ShowRival(Some(_)) => "warn".into(),
        KeeperAction::ShowRival(None) => "all clear".into(),
        KeeperAction::Confirm(_) | KeeperAction::ShowError(None) => return None,
    })
}

fn elected(version: u32, daemon: &str, files: Option<&str>) -> RecordSecret {
    let writer = LastWriter {
        daemon: daemon.into(),
        files: files.map(Checksum::of),
    };
    RecordSecret {
        resource_version: Some(version.to_string()),
        content: RecordContent::Valid(Box::new(SignedRecord {
            record: Record::default(),
            writer,
        })),
    }
}

fn signed(version: u32, daemon: &str) -> RecordSecret {
    elected(version, daemon, None)
}

fn refused(code: u16) -> ApiError {
    ApiError::from_answer(code, None, b"")
}

#[test]
fn a_first_start_creates_the_record_and_a_restart_writes_nothing() {
    Story::new(NoElection).goes([
        (0, Tick, "None Unknown"),
        (
            1,
            Listed(RecordSecret::default()),
            "merge, Write Unknown, create",
        ),
        (2, Tick, "Write Unknown"),
        (3, Written(Ok(signed(1, "me"))), "Write Alone"),
        (4, Disconnected, "None Unknown"),
        (5, Listed(signed(1, "me")), "merge, Write Alone"),
    ]);
}

#[test]
fn a_daemon_whose_signature_was_replaced_has_three_seconds_to_answer() {
    Story::new(NoElection).goes([
        (
            0,
            Listed(signed(1, "old")),
            "merge, Write Unknown, replace 1",
        ),
        (10, Written(Ok(signed(2, "me"))), "Write Unknown"),
        (3009, Tick, "Write Unknown"),
        (3010, Tick, "Write Alone"),
    ]);
}

#[test]
fn a_rival_is_answered_at_once_then_slowly_and_is_forgotten_when_silent() {
    Story::new(NoElection).goes([
        (0, Listed(signed(1, "me")), "merge, Write Alone"),
        (
            100,
            Changed(signed(2, "rival")),
            "merge, Write Rival, warn, replace 2",
        ),
        (110, Written(Ok(signed(3, "me"))), "Write Rival"),
        (200, Changed(signed(4, "rival")), "merge, Write Rival"),
        (2199, Tick, "Write Rival"),
        (2200, Tick, "Write Rival, replace 4"),
        (2210, Written(Ok(signed(5, "me"))), "Write Rival"),
        (12_199, Tick, "Write Rival"),
        (12_200, Tick, "Write Alone, all clear"),
    ]);
}

#[test]
fn a_new_kind_does_not_wait_for_the_turn_to_answer_a_rival() {
    let mut story = Story::new(NoElection);
    story.goes([
        (0, Listed(signed(1, "me")), "merge, Write Alone"),
        (
            1,
            Changed(signed(2, "rival")),
            "merge, Write Rival, warn, replace 2",
        ),
        (2, Written(Ok(signed(3, "me"))), "Write Rival"),
        (3, Changed(signed(4, "rival")), "merge, Write Rival"),
    ]);
    story.record.kinds.insert(GroupKind::new("", "ConfigMap"));
    story.goes([(4, Tick, "Write Rival, replace 4")]);
}

#[test]
fn an_older_version_counts_from_a_list_and_not_from_a_watch() {
    Story::new(NoElection).goes([
        (0, Listed(signed(10, "me")), "merge, Write Alone"),
        (1, Changed(signed(9, "old")), "Write Alone"),
        (
            2,
            Listed(signed(9, "old")),
            "merge, Write Rival, warn, replace 9",
        ),
    ]);
}

#[test]
fn failed_writes_back_off_and_are_reported_only_when_they_last() {
    let mut story = Story::new(NoElection);
    story.goes([
        (
            0,
            Listed(RecordSecret::default()),
            "merge, Write Unknown, create",
        ),
        (0, Written(Err(refused(504))), "probe, Write Unknown"),
        (19, Tick, "Write Unknown"),
        (20, Tick, "Write Unknown, create"),
        (20, Written(Err(refused(403))), "Write Unknown"),
        (60, Tick, "Write Unknown, create"),
        (60, Written(Err(refused(403))), "Write Unknown"),
        (140, Tick, "Write Unknown, create"),
        (140, Written(Err(refused(403))), "error, Write Unknown"),
    ]);
    assert_eq!(
        story.keeper.next_timer(),
        Some(story.start + Duration::from_millis(300))
    );
    story.goes([
        (300, Tick, "Write Unknown, create"),
        (301, Written(Ok(signed(1, "me"))), "Write Alone"),
    ]);
    assert_eq!(story.keeper.error(), None);
}

#[test]
fn a_record_that_is_unreadable_or_of_a_newer_version_gives_no_access() {
    let newer = RecordSecret {
        content: RecordContent::Newer { format: 2 },
        ..signed(1, "")
    };
    Story::new(NoElection).goes([
        (0, Unreadable(refused(403)), "error, None Unknown"),
        (1, Listed(newer), "merge, error, None Unknown"),
        (2, Listed(RecordSecret::default()), "Write Unknown, create"),
    ]);
}

#[test]
fn a_preview_never_writes() {
    let keeper = RecordKeeper::new("me".into(), Owner::new("main"), Access::Read);
    let mut story = Story {
        keeper,
        ..Story::new(NoElection)
    };
    story.goes([(0, Listed(signed(1, "daemon")), "merge, Read Unknown")]);
}

#[test]
fn a_new_leader_disputes_orphans_first_if_the_last_had_other_files() {
    for (their_files, before_survey, after_survey) in [
        ("our files", "Write Unknown, replace 1", "Write Unknown"),
        (
            "other files",
            "Write Unknown",
            "Write Unknown, dispute, replace 1",
        ),
    ] {
        let mut story = Story::new(Undecided);
        story.goes([(
            0,
            Listed(elected(1, "last", Some(their_files))),
            "merge, None Unknown",
        )]);
        story.leadership = Standby;
        story.goes([(1, Tick, "Read Unknown")]);
        story.leadership = Leader;
        story.knows_orphans = false;
        story.goes([(2, Tick, before_survey)]);
        story.knows_orphans = true;
        story.goes([
            (3, Tick, after_survey),
            (
                4,
                Written(Ok(elected(2, "me", Some("our files")))),
                "Write Alone",
            ),
        ]);
    }
}

#[test]
fn the_next_leader_is_no_rival_once_our_lease_has_run_out() {
    for (leadership, expected) in [
        (Leader, "merge, Write Rival, warn, replace 2"),
        (Expired, "merge, Write Alone, replace 2"),
        (Standby, "merge, Read Unknown"),
    ] {
        let mut story = Story::new(Leader);
        story.goes([(
            0,
            Listed(elected(1, "me", Some("our files"))),
            "merge, Write Alone",
        )]);
        story.leadership = leadership;
        story.goes([(1, Changed(elected(2, "next", Some("our files"))), expected)]);
    }
}
