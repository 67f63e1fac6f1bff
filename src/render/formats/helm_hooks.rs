//! Helm's install and upgrade hooks, as waves.

use serde_json::{Value, json};

use crate::object::{Checksum, Diagnostic, hook_stamp, keys};

/// Of post hooks from wave 0, and of pre hooks in the other direction. Far from the waves that people number by hand.
const OFFSET: i64 = 100_000;

pub struct Hooks {
    /// See [`hook_stamp`].
    stamp: String,
    has_pre_hooks: bool,
    warnings: Vec<Diagnostic>,
}

impl Hooks {
    pub fn new(inputs: Checksum, rendered: &str) -> Self {
        let has_pre_event = rendered.contains("pre-install") || rendered.contains("pre-upgrade");
        Self {
            stamp: inputs.hex()[..hook_stamp::LENGTH].to_owned(),
            has_pre_hooks: rendered.contains(keys::HELM_HOOK) && has_pre_event,
            warnings: Vec::new(),
        }
    }

    /// Helm installs what is in `crds/` before any hook.
    pub fn place_crd(&self, object: &mut Value) {
        if self.has_pre_hooks && events(object).is_none() {
            annotate(object, keys::WAVE, (-2 * OFFSET).to_string());
        }
    }

    /// Gives a hook its wave and its stamp. Returns whether to keep the object.
    pub fn place(&mut self, object: &mut Value, source: &str) -> bool {
        let Some(events) = events(object) else {
            return true;
        };
        let Some(base) = base_wave(events) else {
            self.warnings.push(skipped(object, events).in_file(source));
            return false;
        };
        let wave = base + weight(object).clamp(-OFFSET / 2, OFFSET / 2);
        annotate(object, keys::WAVE, wave.to_string());
        if object["kind"] == "Job" {
            self.stamp_job(object);
        } else if object["kind"] == "Pod" {
            self.stamp_pod(object);
        }
        true
    }

    /// One for each hook that was left out.
    pub fn into_warnings(self) -> Vec<Diagnostic> {
        self.warnings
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

/// Such as `pre-install,pre-upgrade`.
fn events(object: &Value) -> Option<&str> {
    object["metadata"]["annotations"][keys::HELM_HOOK].as_str()
}

/// `None` for a hook that runs on neither install nor upgrade.
fn base_wave(events: &str) -> Option<i64> {
    let has_any = |wanted: [&str; 2]| {
        events
            .split(',')
            .any(|event| wanted.contains(&event.trim()))
    };
    if has_any(["pre-install", "pre-upgrade"]) {
        Some(-OFFSET)
    } else if has_any(["post-install", "post-upgrade"]) {
        Some(OFFSET)
    } else {
        None
    }
}

/// As in Helm, one that is no number counts as 0.
fn weight(object: &Value) -> i64 {
    let text = object["metadata"]["annotations"]["helm.sh/hook-weight"].as_str();
    text.and_then(|text| text.trim().parse().ok()).unwrap_or(0)
}

fn skipped(object: &Value, events: &str) -> Diagnostic {
    let kind = object["kind"].as_str().unwrap_or("?");
    let name = object["metadata"]["name"].as_str().unwrap_or("?");
    Diagnostic {
        object: Some(format!("{kind}/{name}")),
        ..Diagnostic::new(format!(
            "the {events} hook is skipped; only install and upgrade hooks run"
        ))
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

    /// Its stamp is `abababab`.
    fn hooks(rendered: &str) -> Hooks {
        Hooks::new(Checksum([0xab; 32]), rendered)
    }

    fn object(kind: &str, annotations: Value) -> Value {
        json!({"kind": kind, "metadata": {"name": "a", "annotations": annotations}})
    }

    fn wave(object: &Value) -> Option<&str> {
        object["metadata"]["annotations"]["trueup/wave"].as_str()
    }

    #[test]
    fn events_and_weight_give_the_wave() {
        let table = [
            ("pre-install", "", "-100000"),
            ("post-upgrade", "", "100000"),
            ("test, pre-upgrade", " 5 ", "-99995"),
            ("post-install,pre-install", "-5", "-100005"),
            ("post-install", "heavy", "100000"),
            ("pre-install", "999999", "-50000"),
            ("post-install", "-999999", "50000"),
        ];
        for (events, weight, expected) in table {
            let mut hook = object(
                "Secret",
                json!({"helm.sh/hook": events, "helm.sh/hook-weight": weight}),
            );
            assert!(hooks("").place(&mut hook, "t.yaml"));
            assert_eq!(wave(&hook), Some(expected), "{events} {weight}");
        }
        let mut own = object(
            "Secret",
            json!({"helm.sh/hook": "pre-install", "trueup/wave": "3"}),
        );
        hooks("").place(&mut own, "t.yaml");
        assert_eq!(wave(&own), Some("3"));
    }

    #[test]
    fn other_hooks_are_left_out_with_a_warning() {
        for events in ["test", "pre-delete", "pre-rollback,post-delete", ""] {
            let mut hooks = hooks("");
            assert!(!hooks.place(
                &mut object("Pod", json!({"helm.sh/hook": events})),
                "t.yaml"
            ));
            let expected = format!(
                "t.yaml: Pod/a: the {events} hook is skipped; only install and upgrade hooks run"
            );
            assert_eq!(hooks.into_warnings()[0].to_string(), expected);
        }
    }

    #[test]
    fn crds_get_a_wave_only_if_a_hook_would_come_before_them() {
        let table = [
            ("helm.sh/hook: pre-upgrade", Some("-200000")),
            ("helm.sh/hook: post-install", None),
            ("note: pre-install", None),
        ];
        for (rendered, expected) in table {
            let mut crd = object("CustomResourceDefinition", Value::Null);
            hooks(rendered).place_crd(&mut crd);
            assert_eq!(wave(&crd), expected, "{rendered}");
        }
    }

    #[test]
    fn the_stamp_goes_into_a_field_that_cannot_be_edited() {
        let mut job = object("Job", json!({"helm.sh/hook": "pre-install"}));
        job["spec"] = json!({"template": {}});
        hooks("").place(&mut job, "t.yaml");
        assert_eq!(
            job["spec"]["template"],
            json!({"metadata": {"annotations": {"trueup/render": "abababab"}}})
        );

        let mut pod = object("Pod", json!({"helm.sh/hook": "pre-install"}));
        pod["spec"] = json!({"containers": [{"env": [{"name": "A"}]}, {}]});
        hooks("").place(&mut pod, "t.yaml");
        let variables = json!([{"name": "A"}, {"name": "TRUEUP_RENDER", "value": "abababab"}]);
        assert_eq!(pod["spec"]["containers"], json!([{"env": variables}, {}]));
        assert_eq!(pod["metadata"]["annotations"]["trueup/recreate"], "true");
    }
}
