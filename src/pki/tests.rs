use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use super::certificate::YEAR;
use super::*;
use crate::disk::{Format, Layout};
use crate::status::Timestamp;

const TODAY: Timestamp = Timestamp(60 * YEAR);

/// A state directory with a full PKI and something that passes for etcd's data.
fn node(now: Timestamp) -> (tempfile::TempDir, Layout) {
    let folder = tempfile::tempdir().unwrap();
    let layout = Layout::new(folder.path());
    start(&layout, now).unwrap();
    fs::create_dir(layout.etcd_data().join("member")).unwrap();
    (folder, layout)
}

fn start(layout: &Layout, now: Timestamp) -> anyhow::Result<Renewal> {
    let names = ["localhost".into(), "0:0::1".into()];
    let specs = [
        CertSpec::pair("apiserver", CertSubject::server("kube-apiserver", names)),
        CertSpec::pair("proxy", CertSubject::client("proxy")).signed_by(Authority::FrontProxy),
        CertSpec::kubeconfig(
            layout.pki("kube-scheduler.kubeconfig"),
            "https://127.0.0.1:6443".into(),
            CertSubject::client("system:kube-scheduler"),
        ),
    ];
    Pki::open(layout)?.ensure(&specs, now)
}

fn files(layout: &Layout) -> BTreeMap<PathBuf, Vec<u8>> {
    let entries = [layout.root().to_owned(), layout.pki(""), layout.etcd_data()]
        .map(|folder| fs::read_dir(folder).unwrap());
    entries
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|entry| Some((entry.path(), fs::read(entry.path()).ok()?)))
        .collect()
}

#[test]
fn any_one_file_may_be_cut_zeroed_or_removed() {
    let (_folder, layout) = node(TODAY);
    let keys = Keys::open(&layout).unwrap();
    for path in files(&layout).into_keys() {
        let whole = fs::read(&path).unwrap();
        for damaged in [
            Some(whole[..whole.len() / 2].to_vec()),
            Some(vec![0; whole.len()]),
            Some(Vec::new()),
            None,
        ] {
            match damaged {
                Some(bytes) => fs::write(&path, bytes).unwrap(),
                None => fs::remove_file(&path).unwrap(),
            }
            start(&layout, TODAY).unwrap();
            assert!(Keys::open(&layout).unwrap() == keys, "{path:?}");
            // Signatures differ a little in length.
            assert!(
                fs::read(&path)
                    .unwrap()
                    .iter()
                    .filter(|byte| **byte != 0)
                    .count()
                    + 32
                    > whole.len(),
                "{path:?}"
            );
        }
    }
}

#[test]
fn keys_are_salvaged_while_they_can_be_and_never_made_anew_over_data() {
    let (_folder, layout) = node(TODAY);
    let before = files(&layout);
    let lose_both = || {
        [
            layout.pki(Layout::KEYS),
            layout.etcd_data().join(Layout::KEYS),
        ]
        .map(|path| fs::remove_file(path).unwrap())
    };
    lose_both();
    start(&layout, TODAY).unwrap();
    assert!(files(&layout) == before);

    lose_both();
    fs::write(layout.pki("encryption.yaml"), "").unwrap();
    let wreck = files(&layout);
    assert!(
        start(&layout, TODAY)
            .unwrap_err()
            .to_string()
            .contains("keys are lost")
    );
    assert!(files(&layout) == wreck);

    Format {
        version: 2,
        ..Keys::FORMAT
    }
    .write(&layout.pki(Layout::KEYS), b"later")
    .unwrap();
    assert!(
        start(&layout, TODAY)
            .unwrap_err()
            .to_string()
            .contains("newer trueup")
    );
}

#[test]
fn certificates_outlast_a_boot_in_1970_and_renew_after_a_jump() {
    let (_folder, layout) = node(Timestamp(5));
    let first = files(&layout);
    let due = start(&layout, TODAY).unwrap();
    assert!(due > Renewal::at(TODAY) && files(&layout) == first);

    let later = Timestamp(TODAY.0 + 30 * YEAR);
    assert_eq!(
        start(&layout, later).unwrap(),
        Renewal::at(Timestamp(later.0 + 5 * YEAR))
    );
    let renewed = files(&layout);
    let changed = |name| renewed[&layout.pki(name)] != first[&layout.pki(name)];
    assert!(changed("apiserver.crt") && changed("kube-scheduler.kubeconfig") && !changed("ca.crt"));

    start(&layout, Timestamp(5)).unwrap();
    assert!(files(&layout) == renewed);
}

#[test]
fn a_kubelets_serving_certificate_is_issued_and_follows_its_spec() {
    let (_folder, layout) = node(TODAY);
    let mut pki = Pki::open(&layout).unwrap();
    let mut ensure = |name: &str| {
        let subject =
            CertSubject::server("system:node:edge", [name.into()]).in_group("system:nodes");
        pki.ensure(&[CertSpec::pair("kubelet", subject)], TODAY)
            .unwrap();
        fs::read(layout.pki("kubelet.crt")).unwrap()
    };
    let first = ensure("edge");
    let (_, pem) = x509_parser::pem::parse_x509_pem(&first).unwrap();
    let certificate = pem.parse_x509().unwrap();
    assert_eq!(
        certificate.subject().to_string(),
        "O=system:nodes, CN=system:node:edge"
    );
    assert_eq!(certificate.issuer().to_string(), "CN=trueup-ca");
    let usage = certificate.extended_key_usage().unwrap().unwrap().value;
    assert!(usage.server_auth && !usage.client_auth);

    assert!(ensure("edge") == first);
    assert!(ensure("192.0.2.7") != first);
}
