//! One problem as a block of lines: where and since when, the cause, and the next step.

use super::page::{Page, sentence, some_of};
use crate::cli::output::Tone;
use crate::diagnostic::Diagnostic;
use crate::status::{Held, LastLines, Problem};

/// The length at which a cause is cut on one screen, so that the next step still shows.
const LONGEST_CAUSE: usize = 400;

/// How many of a container's last lines fit on one screen.
const LINES_SHOWN: usize = 3;

pub struct Entry {
    pub tone: Tone,
    pub label: &'static str,
    pub heading: String,
    pub cause: Option<String>,
    pub last_lines: Option<LastLines>,
    pub remedy: Option<String>,
    /// A further remark, such as what only waits for this.
    pub note: Option<String>,
    /// How many problems it stands for.
    pub count: usize,
}

/// Whether a problem keeps a stack from converging, or only from being healthy.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Concerns {
    Convergence,
    Health,
}

impl Entry {
    pub fn new(tone: Tone, label: &'static str, heading: String) -> Self {
        Self {
            tone,
            label,
            heading,
            cause: None,
            last_lines: None,
            remedy: None,
            note: None,
            count: 1,
        }
    }

    /// The entry for a diagnostic. With no place, the message is the heading.
    pub fn of_diagnostic(tone: Tone, label: &'static str, diagnostic: &Diagnostic) -> Self {
        let place = match (&diagnostic.object, diagnostic.place()) {
            (Some(object), Some(place)) => Some(format!("{object} ({place})")),
            (object, place) => object.clone().or(place),
        };
        let message = diagnostic.message.clone();
        Self {
            cause: place.is_some().then(|| message.clone()),
            remedy: diagnostic.remedy.clone(),
            ..Self::new(tone, label, place.unwrap_or(message))
        }
    }

    /// The entry for problems that are alike. `alike` is never empty, and all in it have one message.
    pub fn of_problems(page: &Page, alike: &[&Problem], concerns: Concerns) -> Self {
        let first = alike[0];
        let (tone, label) = match concerns {
            Concerns::Health => (Tone::Caution, "unhealthy"),
            Concerns::Convergence if first.waiting => (Tone::Caution, "waiting"),
            Concerns::Convergence => (Tone::Bad, "failed"),
        };
        let mut entry = Self::of_diagnostic(tone, label, &first.diagnostic);
        entry.count = alike.len();
        if alike.len() > 1 {
            entry.heading += &format!(" and {} more", alike.len() - 1);
        }
        entry.heading += &format!(", for {}", page.age(first.since));
        if let Some(retry) = first.next_try.filter(|time| page.is_future(*time)) {
            entry.heading += &format!(", next try in {}", page.until(retry));
        }
        entry
    }

    pub fn write(&self, page: &mut Page) {
        page.paragraph(self.tone, self.label, &shortened(page, &self.heading));
        if let Some(cause) = &self.cause {
            page.more(&shortened(page, cause));
        }
        if let Some(LastLines { lines, .. }) = &self.last_lines {
            let (_, earlier) = page.cut(lines, LINES_SHOWN);
            for line in &lines[earlier..] {
                page.quote(line);
            }
        }
        if let Some(remedy) = &self.remedy {
            page.more(&sentence(remedy));
        }
        if let Some(note) = &self.note {
            page.more(note);
        }
    }
}

fn shortened(page: &Page, text: &str) -> String {
    match text.char_indices().nth(LONGEST_CAUSE) {
        Some((end, _)) if !page.shows_everything() => format!("{}... (--all)", &text[..end]),
        _ => text.into(),
    }
}

/// Deletions that are held for the same reason are told together.
pub fn held(page: &Page, held: &[Held]) -> Vec<Entry> {
    let mut ordered: Vec<_> = held.iter().collect();
    ordered.sort_by_key(|held| (&held.token, &held.reason, &held.remedy));
    let groups = ordered
        .chunk_by(|a, b| (&a.token, &a.reason, &a.remedy) == (&b.token, &b.reason, &b.remedy));
    let mut entries = Vec::new();
    for group in groups {
        let first = group[0];
        let names: Vec<_> = group.iter().map(|held| held.object.clone()).collect();
        let mut last = if page.shows_everything() {
            entries.extend(
                names
                    .into_iter()
                    .map(|name| Entry::new(Tone::Caution, "held", name)),
            );
            entries.pop().expect("a group is never empty")
        } else {
            let heading = format!("{}, for {}", some_of(&names, 1), page.age(first.since));
            Entry {
                count: group.len(),
                ..Entry::new(Tone::Caution, "held", heading)
            }
        };
        last.cause = Some(first.reason.clone());
        last.remedy = Some(first.remedy.clone()).filter(|remedy| !remedy.is_empty());
        if let Some(token) = first.token.as_ref().filter(|_| page.shows_everything()) {
            last.note = Some(format!("Token for prune.approve: {token}"));
        }
        entries.push(last);
    }
    entries
}
