//! What is wrong with the stacks, with whatever only waits folded under its cause.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use indicatif::{DecimalBytes, HumanDuration};

use super::page::{Page, count, some_of};
use super::problems::{Concerns, Entry};
use crate::cli::output::Tone;
use crate::status::{ImageFetch, Pause, Problem, StackState, StackStatus, Status};

/// How bad a cause is, worst first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    Failed,
    /// Something waits for it, although it may not be wrong in itself.
    Blocking,
    RolledBack,
    Waiting,
    Unhealthy,
    Paused,
}

/// The entries of all stacks by severity. Every stack's first comes before any stack's second.
pub fn of_stacks(page: &Page, status: &Status) -> Vec<(Severity, Entry)> {
    let waiting_stacks = stacks_behind(status);
    let mut ranked = Vec::new();
    for stack in &status.stacks {
        let mut own = of_stack(page, status, stack);
        let behind = waiting_stacks.get(&*stack.name);
        let followers = followers(page, stack, behind.map_or(&[], Vec::as_slice));
        if let Some(followers) = followers {
            // Between two steps of a rollout, or of a stack that `status STACK` leaves out, no cause is known.
            if own.is_empty() {
                own.extend(first_wait(page, stack));
            }
            if let Some((severity, cause)) = own.first_mut() {
                *severity = Severity::Blocking.min(*severity);
                cause.note = Some(followers);
            }
        }
        let is_folded = waiting_stacks
            .values()
            .flatten()
            .any(|it| *it == &*stack.name);
        if own.is_empty() && !is_folded {
            own.extend(first_wait(page, stack));
        }
        for (nth, (severity, entry)) in own.into_iter().enumerate() {
            let round = if page.shows_everything() { 0 } else { nth };
            ranked.push((severity, round, entry));
        }
    }
    ranked.sort_by_key(|(severity, round, _)| (*severity > Severity::Waiting, *round, *severity));
    let entries = ranked.into_iter();
    entries
        .map(|(severity, _, entry)| (severity, entry))
        .collect()
}

/// The causes of a stack's trouble, worst first.
fn of_stack(page: &Page, status: &Status, stack: &StackStatus) -> Vec<(Severity, Entry)> {
    let mut entries = Vec::new();
    let errors = stack.errors.iter().filter(|it| it.waits_for.is_none());
    for alike in alike(page, errors) {
        let severity = if alike[0].waiting {
            Severity::Waiting
        } else {
            Severity::Failed
        };
        entries.push((
            severity,
            Entry::of_problems(page, &alike, Concerns::Convergence),
        ));
    }
    let fetches = stack.images.iter().map(fetch);
    entries.extend(fetches.map(|entry| (Severity::Waiting, entry)));
    // A failed Job is in both lists.
    let is_listed = |problem: &Problem| {
        let mut errors = stack.errors.iter().filter(|it| it.waits_for.is_none());
        errors.any(|error| error.diagnostic.object == problem.diagnostic.object)
    };
    let mut unhealthy: Vec<_> = stack.unhealthy.iter().filter(|it| !is_listed(it)).collect();
    unhealthy.sort_by_key(|problem| (problem.waiting, problem.diagnostic.remedy.is_none()));
    for alike in alike(page, unhealthy.into_iter()) {
        let entry = Entry::of_problems(page, &alike, Concerns::Health);
        entries.push((Severity::Unhealthy, entry));
    }
    entries.extend(rollback(page, stack).map(|entry| (Severity::RolledBack, entry)));
    if let Some(own) = stack
        .paused
        .as_ref()
        .filter(|_| stack.paused != status.paused)
    {
        entries.push((
            Severity::Paused,
            pause(page, Some(&stack.name), own, &[stack]),
        ));
    }
    entries.sort_by_key(|(severity, _)| *severity);
    if let Some(lines) = &stack.last_lines {
        let mut all = entries.iter_mut().map(|(_, entry)| entry);
        if let Some(entry) =
            all.find(|it| it.cause.as_ref().is_some_and(|it| it.contains(&lines.pod)))
        {
            entry.last_lines = Some(lines.clone());
        }
    }
    entries
}

fn fetch(ImageFetch { image, progress }: &ImageFetch) -> Entry {
    let [bytes, total, rate] = [
        progress.bytes,
        progress.total_bytes,
        progress.bytes_per_second,
    ]
    .map(DecimalBytes);
    let rest = match progress.seconds_left.map(Duration::from_secs) {
        _ if progress.bytes == progress.total_bytes => "being unpacked".into(),
        Some(left) => format!("{rate}/s, {} left", HumanDuration(left)),
        None => "nothing is arriving".into(),
    };
    let heading = format!("{image}: {bytes} of {total}, {rest}");
    Entry::new(Tone::Caution, "fetching", heading)
}

/// Groups the problems. On one screen, objects with the same trouble are told together.
fn alike<'a>(page: &Page, problems: impl Iterator<Item = &'a Problem>) -> Vec<Vec<&'a Problem>> {
    let mut groups: Vec<Vec<&Problem>> = Vec::new();
    for problem in problems {
        let may_join = !page.shows_everything() && problem.diagnostic.object.is_some();
        let same = groups
            .iter_mut()
            .find(|group| group[0].diagnostic.message == problem.diagnostic.message);
        match same.filter(|_| may_join) {
            Some(group) => group.push(problem),
            None => groups.push(vec![problem]),
        }
    }
    groups
}

