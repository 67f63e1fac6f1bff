//! SHA-256 checksums of objects and of sets of them.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use sha2::{Digest, Sha256};

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Checksum(pub [u8; 32]);

impl Checksum {
    pub fn of(bytes: impl AsRef<[u8]>) -> Self {
        Self(Sha256::digest(bytes).into())
    }

    /// The checksum of a list. Each part is length-prefixed, so no two lists share a checksum.
    pub fn of_parts<P: AsRef<[u8]>>(parts: impl IntoIterator<Item = P>) -> Self {
        let mut hasher = Sha256::new();
        for part in parts {
            hasher.update((part.as_ref().len() as u64).to_le_bytes());
            hasher.update(part);
        }
        Self(hasher.finalize().into())
    }

    pub fn parse(text: &str) -> Option<Self> {
        let mut bytes = [0; 32];
        hex::decode_to_slice(text.strip_prefix("sha256:")?, &mut bytes).ok()?;
        Some(Self(bytes))
    }

    pub fn hex(&self) -> String {
        hex::encode(self.0)
    }

    /// The first 64 bits, for indexes that keep a few hashes an object.
    pub fn short(&self) -> u64 {
        self.0[..8]
            .iter()
            .fold(0, |sum, byte| sum << 8 | u64::from(*byte))
    }

    /// Adds a member to a set's checksum. Order does not matter, so one change costs one step.
    pub fn include(&mut self, member: &Self) {
        let mut carry = false;
        for (sum, byte) in self.0.iter_mut().zip(member.0) {
            (*sum, carry) = sum.carrying_add(byte, carry);
        }
    }

    /// Undoes [`Self::include`].
    pub fn exclude(&mut self, member: &Self) {
        let mut borrow = false;
        for (sum, byte) in self.0.iter_mut().zip(member.0) {
            (*sum, borrow) = sum.borrowing_sub(byte, borrow);
        }
    }
}

impl AsRef<[u8]> for Checksum {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl fmt::Display for Checksum {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sha256:{}", self.hex())
    }
}

impl fmt::Debug for Checksum {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.hex()[..8])
    }
}

impl Serialize for Checksum {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Checksum {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::parse(&String::deserialize(deserializer)?)
            .ok_or_else(|| de::Error::custom("not a checksum"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_form_is_sha256_and_reads_back() {
        let text = "sha256:ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
        assert_eq!(Checksum::of("abc").to_string(), text);
        assert_eq!(Checksum::parse(text), Some(Checksum::of("abc")));
        assert_eq!(Checksum::parse("sha256:ba78"), None);
    }

    #[test]
    fn a_set_forgets_order_and_removed_members() {
        let [a, b, c] = ["a", "b", "c"].map(Checksum::of);
        let mut one = Checksum::default();
        let mut other = Checksum::default();
        for member in [a, b, c] {
            one.include(&member);
        }
        for member in [c, a] {
            other.include(&member);
        }
        assert_ne!(one, other);
        one.exclude(&b);
        assert_eq!(one, other);
    }
}
