//! Waiting for a certificate's renewal, on a clock that may be set at any time.

use std::io;
use std::time::Duration;

use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use crate::status::Timestamp;

/// How often the clock is looked at where there is no timer.
const POLL_INTERVAL: Duration = Duration::from_secs(3600);

/// When the first of some certificates has to be issued again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Renewal(Timestamp);

impl Renewal {
    pub(super) const NEVER: Self = Self(Timestamp(u64::MAX));

    pub(super) fn at(date: Timestamp) -> Self {
        Self(date)
    }

    /// Resolves when the wall clock passes the date, by running or by a jump, and never before.
    pub async fn due(self) {
        let Self(date) = self;
        if let Err(error) = wall_clock_timer(date).await {
            tracing::debug!("cannot set a timer for {date}: {error}");
        }
        while Timestamp::now() < date {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }
}

/// Waits until a date. Unlike tokio's timers, an absolute timerfd follows the clock when NTP sets it.
async fn wall_clock_timer(date: Timestamp) -> io::Result<()> {
    let flags = TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK;
    let timer = timerfd_create(TimerfdClockId::Realtime, flags)?;
    let once = Itimerspec {
        it_value: Timespec {
            tv_sec: date.0.try_into().unwrap_or(i64::MAX),
            tv_nsec: 0,
        },
        it_interval: Timespec::default(),
    };
    timerfd_settime(&timer, TimerfdTimerFlags::ABSTIME, &once)?;
    // SAFETY: the descriptor is owned, so it stays open and the same while it is registered.
    #[expect(unsafe_code)]
    let timer = unsafe { AsyncFd::register_with_interest(timer, Interest::READABLE) }?;
    let _expired = timer.readable().await?;
    Ok(())
}