fn first_wait(page: &Page, stack: &StackStatus) -> Option<(Severity, Entry)> {
    let first = stack.errors.first()?;
    let mut entry = Entry::of_problems(page, &[first], Concerns::Convergence);
    if first.diagnostic.object.is_none() {
        entry.heading = format!("stack {} {}", stack.name, entry.heading);
    }
    Some((Severity::Waiting, entry))
}

/// The stacks that wait behind each stack that heads a chain of `dependsOn` and has something to say.
fn stacks_behind(status: &Status) -> BTreeMap<&str, Vec<&str>> {
    let by_name: HashMap<&str, _> = status.stacks.iter().map(|it| (&*it.name, it)).collect();
    let awaited = |stack: &&StackStatus| {
        let mut named = stack.errors.iter().filter_map(|it| it.waits_for.as_ref());
        let other = named.find(|other| **other != stack.name)?;
        by_name.get(&**other).copied()
    };
    let mut behind = BTreeMap::<&str, Vec<&str>>::new();
    for stack in &status.stacks {
        let chain = std::iter::successors(awaited(&stack), awaited);
        let head = chain.take(by_name.len()).last().filter(|head| {
            !head.errors.is_empty()
                || !head.unhealthy.is_empty()
                || head.state == StackState::RolledBack
        });
        if let Some(head) = head {
            behind.entry(&head.name).or_default().push(&stack.name);
        }
    }
    behind
}

/// What waits for a stack, such as `Held up by this: 12 objects of shop, and stack web`.
fn followers(page: &Page, stack: &StackStatus, stacks: &[&str]) -> Option<String> {
    let objects = stack
        .errors
        .iter()
        .filter(|it| it.diagnostic.object.is_some());
    let (waiting, others): (Vec<&Problem>, Vec<_>) = objects.partition(|it| it.waits_for.is_some());
    let most = if page.shows_everything() {
        usize::MAX
    } else {
        3
    };
    let mut parts = Vec::new();
    if page.shows_everything() && !waiting.is_empty() {
        let names: Vec<_> = waiting
            .iter()
            .flat_map(|it| &it.diagnostic.object)
            .collect();
        parts.push(some_of(&names, most));
    } else if !waiting.is_empty() {
        // The list is cut short, and the counts are not.
        let unapplied = stack.objects.saturating_sub(stack.applied + others.len());
        let objects = count(unapplied.max(waiting.len()), "object");
        parts.push(format!("{objects} of {}", stack.name));
    }
    match stacks {
        [] => {}
        [one] => parts.push(format!("stack {one}")),
        several => parts.push(format!("stacks {}", some_of(several, most))),
    }
    (!parts.is_empty()).then(|| format!("Held up by this: {}", parts.join(", and ")))
}

fn rollback(page: &Page, stack: &StackStatus) -> Option<Entry> {
    if stack.state != StackState::RolledBack && stack.rolled_back_from.is_none() {
        return None;
    }
    let name = &stack.name;
    let heading = format!("stack {name}, for {}", page.age(stack.since));
    let remedy = match stack.rolled_back_from {
        Some(newest) => {
            format!(
                "Fix the files. To go back to the rejected revision as it is, run: trueup rollback {name} {newest}"
            )
        }
        None => "Fix the files".into(),
    };
    Some(Entry {
        cause: stack.note.clone(),
        remedy: Some(remedy),
        ..Entry::new(Tone::Bad, "rollback", heading)
    })
}

/// The entry for the pause of one stack, or with no `name` of all. `stacks` are those that it stops.
pub fn pause(page: &Page, name: Option<&str>, pause: &Pause, stacks: &[&StackStatus]) -> Entry {
    let (what, command) = match name {
        Some(name) => (format!("stack {name}"), format!("trueup resume {name}")),
        None => ("all stacks".into(), "trueup resume".into()),
    };
    let mut heading = format!("{what}, {} ago", page.age(pause.since));
    if let Some(reason) = &pause.reason {
        heading += &format!(": {reason}");
    }
    let pending: Vec<_> = stacks.iter().flat_map(|it| &it.pending_changes).collect();
    let names: Vec<_> = pending.iter().flat_map(|it| &it.objects).collect();
    let total: usize = pending.iter().map(|it| it.count).sum();
    let (shown, _) = page.cut(&names, 2);
    let cause = match (
        some_of(shown, usize::MAX),
        total.saturating_sub(shown.len()),
    ) {
        _ if total == 0 => "no change is pending".into(),
        (names, 0) => format!("changes are pending for {names}"),
        (names, more) => format!("changes are pending for {names} and {more} more"),
    };
    let remedy = match pause.until {
        Some(end) => format!("Ends in {}, or run: {command}", page.until(end)),
        None => format!("To end it, run: {command}"),
    };
    Entry {
        cause: Some(cause),
        remedy: Some(remedy),
        ..Entry::new(Tone::Caution, "paused", heading)
    }
}
