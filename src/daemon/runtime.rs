//! The one runtime thread, and the signals that stop it.

use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

/// What a shell reports for a process that SIGINT ended.
const INTERRUPTED: i32 = 130;

/// Why a long-running process has stopped its services.
#[derive(Clone, Copy, PartialEq, Eq)]
#[must_use]
pub enum Ending {
    Stop,
    /// It is to run again, with other programs.
    Restart,
}

impl Ending {
    pub(super) fn of(wants_restart: bool, signalled: &CancellationToken) -> Self {
        if wants_restart && !signalled.is_cancelled() {
            Self::Restart
        } else {
            Self::Stop
        }
    }
}

/// Runs the asynchronous part of a command, and does not wait for blocking work that it left behind.
pub fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let result = runtime.block_on(work);
    runtime.shutdown_background();
    result
}

/// A token that SIGTERM or SIGINT cancels. A SIGINT after that ends the process at once.
pub fn stop_on_signal() -> std::io::Result<CancellationToken> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let stop = CancellationToken::new();
    let signalled = stop.clone();
    tokio::spawn(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        signalled.cancel();
        interrupt.recv().await;
        std::process::exit(INTERRUPTED);
    });
    Ok(stop)
}
