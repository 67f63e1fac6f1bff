//! Holds what the box says of itself against what the client gets, all the time.

use std::sync::{Arc, Mutex, Weak};
use std::thread;
use std::time::{Duration, Instant};

use super::shop::{DATABASE_PORT, PAGE_PORT};
use crate::support::Neighbour;

pub const METRICS_PORT: u16 = 9464;
const LONGEST_FALSE_GREEN: Duration = Duration::from_secs(10);
const LONGEST_FALSE_RED: Duration = Duration::from_secs(60);
const PACE: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Verdicts(Mutex<Findings>);

#[derive(Default)]
struct Findings {
    /// `healthy` or `running`, while the client is refused.
    false_green: Spell,
    /// Not `running`, while the client is served.
    false_red: Spell,
    /// The box has something to run that the client cannot see fail.
    has_hidden_fault: bool,
    has_been_green: bool,
}

#[derive(Default)]
struct Spell {
    since: Option<Instant>,
    longest: Duration,
}

impl Spell {
    /// A look takes time, so a spell counts from the end of its first to the start of its last.
    fn note(&mut self, holds: bool, look_began: Instant) {
        self.since = holds.then(|| self.since.unwrap_or_else(Instant::now));
        let length = self
            .since
            .map(|since| look_began.saturating_duration_since(since));
        self.longest = self.longest.max(length.unwrap_or_default());
    }
}

impl Verdicts {
    /// It looks until it is dropped.
    pub fn start(neighbour: Arc<Neighbour>) -> Arc<Self> {
        let verdicts = Arc::<Self>::default();
        let weak: Weak<Self> = Arc::downgrade(&verdicts);
        thread::spawn(move || {
            while weak
                .upgrade()
                .is_some_and(|verdicts| verdicts.look(&neighbour))
            {
                thread::sleep(PACE);
            }
        });
        verdicts
    }

    /// A daemon that does not answer claims nothing.
    fn look(&self, neighbour: &Neighbour) -> bool {
        let began = Instant::now();
        let metrics = neighbour.get(METRICS_PORT, "/metrics").unwrap_or_default();
        let says = |sample| metrics.lines().any(|line| line == sample);
        let is_green = says("trueup_healthy 1") || says("trueup_running 1");
        let answers = |port| neighbour.get(port, "/started").is_ok();
        let is_served = answers(PAGE_PORT) && answers(DATABASE_PORT);
        let Ok(mut findings) = self.0.lock() else {
            return false;
        };
        let is_red = says("trueup_running 0") && !findings.has_hidden_fault;
        findings.has_been_green |= is_green;
        findings.false_green.note(is_green && !is_served, began);
        findings.false_red.note(is_red && is_served, began);
        true
    }

    pub fn set_hidden_fault(&self, stands: bool) {
        self.0.lock().unwrap().has_hidden_fault = stands;
    }

    pub fn has_been_green(&self) -> bool {
        self.0.lock().unwrap().has_been_green
    }

    /// Gives a line for the journal.
    #[track_caller]
    pub fn were_right(&self) -> String {
        let findings = self.0.lock().unwrap();
        let (green, red) = (findings.false_green.longest, findings.false_red.longest);
        assert!(
            green <= LONGEST_FALSE_GREEN,
            "the box was healthy or running for {green:.1?} while the client was refused"
        );
        assert!(
            red <= LONGEST_FALSE_RED,
            "the box was not running for {red:.1?} while the client was served"
        );
        format!(
            "the longest false green so far lasted {green:.1?}, and the longest false red {red:.1?}"
        )
    }
}
