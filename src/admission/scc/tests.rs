//! One table for each rule. The expected values come from reading OpenShift's source, not from running it.

use serde_json::{Value, json};

use super::order::score;
use super::*;
use crate::object::text::Reader;

/// Users 2000-2999, groups 5000-5099 and 7000-7009.
pub fn ranges() -> Ranges {
    let annotations = RangeAnnotations {
        uid_range: Some("2000/1000".into()),
        supplemental_groups: Some("5000/100,7000-7009".into()),
        mcs: Some("s0:c8,c2".into()),
    };
    Ranges::of("shop", &annotations).unwrap()
}

pub fn default_manifests() -> Vec<Value> {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/manifests/default-sccs");
    let first_document = |file: std::io::Result<std::fs::DirEntry>| {
        let text = std::fs::read_to_string(file.unwrap().path()).unwrap();
        Reader::new("", "").values(&text).unwrap().remove(0)
    };
    let mut all: Vec<_> = std::fs::read_dir(folder)
        .unwrap()
        .map(first_document)
        .collect();
    all.sort_by_key(|scc| scc["metadata"]["name"].to_string());
    all
}

pub fn set_of(manifests: &[Value]) -> SccSet {
    SccSet::new(manifests.iter().map(|it| Scc::read(it).unwrap()).collect())
}

fn merged(mut base: Value, more: &Value) -> Value {
    for (key, value) in more.as_object().unwrap() {
        base[key] = value.clone();
    }
    base
}

/// Sets no default and has no strategy, until `fields` say otherwise.
fn scc(fields: &Value) -> Value {
    let any = json!({"type": "RunAsAny"});
    let base = json!({"metadata": {"name": "own"}, "runAsUser": any, "seLinuxContext": any});
    merged(base, fields)
}

fn spec(fields: Value) -> Value {
    json!({"spec": merged(json!({"containers": [{"name": "app"}]}), &fields)})
}

fn shared(context: Value) -> Value {
    spec(json!({"securityContext": context}))
}

fn container(context: Value) -> Value {
    spec(json!({"containers": [{"name": "app", "securityContext": context}]}))
}

fn annotated(pod: Value, annotations: Value) -> Value {
    merged(pod, &json!({"metadata": {"annotations": annotations}}))
}

fn judge(
    sccs: &SccSet,
    granted: &[&str],
    pod: &Value,
    mutation: Mutation,
) -> Result<Admitted, Rejection> {
    let pod = serde_json::from_value(pod.clone()).unwrap();
    let trial = Trial::new(&pod, "shop", &ranges(), sccs, mutation)?;
    trial.verdict(|scc| {
        granted
            .contains(&&*scc.name)
            .then_some(Grantee::ServiceAccount)
    })
}

fn judge_by(fields: &Value, pod: &Value) -> Result<Admitted, Rejection> {
    judge(&set_of(&[scc(fields)]), &["own"], pod, Mutation::Anywhere)
}

/// Each row has a pod, and the field that is refused or "" if none is.
#[track_caller]
fn checks(fields: Value, rows: &[(Value, &str)]) {
    for (pod, refused) in rows {
        let cause = judge_by(&fields, pod).err().map(|it| it.refusal.cause);
        let field = cause.as_deref().map(|it| it.split(" is ").next().unwrap());
        assert_eq!(
            field.unwrap_or(""),
            *refused,
            "{fields} on {pod}: {cause:?}"
        );
    }
}

/// Each row has a pod, and what is at `pointer` afterwards.
#[track_caller]
fn defaults(fields: Value, pointer: &str, rows: &[(Value, Value)]) {
    for (pod, expected) in rows {
        let after = json!(judge_by(&fields, pod).unwrap().pod);
        let found = after.pointer(pointer).unwrap_or(&Value::Null);
        assert_eq!(found, expected, "{fields} on {pod}");
    }
}

