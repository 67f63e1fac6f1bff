//! A migration that deletes itself when it ends, while the daemon comes and goes. What waits for it may be written
//! only once a run has succeeded.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use serde_json::json;

use super::stories::{manifest, release};
use super::world::{World, id_of};
use crate::object::ObjectId;
use crate::plan::health::Health;
use crate::stack::{Hook, Release};

/// Returns whether what waits was written in the end.
fn play(seed: u64, is_hook: bool) -> bool {
    let (mut world, mut rng) = (World::new(seed), Rng::with_seed(!seed));
    let (of_job, of_app) = if is_hook {
        (json!({"helm.sh/hook": "pre-install"}), json!({}))
    } else {
        (json!({}), json!({"trueup/wave": "1"}))
    };
    let job = manifest(
        "a",
        "Job",
        "migrate",
        of_job,
        json!({"ttlSecondsAfterFinished": 0}),
    );
    let app = manifest("a", "ConfigMap", "app", of_app, json!({}));
    let files = world.files.entry("a".into()).or_default();
    files.objects = vec![job.clone(), app.clone()];
    files.release = Hook::of(&job).map(|hook| {
        Arc::new(Release {
            hooks: vec![hook],
            ..release("a")
        })
    });
    world.announce_changes();

    let (job, app) = (id_of(&job), id_of(&app));
    let mut has_succeeded = false;
    for _ in 0..40 {
        let health = world
            .cluster
            .get(&job)
            .and_then(|(live, _)| live.health.as_ref());
        match (rng.u8(..4), health.map(Health::is_final)) {
            (0, Some(false)) if rng.bool() => {
                has_succeeded = true;
                world.report(&job, Health::Ready);
            }
            (0, Some(false)) => world.report(&job, Health::Failed("it failed".into())),
            (0 | 1, Some(true)) => world.drift(&job, true),
            (2, _) => world.restart(rng.bool()),
            _ => {
                world.pass(Duration::from_secs(rng.u64(..3)));
                world.run();
            }
        }
        assert!(
            has_succeeded || !world.cluster.contains_key(&app),
            "seed {seed}"
        );
    }
    world.cluster.contains_key(&app)
}

#[test]
fn nothing_follows_a_job_that_has_not_succeeded() {
    let followed = (0..200).filter(|seed| play(*seed, false)).count();
    assert!(followed > 40, "{followed}");
}

#[test]
fn nothing_follows_a_hook_that_has_not_succeeded() {
    let followed = (0..200).filter(|seed| play(*seed, true)).count();
    assert!(followed > 40, "{followed}");
}

fn declare_job(world: &mut World) -> ObjectId {
    let spec = json!({"ttlSecondsAfterFinished": 0});
    let job = manifest("a", "Job", "migrate", json!({}), spec);
    world.files.entry("a".into()).or_default().objects = vec![job.clone()];
    world.announce_changes();
    id_of(&job)
}

#[test]
fn a_job_is_not_run_again_after_a_crash_just_as_it_was_created() {
    for seed in 0..20 {
        let mut world = World::new(seed);
        let job = declare_job(&mut world);
        while !world.cluster.contains_key(&job) {
            assert!(world.step());
        }
        world.report(&job, Health::Ready);
        world.drift(&job, true);
        world.crash();
        world.run_out();
        assert_eq!(world.writes, 1, "seed {seed}");
        let status = format!("{:?}", world.planner.status());
        assert!(status.contains("its outcome was not seen"), "{status}");
    }
}

#[test]
fn a_job_that_could_not_be_created_still_runs_after_a_crash() {
    for seed in 0..20 {
        let mut world = World::new(seed);
        world.flakiness = 100;
        let job = declare_job(&mut world);
        world.run_out();
        world.flakiness = 0;
        world.crash();
        world.run_out();
        assert!(world.cluster.contains_key(&job), "seed {seed}");
    }
}
