use std::fs;
use std::os::unix::fs::symlink;

use serde_json::{Value, json};

use super::{
    assert_omissions, echoed_values, import, rendered_names, settings, stack_names,
    write_echo_chart,
};
use crate::manifests::rendered;
use crate::sops::Key;
use crate::support::Sandbox;

const MARKER: &str = "xyzzy-plugh";

/// A checkout as `flux bootstrap` leaves it.
pub(super) fn bootstrapped() -> Sandbox {
    let node = Sandbox::offline();
    fs::create_dir_all(node.root.join("repo/.git")).unwrap();
    let labels =
        json!({"app.kubernetes.io/part-of": "flux", "app.kubernetes.io/instance": "flux-system"});
    let installed = [
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "flux-system", "labels": labels}}),
        json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "c", "labels": labels}}),
    ];
    commit(&node, "cluster/flux-system/components.yaml", &installed);
    let source = source(
        "GitRepository",
        "flux-system",
        json!({"url": "ssh://git@example.com/us/fleet"}),
    );
    commit(
        &node,
        "cluster/flux-system/sync.yaml",
        &[source, kustomization("flux-system", "./cluster", json!({}))],
    );
    node
}

pub(super) fn commit(node: &Sandbox, path: &str, objects: &[Value]) {
    let documents: Vec<_> = objects
        .iter()
        .map(|object| serde_yaml::to_string(object).unwrap())
        .collect();
    node.write(node.root.join("repo").join(path), documents.join("---\n"));
}

fn flux_object(api_version: &str, kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"namespace": "flux-system", "name": name}, "spec": spec})
}

pub(super) fn source(kind: &str, name: &str, spec: Value) -> Value {
    flux_object("source.toolkit.fluxcd.io/v1", kind, name, spec)
}

pub(super) fn kustomization(name: &str, path: &str, more: Value) -> Value {
    let mut spec = json!({"path": path, "prune": true, "interval": "1h", "sourceRef": in_git()});
    spec.as_object_mut()
        .unwrap()
        .extend(more.as_object().unwrap().clone());
    flux_object(
        "kustomize.toolkit.fluxcd.io/v1",
        "Kustomization",
        name,
        spec,
    )
}

pub(super) fn release(name: &str, spec: Value) -> Value {
    flux_object("helm.toolkit.fluxcd.io/v2", "HelmRelease", name, spec)
}

fn in_git() -> Value {
    json!({"kind": "GitRepository", "namespace": "flux-system", "name": "flux-system"})
}

pub(super) fn echo_chart(node: &Sandbox) -> Value {
    write_echo_chart(node, "repo/charts/echo");
    json!({"spec": {"chart": "./charts/echo", "sourceRef": in_git()}})
}

pub(super) fn config_map(name: &str, data: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": "flux-system", "name": name}, "data": data})
}

