//! Ranges of semantic versions, as Helm and Flux write them.

use std::fmt;
use std::ops::{Bound, RangeBounds};

use semver::{BuildMetadata, Prerelease, Version};
use serde::{Deserialize, Serialize};

/// A range of versions, such as `1.2.3`, `1.x`, `~1.2`, `>=1.2 <2`, `1.2 - 1.4` or `^1 || ^2`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct VersionRange(String);

/// One comparison, as the versions that lie between two bounds, or outside them.
struct Comparison {
    bounds: (Bound<Version>, Bound<Version>),
    is_negated: bool,
    names_prerelease: bool,
}

/// A version that may lack its last numbers, as `1.2` and `1.2.x` do.
struct Pattern {
    lowest: Version,
    /// How many of the three numbers were given.
    given: usize,
}

impl VersionRange {
    /// Every version but the prereleases.
    pub fn any() -> Self {
        Self("*".into())
    }

    /// Whether only one version can ever match.
    pub fn is_exact(&self) -> bool {
        Pattern::parse(self.0.trim_start_matches('=')).is_some_and(|pattern| pattern.given == 3)
    }

    /// The item with the highest version in the range. One whose name is no version is passed over.
    pub fn highest<T>(
        &self,
        items: impl IntoIterator<Item = T>,
        name: impl Fn(&T) -> &str,
    ) -> Option<T> {
        let alternatives = alternatives(&self.0)?;
        let mut matching = Vec::new();
        for item in items {
            if let Some(version) = parse_version(name(&item))
                && alternatives.iter().any(|all| allow(all, &version))
            {
                // `1.2.3+a` and `1.2.3+b` rank the same, unless one is asked for by name.
                let is_named = name(&item) == self.0;
                matching.push(((version, is_named), item));
            }
        }
        let highest = matching.into_iter().max_by(|a, b| a.0.cmp(&b.0));
        highest.map(|(_, item)| item)
    }
}

/// Takes a leading `v`, and `1.2` for `1.2.0`. A lone number is no version, since it may be a build's or a date.
pub fn parse_version(text: &str) -> Option<Version> {
    let pattern = Pattern::parse(text)?;
    let has_wildcard = pattern.given < 3 && text.contains(['x', 'X', '*']);
    (pattern.given >= 2 && !has_wildcard).then_some(pattern.lowest)
}

/// A prerelease matches only where one of the comparisons names a prerelease.
fn allow(comparisons: &[Comparison], version: &Version) -> bool {
    let takes_prereleases = comparisons.iter().any(|one| one.names_prerelease);
    (version.pre.is_empty() || takes_prereleases)
        && comparisons
            .iter()
            .all(|one| one.bounds.contains(version) != one.is_negated)
}

fn alternatives(text: &str) -> Option<Vec<Vec<Comparison>>> {
    text.split("||").map(comparisons).collect()
}

fn comparisons(text: &str) -> Option<Vec<Comparison>> {
    let words = text.split([' ', ',']).filter(|word| !word.is_empty());
    let mut words = words.peekable();
    let mut all = Vec::new();
    while let Some(word) = words.next() {
        let mut version = word.trim_start_matches(['<', '>', '=', '!', '~', '^']);
        let operator = &word[..word.len() - version.len()];
        if version.is_empty() {
            version = words.next()?;
        }
        if operator.is_empty() && words.peek() == Some(&"-") {
            all.push(Comparison::new(">=", version)?);
            all.push(Comparison::new("<=", words.nth(1)?)?);
        } else {
            all.push(Comparison::new(operator, version)?);
        }
    }
    (!all.is_empty()).then_some(all)
}

impl Comparison {
    fn new(operator: &str, version: &str) -> Option<Self> {
        let pattern = Pattern::parse(version)?;
        let (lowest, given) = (pattern.lowest.clone(), pattern.given);
        let from = Bound::Included(lowest.clone());
        let end = match given {
            3 => Bound::Included(lowest.clone()),
            _ => pattern.end_keeping(given),
        };
        let bounds = match operator {
            "" | "=" | "!=" => (from, end),
            ">=" | "=>" | "<" => (from, Bound::Unbounded),
            "<=" | "=<" | ">" => (Bound::Unbounded, end),
            "~" | "~>" => (from, pattern.end_keeping(given.min(2))),
            "^" => {
                let numbers = [lowest.major, lowest.minor];
                let zeros = numbers.iter().take_while(|number| **number == 0).count();
                (from, pattern.end_keeping(given.min(zeros + 1)))
            }
            _ => return None,
        };
        Some(Self {
            bounds,
            is_negated: matches!(operator, "!=" | "<" | ">"),
            names_prerelease: !lowest.pre.is_empty(),
        })
    }
}

