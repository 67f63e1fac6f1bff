//! From the stacks' revisions to one desired set: who claims an identity, and whose claim wins.

use std::cmp::Reverse;
use std::sync::Arc;

use super::entry::{Claim, Entry, Wanted};
use super::traits::Traits;
use super::{Baseline, Live, Planner};
use crate::object::{Checksum, Diagnostic, GroupKind, Object, ObjectId, Revision, StackName};

impl Planner {
    /// Holds the cluster to `revision`, touching only the objects that differ from the one before.
    pub(super) fn enforce(&mut self, name: &StackName, revision: Option<Arc<Revision>>) {
        let Some(stack) = self.stacks.get_mut(name) else {
            return;
        };
        let earlier = std::mem::replace(&mut stack.enforced, revision.clone());
        let (gone, fresh) =
            Revision::difference(objects(earlier.as_ref()), objects(revision.as_ref()));
        fresh
            .iter()
            .for_each(|object| self.claim(name, object, true));
        gone.iter()
            .for_each(|object| self.withdraw(name, object, true));
        if earlier.map(|earlier| earlier.settings.hand_edits)
            != revision.map(|new| new.settings.hand_edits)
        {
            self.dirty_objects
                .extend(self.stacks[name].tally.troubled.iter().cloned());
        }
        self.claim_proposal(name);
    }

    /// Claims what the files declare beyond the enforced revision, so that none of it is pruned meanwhile.
    pub(super) fn claim_proposal(&mut self, name: &StackName) {
        let Some(stack) = self.stacks.get_mut(name) else {
            return;
        };
        let beyond = Revision::difference(
            objects(stack.enforced.as_ref()),
            objects(stack.files.as_ref()),
        )
        .1
        .to_vec();
        let earlier = std::mem::replace(&mut stack.proposed, beyond.clone());
        beyond
            .iter()
            .for_each(|object| self.claim(name, object, false));
        earlier
            .iter()
            .for_each(|object| self.withdraw(name, object, false));
    }

    fn claim(&mut self, stack: &StackName, object: &Arc<Object>, enforced: bool) {
        if let Some(kind) = self.scopes.learn_from(object) {
            self.identify_again(kind);
        }
        let id = self.scopes.identify(object);
        if let Some(definition) = &object.defines {
            self.definers.insert(definition.kind.clone(), id.clone());
        }
        self.count_claim(object, 1);
        self.file_claim(
            id,
            Claim {
                stack: stack.clone(),
                object: object.clone(),
                enforced,
            },
        );
    }

    fn file_claim(&mut self, id: ObjectId, claim: Claim) {
        let claims = &mut self.entry(&id).claims;
        claims.reserve_exact(1);
        claims.push(claim);
        self.totals.objects += usize::from(claims.len() == 1);
        self.dirty_objects.push(id);
    }

    fn withdraw(&mut self, stack: &StackName, object: &Arc<Object>, enforced: bool) {
        let id = self.scopes.identify(object);
        let Some(entry) = self.entries.get_mut(&id) else {
            return;
        };
        let is_it = |claim: &Claim| {
            Arc::ptr_eq(&claim.object, object)
                && claim.enforced == enforced
                && claim.stack == *stack
        };
        if let Some(position) = entry.claims.iter().position(is_it) {
            entry.claims.remove(position);
            self.totals.objects -= usize::from(entry.claims.is_empty());
            self.count_claim(object, -1);
            self.dirty_objects.push(id);
        }
    }

    /// Files a kind's claims anew, once its scope turns out to be other than we guessed.
    pub(super) fn identify_again(&mut self, kind: &GroupKind) {
        let mut claims = Vec::new();
        for (id, entry) in self.entries.iter_mut().filter(|(id, _)| id.kind() == kind) {
            self.totals.objects -= usize::from(!entry.claims.is_empty());
            claims.append(&mut entry.claims);
            self.dirty_objects.push(id.clone());
        }
        for claim in claims {
            self.dirty_stacks.insert(claim.stack.clone());
            self.file_claim(self.scopes.identify(&claim.object), claim);
        }
    }

    pub(super) fn entry(&mut self, id: &ObjectId) -> &mut Entry {
        self.entries.entry(id.clone()).or_insert_with(|| {
            let mut entry = Box::<Entry>::default();
            entry.baseline = if self.cached.is_empty() {
                None
            } else {
                self.cached.remove(&Baseline::key(id))
            };
            entry
        })
    }

    pub(super) fn layer_of_claim(&self, claim: &Claim) -> usize {
        self.stacks.get(&claim.stack).map_or(0, |stack| stack.layer)
    }

