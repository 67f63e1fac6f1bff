//! The last lines of each workload's latest crash. They are read at once, since a rollback takes the log away.

use std::collections::{BTreeSet, HashMap};

use super::report::PodReport;
use crate::object::ObjectId;
use crate::status::LastLines;

#[derive(Clone, Debug)]
pub struct LogQuery {
    pub workload: ObjectId,
    pub pod: ObjectId,
    pub container: Box<str>,
}

/// The answer to a [`LogQuery`], with the Secrets' values masked.
pub struct LogTail {
    pub query: LogQuery,
    pub lines: Vec<String>,
    /// What the pod takes its config from.
    pub used: BTreeSet<ObjectId>,
}

#[derive(Default)]
pub struct Crashes(HashMap<ObjectId, Crash>);

#[derive(Default)]
struct Crash {
    /// The pod's uid and restarts when its log was last asked for.
    asked: (Box<str>, u32),
    lines: Option<LastLines>,
}

impl Crashes {
    /// `None` if no container of the pod has crashed, or this crash was asked about before.
    pub fn query(&mut self, workload: &ObjectId, pod: &PodReport) -> Option<LogQuery> {
        let container = pod.trouble.as_ref()?.container.as_ref()?;
        container.exit.as_ref()?;
        let crash = self.0.entry(workload.clone()).or_default();
        let this = (pod.uid.clone(), pod.restarts);
        let is_new = std::mem::replace(&mut crash.asked, this) != crash.asked;
        is_new.then(|| LogQuery {
            workload: workload.clone(),
            pod: pod.id.clone(),
            container: container.name.clone(),
        })
    }

    pub fn keep(&mut self, LogTail { query, lines, .. }: LogTail) {
        if let Some(crash) = self
            .0
            .get_mut(&query.workload)
            .filter(|_| !lines.is_empty())
        {
            crash.lines = Some(LastLines {
                object: query.workload.to_string(),
                pod: query.pod.name().into(),
                container: query.container.into(),
                lines,
            });
        }
    }

    /// Those of the workload that `story` tells of, with its pod.
    pub fn told_of(&self, story: &str) -> Option<&LastLines> {
        let mut known = self.0.values().filter_map(|crash| crash.lines.as_ref());
        known.find(|it| story.contains(&format!("{}: ", it.object)) && story.contains(&it.pod))
    }

    pub fn forget(&mut self, workload: &ObjectId) {
        self.0.remove(workload);
    }
}
