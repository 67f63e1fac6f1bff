//! The planner's promises, over seeded random histories.

mod stories;
mod world;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use world::{DIRECTORY, World, id_of};

use crate::object::{Object, ObjectId, Origin, StackName};

const STACKS: [&str; 4] = ["a", "b", "c", "d"];
const OBJECTS: usize = 24;

/// Object `number` is always the same identity, with the same marks.
fn object(stack: &str, number: usize, content: &str) -> Arc<Object> {
    let kind =
        ["ConfigMap", "Secret", "ConfigMap", "ReplicationController", "ConfigMap", "Namespace"][number % 6];
    let annotations = match number % 7 {
        0 => json!({"trueup/prune": "false"}),
        1 => json!({"trueup/wave": "1"}),
        _ => json!({}),
    };
    let metadata =
        json!({"name": format!("o{number}"), "annotations": annotations, "labels": {"content": content}});
    let origin = Origin { source: format!("{DIRECTORY}/{stack}/all.yaml").into(), line: 1 };
    Arc::new(
        Object::new(json!({"apiVersion": "v1", "kind": kind, "metadata": metadata}), "o5", origin).unwrap(),
    )
}

/// Declares the object in `stack` alone, or nowhere.
fn declare(world: &mut World, stack: Option<&str>, number: usize, content: &str) -> Vec<StackName> {
    let mut touched = Vec::new();
    for (name, files) in &mut world.files {
        let before = files.objects.len();
        files.objects.retain(|object| object.declared.name() != format!("o{number}"));
        touched.extend((files.objects.len() != before).then(|| name.clone()));
    }
    if let Some(stack) = stack {
        let objects = &mut world.files.entry(stack.into()).or_default().objects;
        objects.insert(world.rng.usize(..=objects.len()), object(stack, number, content));
        touched.push(stack.into());
    }
    touched
}

fn disturb(world: &mut World) {
    let (stack, number) = (STACKS[world.rng.usize(..STACKS.len())], world.rng.usize(..OBJECTS));
    let mut touched = vec![StackName::from(stack)];
    match world.rng.u8(..20) {
        0..=7 => {
            for offset in 0..world.rng.usize(1..5) {
                let content =
                    if world.rng.u8(..12) == 0 { "invalid".into() } else { world.rng.u8(..3).to_string() };
                touched.extend(declare(world, Some(stack), (number + offset) % OBJECTS, &content));
            }
        }
        8 | 9 => touched.extend(declare(world, None, number, "")),
        10 => drop(world.files.remove(stack)),
        11 => world.files.entry(stack.into()).or_default().broken = true,
        12 | 13 => world.files.values_mut().for_each(|files| files.broken = false),
        14 if stack != "a" => world.files.entry(stack.into()).or_default().depends_on = vec!["a".into()],
        15 | 16 => {
            let delete = world.rng.bool();
            world.drift(&id_of(&object(stack, number, "")), delete);
        }
        17 => {
            let state = world.rng.bool();
            world.restart(state);
        }
        _ => {
            let seconds = world.rng.u64(..90);
            world.pass(Duration::from_secs(seconds));
        }
    }
    touched.extend(world.files.keys().cloned());
    world.announce(&touched);
}

fn mend(world: &mut World) {
    world.flakiness = 0;
    world.files.entry("a".into()).or_default();
    for (name, files) in &mut world.files {
        files.broken = false;
        for declared in files.objects.iter_mut().filter(|object| object.json().contains("invalid")) {
            *declared = object(name, declared.declared.name()[1..].parse().unwrap(), "mended");
        }
    }
    world.announce(&STACKS.map(Into::into));
}

#[test]
fn any_history_converges_and_deletes_nothing_wanted_or_held() {
    let mut deletions = 0;
    for seed in 0..std::env::var("TRUEUP_TEST_SEEDS").map_or(60, |seeds| seeds.parse().unwrap()) {
        println!("seed {seed}");
        let mut world = World::new(seed);
        world.flakiness = 10;
        for _ in 0..40 {
            disturb(&mut world);
            (0..world.rng.usize(..40)).for_each(|_| _ = world.step());
        }
        mend(&mut world);
        world.run_out();

        let status = world.planner.status();
        assert!(status.converged && status.pending.is_empty(), "{status:#?}");
        assert!(world.planner.is_quiet());
        let declared: Vec<_> = world.files.values().flat_map(|files| &files.objects).collect();
        for object in &declared {
            let live = world.cluster.get(&id_of(object)).map(|(live, content)| (&live.source, *content));
            assert_eq!(live, Some((&object.origin.source, Some(object.checksum))), "{object:?}");
        }
        assert_eq!((status.objects, world.planner.summary().applied), (declared.len(), declared.len()));
        let is_left_over = |id: &&ObjectId| declared.iter().all(|object| id_of(object) != **id);
        let left_over: BTreeSet<_> =
            world.cluster.keys().filter(is_left_over).map(ObjectId::to_string).collect();
        assert_eq!(left_over, status.held.into_iter().map(|held| held.object).collect());

        // A second plan is empty, in this daemon and in the next.
        let done = (world.writes, world.deleted.len());
        world.planner.resync();
        world.planner.touch_all();
        world.run_out();
        assert_eq!((world.writes, world.deleted.len()), done);
        world.restart(true);
        world.run();
        assert_eq!((world.writes, world.planner.status().checksum), (done.0, status.checksum));
        deletions += done.1;
    }
    assert!(deletions > 40, "only {deletions} deletions were exercised");
}
