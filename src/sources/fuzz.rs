//! What `.ci/fuzz` has libFuzzer run: one target for each parser of a server's bytes. A panic is a finding.
//!
//! No fuzzer guesses a checksum or a signature, so the targets supply those, and the code behind them is reached.

use std::io::{self, Cursor};
use std::path::{Component, Path};
use std::sync::LazyLock;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rcgen::{KeyPair, PKCS_ED25519, SigningKey};
use serde_json::json;
use tar::{Builder, EntryType, Header};

use super::charts::versions_in;
use super::remote::bundle::{Bundle, Signer};
use super::remote::oci::cosign::Keys;
use super::remote::{Tree, unpack};
use crate::config::VersionRange;
use crate::object::{Checksum, text};
use crate::oci::Manifest;
use crate::oci::auth::bearer_parameters;

struct Target {
    name: &'static str,
    /// Whether the parser took the input.
    run: fn(&[u8]) -> bool,
    /// Inputs that it takes, to start from.
    seeds: fn() -> Vec<Vec<u8>>,
}

const TARGETS: [Target; 5] = [
    Target {
        name: "archive",
        run: archive,
        seeds: archive_seeds,
    },
    Target {
        name: "bundle",
        run: bundle,
        seeds: bundle_seeds,
    },
    Target {
        name: "index",
        run: index,
        seeds: index_seeds,
    },
    Target {
        name: "manifest",
        run: manifest,
        seeds: manifest_seeds,
    },
    Target {
        name: "signature",
        run: signature,
        seeds: signature_seeds,
    },
];

/// The one that `FUZZ_TARGET` names. Its seeds are written to the working directory.
static CHOSEN: LazyLock<&Target> = LazyLock::new(|| {
    let name = std::env::var("FUZZ_TARGET").unwrap();
    let target = TARGETS.iter().find(|target| target.name == name).unwrap();
    for (number, seed) in (target.seeds)().iter().enumerate() {
        std::fs::write(format!("seed-{number}"), seed).unwrap();
    }
    target
});

#[expect(unsafe_code, reason = "libFuzzer calls it by this name")]
#[unsafe(export_name = "LLVMFuzzerInitialize")]
extern "C" fn initialize() -> i32 {
    LazyLock::force(&CHOSEN);
    0
}

#[expect(unsafe_code, reason = "libFuzzer calls it by this name")]
#[unsafe(export_name = "LLVMFuzzerTestOneInput")]
unsafe extern "C" fn try_input(start: *const u8, length: usize) -> i32 {
    // SAFETY: libFuzzer passes a buffer of that length, which is never null.
    (CHOSEN.run)(unsafe { std::slice::from_raw_parts(start, length) });
    0
}

/// Corrects the checksum of each block that looks like a tar header.
fn with_header_sums(bytes: &[u8]) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    for block in bytes.chunks_exact_mut(512) {
        if block[257..].starts_with(b"ustar") {
            let mut header = Header::from_byte_slice(block).clone();
            header.set_cksum();
            block.copy_from_slice(header.as_bytes());
        }
    }
    bytes
}

/// A tar archive of the entries. `data` is a link's target.
fn tar_of(entries: &[(EntryType, &str, &str)]) -> Vec<u8> {
    let mut archive = Builder::new(Vec::new());
    for &(kind, name, data) in entries {
        let mut header = Header::new_gnu();
        header.set_entry_type(kind);
        if kind.is_symlink() || kind.is_hard_link() {
            header.set_size(0);
            archive.append_link(&mut header, name, data).unwrap();
        } else {
            header.set_size(data.len() as u64);
            archive
                .append_data(&mut header, name, data.as_bytes())
                .unwrap();
        }
    }
    archive.into_inner().unwrap()
}

