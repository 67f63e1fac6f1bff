//! What a review asks for, and what a verdict means for it. Nothing here does I/O.

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::answer::Answer;
use super::patch;
use crate::admission::grants::User;
use crate::admission::scc::{Admitted, Mutation, Pod, Ranges, Rejection, SccSet};
use crate::diagnostic::Refusal;

/// An annotation whose changes do not count. OVN writes this to every pod, and may use no SCC that fits them all.
const IGNORED_ANNOTATION: &str = "k8s.ovn.org/pod-networks";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hook {
    Mutate,
    Validate,
    Warn,
    /// A hook that denies everything, which shows that the apiserver reaches this server.
    Probe,
}

impl Hook {
    pub fn path(self) -> &'static str {
        match self {
            Self::Mutate => "/mutate",
            Self::Validate => "/validate",
            Self::Warn => "/warn",
            Self::Probe => "/probe",
        }
    }

    pub fn at(path: &str) -> Option<Self> {
        let all = [Self::Mutate, Self::Validate, Self::Warn, Self::Probe];
        all.into_iter().find(|hook| hook.path() == path)
    }
}

/// The error for a review that does not parse. It leaves out the parser's text, which can quote a pod's environment.
#[derive(Debug, thiserror::Error)]
#[error("this is not an AdmissionReview of a pod")]
pub struct Malformed;

impl From<serde_json::Error> for Malformed {
    fn from(_: serde_json::Error) -> Self {
        Self
    }
}

#[derive(Deserialize)]
struct Review<'a> {
    #[serde(borrow)]
    request: Request<'a>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Request<'a> {
    pub uid: String,
    operation: Operation,
    #[serde(default)]
    sub_resource: String,
    #[serde(default)]
    pub namespace: String,
    #[serde(default)]
    pub name: String,
    #[serde(default)]
    pub user_info: User,
    #[serde(default)]
    pub dry_run: bool,
    #[serde(borrow)]
    object: Option<&'a RawValue>,
    #[serde(borrow)]
    old_object: Option<&'a RawValue>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
enum Operation {
    Create,
    Update,
    Connect,
    Delete,
}

/// One pod to judge.
pub struct Case {
    hook: Hook,
    pub pod: Pod,
    /// The pod as it was before an update.
    stored: Option<Pod>,
    pub mutation: Mutation,
    /// The kind of session: `exec` or `attach`.
    session: Option<String>,
}

impl<'a> Request<'a> {
    pub fn parse(body: &'a [u8]) -> Result<Self, Malformed> {
        Ok(serde_json::from_slice::<Review>(body)?.request)
    }

    /// The review of a session holds no pod: fetch it, and call [`Self::session_case`].
    pub fn is_session(&self) -> bool {
        self.operation == Operation::Connect
    }

    /// The case of an `exec` or `attach`. Whoever could not create the pod may not enter it.
    pub fn session_case(&self, pod: Pod) -> Option<Case> {
        (!pod.is_for_windows()).then(|| Case {
            hook: Hook::Validate,
            pod,
            stored: None,
            mutation: Mutation::Anywhere,
            session: Some(self.sub_resource.clone()),
        })
    }

    /// The case to judge, or `None` for a request that SCCs have no say in.
    pub fn case(&self, hook: Hook) -> Result<Option<Case>, Malformed> {
        if self.operation == Operation::Delete {
            return Ok(None);
        }
        let object = self.object.ok_or(Malformed)?.get();
        let pod: Pod = serde_json::from_str(object)?;
        if pod.is_for_windows() {
            return Ok(None);
        }
        let mut stored = None;
        if self.operation == Operation::Update {
            let old_object = self.old_object.ok_or(Malformed)?.get();
            if significant_part(object)? == significant_part(old_object)? {
                return Ok(None);
            }
            stored = Some(serde_json::from_str(old_object)?);
        }
        let mutation = match hook {
            Hook::Validate => Mutation::Nowhere,
            _ if stored.is_none() => Mutation::Anywhere,
            _ if self.sub_resource == "ephemeralcontainers" => Mutation::EphemeralContainers,
            _ => Mutation::Nowhere,
        };
        Ok(Some(Case {
            hook,
            pod,
            stored,
            mutation,
            session: None,
        }))
    }
}

/// Leaves out what controllers change without a grant of their own, such as finalizers and scheduling gates.
fn significant_part(pod: &str) -> Result<Value, Malformed> {
    let mut pod: Value = serde_json::from_str(pod)?;
    let mut take = |pointer: &str, without: Option<&str>| {
        let mut part = pod
            .pointer_mut(pointer)
            .map(Value::take)
            .unwrap_or_default();
        if let (Some(map), Some(key)) = (part.as_object_mut(), without) {
            map.remove(key);
        }
        if part.is_null() { json!({}) } else { part }
    };
    Ok(json!([
        take("/spec", Some("schedulingGates")),
        take("/metadata/labels", None),
        take("/metadata/annotations", Some(IGNORED_ANNOTATION)),
    ]))
}

impl Case {
    /// The pod to hold against the SCCs.
    pub fn subject(&self, sccs: &SccSet, ranges: &Ranges) -> Result<Pod, Refusal> {
        if self.hook == Hook::Validate && self.session.is_none() {
            self.pod.check_annotations()?;
        }
        let mut restored = None;
        if let (Hook::Mutate, Some(stored)) = (self.hook, &self.stored) {
            self.pod.check_update_of(stored)?;
            restored = self.pod.with_defaults_of(stored, sccs, ranges);
        }
        Ok(restored.unwrap_or_else(|| self.pod.clone()))
    }

    pub fn answer(&self, verdict: Result<Admitted, Rejection>) -> Answer {
        match verdict {
            Ok(admitted) if self.hook == Hook::Mutate => {
                match patch::between(&json!(self.pod), &json!(admitted.pod)) {
                    operations if operations.is_empty() => Answer::Allow,
                    operations => Answer::Patch(operations),
                }
            }
            Ok(_) => Answer::Allow,
            Err(rejection) if self.hook == Hook::Warn => Answer::Warn(format!(
                "with SCCs enforced, this pod would be refused: {}",
                rejection.refusal
            )),
            Err(rejection) => {
                let context = match &self.session {
                    Some(session) => format!("{session} needs an SCC that admits the pod: "),
                    None => String::new(),
                };
                let (name, message) = (self.pod.name(), rejection.message());
                Answer::Deny(format!("pods {name:?} is forbidden: {context}{message}"))
            }
        }
    }
}
