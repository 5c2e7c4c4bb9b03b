//! Detects a state folder that would be lost when its container is removed.

use std::path::Path;

use rustix::fs::{FsWord, statfs};

const OVERLAY: FsWord = 0x794c_7630;
const TMPFS: FsWord = 0x0102_1994;

/// Whether the first path is on a volume, and the second in the writable layer of a container.
pub(super) fn leaves_volume(from: &Path, to: &Path) -> bool {
    let file_system = |path: &Path| path.ancestors().find_map(|path| statfs(path).ok()).map(|found| found.f_type);
    // A user who sets `XDG_STATE_HOME` has chosen the location deliberately.
    let is_chosen = std::env::var_os("XDG_STATE_HOME").is_some_and(|chosen| Path::new(&chosen).is_absolute());
    !is_chosen && file_system(to) == Some(OVERLAY) && !matches!(file_system(from), Some(OVERLAY | TMPFS))
}