impl Pattern {
    fn parse(text: &str) -> Option<Self> {
        let text = text.strip_prefix('v').unwrap_or(text);
        let (text, build) = text.split_once('+').unwrap_or((text, ""));
        BuildMetadata::new(build).ok()?;
        let (core, pre) = text.split_once('-').unwrap_or((text, ""));
        let parts: Vec<_> = core.split('.').collect();
        let is_wildcard = |part: &&str| matches!(*part, "x" | "X" | "*");
        let given = parts.iter().position(is_wildcard).unwrap_or(parts.len());
        if parts.len() > 3 || !parts[given..].iter().all(is_wildcard) {
            return None;
        }
        let mut numbers = [0; 3];
        for (number, part) in numbers.iter_mut().zip(&parts[..given]) {
            *number = part.parse().ok()?;
        }
        let lowest = Version {
            pre: Prerelease::new(pre).ok()?,
            ..Version::new(numbers[0], numbers[1], numbers[2])
        };
        Some(Self { lowest, given })
    }

    /// The end of the versions that share this many leading numbers with it.
    fn end_keeping(&self, numbers: usize) -> Bound<Version> {
        let Version {
            major,
            minor,
            patch,
            ..
        } = self.lowest;
        let mut next = match numbers {
            0 => return Bound::Unbounded,
            1 => Version::new(major.saturating_add(1), 0, 0),
            2 => Version::new(major, minor.saturating_add(1), 0),
            _ => Version::new(major, minor, patch.saturating_add(1)),
        };
        // The lowest prerelease, so that `^1` does not reach `2.0.0-rc.1`.
        next.pre = Prerelease::new("0").unwrap_or_default();
        Bound::Excluded(next)
    }
}

impl TryFrom<String> for VersionRange {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        match alternatives(&text) {
            Some(_) => Ok(Self(text)),
            None => Err("expected a version or a range, such as 1.2.3, 1.x or \">=1.2 <2\""),
        }
    }
}

impl From<VersionRange> for String {
    fn from(range: VersionRange) -> Self {
        range.0
    }
}

impl fmt::Display for VersionRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_picks_its_highest_version() {
        let versions =
            "0.0.3 0.0.4 0.2.3 0.3.0 1.2.3 v1.2.10 1.3.0 1.4.0-rc.1 2.0.0-rc.1 2.1 latest 20240601";
        for (range, expected) in [
            ("1.2.3", Some("1.2.3")),
            ("=v1.2.3", Some("1.2.3")),
            ("1.2", Some("v1.2.10")),
            ("1.x", Some("1.3.0")),
            ("*", Some("2.1")),
            ("~1.2.3", Some("v1.2.10")),
            ("^1.2.3", Some("1.3.0")),
            ("^1.2.3-0", Some("1.4.0-rc.1")),
            ("^0.2.0", Some("0.2.3")),
            ("^0.0.3", Some("0.0.3")),
            (">= 1.2, < 1.3", Some("v1.2.10")),
            (">=1.0.0 <2.0.0 !=1.3.0", Some("v1.2.10")),
            ("<=1.2", Some("v1.2.10")),
            (">1.2 <2", Some("1.3.0")),
            ("0.1 - 0.2", Some("0.2.3")),
            ("^0.2 || 3.x", Some("0.2.3")),
            (">2.1", None),
        ] {
            let parsed = VersionRange::try_from(range.to_owned()).unwrap();
            let picked = parsed.highest(versions.split(' '), |name| name);
            assert_eq!(picked, expected, "{range}");
        }
        for range in ["", "latest", ">=", "1.2.3.4", "1.x.3", "1 ||", "<>1", "1 -"] {
            assert!(VersionRange::try_from(range.to_owned()).is_err(), "{range}");
        }
    }
}
