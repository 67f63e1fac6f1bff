//! The cluster's nodes, and how far the status of each can be believed.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::{Listing, Unlisted};
use crate::plan::agenda::{Agenda, Subject};
use crate::status::Timestamp;

/// A kubelet that has been Ready for this long has reported on all its pods. After that their times are not
/// looked at, since a clock that was set since the boot makes them wrong for good.
const SETTLING: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeReport {
    pub name: String,
    /// Why it is not Ready. A Node that no kubelet has ever written to counts as Ready.
    pub unready: Option<String>,
    /// Why it takes no new pods although it is Ready, such as "is short of disk".
    pub hindrance: Option<&'static str>,
    pub has_kubelet: bool,
    pub heartbeat: Option<Timestamp>,
    pub locality: Locality,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Locality {
    #[default]
    Elsewhere,
    Here,
    /// It is this machine, and its status is from an earlier boot.
    HereBeforeBoot,
}

pub struct Node {
    report: NodeReport,
    trust: Trust,
    /// When its problem began, as far as we saw.
    since: Timestamp,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Trust {
    Stale,
    /// Its kubelet is back, and may not have got to every pod yet.
    Settling {
        until: Instant,
        was_stale: bool,
    },
    Settled,
}

#[derive(Default)]
pub struct Nodes {
    listing: Listing,
    nodes: BTreeMap<String, Node>,
}

impl Node {
    pub fn name(&self) -> &str {
        &self.report.name
    }

    pub fn since(&self) -> Timestamp {
        self.since
    }

    pub fn has_kubelet(&self) -> bool {
        self.report.has_kubelet
    }

    pub fn is_stale(&self) -> bool {
        self.trust == Trust::Stale
    }

    pub fn is_ready(&self) -> bool {
        !self.is_stale() && self.report.unready.is_none()
    }

    /// A new pod would get a fair chance on it.
    pub fn is_fit(&self) -> bool {
        self.is_ready() && self.report.hindrance.is_none()
    }

    /// Why it is not fit, to follow its name.
    pub fn problem(&self) -> Option<String> {
        if let Some(why) = &self.report.unready {
            return Some(format!("is not Ready: {why}"));
        }
        if self.is_stale() {
            return Some("has not reported since this machine started".into());
        }
        self.report.hindrance.map(Into::into)
    }

    /// Whether a pod's status that has not changed since we first saw it may be stale.
    pub fn doubts(&self, started_before_boot: bool, now: Instant) -> bool {
        match self.trust {
            Trust::Stale => true,
            // With no hardware clock, times from the last boot can lie in the future.
            Trust::Settling { until, was_stale } => {
                now < until && (was_stale || started_before_boot)
            }
            Trust::Settled => false,
        }
    }

    fn trust_after(earlier: Option<&Self>, report: &NodeReport, now: Instant) -> Trust {
        let settling = |was_stale| Trust::Settling {
            until: now + SETTLING,
            was_stale,
        };
        let Some(earlier) = earlier else {
            return match report.locality {
                Locality::Elsewhere => Trust::Settled,
                Locality::Here => settling(false),
                Locality::HereBeforeBoot => Trust::Stale,
            };
        };
        let has_reported = report.locality != Locality::HereBeforeBoot
            || report.heartbeat != earlier.report.heartbeat;
        match earlier.trust {
            Trust::Stale if has_reported => settling(true),
            Trust::Settling { until, .. } if until <= now && earlier.is_ready() => Trust::Settled,
            Trust::Settling { was_stale, .. } if !earlier.is_ready() => settling(was_stale),
            unchanged => unchanged,
        }
    }
}

impl Nodes {
    pub fn listing(&self) -> &Listing {
        &self.listing
    }

    pub fn get(&self, name: &str) -> Option<&Node> {
        self.nodes.get(name)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Node> {
        self.nodes.values()
    }

    /// Credentials that may not list nodes are no sign that there are none.
    pub fn any(&self, holds: impl Fn(&Node) -> bool) -> bool {
        self.listing.is_forbidden() || self.iter().any(holds)
    }

    pub fn exist(&self) -> bool {
        self.any(|_| true)
    }

    pub fn set(&mut self, reports: Result<Vec<NodeReport>, Unlisted>, agenda: &mut Agenda) {
        let before = self.outline();
        match reports {
            Ok(reports) => {
                self.listing = Listing::Listed;
                self.replace(reports, agenda);
            }
            Err(error) if self.listing.gives_way_to(&error) => {
                self.listing = Listing::Unlisted(error);
                self.nodes.clear();
            }
            Err(_) => {}
        }
        // A mere heartbeat changes nothing.
        if self.outline() != before {
            agenda.touch(Subject::Everything);
        }
    }

    fn replace(&mut self, reports: Vec<NodeReport>, agenda: &mut Agenda) {
        let now = agenda.now();
        let known = std::mem::take(&mut self.nodes);
        for report in reports {
            let earlier = known.get(&report.name);
            let mut node = Node {
                trust: Node::trust_after(earlier, &report, now.instant),
                report,
                since: now.wall,
            };
            if let Some(earlier) = earlier.filter(|earlier| earlier.is_fit() == node.is_fit()) {
                node.since = earlier.since;
            }
            if let Trust::Settling { until, .. } = node.trust {
                agenda.touch_at(until, Subject::NotableObjects);
            }
            self.nodes.insert(node.name().into(), node);
        }
    }

    /// All that judgements depend on.
    fn outline(&self) -> impl PartialEq + use<> {
        let nodes = self.iter();
        let nodes = nodes.map(|node| {
            (
                node.name().to_owned(),
                node.is_stale(),
                node.is_ready(),
                node.is_fit(),
            )
        });
        (self.listing.clone(), nodes.collect::<Vec<_>>())
    }
}
