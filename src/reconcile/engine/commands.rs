//! Answers commands, at once or when what they wait for has happened.

use std::fmt::Display;
use std::time::{Duration, Instant};

use tokio::sync::oneshot::Sender;
use tokio_util::sync::CancellationToken;

use super::Engine;
use crate::object::ObjectId;
use crate::plan::Input;
use crate::reconcile::inputs::ScanNumber;
use crate::reconcile::pass::PassStage;
use crate::stack::StackName;
use crate::status::{Reply, Request, Role};

/// How long a command waits for a pass that neither ends nor fails.
const PASS_LIMIT: Duration = Duration::from_secs(300);

/// The commands that have begun and wait for their answer.
#[derive(Default)]
pub struct PendingCommands(Vec<PendingCommand>);

struct PendingCommand {
    awaited: Awaited,
    deadline: Option<Instant>,
    reply: Sender<Reply>,
}

enum Awaited {
    /// The first step of `sync --fetch` and `sync --now`.
    Fetch {
        tried: CancellationToken,
        skips_windows: bool,
    },
    /// The second of `sync --now`: what was fetched must be read before it can be let in.
    Reading {
        scan: ScanNumber,
    },
    Pass {
        scan: ScanNumber,
    },
    Convergence {
        scan: ScanNumber,
        healthy: bool,
        running: bool,
    },
    Deletions {
        target: Option<String>,
        approved: Vec<ObjectId>,
        takeovers: Vec<String>,
    },
    Rollback {
        stack: StackName,
        number: u32,
    },
}

/// How a command goes on.
enum Response {
    Now(Reply),
    /// This sentence, once the store has written: a confirmed pause or rollback must survive a power cut.
    OnceSaved(String),
    /// What the store has of this stack.
    History(StackName),
    When {
        awaited: Awaited,
        limit: Duration,
    },
}

impl PendingCommands {
    pub fn begin(&mut self, engine: &mut Engine, request: Request, reply: Sender<Reply>) {
        engine.planner.settle();
        let response = execute(engine, request);
        self.respond(engine, response, reply);
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.0.iter().filter_map(|command| command.deadline).min()
    }

    /// Answers those whose wait is over, and forgets those whose caller has gone.
    pub fn answer_finished(&mut self, engine: &mut Engine) {
        for command in std::mem::take(&mut self.0) {
            let is_late = command
                .deadline
                .is_some_and(|deadline| deadline <= Instant::now());
            if is_late || command.awaited.has_happened(engine) {
                let response = command.awaited.conclude(engine);
                self.respond(engine, response, command.reply);
            } else if !command.reply.is_closed() {
                self.0.push(command);
            }
        }
    }

    fn respond(&mut self, engine: &mut Engine, response: Response, reply: Sender<Reply>) {
        match response {
            Response::Now(answer) => {
                let _ = reply.send(answer);
            }
            Response::OnceSaved(done) => reply_once_saved(engine, done, reply),
            Response::History(stack) => reply_with_history(engine, stack, reply),
            Response::When { awaited, limit } => {
                let deadline = Instant::now().checked_add(limit);
                self.0.push(PendingCommand {
                    awaited,
                    deadline,
                    reply,
                });
            }
        }
    }
}

