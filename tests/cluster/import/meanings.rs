//! What a file meant to Flux or k3s, it means after the import, or a point says otherwise.

use serde_json::{Value, json};

use super::flux::{bootstrapped, commit, config_map, echo_chart, kustomization, release, source};
use super::{assert_omissions, echoed_values, import, settings, stack_names};
use crate::manifests::rendered;
use crate::support::upstream::Publisher;
use crate::support::{Sandbox, each};

const USUAL: [&[&str]; 2] = [&["Flux itself"], &["GitRepository", "does not follow"]];

fn with_unit(more: Value) -> Sandbox {
    let node = bootstrapped();
    commit(
        &node,
        "cluster/apps.yaml",
        &[kustomization("apps", "apps", more)],
    );
    node
}

/// The expected values are those of `flux build kustomization` 2.8.
#[test]
fn variables_go_into_the_text_as_under_flux() {
    let variables =
        json!({"q": "\"", "ID": "004", "HOST": "a.b.c", "LIST": "[1, x]", "PRICE": "$$5 ${x}"});
    let node = with_unit(json!({"postBuild": {"substitute": variables}}));
    let data = json!({
        "id": "${q}${ID}${q}", "name": "${HOST//./-}", "nested": "${NONE:=${HOST%%.*}}",
        "script": "echo $$HOME $${USER} $$$$ $PWD", "price": "at ${PRICE}",
    });
    let values = json!({"id": "${q}${ID}${q}", "list": "${LIST}", "pay": "a$$b", "text": "one\n\n  ${HOST^^}\n"});
    let from = json!([{"kind": "Secret", "name": "coded"}]);
    let coded = json!({
        "apiVersion": "v1", "kind": "Secret", "metadata": {"namespace": "flux-system", "name": "coded"},
        // `key: a$$b${ID}`
        "data": {"values.yaml": "a2V5OiBhJCRiJHtJRH0="},
    });
    let shop = json!({"chart": echo_chart(&node), "values": values, "valuesFrom": from});
    let objects = [config_map("page", data), coded, release("shop", shop)];
    commit(&node, "apps/all.yaml", &objects);

    let report = import(&node, "flux", "repo/cluster");
    assert_omissions(&report, &[USUAL[0], USUAL[1], &["clear text"]]);
    assert_eq!(
        rendered(&node, &["apps"])[0]["data"],
        json!({"id": "004", "name": "a-b-c", "nested": "a", "script": "echo $HOME ${USER} $$ $PWD", "price": "at $$5 ${x}"})
    );
    assert_eq!(
        echoed_values(&node, "shop"),
        json!({"own": "chart", "id": "004", "list": [1, "x"], "pay": "a$b", "text": "one\n\n  A.B.C\n", "key": "a$$b${ID}"})
    );
}

#[test]
fn a_single_value_and_a_charts_values_files_mean_what_they_did() {
    let node = with_unit(json!({}));
    let mut chart = echo_chart(&node);
    let template = "{apiVersion: v1, kind: Secret, metadata: {name: 'is-{{ .Values.size }}'}}";
    node.write(
        node.root.join("repo/charts/echo/templates/size.yaml"),
        template,
    );
    commit(&node, "charts/site.yaml", &[json!({"site": {"a": 1}})]);
    commit(&node, "charts/more.yaml", &[json!({"site": {"b": 2}})]);
    chart["spec"]["valuesFiles"] = json!(["./charts/site.yaml", "charts/more.yaml"]);
    let singles = json!({"size": "10485760", "hosts": r"a\,b", "pin": "'12'", "list": "{1,x}", "raw": r"{a\b}", "dn": "dc=a,dc=b"});
    let keys = singles.as_object().unwrap().keys();
    let entry = |key: &String| json!({"kind": "ConfigMap", "name": "singles", "valuesKey": key, "targetPath": key, "literal": key == "raw"});
    let from: Vec<_> = keys.map(entry).collect();
    let shop =
        json!({"chart": chart, "valuesFrom": from, "install": {"disableSchemaValidation": true}});
    let objects = [config_map("singles", singles), release("shop", shop)];
    commit(&node, "apps/all.yaml", &objects);

    let report = import(&node, "flux", "repo/cluster");
    assert_omissions(&report, &[USUAL[0], USUAL[1], &["value of dn", "comma"]]);
    assert_eq!(
        echoed_values(&node, "shop"),
        json!({
            "site": {"a": 1, "b": 2}, "size": 10_485_760, "hosts": "a,b", "pin": "12", "list": [1, "x"],
            "raw": r"{a\b}", "dn": "dc=a,dc=b",
        })
    );
    node.run(&["render", "shop"]).says("is-10485760");
    assert_eq!(
        settings(&node, "shop")["helm"]["skipSchemaValidation"],
        true
    );
}