const SHARED: &str = "/spec/securityContext";
const FIRST: &str = "/spec/containers/0/securityContext";

#[test]
fn the_default_sccs_come_in_openshifts_order() {
    let sccs = set_of(&default_manifests());
    let found: Vec<_> = sccs.iter().map(|scc| (&*scc.name, score(scc))).collect();
    let expected = [
        ("anyuid", 154_950),
        ("restricted-v2", 132_010),
        ("restricted", 134_800),
        ("nonroot-v2", 142_010),
        ("nonroot", 144_800),
        ("hostmount-anyuid", 254_950),
        ("hostnetwork-v2", 1_332_010),
        ("hostnetwork", 1_334_800),
        ("hostaccess", 1_434_800),
        ("privileged", 3_089_000),
    ];
    assert_eq!(found, expected);
    assert!(DEFAULT_SCCS.iter().all(|name| sccs.get(name).is_some()));
}

#[test]
fn a_score_weighs_what_an_scc_allows_and_a_name_breaks_a_tie() {
    for (fields, expected) in [
        (json!({"volumes": []}), 85_000),
        (json!({"volumes": ["secret", "hostPath"]}), 85_000),
        (json!({"volumes": [], "allowHostPID": true}), 85_000),
        (json!({"volumes": ["nfs"]}), 185_000),
        (json!({}), 185_000),
        (json!({"allowHostDirVolumePlugin": true}), 285_000),
        (
            json!({"runAsUser": {"type": "MustRunAs", "uid": 1}}),
            155_000,
        ),
        (json!({"allowedCapabilities": ["all"]}), 189_000),
        (json!({"defaultAddCapabilities": vec!["A"; 20]}), 189_999),
    ] {
        assert_eq!(
            score(&Scc::read(&scc(&fields)).unwrap()),
            expected,
            "{fields}"
        );
    }
    let named = |name, priority| scc(&json!({"metadata": {"name": name}, "priority": priority}));
    let sccs = set_of(&[named("a", -1), named("c", 0), named("b", 0), named("d", 1)]);
    assert_eq!(sccs.iter().map(|it| &*it.name).collect::<String>(), "dbca");
}

#[test]
fn a_strategy_that_makes_no_sense_is_named() {
    for (fields, named) in [
        (json!({"runAsUser": null}), "runAsUser.type"),
        (json!({"runAsUser": {"type": "MustRunAs"}}), "no uid"),
        (
            json!({"runAsUser": {"type": "MustRunAsRange", "uidRangeMin": 1}}),
            "uidRangeMax",
        ),
        (
            json!({"seLinuxContext": {"type": "runAsAny"}}),
            "seLinuxContext.type",
        ),
        (json!({"fsGroup": {"type": "MayRunAs"}}), "fsGroup.type"),
        (
            json!({"allowPrivilegeEscalation": false, "defaultAllowPrivilegeEscalation": true}),
            "defaultAllow",
        ),
    ] {
        assert!(
            Scc::read(&scc(&fields)).unwrap_err().contains(named),
            "{fields}"
        );
    }
}

#[test]
fn a_range_is_a_start_with_a_size_or_an_end() {
    for (text, expected) in [
        ("2000/1000", Some((2000, 2999))),
        ("5-9", Some((5, 9))),
        ("0/1", Some((0, 0))),
        ("5/0", None),
        ("9-5", None),
        ("-1/5", None),
        ("4294967296/1", None),
        ("7", None),
    ] {
        assert_eq!(
            IdRange::parse(text).map(|it| (it.min, it.max)),
            expected,
            "{text}"
        );
    }
}

