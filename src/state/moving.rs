//! Moves state from the old defaults into the state folder.
//!
//! A move is a list of steps, each of which is on the disk before the next begins. After any of them the data is
//! whole in at least one place, and planning again gives the steps that are left. Files are copied and never
//! renamed across, so that there is one way for all file systems.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use preheat_console::{DERIVED_FILES, MOVED_FROM_FILE, moved_from};
use preheat_storage::{JOURNAL_SUFFIXES, LockedFile};

use super::container::leaves_volume;
use super::old_defaults::{OldDefaults, conflict};

#[derive(Debug)]
pub(super) enum Step {
    /// Copies the locked database to this path.
    CopyDatabase(PathBuf),
    Write(PathBuf, Vec<u8>),
    /// A link of the operator's is kept as one, and what it leads to stays where they put it.
    Link {
        path: PathBuf,
        target: PathBuf,
    },
    Rename {
        from: PathBuf,
        to: PathBuf,
    },
    Remove(PathBuf),
    /// Removes a file that has been copied. A read-only mount prevents that, which need not stop the start.
    RemoveOriginal(PathBuf),
    RemoveFolderIfEmpty(PathBuf),
}

#[derive(Default)]
pub(super) struct Move {
    pub(super) steps: Vec<Step>,
    database: Option<LockedFile>,
    /// What is moved, and where to.
    moved: Vec<(PathBuf, PathBuf)>,
}

impl Move {
    /// Every refusal comes from here, before anything has been moved.
    pub(super) async fn plan(old: &OldDefaults) -> Result<Self> {
        let mut planned = Self::default();
        // The database goes first: once it has gone, the earlier release cannot start and make a new key.
        planned.add_database(old).await?;
        planned.add_credentials(old)?;
        for (from, _) in &planned.moved {
            ensure!(
                !old.defaults.for_folder || !leaves_volume(from, &old.new_folder),
                "{} would be moved to {}, which is lost with this container; mount a volume there, or set \
                `state_folder` to a folder on one",
                from.display(),
                old.new_folder.display()
            );
        }
        Ok(planned)
    }

    async fn add_database(&mut self, old: &OldDefaults) -> Result<()> {
        let (draft, new) = (old.database_draft(), old.new_database());
        if let Some(path) = old.unmoved_database().await? {
            let locked = LockedFile::lock(&path).await;
            self.database =
                Some(locked.with_context(|| format!("cannot move {} to {}", path.display(), new.display()))?);
            self.steps.push(link_like(&path, &draft).unwrap_or_else(|| Step::CopyDatabase(draft.clone())));
            // The old journals are empty by now. Any at the new place are left over, and would corrupt the copy.
            let leftovers =
                JOURNAL_SUFFIXES.iter().flat_map(|suffix| [&path, &new].map(|path| with_suffix(path, suffix)));
            self.steps.extend(leftovers.map(Step::Remove));
            self.steps.push(Step::Write(path, old.note(&new).into()));
        } else if old.unfinished_database().is_none() {
            return Ok(());
        }
        self.steps.push(Step::Rename { from: draft, to: new.clone() });
        self.moved.push((old.database.clone(), new));
        Ok(())
    }

    fn add_credentials(&mut self, old: &OldDefaults) -> Result<()> {
        let names = old.credentials();
        // The folder that a link leads to may be shared, as between the releases that a deployment tool keeps.
        let is_linked = old.folder.is_symlink();
        if !names.is_empty() {
            for name in &names {
                let (from, to) = (old.folder.join(name), old.new_folder.join(name));
                let content = fs::read(&from).with_context(|| format!("cannot read {}", from.display()))?;
                match fs::read(&to) {
                    Ok(found) => ensure!(found == content || DERIVED_FILES.contains(name), conflict(&from, &to)),
                    Err(_) if is_linked => self.steps.push(Step::Link { path: to, target: from.canonicalize()? }),
                    Err(_) => self.steps.push(link_like(&from, &to).unwrap_or(Step::Write(to, content))),
                }
            }
            let record = moved_from(&old.folder, &old.new_folder)?;
            self.steps.push(Step::Write(old.new_folder.join(MOVED_FROM_FILE), record.into()));
            if !is_read_only(&old.folder_note) {
                self.steps.push(Step::Write(old.folder_note.clone(), old.note(&old.new_folder).into()));
            }
            if is_linked {
                self.steps.push(Step::RemoveOriginal(old.folder.clone()));
            } else {
                self.steps.extend(names.iter().map(|name| Step::RemoveOriginal(old.folder.join(name))));
            }
            self.moved.push((old.folder.clone(), old.new_folder.clone()));
        }
        if !names.is_empty() || old.folder_note.exists() {
            self.steps.push(Step::RemoveFolderIfEmpty(old.folder.clone()));
        }
        Ok(())
    }

