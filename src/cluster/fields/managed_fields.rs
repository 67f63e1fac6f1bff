//! Reads and rewrites `managedFields`.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::leftover::Leftover;
use crate::cluster::owner::{MANAGER_PREFIX, Owner};
use crate::object::{Checksum, keys};
use crate::plan::{HandEditor, OtherManager};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ManagedFields(Vec<ManagedFieldsEntry>);

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct ManagedFieldsEntry {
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
const DELIBERATE: [&str; 3] = ["kubectl.kubernetes.io/restartedAt", keys::MODE, keys::PRUNE];
const CLIENT_SIDE_APPLY: &str = "kubectl-client-side-apply";

impl ManagedFieldsEntry {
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
            || name.starts_with(MANAGER_PREFIX);
        self.is_hand_editor() || (is_tool && self.subresource.is_empty())
    }
}

impl ManagedFields {
    fn ours(&self, owner: &Owner) -> Option<&ManagedFieldsEntry> {
        self.0
            .iter()
            .find(|entry| entry.is_apply_of(&owner.manager))
    }

    /// Null if we have no `Apply` entry.
    pub fn our_fields(&self, owner: &Owner) -> &Value {
        self.ours(owner)
            .map_or(&Value::Null, |entry| &entry.fields_v1)
    }

    /// k3s and MicroShift run their controllers under their own names.
    pub fn was_autoscaled(&self) -> bool {
        self.0.iter().any(|entry| {
            entry.subresource == "scale"
                && matches!(
                    &*entry.manager,
                    "kube-controller-manager" | "k3s" | "microshift"
                )
        })
    }

    pub fn has_apply_of(&self, owner: &Owner) -> bool {
        self.ours(owner).is_some()
    }

    pub fn fingerprint(&self, owner: &Owner) -> Option<u64> {
        Some(Checksum::of(self.ours(owner)?.fields_v1.to_string()).short())
    }

