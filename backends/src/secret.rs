//! A value that must not be shown.

use std::fmt;
use std::sync::Arc;

/// Bytes that print as a placeholder.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Secret(Arc<[u8]>);

impl Secret {
    /// Where a container finds their files, as it would under OpenFaaS.
    pub const FOLDER: &str = "/var/openfaas/secrets";

    /// The largest that is taken, from a file or over the API.
    pub const MAX_BYTES: usize = 512 << 10;

    /// A secret's name becomes that of a file.
    pub fn check_name(name: &str) -> Result<(), &'static str> {
        let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
        let holds = is_plain && (1..=253).contains(&name.len()) && !name.starts_with('.');
        if holds {
            Ok(())
        } else {
            Err("expected a name of 1 to 253 letters, digits, `-`, `_` or `.`, with no `.` first")
        }
    }

    /// Wraps these bytes.
    pub fn new(bytes: &[u8]) -> Self {
        Self(bytes.into())
    }

    /// The bytes themselves.
    pub fn expose(&self) -> &[u8] {
        &self.0
    }

    /// As text, without the byte-order mark and the last line break that editors add.
    pub fn expose_text(&self) -> String {
        String::from_utf8_lossy(&self.0).trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).to_owned()
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[secret]")
    }
}