#[test]
fn kustomizations_and_releases_give_what_flux_gives_in_its_order() {
    let node = bootstrapped();
    let post_build = json!({
        "substitute": {"SITE": "inline"},
        "substituteFrom": [{"kind": "ConfigMap", "name": "settings"}],
    });
    let patch = "- {op: add, path: /spec/values/patched, value: true}";
    let apps = json!({
        "dependsOn": [{"name": "nothing-of-its-own"}], "postBuild": post_build, "targetNamespace": "shop",
        "namePrefix": "flux-", "components": ["../extra"], "timeout": "7m",
        "patches": [{"target": {"kind": "HelmRelease"}, "patch": patch}],
        "commonMetadata": {"labels": {"team": "a"}},
    });
    let units = [
        kustomization("apps", "./apps/site", apps),
        kustomization(
            "nothing-of-its-own",
            "./empty",
            json!({"dependsOn": [{"name": "infra"}]}),
        ),
        kustomization("infra", "infra/", json!({"prune": false})),
    ];
    commit(&node, "cluster/units.yaml", &units);
    node.write(node.root.join("repo/empty/README.md"), "");
    let settings_map = config_map(
        "settings",
        json!({"SITE": "shared", "COUNT": "3", "ZONE": "north"}),
    );
    commit(&node, "infra/settings.yaml", &[settings_map]);
    let chart = echo_chart(&node);
    commit(
        &node,
        "infra/deep/er/proxy.yaml",
        &[release("proxy", json!({"chart": chart}))],
    );

    let site = json!({
        "resources": ["../base"], "namePrefix": "replaced-",
        "configMapGenerator": [{"name": "values", "files": ["values.yaml=shop.yaml"]}],
        "generatorOptions": {"disableNameSuffixHash": true},
    });
    commit(&node, "apps/site/kustomization.yaml", &[site]);
    commit(
        &node,
        "apps/site/shop.yaml",
        &[json!({"first": "file ${ZONE}", "second": "file"})],
    );
    commit(
        &node,
        "apps/base/kustomization.yaml",
        &[json!({"resources": ["all.yaml"]})],
    );
    let shop = json!({
        "chart": chart, "releaseName": "shop", "install": {"createNamespace": true},
        "upgrade": {"remediation": {"retries": 3}},
        "dependsOn": [{"name": "proxy", "namespace": "flux-system"}],
        "valuesFrom": [
            {"kind": "ConfigMap", "name": "settings", "namespace": "flux-system", "valuesKey": "COUNT", "targetPath": "a.b"},
            {"kind": "ConfigMap", "name": "flux-values"},
        ],
        "values": {"second": "${SITE}", "replicas": "${COUNT}", "script": "echo $${HOME}", "a": {"b": 0}},
        "postRenderers": [{"kustomize": {"patches": [
            {"target": {"kind": "ConfigMap"}, "patch": "- {op: add, path: /data/zone, value: 'in ${ZONE}'}"},
        ]}}],
    });
    let page = config_map("page", json!({"text": "${SITE} ${ZONE} ${NONE:=fallback}"}));
    commit(&node, "apps/base/all.yaml", &[release("shop", shop), page]);
    let component = json!({"apiVersion": "kustomize.config.k8s.io/v1alpha1", "kind": "Component", "resources": ["more.yaml"]});
    commit(&node, "apps/extra/kustomization.yaml", &[component]);
    let mut dashboard = config_map("more", json!({}));
    dashboard["metadata"]["labels"] = json!({"app.kubernetes.io/part-of": "flux"});
    commit(&node, "apps/extra/more.yaml", &[dashboard]);

    let report = import(&node, "flux", "repo/cluster");
    fs::remove_dir_all(node.root.join("repo")).unwrap();
    assert_eq!(
        stack_names(&report),
        [
            "apps",
            "flux-shop",
            "flux-system-namespace",
            "infra",
            "proxy"
        ]
    );
    assert_omissions(
        &report,
        &[
            &["components.yaml", "Flux itself"],
            &["GitRepository/flux-system/flux-system"],
            &["targetPath sets a.b", "spec.values"],
            &["HelmRelease/flux-system/proxy", "does not prune"],
        ],
    );
    node.run(&["check", "--strict"]).succeeds();

    assert_eq!(
        rendered_names(&node, "apps"),
        [
            "ConfigMap/shop/flux-more",
            "ConfigMap/shop/flux-page",
            "ConfigMap/shop/flux-values"
        ]
    );
    let page = &rendered(&node, &["apps"])[1];
    assert_eq!(page["data"]["text"], "inline north fallback");
    assert_eq!(page["metadata"]["labels"]["team"], "a");
    assert_eq!(
        rendered(&node, &["infra"])[0]["metadata"]["annotations"]["trueup/prune"],
        "false"
    );
    assert_eq!(
        echoed_values(&node, "flux-shop"),
        json!({
            "own": "chart", "first": "file north", "second": "inline", "replicas": 3, "script": "echo ${HOME}",
            "a": {"b": 3}, "patched": true,
        })
    );
    assert_eq!(
        rendered(&node, &["flux-shop"])[0]["data"]["zone"],
        "in north"
    );
    assert!(rendered_names(&node, "flux-shop").contains(&"ConfigMap/shop/shop".to_owned()));
    assert_eq!(
        settings(&node, "apps")["dependsOn"],
        json!(["infra", "proxy"])
    );
    assert_eq!(settings(&node, "apps")["healthTimeout"], "7m");
    assert_eq!(
        settings(&node, "flux-shop")["dependsOn"],
        json!(["infra", "proxy"])
    );
    assert_eq!(settings(&node, "flux-shop")["rollback"], true);
}