    pub fn others(&self, owner: &Owner) -> Box<[OtherManager]> {
        let summary = |entry: &ManagedFieldsEntry| OtherManager {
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
            |entry: &&ManagedFieldsEntry| entry.manager != owner.manager && !entry.is_installer();
        self.0
            .iter()
            .filter(by_controller)
            .any(|entry| holds_bundle(&entry.fields_v1))
    }

    /// Who added fields that we do not set.
    pub fn hand_editors(&self, owner: &Owner) -> Box<[HandEditor]> {
        let ours = self.our_fields(owner);
        let editor = |entry: &ManagedFieldsEntry| {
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
        let chosen = |entry: &ManagedFieldsEntry| {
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
    /// also own fields that the manifest leaves out on purpose, such as generated keys.
    pub fn adopt(&self, owner: &Owner, api_version: &str) -> Self {
        self.absorb(
            owner,
            api_version,
            ManagedFieldsEntry::is_installer,
            |entry| entry.manager == CLIENT_SIDE_APPLY,
        )
    }

    /// Makes these fields ours alone, so that the next apply removes them.
    pub fn take_over(&self, owner: &Owner, api_version: &str, leftovers: &[Leftover]) -> Self {
        let mut taken = self.absorb(owner, api_version, |_| false, |_| false);
        for entry in &mut taken.0 {
            let is_ours = entry.is_apply_of(&owner.manager);
            for Leftover { field_path, .. } in leftovers {
                if is_ours {
                    let steps = field_path.iter().rev();
                    let set = steps.fold(json!({}), |inner, step| json!({step: inner}));
                    unite(&mut entry.fields_v1, &set);
                } else {
                    disown(&mut entry.fields_v1, field_path);
                }
            }
        }
        taken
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

    /// Drops the entries that `end` picks, and adds the fields of those that `take` picks to our own.
    fn absorb(
        &self,
        owner: &Owner,
        api_version: &str,
        end: impl Fn(&ManagedFieldsEntry) -> bool,
        take: impl Fn(&ManagedFieldsEntry) -> bool,
    ) -> Self {
        // Never empty, since the server would drop an empty entry.
        let mut fields =
            json!({"f:metadata": {"f:annotations": {format!("f:{}", keys::CHECKSUM): {}}}});
        let mut kept = Vec::new();
        for entry in &self.0 {
            let ours = entry.is_apply_of(&owner.manager);
            if ours {
                unite(&mut fields, &entry.fields_v1);
            } else if take(entry) {
                unite(&mut fields, &without_deliberate(&entry.fields_v1));
            }
            if !ours && !end(entry) {
                kept.push(entry.clone());
            }
        }
        kept.push(ManagedFieldsEntry {
            manager: owner.manager.clone(),
            operation: "Apply".into(),
            api_version: api_version.into(),
            fields_type: "FieldsV1".into(),
            fields_v1: fields,
            ..ManagedFieldsEntry::default()
        });
        Self(kept)
    }
}

fn is_deliberate(key: &str) -> bool {
    key.strip_prefix("f:")
        .is_some_and(|name| DELIBERATE.contains(&name))
}

/// Adds the field set `from` to `into`.
fn unite(into: &mut Value, from: &Value) {
    let (Some(into), Some(from)) = (into.as_object_mut(), from.as_object()) else {
        return;
    };
    for (key, inner) in from {
        unite(into.entry(key).or_insert_with(|| json!({})), inner);
    }
}

fn disown(set: &mut Value, path: &[String]) {
    let (Some(set), Some((step, rest))) = (set.as_object_mut(), path.split_first()) else {
        return;
    };
    if rest.is_empty() {
        set.remove(step);
    } else if let Some(inner) = set.get_mut(step) {
        disown(inner, rest);
    }
}

fn without_deliberate(fields: &Value) -> Value {
    let mut kept = Map::new();
    for (key, inner) in fields.as_object().into_iter().flatten() {
        if is_deliberate(key) {
            continue;
        }
        let holds_deliberate = inner
            .as_object()
            .is_some_and(|set| set.keys().any(|key| is_deliberate(key)));
        let mut inner = without_deliberate(inner);
        if holds_deliberate && let Some(set) = inner.as_object_mut() {
            // "." is the map itself. If we owned it, our next apply would remove what is to stay in it.
            set.remove(".");
            if set.is_empty() {
                continue;
            }
        }
        kept.insert(key.clone(), inner);
    }
    Value::Object(kept)
}

/// Lists, as paths for people, the fields of `set` that `ours` lacks.
fn list_beyond(set: &Value, ours: &Value, path: &str, found: &mut Vec<String>) {
    for (key, inner) in set.as_object().into_iter().flatten() {
        if key == "." || is_deliberate(key) {
            continue;
        }
        let path = match key.strip_prefix("f:") {
            Some(field) if path.is_empty() => field.to_owned(),
            Some(field) => format!("{path}.{field}"),
            None => format!("{path}[{}]", item_name(key)),
        };
        let is_leaf = inner.as_object().is_none_or(Map::is_empty);
        let is_list_item = !key.starts_with("f:");
        if ours[key].is_null() && (is_leaf || is_list_item) {
            found.push(path);
        } else {
            list_beyond(inner, &ours[key], &path, found);
        }
    }
}

/// `web` for the list item `k:{"name":"web"}`. An item that is its own key (`v:`) may be a secret.
fn item_name(key: &str) -> String {
    let Ok(Value::Object(keys)) = serde_json::from_str(key.get(2..).unwrap_or_default()) else {
        return "…".into();
    };
    let values: Vec<_> = keys.values().map(Value::to_string).collect();
    values.join(",").replace('"', "")
}

#[cfg(test)]
mod tests {
    use super::*;

    const US: &str = "trueup:main";

    fn owner() -> Owner {
        Owner::new("main")
    }

    /// A manager is given as `name` or `name/subresource`.
    fn managed<const N: usize>(entries: [(&str, Value); N]) -> ManagedFields {
        let entry = |(manager, fields_v1): (&str, Value)| {
            let (manager, subresource) = manager.split_once('/').unwrap_or((manager, ""));
            ManagedFieldsEntry {
                manager: manager.into(),
                operation: if manager == US { "Apply" } else { "Update" }.into(),
                api_version: "v1".into(),
                subresource: subresource.into(),
                fields_v1,
                ..ManagedFieldsEntry::default()
            }
        };
        ManagedFields(entries.map(entry).into())
    }

    fn data(key: &str) -> Value {
        json!({"f:data": {format!("f:{key}"): {}}})
    }

    fn annotations(set: Value) -> Value {
        json!({"f:metadata": {"f:annotations": set}})
    }

    fn by_manager(fields: &ManagedFields) -> Value {
        fields
            .0
            .iter()
            .map(|entry| (entry.manager.clone(), entry.fields_v1.clone()))
            .collect()
    }

    #[test]
    fn adoption_ends_installers_keeps_controllers_and_takes_only_client_side_apply() {
        let before = managed([
            ("helm", data("generated")),
            ("trueup:other", data("theirs")),
            (CLIENT_SIDE_APPLY, data("applied")),
            ("operator", data("managed")),
            ("kubectl/scale", data("replicas")),
        ]);
        assert_eq!(
            by_manager(&before.adopt(&owner(), "v1")),
            json!({
                "operator": data("managed"),
                "kubectl": data("replicas"),
                US: {"f:data": {"f:applied": {}}, "f:metadata": {"f:annotations": {"f:trueup/checksum": {}}}},
            })
        );
    }

    #[test]
    fn hand_edits_become_ours_but_deliberate_annotations_and_their_map_do_not() {
        for (edited, ours) in [
            (
                json!({".": {}, "f:note": {}}),
                json!({".": {}, "f:note": {}, "f:trueup/checksum": {}}),
            ),
            (
                json!({".": {}, "f:note": {}, "f:trueup/prune": {}}),
                json!({"f:note": {}, "f:trueup/checksum": {}}),
            ),
            (
                json!({".": {}, "f:trueup/mode": {}}),
                json!({"f:trueup/checksum": {}}),
            ),
        ] {
            let before = managed([("kubectl-edit", annotations(edited))]);
            let after = before.absorb_editors(&owner(), "v1", None).unwrap();
            assert_eq!(by_manager(&after), json!({US: annotations(ours)}));
        }
    }

    #[test]
    fn a_controller_is_absorbed_only_by_name() {
        let before = managed([
            (US, data("a")),
            ("operator", data("b")),
            ("kubectl-rollout", data("c")),
        ]);
        assert!(before.absorb_editors(&owner(), "v1", None).is_none());
        let after = by_manager(
            &before
                .absorb_editors(&owner(), "v1", Some("operator"))
                .unwrap(),
        );
        assert_eq!(after[US]["f:data"], json!({"f:a": {}, "f:b": {}}));
        assert_eq!(after["kubectl-rollout"], data("c"));
    }

    #[test]
    fn added_fields_are_listed_as_paths_without_values() {
        for (edited, paths) in [
            (data("a"), &[][..]),
            (data("b"), &["data.b"]),
            (annotations(json!({".": {}, "f:trueup/prune": {}})), &[]),
            (
                json!({"f:env": {r#"k:{"name":"DEBUG"}"#: {".": {}, "f:value": {}}}}),
                &["env[DEBUG]"],
            ),
            (json!({"f:keys": {r#"v:"hunter2""#: {}}}), &["keys[…]"]),
        ] {
            let editors =
                managed([(US, data("a")), ("kubectl-edit", edited)]).hand_editors(&owner());
            let found: Vec<_> = editors.iter().flat_map(|editor| &editor.fields).collect();
            assert_eq!(found, paths);
        }
    }

    #[test]
    fn the_fingerprint_follows_our_own_entry_alone() {
        let alone = managed([(US, data("a"))]).fingerprint(&owner());
        assert_eq!(
            managed([("x", data("b")), (US, data("a"))]).fingerprint(&owner()),
            alone
        );
        assert_ne!(managed([(US, data("b"))]).fingerprint(&owner()), alone);
        assert_eq!(managed([("x", data("a"))]).fingerprint(&owner()), None);
    }

    #[test]
    fn only_stale_entries_move_to_another_version() {
        let mut before = managed([("a", data("a")), ("b", data("b"))]);
        before.0[0].api_version = "v1beta1".into();
        let after = before
            .moved_to("v2", |version| version == "v1beta1")
            .unwrap();
        assert_eq!(
            [&after.0[0].api_version, &after.0[1].api_version],
            ["v2", "v1"]
        );
        assert!(before.moved_to("v2", |version| version == "v0").is_none());
    }
}
