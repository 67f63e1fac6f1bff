//! Ranges of user and group ids.

use std::fmt;

use serde::Deserialize;

/// A range of ids. Both ends are included.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct IdRange {
    pub min: i64,
    pub max: i64,
}

impl IdRange {
    pub fn only(id: i64) -> Self {
        Self { min: id, max: id }
    }

    /// Reads `START/SIZE` or `START-END`, as a namespace's annotations have it.
    pub fn parse(text: &str) -> Option<Self> {
        let id = |text: &str| text.trim().parse::<u32>().ok().map(i64::from);
        let (min, max) = match text.split_once('/') {
            Some((start, size)) => (id(start)?, id(start)? + id(size)? - 1),
            None => {
                let (start, end) = text.split_once('-')?;
                (id(start)?, id(end)?)
            }
        };
        (min <= max).then_some(Self { min, max })
    }

    pub fn contains(self, id: i64) -> bool {
        (self.min..=self.max).contains(&id)
    }
}

impl fmt::Display for IdRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.min == self.max {
            write!(f, "{}", self.min)
        } else {
            write!(f, "{}-{}", self.min, self.max)
        }
    }
}
