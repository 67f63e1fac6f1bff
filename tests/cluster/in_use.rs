//! What running pods still use outlives the edit that drops it.

use serde_json::json;

use crate::support::objects::*;
use crate::support::{Sandbox, bare_cluster, each, eventually, mentions};

#[test]
fn config_secrets_and_accounts_stay_until_no_pod_uses_them() {
    let sandbox = Sandbox::attached_to(bare_cluster()).anchored();
    let api = sandbox.api();
    let used = [
        config_map("settings", "1"),
        object("v1", "Secret", "key"),
        object("v1", "ServiceAccount", "web"),
    ];
    sandbox.declare(
        "app.yaml",
        used.into_iter().chain([config_map("unused", "1")]),
    );
    let _daemon = sandbox.launch();
    let serving = pod("serving")
        .with("/spec/serviceAccountName", "web")
        .with(
            "/spec/containers/0/envFrom",
            json!([{"configMapRef": {"name": "settings"}}]),
        )
        .with(
            "/spec/volumes",
            json!([{"name": "key", "secret": {"secretName": "key"}}]),
        );
    api.create(&serving);

    sandbox.remove("app.yaml");
    api.await_gone("ConfigMap/unused");
    sandbox.status_when("each names the pod that it waits for", |status| {
        each(&status["pending"])
            .filter(|pending| mentions(&pending["message"], "serving"))
            .count()
            == 3
    });
    sandbox.sync();
    assert_eq!(sandbox.audit().await_deletes(1)[0].name, "unused");

    api.delete("Pod/serving");
    for object in ["ConfigMap/settings", "Secret/key", "ServiceAccount/web"] {
        api.await_gone(object);
    }
}

#[test]
fn a_generated_config_map_stays_while_the_rollout_that_replaces_it_is_stuck() {
    let sandbox = Sandbox::attached();
    let api = sandbox.api();
    let web = deployment("web", "app:1").with(
        &format!("{CONTAINER}/envFrom"),
        json!([{"configMapRef": {"name": "web"}}]),
    );
    sandbox.declare("app/web.yaml", [web]);
    sandbox.write("app/web.env", "MODE=good\n");
    sandbox.write(
        "app/kustomization.yaml",
        "resources: [web.yaml]\nconfigMapGenerator: [{name: web, namespace: @NS@, envs: [web.env]}]\n",
    );
    let _daemon = sandbox.launch();
    let modes = || {
        let maps = api.list("ConfigMap");
        let mut modes: Vec<_> = maps
            .iter()
            .filter_map(|map| map["data"]["MODE"].as_str())
            .collect();
        modes.sort();
        modes.join(" ")
    };
    eventually("the first pod runs", || {
        api.run_pods();
        api.field("Deployment/web", "/status/readyReplicas") == 1
    });

    sandbox.write("app/web.env", "MODE=bad\n");
    sandbox.status_when("the old one waits", |status| {
        mentions(&status["pending"][0]["message"], "Pod")
    });
    sandbox.deletes_nothing();
    assert_eq!(modes(), "bad good");

    eventually("the rollout ends and the old one goes", || {
        api.run_pods();
        modes() == "bad"
    });
}
