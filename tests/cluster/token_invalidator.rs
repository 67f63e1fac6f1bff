//! Static service-account tokens, with a real controller-manager to issue them.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::support::{Api, Sandbox, eventually};

const CONSIDER: &str = "token-invalidator.resources.gardener.cloud/consider";
const SKIP: &str = "token-invalidator.resources.gardener.cloud/skip";
const PURPOSE: &str = "resources.gardener.cloud/purpose";
const TOKEN_TYPE: &str = "kubernetes.io/service-account-token";

fn secret(name: &str, account: &str, r#type: &str) -> Value {
    let metadata =
        json!({"name": name, "annotations": {"kubernetes.io/service-account.name": account}});
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "type": r#type})
}

/// Makes an account and a token Secret of one name, and gives a client that holds the token.
fn account(sandbox: &Sandbox, name: &str) -> Api {
    let api = sandbox.api();
    api.create(&json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name}}));
    api.create(&secret(name, name, TOKEN_TYPE));
    holder(sandbox, name)
}

fn holder(sandbox: &Sandbox, name: &str) -> Api {
    let token = eventually("a token is issued", || {
        let secret = sandbox.api().object(&format!("Secret/{name}"));
        secret["data"]["token"]
            .as_str()
            .filter(|token| *token != "AAAA")
            .map(str::to_owned)
    });
    Api::with_token(
        &sandbox.kubeconfig,
        &String::from_utf8(BASE64_STANDARD.decode(token).unwrap()).unwrap(),
    )
}

fn answer(holder: &Api) -> u16 {
    holder.send("GET", "/api", &Value::Null).code
}

fn automount(api: &Api, name: &str, on: bool) {
    api.patch(
        &format!("ServiceAccount/{name}"),
        "tests",
        &json!({"automountServiceAccountToken": on}),
    );
}

/// The worker takes Secrets in order, so once it has seen a new one it has judged all before.
fn wait_for_the_worker(sandbox: &Sandbox, marker: &str) {
    account(sandbox, marker);
    let purpose =
        || sandbox.api().object(&format!("Secret/{marker}"))["metadata"]["labels"][PURPOSE].clone();
    eventually("the worker has come by", || {
        purpose() == "token-invalidator"
    });
}

/// One test, since the invalidator serves the whole cluster.
#[test]
fn a_static_token_is_suspended_while_its_account_turns_automount_off() {
    let sandbox = Sandbox::attached();
    let api = sandbox.api();
    let [plain, mounted, skipped] =
        ["plain", "mounted", "skipped"].map(|name| account(&sandbox, name));
    let mut opaque = secret("opaque", "plain", "Opaque");
    opaque["data"] = json!({"token": "bWluZQ=="});
    let opaque = api.create(&opaque);
    let mut immutable = secret("immutable", "plain", TOKEN_TYPE);
    (immutable["immutable"], immutable["data"]) = (true.into(), json!({"token": "bWluZQ=="}));
    api.create(&immutable);
    api.patch(
        "ServiceAccount/skipped",
        "tests",
        &json!({"metadata": {"labels": {SKIP: "false"}}}),
    );
    api.create(
        &json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "user"}, "spec": {
            "serviceAccountName": "mounted",
            "containers": [{"name": "main", "image": "none"}],
            "volumes": [{"name": "token", "secret": {"secretName": "mounted"}}],
        }}),
    );

    let _daemon = sandbox.start();
    sandbox.converge();
    assert!(
        sandbox
            .audit()
            .requests()
            .iter()
            .all(|request| request.resource != "serviceaccounts"),
        "off by default"
    );
    sandbox.configure(json!({"components": {"tokenInvalidator": {"enabled": true}}}));
    wait_for_the_worker(&sandbox, "first");
    assert_eq!(answer(&plain), 200);

    for name in ["mounted", "skipped", "plain"].iter() {
        automount(&api, name, false);
    }
    eventually("the token is refused", || answer(&plain) == 401);
    // Neither was used before, so no cached verdict stands in.
    assert_eq!((answer(&mounted), answer(&skipped)), (200, 200));
    assert_eq!(api.object("Secret/opaque"), opaque);
    assert_eq!(
        api.object("Secret/immutable")["metadata"]["labels"][CONSIDER],
        Value::Null
    );
    assert!(sandbox.log().contains("its Secret is immutable"));

    let void = |name: &str| api.object(&format!("Secret/{name}"))["data"]["token"] == "AAAA";
    api.patch(
        "Secret/plain",
        "tests",
        &json!({"data": {"token": "b3RoZXI="}}),
    );
    eventually("another value is overwritten too", || void("plain"));
    api.delete("Pod/user");
    api.patch(
        "ServiceAccount/skipped",
        "tests",
        &json!({"metadata": {"labels": {SKIP: null}}}),
    );
    eventually("they are suspended once nothing shields them", || {
        void("mounted") && void("skipped")
    });

    automount(&api, "plain", true);
    let restored = holder(&sandbox, "plain");
    eventually("the token works again", || answer(&restored) == 200);
    assert_eq!(
        api.object("Secret/plain")["metadata"]["labels"][CONSIDER],
        Value::Null
    );
    eventually("so does the one that was handed out", || {
        answer(&plain) == 200
    });
}
