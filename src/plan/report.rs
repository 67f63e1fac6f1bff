//! The planner's state as a status.

use super::entry::{Entry, Wanted};
use super::prune::Removal;
use super::stack::{Gate, Progress, Stack, Unread};
use super::{Failure, Health, Planner};
use crate::object::{Diagnostic, LayerState, ObjectId, ObjectRef, StackName};
use crate::status::{
    HandEdit, Notice, ObjectStatus, PendingDeletion, Problem, StackStatus, Status, Summary,
};

/// A stack can have thousands of troubled objects, and the first few tell the story.
const MOST_PROBLEMS: usize = 20;

impl Planner {
    /// The planner's part of the status.
    pub fn status(&mut self) -> Status {
        self.settle_now();
        let Summary {
            converged,
            healthy,
            objects,
            ..
        } = self.summary();
        let troubled = self.stacks.values().flat_map(|stack| &stack.tally.troubled);
        Status {
            converged,
            healthy,
            objects,
            checksum: self.files_checksum(),
            paused: self.holds.all_paused.clone(),
            stacks: self
                .stacks
                .iter()
                .map(|(name, stack)| self.stack_status(name, stack))
                .collect(),
            held: self
                .pruner
                .removals()
                .filter_map(|(removal, _)| self.pruner.held(removal))
                .collect(),
            pending: self
                .pruner
                .orphans()
                .filter_map(|(id, _)| self.pending_deletion(id))
                .collect(),
            hand_edits: troubled.flat_map(|id| self.hand_edits(id)).collect(),
            notices: self
                .directory_notices()
                .chain(self.no_nodes_notice())
                .chain(self.throttle_notice())
                .collect(),
            ..Status::default()
        }
    }

    pub fn object_statuses(&self, target: &str) -> Result<Vec<ObjectStatus>, String> {
        let mut found: Vec<_> = (self.entries.iter())
            .filter(|(id, entry)| {
                self.stack_of(id, entry)
                    .is_some_and(|stack| names(target, id, stack))
            })
            .collect();
        found.sort_by_key(|(id, _)| *id);
        match target.parse::<ObjectRef>() {
            _ if !found.is_empty() || self.stacks.contains_key(target) => {}
            Ok(_) => {
                return Err(format!(
                    "no stack declares {target}; `trueup render` shows what they do"
                ));
            }
            Err(_) => return Err(self.no_such_stack(target)),
        }
        Ok(found
            .into_iter()
            .map(|(id, entry)| self.object_status(id, entry))
            .collect())
    }

    fn stack_of<'a>(&'a self, id: &ObjectId, entry: &'a Entry) -> Option<&'a StackName> {
        let claim = self.winner(entry).or(entry.claims.first());
        claim
            .map(|claim| &claim.stack)
            .or_else(|| self.pruner.stack_of(&Removal::Object(id.clone())))
    }

