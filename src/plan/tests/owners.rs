//! An owner leaves the files while what it owns cannot be checked.

use std::sync::Arc;

use serde_json::json;

use super::stories::manifest;
use super::world::{World, id_of};
use crate::object::{GroupKind, Object};

fn object(stack: &str, kind: &str, name: &str) -> Arc<Object> {
    manifest(stack, kind, name, json!({}), json!({}))
}

/// The stack `a` has one Service, which owns the Secret of `b` if `owns` is set.
fn converged(owns: bool) -> World {
    let mut world = World::new(0);
    let (service, secret) = (object("a", "Service", "x"), object("b", "Secret", "y"));
    world.files.entry("a".into()).or_default().objects = vec![service.clone()];
    world.files.entry("b".into()).or_default().objects = vec![secret.clone()];
    world.announce_changes();
    world.run_out();
    if owns {
        world.own(id_of(&service), Some(id_of(&secret)));
    }
    world
}

/// Returns the reasons of all holds.
fn remove_service(world: &mut World) -> String {
    world.files.remove("a");
    world.announce_changes();
    reasons(world)
}

fn reasons(world: &mut World) -> String {
    world.run_out();
    let held = world.planner.held_now(None).unwrap();
    held.into_iter().map(|held| held.reason).collect()
}

#[test]
fn the_owner_of_a_declared_object_stays_while_its_kind_cannot_be_listed() {
    let mut world = converged(true);
    world.set_unlistable(Some(GroupKind::new("", "Secret")));
    assert!(remove_service(&mut world).contains("Secret cannot be listed"));
    for with_state in [true, false] {
        world.restart(with_state);
        assert!(reasons(&mut world).contains("Secret cannot be listed"));
    }
    world.set_unlistable(None);
    assert!(reasons(&mut world).contains("it owns Secret/ns/y"));
    assert_eq!(world.deleted, []);
}

#[test]
fn a_hold_for_a_kind_ends_when_it_is_listed_or_approved() {
    for is_approved in [false, true] {
        let mut world = converged(false);
        world.set_unlistable(Some(GroupKind::new("", "Secret")));
        assert_ne!(remove_service(&mut world), "");
        if is_approved {
            world.confirm(None);
        } else {
            world.set_unlistable(None);
        }
        assert_eq!(reasons(&mut world), "");
        assert_eq!(world.deleted.len(), 1);
    }
}

#[test]
fn a_search_that_fails_holds_only_what_may_own_an_object_of_ours() {
    for owns in [false, true] {
        let mut world = converged(owns);
        world.hides_dependents = true;
        let reasons = remove_service(&mut world);
        assert_eq!(reasons.contains("cannot be checked"), owns);
        assert_eq!(world.deleted.is_empty(), owns);
    }
}

#[test]
fn a_kind_that_could_never_be_listed_holds_no_owner() {
    let mut world = converged(false);
    world.set_unlistable(Some(GroupKind::new("", "ConfigMap")));
    world.files.entry("c".into()).or_default().objects = vec![object("c", "ConfigMap", "z")];
    world.announce_changes();
    world.run_out();
    world.restart(true);
    assert_eq!(remove_service(&mut world), "");
    assert_eq!(world.deleted.len(), 1);
}
