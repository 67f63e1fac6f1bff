//! Versions of programs, and which may take over data that another wrote.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Version(pub u32, pub u32, pub u32);

impl Version {
    /// The first `1.2.3` in what a program prints. A Helm that was built without release flags prints `v3.19`.
    pub fn first_in(text: &str) -> Option<Self> {
        let mut words = text.split(|c: char| !c.is_ascii_digit() && c != '.' && c != 'v');
        words.find_map(|word| {
            let digits = word.trim_start_matches('v');
            let mut numbers = digits.split('.').map(|number| number.parse().ok());
            let (major, minor) = (numbers.next()??, numbers.next()??);
            let patch = numbers.next().or((digits != word).then_some(Some(0)))??;
            Some(Self(major, minor, patch))
        })
    }

    pub fn of_trueup() -> Self {
        Self::first_in(env!("CARGO_PKG_VERSION")).unwrap_or(Self(0, 0, 0))
    }

    /// Such as `1.34`.
    pub fn minor(self) -> String {
        format!("{}.{}", self.0, self.1)
    }

    pub fn next_minor(self) -> Self {
        Self(self.0, self.1.saturating_add(1), 0)
    }

    pub fn same_minor(self, other: Self) -> bool {
        (self.0, self.1) == (other.0, other.1)
    }

    /// Both etcd and Kubernetes upgrade one minor version at a time, and never downgrade.
    pub fn can_follow(self, earlier: Self) -> bool {
        self.same_minor(earlier) || self.same_minor(earlier.next_minor())
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.0, self.1, self.2)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_are_read_as_the_programs_print_them() {
        assert_eq!(
            Version::first_in("etcd Version: 3.4.16\nGo Version: go1.16.3"),
            Some(Version(3, 4, 16))
        );
        assert_eq!(
            Version::first_in("Kubernetes v1.34.3+k0s"),
            Some(Version(1, 34, 3))
        );
        assert_eq!(Version::first_in("v3.19\n"), Some(Version(3, 19, 0)));
        assert_eq!(Version::first_in("usage: 1.2"), None);
    }
}
