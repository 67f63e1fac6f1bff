//! A range of IPv4 addresses.

use std::fmt;
use std::net::Ipv4Addr;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// A range of addresses. Its address has no bit set beyond the prefix.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Cidr {
    network: Ipv4Addr,
    prefix: u8,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("expected an IPv4 range, such as 10.42.0.0/24")]
pub struct BadCidr;

impl Cidr {
    /// The range of this size that holds `address`.
    pub const fn around(address: Ipv4Addr, prefix: u8) -> Self {
        let mask = match u32::MAX.checked_shl(32 - prefix as u32) {
            Some(mask) => mask,
            None => 0,
        };
        Self {
            network: Ipv4Addr::from_bits(address.to_bits() & mask),
            prefix,
        }
    }

    pub fn prefix(self) -> u8 {
        self.prefix
    }

    /// The one after the network's own address.
    pub fn first_address(self) -> Ipv4Addr {
        Ipv4Addr::from_bits(self.network.to_bits() | 1)
    }

    pub fn contains(self, address: Ipv4Addr) -> bool {
        Self::around(address, self.prefix) == self
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.contains(other.network) || other.contains(self.network)
    }
}

impl FromStr for Cidr {
    type Err = BadCidr;

    fn from_str(text: &str) -> Result<Self, BadCidr> {
        let (address, prefix) = text.split_once('/').ok_or(BadCidr)?;
        match (address.parse(), prefix.parse()) {
            (Ok(address), Ok(prefix @ ..=32)) => Ok(Self::around(address, prefix)),
            _ => Err(BadCidr),
        }
    }
}

impl TryFrom<String> for Cidr {
    type Error = BadCidr;

    fn try_from(text: String) -> Result<Self, BadCidr> {
        text.parse()
    }
}

impl fmt::Display for Cidr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.network, self.prefix)
    }
}

impl From<Cidr> for String {
    fn from(range: Cidr) -> Self {
        range.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_overlap_if_one_holds_the_other() {
        for (a, b, overlap) in [
            ("10.42.0.0/24", "10.42.0.255/32", true),
            ("10.42.0.0/24", "10.42.1.0/24", false),
            ("10.96.0.0/12", "10.111.3.0/24", true),
            ("10.96.0.0/12", "10.112.0.0/24", false),
            ("0.0.0.0/0", "192.0.2.0/24", true),
        ] {
            let [a, b]: [Cidr; 2] = [a, b].map(|text| text.parse().unwrap());
            assert_eq!(
                (a.overlaps(b), b.overlaps(a)),
                (overlap, overlap),
                "{a} {b}"
            );
        }
    }

    #[test]
    fn only_an_ipv4_address_with_a_prefix_is_a_range() {
        for text in ["10.42.0.0", "10.42.0.0/33", "10.42/16", "fd00::/64", "/"] {
            assert_eq!(text.parse::<Cidr>(), Err(BadCidr), "{text}");
        }
        let range: Cidr = "10.42.7.9/16".parse().unwrap();
        assert_eq!(range.to_string(), "10.42.0.0/16");
        assert_eq!(range.first_address().to_string(), "10.42.0.1");
    }
}
