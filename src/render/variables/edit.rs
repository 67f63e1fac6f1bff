//! What a reference does to its variable's value. Where Flux and a shell differ, this follows Flux.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Edit {
    None,
    Fallback,
    Length,
    Case { to: Case, is_whole: bool },
    Slice,
    Trim { end: End, is_longest: bool },
    Replace(Occurrence),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Case {
    Lower,
    Upper,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum End {
    Front,
    Back,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Occurrence {
    First,
    Every,
    At(End),
}

impl Edit {
    /// What may follow the name. A word comes before those that it starts with.
    pub const OPERATORS: [(&str, Self); 16] = [
        (":-", Self::Fallback),
        (":=", Self::Fallback),
        ("=", Self::Fallback),
        (":", Self::Slice),
        (",,", Self::case(Case::Lower, true)),
        (",", Self::case(Case::Lower, false)),
        ("^^", Self::case(Case::Upper, true)),
        ("^", Self::case(Case::Upper, false)),
        ("##", Self::trim(End::Front, true)),
        ("#", Self::trim(End::Front, false)),
        ("%%", Self::trim(End::Back, true)),
        ("%", Self::trim(End::Back, false)),
        ("//", Self::Replace(Occurrence::Every)),
        ("/#", Self::Replace(Occurrence::At(End::Front))),
        ("/%", Self::Replace(Occurrence::At(End::Back))),
        ("/", Self::Replace(Occurrence::First)),
    ];

    const fn case(to: Case, is_whole: bool) -> Self {
        Self::Case { to, is_whole }
    }

    const fn trim(end: End, is_longest: bool) -> Self {
        Self::Trim { end, is_longest }
    }

    /// The result, or `None` if it would have more than `limit` bytes.
    pub fn apply(self, value: &str, arguments: &[String], limit: usize) -> Option<String> {
        let first = arguments.first().map_or("", String::as_str);
        let second = arguments.get(1).map(String::as_str);
        let result = match self {
            Self::Fallback if value.is_empty() => first.to_owned(),
            Self::None | Self::Fallback => value.to_owned(),
            Self::Length => value.len().to_string(),
            Self::Case { to, is_whole } => recased(value, to, is_whole),
            Self::Slice => slice(value, first, second).unwrap_or_else(|| value.to_owned()),
            Self::Trim { end, is_longest } => trimmed(value, first, end, is_longest),
            Self::Replace(occurrence) => replaced(value, first, second, occurrence, limit)?,
        };
        (result.len() <= limit).then_some(result)
    }
}

fn recased(value: &str, to: Case, is_whole: bool) -> String {
    let second = value.char_indices().nth(1).filter(|_| !is_whole);
    let (changed, kept) = value.split_at(second.map_or(value.len(), |(at, _)| at));
    match to {
        Case::Lower => changed.to_lowercase() + kept,
        Case::Upper => changed.to_uppercase() + kept,
    }
}

/// Counts bytes. `None` if an argument is no number.
fn slice(value: &str, start: &str, length: Option<&str>) -> Option<String> {
    let start = match start.parse::<isize>().ok()? {
        back @ ..0 => value.len().saturating_add_signed(back),
        start => value.len().min(start.unsigned_abs()),
    };
    let length = length.map_or(Some(usize::MAX), |length| length.parse().ok())?;
    let end = value.len().min(start.saturating_add(length));
    Some(String::from_utf8_lossy(&value.as_bytes()[start..end]).into_owned())
}

/// What is looked for is text, and no pattern.
fn replaced(
    value: &str,
    old: &str,
    new: Option<&str>,
    occurrence: Occurrence,
    limit: usize,
) -> Option<String> {
    let at_an_end = match (occurrence, new) {
        (Occurrence::First, _) => Some(value.replacen(old, new.unwrap_or_default(), 1)),
        (Occurrence::Every, _) => {
            let new = new.unwrap_or_default();
            let added = value.matches(old).count().saturating_mul(new.len());
            return (added <= limit).then(|| value.replace(old, new));
        }
        (Occurrence::At(_), None) => None,
        (Occurrence::At(End::Front), Some(new)) => {
            value.strip_prefix(old).map(|rest| [new, rest].concat())
        }
        (Occurrence::At(End::Back), Some(new)) => {
            value.strip_suffix(old).map(|rest| [rest, new].concat())
        }
    };
    Some(at_an_end.unwrap_or_else(|| value.to_owned()))
}

fn trimmed(value: &str, pattern: &str, end: End, is_longest: bool) -> String {
    // For the back, Flux reverses the pattern too, so a class such as `[0-9]` matches nothing there.
    let from_the_end = |text: &str| -> Vec<char> {
        match end {
            End::Front => text.chars().collect(),
            End::Back => text.chars().rev().collect(),
        }
    };
    let characters = from_the_end(value);
    let matches = matching_starts(&from_the_end(pattern), &characters).unwrap_or_default();
    let mut lengths = (1..matches.len()).filter(|length| matches[*length]);
    let length = if is_longest {
        lengths.next_back()
    } else {
        lengths.next()
    };
    let rest = characters[length.unwrap_or(0)..].iter();
    match end {
        End::Front => rest.collect(),
        End::Back => rest.rev().collect(),
    }
}

/// For each length, whether the pattern matches the text's start of that length. `None` if the pattern is malformed.
fn matching_starts(mut pattern: &[char], text: &[char]) -> Option<Vec<bool>> {
    let mut matches = vec![false; text.len() + 1];
    matches[0] = true;
    while !pattern.is_empty() {
        if let ['*', rest @ ..] = pattern {
            let first = matches.iter().position(|it| *it).unwrap_or(matches.len());
            matches[first..].fill(true);
            pattern = rest;
            continue;
        }
        let class = Class::take_from(&mut pattern)?;
        for at in (0..text.len()).rev() {
            matches[at + 1] = matches[at] && class.has(text[at]);
        }
        matches[0] = false;
    }
    Some(matches)
}

/// The characters that one place of a pattern stands for.
struct Class {
    ranges: Vec<(char, char)>,
    is_negated: bool,
}

impl Class {
    fn take_from(pattern: &mut &[char]) -> Option<Self> {
        let mut ranges = Vec::new();
        if skip(pattern, '?') {
            let is_negated = true;
            return Some(Self { ranges, is_negated });
        }
        let is_set = skip(pattern, '[');
        let is_negated = is_set && skip(pattern, '^');
        while ranges.is_empty() || (is_set && !skip(pattern, ']')) {
            let low = literal(pattern)?;
            let is_range = is_set && skip(pattern, '-');
            ranges.push((low, if is_range { literal(pattern)? } else { low }));
        }
        Some(Self { ranges, is_negated })
    }

    fn has(&self, character: char) -> bool {
        let mut ranges = self.ranges.iter();
        ranges.any(|(low, high)| (*low..=*high).contains(&character)) != self.is_negated
    }
}

fn skip(pattern: &mut &[char], wanted: char) -> bool {
    let is_next = pattern.first() == Some(&wanted);
    if is_next {
        pattern.split_off_first();
    }
    is_next
}

fn literal(pattern: &mut &[char]) -> Option<char> {
    skip(pattern, '\\');
    pattern.split_off_first().copied()
}