#[test]
fn users() {
    let uid = |uid: i64| container(json!({"runAsUser": uid}));
    let field = "containers[0].runAsUser";
    let in_range = json!({"runAsUser": {"type": "MustRunAsRange"}});
    let overridden = spec(json!({
        "securityContext": {"runAsUser": 0},
        "containers": [{"securityContext": {"runAsUser": 2000}}],
    }));
    let rows = [
        (uid(1999), field),
        (uid(2000), ""),
        (uid(2999), ""),
        (uid(3000), field),
        (shared(json!({"runAsUser": 0})), field),
        (overridden, ""),
    ];
    checks(in_range.clone(), &rows);
    let rows = [
        (
            spec(json!({})),
            json!({"runAsUser": 2000, "runAsNonRoot": true}),
        ),
        (
            shared(json!({"runAsUser": 2500})),
            json!({"runAsNonRoot": true}),
        ),
        (
            shared(json!({"runAsNonRoot": false})),
            json!({"runAsUser": 2000}),
        ),
    ];
    defaults(in_range, FIRST, &rows);

    let own = json!({"runAsUser": {"type": "MustRunAsRange", "uidRangeMin": 0, "uidRangeMax": 9}});
    checks(own.clone(), &[(uid(9), ""), (uid(2000), field)]);
    defaults(own, FIRST, &[(spec(json!({})), json!({"runAsUser": 0}))]);
    let fixed = json!({"runAsUser": {"type": "MustRunAs", "uid": 7}});
    checks(
        fixed,
        &[(uid(7), ""), (uid(8), field), (spec(json!({})), "")],
    );

    let non_root = json!({"runAsUser": {"type": "MustRunAsNonRoot"}});
    let denies_it = shared(json!({"runAsUser": 1, "runAsNonRoot": false}));
    let rows = [
        (uid(1), ""),
        (uid(0), field),
        (denies_it, "containers[0].runAsNonRoot"),
    ];
    checks(non_root.clone(), &rows);
    defaults(
        non_root,
        FIRST,
        &[(spec(json!({})), json!({"runAsNonRoot": true}))],
    );
    let rows = [
        (spec(json!({})), json!(null)),
        (uid(0), json!({"runAsUser": 0})),
        (uid(1), json!({"runAsUser": 1, "runAsNonRoot": true})),
    ];
    defaults(json!({}), FIRST, &rows);
}

#[test]
fn groups() {
    let must = json!({"type": "MustRunAs"});
    let of_namespace = json!({"fsGroup": must, "supplementalGroups": must});
    let fs_group = "spec.securityContext.fsGroup";
    let supplemental = "spec.securityContext.supplementalGroups";
    let rows = [
        (shared(json!({"fsGroup": 5000})), ""),
        (shared(json!({"fsGroup": 5001})), fs_group),
        (shared(json!({"supplementalGroups": [5099, 7009]})), ""),
        (
            shared(json!({"supplementalGroups": [5000, 7010]})),
            supplemental,
        ),
        (shared(json!({"runAsGroup": 0})), ""),
    ];
    checks(of_namespace.clone(), &rows);
    let expected = json!({"fsGroup": 5000, "supplementalGroups": [5000]});
    defaults(of_namespace, SHARED, &[(spec(json!({})), expected)]);

    let ranges = json!([{"min": 10, "max": 20}, {"min": 1, "max": 2}]);
    let own = json!({"fsGroup": {"type": "MustRunAs", "ranges": ranges}});
    let rows = [
        (shared(json!({"fsGroup": 2})), ""),
        (shared(json!({"fsGroup": 5000})), fs_group),
    ];
    checks(own.clone(), &rows);
    defaults(own, SHARED, &[(spec(json!({})), json!({"fsGroup": 10}))]);
}

