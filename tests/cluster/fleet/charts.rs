//! Charts from repositories that the real helm has written.

use std::fs;

use serde_json::json;

use super::{BASIC, PASSWORD, keeps_password_to_itself};
use crate::support::upstream::Publisher;
use crate::support::web::{Web, WebReply};
use crate::support::{Sandbox, mentions};

/// Packages a version of the chart `web` into `charts`. Its one ConfigMap is named after the release, and holds the
/// version.
fn package(publisher: &Publisher, version: &str) {
    publisher.sh(&format!(
        r#"mkdir -p web/templates; echo '{{apiVersion: v2, name: web, version: {version}}}' > web/Chart.yaml
           map '"{{{{ .Release.Name }}}}"' '{{{{ .Chart.Version }}}}' > web/templates/a.yaml
           helm package web -d charts; helm repo index charts"#
    ));
}

/// Serves the publisher's `charts`, and returns the repository's URL.
pub(super) fn serve_charts(publisher: &Publisher, web: &Web) -> String {
    let home = publisher.home.clone();
    web.answer(
        move |request| match fs::read(home.join(&request.path[1..])) {
            Ok(bytes) => WebReply::file(request, &bytes),
            Err(_) => WebReply::status(404),
        },
    );
    format!("{}/charts", web.url)
}

fn digest_of(publisher: &Publisher, version: &str) -> String {
    let sum = publisher.sh(&format!("sha256sum charts/web-{version}.tgz"));
    format!("sha256:{}", &sum[..64])
}

/// Serves the chart at version 1.0.0. Returns the repository's URL and the chart's digest.
pub(super) fn publish_chart(publisher: &Publisher, web: &Web) -> (String, String) {
    package(publisher, "1.0.0");
    (serve_charts(publisher, web), digest_of(publisher, "1.0.0"))
}

pub(super) fn use_chart(node: &Sandbox, stack: &str, repository: &str, version: &str) {
    let settings =
        format!("helm:\n  repository: {repository}\n  chart: web\n  version: {version}\n");
    node.write(format!("{stack}/trueup.yaml"), settings);
}

#[test]
fn a_chart_is_fetched_by_version_or_range_and_then_needs_no_network() {
    let node = Sandbox::attached();
    let (publisher, web) = (Publisher::new(&node), Web::https());
    for version in ["1.1.0", "1.10.0", "2.0.0"] {
        package(&publisher, version);
    }
    let home = publisher.home.clone();
    web.answer(
        move |request| match fs::read(home.join(&request.path[1..])) {
            Ok(bytes) if request.header("authorization") == BASIC => {
                WebReply::file(request, &bytes)
            }
            _ => WebReply::status(401),
        },
    );
    node.write(node.root.join("credentials"), format!("Aladdin:{PASSWORD}"));
    let access = json!({"url": web.url, "credentialsFile": "credentials", "caFile": publisher.ca_file(&web)});
    node.configure(json!({"helmRepositories": [access]}));
    let repository = format!("{}/charts", web.url);
    use_chart(&node, "exact", &repository, "1.1.0");
    use_chart(&node, "range", &repository, "1.10");
    node.run(&["render", "range"]).succeeds().says("1.10.0");
    assert!(!node.state_dir.join("charts").exists());

    let daemon = node.launch();
    let versions = || ["exact", "range"].map(|name| node.api().value(name));
    assert_eq!(versions(), ["1.1.0", "1.10.0"]);
    package(&publisher, "1.10.1");
    node.run(&["sync", "--now"]).succeeds();
    assert_eq!(versions(), ["1.1.0", "1.10.1"]);
    use_chart(&node, "exact", &repository, "9.9.9");
    node.problem("exact", "no such version; its newest is 2.0.0");
    publisher.sh("cp charts/web-1.1.0.tgz charts/web-2.0.0.tgz");
    use_chart(&node, "exact", &repository, "2.0.0");
    node.problem("exact", "has the checksum");

    daemon.stop();
    web.answer(|_| WebReply::status(503));
    fs::remove_dir_all(node.state_dir.join("renders")).unwrap();
    use_chart(&node, "exact", &repository, "1.1.0");
    node.api().delete("ConfigMap/range");
    let _daemon = node.launch();
    assert_eq!(versions(), ["1.1.0", "1.10.1"]);
    keeps_password_to_itself(&node);
}

