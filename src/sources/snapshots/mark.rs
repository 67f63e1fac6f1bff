//! The one rule by which a verified source never goes backwards. Whoever controls a server or a stick can offer an
//! old revision, whose signature is still good. Only what is signed counts here, and nothing here does I/O.

use serde::{Deserialize, Serialize};

use crate::config::parse_version;
use crate::object::Checksum;

const REMEMBERED_DIGESTS: usize = 100;
const REMEMBERED_KEYS: usize = 8;

/// How far a verified source has come. Its field names are stored.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Mark {
    /// A checksum of the address and the branch, tag or range. A person goes back by naming others in the config.
    #[serde(rename = "line")]
    pub source_identity: Checksum,
    /// The highest signed tag that a range has picked.
    pub version: Option<String>,
    /// The revision came after that tag's, so its own version is unknown.
    pub is_past_version: bool,
    pub serial: Option<u64>,
    /// The date in seconds since 1970, as the signed commit, tag or artifact states it.
    pub created: Option<i64>,
    /// The latest digests before this one.
    pub superseded: Vec<Checksum>,
    /// Who signed the revision. It is optional in format 1, whose first marks had none.
    pub signer: Option<Signer>,
    /// The last revision that each other key has signed, newest first.
    pub earlier: Vec<Reached>,
}

/// The key that signed a revision. Its field names are stored.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Signer {
    /// The key's fingerprint.
    pub key: String,
    /// What else its kind of source needs to judge the signature again, with no server.
    pub proof: String,
}

/// A signed revision. Its field names are stored.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Reached {
    pub revision: String,
    pub offer: String,
    pub mark: Mark,
}

/// What an offered commit is to one that was reached.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kinship {
    /// It descends from that commit, or is that commit.
    Descendant,
    /// They have an ancestor in common.
    Related,
    Unrelated,
}

/// Whether the key that signed a revision still counts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trust {
    Trusted,
    Withdrawn,
    /// The box no longer has the signature.
    Unknown,
}

impl Trust {
    pub fn known(is_trusted: bool) -> Self {
        if is_trusted {
            Self::Trusted
        } else {
            Self::Withdrawn
        }
    }
}

/// Why an offer is not newer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Backwards {
    /// It has no higher serial.
    Serial,
    /// It was created earlier, or the box has left it behind.
    Superseded,
    /// Its signed tag is of no higher version.
    Version,
    NoDescendant,
    Unrelated,
}

/// The mark after a step from `current` to `offered`, or else the revision that stands in the way, and why.
///
/// A revision whose key has been withdrawn stands in nobody's way, or a stolen key could stop the box for good with
/// a high serial. The last revision of a key that is still trusted takes its place. `kinship` gives `None` where
/// there is no history, and `trust` is asked only about a revision that would refuse the offer.
pub fn advance<E>(
    current: &Reached,
    offered: &Reached,
    kinship: impl Fn(&Reached) -> Result<Option<Kinship>, E>,
    trust: impl Fn(&Reached) -> Result<Trust, E>,
) -> Result<Result<Mark, (Reached, Backwards)>, E> {
    let mut trail = vec![current.clone()];
    let mut earlier = std::mem::take(&mut trail[0].mark.earlier);
    trail.append(&mut earlier);
    for (place, reached) in trail.iter().enumerate() {
        match objection(reached, offered, kinship(reached)?) {
            None => return Ok(Ok(mark_after(&trail[place..], offered))),
            Some(_) if trust(reached)? == Trust::Withdrawn => {}
            Some(why) => return Ok(Err((reached.clone(), why))),
        }
    }
    Ok(Ok(offered.mark.clone()))
}

fn objection(reached: &Reached, offered: &Reached, kinship: Option<Kinship>) -> Option<Backwards> {
    let (old, new) = (&reached.mark, &offered.mark);
    let order_in_time = new.created.zip(old.created).map(|(new, old)| new.cmp(&old));
    match kinship {
        _ if offered.offer == reached.offer => None,
        Some(Kinship::Descendant) => None,
        // A tag does not name its repository, so one that the same key signed elsewhere verifies here too.
        Some(Kinship::Unrelated) => Some(Backwards::Unrelated),
        // Releases on two branches do not descend from each other.
        Some(Kinship::Related) if new.version.is_none() => Some(Backwards::NoDescendant),
        Some(Kinship::Related) if version_of(new) <= version_of(old) => Some(Backwards::Version),
        Some(Kinship::Related) => {
            let knows_own_version = old.version.is_some() && !old.is_past_version;
            let is_newer = knows_own_version || order_in_time.is_some_and(|order| order.is_gt());
            (!is_newer).then_some(Backwards::NoDescendant)
        }
        None if new.serial > old.serial => None,
        None if old.serial.is_some() => Some(Backwards::Serial),
        // The list covers artifacts with no time, or the same one.
        None => {
            let was_left =
                Checksum::parse(&offered.offer).is_some_and(|it| old.superseded.contains(&it));
            let is_older = was_left || order_in_time.is_some_and(|order| order.is_lt());
            is_older.then_some(Backwards::Superseded)
        }
    }
}

/// `trail` starts with the revision that `offered` follows.
fn mark_after(trail: &[Reached], offered: &Reached) -> Mark {
    let (reached, mut mark) = (&trail[0], offered.mark.clone());
    let old = &reached.mark;
    mark.serial = mark.serial.max(old.serial);
    if version_of(&mark) <= version_of(old) {
        mark.version = old.version.clone();
        mark.is_past_version = old.is_past_version || offered.revision != reached.revision;
    }
    let left = Checksum::parse(&reached.offer).filter(|_| reached.offer != offered.offer);
    let superseded = left.into_iter().chain(old.superseded.iter().copied());
    mark.superseded = superseded.take(REMEMBERED_DIGESTS).collect();
    let of_other_keys = trail
        .iter()
        .filter(|one| key_of(&one.mark) != key_of(&offered.mark));
    mark.earlier = of_other_keys.take(REMEMBERED_KEYS).cloned().collect();
    mark
}