#[test]
fn se_linux() {
    let strategy =
        |options| json!({"seLinuxContext": {"type": "MustRunAs", "seLinuxOptions": options}});
    let with = |options| json!({"seLinuxOptions": options});
    let in_pod = |part| format!("spec.securityContext.seLinuxOptions.{part}");
    let rows = [
        (shared(with(json!({"level": "s0:c2,c8"}))), ""),
        (
            shared(with(json!({"level": "s1:c8,c2"}))),
            &*in_pod("level"),
        ),
        (shared(with(json!({"level": "s0:c8"}))), &*in_pod("level")),
        (shared(with(json!({}))), &*in_pod("level")),
        (
            shared(with(json!({"level": "s0:c8,c2", "user": "u"}))),
            &*in_pod("user"),
        ),
        (
            shared(with(json!({"level": "s0:c8,c2", "role": "r"}))),
            &*in_pod("role"),
        ),
        (
            container(with(json!({"level": "s0:c8,c2", "type": "spc_t"}))),
            "containers[0].seLinuxOptions.type",
        ),
    ];
    checks(strategy(json!({})), &rows);
    for (own, expected) in [
        (
            json!({"type": "t"}),
            json!({"type": "t", "level": "s0:c8,c2"}),
        ),
        (json!({"level": "s0"}), json!({"level": "s0"})),
    ] {
        defaults(strategy(own), SHARED, &[(spec(json!({})), with(expected))]);
    }
}

#[test]
fn capabilities() {
    let fields = json!({
        "allowedCapabilities": ["CHOWN"],
        "defaultAddCapabilities": ["KILL"],
        "requiredDropCapabilities": ["MKNOD"],
    });
    let has = |capabilities| container(json!({"capabilities": capabilities}));
    let field = "containers[0].capabilities.add";
    let rows = [
        (has(json!({"add": ["CHOWN", "KILL"]})), ""),
        (has(json!({"add": ["chown"]})), field),
        (has(json!({"add": ["NET_ADMIN"]})), field),
    ];
    checks(fields.clone(), &rows);
    checks(
        json!({"allowedCapabilities": ["*"]}),
        &[(has(json!({"add": ["BPF"]})), "")],
    );
    checks(
        json!({"allowedCapabilities": ["ALL"]}),
        &[(has(json!({"add": ["BPF"]})), field)],
    );
    let complete = json!({"add": ["KILL", "CHOWN"], "drop": ["SETUID", "MKNOD"]});
    let rows = [
        (spec(json!({})), json!({"add": ["KILL"], "drop": ["MKNOD"]})),
        (
            has(json!({"drop": ["SETUID", "KILL"]})),
            json!({"drop": ["KILL", "MKNOD", "SETUID"]}),
        ),
        (has(complete.clone()), complete),
    ];
    defaults(fields, &format!("{FIRST}/capabilities"), &rows);
}

#[test]
fn privilege_escalation_and_the_root_filesystem() {
    let bare = || spec(json!({}));
    let escalates = |allowed: bool| json!({"allowPrivilegeEscalation": allowed});
    let field = "containers[0].allowPrivilegeEscalation";
    checks(escalates(false), &[(container(escalates(true)), field)]);
    checks(json!({}), &[(container(escalates(true)), "")]);
    defaults(escalates(false), FIRST, &[(bare(), escalates(false))]);
    let by_default = json!({
        "defaultAllowPrivilegeEscalation": false,
        "allowPrivilegedContainer": true,
        "allowedCapabilities": ["*"],
    });
    let rows = [
        (bare(), json!(false)),
        (container(escalates(true)), json!(true)),
        (container(json!({"privileged": true})), json!(null)),
        (
            container(json!({"capabilities": {"add": ["CAP_SYS_ADMIN"]}})),
            json!(null),
        ),
    ];
    defaults(
        by_default,
        &format!("{FIRST}/allowPrivilegeEscalation"),
        &rows,
    );

    let read_only = |is: bool| json!({"readOnlyRootFilesystem": is});
    let writable = container(read_only(false));
    checks(
        read_only(true),
        &[(writable.clone(), "containers[0].readOnlyRootFilesystem")],
    );
    checks(read_only(false), &[(writable, "")]);
    defaults(read_only(true), FIRST, &[(bare(), read_only(true))]);
}

