//! `helm` and `kustomize` quote their input when they complain. This takes out what may be secret.
//!
//! Two steps do it. `echoes` masks the places in a message where these programs repeat a value or a whole
//! document. Then each word that is left is judged by where it came from, which `provenance` knows.

mod echoes;
mod inputs;
mod provenance;
#[cfg(test)]
mod tests;

use std::ops::Range;

use crate::object::MASK;
pub use provenance::Provenance;
use provenance::{fold, words};

/// The cause comes last in a chain of errors, so a long one keeps more of its end.
const HEAD: usize = 200;
const TAIL: usize = 400;

/// What follows these is the text that a chart gave to `fail` or `required`.
const CHART_SPEAKS: [&str; 3] = [
    "execution error at",
    "error calling fail:",
    "error calling required:",
];

/// What a program wrote to stderr, on one line and with nothing secret.
pub fn redact(stderr: &str, provenance: &Provenance) -> String {
    let is_noise = |line: &str| {
        ["# Warning", "level=", "Use --debug"]
            .iter()
            .any(|start| line.starts_with(start))
    };
    let lines: Vec<_> = stderr.lines().filter(|line| !is_noise(line)).collect();
    let line = fold(&echoes::mask(&lines.join("\n")));
    let line = shorten(line.trim_start_matches("Error: "));
    masked(&line, secret_spans(&line.to_ascii_lowercase(), provenance))
}

/// Cuts between words, since half of a secret word might not be recognised.
fn shorten(line: &str) -> String {
    if line.len() <= HEAD + TAIL {
        return line.to_owned();
    }
    let head = line[..line.floor_char_boundary(HEAD)]
        .rsplit_once(' ')
        .unwrap_or_default()
        .0;
    let tail = line[line.floor_char_boundary(line.len() - TAIL)..]
        .split_once(' ')
        .unwrap_or_default()
        .1;
    format!("{head} … {tail}")
}

fn secret_spans(line: &str, provenance: &Provenance) -> Vec<Range<usize>> {
    let words: Vec<_> = words(line).collect();
    let pairs: Vec<_> = words
        .windows(2)
        .map(|pair| pair[0].start..pair[1].end)
        .collect();
    let public_pairs: Vec<_> = pairs
        .iter()
        .filter(|pair| provenance.is_public(&line[(*pair).clone()]))
        .collect();
    let chart_speaks = CHART_SPEAKS.iter().filter_map(|sign| line.find(sign)).min();
    // The message starts after the template's place.
    let message_start = chart_speaks.and_then(|start| Some(start + line[start..].find(": ")?));

    let mut spans = provenance.whole_values_in(line);
    spans.extend(
        pairs
            .iter()
            .filter(|pair| provenance.is_secret_pair(&line[(*pair).clone()]))
            .cloned(),
    );
    for span in words {
        let word = &line[span.clone()];
        if public_pairs.iter().any(|pair| pair.contains(&span.start)) {
            continue;
        }
        let from_chart = message_start.is_some_and(|start| span.start > start);
        let is_secret = if provenance.is_name(word) {
            from_chart && provenance.is_whole_value(word)
        } else {
            // A template can reverse, hash or encode a value, so in its message only its own words are shown.
            let may_be_computed = from_chart || looks_random(word);
            provenance.is_secret_word(word) || (may_be_computed && !provenance.is_public(word))
        };
        if is_secret {
            spans.push(span);
        }
    }
    spans
}

/// Whether a word looks random, as base64, a hash or a generated password does.
fn looks_random(word: &str) -> bool {
    word.len() >= 8
        && word.contains(|c: char| c.is_ascii_digit())
        && word.contains(char::is_alphabetic)
}

/// The line with its spans masked. Each span grows over the symbols that touch it, which belong to the same password.
fn masked(line: &str, mut spans: Vec<Range<usize>>) -> String {
    let is_boundary = |c: char| " '\"`()[]{}<>,:;/=.".contains(c);
    spans.sort_by_key(|span| span.start);
    let mut shown = String::new();
    let mut passed = 0;
    for span in spans {
        let start = line[..span.start].rfind(is_boundary).map_or(0, |at| at + 1);
        let end = line[span.end..]
            .find(is_boundary)
            .map_or(line.len(), |at| span.end + at);
        if start >= passed {
            shown.push_str(&line[passed..start]);
            shown.push_str(MASK);
        }
        passed = passed.max(end);
    }
    shown + &line[passed..]
}