    fn object_status(&self, id: &ObjectId, entry: &Entry) -> ObjectStatus {
        let origin = self
            .winner(entry)
            .or(entry.claims.first())
            .map(|claim| &claim.object.origin);
        let source = origin
            .map(|origin| &origin.source)
            .or(entry.live.as_ref().map(|live| &live.source));
        let wanted = entry.wanted.as_ref();
        let health = wanted.and_then(|wanted| self.health_of(id, entry, wanted));
        let stack = self.stack_of(id, entry).cloned().unwrap_or_default();
        let conflict = self
            .conflicts(id, entry)
            .into_iter()
            .next()
            .map(|(_, diagnostic)| self.problem(diagnostic, false, entry));
        let differs = |claim: &super::entry::Claim| {
            wanted.is_none_or(|wanted| wanted.object.checksum != claim.object.checksum)
        };
        let held_back = entry
            .claims
            .iter()
            .any(|claim| !claim.enforced && claim.stack == stack && differs(claim));
        let state = match self.progress_of(id) {
            None if entry.claims.is_empty() => "unwanted",
            _ if wanted.is_some_and(|wanted| self.is_left_alone(entry, wanted)) => "ignored",
            Some(Progress::Done) if !held_back && conflict.is_none() => "applied",
            _ if self.is_paused(&stack) => "paused",
            Some(Progress::Failed) => "failed",
            _ if conflict.is_some() => "failed",
            Some(Progress::Due) => "applying",
            _ => "waiting",
        };
        let converged = matches!(state, "applied" | "ignored");
        ObjectStatus {
            object: id.to_string(),
            stack,
            file: source
                .map(|source| self.shorten(source))
                .unwrap_or_default(),
            line: origin.map(|origin| origin.line).filter(|line| *line > 0),
            converged,
            healthy: converged
                && health
                    .as_ref()
                    .is_none_or(|health| *health == Health::Ready),
            state: state.into(),
            health: health.map(|health| {
                health
                    .trouble()
                    .map_or("ready".into(), |why| self.explain_health(id, why))
            }),
            problem: wanted
                .and_then(|wanted| self.sync_problem(id, entry, wanted))
                .or(conflict),
            last_change: entry
                .baseline
                .map(|baseline| baseline.changed)
                .filter(|time| time.0 > 0),
            last_drift: entry.past().and_then(|past| past.drift.clone()),
            hand_edits: self.hand_edits(id),
            held: self.pruner.held(&Removal::Object(id.clone())),
        }
    }

    fn stack_status(&self, name: &StackName, stack: &Stack) -> StackStatus {
        let whole = |diagnostic: &Diagnostic, waiting| Problem {
            diagnostic: self.localize(diagnostic.clone()),
            waiting,
            since: stack.since,
            next_try: None,
        };
        let mut errors: Vec<_> = match &stack.unread {
            Some(Unread::Failed(diagnostics)) => diagnostics
                .iter()
                .take(MOST_PROBLEMS)
                .map(|diagnostic| whole(diagnostic, false))
                .collect(),
            Some(Unread::Pending {
                reason,
                working: false,
            }) => {
                vec![whole(&Diagnostic::new(reason).in_file(&*stack.path), true)]
            }
            _ => Vec::new(),
        };
        errors.extend(
            stack
                .order_error
                .iter()
                .map(|diagnostic| whole(diagnostic, false)),
        );
        if let Gate::DependsOn(other) = &stack.gate {
            errors.push(whole(
                &Diagnostic::new(format!("waits for stack {other} to be applied and healthy")),
                true,
            ));
        }
        if let Some(cover) = self.lost_cover(name) {
            let what =
                format!("left as it is: {cover}, which masked or replaced this stack, is gone");
            let Failure {
                message, remedy, ..
            } = self.standing_removal(&Removal::Cover(name.clone()), what);
            errors.push(whole(
                &Diagnostic {
                    remedy,
                    ..Diagnostic::new(message)
                },
                true,
            ));
        }
        if let Some(trial) = stack.trial.as_ref().filter(|_| stack.gate == Gate::Refused) {
            let next_try = trial.retry_at.map(|retry| self.now.wall_at(retry));
            errors.extend(trial.verdict.iter().map(|diagnostic| Problem {
                next_try,
                ..whole(diagnostic, false)
            }));
        }
        for (id, entry) in stack
            .contested
            .iter()
            .filter_map(|id| self.entries.get_key_value(id))
        {
            let ours = self
                .conflicts(id, entry)
                .into_iter()
                .filter(|(stack, _)| stack == name);
            errors.extend(ours.map(|(_, diagnostic)| self.problem(diagnostic, false, entry)));
        }
        let problems = self
            .troubled(stack)
            .filter_map(|(id, entry, wanted)| self.sync_problem(id, entry, wanted));
        errors.extend(problems.filter(|_| !self.is_paused(name)));
        errors.sort_by_key(|problem| problem.waiting);
        errors.truncate(MOST_PROBLEMS);
        let held_back = stack.gate != Gate::Open && stack.gate != Gate::RolledBack;
        let declared = stack
            .files
            .as_ref()
            .filter(|_| held_back)
            .map(|files| files.objects.len());
        let objects = declared.unwrap_or(stack.tally.objects as usize);
        StackStatus {
            name: name.clone(),
            state: stack.standing.state,
            since: stack.since,
            revision: stack.number,
            objects,
            applied: objects.min(stack.tally.done as usize),
            with_health: stack.tally.with_health as usize,
            ready: stack.tally.ready as usize,
            note: self.note(name, stack, held_back),
            paused: self.pause_of(name).cloned(),
            errors,
            unhealthy: self.unhealthy(stack).take(MOST_PROBLEMS).collect(),
            warnings: stack
                .warnings
                .iter()
                .take(MOST_PROBLEMS)
                .map(|diagnostic| self.localize(diagnostic.clone()))
                .collect(),
        }
    }

