//! Refused updates whose cause is the live object and not the manifest, and how each is cleared.

use std::time::Instant;

use serde_json::json;

use super::applier::Applier;
use super::dependents::find_dependents;
use crate::client::{ApiError, ApiStatus, dead_webhook};
use crate::cluster::failure::{immutable_field, speaks_of_immutability};
use crate::cluster::fields::leftover::{self, Leftover};
use crate::cluster::fields::managed_fields::ManagedFields;
use crate::cluster::observed::Metadata;
use crate::object::ObjectId;
use crate::plan::{
    Dependent, Failure, FailureKind, Outcome, OwnerQuery, Purpose, is_protected_kind,
    often_owns_claims,
};

pub enum UpdateBlocker {
    /// `managedFields` name a version that the server can no longer convert to.
    StaleVersions {
        seen: Metadata,
        fixed: ManagedFields,
    },
    /// A hand edit, merged with our manifest, makes the object invalid.
    HandEdit {
        seen: Metadata,
        fixed: ManagedFields,
    },
    /// Fields that the manifest lacks, such as a probe's other handler, make the object invalid.
    Leftovers {
        seen: Metadata,
        fixed: ManagedFields,
        leftovers: Vec<Leftover>,
    },
    /// The server's defaults for a rolling update remain, and forbid this other strategy.
    RollingUpdate {
        field: &'static str,
        strategy: String,
    },
    /// An immutable field would change, and the object may be deleted for that.
    Recreate { uid: String, field: String },
    /// The same, and it may not.
    Immutable(Failure),
}

impl UpdateBlocker {
    /// `None` if `error` is to be reported as it is. Changes nothing in the cluster.
    pub async fn find(applier: &Applier<'_>, error: &ApiError) -> Result<Option<Self>, ApiError> {
        let Some(status) = error.status() else {
            return Ok(None);
        };
        let stale_version = StaleVersion::blamed_by(status);
        if stale_version.is_none() && !may_blame_live_fields(applier, status) {
            return Ok(None);
        }
        let Some(seen) = applier.client.metadata().await? else {
            return Ok(None);
        };
        let blocker = match stale_version {
            Some(stale) => Self::stale_versions(applier, stale, seen),
            None => match Self::among_fields(applier, status, seen) {
                None => Self::leftovers(applier, status).await?,
                found => found,
            },
        };
        let Some(blocker) = blocker else {
            return Ok(None);
        };
        // Nothing is done to the live object for the sake of a manifest that is itself invalid.
        let known_valid = matches!(blocker, Self::HandEdit { .. }) && was_applied_before(applier);
        let is_valid = known_valid || applier.client.is_valid_alone(applier.body(None)).await?;
        if !is_valid {
            return Ok(None);
        }
        if let Self::Recreate { uid, field } = &blocker
            && let Some(lost) = lost_with_it(applier, uid).await?
        {
            let message = format!(
                "{field} is immutable, and recreating the object would delete {lost}, which it owns"
            );
            let remedy = "undo the edit, delete the object with `kubectl delete --cascade=orphan`, or mark it trueup/prune \"true\", which loses that data";
            let failure = Failure::new(FailureKind::Invalid, message).with_remedy(remedy);
            return Ok(Some(Self::Immutable(failure)));
        }
        Ok(Some(blocker))
    }

    fn stale_versions(
        applier: &Applier<'_>,
        stale: StaleVersion<'_>,
        seen: Metadata,
    ) -> Option<Self> {
        let fixed = seen
            .managed_fields
            .moved_to(&applier.api_version(), |version| stale.covers(version))?;
        Some(Self::StaleVersions { seen, fixed })
    }

    fn among_fields(applier: &Applier<'_>, status: &ApiStatus, seen: Metadata) -> Option<Self> {
        if let Some(strategy) = Self::rolling_update(applier, status) {
            return Some(strategy);
        }
        if !speaks_of_immutability(status) {
            return Self::hand_edit(applier, seen);
        }
        let field = immutable_field(status);
        if applier.write.may_recreate {
            Some(Self::Recreate {
                uid: seen.uid,
                field: field.into(),
            })
        } else {
            Some(Self::Immutable(immutable(applier, field)))
        }
    }

    fn hand_edit(applier: &Applier<'_>, seen: Metadata) -> Option<Self> {
        let drifter = applier
            .write
            .drifter
            .as_deref()
            .filter(|_| was_applied_before(applier));
        let fixed =
            seen.managed_fields
                .absorb_editors(applier.owner, &applier.api_version(), drifter)?;
        Some(Self::HandEdit { seen, fixed })
    }

    async fn leftovers(
        applier: &Applier<'_>,
        status: &ApiStatus,
    ) -> Result<Option<Self>, ApiError> {
        let Some(live) = applier.client.get().await? else {
            return Ok(None);
        };
        let body = applier.body(Some(&live));
        let causes = status.details.causes.iter();
        let leftovers: Vec<_> = causes
            .flat_map(|cause| leftover::find(&body, &live, &cause.field))
            .collect();
        if leftovers.is_empty() {
            return Ok(None);
        }
        let seen = Metadata::of(&live)?;
        let fixed =
            seen.managed_fields
                .take_over(applier.owner, &applier.api_version(), &leftovers);
        Ok(Some(Self::Leftovers {
            seen,
            fixed,
            leftovers,
        }))
    }

