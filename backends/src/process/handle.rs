//! Freezes, thaws and measures the processes of one instance.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::Arc;

use anyhow::Result;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, ready};
use parking_lot::Mutex;
use procfs::process::{MMapPath, Process};
use procfs::{Current, Meminfo};
use rustix::process::{Pid, PidfdFlags, Signal, kill_process, kill_process_group, pidfd_open};
use rustix::thread::{CapabilitySet, capabilities};
use tokio::task::spawn_blocking;

use super::tree::ProcessTree;
use crate::{Handle, is_gpu_device};

/// The kernel takes less than 2 GiB in one request.
const MAX_PAGE_OUT: u64 = 1 << 30;

pub(super) struct ProcessHandle {
    /// Every process of the instance descends from the keeper, even one that has left the group.
    keeper: Pid,
    group: Pid,
    frozen: Arc<Mutex<Vec<Pid>>>,
}

impl ProcessHandle {
    pub(super) fn new(keeper: Pid, group: Pid) -> Self {
        Self { keeper, group, frozen: Arc::default() }
    }

    /// Reads something about each of the instance's processes, on a thread that may block.
    fn read<T: Send + 'static>(&self, read: fn(Process) -> Option<T>) -> impl Future<Output = Vec<T>> + use<T> {
        let keeper = self.keeper;
        let read_all = move || {
            let all = ProcessTree::recent().descendants(keeper).into_iter();
            all.filter_map(|one| read(Process::new(one.pid.as_raw_pid()).ok()?)).collect()
        };
        spawn_blocking(read_all).map(Result::unwrap_or_default)
    }
}

impl Handle for ProcessHandle {
    fn freeze(&self) -> BoxFuture<'_, Result<()>> {
        let (keeper, group, frozen) = (self.keeper, self.group, self.frozen.clone());
        let freeze = move || {
            kill_process_group(group, Signal::STOP)?;
            let mut stopped = Vec::new();
            // A process outside the group can start others until it is stopped itself.
            while let all = ProcessTree::read().descendants(keeper)
                && let running = Vec::from_iter(all.into_iter().filter(|one| !stopped.contains(&one.pid)))
                && !running.is_empty()
            {
                running.iter().for_each(|one| _ = kill_process(one.pid, Signal::STOP));
                stopped.extend(running.iter().map(|one| one.pid));
                if running.iter().all(|one| one.group == Some(group)) {
                    break;
                }
            }
            // Without the right to page out, the instance is only frozen. Measuring it then shows that.
            stopped.iter().for_each(|pid| _ = page_out(*pid));
            *frozen.lock() = stopped;
            Ok(())
        };
        spawn_blocking(freeze).map(|joined| joined?).boxed()
    }

    fn thaw(&self) -> BoxFuture<'_, Result<()>> {
        // Workers go first, so that their supervisor does not find them silent.
        std::mem::take(&mut *self.frozen.lock()).into_iter().rev().for_each(|pid| _ = kill_process(pid, Signal::CONT));
        ready(kill_process_group(self.group, Signal::CONT).map_err(Into::into)).boxed()
    }

    /// This is the proportional set size, in which a page that several processes share is divided among them.
    fn memory_mb(&self) -> BoxFuture<'_, Option<u32>> {
        let sizes = self.read(|process| {
            process.smaps_rollup().ok()?.memory_map_rollup.0.first()?.extension.map.get("Pss").copied()
        });
        sizes
            .map(|sizes| sizes.into_iter().reduce(|sum, bytes| sum + bytes).map(|bytes| bytes.div_ceil(1 << 20) as u32))
            .boxed()
    }

    fn uses_gpu(&self) -> BoxFuture<'_, bool> {
        let gpu_users = self.read(|process| {
            let is_gpu =
                |path: &MMapPath| matches!(path, MMapPath::Path(path) if is_gpu_device(&path.to_string_lossy()));
            process.maps().ok()?.iter().any(|map| is_gpu(&map.pathname)).then_some(())
        });
        gpu_users.map(|users| !users.is_empty()).boxed()
    }
}

/// Asks the kernel to reclaim a process's pages. Without swap, only the pages of files go.
fn page_out(pid: Pid) -> Result<()> {
    let process = pidfd_open(pid, PidfdFlags::empty())?;
    for (start, end) in Process::new(pid.as_raw_pid())?.maps()?.into_iter().map(|map| map.address) {
        for from in (start..end).step_by(MAX_PAGE_OUT as usize) {
            match advise_page_out(process.as_fd(), from, MAX_PAGE_OUT.min(end - from)) {
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => return Err(error.into()),
                // Locked pages and those of devices cannot be reclaimed.
                _ => {}
            }
        }
    }
    Ok(())
}

#[allow(unsafe_code)]
fn advise_page_out(process: BorrowedFd<'_>, address: u64, length: u64) -> io::Result<()> {
    let range = libc::iovec { iov_base: std::ptr::without_provenance_mut(address as usize), iov_len: length as usize };
    // SAFETY: the kernel only reads `range`. Its address is in the other process, whose memory keeps its contents.
    let result = unsafe {
        libc::syscall(libc::SYS_process_madvise, process.as_raw_fd(), &range, 1_usize, libc::MADV_PAGEOUT, 0_u32)
    };
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// What freezing a local process can free on this machine, for this user.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reclaimable {
    /// Nothing, because the user lacks `CAP_SYS_NICE`.
    NotPermitted,
    /// Nothing, because the kernel does not offer `process_madvise`.
    NotSupported,
    /// The pages of files, such as programs and mapped models.
    Files,
    /// The pages of files, and other memory as far as the swap space goes.
    FilesAndSwap,
}

impl Reclaimable {
    /// Asks the kernel. This changes nothing.
    pub fn here() -> Self {
        let own = pidfd_open(rustix::process::getpid(), PidfdFlags::empty());
        if !capabilities(None).is_ok_and(|sets| sets.effective.contains(CapabilitySet::SYS_NICE)) {
            Self::NotPermitted
        } else if !own.is_ok_and(|own| advise_page_out(own.as_fd(), 0, 0).is_ok()) {
            Self::NotSupported
        } else if Meminfo::current().is_ok_and(|memory| memory.swap_total > 0) {
            Self::FilesAndSwap
        } else {
            Self::Files
        }
    }
}
