//! Seeded properties of whole reviews. The judge here reads plain JSON, and shares no code with the rules.

use fastrand::Rng;
use serde_json::{Value, json};

use super::answer::Answer;
use super::case::{Hook, Request};
use crate::admission::scc::tests::{default_manifests, ranges, set_of};
use crate::admission::scc::{Grantee, Trial};

const SEEDS: u64 = 1500;

/// The SCCs of a cluster, and those of them that are granted.
struct Cluster {
    sccs: Vec<Value>,
    granted: Vec<Value>,
}

impl Cluster {
    fn random(rng: &mut Rng, defaults: &[Value]) -> Self {
        let mut sccs = defaults.to_vec();
        sccs.push(random_scc(rng));
        let names = sccs.iter().map(|scc| scc["metadata"]["name"].clone());
        let granted = names.filter(|_| rng.u8(..3) == 0).collect();
        Self { sccs, granted }
    }

    /// The answer, or `None` for a malformed review.
    fn answer(&self, hook: Hook, body: &[u8]) -> Option<Answer> {
        let Some(case) = Request::parse(body).ok()?.case(hook).ok()? else {
            return Some(Answer::Allow);
        };
        let sccs = set_of(&self.sccs);
        let verdict = || {
            let pod = case.subject(&sccs, &ranges())?;
            let trial = Trial::new(&pod, "shop", &ranges(), &sccs, case.mutation)?;
            trial.verdict(|scc| {
                self.granted
                    .contains(&json!(scc.name))
                    .then_some(Grantee::Requester)
            })
        };
        Some(case.answer(verdict()))
    }

    /// The pod as the apiserver has it after the hook, or `None` if it is denied.
    fn pass(&self, hook: Hook, pod: &Value, stored: Option<&Value>) -> Option<Value> {
        let mut pod = pod.clone();
        match self
            .answer(hook, review(&pod, stored).to_string().as_bytes())
            .unwrap()
        {
            Answer::Allow => {}
            Answer::Patch(operations) => apply(&mut pod, &operations),
            _ => return None,
        }
        Some(pod)
    }
}

fn review(pod: &Value, stored: Option<&Value>) -> Value {
    let operation = if stored.is_some() { "UPDATE" } else { "CREATE" };
    json!({"request": {"uid": "1", "operation": operation, "object": pod, "oldObject": stored}})
}

/// Applies a JSON patch, and is as strict as the apiserver: the parent of each path must exist.
fn apply(pod: &mut Value, operations: &[Value]) {
    for operation in operations {
        let (parent, key) = operation["path"]
            .as_str()
            .unwrap()
            .rsplit_once('/')
            .unwrap();
        let key = key.replace("~1", "/").replace("~0", "~");
        let parent = pod.pointer_mut(parent).unwrap().as_object_mut().unwrap();
        if operation["op"] == "remove" {
            parent.remove(&key).unwrap();
        } else {
            parent.insert(key, operation["value"].clone());
        }
    }
}

/// A map in which each key is present one time in `rarity`, with one of its listed values.
fn some_of(rng: &mut Rng, rarity: u8, choices: Value) -> Value {
    let mut chosen = json!({});
    for (key, values) in choices.as_object().unwrap() {
        if rng.u8(..rarity) == 0 {
            chosen[key] = rng.choice(values.as_array().unwrap()).unwrap().clone();
        }
    }
    chosen
}

fn random_scc(rng: &mut Rng) -> Value {
    let mut scc = some_of(
        rng,
        2,
        json!({
            "priority": [20, -1],
            "allowPrivilegedContainer": [true], "allowHostNetwork": [true], "allowHostDirVolumePlugin": [true],
            "allowPrivilegeEscalation": [false], "defaultAllowPrivilegeEscalation": [true, false],
            "readOnlyRootFilesystem": [true],
            "allowedCapabilities": [["*"], ["NET_ADMIN"]], "defaultAddCapabilities": [["KILL"], ["CHOWN", "KILL"]],
            "requiredDropCapabilities": [["KILL"], ["ALL"]],
            "seccompProfiles": [["*"], ["unconfined", "runtime/default"]],
            "fsGroup": [{"type": "MustRunAs"}], "supplementalGroups": [{"type": "MustRunAs"}],
        }),
    );
    if scc["defaultAllowPrivilegeEscalation"] == true {
        scc["allowPrivilegeEscalation"] = true.into();
    }
    let users = ["RunAsAny", "MustRunAsNonRoot", "MustRunAsRange"];
    scc["runAsUser"] = json!({"type": rng.choice(users)});
    scc["seLinuxContext"] = json!({"type": rng.choice(["RunAsAny", "MustRunAs"])});
    scc["metadata"] = json!({"name": "own"});
    scc
}

