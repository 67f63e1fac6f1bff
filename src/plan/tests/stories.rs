//! Single histories that once went wrong.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use super::world::{DIRECTORY, World, id_of};
use crate::diagnostic::Origin;
use crate::object::Object;
use crate::plan::health::Health;
use crate::plan::{Access, Input, KindEvent, NodeReport};
use crate::stack::{Chart, CrdPolicy, OwnCrds, Release};

fn converged_with(count: usize) -> World {
    let mut world = World::new(0);
    let objects: Vec<_> = (0..count)
        .map(|number| config("a", &format!("o{number}"), "first"))
        .collect();
    save(&mut world, "a", &objects.iter().collect::<Vec<_>>());
    assert_eq!(world.cluster.len(), count);
    world
}

#[test]
fn approving_one_of_a_mass_loss_does_not_free_the_rest() {
    let mut world = converged_with(6);
    world.files.get_mut("a").unwrap().objects.truncate(1);
    world.announce_changes();
    world.run_out();
    let held = world.planner.held_now(None).unwrap();
    assert_eq!(held.len(), 5);
    world.confirm(Some(&held[0].object));
    world.run_out();
    assert_eq!(
        (
            world.deleted.len(),
            world.planner.held_now(None).unwrap().len()
        ),
        (1, 4)
    );
}

#[test]
fn an_object_whose_edit_is_refused_still_has_its_drift_repaired() {
    let mut world = converged_with(1);
    let first = world.files["a"].objects[0].clone();
    save(&mut world, "a", &[&config("a", "o0", "invalid")]);
    world.drift(&id_of(&first), true);
    world.run();
    assert_eq!(world.cluster[&id_of(&first)].1, Some(first.checksum));
    assert!(!world.planner.status().converged);
}

#[test]
fn a_repair_that_fails_once_while_the_edit_is_refused_is_tried_again() {
    let mut world = converged_with(1);
    let first = world.files["a"].objects[0].clone();
    save(&mut world, "a", &[&config("a", "o0", "invalid")]);
    world.flakiness = 100;
    world.drift(&id_of(&first), true);
    world.run();
    assert!(world.cluster.is_empty());
    world.flakiness = 0;
    world.run_out();
    assert_eq!(world.cluster[&id_of(&first)].1, Some(first.checksum));
}

#[test]
fn writes_go_on_when_access_returns_on_the_same_connection() {
    let mut world = converged_with(1);
    world.planner.take(Input::Access(Access::None));
    world.run();
    world.planner.take(Input::Access(Access::Write));
    let edited = config("a", "o0", "second");
    save(&mut world, "a", &[&edited]);
    assert_eq!(world.cluster[&id_of(&edited)].1, Some(edited.checksum));
}

#[test]
fn a_mistyped_kind_leaves_the_record_with_its_file() {
    let mut world = converged_with(1);
    let typo = manifest("b", "ConfigMop", "x", json!({}), json!({}));
    world.files.entry("b".into()).or_default().objects = vec![typo.clone()];
    world.announce_changes();
    world.planner.settle();
    world.planner.take_effects();
    world.planner.take(Input::Kind(
        typo.kind().clone(),
        KindEvent::Missing { patient: false },
    ));
    assert!(world.planner.record().kinds.contains(typo.kind()));
    save(&mut world, "b", &[]);
    assert!(!world.planner.record().kinds.contains(typo.kind()));
}

#[test]
fn a_directory_that_never_rests_prunes_after_twenty_delays() {
    let mut world = converged_with(2);
    world.files.get_mut("a").unwrap().objects.truncate(1);
    let deleted_at = (0..100).find(|turn| {
        save(&mut world, "b", &[&config("b", "busy", &turn.to_string())]);
        world.pass(Duration::from_secs(10));
        world.run();
        !world.deleted.is_empty()
    });
    // The delay is 30 s, so the limit is reached in the sixtieth turn.
    assert_eq!(deleted_at, Some(59));
}

#[test]
fn a_broken_file_does_not_revive_the_pruned_stack_of_its_name() {
    for restart in [false, true] {
        let mut world = converged_with(1);
        world.files.entry("b".into()).or_default();
        world.files.remove("a");
        world.announce_changes();
        world.run_out();
        assert!(world.cluster.is_empty());
        world.files.entry("a".into()).or_default().broken = true;
        if restart {
            world.restart(true)
        } else {
            world.announce_changes()
        }
        world.run_out();
        assert!(world.cluster.is_empty());
    }
}