#[test]
fn each_way_to_the_host_has_its_own_switch() {
    let port = spec(json!({"containers": [{"ports": [{"containerPort": 1}, {"hostPort": 80}]}]}));
    let in_list = |list: &str| spec(json!({list: [{}, {"securityContext": {"privileged": true}}]}));
    for (switch, pod, field) in [
        (
            "allowHostNetwork",
            spec(json!({"hostNetwork": true})),
            "spec.securityContext.hostNetwork",
        ),
        (
            "allowHostPID",
            spec(json!({"hostPID": true})),
            "spec.securityContext.hostPID",
        ),
        (
            "allowHostIPC",
            spec(json!({"hostIPC": true})),
            "spec.securityContext.hostIPC",
        ),
        ("allowHostPorts", port, "containers[0].hostPort"),
        (
            "allowPrivilegedContainer",
            in_list("containers"),
            "containers[1].privileged",
        ),
        (
            "allowPrivilegedContainer",
            in_list("initContainers"),
            "initContainers[1].privileged",
        ),
        (
            "allowPrivilegedContainer",
            in_list("ephemeralContainers"),
            "ephemeralContainers[1].privileged",
        ),
    ] {
        checks(json!({}), &[(pod.clone(), field)]);
        checks(json!({switch: true}), &[(pod, "")]);
    }
    let rows = [
        (spec(json!({})), "spec.securityContext.hostUsers"),
        (spec(json!({"hostUsers": false})), ""),
    ];
    checks(json!({"userNamespaceLevel": "RequirePodLevel"}), &rows);
}

#[test]
fn volumes() {
    let of = |key: &str, source: Value| spec(json!({"volumes": [{"name": "v", key: source}]}));
    let field = "spec.volumes[0]";
    for (listed, host_path, key, refused) in [
        (json!(null), false, "nfs", ""),
        (json!(null), false, "hostPath", field),
        (json!(["*"]), false, "hostPath", field),
        (json!(["hostPath"]), false, "hostPath", field),
        (json!([]), true, "hostPath", ""),
        (json!([]), true, "emptyDir", field),
        (json!(["none"]), false, "secret", field),
        (json!(["cephFS"]), false, "cephfs", ""),
        (json!(["storageOS"]), false, "storageos", ""),
        (json!(["vsphere"]), false, "vsphereVolume", ""),
        (json!(["csi"]), false, "image", field),
    ] {
        let fields = json!({"volumes": listed, "allowHostDirVolumePlugin": host_path});
        checks(fields, &[(of(key, json!({})), refused)]);
    }
    let flex = |driver| of("flexVolume", json!({"driver": driver}));
    let rows = [(flex("a"), ""), (flex("b"), "spec.volumes[0].driver")];
    checks(json!({"allowedFlexVolumes": [{"driver": "a"}]}), &rows);

    let projected = |sources| of("projected", json!({"sources": sources}));
    let namespace = json!({"apiVersion": "v1", "fieldPath": "metadata.namespace"});
    let standard = projected(json!([
        {"serviceAccountToken": {"path": "token", "expirationSeconds": 3607}},
        {"configMap": {"name": "kube-root-ca.crt", "items": [{"key": "ca.crt", "path": "ca.crt"}]}},
        {"downwardAPI": {"items": [{"path": "namespace", "fieldRef": namespace}]}},
    ]));
    let rows = [
        (standard.clone(), ""),
        (
            projected(json!([{"serviceAccountToken": {"path": "token", "audience": "x"}}])),
            field,
        ),
        (
            projected(json!([{"configMap": {"name": "kube-root-ca.crt"}}])),
            field,
        ),
        (projected(json!([{"secret": {"name": "s"}}])), field),
    ];
    checks(json!({"volumes": ["secret"]}), &rows);
    checks(json!({"volumes": ["configMap"]}), &[(standard, field)]);
}

