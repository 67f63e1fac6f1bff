//! Histories in which the judge sees every request.

use std::time::Duration;

use super::disk::{LOWER, Number, UPPER};
use super::history::History;
use super::judge::{LONG_QUIET, Verdict};
use crate::plan::Input;
use crate::plan::prune::Rule;

const MINUTE: Duration = Duration::from_secs(60);
/// Objects with no annotation, of no protected kind, in no Namespace of ours.
const PLAIN: [usize; 20] = [
    8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 19, 20, 21, 23, 24, 25, 26, 27, 28, 29,
];

/// The seeds to play, which `TRUEUP_TEST_SEEDS` can set.
pub fn seeds() -> std::ops::Range<u64> {
    let seeds = std::env::var("TRUEUP_TEST_SEEDS").unwrap_or("0..100".into());
    let (first, end) = seeds
        .split_once("..")
        .expect("TRUEUP_TEST_SEEDS is a range, such as 0..10000");
    first.parse().unwrap()..end.parse().unwrap()
}

fn judged(seed: u64, play: impl FnOnce(&mut History) -> Verdict) -> History {
    let mut history = History::new(seed);
    if let Err(verdict) = play(&mut history) {
        panic!(
            "{}\n{:#?}\nseed {seed}: {verdict}",
            history.log(),
            history.world.planner.status()
        );
    }
    history
}

fn deploy(history: &mut History, stack: &'static str, numbers: &[usize]) -> Verdict {
    history.declare(LOWER, stack, numbers.iter().copied().map(Number), 0);
    history.save()?;
    history.pass(MINUTE)
}

#[test]
fn any_history_deletes_only_what_may_go_and_all_that_should() {
    let seeds = seeds();
    let mut deletions = 0;
    for seed in seeds.clone() {
        let mut world = judged(seed, History::play).world;
        let status = world.planner.status();
        assert!(
            status.converged && status.pending.is_empty(),
            "seed {seed}: {status:#?}"
        );
        assert!(world.planner.is_quiet());

        // A second plan is empty, in this daemon and in the next.
        let done = (world.writes, world.deleted.len());
        world.planner.take(Input::Resync);
        world.planner.touch_everything();
        world.run_out();
        world.restart(true);
        world.run_out();
        assert_eq!((world.writes, world.deleted.len()), done, "seed {seed}");
        assert_eq!(world.planner.status().checksum, status.checksum);
        deletions += done.1;
    }
    assert!(
        deletions > 5 * seeds.count(),
        "only {deletions} deletions were exercised"
    );
}

#[test]
fn rare_histories_are_judged_too() {
    // A late watch event of a move between stacks; a disputed object that only a stored revision claims;
    // a removal while an approved mass loss is still terminating; a disputed object that a lower directory declares.
    for seed in [8584, 8943, 5182, 9950] {
        let status = judged(seed, History::play).world.planner.status();
        assert!(status.converged, "seed {seed}");
    }
}

#[test]
#[ignore = "slow"]
fn the_judge_notices_when_any_one_rule_is_taken_out() {
    use Rule::*;
    let rules = [
        Keep,
        Needed,
        Residents,
        Alone,
        Paused,
        Unread,
        Directory,
        Protected,
        OwnsKept,
        OwnsHeld,
        OwnsProtected,
        MassLoss,
        LastingLoss,
        WholeStack,
        Unlisted,
        Unapplied,
        Disputed,
        Enabled,
        Delay,
        DelayAfterHold,
        DelayAfterChange,
        Rescan,
        InUse,
        Overrides,
        Covers,
        QuietBeforeAdopting,
    ];
    for rule in rules {
        rule.take_out();
        let objection = (0..300).find_map(|seed| Some((seed, History::new(seed).play().err()?)));
        println!("without {rule:?}: {objection:?}");
        // Its other objection, that something is left over, would prove nothing about this rule.
        assert!(
            objection.is_some_and(|(_, objection)| objection.contains(", but ")),
            "{rule:?}"
        );
    }
}

#[test]
#[ignore = "slow"]
fn the_judge_notices_an_owner_that_goes_while_a_kind_cannot_be_listed() {
    Rule::Unlisted.take_out();
    let owner_seeds = (0..300).step_by(5);
    let mut objections = owner_seeds.filter_map(|seed| History::new(seed).play().err());
    assert!(objections.any(|it| it.contains("it owns an object that must stay")));
}

#[test]
fn a_slow_copy_into_an_emptied_directory_deletes_nothing() {
    let history = judged(0, |history| {
        deploy(history, "a", &PLAIN)?;
        let whole = history.disk.clone();
        history.disk.0[LOWER].stacks.clear();
        history.save()?;
        history.pass(MINUTE)?;
        history.copy_slowly(LOWER, whole)?;
        history.pass(LONG_QUIET)
    });
    assert_eq!(history.world.deleted, []);
}

#[test]
fn a_mass_loss_stays_held_after_a_partial_approval_and_a_restart() {
    for with_state in [true, false] {
        let history = judged(0, |history| {
            deploy(history, "a", &PLAIN[..8])?;
            history.disk.0[LOWER]
                .stacks
                .entry("a")
                .or_default()
                .objects
                .retain(|number, _| number.0 == 8);
            history.save()?;
            history.pass(MINUTE)?;
            for number in 9..12 {
                history.confirm_object(Number(number))?;
            }
            history.pass(MINUTE)?;
            history.restart(with_state)?;
            history.pass(LONG_QUIET)
        });
        assert_eq!(history.world.deleted.len(), 3);
    }
}

#[test]
fn a_mass_loss_stays_held_when_its_empty_folder_is_removed() {
    let history = judged(0, |history| {
        deploy(history, "a", &PLAIN[..7])?;
        deploy(history, "b", &PLAIN[7..])?;
        history.disk.0[LOWER]
            .stacks
            .entry("a")
            .or_default()
            .objects
            .clear();
        history.save()?;
        history.pass(MINUTE)?;
        history.disk.0[LOWER].stacks.remove("a");
        history.save()?;
        history.pass(LONG_QUIET)
    });
    assert_eq!(history.world.deleted, []);
}

#[test]
fn with_pruning_off_a_lower_directory_takes_over_only_when_it_is_approved() {
    let mut history = judged(0, |history| {
        deploy(history, "a", &PLAIN[..2])?;
        deploy(history, "b", &PLAIN[2..4])?;
        history.declare(
            UPPER,
            "a",
            [Number(PLAIN[0]), Number(PLAIN[1])].into_iter(),
            1,
        );
        history.declare(UPPER, "c", [Number(PLAIN[2])].into_iter(), 1);
        history.declare(UPPER, "d", [Number(PLAIN[4])].into_iter(), 1);
        history.save()?;
        history.pass(MINUTE)?;
        history.turn_pruning_off()?;
        history.disk.0[UPPER]
            .stacks
            .retain(|stack, _| *stack == "d");
        history.save()?;
        history.pass(LONG_QUIET)?;
        history.confirm(None)?;
        history.pass(MINUTE)
    });
    assert!(history.world.planner.status().converged);
}
