//! The text file that is left where state has been moved from.

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

const HEADING: &str =
    "Preheat has moved what was here out of reach of its functions. Point backup scripts at the new place.";
const MAX_LENGTH: u64 = 16 << 10;

pub(super) struct Note {
    /// The config whose state it was.
    pub(super) config: PathBuf,
    pub(super) moved_to: PathBuf,
}

impl Note {
    /// Returns `None` for a file that is missing or is something else.
    pub(super) fn read(path: &Path) -> Option<Self> {
        let mut text = String::new();
        File::open(path).ok()?.take(MAX_LENGTH).read_to_string(&mut text).ok()?;
        let (moved_to, config) = text.strip_prefix(HEADING)?.strip_prefix("\nMoved to: ")?.split_once("\nConfig: ")?;
        Some(Self { config: config.strip_suffix('\n')?.into(), moved_to: moved_to.into() })
    }
}

impl fmt::Display for Note {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{HEADING}\nMoved to: {}\nConfig: {}", self.moved_to.display(), self.config.display())
    }
}
