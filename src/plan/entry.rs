//! Everything that is known about one identity.

use std::sync::Arc;
use std::time::Instant;

use super::backoff::Streak;
use super::stack::Counted;
use super::traits::Traits;
use super::{Baseline, Failure, Live};
use crate::object::{Checksum, Object, StackName};
use crate::status::{Drift, Timestamp};

/// One declaration of an identity. Any claim keeps the object from being pruned.
#[derive(Clone, Debug)]
pub struct Claim {
    pub stack: StackName,
    pub object: Arc<Object>,
    /// False while its revision waits at a gate or stands rolled back.
    pub enforced: bool,
}

/// The claim that won, ready to send.
#[derive(Clone, Debug)]
pub struct Wanted {
    pub stack: StackName,
    pub object: Arc<Object>,
    pub traits: Option<Box<Traits>>,
    pub config: Option<Box<Checksum>>,
    /// The keyed stamp that a Helm hook is sent with.
    pub hook_stamp: Option<Box<Checksum>>,
    /// What [`Live::stamp`] is once this has been applied.
    pub stamp: u64,
}

#[derive(Default)]
pub struct Entry {
    pub claims: Vec<Claim>,
    pub wanted: Option<Wanted>,
    pub live: Option<Live>,
    /// The listing of its kind in which `live` was last seen.
    pub listing: u32,
    pub baseline: Option<Baseline>,
    /// How it stands in its stack's tally.
    pub counted: Option<Counted>,
    pub queued: bool,
    pub busy: bool,
    /// Its drift was just seen, so its repair goes ahead of other work.
    pub urgent: bool,
    /// It may have changed in a way that metadata does not show.
    pub suspect: bool,
    past: Option<Box<Past>>,
}

/// What only objects with a history of trouble need.
#[derive(Default)]
pub struct Past {
    pub setback: Option<Setback>,
    /// What is live while the wanted content is gated or refused; its drift is still repaired.
    pub superseded: Option<Wanted>,
    /// How putting that back last failed.
    pub repair_setback: Option<Setback>,
    pub drift: Option<Drift>,
    pub repairs: Streak,
    pub checks: Streak,
    /// The version at which it was seen deleted, in case the reply to an earlier write comes later.
    pub deleted_at: u64,
    /// We deleted the object with this uid, and wait to see it go.
    pub deleted_uid: Option<Box<str>>,
    pub troubled_since: Option<Timestamp>,
}

pub struct Setback {
    pub failure: Failure,
    pub attempts: u32,
    pub retry_at: Instant,
}

impl Entry {
    pub fn past(&self) -> Option<&Past> {
        self.past.as_deref()
    }

    pub fn past_mut(&mut self) -> &mut Past {
        self.past.get_or_insert_default()
    }

    /// Edits the past only if there is one, so that untroubled entries stay small.
    pub fn amend_past(&mut self, amend: impl FnOnce(&mut Past)) {
        self.past.as_deref_mut().map(amend);
    }

    pub fn setback(&self) -> Option<&Setback> {
        self.past()?.setback.as_ref()
    }

    pub fn retry_now(&mut self, now: Instant) -> bool {
        let Some(past) = &mut self.past else {
            return false;
        };
        for setback in past.setback.iter_mut().chain(&mut past.repair_setback) {
            setback.retry_at = now;
        }
        past.setback.is_some() || past.repair_setback.is_some()
    }

    pub fn is_drifted(&self) -> bool {
        self.live.as_ref().map(Live::fingerprint)
            != self.baseline.map(|baseline| baseline.fingerprint)
    }

    /// It is being deleted, by us or by someone else.
    pub fn is_leaving(&self) -> bool {
        let deleted_uid = self.past().and_then(|past| past.deleted_uid.as_ref());
        self.live
            .as_ref()
            .is_some_and(|live| live.deleting || deleted_uid == Some(&live.uid))
    }

    pub fn is_adopted(&self) -> bool {
        let Some(live) = &self.live else { return false };
        // The baseline remembers even if someone strips the mark.
        live.adopted
            || self
                .baseline
                .is_some_and(|baseline| baseline.adopted && baseline.uid == live.uid_hash())
    }
}
