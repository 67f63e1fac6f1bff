//! One CRD that two charts ship in `crds/`, a plain stack may declare, and an operator may replace. A chart may
//! create it, and may never replace a schema that someone else wrote.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use serde_json::json;

use super::stories::{manifest, release};
use super::world::{Audited, Files, World, id_of};
use crate::object::Object;
use crate::stack::Release;

const CHARTS: [&str; 2] = ["one", "two"];
const PLAIN: &str = "plain";

fn definition(stack: &str) -> Arc<Object> {
    let spec = json!({"group": "example.test", "names": {"kind": "Widget", "plural": "widgets"}, "versions": [{"name": stack}]});
    manifest(
        stack,
        "CustomResourceDefinition",
        "widgets.example.test",
        json!({}),
        spec,
    )
}

fn files(stack: &str) -> Files {
    let crd = definition(stack);
    let release = Release {
        crds: [crd.declared.clone()].into(),
        ..release(stack)
    };
    Files {
        release: (stack != PLAIN).then(|| Arc::new(release)),
        objects: vec![crd],
        ..Files::default()
    }
}

#[test]
fn a_chart_replaces_no_schema_that_it_did_not_write() {
    let id = id_of(&definition(PLAIN));
    let mut creations = 0;
    for seed in 0..200 {
        let (mut world, mut rng) = (World::new(seed), Rng::with_seed(!seed));
        // Who wrote the live schema.
        let mut author: Option<String> = None;
        for _ in 0..20 {
            let stack = [CHARTS[0], CHARTS[1], PLAIN][rng.usize(..3)];
            match rng.u8(..9) {
                0..=2 => drop(world.files.insert(stack.into(), files(stack))),
                3 => drop(world.files.remove(stack)),
                4 => {
                    world.replace_schema(&id);
                    author = Some("an operator".into());
                }
                5 if world.cluster.contains_key(&id) => {
                    world.drift(&id, true);
                    author = None;
                }
                6 => {
                    // After a restart, only the stored revision is left of a chart that cannot be read.
                    world
                        .files
                        .entry(stack.into())
                        .and_modify(|files| files.broken = true);
                    world.restart(true);
                }
                _ => world.restart(rng.bool()),
            }
            world.announce_changes();
            world.pass(Duration::from_secs(rng.u64(..60)));
            world.run();
            for request in std::mem::take(&mut world.audit) {
                let Audited::Wrote { object, .. } = request else {
                    panic!("seed {seed}: the CRD was deleted");
                };
                let writer = object.origin.source.split('/').nth(2).unwrap();
                let is_its_own = author.as_ref().is_none_or(|author| author == writer);
                assert!(
                    writer == PLAIN || is_its_own,
                    "seed {seed}: {writer} replaced the schema of {author:?}"
                );
                creations += usize::from(writer != PLAIN && author.is_none());
                author = Some(writer.into());
            }
        }
    }
    assert!(creations > 50, "{creations}");
}
