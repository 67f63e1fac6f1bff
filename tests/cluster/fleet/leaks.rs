//! What must reach no stick, no other server and no checksum.

use serde_json::json;

use super::BASIC;
use crate::support::Sandbox;
use crate::support::upstream::Publisher;
use crate::support::web::{Web, WebReply};

#[test]
#[ignore = "needs git and ssh-keygen"]
fn a_bundle_holds_what_a_commit_would_and_never_a_private_key() {
    let node = Sandbox::offline();
    let publisher = Publisher::with_repository(&node);
    publisher.ssh_key("key");
    publisher.sh(
        "cd work; mkdir app base; cp ../key fleet-key; echo PIN=1 > .env; echo PIN=1 > app/plain.env
         map a 1 > app/a.yaml; map b 1 > base/b.yaml; map c 1 > forced.yaml; map d 1 > draft.yaml
         printf 'fleet-key\\n*.env\\nforced.yaml\\n' > .gitignore; printf 'base\\ndraft.yaml\\n' > .trueupignore
         git add -f base forced.yaml",
    );
    let create = |folder: &str| {
        let folder = format!("publisher/{folder}");
        let flags = "bundle create -o json --serial 1 --sign-key publisher/key site.tar --dir";
        node.run(&flags.split(' ').chain([&*folder]).collect::<Vec<_>>())
    };
    let files = |folder| create(folder).succeeds().json()["files"].clone();
    assert_eq!(
        files("work"),
        json!([
            ".gitignore",
            ".trueupignore",
            "app/a.yaml",
            "base/b.yaml",
            "forced.yaml"
        ])
    );
    assert_eq!(files("work/app"), json!(["a.yaml"]));
    create("work").says("\"draft.yaml\" is left out");
    publisher.sh("rm -r work/.git");
    assert_eq!(
        files("work"),
        json!([".gitignore", ".trueupignore", "app/a.yaml"])
    );

    publisher.sh("cp key work/app/notes.txt");
    create("work")
        .exits(1)
        .says("app/notes.txt holds a private key");
}

#[test]
#[ignore = "needs curl"]
fn a_server_that_the_registry_redirects_to_cannot_ask_for_the_password() {
    let (node, registry, store) = (Sandbox::attached(), Web::http(), Web::http());
    let elsewhere = store.url.clone();
    registry.answer(move |request| match request.header("authorization") {
        BASIC => WebReply::status(307).with(format!("Location: {elsewhere}/manifest")),
        _ => WebReply::status(401).with("WWW-Authenticate: Basic realm=\"registry\""),
    });
    let host = format!("127.0.0.1:{}", registry.port);
    let challenge = format!("WWW-Authenticate: Bearer realm=\"{}/token\"", store.url);
    store.answer(move |request| match &*request.method {
        "HEAD" => WebReply::status(200),
        _ => WebReply::status(401).with(&challenge),
    });
    node.write(
        node.root.join("auth.json"),
        json!({"auths": {&host: {"auth": &BASIC[6..]}}}),
    );
    node.follow(json!({"oci": {"url": format!("oci://{host}/fleet"), "plainHttp": true, "authFile": "auth.json"}}));
    let _daemon = node.start();
    let error = node.fetch()["error"].to_string();
    let requests = store.requests();
    assert!(requests.iter().any(|request| request.method == "GET"));
    for request in requests {
        assert_eq!(request.header("authorization"), "", "{request:?}");
    }
    assert!(error.contains("redirects to another server"), "{error}");
}
