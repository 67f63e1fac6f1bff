//! Offline bundles, signed by the real ssh-keygen.

use std::fs;

use serde_json::json;

use crate::support::images::{Layer, noise, write_archive};
use crate::support::objects::deployment;
use crate::support::upstream::Publisher;
use crate::support::web::{Ending, Relay, Web, WebReply};
use crate::support::{Sandbox, eventually};

#[test]
fn only_an_intact_bundle_with_an_allowed_signer_and_a_higher_serial_is_taken() {
    let node = Sandbox::attached();
    let publisher = Publisher::new(&node);
    let signers = publisher.ssh_key("key");
    publisher.ssh_key("other");
    let create = |value: &str, flags: &str| {
        publisher.sh(&format!(
            "mkdir -p files; map a {value} > files/a.yaml; trueup bundle create --dir files {flags} site.tar"
        ))
    };
    let stick = publisher.home.join("site.tar");
    let verify = || node.run(&["bundle", "verify", "publisher/site.tar"]);
    node.follow(json!({"bundle": {"path": stick}, "verify": {"allowedSigners": signers}}));
    let daemon = node.start();
    node.refuses("site.tar");

    publisher.sh("echo '[]' > manifest.json; tar cf image.tar manifest.json");
    create(
        "5",
        "--serial 5 --sign-key key --image image.tar --source fleet",
    );
    verify()
        .succeeds()
        .says("a.yaml")
        .says("image.tar")
        .says("serial 5 for source fleet")
        .says("by release");
    assert_eq!(node.takes("5")["verified"], true);
    let image = format!("images/{}.tar", &publisher.sh("sha256sum image.tar")[..64]);
    assert!(node.state_dir.join(&image).exists());

    fs::remove_file(&stick).unwrap();
    let _daemon = node.restart(daemon);
    node.takes("5");
    create("older", "--serial 4 --sign-key key");
    node.refuses("its serial 4 is older than 5");
    create("again", "--serial 5 --sign-key key");
    node.refuses("is the same as 5");
    create("stranger", "--serial 6 --sign-key other");
    verify().exits(1).says("no allowed signer");
    node.refuses("no allowed signer");
    create("elsewhere", "--serial 6 --sign-key key --source depot");
    node.refuses("made for the source depot");

    create("6", "--serial 6 --sign-key key");
    let whole = fs::read(&stick).unwrap();
    let find = |part: &[u8]| {
        whole
            .windows(part.len())
            .position(|here| here == part)
            .unwrap()
    };
    let changed_at = |at: usize| [&whole[..at], b"7", &whole[at + 1..]].concat();
    let files = find(&[0x1f, 0x8b, 8]);
    for (bytes, cause) in [
        (
            changed_at(find(b"serial\":\"6") + 9),
            "signature is not valid",
        ),
        (changed_at(files + 4), "damaged or cut short"),
        (whole[..files + 20].to_vec(), "damaged or cut short"),
        (b"holiday pictures".to_vec(), "it is no bundle"),
    ] {
        fs::write(&stick, bytes).unwrap();
        verify().exits(1).says(cause);
        node.refuses(cause);
    }
    assert_eq!(node.api().value("a"), "5");

    fs::write(&stick, &whole).unwrap();
    node.takes("6");
    create("7", "--serial 7 --sign-key key");
    node.takes("7");
    assert_eq!(node.api().value("a"), "7");
    assert!(!node.state_dir.join(image).exists());
}