    pub(super) async fn run(self) -> Result<()> {
        let done = self.steps.iter().try_for_each(|step| self.take(step));
        if let Some(database) = self.database {
            database.release().await;
        }
        done.context(
            "the state beside the config could not be moved, and none is lost; mend the cause and start again, \
            or name its present place in `database` and `state_folder`",
        )?;
        self.moved.iter().for_each(|(from, to)| tracing::info!("moved {} to {}", from.display(), to.display()));
        Ok(())
    }

    fn take(&self, step: &Step) -> Result<()> {
        let (path, taken) = match step {
            Step::CopyDatabase(path) => (path, write_whole(path, self.database.as_ref().context("not locked")?.file())),
            Step::Write(path, content) => (path, write_whole(path, &content[..])),
            Step::Link { path, target } => {
                (path, remove(path).and_then(|()| symlink(target, path)).and_then(|()| sync_folder_of(path)))
            }
            Step::Rename { from, to } => (to, fs::rename(from, to).and_then(|()| sync_folder_of(to))),
            Step::Remove(path) => (path, remove(path)),
            Step::RemoveOriginal(path) => {
                if let Err(error) = remove(path) {
                    tracing::warn!("{} has been copied, and must be deleted by hand: {error}", path.display());
                }
                return Ok(());
            }
            Step::RemoveFolderIfEmpty(path) => {
                let _ = fs::remove_dir(path);
                return Ok(());
            }
        };
        taken.with_context(|| format!("cannot write {}", path.display()))
    }
}

/// Replaces a file at once with one that only its owner can read, and has it on the disk when it returns.
pub(super) fn write_whole(path: &Path, mut content: impl Read) -> io::Result<()> {
    let draft = with_suffix(path, ".part");
    remove(&draft)?;
    let mut file = File::options().write(true).create_new(true).mode(0o600).open(&draft)?;
    let written =
        io::copy(&mut content, &mut file).and_then(|_| file.sync_all()).and_then(|()| fs::rename(&draft, path));
    if written.is_err() {
        let _ = fs::remove_file(&draft);
    }
    written.and_then(|()| sync_folder_of(path))
}

fn remove(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        removed => removed,
    }
}

/// Also that folder's own entry, since the state folder may just have been made.
fn sync_folder_of(path: &Path) -> io::Result<()> {
    let mut folders = path.ancestors().skip(1).map(|folder| File::open(folder)?.sync_all());
    let own = folders.next().unwrap_or(Ok(()));
    // A folder further up may be closed to this user, who then has not changed it.
    folders.take(3).for_each(drop);
    own
}

fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut path = path.as_os_str().to_owned();
    path.push(suffix);
    path.into()
}

/// If `original` is a symbolic link, the step that makes one at `path` to the same file.
fn link_like(original: &Path, path: &Path) -> Option<Step> {
    let target = original.parent()?.canonicalize().ok()?.join(original.read_link().ok()?);
    Some(Step::Link { path: path.into(), target })
}

/// Whether no file can be made at this path, as beside a config that is mounted read-only.
fn is_read_only(path: &Path) -> bool {
    path.parent().is_some_and(|folder| rustix::fs::access(folder, rustix::fs::Access::WRITE_OK).is_err())
}
