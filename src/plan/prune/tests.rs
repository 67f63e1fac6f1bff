//! The rules, as tables. Whole histories are judged in `plan::tests`.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::absence::{Absence, Activity};
use super::losses::{Beginnings, Scope};
use super::rules::Hold;
use super::*;
use crate::object::{GroupKind, ObjectId};
use crate::stack::PrunePolicy;

const DELAY: Duration = Duration::from_secs(30);

fn id(kind: &str, name: &str) -> ObjectId {
    ObjectId::new(GroupKind::new("", kind), Some("shop"), name)
}

/// An object that nothing holds: one of a stack of 10, in a directory of 100.
fn facts(kind: &str, name: &str) -> Facts {
    Facts {
        removal: Removal::Object(id(kind, name)),
        stack: "shop".into(),
        stack_size: StackSize::Objects(9),
        place: directory(Presence::Present, 99),
        object: Some(ObjectFacts::default()),
    }
}

fn directory(presence: Presence, size: usize) -> Place {
    Place::Directory {
        path: "/m".into(),
        presence,
        size,
    }
}

fn policy() -> Policy {
    Policy {
        enabled: true,
        delay: DELAY,
        ..Policy::default()
    }
}

fn situation(policy: &Policy) -> Situation<'_> {
    Situation {
        policy,
        unread: Vec::new(),
        rival: None,
        unseen: None,
        dependents_unknown: None,
        is_surveyed: true,
        is_complete: true,
        is_settled: true,
        may_delete: true,
        is_preview: false,
        declared_again: Default::default(),
    }
}

#[test]
fn each_fact_of_an_object_gives_its_hold() {
    let stored_data = Hold::Protected("deleting it can destroy stored data");
    let adopted = Hold::Protected("it existed before trueup first applied it");
    let plain = ObjectFacts::default;
    let widgets = GroupKind::new("example.test", "Widget");
    let table = [
        ("ConfigMap", plain(), vec![]),
        (
            "ConfigMap",
            ObjectFacts {
                prune: Some(false),
                ..plain()
            },
            vec![Hold::AnnotatedToKeep],
        ),
        (
            "ConfigMap",
            ObjectFacts {
                create_only: true,
                ..plain()
            },
            vec![Hold::Protected("it is create-only")],
        ),
        (
            "ConfigMap",
            ObjectFacts {
                adopted: true,
                ..plain()
            },
            vec![adopted.clone()],
        ),
        (
            "ConfigMap",
            ObjectFacts {
                adopted: true,
                prune: Some(true),
                ..plain()
            },
            vec![],
        ),
        (
            "ConfigMap",
            ObjectFacts {
                paused: true,
                ..plain()
            },
            vec![Hold::Paused],
        ),
        (
            "ConfigMap",
            ObjectFacts {
                unapplied: true,
                ..plain()
            },
            vec![Hold::Unapplied],
        ),
        (
            "ConfigMap",
            ObjectFacts {
                disputed: true,
                ..plain()
            },
            vec![Hold::Disputed],
        ),
        ("PersistentVolumeClaim", plain(), vec![stored_data.clone()]),
        (
            "PersistentVolumeClaim",
            ObjectFacts {
                prune: Some(true),
                ..plain()
            },
            vec![],
        ),
        (
            "PersistentVolumeClaim",
            ObjectFacts {
                adopted: true,
                paused: true,
                ..plain()
            },
            vec![Hold::Paused, stored_data, adopted],
        ),
        (
            "Namespace",
            ObjectFacts {
                prune: Some(true),
                needed_by: Some(id("Secret", "pin")),
                ..plain()
            },
            vec![Hold::Needed(id("Secret", "pin"))],
        ),
        (
            "Namespace",
            ObjectFacts {
                prune: Some(true),
                unlisted_residents: Some(widgets.clone()),
                ..plain()
            },
            vec![Hold::Unlisted(widgets)],
        ),
    ];
    for (kind, object, expected) in table {
        let facts = Facts {
            object: Some(object),
            ..facts(kind, "x")
        };
        assert_eq!(
            rules::holds(&facts, &situation(&policy()), &Losses::default(), None),
            expected,
            "{facts:?}"
        );
    }
}

