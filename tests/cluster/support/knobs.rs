//! What sets the seed and the length of a fault test.

/// The number in this environment variable, if it is set.
pub fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().expect(name))
}
