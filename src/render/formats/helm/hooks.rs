//! What is added to a hook as it is read.

use serde_json::{Value, json};

use crate::diagnostic::Diagnostic;
use crate::object::{Checksum, keys};
use crate::stack::{Hook, HookEvent, hook_stamp};

/// The wave that release 0.1.0 gave post hooks, and pre hooks in the other direction.
const OFFSET: i64 = 100_000;

pub struct HookMarks {
    /// See [`hook_stamp`].
    stamp: String,
    waves: Waves,
}

/// Release 0.1.0 ran hooks as waves. What it rendered must give the very same objects, or it would be a new revision,
/// and end a rollback.
#[derive(PartialEq)]
enum Waves {
    None,
    OfHooks,
    OfHooksAndCrds,
}

impl HookMarks {
    pub fn new(inputs: Checksum) -> Self {
        Self {
            stamp: inputs.hex()[..hook_stamp::LENGTH].to_owned(),
            waves: Waves::None,
        }
    }

    pub fn as_first_release(inputs: Checksum, rendered: &str) -> Self {
        let has_pre_event = rendered.contains("pre-install") || rendered.contains("pre-upgrade");
        let waves = if has_pre_event && rendered.contains(keys::HELM_HOOK) {
            Waves::OfHooksAndCrds
        } else {
            Waves::OfHooks
        };
        Self {
            waves,
            ..Self::new(inputs)
        }
    }

    /// To Helm, nothing in `crds/` is a hook.
    pub fn mark_crd(&self, object: &mut Value) {
        if self.waves == Waves::OfHooksAndCrds {
            annotate(object, keys::WAVE, (-2 * OFFSET).to_string());
        }
        if let Some(Value::Object(annotations)) = object.pointer_mut("/metadata/annotations") {
            annotations.remove(keys::HELM_HOOK);
        }
    }

    pub fn mark_hook(&self, object: &mut Value, events: &[HookEvent]) {
        if self.waves != Waves::None {
            let base = if events.iter().any(|event| event.is_pre()) {
                -OFFSET
            } else {
                OFFSET
            };
            let wave = base + Hook::weight_of(object).clamp(-OFFSET / 2, OFFSET / 2);
            annotate(object, keys::WAVE, wave.to_string());
        }
        if object["kind"] == "Job" {
            self.stamp_job(object);
        } else if object["kind"] == "Pod" {
            self.stamp_pod(object);
        }
    }

    fn stamp_job(&self, job: &mut Value) {
        if let Some(template) = job.pointer_mut("/spec/template") {
            annotate(template, hook_stamp::ANNOTATION, self.stamp.clone());
        }
    }

    /// A Pod's annotations can be edited in place, which would not run it again. Its environment cannot.
    fn stamp_pod(&self, pod: &mut Value) {
        annotate(pod, keys::RECREATE, "true".into());
        if let Some(Value::Object(container)) = pod.pointer_mut("/spec/containers/0") {
            let variables = container.entry("env").or_insert(Value::Null);
            let mut list = variables.as_array().cloned().unwrap_or_default();
            list.push(json!({"name": hook_stamp::VARIABLE, "value": self.stamp}));
            *variables = list.into();
        }
    }
}

pub fn skipped_warning(object: &Value) -> Diagnostic {
    let [kind, name, events] = [
        &object["kind"],
        &object["metadata"]["name"],
        &object["metadata"]["annotations"][keys::HELM_HOOK],
    ]
    .map(|text| text.as_str().unwrap_or("?"));
    let message = format!("the {events} hook is skipped; only install and upgrade hooks run");
    Diagnostic {
        object: Some(format!("{kind}/{name}")),
        ..Diagnostic::new(message)
            .with_remedy("to accept that, name it under `exclude` in trueup.yaml")
    }
}

/// One that the chart sets itself stays. A misshapen object is left for the reader or the server to refuse.
fn annotate(mut place: &mut Value, key: &str, value: String) {
    for step in ["metadata", "annotations", key] {
        if !place.is_object() && !place.is_null() {
            return;
        }
        place = &mut place[step];
    }
    if place.is_null() {
        *place = value.into();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stamp_goes_into_a_field_that_cannot_be_edited() {
        let marks = HookMarks::new(Checksum([0xab; 32]));
        let mut job = json!({"kind": "Job", "spec": {"template": {}}});
        marks.mark_hook(&mut job, &[HookEvent::PreInstall]);
        let template = json!({"metadata": {"annotations": {"trueup/render": "abababab"}}});
        assert_eq!(job, json!({"kind": "Job", "spec": {"template": template}}));

        let mut pod =
            json!({"kind": "Pod", "spec": {"containers": [{"env": [{"name": "A"}]}, {}]}});
        marks.mark_hook(&mut pod, &[HookEvent::PreInstall]);
        let variables = json!([{"name": "A"}, {"name": "TRUEUP_RENDER", "value": "abababab"}]);
        assert_eq!(pod["spec"]["containers"], json!([{"env": variables}, {}]));
    }
}
