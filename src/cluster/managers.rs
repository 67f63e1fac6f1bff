//! Reads and rewrites `managedFields`.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::owner::{self, Owner};
use crate::object::Checksum;
use crate::plan::{HandEditor, OtherManager};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Managers(Vec<Manager>);

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Manager {
    manager: String,
    operation: String,
    api_version: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    time: Option<String>,
    fields_type: String,
    fields_v1: Value,
    #[serde(skip_serializing_if = "String::is_empty")]
    subresource: String,
}

/// People set these on live objects on purpose, so they are no hand edits.
const DELIBERATE: [&str; 3] = [
    "f:kubectl.kubernetes.io/restartedAt",
    "f:trueup/mode",
    "f:trueup/prune",
];
const CLIENT_SIDE_APPLY: &str = "kubectl-client-side-apply";

impl Manager {
    fn is_apply_of(&self, manager: &str) -> bool {
        self.manager == manager && self.operation == "Apply" && self.subresource.is_empty()
    }

    fn is_hand_editor(&self) -> bool {
        self.manager.starts_with("kubectl")
            && self.manager != "kubectl-rollout"
            && self.subresource.is_empty()
    }

    /// A tool that put the object there, as opposed to a controller that looks after it.
    fn is_installer(&self) -> bool {
        const TOOLS: [&str; 9] = [
            "argocd-application-controller",
            "argocd-controller",
            "before-first-apply",
            "helm",
            "helm-controller",
            "k0s",
            "k3s",
            "kustomize-controller",
            "microshift",
        ];
        let name = self.manager.as_str();
        let is_tool = TOOLS.contains(&name)
            || name.starts_with("deploy@")
            || name.starts_with(owner::MANAGER_PREFIX);
        self.is_hand_editor() || (is_tool && self.subresource.is_empty())
    }
}

impl Managers {
    fn ours(&self, owner: &Owner) -> Option<&Manager> {
        self.0
            .iter()
            .find(|entry| entry.is_apply_of(&owner.manager))
    }

    pub fn has_apply_of(&self, manager: &str) -> bool {
        self.0.iter().any(|entry| entry.is_apply_of(manager))
    }

    pub fn fingerprint(&self, owner: &Owner) -> Option<u64> {
        Some(Checksum::of(self.ours(owner)?.fields_v1.to_string()).short())
    }

    pub fn others(&self, owner: &Owner) -> Box<[OtherManager]> {
        let summary = |entry: &Manager| OtherManager {
            name: entry.manager.as_str().into(),
            hash: Checksum::of_parts([
                entry.fields_v1.to_string(),
                entry.time.clone().unwrap_or_default(),
            ])
            .short(),
            status_only: entry.subresource == "status",
        };
        self.0
            .iter()
            .filter(|entry| entry.manager != owner.manager)
            .map(summary)
            .collect()
    }

    pub fn injected_ca(&self, owner: &Owner) -> bool {
        fn holds_bundle(fields: &Value) -> bool {
            fields.as_object().is_some_and(|set| {
                set.iter()
                    .any(|(key, inner)| key == "f:caBundle" || holds_bundle(inner))
            })
        }
        let by_controller =
            |entry: &&Manager| entry.manager != owner.manager && !entry.is_installer();
        self.0
            .iter()
            .filter(by_controller)
            .any(|entry| holds_bundle(&entry.fields_v1))
    }

    /// Who added fields that we do not set.
    pub fn hand_editors(&self, owner: &Owner) -> Box<[HandEditor]> {
        let ours = self
            .ours(owner)
            .map_or(&Value::Null, |entry| &entry.fields_v1);
        let editor = |entry: &Manager| {
            let mut fields = Vec::new();
            list_beyond(&entry.fields_v1, ours, "", &mut fields);
            fields.truncate(8);
            (!fields.is_empty()).then(|| HandEditor {
                name: entry.manager.as_str().into(),
                fields,
            })
        };
        self.0
            .iter()
            .filter(|entry| entry.is_hand_editor())
            .filter_map(editor)
            .collect()
    }

