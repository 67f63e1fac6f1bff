//! Each problem with its place, cause, age and next step, worst first.

use super::page::{Page, count, sentence, some_of};
use crate::cli::output::Tone;
use crate::object::Diagnostic;
use crate::status::{Held, Pause, Problem, ServiceState, StackState, Status, word};

/// Lower is worse.
pub fn rank(state: StackState) -> u8 {
    match state {
        StackState::Failed => 0,
        StackState::RolledBack => 1,
        StackState::Waiting => 2,
        StackState::Paused => 3,
        StackState::Progressing => 4,
        StackState::Ready => 5,
    }
}

/// Everything but the outages.
pub fn all(page: &mut Page, status: &Status) {
    let (blocking, milder): (Vec<_>, Vec<_>) =
        status.notices.iter().partition(|notice| notice.blocking);
    for notice in blocking {
        diagnostic(
            page,
            Tone::Bad,
            "blocked",
            &notice.diagnostic,
            &format!("for {}", page.age(notice.since)),
        );
    }
    problems(page, status);
    pauses(page, status);
    held(page, &status.held);
    pending(page, status);
    for notice in milder {
        diagnostic(page, Tone::Caution, "warning", &notice.diagnostic, "");
    }
    let warnings: Vec<_> = status
        .stacks
        .iter()
        .flat_map(|stack| &stack.warnings)
        .collect();
    let (shown, hidden) = page.cut(&warnings, 1);
    for warning in shown {
        diagnostic(page, Tone::Caution, "warning", warning, "");
    }
    left_out(page, hidden, "more warning");
}

pub fn outages(page: &mut Page, status: &Status) {
    if !status.apiserver.reachable {
        let age = page.age(status.apiserver.since);
        page.paragraph(
            Tone::Bad,
            "down",
            &format!("no apiserver for {age}; trueup keeps trying"),
        );
        if let Some(why) = &status.apiserver.message {
            page.more(why);
        }
    }
    let unready = status
        .services
        .iter()
        .filter(|service| service.state != ServiceState::Ready);
    let (failing, starting): (Vec<_>, Vec<_>) =
        unready.partition(|service| service.message.is_some());
    for service in failing {
        let restarts = count(service.restarts as usize, "restart");
        page.paragraph(
            Tone::Bad,
            "service",
            &format!("{} is {} ({restarts})", service.name, word(service.state)),
        );
        if let Some(why) = &service.message {
            page.more(why);
        }
    }
    if !starting.is_empty() {
        let names: Vec<_> = starting.iter().map(|service| &service.name).collect();
        page.paragraph(Tone::Caution, "starting", &some_of(&names, usize::MAX));
    }
}

fn pauses(page: &mut Page, status: &Status) {
    if let Some(whole) = &status.paused {
        pause(page, "all stacks", "trueup resume", whole);
    }
    let own = status
        .stacks
        .iter()
        .filter(|stack| stack.paused != status.paused);
    let own: Vec<_> = own
        .filter_map(|stack| Some((&stack.name, stack.paused.as_ref()?)))
        .collect();
    let (shown, hidden) = page.cut(&own, 2);
    for (name, own) in shown {
        pause(page, name, &format!("trueup resume {name}"), own);
    }
    left_out(page, hidden, "more paused stack");
}

fn pause(page: &mut Page, what: &str, command: &str, pause: &Pause) {
    let reason = pause
        .reason
        .as_ref()
        .map(|reason| format!(": {reason}"))
        .unwrap_or_default();
    page.paragraph(
        Tone::Caution,
        "paused",
        &format!("{what}, {} ago{reason}", page.age(pause.since)),
    );
    page.more(&match pause.until {
        Some(end) => format!("Ends in {}, or run: {command}", page.until(end)),
        None => format!("To end it, run: {command}"),
    });
}

/// Whether a problem keeps a stack from converging, or only from being healthy.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Concerns {
    Convergence,
    Health,
}

