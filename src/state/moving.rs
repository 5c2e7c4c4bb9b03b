//! Moves state from the old defaults into the state folder.
//!
//! A move is a list of steps, and each step is on disk before the next begins. After any step the data is complete in
//! at least one place, and planning again yields the remaining steps. Files are copied between folders rather than
//! renamed, so that the same steps work across file systems.

use std::fs::{self};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use preheat_console::{DERIVED_FILES, MOVED_FROM_FILE, moved_from};
use preheat_storage::{JOURNAL_SUFFIXES, LockedFile};

use super::container::leaves_volume;
use super::files::{remove, sync_folder_of, with_suffix, write_atomically};
use super::old_defaults::{OldDefaults, conflict};

#[derive(Debug)]
pub(super) enum Step {
    /// Copies the locked database to this path.
    CopyDatabase(PathBuf),
    Write(PathBuf, Vec<u8>),
    /// Recreates a symbolic link that the operator made. The link's target stays where it is.
    Link {
        path: PathBuf,
        target: PathBuf,
    },
    Rename {
        from: PathBuf,
        to: PathBuf,
    },
    Remove(PathBuf),
    /// Removes a file that has been copied. This fails on a read-only mount, which does not prevent startup.
    RemoveOriginal(PathBuf),
    RemoveFolderIfEmpty(PathBuf),
}

#[derive(Default)]
pub(super) struct Move {
    pub(super) steps: Vec<Step>,
    database: Option<LockedFile>,
    /// The source and the destination of each moved item.
    moved: Vec<(PathBuf, PathBuf)>,
}

impl Move {
    /// Plans the move. All checks that can refuse it happen here, before anything has been moved.
    pub(super) async fn plan(old: &OldDefaults) -> Result<Self> {
        let mut planned = Self::default();
        // The database moves first. Once it is gone, the earlier release cannot start and generate a new key.
        planned.add_database(old).await?;
        planned.add_credentials(old)?;
        for (from, _) in &planned.moved {
            ensure!(
                !old.defaults.for_folder || !leaves_volume(from, &old.new_folder),
                "{} would be moved to {}, which will be lost when this container is removed; mount a volume there, \
                or set `state_folder` to a folder on a volume",
                from.display(),
                old.new_folder.display()
            );
        }
        Ok(planned)
    }

    async fn add_database(&mut self, old: &OldDefaults) -> Result<()> {
        let (staged, new) = (old.staged_database(), old.new_database());
        if let Some(path) = old.unmoved_database().await? {
            let locked = LockedFile::lock(&path).await;
            self.database =
                Some(locked.with_context(|| format!("cannot move {} to {}", path.display(), new.display()))?);
            self.steps.push(link_like(&path, &staged).unwrap_or_else(|| Step::CopyDatabase(staged.clone())));
            // The old journals are empty by now. Any journals at the destination are stale, and would corrupt the copy.
            let leftovers =
                JOURNAL_SUFFIXES.iter().flat_map(|suffix| [&path, &new].map(|path| with_suffix(path, suffix)));
            self.steps.extend(leftovers.map(Step::Remove));
            self.steps.push(Step::Write(path, old.note(&new).into()));
        } else if old.unfinished_database().is_none() {
            return Ok(());
        }
        self.steps.push(Step::Rename { from: staged, to: new.clone() });
        self.moved.push((old.database.clone(), new));
        Ok(())
    }

    fn add_credentials(&mut self, old: &OldDefaults) -> Result<()> {
        let names = old.credentials();
        // A link's target folder may be shared, for example between the releases that a deployment tool keeps.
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
        let done = self.steps.iter().try_for_each(|step| self.run_step(step));
        if let Some(database) = self.database {
            database.release().await;
        }
        done.context(
            "cannot move the state that is next to the config, but nothing was lost; fix the cause and start again, \
            or set `database` and `state_folder` to where the state is now",
        )?;
        self.moved.iter().for_each(|(from, to)| tracing::info!("moved {} to {}", from.display(), to.display()));
        Ok(())
    }

    fn run_step(&self, step: &Step) -> Result<()> {
        let (path, result) = match step {
            Step::CopyDatabase(path) => {
                (path, write_atomically(path, self.database.as_ref().context("the database is not locked")?.file()))
            }
            Step::Write(path, content) => (path, write_atomically(path, &content[..])),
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
        result.with_context(|| format!("cannot write {}", path.display()))
    }
}

/// If `original` is a symbolic link, returns the step that creates a link to the same target at `path`.
fn link_like(original: &Path, path: &Path) -> Option<Step> {
    let target = original.parent()?.canonicalize().ok()?.join(original.read_link().ok()?);
    Some(Step::Link { path: path.into(), target })
}

/// Whether a file cannot be created at this path, for example next to a config that is mounted read-only.
fn is_read_only(path: &Path) -> bool {
    path.parent().is_some_and(|folder| rustix::fs::access(folder, rustix::fs::Access::WRITE_OK).is_err())
}
