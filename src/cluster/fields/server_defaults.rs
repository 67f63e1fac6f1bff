//! Fields that the server fills in, and how a manifest leaves them to it.

use serde_json::Value;

use super::pointer::{put, remove};
use crate::object::GroupKind;
use crate::plan::pod_spec_pointer;

/// A field that admission or a controller sets if the manifest does not.
struct FilledField {
    kind: (&'static str, &'static str),
    pointer: &'static str,
    /// `""` means unset too. For a claim's class it does not: it means that there is none.
    empty_is_unset: bool,
    /// It cannot change once set, so it must not go when we stop sending it.
    is_permanent: bool,
}

const fn filled(kind: (&'static str, &'static str), pointer: &'static str) -> FilledField {
    FilledField {
        kind,
        pointer,
        empty_is_unset: true,
        is_permanent: false,
    }
}

const CLAIM: (&str, &str) = ("", "PersistentVolumeClaim");
const POD: (&str, &str) = ("", "Pod");

const FILLED: [FilledField; 15] = [
    FilledField {
        empty_is_unset: false,
        is_permanent: true,
        ..filled(CLAIM, "/spec/storageClassName")
    },
    FilledField {
        is_permanent: true,
        ..filled(CLAIM, "/spec/volumeName")
    },
    filled(CLAIM, "/spec/dataSource"),
    filled(CLAIM, "/spec/dataSourceRef"),
    filled(("", "PersistentVolume"), "/spec/claimRef"),
    filled(("batch", "Job"), "/spec/selector"),
    filled(("networking.k8s.io", "Ingress"), "/spec/ingressClassName"),
    filled(POD, "/spec/nodeName"),
    filled(POD, "/spec/serviceAccount"),
    filled(POD, "/spec/serviceAccountName"),
    filled(POD, "/spec/imagePullSecrets"),
    filled(POD, "/spec/priority"),
    filled(POD, "/spec/priorityClassName"),
    filled(POD, "/spec/tolerations"),
    filled(POD, "/spec/volumes"),
];

fn fields_of(kind: &GroupKind) -> impl Iterator<Item = &'static FilledField> {
    FILLED.iter().filter(|field| field.kind == kind.pair())
}

/// A chart with no value for a field renders `null` or `""`. An apply would take that as an order to clear
/// what the server has filled in.
pub fn drop_unset(kind: &GroupKind, body: &mut Value) {
    for field in fields_of(kind) {
        let is_unset = |value: &Value| value.is_null() || (field.empty_is_unset && value == "");
        if body.pointer(field.pointer).is_some_and(is_unset) {
            remove(body, field.pointer);
        }
    }
}

pub fn has_permanent_fields(kind: &GroupKind) -> bool {
    fields_of(kind).any(|field| field.is_permanent)
}

/// Leaving one out would clear it if an earlier apply of ours named it, even as `null`.
pub fn keep_permanent(kind: &GroupKind, body: &mut Value, live: &Value, our_fields: &Value) {
    for field in fields_of(kind).filter(|field| field.is_permanent) {
        let is_ours = our_fields
            .pointer(&field.pointer.replace('/', "/f:"))
            .is_some();
        if let Some(value) = live.pointer(field.pointer)
            && is_ours
            && body.pointer(field.pointer).is_none()
        {
            put(body, field.pointer, value.clone());
        }
    }
}

const ACCOUNT: &str = "serviceAccountName";
const ACCOUNT_ALIAS: &str = "serviceAccount";

/// Whether a `managedFields` set has the ServiceAccount of a pod or a pod template.
pub fn has_account(fields: &Value) -> bool {
    [
        "/f:spec",
        "/f:spec/f:template/f:spec",
        "/f:spec/f:jobTemplate/f:spec/f:template/f:spec",
    ]
    .into_iter()
    .filter_map(|pointer| fields.pointer(pointer))
    .any(|spec| {
        [ACCOUNT, ACCOUNT_ALIAS]
            .iter()
            .any(|key| spec.get(format!("f:{key}")).is_some())
    })
}

/// The server copies each of `serviceAccountName` and its old alias to the other, and prefers the first.
/// The copy is nobody's, so it would bring back an account that the manifest has dropped or changed.
pub fn settle_account(kind: &GroupKind, body: &mut Value, was_ours: bool) {
    let spec = pod_spec_pointer(kind).and_then(|pointer| body.pointer_mut(pointer));
    let Some(Value::Object(spec)) = spec else {
        return;
    };
    let named = |key: &str| spec.get(key).filter(|name| !name.is_null() && *name != "");
    if named(ACCOUNT).is_some() {
        return;
    }
    let is_cleared = was_ours || spec.contains_key(ACCOUNT) || spec.contains_key(ACCOUNT_ALIAS);
    let account = match named(ACCOUNT_ALIAS) {
        Some(account) => account.clone(),
        None if is_cleared => "".into(),
        None => return,
    };
    spec.insert(ACCOUNT.into(), account.clone());
    spec.insert(ACCOUNT_ALIAS.into(), account);
}
