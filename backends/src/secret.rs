//! A value that must not be shown.

use std::sync::Arc;

/// Bytes that print as a placeholder.
#[derive(Clone, PartialEq, Eq, Hash, derive_more::Debug)]
#[debug("[secret]")]
pub struct Secret(Arc<[u8]>);

impl Secret {
    /// The folder in which a container finds its secret files, as it would under OpenFaaS.
    pub const FOLDER: &str = "/var/openfaas/secrets";

    /// The size of the largest secret that is accepted, from a file or over the API.
    pub const MAX_BYTES: usize = 512 << 10;

    /// Checks that a secret's name is safe to use as a file name.
    pub fn check_name(name: &str) -> Result<(), &'static str> {
        let has_valid_characters = name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
        let is_valid = has_valid_characters && (1..=253).contains(&name.len()) && !name.starts_with('.');
        if is_valid {
            Ok(())
        } else {
            Err("expected a name of 1 to 253 letters, digits, `-`, `_` or `.`, not starting with `.`")
        }
    }

    /// Wraps these bytes.
    pub fn new(bytes: &[u8]) -> Self {
        Self(bytes.into())
    }

    /// Returns the secret's bytes.
    pub fn expose(&self) -> &[u8] {
        &self.0
    }

    /// Returns the secret as text, without the byte-order mark and the trailing line breaks that editors add.
    pub fn expose_text(&self) -> String {
        String::from_utf8_lossy(&self.0).trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).to_owned()
    }
}
