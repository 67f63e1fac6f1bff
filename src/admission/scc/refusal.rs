//! Why no SCC admits a pod, and what would.

use super::checks::Violation;
use super::constraint::{DEFAULT_SCCS, Scc};
use super::fit::{Candidate, Fit};
use super::order::score;
use super::pod::Pod;
use crate::diagnostic::Refusal;

/// The short cause names this many violations.
const MOST_IN_SHORT: usize = 3;

#[derive(Debug)]
pub struct Rejection {
    /// What each SCC said, in the form that people know from OpenShift. Empty if none was tried.
    details: Vec<String>,
    pub refusal: Refusal,
}

impl From<Refusal> for Rejection {
    fn from(refusal: Refusal) -> Self {
        Self {
            details: Vec::new(),
            refusal,
        }
    }
}

impl Rejection {
    /// The message for the apiserver's client. [`Refusal::find_in`] gets the short form back.
    pub fn message(&self) -> String {
        let mut long = String::from("unable to validate against any security context constraint");
        if !self.details.is_empty() {
            long += &format!(": [{}]", self.details.join(", "));
        }
        self.refusal.appended_to(&long)
    }
}

pub fn explain(
    pod: &Pod,
    namespace: &str,
    candidates: &[Candidate],
    is_granted: impl Fn(&Scc) -> bool,
) -> Rejection {
    let (granted, others): (Vec<_>, Vec<_>) = candidates.iter().partition(|it| is_granted(it.scc));
    let fitting = others.iter().filter(|it| matches!(it.fit, Fit::Fits(_)));
    let fitting: Vec<_> = fitting.map(|candidate| candidate.scc).collect();

    let mut details = Vec::new();
    for candidate in candidates {
        details.extend(details_of(candidate, is_granted(candidate.scc)));
    }
    if fitting.iter().any(|scc| scc.name == "restricted") {
        details.push("no access to scc/restricted: Forbidden: that SCC would admit the pod".into());
    }

    let nearest = granted.into_iter().min_by_key(|it| violations_of(it).len());
    let strictest = fitting.into_iter().min_by_key(|scc| score(scc));
    let remedy = match (nearest.map(|it| &it.fit), strictest) {
        (Some(Fit::LacksDefaults), _) => "delete the pod, so that it is created again".into(),
        (_, Some(scc)) => how_to_grant(scc, namespace, pod.service_account()),
        (_, None) if pod.required_scc().is_some() => {
            "change the pod, or require another SCC".into()
        }
        (_, None) => "no SCC would admit it: change the pod, or declare an SCC that does".into(),
    };
    Rejection {
        details,
        refusal: Refusal {
            cause: cause(pod, nearest),
            remedy: Some(remedy),
        },
    }
}

fn violations_of<'a>(candidate: &'a Candidate) -> &'a [Violation] {
    match &candidate.fit {
        Fit::Violates(violations) => violations,
        Fit::Fits(_) | Fit::LacksDefaults => &[],
    }
}

fn details_of(candidate: &Candidate, is_granted: bool) -> Vec<String> {
    let name = &candidate.scc.name;
    if !is_granted {
        return vec![format!(
            "provider {name:?}: Forbidden: not usable by user or serviceaccount"
        )];
    }
    if matches!(candidate.fit, Fit::LacksDefaults) {
        return vec![format!(
            "provider {name}: Forbidden: the pod lacks its defaults"
        )];
    }
    let detail = |Violation {
                      field,
                      value,
                      limit,
                  }: &Violation| {
        format!("provider {name}: .{field}: Invalid value: {value}: it {limit}")
    };
    violations_of(candidate).iter().map(detail).collect()
}

/// Why the pod is refused. `nearest` is the granted SCC that has the least against the pod.
fn cause(pod: &Pod, nearest: Option<&Candidate>) -> String {
    let Some(nearest) = nearest else {
        return match pod.required_scc() {
            Some(name) => format!("the required SCC {name} is not granted to the pod"),
            None => "no SCC is granted to the pod".into(),
        };
    };
    let name = &nearest.scc.name;
    let violations = violations_of(nearest);
    if violations.is_empty() {
        return format!("the pod lacks the defaults of {name}, and can no longer get them");
    }
    let sentence =
        |Violation {
             field,
             value,
             limit,
         }: &Violation| { format!("{field} is {value}, but {name} {limit}") };
    let mut sentences: Vec<_> = violations
        .iter()
        .take(MOST_IN_SHORT)
        .map(sentence)
        .collect();
    if violations.len() > MOST_IN_SHORT {
        sentences.push("and more".into());
    }
    sentences.join("; ")
}

fn how_to_grant(scc: &Scc, namespace: &str, account: &str) -> String {
    let name = &scc.name;
    if DEFAULT_SCCS.contains(&name.as_str()) {
        format!(
            "the SCC {name} would admit it; grant that with a RoleBinding: `kubectl -n {namespace} create rolebinding \
             {account}-{name} --clusterrole=system:openshift:scc:{name} --serviceaccount={namespace}:{account}`"
        )
    } else {
        format!(
            "the SCC {name} would admit it; grant that with a Role and RoleBinding for the verb `use`, or add \
             system:serviceaccount:{namespace}:{account} to its `users`"
        )
    }
}
