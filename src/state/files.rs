//! File operations that survive a crash.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

/// Atomically replaces a file with one that only its owner can read, and syncs it to disk before returning.
pub(super) fn write_atomically(path: &Path, mut content: impl Read) -> io::Result<()> {
    let staged = with_suffix(path, ".part");
    remove(&staged)?;
    let mut file = File::options().write(true).create_new(true).mode(0o600).open(&staged)?;
    let written =
        io::copy(&mut content, &mut file).and_then(|_| file.sync_all()).and_then(|()| fs::rename(&staged, path));
    if written.is_err() {
        let _ = fs::remove_file(&staged);
    }
    written.and_then(|()| sync_folder_of(path))
}

pub(super) fn remove(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        removed => removed,
    }
}

/// Syncs the folder that contains `path`, and up to three ancestors, since the state folder may have just been created.
pub(super) fn sync_folder_of(path: &Path) -> io::Result<()> {
    let mut folders = path.ancestors().skip(1).map(|folder| File::open(folder)?.sync_all());
    let own = folders.next().unwrap_or(Ok(()));
    // Errors further up are ignored: a folder that this user cannot open has not been changed by this user.
    folders.take(3).for_each(drop);
    own
}

pub(super) fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut path = path.as_os_str().to_owned();
    path.push(suffix);
    path.into()
}
