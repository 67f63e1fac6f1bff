//! `trueup support`

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use crate::sops::Key;
use crate::support::Sandbox;
use crate::support::objects::{Manifest, config_map, object, pod, service};

const SECRET: &str = "planted-in-a-secret";
const ENCRYPTED: &str = "planted-under-sops";
const VARIABLE: &str = "planted-variable";

/// The name and the text of every file in a new archive.
fn archive_text(sandbox: &Sandbox) -> String {
    sandbox
        .run(&["support", "help.tar.gz"])
        .succeeds()
        .says("status.json");
    let file = File::open(sandbox.root.join("help.tar.gz")).unwrap();
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let mut text = String::new();
    let mut archive = tar::Archive::new(flate2::read::GzDecoder::new(file));
    for entry in archive.entries().unwrap() {
        let mut entry = entry.unwrap();
        text += &format!("\n== {}\n", entry.path().unwrap().display());
        entry.read_to_string(&mut text).unwrap();
    }
    text
}

#[test]
fn the_archive_tells_what_is_wrong_and_holds_no_secret_and_no_variable() {
    let sandbox = Sandbox::attached();
    let key = Key::new(&sandbox, "age.key");
    sandbox.configure(json!({"vars": {"SITE": VARIABLE}, "sops": {"ageKeyFile": key.file}}));
    sandbox.configure(
        json!({"node": {"extraArgs": {"kubelet": ["--provider-id=planted-in-a-flag"]}}}),
    );
    let secret = object("v1", "Secret", "login").with("/stringData/pin", SECRET);
    sandbox.write(
        "shop/trueup.yaml",
        "{substitute: true, vars: {OWN: planted-by-a-stack}}",
    );
    key.encrypt(&sandbox, "_vars.yaml", "SEALED: planted-in-sealed-vars");
    let upper = sandbox.root.join("upper");
    sandbox.write(upper.join("_vars.yaml"), "PLAIN: planted-in-plain-vars");
    sandbox.configure(json!({"directories": [sandbox.manifests, upper]}));
    let named = ["OWN", "SEALED", "PLAIN"].map(|name| config_map(&format!("a-${{{name}}}"), "1"));
    sandbox.declare("shop/named.yaml", named);
    sandbox.declare("shop/all.yaml", [secret, config_map("of-${SITE}", "1")]);
    key.encrypt(
        &sandbox,
        "sealed.yaml",
        &sandbox.config_map("sealed", ENCRYPTED),
    );
    // The server quotes these values in its errors.
    let refused = |name: &str, value: &str| {
        sandbox.declare(
            format!("{name}.yaml"),
            [service(name).with("/spec/type", value)],
        );
    };
    refused("first", SECRET);
    refused("second", ENCRYPTED);
    refused("third", "planted-in-a-flag");
    sandbox.write(
        "broken.yaml",
        "apiVersion: v1\nkind: Pod\nmetadata: [planted-in-a-line",
    );
    sandbox.api().await_present("ServiceAccount/default");
    let environment = json!([{"name": "PIN", "value": "planted-in-a-pod"}]);
    let mut stray = pod("stray");
    stray["spec"]["containers"][0]["env"] = environment;
    sandbox.api().create(&stray);

    let daemon = sandbox.start();
    sandbox.problem("first", SECRET);
    sandbox.problem("second", ENCRYPTED);
    sandbox.problem("third", "planted-in-a-flag");
    sandbox.stack_in_state("shop", "ready");
    let live = archive_text(&sandbox);
    daemon.stop();
    for text in [live, archive_text(&sandbox)] {
        assert!(
            !text.contains("planted") && !text.contains("AGE-SECRET-KEY"),
            "{text}"
        );
        for value in [SECRET, ENCRYPTED, VARIABLE] {
            assert!(!text.contains(&BASE64_STANDARD.encode(value)), "{text}");
        }
        for told in [
            "Unsupported value",
            "broken.yaml",
            "of-***",
            "\"SITE\": \"***\"",
            "--provider-id=***",
            "stray",
            "MemTotal",
        ] {
            assert!(text.contains(told), "{told}:\n{text}");
        }
    }
    sandbox
        .run(&["support", "manifests"])
        .exits(1)
        .says("not a regular file");
}

#[test]
fn an_archive_is_written_where_trueup_has_never_run() {
    let sandbox = Sandbox::offline();
    sandbox
        .run(&["support", "help.tar.gz"])
        .succeeds()
        .says("Left out status.json")
        .says("config.json");
    assert!(!sandbox.state_dir.exists());
}
