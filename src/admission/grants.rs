//! Who may use which SCC. The apiserver is asked, and its answers are kept until RBAC changes.

use std::collections::{BTreeMap, HashMap};
use std::convert::Infallible;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures::future::try_join_all;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::Instant;

use super::scc::{Admitted, Grantee, Rejection, Scc, Trial};
use crate::client::{ApiError, Call, Connection, Query, Watch};
use crate::object::Checksum;

const ACCESS_REVIEWS: &str = "/apis/authorization.k8s.io/v1/subjectaccessreviews";
const RBAC: [&str; 4] = [
    "roles",
    "rolebindings",
    "clusterroles",
    "clusterrolebindings",
];
/// How long an answer is kept, which bounds how late a change in an authorizer other than RBAC takes effect.
const ANSWER_LIFE: Duration = Duration::from_secs(10);
/// The apiserver's authorizer may learn of a change later than our watch does, so answers this soon are not kept.
const AUTHORIZER_LAG: Duration = Duration::from_secs(1);
const MOST_ANSWERS: usize = 2000;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct User {
    username: String,
    uid: String,
    groups: Vec<String>,
    extra: BTreeMap<String, Vec<String>>,
}

impl User {
    /// A pod's account as OpenShift tests it: without `system:authenticated`.
    pub fn service_account(namespace: &str, name: &str) -> Self {
        Self {
            username: format!("system:serviceaccount:{namespace}:{name}"),
            groups: vec![
                "system:serviceaccounts".into(),
                format!("system:serviceaccounts:{namespace}"),
            ],
            ..Self::default()
        }
    }

    pub fn authenticated(mut self) -> Self {
        self.groups.push("system:authenticated".into());
        self
    }

    /// The apiserver allows `system:masters` everything.
    fn needs_no_review(&self, scc: &Scc) -> bool {
        let is_enough = |group: &String| group == "system:masters" || scc.groups.contains(group);
        scc.users.contains(&self.username) || self.groups.iter().any(is_enough)
    }
}

/// The users whose grants count for one pod.
pub struct Applicants<'a> {
    pub namespace: &'a str,
    pub service_account: &'a str,
    pub requester: &'a User,
}

/// Whether an answer from earlier will do.
#[derive(Clone, Copy, PartialEq)]
pub enum Freshness {
    Kept,
    Asked,
}

pub struct Grants {
    connection: Connection,
    /// The answers, by the checksum of the question.
    answers: Mutex<HashMap<Checksum, Answer>>,
    rbac_changed: watch::Sender<Instant>,
}

#[derive(Clone, Copy)]
struct Answer {
    allowed: bool,
    asked: Instant,
}

impl Grants {
    pub fn new(connection: Connection) -> Self {
        Self {
            connection,
            answers: Mutex::default(),
            rbac_changed: watch::Sender::new(Instant::now()),
        }
    }

    pub fn changes(&self) -> watch::Receiver<Instant> {
        self.rbac_changed.subscribe()
    }

    /// Runs until a watch fails.
    pub async fn follow_rbac(&self) -> Result<Infallible, ApiError> {
        let follow = |resource| Box::pin(self.follow(resource));
        futures::future::select_all(RBAC.map(follow)).await.0
    }

    async fn follow(&self, resource: &str) -> Result<Infallible, ApiError> {
        let query = Query::metadata(format!("/apis/rbac.authorization.k8s.io/v1/{resource}"));
        let mut watch = Watch::<IgnoredAny>::new(self.connection.clone(), query.in_pages_of(100));
        loop {
            watch.next().await?;
            self.rbac_changed.send_replace(Instant::now());
        }
    }

    /// Asks only about SCCs that fit, until one is granted. If none is, the refusal rests on answers of `freshness`.
    pub async fn judge(
        &self,
        trial: &Trial<'_>,
        applicants: &Applicants<'_>,
        freshness: Freshness,
    ) -> Result<Result<Admitted, Rejection>, ApiError> {
        for scc in trial.fitting() {
            if let Some(grantee) = self.grantee(scc, applicants, Freshness::Kept).await? {
                return Ok(trial.verdict(|other| (other.name == scc.name).then_some(grantee)));
            }
        }
        let asking = trial
            .sccs()
            .map(|scc| self.grantee(scc, applicants, freshness));
        let grantees = try_join_all(asking).await?;
        let names = trial.sccs().map(|scc| scc.name.as_str());
        let grantees: HashMap<_, _> = names.zip(grantees).collect();
        Ok(trial.verdict(|scc| grantees.get(scc.name.as_str()).copied().flatten()))
    }

    async fn grantee(
        &self,
        scc: &Scc,
        applicants: &Applicants<'_>,
        freshness: Freshness,
    ) -> Result<Option<Grantee>, ApiError> {
        let namespace = applicants.namespace;
        let account = User::service_account(namespace, applicants.service_account);
        if self.may_use(&account, scc, namespace, freshness).await? {
            return Ok(Some(Grantee::ServiceAccount));
        }
        let requester = applicants.requester;
        let allowed = self.may_use(requester, scc, namespace, freshness).await?;
        Ok(allowed.then_some(Grantee::Requester))
    }

    async fn may_use(
        &self,
        user: &User,
        scc: &Scc,
        namespace: &str,
        freshness: Freshness,
    ) -> Result<bool, ApiError> {
        if user.needs_no_review(scc) {
            return Ok(true);
        }
        let review = access_review(user, &scc.name, namespace);
        let question = Checksum::of(review.to_string());
        if freshness == Freshness::Kept
            && let Some(allowed) = self.kept(&question)
        {
            return Ok(allowed);
        }
        let asked = Instant::now();
        let call = Call::post(ACCESS_REVIEWS, &review);
        let reply: Value = self.connection.json(call).await?;
        let allowed = reply["status"]["allowed"] == true;
        let mut answers = self.answers();
        if answers.len() >= MOST_ANSWERS {
            answers.clear();
        }
        answers.insert(question, Answer { allowed, asked });
        Ok(allowed)
    }

    fn kept(&self, question: &Checksum) -> Option<bool> {
        let Answer { allowed, asked } = *self.answers().get(question)?;
        let is_current = asked > *self.rbac_changed.borrow() + AUTHORIZER_LAG;
        (is_current && asked.elapsed() < ANSWER_LIFE).then_some(allowed)
    }

    fn answers(&self) -> MutexGuard<'_, HashMap<Checksum, Answer>> {
        self.answers.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Asks whether the user may use the SCC. It asks in the pod's namespace, so that a RoleBinding there is enough.
fn access_review(user: &User, scc: &str, namespace: &str) -> Value {
    json!({
        "apiVersion": "authorization.k8s.io/v1",
        "kind": "SubjectAccessReview",
        "spec": {
            "user": user.username,
            "uid": user.uid,
            "groups": user.groups,
            "extra": user.extra,
            "resourceAttributes": {
                "verb": "use",
                "group": "security.openshift.io",
                "resource": "securitycontextconstraints",
                "name": scc,
                "namespace": namespace,
            },
        },
    })
}
