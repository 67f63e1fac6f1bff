//! Health in the words of the status.

use super::verdict::{health, remedy};
use super::{Health, Node, served};
use crate::diagnostic::Diagnostic;
use crate::object::ObjectId;
use crate::plan::objects::problems::object_error;
use crate::plan::order::Tier;
use crate::plan::table::{Entry, Wanted};
use crate::plan::view::View;
use crate::status::{Notice, Problem};

pub fn health_problem(
    view: &View,
    id: &ObjectId,
    entry: &Entry,
    wanted: &Wanted,
) -> Option<Problem> {
    let health = health(view, id, entry, wanted)?;
    let mut error =
        Diagnostic::new(explain_health(view, id, health.reason()?)).at(&wanted.object.origin);
    error.object = Some(id.to_string());
    error.remedy = match health {
        Health::Unserved(_) => Some(served::remedy(id)),
        _ => remedy(view, id),
    };
    Some(Problem {
        waiting: !health.is_final(),
        ..object_error(view, entry, error)
    })
}

pub fn explain_health(view: &View, id: &ObjectId, reason: &str) -> String {
    if !view.nodes.exist() && Tier::of(id.kind()) == Tier::Workload {
        format!("{reason}; the cluster has no nodes")
    } else {
        reason.into()
    }
}

pub fn no_nodes(view: &View) -> Option<Notice> {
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
        outage: false,
        since: view.rollouts.since(stranded),
    })
}

pub fn unfit_nodes<'a>(view: &View<'a>) -> impl Iterator<Item = Notice> + use<'a> {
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
            outage: false,
            since: node.since(),
        })
    };
    view.nodes.iter().filter_map(notice).take(MOST)
}

pub fn missing_rights(view: &View) -> Vec<Notice> {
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
        outage: false,
        since: view.desired.layers_since(),
    };
    forbidden.map(notice).collect()
}
