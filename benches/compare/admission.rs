//! What SCC enforcement adds to creating a pod, and to the daemon.

use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::contenders::{Running, poll};
use crate::report::{Case, Report, Unit};
use crate::support::objects::{Manifest, cluster_role, namespace, object, pod};
use crate::support::{Api, Sandbox};
use crate::workload::{Layout, Workload};

const IDLE_PAIRS: usize = 200;
const EXEMPT: &str = "exempt";
const ENFORCED: &str = "enforced";

/// One daemon's pods go to an exempt and an enforced namespace in turns, so both meet the same load.
pub fn run(report: &Report, size: usize) {
    let sandbox = Sandbox::embedded().anchored();
    let memory = |enforcement: &str| {
        let settings =
            json!({"enabled": true, "enforcement": enforcement, "exemptNamespaces": [EXEMPT]});
        sandbox.configure(json!({"components": {"defaultSccs": settings}}));
        let (running, _) = Running::converged(&sandbox);
        let creator = Creator::new(&sandbox, enforcement == "enforce");
        let times = creator.pairs_until(|count| count == IDLE_PAIRS);
        sleep(Duration::from_secs(2));
        let bytes = running.process().resident_bytes();
        let case = report.case("400 pods");
        case.add(
            "admission: resident memory",
            enforcement,
            Unit::Bytes,
            bytes,
        );
        (running, creator, times)
    };
    // The first start makes keys and installs the SCCs, which the two measured ones then need not.
    sandbox.configure(json!({"components": {"defaultSccs": {"enabled": true}}}));
    Running::converged(&sandbox).0.daemon.stop();
    memory("none").0.daemon.stop();
    let (_running, creator, times) = memory("enforce");
    times.add_to(&report.case("idle"));

    let api = sandbox.api();
    let load = Workload::config_maps(Sandbox::offline(), size, Layout::Files);
    std::fs::rename(
        load.sandbox.manifests.join("all"),
        sandbox.manifests.join("all"),
    )
    .unwrap();
    let applied = || {
        let list = api.send(
            "GET",
            "/api/v1/namespaces/default/configmaps?limit=1",
            &Value::Null,
        );
        list.body["metadata"]["remainingItemCount"]
            .as_u64()
            .unwrap_or(0) as usize
            + 1
    };
    poll("the loop is applying", || applied() > 1);
    let (case, start) = (report.case("being applied").sized(size), Instant::now());
    let times = creator.pairs_until(|count| count > 0 && count % 10 == 0 && applied() >= size);
    case.time("admission: the loop's time", "trueup", start.elapsed());
    times.add_to(&case);
}

/// Has only `restricted-v2`, as a controller does. That takes more access reviews than an admin's pod.
struct Creator {
    api: Api,
    is_enforced: bool,
}

#[derive(Default)]
struct Times {
    exempt: Vec<Duration>,
    enforced: Vec<Duration>,
}

impl Creator {
    fn new(sandbox: &Sandbox, is_enforced: bool) -> Self {
        let admin = sandbox.api();
        for name in [EXEMPT, ENFORCED] {
            admin.apply(&namespace(name));
            admin
                .in_namespace(name)
                .apply(&object("v1", "ServiceAccount", "default"));
        }
        let rule = json!({"apiGroups": [""], "resources": ["pods"], "verbs": ["create", "list"]});
        admin.apply(&cluster_role("creator").with("/rules", json!([rule])));
        admin.apply(&object("v1", "ServiceAccount", "creator"));
        let subject = json!({"kind": "ServiceAccount", "namespace": "default", "name": "creator"});
        let binding = object(
            "rbac.authorization.k8s.io/v1",
            "ClusterRoleBinding",
            "creator",
        )
        .with(
            "/roleRef",
            json!({"kind": "ClusterRole", "name": "creator"}),
        )
        .with("/subjects", json!([subject]));
        admin.apply(&binding);
        let path = format!("{}/token", admin.path("ServiceAccount/creator"));
        let request = admin.send("POST", &path, &json!({"spec": {}})).succeeds();
        let api = Api::with_token(
            &sandbox.kubeconfig,
            request["status"]["token"].as_str().unwrap(),
        );
        poll("it may create pods", || {
            api.send("GET", "/api/v1/pods?limit=1", &Value::Null).code == 200
        });
        Self { api, is_enforced }
    }

    fn pairs_until(&self, is_enough: impl Fn(usize) -> bool) -> Times {
        let mut times = Times::default();
        while !is_enough(times.exempt.len()) {
            times.exempt.push(self.create(EXEMPT));
            times.enforced.push(self.create(ENFORCED));
        }
        times
    }

    fn create(&self, namespace: &str) -> Duration {
        let pod = pod("").with("/metadata", json!({"generateName": "pod-"}));
        let path = format!("/api/v1/namespaces/{namespace}/pods");
        let start = Instant::now();
        let answer = self.api.send("POST", &path, &pod);
        let time = start.elapsed();
        let scc = answer.succeeds()["metadata"]["annotations"]["openshift.io/scc"].take();
        assert_eq!(
            scc == "restricted-v2",
            self.is_enforced && namespace == ENFORCED
        );
        time
    }
}

impl Times {
    fn add_to(mut self, case: &Case) {
        let median = |times: &mut Vec<Duration>| {
            times.sort();
            times[times.len() / 2]
        };
        let (exempt, enforced) = (median(&mut self.exempt), median(&mut self.enforced));
        let measure = "admission: median pod create";
        case.time(measure, EXEMPT, exempt);
        case.time(measure, ENFORCED, enforced);
        case.time(measure, "added", enforced.saturating_sub(exempt));
        case.add(
            "admission: pairs of pods",
            "both",
            Unit::Count,
            self.exempt.len() as f64,
        );
    }
}
