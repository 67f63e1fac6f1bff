//! The time in which a revision has to turn healthy, and then to stay so.

use std::time::{Duration, Instant};

/// Whether a revision can be blamed for what happens now.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum HealthClock {
    /// There is no cluster to judge by.
    Blind,
    /// It has no fair chance: the stack is paused, we are a standby, or its nodes are not fit.
    Stopped,
    Running,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum StackHealth {
    /// It is applied, and none of its objects reports health, so there is nothing to wait for.
    Inert,
    Healthy,
    /// Some object is not applied, and none is unready.
    Unapplied,
    Unready,
}

pub enum Verdict {
    /// It has been healthy for a whole `healthTimeout`.
    Proven,
    /// It has been unhealthy for that long in all.
    TimedOut,
    /// Judge again after this long, if the time runs.
    Open(Option<Duration>),
}

#[derive(Default)]
pub struct Probation {
    /// How long it has been unhealthy in all.
    unhealthy_for: Stopwatch,
    /// How long it has been healthy without a break.
    healthy_for: Stopwatch,
    /// It has been healthy since it last had no fair chance. Containers often crash once while a node starts.
    was_healthy: bool,
    has_lapsed: bool,
    crash: Option<Box<str>>,
}

impl Probation {
    /// After it had turned healthy, it crashed or stopped being ready.
    pub fn has_lapsed(&self) -> bool {
        self.has_lapsed
    }

    /// The first one after it had turned healthy.
    pub fn crash(&self) -> Option<&str> {
        self.crash.as_deref()
    }

    /// Call it before each [`Self::judge`], and whenever that is left out.
    pub fn stop_clocks(&mut self, now: Instant) {
        self.unhealthy_for.stop(now);
        self.healthy_for.stop(now);
    }

    pub fn note_crash(&mut self, story: String, clock: HealthClock) {
        self.healthy_for = Stopwatch::default();
        if self.was_healthy && clock == HealthClock::Running {
            self.has_lapsed = true;
            self.crash.get_or_insert(story.into());
        }
    }

    pub fn judge(
        &mut self,
        health: StackHealth,
        clock: HealthClock,
        limit: Duration,
        now: Instant,
    ) -> Verdict {
        match health {
            _ if clock == HealthClock::Blind => {
                self.was_healthy = false;
                return Verdict::Open(None);
            }
            StackHealth::Inert => return Verdict::Proven,
            StackHealth::Healthy => {
                self.was_healthy = true;
                let left = self.healthy_for.run(limit, now);
                return left.map_or(Verdict::Proven, |left| Verdict::Open(Some(left)));
            }
            StackHealth::Unready => self.healthy_for = Stopwatch::default(),
            StackHealth::Unapplied => {}
        }
        if clock == HealthClock::Stopped {
            self.was_healthy = false;
            return Verdict::Open(None);
        }
        self.has_lapsed |= self.was_healthy && health == StackHealth::Unready;
        let left = self.unhealthy_for.run(limit, now);
        left.map_or(Verdict::TimedOut, |left| Verdict::Open(Some(left)))
    }
}

#[derive(Default)]
struct Stopwatch {
    elapsed: Duration,
    running_since: Option<Instant>,
}

impl Stopwatch {
    /// Starts it, and returns what is left of `limit`, if anything.
    fn run(&mut self, limit: Duration, now: Instant) -> Option<Duration> {
        self.running_since = Some(now);
        Some(limit.saturating_sub(self.elapsed)).filter(|left| !left.is_zero())
    }

    fn stop(&mut self, now: Instant) {
        if let Some(since) = self.running_since.take() {
            self.elapsed += now - since;
        }
    }
}