    fn note(&self, name: &StackName, stack: &Stack, held_back: bool) -> Option<String> {
        match (&stack.unread, self.holds.rolled_back.get(name)) {
            (
                Some(Unread::Pending {
                    reason,
                    working: true,
                }),
                _,
            ) => Some(reason.clone()),
            (_, Some(rollback)) => Some(rollback.story.clone()),
            _ if stack.enforced.is_some() && (held_back || stack.unread.is_some()) => {
                Some(format!("enforcing revision {}", stack.number))
            }
            _ => (!stack.frozen.is_empty()).then(|| "frozen by .skip".into()),
        }
    }

    fn troubled<'a>(
        &'a self,
        stack: &'a Stack,
    ) -> impl Iterator<Item = (&'a ObjectId, &'a Entry, &'a Wanted)> {
        stack.tally.troubled.iter().filter_map(|id| {
            let entry = self.entries.get(id)?;
            Some((id, &**entry, entry.wanted.as_ref()?))
        })
    }

    fn unhealthy<'a>(&'a self, stack: &'a Stack) -> impl Iterator<Item = Problem> {
        self.troubled(stack).filter_map(|(id, entry, wanted)| {
            let health = self.health_of(id, entry, wanted)?;
            let diagnostic = Diagnostic::new(self.explain_health(id, health.trouble()?))
                .at(&wanted.object.origin);
            Some(self.problem(
                Diagnostic {
                    object: Some(id.to_string()),
                    ..diagnostic
                },
                !health.is_final(),
                entry,
            ))
        })
    }

    fn explain_health(&self, id: &ObjectId, why: &str) -> String {
        let needs_nodes =
            !self.has_nodes && super::order::Tier::of(id.kind()) == super::order::Tier::Workload;
        if needs_nodes {
            format!("{why}; the cluster has no nodes")
        } else {
            why.into()
        }
    }

    /// One line on why a stack is not healthy.
    pub(super) fn first_trouble(&self, name: &StackName) -> Option<String> {
        let status = self.stack_status(name, self.stacks.get(name)?);
        let diagnostic = status
            .unhealthy
            .into_iter()
            .chain(status.errors)
            .next()?
            .diagnostic;
        Some(format!("{}: {}", diagnostic.object?, diagnostic.message))
    }

    fn sync_problem(&self, id: &ObjectId, entry: &Entry, wanted: &Wanted) -> Option<Problem> {
        let decision = self.decide(id, entry, wanted);
        let why = decision
            .why
            .filter(|_| !matches!(decision.progress, Progress::Done | Progress::Due))?;
        let problem = self.problem(
            why.diagnostic(id, &wanted.object),
            decision.progress != Progress::Failed,
            entry,
        );
        Some(Problem {
            next_try: decision.wake.map(|wake| self.now.wall_at(wake)),
            ..problem
        })
    }

    fn problem(&self, diagnostic: Diagnostic, waiting: bool, entry: &Entry) -> Problem {
        let since = entry
            .past()
            .and_then(|past| past.troubled_since)
            .unwrap_or(self.now.wall);
        Problem {
            diagnostic: self.localize(diagnostic),
            waiting,
            since,
            next_try: None,
        }
    }

    fn hand_edits(&self, id: &ObjectId) -> Vec<HandEdit> {
        let Some((live, wanted)) = self
            .entries
            .get(id)
            .and_then(|entry| entry.live.as_ref().zip(entry.wanted.as_ref()))
        else {
            return Vec::new();
        };
        let ceded: Vec<_> = self
            .ceded(id, wanted)
            .iter()
            .map(|pointer| pointer[1..].replace('/', "."))
            .collect();
        let edit = |editor: &super::HandEditor| {
            let fields = editor
                .fields
                .iter()
                .filter(|field| !ceded.iter().any(|ceded| field.starts_with(ceded)));
            let (object, stack, manager) = (
                id.to_string(),
                wanted.stack.clone(),
                editor.name.to_string(),
            );
            HandEdit {
                object,
                stack,
                manager,
                fields: fields.cloned().collect(),
            }
        };
        live.hand_editors
            .iter()
            .map(edit)
            .filter(|edit| !edit.fields.is_empty())
            .collect()
    }

    fn pending_deletion(&self, id: &ObjectId) -> Option<PendingDeletion> {
        let pending = self.pruner.pending(id, &self.options.prune)?;
        let entry = self.entries.get(id)?;
        let finalizing = entry
            .is_leaving()
            .then(|| "waits for its finalizers".into());
        let failed = entry
            .setback()
            .map(|setback| setback.failure.message.clone());
        Some(PendingDeletion {
            message: finalizing.or(failed).or(pending.message),
            ..pending
        })
    }

    fn directory_notices(&self) -> impl Iterator<Item = Notice> {
        self.lost_directories().map(|(path, state)| {
            let diagnostic = match state {
                LayerState::Unreadable(diagnostic) => diagnostic.clone(),
                LayerState::Empty => Diagnostic::new(
                    "the directory is empty, and objects in the cluster came from it",
                )
                .in_file(&**path)
                .with_remedy(
                    "restore or mount it, or delete those objects with `trueup prune --yes`",
                ),
                _ => Diagnostic::new(
                    "the directory is missing, and objects in the cluster came from it",
                )
                .in_file(&**path)
                .with_remedy(
                    "restore or mount it, or delete those objects with `trueup prune --yes`",
                ),
            };
            Notice {
                diagnostic,
                blocking: true,
                since: self.directories_since,
            }
        })
    }

    fn throttle_notice(&self) -> Option<Notice> {
        let diagnostic =
            Diagnostic::new("the apiserver is throttling requests, so changes are slow")
                .with_remedy("if it lasts, give the kubeconfig's user a FlowSchema with more room");
        Some(Notice {
            diagnostic,
            blocking: false,
            since: self.queue.throttled_since()?,
        })
    }

    fn no_nodes_notice(&self) -> Option<Notice> {
        let stranded =
            |id: &ObjectId| super::order::Tier::of(id.kind()) == super::order::Tier::Workload;
        let stack = self
            .stacks
            .values()
            .find(|stack| stack.tally.troubled.iter().any(stranded))?;
        let diagnostic = Diagnostic::new("the cluster has no nodes, so no pod can run")
            .with_remedy("join a kubelet");
        (!self.has_nodes && self.has_surveyed()).then_some(Notice {
            diagnostic,
            blocking: false,
            since: stack.since,
        })
    }

    fn localize(&self, diagnostic: Diagnostic) -> Diagnostic {
        Diagnostic {
            file: diagnostic.file.as_deref().map(|file| self.shorten(file)),
            ..diagnostic
        }
    }

    /// A path as seen from its manifest directory.
    fn shorten(&self, path: &str) -> String {
        let inside = self
            .directory_of(path)
            .and_then(|(_, directory, _)| path.strip_prefix(&**directory));
        inside
            .map(|inside| inside.trim_start_matches('/'))
            .filter(|inside| !inside.is_empty())
            .unwrap_or(path)
            .into()
    }
}

fn names(target: &str, id: &ObjectId, stack: &str) -> bool {
    target == stack
        || (target.ends_with(id.name())
            && target
                .parse::<ObjectRef>()
                .is_ok_and(|named| named.matches(id)))
}