fn archive(bytes: &[u8]) -> bool {
    let mut tree = Tree::default();
    let taken = unpack(&with_header_sums(bytes)[..], &mut tree)
        .and_then(|()| tree.finish())
        .and_then(|()| tree.check_as_read(&["".into(), "a".into()]));
    for file in tree.files() {
        let mut parts = Path::new(file).components();
        assert!(parts.all(|part| matches!(part, Component::Normal(_))));
    }
    taken.is_ok()
}

fn archive_seeds() -> Vec<Vec<u8>> {
    use EntryType::{Directory, Link, Regular, Symlink, XHeader};
    let links = [
        (Regular, "a/b", ""),
        (Symlink, "c", "a/../a"),
        (Symlink, "a/d", "../c/b"),
        (Symlink, "e", "/dev/null"),
    ];
    let long = "a/".repeat(60);
    let names = [
        (XHeader, "x", "12 path=a/b\n"),
        (Regular, "b", "text"),
        (Link, "c", "a/b"),
        (Directory, &long, ""),
    ];
    let mut packed = Vec::new();
    let plain = tar_of(&links);
    let mut gzip = flate2::read::GzEncoder::new(&plain[..], Default::default());
    io::copy(&mut gzip, &mut packed).unwrap();
    vec![tar_of(&links), tar_of(&names), packed]
}

/// A tar archive as it is, or else an index and a manifest with a `|` between them.
fn bundle(bytes: &[u8]) -> bool {
    let text = String::from_utf8_lossy(bytes);
    let file = match text.split_once('|').filter(|_| text.starts_with('{')) {
        Some((index, manifest)) => bundle_of(index, manifest),
        None => with_header_sums(bytes),
    };
    let Ok(mut bundle) = Bundle::open(Cursor::new(file)) else {
        return false;
    };
    let signer = Signer {
        key: String::new(),
        principal: None,
    };
    let Ok(signed) = bundle.signed_by(signer) else {
        return false;
    };
    signed.images.iter().chain([&signed.files]).all(|blob| {
        let mut copy = Vec::new();
        let is_copied = bundle.copy(blob, &mut copy).is_ok();
        assert!(!is_copied || Checksum::of(copy) == blob.digest);
        is_copied
    })
}

/// A bundle of these parts. `@` stands for the digest of the next part.
fn bundle_of(index: &str, manifest: &str) -> Vec<u8> {
    let manifest = manifest.replace('@', &Checksum::of("blob").to_string());
    let index = index.replace('@', &Checksum::of(&manifest).to_string());
    let path = |blob: &str| format!("blobs/sha256/{}", Checksum::of(blob).hex());
    let parts = [
        ("index.json", &*index),
        (&path(&manifest), &manifest),
        (&path("blob"), "blob"),
    ];
    tar_of(&parts.map(|(name, data)| (EntryType::Regular, name, data)))
}

fn bundle_seeds() -> Vec<Vec<u8>> {
    let blob = |kind: &str| json!({"mediaType": format!("application/vnd.trueup.{kind}"), "digest": "@", "size": 999});
    let annotations = json!({"trueup.bundle.format": "1", "trueup.bundle.serial": "7", "trueup.bundle.source": "a"});
    let index = json!({"manifests": [blob("")], "annotations": annotations}).to_string();
    let manifest =
        json!({"layers": [blob("files.v1.tar+gzip"), blob("image-archive.v1.tar")]}).to_string();
    vec![
        bundle_of(&index, &manifest),
        format!("{index}|{manifest}").into(),
    ]
}

fn index(bytes: &[u8]) -> bool {
    let entries = versions_in(&text::peek(bytes).unwrap_or_default(), "web");
    let highest = VersionRange::any().highest(entries.unwrap_or_default(), |entry| &entry.version);
    highest.is_some()
}

fn index_seeds() -> Vec<Vec<u8>> {
    let yaml = "entries:\n  web:\n  - &a\n    version: v1.0.0\n    urls: [a.tgz]\n    digest: |\n      ab\n  - *a\n";
    let json = r#"{"entries": {"db": [], "web": [{"version": "1.2.3+b", "urls": ["a"], "x": {"y": [1]}}]}}"#;
    vec![yaml.into(), json.into()]
}

