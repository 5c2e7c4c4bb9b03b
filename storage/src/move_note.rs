//! The text file that is left behind when state is moved.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

const HEADING: &str =
    "Preheat has moved what was here out of reach of its functions. Point backup scripts at the new place.";
const MAX_LENGTH: u64 = 16 << 10;

/// A note left at the old path of a database or a state folder.
#[derive(derive_more::Display)]
#[display("{HEADING}\nMoved to: {}\nConfig: {}\n", moved_to.display(), config.display())]
pub struct MoveNote {
    /// The config file that the state belongs to.
    pub config: PathBuf,
    /// The new path.
    pub moved_to: PathBuf,
}

impl MoveNote {
    /// Reads the note at `path`. Returns `None` if the file is missing or is not such a note.
    pub fn read(path: &Path) -> Option<Self> {
        let mut text = String::new();
        // Only regular files are read, because reading from a pipe would consume its data.
        path.is_file().then(|| File::open(path))?.ok()?.take(MAX_LENGTH).read_to_string(&mut text).ok()?;
        let (moved_to, config) = text.strip_prefix(HEADING)?.strip_prefix("\nMoved to: ")?.split_once("\nConfig: ")?;
        Some(Self { config: config.strip_suffix('\n')?.into(), moved_to: moved_to.into() })
    }
}
