//! One stored revision: how it differs from the one before, as JSON, compressed when large.

use std::collections::HashMap;
use std::io::{self, BufWriter, Read, Write};
use std::sync::Arc;

use flate2::Compression;
use flate2::read::DeflateDecoder;
use flate2::write::DeflateEncoder;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::diagnostic::Origin;
use crate::object::{Checksum, Object, ObjectId, Scopes};
use crate::stack::{Inputs, Revision, StackSettings};

const PLAIN: u8 = b'j';
const DEFLATED: u8 = b'z';
/// The size below which setting up the compressor costs more than it saves.
const WORTH_COMPRESSING: usize = 8 * 1024;

#[derive(Serialize, Deserialize)]
struct Delta<'a> {
    settings: StackSettings,
    /// What the revision was made from. The field is optional in format 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    inputs: Option<Arc<Inputs>>,
    /// The objects that left, by [`Revision::member`].
    removed: Vec<Checksum>,
    #[serde(borrow)]
    added: Vec<StoredObject<'a>>,
}

#[derive(Serialize, Deserialize)]
struct StoredObject<'a> {
    namespace: String,
    origin: Origin,
    sensitive: bool,
    #[serde(borrow)]
    object: &'a RawValue,
}

/// Objects by [`Revision::member`], with a count, since a stack can declare the very same object twice.
struct Members(HashMap<Checksum, usize>);

impl Members {
    fn count(members: impl IntoIterator<Item = Checksum>) -> Self {
        let mut counts = HashMap::new();
        for member in members {
            *counts.entry(member).or_default() += 1;
        }
        Self(counts)
    }

    /// Takes one copy of `object` out, and returns whether there was one.
    fn take(&mut self, object: &Object) -> bool {
        match self.0.get_mut(&Revision::member(object)) {
            None | Some(0) => false,
            Some(count) => {
                *count -= 1;
                true
            }
        }
    }

    fn into_vec(self) -> Vec<Checksum> {
        self.0
            .into_iter()
            .flat_map(|(member, count)| std::iter::repeat_n(member, count))
            .collect()
    }
}

pub fn encode(previous: Option<&Revision>, revision: &Revision) -> io::Result<Vec<u8>> {
    let (gone, fresh) = Revision::difference(
        previous.map_or(&[], |previous| &previous.objects),
        &revision.objects,
    );
    let mut removed = Members::count(gone.iter().map(|object| Revision::member(object)));
    let mut added = Vec::new();
    for object in fresh {
        let was_there = removed.take(object);
        if !was_there {
            added.push(StoredObject {
                namespace: object.declared.namespace().unwrap_or_default().into(),
                origin: object.origin.clone(),
                sensitive: object.sensitive,
                object: serde_json::from_str(object.json())?,
            });
        }
    }
    let size: usize = added.iter().map(|stored| stored.object.get().len()).sum();
    let delta = Delta {
        settings: revision.settings.clone(),
        inputs: revision.inputs.clone(),
        removed: removed.into_vec(),
        added,
    };
    if size < WORTH_COMPRESSING {
        let mut bytes = vec![PLAIN];
        serde_json::to_writer(&mut bytes, &delta)?;
        return Ok(bytes);
    }
    let mut writer = BufWriter::new(DeflateEncoder::new(vec![DEFLATED], Compression::fast()));
    serde_json::to_writer(&mut writer, &delta)?;
    writer.flush()?;
    writer.into_inner()?.finish()
}

pub fn apply(previous: Option<&Revision>, bytes: &[u8]) -> Option<Revision> {
    let mut inflated = Vec::new();
    let json = match bytes.split_first()? {
        (&PLAIN, json) => json,
        (_, deflated) => {
            DeflateDecoder::new(deflated)
                .read_to_end(&mut inflated)
                .ok()?;
            &inflated[..]
        }
    };
    let delta: Delta = serde_json::from_slice(json).ok()?;
    let mut removed = Members::count(delta.removed);
    let mut objects = previous
        .map(|previous| previous.objects.clone())
        .unwrap_or_default();
    objects.retain(|object| !removed.take(object));
    for StoredObject {
        namespace,
        origin,
        sensitive,
        object,
    } in delta.added
    {
        let mut object = Object::from_stored(object.get(), &namespace, origin)?;
        object.sensitive = sensitive;
        objects.push(Arc::new(object));
    }
    Some(Revision::after(previous, objects, delta.settings).read_from(delta.inputs))
}

/// The names of the objects that a revision added, changed and removed, each sorted.
#[derive(Default)]
pub struct ChangedNames {
    pub added: Vec<String>,
    pub changed: Vec<String>,
    pub removed: Vec<String>,
}

pub fn changed_names(previous: Option<&Revision>, revision: &Revision) -> ChangedNames {
    let mut before = previous.map(contents).unwrap_or_default();
    let mut names = ChangedNames::default();
    for (id, content) in contents(revision) {
        match before.remove(&id) {
            None => names.added.push(id.to_string()),
            Some(earlier) if earlier != content => names.changed.push(id.to_string()),
            Some(_) => {}
        }
    }
    names.removed = before.keys().map(ObjectId::to_string).collect();
    names.added.sort();
    names.changed.sort();
    names.removed.sort();
    names
}

/// Each object's content, by its identity as far as that can be told with no cluster.
fn contents(revision: &Revision) -> HashMap<ObjectId, Checksum> {
    let mut scopes = Scopes::default();
    for object in &revision.objects {
        scopes.learn_from(object);
    }
    revision
        .objects
        .iter()
        .map(|object| (scopes.identify(object), object.checksum))
        .collect()
}
