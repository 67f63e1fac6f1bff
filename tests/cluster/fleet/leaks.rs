//! What must reach no stick, no other server and no checksum.

use serde_json::{Value, json};

use super::BASIC;
use crate::sops::Key;
use crate::support::Sandbox;
use crate::support::upstream::Publisher;
use crate::support::web::{Web, WebReply};

#[test]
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

/// Whoever guesses has the repository, and so can run a box whose files are equal but for the ciphertext.
#[test]
fn a_right_guess_at_an_encrypted_value_gives_other_checksums_and_equal_files_give_equal_ones() {
    let node = Sandbox::attached();
    let key = Key::new(&node, "age.key");
    node.configure(json!({"sops": {"ageKeyFile": key.file}}));
    node.write("shop/trueup.yaml", "substitute: true");
    node.write("shop/a.yaml", node.config_map("a", "${PIN}"));
    let encrypt_variable = || key.encrypt(&node, "_vars.yaml", "PIN: sesame");
    let encrypt_file = || key.encrypt(&node, "b.yaml", &node.config_map("b", "sesame"));
    encrypt_variable();
    encrypt_file();
    let daemon = node.launch();
    let checksums = || -> [Value; 2] {
        let status = node.sync();
        ["checksum", "inputs"].map(|name| status[name].clone())
    };
    let first = checksums();
    encrypt_file();
    let second = checksums();
    assert!(first[0] != second[0] && first[1] != second[1], "{first:?}");
    encrypt_variable();
    let third = checksums();
    assert_ne!(second[0], third[0]);

    // With a new state directory and a new key of its own, it is another box.
    daemon.stop();
    node.api().delete(&format!(
        "Secret/kube-system/trueup-{}",
        node.config()["name"].as_str().unwrap()
    ));
    std::fs::remove_dir_all(&node.state_dir).unwrap();
    let _daemon = node.launch();
    assert_eq!(checksums(), third);

    // Nothing that is published follows from the value, as this one shows that is not encrypted.
    node.configure(json!({"vars": {"PIN": "guess"}}));
    node.write(
        "shop/a.yaml",
        "{apiVersion: v1, kind: Secret, metadata: {name: a}, stringData: {pin: '${PIN}'}}".replace(
            "name: a",
            &format!("name: a, namespace: {}", node.namespace),
        ),
    );
    let guessed = checksums();
    node.configure(json!({"vars": {"PIN": "another"}}));
    assert_eq!(checksums(), guessed);
}
