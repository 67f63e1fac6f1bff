//! Waiting for conditions.

use std::fmt::Debug;
use std::thread::sleep;
use std::time::{Duration, Instant};

/// Generous, since only a failing test waits it out.
pub const PATIENCE: Duration = Duration::from_secs(90);

/// `true`, `Some` and `Ok` end a wait. The last `Err` is shown if none comes.
pub trait Outcome {
    type Value;
    fn settle(self) -> Result<Self::Value, String>;
}

impl Outcome for bool {
    type Value = ();
    fn settle(self) -> Result<(), String> {
        self.then_some(()).settle()
    }
}

impl<T> Outcome for Option<T> {
    type Value = T;
    fn settle(self) -> Result<T, String> {
        self.ok_or_else(String::new)
    }
}

impl<T, E: Debug> Outcome for Result<T, E> {
    type Value = T;
    fn settle(self) -> Result<T, String> {
        self.map_err(|last| format!("; last seen: {last:?}"))
    }
}

#[track_caller]
pub fn eventually<O: Outcome>(what: &str, probe: impl FnMut() -> O) -> O::Value {
    eventually_within(PATIENCE, what, probe)
}

#[track_caller]
pub fn eventually_within<O: Outcome>(
    limit: Duration,
    what: &str,
    mut probe: impl FnMut() -> O,
) -> O::Value {
    let start = Instant::now();
    loop {
        match probe().settle() {
            Ok(value) => return value,
            Err(last) => assert!(
                start.elapsed() < limit,
                "waited {limit:?} in vain until {what}{last}"
            ),
        }
        sleep((start.elapsed() / 8).clamp(Duration::from_millis(10), Duration::from_millis(250)));
    }
}

/// Asserts that something holds for the whole span.
#[track_caller]
pub fn throughout(span: Duration, what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    loop {
        let last = start.elapsed() >= span;
        assert!(
            holds(),
            "after {:?} it was no longer true that {what}",
            start.elapsed()
        );
        if last {
            return;
        }
        sleep(Duration::from_millis(100));
    }
}
