//! Going back to an earlier revision, on request or when a new one does not turn healthy.

use std::collections::HashSet;
use std::sync::Arc;

use super::memory::Rollback;
use super::stack::{Gate, Probation};
use super::{Access, Effect, Planner, Subject};
use crate::object::{Checksum, Diagnostic, Object, Revision, StackName};
use crate::status::{Change, ChangeKind};

/// More than the store keeps revisions.
const REJECTIONS_KEPT: u32 = 16;

impl Planner {
    /// Asks the store for the revision that `rollback` means; nothing changes unless it is there.
    pub fn start_rollback(&mut self, name: &StackName, asked: Option<u32>) -> Result<u32, String> {
        let enforced = self.enforced_revision(name)?;
        let before = || {
            (1..enforced)
                .rev()
                .find(|number| !self.is_rejected(name, *number))
        };
        let number = asked.or_else(|| self.last_good_revision(name)).or_else(before).ok_or_else(|| {
            format!("stack {name} has no earlier revision that was not rolled back; name one from `trueup history {name}`")
        })?;
        match self
            .stacks
            .get_mut(name)
            .filter(|stack| stack.loading.is_none())
        {
            Some(stack) => stack.loading = Some(number),
            None => return Err(format!("stack {name} is loading a revision; try again")),
        }
        self.effects.push(Effect::Load {
            stack: name.clone(),
            number,
        });
        self.dirty_stacks.insert(name.clone());
        Ok(number)
    }

    /// The latest revision before the enforced one that was healthy, and was never rolled back from.
    fn last_good_revision(&self, name: &StackName) -> Option<u32> {
        let stack = self.stacks.get(name)?;
        stack
            .head?
            .healthy()
            .find(|number| *number < stack.number && !self.is_rejected(name, *number))
    }

    fn is_rejected(&self, name: &StackName, number: u32) -> bool {
        self.rejected
            .get(name)
            .is_some_and(|rejected| rejected.contains(&number))
    }

    pub fn is_loading(&self, name: &StackName) -> bool {
        self.stacks
            .get(name)
            .is_some_and(|stack| stack.loading.is_some())
    }

    pub fn rollback_result(&self, name: &StackName, number: u32) -> Result<String, String> {
        match self.holds.rolled_back.get(name) {
            _ if self.enforced_revision(name)? != number => Err(format!(
                "stack {name} has no revision {number}; `trueup history {name}` lists them"
            )),
            Some(_) => Ok(format!(
                "stack {name} is rolled back to revision {number}, until its files change"
            )),
            None => Ok(format!(
                "stack {name} is at revision {number}, which its files declare"
            )),
        }
    }

    pub fn enforced_revision(&self, name: &StackName) -> Result<u32, String> {
        self.stacks
            .get(name)
            .map(|stack| stack.number)
            .ok_or_else(|| self.no_such_stack(name))
    }

    /// Enforces revision `to` for as long as the stack's files have the digest `files`.
    fn roll_back(&mut self, name: &StackName, to: u32, files: Checksum, why: &str) {
        let Some(stack) = self.stacks.get_mut(name) else {
            return;
        };
        let Some(head) = stack.head else { return };
        let story = format!("rolled back from revision {} to {to} {why}", stack.number);
        let rejected = self.rejected.entry(name.clone()).or_default();
        rejected.remove(&to);
        if to < stack.number {
            rejected.insert(stack.number);
        }
        rejected.retain(|number| {
            number + REJECTIONS_KEPT > head.number || Some(*number) == head.last_healthy
        });
        self.effects.push(Effect::SaveRejected);
        if to == head.number && files == head.digest {
            self.holds.rolled_back.remove(name);
        } else {
            self.holds.rolled_back.insert(
                name.clone(),
                Rollback {
                    to,
                    files,
                    story: story.clone(),
                },
            );
        }
        stack.probation = Probation::default();
        let (stack, action) = (name.clone(), ChangeKind::RolledBack);
        let change = Change {
            time: self.now.wall,
            action,
            stack,
            object: None,
            by: None,
            detail: Some(story),
        };
        self.effects.extend([
            Effect::SaveHolds,
            Effect::Changed {
                change,
                subject: None,
            },
        ]);
        self.dirty_stacks.insert(name.clone());
    }