#[test]
fn encrypted_files_stay_encrypted_and_need_no_key_until_they_are_rendered() {
    let node = bootstrapped();
    let key = Key::new(&node, "age.key");
    let encrypt = |path: &str, text: &str| {
        let path = node.root.join("repo").join(path);
        key.encrypt_like_flux(&node, path.to_str().unwrap(), text);
        fs::read(path).unwrap()
    };
    let secret = |name: &str, key: &str, value: &str| {
        format!(
            "apiVersion: v1\nkind: Secret\nmetadata: {{name: {name}, namespace: flux-system}}\nstringData: {{{key}: '{value}'}}\n"
        )
    };
    let more = json!({
        "decryption": {"provider": "sops", "secretRef": {"name": "sops-age"}},
        "postBuild": {"substituteFrom": [{"kind": "Secret", "name": "variables"}]},
    });
    commit(
        &node,
        "cluster/apps.yaml",
        &[kustomization("apps", "apps", more)],
    );
    let variables = encrypt(
        "apps/variables.yaml",
        &secret("variables", "DOMAIN", MARKER),
    );
    encrypt(
        "apps/sealed.yaml",
        &secret("sealed", "values.yaml", &format!("password: {MARKER}")),
    );
    let values = encrypt("apps/values.enc.yaml", &format!("data: {MARKER}\n"));
    let generator = json!({"name": "values", "files": ["values.yaml=values.enc.yaml"], "options": {"disableNameSuffixHash": true}});
    let files = json!({
        "namespace": "flux-system", "resources": ["variables.yaml", "sealed.yaml", "releases.yaml"],
        "secretGenerator": [generator],
    });
    commit(&node, "apps/kustomization.yaml", &[files]);
    let chart = echo_chart(&node);
    let from = |name: &str| json!({"chart": chart, "valuesFrom": [{"kind": "Secret", "name": name}], "values": {"host": "www.${DOMAIN}"}});
    commit(
        &node,
        "apps/releases.yaml",
        &[
            release("whole", from("values")),
            release("partial", from("sealed")),
        ],
    );

    let report = import(&node, "flux", "repo/cluster");
    assert_omissions(
        &report,
        &[
            &["Flux itself"],
            &["GitRepository"],
            &["sops-age", "sops.ageKeyFile"],
            &[
                "HelmRelease/flux-system/partial",
                "sealed.yaml",
                "values-sealed.yaml",
            ],
        ],
    );
    let written = |path: &str| fs::read(node.manifests.join(path)).unwrap();
    assert_eq!(written("_vars.yaml"), variables);
    assert_eq!(written("_repo/apps/variables.yaml"), variables);
    assert_eq!(written("whole/values-values.verbatim.yaml"), values);

    node.configure(json!({"sops": {"ageKeyFile": key.file}}));
    assert_eq!(
        echoed_values(&node, "whole"),
        json!({"own": "chart", "data": MARKER, "host": format!("www.{MARKER}")})
    );
    // It must not be installed with the chart's default password.
    node.run(&["render", "partial"])
        .exits(1)
        .says("values-sealed.yaml");
}

