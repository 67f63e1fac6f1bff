//! Seeded property tests of whatever reads a server's bytes. `TRUEUP_TEST_MUTATIONS` sets the number of rounds.

use std::collections::BTreeMap;
use std::fs;
use std::io::{Cursor, Write};
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use fastrand::Rng;
use flate2::Compression;
use flate2::write::GzEncoder;
use rcgen::{KeyPair, SigningKey};
use serde_json::json;
use tar::{Builder, EntryType, Header};

use super::bundle::Bundle;
use super::oci::cosign::{Keys, Signature};
use super::tree::Tree;
use super::unpack::unpack;
use crate::config::{HttpUrl, OciUrl, RefName, VersionRange, read_vars};
use crate::object::Checksum;
use crate::oci::Manifest;
use crate::oci::auth::bearer_parameters;
use crate::sources::charts::versions_in;
use crate::stack::Window;
use crate::transfer::Credentials;

fn rounds() -> impl Iterator<Item = (u64, Rng)> {
    let count = std::env::var("TRUEUP_TEST_MUTATIONS").map_or(300, |count| count.parse().unwrap());
    (0..count).map(|seed| (seed, Rng::with_seed(seed)))
}

fn mutated(rng: &mut Rng, original: &[u8]) -> Vec<u8> {
    let mut bytes = original.to_vec();
    for _ in 0..rng.usize(1..4) {
        let at = rng.usize(..=bytes.len());
        let end = rng.usize(at..=bytes.len().min(at + 12));
        let insert = match rng.u8(..5) {
            0 => vec![rng.u8(..)],
            1 => vec![*rng.choice(b" \n\"',:=-/.[]{}*&@%09").unwrap()],
            2 => "é18446744073709551615".into(),
            3 => original[rng.usize(..original.len())..].to_vec(),
            _ => {
                bytes.truncate(end);
                Vec::new()
            }
        };
        bytes.splice(at..end, insert);
    }
    bytes
}

/// Writes the header by hand, since the builder refuses the names that matter here. `data` is a link's target.
fn append(archive: &mut Builder<Vec<u8>>, kind: EntryType, name: &str, data: &str) {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    let fields = header.as_old_mut();
    fields.name[..name.len()].copy_from_slice(name.as_bytes());
    let content = if kind.is_file() { data } else { "" };
    if !kind.is_file() {
        fields.linkname[..data.len()].copy_from_slice(data.as_bytes());
    }
    header.set_size(content.len() as u64);
    header.set_cksum();
    archive.append(&header, content.as_bytes()).unwrap();
}

fn archive_of(entries: &[(EntryType, &str, &str)]) -> Vec<u8> {
    let mut archive = Builder::new(Vec::new());
    for (kind, name, data) in entries {
        append(&mut archive, *kind, name, data);
    }
    archive.into_inner().unwrap()
}

fn unpack_to(archive: &[u8], folder: &Path) -> Result<(), String> {
    fs::create_dir_all(folder).unwrap();
    let mut tree = Tree::writing_to(folder.to_owned());
    let unpacked = unpack(archive, &mut tree).and_then(|()| tree.finish());
    unpacked.map_err(|failure| failure.to_string())
}

/// Every path below the folder, with no link followed.
fn paths_in(folder: &Path) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(folder).unwrap().flatten() {
        if entry.file_type().unwrap().is_dir() {
            paths.extend(paths_in(&entry.path()));
        }
        paths.push(entry.path());
    }
    paths
}

