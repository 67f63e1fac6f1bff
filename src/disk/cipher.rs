//! Encryption for stored revisions, renders and the copy of the config, which hold secrets.

use std::io;
use std::path::Path;
use std::sync::Arc;

use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::rand::{SecureRandom, SystemRandom};

use super::format::{Format, ReadError};

const KEY: Format = Format {
    name: "key",
    version: 1,
};
const KEY_FILE: &str = "store.key";

pub fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    SystemRandom::new()
        .fill(&mut bytes)
        .expect("the kernel supplies random bytes");
    bytes
}

/// ChaCha20-Poly1305 under the state directory's key.
#[derive(Clone)]
pub struct Cipher {
    bytes: [u8; 32],
    key: Arc<LessSafeKey>,
}

impl Cipher {
    /// A new key, not yet stored.
    pub fn generate() -> Self {
        Self::with(random())
    }

    pub fn load(state_dir: &Path) -> Result<Option<Self>, ReadError> {
        let path = state_dir.join(KEY_FILE);
        let Some(payload) = KEY.read(&path)? else {
            return Ok(None);
        };
        let bytes = payload.try_into().map_err(|_| ReadError::Damaged {
            path,
            why: "it holds no key",
        })?;
        Ok(Some(Self::with(bytes)))
    }

    pub fn refuse_newer(state_dir: &Path) -> Result<(), ReadError> {
        KEY.refuse_newer(&state_dir.join(KEY_FILE))
    }

    /// Stores a new key if there is none, or only a damaged one. The caller holds the state lock.
    pub fn load_or_create(state_dir: &Path) -> io::Result<Self> {
        if let Some(stored) = Self::load(state_dir)
            .or_else(ReadError::or_rebuild)
            .map_err(io::Error::other)?
        {
            return Ok(stored);
        }
        let new = Self::generate();
        new.save(state_dir)?;
        Ok(new)
    }

    pub fn save(&self, state_dir: &Path) -> io::Result<()> {
        KEY.write(&state_dir.join(KEY_FILE), &self.bytes)
    }

    fn with(bytes: [u8; 32]) -> Self {
        let key =
            UnboundKey::new(&CHACHA20_POLY1305, &bytes).expect("the key has the cipher's length");
        Self {
            bytes,
            key: Arc::new(LessSafeKey::new(key)),
        }
    }

    pub fn seal(&self, mut plain: Vec<u8>) -> Vec<u8> {
        let nonce = random::<NONCE_LEN>();
        self.key
            .seal_in_place_append_tag(
                Nonce::assume_unique_for_key(nonce),
                Aad::empty(),
                &mut plain,
            )
            .expect("stored files are far below the cipher's limit");
        plain.extend(nonce);
        plain
    }

    /// `None` if the bytes were sealed under another key, or changed since.
    pub fn open(&self, mut sealed: Vec<u8>) -> Option<Vec<u8>> {
        let nonce = sealed.split_off(sealed.len().checked_sub(NONCE_LEN)?);
        let nonce = Nonce::try_assume_unique_for_key(&nonce).ok()?;
        let length = self
            .key
            .open_in_place(nonce, Aad::empty(), &mut sealed)
            .ok()?
            .len();
        sealed.truncate(length);
        Some(sealed)
    }
}