fn random_pod(rng: &mut Rng) -> Value {
    let profiles = json!([{"type": "RuntimeDefault"}, {"type": "Unconfined"}]);
    let container = |rng: &mut Rng, name: &str| {
        let context = some_of(
            rng,
            7,
            json!({
                "runAsUser": [0, 1001, 2000, 2999], "runAsNonRoot": [true, false], "privileged": [true, false],
                "allowPrivilegeEscalation": [true, false], "readOnlyRootFilesystem": [true, false],
                "capabilities": [{}, {"drop": ["NET_RAW", "CHOWN"]}, {"add": ["NET_ADMIN"]}, {"drop": ["KILL"]}],
                "seccompProfile": profiles, "procMount": ["Default"],
            }),
        );
        let mut container = some_of(rng, 2, json!({"securityContext": [context]}));
        container["name"] = name.into();
        container["fieldOfTheFuture"] = name.into();
        container
    };
    let shared = some_of(
        rng,
        6,
        json!({
            "runAsUser": [0, 2500], "runAsNonRoot": [true], "fsGroup": [0, 5000], "seccompProfile": profiles,
            "supplementalGroups": [[7000], [1, 5000]], "seLinuxOptions": [{"level": "s0:c2,c8"}, {"type": "spc_t"}],
        }),
    );
    let volumes = json!([[{"name": "v", "hostPath": {}}], [{"name": "v", "emptyDir": {}}]]);
    let mut spec = some_of(rng, 6, json!({"hostNetwork": [true], "volumes": volumes}));
    spec["containers"] = json!([container(rng, "a")]);
    if rng.bool() {
        spec["initContainers"] = json!([container(rng, "b")]);
        spec["securityContext"] = shared;
    }
    let annotations = some_of(
        rng,
        5,
        json!({
            "seccomp.security.alpha.kubernetes.io/pod": ["runtime/default", "unconfined"],
            "container.seccomp.security.alpha.kubernetes.io/a": ["runtime/default", "unconfined"],
            "openshift.io/scc": ["privileged"], "note": ["kept"],
        }),
    );
    json!({"metadata": some_of(rng, 2, json!({"annotations": [annotations]})), "spec": spec})
}

