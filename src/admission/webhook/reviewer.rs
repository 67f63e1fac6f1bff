//! Answers one review.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tokio::sync::watch;
use tokio::time::timeout;

use super::answer::Answer;
use super::case::{Case, Hook, Malformed, Request};
use crate::admission::grants::{Applicants, Freshness};
use crate::admission::ranges::present_or_provisional;
use crate::admission::scc::{Ranges, SccSet, Trial};
use crate::admission::view::{Namespace, Namespaces, View};
use crate::client::{ApiError, Call, encode};
use crate::config::{DefaultSccs, Enforcement};
use crate::diagnostic::Refusal;

pub const PROBE_ARRIVED: &str = "the probe has arrived";
/// Less than the apiserver waits, so that its client learns what was missing.
const PATIENCE: Duration = Duration::from_secs(8);

#[derive(Debug, thiserror::Error)]
pub enum ReviewError {
    #[error(transparent)]
    Malformed(#[from] Malformed),
    #[error("trueup cannot ask the apiserver: {0}")]
    Cluster(#[from] ApiError),
    #[error(
        "trueup has not got the SCCs, their grants or the namespace's ranges yet; see `trueup status`"
    )]
    NotReady,
}

impl From<watch::error::RecvError> for ReviewError {
    fn from(_: watch::error::RecvError) -> Self {
        Self::NotReady
    }
}

#[derive(Clone)]
pub struct Reviewer {
    settings: watch::Receiver<DefaultSccs>,
    view: watch::Receiver<Option<Arc<View>>>,
}

impl Reviewer {
    pub fn new(
        settings: watch::Receiver<DefaultSccs>,
        view: watch::Receiver<Option<Arc<View>>>,
    ) -> Self {
        Self { settings, view }
    }

    pub async fn review(&self, hook: Hook, body: &[u8]) -> Result<Value, ReviewError> {
        let request = Request::parse(body)?;
        let answer = if hook == Hook::Probe {
            Answer::Deny(PROBE_ARRIVED.into())
        } else if self.has_a_say(hook, &request.namespace) {
            let judged = timeout(PATIENCE, self.judge(hook, &request)).await;
            judged.map_err(|_| ReviewError::NotReady)??
        } else {
            Answer::Allow
        };
        Ok(answer.into_review(&request.uid))
    }

    /// The registration lags behind the config, so a hook can be called when it no longer applies.
    fn has_a_say(&self, hook: Hook, namespace: &str) -> bool {
        let settings = self.settings.borrow();
        let is_on = match settings.in_effect() {
            Enforcement::None => false,
            Enforcement::Warn => hook == Hook::Warn,
            Enforcement::Enforce => true,
        };
        is_on && !settings.exempt_namespaces.iter().any(|it| it == namespace)
    }

    async fn judge(&self, hook: Hook, request: &Request<'_>) -> Result<Answer, ReviewError> {
        let case = if request.is_session() {
            let (namespace, name) = (encode(&request.namespace), encode(&request.name));
            let call = Call::get(format!("/api/v1/namespaces/{namespace}/pods/{name}"));
            match self.view().await?.connection.find(call).await? {
                Some(pod) => request.session_case(pod),
                None => return Ok(Answer::NotFound(format!("pods {name:?} not found"))),
            }
        } else {
            request.case(hook)?
        };
        let Some(case) = case else {
            return Ok(Answer::Allow);
        };
        let mut sessions = self.view.clone();
        loop {
            sessions.mark_unchanged();
            let attempt = async { judge_case(&*self.view().await?, hook, request, &case).await };
            tokio::select! {
                answer = attempt => return answer,
                // The view of a session that has ended would never get what this waits for.
                changed = sessions.changed() => changed?,
            }
        }
    }

    async fn view(&self) -> Result<Arc<View>, ReviewError> {
        let mut sessions = self.view.clone();
        let view = sessions.wait_for(Option::is_some).await?.clone();
        view.ok_or(ReviewError::NotReady)
    }
}

async fn judge_case(
    view: &View,
    hook: Hook,
    request: &Request<'_>,
    case: &Case,
) -> Result<Answer, ReviewError> {
    let sccs: Option<Arc<SccSet>> = view.sccs().wait_for(Option::is_some).await?.clone();
    let sccs = sccs.unwrap_or_default();
    let refused = |refusal: Refusal| Ok(case.answer(Err(refusal.into())));
    let ranges = match ranges(view, hook, request).await? {
        Ok(ranges) => ranges,
        Err(refusal) => return refused(refusal),
    };
    let pod = match case.subject(&sccs, &ranges) {
        Ok(pod) => pod,
        Err(refusal) => return refused(refusal),
    };
    let trial = match Trial::new(&pod, &request.namespace, &ranges, &sccs, case.mutation) {
        Ok(trial) => trial,
        Err(refusal) => return refused(refusal),
    };
    let applicants = Applicants {
        namespace: &request.namespace,
        service_account: pod.service_account(),
        requester: &request.user_info,
    };
    let verdict = view
        .grants
        .judge(&trial, &applicants, Freshness::Asked)
        .await?;
    Ok(case.answer(verdict))
}

/// A pod can come right after its namespace, before the watch or the allocator has seen that.
async fn ranges(
    view: &View,
    hook: Hook,
    request: &Request<'_>,
) -> Result<Result<Ranges, Refusal>, ReviewError> {
    let name = &request.namespace;
    let namespace = await_namespace(view, name, |_| true).await?;
    if hook == Hook::Warn || !namespace.lacks_ranges() {
        return Ok(present_or_provisional(&namespace));
    }
    if !request.dry_run {
        view.ranges_wanted.notify_one();
    }
    let namespace = await_namespace(view, name, |it| !it.lacks_ranges()).await?;
    Ok(present_or_provisional(&namespace))
}

async fn await_namespace(
    view: &View,
    name: &str,
    holds: impl Fn(&Namespace) -> bool,
) -> Result<Namespace, ReviewError> {
    let find = |all: &Namespaces| all.as_ref()?.get(name).filter(|it| holds(it)).cloned();
    let mut namespaces = view.namespaces();
    let all = namespaces.wait_for(|all| find(all).is_some()).await?;
    find(&all).ok_or(ReviewError::NotReady)
}