#[test]
fn each_state_of_the_files_gives_its_hold_to_deletions_and_overrides_alike() {
    let table = [
        (Place::Builtin, None, ""),
        (
            Place::ForeignBuiltin,
            None,
            "it is a built-in, and this run uses --dir",
        ),
        (
            Place::Unconfigured,
            None,
            "it came from a directory that is not configured now",
        ),
        (
            directory(Presence::Empty, 0),
            None,
            "/m is empty, as an absent mount would be",
        ),
        (
            directory(Presence::Lost, 0),
            Some("/m"),
            "/m is missing or cannot be read",
        ),
        (
            directory(Presence::Present, 9),
            Some("/site"),
            "/site could not be read, and it may have moved there",
        ),
        (
            directory(Presence::Empty, 0),
            Some("stack db"),
            "stack db could not be read, and it may have moved there; /m is empty, as an absent mount would be",
        ),
    ];
    for (place, unread, expected) in table {
        let policy = policy();
        let situation = Situation {
            unread: unread.into_iter().map(Into::into).collect(),
            ..situation(&policy)
        };
        let deletion = Facts {
            place,
            ..facts("Service", "x")
        };
        let lost_override = Facts {
            removal: Removal::Override(id("Service", "x")),
            object: None,
            ..deletion.clone()
        };
        for facts in [deletion, lost_override] {
            let holds = rules::holds(&facts, &situation, &Losses::default(), None);
            assert_eq!(
                holds
                    .iter()
                    .map(Hold::to_string)
                    .collect::<Vec<_>>()
                    .join("; "),
                expected
            );
        }
    }
}

#[test]
fn the_config_holds_deletions_and_the_end_of_an_override() {
    let adopted = Facts {
        object: Some(ObjectFacts {
            adopted: true,
            ..Default::default()
        }),
        ..facts("Secret", "x")
    };
    let lost_override = Facts {
        removal: Removal::Override(id("Secret", "x")),
        object: None,
        ..adopted.clone()
    };
    let holds =
        |facts, policy: Policy| rules::holds(facts, &situation(&policy), &Losses::default(), None);
    let prunes_adopted = || Policy {
        adopted: PrunePolicy::Prune,
        ..policy()
    };
    assert_eq!(holds(&adopted, prunes_adopted()), []);
    assert_eq!(
        holds(
            &adopted,
            Policy {
                enabled: false,
                ..prunes_adopted()
            }
        ),
        [Hold::PruningOff]
    );
    assert_eq!(
        holds(
            &lost_override,
            Policy {
                enabled: false,
                ..policy()
            }
        ),
        [Hold::PruningOff]
    );
}

#[test]
fn unlisted_pods_hold_only_what_a_pod_can_use() {
    let why = Arc::from("forbidden");
    for (kind, is_held) in [
        ("ConfigMap", true),
        ("Secret", true),
        ("ServiceAccount", true),
        ("Service", false),
    ] {
        let holds = rules::holds(
            &facts(kind, "x"),
            &situation(&policy()),
            &Losses::default(),
            Some(&why),
        );
        assert_eq!(!holds.is_empty(), is_held, "{kind}");
    }
}

fn lose(lost: usize, stack_size: StackSize, directory_size: usize) -> Vec<Facts> {
    let place = directory(Presence::Present, directory_size);
    (0..lost)
        .map(|name| Facts {
            stack_size,
            place: place.clone(),
            ..facts("Service", &name.to_string())
        })
        .collect()
}

#[test]
fn a_mass_loss_is_five_or_more_and_over_half() {
    use PrunePolicy::{Hold, Prune};
    use StackSize::{Gone, Objects, Unread};
    let stack = Scope::Stack("shop".into());
    let whole = Scope::WholeStack("shop".into());
    let directory = Scope::Directory("/m".into());
    let table = [
        (4, Objects(0), 0, Prune, vec![]),
        (5, Objects(5), 5, Prune, vec![]),
        (5, Objects(4), 50, Prune, vec![stack.clone()]),
        (5, Objects(4), 4, Prune, vec![stack, directory.clone()]),
        (9, Gone, 9, Prune, vec![]),
        (9, Gone, 8, Prune, vec![directory]),
        (5, Gone, 50, Hold, vec![whole]),
        (4, Gone, 50, Hold, vec![]),
        (9, Unread, 0, Hold, vec![]),
    ];
    for (lost, stack_size, directory_size, whole_stacks, expected) in table {
        let facts = lose(lost, stack_size, directory_size);
        let policy = Policy {
            whole_stacks,
            ..policy()
        };
        let mut losses = Losses::default();
        losses.update(
            &facts,
            &situation(&policy),
            &mut Beginnings::new(),
            Instant::now(),
        );
        assert_eq!(
            losses.holding(&facts[0]).collect::<Vec<_>>(),
            expected,
            "{lost} lost, {stack_size:?} kept"
        );
    }
}