fn each(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// Asserts that a pod fits an SCC, for the namespace of [`ranges`] and the fields that [`random_pod`] can have.
fn assert_fits(pod: &Value, scc: &Value) {
    let (spec, shared) = (&pod["spec"], &pod["spec"]["securityContext"]);
    let lists = |key: &str, name: &str| each(&scc[key]).any(|it| it == name);
    let strategy = |key: &str| scc[key]["type"].as_str().unwrap_or("RunAsAny");
    assert!(spec["hostNetwork"] != true || scc["allowHostNetwork"] == true);
    assert!(spec["volumes"][0]["hostPath"].is_null() || scc["allowHostDirVolumePlugin"] == true);
    assert!(strategy("fsGroup") == "RunAsAny" || shared["fsGroup"] == 5000);
    let groups = &shared["supplementalGroups"];
    assert!(
        strategy("supplementalGroups") == "RunAsAny"
            || [json!([5000]), json!([7000])].contains(groups)
    );
    let levels = [json!({"level": "s0:c8,c2"}), json!({"level": "s0:c2,c8"})];
    assert!(strategy("seLinuxContext") == "RunAsAny" || levels.contains(&shared["seLinuxOptions"]));
    for container in each(&spec["containers"]).chain(each(&spec["initContainers"])) {
        assert_eq!(container["fieldOfTheFuture"], container["name"]);
        let own = &container["securityContext"];
        let effective = |key: &str| own.get(key).unwrap_or(&shared[key]);
        match strategy("runAsUser") {
            "MustRunAsRange" => {
                assert!((2000..3000).contains(&effective("runAsUser").as_i64().unwrap()))
            }
            "MustRunAsNonRoot" => {
                assert!(effective("runAsNonRoot") == true && effective("runAsUser") != 0)
            }
            _ => {}
        }
        assert!(own["privileged"] != true || scc["allowPrivilegedContainer"] == true);
        assert!(
            scc["allowPrivilegeEscalation"] != false || own["allowPrivilegeEscalation"] == false
        );
        assert!(scc["readOnlyRootFilesystem"] != true || own["readOnlyRootFilesystem"] == true);
        for added in each(&own["capabilities"]["add"]).filter_map(Value::as_str) {
            let is_allowed =
                lists("allowedCapabilities", "*") || lists("allowedCapabilities", added);
            assert!(is_allowed || lists("defaultAddCapabilities", added));
        }
        for required in each(&scc["requiredDropCapabilities"]) {
            assert!(each(&own["capabilities"]["drop"]).any(|it| it == required));
        }
        let is_allowed = match effective("seccompProfile")["type"].as_str() {
            Some("Unconfined") => lists("seccompProfiles", "unconfined"),
            Some(_) => lists("seccompProfiles", "runtime/default"),
            None => scc["seccompProfiles"].is_null(),
        };
        assert!(is_allowed || lists("seccompProfiles", "*"));
    }
}

/// Calls `check` with a manifest and the pod that it became, for each seed whose pod is admitted.
fn for_admitted_pods(check: impl Fn(&Cluster, &Value, &Value)) {
    let defaults = default_manifests();
    let mut admitted = 0;
    for seed in 0..SEEDS {
        let rng = &mut Rng::with_seed(seed);
        let (cluster, manifest) = (Cluster::random(rng, &defaults), random_pod(rng));
        if let Some(pod) = cluster.pass(Hook::Mutate, &manifest, None) {
            println!("seed {seed}");
            check(&cluster, &manifest, &pod);
            admitted += 1;
        }
    }
    assert!(
        (SEEDS / 4..SEEDS * 95 / 100).contains(&admitted),
        "{admitted}"
    );
}

#[test]
fn an_admitted_pod_fits_the_granted_scc_that_is_named_on_it() {
    for_admitted_pods(|cluster, manifest, pod| {
        let annotations = &pod["metadata"]["annotations"];
        let name = &annotations["openshift.io/scc"];
        assert!(cluster.granted.contains(name));
        let mut sccs = cluster.sccs.iter();
        assert_fits(
            pod,
            sccs.find(|scc| scc["metadata"]["name"] == *name).unwrap(),
        );
        assert_eq!(
            annotations["note"],
            manifest["metadata"]["annotations"]["note"]
        );
        assert!(cluster.pass(Hook::Validate, pod, None).is_some());
    });
}

#[test]
fn defaulting_twice_changes_nothing() {
    for_admitted_pods(|cluster, _, pod| {
        assert_eq!(cluster.pass(Hook::Mutate, pod, None).as_ref(), Some(pod));
    });
}

#[test]
fn applying_a_pods_manifest_again_leaves_its_spec_as_it_is() {
    for_admitted_pods(|cluster, manifest, pod| {
        let mut update = pod.clone();
        update["spec"] = manifest["spec"].clone();
        let updated = cluster.pass(Hook::Mutate, &update, Some(pod)).unwrap();
        assert_eq!(updated["spec"], pod["spec"]);
    });
}

/// Replaces one value, at any depth.
fn damage(value: &mut Value, rng: &mut Rng) {
    let children: Vec<&mut Value> = match value {
        Value::Object(map) => map.values_mut().collect(),
        Value::Array(items) => items.iter_mut().collect(),
        _ => Vec::new(),
    };
    if let Some(child) = rng.choice(children).filter(|_| rng.u8(..8) > 0) {
        return damage(child, rng);
    }
    let odd = json!([
        null,
        "",
        "é\u{0}",
        "localhost/",
        "CONNECT",
        -1,
        i64::MIN,
        i64::MAX,
        1e99,
        true,
        [],
        {},
        [null],
        [{}]
    ]);
    *value = rng.choice(odd.as_array().unwrap()).unwrap().clone();
}

#[test]
fn no_review_causes_a_panic() {
    let defaults = default_manifests();
    let mut answered = 0;
    for seed in 0..SEEDS * 2 {
        let rng = &mut Rng::with_seed(seed);
        let stored = rng.bool().then(|| random_pod(rng));
        let mut review = review(&random_pod(rng), stored.as_ref());
        for _ in 0..rng.u8(1..4) {
            damage(&mut review, rng);
        }
        let mut body = review.to_string().into_bytes();
        let place = rng.usize(..body.len());
        match rng.u8(..10) {
            0 => body.truncate(place),
            1 => body[place] = rng.u8(..),
            _ => {}
        }
        let hook = rng
            .choice([Hook::Mutate, Hook::Validate, Hook::Warn])
            .unwrap();
        if let Some(answer) = Cluster::random(rng, &defaults).answer(hook, &body) {
            assert!(answer.into_review("1")["response"]["allowed"].is_boolean());
            answered += 1;
        }
    }
    assert!(
        answered > SEEDS / 10,
        "only {answered} reviews got as far as the rules"
    );

    let nested = "[".repeat(100_000) + &"]".repeat(100_000);
    let deep = review(&json!({"spec": {"volumes": [{"csi": "@"}]}}), None).to_string();
    let cluster = Cluster::random(&mut Rng::with_seed(0), &defaults);
    assert_eq!(
        cluster.answer(Hook::Mutate, deep.replace("\"@\"", &nested).as_bytes()),
        None
    );
}
