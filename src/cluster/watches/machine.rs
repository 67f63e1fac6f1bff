//! The machine that we run on, and its present boot.

use std::fs::read_to_string;
use std::time::{Duration, UNIX_EPOCH};

use rustix::time::{ClockId, clock_gettime};

use crate::status::Timestamp;

/// `/proc` counts in these, whatever the kernel's own tick is.
const TICK: Duration = Duration::from_millis(10);

/// What cannot be read is empty.
pub struct Machine {
    pub machine_id: String,
    pub boot_id: String,
    /// How long after the kernel process 1 started. A system container boots under a running kernel, and
    /// keeps its boot id.
    init_delay: Duration,
}

impl Machine {
    pub async fn read() -> Self {
        crate::panics::blocking(|| {
            let line = |path| read_to_string(path).unwrap_or_default().trim().to_owned();
            Self {
                machine_id: line("/etc/machine-id"),
                boot_id: line("/proc/sys/kernel/random/boot_id"),
                init_delay: start_time(&line("/proc/1/stat")).unwrap_or_default(),
            }
        })
        .await
    }

    /// Whether `time` was before the boot, by the wall clock as it stands now.
    pub fn was_before_boot(&self, time: Timestamp) -> bool {
        let uptime = Duration::try_from(clock_gettime(ClockId::Boottime)).unwrap_or_default();
        let since_boot = uptime.saturating_sub(self.init_delay);
        let now = UNIX_EPOCH.elapsed().unwrap_or_default();
        time < Timestamp(now.saturating_sub(since_boot).as_secs())
    }
}

/// Field 22 of `/proc/PID/stat`. Field 2, the name in brackets, can hold spaces.
fn start_time(stat: &str) -> Option<Duration> {
    let (_, from_third) = stat.rsplit_once(") ")?;
    let ticks: u64 = from_third.split(' ').nth(19)?.parse().ok()?;
    Some(Duration::from_millis(
        ticks.checked_mul(TICK.as_millis() as u64)?,
    ))
}