#[test]
fn from_a_server_a_bundle_resumes_and_brings_only_what_the_box_lacks() {
    const IMAGE: usize = 1 << 20;
    let node = Sandbox::attached();
    let (publisher, web) = (Publisher::new(&node), Web::http());
    let (signers, link) = (publisher.ssh_key("key"), Relay::to(web.port));
    let create = |serial: u64, images: &[u64]| {
        let mut flags = String::new();
        for image in images {
            let layer = Layer::of(&[("goods", &noise(*image, IMAGE))]);
            write_archive(
                &publisher.home.join(format!("{image}.tar")),
                "app:1",
                &[layer],
            );
            flags += &format!(" --image {image}.tar");
        }
        publisher.sh(&format!(
            "mkdir -p files; map a {serial} > files/a.yaml
             trueup bundle create --dir files --serial {serial} --sign-key key {flags} site.tar"
        ));
        fs::read(publisher.home.join("site.tar")).unwrap()
    };
    let serve = |bytes: &[u8], ending| {
        let bytes = bytes.to_vec();
        web.answer(move |request| WebReply {
            ending,
            ..WebReply::file(request, &bytes)
        });
    };
    let moved_by = |step: &dyn Fn()| {
        let before = link.bytes();
        step();
        (link.bytes() - before) as usize
    };
    let url = format!("http://127.0.0.1:{}/site.tar", link.port);
    node.follow(json!({"bundle": {"url": url}, "verify": {"allowedSigners": signers}}));
    let first = create(1, &[1]);
    serve(&first, Ending::HangAfter(IMAGE / 2));
    let daemon = node.start();
    let blobs = node.state_dir.join("sources/fleet/blobs");
    eventually("half has arrived", || {
        let mut folders = fs::read_dir(&blobs).into_iter().flatten().flatten();
        folders.any(|it| {
            it.path()
                .join("part")
                .metadata()
                .is_ok_and(|it| it.len() == IMAGE as u64 / 2)
        })
    });
    daemon.kill();
    web.answer(|_| WebReply::status(503));
    let _daemon = node.start();
    node.refuses("503");
    web.answer(|_| WebReply::ok("<html>Log in to this network</html>"));
    node.refuses("it is no bundle");

    serve(&first, Ending::CutAfter(IMAGE / 5));
    node.takes("1");
    assert!(link.bytes() < IMAGE as u64 * 11 / 10, "{}", link.bytes());
    assert!(!blobs.exists());
    assert!(moved_by(&|| drop(node.takes("1"))) < 10_000);

    serve(&create(2, &[1, 2]), Ending::Whole);
    let moved = moved_by(&|| drop(node.takes("2")));
    assert!((IMAGE..IMAGE * 11 / 10).contains(&moved), "{moved}");
    for image in ["1.tar", "2.tar"] {
        let sum = publisher.sh(&format!("sha256sum {image}"));
        let kept = fs::read(node.state_dir.join(format!("images/{}.tar", &sum[..64])));
        assert!(kept.unwrap() == fs::read(publisher.home.join(image)).unwrap());
    }

    let third = create(3, &[3]);
    serve(&third[..IMAGE / 2], Ending::Whole);
    node.refuses("damaged or cut short");
    // As `python -m http.server` does, this one knows no ranges.
    web.answer(move |request| match request.header("if-none-match") {
        "" => WebReply::ok(&third[..]).with("ETag: \"3\""),
        _ => WebReply::status(304),
    });
    node.takes("3");
    node.takes("3");
    assert_eq!(
        web.requests().last().unwrap().header("if-none-match"),
        "\"3\""
    );
    assert_eq!(node.api().value("a"), "3");
}

#[test]
fn creating_a_bundle_warns_of_each_image_that_a_box_would_have_to_pull() {
    let node = Sandbox::offline();
    Publisher::new(&node).ssh_key("key");
    write_archive(
        &node.root.join("till.tar"),
        "shop/till:1",
        &[Layer::shell()],
    );
    let pinned = format!("shop/till:1@sha256:{}", "ab".repeat(32));
    for (file, image) in [
        ("common/till/held.json", "docker.io/shop/till:1"),
        ("common/till/pinned.json", &pinned),
        ("common/till/own.json", "localhost/trueup/busybox:1"),
        ("sites/oslo/scale.json", "shop/scale:2"),
        ("sites/oslo/varied.json", "shop/${APP}:2"),
        ("sites/oslo/sign/base.json", "placeholder"),
    ] {
        node.write(file, deployment("app", image));
    }
    let renamed = json!([{"name": "placeholder", "newName": "shop/sign", "newTag": "3"}]);
    let kustomization =
        json!({"resources": ["base.json"], "images": renamed, "namePrefix": "sign-"});
    node.write("sites/oslo/sign/kustomization.yaml", kustomization);
    node.write("common/till/trueup.yaml", "images: [shop/operand:4]");
    let flags = "bundle create --dir manifests --image till.tar --serial 1 --sign-key publisher/key site.tar";
    let created = node.run(&Vec::from_iter(flags.split(' '))).succeeds();
    let said = created
        .stderr
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ");
    for warning in [
        "lacks the image shop/scale:2",
        "lacks the image shop/sign:3",
        "lacks the image shop/operand:4",
        "does not keep that digest",
    ] {
        assert!(said.contains(warning), "{said}");
    }
    assert_eq!(said.matches("lacks the image").count(), 3, "{said}");
}

#[test]
fn what_no_node_would_take_is_not_bundled() {
    let node = Sandbox::offline();
    Publisher::new(&node).ssh_key("key");
    let create = |more: &[&str]| {
        let flags = [
            "bundle",
            "create",
            "--serial",
            "1",
            "--sign-key",
            "publisher/key",
            "site.tar",
        ];
        node.run(&[&flags, more].concat())
    };
    create(&[]).exits(2).says("give one --dir");
    create(&["--dir", "manifests"])
        .exits(1)
        .says("holds no file");
    node.write("a.yaml", node.config_map("a", "1"));
    create(&["--dir", "manifests", "--image", "config.yaml"])
        .exits(1)
        .says("no image archive");
    std::os::unix::fs::symlink("../config.yaml", node.manifests.join("b.yaml")).unwrap();
    create(&["--dir", "manifests"])
        .exits(1)
        .says("the link b.yaml leads out");
    assert!(!node.root.join("site.tar").exists());
}