fn execute(engine: &mut Engine, request: Request) -> Response {
    let planner = &mut engine.planner;
    match request {
        Request::Ping => Response::Now(Reply::Done("alive".into())),
        Request::Status => status(engine),
        Request::Objects { target } => match planner.object_statuses(&target) {
            Ok(objects) => Response::Now(Reply::Objects(engine.with_policies(objects))),
            Err(error) => refuse(error),
        },
        Request::Sync => within_pass_limit(Awaited::Pass { scan: sync(engine) }),
        Request::Fetch | Request::SyncNow => within_pass_limit(Awaited::Fetch {
            tried: engine.fetch_now(),
            skips_windows: matches!(request, Request::SyncNow),
        }),
        Request::Wait {
            timeout,
            healthy,
            running,
        } => {
            let awaited = Awaited::Convergence {
                scan: sync(engine),
                healthy,
                running,
            };
            Response::When {
                awaited,
                limit: timeout,
            }
        }
        // The commands below name stacks.
        _ if !planner.has_read_files() => {
            refuse("the daemon is still reading its files; try again")
        }
        Request::Render { stack } => render_again(engine, &stack),
        Request::Pause {
            stack,
            duration,
            reason,
        } => {
            let mut done = format!("{} paused", subject(stack.as_ref()));
            if let Some(duration) = duration {
                done += &format!(" for {}", humantime::format_duration(duration));
            }
            match planner.pause(stack, duration, reason) {
                Ok(()) => Response::OnceSaved(done),
                Err(error) => refuse(error),
            }
        }
        Request::Resume { stack } => {
            let (subject, is_for_all) = (subject(stack.as_ref()), stack.is_none());
            match planner.resume(stack) {
                Ok(true) => Response::OnceSaved(format!("{subject} resumed")),
                Ok(false) if is_for_all => Response::OnceSaved("nothing is paused".into()),
                Ok(false) => Response::OnceSaved(format!("{subject} not paused")),
                Err(error) => refuse(error),
            }
        }
        Request::Prune {
            target,
            confirm: false,
        } => match planner.held_now(target.as_deref()) {
            Ok(held) => Response::Now(Reply::Pruned {
                deleted: Vec::new(),
                released: Vec::new(),
                held,
            }),
            Err(error) => refuse(error),
        },
        Request::Prune {
            target,
            confirm: true,
        } => approve(engine, target),
        Request::History { stack } => Response::History(stack),
        Request::Rollback { stack, revision } => match planner.start_rollback(&stack, revision) {
            Ok(number) => within_pass_limit(Awaited::Rollback { stack, number }),
            Err(error) => refuse(error),
        },
    }
}

impl Awaited {
    fn has_happened(&self, engine: &Engine) -> bool {
        let planner = &engine.planner;
        // An apiserver that has gone ends every wait, except the one whose caller chose a time limit.
        let is_lost = engine.link.reach().is_lost();
        match self {
            Self::Fetch { tried, .. } => tried.is_cancelled(),
            Self::Reading { scan } => engine.has_scanned(*scan),
            Self::Pass { scan } => {
                engine.has_scanned(*scan) && (is_lost || engine.is_past(PassStage::Delete))
            }
            Self::Convergence {
                scan,
                healthy,
                running,
            } => {
                let summary = engine.summary();
                let is_reached = if *healthy {
                    summary.healthy
                } else if *running {
                    summary.running
                } else {
                    summary.converged
                };
                engine.has_scanned(*scan) && summary.tried && is_reached
            }
            Self::Deletions { approved, .. } => {
                let is_deleting =
                    planner.is_deleting() || approved.iter().any(|id| planner.awaits_deletion(id));
                is_lost || !is_deleting
            }
            Self::Rollback { stack, .. } => {
                !planner.is_loading(stack) && (is_lost || engine.is_past(PassStage::Apply))
            }
        }
    }

    fn conclude(self, engine: &mut Engine) -> Response {
        let planner = &mut engine.planner;
        match self {
            Self::Fetch {
                skips_windows: false,
                ..
            } => within_pass_limit(Awaited::Pass { scan: sync(engine) }),
            Self::Fetch { .. } => within_pass_limit(Awaited::Reading {
                scan: engine.rescan(),
            }),
            Self::Reading { .. } => {
                planner.take(Input::SkipWindows);
                engine.board.edit(|posted| posted.windows_skipped += 1);
                within_pass_limit(Awaited::Pass { scan: sync(engine) })
            }
            Self::Pass { .. } | Self::Convergence { .. } => status(engine),
            Self::Deletions {
                target,
                approved,
                takeovers,
            } => {
                let pruned = approved.iter().filter(|id| planner.is_pruned(id));
                let deleted = pruned.map(ObjectId::to_string).collect();
                // A target that is wholly deleted names nothing any more.
                let held = planner.held_now(target.as_deref()).unwrap_or_default();
                Response::Now(Reply::Pruned {
                    deleted,
                    released: takeovers,
                    held,
                })
            }
            Self::Rollback { stack, number } => match planner.rollback_result(&stack, number) {
                Ok(done) => Response::OnceSaved(done),
                Err(error) => refuse(error),
            },
        }
    }
}