#[test]
fn repositories_are_carried_over_and_all_that_is_not_is_listed() {
    let node = bootstrapped();
    let elsewhere = json!({"sourceRef": {"kind": "GitRepository", "name": "other"}});
    let units = [
        kustomization(
            "apps",
            "apps",
            json!({"serviceAccountName": "tenant", "postBuild": {"substitute": {"A": "a"}}}),
        ),
        kustomization("theirs", "apps", elsewhere),
        kustomization("linked", "linked", json!({})),
        kustomization("broken", "broken", json!({})),
        kustomization(
            "remote",
            "remote",
            json!({"suspend": true, "dependsOn": [{"name": "theirs"}]}),
        ),
        source(
            "GitRepository",
            "other",
            json!({"url": "https://example.com/them/apps"}),
        ),
    ];
    commit(&node, "cluster/units.yaml", &units);
    let outside = node.write(
        node.root.join("outside.yaml"),
        node.config_map("outside", MARKER),
    );
    fs::create_dir(node.root.join("repo/linked")).unwrap();
    symlink(outside, node.root.join("repo/linked/link.yaml")).unwrap();
    let literals = json!({"secretGenerator": [{"name": "s", "literals": [MARKER]}]});
    commit(&node, "broken/kustomization.yaml", &[literals]);
    commit(
        &node,
        "remote/kustomization.yaml",
        &[json!({"resources": ["https://127.0.0.1:1/base.yaml"]})],
    );
    let in_repository = json!({"spec": {"chart": "db", "version": "1.x", "sourceRef": {"kind": "HelmRepository", "name": "charts"}}});
    let objects = [
        source(
            "HelmRepository",
            "charts",
            json!({"url": "https://charts.example", "secretRef": {"name": "login"}}),
        ),
        source(
            "OCIRepository",
            "cache",
            json!({"url": "oci://registry.example/charts/cache", "ref": {"tag": "2.0.0_1"}}),
        ),
        release(
            "db",
            json!({"chart": in_repository, "targetNamespace": "a-namespace-with-a-name-that-is-much-too-long-for-helm"}),
        ),
        release(
            "cache",
            json!({"chartRef": {"kind": "OCIRepository", "name": "cache"}, "test": {"enable": true}}),
        ),
        release(
            "lost",
            json!({"chartRef": {"kind": "OCIRepository", "name": "lost"}}),
        ),
        flux_object(
            "image.toolkit.fluxcd.io/v1",
            "ImagePolicy",
            "newest",
            json!({}),
        ),
        config_map("script", json!({"run": "${UNSET} ${A:0:1}"})),
    ];
    commit(&node, "apps/all.yaml", &objects);

    let report = import(&node, "flux", "repo/cluster");
    assert!(!report.to_string().contains(MARKER));
    assert_omissions(
        &report,
        &[
            &["Flux itself"],
            &[
                "flux-system/flux-system",
                "flux-system/other",
                "does not follow",
            ],
            &["OCIRepository/flux-system/cache", "digest"],
            &["Kustomization/flux-system/apps", "spec.serviceAccountName"],
            &["apps/all.yaml", "UNSET", "empty"],
            &["Kustomization/flux-system/theirs", "not in this checkout"],
            &[
                "Kustomization/flux-system/linked",
                "link.yaml is not in the checkout",
            ],
            &["Kustomization/flux-system/broken", "kustomize:"],
            &["Kustomization/flux-system/remote", "on the network"],
            &["Kustomization/flux-system/remote", "remote.skip"],
            &[
                "Kustomization/flux-system/remote",
                "depends on Kustomization/flux-system/theirs",
            ],
            &["HelmRepository/flux-system/charts", "spec.secretRef"],
            &["HelmRelease/flux-system/cache", "spec.test.enable"],
            &["HelmRelease/flux-system/lost", "chart is missing"],
            &["ImagePolicy/flux-system/newest"],
        ],
    );
    assert_eq!(
        settings(&node, "db")["helm"],
        // The first 40 characters, and the start of `sha256sum` of the whole name.
        json!({"repository": "https://charts.example", "chart": "db", "version": "1.x", "release": "a-namespace-with-a-name-that-is-much-too-0d9a75b3836a"})
    );
    assert_eq!(
        settings(&node, "cache")["helm"],
        json!({"repository": "oci://registry.example/charts", "chart": "cache", "version": "2.0.0+1", "release": "cache"})
    );
}

#[test]
fn a_policy_for_crds_is_carried_over() {
    let node = bootstrapped();
    let chart = echo_chart(&node);
    let table = [
        ("usual", json!({}), json!({}), None),
        (
            "create",
            json!({"crds": "Create"}),
            json!({"crds": "Skip"}),
            None,
        ),
        (
            "replace",
            json!({"crds": "CreateReplace"}),
            json!({"crds": "CreateReplace"}),
            Some("replace"),
        ),
        (
            "later",
            json!({}),
            json!({"crds": "CreateReplace"}),
            Some("replace"),
        ),
        (
            "skip",
            json!({"crds": "Skip"}),
            json!({"crds": "Skip"}),
            Some("skip"),
        ),
        (
            "deprecated",
            json!({"skipCRDs": true}),
            json!({}),
            Some("skip"),
        ),
        (
            "only-once",
            json!({"crds": "CreateReplace"}),
            json!({}),
            None,
        ),
    ];
    let releases = table.each_ref().map(|(name, install, upgrade, _)| {
        release(
            name,
            json!({"chart": chart, "install": install, "upgrade": upgrade}),
        )
    });
    commit(&node, "cluster/releases.yaml", &releases);
    let report = import(&node, "flux", "repo/cluster");
    for (name, .., policy) in table {
        assert_eq!(
            settings(&node, name)["helm"]["crds"],
            json!(policy),
            "{name}"
        );
    }
    assert_omissions(
        &report,
        &[
            &["Flux itself"],
            &["GitRepository"],
            &["only-once", "spec.install.crds"],
        ],
    );
}
