//! Sources in a registry, written by the real flux, oras and cosign.

use std::fs;

use serde_json::json;

use super::{BASIC, keeps_password_to_itself};
use crate::support::Sandbox;
use crate::support::upstream::Publisher;
use crate::support::web::{Web, WebReply};

/// Signs with flags under which cosign asks no public service.
pub const SIGN: &str =
    "cosign sign -y --use-signing-config=false --tlog-upload=false --allow-http-registry";

fn push_with_flux(publisher: &Publisher, reference: &str, value: &str) -> String {
    publisher.sh(&format!(
        "mkdir -p flux; map a {value} > flux/a.yaml
         flux push artifact oci://{reference} --path flux --source test --revision {value} --insecure-registry >&2
         oras resolve --plain-http {reference}"
    ))
}

#[test]
#[ignore = "needs docker-registry"]
fn what_flux_and_oras_push_is_read_by_tag_range_and_digest() {
    let node = Sandbox::attached();
    let publisher = Publisher::new(&node);
    let registry = publisher.start_registry(json!({}));
    let repository = format!("{}/shops/fleet", registry.address);
    let of_flux = push_with_flux(&publisher, &format!("{repository}:stable"), "flux");
    let of_oras = publisher.sh(&format!(
        "mkdir -p oras/app; cd oras; map a oras > a.yaml; map b folder > app/b.yaml
         oras push --plain-http {repository}:1.10.0 a.yaml app >&2
         oras tag --plain-http {repository}:stable 1.9.0 2.0.0 >&2
         oras resolve --plain-http {repository}:1.10.0"
    ));
    let follow = |key: &str, value: &str| {
        node.follow(
            json!({"oci": {"url": format!("oci://{repository}"), key: value, "plainHttp": true}}),
        );
    };
    follow("tag", "stable");
    let _daemon = node.start();
    node.takes(&of_flux);
    assert_eq!(node.api().value("a"), "flux");

    follow("semver", "^1");
    node.takes(&of_oras);
    assert_eq!(
        [node.api().value("a"), node.api().value("b")],
        ["oras", "folder"]
    );
    // As `docker buildx` pushes it.
    let of_index = publisher.sh(&format!(
        r#"printf '{{"schemaVersion":2,"mediaType":"application/vnd.oci.image.index.v1+json","manifests":[%s]}}' \
             "$(oras manifest fetch --plain-http --descriptor {repository}:stable)" > index.json
           oras manifest push --plain-http {repository}:index index.json >&2
           oras resolve --plain-http {repository}:index"#
    ));
    follow("tag", "index");
    node.takes(&of_index);
    assert_eq!(node.api().value("a"), "flux");
    follow("tag", "absent");
    node.refuses("no tag absent");
    follow("digest", &of_flux);
    node.takes(&of_flux);
    node.api().await_gone("ConfigMap/b");
}

#[test]
#[ignore = "needs docker-registry"]
fn both_of_cosigns_forms_are_verified_and_a_tag_cannot_be_moved_back() {
    let node = Sandbox::attached();
    let publisher = Publisher::new(&node);
    let registry = publisher.start_registry(json!({}));
    let repository = format!("{}/fleet", registry.address);
    let stable = format!("{repository}:stable");
    publisher
        .sh("for key in ours other; do cosign generate-key-pair --output-key-prefix $key; done");
    let sign =
        |flags: &str, digest: &str| publisher.sh(&format!("{SIGN} {flags} {repository}@{digest}"));
    let move_tag = |digest: &str| {
        publisher.sh(&format!(
            "oras tag --plain-http {repository}@{digest} stable"
        ))
    };
    node.follow(json!({
        "oci": {"url": format!("oci://{repository}"), "tag": "stable", "plainHttp": true},
        "verify": {"cosignKeys": [publisher.home.join("ours.pub")]},
    }));
    let first = push_with_flux(&publisher, &stable, "1");
    let _daemon = node.start();
    node.refuses("is not signed");
    sign("--key other.key", &first);
    node.refuses("no valid signature");
    sign("--key ours.key", &first);
    assert_eq!(node.takes(&first)["verified"], true);

    let second = push_with_flux(&publisher, &stable, "2");
    sign("--key ours.key --new-bundle-format=false", &second);
    node.takes(&second);
    move_tag(&first);
    node.refuses("never goes backwards");
    assert_eq!(node.api().value("a"), "2");

    sign("--key ours.key -a serial=7", &first);
    node.takes(&first);
    move_tag(&second);
    node.refuses("a serial above 7");
    sign(
        "--key ours.key -a serial=8 --new-bundle-format=false",
        &second,
    );
    node.takes(&second);
}

