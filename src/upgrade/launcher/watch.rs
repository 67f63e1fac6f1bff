//! Runs a release on trial as a child, so that one which crashes or hangs is noticed by a program that does neither.

use std::env;
use std::os::unix::process::CommandExt;
use std::time::Duration;

use anyhow::bail;
use humantime::format_duration;
use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use tokio::process::Command;
use tokio::signal::unix::{self, SignalKind, signal};
use tokio::time::{Instant, sleep};

use super::{Launched, RESTART, Release};
use crate::status::TRIAL_LIMIT;
use crate::supervise::{self, SYSTEMD_VARIABLES};

/// systemd gives a start 90 seconds, and would end the launcher with it.
const SILENCE: Duration = Duration::from_secs(45);
/// One end may be the kernel's doing, for lack of memory.
const MOST_ENDS: u32 = 3;
/// The daemon's trial and then the node's fit in this.
const LONGEST_TRIAL: Duration = TRIAL_LIMIT.saturating_mul(4);

pub enum Ending {
    /// The launch file has changed.
    Restart,
    /// A signal has stopped it, and it ended with this code.
    Stopped(i32),
    Failed(String),
}

struct Signals {
    terminate: unix::Signal,
    interrupt: unix::Signal,
    hangup: unix::Signal,
}

pub fn run(release: &Release, launched: &Launched) -> Ending {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build();
    let ending = runtime
        .map_err(anyhow::Error::from)
        .and_then(|runtime| runtime.block_on(keep_running(release, launched)));
    ending.unwrap_or_else(|error| Ending::Failed(format!("{error:#}")))
}

async fn keep_running(release: &Release, launched: &Launched) -> anyhow::Result<Ending> {
    let mut signals = Signals {
        terminate: signal(SignalKind::terminate())?,
        interrupt: signal(SignalKind::interrupt())?,
        hangup: signal(SignalKind::hangup())?,
    };
    let mut ending = run_once(release, launched, &mut signals).await?;
    for _ in 1..MOST_ENDS {
        if let Ending::Failed(_) = ending {
            sleep(Duration::from_millis(500)).await;
            ending = run_once(release, launched, &mut signals).await?;
        }
    }
    Ok(ending)
}

/// An error is a failure that is not worth another try.
async fn run_once(
    release: &Release,
    launched: &Launched,
    signals: &mut Signals,
) -> anyhow::Result<Ending> {
    let mut command = launched.passed_to(supervise::command(&release.path));
    // It speaks to systemd in the launcher's place.
    for variable in SYSTEMD_VARIABLES
        .into_iter()
        .filter(|it| *it != "WATCHDOG_PID")
    {
        command.envs(env::var_os(variable).map(|value| (variable, value)));
    }
    command.process_group(0);
    let mut child = Command::from(command).spawn()?;
    let Some(pid) = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) else {
        bail!("it has no process");
    };
    let mut hung = std::pin::pin!(until_hung(launched));
    let mut is_stopping = false;
    let status = loop {
        let passed_on = tokio::select! {
            status = child.wait() => break status?,
            why = &mut hung => {
                let _ = kill_process_group(pid, Signal::KILL);
                child.wait().await?;
                return if is_stopping { Ok(Ending::Stopped(1)) } else { Err(why) };
            }
            _ = signals.terminate.recv() => Signal::TERM,
            _ = signals.interrupt.recv() => Signal::INT,
            _ = signals.hangup.recv() => Signal::HUP,
        };
        is_stopping |= passed_on != Signal::HUP;
        let _ = kill_process(pid, passed_on);
    };
    Ok(match status.code() {
        code if is_stopping => Ending::Stopped(code.filter(|it| *it != RESTART).unwrap_or(0)),
        Some(RESTART) => Ending::Restart,
        _ => Ending::Failed(format!("it ended with {status}")),
    })
}

async fn until_hung(launched: &Launched) -> anyhow::Error {
    let pulse = || launched.pulse.as_ref()?.metadata().ok()?.modified().ok();
    let (began, mut last) = (Instant::now(), (pulse(), Instant::now()));
    while began.elapsed() < LONGEST_TRIAL {
        sleep(Duration::from_secs(1)).await;
        if pulse() != last.0 {
            last = (pulse(), Instant::now());
        } else if last.1.elapsed() > SILENCE {
            return anyhow::anyhow!("it hung for {}", format_duration(SILENCE));
        }
    }
    anyhow::anyhow!("it never came to a verdict")
}