    pub(super) fn start_rolling_back(&mut self, name: &StackName) {
        let Some((stack, rollback)) = self
            .stacks
            .get_mut(name)
            .zip(self.holds.rolled_back.get(name))
        else {
            return;
        };
        if stack.restored && stack.loading.is_none() && stack.number != rollback.to {
            stack.loading = Some(rollback.to);
            self.effects.push(Effect::Load {
                stack: name.clone(),
                number: rollback.to,
            });
        }
    }

    pub(super) fn roll_back_to(
        &mut self,
        name: &StackName,
        number: u32,
        earlier: Option<Revision>,
    ) {
        if self
            .holds
            .rolled_back
            .get(name)
            .is_none_or(|rollback| rollback.to != number)
        {
            let files = self
                .stacks
                .get(name)
                .and_then(|stack| Some(stack.latest()?.digest()));
            let Some(files) = files.filter(|_| earlier.is_some()) else {
                return;
            };
            self.roll_back(name, number, files, "on request");
        }
        let Some(stack) = self.stacks.get_mut(name) else {
            return;
        };
        (stack.number, stack.from_store) = (number, false);
        let Some(earlier) = earlier else {
            // The files stay held back: they are known to be bad, and the cluster runs what was good.
            let diagnostic = Diagnostic::new(format!(
                "revision {number} is no longer stored, so its drift is not repaired"
            ));
            let diagnostic = diagnostic
                .in_file(&*stack.path)
                .with_remedy("change the stack's files");
            self.effects.push(Effect::Trouble {
                stack: name.clone(),
                diagnostic,
                waiting: false,
            });
            return self.enforce(name, None);
        };
        // An older CRD can destroy stored data, and an older Job would run again.
        let stays = |object: &Object| {
            object.kind().is_crd()
                || object.kind().is_job()
                || object.kind().pair() == ("", "Pod") && is_hook(object)
        };
        let present = stack.accepted.iter().flat_map(|accepted| &accepted.objects);
        let mut objects: Vec<_> = present.filter(|object| stays(object)).cloned().collect();
        let kept: HashSet<_> = objects
            .iter()
            .map(|object| object.declared.clone())
            .collect();
        let goes_back = |object: &Arc<Object>| {
            !stays(object) || object.kind().is_crd() && !kept.contains(&object.declared)
        };
        objects.extend(earlier.objects.into_iter().filter(goes_back));
        self.enforce(
            name,
            Some(Arc::new(Revision::after(None, objects, earlier.settings))),
        );
    }

    /// Marks a revision healthy, or counts the time that it has had.
    pub(super) fn review_probation(&mut self, name: &StackName) {
        let (now, paused) = (self.now.instant, self.is_paused(name));
        let good = self.last_good_revision(name);
        let Some(stack) = self.stacks.get_mut(name) else {
            return;
        };
        stack.probation.served += stack
            .probation
            .running_since
            .take()
            .map(|since| now - since)
            .unwrap_or_default();
        let on_trial = !self.holds.rolled_back.contains_key(name) && stack.gate != Gate::Checking;
        let Some(head) = stack
            .head
            .as_mut()
            .filter(|head| on_trial && head.number == stack.number)
        else {
            return;
        };
        if head.last_healthy == Some(head.number)
            || self.access == Access::None
            || self.options.preview
        {
            return;
        }
        if stack.standing.healthy {
            head.mark_healthy();
            return self.effects.push(Effect::MarkHealthy {
                stack: name.clone(),
                number: head.number,
            });
        }
        // Newer files may be waiting at a gate, and they have not failed.
        let failed = head.digest;
        let fair = self.access == Access::Write && self.has_nodes && !paused;
        let limit = stack
            .enforced
            .as_ref()
            .filter(|enforced| enforced.settings.rollback && fair);
        let Some((limit, good)) = limit
            .map(|enforced| enforced.settings.health_timeout)
            .zip(good)
        else {
            return;
        };
        match limit
            .checked_sub(stack.probation.served)
            .filter(|left| !left.is_zero())
        {
            Some(left) => {
                stack.probation.running_since = Some(now);
                self.timers.extend(
                    now.checked_add(left)
                        .map(|due| (due, Subject::Stack(name.clone()))),
                );
            }
            None => {
                let cause = self
                    .first_trouble(name)
                    .map(|cause| format!(" ({cause})"))
                    .unwrap_or_default();
                let why = format!(
                    "because it was not healthy within {}{cause}",
                    humantime::format_duration(limit)
                );
                self.roll_back(name, good, failed, &why);
            }
        }
    }
}

fn is_hook(object: &Object) -> bool {
    super::traits::Traits::of(&object.declared, object).is_some_and(|traits| traits.runs_once)
}