    fn rolling_update(applier: &Applier<'_>, status: &ApiStatus) -> Option<Self> {
        let is_blamed = |field: &&str| {
            let path = format!("spec.{field}.rollingUpdate");
            status
                .details
                .causes
                .iter()
                .any(|cause| cause.field == path)
        };
        let field = ["strategy", "updateStrategy"].into_iter().find(is_blamed)?;
        let strategy = applier.body(None)["spec"][field]["type"].as_str()?.into();
        Some(Self::RollingUpdate { field, strategy })
    }

    /// `None` means that the apply can now be tried again.
    pub async fn clear(self, applier: &Applier<'_>) -> Result<Option<Outcome>, ApiError> {
        let client = &applier.client;
        match self {
            Self::Immutable(failure) => Ok(Some(Outcome::Failed(failure))),
            _ if applier.is_dry_run() => Ok(Some(Outcome::Valid)),
            Self::Recreate { uid, .. } => {
                client.delete(&uid).await?;
                Ok(Some(Outcome::Deleted))
            }
            Self::StaleVersions { seen, fixed }
            | Self::HandEdit { seen, fixed }
            | Self::Leftovers { seen, fixed, .. } => {
                client
                    .patch_metadata(&seen, json!({"managedFields": fixed}))
                    .await?;
                Ok(None)
            }
            Self::RollingUpdate { field, strategy } => {
                client
                    .patch(&json!({"spec": {field: {"type": strategy, "rollingUpdate": null}}}))
                    .await?;
                Ok(None)
            }
        }
    }
}

/// A protected object that would be deleted with the live one of this uid, unless an annotation allows that.
async fn lost_with_it(applier: &Applier<'_>, uid: &str) -> Result<Option<ObjectId>, ApiError> {
    let id = &applier.action.id;
    let query = OwnerQuery {
        started: Instant::now(),
        owners: vec![(id.clone(), uid.into())],
        applied: Vec::new(),
    };
    // Boxed, so that the rare search takes no room in every request's task.
    let found = match Box::pin(find_dependents(applier.connection, applier.owner, &query)).await {
        Ok(found) => found,
        Err(error)
            if often_owns_claims(id.kind())
                && applier.write.object.annotations.prune != Some(true) =>
        {
            return Err(error);
        }
        Err(_) => Vec::new(),
    };
    let is_lost = |dependent: &Dependent| {
        dependent.prune.or(applier.write.object.annotations.prune) != Some(true)
    };
    Ok(found
        .into_iter()
        .find(is_lost)
        .map(|dependent| dependent.id))
}

fn was_applied_before(applier: &Applier<'_>) -> bool {
    matches!(applier.write.purpose, Purpose::Repair | Purpose::Verify)
}

fn may_blame_live_fields(applier: &Applier<'_>, status: &ApiStatus) -> bool {
    if status.code != 422 {
        return false;
    }
    // A Job is recreated without asking for it, and running it again would get around the policy.
    !status.is_denial() || (speaks_of_immutability(status) && !applier.action.id.kind().is_job())
}

fn immutable(applier: &Applier<'_>, field: &str) -> Failure {
    let other_way = if applier.write.is_kept {
        "first apply the removal of the annotation that keeps it from being deleted"
    } else if is_protected_kind(applier.action.id.kind()) {
        "mark it trueup/recreate and trueup/prune \"true\", which loses its data"
    } else {
        "mark it trueup/recreate: \"true\""
    };
    let message = format!("{field} is immutable: the live object cannot take this change");
    Failure::new(FailureKind::Invalid, message)
        .with_remedy(format!("undo the edit, delete the object, or {other_way}"))
}

/// The version in `managedFields` that a 500 blames. Relabelling an entry does not convert its paths, so
/// it is done for no other error, such as an etcd timeout or a conversion webhook that is down.
#[derive(Clone, Copy)]
enum StaleVersion<'a> {
    /// The CRD no longer has this one.
    Removed(&'a str),
    /// One whose schema lacks a field of the object. The server does not say which.
    Narrower,
}

impl<'a> StaleVersion<'a> {
    fn blamed_by(status: &'a ApiStatus) -> Option<Self> {
        if status.code != 500 || status.is_denial() || dead_webhook(status).is_some() {
            return None;
        }
        let said = &status.message;
        if let Some((_, rest)) = said.split_once("convert CR to an invalid group/version: ") {
            return rest.split_whitespace().next().map(Self::Removed);
        }
        let blames_manifest = said.contains("failed to create typed patch object");
        let is_undeclared = said.contains("field not declared in schema");
        (is_undeclared && !blames_manifest).then_some(Self::Narrower)
    }

    fn covers(self, version: &str) -> bool {
        match self {
            Self::Removed(removed) => version == removed,
            Self::Narrower => true,
        }
    }
}
