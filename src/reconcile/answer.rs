//! Answers commands, at once or when what they wait for has happened.

use std::time::{Duration, Instant};

use tokio::sync::oneshot::Sender;

use super::{Done, Engine};
use crate::object::{ObjectId, StackName};
use crate::status::{Reply, Request, Role, Summary};

/// How long a command waits for a pass that neither ends nor fails.
const PASS_LIMIT: Duration = Duration::from_secs(300);

pub struct Waiter {
    pub deadline: Option<Instant>,
    awaited: Awaited,
    reply: Sender<Reply>,
}

enum Awaited {
    Pass {
        scan: u64,
    },
    Convergence {
        scan: u64,
        healthy: bool,
    },
    Deletions {
        target: Option<String>,
        released: Vec<ObjectId>,
    },
    Revision {
        stack: StackName,
        number: u32,
    },
}

impl Engine {
    pub(super) fn answer(&mut self, request: Request, reply: Sender<Reply>) -> Option<Waiter> {
        let wait = |awaited, limit, reply| {
            Some(Waiter {
                deadline: Instant::now().checked_add(limit),
                awaited,
                reply,
            })
        };
        self.planner.settle();
        let answer = match request {
            Request::Ping => Reply::Done("alive".into()),
            Request::Status => Reply::Status(Box::new(self.status())),
            Request::Objects { target } => self
                .planner
                .object_statuses(&target)
                .map_or_else(Reply::Refused, Reply::Objects),
            Request::Sync => return wait(Awaited::Pass { scan: self.sync() }, PASS_LIMIT, reply),
            Request::Wait { timeout, healthy } => {
                return wait(
                    Awaited::Convergence {
                        scan: self.sync(),
                        healthy,
                    },
                    timeout,
                    reply,
                );
            }
            _ if !self.planner.has_read_files() => {
                Reply::Refused("the daemon is still reading its files; try again".into())
            }
            Request::Pause {
                stack,
                duration,
                reason,
            } => {
                let span = duration
                    .map(|span| format!(" for {}", humantime::format_duration(span)))
                    .unwrap_or_default();
                let done = format!("{} paused{span}", subject(stack.as_ref()));
                return self.reply_once_saved(
                    |engine| engine.planner.pause(stack, duration, reason).map(|()| done),
                    reply,
                );
            }
            Request::Resume { stack } => {
                let subject = subject(stack.as_ref());
                let done = |was_paused| {
                    format!(
                        "{subject} {}",
                        if was_paused { "resumed" } else { "not paused" }
                    )
                };
                return self
                    .reply_once_saved(|engine| engine.planner.resume(stack).map(done), reply);
            }
            Request::Prune {
                target,
                confirm: false,
            } => {
                let held = self.planner.held_now(target.as_deref());
                held.map_or_else(Reply::Refused, |held| Reply::Pruned {
                    deleted: Vec::new(),
                    held,
                })
            }
            Request::Prune { .. } if !self.planner.may_write_now() => {
                Reply::Refused(self.why_no_writes())
            }
            Request::Prune { target, .. } => match self.planner.release(target.as_deref()) {
                Ok(released) => {
                    return wait(Awaited::Deletions { target, released }, PASS_LIMIT, reply);
                }
                Err(why) => Reply::Refused(why),
            },
            Request::History { stack } => return self.reply_with_history(stack, reply),
            Request::Rollback { stack, revision } => match self
                .planner
                .start_rollback(&stack, revision)
            {
                Ok(number) => return wait(Awaited::Revision { stack, number }, PASS_LIMIT, reply),
                Err(why) => Reply::Refused(why),
            },
        };
        let _ = reply.send(answer);
        None
    }

