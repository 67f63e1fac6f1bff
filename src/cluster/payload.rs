//! The body of an apply: the manifest, our marks, and nothing that would start a fight.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value, json};

use super::owner::{self, Owner};
use crate::object::{ObjectId, hook_stamp};
use crate::plan::{Write, pod_template_pointer};

pub fn body(id: &ObjectId, stack: &str, write: &Write, owner: &Owner, adopted: bool) -> Value {
    let mut body = write.object.to_value(id);
    let metadata = &mut body["metadata"];
    metadata["labels"][owner::LABEL] = owner.name.as_str().into();
    let annotations = &mut metadata["annotations"];
    annotations[owner::CHECKSUM] = write.checksum.to_string().into();
    annotations[owner::STACK] = stack.into();
    annotations[owner::SOURCE] = (*write.object.origin.source).into();
    if adopted {
        annotations[owner::ADOPTED] = "true".into();
    }
    if let Some(config) = write.config {
        let pointer = format!(
            "{}/metadata/annotations/{}",
            pod_template_pointer(id.kind()),
            owner::CONFIG_CHECKSUM.replace('/', "~1")
        );
        put(&mut body, &pointer, config.to_string().into());
    }
    if let Some(keyed) = &write.hook_stamp
        && let Some(stamp) = hook_stamp::find(&mut body)
    {
        *stamp = keyed.hex()[..hook_stamp::LENGTH].into();
    }
    if id.kind().is_secret() {
        encode_string_data(&mut body);
    }
    if id.kind().pair() == ("rbac.authorization.k8s.io", "ClusterRole")
        && !body["aggregationRule"].is_null()
    {
        remove(&mut body, "/rules");
    }
    for pointer in ca_bundles(id, &body) {
        let is_placeholder = |bundle: &Value| {
            let decoded = BASE64_STANDARD.decode(bundle.as_str().unwrap_or_default());
            decoded.is_ok_and(|bundle| bundle.trim_ascii().is_empty())
        };
        if body.pointer(&pointer).is_some_and(is_placeholder) {
            remove(&mut body, &pointer);
        }
    }
    body
}

/// Gives each ceded field its live value. Leaving one out would delete it while we are its only owner.
pub fn cede(id: &ObjectId, write: &Write, body: &mut Value, live: &Value) {
    let injected = if write.ca_injected {
        ca_bundles(id, body)
    } else {
        Vec::new()
    };
    for pointer in write.ceded.iter().chain(&injected) {
        match counterpart(body, live, pointer).cloned() {
            Some(value) => put(body, pointer, value),
            None if injected.contains(pointer) => {}
            None => remove(body, pointer),
        }
    }
    // The values are right only for this version.
    body["metadata"]["resourceVersion"] = live["metadata"]["resourceVersion"].clone();
}

/// Removes what differs between two answers about the same content.
pub fn without_bookkeeping(mut object: Value) -> Value {
    const SERVER: [&str; 5] = [
        "creationTimestamp",
        "generation",
        "managedFields",
        "resourceVersion",
        "uid",
    ];
    remove(&mut object, "/status");
    SERVER
        .iter()
        .for_each(|key| remove(&mut object, &format!("/metadata/{key}")));
    object
}

/// What a person compares: without our marks, and without kubectl's copy of the manifest.
pub fn without_marks(object: Value) -> Value {
    let mut object = without_bookkeeping(object);
    let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) else {
        return object;
    };
    let annotations = [
        owner::LABEL,
        owner::CHECKSUM,
        owner::STACK,
        owner::SOURCE,
        owner::ADOPTED,
        "kubectl.kubernetes.io/last-applied-configuration",
    ];
    metadata.retain(|key, value| {
        match value
            .as_object_mut()
            .filter(|_| key == "labels" || key == "annotations")
        {
            Some(map) => {
                map.retain(|key, _| !annotations.contains(&key.as_str()));
                !map.is_empty()
            }
            None => true,
        }
    });
    object
}

/// The server would record us as owning `stringData`, which is never stored, and not the `data` made of it.
fn encode_string_data(secret: &mut Value) {
    let Some(Value::Object(plain)) = secret
        .as_object_mut()
        .and_then(|secret| secret.remove("stringData"))
    else {
        return;
    };
    for (key, text) in plain {
        secret["data"][key] = BASE64_STANDARD
            .encode(text.as_str().unwrap_or_default())
            .into();
    }
}

fn ca_bundles(id: &ObjectId, body: &Value) -> Vec<String> {
    let mut pointers = match id.kind().pair() {
        ("apiregistration.k8s.io", _) => vec!["/spec/caBundle".into()],
        _ if id.kind().is_crd() => vec!["/spec/conversion/webhook/clientConfig/caBundle".into()],
        ("admissionregistration.k8s.io", _) => {
            let count = body["webhooks"].as_array().map_or(0, Vec::len);
            (0..count)
                .map(|index| format!("/webhooks/{index}/clientConfig/caBundle"))
                .collect()
        }
        _ => Vec::new(),
    };
    pointers.retain(|pointer| body.pointer(pointer).is_some());
    pointers
}

fn tokens(pointer: &str) -> impl Iterator<Item = String> {
    pointer
        .split('/')
        .skip(1)
        .map(|token| token.replace("~1", "/").replace("~0", "~"))
}

/// Follows a pointer through `live`, pairing list items by name: a webhook may have put others first.
fn counterpart<'a>(mut ours: &Value, mut live: &'a Value, pointer: &str) -> Option<&'a Value> {
    for token in tokens(pointer) {
        (ours, live) = match (live.as_array(), token.parse::<usize>()) {
            (Some(items), Ok(index)) => match &ours[index]["name"] {
                Value::Null => (&ours[index], items.get(index)?),
                name => (
                    &ours[index],
                    items.iter().find(|item| item["name"] == *name)?,
                ),
            },
            _ => (&ours[&token], live.get(&token)?),
        };
    }
    Some(live)
}

/// Makes maps along the way, but no list items.
fn put(mut place: &mut Value, pointer: &str, value: Value) {
    if let Some(existing) = place.pointer_mut(pointer) {
        *existing = value;
        return;
    }
    let tokens: Vec<_> = tokens(pointer).collect();
    let is_index = |token: &String| token.parse::<usize>().is_ok();
    for (position, token) in tokens.iter().enumerate() {
        place = match place {
            Value::Array(items) => match token
                .parse()
                .ok()
                .and_then(|index: usize| items.get_mut(index))
            {
                Some(item) => item,
                None => return,
            },
            Value::Object(map)
                if !map.contains_key(token) && tokens[position + 1..].iter().any(is_index) =>
            {
                return;
            }
            Value::Object(map) => map.entry(token).or_insert_with(|| json!({})),
            _ => return,
        };
        if place.is_null() {
            *place = Value::Object(Map::new());
        }
    }
    *place = value;
}

fn remove(object: &mut Value, pointer: &str) {
    let Some((parent, last)) = pointer.rfind('/').map(|at| pointer.split_at(at)) else {
        return;
    };
    if let Some((Value::Object(map), key)) = object.pointer_mut(parent).zip(tokens(last).next()) {
        map.remove(&key);
    }
}
