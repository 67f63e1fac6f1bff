//! Which keys a source trusts now.

use std::fs;

use jiff::{civil, tz};

use crate::config::Verify;
use crate::host;
use crate::object::Checksum;
use crate::object::text::decode_lossy;
use crate::status::Timestamp;

/// Changes when a key is added or removed, and when an SSH key expires. A file that cannot be read holds no key.
pub fn keys_checksum(verify: &Verify) -> Checksum {
    let mut parts = vec![serde_json::json!(verify.signed_as).to_string().into_bytes()];
    for file in verify.files() {
        let mut bytes = fs::read(file).unwrap_or_default();
        if verify.allowed_signers.as_ref() == Some(file) {
            let now = Timestamp::now().0.cast_signed();
            bytes = unexpired_signers(&decode_lossy(&bytes), now).into_bytes();
        }
        parts.push(bytes);
    }
    Checksum::of_parts(parts)
}

/// The lines of an `allowed_signers` whose `valid-before` has not passed. git would compare that with the date that a
/// commit states, which its signer chooses.
pub fn unexpired_signers(signers: &str, now: i64) -> String {
    let is_valid = |line: &&str| valid_before(line).is_none_or(|end| now <= end);
    let lines = signers.lines().filter(is_valid);
    lines.flat_map(|line| [line, "\n"]).collect()
}

/// When a key expires, in seconds since 1970. A line that this cannot read is left to ssh-keygen, which refuses it.
fn valid_before(line: &str) -> Option<i64> {
    let options = split_outside_quotes(line, &[' ', '\t'])
        .nth(1)?
        .to_lowercase();
    let time = split_outside_quotes(&options, &[','])
        .find_map(|option| option.strip_prefix("valid-before="))?
        .trim_matches('"');
    let digits = time.trim_end_matches("utc").trim_end_matches('z');
    let stated = civil::DateTime::strptime("%Y%m%d%H%M%S", format!("{digits:0<14}")).ok()?;
    let zone = if digits == time {
        host::time_zone()
    } else {
        tz::TimeZone::UTC
    };
    Some(zone.to_timestamp(stated).ok()?.as_second())
}

fn split_outside_quotes<'a>(text: &'a str, separators: &[char]) -> impl Iterator<Item = &'a str> {
    let mut is_quoted = false;
    let separates = move |c: char| {
        is_quoted ^= c == '"';
        !is_quoted && separators.contains(&c)
    };
    text.split(separates).filter(|part| !part.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// From `date -ud '2025-06-15 12:00:00' +%s`.
    const NOW: i64 = 1_749_988_800;

    #[test]
    fn a_line_is_dropped_once_its_valid_before_has_passed() {
        let table = [
            ("a ssh-ed25519 AAAA", true),
            (r#"a valid-before="20250101" ssh-ed25519 AAAA"#, false),
            (r#"a valid-before="20260101" ssh-ed25519 AAAA"#, true),
            (r#"a valid-before="202506151159Z" ssh-ed25519 AAAA"#, false),
            (r#"a valid-before="20250615120000Z" ssh-ed25519 AAAA"#, true),
            (r#"a valid-before="20250615115959UTC" ssh-rsa AAAA"#, false),
            (
                "  \"a b\"\t namespaces=\"git, file\",Valid-Before=\"20250101\" ssh-rsa AAAA",
                false,
            ),
            (r#"a valid-after="20250101" ssh-ed25519 AAAA"#, true),
            (r#"a ssh-ed25519 AAAA valid-before="20250101""#, true),
        ];
        for (line, is_kept) in table {
            assert_eq!(!unexpired_signers(line, NOW).is_empty(), is_kept, "{line}");
        }
    }
}
