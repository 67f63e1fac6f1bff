use std::path::Path;
use std::sync::Arc;

use serde_json::json;

use super::revisions::{NewRevision, OnDamage, Revisions};
use super::{delta, pack};
use crate::diagnostic::Origin;
use crate::disk::Cipher;
use crate::object::Object;
use crate::stack::{Revision, StackSettings};
use crate::status::Timestamp;

fn secret(name: &str, value: &str) -> Arc<Object> {
    let manifest = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": {"pin": value}});
    Arc::new(
        Object::new(
            manifest,
            "default",
            Origin {
                source: "/m/s.yaml".into(),
                line: 1,
            },
        )
        .unwrap(),
    )
}

fn open(folder: &Path, cipher: &Cipher) -> Revisions {
    Revisions::open(folder, cipher.clone(), OnDamage::SetAside).unwrap()
}

/// Stores `count` revisions that each change one of 200 objects, and returns them. Only the first is healthy.
fn store_edits(store: &mut Revisions, count: u32) -> Vec<Arc<Revision>> {
    let mut objects: Vec<_> = (0..200)
        .map(|number| secret(&format!("s{number}"), "plaintext-marker"))
        .collect();
    let mut stored: Vec<Arc<Revision>> = Vec::new();
    for number in 1..=count {
        objects[7] = secret("s7", &format!("edit {number}"));
        let previous = stored.last().cloned();
        let revision = Arc::new(Revision::after(
            previous.as_deref(),
            objects.clone(),
            StackSettings::default(),
        ));
        store.add(NewRevision {
            stack: "s".into(),
            number,
            time: Timestamp(0),
            revision: revision.clone(),
            previous,
        });
        store.record_healthy("s".into(), 1);
        store.write().unwrap();
        stored.push(revision);
    }
    stored
}

#[test]
fn compaction_keeps_the_last_ten_and_the_last_healthy() {
    let (folder, cipher) = (tempfile::tempdir().unwrap(), Cipher::generate());
    let stored = store_edits(&mut open(folder.path(), &cipher), 70);
    let mut store = open(folder.path(), &cipher);
    assert!(pack::list(folder.path()).unwrap().len() < 10);
    assert_eq!(store.heads()["s"].last_healthy, Some(1));
    for number in [1, 61, 65, 70] {
        assert_eq!(
            store.load("s", number).unwrap().digest(),
            stored[number as usize - 1].digest()
        );
    }
    assert!(store.load("s", 30).is_none());
    let history = store.history("s");
    assert_eq!(
        history.iter().map(|row| row.revision).collect::<Vec<_>>(),
        (61..=70).collect::<Vec<_>>()
    );
    assert!(
        history
            .iter()
            .all(|row| row.changed == ["Secret/default/s7"] && row.added.is_empty())
    );
}

#[test]
fn an_edit_stores_only_its_change_and_no_plain_text() {
    let (folder, cipher) = (tempfile::tempdir().unwrap(), Cipher::generate());
    let stored = store_edits(&mut open(folder.path(), &cipher), 2);
    let packs = [1, 2].map(|number| std::fs::read(pack::path(folder.path(), number)).unwrap());
    assert!(packs[1].len() < 1000, "{} bytes", packs[1].len());
    assert!(!String::from_utf8_lossy(&packs[1]).contains("edit 2"));
    // The first delta is compressed, which hides the text even with no cipher. So look for the delta itself.
    let (table, _) = pack::read_table(folder.path(), 1, &cipher).unwrap();
    let payload = pack::FORMAT
        .read(&pack::path(folder.path(), 1))
        .unwrap()
        .unwrap();
    let plain = cipher
        .open(payload[table.revisions[0].1.bytes.clone()].to_vec())
        .unwrap();
    assert_eq!(
        delta::apply(None, &plain).unwrap().digest(),
        stored[0].digest()
    );
    assert!(!packs[0].windows(32).any(|window| window == &plain[..32]));
}

#[test]
fn revisions_that_build_on_a_damaged_pack_are_not_trusted() {
    let (folder, cipher) = (tempfile::tempdir().unwrap(), Cipher::generate());
    let stored = store_edits(&mut open(folder.path(), &cipher), 3);
    std::fs::write(pack::path(folder.path(), 2), "").unwrap();
    let mut store = open(folder.path(), &cipher);
    assert!(store.load("s", 1).is_some() && store.load("s", 3).is_none());
    assert_ne!(store.heads()["s"].digest, stored[2].digest());

    let (revision, previous) = (stored[2].clone(), Some(stored[2].clone()));
    store.add(NewRevision {
        stack: "s".into(),
        number: 4,
        time: Timestamp(0),
        revision,
        previous,
    });
    store.write().unwrap();
    assert_eq!(
        open(folder.path(), &cipher).load("s", 4).unwrap().digest(),
        stored[2].digest()
    );
}

/// Writes enough packs to call for a compaction.
fn store_other_stacks(store: &mut Revisions, count: u32) {
    for number in 0..count {
        let revision = Arc::new(Revision::after(
            None,
            vec![secret("other", "1")],
            StackSettings::default(),
        ));
        let stack = format!("other{number}").into();
        store.add(NewRevision {
            stack,
            number: 1,
            time: Timestamp(0),
            revision,
            previous: None,
        });
        store.write().unwrap();
    }
}

#[test]
fn a_pack_that_cannot_be_read_for_a_while_puts_compaction_off() {
    let (folder, cipher) = (tempfile::tempdir().unwrap(), Cipher::generate());
    let mut store = open(folder.path(), &cipher);
    let stored = store_edits(&mut store, 2);
    let (first, away) = (pack::path(folder.path(), 1), folder.path().join("away"));
    // A link to itself fails every read with ELOOP, for root too.
    std::fs::rename(&first, &away).unwrap();
    std::os::unix::fs::symlink(&first, &first).unwrap();
    store_other_stacks(&mut store, 70);

    std::fs::rename(&away, &first).unwrap();
    store_other_stacks(&mut store, 1);
    let mut store = open(folder.path(), &cipher);
    assert_eq!(
        store.load("s", 1).map(|revision| revision.digest()),
        Some(stored[0].digest())
    );
    assert_eq!(pack::list(folder.path()).unwrap().len(), 1);
}

#[test]
fn compaction_keeps_damaged_packs_for_inspection() {
    let (folder, cipher) = (tempfile::tempdir().unwrap(), Cipher::generate());
    store_edits(&mut open(folder.path(), &cipher), 3);
    let path = |number| pack::path(folder.path(), number);
    std::fs::write(path(2), "found at the start").unwrap();
    let mut store = open(folder.path(), &cipher);
    std::fs::write(path(1), "found by compaction").unwrap();
    store_other_stacks(&mut store, 70);
    let kept =
        [2, 1].map(|number| std::fs::read_to_string(path(number).with_extension("damaged")).ok());
    assert_eq!(
        kept,
        [
            Some("found at the start".into()),
            Some("found by compaction".into())
        ]
    );
}