pub fn manifest(
    stack: &str,
    kind: &str,
    name: &str,
    annotations: Value,
    spec: Value,
) -> Arc<Object> {
    let api_version = match kind {
        "Job" => "batch/v1",
        "CustomResourceDefinition" => "apiextensions.k8s.io/v1",
        "DaemonSet" | "Deployment" => "apps/v1",
        _ => "v1",
    };
    let metadata = json!({"name": name, "annotations": annotations});
    let value =
        json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec});
    Arc::new(
        Object::new(
            value,
            "ns",
            Origin {
                source: format!("{DIRECTORY}/{stack}/all.yaml").into(),
                line: 1,
            },
        )
        .unwrap(),
    )
}

/// A chart's first release, with no CRD and no hook.
pub fn release(name: &str) -> Release {
    Release {
        chart: Chart {
            release: name.into(),
            namespace: "ns".into(),
            inputs: Default::default(),
        },
        revision: 1,
        order: None,
        is_inherited: false,
        own_crds: OwnCrds::Established,
        crds: Default::default(),
        crd_policy: CrdPolicy::Own,
        hooks: Vec::new(),
        skipped: Vec::new(),
        wait: true,
    }
}

fn config(stack: &str, name: &str, content: &str) -> Arc<Object> {
    manifest(stack, "ConfigMap", name, json!({}), json!(content))
}

pub fn save(world: &mut World, stack: &str, objects: &[&Arc<Object>]) {
    world.files.entry(stack.into()).or_default().objects =
        objects.iter().copied().cloned().collect();
    world.announce_changes();
    world.run();
}

#[test]
fn a_namespace_outlives_a_held_object_in_it() {
    let mut world = World::new(0);
    let namespace = manifest(
        "a",
        "Namespace",
        "ns",
        json!({"trueup/prune": "true"}),
        json!({}),
    );
    save(
        &mut world,
        "a",
        &[
            &namespace,
            &manifest("a", "PersistentVolumeClaim", "data", json!({}), json!({})),
        ],
    );
    save(&mut world, "a", &[]);
    world.run_out();
    assert_eq!(
        (
            world.deleted.len(),
            world.planner.held_now(None).unwrap().len()
        ),
        (0, 2)
    );
}

#[test]
fn releasing_a_namespace_that_stays_held_deletes_nothing_in_it() {
    let mut world = World::new(0);
    let namespace = manifest("a", "Namespace", "ns", json!({}), json!({}));
    let claim = manifest("a", "PersistentVolumeClaim", "data", json!({}), json!({}));
    save(
        &mut world,
        "a",
        &[&namespace, &claim, &config("a", "waits", "1")],
    );
    save(&mut world, "a", &[]);
    world.confirm(Some("Namespace/ns"));
    world.run();
    assert_eq!(world.deleted, []);
}

#[test]
fn an_object_last_declared_as_ignored_is_not_pruned() {
    let mut world = converged_with(1);
    save(
        &mut world,
        "a",
        &[&manifest(
            "a",
            "ConfigMap",
            "o0",
            json!({"trueup/mode": "ignore"}),
            json!("first"),
        )],
    );
    save(&mut world, "a", &[]);
    world.restart(false);
    world.run_out();
    assert_eq!(world.deleted, []);

    save(&mut world, "a", &[&config("a", "o0", "first")]);
    save(&mut world, "a", &[]);
    world.run_out();
    assert_eq!(world.deleted.len(), 1);
}

#[test]
fn a_finished_job_is_remembered_while_its_file_is_away() {
    let mut world = World::new(0);
    let job = manifest(
        "a",
        "Job",
        "once",
        json!({}),
        json!({"ttlSecondsAfterFinished": 0}),
    );
    save(&mut world, "a", &[&job]);
    world.report(&id_of(&job), Health::Ready);
    world.drift(&id_of(&job), true);
    world.run();
    save(&mut world, "a", &[]);
    save(&mut world, "a", &[&job]);
    world.files.clear();
    world.restart(true);
    world.run_out();
    save(&mut world, "a", &[&job]);
    assert_eq!(world.writes, 1);

    save(&mut world, "a", &[]);
    world.run_out();
    save(&mut world, "a", &[&job]);
    assert_eq!(world.writes, 2);
}

