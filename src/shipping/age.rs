//! age's X25519 keys, so that a box needs no other program to make its own.

use std::fs;

use anyhow::Context;
use bech32::{Bech32, Hrp};
use curve25519_dalek::MontgomeryPoint;

use crate::config::Config;
use crate::disk::{create_private_dir, write_atomic};
use crate::object::text::decode_lossy;

/// If `sops.ageKeyFile` is this file in the state directory, the box makes it.
pub const OWN_KEY: &str = "age.key";
const SECRET: Hrp = Hrp::parse_unchecked("age-secret-key-");
const PUBLIC: Hrp = Hrp::parse_unchecked("age");

/// The public halves of the keys in `sops.ageKeyFile`. It makes the box's own key on first need. Blocks.
pub fn age_recipients(config: &Config) -> anyhow::Result<Vec<String>> {
    let Some(file) = &config.sops.age_key_file else {
        return Ok(Vec::new());
    };
    if *file == config.state_dir.join(OWN_KEY) && file.symlink_metadata().is_err() {
        let key = new_age_key()?;
        create_private_dir(&config.state_dir)
            .and_then(|()| write_atomic(file, key.as_bytes()))
            .with_context(|| format!("cannot write {}", file.display()))?;
        tracing::info!("this box had no age key, and has made {}", file.display());
    }
    // Whatever needs a key that cannot be read says so.
    let bytes = file.is_file().then(|| fs::read(file).ok()).flatten();
    Ok(recipients_in(&decode_lossy(&bytes.unwrap_or_default())))
}

/// The text of a file with a new key.
fn new_age_key() -> anyhow::Result<String> {
    let key = bech32::encode_upper::<Bech32>(SECRET, &crate::disk::random::<32>())?;
    Ok(format!(
        "# public key: {}\n{key}\n",
        recipients_in(&key).concat()
    ))
}

/// The public halves of the keys in a file's text.
fn recipients_in(text: &str) -> Vec<String> {
    let public = |(_, secret)| {
        let point = MontgomeryPoint::mul_base_clamped(secret);
        bech32::encode::<Bech32>(PUBLIC, point.as_bytes()).ok()
    };
    keys_in(text).filter_map(public).collect()
}

/// Each key's line, with its bytes. A plugin's identity is left out, since it would have sops run a program.
pub fn keys_in(text: &str) -> impl Iterator<Item = (&str, [u8; 32])> {
    text.lines().map(str::trim).filter_map(|line| {
        let (kind, bytes) = bech32::decode(line).ok()?;
        Some((line, bytes.try_into().ok()?)).filter(|_| kind == SECRET)
    })
}
