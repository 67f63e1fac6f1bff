//! Which systems and processors an image is for.

use std::fmt;

use serde::{Deserialize, Serialize};

/// An image's config has the same fields.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct Platform {
    pub os: String,
    pub architecture: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub variant: String,
}

impl Platform {
    pub fn of_this_machine() -> Self {
        Self {
            os: "linux".into(),
            architecture: crate::host::go_arch().into(),
            variant: String::new(),
        }
    }

    /// How well an image for this platform suits `machine`, in containerd's order: 0 is best, and `None` does not run.
    pub fn rank_on(&self, machine: &Self) -> Option<u8> {
        let ours = machine.architecture.as_str();
        let rank = match (ours, self.architecture.as_str(), self.variant.as_str()) {
            ("amd64", "amd64", "" | "v1") | ("arm64", "arm64", "" | "v8") => 0,
            ("amd64", "386", _) | ("arm64", "arm", "v8") => 1,
            ("arm64" | "arm", "arm", "" | "v7") => 2,
            ("arm64" | "arm", "arm", "v6") => 3,
            ("arm64" | "arm", "arm", "v5") => 4,
            (ours, theirs, "") if ours == theirs => 0,
            _ => return None,
        };
        (self.os == machine.os).then_some(rank)
    }

    /// `docker buildx` lists attestations under this one.
    pub fn is_unknown(&self) -> bool {
        matches!(self.architecture.as_str(), "" | "unknown")
    }

    /// Says that an image is for `platforms`, none of which suits `machine`.
    pub fn mismatch<'a>(platforms: impl Iterator<Item = &'a Self>, machine: &Self) -> String {
        let known = platforms.filter(|it| !it.is_unknown());
        let names = std::collections::BTreeSet::from_iter(known.map(Self::to_string));
        let names = Vec::from_iter(names).join(", ");
        format!("is for {names}, and this machine is {machine}")
    }
}

impl fmt::Display for Platform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.os, self.architecture)?;
        match self.variant.as_str() {
            "" => Ok(()),
            variant => write!(f, "/{variant}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn platform(text: &str) -> Platform {
        let mut parts = text.split('/').map(String::from);
        let mut next = || parts.next().unwrap_or_default();
        Platform {
            os: next(),
            architecture: next(),
            variant: next(),
        }
    }

    #[test]
    fn a_machine_takes_its_own_processor_before_one_that_it_can_also_run() {
        for (machine, offered, expected) in [
            (
                "amd64",
                "linux/386 linux/amd64/v3 linux/amd64",
                "linux/amd64",
            ),
            ("amd64", "windows/amd64 linux/386", "linux/386"),
            ("amd64", "linux/arm64 unknown/unknown", ""),
            ("arm64", "linux/arm/v7 linux/arm64/v8", "linux/arm64/v8"),
            ("arm64", "linux/arm/v6 linux/arm/v7", "linux/arm/v7"),
            ("riscv64", "linux/amd64 linux/riscv64", "linux/riscv64"),
        ] {
            let machine = platform(&format!("linux/{machine}"));
            let ranked = |text| Some((platform(text).rank_on(&machine)?, text));
            let best = offered.split(' ').filter_map(ranked).min();
            assert_eq!(best.map_or("", |(_, text)| text), expected, "{offered}");
        }
    }
}
