//! A set of blocks that only grows.

use std::ops::RangeInclusive;

use super::block::{BLOCKS, Block};

/// A set of blocks, stored as text such as `0-12,40`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct UsedBlocks {
    /// The runs of used blocks, in order, with a free block between any two.
    runs: Vec<RangeInclusive<u32>>,
}

impl UsedBlocks {
    pub fn extend(&mut self, more: impl IntoIterator<Item = RangeInclusive<u32>>) {
        let mut all = std::mem::take(&mut self.runs);
        all.extend(more);
        all.sort_by_key(|run| *run.start());
        for run in all {
            match self.runs.last_mut() {
                Some(last) if *run.start() <= last.end() + 1 => {
                    *last = *last.start()..=*last.end().max(run.end());
                }
                _ => self.runs.push(run),
            }
        }
    }

    pub fn merge(&mut self, other: &Self) {
        self.extend(other.runs.iter().cloned());
    }

    /// The lowest free block, which is then used.
    pub fn take(&mut self) -> Option<Block> {
        let from_start = self.runs.first().filter(|run| *run.start() == 0);
        let number = from_start.map_or(0, |run| run.end() + 1);
        if number >= BLOCKS {
            return None;
        }
        self.extend([number..=number]);
        Some(Block(number))
    }
}

impl From<String> for UsedBlocks {
    /// Keeps what can be read of a text that someone has edited.
    fn from(text: String) -> Self {
        let run = |part: &str| {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            let (first, last) = (first.trim().parse().ok()?, last.trim().parse().ok()?);
            (first <= last && last < BLOCKS).then_some(first..=last)
        };
        let mut used = Self::default();
        used.extend(text.split(',').filter_map(run));
        used
    }
}

impl From<UsedBlocks> for String {
    fn from(used: UsedBlocks) -> Self {
        let text = |run: RangeInclusive<u32>| match run.into_inner() {
            (first, last) if first == last => first.to_string(),
            (first, last) => format!("{first}-{last}"),
        };
        let parts: Vec<_> = used.runs.into_iter().map(text).collect();
        parts.join(",")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_free_block_is_taken() {
        for (before, taken, after) in [
            ("", Some(0), "0"),
            ("5", Some(0), "0,5"),
            ("0-3,5-6", Some(4), "0-6"),
            ("2, 0-1,1,junk,9-7,4294967295", Some(3), "0-3"),
            ("0-99999", None, "0-99999"),
        ] {
            let mut used = UsedBlocks::from(before.to_owned());
            assert_eq!(used.take(), taken.map(Block), "{before}");
            assert_eq!(String::from(used), after);
        }
    }
}
