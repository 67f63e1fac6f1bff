//! Carries out one action of the planner.

use serde_json::{Value, json};

use super::failure::classify;
use super::observed::Metadata;
use super::obstruction::Obstruction;
use super::owner::{self, Owner};
use super::target::{Apply, Target};
use super::{ApiError, Connection, payload};
use crate::object::Mode;
use crate::plan::{Action, Adoption, Failure, FailureKind, Outcome, Purpose, Work, Write, Written};

pub async fn perform(connection: &Connection, owner: &Owner, action: &Action) -> Outcome {
    let (outcome, sensitive) = match &action.work {
        Work::Write(write) => (
            Writer::new(connection, owner, action, write).run().await,
            write.object.sensitive,
        ),
        Work::Delete { uid } => {
            let target = Target::new(
                connection,
                owner,
                &action.id,
                &action.resource,
                &action.resource.version,
            );
            let outcome = |existed| {
                if existed {
                    Outcome::Deleted
                } else {
                    Outcome::Gone
                }
            };
            (
                target.delete(uid).await.map(outcome),
                action.id.kind().is_secret(),
            )
        }
    };
    outcome.unwrap_or_else(|error| Outcome::Failed(classify(&error, sensitive)))
}

pub(super) struct Writer<'a> {
    pub target: Target<'a>,
    pub action: &'a Action,
    pub write: &'a Write,
    pub adopted: bool,
    pub dry_run: bool,
}

impl<'a> Writer<'a> {
    pub fn new(
        connection: &'a Connection,
        owner: &'a Owner,
        action: &'a Action,
        write: &'a Write,
    ) -> Self {
        let target = Target::new(
            connection,
            owner,
            &action.id,
            &action.resource,
            &write.object.version,
        );
        Self {
            target,
            action,
            write,
            adopted: write.adopted,
            dry_run: matches!(write.purpose, Purpose::Trial(_)),
        }
    }

    /// With `live`, ceded fields keep their values there.
    pub fn body(&self, live: Option<&Value>) -> Value {
        let mut body = payload::body(
            &self.action.id,
            &self.action.stack,
            self.write,
            self.target.owner,
            self.adopted,
        );
        if let Some(live) = live.filter(|_| self.shares_fields()) {
            payload::cede(&self.action.id, self.write, &mut body, live);
        }
        body
    }

    pub fn api_version(&self) -> String {
        self.action
            .id
            .kind()
            .api_version(&self.write.object.version)
    }

    fn shares_fields(&self) -> bool {
        !self.write.ceded.is_empty() || self.write.ca_injected
    }

    async fn run(mut self) -> Result<Outcome, ApiError> {
        if let Some(version) = self.write.known_version {
            return self.update(version, Written::Changed).await;
        }
        // The server ignores a version when it creates, and refuses a wrong one when it updates. So this
        // can only create, and nothing is written to an object before we know whose it is.
        let mut body = self.body(None);
        body["metadata"]["resourceVersion"] = "1".into();
        let call = self.target.apply_call(
            body,
            Apply {
                force: false,
                dry_run: self.dry_run,
            },
        );
        match self.target.send(call).await {
            Ok((true, created)) => Ok(self.written(Written::Created, &created)),
            // A 500 can come from the stale `managedFields` of an object that exists.
            Err(error) if !matches!(error.code(), Some(409 | 500)) => Err(error),
            other => match self.target.metadata().await? {
                Some(existing) => self.take_over(existing).await,
                None => other.map(|_| {
                    Outcome::Failed(Failure::new(FailureKind::Raced, "it was deleted meanwhile"))
                }),
            },
        }
    }

    /// Why an object that is not in our index must not be written.
    pub fn keep_off(&self, existing: &Metadata) -> Option<Failure> {
        let live = existing.live(self.target.owner);
        let other = existing
            .labels
            .get(owner::LABEL)
            .filter(|name| **name != self.target.owner.name);
        let applied_by = |name: &&String| {
            existing
                .managed_fields
                .has_apply_of(&Owner::new(name).manager)
        };
        if let Some(other) = other.filter(|name| live.fields.is_none() || applied_by(name)) {
            let remedy = format!(
                "remove it from one daemon's files; to move it here, also remove its {} label",
                owner::LABEL
            );
            return Some(
                Failure::new(
                    FailureKind::Foreign,
                    format!("it is owned by the trueup named `{other}`"),
                )
                .with_remedy(remedy),
            );
        }
        if live.mode == Mode::Ignore
            || (self.write.adoption == Adoption::Never && live.fields.is_none())
        {
            return Some(Failure::new(FailureKind::Left, "it is left alone"));
        }
        live.deleting.then(|| {
            Failure::new(
                FailureKind::Obstacle,
                "it is being deleted, and will be created again afterwards",
            )
        })
    }