#[test]
#[ignore = "needs docker-registry"]
fn a_stack_of_a_source_takes_a_chart_from_a_registry() {
    let node = Sandbox::attached();
    let publisher = Publisher::with_repository(&node);
    let registry = publisher.start_registry(json!({}));
    let repository = format!("oci://{}/charts", registry.address);
    for version in ["1.2.0+shop.1", "2.0.0"] {
        package(&publisher, version);
        publisher.sh(&format!(
            "helm push --plain-http charts/web-{version}.tgz {repository}"
        ));
    }
    publisher.commit(&format!(
        r#"mkdir till; echo 'helm: {{repository: "{repository}", chart: web, version: 1.x}}' > till/trueup.yaml"#
    ));
    node.follow(json!({"git": {"url": publisher.home.join("fleet.git")}}));
    let _daemon = node.launch();
    assert_eq!(node.api().value("till"), "1.2.0+shop.1");

    let pin = |stack: &str, version: &str| {
        let digest = digest_of(&publisher, version);
        let helm =
            json!({"repository": repository, "chart": "web", "version": "2.0.0", "digest": digest});
        node.write(format!("{stack}/trueup.yaml"), json!({"helm": helm}));
    };
    pin("right", "2.0.0");
    node.api().await_value("right", "2.0.0");
    pin("wrong", "1.2.0+shop.1");
    node.problem("wrong", "and `helm.digest` is");
}

