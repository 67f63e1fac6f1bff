//! Whether a signed artifact is newer than the one that a node has. Whoever controls the registry can move a tag back
//! to an old one, whose signature is still good.

use crate::object::Checksum;
use crate::sources::snapshots::Mark;
use crate::transfer::Failure;

const REMEMBERED: usize = 100;

/// The mark after a step from `current`, which has reached `reached`, to `digest`, which is `offered`.
///
/// A signed serial decides if there is one. Else the time in the manifest does, and a digest that the node has left
/// behind stays behind, which covers artifacts with no time or the same one.
pub fn advance(
    current: Checksum,
    reached: &Mark,
    digest: Checksum,
    offered: Mark,
) -> Result<Mark, Failure> {
    if digest == current {
        return Ok(Mark {
            serial: offered.serial.max(reached.serial),
            ..reached.clone()
        });
    }
    let is_earlier = offered
        .created
        .zip(reached.created)
        .is_some_and(|(new, old)| new < old);
    let refusal = match (offered.serial, reached.serial) {
        (Some(new), Some(old)) if new > old => None,
        (_, Some(old)) => Some(format!(
            "sign it with `-a serial=N` and a serial above {old}"
        )),
        (Some(_), None) => None,
        (None, None) => (is_earlier || reached.superseded.contains(&digest))
            .then(|| "push it again, or sign it with `-a serial=1`".into()),
    };
    if let Some(remedy) = refusal {
        return Err(Failure::refused(format!(
            "{digest} is older than {current}, which this node has, and a verified source never goes backwards; {remedy}"
        )));
    }
    let earlier = reached.superseded.iter().copied();
    Ok(Mark {
        superseded: [current]
            .into_iter()
            .chain(earlier)
            .take(REMEMBERED)
            .collect(),
        ..offered
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Offers each artifact in turn, as its name, its time and its serial. Returns the names that were taken.
    fn taken(offers: &[(&str, Option<i64>, Option<u64>)]) -> String {
        let (mut current, mut reached) = (Checksum::default(), Mark::default());
        let mut names = String::new();
        for &(name, created, serial) in offers {
            let offered = Mark {
                created,
                serial,
                ..Mark::default()
            };
            if let Ok(mark) = advance(current, &reached, Checksum::of(name), offered) {
                (current, reached) = (Checksum::of(name), mark);
                names += name;
            }
        }
        names
    }

    #[test]
    fn nothing_older_is_taken_unless_it_is_signed_with_a_higher_serial() {
        assert_eq!(
            taken(&[
                ("b", Some(2), None),
                ("a", Some(1), None),
                ("c", Some(2), None)
            ]),
            "bc"
        );
        assert_eq!(
            taken(&[("a", None, None), ("b", None, None), ("a", None, None)]),
            "ab"
        );
        assert_eq!(
            taken(&[
                ("a", Some(1), None),
                ("b", Some(2), None),
                ("a", Some(1), Some(1))
            ]),
            "aba"
        );
        assert_eq!(
            taken(&[
                ("a", None, Some(5)),
                ("b", None, Some(5)),
                ("c", Some(9), None),
                ("d", None, Some(6))
            ]),
            "ad"
        );
    }
}