    async fn take_over(&mut self, mut existing: Metadata) -> Result<Outcome, ApiError> {
        if let Some(failure) = self.keep_off(&existing) {
            return Ok(Outcome::Failed(failure));
        }
        let live = existing.live(self.target.owner);
        let known = self
            .write
            .last_written
            .filter(|(uid, _)| *uid == live.uid_hash());
        let ours = live.fields.is_some() || known.is_some();
        if !ours && self.write.adoption == Adoption::Later {
            let why =
                "it exists already, and is adopted once the stack's folder has stopped changing";
            return Ok(Outcome::Failed(Failure::new(FailureKind::TooEarly, why)));
        }
        self.adopted = !ours || live.adopted || known.is_some_and(|(_, adopted)| adopted);
        if !ours && !self.dry_run && self.write.object.annotations.mode != Mode::CreateOnly {
            // The mark goes first, so that no crash can leave the object ours and unprotected.
            let managers = existing
                .managed_fields
                .adopt(self.target.owner, &self.api_version());
            let changes =
                json!({"managedFields": managers, "annotations": {owner::ADOPTED: "true"}});
            existing = self.target.patch_metadata(&existing, changes).await?;
        }
        let how = if self.adopted && known.is_none() {
            Written::Adopted
        } else {
            Written::Changed
        };
        self.update(existing.resource_version.parse().unwrap_or(0), how)
            .await
    }

    async fn update(&self, version: u64, how: Written) -> Result<Outcome, ApiError> {
        if self.write.object.annotations.mode == Mode::CreateOnly {
            return self.mark_only(how).await;
        }
        if self.write.revert_hand_edits
            && !self.dry_run
            && let Some(existing) = self.target.metadata().await?
            && let Some(managers) =
                existing
                    .managed_fields
                    .absorb_editors(self.target.owner, &self.api_version(), None)
        {
            self.target
                .patch_metadata(&existing, json!({"managedFields": managers}))
                .await?;
        }
        // Each kind of obstruction is cleared at most once.
        let mut cleared = Vec::new();
        loop {
            let verify = self.write.purpose == Purpose::Verify;
            let live = if verify || self.shares_fields() {
                self.target.get().await?
            } else {
                None
            };
            if let Some(live) = live.as_ref().filter(|_| verify)
                && let Some(same) = self.verify(live).await?
            {
                return Ok(same);
            }
            let call = self.target.apply_call(
                self.body(live.as_ref()),
                Apply {
                    force: true,
                    dry_run: self.dry_run,
                },
            );
            drop(live);
            let error = match self.target.send(call).await {
                Ok((true, created)) => return Ok(self.written(Written::Created, &created)),
                Ok((_, same)) if same.resource_version.parse() == Ok(version) => {
                    return Ok(self.written(Written::Unchanged, &same));
                }
                Ok((_, changed)) => return Ok(self.written(how, &changed)),
                Err(error) => error,
            };
            let Some(obstruction) = Obstruction::find(self, &error).await? else {
                return Err(error);
            };
            if cleared.contains(&std::mem::discriminant(&obstruction)) {
                return Err(error);
            }
            cleared.push(std::mem::discriminant(&obstruction));
            if let Some(outcome) = obstruction.clear(self).await? {
                return Ok(outcome);
            }
        }
    }

    /// The outcome, if a dry run shows that an apply would change nothing.
    async fn verify(&self, live: &Value) -> Result<Option<Outcome>, ApiError> {
        let call = self.target.apply_call(
            self.body(Some(live)),
            Apply {
                force: true,
                dry_run: true,
            },
        );
        let result = match self.target.answer::<Value>(call).await {
            Ok((_, result)) => result,
            // The real apply will meet the same refusal, and deal with it.
            Err(error) if error.code() == Some(422) => return Ok(None),
            Err(error) => return Err(error),
        };
        let metadata: Metadata =
            serde::Deserialize::deserialize(&live["metadata"]).map_err(ApiError::unreadable)?;
        let same =
            payload::without_bookkeeping(result) == payload::without_bookkeeping(live.clone());
        let tracked = metadata
            .managed_fields
            .fingerprint(self.target.owner)
            .is_some();
        Ok((same && tracked).then(|| self.written(Written::Unchanged, &metadata)))
    }

    /// A `create-only` object that exists gets our marks, so that we see it go, and nothing else.
    async fn mark_only(&self, how: Written) -> Result<Outcome, ApiError> {
        if self.dry_run {
            return Ok(Outcome::Valid);
        }
        let annotations = json!({
            owner::STACK: *self.action.stack,
            owner::SOURCE: *self.write.object.origin.source,
            owner::ADOPTED: self.adopted.then_some("true"),
            "trueup/mode": "create-only",
            "trueup/prune": self.write.object.annotations.prune.map(|prune| prune.to_string()),
        });
        let patch = json!({"metadata": {"labels": {owner::LABEL: self.target.owner.name}, "annotations": annotations}});
        Ok(self.written(how, &self.target.patch(&patch).await?))
    }

    fn written(&self, how: Written, reply: &Metadata) -> Outcome {
        if self.dry_run {
            Outcome::Valid
        } else {
            Outcome::Written(how, Box::new(reply.live(self.target.owner)))
        }
    }
}
