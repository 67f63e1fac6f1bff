//! Offline bundles, signed by the real ssh-keygen.

use std::fs;

use serde_json::json;

use crate::support::Sandbox;
use crate::support::upstream::Publisher;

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