    /// Replies if the wait is over, and otherwise hands the waiter back.
    pub(super) fn serve(&mut self, mut waiter: Waiter, now: Summary) -> Option<Waiter> {
        let scanned = |scan: &u64| {
            self.inputs
                .as_ref()
                .is_none_or(|inputs| inputs.answered >= *scan)
        };
        let hopeless = self.link.found_down && self.link.was_ever_up;
        let over = match &mut waiter.awaited {
            Awaited::Pass { scan } => {
                scanned(scan)
                    && (hopeless || (now.tried && (!now.reachable || !self.planner.is_deleting())))
            }
            Awaited::Convergence { scan, healthy } => {
                scanned(scan) && now.tried && if *healthy { now.healthy } else { now.converged }
            }
            Awaited::Deletions { released, .. } => {
                hopeless
                    || !(self.planner.is_deleting()
                        || released.iter().any(|id| self.planner.awaits_deletion(id)))
            }
            Awaited::Revision { stack, .. } => {
                !self.planner.is_loading(stack) && (hopeless || now.tried)
            }
        };
        if !over
            && waiter
                .deadline
                .is_none_or(|deadline| Instant::now() < deadline)
        {
            return (!waiter.reply.is_closed()).then_some(waiter);
        }
        let answer = match waiter.awaited {
            Awaited::Pass { .. } | Awaited::Convergence { .. } => {
                Reply::Status(Box::new(self.status()))
            }
            Awaited::Deletions { target, released } => {
                let deleted = released
                    .iter()
                    .filter(|id| self.planner.is_pruned(id))
                    .map(ObjectId::to_string)
                    .collect();
                // A target that is wholly deleted names nothing any more.
                Reply::Pruned {
                    deleted,
                    held: self.planner.held_now(target.as_deref()).unwrap_or_default(),
                }
            }
            Awaited::Revision { stack, number } => {
                return self.reply_once_saved(
                    |engine| engine.planner.rollback_result(&stack, number),
                    waiter.reply,
                );
            }
        };
        let _ = waiter.reply.send(answer);
        None
    }

    fn sync(&mut self) -> u64 {
        self.link.poke();
        self.planner.retry_everything();
        self.resync()
    }

    fn why_no_writes(&self) -> String {
        match (self.link.role(), &self.link.apiserver.message) {
            (Some(Role::Standby), _) => {
                "this node is a standby; run the command on the leader".into()
            }
            (_, Some(why)) => format!("the apiserver is not reachable: {why}"),
            _ => "the cluster cannot be written yet; see `trueup status`".into(),
        }
    }

    /// A pause or rollback that was confirmed must survive a power cut.
    fn reply_once_saved(
        &mut self,
        change: impl FnOnce(&mut Self) -> Result<String, String>,
        reply: Sender<Reply>,
    ) -> Option<Waiter> {
        let result = change(self);
        self.carry_out_effects();
        let flushed = self.store.as_ref()?.flush();
        self.tasks.spawn(async move {
            let caveat = if flushed.await {
                ""
            } else {
                ", but that cannot be saved and will not survive a restart"
            };
            let _ = reply.send(result.map_or_else(Reply::Refused, |done| {
                Reply::Done(format!("{done}{caveat}"))
            }));
            Done::Nothing
        });
        None
    }

    fn reply_with_history(&mut self, stack: StackName, reply: Sender<Reply>) -> Option<Waiter> {
        let enforced = self.planner.enforced_revision(&stack);
        let rejected = self
            .planner
            .rejected()
            .get(&stack)
            .cloned()
            .unwrap_or_default();
        let history = self.store.as_ref()?.history(stack);
        self.tasks.spawn(async move {
            let mut history = history.await;
            for revision in &mut history {
                revision.enforced = enforced.as_ref() == Ok(&revision.revision);
                revision.rejected = rejected.contains(&revision.revision);
            }
            let _ = reply.send(
                enforced
                    .err()
                    .filter(|_| history.is_empty())
                    .map_or(Reply::History(history), Reply::Refused),
            );
            Done::Nothing
        });
        None
    }
}

fn subject(stack: Option<&StackName>) -> String {
    stack.map_or("all stacks are".into(), |name| format!("stack {name} is"))
}