    /// Makes ours the fields of hand editors and of `also`, so that the next apply removes those that the
    /// file lacks. `None` if there are no such fields.
    pub fn absorb_editors(
        &self,
        owner: &Owner,
        api_version: &str,
        also: Option<&str>,
    ) -> Option<Self> {
        let chosen = |entry: &Manager| {
            entry.is_hand_editor()
                || (Some(&*entry.manager) == also && entry.subresource.is_empty())
        };
        self.0
            .iter()
            .any(chosen)
            .then(|| self.absorb(owner, api_version, chosen, chosen))
    }

    /// Ends the claims of the tools that installed an object, so that a key later removed from the file
    /// really goes. Only client-side apply's fields become ours, as they would for kubectl: the other tools
    /// also own what the file never meant to speak of.
    pub fn adopt(&self, owner: &Owner, api_version: &str) -> Self {
        self.absorb(owner, api_version, Manager::is_installer, |entry| {
            entry.manager == CLIENT_SIDE_APPLY
        })
    }

    /// Gives `api_version` to the entries whose own is stale. `None` if that changes nothing.
    pub fn moved_to(&self, api_version: &str, is_stale: impl Fn(&str) -> bool) -> Option<Self> {
        let mut moved = self.clone();
        let mut changed = false;
        for entry in &mut moved.0 {
            if entry.api_version != api_version && is_stale(&entry.api_version) {
                entry.api_version = api_version.into();
                changed = true;
            }
        }
        changed.then_some(moved)
    }

    fn absorb(
        &self,
        owner: &Owner,
        api_version: &str,
        end: impl Fn(&Manager) -> bool,
        take: impl Fn(&Manager) -> bool,
    ) -> Self {
        // Never empty, since the server would drop an empty entry.
        let mut fields =
            json!({"f:metadata": {"f:annotations": {format!("f:{}", owner::CHECKSUM): {}}}});
        let mut kept = Vec::new();
        for entry in &self.0 {
            let ours = entry.is_apply_of(&owner.manager);
            if ours || take(entry) {
                unite(&mut fields, &entry.fields_v1, ours);
            }
            if !ours && !end(entry) {
                kept.push(entry.clone());
            }
        }
        kept.push(Manager {
            manager: owner.manager.clone(),
            operation: "Apply".into(),
            api_version: api_version.into(),
            fields_type: "FieldsV1".into(),
            fields_v1: fields,
            ..Manager::default()
        });
        Self(kept)
    }
}

fn unite(into: &mut Value, from: &Value, wholly: bool) {
    let Some((into, from)) = into.as_object_mut().zip(from.as_object()) else {
        return;
    };
    for (key, inner) in from
        .iter()
        .filter(|(key, _)| wholly || !DELIBERATE.contains(&key.as_str()))
    {
        let only_deliberate =
            |set: &Map<String, Value>| set.keys().any(|key| DELIBERATE.contains(&key.as_str()));
        let mut inner = inner.clone();
        // Owning the map itself would remove what is to stay in it.
        if let Some(set) = inner
            .as_object_mut()
            .filter(|set| !wholly && only_deliberate(set))
        {
            set.retain(|key, _| key != "." && !DELIBERATE.contains(&key.as_str()));
            if set.is_empty() {
                continue;
            }
        }
        unite(into.entry(key).or_insert_with(|| json!({})), &inner, wholly);
    }
}

/// Lists, as paths for people, the fields of `set` that `ours` lacks.
fn list_beyond(set: &Value, ours: &Value, path: &str, found: &mut Vec<String>) {
    for (key, inner) in set.as_object().into_iter().flatten() {
        if key == "." || DELIBERATE.contains(&key.as_str()) {
            continue;
        }
        let item = || match serde_json::from_str(key.get(2..).unwrap_or_default()) {
            Ok(Value::Object(keys)) => keys
                .values()
                .map(Value::to_string)
                .collect::<Vec<_>>()
                .join(",")
                .replace('"', ""),
            _ => "…".into(),
        };
        let path = match key.strip_prefix("f:") {
            Some(field) if path.is_empty() => field.to_owned(),
            Some(field) => format!("{path}.{field}"),
            None => format!("{path}[{}]", item()),
        };
        let is_leaf = inner.as_object().is_none_or(Map::is_empty);
        if ours[key].is_null() && (is_leaf || !key.starts_with("f:")) {
            found.push(path);
        } else {
            list_beyond(inner, &ours[key], &path, found);
        }
    }
}