#[test]
fn no_archive_writes_or_links_outside_its_folder() {
    let (mut taken, mut refused) = (0, 0);
    for (seed, mut rng) in rounds() {
        let root = tempfile::tempdir().unwrap();
        let outer = root.path().canonicalize().unwrap().join("a/a/a/a");
        let inner = outer.join("tree");
        let path = |rng: &mut Rng, steps: &[&'static str]| {
            let steps: Vec<_> = (0..rng.usize(1..4))
                .map(|_| *rng.choice(steps).unwrap())
                .collect();
            steps.join("/")
        };
        let mut archive = Builder::new(Vec::new());
        for _ in 0..rng.usize(1..6) {
            let kinds = [
                EntryType::Regular,
                EntryType::Directory,
                EntryType::Symlink,
                EntryType::Symlink,
            ];
            let kind = if rng.u8(..20) == 0 {
                EntryType::Link
            } else {
                rng.choice(kinds).unwrap()
            };
            let names: &[_] = if rng.u8(..20) == 0 {
                &["a", ".."]
            } else {
                &["a", "b", "c"]
            };
            let name = path(&mut rng, names);
            append(
                &mut archive,
                kind,
                &name,
                &path(&mut rng, &["a", "b", "..", "."]),
            );
        }
        match unpack_to(&archive.into_inner().unwrap(), &inner) {
            Ok(()) => taken += 1,
            Err(_) => refused += 1,
        }
        for path in paths_in(root.path())
            .iter()
            .filter(|path| !inner.starts_with(path))
        {
            // The kernel is the judge of where a link leads.
            let real = path.canonicalize().unwrap_or(path.clone());
            assert!(
                real.starts_with(&inner),
                "seed {seed}: {path:?} is {real:?}"
            );
        }
    }
    assert!(
        taken > refused / 10 && refused > taken / 10,
        "{taken} and {refused}"
    );
}

