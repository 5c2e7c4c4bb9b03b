//! Encrypts stored values, so that a copy of the database does not reveal them.

use std::sync::Arc;

use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};

/// The first byte of an encrypted value. The nonce follows, and then the ciphertext with its tag.
const FORMAT: u8 = 1;

/// A set of keys. The first key encrypts, and any of them decrypts. A `Cipher` is cheap to clone.
#[derive(Clone)]
pub struct Cipher(Arc<[LessSafeKey]>);

impl Cipher {
    /// Returns `None` if there is no key.
    pub fn new(keys: impl IntoIterator<Item = [u8; 32]>) -> Option<Self> {
        let key = |bytes: [u8; 32]| UnboundKey::new(&CHACHA20_POLY1305, &bytes).ok().map(LessSafeKey::new);
        Some(Self(keys.into_iter().filter_map(key).collect())).filter(|cipher| !cipher.0.is_empty())
    }

    /// Encrypts a value. `context` names where the value is stored, and is authenticated so that rows cannot be
    /// swapped.
    pub fn seal(&self, context: &str, mut bytes: Vec<u8>) -> Option<Vec<u8>> {
        let (key, nonce) = (self.0.first()?, rand::random::<[u8; NONCE_LEN]>());
        key.seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::from(context), &mut bytes).ok()?;
        Some([&[FORMAT][..], &nonce, &bytes].concat())
    }

    /// Decrypts a value. Returns `None` if it is damaged, or was encrypted with another key or another `context`.
    pub fn unseal(&self, context: &str, sealed: &[u8]) -> Option<Vec<u8>> {
        let (nonce, bytes) = sealed.strip_prefix(&[FORMAT])?.split_first_chunk()?;
        self.0.iter().find_map(|key| {
            let mut bytes = bytes.to_vec();
            let length =
                key.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::from(context), &mut bytes).ok()?.len();
            bytes.truncate(length);
            Some(bytes)
        })
    }
}