#[test]
fn a_source_is_verified_only_if_its_charts_are_pinned_and_a_swapped_chart_shows() {
    let node = Sandbox::attached();
    let (publisher, web) = (Publisher::with_repository(&node), Web::http());
    let (repository, digest) = publish_chart(&publisher, &web);
    let signers = publisher.ssh_key("key");
    let release = |version: &str, more: &str| {
        let helm = format!(
            r#"helm: {{repository: "{repository}", chart: web, version: {version}{more}}}"#
        );
        publisher.signed_commit(
            "key",
            &format!("mkdir -p till; echo '{helm}' > till/trueup.yaml"),
        )
    };
    release("1.0.0", "");
    let git = json!({"url": publisher.home.join("fleet.git")});
    node.follow(json!({"git": git, "verify": {"allowedSigners": signers}}));
    let daemon = node.launch();
    let unpinned = node.status();
    assert_eq!(unpinned["sources"][0]["verified"], false);
    assert!(mentions(&unpinned["notices"], &digest), "{unpinned}");
    let check = ["check", "--strict", "--dir", "publisher/work"];
    node.run(&check).succeeds().says(&digest);

    // The box needs no server to pin the chart that it has.
    web.answer(|_| WebReply::status(503));
    let pinned = release("1.0.0", &format!(r#", digest: "{digest}""#));
    assert_eq!(node.takes(&pinned)["verified"], true);
    assert_eq!(node.converge()["notices"], json!([]));
    serve_charts(&publisher, &web);
    package(&publisher, "1.1.0");
    node.takes(&release("1.x", &format!(r#", digest: "{digest}""#)));
    node.converge();
    assert_eq!(node.api().value("till"), "1.0.0");

    node.takes(&release("1.0.0", &format!(r#", digest: "{digest}""#)));
    daemon.stop();
    publisher.sh(
        "map swapped 1 > web/templates/b.yaml; helm package web --version 1.0.0 -d charts; helm repo index charts",
    );
    fs::remove_dir_all(node.state_dir.join("charts")).unwrap();
    let _daemon = node.start();
    node.problem("till", &format!("`helm.digest` is {digest}"));
    assert!(!node.api().exists("ConfigMap/swapped"));

    node.takes(&release("1.0.0", ""));
    assert_ne!(node.converge()["inputs"], unpinned["inputs"]);
    assert!(node.api().exists("ConfigMap/swapped"));
}

/// Replaces the index by one with these addresses, all for version 1.0.0.
fn write_index(publisher: &Publisher, addresses: &[&str]) {
    let entry = |url| json!({"apiVersion": "v2", "name": "web", "version": "1.0.0", "urls": [url]});
    let entries: Vec<_> = addresses.iter().map(entry).collect();
    let index = json!({"apiVersion": "v1", "entries": {"web": entries}});
    fs::write(publisher.home.join("charts/index.yaml"), index.to_string()).unwrap();
}

#[test]
fn an_odd_index_is_read_as_helm_reads_it() {
    let node = Sandbox::offline();
    let (publisher, web) = (Publisher::new(&node), Web::http());
    let (repository, digest) = publish_chart(&publisher, &web);
    package(&publisher, "2.0.0");
    // The test's server does not decode paths.
    publisher.sh("cp charts/web-1.0.0.tgz charts/a%20b.tgz");
    use_chart(&node, "app", &repository, "1.0.0");
    let without_scheme = format!("{}/web-1.0.0.tgz", repository.trim_start_matches("http:"));
    for addresses in [
        &["web-1.0.0.tgz", "web-2.0.0.tgz"][..],
        &["a b.tgz"],
        &[&without_scheme],
        &["../charts/./web-1.0.0.tgz"],
    ] {
        write_index(&publisher, addresses);
        let by_helm = publisher.sh(&format!(
            "helm template web --repo {repository} --version 1.0.0"
        ));
        assert!(by_helm.contains("1.0.0"), "{by_helm}");
        node.run(&["render", "app"]).succeeds().says("1.0.0");
    }

    publisher.sh("helm repo index charts; rm charts/a%20b.tgz; helm repo index charts; cp charts/web-1.0.0.tgz charts/web-2.0.0.tgz");
    use_chart(&node, "app", &repository, "2.0.0");
    node.run(&["render", "app"])
        .exits(1)
        .says("index disagrees with its own file")
        .says(&digest);
    let helm =
        json!({"repository": repository, "chart": "web", "version": "2.0.0", "digest": digest});
    node.write("app/trueup.yaml", json!({"helm": helm}));
    node.run(&["render", "app"]).succeeds();
}

#[test]
fn a_login_goes_to_its_own_server_however_that_is_spelt_and_to_no_other() {
    let node = Sandbox::offline();
    let (publisher, web, other) = (Publisher::new(&node), Web::http(), Web::http());
    package(&publisher, "1.0.0");
    for server in [&web, &other] {
        let home = publisher.home.clone();
        server.answer(
            move |request| match fs::read(home.join(&request.path[1..])) {
                Ok(bytes) if request.header("authorization") == BASIC => {
                    WebReply::file(request, &bytes)
                }
                _ => WebReply::status(401),
            },
        );
    }
    node.write(node.root.join("credentials"), format!("Aladdin:{PASSWORD}"));
    let access = |url: &str| json!({"url": url, "credentialsFile": "credentials"});
    let named = |host| {
        format!(
            "http://{host}:{}/charts",
            web.url.rsplit(':').next().unwrap()
        )
    };
    node.configure(json!({"helmRepositories": [access(&named("Localhost"))]}));
    use_chart(&node, "app", &named("localhost"), "1.0.0");
    write_index(
        &publisher,
        &[&format!("{}/web-1.0.0.tgz", named("LOCALHOST"))],
    );
    node.run(&["render", "app"]).succeeds();

    write_index(
        &publisher,
        &[&format!("{}/charts/web-1.0.0.tgz", other.url)],
    );
    node.run(&["render", "app"])
        .exits(1)
        .says("is not sent to another server");
    assert_eq!(other.requests()[0].header("authorization"), "");
    node.configure(json!({"helmRepositories": [access(&named("localhost")), access(&other.url)]}));
    node.run(&["render", "app"]).succeeds();
}

#[test]
#[ignore = "needs docker-registry"]
fn an_index_may_point_into_a_registry() {
    let node = Sandbox::offline();
    let (publisher, web) = (Publisher::new(&node), Web::http());
    let registry = publisher.start_registry(json!({}));
    let (repository, _) = publish_chart(&publisher, &web);
    let folder = format!("oci://{}/charts", registry.address);
    publisher.sh(&format!(
        "helm push --plain-http charts/web-1.0.0.tgz {folder}"
    ));
    use_chart(&node, "app", &repository, "1.x");
    for address in [format!("{folder}/web:1.0.0"), format!("{folder}/web")] {
        write_index(&publisher, &[&address]);
        node.run(&["render", "app"]).succeeds().says("1.0.0");
    }
}
