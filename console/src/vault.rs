//! Encrypts secrets, so that a copy of the database does not give them away.

use anyhow::{Context, Result};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use preheat_backends::Secret;
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};

use crate::state_folder::StateFolder;

const KEY_FILE: &str = "secrets-key";
/// The first byte of what is stored. A nonce follows, and then the ciphertext with its tag.
const FORMAT: u8 = 1;

pub(crate) struct Vault(LessSafeKey);

impl Vault {
    pub(crate) fn open(folder: &StateFolder) -> Result<Self> {
        let text = folder.read_or_write(KEY_FILE, || BASE64_STANDARD.encode(rand::random::<[u8; 32]>()))?;
        let bytes = BASE64_STANDARD.decode(text).ok();
        let key = bytes.and_then(|bytes| UnboundKey::new(&CHACHA20_POLY1305, &bytes).ok());
        Ok(Self(LessSafeKey::new(key.with_context(|| format!("{} is damaged", folder.path(KEY_FILE).display()))?)))
    }

    /// The name is bound in, so that rows cannot be swapped.
    pub(crate) fn seal(&self, name: &str, secret: &Secret) -> Option<Vec<u8>> {
        let (nonce, mut bytes) = (rand::random::<[u8; NONCE_LEN]>(), secret.expose().to_vec());
        self.0.seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::from(name), &mut bytes).ok()?;
        Some([&[FORMAT][..], &nonce, &bytes].concat())
    }

    pub(crate) fn unseal(&self, name: &str, sealed: &[u8]) -> Option<Secret> {
        let (nonce, bytes) = sealed.strip_prefix(&[FORMAT])?.split_first_chunk()?;
        let mut bytes = bytes.to_vec();
        Some(Secret::new(self.0.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::from(name), &mut bytes).ok()?))
    }
}
