//! Edits of a JSON object by JSON pointer (RFC 6901).

use serde_json::{Map, Value, json};

fn tokens(pointer: &str) -> impl Iterator<Item = String> {
    pointer
        .split('/')
        .skip(1)
        .map(|token| token.replace("~1", "/").replace("~0", "~"))
}

fn as_index(token: &str) -> Option<usize> {
    token.parse().ok()
}

/// Follows a pointer into `ours` through `live`, pairing list items by name: a mutating webhook may have
/// put a sidecar before our container.
pub fn counterpart<'a>(mut ours: &Value, mut live: &'a Value, pointer: &str) -> Option<&'a Value> {
    for token in tokens(pointer) {
        if let Some(items) = live.as_array()
            && let Some(index) = as_index(&token)
        {
            ours = &ours[index];
            live = match &ours["name"] {
                Value::Null => items.get(index)?,
                name => items.iter().find(|item| item["name"] == *name)?,
            };
        } else {
            ours = &ours[&token];
            live = live.get(&token)?;
        }
    }
    Some(live)
}

/// Makes maps along the way, but no list items: if one is missing, `value` is not put.
pub fn put(object: &mut Value, pointer: &str, value: Value) {
    if let Some(existing) = object.pointer_mut(pointer) {
        *existing = value;
    } else if let Some(place) = make_place(object, pointer) {
        *place = value;
    }
}

fn make_place<'a>(mut place: &'a mut Value, pointer: &str) -> Option<&'a mut Value> {
    let tokens: Vec<_> = tokens(pointer).collect();
    for (position, token) in tokens.iter().enumerate() {
        let leads_into_list = tokens[position + 1..]
            .iter()
            .any(|later| as_index(later).is_some());
        place = match place {
            Value::Array(items) => items.get_mut(as_index(token)?)?,
            Value::Object(map) => {
                if leads_into_list {
                    map.get_mut(token)?
                } else {
                    map.entry(token).or_insert_with(|| json!({}))
                }
            }
            _ => return None,
        };
        if place.is_null() {
            *place = Value::Object(Map::new());
        }
    }
    Some(place)
}

/// Removes a key of a map, but no list item.
pub fn remove(object: &mut Value, pointer: &str) {
    let (parent, last) = pointer.split_at(pointer.rfind('/').unwrap_or(0));
    if let Some(Value::Object(map)) = object.pointer_mut(parent)
        && let Some(key) = tokens(last).next()
    {
        map.remove(&key);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn put_makes_maps_but_no_list_items() {
        for (mut object, pointer, after) in [
            (json!({"a": 0}), "/a", json!({"a": 1})),
            (json!({}), "/a/b~1c~0", json!({"a": {"b/c~": 1}})),
            (json!({"a": null}), "/a/b", json!({"a": {"b": 1}})),
            (json!({"a": [{}]}), "/a/0/b", json!({"a": [{"b": 1}]})),
            (json!({"a": [{}]}), "/a/1/b", json!({"a": [{}]})),
            (json!({}), "/a/0/b", json!({})),
            (json!({"a": "text"}), "/a/b", json!({"a": "text"})),
        ] {
            put(&mut object, pointer, json!(1));
            assert_eq!(object, after, "{pointer}");
        }
    }
}
