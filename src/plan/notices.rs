//! What is wrong with no one stack.

use super::health::status::{missing_rights, no_nodes, unfit_nodes};
use super::view::View;
use crate::diagnostic::Diagnostic;
use crate::stack::{Layer, LayerState};
use crate::status::{Notice, Timestamp};

pub fn notices(view: &View, throttled_since: Option<Timestamp>) -> Vec<Notice> {
    let lost = view.lost_directories().map(|directory| Notice {
        diagnostic: lost_directory(directory),
        blocking: true,
        outage: false,
        since: view.desired.layers_since(),
    });
    let mut notices: Vec<_> = lost.collect();
    // The directories of a source that was never fetched all have the same error.
    notices.dedup();
    notices.extend(no_nodes(view));
    notices.extend(unfit_nodes(view));
    notices.extend(missing_rights(view));
    notices.extend(throttled_since.map(throttled));
    notices
}

fn lost_directory(directory: &Layer) -> Diagnostic {
    let state = match &directory.state {
        LayerState::Unreadable(error) => return error.clone(),
        LayerState::Withdrawn(why) => {
            return Diagnostic::new(format!(
                "what came from this directory is held, since {why}"
            ))
            .in_file(&*directory.root)
            .with_remedy(
                "restore it, correct the config, or let that go with `trueup prune --yes`",
            );
        }
        LayerState::Empty => "empty",
        LayerState::Absent | LayerState::Present => "missing",
    };
    Diagnostic::new(format!(
        "the directory is {state}, and objects in the cluster came from it"
    ))
    .in_file(&*directory.root)
    .with_remedy("restore or mount it, or delete those objects with `trueup prune --yes`")
}

fn throttled(since: Timestamp) -> Notice {
    let diagnostic = Diagnostic::new("the apiserver is throttling requests, so changes are slow")
        .with_remedy("if it lasts, give the kubeconfig's user a FlowSchema with more room");
    Notice {
        diagnostic,
        blocking: false,
        outage: false,
        since,
    }
}
