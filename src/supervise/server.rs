//! A server is an upstream program that runs as a service's child: described by a [`ServerSpec`], and kept by
//! [`run_server`].

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, anyhow};
use futures::future::BoxFuture;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::child::{Child, LineHandler, StartError};
use super::command::slacken_timers;
use super::service::{Exit, Ready};
use super::transcript::{LogRules, Transcript};
use crate::disk::create_private_dir;
use crate::panics::blocking;

const PROBE_INTERVAL: Duration = Duration::from_millis(50);

/// A check that succeeds once the server is ready. It is asked again after each failure.
pub struct Probe(Box<dyn Fn() -> BoxFuture<'static, anyhow::Result<()>> + Send + Sync>);

impl Probe {
    pub fn new<F>(ask: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = anyhow::Result<()>> + Send + 'static,
    {
        Self(Box::new(move || Box::pin(ask())))
    }

    /// A probe for a server with no port to ask: it is ready once it has run for this long.
    pub fn survives(span: Duration) -> Self {
        Self::new(move || async move {
            sleep(span).await;
            Ok(())
        })
    }

    /// Gives the last error if there is no success within `limit`.
    async fn repeat(&self, limit: Duration) -> anyhow::Result<()> {
        let mut last = anyhow!("no answer");
        let asking = async {
            while let Err(error) = (self.0)().await {
                last = error;
                sleep(PROBE_INTERVAL).await;
            }
        };
        let answered = timeout(limit, asking).await;
        answered.map_err(|_| last)
    }
}

/// All that differs between one server's process and another's.
pub struct ServerSpec {
    /// The name under which the server's lines are logged.
    pub name: &'static str,
    /// Program, arguments and environment, built on [`command`](super::command::command).
    pub command: Command,
    /// The server's working directory, which is created if need be.
    pub folder: PathBuf,
    pub probe: Probe,
    pub log_rules: LogRules,
    pub on_line: Option<LineHandler>,
    /// `GOGC`, unless the daemon's environment sets it: Go collects when the heap has grown by this
    /// percentage. `None` leaves Go's own 100.
    pub go_gc_percent: Option<u32>,
    /// Whether to give up speed for fewer wake-ups, by timer slack and by `GOMAXPROCS=1`, unless the daemon's
    /// environment sets that.
    pub timer_slack: bool,
    pub start_limit: Duration,
    /// The time from SIGTERM to SIGKILL. The manager drops the whole service after 15 s.
    pub stop_limit: Duration,
}

impl ServerSpec {
    pub fn new(name: &'static str, command: Command, folder: PathBuf, probe: Probe) -> Self {
        Self {
            name,
            command,
            folder,
            probe,
            log_rules: LogRules::NONE,
            on_line: None,
            go_gc_percent: None,
            timer_slack: false,
            start_limit: Duration::from_secs(300),
            stop_limit: Duration::from_secs(10),
        }
    }

    /// Spawns the server, and waits until its probe succeeds. A failure or a cancellation leaves no process.
    ///
    /// Await it on the runtime's own thread: the child dies with the thread that spawns it.
    pub async fn start(self) -> Result<Child, StartError> {
        let mut command = self.command;
        command.current_dir(&self.folder);
        if let Some(percent) = self.go_gc_percent {
            set_unless_inherited(&mut command, "GOGC", percent);
        }
        if self.timer_slack {
            slacken_timers(&mut command);
            // With more, Go's threads wait for each other in short sleeps, which the slack would stretch.
            set_unless_inherited(&mut command, "GOMAXPROCS", 1);
        }
        let folder = self.folder;
        let create = move || {
            create_private_dir(&folder)
                .with_context(|| format!("cannot create {}", folder.display()))
        };
        blocking(create).await.map_err(StartError::Spawn)?;

        let transcript = Transcript::new(self.name, self.log_rules);
        let mut child = Child::spawn(command, transcript, self.on_line, self.stop_limit)
            .map_err(StartError::Spawn)?;
        let probed = child.alongside(self.probe.repeat(self.start_limit)).await?;
        if let Err(error) = probed {
            return Err(StartError::NotReady {
                limit: self.start_limit,
                probe: format!("{error:#}"),
                cause: child.cause(),
            });
        }
        child.show_errors();
        Ok(child)
    }
}

fn set_unless_inherited(command: &mut Command, variable: &str, value: u32) {
    if std::env::var_os(variable).is_none() {
        command.env(variable, value.to_string());
    }
}

/// A server that is ready, and what its service does while it runs.
pub struct Serving<'a> {
    child: Child,
    outdated: BoxFuture<'a, &'static str>,
    before_stop: Option<BoxFuture<'a, ()>>,
}

impl<'a> Serving<'a> {
    /// Runs the server until it is outdated. `outdated` runs beside the server, and resolves to a reason for restarting
    /// it.
    pub fn until(child: Child, outdated: impl Future<Output = &'static str> + Send + 'a) -> Self {
        Self {
            child,
            outdated: Box::pin(outdated),
            before_stop: None,
        }
    }

    /// Adds work before a stop. `work` runs before each orderly stop, while the server still answers. It needs a time
    /// limit of its own.
    pub fn before_stop(mut self, work: impl Future<Output = ()> + Send + 'a) -> Self {
        self.before_stop = Some(Box::pin(work));
        self
    }
}

/// One attempt of a service that runs a server.
///
/// # Flow
///
/// `start` finds the program, writes its files, and calls [`ServerSpec::start`], more than once if it has
/// fallbacks. When it succeeds the service is ready, and stays so until one of these:
///
/// - `stop` is cancelled: the server is stopped, and the result is `Ok`.
/// - It is outdated: it is stopped, and [`Exit::Restart`] has it started again at once.
/// - It ends by itself: the result is a [`StartError`], and the manager starts it again with backoff.
///
/// # Cancellation
///
/// A stop during `start` drops that future, which kills a child that is not yet ready.
pub async fn run_server<'a>(
    ready: &Ready,
    stop: &CancellationToken,
    start: impl Future<Output = anyhow::Result<Serving<'a>>>,
) -> anyhow::Result<()> {
    let Some(started) = stop.run_until_cancelled(start).await else {
        return Ok(());
    };
    let Serving {
        mut child,
        outdated,
        before_stop,
    } = started?;
    ready.signal();
    let restart_reason = child.alongside(stop.run_until_cancelled(outdated)).await?;
    if let Some(work) = before_stop {
        work.await;
    }
    child.stop().await;
    match restart_reason {
        Some(reason) => Err(Exit::Restart(reason.into()).into()),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use anyhow::{bail, ensure};

    use super::super::command::command;
    use super::*;

    fn shell(script: &str, folder: &Path, probe: Probe) -> ServerSpec {
        let mut shell = command("sh");
        shell.args(["-c", script]);
        ServerSpec::new("shell", shell, folder.into(), probe)
    }

    fn never() -> Probe {
        Probe::new(|| async { bail!("refused") })
    }

    #[tokio::test]
    async fn each_way_not_to_start_has_its_own_error() {
        let folder = tempfile::tempdir().unwrap();
        let start = |script| shell(script, folder.path(), never()).start();
        assert!(matches!(
            start("echo 'Error: bad flag'; echo usage; exit 3").await,
            Err(StartError::Exited { code: 3, cause }) if cause == "Error: bad flag"
        ));
        assert!(matches!(
            start("kill -9 $$").await,
            Err(StartError::Signalled(9))
        ));
        let missing = ServerSpec::new("none", command("/dev/null"), folder.path().into(), never());
        assert!(matches!(missing.start().await, Err(StartError::Spawn(_))));
        let slow = ServerSpec {
            start_limit: Duration::from_millis(100),
            ..shell("exec sleep 1000", folder.path(), never())
        };
        assert!(matches!(
            slow.start().await,
            Err(StartError::NotReady { probe, .. }) if probe == "refused"
        ));
    }

    #[tokio::test]
    async fn a_server_runs_in_its_folder_and_is_stopped_with_sigterm() {
        let root = tempfile::tempdir().unwrap();
        let folder = root.path().join("new");
        let up = folder.join("up");
        let probe = Probe::new(move || {
            let is_up = up.exists();
            async move {
                ensure!(is_up);
                Ok(())
            }
        });
        let script = "trap ': >down; exit' TERM; : >up; while :; do sleep 0.05; done";
        let child = shell(script, &folder, probe).start().await.unwrap();
        assert!(!folder.join("down").exists());
        child.stop().await;
        assert!(folder.join("down").exists());
    }
}