#[test]
#[ignore = "needs docker-registry"]
fn a_signature_counts_only_for_the_repository_that_it_names_and_while_its_key_is_listed() {
    let node = Sandbox::attached();
    let publisher = Publisher::new(&node);
    let registry = publisher.start_registry(json!({}));
    let [lab, shops] = ["lab", "shops"].map(|name| format!("{}/{name}", registry.address));
    publisher
        .sh("for key in ours next; do cosign generate-key-pair --output-key-prefix $key; done");
    let follow = |key: &str, signed_as: Option<&str>| {
        let mut verify = json!({"cosignKeys": [publisher.home.join(key)]});
        if let Some(repository) = signed_as {
            verify["signedAs"] = repository.into();
        }
        let oci = json!({"url": format!("oci://{shops}"), "tag": "stable", "plainHttp": true});
        node.follow(json!({"oci": oci, "verify": verify}));
    };
    let copy_from_lab = |value: &str, flags: &str| {
        let digest = push_with_flux(&publisher, &format!("{lab}:stable"), value);
        publisher.sh(&format!(
            "{SIGN} --key ours.key {flags} {lab}@{digest}
             for tag in $(oras repo tags --plain-http {lab}); do
               oras cp --from-plain-http --to-plain-http {lab}:$tag {shops}:$tag
             done"
        ));
        digest
    };
    follow("ours.pub", None);
    copy_from_lab("1", "--new-bundle-format=false");
    let _daemon = node.start();
    node.refuses(&format!("is signed for another repository, {lab}"));
    let second = copy_from_lab("2", &format!("-a repository={lab}"));
    node.refuses(&format!("is signed for another repository, {lab}"));
    assert!(!node.api().exists("ConfigMap/a"));
    follow("ours.pub", Some(&lab));
    assert_eq!(node.takes(&second)["verified"], true);

    drop(registry);
    follow("next.pub", Some(&lab));
    assert_eq!(node.fetch()["verified"], false);
    follow("ours.pub", Some(&lab));
    assert_eq!(node.fetch()["verified"], true);

    fs::write(node.state_dir.join("sources/fleet/current/a.yaml"), "").unwrap();
    assert_eq!(node.converge()["sources"][0]["verified"], true);
    assert_eq!(node.api().value("a"), "2");
}

#[test]
#[ignore = "needs docker-registry"]
fn a_large_attestation_beside_a_signature_does_no_harm() {
    let node = Sandbox::attached();
    let publisher = Publisher::new(&node);
    let registry = publisher.start_registry(json!({}));
    let repository = format!("{}/fleet", registry.address);
    let digest = push_with_flux(&publisher, &format!("{repository}:latest"), "1");
    let attest = SIGN.replace("cosign sign", "cosign attest");
    let predicate = json!({"packages": "x".repeat(4 << 20)});
    fs::write(publisher.home.join("sbom.json"), predicate.to_string()).unwrap();
    publisher.sh(&format!(
        "cosign generate-key-pair; {SIGN} --key cosign.key {repository}@{digest}
         {attest} --key cosign.key --type https://example.test/sbom --predicate sbom.json {repository}@{digest}"
    ));
    node.follow(json!({
        "oci": {"url": format!("oci://{repository}"), "plainHttp": true},
        "verify": {"cosignKeys": [publisher.home.join("cosign.pub")]},
    }));
    let _daemon = node.start();
    assert_eq!(node.takes(&digest)["verified"], true);
}

/// Debian's registry has no token server, paged tags or storage elsewhere, so a script plays one that has.
#[test]
fn a_token_is_asked_for_and_goes_to_no_other_server() {
    let node = Sandbox::attached();
    let (publisher, registry, storage) = (Publisher::new(&node), Web::https(), Web::https());
    let digest_of = |file: &str| {
        format!(
            "sha256:{}",
            &publisher.sh(&format!("sha256sum {file}"))[..64]
        )
    };
    publisher.sh("map a 1 > a.yaml; tar czf layer a.yaml");
    let layer = fs::read(publisher.home.join("layer")).unwrap();
    let descriptor = json!({
        "mediaType": "application/vnd.oci.image.layer.v1.tar+gzip", "digest": digest_of("layer"), "size": layer.len(),
    });
    let manifest = json!({"layers": [descriptor]}).to_string();
    fs::write(publisher.home.join("manifest"), &manifest).unwrap();
    let (own, elsewhere) = (registry.url.clone(), storage.url.clone());
    registry.answer(move |request| {
        match (request.path.as_str(), request.header("authorization")) {
            ("/token?scope=repository%3Afleet%3Apull&service=test", BASIC) => {
                WebReply::ok(r#"{"access_token": "t"}"#)
            }
            ("/v2/fleet/tags/list", "Bearer t") => WebReply::ok(r#"{"tags": ["1.0.0"]}"#)
                .with(r#"Link: </v2/fleet/tags/list?last=1.0.0>; rel="next""#),
            ("/v2/fleet/tags/list?last=1.0.0", "Bearer t") => {
                WebReply::ok(r#"{"tags": ["1.1.0"]}"#)
            }
            ("/v2/fleet/manifests/1.0.0", _) => WebReply::status(500),
            (path, "Bearer t") if path.contains("/manifests/") => WebReply::ok(&*manifest),
            (_, "Bearer t") => WebReply::status(307).with(format!("Location: {elsewhere}/blob")),
            _ => WebReply::status(401).with(format!(
                r#"WWW-Authenticate: Bearer realm="{own}/token",service="test""#
            )),
        }
    });
    storage.answer(|_| WebReply::ok("other bytes"));
    let host = format!("127.0.0.1:{}", registry.port);
    node.write(
        node.root.join("auth.json"),
        json!({"auths": {&host: {"auth": &BASIC[6..]}}}),
    );
    node.write(
        node.root.join("ca.pem"),
        [&*registry.certificate, &storage.certificate].concat(),
    );
    let url = format!("oci://{host}/fleet");
    node.follow(
        json!({"oci": {"url": url, "semver": "1.x", "authFile": "auth.json", "caFile": "ca.pem"}}),
    );
    let _daemon = node.start();
    node.refuses("has the checksum");

    storage.answer(move |request| WebReply::file(request, &layer));
    node.takes(&digest_of("manifest"));
    assert_eq!(node.api().value("a"), "1");
    assert!(
        storage
            .requests()
            .iter()
            .all(|request| request.header("authorization").is_empty())
    );
    keeps_password_to_itself(&node);
}
