//! Archives over HTTPS, and what every kind does on a bad link.

use std::fs;
use std::time::Duration;

use serde_json::json;

use super::{BASIC, PASSWORD, keeps_password_to_itself};
use crate::support::upstream::Publisher;
use crate::support::web::{Ending, Web, WebReply};
use crate::support::{Sandbox, eventually, mentions};

pub struct Archive {
    pub bytes: Vec<u8>,
    pub digest: String,
}

impl Archive {
    /// An archive of the files that the script writes in an empty folder.
    pub fn of(publisher: &Publisher, script: &str) -> Self {
        let sum = publisher.sh(&format!(
            "rm -rf files; mkdir files; (cd files; {script}); tar czf fleet.tar.gz -C files .; sha256sum fleet.tar.gz"
        ));
        Self {
            bytes: fs::read(publisher.home.join("fleet.tar.gz")).unwrap(),
            digest: format!("sha256:{}", &sum[..64]),
        }
    }

    pub fn serve(&self, web: &Web, ending: Ending) -> &str {
        let bytes = self.bytes.clone();
        web.answer(move |request| WebReply {
            ending,
            ..WebReply::file(request, &bytes)
        });
        &self.digest
    }
}

#[test]
fn a_download_that_is_cut_or_killed_resumes_and_a_hanging_one_slows_nothing() {
    let node = Sandbox::attached();
    let (publisher, web) = (Publisher::new(&node), Web::https());
    let release = |value| {
        Archive::of(
            &publisher,
            &format!("map a {value} > a.yaml; head -c 90000 /dev/urandom > noise"),
        )
    };
    node.write(node.root.join("credentials"), format!("Aladdin:{PASSWORD}"));
    let url = format!("{}/fleet.tar.gz?signature=sesame", web.url);
    node.follow(json!({"archive": {"url": url, "credentialsFile": "credentials", "caFile": publisher.ca_file(&web)}}));
    let ranges = || -> Vec<_> {
        web.requests()
            .iter()
            .map(|request| request.header("range").to_owned())
            .collect()
    };
    let first = release("1");
    first.serve(&web, Ending::CutAfter(40_000));
    let daemon = node.launch();
    assert_eq!(ranges(), ["", "bytes=40000-", "bytes=80000-"]);
    assert_eq!(web.requests()[0].header("authorization"), BASIC);
    node.takes(&first.digest);
    assert!(!web.requests()[3].header("if-none-match").is_empty());

    let second = release("2");
    second.serve(&web, Ending::HangAfter(50_000));
    let daemon = node.restart(daemon);
    let part = node.state_dir.join("sources/fleet/download/part");
    eventually("half has arrived", || {
        part.metadata().is_ok_and(|part| part.len() == 50_000)
    });
    node.write("local.yaml", node.config_map("local", "1"));
    node.api().edit_value("a", "drift");
    node.converge();
    node.api().await_value("a", "1");
    assert_eq!(node.api().value("local"), "1");
    assert!(!node.log().contains("sesame"));
    daemon.kill();

    web.forget_requests();
    second.serve(&web, Ending::Whole);
    let _daemon = node.start();
    node.api().await_value("a", "2");
    assert_eq!(ranges(), ["bytes=50000-"]);
    assert_eq!(node.audit().deletes(), []);
}

#[test]
fn a_failed_fetch_changes_nothing_and_a_source_with_no_snapshot_is_not_empty() {
    let node = Sandbox::attached().anchored();
    let (publisher, web) = (Publisher::new(&node), Web::http());
    let archive = Archive::of(&publisher, "map a 1 > a.yaml");
    archive.serve(&web, Ending::Whole);
    node.write(node.root.join("credentials"), format!("Aladdin:{PASSWORD}"));
    node.follow(json!({"archive": {"url": format!("{}/fleet.tar.gz", web.url), "credentialsFile": "credentials"}}));
    node.run(&["check"])
        .exits(1)
        .says("source fleet has not been fetched yet");
    node.run(&["apply"]).succeeds();
    assert_eq!(node.api().value("a"), "1");

    web.answer(|_| WebReply::status(503));
    node.api().edit_value("a", "drift");
    let daemon = node.launch();
    assert_eq!(node.api().value("a"), "1");
    node.refuses("503 Service Unavailable");
    web.answer(|_| WebReply::ok("<html>Log in to this network</html>"));
    node.refuses("is no .tar.gz");
    web.answer(move |_| WebReply::ok(&archive.bytes[..archive.bytes.len() - 4]));
    node.refuses("cut short");
    assert_eq!(node.status()["converged"], true);

    web.answer(|_| WebReply {
        ending: Ending::HangAfter(0),
        ..WebReply::ok("never")
    });
    daemon.kill();
    fs::remove_dir_all(node.state_dir.join("sources")).unwrap();
    web.forget_requests();
    let _daemon = node.start();
    eventually("it asks", || !web.requests().is_empty());
    node.deletes_nothing();
    let status = node.status();
    assert_eq!(
        (&status["converged"], &status["sources"][0]["revision"]),
        (&json!(false), &json!(null))
    );
    assert!(mentions(&status["notices"], "has not been fetched"));
    keeps_password_to_itself(&node);
}

#[test]
fn a_proxy_is_used_and_retry_after_is_followed() {
    let node = Sandbox::attached();
    let (publisher, proxy, origin) = (Publisher::new(&node), Web::http(), Web::http());
    proxy.answer(|_| WebReply::status(429).with("Retry-After: 4"));
    let url = format!("{}/fleet.tar.gz", origin.url);
    node.follow(json!({"archive": {"url": url}, "interval": "1s"}));
    let mut run = node.command(["run"]);
    run.env("HTTP_PROXY", &proxy.url)
        .env_remove("http_proxy")
        .env_remove("NO_PROXY")
        .env_remove("no_proxy");
    let _daemon = node.start_as(run);
    node.status_when("it is told to wait", |status| {
        mentions(&status["sources"], "429")
    });
    Archive::of(&publisher, "map a 1 > a.yaml").serve(&proxy, Ending::Whole);
    node.api().await_value("a", "1");

    let requests = proxy.requests();
    assert_eq!(requests[0].path, url);
    assert!(requests[1].time - requests[0].time >= Duration::from_secs(4));
    assert!(origin.requests().is_empty());
}
