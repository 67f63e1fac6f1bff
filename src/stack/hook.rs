//! Helm's hook annotations, read as Helm reads them.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use crate::object::{Object, keys};

/// The events at which trueup runs hooks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HookEvent {
    PreInstall,
    PostInstall,
    PreUpgrade,
    PostUpgrade,
}

/// What `helm.sh/hook` makes of an object.
#[derive(Debug, PartialEq, Eq)]
pub enum HookRole {
    Ordinary,
    /// Never empty.
    Runs(Vec<HookEvent>),
    /// It is only for `helm test`.
    Test,
    /// It is for `helm uninstall` or `helm rollback`, or names an event that Helm does not know.
    Skipped,
}

/// When a hook's object is deleted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DeletePolicy {
    pub before_creation: bool,
    pub on_success: bool,
    pub on_failure: bool,
}

#[derive(Clone, Debug)]
pub struct Hook {
    pub object: Arc<Object>,
    pub events: Vec<HookEvent>,
    pub weight: i64,
    pub delete: DeletePolicy,
    /// A Job's `ttlSecondsAfterFinished`.
    pub time_to_live: Option<Duration>,
}

impl HookEvent {
    const ALL: [Self; 4] = [
        Self::PreInstall,
        Self::PostInstall,
        Self::PreUpgrade,
        Self::PostUpgrade,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::PreInstall => "pre-install",
            Self::PostInstall => "post-install",
            Self::PreUpgrade => "pre-upgrade",
            Self::PostUpgrade => "post-upgrade",
        }
    }

    pub fn is_pre(self) -> bool {
        matches!(self, Self::PreInstall | Self::PreUpgrade)
    }
}

impl HookRole {
    pub fn of(object: &Value) -> Self {
        const TESTS: [&str; 3] = ["test", "test-success", "test-failure"];
        const OTHERS: [&str; 4] = ["pre-delete", "post-delete", "pre-rollback", "post-rollback"];
        let Some(words) = words_of(object, keys::HELM_HOOK) else {
            return Self::Ordinary;
        };
        if words.iter().all(|word| TESTS.contains(&word.as_str())) {
            return Self::Test;
        }
        let mut events = Vec::new();
        for word in &words {
            let word = word.as_str();
            match HookEvent::ALL
                .into_iter()
                .find(|event| event.name() == word)
            {
                Some(event) => events.push(event),
                None if TESTS.contains(&word) || OTHERS.contains(&word) => {}
                // One unknown event makes Helm drop the whole object.
                None => return Self::Skipped,
            }
        }
        if events.is_empty() {
            Self::Skipped
        } else {
            Self::Runs(events)
        }
    }
}

impl DeletePolicy {
    fn of(object: &Value) -> Self {
        let words = words_of(object, "helm.sh/hook-delete-policy");
        let has = |policy: &str| words.iter().flatten().any(|word| word == policy);
        Self {
            before_creation: words.is_none() || has("before-hook-creation"),
            on_success: has("hook-succeeded"),
            on_failure: has("hook-failed"),
        }
    }
}

impl Hook {
    /// `None` unless it is an install or upgrade hook.
    pub fn of(object: &Arc<Object>) -> Option<Self> {
        if !object.annotations.is_hook {
            return None;
        }
        let value = object.to_value(&object.declared);
        let HookRole::Runs(events) = HookRole::of(&value) else {
            return None;
        };
        let seconds = value["spec"]["ttlSecondsAfterFinished"].as_u64();
        Some(Self {
            object: object.clone(),
            events,
            weight: Self::weight_of(&value),
            delete: DeletePolicy::of(&value),
            time_to_live: seconds.map(Duration::from_secs),
        })
    }

    /// One that is no number counts as 0.
    pub fn weight_of(object: &Value) -> i64 {
        let text = object["metadata"]["annotations"]["helm.sh/hook-weight"].as_str();
        text.and_then(|text| text.parse().ok()).unwrap_or(0)
    }

    /// Only Jobs and Pods are waited for. Any other hook is done once it exists.
    pub fn runs_to_an_end(&self) -> bool {
        let kind = self.object.kind();
        kind.is_job() || kind.pair() == ("", "Pod")
    }
}

fn words_of(object: &Value, annotation: &str) -> Option<Vec<String>> {
    let text = object["metadata"]["annotations"][annotation].as_str()?;
    Some(
        text.split(',')
            .map(|word| word.trim().to_lowercase())
            .collect(),
    )
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn annotated(key: &str, text: &str) -> Value {
        json!({"metadata": {"annotations": {key: text}}})
    }

    #[test]
    fn events_are_read_whatever_their_case_and_one_that_is_unknown_drops_the_hook() {
        use HookEvent::{PostUpgrade, PreInstall};
        for (events, role) in [
            (
                "Pre-Install , post-upgrade",
                HookRole::Runs(vec![PreInstall, PostUpgrade]),
            ),
            (
                "test,pre-rollback,pre-install",
                HookRole::Runs(vec![PreInstall]),
            ),
            ("test-success", HookRole::Test),
            ("test,pre-delete", HookRole::Skipped),
            ("pre-install,crd-install", HookRole::Skipped),
            ("", HookRole::Skipped),
        ] {
            assert_eq!(
                HookRole::of(&annotated("helm.sh/hook", events)),
                role,
                "{events}"
            );
        }
        assert_eq!(
            HookRole::of(&annotated("other", "test")),
            HookRole::Ordinary
        );
    }

    #[test]
    fn only_a_hook_with_no_policy_gets_the_default_one() {
        let read = |key, text| {
            let policy = DeletePolicy::of(&annotated(key, text));
            [policy.before_creation, policy.on_success, policy.on_failure]
        };
        assert_eq!(read("other", ""), [true, false, false]);
        let key = "helm.sh/hook-delete-policy";
        assert_eq!(
            read(key, "hook-succeeded, Hook-Failed"),
            [false, true, true]
        );
        assert_eq!(read(key, "never"), [false, false, false]);
    }
}
