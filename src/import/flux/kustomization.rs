//! The kustomization of a stack: the folder's own, edited as Flux edits it, and moved out of the checkout.

use serde_json::{Map, Value, json};

use super::checkout::Checkout;
use crate::import::fields::Fields;
use crate::object::text::to_yaml;
use crate::render::{names, path_fields};

/// The copy of the checkout, beside the stacks. Its `_` keeps it from being a stack itself.
pub const COPY: &str = "_repo";

/// The way from a stack's folder to a path of the checkout.
pub fn from_stack(path: &str) -> String {
    format!("../{COPY}{path}")
}

/// Edits a kustomization as Flux does. Flux writes these fields into the folder's kustomization, and does not wrap it
/// in an overlay. So its `namePrefix` replaces the folder's, and its components get the folder's namespace and patches.
pub fn edit_as_flux(kustomization: &mut Value, spec: &mut Fields, exists: impl Fn(&str) -> bool) {
    let renamed = [
        ("/targetNamespace", "namespace"),
        ("/namePrefix", "namePrefix"),
        ("/nameSuffix", "nameSuffix"),
    ];
    for (pointer, key) in renamed {
        if let Some(text) = spec.text(pointer) {
            kustomization[key] = text.into();
        }
    }
    append(kustomization, "patches", spec.list("/patches"));
    let mut components = spec.list("/components");
    if spec.flag("/ignoreMissingComponents") == Some(true) {
        components.retain(|path| path.as_str().is_some_and(&exists));
    }
    append(kustomization, "components", components);
    for image in spec.list("/images") {
        set_image(kustomization, image);
    }
    let build_metadata = spec.list("/buildMetadata");
    if !build_metadata.is_empty() {
        kustomization["buildMetadata"] = build_metadata.into();
    }
}

fn set_image(kustomization: &mut Value, image: Value) {
    let mut earlier = kustomization
        .get_mut("images")
        .and_then(Value::as_array_mut)
        .into_iter()
        .flatten();
    let Some(Value::Object(earlier)) = earlier.find(|earlier| earlier["name"] == image["name"])
    else {
        return append(kustomization, "images", vec![image]);
    };
    if image.get("newTag").or(image.get("digest")).is_some() {
        earlier.remove("newTag");
        earlier.remove("digest");
    }
    earlier.extend(image.as_object().cloned().unwrap_or_default());
}

pub fn append(kustomization: &mut Value, key: &str, items: Vec<Value>) {
    if !items.is_empty() {
        let earlier = kustomization[key].as_array().cloned().unwrap_or_default();
        kustomization[key] = [earlier, items].concat().into();
    }
}

/// Rewrites each path from `folder` as one from a stack.
pub fn relocated(kustomization: &Value, folder: &str, checkout: &Checkout) -> Value {
    let mut moved = kustomization.clone();
    for field in path_fields(kustomization) {
        if field.is_inline() || checkout.is_remote(folder, &field) {
            continue;
        }
        if let Some(Value::String(text)) = moved.pointer_mut(&format!("/{}", field.at.join("/"))) {
            // A generator's file may be written as `key=path`.
            text.truncate(text.len() - field.path.len());
            text.push_str(&from_stack(&names::resolve(folder, field.path)));
        }
    }
    moved
}

pub fn without_remote_bases(kustomization: &Value, folder: &str, checkout: &Checkout) -> Value {
    let mut local = kustomization.clone();
    for field in path_fields(kustomization).iter().rev() {
        if let [list, index] = &field.at[..]
            && checkout.is_remote(folder, field)
            && let (Some(items), Ok(index)) = (local[list].as_array_mut(), index.parse())
        {
            items.remove(index);
        }
    }
    local
}

/// Sets labels and annotations on every object, and not in templates or selectors.
pub fn metadata_patch(
    labels: Map<String, Value>,
    annotations: Map<String, Value>,
) -> Option<Value> {
    let mut metadata = json!({"name": "any"});
    if labels.is_empty() && annotations.is_empty() {
        return None;
    }
    for (key, entries) in [("labels", labels), ("annotations", annotations)] {
        if !entries.is_empty() {
            metadata[key] = entries.into();
        }
    }
    let patch = json!({"apiVersion": "v1", "kind": "Any", "metadata": metadata});
    Some(json!({"target": {"name": ".*"}, "patch": to_yaml(&patch)}))
}

pub fn deletion_patch(target: Value) -> Value {
    let patch =
        json!({"$patch": "delete", "apiVersion": "v1", "kind": "Any", "metadata": {"name": "any"}});
    json!({"target": target, "patch": to_yaml(&patch)})
}
