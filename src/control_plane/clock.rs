//! Waiting for a date, on a clock that may be set at any time.

use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use crate::status::Timestamp;

/// Resolves when the wall clock passes `date`, by running or by a jump. It never wakes before.
pub async fn reaches(date: Timestamp) {
    let alarm = async {
        let timer = timerfd_create(
            TimerfdClockId::Realtime,
            TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK,
        )?;
        let it_value = Timespec {
            tv_sec: date.0.try_into().unwrap_or(i64::MAX),
            tv_nsec: 0,
        };
        timerfd_settime(
            &timer,
            TimerfdTimerFlags::ABSTIME,
            &Itimerspec {
                it_value,
                it_interval: Timespec::default(),
            },
        )?;
        // SAFETY: the descriptor is owned, so it stays open and the same while it is registered.
        #[expect(unsafe_code)]
        let timer = unsafe { AsyncFd::register_with_interest(timer, Interest::READABLE) }?;
        timer.readable().await.map(drop)
    };
    if let Err(error) = alarm.await {
        tracing::debug!("cannot set a timer for {date}: {error}");
    }
    while Timestamp::now() < date {
        tokio::time::sleep(std::time::Duration::from_secs(3600)).await;
    }
}
