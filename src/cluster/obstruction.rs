//! Refusals whose cause is the live object and not the manifest, and how each is cleared.

use serde_json::json;

use super::failure::{dead_webhook, immutable, immutable_field, speaks_of_immutability};
use super::managers::Managers;
use super::observed::Metadata;
use super::write::Writer;
use super::{ApiError, Refusal};
use crate::plan::{Failure, Outcome, Purpose, is_protected_kind};

pub(super) enum Obstruction {
    /// `managedFields` name a version that the server can no longer convert to.
    StaleVersions(Metadata, Managers),
    /// A hand edit, merged with ours, makes the object invalid.
    HandEdit(Metadata, Managers),
    /// The defaults of a rolling update remain, and forbid this other strategy.
    RollingUpdate {
        field: &'static str,
        strategy: String,
    },
    Recreate {
        uid: String,
        field: String,
    },
    Immutable(Failure),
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
    fn named_by(refusal: &'a Refusal) -> Option<Self> {
        if let Some((_, rest)) = refusal
            .message
            .split_once("convert CR to an invalid group/version: ")
        {
            return rest.split_whitespace().next().map(Self::Removed);
        }
        let blames_manifest = refusal
            .message
            .contains("failed to create typed patch object");
        let undeclared = refusal.message.contains("field not declared in schema");
        (undeclared && !blames_manifest).then_some(Self::Narrower)
    }

    fn covers(self, version: &str) -> bool {
        match self {
            Self::Removed(removed) => version == removed,
            Self::Narrower => true,
        }
    }
}

impl Obstruction {
    pub async fn find(writer: &Writer<'_>, error: &ApiError) -> Result<Option<Self>, ApiError> {
        let suspicious = |refusal: &&Refusal| match refusal.code {
            // A Job has not asked to be recreated, and running it again would get around the policy.
            422 if refusal.is_denial() => {
                speaks_of_immutability(refusal) && !writer.action.id.kind().is_job()
            }
            422 => true,
            500 => {
                !refusal.is_denial()
                    && dead_webhook(refusal).is_none()
                    && StaleVersion::named_by(refusal).is_some()
            }
            _ => false,
        };
        let Some(refusal) = error.refusal().filter(suspicious) else {
            return Ok(None);
        };
        let Some(existing) = writer.target.metadata().await? else {
            return Ok(None);
        };
        let (write, api_version) = (writer.write, writer.api_version());
        let applied_before = matches!(write.purpose, Purpose::Repair | Purpose::Verify);
        let found = if refusal.code == 500 {
            let stale = StaleVersion::named_by(refusal);
            let is_stale = |version: &str| stale.is_some_and(|stale| stale.covers(version));
            let moved = existing.managed_fields.moved_to(&api_version, is_stale);
            moved.map(|managers| Self::StaleVersions(existing, managers))
        } else if let Some(strategy) = Self::rolling_update(writer, refusal) {
            Some(strategy)
        } else {
            let drifter = write.drifter.as_deref().filter(|_| applied_before);
            let edits =
                existing
                    .managed_fields
                    .absorb_editors(writer.target.owner, &api_version, drifter);
            Some(match edits.filter(|_| !speaks_of_immutability(refusal)) {
                Some(managers) if applied_before => {
                    return Ok(Some(Self::HandEdit(existing, managers)));
                }
                Some(managers) => Self::HandEdit(existing, managers),
                None if !speaks_of_immutability(refusal) => return Ok(None),
                None if write.may_recreate => Self::Recreate {
                    uid: existing.uid,
                    field: immutable_field(refusal).into(),
                },
                None => Self::Immutable(immutable(
                    refusal,
                    write.is_kept,
                    is_protected_kind(writer.action.id.kind()),
                )),
            })
        };
        // Nothing is done to the live object for the sake of a manifest that is itself invalid.
        Ok(
            if found.is_some() && writer.target.is_valid_alone(writer.body(None)).await? {
                found
            } else {
                None
            },
        )
    }

    fn rolling_update(writer: &Writer<'_>, refusal: &Refusal) -> Option<Self> {
        let blamed = |field: &&str| {
            refusal
                .details
                .causes
                .iter()
                .any(|cause| cause.field == format!("spec.{field}.rollingUpdate"))
        };
        let field = ["strategy", "updateStrategy"].into_iter().find(blamed)?;
        Some(Self::RollingUpdate {
            field,
            strategy: writer.body(None)["spec"][field]["type"].as_str()?.into(),
        })
    }

    /// `None` means that the apply can now be tried again.
    pub async fn clear(self, writer: &Writer<'_>) -> Result<Option<Outcome>, ApiError> {
        match self {
            Self::Immutable(failure) => return Ok(Some(Outcome::Failed(failure))),
            _ if writer.dry_run => return Ok(Some(Outcome::Valid)),
            Self::Recreate { uid, .. } => {
                return writer
                    .target
                    .delete(&uid)
                    .await
                    .map(|_| Some(Outcome::Deleted));
            }
            Self::StaleVersions(seen, managers) | Self::HandEdit(seen, managers) => {
                writer
                    .target
                    .patch_metadata(&seen, json!({"managedFields": managers}))
                    .await?
            }
            Self::RollingUpdate { field, strategy } => {
                writer
                    .target
                    .patch(&json!({"spec": {field: {"type": strategy, "rollingUpdate": null}}}))
                    .await?
            }
        };
        Ok(None)
    }
}