#[test]
fn a_workload_restarts_only_when_new_config_has_landed() {
    let mut world = World::new(0);
    let spec = json!({"template": {"spec": {"volumes": [{"configMap": {"name": "pages"}}]}}});
    let web = manifest(
        "b",
        "Deployment",
        "web",
        json!({"trueup/restart-on-change": "true"}),
        spec,
    );
    save(&mut world, "a", &[&config("a", "pages", "first")]);
    save(&mut world, "b", &[&web]);
    let version = |world: &World| world.cluster[&id_of(&web)].0.version;
    let first = version(&world);
    save(&mut world, "a", &[]);
    save(&mut world, "a", &[&config("a", "pages", "invalid")]);
    assert_eq!(version(&world), first);
    save(&mut world, "a", &[&config("a", "pages", "second")]);
    assert_ne!(version(&world), first);
}

#[test]
fn the_owner_of_a_contested_object_keeps_it_over_a_restart() {
    let mut world = World::new(0);
    let owned = config("b", "shared", "b's");
    save(
        &mut world,
        "b",
        &[&owned, &config("b", "x", "1"), &config("b", "y", "1")],
    );
    save(&mut world, "a", &[&config("a", "shared", "a's")]);
    world.files.get_mut("b").unwrap().broken = true;
    world.restart(false);
    world.run();
    assert_eq!(world.cluster[&id_of(&owned)].1, Some(owned.checksum));
}

#[test]
fn a_daemon_set_is_judged_again_when_a_node_joins() {
    let mut world = World::new(0);
    let agents = manifest("a", "DaemonSet", "agents", json!({}), json!({}));
    save(&mut world, "a", &[&agents]);
    world.report(&id_of(&agents), Health::Ready);
    world.run();
    assert!(!world.planner.status().healthy);
    world
        .planner
        .take(Input::Nodes(Ok(vec![NodeReport::default()])));
    assert!(world.planner.status().healthy);
}

#[test]
fn a_rollback_does_not_block_the_fix_that_was_waiting() {
    let mut world = World::new(0);
    world
        .planner
        .take(Input::Nodes(Ok(vec![NodeReport::default()])));
    let base = manifest("base", "Deployment", "db", json!({}), json!({}));
    save(&mut world, "base", &[&base]);
    world.files.entry("app".into()).or_default().rollback = true;
    save(&mut world, "app", &[&config("app", "x", "good")]);
    save(&mut world, "app", &[&config("app", "x", "invalid")]);
    world.files.get_mut("app").unwrap().depends_on = vec!["base".into()];
    let fix = config("app", "x", "fixed");
    save(&mut world, "app", &[&fix]);
    world.pass(Duration::from_secs(301));
    world.run();
    assert_eq!(world.planner.enforced_revision(&"app".into()), Ok(1));
    world.report(&id_of(&base), Health::Ready);
    world.run();
    assert_eq!(world.cluster[&id_of(&fix)].1, Some(fix.checksum));
}

#[test]
fn a_dependent_stack_that_shares_a_gated_object_still_gets_its_dry_run() {
    let mut world = World::new(0);
    let shared = |stack| {
        manifest(
            stack,
            "ConfigMap",
            "shared",
            json!({"trueup/wave": "1"}),
            json!({}),
        )
    };
    let (slow, late) = (
        manifest("app", "Deployment", "slow", json!({}), json!({})),
        shared("app"),
    );
    save(&mut world, "base", &[&config("base", "own", "1")]);
    world.files.entry("app".into()).or_default().depends_on = vec!["base".into()];
    save(
        &mut world,
        "app",
        &[
            &slow,
            &late,
            &config("app", "x", "1"),
            &config("app", "y", "1"),
        ],
    );
    save(
        &mut world,
        "base",
        &[&config("base", "own", "1"), &shared("base")],
    );
    let edited = config("app", "x", "2");
    save(
        &mut world,
        "app",
        &[&slow, &late, &edited, &config("app", "y", "2")],
    );
    assert_eq!(world.cluster[&id_of(&edited)].1, Some(edited.checksum));
}
