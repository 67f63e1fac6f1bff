//! All that is wrong with a node, in the order in which to deal with it.

use super::causes::{self, Severity};
use super::page::{Page, count, some_of};
use super::problems::{self, Entry};
use crate::cli::output::Tone;
use crate::status::{
    CauseKind, Notice, PendingDeletion, ServiceState, SourceStatus, Status, UpgradeStatus, word,
};

/// Where a status comes from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Freshness {
    Live,
    /// No daemon runs, and this is what the last one saved.
    Saved,
}

pub fn entries(page: &Page, status: &Status, freshness: Freshness) -> Vec<Entry> {
    let notices = |is_grave| {
        let chosen = status
            .notices
            .iter()
            .filter(move |it| (it.blocking || it.outage) == is_grave);
        chosen.map(|it| notice(page, it))
    };
    let (grave, mild): (Vec<_>, Vec<_>) = causes::of_stacks(page, status)
        .into_iter()
        .partition(|(severity, _)| *severity <= Severity::Waiting);

    let mut entries = match freshness {
        Freshness::Live => outages(page, status),
        Freshness::Saved => vec![no_daemon()],
    };
    // A source that was never fetched is why its stacks are missing. Any other leaves the node as it was.
    let (fetched, unfetched): (Vec<_>, Vec<_>) =
        status.sources.iter().partition(|it| it.revision.is_some());
    entries.extend(unfetched.into_iter().filter_map(failed_fetch));
    entries.extend(notices(true));
    entries.extend(status.upgrade.as_ref().and_then(upgrade));
    entries.extend(grave.into_iter().map(|(_, entry)| entry));
    entries.extend(fetched.into_iter().filter_map(failed_fetch));
    if let Some(pause) = &status.paused {
        let stacks: Vec<_> = status.stacks.iter().collect();
        entries.push(causes::pause(page, None, pause, &stacks));
    }
    // A node that is missing or not ready is why the pods are not.
    entries.extend(notices(false));
    entries.extend(mild.into_iter().map(|(_, entry)| entry));
    entries.extend(problems::held(page, &status.held));
    entries.extend(pending(page, &status.pending));
    let warnings = status.stacks.iter().flat_map(|stack| &stack.warnings);
    entries.extend(warnings.map(|it| Entry::of_diagnostic(Tone::Caution, "warning", it)));
    entries
}

fn no_daemon() -> Entry {
    let heading = "the daemon is not running; below is what it last saved".into();
    Entry {
        remedy: Some("To see why, run: systemctl status trueup".into()),
        ..Entry::new(Tone::Bad, "down", heading)
    }
}

fn upgrade(upgrade: &UpgradeStatus) -> Option<Entry> {
    let has_failed = upgrade.kind_of_cause()? != CauseKind::Waiting;
    let tone = if has_failed { Tone::Bad } else { Tone::Caution };
    let remedy =
        "Change the programs, or the flag or stack at fault; `trueup sync --now` tries it again";
    Some(Entry {
        cause: upgrade.reason.clone(),
        remedy: has_failed.then(|| remedy.into()),
        ..Entry::new(tone, "upgrade", upgrade.heading())
    })
}

fn failed_fetch(source: &SourceStatus) -> Option<Entry> {
    let heading = match short_revision(source) {
        Some(revision) => format!("{} cannot be updated, and stays at {revision}", source.name),
        None => format!("{} has never been fetched", source.name),
    };
    Some(Entry {
        cause: Some(source.error.clone()?),
        remedy: Some("It is tried again by itself; to try now, run: trueup sync --fetch".into()),
        ..Entry::new(Tone::Bad, "source", heading)
    })
}

pub fn short_revision(source: &SourceStatus) -> Option<&str> {
    source.revision.as_deref().map(shorten_revision)
}

/// A commit or a digest is cut as git would cut it.
pub fn shorten_revision(revision: &str) -> &str {
    const HEX_SHOWN: usize = 12;
    let hex = revision.rsplit(':').next().unwrap_or_default();
    let is_hash = hex.len() >= 40 && hex.bytes().all(|byte| byte.is_ascii_hexdigit());
    if is_hash {
        &revision[..revision.len() - hex.len() + HEX_SHOWN]
    } else {
        revision
    }
}

fn notice(page: &Page, notice: &Notice) -> Entry {
    let label = match (notice.blocking, notice.outage) {
        (true, _) => "blocked",
        (false, true) => "down",
        (false, false) => {
            return Entry::of_diagnostic(Tone::Caution, "warning", &notice.diagnostic);
        }
    };
    let mut entry = Entry::of_diagnostic(Tone::Bad, label, &notice.diagnostic);
    entry.heading += &format!(", for {}", page.age(notice.since));
    entry
}

/// A service that fails comes first, since it is why the apiserver is down.
fn outages(page: &Page, status: &Status) -> Vec<Entry> {
    let unready = status
        .services
        .iter()
        .filter(|it| it.state != ServiceState::Ready);
    let (failing, mut starting): (Vec<_>, Vec<_>) = unready.partition(|it| it.message.is_some());
    // It has just ended its first pass, and is about to say so.
    starting.retain(|it| !(status.converged && it.name == "reconciler"));
    let mut entries = Vec::new();
    for service in failing {
        let restarts = count(service.restarts as usize, "restart");
        let heading = format!("{} is {} ({restarts})", service.name, word(service.state));
        entries.push(Entry {
            cause: service.message.clone(),
            ..Entry::new(Tone::Bad, "service", heading)
        });
    }
    if !status.apiserver.reachable {
        let age = page.age(status.apiserver.since);
        let heading = format!("no apiserver for {age}; trueup keeps trying");
        entries.push(Entry {
            cause: status.apiserver.message.clone(),
            ..Entry::new(Tone::Bad, "down", heading)
        });
    }
    if !starting.is_empty() {
        let names: Vec<_> = starting.iter().map(|service| &service.name).collect();
        entries.push(Entry::new(
            Tone::Caution,
            "starting",
            some_of(&names, usize::MAX),
        ));
    }
    entries
}

/// The entries for pending deletions. On one screen, deletions that only wait for the delay are told together.
fn pending(page: &Page, deletions: &[PendingDeletion]) -> Vec<Entry> {
    let is_alike = |a: &PendingDeletion, b: &PendingDeletion| {
        !page.shows_everything() && a.message == b.message && a.stack == b.stack
    };
    let entry = |alike: &[PendingDeletion]| {
        let names: Vec<_> = alike.iter().map(|it| &it.object).collect();
        let when = match &alike[0].message {
            Some(why) => format!(": {why}"),
            None => format!(
                " in {}, unless it is declared again",
                page.until(alike[0].due)
            ),
        };
        Entry {
            count: alike.len(),
            ..Entry::new(Tone::Caution, "pruning", some_of(&names, 1) + &when)
        }
    };
    deletions.chunk_by(is_alike).map(entry).collect()
}
