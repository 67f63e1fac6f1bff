//! One stored revision: how it differs from the one before, as JSON, compressed when large.

use std::collections::HashMap;
use std::io::{self, BufWriter, Read, Write};
use std::sync::Arc;

use flate2::Compression;
use flate2::read::DeflateDecoder;
use flate2::write::DeflateEncoder;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::object::{Checksum, Object, ObjectId, Origin, Revision, Scopes, StackSettings};

const PLAIN: u8 = b'j';
const DEFLATED: u8 = b'z';
/// Below this, setting up the compressor costs more than it saves.
const WORTH_COMPRESSING: usize = 8 * 1024;

#[derive(Serialize, Deserialize)]
struct Delta<'a> {
    settings: StackSettings,
    /// By [`Revision::member`].
    removed: Vec<Checksum>,
    #[serde(borrow)]
    added: Vec<Stored<'a>>,
}

#[derive(Serialize, Deserialize)]
struct Stored<'a> {
    namespace: String,
    origin: Origin,
    sensitive: bool,
    #[serde(borrow)]
    object: &'a RawValue,
}

pub fn encode(previous: Option<&Revision>, revision: &Revision) -> io::Result<Vec<u8>> {
    let (gone, fresh) = Revision::difference(
        previous.map_or(&[], |previous| &previous.objects),
        &revision.objects,
    );
    let mut removed = HashMap::<Checksum, usize>::new();
    gone.iter()
        .for_each(|object| *removed.entry(Revision::member(object)).or_default() += 1);
    let mut added = Vec::new();
    for object in fresh {
        match removed
            .get_mut(&Revision::member(object))
            .filter(|count| **count > 0)
        {
            Some(count) => *count -= 1,
            None => added.push(Stored {
                namespace: object.declared.namespace().unwrap_or_default().into(),
                origin: object.origin.clone(),
                sensitive: object.sensitive,
                object: serde_json::from_str(object.json())?,
            }),
        }
    }
    let size: usize = added.iter().map(|stored| stored.object.get().len()).sum();
    let removed = removed
        .into_iter()
        .flat_map(|(member, count)| std::iter::repeat_n(member, count))
        .collect();
    let delta = Delta {
        settings: revision.settings.clone(),
        removed,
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
        (_, deflated) => DeflateDecoder::new(deflated)
            .read_to_end(&mut inflated)
            .ok()
            .map(|_| &inflated[..])?,
    };
    let delta: Delta = serde_json::from_slice(json).ok()?;
    let mut removed = HashMap::<Checksum, usize>::new();
    delta
        .removed
        .into_iter()
        .for_each(|member| *removed.entry(member).or_default() += 1);
    let mut objects = previous
        .map(|previous| previous.objects.clone())
        .unwrap_or_default();
    objects.retain(|object| {
        removed
            .get_mut(&Revision::member(object))
            .filter(|count| **count > 0)
            .map(|count| *count -= 1)
            .is_none()
    });
    for Stored {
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
    Some(Revision::after(previous, objects, delta.settings))
}

/// Each object's content, by its identity as far as that can be told with no cluster.
pub fn contents(revision: &Revision) -> HashMap<ObjectId, Checksum> {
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