#[test]
fn objects_that_wait_for_their_finalizers_make_no_mass_loss_of_a_later_removal() {
    let mut facts = lose(9, StackSize::Objects(5), 99);
    for object in facts[2..].iter_mut().flat_map(|facts| &mut facts.object) {
        object.progress = Deletability::Terminating;
    }
    let mut losses = Losses::default();
    losses.update(
        &facts,
        &situation(&policy()),
        &mut Beginnings::new(),
        Instant::now(),
    );
    assert_eq!(losses.holding(&facts[0]).count(), 0);
}

#[test]
fn a_mass_loss_ends_only_when_its_own_objects_come_back() {
    // Seven of eight are lost. Then, this much later: how many still are, whether the others came back or
    // were deleted, and how many the stack now declares.
    let table = [
        (60, 4, false, 1, true),
        (60, 1, false, 0, true),
        (60, 7, false, 20, true),
        (1, 7, false, 20, false),
        (60, 5, true, 3, true),
        (60, 4, true, 4, false),
    ];
    for (seconds, still_lost, came_back, kept, is_held) in table {
        let policy = policy();
        let start = Instant::now();
        let mut losses = Losses::default();
        let mut began = Beginnings::new();
        losses.update(
            &lose(7, StackSize::Objects(1), 99),
            &situation(&policy),
            &mut began,
            start,
        );
        let mut stored: Losses = serde_json::from_value(serde_json::json!(losses)).unwrap();
        let mut later = situation(&policy);
        if came_back {
            let lost = lose(7, StackSize::Objects(1), 99);
            let returned = &lost[still_lost..];
            later.declared_again = returned.iter().map(|facts| facts.removal.key()).collect();
        }
        let facts = lose(still_lost, StackSize::Objects(kept), 99);
        stored.update(
            &facts,
            &later,
            &mut began,
            start + Duration::from_secs(seconds),
        );
        assert_eq!(
            stored.holding(&facts[0]).count() > 0,
            is_held,
            "{still_lost} lost and {kept} kept"
        );
    }
}

#[test]
fn an_unlisted_kind_holds_only_where_it_could_hide_a_mass_loss() {
    let widgets = GroupKind::new("example.test", "Widget");
    for (unseen, expected) in [
        (0, vec![]),
        (1, vec![]),
        (2, vec![Hold::Unlisted(widgets.clone())]),
    ] {
        let facts = lose(3, StackSize::Objects(2), 99);
        let policy = policy();
        let situation = Situation {
            unseen: Some((widgets.clone(), unseen)),
            ..situation(&policy)
        };
        let mut losses = Losses::default();
        losses.update(&facts, &situation, &mut Beginnings::new(), Instant::now());
        assert_eq!(rules::holds(&facts[0], &situation, &losses, None), expected);
    }
}

#[test]
fn the_delay_starts_again_after_holds_and_changes_up_to_a_limit() {
    #[derive(Clone, Copy)]
    enum Step {
        Held,
        Free,
        Change,
        /// Something that went at this second is declared again.
        Return(u64),
    }
    use Step::{Change, Free, Held, Return};
    let table: [(&[(u64, Step)], u64); 8] = [
        (&[], 30),
        (&[(0, Held), (100, Free)], 130),
        (&[(20, Change)], 50),
        (&[(590, Change)], 600),
        (&[(589, Held), (590, Free)], 600),
        (&[(500, Held), (590, Free), (615, Change)], 645),
        (&[(590, Change), (590, Return(0))], 620),
        (&[(590, Change), (590, Return(580))], 600),
    ];
    for (steps, due) in table {
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        let mut absence = Absence::new(start);
        for (seconds, step) in steps.iter().copied() {
            let mut activity = Activity::default();
            match step {
                Held => absence.set_held(true, DELAY, at(seconds)),
                Free => absence.set_held(false, DELAY, at(seconds)),
                Change => activity.note_change(at(seconds)),
                Return(went) => activity.note_return(&Absence::new(at(went)), at(seconds)),
            }
            absence.meet(&activity, DELAY);
        }
        assert_eq!((absence.due(DELAY) - start).as_secs(), due);
    }
}
