//! What state each box is in.

use std::collections::BTreeMap;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::gateway::Gateway;
use super::groups::Group;
use crate::status::{Cause, CauseKind, Timestamp};

/// That of a release that does not report its interval.
const USUAL_INTERVAL: f64 = 900.0;
/// For a report's way, and for clocks that differ.
const SLACK: f64 = 10.0;
/// git shows no fewer digits of a commit.
const SHORTEST_PREFIX: usize = 7;

/// Worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum BoxState {
    /// It has missed two heartbeats.
    Silent,
    /// What is in force does not work, or not yet.
    Unready,
    /// It runs, but something was refused or rolled back.
    Failed,
    /// It runs, and a change waits.
    Waiting,
    /// It is healthy, at another revision than the one that was asked for.
    Behind,
    Healthy,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BoxStatus {
    pub node: String,
    pub state: BoxState,
    /// The config's `report.labels`, and those of its group.
    pub labels: BTreeMap<String, String>,
    /// By source.
    pub in_force: BTreeMap<String, String>,
    pub fetched: BTreeMap<String, String>,
    pub reported_at: Timestamp,
    pub problem: Option<Cause>,
}

/// `KEY=VALUE`
#[derive(Clone, Debug)]
pub struct Selector(String, String);

impl FromStr for Selector {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (key, value) = text
            .split_once('=')
            .ok_or("write KEY=VALUE, such as ring=canary")?;
        Ok(Self(key.into(), value.into()))
    }
}

impl Gateway {
    /// The boxes that match every selector, worst first. Blocks.
    pub fn boxes(
        &self,
        selectors: &[Selector],
        revision: Option<&str>,
    ) -> anyhow::Result<Vec<BoxStatus>> {
        let (groups, now) = (self.groups()?, Timestamp::now());
        let is_selected = |it: &BoxStatus| {
            selectors
                .iter()
                .all(|Selector(key, value)| it.labels.get(key) == Some(value))
        };
        let boxes = groups
            .into_iter()
            .filter_map(|group| BoxStatus::of(group, revision, now));
        let mut boxes: Vec<_> = boxes.filter(is_selected).collect();
        boxes.sort_by(|a, b| (a.state, &a.node).cmp(&(b.state, &b.node)));
        Ok(boxes)
    }
}

impl BoxStatus {
    /// `None` for the group of another program.
    fn of(group: Group, revision: Option<&str>, now: Timestamp) -> Option<Self> {
        let is_healthy = group.holds("trueup_healthy")?;
        let pushed = group.pushed_at;
        let interval = group.value("trueup_report_interval_seconds");
        let fetched = revisions(&group, "trueup_source_info");
        // Release 0.1.0 reports neither what is in force nor whether that runs.
        let in_force = match group.holds("trueup_converged") {
            Some(true) => fetched.clone(),
            _ => revisions(&group, "trueup_source_in_force_info"),
        };
        let problem = group.series("trueup_problem_info").next().map(cause);
        let has_revision = |wanted| in_force.values().any(|found| is_revision(found, wanted));
        let state = if now.0 as f64 - pushed > 2.0 * interval.unwrap_or(USUAL_INTERVAL) + SLACK {
            BoxState::Silent
        } else if is_healthy && revision.is_none_or(has_revision) {
            BoxState::Healthy
        } else if is_healthy {
            BoxState::Behind
        } else if group.holds("trueup_running") != Some(true) {
            BoxState::Unready
        } else if problem
            .as_ref()
            .is_some_and(|it| it.kind <= CauseKind::Unhealthy)
        {
            BoxState::Failed
        } else {
            BoxState::Waiting
        };
        // That series bears the group's labels too.
        let own = group.series("trueup_labels_info").next();
        let labels = own.unwrap_or(&group.labels).clone();
        Some(Self {
            node: labels.get("instance").cloned().unwrap_or_default(),
            state,
            labels,
            in_force,
            fetched,
            reported_at: Timestamp(pushed as u64),
            problem,
        })
    }
}

fn revisions(group: &Group, metric: &str) -> BTreeMap<String, String> {
    group
        .series(metric)
        .filter_map(|it| Some((it.get("source")?.clone(), it.get("revision")?.clone())))
        .collect()
}

fn cause(labels: &BTreeMap<String, String>) -> Cause {
    let label = |name: &str| labels.get(name).cloned();
    Cause {
        kind: serde_json::from_value(label("kind").into()).unwrap_or_default(),
        stack: label("stack"),
        object: label("object"),
        message: label("message").unwrap_or_default(),
        remedy: None,
    }
}

/// A commit or a digest may be cut short, and a serial may not.
fn is_revision(found: &str, wanted: &str) -> bool {
    let [found, wanted] = [found, wanted].map(|it| it.trim_start_matches("sha256:"));
    let is_hash = found.len() >= 40 && found.bytes().all(|digit| digit.is_ascii_hexdigit());
    found == wanted || (is_hash && wanted.len() >= SHORTEST_PREFIX && found.starts_with(wanted))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_hash_is_matched_by_its_start() {
        let commit = "4b825dc642cb6eb9a060e54bf8d69288fbee4904";
        let digest = format!("sha256:{commit}{}", "0".repeat(24));
        for (found, wanted, matches) in [
            (commit, commit, true),
            (commit, "4b825dc", true),
            (commit, "4", false),
            (commit, "", false),
            (&digest, "sha256:4b825dc642cb", true),
            (&digest, "sha256:", false),
            ("20270103", "20270103", true),
            ("202701031", "20270103", false),
        ] {
            assert_eq!(is_revision(found, wanted), matches, "{found} {wanted}");
        }
    }
}