fn manifest(bytes: &[u8]) -> bool {
    let has_challenge = bearer_parameters(&String::from_utf8_lossy(bytes)).is_some();
    let Ok(manifest) = Manifest::parse(bytes) else {
        return has_challenge;
    };
    let written = serde_json::to_vec(&manifest).unwrap();
    let read_again = Manifest::parse(&written).unwrap();
    assert_eq!(serde_json::to_vec(&read_again).unwrap(), written);
    true
}

fn manifest_seeds() -> Vec<Vec<u8>> {
    let blob =
        json!({"mediaType": "a", "digest": Checksum::of(""), "size": 1, "annotations": {"b": "c"}});
    let manifest = json!({"schemaVersion": 2, "mediaType": "a", "config": blob, "layers": [blob], "manifests": [blob]});
    let challenge = r#"Bearer realm="https://a/token",service=a,scope="repository:a:pull,push""#;
    vec![manifest.to_string().into(), challenge.into()]
}

/// Tries the bytes as a file of keys, as an envelope that a stranger has signed, and as the payload of either form with
/// a good signature.
fn signature(bytes: &[u8]) -> bool {
    static KEY: LazyLock<KeyPair> = LazyLock::new(|| KeyPair::generate_for(&PKCS_ED25519).unwrap());
    let keys = Keys::parse(&KEY.public_key_pem());
    let digest = Checksum::of("");
    let text = String::from_utf8_lossy(bytes);
    if text.starts_with('-') {
        return Keys::parse(&text)
            .check_legacy(b"{}", "AAAA", digest)
            .is_none();
    }
    if text.contains("dsseEnvelope") {
        assert!(keys.check_bundle(bytes, digest).is_none());
        return true;
    }
    let sign = |message: &[u8]| BASE64_STANDARD.encode(KEY.sign(message).unwrap());
    let signed = if text.contains("critical") {
        keys.check_legacy(bytes, &sign(bytes), digest)
    } else {
        let prefix = format!("DSSEv1 28 application/vnd.in-toto+json {} ", bytes.len());
        keys.check_bundle(
            &envelope(bytes, &sign(&[prefix.as_bytes(), bytes].concat())),
            digest,
        )
    };
    signed.is_some()
}

fn envelope(payload: &[u8], signature: &str) -> Vec<u8> {
    let envelope = json!({
        "payload": BASE64_STANDARD.encode(payload),
        "payloadType": "application/vnd.in-toto+json",
        "signatures": [{"sig": signature}],
    });
    json!({"dsseEnvelope": envelope}).to_string().into()
}

fn signature_seeds() -> Vec<Vec<u8>> {
    let (digest, serial) = (Checksum::of(""), json!({"serial": "7"}));
    let subject = json!({"name": "a/b", "digest": {"sha256": digest.hex()}, "annotations": serial});
    let statement =
        json!({"subject": [subject], "predicateType": "https://sigstore.dev/cosign/sign/v1"})
            .to_string();
    let critical = json!({
        "type": "cosign container image signature",
        "identity": {"docker-reference": "a/b"},
        "image": {"docker-manifest-digest": digest},
    });
    vec![
        KeyPair::generate().unwrap().public_key_pem().into(),
        envelope(statement.as_bytes(), &BASE64_STANDARD.encode([1; 64])),
        statement.into(),
        json!({"critical": critical, "optional": serial})
            .to_string()
            .into(),
    ]
}

#[test]
fn each_target_takes_its_seeds_so_a_fuzzer_starts_behind_the_checks() {
    for target in TARGETS {
        for (number, seed) in (target.seeds)().iter().enumerate() {
            assert!((target.run)(seed), "{} {number}", target.name);
        }
    }
}