fn problems(page: &mut Page, status: &Status) {
    let mut all = Vec::new();
    for stack in &status.stacks {
        for (concerns, list) in [
            (Concerns::Convergence, &stack.errors),
            (Concerns::Health, &stack.unhealthy),
        ] {
            for (nth, problem) in list.iter().enumerate() {
                // On one screen, every stack's first problem comes before any stack's second.
                let round = if page.shows_everything() { 0 } else { nth };
                all.push((concerns, round, problem));
            }
        }
    }
    all.sort_by_key(|(concerns, round, problem)| (*concerns, *round, problem.waiting));
    let (shown, hidden) = page.cut(&all, 3);
    for (concerns, _, it) in shown {
        problem(page, it, *concerns);
    }
    left_out(page, hidden, "more problem");
}

pub fn problem(page: &mut Page, problem: &Problem, concerns: Concerns) {
    let (tone, label) = match concerns {
        Concerns::Health => (Tone::Caution, "unhealthy"),
        Concerns::Convergence if problem.waiting => (Tone::Caution, "waiting"),
        Concerns::Convergence => (Tone::Bad, "failed"),
    };
    let retry = problem.next_try.filter(|time| page.is_future(*time));
    let retry = retry
        .map(|time| format!(", next try in {}", page.until(time)))
        .unwrap_or_default();
    diagnostic(
        page,
        tone,
        label,
        &problem.diagnostic,
        &format!("for {}{retry}", page.age(problem.since)),
    );
}

/// The place and the time on one line, then the cause, then the remedy.
pub fn diagnostic(page: &mut Page, tone: Tone, label: &str, diagnostic: &Diagnostic, time: &str) {
    let place = match (&diagnostic.object, diagnostic.place()) {
        (Some(object), Some(place)) => Some(format!("{object} ({place})")),
        (object, place) => object.clone().or(place),
    };
    let first = place.as_ref().unwrap_or(&diagnostic.message);
    page.paragraph(
        tone,
        label,
        &if time.is_empty() {
            first.clone()
        } else {
            format!("{first}, {time}")
        },
    );
    if place.is_some() {
        page.more(&diagnostic.message);
    }
    if let Some(remedy) = &diagnostic.remedy {
        page.more(&sentence(remedy));
    }
}

/// Deletions that are held for the same reason are told together.
pub fn held(page: &mut Page, held: &[Held]) {
    let mut ordered: Vec<_> = held.iter().collect();
    ordered.sort_by_key(|held| (&held.token, &held.reason, &held.remedy));
    let groups: Vec<_> = ordered
        .chunk_by(|a, b| (&a.token, &a.reason, &a.remedy) == (&b.token, &b.reason, &b.remedy))
        .collect();
    let (shown, hidden) = page.cut(&groups, 2);
    for group in shown {
        let names: Vec<_> = group.iter().map(|held| &held.object).collect();
        let Held {
            reason,
            remedy,
            token,
            since,
            ..
        } = group[0];
        if page.shows_everything() {
            for name in &names {
                page.paragraph(Tone::Caution, "held", name);
            }
        } else {
            page.paragraph(
                Tone::Caution,
                "held",
                &format!("{}, for {}", some_of(&names, 1), page.age(*since)),
            );
        }
        page.more(reason);
        if !remedy.is_empty() {
            page.more(&sentence(remedy));
        }
        if let Some(token) = token.as_ref().filter(|_| page.shows_everything()) {
            page.more(&format!("Token for prune.approve: {token}"));
        }
    }
    let hidden_objects = groups
        .iter()
        .rev()
        .take(hidden)
        .map(|group| group.len())
        .sum();
    left_out(page, hidden_objects, "more held deletion");
}

fn pending(page: &mut Page, status: &Status) {
    let (shown, hidden) = page.cut(&status.pending, 2);
    for deletion in shown {
        let when = deletion.message.as_ref().map(|why| format!(": {why}"));
        let when = when.unwrap_or_else(|| {
            format!(
                " in {}, unless it is declared again",
                page.until(deletion.due)
            )
        });
        page.paragraph(
            Tone::Caution,
            "pruning",
            &format!("{}{when}", deletion.object),
        );
    }
    left_out(page, hidden, "more deletion");
}

pub fn left_out(page: &mut Page, hidden: usize, noun: &str) {
    if hidden > 0 {
        page.more(&format!(
            "and {} (trueup status --all)",
            count(hidden, noun)
        ));
    }
}