fn refuse(why: impl Display) -> Response {
    Response::Now(Reply::Refused(why.to_string()))
}

fn within_pass_limit(awaited: Awaited) -> Response {
    Response::When {
        awaited,
        limit: PASS_LIMIT,
    }
}

fn status(engine: &mut Engine) -> Response {
    Response::Now(Reply::Status(Box::new(engine.status())))
}

fn sync(engine: &mut Engine) -> ScanNumber {
    engine.link.hurry();
    engine.planner.take(Input::Retry);
    engine.images.retry();
    engine.rescan()
}

fn render_again(engine: &mut Engine, stack: &StackName) -> Response {
    if !engine.planner.may_write_now() {
        return refuse(why_no_writes(engine));
    }
    if let Err(error) = engine.planner.render_again(stack) {
        return refuse(error);
    }
    // The order goes ahead of the scan, whose end then shows the stack as being rendered.
    engine.carry_out_effects();
    within_pass_limit(Awaited::Pass { scan: sync(engine) })
}

fn approve(engine: &mut Engine, target: Option<String>) -> Response {
    if !engine.planner.may_write_now() {
        return refuse(why_no_writes(engine));
    }
    match engine.planner.approve(target.as_deref()) {
        Ok((approved, takeovers)) => within_pass_limit(Awaited::Deletions {
            target,
            approved,
            takeovers,
        }),
        Err(error) => refuse(error),
    }
}

fn why_no_writes(engine: &Engine) -> String {
    if engine.link.role() == Some(Role::Standby) {
        return "this node is a standby; run the command on the leader".into();
    }
    match engine.link.reach().status().message {
        Some(why) => format!("the apiserver is not reachable: {why}"),
        None => "the cluster cannot be written yet; see `trueup status`".into(),
    }
}

fn reply_once_saved(engine: &mut Engine, mut done: String, reply: Sender<Reply>) {
    engine.carry_out_effects();
    let Some(store) = engine.store() else { return };
    let flushed = store.flush();
    engine.spawn(async move {
        if !flushed.await {
            done += ", but that cannot be saved and will not survive a restart";
        }
        let _ = reply.send(Reply::Done(done));
    });
}

fn reply_with_history(engine: &mut Engine, stack: StackName, reply: Sender<Reply>) {
    let Some(store) = engine.store() else { return };
    let enforced = engine.planner.enforced_revision(&stack);
    let rejected = engine
        .planner
        .rejected()
        .get(&stack)
        .cloned()
        .unwrap_or_default();
    // `history --diff` goes on to read the revisions from the disk.
    let flushed = store.flush();
    let history = store.history(stack);
    engine.spawn(async move {
        flushed.await;
        let mut history = history.await;
        for revision in &mut history {
            revision.enforced = enforced.as_ref().ok() == Some(&revision.revision);
            revision.rejected = rejected.contains(&revision.revision);
        }
        // A stack whose files are gone can still have a history.
        let answer = match enforced {
            Err(error) if history.is_empty() => Reply::Refused(error.to_string()),
            _ => Reply::History(history),
        };
        let _ = reply.send(answer);
    });
}

fn subject(stack: Option<&StackName>) -> String {
    stack.map_or("all stacks are".into(), |name| format!("stack {name} is"))
}
