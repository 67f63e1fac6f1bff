//! Jobs that delete themselves, from when they are due until they are seen.
//!
//! Such a Job can come and go while the daemon is down, and leave no trace. So it is created only once the cluster's
//! record has its run. A later daemon takes that run for one whose end was not seen. Only this one knows better.

use std::collections::BTreeMap;

use crate::object::ObjectId;
use crate::plan::record::{Run, Runs};

#[derive(Default)]
pub struct Launches(BTreeMap<ObjectId, Launch>);

struct Launch {
    run: Run,
    /// The run of other content that it has replaced in the record.
    earlier: Option<Run>,
    /// The cluster's record has it.
    is_stored: bool,
}

impl Launches {
    /// Enters the run in `runs`, unless it is there.
    pub fn announce(&mut self, id: &ObjectId, run: Run, runs: &mut Runs) {
        if runs.get(id) == Some(&run) {
            return;
        }
        self.withdraw(id, runs);
        let launch = Launch {
            earlier: runs.insert(id.clone(), run.clone()),
            run,
            is_stored: false,
        };
        self.0.insert(id.clone(), launch);
    }

    /// Takes back a Job that cannot be created now. It is remembered while the cluster's record has the run, since a
    /// merge would bring that back.
    pub fn withdraw(&mut self, id: &ObjectId, runs: &mut Runs) {
        let Some(launch) = self.0.get_mut(id) else {
            return;
        };
        launch.is_stored = false;
        if runs.get(id) != Some(&launch.run) {
            return;
        }
        match launch.earlier.clone() {
            Some(earlier) => runs.insert(id.clone(), earlier),
            None => runs.remove(id),
        };
    }

    /// The Job has been seen.
    pub fn end(&mut self, id: &ObjectId) {
        self.0.remove(id);
    }

    /// `stored` are the runs of the cluster's record. Returns the Jobs that may be created from now on.
    pub fn confirm(&mut self, stored: &Runs, ours: &Runs) -> Vec<ObjectId> {
        let mut cleared = Vec::new();
        self.0.retain(|id, launch| {
            let [is_stored, is_ours] = [stored, ours].map(|runs| runs.get(id) == Some(&launch.run));
            if is_stored && is_ours && !launch.is_stored {
                launch.is_stored = true;
                cleared.push(id.clone());
            }
            is_stored || is_ours
        });
        cleared
    }

    pub fn is_stored(&self, id: &ObjectId) -> bool {
        self.0.get(id).is_some_and(|launch| launch.is_stored)
    }

    /// Whether this run is only announced.
    pub fn is_ahead(&self, id: &ObjectId, run: &Run) -> bool {
        self.0.get(id).is_some_and(|launch| launch.run == *run)
    }
}
