//! What is wrong with no one stack.

use crate::diagnostic::Diagnostic;
use crate::object::ObjectId;
use crate::plan::order::Tier;
use crate::plan::running::Node;
use crate::plan::view::View;
use crate::stack::{Layer, LayerState};
use crate::status::{Notice, Timestamp};

pub fn notices(view: &View, throttled_since: Option<Timestamp>) -> Vec<Notice> {
    let lost = view.lost_directories().map(|directory| Notice {
        diagnostic: lost_directory(directory),
        blocking: true,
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

fn no_nodes(view: &View) -> Option<Notice> {
    if view.nodes.exist() || !view.has_surveyed() {
        return None;
    }
    let is_workload = |id: &ObjectId| Tier::of(id.kind()) == Tier::Workload;
    let (stranded, _) = view
        .desired
        .stacks()
        .find(|(name, _)| view.table.tally(name).notable.iter().any(is_workload))?;
    Some(Notice {
        diagnostic: Diagnostic::new("the cluster has no nodes, so no pod can run")
            .with_remedy("set node.enabled and start trueup-node, or join a kubelet"),
        blocking: false,
        since: view.rollouts.since(stranded),
    })
}

fn unfit_nodes<'a>(view: &View<'a>) -> impl Iterator<Item = Notice> + use<'a> {
    const MOST: usize = 10;
    let notice = |node: &Node| {
        let name = node.name();
        let diagnostic = Diagnostic::new(format!("node {name} {}", node.problem()?));
        let remedy = if node.is_stale() {
            "if it lasts, see why its kubelet does not run".to_owned()
        } else {
            format!("see `kubectl describe node {name}`")
        };
        Some(Notice {
            diagnostic: diagnostic.with_remedy(remedy),
            blocking: false,
            since: node.since(),
        })
    };
    view.nodes.iter().filter_map(notice).take(MOST)
}

fn missing_rights(view: &View) -> Vec<Notice> {
    let listings = [
        ("nodes", view.nodes.listing()),
        ("pods", view.pods.listing()),
    ];
    let forbidden = listings
        .into_iter()
        .filter(|(_, listing)| listing.is_forbidden());
    let notice = |(plural, _)| Notice {
        diagnostic: Diagnostic::new(format!(
            "{plural} may not be listed, so a workload can pass for healthy while it does not run"
        ))
        .with_remedy(format!(
            "allow the kubeconfig's user to list and watch {plural}"
        )),
        blocking: false,
        since: view.desired.layers_since(),
    };
    forbidden.map(notice).collect()
}

fn throttled(since: Timestamp) -> Notice {
    let diagnostic = Diagnostic::new("the apiserver is throttling requests, so changes are slow")
        .with_remedy("if it lasts, give the kubeconfig's user a FlowSchema with more room");
    Notice {
        diagnostic,
        blocking: false,
        since,
    }
}
