//! No source hangs, and none holds up another directory.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

use serde_json::json;

use super::archives::Archive;
use crate::support::upstream::Publisher;
use crate::support::web::{Ending, Web};
use crate::support::{Sandbox, eventually, eventually_within, mentions};

/// Fifteen folders, of which each but the first holds four links to the one before.
const MAZE: &str = "mkdir 0; map a 1 > 0/a.yaml
    for n in $(seq 14); do mkdir $n; for link in a b c d; do ln -s ../$((n - 1)) $n/$link; done; done";

#[test]
fn a_maze_of_links_is_refused_in_a_source_and_in_a_directory() {
    let (node, web) = (Sandbox::attached(), Web::http());
    let publisher = Publisher::new(&node);
    node.follow(json!({"archive": {"url": web.url}, "paths": ["site"]}));
    // Many sites may link to what they share, since a box reads only its own.
    let sites = "mkdir common site; for n in $(seq 250); do touch common/$n; mkdir $n; ln -s ../common $n; done
        map b 1 > common/b.yaml; ln -s ../common site; ln -s .. common/_up";
    let fleet = Archive::of(&publisher, sites);
    fleet.serve(&web, Ending::Whole);
    let _daemon = node.launch();
    node.takes(&fleet.digest);

    Archive::of(&publisher, &format!("mkdir site; cd site; {MAZE}")).serve(&web, Ending::Whole);
    node.refuses("through links such as site/");

    let manifests = node.manifests.display();
    publisher.sh(&format!(
        "mkdir maze; (cd maze; {MAZE}); mv maze {manifests}"
    ));
    node.write("local.yaml", node.config_map("local", "1"));
    node.api().await_value("local", "1");
    node.problem("maze", "links repeat more than the limit");
}

#[test]
fn an_edit_in_a_directory_overtakes_the_reading_of_a_huge_source() {
    let (node, web) = (Sandbox::attached(), Web::http());
    let publisher = Publisher::new(&node);
    node.follow(json!({"archive": {"url": web.url}}));
    let small = Archive::of(&publisher, "mkdir huge; map a 1 > huge/a.yaml");
    small.serve(&web, Ending::Whole);
    let _daemon = node.launch();
    node.takes(&small.digest);

    // Its last file is broken, so all of it is parsed and none of it is applied.
    let huge = "mkdir huge; cd huge; for n in $(seq 200); do map c$n 1; done > 0.yaml
        for n in $(seq 250); do cp 0.yaml $n.yaml; done; rm 0.yaml; echo 'kind: [' > z.yaml";
    Archive::of(&publisher, huge).serve(&web, Ending::Whole);
    let last = node.state_dir.join("sources/fleet/current/huge/z.yaml");
    let mut sync = node.command(["sync", "--now"]).spawn().unwrap();
    eventually("the source is swapped", || last.exists());
    node.write("local.yaml", node.config_map("local", "1"));
    node.api().await_value("local", "1");
    assert!(!node.log().contains("z.yaml"), "{}", node.log());

    node.problem("huge", "z.yaml");
    sync.wait().unwrap();
    assert_eq!(node.api().value("a"), "1");
}

/// The first connection gets so many bytes each second, without end. Later ones get the archive.
fn dripping(bytes: usize, archive: Vec<u8>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        let is_asked = |mut stream: &TcpStream| stream.read(&mut [0]).is_ok();
        let mut streams = listener.incoming().flatten().filter(|it| is_asked(it));
        let mut first = streams.next().unwrap();
        first.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
        thread::spawn(move || {
            while first.write_all(&vec![0; bytes]).is_ok() {
                thread::sleep(Duration::from_secs(1));
            }
        });
        let head = format!(
            "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n",
            archive.len()
        );
        for mut stream in streams {
            stream
                .write_all(&[head.as_bytes(), &archive].concat())
                .unwrap();
            // To close it with the request unread would reset it.
            let _ = std::io::copy(&mut stream, &mut std::io::sink());
        }
    });
    url
}

#[test]
#[ignore = "takes a minute"]
fn a_transfer_that_drips_is_given_up_and_one_that_is_merely_slow_is_shown() {
    let node = Sandbox::attached();
    let archive = Archive::of(&Publisher::new(&node), "map a 1 > a.yaml");
    let source = |name: &str, rate| json!({"name": name, "archive": {"url": dripping(rate, archive.bytes.clone())}, "interval": "2s"});
    node.configure(json!({"sources": [source("drips", 1), source("slow", 300)]}));
    let _daemon = node.start();
    eventually_within(Duration::from_secs(120), "both are dealt with", || {
        let sources = &node.status()["sources"];
        thread::sleep(Duration::from_secs(1));
        sources[0]["revision"] == *archive.digest
            && mentions(&sources[1]["error"], "has been running for over 1m")
    });
    assert!(!node.log().contains("source slow: http"), "{}", node.log());
}
