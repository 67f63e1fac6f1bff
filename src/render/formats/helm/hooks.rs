//! What is added to a hook as it is read.

use serde_json::{Value, json};

use super::format_1::Waves;
use crate::diagnostic::Diagnostic;
use crate::object::{Checksum, keys};
use crate::stack::{HookEvent, hook_stamp};

pub struct HookAnnotator {
    /// The [`hook_stamp`] of the chart's inputs.
    stamp: String,
    /// The waves that an output in format 1 gets.
    waves: Option<Waves>,
}

impl HookAnnotator {
    pub fn new(inputs: Checksum, waves: Option<Waves>) -> Self {
        let stamp = inputs.hex()[..hook_stamp::LENGTH].to_owned();
        Self { stamp, waves }
    }

    /// Makes a plain object of a CRD, since to Helm nothing in `crds/` is a hook.
    pub fn annotate_crd(&self, object: &mut Value) {
        if let Some(wave) = self.waves.and_then(Waves::of_crds) {
            annotate(object, keys::WAVE, wave.to_string());
        }
        if let Some(Value::Object(annotations)) = object.pointer_mut("/metadata/annotations") {
            annotations.remove(keys::HELM_HOOK);
        }
    }

    pub fn annotate_hook(&self, object: &mut Value, events: &[HookEvent]) {
        if let Some(waves) = self.waves {
            let wave = waves.of_hook(object, events);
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
        let annotator = HookAnnotator::new(Checksum([0xab; 32]), None);
        let mut job = json!({"kind": "Job", "spec": {"template": {}}});
        annotator.annotate_hook(&mut job, &[HookEvent::PreInstall]);
        let template = json!({"metadata": {"annotations": {"trueup/render": "abababab"}}});
        assert_eq!(job, json!({"kind": "Job", "spec": {"template": template}}));

        let mut pod =
            json!({"kind": "Pod", "spec": {"containers": [{"env": [{"name": "A"}]}, {}]}});
        annotator.annotate_hook(&mut pod, &[HookEvent::PreInstall]);
        let variables = json!([{"name": "A"}, {"name": "TRUEUP_RENDER", "value": "abababab"}]);
        assert_eq!(pod["spec"]["containers"], json!([{"env": variables}, {}]));
    }
}