#[test]
fn what_a_snapshot_must_not_hold_is_refused_by_name() {
    use EntryType::{Fifo, Link, Regular, Symlink};
    let file = (Regular, "app/a.yaml", "a");
    let outcome = |entries: &[_]| {
        let folder = tempfile::tempdir().unwrap();
        unpack_to(&archive_of(&[&[file], entries].concat()), folder.path())
    };
    for (entries, cause) in [
        (&[(Regular, "../x", "")][..], "the path ../x leads out"),
        (
            &[(Symlink, "key", "/nowhere/ca.key")],
            "the link key leads out",
        ),
        (
            &[(Symlink, "app/up", ".."), (Symlink, "out", "app/up/..")],
            "the link out leads out",
        ),
        (
            &[(Symlink, "l", "app"), (Regular, "l/b.yaml", "")],
            "below a link",
        ),
        (&[(Symlink, "l", "l")], "in a loop"),
        (&[(Link, "h", "nothing")], "hard link to no file"),
        (&[(Fifo, "pipe", "")], "pipe is no file"),
    ] {
        let error = outcome(entries).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
    let fine = [
        (Symlink, "mask.yaml", "/dev/null"),
        (Symlink, "b", "app"),
        (Link, "c", "app/a.yaml"),
    ];
    assert_eq!(outcome(&fine), Ok(()));
}

#[test]
fn an_archive_past_a_limit_is_refused_before_its_content_is_read() {
    let refusal = |archive: &[u8]| {
        unpack(archive, &mut Tree::default())
            .unwrap_err()
            .to_string()
    };
    let mut header = Header::new_gnu();
    header.set_path("huge").unwrap();
    header.set_size(257 << 20);
    header.set_cksum();
    assert!(refusal(header.as_bytes()).contains("limit of 256 MiB"));

    let mut archive = Builder::new(Vec::new());
    for number in 0..1100 {
        append(
            &mut archive,
            EntryType::Regular,
            &format!("{number}{}", "/a".repeat(47)),
            "",
        );
    }
    assert!(refusal(&archive.into_inner().unwrap()).contains("limit of 50000 files"));
}

#[test]
fn links_that_take_long_to_follow_or_repeat_too_much_are_refused() {
    let mut tree = Tree::default();
    tree.add_link("0", ".").unwrap();
    for number in 1..40 {
        let target = format!("{}{}", "./".repeat(500), number - 1);
        tree.add_link(&number.to_string(), &target).unwrap();
    }
    assert_eq!(tree.finish(), Ok(()));
    for number in 0..200 {
        tree.add_link(&format!("to-{number}"), "38").unwrap();
    }
    assert!(
        tree.finish()
            .unwrap_err()
            .to_string()
            .contains("too many steps")
    );

    let mut tree = Tree::default();
    tree.add_file("large", 1 << 20, &mut std::io::repeat(0))
        .unwrap();
    let mut read_after = |links: std::ops::Range<u32>| {
        for number in links {
            tree.add_link(&format!("site/{number}"), "../large")
                .unwrap();
        }
        tree.check_as_read(&["site".into()])
    };
    assert_eq!(read_after(0..256), Ok(()));
    assert!(
        read_after(256..257)
            .unwrap_err()
            .to_string()
            .contains("256 MiB")
    );
}

#[test]
fn a_damaged_archive_is_refused_or_gives_the_same_files() {
    let files = [("a.yaml", "first"), ("b/c.yaml", "second")];
    let plain = archive_of(&files.map(|(name, text)| (EntryType::Regular, name, text)));
    let mut packed = GzEncoder::new(Vec::new(), Compression::default());
    packed.write_all(&plain).unwrap();
    let packed = packed.finish().unwrap();
    let cut = (0..plain.len() - 512)
        .step_by(128)
        .map(|length| plain[..length].to_vec());
    for damaged in rounds()
        .map(|(_, mut rng)| mutated(&mut rng, &packed))
        .chain(cut)
    {
        let folder = tempfile::tempdir().unwrap();
        if unpack_to(&damaged, folder.path()).is_ok() {
            for (name, text) in files {
                assert_eq!(fs::read_to_string(folder.path().join(name)).unwrap(), text);
            }
        }
    }
}

#[test]
fn a_changed_signature_holds_for_no_other_digest_or_serial() {
    let key = KeyPair::generate().unwrap();
    let keys = Keys::parse(&key.public_key_pem());
    let sign = |message: &[u8]| BASE64_STANDARD.encode(key.sign(message).unwrap());
    let (ours, other) = (Checksum::of("ours"), Checksum::of("other"));
    let bundle_of = |predicate: &str| {
        let subject = json!({"name": "host/shops", "digest": {"sha256": ours.hex()}, "annotations": {"serial": "7"}});
        let body = json!({"subject": [subject], "predicateType": predicate}).to_string();
        let signed = format!(
            "DSSEv1 28 application/vnd.in-toto+json {} {body}",
            body.len()
        );
        let envelope = json!({
            "payload": BASE64_STANDARD.encode(&body),
            "payloadType": "application/vnd.in-toto+json",
            "signatures": [{"sig": sign(signed.as_bytes())}],
        });
        json!({"dsseEnvelope": envelope}).to_string().into_bytes()
    };
    let bundle = bundle_of("https://sigstore.dev/cosign/sign/v1");
    let image = json!({"docker-manifest-digest": ours});
    let identity = json!({"docker-reference": "host/shops"});
    let critical =
        json!({"type": "cosign container image signature", "image": image, "identity": identity});
    let legacy = json!({"critical": critical, "optional": {"serial": "7"}})
        .to_string()
        .into_bytes();
    let signature = sign(&legacy);

    let seventh = Some(Signature {
        serial: Some(7),
        repository: Some("host/shops".into()),
        key: Checksum::of(key.public_key_raw()),
    });
    assert_eq!(keys.check_bundle(&bundle, ours), seventh);
    assert_eq!(keys.check_legacy(&legacy, &signature, ours), seventh);
    assert_eq!(keys.check_bundle(&bundle, other), None);
    assert_eq!(keys.check_legacy(&legacy, &signature, other), None);
    assert_eq!(
        keys.check_bundle(&bundle_of("https://slsa.dev/provenance/v1"), ours),
        None
    );
    for (seed, mut rng) in rounds() {
        let checked = keys.check_bundle(&mutated(&mut rng, &bundle), ours);
        assert!(checked.is_none() || checked == seventh, "seed {seed}");
        let changed = mutated(&mut rng, &legacy);
        let checked = keys.check_legacy(&changed, &signature, ours);
        assert_eq!(checked.is_some(), changed == legacy, "seed {seed}");
    }
}

#[test]
fn an_index_gives_the_versions_of_one_chart_in_yaml_and_in_json() {
    for (seed, mut rng) in rounds() {
        let mut charts = BTreeMap::new();
        for name in ["entries", "urls", "version", "web"] {
            let entry = |minor| {
                let decoy = json!([{"name": "web", "version": "9.9.9", "urls": ["decoy"]}]);
                let urls = [format!("{name}-{minor}.tgz"), "mirror".into()];
                json!({"dependencies": decoy, "urls": urls, "version": format!("1.{minor}.0"), "x": {}})
            };
            charts.insert(name, (0..rng.u8(..3)).map(entry).collect::<Vec<_>>());
        }
        let (name, entries) = rng.choice(&charts).unwrap();
        let expected = (0..entries.len()).map(|minor| format!("1.{minor}.0 {name}-{minor}.tgz"));
        let expected: Vec<_> = expected.collect();
        let index = json!({"apiVersion": "v1", "entries": charts, "generated": "now"});
        for text in [index.to_string(), serde_yaml::to_string(&index).unwrap()] {
            let found = versions_in(&text, name).unwrap().into_iter();
            let found = found.map(|entry| format!("{} {}", entry.version, entry.url.unwrap()));
            assert_eq!(found.collect::<Vec<_>>(), expected, "seed {seed}");
        }
    }
}

/// With an operator and no prerelease, Cargo's ranges mean the same as Helm's.
#[test]
fn a_range_matches_what_cargos_does() {
    for (seed, mut rng) in rounds() {
        let version = |rng: &mut Rng, numbers: usize| {
            let numbers: Vec<_> = (0..numbers).map(|_| rng.u8(..3).to_string()).collect();
            numbers.join(".")
        };
        let comparison = |rng: &mut Rng| {
            let operator = rng.choice(["=", "<", "<=", ">", ">=", "~", "^"]).unwrap();
            let numbers = rng.usize(1..=3);
            format!("{operator}{}", version(rng, numbers))
        };
        let text = format!("{}, {}", comparison(&mut rng), comparison(&mut rng));
        let ours = VersionRange::try_from(text.clone()).unwrap();
        let cargos = semver::VersionReq::parse(&text).unwrap();
        for _ in 0..20 {
            let version = version(&mut rng, 3);
            let matches = ours.highest([&version], |name| name).is_some();
            assert_eq!(
                matches,
                cargos.matches(&version.parse().unwrap()),
                "seed {seed}: {text}, {version}"
            );
        }
    }
}

#[test]
fn no_text_from_a_server_or_a_user_causes_a_panic_or_a_second_line() {
    let key = KeyPair::generate().unwrap().public_key_pem();
    let samples = [
        "HTTP/1.1 429 Slow\r\nRetry-After: Fri, 31 Dec 1999 23:59:59 GMT\r\nETag: \"a\"\r\n\r\n",
        r#"Bearer realm="https://host/token",service=host,scope="repository:a:pull,push""#,
        "https://user:pass%20word@host:8443/a?b=c",
        "https://host:8443/a?b=c",
        "oci://host:5000/team/fleet",
        ">=1.2.3-rc.1+b <2 || ^0.1.x, 1.2 - 1.4",
        "entries:\n  web:\n  - &a {version: 1.0.0, urls: [a.tgz], digest: ab}\n  - *a\n  ? [a]\n  : b\n",
        r#"{"layers": [{"mediaType": "a", "size": 1, "digest": "sha256:00"}]}"#,
        r#"{"days": ["Sat"], "from": "23:00", "to": "24:00"}"#,
        "A: 1.10\n<<: {B: no}\nvars: {C: d}\n",
        &key,
    ];
    let bundle = archive_of(&[
        (EntryType::Regular, "index.json", "{}"),
        (EntryType::Regular, "b", "c"),
    ]);
    for (_, mut rng) in rounds() {
        let _ = Bundle::open(Cursor::new(mutated(&mut rng, &bundle)));
        let _ = unpack(&mutated(&mut rng, &bundle)[..], &mut Tree::default());
        for sample in samples {
            let bytes = mutated(&mut rng, sample.as_bytes());
            let text = String::from_utf8_lossy(&bytes).into_owned();
            let _ = (
                bearer_parameters(&text),
                Keys::parse(&text),
                Manifest::parse(&bytes),
            );
            let _ = (
                versions_in(&text, "web"),
                read_vars(&text, &[]),
                read_vars(&text, &["vars"]),
            );
            let _ = serde_json::from_str::<Window>(&text);
            let _ = VersionRange::try_from(text.clone())
                .map(|range| range.highest(["1.3.0", &text], |name| name));
            let lines = [
                Credentials::parse(&text).map(|credentials| credentials.header()),
                HttpUrl::try_from(text.clone())
                    .ok()
                    .map(|url| format!("{}{}", url.origin(), url.as_str())),
                OciUrl::try_from(text.clone())
                    .ok()
                    .map(|url| format!("{}{}", url.host(), url.repository())),
                RefName::try_from(text.clone())
                    .ok()
                    .map(|name| name.as_str().to_owned()),
            ];
            assert!(
                lines
                    .iter()
                    .flatten()
                    .all(|line| !line.contains(['\r', '\n'])),
                "{text:?}"
            );
        }
    }
}
