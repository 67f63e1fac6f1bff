//! "Did you mean" for mistyped names.

use super::Diagnostic;

/// The known name that `typed` most likely stands for, if any is close.
pub fn nearest<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let plain = |name: &str| name.to_lowercase().replace(['-', '_'], "");
    let typed = plain(typed);
    let score = |name: &str| {
        let name = plain(name);
        let part = typed.len() >= 3 && (name.contains(&typed) || typed.contains(&name));
        strsim::normalized_damerau_levenshtein(&typed, &name).max(if part { 0.5 } else { 0.0 })
    };
    let scored = known
        .into_iter()
        .map(|name| (score(name), name))
        .filter(|(score, _)| *score >= 0.5);
    scored
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, name)| name)
}

/// The error for a key that is none of `known`. `key` may be dotted; the caller adds the place.
pub fn unknown_key(key: &str, known: &[&str]) -> Diagnostic {
    let last = key.rsplit('.').next().unwrap_or(key);
    let remedy = match nearest(last, known.iter().copied()) {
        Some(name) => format!("did you mean `{name}`?"),
        None => format!("the keys here are {}", known.join(", ")),
    };
    Diagnostic::new(format!("unknown key `{key}`")).with_remedy(remedy)
}