#[test]
fn a_release_that_flux_would_not_prune_is_kept_and_equal_points_are_one_with_each_line() {
    let node = with_unit(json!({"prune": false}));
    let spec = json!({"chart": echo_chart(&node), "rollback": {"recreate": true}});
    let hook = "{apiVersion: v1, kind: Secret, metadata: {name: hook, annotations: {helm.sh/hook: pre-install}}}";
    node.write(node.root.join("repo/charts/echo/templates/hook.yaml"), hook);
    commit(
        &node,
        "apps/by-unit.yaml",
        &[release("by-unit", spec.clone())],
    );
    let mut marked = release("marked", spec.clone());
    marked["metadata"]["labels"] = json!({"kustomize.toolkit.fluxcd.io/prune": "disabled"});
    commit(
        &node,
        "cluster/more.yaml",
        &[marked, release("usual", spec)],
    );

    let report = import(&node, "flux", "repo/cluster");
    for (stack, prune) in [
        ("by-unit", Some("false")),
        ("marked", Some("false")),
        ("usual", None),
    ] {
        for object in rendered(&node, &[stack]) {
            let expected = prune.filter(|_| object["metadata"]["name"] != "hook");
            let annotations = &object["metadata"]["annotations"];
            assert_eq!(annotations["trueup/prune"].as_str(), expected, "{stack}");
        }
    }
    let not_pruned = ["does not prune", "by-unit", "marked"];
    assert_omissions(
        &report,
        &[USUAL[0], USUAL[1], &not_pruned, &["spec.rollback.recreate"]],
    );
    let mut points = each(&report["omissions"]);
    let point = points
        .find(|it| it.to_string().contains("recreate"))
        .unwrap();
    let places: Vec<_> = each(&point["alsoAt"]).chain([point]).collect();
    assert_eq!(places.len(), 3);
    for place in places {
        let text = std::fs::read_to_string(place["file"].as_str().unwrap()).unwrap();
        let line = text
            .lines()
            .nth(place["line"].as_u64().unwrap() as usize - 1);
        assert_eq!(line.map(str::trim), Some("recreate: true"));
    }
}

#[test]
fn a_source_at_another_ref_is_not_taken_for_the_work_tree() {
    let node = bootstrapped();
    let at = |name: &str, git_ref: Value| {
        let spec = json!({"url": "https://example.com/us/fleet.git", "ref": git_ref});
        let from = json!({"sourceRef": {"kind": "GitRepository", "name": name}});
        commit(
            &node,
            &format!("{name}/a.yaml"),
            &[config_map(name, json!({}))],
        );
        let objects = [
            source("GitRepository", name, spec),
            kustomization(name, name, from),
        ];
        commit(&node, &format!("cluster/{name}.yaml"), &objects);
    };
    at("released", json!({"tag": "v1.0.0"}));
    at("ranged", json!({"semver": "1.x"}));
    at("newest", json!({"tag": "v2.0.0"}));
    Publisher::new(&node).sh(&format!(
        "cd {}/repo; git init -q; git add .; git commit -qm one; git tag v1.0.0
         git commit -qm two --allow-empty; git tag v2.0.0",
        node.root.display()
    ));

    let report = import(&node, "flux", "repo/cluster");
    assert_eq!(stack_names(&report), ["flux-system-namespace", "newest"]);
    let left_out = [["released at the tag v1.0.0"], ["ranged at the semver 1.x"]];
    assert_omissions(&report, &[USUAL[0], USUAL[1], &left_out[0], &left_out[1]]);
}