    /// The highest layer wins. Within it the present owner keeps the object, else the first by name.
    pub(super) fn winner<'a>(&self, entry: &'a Entry) -> Option<&'a Claim> {
        let live = entry.live.as_ref();
        let mut enforced = entry.claims.iter().filter(|claim| claim.enforced);
        if entry.claims.len() == 1 {
            return enforced.next();
        }
        enforced.max_by_key(|claim| {
            let origin = &claim.object.origin;
            let owns = live.map(|live| (live.source == origin.source, live.stack == claim.stack));
            (
                self.layer_of_claim(claim),
                owns,
                Reverse((&claim.stack, &origin.source, origin.line)),
            )
        })
    }

    /// One error for each declaration in the winner's layer that differs from it, under both stacks.
    pub(super) fn conflicts(&self, id: &ObjectId, entry: &Entry) -> Vec<(StackName, Diagnostic)> {
        let Some(winner) = self.winner(entry).filter(|_| entry.claims.len() > 1) else {
            return Vec::new();
        };
        let differs = |claim: &&Claim| {
            claim.enforced
                && claim.object.checksum != winner.object.checksum
                && self.layer_of_claim(claim) == self.layer_of_claim(winner)
        };
        let diagnostic = |here: &Claim, there: &Claim, outcome: &str| {
            let message = format!(
                "also declared, differently, in {}; {outcome}",
                there.object.origin
            );
            let diagnostic = Diagnostic::new(message).at(&here.object.origin).with_remedy(
                "make them agree, remove one, or name it under `exclude` in that stack's trueup.yaml",
            );
            (
                here.stack.clone(),
                Diagnostic {
                    object: Some(id.to_string()),
                    ..diagnostic
                },
            )
        };
        let both = |loser: &Claim| {
            let theirs = (loser.stack != winner.stack)
                .then(|| diagnostic(winner, loser, "this one is applied"));
            std::iter::once(diagnostic(loser, winner, "that one is applied")).chain(theirs)
        };
        entry.claims.iter().filter(differs).flat_map(both).collect()
    }

    /// Makes a claim ready to send. `earlier` saves parsing the same object again.
    pub(super) fn want(&self, id: &ObjectId, claim: &Claim, earlier: Option<&Wanted>) -> Wanted {
        let (stack, object) = (claim.stack.clone(), claim.object.clone());
        let same = earlier.filter(|earlier| earlier.object.checksum == object.checksum);
        let traits = same.map_or_else(|| Traits::of(id, &object), |same| same.traits.clone());
        let config = traits
            .as_ref()
            .filter(|traits| !traits.config.is_empty())
            .map(|traits| {
                let used = traits
                    .config
                    .iter()
                    .filter_map(|used| self.content_of(self.entries.get(used)?));
                Box::new(Checksum::of_parts(used.map(u64::to_le_bytes)))
            });
        let mut wanted = Wanted {
            stack,
            object,
            traits,
            config,
            hook_stamp: None,
            stamp: 0,
        };
        wanted.hook_stamp = self.keyed_hook_stamp(id, &wanted);
        wanted.stamp = Live::stamp_of(
            &self.published(&wanted),
            &wanted.stack,
            &wanted.object.origin.source,
        );
        wanted
    }

    /// Release 0.1.0 sent the stamp unkeyed. A hook that it left keeps that, since a change would run it again.
    fn keyed_hook_stamp(&self, id: &ObjectId, unkeyed: &Wanted) -> Option<Box<Checksum>> {
        let stamp = unkeyed.traits.as_ref()?.hook_stamp?;
        let live = self.entries.get(id).and_then(|entry| entry.live.as_ref());
        let is_live_unkeyed =
            live.is_some_and(|live| live.checksum == self.published(unkeyed).short());
        (!is_live_unkeyed).then(|| Box::new(self.record.keyed(&stamp)))
    }

    /// What is live stands in while no file has it, so that `rm` and `cp` restart nothing.
    fn content_of(&self, config: &Entry) -> Option<u64> {
        let live = config
            .live
            .as_ref()
            .filter(|live| live.fields.is_some())
            .map(|live| live.checksum);
        self.winner(config)
            .map(|claim| self.publishable(&claim.object).short())
            .or(live)
    }

    fn publishable(&self, object: &Object) -> Checksum {
        if object.sensitive {
            self.record.keyed(&object.checksum)
        } else {
            object.checksum
        }
    }

    pub(super) fn touch_restarters(&mut self, changed: &ObjectId) {
        let uses = |workload: &&ObjectId| {
            let traits = self
                .entries
                .get(*workload)
                .and_then(|entry| entry.wanted.as_ref()?.traits.as_ref());
            traits.is_some_and(|traits| traits.config.contains(changed))
        };
        self.dirty_objects
            .extend(self.restarters.iter().filter(uses).cloned());
    }

    /// The value of the `trueup/checksum` mark.
    pub(super) fn published(&self, wanted: &Wanted) -> Checksum {
        let own = match &wanted.hook_stamp {
            // The object's own checksum covers the unkeyed stamp.
            Some(stamp) => self
                .record
                .keyed(&Checksum::of_parts([wanted.object.checksum, **stamp])),
            None => self.publishable(&wanted.object),
        };
        wanted
            .config
            .as_ref()
            .map_or(own, |config| Checksum::of_parts([own, **config]))
    }
}

fn objects(revision: Option<&Arc<Revision>>) -> &[Arc<Object>] {
    revision.map_or(&[], |revision| &revision.objects)
}