fn version_of(mark: &Mark) -> Option<semver::Version> {
    parse_version(mark.version.as_ref()?)
}

fn key_of(mark: &Mark) -> Option<&str> {
    Some(&mark.signer.as_ref()?.key)
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use super::*;

    /// From words such as `b serial=5 at=100 by=old`. For git, `tag=` is any tag and `v=` a signed one, and a
    /// commit's name starts with its parent's.
    fn offer(words: &str) -> Reached {
        let name = words.split(' ').next().unwrap();
        let value = |key: &str| words.split(' ').find_map(|word| word.strip_prefix(key));
        let tag = value("v=").or(value("tag=")).unwrap_or_default();
        let signer = Signer {
            key: value("by=").unwrap_or("release").into(),
            proof: String::new(),
        };
        Reached {
            revision: name.into(),
            offer: Checksum::of_parts([name, tag]).to_string(),
            mark: Mark {
                version: value("v=").map(Into::into),
                serial: value("serial=").map(|serial| serial.parse().unwrap()),
                created: value("at=").map(|time| time.parse().unwrap()),
                signer: Some(signer),
                ..Mark::default()
            },
        }
    }

    fn kinship(commit: &str, reached: &str) -> Kinship {
        if commit.starts_with(reached) {
            Kinship::Descendant
        } else if commit[..1] == reached[..1] {
            Kinship::Related
        } else {
            Kinship::Unrelated
        }
    }

    /// Makes each offer in turn, and returns what came of those after the first. The key `stolen` is withdrawn.
    fn outcomes(offers: &str, has_history: bool) -> String {
        let mut offers = offers.split(", ").map(offer);
        let mut current = offers.next().unwrap();
        let mut outcomes = Vec::new();
        for offered in offers {
            let kinship = |reached: &Reached| {
                Ok(has_history.then(|| kinship(&offered.revision, &reached.revision)))
            };
            let trust = |reached: &Reached| match key_of(&reached.mark) {
                Some("stolen") => Ok::<_, Infallible>(Trust::Withdrawn),
                Some("forgotten") => Ok(Trust::Unknown),
                _ => Ok(Trust::Trusted),
            };
            let Ok(outcome) = advance(&current, &offered, kinship, trust);
            match outcome {
                Ok(mark) => {
                    outcomes.push("taken".to_owned());
                    current = Reached { mark, ..offered };
                }
                Err((_, why)) => outcomes.push(format!("{why:?}")),
            }
        }
        outcomes.join(" ")
    }

    #[test]
    fn a_commit_must_descend_or_be_a_later_release_of_the_same_repository() {
        let table = [
            ("a, ab, ab, abc", "taken taken taken"),
            ("ab, a, ac, x", "NoDescendant NoDescendant Unrelated"),
            // Release branches, and an old commit that is released again.
            ("ab v=1.0.0, ac v=1.1.0, a v=1.1.1", "taken taken"),
            ("ab v=1.1.0, a v=1.0.0, ac v=1.1.0", "Version Version"),
            ("ab v=1.0.0, x v=1.7.0", "Unrelated"),
            // Anyone who may push can make a tag with no signature.
            ("ab v=1.0.0, ab tag=1.999.0, ac v=1.0.1", "taken taken"),
            ("ab v=1.0.0, a tag=1.999.0", "NoDescendant"),
            (
                "a v=1.0.0 at=1, abc tag=1.2.0 at=3, ab v=1.1.0 at=2, ad v=1.3.0 at=4",
                "taken NoDescendant taken",
            ),
            ("abc tag=1.2.0 at=3, ab v=1.1.0 at=2", "NoDescendant"),
            // The highest version still stands after a lower one that descends from it.
            ("a v=2.0.0, ab v=1.0.1, a v=2.0.0", "taken Version"),
            // A commit of a withdrawn key may be dropped, and no more than that.
            ("ab, abc by=stolen, a, ab", "taken NoDescendant taken"),
            ("ab by=stolen, ac", "taken"),
            ("ab by=forgotten, a", "NoDescendant"),
        ];
        for (offers, expected) in table {
            assert_eq!(outcomes(offers, true), expected, "{offers}");
        }
    }

    #[test]
    fn an_artifact_or_a_bundle_must_have_a_higher_serial_or_else_be_no_older() {
        let table = [
            ("b at=2, a at=1, c at=2", "Superseded taken"),
            ("a, b, c, a, c", "taken taken Superseded taken"),
            ("a at=1, b at=2, a at=1 serial=1", "taken taken"),
            (
                "a serial=5, b serial=4, b serial=5, c at=9, d serial=6",
                "Serial Serial Serial taken",
            ),
            // The registry hides the signature that had the serial.
            ("a serial=5, a, b serial=3", "taken Serial"),
            ("a serial=5, b serial=6 by=new, c serial=6", "taken Serial"),
            (
                "a serial=5, b serial=999 by=stolen, c serial=4, c serial=6",
                "taken Serial taken",
            ),
            (
                "a serial=5, b serial=6 by=stolen, c serial=7 by=stolen, d serial=4, a serial=5",
                "taken taken Serial taken",
            ),
        ];
        for (offers, expected) in table {
            assert_eq!(outcomes(offers, false), expected, "{offers}");
        }
    }
}
