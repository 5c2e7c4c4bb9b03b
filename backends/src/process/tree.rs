//! Finds the processes that descend from another one.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use rustix::process::Pid;

/// A listing is used again for this many times as long as it took to make.
const REUSE_FACTOR: u32 = 20;

/// The children of every process on the machine.
pub(super) struct ProcessTree(HashMap<i32, Vec<Descendant>>);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Descendant {
    pub(super) pid: Pid,
    pub(super) group: Option<Pid>,
}

impl ProcessTree {
    pub(super) fn read() -> Self {
        let mut children: HashMap<i32, Vec<Descendant>> = HashMap::new();
        for stat in
            procfs::process::all_processes().into_iter().flatten().filter_map(|process| process.ok()?.stat().ok())
        {
            let child = Pid::from_raw(stat.pid).map(|pid| Descendant { pid, group: Pid::from_raw(stat.pgrp.max(0)) });
            children.entry(stat.ppid).or_default().extend(child);
        }
        Self(children)
    }

    /// A listing that is recent enough for measuring. Measuring many instances then does not list all processes for
    /// each.
    pub(super) fn recent() -> Arc<Self> {
        static LATEST: Mutex<Option<(Instant, Arc<ProcessTree>)>> = Mutex::new(None);
        let (mut latest, began) = (LATEST.lock(), Instant::now());
        latest.take_if(|(expires, _)| *expires <= began);
        let read = || {
            let tree = Arc::new(Self::read());
            (Instant::now() + began.elapsed() * REUSE_FACTOR, tree)
        };
        latest.get_or_insert_with(read).1.clone()
    }

    /// Every process below `root`. A parent comes before its children.
    pub(super) fn descendants(&self, root: Pid) -> Vec<Descendant> {
        let children = |pid: Pid| self.0.get(&pid.as_raw_pid()).into_iter().flatten().copied();
        let (mut found, mut visited) = (Vec::from_iter(children(root)), 0);
        while let Some(&parent) = found.get(visited) {
            // An id that is reused during the listing could otherwise make a circle.
            found.extend(children(parent.pid).filter(|child| child.pid != root));
            visited += 1;
        }
        found
    }
}
