//! One pod, held against each SCC that might admit it.

use super::constraint::Scc;
use super::defaults::with_defaults;
use super::fit::{Candidate, Fit, Mutation, fit};
use super::order::SccSet;
use super::pod::{ADMITTED_BY, GRANTEE, Pod, REQUIRED_SCC};
use super::ranges::Ranges;
use super::refusal::{Rejection, explain};
use crate::diagnostic::Refusal;

/// The one whose grant lets the pod use an SCC. The service account's counts first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Grantee {
    ServiceAccount,
    Requester,
}

pub struct Trial<'a> {
    pod: &'a Pod,
    namespace: &'a str,
    /// The candidates, in the order of preference.
    candidates: Vec<Candidate<'a>>,
}

#[derive(Debug)]
pub struct Admitted {
    /// The pod, with the SCC's defaults, and annotated with its name.
    pub pod: Pod,
}

impl<'a> Trial<'a> {
    /// Fails if there is no SCC to try.
    pub fn new(
        pod: &'a Pod,
        namespace: &'a str,
        ranges: &Ranges,
        sccs: &'a SccSet,
        mutation: Mutation,
    ) -> Result<Self, Refusal> {
        let is_candidate = |scc: &&Scc| pod.required_scc().is_none_or(|name| name == scc.name);
        let mut eligible: Vec<_> = sccs.iter().filter(is_candidate).collect();
        if eligible.is_empty() {
            return Err(no_candidate(pod));
        }
        if mutation != Mutation::Anywhere {
            // A pod keeps its SCC for as long as that still admits it.
            eligible.sort_by_key(|scc| pod.admitted_by() != Some(&scc.name));
        }
        let candidate = |scc| Candidate {
            scc,
            fit: fit(pod, scc, ranges, mutation),
        };
        Ok(Self {
            pod,
            namespace,
            candidates: eligible.into_iter().map(candidate).collect(),
        })
    }

    pub fn sccs(&self) -> impl Iterator<Item = &'a Scc> {
        self.candidates.iter().map(|candidate| candidate.scc)
    }

    /// The SCCs that the pod fits. Only a grant of one of these can admit the pod.
    pub fn fitting(&self) -> impl Iterator<Item = &'a Scc> {
        let fits = |candidate: &&Candidate| matches!(candidate.fit, Fit::Fits(_));
        self.candidates.iter().filter(fits).map(|it| it.scc)
    }

    pub fn verdict(&self, grant: impl Fn(&Scc) -> Option<Grantee>) -> Result<Admitted, Rejection> {
        for Candidate { scc, fit } in &self.candidates {
            if let Fit::Fits(pod) = fit
                && let Some(grantee) = grant(scc)
            {
                return Ok(Admitted::new(pod, scc, grantee));
            }
        }
        let is_granted = |scc: &Scc| grant(scc).is_some();
        Err(explain(
            self.pod,
            self.namespace,
            &self.candidates,
            is_granted,
        ))
    }
}

impl Admitted {
    fn new(pod: &Pod, scc: &Scc, grantee: Grantee) -> Self {
        let mut pod = pod.clone();
        let grantee = match grantee {
            Grantee::ServiceAccount => "serviceaccount",
            Grantee::Requester => "user",
        };
        pod.annotate(ADMITTED_BY, &scc.name);
        pod.annotate(GRANTEE, grantee);
        Self { pod }
    }
}

fn no_candidate(pod: &Pod) -> Refusal {
    match pod.required_scc() {
        Some(name) => Refusal {
            cause: format!("the required SCC {name:?} does not exist, or is invalid"),
            remedy: Some(format!(
                "declare it, or correct the annotation {REQUIRED_SCC}"
            )),
        },
        None => Refusal {
            cause: "the cluster has no valid SCC".into(),
            remedy: Some("see the stack builtin:default-sccs in `trueup status`".into()),
        },
    }
}

impl Pod {
    /// This update of `stored`, with the defaults again that `stored` got when it was created.
    ///
    /// An SCC turns `drop: [NET_RAW]` into `[ALL, NET_RAW]`. Applying the same manifest again would undo that, which
    /// the apiserver refuses, since the field is immutable.
    pub fn with_defaults_of(&self, stored: &Self, sccs: &SccSet, ranges: &Ranges) -> Option<Self> {
        let scc = sccs.get(stored.admitted_by()?)?;
        let defaulted = with_defaults(self, scc, &scc.identities(ranges));
        (defaulted.spec == stored.spec).then_some(defaulted)
    }

    /// The annotation that requires an SCC holds for a pod's whole life.
    pub fn check_update_of(&self, stored: &Self) -> Result<(), Refusal> {
        if self.required_scc() == stored.required_scc() {
            return Ok(());
        }
        Err(Refusal {
            cause: format!("the annotation {REQUIRED_SCC} is immutable"),
            remedy: Some("delete the pod and create it again".into()),
        })
    }

    /// A later webhook may have changed either annotation.
    pub fn check_annotations(&self) -> Result<(), Refusal> {
        match self.required_scc() {
            Some(required) if self.admitted_by() != Some(required) => Err(Refusal {
                cause: format!(
                    "it requires the SCC {required:?}, which {ADMITTED_BY} does not name"
                ),
                remedy: Some("stop the webhook that changes these annotations".into()),
            }),
            _ => Ok(()),
        }
    }
}
