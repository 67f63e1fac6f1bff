//! The CRDs in a chart's `crds/` under `helm.crds: own`, which must not replace a schema that someone else wrote.

use super::phases::is_copy;
use crate::diagnostic::Diagnostic;
use crate::object::{Object, ObjectId};
use crate::plan::action::FailureKind;
use crate::plan::live::Live;
use crate::plan::objects::winner::published_checksum;
use crate::plan::table::Wanted;
use crate::plan::view::View;
use crate::stack::StackName;

/// Whether the wanted CRD is a copy, and the live one is not its release's to change.
pub fn is_of_another(view: &View, live: &Live, wanted: &Wanted) -> bool {
    if !is_copy(view, &wanted.stack, &wanted.object) {
        return false;
    }
    let progress = view.record.releases.get(&wanted.stack);
    let is_its_own = live.stack == wanted.stack
        || progress.is_some_and(|progress| progress.was_once(&live.stack))
        || live.checksum == published_checksum(view.record, wanted).short();
    !(is_its_own && live.has_our_schema)
}

/// A warning for each of the stack's copies that is not what the cluster has.
pub fn warnings(view: &View, name: &StackName) -> Vec<Diagnostic> {
    let Some(enforced) = view.charts.enforced(name) else {
        return Vec::new();
    };
    let mut warnings = Vec::new();
    for object in enforced
        .revision
        .objects
        .iter()
        .filter(|object| is_copy(view, name, object))
    {
        let id = view.kinds.identify(object);
        warnings.extend(
            why_not_applied(view, &id, object).map(|warning| Diagnostic {
                object: Some(id.to_string()),
                ..warning.at(&object.origin)
            }),
        );
    }
    warnings
}

fn why_not_applied(view: &View, id: &ObjectId, copy: &Object) -> Option<Diagnostic> {
    let entry = view.table.get(id)?;
    let wanted = entry.wanted()?;
    let is_left = match entry.live() {
        Some(live) => is_of_another(view, live, wanted),
        None => entry
            .retry()
            .is_some_and(|retry| retry.failure.kind == FailureKind::Left),
    };
    if is_left {
        let message = "the cluster's CRD is not this release's, so it is left as it is";
        let remedy = "if the chart's copy is the newer one, set `helm.crds: replace` in trueup.yaml; to do without it, set `skip`";
        return Some(Diagnostic::new(message).with_remedy(remedy));
    }
    (wanted.object.checksum != copy.checksum).then(|| {
        Diagnostic::new(format!(
            "stack {} declares it differently, and that one is applied",
            wanted.stack
        ))
        .with_remedy("keep the newer copy, and name the other under `exclude` in its trueup.yaml")
    })
}
