//! Claims, and which of them one stack has made.

use std::sync::Arc;

use crate::object::{Checksum, Object};
use crate::plan::desired::references::References;
use crate::plan::hashes::AppliedHash;
use crate::stack::{HandEdits, Revision, StackName};

/// One declaration of an object. Any claim keeps the object from being pruned.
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
    pub references: Option<Box<References>>,
    /// The checksum of the ConfigMaps and Secrets that a `restart-on-change` workload uses.
    pub config: Option<Box<Checksum>>,
    /// The keyed stamp that a Helm hook is sent with.
    pub hook_stamp: Option<Box<Checksum>>,
    /// The hash that the live object has once this has been applied.
    pub applied_hash: AppliedHash,
}

/// The revisions from which one stack's claims were made.
#[derive(Default)]
pub struct StackClaims {
    enforced: Option<Arc<Revision>>,
    files: Option<Arc<Revision>>,
    /// What `files` declares beyond `enforced`. It is claimed so that none of it is pruned meanwhile.
    proposed: Vec<Arc<Object>>,
}

#[derive(Default)]
pub struct ClaimChanges {
    pub made: Vec<Claim>,
    pub withdrawn: Vec<Claim>,
}

impl Claim {
    pub fn proposed(stack: &StackName, object: &Arc<Object>) -> Self {
        Self {
            stack: stack.clone(),
            object: object.clone(),
            enforced: false,
        }
    }

    fn enforced(stack: &StackName, object: &Arc<Object>) -> Self {
        Self {
            enforced: true,
            ..Self::proposed(stack, object)
        }
    }

    pub(super) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.object, &other.object)
            && self.enforced == other.enforced
            && self.stack == other.stack
    }
}

impl Wanted {
    /// Whether it runs once, so that its absence afterwards is no drift.
    pub fn runs_once(&self) -> bool {
        self.references
            .as_ref()
            .is_some_and(|references| references.runs_once)
    }

    pub fn deletes_itself(&self) -> bool {
        self.references
            .as_ref()
            .is_some_and(|references| references.deletes_itself)
    }
}

impl StackClaims {
    /// Names only the objects that differ from those of the revisions before.
    pub fn replace(
        &mut self,
        stack: &StackName,
        enforced: Option<&Arc<Revision>>,
        files: Option<&Arc<Revision>>,
    ) -> ClaimChanges {
        if is_same(self.enforced.as_ref(), enforced) && is_same(self.files.as_ref(), files) {
            return ClaimChanges::default();
        }
        let (gone, fresh) =
            Revision::difference(objects(self.enforced.as_ref()), objects(enforced));
        let (_, proposed) = Revision::difference(objects(enforced), objects(files));
        let claims = |enforced: &[Arc<Object>], proposed: &[Arc<Object>]| {
            let enforced = enforced.iter().map(|object| Claim::enforced(stack, object));
            let proposed = proposed.iter().map(|object| Claim::proposed(stack, object));
            enforced.chain(proposed).collect()
        };
        let changes = ClaimChanges {
            made: claims(fresh, proposed),
            withdrawn: claims(gone, &self.proposed),
        };
        *self = Self {
            enforced: enforced.cloned(),
            files: files.cloned(),
            proposed: proposed.to_vec(),
        };
        changes
    }

    pub fn proposed(&self) -> &[Arc<Object>] {
        &self.proposed
    }

    pub fn hand_edits(&self) -> Option<HandEdits> {
        self.enforced.as_ref()?.settings.hand_edits
    }

    pub fn is_empty(&self) -> bool {
        self.enforced.is_none() && self.files.is_none()
    }
}

fn is_same(a: Option<&Arc<Revision>>, b: Option<&Arc<Revision>>) -> bool {
    a.map(Arc::as_ptr) == b.map(Arc::as_ptr)
}

fn objects(revision: Option<&Arc<Revision>>) -> &[Arc<Object>] {
    revision.map_or(&[], |revision| &revision.objects)
}
