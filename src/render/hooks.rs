//! Helm's install and upgrade hooks, as waves.

use serde_json::{Value, json};

use crate::object::{Checksum, Diagnostic, hook_stamp};

const HOOK: &str = "helm.sh/hook";
const WAVE: &str = "trueup/wave";
/// Far from the waves that people number by hand.
const OFFSET: i64 = 100_000;

pub struct Hooks {
    /// See [`hook_stamp`].
    stamp: String,
    any_before: bool,
    pub skipped: Vec<Diagnostic>,
}

impl Hooks {
    pub fn new(inputs: Checksum, rendered: &str) -> Self {
        let any_before = rendered.contains(HOOK)
            && ["pre-install", "pre-upgrade"]
                .iter()
                .any(|event| rendered.contains(event));
        Self {
            stamp: inputs.hex()[..hook_stamp::LENGTH].to_owned(),
            any_before,
            skipped: Vec::new(),
        }
    }

    /// Returns whether to keep the object.
    pub fn place(&mut self, object: &mut Value, from_crds: bool, source: &str) -> bool {
        let annotations = &object["metadata"]["annotations"];
        let Some(events) = annotations[HOOK].as_str() else {
            // Helm installs `crds/` before any hook.
            if from_crds && self.any_before {
                annotate(object, WAVE, (-2 * OFFSET).to_string());
            }
            return true;
        };
        let runs = |when: &str| {
            events
                .split(',')
                .any(|event| matches!(event.trim().strip_prefix(when), Some("install" | "upgrade")))
        };
        if !runs("pre-") && !runs("post-") {
            let named = [&object["kind"], &object["metadata"]["name"]]
                .map(|part| part.as_str().unwrap_or("?"));
            let warning = Diagnostic::new(format!(
                "the {events} hook is skipped; only install and upgrade hooks run"
            ));
            self.skipped.push(Diagnostic {
                object: Some(named.join("/")),
                ..warning.in_file(source)
            });
            return false;
        }
        let weight = annotations["helm.sh/hook-weight"]
            .as_str()
            .and_then(|text| text.trim().parse::<i64>().ok());
        let wave = weight.unwrap_or(0).clamp(-OFFSET / 2, OFFSET / 2)
            + if runs("pre-") { -OFFSET } else { OFFSET };
        annotate(object, WAVE, wave.to_string());
        if object["kind"] == "Job" {
            if let Some(template) = object.pointer_mut("/spec/template") {
                annotate(template, hook_stamp::ANNOTATION, self.stamp.clone());
            }
        } else if object["kind"] == "Pod" {
            // A Pod's annotations can be edited in place, which would not run it again.
            annotate(object, "trueup/recreate", "true".into());
            if let Some(container) = object
                .pointer_mut("/spec/containers/0")
                .and_then(Value::as_object_mut)
            {
                let variables = container.entry("env").or_insert(Value::Null);
                let mut list = variables.as_array().cloned().unwrap_or_default();
                list.push(json!({"name": hook_stamp::VARIABLE, "value": self.stamp}));
                *variables = list.into();
            }
        }
        true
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
