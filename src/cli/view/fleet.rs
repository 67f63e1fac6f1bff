//! The fleet's screen: a count of each state, and the boxes grouped by state, revision and cause.

use std::collections::BTreeMap;

use super::page::{Page, some_of};
use super::problems::Entry;
use super::trouble::shorten_revision;
use crate::cli::output::Tone;
use crate::fleet::{BoxState, BoxStatus};
use crate::status::{Cause, CauseKind, word};

/// `boxes` come worst first.
pub fn fleet(mut page: Page, boxes: &[BoxStatus]) -> String {
    let mut cells = vec![(Tone::Strong, number_of(boxes.len()))];
    for same in boxes.chunk_by(|a, b| a.state == b.state) {
        let state = same[0].state;
        cells.push((look(state).0, format!("{} {}", same.len(), word(state))));
    }
    page.spread(&cells);
    page.gap();

    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for one in boxes {
        let likeness = cause(one).map(Cause::likeness);
        groups
            .entry((one.state, likeness, revisions(one)))
            .or_default()
            .push(one);
    }
    let mut groups: Vec<_> = groups.into_values().collect();
    groups.sort_by_key(|group| (group[0].state, std::cmp::Reverse(group.len())));
    let entries: Vec<_> = groups.iter().map(|group| entry(&page, group)).collect();
    let hidden = entries
        .iter()
        .skip_while(|it| page.if_it_fits(1, |page| it.write(page)));
    let hidden: usize = hidden.map(|entry| entry.count).sum();
    if hidden > 0 {
        page.more(&format!("and {hidden} more (--all)"));
    }
    page.finish()
}

fn number_of(boxes: usize) -> String {
    format!("{boxes} box{}", if boxes == 1 { "" } else { "es" })
}

fn look(state: BoxState) -> (Tone, &'static str) {
    match state {
        BoxState::Silent => (Tone::Bad, "silent"),
        BoxState::Unready => (Tone::Bad, "unready"),
        BoxState::Failed => (Tone::Bad, "failed"),
        BoxState::Waiting => (Tone::Caution, "waiting"),
        BoxState::Behind => (Tone::Caution, "behind"),
        BoxState::Healthy => (Tone::Good, "healthy"),
    }
}

/// What a silent box last said is out of date. Of a healthy one, only a failed fetch bears on a rollout.
fn cause(one: &BoxStatus) -> Option<&Cause> {
    one.problem.as_ref().filter(|problem| match one.state {
        BoxState::Silent => false,
        BoxState::Behind | BoxState::Healthy => problem.kind == CauseKind::Source,
        _ => true,
    })
}

/// Such as ` at 4b825dc642cb, not 9c1185a5c5e9`.
fn revisions(one: &BoxStatus) -> String {
    let of_source = |(source, fetched): (&String, &String)| match one.in_force.get(source) {
        Some(in_force) if in_force == fetched => format!(" at {}", shorten_revision(fetched)),
        Some(in_force) => format!(
            " at {}, not {}",
            shorten_revision(in_force),
            shorten_revision(fetched)
        ),
        None => format!(" not yet at {}", shorten_revision(fetched)),
    };
    let sources = one.fetched.iter().filter(|_| one.state != BoxState::Silent);
    sources.map(of_source).collect::<Vec<_>>().join(" and")
}

fn entry(page: &Page, group: &[&BoxStatus]) -> Entry {
    let first = group[0];
    let name = |one: &&BoxStatus| match one.state {
        BoxState::Silent => format!("{} (for {})", one.node, page.age(one.reported_at)),
        _ => one.node.clone(),
    };
    let names: Vec<_> = group.iter().map(name).collect();
    let names = some_of(&names, page.cut(&names, 2).0.len());
    let (tone, label) = look(first.state);
    let describe = |cause: &Cause| match cause.object.as_ref().or(cause.stack.as_ref()) {
        Some(subject) => format!("{subject}: {}", cause.message),
        None => cause.message.clone(),
    };
    Entry {
        cause: cause(first).map(describe),
        count: group.len(),
        ..Entry::new(
            tone,
            label,
            format!("{}{}: {names}", number_of(group.len()), revisions(first)),
        )
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::super::Extent::{Everything, OneScreen};
    use super::super::tests::{ago, fitting, page};
    use super::*;

    #[test]
    fn three_hundred_boxes_fit_one_screen() {
        let (old, new) = (
            "4b825dc642cb6eb9a060e54bf8d69288fbee4904",
            "9c1185a5c5e9fc54612808977ee8f548b2258d31",
        );
        let one = |number: i64| {
            let crash = format!(
                "pod web-6d4-x{number}: CrashLoopBackOff, exit code 3, {number} restarts, container web"
            );
            let story = format!(
                "rolled back from revision {number} to 1 because it was not healthy within 5m (Deployment/shop/web: {crash})"
            );
            let window = "a new revision of stack shop waits for its window";
            let (state, in_force, problem) = match number {
                0..3 => ("silent", old, json!(null)),
                3..5 => (
                    "unready",
                    new,
                    json!({"kind": "service", "message": "coredns fails: it ended with exit status 1"}),
                ),
                5..9 => (
                    "unready",
                    new,
                    json!({"kind": "unhealthy", "stack": "shop", "object": "Deployment/shop/web", "message": crash}),
                ),
                9..40 => (
                    "failed",
                    old,
                    json!({"kind": "rollback", "stack": "shop", "message": story}),
                ),
                40..200 => (
                    "waiting",
                    old,
                    json!({"kind": "waiting", "stack": "shop", "message": window}),
                ),
                _ => (
                    "healthy",
                    new,
                    json!({"kind": "warning", "message": "a hand edit"}),
                ),
            };
            from_value(json!({
                "node": format!("shop-{number:03}"), "state": state, "labels": {}, "inForce": {"fleet": in_force},
                "fetched": {"fleet": new}, "reportedAt": ago(9_000 * (number + 1)), "problem": problem,
            }))
            .unwrap()
        };
        let boxes: Vec<_> = (0..300).map(one).collect();
        let screen = fitting(fleet(page(OneScreen), &boxes));
        assert!(screen.lines().count() <= 23, "{screen}");
        insta::assert_snapshot!(screen);
        assert!(fleet(page(Everything), &boxes).contains("shop-299"));
    }
}
