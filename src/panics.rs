//! Keeps a bug in one part from ending the process, and with it etcd and the apiserver.
//!
//! A panic unwinds to the owner of its task or thread, which starts that part afresh. A thread or task that
//! the loop depends on passes its panic on to the loop, so that the loop never goes on half dead.

use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use futures::FutureExt;

/// The error for a panic. It leaves out the panic's message, which can quote a Secret: slicing a string wrongly prints
/// the string.
#[derive(Debug, thiserror::Error)]
#[error("an internal error (panic); the log names its place")]
pub struct Panicked;

/// Has panics print their place, and their message only if it is a constant. `RUST_BACKTRACE` prints all.
pub fn hide_messages() {
    if std::env::var_os("RUST_BACKTRACE").is_some_and(|value| value != "0") {
        return;
    }
    std::panic::set_hook(Box::new(|panic| {
        let place = panic
            .location()
            .map(ToString::to_string)
            .unwrap_or_default();
        let message = panic
            .payload()
            .downcast_ref::<&str>()
            .unwrap_or(&"set RUST_BACKTRACE=1 to see more");
        // Not through `tracing`, whose lock this thread may hold.
        let _ = writeln!(std::io::stderr(), "trueup panicked at {place}: {message}");
    }));
}

pub fn catch<T>(work: impl FnOnce() -> T) -> Result<T, Panicked> {
    catch_unwind(AssertUnwindSafe(work)).map_err(|_| Panicked)
}

pub async fn catch_async<T>(work: impl Future<Output = T>) -> Result<T, Panicked> {
    AssertUnwindSafe(work)
        .catch_unwind()
        .await
        .map_err(|_| Panicked)
}

/// Unwinds the caller, because something that it depends on has panicked.
pub fn pass_on() -> ! {
    resume_unwind(Box::new(Panicked))
}

/// Runs `work` off the runtime's thread. Its panic becomes the caller's; cancelling does not stop it.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await {
        Ok(result) => result,
        Err(error) if error.is_panic() => pass_on(),
        // The runtime is shutting down, and is about to drop the caller.
        Err(_) => std::future::pending().await,
    }
}

/// A failure for tests to inject. Panics once if the folder `TRUEUP_TEST_PANICS` holds a file called `name`, and every
/// time if it holds such a folder.
#[cfg(debug_assertions)]
#[track_caller]
pub fn fail_point(name: &str) {
    let Some(folder) = std::env::var_os("TRUEUP_TEST_PANICS") else {
        return;
    };
    let trigger = std::path::Path::new(&folder).join(name);
    let triggered = std::fs::remove_file(&trigger).is_ok() || trigger.is_dir();
    assert!(!triggered, "a test asked for a panic in {name}");
}

#[cfg(not(debug_assertions))]
pub fn fail_point(_: &str) {}

#[cfg(not(panic = "unwind"))]
compile_error!("trueup recovers from panics, so it must be built with panic = \"unwind\"");

#[cfg(test)]
mod tests {
    /// Cargo ignores a profile's `panic` when it builds tests, so no other test would notice.
    #[test]
    fn the_release_profile_unwinds_and_has_no_fail_points() {
        let (_, rest) = include_str!("../Cargo.toml")
            .split_once("\n[profile.release]\n")
            .unwrap();
        let profile: Vec<_> = rest
            .lines()
            .take_while(|line| !line.starts_with('['))
            .collect();
        assert!(profile.contains(&"panic = \"unwind\""), "{profile:?}");
        assert!(
            !profile
                .iter()
                .any(|line| line.starts_with("debug-assertions")),
            "{profile:?}"
        );
    }
}
