//! Durations as the config writes them, for `#[serde(with)]`.

use std::time::Duration;

use serde::{Deserialize, Deserializer, Serializer, de};

pub fn serialize<S: Serializer>(duration: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    // As the manual writes it.
    if *duration == Duration::from_secs(24 * 3600) {
        return serializer.serialize_str("24h");
    }
    serializer.collect_str(&humantime::format_duration(*duration))
}

pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    crate::timing::parse_duration(&String::deserialize(deserializer)?).map_err(de::Error::custom)
}