#[test]
fn sysctls() {
    let sets = |name| shared(json!({"sysctls": [{"name": name, "value": "1"}]}));
    let field = "spec.securityContext.sysctls[0]";
    let fields = json!({
        "allowedUnsafeSysctls": ["kernel.msg*", "net.core.somaxconn"],
        "forbiddenSysctls": ["kernel.msgmnb", "net.ipv4.tcp_*"],
    });
    let rows = [
        (sets("net.ipv4.ping_group_range"), ""),
        (sets("kernel.msgmax"), ""),
        (sets("net.core.somaxconn"), ""),
        (sets("net.core.somaxconn2"), field),
        (sets("kernel.msgmnb"), field),
        (sets("net.ipv4.tcp_syncookies"), field),
    ];
    checks(fields, &rows);
}

#[test]
fn seccomp() {
    let allows = |names| json!({"seccompProfiles": names});
    let profile = |kind| json!({"seccompProfile": {"type": kind}});
    let local = json!({"seccompProfile": {"type": "Localhost", "localhostProfile": "p.json"}});
    let for_pod = |name| json!({"seccomp.security.alpha.kubernetes.io/pod": name});
    let for_app = |name| json!({"container.seccomp.security.alpha.kubernetes.io/app": name});
    let (in_pod, in_app) = (
        "spec.securityContext.seccompProfile",
        "containers[0].seccompProfile",
    );
    let bare = || spec(json!({}));
    let rows = [
        (shared(profile("RuntimeDefault")), ""),
        (container(local.clone()), ""),
        (shared(profile("Unconfined")), in_pod),
        (container(profile("Unconfined")), in_app),
        (
            annotated(shared(profile("RuntimeDefault")), for_pod("unconfined")),
            in_pod,
        ),
        (annotated(bare(), for_app("unconfined")), in_app),
    ];
    checks(allows(json!(["docker/default", "localhost/p.json"])), &rows);
    checks(
        json!({}),
        &[(shared(profile("RuntimeDefault")), in_pod), (bare(), "")],
    );
    checks(allows(json!(["*"])), &[(shared(profile("Unconfined")), "")]);

    defaults(allows(json!(["*"])), SHARED, &[(bare(), json!(null))]);
    let either = allows(json!(["*", "localhost/p.json"]));
    let rows = [
        (bare(), local.clone()),
        (
            annotated(shared(local), for_pod("unconfined")),
            profile("Unconfined"),
        ),
    ];
    defaults(either.clone(), SHARED, &rows);
    let overwritten = annotated(container(profile("Unconfined")), for_app("runtime/default"));
    defaults(
        either.clone(),
        FIRST,
        &[(overwritten, profile("RuntimeDefault"))],
    );
    let annotation = "/metadata/annotations/seccomp.security.alpha.kubernetes.io~1pod";
    defaults(
        either,
        annotation,
        &[(shared(profile("Unconfined")), json!("unconfined"))],
    );
}

