//! Live fields that the manifest lacks, and that make it invalid once the two are merged.
//!
//! An apply removes only fields that we own. So after an adoption the old `tcpSocket` of a probe stays beside
//! the manifest's `httpGet`, and the server refuses a probe with two handlers.

use serde_json::{Map, Value};

/// A field, or an item of a list.
#[derive(Clone, Debug, PartialEq)]
pub struct Leftover {
    /// The keys that lead to it in a set of `managedFields`.
    pub field_path: Vec<String>,
    /// A JSON pointer into the live object.
    pub pointer: String,
}

/// The same place in the manifest and in the live object.
struct Place<'a> {
    at: Leftover,
    ours: &'a Map<String, Value>,
    live: &'a Map<String, Value>,
}

/// `blamed` is a field that the server refused, such as `spec.ports[1].name`. Its indexes count in the merged
/// object, which we never see, so every item of such a list is looked at.
pub fn find(manifest: &Value, live: &Value, blamed: &str) -> Vec<Leftover> {
    let keys: Vec<_> = blamed
        .split('.')
        .map(|key| key.split_once('[').map_or(key, |(key, _)| key))
        .collect();
    let at = Leftover {
        field_path: Vec::new(),
        pointer: String::new(),
    };
    let mut found = Vec::new();
    if let Some(root) = Place::of(at, manifest, live)
        && keys.first() == Some(&"spec")
    {
        root.search(&keys, &mut found);
    }
    found
}

impl Leftover {
    fn field(&self, key: &str) -> Self {
        let token = key.replace('~', "~0").replace('/', "~1");
        self.below(format!("f:{key}"), &token)
    }

    fn item(&self, identity: &Value, index: usize) -> Self {
        self.below(format!("k:{identity}"), &index.to_string())
    }

    fn below(&self, step: String, token: &str) -> Self {
        Self {
            field_path: [self.field_path.clone(), vec![step]].concat(),
            pointer: format!("{}/{token}", self.pointer),
        }
    }
}

impl<'a> Place<'a> {
    fn of(at: Leftover, ours: &'a Value, live: &'a Value) -> Option<Self> {
        Some(Self {
            at,
            ours: ours.as_object()?,
            live: live.as_object()?,
        })
    }

    fn search(&self, keys: &[&str], found: &mut Vec<Leftover>) {
        let Some((&key, rest)) = keys.split_first() else {
            if self.ours.keys().any(|key| !self.live.contains_key(key)) {
                found.extend(self.live_only());
            }
            return;
        };
        match (self.ours.get(key), self.live.get(key)) {
            (Some(Value::Array(ours)), Some(Value::Array(live))) => {
                self.search_list(key, ours, live, rest, found);
            }
            (Some(ours), Some(live)) => {
                if let Some(inner) = Place::of(self.at.field(key), ours, live) {
                    inner.search(rest, found);
                }
            }
            // Our field is blamed for the other variant beside it.
            (Some(_), None) if rest.is_empty() => found.extend(self.live_only()),
            (None, Some(_)) if rest.len() <= 1 => found.push(self.at.field(key)),
            _ => {}
        }
    }

    fn search_list(
        &self,
        key: &str,
        ours: &[Value],
        live: &[Value],
        rest: &[&str],
        found: &mut Vec<Leftover>,
    ) {
        for (index, item) in live.iter().enumerate() {
            let Some(identity) = identity_of(item) else {
                continue;
            };
            let at = self.at.field(key).item(&identity, index);
            let mut declared = ours.iter();
            match declared.find(|ours| identity_of(ours).as_ref() == Some(&identity)) {
                Some(ours) => {
                    if let Some(inner) = Place::of(at, ours, item) {
                        inner.search(rest, found);
                    }
                }
                // A port whose number has changed is another item, with the same name.
                None if key == "ports" => found.push(at),
                None => {}
            }
        }
    }

    fn live_only(&self) -> impl Iterator<Item = Leftover> {
        let keys = self.live.keys().filter(|key| !self.ours.contains_key(*key));
        keys.map(|key| self.at.field(key))
    }
}

/// The fields by which the server tells the items of a list apart.
fn identity_of(item: &Value) -> Option<Value> {
    let key = ["containerPort", "port", "mountPath", "name"]
        .into_iter()
        .find(|key| item.get(key).is_some())?;
    let mut identity = Map::from_iter([(key.to_owned(), item[key].clone())]);
    if matches!(key, "containerPort" | "port") {
        let protocol = item["protocol"].as_str().unwrap_or("TCP");
        identity.insert("protocol".into(), protocol.into());
    }
    Some(identity.into())
}
