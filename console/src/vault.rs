//! The keys with which secrets and asynchronous calls are encrypted. They are never in the database.

use std::path::Path;

use anyhow::{Context, Result};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use preheat_storage::Cipher;
use ring::hmac;

use crate::state_folder::StateFolder;

const KEY_FILE: &str = "secrets-key";
pub(crate) const PEER_KEY_FILE: &str = "peer-key";

/// Returns the cipher for stored secrets, and generates its key if there is none yet.
pub(crate) fn secrets_cipher(folder: &StateFolder) -> Result<Cipher> {
    let key = decode(folder, &folder.read_or_write(KEY_FILE, generate_key)?)?;
    Cipher::new([key]).context("the key cannot be used")
}

/// Returns a gateway's cipher for asynchronous calls, and generates its key if there is none yet.
///
/// Gateways that share a database must read each other's calls, so they encrypt with a key derived from the
/// `peer-key` that they all have. Either key decrypts, so that one gateway can become several, and back.
pub fn gateway_cipher(state_folder: &Path, has_peers: bool) -> Result<Cipher> {
    let folder = StateFolder::new(state_folder.into());
    let made = folder.read_or_write(if has_peers { PEER_KEY_FILE } else { KEY_FILE }, generate_key);
    match stored_cipher(state_folder, has_peers)? {
        Some(cipher) => Ok(cipher),
        None => made.and(Err(anyhow::anyhow!("{} holds no key", state_folder.display()))),
    }
}

/// Like [`gateway_cipher`], but writes nothing. Returns `None` if there is no key.
pub fn stored_cipher(state_folder: &Path, has_peers: bool) -> Result<Option<Cipher>> {
    let folder = StateFolder::new(state_folder.into());
    let own = folder.read(KEY_FILE)?.map(|text| decode(&folder, &text)).transpose()?;
    let shared = folder.read(PEER_KEY_FILE)?.and_then(|text| {
        let derived = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, text.as_bytes()), b"asynchronous calls");
        derived.as_ref().try_into().ok()
    });
    Ok(Cipher::new(if has_peers { [shared, own] } else { [own, shared] }.into_iter().flatten()))
}

pub(crate) fn generate_key() -> String {
    BASE64_STANDARD.encode(rand::random::<[u8; 32]>())
}

fn decode(folder: &StateFolder, text: &str) -> Result<[u8; 32]> {
    let key = BASE64_STANDARD.decode(text).ok().and_then(|bytes| bytes.try_into().ok());
    key.with_context(|| format!("{} is damaged", folder.path(KEY_FILE).display()))
}
