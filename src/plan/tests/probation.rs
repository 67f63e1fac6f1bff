//! Probation, stale statuses and node outages, with a clock that the test moves.

use std::time::Duration;

use serde_json::json;

use super::stories::{manifest, save};
use super::world::{World, id_of};
use crate::object::{GroupKind, ObjectId};
use crate::plan::health::Health;
use crate::plan::*;
use crate::status::Timestamp;

/// The default `healthTimeout`.
const TIMEOUT: Duration = Duration::from_secs(300);
const MINUTE: Duration = Duration::from_secs(60);

/// One stack with `rollback: true`, whose Deployment has one pod on the node `edge`.
struct Shop {
    world: World,
    node: NodeReport,
    pod: PodReport,
}

impl Shop {
    /// Revision 1 is proven.
    fn new() -> Self {
        let workload = ObjectId::new(GroupKind::new("apps", "Deployment"), Some("ns"), "web");
        let pod = PodReport {
            id: workload.neighbour("Pod", "web-1"),
            uid: "1".into(),
            workload,
            node: Some("edge".into()),
            phase: PodPhase::Ready,
            created: Timestamp(1),
            is_acknowledged: true,
            started: Some(Timestamp(1)),
            started_before_boot: false,
            restarts: 0,
            revision: None,
            trouble: None,
        };
        let node = NodeReport {
            name: "edge".into(),
            has_kubelet: true,
            ..NodeReport::default()
        };
        let mut world = World::new(0);
        world.files.entry("shop".into()).or_default().rollback = true;
        let mut shop = Self { world, node, pod };
        shop.set_node(|_| {});
        shop.deploy("first");
        shop.set_pod(|_| {});
        shop.report(Health::Ready);
        shop.pass(TIMEOUT);
        shop
    }

    fn deploy(&mut self, image: &str) {
        let web = manifest("shop", "Deployment", "web", json!({}), json!(image));
        save(&mut self.world, "shop", &[&web]);
        assert_eq!(id_of(&web), self.pod.workload);
    }

    fn report(&mut self, health: Health) {
        let detail = Detail::Workload {
            pods: 1,
            update: None,
        };
        let (live, _) = self.world.cluster.get_mut(&self.pod.workload).unwrap();
        live.detail = Some(Box::new(detail));
        self.world.report(&self.pod.workload, health);
        self.world.run();
    }

    fn set_node(&mut self, change: impl FnOnce(&mut NodeReport)) {
        change(&mut self.node);
        self.world
            .planner
            .take(Input::Nodes(Ok(vec![self.node.clone()])));
        self.world.run();
    }

    fn set_pod(&mut self, change: impl FnOnce(&mut PodReport)) {
        change(&mut self.pod);
        let event = PodEvent::Changed(Box::new(self.pod.clone()));
        self.world.planner.take(Input::Pod(event));
        self.world.run();
    }

    fn crash(&mut self) {
        self.set_pod(|pod| {
            pod.restarts += 1;
            pod.trouble = Some(Box::default());
        });
    }

    fn restart(&mut self, locality: Locality) {
        self.world.pods = vec![self.pod.clone()];
        self.world.restart(true);
        self.set_node(|node| node.locality = locality);
    }

    fn pass(&mut self, span: Duration) {
        self.world.pass(span);
        self.world.run();
    }

    fn revision(&self) -> u32 {
        self.world
            .planner
            .enforced_revision(&"shop".into())
            .unwrap()
    }

    fn is_healthy(&mut self) -> bool {
        self.world.planner.status().healthy
    }
}

#[test]
fn a_crash_undoes_a_revision_until_it_has_been_healthy_for_the_whole_timeout() {
    for (healthy_for, enforced) in [(TIMEOUT - MINUTE, 1), (TIMEOUT, 2)] {
        let mut shop = Shop::new();
        shop.deploy("second");
        shop.crash();
        shop.pass(MINUTE * 2);
        shop.report(Health::Ready);
        shop.pass(healthy_for);
        shop.crash();
        assert_eq!(shop.revision(), enforced);
    }
}

#[test]
fn a_pod_that_is_ready_between_its_crashes_is_healthy_only_once_it_stays_up() {
    let mut shop = Shop::new();
    shop.crash();
    assert!(shop.is_healthy());
    shop.pass(MINUTE);
    shop.crash();
    assert!(!shop.is_healthy());
    shop.pass(MINUTE);
    assert!(shop.is_healthy());
}

#[test]
fn a_revision_that_keeps_losing_readiness_goes_back_but_not_for_one_blip() {
    let mut shop = Shop::new();
    shop.deploy("second");
    let mut enforced = Vec::new();
    for _ in 0..5 {
        shop.report(Health::Ready);
        shop.pass(TIMEOUT - MINUTE);
        shop.report(Health::Progressing("0 of 1".into()));
        shop.pass(MINUTE);
        enforced.push(shop.revision());
    }
    assert_eq!(enforced, [2, 2, 2, 2, 1]);
}

#[test]
fn a_revision_whose_probation_an_edit_cut_short_is_gone_back_to_until_it_crashes() {
    let mut shop = Shop::new();
    shop.deploy("second");
    shop.report(Health::Ready);
    shop.restart(Locality::Elsewhere);
    shop.deploy("third");
    shop.pass(TIMEOUT);
    assert_eq!(shop.revision(), 2);
    shop.report(Health::Ready);
    shop.crash();
    assert_eq!(shop.revision(), 1);
}

#[test]
fn a_revision_is_not_blamed_for_its_node() {
    let outages: [fn(&mut Shop, bool); 3] = [
        |shop, is_out| shop.set_node(|node| node.unready = is_out.then(|| "gone".into())),
        |shop, is_out| shop.set_node(|node| node.hindrance = is_out.then_some("is short of disk")),
        |shop, is_out| shop.set_pod(|pod| pod.is_acknowledged = !is_out),
    ];
    for set_outage in outages {
        let mut shop = Shop::new();
        shop.deploy("second");
        shop.set_pod(|pod| pod.phase = PodPhase::Unready);
        shop.pass(MINUTE * 2);
        set_outage(&mut shop, true);
        shop.pass(TIMEOUT * 10);
        set_outage(&mut shop, false);
        shop.pass(MINUTE * 2);
        assert_eq!(shop.revision(), 2);
        shop.pass(MINUTE);
        assert_eq!(shop.revision(), 1);
    }
}

#[test]
fn after_a_boot_a_pod_counts_only_once_it_has_started_again_whatever_the_clock_says() {
    let mut shop = Shop::new();
    shop.restart(Locality::HereBeforeBoot);
    shop.pass(TIMEOUT * 10);
    assert!(!shop.is_healthy());
    shop.set_node(|node| node.locality = Locality::Here);
    assert!(!shop.is_healthy());
    shop.set_pod(|pod| pod.started = Some(Timestamp(0)));
    assert!(shop.is_healthy());

    shop.restart(Locality::Here);
    assert!(shop.is_healthy());
}

#[test]
fn a_clock_that_was_set_after_the_boot_costs_a_minute_of_doubt_and_no_more() {
    let mut shop = Shop::new();
    shop.pod.started_before_boot = true;
    shop.restart(Locality::Here);
    assert!(!shop.is_healthy());
    shop.pass(MINUTE);
    assert!(shop.is_healthy());
}