#[test]
fn the_first_granted_scc_that_fits_admits_and_an_update_gets_no_defaults() {
    use Mutation::{Anywhere, EphemeralContainers, Nowhere};
    let sccs = set_of(&default_manifests());
    let bare = spec(json!({}));
    let root = container(json!({"runAsUser": 0}));
    let created = json!(
        judge(&sccs, &["restricted-v2"], &bare, Anywhere)
            .unwrap()
            .pod
    );
    let mut debugged = created.clone();
    debugged["spec"]["ephemeralContainers"] = json!([{"name": "debug"}]);
    let required = annotated(
        bare.clone(),
        json!({"openshift.io/required-scc": "nonroot"}),
    );
    let kept = annotated(created.clone(), json!({"openshift.io/scc": "privileged"}));
    for (row, (granted, pod, mutation, expected)) in [
        ("restricted-v2 privileged", &bare, Anywhere, "restricted-v2"),
        ("restricted-v2 anyuid", &bare, Anywhere, "anyuid"),
        ("restricted-v2 privileged", &root, Anywhere, "privileged"),
        ("restricted-v2", &root, Anywhere, ""),
        ("anyuid nonroot", &required, Anywhere, "nonroot"),
        ("anyuid", &required, Anywhere, ""),
        ("restricted-v2", &bare, Nowhere, ""),
        ("restricted-v2 privileged", &bare, Nowhere, "privileged"),
        (
            "restricted-v2 privileged",
            &created,
            Nowhere,
            "restricted-v2",
        ),
        ("restricted-v2 privileged", &kept, Nowhere, "privileged"),
        ("restricted-v2", &debugged, Nowhere, ""),
        (
            "restricted-v2",
            &debugged,
            EphemeralContainers,
            "restricted-v2",
        ),
        ("restricted-v2", &bare, EphemeralContainers, ""),
    ]
    .into_iter()
    .enumerate()
    {
        let granted: Vec<_> = granted.split(' ').collect();
        let admitted = judge(&sccs, &granted, pod, mutation).ok();
        let name = admitted.as_ref().and_then(|it| it.pod.admitted_by());
        assert_eq!(name.unwrap_or(""), expected, "row {row}");
    }
}

#[test]
fn a_refusal_names_the_field_the_strictest_scc_that_fits_and_its_grant() {
    let sccs = set_of(&default_manifests());
    let refused =
        |pod: Value| judge(&sccs, &["restricted-v2"], &pod, Mutation::Anywhere).unwrap_err();
    let rejection = refused(container(json!({"runAsUser": 1001})));
    assert_eq!(
        rejection.refusal.to_string(),
        "containers[0].runAsUser is 1001, but restricted-v2 allows only 2000-2999; the SCC nonroot-v2 would admit it; \
         grant that with a RoleBinding: `kubectl -n shop create rolebinding default-nonroot-v2 \
         --clusterrole=system:openshift:scc:nonroot-v2 --serviceaccount=shop:default`"
    );
    let message = rejection.message();
    let start = "unable to validate against any security context constraint: [provider \"anyuid\": Forbidden: not \
                 usable by user or serviceaccount, provider restricted-v2: .containers[0].runAsUser: Invalid value: 1001";
    assert!(message.starts_with(start), "{message}");
    assert!(!message.contains("scc/restricted"), "{message}");
    assert_eq!(
        crate::diagnostic::Refusal::find_in(&message),
        Some(rejection.refusal)
    );
    let escalating = refused(container(json!({"allowPrivilegeEscalation": true})));
    assert!(escalating.message().contains("no access to scc/restricted"));
}

#[test]
fn an_unconfined_app_armor_profile_takes_an_scc_that_would_let_the_pod_escape_selinux() {
    let profile = |kind| json!({"appArmorProfile": {"type": kind}});
    let by_annotation = |value| {
        let key = "container.apparmor.security.beta.kubernetes.io/app";
        annotated(spec(json!({})), json!({key: value}))
    };
    let local = |name| json!({"appArmorProfile": {"type": "Localhost", "localhostProfile": name}});
    let mut overridden = container(profile("RuntimeDefault"));
    overridden["spec"]["securityContext"] = profile("Unconfined");
    let (confining, refused) = (
        json!({"type": "MustRunAs"}),
        "containers[0].appArmorProfile",
    );
    checks(
        json!({"seLinuxContext": confining}),
        &[
            (container(profile("Unconfined")), refused),
            (shared(profile("Unconfined")), refused),
            (container(local("unconfined")), refused),
            (by_annotation("unconfined"), refused),
            (by_annotation("runtime/default"), ""),
            (container(local("shop")), ""),
            (overridden, ""),
        ],
    );
    let privileged = json!({"seLinuxContext": confining, "allowPrivilegedContainer": true});
    for fields in [json!({}), privileged] {
        checks(fields, &[(container(profile("Unconfined")), "")]);
    }
}
