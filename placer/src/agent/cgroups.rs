//! Reads each pod's usage from the kubelet's cgroups: v1 or v2, with the cgroupfs or the systemd driver.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

const MAX_DEPTH: u32 = 4;
const UID_LENGTH: usize = 36;

pub(super) struct PodUsage {
    pub(super) cpu_seconds: f64,
    /// The memory in use, in bytes, excluding the inactive file cache that the kernel can drop at once.
    pub(super) memory: f64,
}

/// Returns the usage of each pod, keyed by its UID.
pub(super) fn pods(root: &Path) -> HashMap<String, PodUsage> {
    let (v1_root, mut groups) = (root.join("cpuacct"), Vec::new());
    let is_unified = !v1_root.is_dir();
    find(if is_unified { root } else { &v1_root }, MAX_DEPTH, &mut groups);
    let read_usage = |group: &Path| {
        let (cpu_seconds, memory, inactive_files) = if is_unified {
            let inactive_files = value(group, "memory.stat", "inactive_file ");
            (value(group, "cpu.stat", "usage_usec ")? / 1e6, value(group, "memory.current", "")?, inactive_files)
        } else {
            let memory_group = root.join("memory").join(group.strip_prefix(&v1_root).ok()?);
            let inactive_files = value(&memory_group, "memory.stat", "total_inactive_file ");
            (
                value(group, "cpuacct.usage", "")? / 1e9,
                value(&memory_group, "memory.usage_in_bytes", "")?,
                inactive_files,
            )
        };
        Some(PodUsage { cpu_seconds, memory: (memory - inactive_files.unwrap_or(0.0)).max(0.0) })
    };
    groups.into_iter().filter_map(|(uid, group)| Some((uid, read_usage(&group)?))).collect()
}

fn find(folder: &Path, depth: u32, groups: &mut Vec<(String, PathBuf)>) {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    for entry in entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())) {
        let name = entry.file_name().to_string_lossy().into_owned();
        match name.trim_end_matches(".slice").rsplit_once("pod").filter(|parts| parts.1.len() == UID_LENGTH) {
            Some((_, uid)) => groups.push((uid.replace('_', "-"), entry.path())),
            None if depth > 0 && ["kube", "burstable", "besteffort"].iter().any(|start| name.starts_with(start)) => {
                find(&entry.path(), depth - 1, groups);
            }
            None => {}
        }
    }
}

fn value(group: &Path, file: &str, key: &str) -> Option<f64> {
    fs::read_to_string(group.join(file)).ok()?.lines().find_map(|line| line.strip_prefix(key)?.trim().parse().ok())
}
