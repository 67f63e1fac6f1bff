//! Blocks, numbered as OpenShift numbers them.

use std::ops::RangeInclusive;

use crate::admission::scc::{IdRange, RangeAnnotations, Ranges};
use crate::admission::view::Namespace;
use crate::diagnostic::Refusal;

const FIRST_ID: i64 = 1_000_000_000;
const IDS_IN_BLOCK: i64 = 10_000;
pub const BLOCKS: u32 = 100_000;
/// A block owns this many of the pairs of SELinux categories, in their order, and uses the first.
const LEVELS_IN_BLOCK: u32 = 5;
/// A range that is wider than this, such as 0/4294967295, means "any id". Reserving it would leave nothing for others.
const WIDEST_RESERVATION: u32 = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Block(pub u32);

impl Block {
    pub fn ids(self) -> String {
        let start = FIRST_ID + IDS_IN_BLOCK * i64::from(self.0);
        format!("{start}/{IDS_IN_BLOCK}")
    }

    /// The pairs go c1,c0, then c2,c0 and c2,c1, then c3,c0, and so on.
    pub fn level(self) -> String {
        let mut high = 1;
        let mut low = self.0 * LEVELS_IN_BLOCK;
        while low >= high {
            low -= high;
            high += 1;
        }
        format!("s0:c{high},c{low}")
    }

    /// The blocks that share an id or the level with a namespace, whoever wrote its annotations.
    pub fn touched_by(annotations: &RangeAnnotations) -> Vec<RangeInclusive<u32>> {
        let lists = [&annotations.uid_range, &annotations.supplemental_groups];
        let ranges = lists.into_iter().flatten().flat_map(|list| list.split(','));
        let mut touched: Vec<_> = ranges
            .filter_map(IdRange::parse)
            .filter_map(overlap)
            .collect();
        if let Some(Self(number)) = annotations.mcs.as_deref().and_then(Self::with_level) {
            touched.push(number..=number);
        }
        touched
    }

    fn with_level(level: &str) -> Option<Self> {
        let (one, other) = level.strip_prefix("s0:c")?.split_once(",c")?;
        let (one, other) = (one.parse::<u16>().ok()?, other.parse::<u16>().ok()?);
        let (high, low) = (u32::from(one.max(other)), u32::from(one.min(other)));
        let position = high * high.checked_sub(1)? / 2 + low;
        let number = position / LEVELS_IN_BLOCK;
        (position % LEVELS_IN_BLOCK == 0 && number < BLOCKS).then_some(Self(number))
    }
}

fn overlap(ids: IdRange) -> Option<RangeInclusive<u32>> {
    let number = |id: i64| (id - FIRST_ID).div_euclid(IDS_IN_BLOCK);
    let first = u32::try_from(number(ids.min).max(0)).ok()?;
    let last = u32::try_from(number(ids.max)).ok()?.min(BLOCKS - 1);
    (first <= last && last - first < WIDEST_RESERVATION).then_some(first..=last)
}

/// A namespace's ranges under `warn`, which gives out no blocks. A namespace without ranges is judged as if it had the
/// last block.
pub fn present_or_provisional(namespace: &Namespace) -> Result<Ranges, Refusal> {
    let mut annotations = namespace.annotations.clone();
    if annotations.uid_range.is_none() {
        let last = Block(BLOCKS - 1);
        annotations.uid_range = Some(last.ids());
        annotations.mcs.get_or_insert(last.level());
    }
    Ranges::of(&namespace.name, &annotations)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_are_numbered_as_on_openshift() {
        for (number, ids, level) in [
            (0, "1000000000/10000", "s0:c1,c0"),
            (1, "1000010000/10000", "s0:c3,c2"),
            (2, "1000020000/10000", "s0:c5,c0"),
            (6, "1000060000/10000", "s0:c8,c2"),
            (65, "1000650000/10000", "s0:c26,c0"),
            (99_999, "1999990000/10000", "s0:c1000,c495"),
        ] {
            assert_eq!(Block(number).ids(), ids);
            assert_eq!(Block(number).level(), level);
        }
    }

    #[test]
    fn a_namespace_reserves_every_block_that_it_shares_something_with() {
        let text = |text: &str| Some(text.to_owned()).filter(|text| !text.is_empty());
        for (users, groups, level, expected) in [
            ("1000060000/10000", "", "", vec![6..=6]),
            ("1000069999-1000070000", "", "", vec![6..=7]),
            ("999999999/2", "", "", vec![0..=0]),
            ("1999999999/5", "", "", vec![99_999..=99_999]),
            ("2000/1000", "5/5,1000020000/1", "", vec![2..=2]),
            ("", "", "s0:c2,c8", vec![6..=6]),
            ("2000000000/10", "", "s0:c2,c1", vec![]),
            ("0/4294967295", "nonsense", "s0:c65535,c0", vec![]),
            ("", "", "s0:c0,c0", vec![]),
        ] {
            let annotations = RangeAnnotations {
                uid_range: text(users),
                supplemental_groups: text(groups),
                mcs: text(level),
            };
            assert_eq!(Block::touched_by(&annotations), expected, "{annotations:?}");
        }
    }
}
