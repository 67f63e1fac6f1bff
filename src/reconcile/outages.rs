//! Which services count as down. A short restart does not count, and a crash loop counts without a break.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::diagnostic::Diagnostic;
use crate::status::{Notice, Posted, ServiceState, ServiceStatus, Timestamp};

/// How long a service that was ready may be away.
const GRACE: Duration = Duration::from_secs(8);
/// Failures with less than this between them are one outage.
const STEADY: Duration = Duration::from_secs(10);
/// Stands for the node's process, whose services are known only while it reports.
const NODE: &str = "trueup-node";

pub struct Outages {
    now: Instant,
    /// Only those that have been ready.
    services: BTreeMap<String, Uptime>,
    any_never_ready: bool,
    is_node_absent: bool,
    has_notice: bool,
}

#[derive(Default)]
struct Uptime {
    ready_since: Option<Instant>,
    /// When the latest outage began.
    began: Option<(Instant, Timestamp)>,
    /// It failed again after the grace of that outage.
    has_relapsed: bool,
}

impl Uptime {
    fn observe(&mut self, is_ready: bool, now: Instant) {
        if is_ready {
            self.ready_since.get_or_insert(now);
            return;
        }
        let Some(ready_since) = self.ready_since.take() else {
            return;
        };
        match self.began {
            Some((began, _)) if now < ready_since + STEADY => {
                self.has_relapsed = now >= began + GRACE;
            }
            _ => (self.began, self.has_relapsed) = (Some((now, Timestamp::now())), false),
        }
    }

    /// When it starts to count as down, or if it is ready, stops.
    fn turns_at(&self) -> Option<Instant> {
        match self.ready_since {
            Some(since) => self.has_relapsed.then_some(since + STEADY),
            None => Some(self.began?.0 + GRACE),
        }
    }

    fn is_down(&self, now: Instant) -> bool {
        self.turns_at()
            .is_some_and(|turn| (now < turn) == self.ready_since.is_some())
    }
}

impl Outages {
    pub fn new(now: Instant) -> Self {
        Self {
            now,
            services: BTreeMap::new(),
            any_never_ready: false,
            is_node_absent: false,
            has_notice: false,
        }
    }

    pub fn set_time(&mut self, now: Instant) {
        self.now = now;
    }

    pub fn observe(&mut self, posted: &Posted, has_node: bool) {
        let mut notices = posted.notices.values().chain(&posted.node.notices);
        self.has_notice = notices.any(|notice| notice.outage);
        self.is_node_absent = has_node && posted.node.services.is_empty();
        let listed = posted.services.iter().chain(&posted.node.services);
        let mut states: BTreeMap<_, _> = listed
            .map(|it| (it.name.as_str(), it.state == ServiceState::Ready))
            .collect();
        states.extend(has_node.then_some((NODE, !self.is_node_absent)));
        // The node's services are down with it. Otherwise one that is not listed was turned off.
        self.services
            .retain(|name, _| self.is_node_absent || states.contains_key(name.as_str()));
        for (name, _) in states.iter().filter(|(_, is_ready)| **is_ready) {
            self.services.entry((*name).into()).or_default();
        }
        for (name, uptime) in &mut self.services {
            uptime.observe(states.get(name.as_str()) == Some(&true), self.now);
        }
        self.any_never_ready = states.keys().any(|it| !self.services.contains_key(*it));
    }

    pub fn any(&self) -> bool {
        let mut services = self.services.values();
        self.has_notice || self.any_never_ready || services.any(|it| it.is_down(self.now))
    }

    pub fn next_timer(&self) -> Option<Instant> {
        let turns = self.services.values().filter_map(Uptime::turns_at);
        turns.filter(|turn| *turn > self.now).min()
    }

    /// The status's row for a node that does not report.
    pub fn absent_node(&self) -> Option<ServiceStatus> {
        self.is_node_absent.then(|| ServiceStatus {
            name: NODE.into(),
            ..ServiceStatus::default()
        })
    }

    /// One for each service that counts as down although it is ready at this moment.
    pub fn crash_loops(&self) -> impl Iterator<Item = Notice> {
        self.services.iter().filter_map(|(name, uptime)| {
            let is_looping = uptime.ready_since.is_some() && uptime.is_down(self.now);
            let diagnostic = Diagnostic::new(format!("{name} keeps restarting"))
                .with_remedy("see `journalctl -u trueup -u trueup-node`");
            Some(Notice {
                since: uptime.began.filter(|_| is_looping)?.1,
                ..Notice::outage(diagnostic)
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Plays one letter a second: DNS is `r`eady or `f`ailing, or the node is `a`bsent. `x` in the result is an outage.
    fn play(story: &str) -> String {
        let start = Instant::now();
        let mut outages = Outages::new(start);
        let second = |(second, letter)| {
            let state = match letter {
                'r' => ServiceState::Ready,
                _ => ServiceState::Restarting,
            };
            let mut posted = Posted::default();
            posted
                .node
                .services
                .extend((letter != 'a').then(|| ServiceStatus {
                    name: "coredns".into(),
                    state,
                    ..ServiceStatus::default()
                }));
            outages.set_time(start + Duration::from_secs(second as u64));
            outages.observe(&posted, true);
            if outages.any() { 'x' } else { '.' }
        };
        story.chars().enumerate().map(second).collect()
    }

    #[test]
    fn only_an_outage_that_lasts_or_keeps_coming_back_counts() {
        for (case, story, expected) in [
            ("a boot", "aaffrr", "xxxx.."),
            ("a short restart", "rfffffffrr", ".........."),
            ("the node's restart", "raaaffrr", "........"),
            ("a long one", "rffffffffffrr", ".........xx.."),
            ("a dead node", "raaaaaaaaaffr", ".........xxx."),
            (
                "a crash loop",
                "rfrrfrrfrrfrrfrrrrrrrrrrrr",
                "..........xxxxxxxxxxxxxx..",
            ),
            (
                "two restarts, far apart",
                "rfrrrrrrrrrrrffr",
                "................",
            ),
        ] {
            assert_eq!(play(story), expected, "{case}");
        }
    }
}
